//! Builds a map, draws through it, and goes back to building if the draws show that this pays.

use std::sync::Arc;
use std::time::Instant;

use rand::RngExt;

use super::{SampleOptions, SampleResult, local};
use crate::approximate::LARGEST_DIM;
use crate::dirt::{Blend, Cap, Covers, Extra, Learner, MixtureMap, Target, first_samples};
use crate::estimate::{WeightTally, rhat_limit, tail_doubt};
use crate::map::{Direction, Map};
use crate::mcmc::{Candidates, ChainOptions, MCMCResult, Provenance, Stopped, StoppedBy};
use crate::model::{Evaluator, Model, Returns};
use crate::run::{
    Error, Monitor, Progress, Purpose, Result, Stream, fill_normal, for_each, seed_or_fresh,
    stream, zeros,
};

const CHAINS: usize = 4;
/// No batch is smaller, so that a cluster can take it.
const LEAST_BATCH: usize = 128;
/// No batch is larger, so that little is lost to a failure.
const LARGEST_BATCH: usize = 4096;
/// How often draws may be given up for a better map.
const MOST_RESTARTS: usize = 8;
/// Diagnostics of fewer effective draws cannot be trusted, so no run aims lower.
const LEAST_ESS: usize = 400;

/// With more variables, it pays to look for the few directions that the data inform.
const MANY_VARIABLES: usize = 80;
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
    /// The frozen map, and the draws through it.
    map: MixtureMap,
    candidates: Candidates,
    references: Vec<f64>,
    log_likelihoods: Vec<f64>,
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
        let count = (LEAST_BATCH as u64).min(target.budget) as usize;
        let learner = Learner::new(dim, &first_samples(&mut target, count, &mut stream)?)?;
        Ok(Self {
            log_likelihood,
            options,
            wanted: options.ess.max(LEAST_ESS) as f64,
            map: MixtureMap::new(prior, None, &learner.fit, Blend::prior(dim)),
            learner,
            target,
            seed,
            stream,
            start,
            candidates: Candidates::default(),
            references: Vec::new(),
            log_likelihoods: Vec::new(),
        })
    }

    pub fn run(mut self) -> Result<SampleResult, Stopped<SampleResult>> {
        let (error, chains) = match self.draw_independently() {
            Ok(Some(stop)) => (None, Some(self.repeated(stop)?)),
            Ok(None) => match self.move_locally() {
                Ok(chains) => (None, Some(chains)),
                Err(Stopped { error, partial }) => {
                    let chains =
                        partial.map(|chains| *chains).filter(|chains| !chains.xs().is_empty());
                    (Some(error), chains.or_else(|| self.repeated(StoppedBy::Error).ok()))
                }
            },
            Err(error) => (Some(error), self.repeated(StoppedBy::Error).ok()),
        };
        match (error, chains.map(|chains| self.result(chains))) {
            (None, Some(result)) => Ok(result),
            (error, partial) => {
                let error = error.unwrap_or_else(|| Error::Failed("no draws were made".into()));
                Err(Stopped { error, partial: partial.map(Box::new) })
            }
        }
    }

    /// Builds maps and draws through them, until it stops or the map proves too poor.
    fn draw_independently(&mut self) -> Result<Option<StoppedBy>> {
        self.build(|this| {
            this.reduce()?;
            this.learner.find_modes(1.0, &mut this.target, &mut this.stream)
        })?;
        let mut restarts = 0;
        loop {
            let (fit, prior) = (&self.learner.fit, self.map.lifted.outer.clone());
            let proposal =
                fit.best_guarded(&self.learner.archive, (1.0 + 0.5 * restarts as f64).min(3.0))?;
            self.map = MixtureMap::new(prior, self.target.subspace.clone(), fit, proposal);
            match self.draw(restarts < MOST_RESTARTS)? {
                Next::Stop(stop) => return Ok(Some(stop)),
                Next::LocalMoves => return Ok(None),
                Next::BetterMap => restarts += 1,
            }
            self.learner.insist(restarts.min(3));
            self.candidates = Candidates::default();
            let source = Blend::clone(&self.map.proposal);
            let mut points = self.map.lifted.project(&std::mem::take(&mut self.references));
            source.forward(&mut points)?;
            let values = std::mem::take(&mut self.log_likelihoods);
            self.build(|this| {
                this.learner.learn(source, &points, &values, this.wanted, &mut this.target)
            })?;
        }
    }

    /// Confines the map to the informed directions, if they are few or a Hessian is out of reach.
    fn reduce(&mut self) -> Result<()> {
        let dim = self.target.dim();
        if dim <= MANY_VARIABLES {
            return Ok(());
        }
        let (subspace, is_complete) = self.target.informed_subspace(&mut self.stream)?;
        let hessian = dim * if self.target.extra() == Extra::Nothing { dim } else { 1 };
        let is_affordable = dim <= LARGEST_DIM && 2 * hessian as u64 <= self.target.budget;
        if subspace.dim() > 0 && (is_complete || !is_affordable) {
            self.learner = self.learner.within(&subspace)?;
            self.target.reduce_to(subspace, stream(self.seed, Purpose::Construction, 1));
        }
        Ok(())
    }

    fn move_locally(&mut self) -> Result<MCMCResult, Stopped> {
        let (left, tally) = (self.evaluations_left(), self.target.tally().clone());
        let limits = ChainOptions {
            seed: Some(self.seed),
            on_error: self.options.on_error,
            ess: Some(self.wanted as usize),
            max_evaluations: Some(left),
            max_time: self.options.max_time.map(|time| time.saturating_sub(self.start.elapsed())),
            ..ChainOptions::new(left as usize)
        };
        let (map, log_weights) = (&self.map, &self.candidates.log_weights);
        let chains = local::run_chains(
            self.log_likelihood,
            map,
            (&self.references, log_weights),
            limits,
            self.target.monitor,
        );
        match chains {
            Ok(chains) if chains.xs().is_empty() => {
                let mut repeated = self.repeated(chains.stopped_by())?;
                repeated = repeated.preceded_by(chains.tally().clone(), None);
                Ok(repeated)
            }
            Ok(chains) => {
                let evidence = local::evidence(&chains, map, log_weights)?;
                Ok(chains.preceded_by(tally, Some(evidence)))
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
        self.allow(0.5);
        let outcome = first(self)
            .and_then(|()| self.learner.improve(self.wanted, &mut self.target, &mut self.stream));
        self.target.cap_behind(outcome)?;
        self.allow(1.0);
        Ok(())
    }

    fn allow(&mut self, share: f64) {
        let (spent, elapsed) = (self.target.tally().evaluations, self.start.elapsed());
        let left = self.evaluations_left();
        self.target.budget = spent + if share < 1.0 { (left as f64 * share) as u64 } else { left };
        let time = self.options.max_time.map(|time| time.saturating_sub(elapsed).mul_f64(share));
        self.target.deadline = time.and_then(|time| self.start.checked_add(elapsed + time));
    }

    /// Draws until there are enough, or something else would be quicker.
    fn draw(&mut self, may_restart: bool) -> Result<Next> {
        let mut goal = (0.25 * self.wanted).clamp(512.0, 1e4) as usize;
        loop {
            let outcome = self.extend(goal);
            match self.target.cap_behind(outcome)? {
                Some(Cap::Evaluations) => return Ok(Next::Stop(StoppedBy::MaxEvaluations)),
                Some(Cap::Time) => return Ok(Next::Stop(StoppedBy::MaxTime)),
                None => {}
            }
            let count = self.candidates.len() as f64;
            let Ok(weights) = WeightTally::of(&self.candidates.log_weights)?.summary() else {
                goal *= 2;
                continue;
            };
            let chains = self.repeated(StoppedBy::Ess)?;
            let ess = least_ess(&chains).max(1.0);
            let (needed, afresh) = (count * self.wanted / ess, self.mended_cost());
            let (is_heavy, left) = (tail_doubt(&weights).is_some(), self.evaluations_left() as f64);
            // The largest weight w adds 19 w² to the variance of a 5% tail that it falls in.
            let burden = 76.0 * self.wanted * weights.largest_over_mean.powi(2);
            let burdened = 0.5 * (afresh + (afresh * afresh + burden).sqrt());
            let is_hopeless = self.wanted < LEAST_EFFICIENCY * afresh;
            let is_mendable = is_heavy || burdened.min(needed) - count > 1.3 * afresh;
            if may_restart && is_mendable && !is_hopeless && left > 2.0 * afresh {
                return Ok(Next::BetterMap);
            }
            let is_poor = is_hopeless || weights.ess < LEAST_EFFICIENCY * count;
            if is_poor && left > (10.0 * self.wanted).max(count) {
                return Ok(Next::LocalMoves);
            }
            let done = (ess as usize).min(self.wanted as usize);
            let (total, acceptance_rate) = (self.wanted as usize, None);
            self.target.monitor.report(&Progress::Sampling { done, total, acceptance_rate });
            let limit = rhat_limit(self.map.dim());
            // The weights' own effective size speaks for functions other than the coordinates.
            let ess = ess.min(weights.ess / 0.95);
            if ess >= self.wanted && chains.rhat().iter().all(|&rhat| rhat < limit) {
                return Ok(Next::Stop(StoppedBy::Ess));
            }
            // The estimate is noisy, so the last stretch is taken in shrinking steps.
            let rest = count * (self.wanted / ess - 1.0);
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
    fn extend(&mut self, goal: usize) -> Result<()> {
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
                self.add_batch(count)?;
                self.target.deadline = deadline;
            } else {
                self.add_batch(count)?;
            }
        }
        Ok(())
    }

    fn add_batch(&mut self, count: usize) -> Result<()> {
        let (lifted, dim) = (&self.map.lifted, self.map.dim());
        let mut references = zeros("ess", &[count, dim])?;
        fill_normal(&mut self.stream, &mut references);
        let (mut us, mut log_ratios) = (references.clone(), vec![0.0; count]);
        for_each(
            us.chunks_mut(LEAST_BATCH * dim).zip(log_ratios.chunks_mut(LEAST_BATCH)),
            |(us, ratios)| {
                ratios.copy_from_slice(&lifted.through_inner(Direction::Forward, us)?);
                Ok(())
            },
        )?;
        let mut found = self.target.evaluate_with(&us, Extra::Nothing)?;
        for (at, log_likelihood) in found.log_likelihoods.iter().enumerate() {
            self.candidates
                .log_weights
                .push((log_likelihood - log_ratios[at]).max(f64::NEG_INFINITY));
            self.candidates.potentials.push(found.prior_potentials[at] - log_likelihood);
        }
        self.candidates.xs.append(&mut found.xs);
        self.log_likelihoods.append(&mut found.log_likelihoods);
        self.references.append(&mut references);
        Ok(())
    }

    fn repeated(&self, stopped_by: StoppedBy) -> Result<MCMCResult> {
        let (names, tally) = (self.map.names(), self.target.tally().clone());
        let offset = stream(self.seed, Purpose::Acceptance, 0).random();
        self.candidates.repeated(
            CHAINS,
            offset,
            Provenance { names, tally, seed: self.seed, stopped_by },
        )
    }

    fn result(&self, mut chains: MCMCResult) -> SampleResult {
        let cause = match chains.stopped_by() {
            StoppedBy::MaxTime => "max_seconds",
            StoppedBy::Error => "an error",
            _ => "max_evaluations",
        };
        let (ess, wanted) = (least_ess(&chains), self.wanted);
        if ess < wanted {
            chains
                .map_warnings
                .push(format!("{cause} stopped the run at {ess:.0} of {wanted} effective draws"));
        }
        SampleResult { chains, map: self.map.clone() }
    }
}

fn least_ess(chains: &MCMCResult) -> f64 {
    chains.ess().into_iter().fold(f64::INFINITY, f64::min)
}
