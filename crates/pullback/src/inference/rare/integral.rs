//! One integral by importance sampling, through a map that is fitted to it: ∫ L ρ, over the event or
//! over everything.

use super::chains::Particle;
use super::event::Smoothed;
use super::shifts::Shifts;
use crate::dirt::{Blend, Covers, Learner, MixtureMap, Target, first_samples};
use crate::estimate::{WeightSummary, WeightTally};
use crate::map::Map;
use crate::math::normal;
use crate::math::sums::log_add;
use crate::model::{Evaluator, OnError, Returns};
use crate::run::{Monitor, Purpose, Result, Stream, stream};

const FIRST_DRAWS: u64 = 128;
/// Of later draws only the weights are kept, so that memory stays small.
const MOST_KEPT: usize = 1 << 16;
const MOST_KEPT_NUMBERS: usize = 1 << 23;

pub struct Integral<'e, 'a> {
    model: &'e Smoothed<'e, 'a>,
    target: Target<'e>,
    source: Source,
    seed: u64,
    stream: Stream,
    /// How often draws have been given up for a better map.
    pub restarts: usize,
    /// A reason from the search for modes to think that mass is missing.
    pub doubt: Option<String>,
    pub map: MixtureMap,
    pub draws: Candidates,
}

/// What the map comes from.
enum Source {
    Prior,
    Fit(Box<Learner>),
    Shifts(Shifts),
}

/// Independent draws through the present map.
#[derive(Default)]
pub struct Candidates {
    /// The first of them, in the user's coordinates and in the prior's reference coordinates.
    pub xs: Vec<f64>,
    pub us: Vec<f64>,
    smoothed: Vec<f64>,
    /// Those of the true integrand, so −∞ outside the event.
    pub log_weights: Vec<f64>,
    /// `None` if no weight is positive.
    pub weights: Option<WeightSummary>,
    /// The log of the total weight that the points where the response failed would have had.
    pub log_failed: Option<f64>,
}

impl<'e, 'a> Integral<'e, 'a> {
    pub fn new(model: &'e Smoothed<'e, 'a>, seed: u64, monitor: &'e dyn Monitor) -> Self {
        // The user's models have had their failures dealt with already.
        let evaluator = Evaluator::new(model, Returns::LogDensity, OnError::Raise);
        let prior = &model.event.prior;
        Self {
            target: Target::new(evaluator, Covers::Likelihood, prior.clone(), monitor),
            source: Source::Prior,
            stream: stream(seed, Purpose::Draws, model.smoothing.is_some().into()),
            restarts: 0,
            doubt: None,
            map: MixtureMap::of_prior(prior.clone()),
            draws: Candidates::default(),
            model,
            seed,
        }
    }

    /// Fits the map for `wanted` draws. It should cover the `known` points.
    pub fn fit(&mut self, known: &[Particle], wanted: f64) -> Result<()> {
        self.allow();
        let (target, random) = (&mut self.target, &mut self.stream);
        let count = FIRST_DRAWS.min(target.affordable()) as usize;
        let mut learner = Learner::new(target.dim(), &first_samples(target, count, random)?)?;
        let us: Vec<f64> = known.iter().flat_map(|one| &one.u).copied().collect();
        // An event is one constraint, whereas data may inform each of many directions.
        let bulk = Some(&us[..]).filter(|_| !us.is_empty() && !self.model.event.has_likelihood());
        let complement = stream(self.seed, Purpose::Construction, 1);
        let outcome = (learner.reduce(bulk, target, random, complement))
            .and_then(|()| learner.find_modes(1.0, target, random))
            .and_then(|()| learner.reach(&us, target))
            .and_then(|()| learner.improve(wanted, target, random));
        target.cap_behind(outcome)?;
        self.doubt = learner.doubt.take();
        if learner.fit.components.is_empty() && bulk.is_some() {
            let mean = |j| known.iter().map(|one| one.u[j]).sum::<f64>() / known.len() as f64;
            return self.shift_to(vec![(0..self.map.dim()).map(mean).collect()]);
        }
        self.freeze(Source::Fit(Box::new(learner)))
    }

    /// Gives up the map for copies of the prior at these `centres`.
    pub fn shift_to(&mut self, centres: Vec<Vec<f64>>) -> Result<()> {
        self.freeze(Source::Shifts(Shifts::new(centres)))
    }

    /// Gives up the draws, and fits the map again with what they have shown.
    pub fn refit(&mut self, wanted: f64) -> Result<()> {
        let mut source = std::mem::replace(&mut self.source, Source::Prior);
        self.restarts += 1;
        match &mut source {
            Source::Prior => return self.fit(&[], wanted),
            Source::Shifts(shifts) => shifts.update(&self.draws.us, &self.draws.log_weights),
            Source::Fit(learner) => {
                self.allow();
                learner.insist(self.restarts.min(3));
                let (last, target) = (Blend::clone(&self.map.proposal), &mut self.target);
                let us = self.map.lifted.project(&self.draws.us);
                let outcome = (learner.learn(last, &us, &self.draws.smoothed, wanted, target))
                    .and_then(|()| learner.improve(wanted, target, &mut self.stream));
                target.cap_behind(outcome)?;
            }
        }
        self.freeze(source)
    }

    /// Lets a fit take a third of what is left.
    fn allow(&mut self) {
        self.target.budget = self.target.tally().evaluations + self.model.event.affordable() / 3;
    }

    fn freeze(&mut self, source: Source) -> Result<()> {
        let (prior, subspace) = (self.model.event.prior.clone(), self.target.subspace.clone());
        self.map = match &source {
            Source::Prior => MixtureMap::of_prior(prior),
            Source::Shifts(shifts) => shifts.map(prior)?,
            Source::Fit(learner) => {
                MixtureMap::new(prior, subspace, &learner.fit, learner.proposal(self.restarts)?)
            }
        };
        (self.source, self.draws) = (source, Candidates::default());
        Ok(())
    }

    /// The image of the origin under each component, in the prior's reference coordinates.
    pub fn centres(&self) -> Result<Vec<Vec<f64>>> {
        let components = self.map.proposal.components.iter();
        let centres = components.map(|component| {
            let mut centre = vec![0.0; self.map.proposal.dim];
            component.forward(&mut centre)?;
            let Some(subspace) = &self.map.lifted.subspace else { return Ok(centre) };
            let mut full = vec![0.0; self.map.dim()];
            subspace.add(&mut full, 1.0, &centre);
            Ok(full)
        });
        centres.collect()
    }

    pub fn len(&self) -> usize {
        self.draws.log_weights.len()
    }

    /// The standard error of the integral's logarithm. Even if all weights are equal, the next
    /// might be zero.
    pub fn relative_error(&self) -> f64 {
        let floor = (self.len() as f64).recip();
        self.draws.weights.map_or(f64::INFINITY, |weights| weights.log_evidence_error.max(floor))
    }

    /// Adds `count` draws, which are evaluated in batches of at most `batch`.
    pub fn extend(&mut self, count: usize, batch: usize) -> Result<()> {
        let outcome =
            (0..count).step_by(batch).try_for_each(|done| self.add(batch.min(count - done)));
        let tally = WeightTally::of(&self.draws.log_weights);
        self.draws.weights = tally.and_then(|tally| tally.summary()).ok();
        outcome
    }

    fn add(&mut self, count: usize) -> Result<()> {
        let (Smoothed { event, smoothing }, draws) = (*self.model, &mut self.draws);
        let (_, mut us, log_ratios) = self.map.draw_beneath_prior(count, &mut self.stream)?;
        let mut found = event.observe(&us, smoothing.is_some(), self.target.monitor)?;
        let pairs = found.log_likelihoods.iter().zip(&found.responses);
        for ((log_likelihood, &response), log_ratio) in pairs.clone().zip(log_ratios) {
            let log_weight = Some(log_likelihood - log_ratio).filter(|value| value.is_finite());
            let counts = smoothing.is_none() || response > event.threshold;
            draws.log_weights.push(log_weight.filter(|_| counts).unwrap_or(f64::NEG_INFINITY));
            if smoothing.is_some() && response.is_nan() {
                draws.log_failed = log_weight.into_iter().chain(draws.log_failed).reduce(log_add);
            }
        }
        if draws.smoothed.len() < MOST_KEPT && draws.us.len() < MOST_KEPT_NUMBERS {
            let term = |response| smoothing.map_or(0.0, |one| one.log_indicator(response).0);
            draws.smoothed.extend(pairs.map(|(value, &response)| value + term(response)));
            draws.xs.append(&mut found.xs);
            draws.us.append(&mut us);
        }
        Ok(())
    }

    /// Those of the particles that would outweigh all draws together. The draws cannot speak of such
    /// places.
    pub fn unseen(&self, particles: &[Particle]) -> Result<Vec<Particle>> {
        let Some(weights) = self.draws.weights else { return Ok(particles.to_vec()) };
        let (total, mut unseen) = (weights.log_evidence + (self.len() as f64).ln(), Vec::new());
        for one in particles {
            let v = self.map.lifted.project(&one.u);
            let given = self.map.proposal.log_densities(&v)?[0];
            if one.log_likelihood + normal::log_density(&v) - given > total {
                unseen.push(one.clone());
            }
        }
        Ok(unseen)
    }
}
