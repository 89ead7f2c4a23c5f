//! The build: a first guess, layers along the bridge, and layers that repair what is left.

use std::sync::Arc;

use super::bridge::{Bridge, next_beta};
use super::first_guess::{find_modes, first_samples, laplace_layer, scouts};
use super::layer_fit::{Effort, Task};
use super::pool::{Pool, Samples, Shares};
use super::target::Target;
use super::{BuildReport, DirtOptions, LayerKind, LayerReport, Ratio, Stop};
use crate::approximate::Mode;
use crate::map::{Composition, Layer, Map};
use crate::math::normal;
use crate::model::{Evaluator, Model, Returns};
use crate::run::{Error, Monitor, Progress, Purpose, Result, Stream, seed_or_fresh, stream};
use crate::tensor::{Basis, Cross, Grid};
use crate::tune;

const MAX_DIM: usize = 4096;

pub fn build(
    potential: &dyn Model,
    first_guess: Arc<dyn Map>,
    options: &DirtOptions,
    monitor: &dyn Monitor,
) -> Result<(Composition, BuildReport)> {
    options.check()?;
    let dim = first_guess.dim();
    if !(1..=MAX_DIM).contains(&dim) {
        return Err(Error::invalid(
            "prior",
            format!("must have from 1 to {MAX_DIM} variables, not {dim}"),
        ));
    }
    let seed = seed_or_fresh(options.seed);
    let mut stream = stream(seed, Purpose::Construction, 0);
    let evaluator = Evaluator::new(potential, Returns::Potential, options.on_error);
    let mut target = Target::new(evaluator, first_guess, options.max_evaluations, monitor);
    let samples =
        first_samples(&mut target, if options.betas.is_some() { 500 } else { 1000 }, &mut stream)?;
    let mut builder = Builder {
        options,
        monitor,
        target,
        stream,
        tolerance: options.tolerance.unwrap_or(tune("TOL", 0.015) * (dim as f64).sqrt()),
        modes: Vec::new(),
        trains: Vec::new(),
        bridge: Bridge::default(),
        samples,
        hellinger: 0.0,
        reports: Vec::new(),
    };
    let stop = match builder.prepare().and_then(|()| builder.add_trains()) {
        Err(_) if builder.target.exhausted => Stop::MaxEvaluations,
        outcome => outcome?,
    };
    builder.finish(stop, seed)
}

struct Builder<'a> {
    options: &'a DirtOptions,
    monitor: &'a dyn Monitor,
    target: Target<'a>,
    stream: Stream,
    tolerance: f64,
    modes: Vec<Mode>,
    trains: Vec<Layer>,
    /// The density that the trains aim at, draws from them, and their distance from it.
    bridge: Bridge,
    samples: Samples,
    hellinger: f64,
    reports: Vec<LayerReport>,
}

impl Builder<'_> {
    fn prepare(&mut self) -> Result<()> {
        let adaptive = self.options.betas.is_none();
        if self.options.mode_search.unwrap_or(adaptive) {
            self.modes = find_modes(&mut self.target, &self.samples, &mut self.stream)?;
            self.monitor.report(&Progress::Modes {
                found: self.modes.len(),
                evaluations: self.target.tally().evaluations,
            });
            if tune("DEBUG", 0.0) > 0.0 {
                eprintln!(
                    "modes {:?} evals {}",
                    self.modes.iter().map(|m| m.log_mass).collect::<Vec<_>>(),
                    self.target.tally().evaluations
                );
            }
        }
        if !(adaptive && self.options.laplace)
            || distance_to_target(&self.samples) <= self.tolerance
        {
            return Ok(());
        }
        let Some(affine) =
            laplace_layer(&mut self.target, &self.modes, &self.samples, &mut self.stream)?
        else {
            return Ok(());
        };
        let dim = self.target.dim();
        self.target.reserve(500)?;
        // In the new coordinates the mode is the origin, and its fit is nearly the reference.
        let precision =
            (0..dim * dim).map(|at| if at % (dim + 1) == 0 { 1.0 } else { 0.0 }).collect();
        let centre = vec![0.0; dim];
        let log_mass = self.modes[0].log_mass;
        self.modes = vec![Mode {
            log_density: log_mass + normal::log_density(&centre),
            centre,
            precision,
            log_mass,
        }];
        self.target.base.layers.push(Layer::Affine(affine));
        self.samples = Samples::draw(&mut self.target, &[], 500, &mut self.stream)?;
        self.record(LayerKind::Affine, 1.0, Vec::new(), distance_to_target(&self.samples));
        Ok(())
    }

    fn add_trains(&mut self) -> Result<Stop> {
        let (options, dim) = (self.options, self.target.dim());
        let basis = options.basis.unwrap_or(Basis::lagrange_p(
            tune("ORDER", 1.0) as usize,
            tune("ELEMS", 24.0) as usize,
        )?);
        let mut cross = Cross::new(Arc::new(Grid::new(basis)), dim);
        let mut effort = Effort {
            fixed_rank: options.rank,
            max_rank: options.max_rank,
            max_sweeps: tune("SWEEPS", options.max_sweeps as f64) as usize,
            tolerance: self.tolerance,
            defensive: tune("TAU", options.defensive),
        };
        loop {
            let lagging = self.hellinger > tune("LAG", 0.5);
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
                if self.reports.len() >= options.max_layers {
                    return Ok(Stop::MaxLayers);
                }
            }
            let adrift = self.hellinger > tune("ADRIFT", 0.3)
                || (beta == 1.0 && tune("LASTEXACT", 0.0) > 0.0);
            let ratio = if repairing {
                Ratio::Exact
            } else {
                options.ratio.unwrap_or(if adrift { Ratio::Exact } else { Ratio::Approximate })
            };
            effort.tolerance = self.tolerance * if repairing { 1.0 } else { tune("LTOL", 1.0) };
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
            if gain < 1.0 {
                self.trains.push(fit.layer);
                (self.bridge, self.samples, self.hellinger) = (next, fit.samples, fit.hellinger);
                self.record(LayerKind::Train(ratio), beta, fit.ranks, fit.hellinger);
            }
            if gain > tune("PROGRESS", 0.8) && fit.hellinger > self.tolerance {
                return Ok(Stop::NoProgress);
            }
        }
    }

    fn record(&mut self, kind: LayerKind, beta: f64, ranks: Vec<usize>, hellinger: f64) {
        let total = self.target.tally().evaluations;
        let evaluations = total - self.reports.iter().map(|layer| layer.evaluations).sum::<u64>();
        let rank = (kind != LayerKind::Affine).then(|| ranks.iter().copied().max().unwrap_or(1));
        self.reports.push(LayerReport { kind, beta, ranks, evaluations, hellinger });
        self.monitor.report(&Progress::Layer {
            number: self.reports.len(),
            beta,
            rank,
            hellinger,
            evaluations: total,
        });
    }

    fn finish(self, stop: Stop, seed: u64) -> Result<(Composition, BuildReport)> {
        let finished = self.bridge.beta == 1.0;
        let mut warnings = Vec::new();
        if !finished {
            warnings.push(format!(
                "the build stopped at beta = {:.2e}, short of the target, because {stop}",
                self.bridge.beta
            ));
        }
        let tally = self.target.tally().clone();
        let mut map = self.target.base;
        map.layers.extend(self.trains);
        map.warnings.clone_from(&warnings);
        warnings.extend(tally.warning());
        let log_count = (self.samples.len() as f64).ln();
        let report = BuildReport {
            layers: self.reports,
            stop,
            finished,
            hellinger: distance_to_target(&self.samples),
            log_evidence: Shares::new(&self.samples.log_likelihoods, &self.samples.log_map)
                .log_mass
                - log_count,
            modes: self.modes.len(),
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
