//! The Gaussian that fits a log density at the top of a climb.

use std::f64::consts::{FRAC_1_SQRT_2, SQRT_2};

use faer::{Mat, MatRef, Side};

use super::newton::Ascent;
use super::{LogDensity, evaluate};
use crate::map::Affine;
use crate::math::climber::{Climber, Outcome, along, is_cliff};
use crate::math::identity;
use crate::math::normal::LOG_SQRT_2PI;
use crate::run::Result;

/// No axis of a fit is wider. This floors the precision's eigenvalues at 1/2.
const WIDEST: f64 = SQRT_2;
/// A Hessian is trusted if, in the frame it was differenced in, its eigenvalues are in this range.
const TRUSTED: (f64, f64) = (0.02, 50.0);
/// A fit is refused if its quadratic peaks more widths than this from where the climb ended.
const FARTHEST_APEX: f64 = 3.0;
/// An axis keeps its width if, one width out, the log density has fallen by an amount in this
/// range. For a Gaussian the fall is 1/2.
const PLAUSIBLE_FALL: (f64, f64) = (0.25, 16.0);
/// How many times an axis may be doubled or halved to get there.
const MOST_RESIZINGS: usize = 12;
/// With more variables than this, and a difference step below this, a Hessian is one-sided.
const MANY: usize = 12;
const SHORT_STEP: f64 = 0.005;
/// Hessian points in one batch, which bounds memory.
const BATCH: usize = 8192;

/// A local maximum of a log density f, and the Gaussian N(centre, precision⁻¹) that fits it.
#[derive(Debug, Clone, PartialEq)]
pub struct Mode {
    /// Where the maximum is.
    pub centre: Vec<f64>,
    /// f at the centre.
    pub log_density: f64,
    /// −∇²f, row by row: symmetric, with eigenvalues of at least 1/2. Along an axis where that
    /// badly misjudges the width, as at a flat top or a cusp, it holds the measured width instead.
    pub precision: Vec<f64>,
    /// Laplace's estimate of log ∫ exp f over this mode: f + (d/2) log 2π − ½ log det precision.
    pub log_mass: f64,
}

impl Mode {
    /// The mode of the normalised Gaussian N(centre, precision⁻¹), times exp(`log_mass`).
    pub(crate) fn of_gaussian(
        centre: Vec<f64>,
        precision: Vec<f64>,
        log_mass: f64,
    ) -> Result<Self> {
        let peak = Affine::from_precision(&centre, &precision)?.log_density(&centre);
        Ok(Self { log_density: log_mass + peak, centre, precision, log_mass })
    }

    /// The mode of N(0, I).
    pub(crate) fn standard(dim: usize) -> Self {
        let precision = identity(dim);
        let log_density = -(dim as f64) * LOG_SQRT_2PI;
        Self { centre: vec![0.0; dim], log_density, precision, log_mass: 0.0 }
    }
}

/// A mode by its principal axes.
#[derive(Debug, Clone)]
pub struct Bowl {
    pub centre: Vec<f64>,
    pub value: f64,
    /// Whether the gradient vanishes at the centre.
    pub stationary: bool,
    /// Whether it is nearly level in some direction, as a point on a ridge is.
    pub flat: bool,
    /// The climbs that have ended here.
    pub visits: usize,
    /// Whether its climb began at a surprising start, and so says nothing of how common hills are.
    pub was_sought: bool,
    /// The search that found it, counted from 1.
    pub search: usize,
    /// The top of the quadratic and its height. It is the centre, unless it lies outside the support.
    apex: (Vec<f64>, f64),
    /// Orthonormal, one after another.
    axes: Vec<f64>,
    widths: Vec<f64>,
}

/// What came of a fit.
pub enum Fit {
    Bowl(Bowl),
    /// The Hessian showed that the climb's frame was poor. This climb goes on with a better one.
    Unfinished(Climber),
    Failed,
}

impl Bowl {
    /// Fits the end of a climb in d(d + 1) evaluations and a few times 2d more. Unless `last_try`,
    /// a doubtful fit is handed back as a climb.
    pub fn fit(log_density: &mut LogDensity, top: &Climber, last_try: bool) -> Result<Fit> {
        let dim = top.point().len();
        let Some(Quadratic { origin, height, slope, hessian }) = differentiate(log_density, top)?
        else {
            return Ok(Fit::Failed);
        };
        let Ok(eigen) = hessian.self_adjoint_eigen(Side::Lower) else {
            return Ok(Fit::Failed);
        };
        // The climb's frame, turned and scaled so that the Hessian is the identity in it.
        let mut frame = vec![0.0; dim * dim];
        let at_edge = origin != top.point();
        let mut newton = origin;
        let (mut trusted, mut saddle, mut flat, mut squared_distance) = (true, false, false, 0.0);
        for (k, column) in frame.chunks_exact_mut(dim).enumerate() {
            let (curvature, vector) = (eigen.S()[k], eigen.U().col(k));
            for (weight, old) in vector.iter().zip(top.frame().chunks_exact(dim)) {
                column.iter_mut().zip(old).for_each(|(sum, entry)| *sum += weight * entry);
            }
            let length = column.iter().map(|entry| entry * entry).sum::<f64>().sqrt();
            saddle |= curvature < -0.1 * length * length;
            flat |= curvature < 0.2 * (length / WIDEST).powi(2);
            let curvature = curvature.max((length / WIDEST).powi(2));
            trusted &= (TRUSTED.0..TRUSTED.1).contains(&curvature);
            let scale = curvature.max(TRUSTED.0).sqrt().recip();
            column.iter_mut().for_each(|entry| *entry *= scale);
            let step = scale * vector.iter().zip(&slope).map(|(v, g)| v * g).sum::<f64>();
            squared_distance += step * step;
            newton = along(&newton, step, column).collect();
        }
        let polished = evaluate(log_density, dim, &newton)?[0];
        let gain = polished - top.value();
        let (centre, value) = if gain > 0.0 {
            (newton.clone(), polished)
        } else {
            (top.point().to_vec(), top.value())
        };
        if !last_try && (!trusted || (gain > 0.0 && squared_distance > 0.1)) {
            return Ok(Fit::Unfinished(Climber::with_frame(&centre, value, frame)));
        }
        if saddle || (at_edge && !trusted) || squared_distance > FARTHEST_APEX * FARTHEST_APEX {
            return Ok(Fit::Failed);
        }
        let Ok(svd) = MatRef::from_column_major_slice(&frame, dim, dim).svd() else {
            return Ok(Fit::Failed);
        };
        let axes = (0..dim * dim).map(|i| svd.U()[(i % dim, i / dim)]).collect();
        let widths = (0..dim).map(|k| svd.S()[k].min(WIDEST)).collect();
        let apex = if is_cliff(gain, 0.0) {
            (newton, height + 0.5 * squared_distance)
        } else {
            (centre.clone(), value)
        };
        let stationary = top.outcome() == Some(Outcome::Arrived) && trusted;
        let mut bowl = Self {
            centre,
            value,
            stationary,
            flat,
            visits: 1,
            was_sought: false,
            search: 0,
            apex,
            axes,
            widths,
        };
        Ok(if bowl.measure_widths(log_density)? { Fit::Bowl(bowl) } else { Fit::Failed })
    }

    /// The bowl at the top of a Newton climb, unless its widths cannot be confirmed.
    pub fn at_top(log_density: &mut LogDensity, top: &Ascent) -> Result<Option<Self>> {
        let (centre, value) = (top.point.clone(), top.value);
        let axes = top.axes.col_iter().flat_map(|axis| axis.iter()).copied().collect();
        let widths: Vec<f64> =
            top.curvatures.iter().map(|curvature| curvature.sqrt().recip()).collect();
        let (apex, flat) =
            ((centre.clone(), value), widths.iter().any(|&width| width > 0.99 * WIDEST));
        let mut bowl = Self {
            centre,
            value,
            stationary: true,
            flat,
            visits: 1,
            was_sought: false,
            search: 0,
            apex,
            axes,
            widths,
        };
        Ok(bowl.measure_widths(log_density)?.then_some(bowl))
    }

    /// Looks one width out along each axis and resizes those that are far off. False if there is
    /// no hill of about this size here.
    fn measure_widths(&mut self, log_density: &mut LogDensity) -> Result<bool> {
        let dim = self.centre.len();
        // Each axis still in doubt, with the factor last applied to it.
        let mut doubtful: Vec<(usize, f64)> = (0..dim).map(|k| (k, 1.0)).collect();
        for _ in 0..MOST_RESIZINGS {
            let mut points = Vec::new();
            for &(k, _) in &doubtful {
                for length in [self.widths[k], -self.widths[k]] {
                    points.extend(along(&self.centre, length, &self.axes[k * dim..][..dim]));
                }
            }
            let values = evaluate(log_density, dim, &points)?;
            let mut remaining = Vec::new();
            for (&(k, last), pair) in doubtful.iter().zip(values.chunks_exact(2)) {
                let gentler = self.value - pair[0].max(pair[1]);
                let steeper = self.value - pair[0].min(pair[1]);
                // Once the Hessian is discredited, aim for the fall of a Gaussian.
                let least = if last > 1.0 { 0.5 } else { PLAUSIBLE_FALL.0 };
                // A true mode may have a higher neighbour on one side, but a kink in a slope is none.
                let rise = if last > 1.0 { -gentler } else { -steeper };
                let factor = if rise > PLAUSIBLE_FALL.0 {
                    return Ok(false);
                } else if gentler > PLAUSIBLE_FALL.1 && last <= 1.0 {
                    0.5
                } else if steeper < least && last >= 1.0 && self.widths[k] < WIDEST {
                    2.0
                } else {
                    continue;
                };
                self.widths[k] = (self.widths[k] * factor).min(WIDEST);
                remaining.push((k, factor));
            }
            doubtful = remaining;
        }
        Ok(doubtful.is_empty() && self.log_mass().is_finite())
    }

    /// Whether a climb from `point`, where the log density is `value`, is sure to end here: the
    /// point is at the very top, or it is in the bulk and the quadratic explains its value.
    pub fn holds(&self, point: &[f64], value: f64) -> bool {
        self.depth(point).is_some_and(|depth| {
            let slack = if depth < 0.125 { 0.125 } else { 0.1 * depth };
            (self.apex.1 - value - depth).abs() < slack
        })
    }

    /// How far the quadratic is below its apex at `point`, if that is in the Gaussian's bulk.
    pub fn depth(&self, point: &[f64]) -> Option<f64> {
        let dim = point.len();
        let (apex, height) = &self.apex;
        let mut expected = 0.0;
        for fall in self.falls(point.iter().zip(apex).map(|(x, apex)| x - apex)) {
            expected += fall;
            if expected > height - self.value + 2.0 + 0.5 * dim as f64 {
                return None;
            }
        }
        Some(expected)
    }

    /// How far the quadratic falls along each axis, over a move by `offsets` from its top.
    pub fn falls(&self, offsets: impl Iterator<Item = f64> + Clone) -> impl Iterator<Item = f64> {
        self.axes.chunks_exact(self.centre.len()).zip(&self.widths).map(move |(axis, width)| {
            0.5 * (offsets.clone().zip(axis).map(|(x, a)| x * a).sum::<f64>() / width).powi(2)
        })
    }

    pub fn log_mass(&self) -> f64 {
        self.value + self.widths.iter().map(|width| LOG_SQRT_2PI + width.ln()).sum::<f64>()
    }

    pub fn to_mode(&self) -> Mode {
        let dim = self.centre.len();
        let mut precision = vec![0.0; dim * dim];
        for (axis, width) in self.axes.chunks_exact(dim).zip(&self.widths) {
            let weight = width.powi(-2);
            for (row, a) in precision.chunks_exact_mut(dim).zip(axis) {
                row.iter_mut().zip(axis).for_each(|(sum, b)| *sum += a * b * weight);
            }
        }
        // Rounding in the stiff directions must not make a weak one negative.
        let margin = 1.0 + (dim + 1) as f64 * f64::EPSILON;
        precision.iter_mut().step_by(dim + 1).for_each(|entry| *entry *= margin);
        let centre = self.centre.clone();
        Mode { centre, log_density: self.value, precision, log_mass: self.log_mass() }
    }
}

/// The value, the gradient and the negated Hessian at `origin`, in a climb's frame.
struct Quadratic {
    origin: Vec<f64>,
    height: f64,
    slope: Vec<f64>,
    hessian: Mat<f64>,
}

/// Central differences at the end of a climb.
///
/// The curvature along (eᵢ + eⱼ)/√2 is Hᵢⱼ + (Hᵢᵢ + Hⱼⱼ)/2. All points are equally far from the
/// centre, so a round peak gets a round fit even if it is not quadratic. At the edge of the support
/// the stencil moves inwards.
fn differentiate(log_density: &mut LogDensity, top: &Climber) -> Result<Option<Quadratic>> {
    let dim = top.point().len();
    // Second differences suffer more from noise than first ones.
    let step = 2.0 * top.step();
    let column = |i: usize| &top.frame()[i * dim..][..dim];
    let pairs: Vec<(usize, usize)> =
        (0..dim).flat_map(|i| (0..=i).rev().map(move |j| (i, j))).collect();
    // Where the step is short, mixed derivatives are good enough from one side, at half the cost.
    let is_one_sided = |i: usize, j: usize| i != j && dim > MANY && top.step() < SHORT_STEP;
    let (mut centre, mut value) = (top.point().to_vec(), top.value());
    for _ in 0..3 {
        let mut values = Vec::new();
        for batch in pairs.chunks(BATCH / 2) {
            let mut points = Vec::new();
            for &(i, j) in batch {
                let share = if i == j { 0.5 } else { FRAC_1_SQRT_2 };
                let offset: Vec<f64> = along(column(i), 1.0, column(j)).collect();
                points.extend(along(&centre, step * share, &offset));
                if !is_one_sided(i, j) {
                    points.extend(along(&centre, -step * share, &offset));
                }
            }
            values.extend(evaluate(log_density, dim, &points)?);
        }
        let (mut slope, mut hessian) = (vec![0.0; dim], Mat::zeros(dim, dim));
        let mut inwards = vec![0_i32; dim];
        let mut changes = values.iter().map(|found| found - value);
        for &(i, j) in &pairs {
            let ahead = changes.next().unwrap_or_default();
            let behind = match is_one_sided(i, j) {
                true => ahead.max(-1.0) - SQRT_2 * step * (slope[i] + slope[j]),
                false => changes.next().unwrap_or_default(),
            };
            let push = i32::from(is_cliff(behind, ahead)) - i32::from(is_cliff(ahead, behind));
            inwards[i] += push;
            inwards[j] += push;
            hessian[(i, j)] = -(ahead + behind) / (step * step);
            if i == j {
                slope[i] = (ahead - behind) / (2.0 * step);
            }
        }
        if inwards.iter().all(|&push| push == 0) {
            for &(i, j) in pairs.iter().filter(|(i, j)| i != j) {
                hessian[(i, j)] -= 0.5 * (hessian[(i, i)] + hessian[(j, j)]);
            }
            return Ok(hessian.is_all_finite().then_some(Quadratic {
                origin: centre,
                height: value,
                slope,
                hessian,
            }));
        }
        for (i, push) in inwards.iter().enumerate() {
            centre = along(&centre, 2.0 * step * f64::from(push.signum()), column(i)).collect();
        }
        value = evaluate(log_density, dim, &centre)?[0];
    }
    Ok(None)
}
