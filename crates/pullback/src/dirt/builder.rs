//! The build: a first guess, layers along the bridge, and layers that repair what is left.

use std::sync::Arc;

use super::bridge::{Bridge, next_beta};
use super::distil::{Imitation, MOST_TEMPERED, NEAR, distil};
use super::first_guess::{first_samples, scouts};
use super::layer_fit::{Effort, Task};
use super::pool::{Pool, Samples, Shares};
use super::regression::Learner;
use super::subspace::confine;
use super::target::{Covers, Target};
use super::{BuildReport, DirtOptions, LayerKind, LayerReport, Ratio, Stop};
use crate::approximate::Mode;
use crate::map::{Composition, Layer, Map};
use crate::model::{Evaluator, Model, Returns};
use crate::run::{Monitor, Progress, Purpose, Result, Stream, seed_or_fresh, stream};
use crate::tensor::TrainCross;

/// Draws that judge a map.
const DRAWS: usize = 500;
/// The regression goes on while that would pay for this many effective draws.
const DRAWS_IN_MIND: f64 = 3e4;
/// At this Hellinger distance, about three quarters of a map's proposals are accepted.
const GOOD: f64 = 0.15;
/// A map further than this Hellinger distance from its aim is of little use.
const FAR: f64 = 0.5;
/// The defensive share of the one repair that a target with an edge gets.
const EDGE_DEFENCE: f64 = 0.2;
/// Repairs end when one leaves more than this share of the distance.
const LEAST_PROGRESS: f64 = 0.8;

pub fn build(
    potential: &dyn Model,
    first_guess: Arc<dyn Map>,
    options: &DirtOptions,
    monitor: &dyn Monitor,
) -> Result<(Composition, BuildReport)> {
    options.check(first_guess.dim())?;
    check_room_for_trains(options, first_guess.dim())?;
    let seed = seed_or_fresh(options.seed);
    let evaluator = Evaluator::new(potential, Returns::Potential, options.on_error);
    let mut target = Target::new(evaluator, Covers::Posterior, first_guess, monitor);
    target.budget = options.max_evaluations.unwrap_or(u64::MAX);
    let mut stream = stream(seed, Purpose::Construction, 0);
    confine(&mut target, options, &mut stream)?;
    let mut builder = Builder::new(target, options, stream)?;
    let stop = builder.run()?;
    builder.finish(stop, seed)
}

/// Refuses a fixed rank whose trains cannot fit, before the model is called. In a subspace, their
/// dimension is not yet known.
fn check_room_for_trains(options: &DirtOptions, dim: usize) -> Result<()> {
    if options.rank.is_none() || options.subspace.is_some() {
        return Ok(());
    }
    let (bases, max_sweeps, _) = options.trains_in(dim)?;
    let growth = Effort::new(options, max_sweeps, options.tolerance_in(dim)).growth(0, dim);
    TrainCross::new(&bases).cross.check_room(growth, options.betas.as_ref().map_or(1, Vec::len))
}

pub struct Builder<'a> {
    options: &'a DirtOptions,
    target: Target<'a>,
    stream: Stream,
    pub tolerance: f64,
    /// Tempering is given up once the map is further than this from the bridge.
    pub hopeless: f64,
    /// Whether to leave out repairs that cost more evaluations than they could save.
    pub is_frugal: bool,
    pub modes: Vec<Mode>,
    trains: Vec<Layer>,
    /// The density that the trains aim at, draws from them, and their distance from it.
    bridge: Bridge,
    samples: Samples,
    hellinger: f64,
    reports: Vec<LayerReport>,
    modes_found: usize,
    doubt: Option<String>,
}

impl<'a> Builder<'a> {
    pub fn new(
        mut target: Target<'a>,
        options: &'a DirtOptions,
        mut stream: Stream,
    ) -> Result<Self> {
        Ok(Self {
            options,
            samples: first_samples(&mut target, DRAWS, &mut stream)?,
            tolerance: options.tolerance_in(target.dim()),
            target,
            stream,
            hopeless: 1.0,
            is_frugal: options.tolerance.is_none(),
            modes: Vec::new(),
            trains: Vec::new(),
            bridge: Bridge::default(),
            hellinger: 0.0,
            reports: Vec::new(),
            modes_found: 0,
            doubt: None,
        })
    }

    fn run(&mut self) -> Result<Stop> {
        let outcome = self.imitate().map(Some);
        match self.target.unless_capped(outcome, |_| None)? {
            None => Ok(Stop::MaxEvaluations),
            Some(None) => self.add_affordable_trains(),
            Some(Some((imitation, fit_error))) => match self.outdo(&imitation)? {
                Some(stop) => Ok(stop),
                None => self.adopt(imitation, fit_error),
            },
        }
    }

    /// If the imitation is poor, tempers the model itself. Returns why that ended, if it did better.
    fn outdo(&mut self, imitation: &Imitation) -> Result<Option<Stop>> {
        self.hopeless = imitation.report.hellinger;
        if self.hopeless <= NEAR {
            return Ok(None);
        }
        // The budget must leave room to fall back on the imitation.
        self.target.budget -= DRAWS as u64;
        let stop = self.add_affordable_trains()?;
        self.target.budget += DRAWS as u64;
        Ok((self.bridge.beta == 1.0 && self.hellinger <= self.hopeless).then_some(stop))
    }

    /// Takes the imitation's layers, and repairs what is left.
    fn adopt(&mut self, imitation: Imitation, fit_error: f64) -> Result<Stop> {
        let base = imitation.beneath(self.target.base.first_guess.clone())?;
        let report = imitation.report;
        self.settle(base, report.layers)?;
        // Trains that could not follow the mixture, at no cost, would not follow the model either.
        if self.hellinger > self.tolerance
            && report.stop != Stop::Tolerance
            && report.hellinger > fit_error
        {
            return Ok(report.stop);
        }
        self.add_affordable_trains()
    }

    fn add_affordable_trains(&mut self) -> Result<Stop> {
        let outcome = self.add_trains();
        self.target.unless_capped(outcome, |_| Stop::MaxEvaluations)
    }

    /// Finds the modes, fits a mixture by regression, and makes layers that imitate it. With them
    /// comes the mixture's distance from the target.
    fn imitate(&mut self) -> Result<Option<(Imitation, f64)>> {
        let (options, dim) = (self.options, self.target.dim());
        let adaptive = options.betas.is_none();
        let mut learner = Learner::new(dim, &self.samples)?;
        if options.mode_search.unwrap_or(adaptive) {
            let outcome = learner.find_modes(2.0, &mut self.target, &mut self.stream);
            self.doubt = learner.doubt.take();
            outcome?;
            self.modes = learner.search.modes();
            self.modes_found = self.modes.len();
        }
        let is_prior = self.modes.len() < 2 && distance_to_target(&self.samples) <= self.tolerance;
        if !(adaptive && options.regression) || is_prior {
            return Ok(None);
        }
        // With many variables trains repair little, so a fit that its imitation will keep to is
        // worth more rounds.
        let is_kept = dim > MOST_TEMPERED && (options.rotate || options.subspace.is_some());
        let goal = if is_kept { options.tolerance.unwrap_or(GOOD) } else { 1.0 };
        let stream = &mut self.stream;
        let improve = |target: &mut Target| learner.pursue(goal, DRAWS_IN_MIND, target, stream);
        let outcome = self.target.holding_back(DRAWS as u64, improve);
        self.doubt = self.doubt.take().or(learner.doubt.take());
        self.target.cap_behind(outcome)?;
        let fit_error = learner.fit.error;
        if fit_error > FAR {
            return Ok(None);
        }
        let (subspace, monitor) = (self.target.subspace.as_deref(), self.target.monitor);
        let found = distil(&learner.fit, subspace, options, monitor, &mut self.stream)?;
        Ok(found.report.finished.then_some((found, fit_error)))
    }

    /// Takes `base`, which aims at the target itself, as the first guess.
    pub fn settle(&mut self, base: Composition, mut reports: Vec<LayerReport>) -> Result<()> {
        self.target.reserve(DRAWS)?;
        self.target.base = base;
        self.trains.clear();
        self.reports.clear();
        // In the new coordinates the target is nearly the reference.
        self.modes = vec![Mode::standard(self.target.dim())];
        self.bridge = Bridge::default();
        self.bridge.beta = 1.0;
        self.samples = Samples::draw(&mut self.target, &[], DRAWS, &mut self.stream)?;
        self.hellinger = distance_to_target(&self.samples);
        reports.last_mut().into_iter().for_each(|last| last.hellinger = self.hellinger);
        for LayerReport { kind, beta, ranks, hellinger, .. } in reports {
            self.record(kind, beta, ranks, hellinger);
        }
        Ok(())
    }

    pub fn add_trains(&mut self) -> Result<Stop> {
        let (options, dim) = (self.options, self.target.dim());
        let (bases, max_sweeps, usual_ratio) = options.trains_in(dim)?;
        let mut cross = TrainCross::new(&bases);
        cross.rounding = options.rounding;
        let mut effort = Effort::new(options, max_sweeps, self.tolerance);
        loop {
            if self.hellinger > self.hopeless && self.bridge.beta < 1.0 {
                return Ok(Stop::NoProgress);
            }
            let lagging = self.hellinger > FAR;
            let beta = match &options.betas {
                Some(betas) if self.trains.len() == betas.len() => return Ok(Stop::Betas),
                Some(betas) => betas[self.trains.len()],
                None => next_beta(self.bridge.beta, &self.samples, &self.modes, lagging),
            };
            let scouts = scouts(&self.modes, beta, &[(1.0, 30.0), (2.0, 30.0)])?;
            let pool =
                Pool::new(&mut self.target, &self.trains, &self.samples, scouts, &mut self.stream)?;
            let next = Bridge::new(beta, &self.modes, &pool)?;
            let repairing = beta == self.bridge.beta;
            if options.betas.is_none() {
                let map = Shares::new(&pool.samples.log_map, &pool.log_coverage);
                let distance = Shares::new(&next.log_ratios(&pool.samples)?, &pool.log_coverage)
                    .hellinger(&map);
                if beta == 1.0 && distance <= self.tolerance {
                    self.bridge = next;
                    return Ok(Stop::Tolerance);
                }
                let price = cross.cross.cost(effort.growth(0, dim)) as f64;
                if repairing && self.is_frugal && price > 4.0 * DRAWS_IN_MIND * distance {
                    return Ok(Stop::Cost);
                }
                if self.reports.len() >= options.max_layers {
                    return Ok(Stop::MaxLayers);
                }
            }
            let ratio = if repairing { Ratio::Exact } else { usual_ratio };
            let has_edge = self.samples.log_likelihoods.contains(&f64::NEG_INFINITY);
            if repairing && has_edge && options.betas.is_none() {
                // A train falls to zero short of an edge, and only τ bounds the weights there.
                if effort.defensive >= EDGE_DEFENCE {
                    return Ok(Stop::NoProgress);
                }
                effort.defensive = EDGE_DEFENCE;
            }
            let task =
                Task { layers: &self.trains, from: &self.bridge, to: &next, ratio, pool: &pool };
            let Some(fit) = task.fit(&mut self.target, &mut cross, effort, &mut self.stream)?
            else {
                return Ok(Stop::NoProgress);
            };
            let gain = if repairing && options.betas.is_none() {
                fit.hellinger / fit.hellinger_before
            } else {
                0.0
            };
            if gain.is_nan() || gain >= 1.0 {
                let is_met = self.hellinger <= self.tolerance;
                return Ok(if is_met { Stop::Tolerance } else { Stop::NoProgress });
            }
            self.trains.push(fit.layer);
            (self.bridge, self.samples, self.hellinger) = (next, fit.samples, fit.hellinger);
            self.record(LayerKind::Train(ratio), beta, fit.ranks, fit.hellinger);
            if gain > LEAST_PROGRESS && fit.hellinger > self.tolerance {
                return Ok(Stop::NoProgress);
            }
        }
    }

    fn record(&mut self, kind: LayerKind, beta: f64, ranks: Vec<usize>, hellinger: f64) {
        let total = self.target.tally().evaluations;
        let evaluations = total - self.reports.iter().map(|layer| layer.evaluations).sum::<u64>();
        let words = ranks.iter().max().map_or(kind.to_string(), |rank| format!("rank {rank}"));
        self.reports.push(LayerReport { kind, beta, ranks, evaluations, hellinger });
        self.target.monitor.report(&Progress::Layer {
            number: self.reports.len(),
            beta,
            kind: words,
            hellinger,
            evaluations: total,
        });
    }

    pub fn finish(self, stop: Stop, seed: u64) -> Result<(Composition, BuildReport)> {
        let finished = self.bridge.beta == 1.0;
        let mut warnings = Vec::new();
        if !finished {
            warnings.push(format!(
                "the build stopped at beta = {:.2e}, short of the target, because {stop}",
                self.bridge.beta
            ));
        }
        warnings.extend(self.doubt);
        let tally = self.target.tally().clone();
        let (mut map, subspace) = (self.target.base, self.target.subspace);
        let informed_dim = subspace.as_ref().map(|subspace| subspace.dim());
        match subspace {
            Some(subspace) if !self.trains.is_empty() => {
                map = Composition::within(Arc::new(map), subspace, self.trains)?;
            }
            _ => map.layers.extend(self.trains),
        }
        map.warnings.clone_from(&warnings);
        let hellinger =
            distance_to_target(&self.samples).max(if finished { self.hellinger } else { 0.0 });
        if finished && hellinger > FAR {
            warnings.push(format!(
                "the map is far from the target (Hellinger distance {hellinger:.2}), so few of its proposals will be accepted: sample with dt below 2"
            ));
        }
        warnings.extend(tally.warning());
        let log_count = (self.samples.len() as f64).ln();
        let report = BuildReport {
            layers: self.reports,
            stop,
            finished,
            hellinger,
            log_evidence: Shares::new(&self.samples.log_likelihoods, &self.samples.log_map)
                .log_mass
                - log_count,
            modes: self.modes_found,
            informed_dim,
            evaluations: tally.evaluations,
            seed,
            warnings,
        };
        Ok((map, report))
    }
}

/// The Hellinger distance between a map and the target, from the map's own draws.
fn distance_to_target(samples: &Samples) -> f64 {
    Shares::new(&samples.log_likelihoods, &samples.log_map)
        .hellinger(&Shares::new(&samples.log_map, &samples.log_map))
}
