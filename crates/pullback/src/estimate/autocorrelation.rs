//! The integrated autocorrelation time and R-hat of one series, cut into chains.

use super::Draws;
use super::diagnostics::split_count;
use super::lag_sums::LagSums;

/// Wolff's S: how much slower than the integrated time the slowest mode is taken to be.
const WOLFF_RATIO: f64 = 1.5;

/// Chains of equal length, each centred on its own mean.
pub(super) struct Centred<'a> {
    values: &'a [f64],
    len: usize,
    /// W, the mean of the chains' variances.
    within: f64,
    /// (n − 1) W / n plus the variance of the chains' means.
    pooled: f64,
}

impl<'a> Centred<'a> {
    /// Centres, in place, two or more chains of `len` values.
    pub fn new(values: &'a mut [f64], len: usize) -> Self {
        let n = len as f64;
        let means: Vec<f64> = values
            .chunks_exact_mut(len)
            .map(|chain| {
                let mean = sum_pairs(chain, chain, |value, _| value) / n;
                chain.iter_mut().for_each(|value| *value -= mean);
                mean
            })
            .collect();
        let chains = means.len() as f64;
        let grand = means.iter().sum::<f64>() / chains;
        let between = means.iter().map(|mean| (mean - grand).powi(2)).sum::<f64>() / (chains - 1.0);
        let scatter = sum_pairs(values, values, |a, b| a * b) / (chains * n);
        Self { values, len, within: scatter * n / (n - 1.0), pooled: scatter + between }
    }

    /// The potential scale reduction factor.
    pub fn rhat(&self) -> f64 {
        (self.pooled / self.within).sqrt()
    }

    /// τ = −1 + 2 Σ Pₖ, where Pₖ = ρ₂ₖ + ρ₂ₖ₊₁ is cut off at its first negative term and made to
    /// decrease (Geyer 1992). The correlations ρ pool the chains as in Vehtari et al. (2021).
    pub fn time(&self, sums: &mut LagSums) -> f64 {
        let mut correlation = self.correlations(sums);
        let (mut even, mut pair) = (1.0, 1.0 + correlation(1));
        let (mut sum, mut smallest) = (0.0, f64::INFINITY);
        for lag in (2..self.len - 2).step_by(2) {
            if pair <= 0.0 {
                break;
            }
            smallest = smallest.min(pair);
            sum += smallest;
            even = correlation(lag);
            pair = even + correlation(lag + 1);
        }
        // Ending on half of the next even lag steadies the estimate for antithetic chains.
        self.plausible(2.0 * sum - 1.0 + if pair < 0.0 { even.max(0.0) } else { even })
    }

    /// τ = 1 + 2 Σ ρₜ up to the first window W at which the truncation error exp(−W / T) falls below
    /// the statistical error T / √(W N), for the decay time T that the sum implies (Wolff 2004).
    ///
    /// T is found from |ρ|, since an antithetic chain would otherwise close the window at once.
    pub fn wolff_time(&self, sums: &mut LagSums) -> f64 {
        let (correlation, count) = (self.correlations(sums), self.values.len() as f64);
        let (mut sum, mut envelope, mut window) = (1.0, 1.0, 0.0);
        for term in (1..self.len).map(correlation) {
            (sum, envelope, window) = (sum + 2.0 * term, envelope + 2.0 * term.abs(), window + 1.0);
            let decay = WOLFF_RATIO / f64::ln((envelope + 1.0) / (envelope - 1.0));
            if (-window / decay).exp() <= decay / f64::sqrt(window * count) {
                break;
            }
        }
        // Subtracting the sample mean lowered every term.
        self.plausible(sum * (1.0 + (2.0 * window + 1.0) / count))
    }

    fn plausible(&self, time: f64) -> f64 {
        if time.is_nan() {
            f64::INFINITY
        } else {
            time.max(shortest_time(self.values.len() as f64))
        }
    }

    /// ρ as a function of the lag.
    fn correlations<'s>(&'s self, sums: &'s mut LagSums) -> impl FnMut(usize) -> f64 {
        sums.clear();
        move |lag| {
            let sum = sums.at(lag, self.values, self.len);
            1.0 - (self.within - sum / self.values.len() as f64) / self.pooled
        }
    }
}

/// Below 1 / log₁₀ N, an estimated time is mostly noise and may even be negative.
fn shortest_time(count: f64) -> f64 {
    count.log10().recip()
}

/// The effective sample size that goes with the shortest time.
pub(super) fn largest_ess(draws: &Draws) -> f64 {
    let count = split_count(draws).max(2) as f64;
    count / shortest_time(count)
}

/// Σ term(aᵢ, bᵢ) over slices of equal length, in eight lanes so that it vectorises.
#[inline]
pub(super) fn sum_pairs(a: &[f64], b: &[f64], term: impl Fn(f64, f64) -> f64) -> f64 {
    let ((a, a_rest), (b, b_rest)) = (a.as_chunks::<8>(), b.as_chunks::<8>());
    let mut lanes = [0.0; 8];
    for (a, b) in a.iter().zip(b) {
        lanes = std::array::from_fn(|lane| lanes[lane] + term(a[lane], b[lane]));
    }
    lanes.iter().sum::<f64>() + a_rest.iter().zip(b_rest).map(|(&a, &b)| term(a, b)).sum::<f64>()
}
