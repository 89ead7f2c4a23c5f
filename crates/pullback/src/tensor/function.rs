//! A tensor train on a box, as a function to evaluate and integrate.

// Indexing several arrays by one counter is what lets the compiler keep them in registers.
#![allow(clippy::needless_range_loop)]

use std::sync::{Arc, OnceLock};

use pulp::{Simd, WithSimd};

use super::basis::share;
use super::cross::{Axis, Swept};
use super::interval::{Interval, WIDTH};
use super::rounding::round;
use super::train::{Core, cores_from_arrays};
use super::{Basis, Cross, Values};
use crate::math::column::Column;
use crate::math::dispatch::arch;
use crate::math::lanes::{Aligned, Lanes, MAX_LANES};
use crate::math::sums::dot;
use crate::run::{Error, Result};

/// Entries of a core that are found together, each for up to as many vectors of points.
const TILE: usize = 4;

/// A basis on each side of a box.
#[derive(Debug, Clone)]
pub struct Domain {
    pub bounds: Vec<[f64; 2]>,
    intervals: Vec<Arc<Interval>>,
}

impl Domain {
    /// `bases` holds one for all sides, or one for each.
    pub fn new(bounds: &[[f64; 2]], bases: &[Basis]) -> Result<Self> {
        for (k, [lower, upper]) in bounds.iter().enumerate() {
            if !(lower < upper && (0.25 * (upper - lower)).is_normal()) {
                let reason = format!("must be finite and rise, but is [{lower:?}, {upper:?}]");
                return Err(Error::invalid(format!("bounds[{k}]"), reason));
            }
        }
        let bases = Basis::for_each_variable(bases, bounds.len())?;
        let intervals = share(&bases, |basis| Arc::new(Interval::new(basis)));
        Ok(Self { bounds: bounds.to_vec(), intervals })
    }

    pub fn bases(&self) -> Vec<Basis> {
        self.intervals.iter().map(|interval| interval.basis).collect()
    }

    /// The coordinate that lies a `share` of the way along side `k`. It never leaves the box.
    pub fn along(&self, k: usize, share: f64) -> f64 {
        let [lower, upper] = self.bounds[k];
        (lower + share * (upper - lower)).clamp(lower, upper)
    }

    /// A cross on the bases' nodes, in the norm of the uniform law.
    pub fn cross(&self) -> Cross {
        let axes = self.intervals.iter().enumerate().map(|(k, interval)| {
            let nodes = interval.nodes.iter().map(|t| self.along(k, 0.5 * (t + 1.0))).collect();
            Arc::new(Axis {
                nodes,
                weights: interval.weights().into_iter().map(f64::sqrt).collect(),
            })
        });
        Cross::new(axes.collect(), Values::Plain)
    }
}

/// f(x) = scale × H₁(x₁) ⋯ H_d(x_d), where each core holds coefficients in its side's basis.
#[derive(Debug, Clone)]
pub struct FunctionTrain {
    pub domain: Domain,
    /// With this apart, the train has a mean square of about 1.
    pub scale: f64,
    pub cores: Vec<Core>,
    /// The squared singular values at each bond, to which the cores are aligned.
    pub spectra: Vec<Vec<f64>>,
    /// For each piecewise core, the matrix at each node as columns of vectors.
    matrices: OnceLock<Arc<[Aligned]>>,
}

impl FunctionTrain {
    /// The interpolant of what `cross` found, or zero if it found nothing.
    pub fn new(domain: Domain, cross: &Cross, swept: Option<Swept>) -> Result<Self> {
        let Some(mut swept) = swept else {
            let zero = |side: &Arc<Interval>| Core::from_fn(1, 1, side.basis.size(), |_, _, _| 0.0);
            let cores: Vec<Core> = domain.intervals.iter().map(zero).collect();
            let spectra = vec![vec![1.0]; cores.len() - 1];
            return Ok(Self { domain, scale: 0.0, cores, spectra, matrices: OnceLock::new() });
        };
        let spectra = swept.diagonalise(&cross.axes)?;
        let Swept { mut cores, scale, .. } = swept;
        for (core, interval) in cores.iter_mut().zip(&domain.intervals) {
            interval.analysis.iter().for_each(|analysis| *core = core.transformed(analysis));
        }
        Ok(Self { domain, scale, cores, spectra, matrices: OnceLock::new() })
    }

    /// The train with these cores, each with its shape, and these spectra, all of them checked.
    pub fn from_arrays(
        (bounds, bases): (&[[f64; 2]], &[Basis]),
        scale: f64,
        cores: Vec<([usize; 3], Vec<f64>)>,
        spectra: Vec<Vec<f64>>,
    ) -> Result<Self> {
        let cores = cores_from_arrays(bases, cores)?;
        let ranks = cores[1..].iter().map(|core| core.left);
        if bounds.len() != cores.len() || !ranks.eq(spectra.iter().map(Vec::len)) {
            return Err(Error::invalid(
                "a train",
                "must have bounds and spectra that fit its cores",
            ));
        }
        let domain = Domain::new(bounds, bases)?;
        Ok(Self { domain, scale, cores, spectra, matrices: OnceLock::new() })
    }

    /// The train at lower ranks, and a bound on its relative distance from this one.
    pub fn round(&self, tolerance: f64, max_rank: usize) -> (Self, f64) {
        let (cores, lost) = round(&self.cores, &self.spectra, tolerance, max_rank);
        let spectra = self.spectra.iter().zip(&cores).map(|(all, core)| all[..core.right].to_vec());
        let (domain, spectra) = (self.domain.clone(), spectra.collect());
        (Self { domain, scale: self.scale, cores, spectra, matrices: OnceLock::new() }, lost)
    }

    /// The d − 1 ranks between neighbouring cores.
    pub fn ranks(&self) -> Vec<usize> {
        self.spectra.iter().map(Vec::len).collect()
    }

    /// The integral over the box.
    pub fn integral(&self) -> f64 {
        let (Domain { bounds, intervals }, mut row) = (&self.domain, vec![self.scale]);
        for ((core, interval), [lower, upper]) in self.cores.iter().zip(intervals).zip(bounds) {
            let entry = |a: usize, b: usize| row[a] * dot(core.function(a, b), &interval.means);
            let mean = |b: usize| (0..core.left).map(|a| entry(a, b)).sum::<f64>();
            row = (0..core.right).map(|b| mean(b) * (upper - lower)).collect();
        }
        row[0]
    }

    /// Writes f at each point, which must lie in the box.
    pub fn evaluate(&self, points: &[f64], values: &mut [f64]) {
        arch().dispatch(Evaluation { train: self, points, values });
    }

    fn matrices(&self, lanes: usize) -> &[Aligned] {
        let arrange = |(core, interval): (&Core, &Arc<Interval>)| {
            if !interval.basis.family().is_piecewise() {
                return Aligned::default();
            }
            let vectors = core.right.div_ceil(lanes);
            let mut matrices = Aligned::zeros(core.size * vectors * core.left * lanes);
            for (pair, function) in core.values.chunks_exact(core.size).enumerate() {
                let (a, b) = (pair / core.right, pair % core.right);
                for (node, &value) in function.iter().enumerate() {
                    matrices[((node * vectors + b / lanes) * core.left + a) * lanes + b % lanes] =
                        value;
                }
            }
            matrices
        };
        self.matrices
            .get_or_init(|| self.cores.iter().zip(&self.domain.intervals).map(arrange).collect())
    }
}

struct Evaluation<'a> {
    train: &'a FunctionTrain,
    points: &'a [f64],
    values: &'a mut [f64],
}

impl WithSimd for Evaluation<'_> {
    type Output = ();

    #[inline(always)]
    fn with_simd<S: Simd>(self, simd: S) {
        let Self { train, points, values } = self;
        let Domain { bounds, intervals } = &train.domain;
        let (dim, matrices) = (bounds.len(), train.matrices(S::F64_LANES));
        let rank = train.cores.iter().map(|core| core.right).max().unwrap_or(1);
        let most = intervals.iter().map(|interval| interval.local_size()).max().unwrap_or(0);
        let mut columns = vec![Column::<WIDTH>::ZERO; most + 2 * rank];
        let (functions, rows) = columns.split_at_mut(most);
        let (mut rows, mut next) = rows.split_at_mut(rank);
        // Piecewise cores keep each point's row together instead, in whole vectors.
        let width = rank.next_multiple_of(S::F64_LANES);
        let mut storage = Aligned::zeros(2 * WIDTH * width);
        let (mut packed, mut next_packed) = storage.split_at_mut(WIDTH * width);
        for (points, values) in points.chunks(WIDTH * dim).zip(values.chunks_mut(WIDTH)) {
            let mut is_packed = false;
            rows[0] = Column::ONE;
            for (k, (core, interval)) in train.cores.iter().zip(intervals).enumerate() {
                let [lower, upper] = bounds[k];
                let t = (Column::gather(points, dim, k) - lower) * (2.0 / (upper - lower)) - 1.0;
                let first = interval.functions(t.clamp(-1.0, 1.0), functions);
                let functions = &functions[..interval.local_size()];
                if is_packed != interval.basis.family().is_piecewise() {
                    is_packed = !is_packed;
                    for (a, column) in rows[..core.left].iter_mut().enumerate() {
                        match is_packed {
                            true => column.scatter(packed, width, a),
                            false => *column = Column::gather(packed, width, a),
                        }
                    }
                }
                if is_packed {
                    let (at, core) = ((&first.0[..values.len()], functions), (core, &*matrices[k]));
                    through_pieces(simd, core, at, packed, next_packed);
                    std::mem::swap(&mut packed, &mut next_packed);
                } else {
                    through_global(simd, core, functions, rows, next);
                    std::mem::swap(&mut rows, &mut next);
                }
            }
            let found = if is_packed { Column::gather(packed, width, 0) } else { rows[0] };
            values.iter_mut().zip(&found.0).for_each(|(value, f)| *value = f * train.scale);
        }
    }
}

/// Multiplies each point's row by the core. Points share their functions, so SIMD runs across them.
#[inline(always)]
fn through_global<S: Simd>(
    simd: S,
    core: &Core,
    functions: &[Column<WIDTH>],
    rows: &[Column<WIDTH>],
    next: &mut [Column<WIDTH>],
) {
    // Only the widest instruction set has registers for a square tile.
    let vectors = if S::F64_LANES == MAX_LANES { TILE } else { TILE / 2 };
    let (lanes, pairs, size) = (S::F64_LANES, core.left * core.right, functions.len());
    next[..core.right].fill(Column::ZERO);
    for start in (0..WIDTH).step_by(vectors * lanes) {
        let (mut a, mut b) = (0, 0);
        for first in (0..pairs).step_by(TILE) {
            let mut coefficients = [&core.values[..size]; TILE];
            for i in 0..TILE {
                coefficients[i] = &core.values[(first + i).min(pairs - 1) * size..][..size];
            }
            let mut sums = [[Lanes::splat(simd, 0.0); TILE]; TILE];
            for j in 0..size {
                for v in 0..vectors {
                    let function = Lanes::load(simd, &functions[j].0, start + v * lanes);
                    for i in 0..TILE {
                        let coefficient = Lanes::splat(simd, coefficients[i][j]);
                        sums[i][v] = function.mul_add(coefficient, sums[i][v]);
                    }
                }
            }
            for i in 0..TILE {
                if first + i < pairs {
                    for (v, at) in (0..vectors).map(|v| (v, start + v * lanes)) {
                        let (row, out) = (Lanes::load(simd, &rows[a].0, at), &mut next[b].0);
                        sums[i][v].mul_add(row, Lanes::load(simd, out, at)).store(out, at);
                    }
                    (a, b) = if b + 1 == core.right { (a + 1, 0) } else { (a, b + 1) };
                }
            }
        }
    }
}

/// The same where each point has the matrices of its own element, so SIMD runs along the rank.
#[inline(always)]
fn through_pieces<S: Simd>(
    simd: S,
    (core, matrices): (&Core, &[f64]),
    (first, functions): (&[f64], &[Column<WIDTH>]),
    rows: &[f64],
    next: &mut [f64],
) {
    let (matrices, left, width) = (S::as_simd_f64s(matrices).0, core.left, rows.len() / WIDTH);
    let stride = core.right.div_ceil(S::F64_LANES) * left;
    for (vector, at) in (0..core.right).step_by(S::F64_LANES).enumerate() {
        // Nodes come in pairs, so that two chains of additions share each entry of the row.
        for (pair, functions) in functions.chunks(2).enumerate() {
            let lower = &matrices[2 * pair * stride + vector * left..];
            let (upper, weights) = match functions {
                [_, weights] => (&lower[stride..], *weights),
                _ => (lower, Column::ZERO),
            };
            for (p, &first) in first.iter().enumerate().take(WIDTH) {
                let (start, row) = (first as u16 as usize * stride, &rows[p * width..][..left]);
                let columns = lower[start..][..left].iter().zip(&upper[start..][..left]);
                let mut sums = [Lanes::splat(simd, 0.0); 2];
                for ((&lower, &upper), &entry) in columns.zip(row) {
                    sums[0] = Lanes::new(simd, lower).mul_add(Lanes::splat(simd, entry), sums[0]);
                    sums[1] = Lanes::new(simd, upper).mul_add(Lanes::splat(simd, entry), sums[1]);
                }
                let mut sum = sums[0] * Lanes::splat(simd, functions[0].0[p]);
                if pair > 0 {
                    sum = sum + Lanes::load(simd, next, p * width + at);
                }
                sums[1].mul_add(Lanes::splat(simd, weights.0[p]), sum).store(next, p * width + at);
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use rand::RngExt;

    use super::*;
    use crate::math::dispatch::instruction_sets;
    use crate::run::{Purpose, stream};
    use crate::tensor::Growth;

    #[test]
    fn every_instruction_set_evaluates_a_train_of_mixed_bases() -> Result<()> {
        // It has rank 11, which fills no whole number of vectors or tiles.
        let f = |x: &[f64]| {
            let angle = std::f64::consts::TAU * x.iter().sum::<f64>();
            (0..6).map(|k| (f64::from(k) * angle + 1.0).sin()).sum::<f64>()
        };
        let (even, odd) = (Basis::lagrange_p(8, 40)?, Basis::lagrange_p(7, 60)?);
        let bases = [even, Basis::fourier(6)?, Basis::legendre(50)?, odd, even];
        let (domain, mut random) =
            (Domain::new(&[[0.0, 1.0]; 5], &bases)?, stream(1, Purpose::Draws, 0));
        let points: Vec<f64> = (0..5 * 77).map(|_| random.random()).collect();
        let mut function = |xs: &[f64], values: &mut [f64]| {
            values.iter_mut().zip(xs.chunks(5)).for_each(|(value, x)| *value = f(x));
            Ok(())
        };
        for fibre_tolerance in [None, Some(1e-12)] {
            let growth = Growth {
                kick: 0,
                min_columns: 20,
                max_rank: 20,
                tolerance: 1e-11,
                fibre_tolerance,
            };
            let mut cross = domain.cross();
            let swept = cross.sweep(&mut function, &points, growth)?;
            let whole = FunctionTrain::new(domain.clone(), &cross, swept)?;
            for arch in instruction_sets() {
                let (train, mut values) = (whole.round(1e-9, 20).0, [0.0; 77]);
                assert_eq!(train.ranks(), [11; 4]);
                arch.dispatch(Evaluation { train: &train, points: &points, values: &mut values });
                assert!(values.iter().zip(points.chunks(5)).all(|(v, x)| (v - f(x)).abs() < 1e-8));
            }
        }
        Ok(())
    }
}
