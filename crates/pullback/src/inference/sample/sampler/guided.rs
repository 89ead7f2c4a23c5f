//! Builds the map on a coarse model, and corrects it with a few evaluations of the finer ones.

use std::sync::Arc;

use super::{LEAST_BATCH, Sampler};
use crate::approximate::Polynomial;
use crate::dirt::{Covers, Extra, Learner, Target, first_samples};
use crate::estimate::WeightTally;
use crate::inference::SampleOptions;
use crate::map::Map;
use crate::math::normal;
use crate::model::{Evaluator, Model, Returns};
use crate::run::{Monitor, Purpose, Result, stream};

/// The most batches that one level gets. Each can move the map by a few standard deviations.
const MOST_BATCHES: usize = 6;
/// Above this agreement with a level, no correction is needed.
const CLOSE: f64 = 0.98;
/// Above this, a correction is trusted without another look.
const NEAR: f64 = 0.5;
/// Below this at the last look, the coarse levels are given up.
const FAR: f64 = 0.05;
/// A top that is this far below the best, in log density, has no weight.
const FAR_BELOW: f64 = 12.0;
/// The rounds of regression that follow a correction.
const ROUNDS: usize = 3;

impl<'a> Sampler<'a> {
    /// A sampler for `fine` whose map has been built already. `cheap` are the options for that.
    pub fn guided(
        (coarsest, middle, fine): (&'a dyn Model, &[&'a dyn Model], &'a dyn Model),
        prior: Arc<dyn Map>,
        (options, cheap): (&'a SampleOptions, &'a SampleOptions),
        monitor: &'a dyn Monitor,
    ) -> Result<Self> {
        let mut guide = Self::new(coarsest, prior.clone(), cheap, monitor)?;
        guide.build_first()?;
        let target_of = |model, guide: &Self| {
            let evaluator = Evaluator::new(model, Returns::LogDensity, options.on_error);
            let mut target = Target::new(evaluator, Covers::Likelihood, prior.clone(), monitor);
            if let Some(subspace) = guide.target.subspace.as_deref() {
                target.reduce_to(subspace.clone(), stream(guide.seed, Purpose::Construction, 2));
            }
            target
        };
        let mut coarse = Vec::new();
        for &model in middle {
            let mut target = target_of(model, &guide);
            guide.correct_towards(&mut target)?;
            coarse.push(target.tally().clone());
        }
        let mut target = target_of(fine, &guide);
        target.budget = options.budget() / 2;
        let agreement = guide.correct_towards(&mut target)?;
        let has_lost_mode = guide.has_lost_mode(&mut target)?;
        coarse.insert(0, guide.target.tally().clone());

        let mut sampler =
            Self { log_likelihood: fine, options, target, coarse, is_guided: true, ..guide };
        sampler.allow(1);
        if agreement < FAR || has_lost_mode {
            sampler.give_up_guide()?;
        }
        Ok(sampler)
    }

    /// Goes back to where a sampler for the finest model alone begins.
    pub(super) fn give_up_guide(&mut self) -> Result<()> {
        self.warning = Some(
            "the coarse levels are too unlike the last to be of use, so the map was built on that alone",
        );
        self.target.subspace = None;
        self.forget_guide().map(drop)
    }

    /// Starts a new archive from the finest model, and returns what had been learnt before.
    pub(super) fn forget_guide(&mut self) -> Result<Learner> {
        let count = (LEAST_BATCH as u64).min(self.target.affordable() / 4) as usize;
        let samples = first_samples(&mut self.target, count.max(1), &mut self.stream)?;
        self.is_guided = false;
        Ok(std::mem::replace(&mut self.learner, Learner::new(self.target.dim(), &samples)?))
    }

    /// Whether a mode that the coarsest level made light of rivals its best one on the `finer` level.
    fn has_lost_mode(&self, finer: &mut Target) -> Result<bool> {
        let (modes, light) = (self.learner.search.modes(), self.learner.search.light_tops());
        let Some(best) = modes.first().filter(|_| !light.is_empty()) else { return Ok(false) };
        let affordable = finer.affordable().saturating_sub(1) as usize;
        let tops = [&best.centre[..]].into_iter().chain(light.into_iter().take(affordable));
        let points: Vec<f64> = tops.flatten().copied().collect();
        let mut values = vec![0.0; points.len() / finer.dim()];
        if affordable > 0 {
            finer.log_densities(&points, &mut values)?;
        }
        Ok(values[1..].iter().any(|&value| value > values[0] - FAR_BELOW))
    }

    /// Fits a polynomial to the difference between `finer` and the coarsest level, and mends the map
    /// on their sum, until the two agree. Returns how well they did at the last look.
    fn correct_towards(&mut self, finer: &mut Target) -> Result<f64> {
        let dim = self.target.dim();
        let (mut points, mut gaps, mut heights, mut agreement) =
            (Vec::new(), Vec::new(), Vec::new(), 1.0);
        let count = LEAST_BATCH.max(5 * dim);
        for _ in 0..MOST_BATCHES {
            if finer.affordable().min(self.target.affordable()) < count as u64 {
                break;
            }
            let source = self.learner.fit.proposal(&[(0.3, 1.0)], 0.0, 0.3);
            let us = source.draw(count, &mut self.stream)?;
            let lifted = self.target.lift(&us, true);
            self.target.deadline = None;
            let coarse = self.target.evaluate_with(&lifted, Extra::Nothing)?.log_likelihoods;
            let fine = finer.evaluate_with(&lifted, Extra::Nothing)?.log_likelihoods;
            let mut guessed = coarse.clone();
            self.target.correct(&us, &mut guessed, 1.0)?;

            let log_priors: Vec<f64> = us.chunks_exact(dim).map(normal::log_density).collect();
            let log_bases = log_priors.iter().zip(source.log_densities(&us)?).map(|(p, q)| p - q);
            agreement = efficiency(&Vec::from_iter(log_bases), &guessed, &fine);
            gaps.extend(fine.iter().zip(&coarse).map(|(fine, coarse)| fine - coarse));
            heights.extend(fine.iter().zip(&log_priors).map(|(fine, prior)| fine + prior));
            points.extend(us);
            let weights = Polynomial::weights(&heights, dim);
            let fit = (agreement < CLOSE).then(|| Polynomial::fit(&points, &gaps, &weights));
            // Too few points of positive density allow no fit.
            let Some(Ok(correction)) = fit else { break };

            let archive = &mut self.learner.archive;
            self.target.correct(&archive.us, &mut archive.log_likelihoods, -1.0)?;
            self.target.correction = Some(correction);
            self.target.correct(&archive.us, &mut archive.log_likelihoods, 1.0)?;
            self.learner.insist(ROUNDS);
            self.build(|_| Ok(()))?;
            if agreement > NEAR {
                break;
            }
        }
        Ok(agreement)
    }
}

/// 1 / (1 + χ²) for the `fine` posterior and the `guessed` one: the share of draws from the second
/// that would be effective for the first. `log_bases` are the log weights of the points for the prior.
fn efficiency(log_bases: &[f64], guessed: &[f64], fine: &[f64]) -> f64 {
    let log_mean = |power: f64| {
        let term = |at: usize| match (guessed[at].is_finite(), fine[at].is_finite()) {
            (true, true) => log_bases[at] + guessed[at] + power * (fine[at] - guessed[at]),
            (true, false) if power == 0.0 => log_bases[at] + guessed[at],
            _ => f64::NEG_INFINITY,
        };
        let tally = WeightTally::of(&Vec::from_iter((0..fine.len()).map(term)));
        tally.and_then(|tally| tally.summary()).map_or(f64::NAN, |weights| weights.log_evidence)
    };
    (2.0 * log_mean(1.0) - log_mean(0.0) - log_mean(2.0)).exp().max(0.0)
}
