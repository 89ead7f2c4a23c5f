//! One integral by importance sampling, through a map that is fitted to it: ∫ L ρ, over the event or
//! over everything.

use super::event::Smoothed;
use crate::dirt::{Blend, Covers, Learner, MixtureMap, Target, first_samples};
use crate::estimate::{WeightSummary, WeightTally};
use crate::map::Map;
use crate::math::normal;
use crate::model::{Evaluator, OnError, Returns};
use crate::run::{Monitor, Purpose, Result, Stream, stream};

const FIRST_DRAWS: u64 = 128;

pub struct Integral<'e, 'a> {
    model: &'e Smoothed<'e, 'a>,
    target: Target<'e>,
    /// `None` while the prior itself is the proposal.
    learner: Option<Learner>,
    seed: u64,
    stream: Stream,
    /// How often draws have been given up for a better map.
    pub restarts: usize,
    pub map: MixtureMap,
    pub draws: Candidates,
}

/// Independent draws through the present map.
#[derive(Default)]
pub struct Candidates {
    pub xs: Vec<f64>,
    /// In the prior's reference coordinates.
    pub us: Vec<f64>,
    /// Those of the true integrand, so −∞ outside the event.
    pub log_weights: Vec<f64>,
    /// The weights that the points where the response failed would have had in the event.
    pub failed_log_weights: Vec<f64>,
    smoothed: Vec<f64>,
}

impl<'e, 'a> Integral<'e, 'a> {
    pub fn new(model: &'e Smoothed<'e, 'a>, seed: u64, monitor: &'e dyn Monitor) -> Self {
        // The user's models have had their failures dealt with already.
        let evaluator = Evaluator::new(model, Returns::LogDensity, OnError::Raise);
        let (prior, dim) = (&model.event.prior, model.event.prior.dim());
        Self {
            target: Target::new(evaluator, Covers::Likelihood, prior.clone(), monitor),
            learner: None,
            stream: stream(seed, Purpose::Draws, model.smoothing.is_some().into()),
            restarts: 0,
            map: MixtureMap::new(prior.clone(), None, &Blend::prior(dim), Blend::prior(dim)),
            draws: Candidates::default(),
            model,
            seed,
        }
    }

    /// Fits the map for `wanted` draws. It should cover the `known` points.
    pub fn fit(&mut self, known: &[f64], wanted: f64) -> Result<()> {
        self.allow();
        let (target, random) = (&mut self.target, &mut self.stream);
        let count = FIRST_DRAWS.min(target.affordable()) as usize;
        let mut learner = Learner::new(target.dim(), &first_samples(target, count, random)?)?;
        // An event is one constraint, whereas data may inform each of many directions.
        let bulk = Some(known).filter(|_| !known.is_empty() && !self.model.event.has_likelihood());
        let complement = stream(self.seed, Purpose::Construction, 1);
        let outcome = (learner.reduce(bulk, target, random, complement))
            .and_then(|()| learner.find_modes(1.0, target, random))
            .and_then(|()| learner.reach(known, target))
            .and_then(|()| learner.improve(wanted, target, random));
        learner.fall_back_on(known, target)?;
        self.freeze(learner, outcome)
    }

    /// Gives up the draws, and fits the map again with what they have shown.
    pub fn refit(&mut self, wanted: f64) -> Result<()> {
        let Some(mut learner) = self.learner.take() else { return self.fit(&[], wanted) };
        self.allow();
        self.restarts += 1;
        learner.insist(self.restarts.min(3));
        let (source, us) =
            (Blend::clone(&self.map.proposal), self.map.lifted.project(&self.draws.us));
        let outcome = (learner.learn(source, &us, &self.draws.smoothed, wanted, &mut self.target))
            .and_then(|()| learner.improve(wanted, &mut self.target, &mut self.stream));
        self.freeze(learner, outcome)
    }

    /// Lets a fit take a third of what is left.
    fn allow(&mut self) {
        self.target.budget = self.target.tally().evaluations + self.model.event.affordable() / 3;
    }

    fn freeze(&mut self, learner: Learner, outcome: Result<()>) -> Result<()> {
        self.target.cap_behind(outcome)?;
        let proposal = learner.proposal(self.restarts)?;
        let (prior, subspace) = (self.model.event.prior.clone(), self.target.subspace.clone());
        self.map = MixtureMap::new(prior, subspace, &learner.fit, proposal);
        (self.learner, self.draws) = (Some(learner), Candidates::default());
        Ok(())
    }

    pub fn len(&self) -> usize {
        self.draws.log_weights.len()
    }

    /// `None` if no weight is positive.
    pub fn weights(&self) -> Option<WeightSummary> {
        WeightTally::of(&self.draws.log_weights).and_then(|tally| tally.summary()).ok()
    }

    /// The standard error of the integral's logarithm. Even if all weights are equal, the next
    /// might be zero.
    pub fn relative_error(&self) -> f64 {
        let floor = (self.len() as f64).recip();
        self.weights().map_or(f64::INFINITY, |weights| weights.log_evidence_error.max(floor))
    }

    pub fn extend(&mut self, count: usize) -> Result<()> {
        let Smoothed { event, smoothing } = *self.model;
        let (_, mut us, log_ratios) = self.map.draw_beneath_prior(count, &mut self.stream)?;
        let mut found = event.observe(&us, smoothing.is_some(), self.target.monitor)?;
        for (at, (&log_likelihood, &response)) in
            found.log_likelihoods.iter().zip(&found.responses).enumerate()
        {
            let log_weight =
                Some(log_likelihood - log_ratios[at]).filter(|value| value.is_finite());
            let counts = smoothing.is_none() || response > event.threshold;
            self.draws.log_weights.push(log_weight.filter(|_| counts).unwrap_or(f64::NEG_INFINITY));
            let has_failed = smoothing.is_some() && response.is_nan();
            self.draws.failed_log_weights.extend(log_weight.filter(|_| has_failed));
            let term = smoothing.map_or(0.0, |smoothing| smoothing.log_indicator(response).0);
            self.draws.smoothed.push(log_likelihood + term);
        }
        self.draws.xs.append(&mut found.xs);
        self.draws.us.append(&mut us);
        Ok(())
    }

    /// A reason from the search to think that mass is missing.
    pub fn doubt(&self) -> Option<String> {
        self.learner.as_ref()?.doubt.clone()
    }

    /// The share of the points `us`, with their log-likelihoods, that would outweigh all draws
    /// together. The draws cannot speak of such places.
    pub fn share_unseen(&self, us: &[f64], log_likelihoods: &[f64]) -> Result<f64> {
        let Some(weights) = self.weights() else { return Ok(1.0) };
        let (vs, total) =
            (self.map.lifted.project(us), weights.log_evidence + (self.len() as f64).ln());
        let given = self.map.proposal.log_densities(&vs)?;
        let points = vs.chunks_exact(self.map.proposal.dim).zip(given).zip(log_likelihoods);
        let unseen =
            points.filter(|((v, given), value)| *value + normal::log_density(v) - given > total);
        Ok(unseen.count() as f64 / (us.len() / self.map.dim()) as f64)
    }
}
