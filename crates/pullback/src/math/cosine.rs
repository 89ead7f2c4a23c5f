//! The fast cosine transform, between a field on equal cells and its coefficients.

use std::f64::consts::PI;
use std::sync::Arc;

use realfft::num_complex::Complex64;
use realfft::{ComplexToReal, RealFftPlanner, RealToComplex};

use crate::run::{Error, Result, Spares, check};

const MAX_CELLS: usize = 1 << 26;

/// The n × n matrix Cᵢₖ = cos(kπ (i + ½) / n) and its transpose, each by one real FFT of length n
/// (Makhoul 1980, IEEE Trans. Acoust. Speech Signal Process. 28).
///
/// ```
/// let mut values = [1.0, 0.0, 0.0, 0.0];
/// pullback::math::cosine::CosineTransform::new(4)?.apply(&mut values)?;
/// assert_eq!(values, [1.0; 4]);
/// # Ok::<(), pullback::Error>(())
/// ```
pub struct CosineTransform {
    forward: Arc<dyn RealToComplex<f64>>,
    inverse: Arc<dyn ComplexToReal<f64>>,
    /// exp(iπk / 2n), for k from 0 to n / 2.
    turns: Vec<Complex64>,
    spares: Spares<Buffers>,
}

#[derive(Default)]
struct Buffers {
    /// The even cells in order, and then the odd ones in reverse.
    shuffled: Vec<f64>,
    spectrum: Vec<Complex64>,
    scratch: Vec<Complex64>,
}

impl CosineTransform {
    /// The transform for an even number of cells.
    pub fn new(cells: usize) -> Result<Self> {
        if !(2..=MAX_CELLS).contains(&cells) || !cells.is_multiple_of(2) {
            let reason = format!("must be even and from 2 to {MAX_CELLS}, not {cells}");
            return Err(Error::invalid("cells", reason));
        }
        let mut planner = RealFftPlanner::new();
        let turn = |k| Complex64::cis(PI * k as f64 / (2 * cells) as f64);
        Ok(Self {
            forward: planner.plan_fft_forward(cells),
            inverse: planner.plan_fft_inverse(cells),
            turns: (0..=cells / 2).map(turn).collect(),
            spares: Spares::default(),
        })
    }

    /// Replaces the coefficients c by the field C c.
    pub fn apply(&self, values: &mut [f64]) -> Result<()> {
        self.with_buffers(values, |values, Buffers { shuffled, spectrum, scratch }| {
            let pairs = values[1..].iter().zip(values.iter().rev());
            for ((z, turn), (low, high)) in
                spectrum[1..].iter_mut().zip(&self.turns[1..]).zip(pairs)
            {
                *z = turn * Complex64::new(0.5 * low, -0.5 * high);
            }
            spectrum[0] = values[0].into();
            spectrum[values.len() / 2].im = 0.0;
            self.inverse.process_with_scratch(spectrum, shuffled, scratch)?;
            let pairs = shuffled.iter().zip(shuffled.iter().rev());
            for (cells, (even, odd)) in values.as_chunks_mut().0.iter_mut().zip(pairs) {
                *cells = [*even, *odd];
            }
            Ok(())
        })
    }

    /// Replaces the field f by Cᵀ f.
    pub fn apply_transposed(&self, values: &mut [f64]) -> Result<()> {
        self.with_buffers(values, |values, Buffers { shuffled, spectrum, scratch }| {
            let half = values.len() / 2;
            let (evens, odds) = shuffled.split_at_mut(half);
            let pairs = evens.iter_mut().zip(odds.iter_mut().rev());
            for (cells, (even, odd)) in values.as_chunks().0.iter().zip(pairs) {
                [*even, *odd] = *cells;
            }
            self.forward.process_with_scratch(shuffled, spectrum, scratch)?;
            let (lows, highs) = values.split_at_mut(half);
            let turned = || spectrum.iter().zip(&self.turns).map(|(z, turn)| z * turn.conj());
            lows.iter_mut().zip(turned()).for_each(|(low, z)| *low = z.re);
            highs.iter_mut().zip(turned().rev()).for_each(|(high, z)| *high = -z.im);
            Ok(())
        })
    }

    fn with_buffers(
        &self,
        values: &mut [f64],
        work: impl FnOnce(&mut [f64], &mut Buffers) -> Result<(), realfft::FftError>,
    ) -> Result<()> {
        let cells = self.forward.len();
        check::len("values", values, cells)?;
        let scratch_len = self.forward.get_scratch_len().max(self.inverse.get_scratch_len());
        self.spares.lend(|buffers| {
            buffers.shuffled.resize(cells, 0.0);
            buffers.spectrum.resize(self.turns.len(), Complex64::ZERO);
            buffers.scratch.resize(scratch_len, Complex64::ZERO);
            work(values, buffers).map_err(|error| Error::Failed(error.to_string()))
        })
    }
}
