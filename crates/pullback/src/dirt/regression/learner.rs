//! The rounds of draw, evaluate and refit.

use super::mending::{mend, refit_safely, softened};
use super::tempering::temper;
use super::{Aim, Archive, Blend, Component, Order};
use crate::approximate::{Mode, ModeSearch};
use crate::dirt::pool::{Samples, Shares};
use crate::dirt::target::{Extra, Target};
use crate::map::Subspace;
use crate::run::{Progress, Result, Stream};

const MOST_ROUNDS: usize = 100;
/// Climbs from heavy draws end after this many that found nothing.
const FRUITLESS_CLIMBS: usize = 2;
/// The fewest draws in a round.
const LEAST_ROUND: usize = 250;
/// Rounds grow with the archive up to this.
const LARGEST_ROUND: usize = 4000;
/// The archive grows no further than this, unless more effective draws than that are wanted.
const MOST_POINTS: f64 = 4e4;

/// A mixture that is being fitted, and all that is known of its target.
pub struct Learner {
    pub fit: Blend,
    pub archive: Archive,
    pub search: ModeSearch,
    adopted: Vec<Mode>,
    rounds: Vec<Round>,
    may_climb: bool,
    /// Climbs from heavy draws that found nothing.
    fruitless: usize,
    /// The rounds to reach, whatever they seem to gain.
    least_rounds: usize,
    /// The components to try at the next mending.
    patches: usize,
    /// What the last refit did better by.
    aim: Aim,
}

/// How a fit fared on draws that it had not seen.
struct Round {
    size: usize,
    hellinger: f64,
    /// The evaluations that an effective draw would cost beyond those of a perfect fit.
    excess: f64,
}

impl Learner {
    /// Starts from draws of the first guess.
    pub fn new(dim: usize, samples: &Samples) -> Result<Self> {
        let mut archive = Archive::default();
        archive.add(Blend::prior(dim), &samples.us, &samples.log_likelihoods)?;
        Ok(Self {
            fit: Blend::new(dim, Vec::new()),
            archive,
            search: ModeSearch::new(dim)?,
            adopted: Vec::new(),
            rounds: Vec::new(),
            may_climb: false,
            fruitless: 0,
            least_rounds: 0,
            patches: 1,
            aim: Aim::Density,
        })
    }

    /// The same start, for the coordinates within a subspace.
    pub fn within(&self, subspace: &Subspace) -> Result<Self> {
        let (us, log_likelihoods) =
            (subspace.project(&self.archive.us), self.archive.log_likelihoods.clone());
        Self::new(subspace.dim(), &Samples { us, log_likelihoods, ..Samples::default() })
    }

    /// Gives the fit a component for each mode: its Laplace approximation.
    pub fn find_modes(
        &mut self,
        effort: f64,
        target: &mut Target,
        stream: &mut Stream,
    ) -> Result<()> {
        // In a subspace the archive's values are random, and would mislead a climb.
        let size = if target.subspace.is_some() { 0 } else { self.archive.len() };
        let known =
            (&self.archive.us[..size * self.fit.dim], &self.archive.log_targets(1.0)[..size]);
        let outcome = match target.extra() {
            Extra::Nothing => self.search.explore(
                &mut |us, out| target.log_densities(us, out),
                known,
                effort,
                stream,
            ),
            _ => self.search.explore_landscape(target, known, effort, stream),
        };
        self.may_climb = size > 0;
        self.adopt_modes()?;
        let (found, evaluations) = (self.adopted.len(), target.tally().evaluations);
        target.monitor.report(&Progress::Modes { found, evaluations });
        outcome
    }

    fn adopt_modes(&mut self) -> Result<()> {
        for mode in self.search.modes() {
            if !self.adopted.contains(&mode) {
                self.fit.components.push(Component::gaussian(&mode, Order::StiffLast)?);
                self.adopted.push(mode);
            }
        }
        Ok(())
    }

    /// Goes on until more evaluations would cost more than they save on `wanted` effective draws.
    pub fn improve(&mut self, wanted: f64, target: &mut Target, stream: &mut Stream) -> Result<()> {
        let dim = target.dim();
        if self.fit.components.is_empty() {
            temper(&mut self.fit, &mut self.archive, target, stream)?;
        }
        let first = self.rounds.first().map_or(self.archive.len(), |round| round.size);
        let patience = wanted.max(2.0 * first as f64);
        let is_done = |this: &Self| this.has_paid(wanted) || this.has_stalled(patience);
        while self.rounds.len() < MOST_ROUNDS
            && (self.rounds.len() < self.least_rounds || !is_done(self))
        {
            let grown = self.rounds.first().map_or(0, |round| self.archive.len() - round.size);
            let count = (LEAST_ROUND)
                .max(15 * dim)
                .max(((grown + 500) / 4).min(LARGEST_ROUND))
                .max(50 * self.fit.components.len());
            let wider = [(0.4, 1.0), (0.1, 2.5)];
            let source =
                self.fit.proposal(if self.rounds.is_empty() { &[] } else { &wider }, 0.0, 0.3);
            let us = source.draw(count, stream)?;
            let values = target.log_likelihoods(&us)?;
            self.learn(source, &us, &values, wanted, target)?;
        }
        Ok(())
    }

    /// Asks for `rounds` more and another climb, since the fit has proved worse than it seemed.
    pub fn insist(&mut self, rounds: usize) {
        self.least_rounds = self.rounds.len() + rounds;
        self.fruitless = self.fruitless.min(FRUITLESS_CLIMBS - 1);
    }

    /// Takes in draws from `source` with their log-likelihoods, and refits.
    pub fn learn(
        &mut self,
        source: Blend,
        us: &[f64],
        log_likelihoods: &[f64],
        wanted: f64,
        target: &mut Target,
    ) -> Result<()> {
        let (start, monitor) = (self.archive.len(), target.monitor);
        let coverage = source.log_densities(us)?;
        self.archive.add(source, us, log_likelihoods)?;
        let targets = &self.archive.log_targets(1.0)[start..];
        let fitted = self.fit.log_densities(us)?;
        let (goal, own) = (Shares::new(targets, &coverage), Shares::new(&fitted, &coverage));
        let guarded = Shares::new(&self.fit.guarded().log_densities(us)?, &coverage);
        let cost = |shares: &Shares| -> f64 {
            shares
                .values
                .iter()
                .zip(&guarded.values)
                .map(|(p, q)| p * softened(p / q.max(1e-300)))
                .sum()
        };
        let hellinger = goal.hellinger(&own);
        let excess = (cost(&goal) - cost(&own)).max(2.0 * hellinger * hellinger);
        self.fit.error = hellinger;
        self.rounds.push(Round { size: self.archive.len(), hellinger, excess });

        let is_heavy =
            |&i: &usize| goal.values[i] > 10.0 * guarded.values[i] && targets[i] > fitted[i] + 4.0;
        let heavy: Vec<usize> = (0..targets.len()).filter(is_heavy).collect();
        // In many dimensions a climb is dear, and a poor fit makes heavy draws without any new mode.
        let is_telling =
            self.may_climb && self.rounds.len() > 2 && (self.fit.dim <= 16 || hellinger < 0.3);
        if is_telling && !heavy.is_empty() && self.fruitless < FRUITLESS_CLIMBS {
            let dim = self.fit.dim;
            let points: Vec<f64> =
                heavy.iter().flat_map(|i| &us[i * dim..][..dim]).copied().collect();
            let values: Vec<f64> = heavy.iter().map(|&i| targets[i]).collect();
            let mut log_density = |us: &[f64], values: &mut [f64]| target.log_densities(us, values);
            self.fruitless +=
                usize::from(!self.search.climb_from(&mut log_density, (&points, &values))?);
            self.adopt_modes()?;
        }

        refit_safely(
            &mut self.fit,
            &self.archive,
            &mut self.aim,
            4,
            self.rounds.len() % 3 == 0,
            monitor,
        )?;
        if self.rounds.len() > 1 {
            match mend(&mut self.fit, &self.archive, self.aim, self.patches, wanted, monitor)? {
                Some(true) => self.patches = (2 * self.patches).min(8),
                Some(false) => self.patches = self.patches % 3 + 1,
                None => {}
            }
        }
        let floor = self.fit.log_mass() - 14.0;
        self.fit.components.retain(|one| one.log_weight > floor);
        monitor.report(&Progress::Round {
            number: self.rounds.len(),
            components: self.fit.components.len(),
            hellinger,
            evaluations: target.tally().evaluations,
        });
        Ok(())
    }

    /// The excess falls about as fast as the points grow, so the total is least when the two costs
    /// are alike. A floor insures against rare large weights, which a round is too small to show.
    fn has_paid(&self, wanted: f64) -> bool {
        let [.., before, last] = &self.rounds[..] else { return false };
        let excess = last.excess.max(0.3 * before.excess);
        let insurance = (6.0 * self.fit.term_count() as f64).clamp(0.08 * wanted, 0.3 * wanted);
        last.size as f64 > (1.5 * wanted * excess).max(insurance)
    }

    /// Whether, beyond `patience` points, tripling them has hardly helped.
    fn has_stalled(&self, patience: f64) -> bool {
        let size = self.archive.len();
        let best = |most: usize| {
            let rounds = self.rounds.iter().filter(|round| round.size <= most);
            rounds.map(|round| round.hellinger).fold(f64::INFINITY, f64::min)
        };
        size as f64 > patience && best(size) > 0.85 * best(size / 3)
            || size as f64 > MOST_POINTS.max(patience)
    }
}
