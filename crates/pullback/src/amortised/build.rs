//! Builds a joint map, in rounds that double the runs of the model.

use std::sync::Arc;

use rand::SeedableRng;

use super::partition::Partition;
use super::reduction::informed_directions;
use super::simulations::Simulations;
use super::{JointMap, JointOptions, JointReport};
use crate::dirt::{Covers, Stop, Target, check_dim};
use crate::map::{Affine, GaussianMixture, Map, Subspace};
use crate::model::{Evaluator, GaussianLikelihood, Model, Quantity, Returns};
use crate::run::{Error, Monitor, Progress, Purpose, Result, Stream, seed_or_fresh, stream};

/// The fewest runs in the first round, and the number for each informed direction.
const FIRST_RUNS: usize = 512;
const RUNS_A_DIRECTION: usize = 16;
/// A fit is judged on an eighth as many new runs as it has seen, and at least this many.
const TEST_RUNS: usize = 256;
/// The build has stalled if eight times the runs leave more than this share of the overlap's loss.
const STALLED: f64 = 0.8;
/// A map further than this Hellinger distance from the joint density is of little use.
pub(crate) const FAR: f64 = 0.5;

impl JointMap {
    /// Builds the map of data y = `forward`(x) + e and parameters x, for x from `prior` and e from
    /// `noise`, which has mean zero. A noise of one variable serves each datum alike.
    pub fn build(
        forward: &dyn Quantity,
        prior: Arc<dyn Map>,
        noise: &Affine,
        options: &JointOptions,
        monitor: &dyn Monitor,
    ) -> Result<Self> {
        let observation = Observation::new(forward, &*prior, noise, options)?;
        observation.build(&observation.likelihood, prior, options, monitor)
    }
}

/// A forward model and its noise.
pub(crate) struct Observation<'a> {
    /// Its residuals are g.
    pub likelihood: GaussianLikelihood<&'a dyn Quantity>,
    noise: Affine,
    /// Whether a run was spent on counting the data.
    was_probed: bool,
}

impl<'a> Observation<'a> {
    pub fn new(
        forward: &'a dyn Quantity,
        prior: &dyn Map,
        noise: &Affine,
        options: &JointOptions,
    ) -> Result<Self> {
        check_dim(prior.dim())?;
        options.check()?;
        if noise.mean().iter().any(|&mean| mean != 0.0) {
            return Err(Error::invalid("noise", "must have mean zero"));
        }
        let was_probed = noise.dim() == 1;
        let noise = if was_probed { for_each_datum(noise, forward, prior)? } else { noise.clone() };
        Ok(Self { likelihood: GaussianLikelihood::new(forward, noise.clone()), noise, was_probed })
    }

    /// `model` answers as the likelihood does.
    pub fn build(
        &self,
        model: &dyn Model,
        prior: Arc<dyn Map>,
        options: &JointOptions,
        monitor: &dyn Monitor,
    ) -> Result<JointMap> {
        let evaluator = Evaluator::new(model, Returns::LogDensity, options.on_error);
        let mut target = Target::new(evaluator, Covers::Likelihood, prior, monitor);
        target.budget = options.max_evaluations;
        if self.was_probed {
            target.count_call();
        }
        build(target, &self.noise, options)
    }
}

/// The same noise for each datum. One run, at the prior's centre, tells how many there are.
fn for_each_datum(noise: &Affine, forward: &dyn Quantity, prior: &dyn Map) -> Result<Affine> {
    let (point, mut outputs) = (prior.eval_irt(&vec![0.0; prior.dim()])?.points, Vec::new());
    forward
        .evaluate(&point, point.len(), &mut outputs)
        .map_err(|error| error.in_call(&point, 1))?;
    if outputs.is_empty() {
        return Err(Error::invalid("forward", "must return at least one number"));
    }
    Affine::diagonal(&vec![0.0; outputs.len()], &noise.factor().diagonal().repeat(outputs.len()))
}

fn build(mut target: Target, noise: &Affine, options: &JointOptions) -> Result<JointMap> {
    let seed = seed_or_fresh(options.seed);
    let stream = &mut stream(seed, Purpose::Construction, 0);
    if let Some(subspace) = informed_directions(&mut target, noise, options, stream)? {
        let evaluations = target.tally().evaluations;
        target.monitor.report(&Progress::Subspace { dim: subspace.dim(), evaluations });
        target.reduce_to(subspace, Stream::from_rng(stream));
    }
    let count = FIRST_RUNS.max(RUNS_A_DIRECTION * target.dim()).next_power_of_two();
    let (count, loss) = (count.min(fittable(&target)), Subspace::allowed_loss(options.tolerance));
    let mut runs = Simulations::start(&mut target, count, loss, stream)?;
    let (mixture, hellinger, stop) = fit(&mut runs, &mut target, options.tolerance, stream)?;

    let far = (hellinger > FAR).then(|| format!(
        "the map is far from the joint density (Hellinger distance {hellinger:.2}; {stop}), so few of its proposals will be accepted: sample with dt below 2, or use its conditional as a first guess"
    ));
    let warnings = far.into_iter().chain(target.tally().warning()).collect();
    let evaluations = target.tally().evaluations;
    let report = JointReport { stop, hellinger, evaluations, seed, warnings };
    noise.forward(&mut runs.mean, None)?;
    Ok(JointMap {
        prior: target.base.first_guess,
        informed: target.subspace,
        data: Arc::new(noise.moved_to(runs.mean)),
        varied: Arc::new(runs.varied),
        mixture: Arc::new(mixture),
        report,
        rarity: Default::default(),
    })
}

/// The most new runs to fit to, so that the budget leaves some to judge the fit.
fn fittable(target: &Target) -> usize {
    let left = target.affordable() as usize;
    left - TEST_RUNS.min(left / 4)
}

/// The best fit, and its distance from the joint density.
fn fit(
    runs: &mut Simulations,
    target: &mut Target,
    tolerance: f64,
    stream: &mut Stream,
) -> Result<(GaussianMixture, f64, Stop)> {
    let (mut partition, mut distances) = (Partition::default(), Vec::new());
    let mut best: Option<(GaussianMixture, f64)> = None;
    loop {
        partition.refit(runs, tolerance, target.monitor)?;
        let (mixture, seen, tried) = (partition.mixture(), runs.len(), runs.tried);
        runs.extend(target, None, TEST_RUNS.max(tried / 8).min(target.affordable() as usize))?;
        let hellinger = runs.distance(&mixture, seen, target, stream)?;
        distances.push(hellinger);
        target.monitor.report(&Progress::Round {
            number: distances.len(),
            components: mixture.len(),
            hellinger,
            evaluations: target.tally().evaluations,
        });
        // The estimates are noisy, and a fit to more runs is the better one unless it is clearly not.
        let (mixture, hellinger) =
            best.filter(|best| 1.2 * best.1 < hellinger).unwrap_or((mixture, hellinger));
        // Near a distance of 1, progress shows only in the logarithm of the overlap.
        let loss = |distance: f64| -(-distance * distance).ln_1p();
        let more = (2 * tried).saturating_sub(runs.tried).min(fittable(target));
        let stop = match distances[..] {
            _ if hellinger <= tolerance => Some(Stop::Tolerance),
            [.., old, _, _, _] if loss(hellinger) >= STALLED * loss(old) => Some(Stop::NoProgress),
            _ if more < tried / 8 => Some(Stop::MaxEvaluations),
            _ => None,
        };
        if let Some(stop) = stop {
            return Ok((mixture, hellinger, stop));
        }
        best = Some((mixture, hellinger));
        let aimed = more.min(tried / 2);
        runs.extend(target, None, more - aimed)?;
        runs.extend(target, Some(partition.need()?), aimed)?;
    }
}
