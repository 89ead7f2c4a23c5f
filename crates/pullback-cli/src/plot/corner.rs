//! Each parameter's histogram, and each pair's draws with the contours of 50% and 90% of the mass.

use super::Column;
use super::contours::contours;
use super::svg::{Axis, COLOURS, Page, Panel};

const GAP: f64 = 10.0;
const TOP: f64 = 34.0;
const TICKS: usize = 5;
const BINS: usize = 32;
const MOST_DOTS: usize = 1500;
/// Beyond this many draws, contours hardly change.
const MOST_POINTS: usize = 50_000;
/// The share of draws that is left out at each end, so that one outlier cannot flatten a panel.
const TAIL: f64 = 0.001;
const KEY: [&str; 3] = [
    "dashes: 5%, 50% and 95% quantiles",
    "contours: 50% and 90% of the draws",
    "dots: single draws",
];

pub fn corner(columns: &[Column]) -> String {
    let axes = columns.iter().map(|column| column.quantiles([TAIL, 1.0 - TAIL]));
    let axes: Vec<Axis> = axes.map(|[low, high]| Axis::around(low, high)).collect();
    let labels = axes.iter().map(|axis| axis.label_width(TICKS)).fold(0.0, f64::max);
    let side = (640.0 / columns.len() as f64).clamp(150.0, 280.0);
    let (left, extent) = (40.0 + labels, columns.len() as f64 * (side + GAP) - GAP);
    let name_line = TOP + extent + 32.0 + 0.71 * labels;
    let mut page = Page::new(left + extent + 20.0, name_line + 18.0);

    for (row, column) in (0..columns.len()).flat_map(|row| (0..=row).map(move |at| (row, at))) {
        let (x, y) = (left + column as f64 * (side + GAP), TOP + row as f64 * (side + GAP));
        let panel = Panel { left: x, top: y, width: side, height: side };
        if row == column {
            histogram(&mut page, panel, &columns[row], axes[row]);
            page.text((x + side / 2.0, y - 12.0), "middle", 0.0, side, &columns[row].name);
        } else {
            pair(&mut page, panel, [column, row].map(|at| (&columns[at], axes[at])));
            page.ticks_beside(panel, axes[row], TICKS, column == 0);
        }
        page.frame(panel);
        let is_lowest = row + 1 == columns.len();
        page.ticks_below(panel, axes[column], TICKS, is_lowest.then_some(45.0));
        if is_lowest {
            page.text((x + side / 2.0, name_line), "middle", 0.0, side, &columns[column].name);
        }
        if column == 0 && row > 0 {
            page.text((16.0, y + side / 2.0), "middle", 90.0, side, &columns[row].name);
        }
    }
    for (line, text) in KEY.into_iter().enumerate().filter(|_| columns.len() > 1) {
        page.text((left + extent, TOP + 8.0 + 18.0 * line as f64), "end", 0.0, extent, text);
    }
    page.finish()
}

fn histogram(page: &mut Page, panel: Panel, column: &Column, axis: Axis) {
    let mut counts = [0.0; BINS];
    let shares = column.values.iter().map(|&value| axis.share(value));
    for share in shares.filter(|share| (0.0..1.0).contains(share)) {
        counts[(share * BINS as f64) as usize] += 1.0;
    }
    let tallest = 1.08 * counts.into_iter().fold(1.0, f64::max);
    let steps = (counts.into_iter().enumerate()).flat_map(|(bin, count)| {
        [bin, bin + 1].map(|at| (at as f64 / BINS as f64, count / tallest))
    });
    let outline = [(0.0, 0.0)].into_iter().chain(steps).chain([(1.0, 0.0)]);
    let colour = COLOURS[0];
    page.path(
        panel,
        [outline],
        &format!(r#"fill="{colour}" fill-opacity="0.3" stroke="{colour}""#),
    );
    let marks = column.quantiles([0.05, 0.5, 0.95]).map(|q| [0.0, 1.0].map(|y| (axis.share(q), y)));
    page.path(panel, marks, r##"stroke="#333" stroke-dasharray="4 3""##);
}

fn pair(page: &mut Page, panel: Panel, [(across, x), (up, y)]: [(&Column, Axis); 2]) {
    let points = |most: usize| {
        let pairs = across.values.iter().zip(&up.values).step_by(up.values.len().div_ceil(most));
        pairs.map(move |(&a, &b)| (x.share(a), y.share(b)))
    };
    let is_inside = |&(x, y): &(f64, f64)| (0.0..=1.0).contains(&x) && (0.0..=1.0).contains(&y);
    // A stroke of no length, with round caps, is a dot.
    let dots = points(MOST_DOTS).filter(is_inside).map(|point| [point; 2]);
    let style = r#"stroke-width="2.2" stroke-linecap="round" opacity="0.4""#;
    page.path(panel, dots, &format!(r#"stroke="{}" {style}"#, COLOURS[0]));
    for segments in contours(&points(MOST_POINTS).collect::<Vec<_>>(), [0.5, 0.9]) {
        page.path(panel, segments, r##"stroke="#123" stroke-width="1.2" stroke-linecap="round""##);
    }
}
