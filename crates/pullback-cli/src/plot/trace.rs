//! Each parameter against the number of the draw, with a colour for each chain.

use super::Column;
use super::svg::{Axis, COLOURS, Page, Panel};

const WIDTH: f64 = 720.0;
const HEIGHT: f64 = 120.0;
const GAP: f64 = 14.0;
const TOP: f64 = 34.0;
const TICKS: usize = 5;
/// Longer chains are drawn by their extremes in this many stretches, so that no excursion is lost.
const STRETCHES: usize = 400;
const MOST_CHAINS: usize = 16;

pub fn trace(columns: &[Column], chains: usize) -> String {
    let length = columns[0].values.len() / chains;
    let axes = columns.iter().map(|column| column.quantiles([0.0, 1.0]));
    let axes: Vec<Axis> = axes.map(|[low, high]| Axis::around(low, high)).collect();
    let left = 40.0 + axes.iter().map(|axis| axis.label_width(TICKS)).fold(0.0, f64::max);
    let bottom = TOP + columns.len() as f64 * (HEIGHT + GAP) - GAP;
    let mut page = Page::new(left + WIDTH + 30.0, bottom + 46.0);
    let time = Axis { low: 0.0, high: length.max(8) as f64 };

    for (row, (column, &axis)) in columns.iter().zip(&axes).enumerate() {
        let top = TOP + row as f64 * (HEIGHT + GAP);
        let panel = Panel { left, top, width: WIDTH, height: HEIGHT };
        let colours = COLOURS.iter().cycle().take(MOST_CHAINS);
        for (chain, colour) in column.values.chunks_exact(length).zip(colours) {
            let points = extremes(chain).map(|at| (time.share(at as f64), axis.share(chain[at])));
            let style =
                format!(r#"fill="none" stroke="{colour}" stroke-width="0.7" opacity="0.7""#);
            page.path(panel, [points], &style);
        }
        page.frame(panel);
        page.ticks_beside(panel, axis, TICKS, true);
        page.ticks_below(panel, time, 8, (row + 1 == columns.len()).then_some(0.0));
        page.text((16.0, top + HEIGHT / 2.0), "middle", 90.0, HEIGHT + GAP, &column.name);
    }
    page.text((left + WIDTH / 2.0, bottom + 32.0), "middle", 0.0, WIDTH, "draw");
    if chains > COLOURS.len() {
        let note = format!("{} of {chains} chains", chains.min(MOST_CHAINS));
        page.text((left, 17.0), "start", 0.0, WIDTH, &note);
        return page.finish();
    }
    for (chain, colour) in COLOURS.iter().take(chains).enumerate() {
        let key = Panel { left: left + 100.0 * chain as f64, top: 17.0, width: 20.0, height: 0.0 };
        page.path(
            key,
            [[(0.0, 0.0), (1.0, 0.0)]],
            &format!(r#"stroke="{colour}" stroke-width="3""#),
        );
        page.text((key.left + 26.0, key.top), "start", 0.0, WIDTH, &format!("chain {chain}"));
    }
    page.finish()
}

/// The positions of the least and the greatest draw of each stretch, in order.
fn extremes(chain: &[f64]) -> impl Iterator<Item = usize> {
    let stretch = chain.len().div_ceil(STRETCHES);
    (0..chain.len()).step_by(stretch).flat_map(move |start| {
        let (places, order) = (start..chain.len().min(start + stretch), |a: &usize, b: &usize| {
            chain[*a].total_cmp(&chain[*b])
        });
        let mut ends = [places.clone().min_by(order), places.max_by(order)];
        ends.sort_unstable();
        ends.into_iter().flatten()
    })
}
