//! Fits one train layer: sweeps of cross approximation, each judged on fresh draws.

use super::bridge::Bridge;
use super::pool::{Pool, Samples, Shares, choose};
use super::target::{Target, transport};
use super::{DirtOptions, Ratio};
use crate::map::{Direction, Layer, TrainLayer};
use crate::math::sums::log_add;
use crate::run::{Result, Stream, fill_normal, zeros};
use crate::tensor::{Growth, TrainCross};

/// A sweep is judged on a tenth as many draws as it has evaluations, within these bounds.
const MIN_DRAWS: usize = 400;
const MAX_DRAWS: usize = 3000;
/// Sweeps have stalled when one leaves more than this share of the error.
const STALLED: f64 = 0.85;
/// They then stop if the error is within this many tolerances.
const NEAR_ENOUGH: f64 = 3.0;
/// Probes added at each core in a layer's first sweep, and in its later ones.
const FIRST_KICK: usize = 2;
const KICK: usize = 3;
/// The fewest columns of a core's block under adaptive ranks.
const MIN_COLUMNS: usize = 10;
/// The share of the tolerance that cutting singular values may use.
const TRUNCATION_SHARE: f64 = 0.1;
/// The share that the extended format may use.
const FIBRE_SHARE: f64 = 0.3;

/// What a layer is to do: lead from `layers`, which aim at `from`, on to `to`.
pub struct Task<'a> {
    pub layers: &'a [Layer],
    pub from: &'a Bridge,
    pub to: &'a Bridge,
    pub ratio: Ratio,
    pub pool: &'a Pool,
}

/// How hard to try.
#[derive(Debug, Clone, Copy)]
pub struct Effort {
    pub fixed_rank: Option<usize>,
    pub max_rank: usize,
    pub max_sweeps: usize,
    /// The Hellinger distance to the layer's own target at which sweeps stop.
    pub tolerance: f64,
    pub defensive: f64,
    pub extended: bool,
}

/// A layer and how it fared.
pub struct Fit {
    pub layer: Layer,
    pub ranks: Vec<usize>,
    /// Draws from the map with this layer.
    pub samples: Samples,
    /// The Hellinger distance to the layer's own target, and that of the whole map to the bridge.
    pub own_error: f64,
    pub hellinger: f64,
    /// The distance of the map to the bridge without this layer, on the same points.
    pub hellinger_before: f64,
}

impl Task<'_> {
    /// The best layer of up to `max_sweeps`, or `None` if the cross found only zeros.
    pub fn fit(
        &self,
        target: &mut Target,
        cross: &mut TrainCross,
        effort: Effort,
        stream: &mut Stream,
    ) -> Result<Option<Fit>> {
        let (dim, known) = (target.dim(), &self.pool.samples);
        let wanted = Shares::new(&self.log_goal(known)?, &self.pool.log_coverage);
        let mut probes = choose(&known.rs, &wanted.values, effort.probe_count(), stream);
        let mut best: Option<Fit> = None;
        cross.cross.change_function();
        for sweep in 0..effort.max_sweeps {
            let growth = effort.growth(sweep, dim);
            let cost = cross.cross.cost(growth);
            let draws_for = |cost: usize| (cost / 10).clamp(MIN_DRAWS, MAX_DRAWS);
            let before = target.tally().evaluations;
            match target.reserve(cost + draws_for(cost)) {
                Err(_) if best.is_some() && target.reached.take().is_some() => break,
                outcome => outcome?,
            }
            let mut log_root = |rs: &[f64], values: &mut [f64]| {
                let samples = Samples::at_reference(target, self.layers, rs.to_vec())?;
                for ((value, goal), map) in
                    values.iter_mut().zip(self.log_goal(&samples)?).zip(samples.log_map)
                {
                    *value = 0.5 * (goal - map);
                }
                Ok(())
            };
            let Some(train) = cross.sweep(&mut log_root, &probes, growth)? else {
                probes = choose(&known.rs, &wanted.values, effort.probe_count(), stream);
                continue;
            };
            let spent = (target.tally().evaluations - before) as usize;
            let draws = draws_for(if effort.extended { spent.min(cost) } else { cost });
            let fit;
            (fit, probes) = self.judge(
                target,
                TrainLayer::new(train, effort.defensive),
                draws,
                effort,
                stream,
            )?;
            let (error, best_error) =
                (fit.own_error, best.as_ref().map_or(f64::INFINITY, |best| best.own_error));
            if error < best_error {
                best = Some(fit);
            }
            if error <= effort.tolerance
                || (error > STALLED * best_error && best_error < NEAR_ENOUGH * effort.tolerance)
            {
                break;
            }
        }
        Ok(best)
    }

    /// The log, over ρ, of the density that the map would have if the layer were perfect.
    fn log_goal(&self, samples: &Samples) -> Result<Vec<f64>> {
        let mut goal = self.to.log_ratios(samples)?;
        if self.ratio == Ratio::Approximate {
            for ((goal, from), map) in
                goal.iter_mut().zip(self.from.log_ratios(samples)?).zip(&samples.log_map)
            {
                *goal = if from == f64::NEG_INFINITY { from } else { *goal - from + map };
            }
        }
        Ok(goal)
    }

    /// Measures a layer on the pool and on draws of its own, and returns the points where it is
    /// worst. The pool shows mass that it lacks; its own draws show mass that it should lack.
    fn judge(
        &self,
        target: &mut Target,
        train: TrainLayer,
        draws: usize,
        effort: Effort,
        stream: &mut Stream,
    ) -> Result<(Fit, Vec<f64>)> {
        let (dim, ranks, layer) = (target.dim(), train.ranks(), [Layer::Train(train)]);
        let mut seeds = zeros("prior", &[draws, dim])?;
        fill_normal(stream, &mut seeds);
        let (rs, log_layer) = transport(&layer, Direction::Forward, &seeds, dim)?;
        let mut samples = Samples::at_reference(target, self.layers, rs)?;
        let log_layer =
            [log_layer, transport(&layer, Direction::Inverse, &self.pool.samples.rs, dim)?.1]
                .concat();
        let mut log_coverage = self.pool.coverage_at(&samples, dim)?;
        log_coverage.extend(&self.pool.log_coverage);
        let mut all = samples.clone();
        all.extend(&self.pool.samples);

        let log_map: Vec<f64> =
            all.log_map.iter().zip(log_layer).map(|(before, layer)| before + layer).collect();
        for (coverage, map) in log_coverage.iter_mut().zip(&log_map) {
            *coverage = log_add(*coverage, map + (draws as f64).ln());
        }
        let map = Shares::new(&log_map, &log_coverage);
        let goal = Shares::new(&self.log_goal(&all)?, &log_coverage);
        let bridge = Shares::new(&self.to.log_ratios(&all)?, &log_coverage);
        let probes = choose(&all.rs, &goal.misfits(&map), effort.probe_count(), stream);

        samples.rs = seeds;
        samples.log_map.copy_from_slice(&log_map[..draws]);
        let [layer] = layer;
        let hellinger_before = bridge.hellinger(&Shares::new(&all.log_map, &log_coverage));
        Ok((
            Fit {
                layer,
                ranks,
                samples,
                own_error: goal.hellinger(&map),
                hellinger: bridge.hellinger(&map),
                hellinger_before,
            },
            probes,
        ))
    }
}

impl Effort {
    pub fn new(options: &DirtOptions, max_sweeps: usize, tolerance: f64) -> Self {
        let DirtOptions { rank: fixed_rank, max_rank, defensive, extended, .. } = *options;
        Self { fixed_rank, max_rank, max_sweeps, tolerance, defensive, extended }
    }

    /// More than a sweep can use, since probes that share their nodes count once.
    fn probe_count(self) -> usize {
        32 + 16 * self.fixed_rank.unwrap_or(0)
    }

    pub fn growth(self, sweep: usize, dim: usize) -> Growth {
        let kick = if sweep == 0 { FIRST_KICK } else { KICK };
        let each_core = self.tolerance / (dim as f64).sqrt();
        let fibre_tolerance = self.extended.then_some(FIBRE_SHARE * each_core);
        match self.fixed_rank {
            Some(rank) => Growth {
                kick: if sweep == 0 { 0 } else { kick },
                min_columns: rank,
                max_rank: rank,
                tolerance: 0.0,
                fibre_tolerance,
            },
            None => Growth {
                kick,
                min_columns: MIN_COLUMNS,
                max_rank: self.max_rank,
                tolerance: TRUNCATION_SHARE * self.tolerance / (dim as f64).sqrt(),
                fibre_tolerance,
            },
        }
    }
}
