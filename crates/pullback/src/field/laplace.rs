//! The mode of a posterior, and the low-rank Gaussian about it.

use std::sync::Arc;

use super::{Eigenpairs, Hessian, Truncation};
use crate::map::{Map, ReadMap, Record, add_ratios};
use crate::math::normal;
use crate::math::sums::{add_scaled, dot};
use crate::model::{InferenceProblem, Model, OnError, States, Target};
use crate::run::{Error, Monitor, Purpose, Result, check_room, fill_normal, numbers_in, stream};

/// The default start is this many deviations from the centre, where a symmetric model has a saddle
/// that a Gauss-Newton Hessian cannot tell from a mode.
const OFF_CENTRE: f64 = 0.01;
const MAX_NEWTON_STEPS: usize = 200;
const MAX_CONJUGATE_STEPS: usize = 200;
const MAX_HALVINGS: usize = 40;
/// The prior's curvature is 1, so this slope is about as many deviations from the mode, or fewer.
const LEAST_SLOPE: f64 = 1e-4;
/// A search that can get no higher has arrived, if Newton's step promises less than this rise.
const LEAST_PROMISE: f64 = 1e-3;
/// Such a step is halved only this often. An approximate Hessian can make it a few times too long.
const LAST_HALVINGS: usize = 4;

/// The Laplace approximation whose precision is the prior's plus a matrix of low rank
/// (Bui-Thanh, Ghattas, Martin and Stadler 2013, SIAM J. Sci. Comput. 35).
///
/// As a map, x = T(m + (I + H)^−½ r). T is the prior's map, m is the posterior's mode in the prior's
/// reference coordinates, and H holds the leading eigenpairs of the Hessian of the negative
/// log-likelihood there. For a Gaussian prior, T(m) is the MAP point.
#[derive(Debug, Clone)]
pub struct LowRankLaplace {
    prior: Arc<dyn Map>,
    centre: Vec<f64>,
    mode: Vec<f64>,
    pairs: Eigenpairs,
    /// ½ log det (I + H).
    log_det: f64,
    evaluations: u64,
    warnings: Vec<String>,
}

impl LowRankLaplace {
    /// Climbs from `x0`, or else from near T(0), by Newton's method with conjugate gradients.
    pub fn fit(
        log_likelihood: &dyn Model,
        prior: Arc<dyn Map>,
        x0: Option<&[f64]>,
        truncation: Truncation,
        monitor: &dyn Monitor,
    ) -> Result<Self> {
        let (truncation, map) = (truncation.check()?, &*prior);
        // The states of the search, and the vectors of conjugate gradients.
        check_room("prior", numbers_in(&[32, map.dim()]))?;
        let problem = InferenceProblem::new(log_likelihood, map).pullback(map)?;
        let mut target = Target::new(&problem, OnError::Raise, monitor).with_gradients(true);
        let mut state = start(&mut target, x0)?;
        let has_arrived = climb(&mut target, &mut state)?;
        let mut probes = stream(0, Purpose::Construction, 0);
        let mut pairs = Hessian::at(&mut target, &state, 0)?.eigenpairs(truncation, &mut probes)?;

        let mut warnings = Vec::from_iter(truncation.warning(&pairs));
        if !has_arrived || pairs.values().iter().any(|&value| value <= -1.0) {
            let advice = "check the gradient, or give another x0";
            warnings.push(format!("the search ended at a point that is not a mode: {advice}"));
        }
        warnings.extend(target.tally().warning());
        pairs.retain(usize::MAX, |value| value > -1.0);
        Ok(Self {
            centre: state.position(0).to_vec(),
            mode: state.point(0).to_vec(),
            log_det: pairs.half_log_det(),
            evaluations: target.tally().evaluations,
            prior: prior.clone(),
            pairs,
            warnings,
        })
    }

    pub(crate) fn from_record(mut record: Record, read: ReadMap) -> Result<Self> {
        let (prior, pairs) =
            (record.part("prior", read)?, record.part("pairs", Eigenpairs::from_record)?);
        let (centre, mode) = (record.vector("centre")?, record.vector("mode")?);
        let (sizes, log_det) = ([centre.len(), mode.len(), pairs.dim()], pairs.half_log_det());
        record.require(sizes == [prior.dim(); 3], "parts of the prior's size")?;
        record.require(log_det.is_finite(), "eigenvalues above -1")?;
        let (evaluations, warnings) = (record.value("evaluations")?, record.value("warnings")?);
        Ok(Self { prior, centre, mode, pairs, log_det, evaluations, warnings })
    }

    /// T(m), in the user's coordinates.
    pub fn mode(&self) -> &[f64] {
        &self.mode
    }

    /// The eigenpairs of H, in the prior's reference coordinates.
    pub fn eigenpairs(&self) -> &Eigenpairs {
        &self.pairs
    }

    /// The points that the fit gave to the model.
    pub fn evaluations(&self) -> u64 {
        self.evaluations
    }

    /// Replaces each r by u = m + (I + H)^−½ r, and returns log p(u) / ρ(u).
    fn place(&self, points: &mut [f64]) -> Vec<f64> {
        let place = |point: &mut [f64]| {
            let log_density = normal::log_density(point) + self.log_det;
            self.pairs.shrink(point);
            add_scaled(point, 1.0, &self.centre);
            log_density - normal::log_density(point)
        };
        points.chunks_exact_mut(self.dim()).map(place).collect()
    }

    fn placed(&self, references: &[f64]) -> Vec<f64> {
        let mut points = references.to_vec();
        self.place(&mut points);
        points
    }

    fn shrink_each(&self, gradients: &mut [f64]) {
        gradients.chunks_exact_mut(self.dim()).for_each(|gradient| self.pairs.shrink(gradient));
    }
}

fn start(target: &mut Target, x0: Option<&[f64]>) -> Result<States> {
    let dim = target.problem().dim();
    let mut state = States::new(dim);
    match x0 {
        None => {
            let position = state.reset(1)?;
            fill_normal(&mut stream(0, Purpose::Start, 0), position);
            position.iter_mut().for_each(|u| *u *= OFF_CENTRE);
            target.evaluate(&mut state)?;
        }
        Some(x0) if x0.len() == dim && x0.iter().all(|x| x.is_finite()) => {
            state.reset(1)?.copy_from_slice(x0);
            target.evaluate_points(&mut state)?;
        }
        Some(_) => return Err(Error::invalid("x0", format!("must hold {dim} finite numbers"))),
    }
    if state.densities()[0].is_positive() {
        return Ok(state);
    }
    Err(Error::invalid(
        "x0",
        "must be a point of positive density; by default it is near the prior's centre",
    ))
}

/// Moves `state` uphill, and says whether it reached a stationary point.
fn climb(target: &mut Target, state: &mut States) -> Result<bool> {
    let (mut trial, mut promise) = (States::new(state.dim()), f64::INFINITY);
    'newton: for _ in 0..MAX_NEWTON_STEPS {
        let gradient = state.gradient(0);
        if dot(gradient, gradient).sqrt() < LEAST_SLOPE {
            return Ok(true);
        }
        let step = newton_step(Hessian::at(target, state, 0)?, gradient)?;
        promise = 0.5 * dot(&step, gradient);
        let most = if promise < LEAST_PROMISE { LAST_HALVINGS } else { MAX_HALVINGS };
        for length in (0..most).map(|halvings| 0.5f64.powi(halvings as i32)) {
            target.check_monitor()?;
            let position = trial.reset(1)?;
            position.copy_from_slice(state.position(0));
            add_scaled(position, length, &step);
            let is_whole = target.evaluate_cheaply(&mut trial)?;
            let rise = trial.densities()[0].log_target() - state.densities()[0].log_target();
            if rise > 0.1 * length * promise {
                if !is_whole {
                    target.evaluate(&mut trial)?;
                }
                std::mem::swap(state, &mut trial);
                continue 'newton;
            }
        }
        break;
    }
    Ok(promise < LEAST_PROMISE)
}

/// Solves (I + H) step = gradient roughly, stopping at negative curvature (Nocedal and Wright 2006,
/// Numerical Optimization, algorithm 7.1).
fn newton_step(mut hessian: Hessian, gradient: &[f64]) -> Result<Vec<f64>> {
    let (mut residual, mut direction) = (gradient.to_vec(), gradient.to_vec());
    let (mut step, mut image) = (vec![0.0; gradient.len()], vec![0.0; gradient.len()]);
    let mut square = dot(gradient, gradient);
    let enough = square * square.sqrt().min(if hessian.is_free() { 1e-12 } else { 0.01 });
    for iteration in 0..MAX_CONJUGATE_STEPS {
        hessian.act(&direction, &mut image)?;
        add_scaled(&mut image, 1.0, &direction);
        let curvature = dot(&direction, &image);
        if curvature <= 0.0 || curvature.is_nan() {
            if iteration == 0 {
                add_scaled(&mut step, square.sqrt().recip(), gradient);
            }
            break;
        }
        add_scaled(&mut step, square / curvature, &direction);
        add_scaled(&mut residual, -square / curvature, &image);
        let before = std::mem::replace(&mut square, dot(&residual, &residual));
        if square < enough {
            break;
        }
        direction.iter_mut().zip(&residual).for_each(|(p, r)| *p = r + square / before * *p);
    }
    Ok(step)
}

impl Map for LowRankLaplace {
    fn dim(&self) -> usize {
        self.centre.len()
    }

    fn forward(&self, points: &mut [f64], mut log_densities: Option<&mut [f64]>) -> Result<()> {
        let ratios = self.place(points);
        self.prior.forward(points, log_densities.as_deref_mut())?;
        add_ratios(log_densities, &ratios);
        Ok(())
    }

    fn inverse(&self, points: &mut [f64], mut log_densities: Option<&mut [f64]>) -> Result<()> {
        self.prior.inverse(points, log_densities.as_deref_mut())?;
        let whiten = |point: &mut [f64]| {
            let log_base = normal::log_density(point);
            add_scaled(point, -1.0, &self.centre);
            self.pairs.stretch(point);
            normal::log_density(point) + self.log_det - log_base
        };
        let ratios: Vec<f64> = points.chunks_exact_mut(self.dim()).map(whiten).collect();
        add_ratios(log_densities, &ratios);
        Ok(())
    }

    fn pull_back_gradients(&self, rs: &[f64], xs: &[f64], gradients: &mut [f64]) -> Result<()> {
        self.prior.pull_back_gradients(&self.placed(rs), xs, gradients)?;
        self.shrink_each(gradients);
        Ok(())
    }

    fn add_log_det_gradients(&self, rs: &[f64], xs: &[f64], gradients: &mut [f64]) -> Result<()> {
        let mut terms = vec![0.0; gradients.len()];
        self.prior.add_log_det_gradients(&self.placed(rs), xs, &mut terms)?;
        self.shrink_each(&mut terms);
        add_scaled(gradients, 1.0, &terms);
        Ok(())
    }

    fn is_affine(&self) -> bool {
        self.prior.is_affine()
    }

    fn names(&self) -> Option<&[String]> {
        self.prior.names()
    }

    fn warnings(&self) -> &[String] {
        &self.warnings
    }

    fn record(&self) -> Result<Record> {
        Record::new("low_rank_laplace")
            .with_part("prior", self.prior.record()?)
            .with_part("pairs", self.pairs.record())
            .with_vector("centre", &self.centre)
            .with_vector("mode", &self.mode)
            .with("evaluations", self.evaluations)?
            .with("warnings", &self.warnings)
    }
}
