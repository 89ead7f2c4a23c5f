//! Builds a map, draws through it, and goes back to building if the draws show that this pays.

use std::sync::Arc;
use std::time::Instant;

use rand::RngExt;

use super::{SampleOptions, SampleResult};
use crate::dirt::{Blend, Cap, Covers, Learner, MixtureMap, Target, first_samples};
use crate::estimate::{rhat_limit, tail_doubt};
use crate::map::Map;
use crate::math::normal;
use crate::mcmc::{Candidates, MCMCResult, Provenance, StoppedBy};
use crate::model::{Evaluator, Model, Returns};
use crate::run::{Monitor, Progress, Purpose, Result, Stream, seed_or_fresh, stream};
use crate::tune;

const CHAINS: usize = 4;
/// No batch is smaller, so that a cluster can take it.
const LEAST_BATCH: usize = 128;
/// No batch is larger, so that little is lost to a failure.
const LARGEST_BATCH: usize = 4096;
/// How often draws may be given up for a better map.
const MOST_RESTARTS: usize = 5;
/// Diagnostics of fewer effective draws cannot be trusted, so no run aims lower.
const LEAST_ESS: usize = 400;

pub struct Sampler<'a> {
    options: &'a SampleOptions,
    wanted: f64,
    prior: Arc<dyn Map>,
    target: Target<'a>,
    learner: Learner,
    seed: u64,
    stream: Stream,
    start: Instant,
    /// The frozen map, the draws through it, and what the learner would need of them.
    proposal: Blend,
    candidates: Candidates,
    us: Vec<f64>,
    log_likelihoods: Vec<f64>,
}

impl<'a> Sampler<'a> {
    pub fn new(
        log_likelihood: &'a dyn Model,
        prior: Arc<dyn Map>,
        options: &'a SampleOptions,
        monitor: &'a dyn Monitor,
    ) -> Result<Self> {
        let (seed, start) = (seed_or_fresh(options.seed), Instant::now());
        let mut stream = stream(seed, Purpose::Construction, 0);
        let evaluator = Evaluator::new(log_likelihood, Returns::LogDensity, options.on_error);
        let mut target = Target::new(evaluator, Covers::Likelihood, prior.clone(), monitor);
        target.budget = options.budget() / 2;
        let samples = first_samples(
            &mut target,
            LEAST_BATCH.min(options.budget() as usize / 2),
            &mut stream,
        )?;
        Ok(Self {
            options,
            wanted: options.ess.max(LEAST_ESS) as f64,
            learner: Learner::new(prior.dim(), &samples)?,
            proposal: Blend::prior(prior.dim()),
            prior,
            target,
            seed,
            stream,
            start,
            candidates: Candidates::default(),
            us: Vec::new(),
            log_likelihoods: Vec::new(),
        })
    }

    pub fn run(&mut self) -> Result<SampleResult> {
        self.build(|this| this.learner.find_modes(1.0, &mut this.target, &mut this.stream))?;
        for restarts in 0.. {
            let proposal = self.learner.fit.best_guarded(&self.learner.archive)?;
            self.proposal = proposal.clone();
            if let Some(stop) = self.draw(&proposal, restarts < MOST_RESTARTS)? {
                return self.result(stop);
            }
            self.candidates = Candidates::default();
            let (us, values) =
                (std::mem::take(&mut self.us), std::mem::take(&mut self.log_likelihoods));
            self.build(|this| {
                this.learner.learn(proposal, &us, &values, this.wanted, &mut this.target)
            })?;
        }
        unreachable!("the last attempt cannot restart")
    }

    /// The draws so far, after a failure.
    pub fn partial(&self) -> Option<SampleResult> {
        self.result(StoppedBy::Error).ok()
    }

    /// Does `first`, then rounds of regression, with half of the evaluations and time that are left.
    fn build(&mut self, first: impl FnOnce(&mut Self) -> Result<()>) -> Result<()> {
        self.allow(0.5);
        let outcome = first(self)
            .and_then(|()| self.learner.improve(self.wanted, &mut self.target, &mut self.stream));
        self.target.cap_behind(outcome)?;
        self.allow(1.0);
        Ok(())
    }

    fn allow(&mut self, share: f64) {
        let (spent, elapsed) = (self.target.tally().evaluations, self.start.elapsed());
        let left = self.options.budget().saturating_sub(spent);
        self.target.budget = spent + if share < 1.0 { (left as f64 * share) as u64 } else { left };
        let time = self.options.max_time.map(|time| time.saturating_sub(elapsed).mul_f64(share));
        self.target.deadline = time.and_then(|time| self.start.checked_add(elapsed + time));
    }

    /// Draws until there are enough. `None` means that a better map would be quicker.
    fn draw(&mut self, proposal: &Blend, may_restart: bool) -> Result<Option<StoppedBy>> {
        let mut goal = (0.25 * self.wanted).clamp(512.0, 1e4) as usize;
        loop {
            let outcome = self.extend(proposal, goal);
            match self.target.cap_behind(outcome)? {
                Some(Cap::Evaluations) => return Ok(Some(StoppedBy::MaxEvaluations)),
                Some(Cap::Time) => return Ok(Some(StoppedBy::MaxTime)),
                None => {}
            }
            let count = self.candidates.len() as f64;
            if self.candidates.log_weights.iter().all(|weight| *weight == f64::NEG_INFINITY) {
                goal *= 2;
                continue;
            }
            let chains = self.chains(StoppedBy::Ess)?;
            let ess = chains.ess().into_iter().fold(f64::INFINITY, f64::min).max(1.0);
            let needed = count * self.wanted / ess;
            let is_heavy = chains.weights().and_then(tail_doubt).is_some();
            if tune("DEBUG", 0.0) > 0.0 {
                eprintln!(
                    "  drawn {count} ess {ess:.0} {:.2?} mended {:.0}",
                    chains.weights(),
                    self.mended_cost()
                );
            }
            let left = self.options.budget() - self.target.tally().evaluations;
            let (rest, afresh) = (needed - count, self.mended_cost());
            // The largest weight w adds 19 w² to the variance of a 5% tail that it falls in.
            let largest = chains.weights().map_or(1.0, |weights| weights.largest_over_mean);
            let burdened =
                0.5 * (afresh + (afresh * afresh + 76.0 * self.wanted * largest * largest).sqrt());
            if may_restart
                && (is_heavy || burdened.min(needed) - count > 1.3 * afresh)
                && left as f64 > 3.0 * afresh
            {
                return Ok(None);
            }
            let done = (ess as usize).min(self.wanted as usize);
            let (total, acceptance_rate) = (self.wanted as usize, None);
            self.target.monitor.report(&Progress::Sampling { done, total, acceptance_rate });
            let limit = rhat_limit(proposal.dim);
            if ess >= self.wanted && chains.rhat().iter().all(|&rhat| rhat < limit) {
                return Ok(Some(StoppedBy::Ess));
            }
            // The estimate is noisy, so the last stretch is taken in shrinking steps.
            let step = if rest > 0.0 { (0.7 * rest).min(2.0 * count) } else { 0.1 * count };
            goal = self.candidates.len() + (step.max(0.01 * count) as usize).max(LEAST_BATCH);
        }
    }

    /// The candidates that a run would take if a refit removed the few largest weights.
    fn mended_cost(&self) -> f64 {
        let mut log_weights = self.candidates.log_weights.clone();
        let outliers = (log_weights.len() / 200).max(3);
        let (_, &mut cap, _) = log_weights.select_nth_unstable_by(outliers, |a, b| b.total_cmp(a));
        let weights = log_weights.iter().map(|weight| (weight - cap).min(0.0).exp());
        let (sum, squares) = weights.fold((0.0, 0.0), |(a, b), w| (a + w, b + w * w));
        1.1 * self.wanted * log_weights.len() as f64 * squares / (sum * sum)
    }

    /// Evaluates candidates until there are `goal`.
    fn extend(&mut self, proposal: &Blend, goal: usize) -> Result<()> {
        while self.candidates.len() < goal {
            let missing = goal - self.candidates.len();
            let largest =
                if self.target.deadline.is_some() { 2 * LEAST_BATCH - 1 } else { LARGEST_BATCH };
            let left = self.target.budget - self.target.tally().evaluations.min(self.target.budget);
            let count =
                (missing / missing.div_ceil(largest)).max(LEAST_BATCH).min(left.max(1) as usize);
            if self.candidates.len() == 0 {
                // Without one batch there would be nothing to return.
                let deadline = self.target.deadline.take();
                self.add_batch(proposal, count)?;
                self.target.deadline = deadline;
            } else {
                self.add_batch(proposal, count)?;
            }
        }
        Ok(())
    }

    fn add_batch(&mut self, proposal: &Blend, count: usize) -> Result<()> {
        let mut us = proposal.draw(count, &mut self.stream)?;
        let mut found = self.target.evaluate(&us)?;
        let log_proposals = proposal.log_densities(&us)?;
        for (at, u) in us.chunks_exact(proposal.dim).enumerate() {
            let log_likelihood = found.log_likelihoods[at];
            let log_weight = log_likelihood + normal::log_density(u) - log_proposals[at];
            self.candidates.log_weights.push(log_weight.max(f64::NEG_INFINITY));
            self.candidates.potentials.push(found.prior_potentials[at] - log_likelihood);
        }
        self.candidates.xs.append(&mut found.xs);
        self.log_likelihoods.append(&mut found.log_likelihoods);
        self.us.append(&mut us);
        Ok(())
    }

    fn chains(&self, stopped_by: StoppedBy) -> Result<MCMCResult> {
        let (names, tally) = (self.prior.names(), self.target.tally().clone());
        let offset = stream(self.seed, Purpose::Acceptance, 0).random();
        self.candidates.repeated(
            CHAINS,
            offset,
            Provenance { names, tally, seed: self.seed, stopped_by },
        )
    }

    fn result(&self, stop: StoppedBy) -> Result<SampleResult> {
        let mut chains = self.chains(stop)?;
        let ess = chains.ess().into_iter().fold(f64::INFINITY, f64::min);
        let cause = match stop {
            StoppedBy::MaxEvaluations => "max_evaluations",
            StoppedBy::MaxTime => "max_seconds",
            _ => "an error",
        };
        if ess < self.wanted {
            chains.map_warnings.push(format!(
                "{cause} stopped the run at {ess:.0} of {} effective draws",
                self.wanted
            ));
        }
        Ok(SampleResult { chains, map: MixtureMap::new(self.prior.clone(), &self.learner.fit, &self.proposal) })
    }
}
