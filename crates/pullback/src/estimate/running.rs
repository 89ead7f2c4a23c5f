//! Estimates as they stood along the way.

use super::moments::{Cloud, unbiased};
use crate::run::{Result, check, zeros};

/// What a running estimate is of.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Running {
    /// The mean: d numbers at a time.
    Mean,
    /// The variance: d numbers at a time.
    Variance,
    /// The covariance: d × d numbers at a time.
    Covariance,
}

/// The estimate from the first `stride`, 2 `stride`, ... and lastly all draws of every chain.
///
/// It uses West's (1979) weighted update, which takes no difference of large sums.
pub(super) fn running(
    cloud: Cloud,
    chains: usize,
    what: Running,
    stride: usize,
) -> Result<Vec<f64>> {
    check::at_least_one("stride", stride)?;
    let (dim, len) = (cloud.dim, cloud.len() / chains);
    let rows = if what == Running::Covariance { dim } else { 1 };
    let mut estimates = zeros("the running estimate", &[len.div_ceil(stride), rows, dim])?;
    let (mut mean, mut change) = (vec![0.0; dim], vec![0.0; dim]);
    let mut moments = zeros("the running estimate", &[rows, dim])?;
    let (mut total, mut concentration) = (0.0, 0.0);
    for (stretch, estimate) in estimates.chunks_exact_mut(rows * dim).enumerate() {
        let steps = (stretch * stride..len).take(stride);
        for index in steps.flat_map(|step| (0..chains).map(move |chain| chain * len + step)) {
            let weight = cloud.weight(index);
            if weight == 0.0 {
                continue;
            }
            let (old, new) = (total / (total + weight), weight / (total + weight));
            (total, concentration) = (total + weight, old * old * concentration + new * new);
            for ((mean, change), x) in
                mean.iter_mut().zip(&mut change).zip(&cloud.values[index * dim..])
            {
                *change = x - *mean;
                *mean += new * *change;
            }
            let update =
                |moment: &mut f64, a: f64, b: f64| *moment = old * *moment + old * new * a * b;
            match what {
                Running::Mean => {}
                Running::Variance => {
                    moments.iter_mut().zip(&change).for_each(|(m, &a)| update(m, a, a))
                }
                Running::Covariance => {
                    for (row, &a) in moments.chunks_exact_mut(dim).zip(&change) {
                        row.iter_mut().zip(&change).for_each(|(moment, &b)| update(moment, a, b));
                    }
                }
            }
        }
        if total == 0.0 {
            estimate.fill(f64::NAN);
        } else if what == Running::Mean {
            estimate.copy_from_slice(&mean);
        } else {
            estimate
                .iter_mut()
                .zip(&moments)
                .for_each(|(out, &m)| *out = unbiased(m, concentration));
        }
    }
    Ok(estimates)
}
