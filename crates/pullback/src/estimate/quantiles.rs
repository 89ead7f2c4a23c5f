//! Quantiles of one column.

use super::ranks::sort_with_positions;

/// Up to this many levels, selecting each is quicker than one sort.
const FEW_LEVELS: usize = 8;

/// The quantiles at `levels`, for weights that sum to 1 or else equal ones. It reorders `column`.
pub(super) fn quantiles(column: &mut [f64], weights: Option<&[f64]>, levels: &[f64]) -> Vec<f64> {
    let counts = |at: usize| weights.is_none_or(|weights| weights[at] > 0.0);
    let has_nan = column.iter().enumerate().any(|(at, value)| value.is_nan() && counts(at));
    match weights {
        _ if column.is_empty() || has_nan => vec![f64::NAN; levels.len()],
        Some(weights) => weighted_quantiles(column, weights, levels),
        None if levels.len() <= FEW_LEVELS => {
            levels.iter().map(|&level| selected_quantile(column, level)).collect()
        }
        None => {
            column.sort_unstable_by(f64::total_cmp);
            let quantile = |&level| sorted_quantile(column.len(), |at| column[at], level);
            levels.iter().map(quantile).collect()
        }
    }
}

/// The quantile of `count` sorted values, which `value` reads, interpolated as NumPy does.
pub(super) fn sorted_quantile(count: usize, value: impl Fn(usize) -> f64, level: f64) -> f64 {
    let position = level * (count - 1) as f64;
    let (low, high) = (value(position as usize), value(position.ceil() as usize));
    if low == high { low } else { low + position.fract() * (high - low) }
}

fn selected_quantile(column: &mut [f64], level: f64) -> f64 {
    let (count, index) = (column.len(), (level * (column.len() - 1) as f64) as usize);
    let (_, &mut low, above) = column.select_nth_unstable_by(index, f64::total_cmp);
    let next = above.iter().fold(f64::INFINITY, |least, &value| least.min(value));
    sorted_quantile(count, |at| if at == index { low } else { next }, level)
}

/// The mean of the empirical quantile function over a window of width 1 / ESS. For equal weights
/// that is the usual interpolation (Akinshin 2023, *Weighted quantile estimators*).
fn weighted_quantiles(column: &[f64], weights: &[f64], levels: &[f64]) -> Vec<f64> {
    let sorted = sort_with_positions(column);
    let width: f64 = weights.iter().map(|weight| weight * weight).sum();
    // Each value with the total weight up to and including it.
    let (mut steps, mut total) = (Vec::with_capacity(sorted.len()), 0.0);
    for (value, position) in sorted.into_iter().filter(|&(_, position)| weights[position] > 0.0) {
        total += weights[position];
        steps.push((value, total));
    }
    let quantile = |&level: &f64| {
        let from = level * (total - width).max(0.0);
        let first = steps.partition_point(|step| step.1 <= from).min(steps.len() - 1);
        let (origin, mut reached, mut sum) = (steps[first].0, from, 0.0);
        for &(value, upto) in &steps[first..] {
            sum += (upto.min(from + width) - reached) * (value - origin);
            reached = upto;
            if reached >= from + width {
                break;
            }
        }
        origin + sum / width
    };
    levels.iter().map(quantile).collect()
}
