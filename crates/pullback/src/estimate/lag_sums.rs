//! Σ xₜ xₜ₊ₖ over all chains, for as many lags k as turn out to be needed.

use pulp::{Simd, WithSimd};
use realfft::RealFftPlanner;
use realfft::num_complex::Complex;

use super::autocorrelation::sum_pairs;
use crate::math::dispatch::arch;
use crate::math::lanes::Lanes;

/// Lags that share one pass over the values.
const PASS_LAGS: usize = 12;
/// Up to this lag, dot products are cheaper than a transform.
const DIRECT_LAGS: usize = 120;
/// A correlation that is still above this after one pass will not have died out by then.
const SLOW_CORRELATION: f64 = 0.45;
/// The first transform is padded for this share of the lags only.
const FIRST_SHARE: usize = 8;

/// The sums so far, and the plans and buffers that serve one series after another.
#[derive(Default)]
pub(super) struct LagSums {
    sums: Vec<f64>,
    planner: RealFftPlanner<f64>,
    padded: Vec<f64>,
    spectra: [Vec<Complex<f64>>; 3],
}

impl LagSums {
    /// Begins another series.
    pub fn clear(&mut self) {
        self.sums.clear();
    }

    /// The sum at a `lag` below `len`, the length of each of the chains in `values`.
    #[inline]
    pub fn at(&mut self, lag: usize, values: &[f64], len: usize) -> f64 {
        while lag >= self.sums.len() {
            let first = self.sums.len();
            let is_slow = first > 0 && self.sums[first - 1] > SLOW_CORRELATION * self.sums[0];
            if first < DIRECT_LAGS && !is_slow {
                self.sums.extend(arch().dispatch(Pass { values, len, first }));
            } else {
                let few = len / FIRST_SHARE;
                self.transform(values, len, if lag < few { few } else { len });
            }
        }
        self.sums[lag]
    }

    /// Finds the first `lags` sums as the inverse transform of the chains' summed power spectra.
    fn transform(&mut self, values: &[f64], len: usize, lags: usize) {
        let (size, planner) = (fast_size(len + lags), &mut self.planner);
        let (forward, inverse) = (planner.plan_fft_forward(size), planner.plan_fft_inverse(size));
        let (padded, [spectrum, power, scratch]) = (&mut self.padded, &mut self.spectra);
        scratch.resize(forward.get_scratch_len().max(inverse.get_scratch_len()), Complex::ZERO);
        spectrum.resize(forward.complex_len(), Complex::ZERO);
        power.clear();
        power.resize(forward.complex_len(), Complex::ZERO);
        for chain in values.chunks_exact(len) {
            chain.clone_into(padded);
            padded.resize(size, 0.0);
            forward.process_with_scratch(padded, spectrum, scratch).expect("the buffers fit");
            power.iter_mut().zip(&*spectrum).for_each(|(total, term)| total.re += term.norm_sqr());
        }
        inverse.process_with_scratch(power, padded, scratch).expect("the spectrum is real");
        self.sums.clear();
        self.sums.extend(padded[..lags].iter().map(|sum| sum / size as f64));
    }
}

/// The sums at the lags from `first` on, by dot products.
struct Pass<'a> {
    values: &'a [f64],
    len: usize,
    first: usize,
}

impl WithSimd for Pass<'_> {
    type Output = [f64; PASS_LAGS];

    #[inline(always)]
    fn with_simd<S: Simd>(self, simd: S) -> Self::Output {
        let Self { values, len, first } = self;
        let (mut lanes, mut sums) = ([Lanes::splat(simd, 0.0); PASS_LAGS], [0.0; PASS_LAGS]);
        let body = len.saturating_sub(first + PASS_LAGS) / S::F64_LANES * S::F64_LANES;
        for chain in values.chunks_exact(len) {
            for at in (0..body).step_by(S::F64_LANES) {
                let now = Lanes::load(simd, chain, at);
                let later = &chain[at + first..][..PASS_LAGS + S::F64_LANES];
                for (lag, sum) in lanes.iter_mut().enumerate() {
                    *sum = now.mul_add(Lanes::load(simd, later, lag), *sum);
                }
            }
            for (lag, sum) in sums.iter_mut().enumerate() {
                let later = chain.get(body + first + lag..).unwrap_or_default();
                *sum += sum_pairs(&chain[body..][..later.len()], later, |a, b| a * b);
            }
        }
        for (sum, lanes) in sums.iter_mut().zip(lanes) {
            *sum += simd.reduce_sum_f64s(lanes.raw());
        }
        sums
    }
}

/// The smallest 2ᵃ 3ᵇ with b ≤ 3 and a ≥ 1 that is at least `least`.
fn fast_size(least: usize) -> usize {
    let sizes = [1, 3, 9, 27].map(|odd| odd * least.div_ceil(odd).next_power_of_two().max(2));
    sizes.into_iter().fold(usize::MAX, usize::min)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::math::dispatch::instruction_sets;
    use crate::run::{Purpose, fill_normal, stream};

    #[test]
    fn passes_and_both_transforms_agree_with_plain_sums_at_every_lag() {
        let mut sums = LagSums::default();
        for (len, offset) in [(5, 0.0), (97, 3.0), (211, 0.0), (2003, 0.0), (400, 3.0)] {
            let mut values = vec![0.0; 3 * len];
            fill_normal(&mut stream(1, Purpose::Draws, 0), &mut values);
            values.iter_mut().for_each(|value| *value += offset);
            sums.clear();
            for lag in 0..len {
                let products = values.chunks(len).flat_map(|chain| chain.iter().zip(&chain[lag..]));
                let exact: f64 = products.map(|(a, b)| a * b).sum();
                assert!((sums.at(lag, &values, len) - exact).abs() < 1e-9, "lag {lag} of {len}");
                for arch in instruction_sets() {
                    let first = lag - lag % PASS_LAGS;
                    let found = arch.dispatch(Pass { values: &values, len, first })[lag - first];
                    assert!((found - exact).abs() < 1e-9, "{arch:?} at lag {lag} of {len}");
                }
            }
        }
        assert_eq!(fast_size(2 * 20_009), 49_152);
    }
}
