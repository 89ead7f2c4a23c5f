//! The numbers behind the usual pictures of draws: histograms, contours, ranks and autocorrelations.

use super::lag_sums::LagSums;
use super::ranks::sort_with_positions;
use super::{SampleEstimator, resampled_places};
use crate::run::{Error, Result, check, check_room, numbers_in};

const MAX_BINS: usize = 10_000;

/// The share of draws that is left out at each end, so that one outlier cannot flatten a picture.
const TAIL: f64 = 0.001;
/// The nodes along each side of a [`Joint`].
pub const JOINT_NODES: usize = 81;

/// The distribution of one coordinate, in equal bins.
#[derive(Debug, Clone, PartialEq)]
pub struct Histogram {
    /// The outer edges. They hold all but 0.1% of the draws at each end.
    pub range: [f64; 2],
    /// The probability of each bin.
    pub masses: Vec<f64>,
}

impl Histogram {
    /// Where `value` lies in the range, as a share of it.
    pub fn share(&self, value: f64) -> f64 {
        // Halving first keeps the difference of huge values finite.
        let [low, high] = self.range.map(|edge| 0.5 * edge);
        (0.5 * value - low) / (high - low)
    }
}

/// A histogram for each coordinate, with the draws' weights.
pub fn histograms(estimator: &dyn SampleEstimator, bins: usize) -> Result<Vec<Histogram>> {
    let (draws, weights) = (estimator.draws(), estimator.weights());
    check::within("bins", bins, 1..=MAX_BINS)?;
    check_room("bins", numbers_in(&[draws.dim(), bins]))?;
    let ends = estimator.quantiles(&[TAIL, 1.0 - TAIL])?;
    let of = |at: usize| {
        let (low, high) = (ends[at], ends[draws.dim() + at]);
        if !(low.is_finite() && high.is_finite()) {
            let reason = format!("must be finite to be drawn, and {} is not", draws.names()[at]);
            return Err(Error::invalid("draws", reason));
        }
        let least = 1e-12 * low.abs();
        let room = if high - low > least { 0.0 } else { 0.05 * low.abs().max(1e-3) };
        let mut histogram = Histogram { range: [low - room, high + room], masses: vec![0.0; bins] };
        for (row, point) in draws.points().enumerate() {
            let share = histogram.share(point[at]);
            if (0.0..=1.0).contains(&share) {
                histogram.masses[((share * bins as f64) as usize).min(bins - 1)] +=
                    weights.map_or(1.0 / draws.len() as f64, |weights| weights[row]);
            }
        }
        Ok(histogram)
    };
    (0..draws.dim()).map(of).collect()
}

/// A kernel estimate of the density of points in the unit square, up to a factor.
///
/// The kernel is shaped like the cloud, so that a thin ridge stays thin. Levels are quantiles of the
/// estimate at the points (Hyndman 1996, "Computing and graphing highest density regions"), so
/// smoothing does not widen the regions.
#[derive(Debug, Clone, PartialEq)]
pub struct Joint {
    /// The estimate at [`JOINT_NODES`]² nodes, in rows of equal y.
    pub heights: Vec<f64>,
    /// For each mass, the height above which this share of the points lies. It is 0 if the square
    /// holds too few of them.
    pub levels: Vec<f64>,
}

impl Joint {
    /// The estimate from `points`, with any `weights`, that are worth `effective` independent ones.
    pub fn new(
        points: &[(f64, f64)],
        weights: Option<&[f64]>,
        effective: f64,
        masses: &[f64],
    ) -> Self {
        let weights = weights.into_iter().flatten().copied().chain(std::iter::repeat(1.0));
        let weighted = || points.iter().copied().zip(weights.clone());
        let mut counts = vec![0.0; JOINT_NODES * JOINT_NODES];
        for (point, weight) in weighted() {
            corners(point).for_each(|(at, share)| counts[at] += share * weight);
        }
        let heights = smooth(&counts, effective);
        let height = |point| corners(point).map(|(at, share)| share * heights[at]).sum::<f64>();
        let mut sorted: Vec<_> = weighted().map(|(point, mass)| (height(point), mass)).collect();
        sorted.sort_unstable_by(|a, b| b.0.total_cmp(&a.0));
        let mut total = 0.0;
        for entry in &mut sorted {
            total += entry.1;
            entry.1 = total;
        }
        let level = |mass: &f64| {
            let at = sorted.partition_point(|entry| entry.1 <= mass * total);
            sorted.get(at).map_or(0.0, |entry| entry.0)
        };
        Self { levels: masses.iter().map(level).collect(), heights }
    }
}

/// The four nodes around a point inside the square, each with its bilinear weight.
fn corners((x, y): (f64, f64)) -> impl Iterator<Item = (usize, f64)> {
    let is_inside = (0.0..=1.0).contains(&x) && (0.0..=1.0).contains(&y);
    let [(column, u), (row, v)] = [x, y].map(|share| {
        let place = share * (JOINT_NODES - 1) as f64;
        let node = (place as usize).min(JOINT_NODES - 2);
        (node, place - node as f64)
    });
    let at = row * JOINT_NODES + column;
    let weights = [(1.0 - u) * (1.0 - v), u * (1.0 - v), (1.0 - u) * v, u * v];
    let nodes = [at, at + 1, at + JOINT_NODES, at + JOINT_NODES + 1];
    nodes.into_iter().zip(weights).filter(move |_| is_inside)
}

fn smooth(counts: &[f64], effective: f64) -> Vec<f64> {
    let total: f64 = counts.iter().sum();
    let nodes = || counts.iter().enumerate().filter(|(_, count)| **count > 0.0);
    let place = |at: usize| ((at % JOINT_NODES) as f64, (at / JOINT_NODES) as f64);
    let mean = |f: &dyn Fn((f64, f64)) -> f64| {
        nodes().map(|(at, count)| count / total * f(place(at))).sum::<f64>()
    };
    let (x0, y0) = (mean(&|(x, _)| x), mean(&|(_, y)| y));
    // Scott's rule, and at least most of a cell.
    let shrink = effective.max(100.0).powf(-1.0 / 3.0);
    let xx = 0.5 + shrink * mean(&|(x, _)| (x - x0).powi(2));
    let yy = 0.5 + shrink * mean(&|(_, y)| (y - y0).powi(2));
    let xy = shrink * mean(&|(x, y)| (x - x0) * (y - y0));
    let reach = (3.0 * xx.max(yy).sqrt()).ceil() as isize;
    let weight = |dx: f64, dy: f64| {
        (-0.5 * (yy * dx * dx - 2.0 * xy * dx * dy + xx * dy * dy) / (xx * yy - xy * xy)).exp()
    };
    let offsets = (-reach..=reach).flat_map(|dy| (-reach..=reach).map(move |dx| (dx, dy)));
    let kernel = offsets.map(|(dx, dy)| (dx, dy, weight(dx as f64, dy as f64)));
    let kernel: Vec<_> = kernel.filter(|entry| entry.2 > 1e-3).collect();
    let mut heights = vec![0.0; counts.len()];
    for (at, count) in nodes() {
        for &(dx, dy, weight) in &kernel {
            let x = (at % JOINT_NODES).wrapping_add_signed(dx);
            let y = (at / JOINT_NODES).wrapping_add_signed(dy);
            if x < JOINT_NODES && y < JOINT_NODES {
                heights[y * JOINT_NODES + x] += count * weight;
            }
        }
    }
    heights
}

/// How each chain's draws fall among `bins` equal parts of all chains' ranks (Vehtari et al. 2021),
/// in the order (coordinate, chain, bin). Chains that agree give about 1 everywhere. Tied draws are
/// spread evenly over their ranks.
pub fn rank_histograms(estimator: &dyn SampleEstimator, bins: usize) -> Result<Vec<f64>> {
    let draws = estimator.markov_chains()?;
    check::within("bins", bins, 1..=MAX_BINS)?;
    check_tables(draws, bins)?;
    let (len, width) = (draws.chain_len(), draws.len() as f64 / bins as f64);
    let tables = draws.map_columns(|column| {
        let (mut table, mut below) = (vec![0.0; draws.chains() * bins], 0.0);
        for ties in sort_with_positions(column).chunk_by(|a, b| a.0 == b.0) {
            let (from, to) = (below / width, (below + ties.len() as f64) / width);
            for bin in from as usize..(to.ceil() as usize).min(bins) {
                let share = (to.min(bin as f64 + 1.0) - from.max(bin as f64)) / (to - from);
                for (_, position) in ties {
                    table[position / len * bins + bin] += share * bins as f64 / len as f64;
                }
            }
            below += ties.len() as f64;
        }
        table
    });
    Ok(tables.concat())
}

/// Each chain's autocorrelation at the first `lags` lags from 0, in the order (coordinate, chain,
/// lag). That of a chain which never moved is 1 throughout.
pub fn autocorrelations(estimator: &dyn SampleEstimator, lags: usize) -> Result<Vec<f64>> {
    let draws = estimator.markov_chains()?;
    let len = draws.chain_len();
    check::within("lags", lags, 1..=len)?;
    check_tables(draws, lags)?;
    let tables = draws.map_columns(|column| {
        let (mut sums, mut table) = (LagSums::default(), Vec::new());
        for chain in column.chunks_exact_mut(len) {
            let first = chain[0];
            let scale = chain.iter().fold(0.0, |most: f64, value| most.max((value - first).abs()));
            if scale == 0.0 {
                table.resize(table.len() + lags, 1.0);
                continue;
            }
            chain.iter_mut().for_each(|value| *value = (*value - first) / scale);
            let mean = chain.iter().sum::<f64>() / len as f64;
            chain.iter_mut().for_each(|value| *value -= mean);
            sums.clear();
            let scatter = sums.at(0, chain, len);
            table.extend((0..lags).map(|lag| sums.at(lag, chain, len) / scatter));
        }
        table
    });
    Ok(tables.concat())
}

/// The rows of `count` draws of equal weight that stand for draws with these `weights`.
///
/// It is systematic resampling (Kitagawa 1996): each row appears within one of `count` times its
/// weight. The rows stay in order, so that diagnostics for chains see the repeats.
pub fn resample(weights: &[f64], count: usize) -> Vec<usize> {
    let scale = count as f64 / weights.iter().sum::<f64>();
    let places = resampled_places(weights.iter().map(|weight| weight * scale), 0.5, count);
    places.enumerate().flat_map(|(row, places)| places.map(move |_| row)).collect()
}

/// Refuses `len` numbers for each coordinate and chain, if they do not fit in memory.
fn check_tables(draws: &super::Draws, len: usize) -> Result<()> {
    let work = super::Draws::diagnostics_room(draws.chains(), draws.chain_len(), draws.dim());
    check_room("the plot", work + numbers_in(&[3, draws.dim(), draws.chains(), len]))
}
