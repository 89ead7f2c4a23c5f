//! A page of framed panels, as SVG.

use std::fmt::Write;

/// Okabe and Ito's colours, which stay apart for colour-blind readers.
pub const COLOURS: [&str; 6] = ["#0072b2", "#e69f00", "#009e73", "#cc79a7", "#56b4e9", "#d55e00"];
const FONT_SIZE: f64 = 12.0;
/// A generous mean width of a letter.
pub const LETTER: f64 = 0.6 * FONT_SIZE;

/// The values that a side of a panel spans.
#[derive(Debug, Clone, Copy)]
pub struct Axis {
    pub low: f64,
    pub high: f64,
}

impl Axis {
    /// From `low` to `high` with a margin, and never of zero length.
    pub fn around(low: f64, high: f64) -> Self {
        let least = if low == 0.0 { 1e-300 } else { 1e-13 * low.abs() };
        let margin = if high > low { 0.05 * high - 0.05 * low } else { 0.05 * low.abs().max(1.0) };
        let margin = margin.max(least);
        Self { low: (low - margin).max(f64::MIN), high: (high + margin).min(f64::MAX) }
    }

    /// 0 at the low end, and 1 at the high.
    pub fn share(self, value: f64) -> f64 {
        (0.5 * value - 0.5 * self.low) / (0.5 * self.high - 0.5 * self.low)
    }

    /// At most `most` + 1 round values, each with a label that tells it from its neighbours.
    pub fn ticks(self, most: usize) -> Vec<(f64, String)> {
        let rough = self.high / most as f64 - self.low / most as f64;
        let mut power = rough.log10().floor() as i32;
        let factor = [1.0, 2.0, 5.0].into_iter().find(|f| f * 10f64.powi(power) >= rough);
        power += i32::from(factor.is_none());
        let step = factor.unwrap_or(1.0) * 10f64.powi(power);
        let size = self.low.abs().max(self.high.abs()).log10().floor() as i32;
        let label = |value: f64| match size {
            _ if value == 0.0 => "0".into(),
            -3..=5 => format!("{value:.*}", (-power).max(0) as usize),
            _ => format!("{value:.*e}", (size - power).clamp(0, 16) as usize),
        };
        let values = (0..=most).map(|at| ((self.low / step).ceil() + at as f64) * step);
        values.filter(|&value| value <= self.high).map(|value| (value, label(value))).collect()
    }

    /// The width of its widest label.
    pub fn label_width(self, most: usize) -> f64 {
        LETTER * self.ticks(most).iter().map(|tick| tick.1.len()).max().unwrap_or(0) as f64
    }
}

/// A rectangle of the page. Points in it are shares of its sides, from the lower left.
#[derive(Clone, Copy)]
pub struct Panel {
    pub left: f64,
    pub top: f64,
    pub width: f64,
    pub height: f64,
}

impl Panel {
    fn place(self, (x, y): (f64, f64)) -> (f64, f64) {
        (self.left + x * self.width, self.top + (1.0 - y) * self.height)
    }
}

pub struct Page(String);

impl Page {
    pub fn new(width: f64, height: f64) -> Self {
        Self(format!(
            "<svg xmlns=\"http://www.w3.org/2000/svg\" width=\"{width:.0}\" height=\"{height:.0}\" \
             viewBox=\"0 0 {width:.0} {height:.0}\" font-family=\"sans-serif\" \
             font-size=\"{FONT_SIZE}\">\n<rect width=\"100%\" height=\"100%\" fill=\"white\"/>\n"
        ))
    }

    pub fn finish(self) -> String {
        self.0 + "</svg>\n"
    }

    /// Lines through the points of each stroke. `style` is a list of attributes.
    pub fn path<S: IntoIterator<Item = (f64, f64)>>(
        &mut self,
        panel: Panel,
        strokes: impl IntoIterator<Item = S>,
        style: &str,
    ) {
        self.0 += "<path d=\"";
        for stroke in strokes {
            for (at, (x, y)) in stroke.into_iter().map(|point| panel.place(point)).enumerate() {
                let verb = if at == 0 { 'M' } else { 'L' };
                write!(self.0, "{verb}{x:.1} {y:.1}").expect("a string takes any text");
            }
        }
        self.0 += &format!("\" {style}/>\n");
    }

    pub fn frame(&mut self, panel: Panel) {
        let corners = [(0.0, 0.0), (1.0, 0.0), (1.0, 1.0), (0.0, 1.0), (0.0, 0.0)];
        self.path(panel, [corners], r##"fill="none" stroke="#666" stroke-linecap="square""##);
    }

    /// `anchor` is "start", "middle" or "end", and `angle` is anticlockwise. A text that is wider
    /// than `room` is cut short.
    pub fn text(&mut self, (x, y): (f64, f64), anchor: &str, angle: f64, room: f64, text: &str) {
        let most = (room / LETTER) as usize;
        let is_cut = text.chars().count() > most;
        let shown =
            text.chars().take(most.saturating_sub(is_cut.into())).chain(is_cut.then_some('…'));
        let escaped: String = shown
            .map(|letter| match letter {
                '&' => "&amp;".into(),
                '<' => "&lt;".into(),
                '>' => "&gt;".into(),
                // XML has no way to hold these.
                '\0'..' ' | '\u{fffe}' | '\u{ffff}' => " ".into(),
                _ => letter.to_string(),
            })
            .collect();
        self.0 += &format!(
            "<text transform=\"translate({x:.1} {y:.1}) rotate({})\" y=\"4\" \
             text-anchor=\"{anchor}\">{escaped}</text>\n",
            -angle
        );
    }

    /// Ticks along the bottom, with labels at `angle` if that is given.
    pub fn ticks_below(&mut self, panel: Panel, axis: Axis, most: usize, angle: Option<f64>) {
        let (ticks, length) = (axis.ticks(most), 4.0 / panel.height);
        let marks = ticks.iter().map(|tick| [0.0, -length].map(|y| (axis.share(tick.0), y)));
        self.path(panel, marks, r##"stroke="#666""##);
        let Some(angle) = angle else { return };
        for (value, label) in ticks {
            let anchor = if angle == 0.0 { "middle" } else { "end" };
            let at = panel.place((axis.share(value), -3.0 * length));
            self.text(at, anchor, angle, f64::INFINITY, &label);
        }
    }

    /// Ticks along the left side, with or without labels.
    pub fn ticks_beside(&mut self, panel: Panel, axis: Axis, most: usize, has_labels: bool) {
        let (ticks, length) = (axis.ticks(most), 4.0 / panel.width);
        let marks = ticks.iter().map(|tick| [0.0, -length].map(|x| (x, axis.share(tick.0))));
        self.path(panel, marks, r##"stroke="#666""##);
        for (value, label) in ticks.into_iter().filter(|_| has_labels) {
            let at = panel.place((-2.0 * length, axis.share(value)));
            self.text(at, "end", 0.0, f64::INFINITY, &label);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ticks_are_distinct_and_say_their_values_at_any_scale() {
        let spans = [(0.0, 1.0), (-3e-9, 2e-9), (1e8, 1e8 + 1e-3), (5.0, 5.0), (-1e308, 1e308)];
        for (low, high) in spans {
            let axis = Axis::around(low, high);
            let ticks = axis.ticks(5);
            assert!((2..=6).contains(&ticks.len()), "{ticks:?}");
            for (value, label) in ticks {
                assert!((-1e-3..=1.0).contains(&axis.share(value)));
                assert!((axis.share(label.parse().unwrap()) - axis.share(value)).abs() < 1e-3);
            }
        }
    }
}
