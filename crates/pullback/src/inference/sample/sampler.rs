//! Builds a map, draws through it, and goes back to building if the draws show that this pays.

mod guided;

use std::sync::Arc;
use std::time::Instant;

use rand::RngExt;

use super::attempt::Attempt;
use super::{SampleOptions, SampleResult, local};
use crate::dirt::{Blend, Cap, Covers, Learner, MixtureMap, Target, first_samples};
use crate::estimate::{MIN_ESS, rhat_limit, tail_doubt};
use crate::map::Map;
use crate::mcmc::{ChainOptions, MCMCResult, Provenance, Stopped, StoppedBy};
use crate::model::{Evaluator, Model, Returns, Tally};
use crate::run::{Error, Monitor, Progress, Purpose, Result, Stream, seed_or_fresh, stream};
use crate::store::Session;

pub const CHAINS: usize = 4;
/// No batch is smaller, so that a cluster can take it.
const LEAST_BATCH: usize = 128;
/// No batch is larger, so that little is lost to a failure.
const LARGEST_BATCH: usize = 4096;
/// How often draws may be given up for a better map.
const MOST_RESTARTS: usize = 8;

/// Local moves are given up after this many for each effective draw that is wanted.
const MOST_STEPS_A_DRAW: u64 = 5000;
/// With fewer effective draws for each independent candidate, local moves do better.
const LEAST_EFFICIENCY: f64 = 0.03;

pub struct Sampler<'a> {
    log_likelihood: &'a dyn Model,
    options: &'a SampleOptions,
    wanted: f64,
    target: Target<'a>,
    learner: Learner,
    seed: u64,
    stream: Stream,
    start: Instant,
    attempt: Attempt,
    /// The longest attempt that was given up. It is better than nothing if the run is cut short.
    earlier: Option<Attempt>,
    /// Whether the learner's archive is of a coarser model.
    is_guided: bool,
    /// What was asked of each coarser model.
    coarse: Vec<Tally>,
    warning: Option<&'static str>,
}

/// What the candidates so far call for.
enum Next {
    Stop(StoppedBy),
    BetterMap,
    LocalMoves,
}

impl<'a> Sampler<'a> {
    pub fn new(
        log_likelihood: &'a dyn Model,
        prior: Arc<dyn Map>,
        options: &'a SampleOptions,
        monitor: &'a dyn Monitor,
    ) -> Result<Self> {
        let (dim, seed, start) = (prior.dim(), seed_or_fresh(options.seed), Instant::now());
        let mut stream = stream(seed, Purpose::Construction, 0);
        let evaluator = Evaluator::new(log_likelihood, Returns::LogDensity, options.on_error);
        let mut target = Target::new(evaluator, Covers::Likelihood, prior.clone(), monitor);
        target.budget = options.budget() / 2;
        let count = (LEAST_BATCH as u64).min(target.affordable()) as usize;
        let learner = Learner::new(dim, &first_samples(&mut target, count, &mut stream)?)?;
        Ok(Self {
            log_likelihood,
            options,
            // Diagnostics of fewer effective draws cannot be trusted.
            wanted: MIN_ESS.max(options.ess as f64),
            attempt: Attempt::new(MixtureMap::new(prior, None, &learner.fit, Blend::prior(dim))),
            earlier: None,
            is_guided: false,
            coarse: Vec::new(),
            warning: None,
            learner,
            target,
            seed,
            stream,
            start,
        })
    }

    /// The draws so far are shown in the store of `session`.
    pub fn run(mut self, session: Option<&Session>) -> Result<SampleResult, Stopped<SampleResult>> {
        let outcome = match self.draw_independently(session) {
            Ok(Some(stop)) => self.best_attempt(stop).map_err(Stopped::from),
            Ok(None) => self.move_locally(),
            Err(error) => Err(error.into()),
        };
        match outcome {
            Ok(chains) => Ok(self.result(chains)),
            Err(Stopped { error, partial }) => {
                let chains = partial.map(|chains| *chains).filter(|chains| !chains.xs().is_empty());
                let chains = chains.or_else(|| self.best_attempt(StoppedBy::of(&error)).ok());
                Err(Stopped { error, partial: chains.map(|chains| Box::new(self.result(chains))) })
            }
        }
    }

    fn build_first(&mut self) -> Result<()> {
        self.build(|this| {
            let complement = stream(this.seed, Purpose::Construction, 1);
            this.learner.reduce(None, &mut this.target, &mut this.stream, complement)?;
            this.learner.find_modes(1.0, &mut this.target, &mut this.stream)
        })
    }

    /// Builds maps and draws through them, until it stops or the map proves too poor.
    fn draw_independently(&mut self, session: Option<&Session>) -> Result<Option<StoppedBy>> {
        if !self.is_guided {
            self.build_first()?;
        }
        let mut restarts = 0;
        loop {
            let (fit, prior) = (&self.learner.fit, self.attempt.map.lifted.outer.clone());
            let proposal = self.learner.proposal(restarts)?;
            let map = MixtureMap::new(prior, self.target.subspace.clone(), fit, proposal);
            let last = std::mem::replace(&mut self.attempt, Attempt::new(map));
            self.earlier = self.earlier.take().into_iter().chain([last]).max_by_key(Attempt::len);
            match self.draw(restarts < MOST_RESTARTS, session)? {
                Next::Stop(stop) => return Ok(Some(stop)),
                Next::LocalMoves if self.is_guided => {
                    self.give_up_guide()?;
                    self.build_first()?;
                    continue;
                }
                Next::LocalMoves => return Ok(None),
                Next::BetterMap => restarts += 1,
            }
            if self.is_guided {
                let Learner { fit, doubt, .. } = self.forget_guide()?;
                (self.learner.fit, self.learner.doubt) = (fit, doubt);
            }
            self.learner.insist(restarts.min(3));
            self.build(|this| {
                let Attempt { map, references, log_likelihoods, .. } = &this.attempt;
                let mut points = map.lifted.project(references);
                map.proposal.forward(&mut points)?;
                let source = Blend::clone(&map.proposal);
                this.learner.learn(source, &points, log_likelihoods, this.wanted, &mut this.target)
            })?;
        }
    }

    fn move_locally(&mut self) -> Result<MCMCResult, Stopped> {
        let (left, tally) = (self.evaluations_left(), self.target.tally().clone());
        let limits = ChainOptions {
            seed: Some(self.seed),
            on_error: self.options.on_error,
            ess: Some(self.wanted as usize),
            // A step that has begun is finished, and its failures are tried again.
            max_evaluations: Some(left - 2 * LEAST_BATCH as u64),
            max_time: self.options.max_time.map(|time| time.saturating_sub(self.start.elapsed())),
            ..ChainOptions::new(left.min(MOST_STEPS_A_DRAW * self.wanted as u64) as usize)
        };
        let (map, log_weights) = (&self.attempt.map, &self.attempt.candidates.log_weights);
        let chains = local::run_chains(
            self.log_likelihood,
            map,
            (&self.attempt.references, log_weights),
            limits,
            self.target.monitor,
        );
        match chains {
            Ok(chains) if chains.xs().is_empty() => {
                Ok(self.repeated(chains.stopped_by())?.preceded_by(chains.tally().clone(), None))
            }
            Ok(chains) => {
                let evidence = local::evidence(&chains, map, log_weights)?;
                let mut chains = chains.preceded_by(tally, evidence);
                if evidence.is_none() {
                    chains.warn("the map is too far from the posterior to give the evidence");
                }
                Ok(chains)
            }
            Err(Stopped { error, partial }) => Err(Stopped {
                error,
                partial: partial.map(|chains| Box::new(chains.preceded_by(tally, None))),
            }),
        }
    }

    fn evaluations_left(&self) -> u64 {
        self.options.budget().saturating_sub(self.target.tally().evaluations)
    }

    /// Does `first`, then rounds of regression, with half of the evaluations and time that are left.
    fn build(&mut self, first: impl FnOnce(&mut Self) -> Result<()>) -> Result<()> {
        self.allow(2);
        let outcome = first(self)
            .and_then(|()| self.learner.improve(self.wanted, &mut self.target, &mut self.stream));
        self.target.cap_behind(outcome)?;
        self.allow(1);
        Ok(())
    }

    /// Lets the next stage take one of `parts` of what is left.
    fn allow(&mut self, parts: u32) {
        let (spent, elapsed) = (self.target.tally().evaluations, self.start.elapsed());
        let left = self.evaluations_left();
        self.target.budget = spent + left / u64::from(parts);
        let time = self.options.max_time.map(|time| time.saturating_sub(elapsed) / parts);
        self.target.deadline =
            time.and_then(|time| self.start.checked_add(elapsed.saturating_add(time)));
    }

    /// Draws until there are enough, or something else would be quicker.
    fn draw(&mut self, may_restart: bool, session: Option<&Session>) -> Result<Next> {
        let mut goal = (0.25 * self.wanted).clamp(512.0, 1e4) as usize;
        loop {
            let outcome = self.extend(goal);
            match self.target.cap_behind(outcome)? {
                Some(Cap::Evaluations) => return Ok(Next::Stop(StoppedBy::MaxEvaluations)),
                Some(Cap::Time) => return Ok(Next::Stop(StoppedBy::MaxTime)),
                None => {}
            }
            let count = self.attempt.len() as f64;
            let Ok(weights) = self.attempt.weights() else {
                goal *= 2;
                continue;
            };
            let chains = self.repeated(StoppedBy::Ess)?;
            let ess = least_ess(&chains).max(1.0);
            let (needed, afresh) =
                (count * self.wanted / ess, self.wanted * self.attempt.mended_cost());
            let (is_heavy, left) = (tail_doubt(&weights).is_some(), self.evaluations_left() as f64);
            // The largest weight w adds 19 w² to the variance of a 5% tail that it falls in.
            let burden = 76.0 * self.wanted * weights.largest_over_mean.powi(2);
            let burdened = 0.5 * (afresh + (afresh * afresh + burden).sqrt());
            let is_hopeless = self.wanted < LEAST_EFFICIENCY * afresh;
            let is_mendable = is_heavy || burdened.min(needed) - count > 1.3 * afresh;
            let has_time = self.options.max_time.is_none_or(|time| self.start.elapsed() < time / 2);
            if may_restart && has_time && is_mendable && !is_hopeless && left > 2.0 * afresh {
                return Ok(Next::BetterMap);
            }
            let is_poor = is_hopeless || weights.ess < LEAST_EFFICIENCY * count;
            if is_poor && left > (10.0 * self.wanted).max(count) {
                return Ok(Next::LocalMoves);
            }
            let done = (ess as usize).min(self.wanted as usize);
            let (total, acceptance_rate) = (self.wanted as usize, None);
            self.target.monitor.report(&Progress::Sampling { done, total, acceptance_rate });
            let limit = rhat_limit(self.attempt.map.dim());
            // The weights' own effective size speaks for functions other than the coordinates.
            let ess = ess.min(weights.ess / 0.95);
            if ess >= self.wanted && chains.rhat().iter().all(|&rhat| rhat < limit) {
                return Ok(Next::Stop(StoppedBy::Ess));
            }
            if let Some(session) = session {
                session.show(|| Ok(self.result(self.repeated(StoppedBy::Unfinished)?)))?;
            }
            // The estimate is noisy, so the last stretch is taken in shrinking steps.
            let rest = count * (self.wanted / ess - 1.0);
            let step = if rest > 0.0 { (0.7 * rest).min(2.0 * count) } else { 0.1 * count };
            goal = self.attempt.len() + (step.max(0.01 * count) as usize).max(LEAST_BATCH);
        }
    }

    /// Evaluates candidates until there are `goal`.
    fn extend(&mut self, goal: usize) -> Result<()> {
        let deadline = self.target.deadline;
        let largest = if deadline.is_some() { 2 * LEAST_BATCH - 1 } else { LARGEST_BATCH };
        while self.attempt.len() < goal {
            let missing = goal - self.attempt.len();
            let count = (missing / missing.div_ceil(largest)).max(LEAST_BATCH);
            let count = self.target.affordable().clamp(1, count as u64) as usize;
            // Without one batch there would be nothing to return.
            self.target.deadline = deadline.filter(|_| self.attempt.len() > 0);
            self.attempt.add_batch(count, &mut self.target, &mut self.stream)?;
        }
        self.target.deadline = deadline;
        Ok(())
    }

    fn repeated(&self, stopped_by: StoppedBy) -> Result<MCMCResult> {
        let (names, tally) = (self.attempt.map.names(), self.target.tally().clone());
        let offset = stream(self.seed, Purpose::Acceptance, 0).random();
        let run = Provenance { names, tally, seed: self.seed, stopped_by };
        self.attempt.candidates.repeated(CHAINS, offset, run)
    }

    /// The chains of the last attempt, or of an earlier one that has more to show.
    fn best_attempt(&mut self, stop: StoppedBy) -> Result<MCMCResult> {
        let size = |attempt: &Attempt| attempt.weights().map_or(0.0, |weights| weights.ess);
        let is_better =
            |earlier: &Attempt| stop != StoppedBy::Ess && size(earlier) > size(&self.attempt);
        if let Some(earlier) = self.earlier.take().filter(is_better) {
            self.attempt = earlier;
        }
        if size(&self.attempt) == 0.0 {
            let cause = cause(stop);
            return Err(Error::Failed(format!(
                "{cause} stopped the run before any draw had positive density"
            )));
        }
        let mut chains = self.repeated(stop)?;
        if stop != StoppedBy::Ess {
            return Ok(chains);
        }
        // The draws cannot speak of a place that they were unlikely ever to reach.
        let lost = self
            .learner
            .mass_beyond(&self.attempt.map.proposal, self.attempt.len() as f64 / 3.0)?;
        if lost > self.wanted.sqrt().recip() {
            chains.map_warnings.push(format!(
                "earlier evaluations put {:.0}% of the mass where the map hardly reaches: run again with a larger ess",
                100.0 * lost
            ));
        }
        Ok(chains)
    }

    fn result(&self, mut chains: MCMCResult) -> SampleResult {
        let cause = cause(chains.stopped_by());
        let (ess, wanted) = (least_ess(&chains), self.wanted);
        if ess < wanted && chains.stopped_by() != StoppedBy::Unfinished {
            chains
                .map_warnings
                .push(format!("{cause} stopped the run at {ess:.0} of {wanted} effective draws"));
        }
        chains.map_warnings.extend(self.learner.doubt.clone());
        chains.count_coarse(&self.coarse);
        self.warning.into_iter().for_each(|warning| chains.warn(warning));
        SampleResult { chains, map: self.attempt.map.clone() }
    }
}

fn least_ess(chains: &MCMCResult) -> f64 {
    chains.ess().into_iter().fold(f64::INFINITY, f64::min)
}

fn cause(stop: StoppedBy) -> &'static str {
    match stop {
        StoppedBy::MaxTime => "max_seconds",
        StoppedBy::MaxEvaluations => "max_evaluations",
        StoppedBy::NumSamples => "the limit on local moves",
        _ => "an error",
    }
}
