//! The rounds of draw, evaluate and refit.

use std::sync::Arc;

use super::mending::{NEGLIGIBLE, mend, prune, refit_safely, softened};
use super::tempering::temper;
use super::{Aim, Archive, Blend, Component, Order};
use crate::approximate::{LARGEST_DIM, Mode, ModeSearch, blob};
use crate::dirt::directions::Directions;
use crate::dirt::pool::{Samples, Shares};
use crate::dirt::target::{Extra, Target};
use crate::map::Subspace;
use crate::run::{Progress, Result, Stream};

/// With more variables, it pays to look for the few directions that the data inform.
const MANY_VARIABLES: usize = 80;
const MOST_ROUNDS: usize = 100;
/// Climbs from heavy draws end after this many that found nothing.
const FRUITLESS_CLIMBS: usize = 2;
/// Searches that may follow one that seems to have missed modes.
const FURTHER_SEARCHES: usize = 6;
/// The most tops outside the fit that are looked into.
const MOST_OUTLIERS: usize = 8;
const SPIKE: &str = "the density rises to a spike too narrow to measure, as in the neck of a funnel, and the mass there may be missed: reparameterise, for example by scaling effects by their spread";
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
    /// A reason to think that mass is missing.
    pub doubt: Option<String>,
    adopted: Vec<Mode>,
    /// Where climbs ended, until each is known to lie within the fit or has been looked into.
    tops: Vec<(Vec<f64>, f64)>,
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
            doubt: None,
            adopted: Vec::new(),
            tops: Vec::new(),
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

    /// Confines the fit to the informed directions, if they are few or a Hessian is out of reach. The
    /// other directions are then drawn from `complement`.
    ///
    /// Points `known` to be in the target's bulk ask for no more than its dominant directions.
    pub fn reduce(
        &mut self,
        known: Option<&[f64]>,
        target: &mut Target,
        stream: &mut Stream,
        complement: Stream,
    ) -> Result<()> {
        let dim = target.dim();
        if dim <= MANY_VARIABLES {
            return Ok(());
        }
        let directions = Directions::find(target, stream)?;
        let hessian = dim * if target.extra() == Extra::Nothing { dim } else { 1 };
        let is_affordable = dim <= LARGEST_DIM && 2 * hessian as u64 <= target.budget;
        let subspace = match known {
            _ if directions.is_complete => directions.subspace,
            Some(known) => {
                // At zero, the many weak directions would lose the effect that they have together.
                target.anchor = known[..dim].to_vec();
                directions.dominant(target, known)?
            }
            None if is_affordable => return Ok(()),
            None => directions.subspace,
        };
        if subspace.dim() > 0 {
            *self = self.within(&subspace)?;
            target.reduce_to(subspace, complement);
        }
        Ok(())
    }

    /// The guarded fit to draw from. It is the more cautious, the more often draws have been given up.
    pub fn proposal(&self, restarts: usize) -> Result<Blend> {
        self.fit.best_guarded(&self.archive, (1.0 + 0.5 * restarts as f64).min(3.0))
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
        if target.subspace.is_none() {
            self.search.prior = Some(Arc::new(target.base.clone()));
        }
        let known =
            (&self.archive.us[..size * self.fit.dim], &self.archive.log_targets(1.0)[..size]);
        let mut explore = |search: &mut ModeSearch, known, effort| match target.extra() {
            Extra::Nothing => {
                search.explore(&mut |us, out| target.log_densities(us, out), known, effort, stream)
            }
            _ => search.explore_landscape(target, known, effort, stream),
        };
        let mut outcome = explore(&mut self.search, known, effort);
        for _ in 0..FURTHER_SEARCHES {
            if outcome.is_ok() && self.search.calls_for_more() {
                outcome = explore(&mut self.search, (&[], &[]), effort);
            }
        }
        let cause = if outcome.is_err() {
            "was cut short"
        } else {
            "was still finding new ones when it ended"
        };
        self.doubt = (outcome.is_err() || self.search.is_incomplete()).then(|| {
            format!("the search for modes {cause}, so some may be missing: allow more work, or remove symmetries from the model")
        });
        self.tops = self.search.tops();
        self.may_climb = size > 0;
        self.adopt_modes()?;
        let (found, evaluations) = (self.adopted.len(), target.tally().evaluations);
        target.monitor.report(&Progress::Modes { found, evaluations });
        outcome
    }

    /// Climbs from those of the points `known`, of the full space, that the fit leaves out.
    pub fn reach(&mut self, known: &[f64], target: &mut Target) -> Result<()> {
        let known = target.project(known);
        for _ in 0..FURTHER_SEARCHES {
            let mut points = Vec::new();
            for point in known.chunks_exact(self.fit.dim) {
                if !self.covers(point)? {
                    points.extend(point);
                }
            }
            let mut values = vec![0.0; points.len() / self.fit.dim];
            let mut log_density = |us: &[f64], values: &mut [f64]| target.log_densities(us, values);
            log_density(&points, &mut values)?;
            let has_found = self.search.climb_from(&mut log_density, (&points, &values))?;
            self.tops = self.search.tops();
            self.adopt_modes()?;
            if !has_found {
                break;
            }
        }
        Ok(())
    }

    /// Whether the point is in the bulk of a component.
    fn covers(&self, point: &[f64]) -> Result<bool> {
        let dim = self.fit.dim as f64;
        for component in &self.fit.components {
            let fall = component.log_height() - component.log_densities(point)?[0];
            if fall < 0.5 * dim + 3.0 * dim.sqrt() + 4.0 {
                return Ok(true);
            }
        }
        Ok(false)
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
        self.cover_tops(target)?;
        let first = self.rounds.first().map_or(self.archive.len(), |round| round.size);
        let patience = wanted.max(2.0 * first as f64);
        let is_done = |this: &Self| this.has_paid(wanted) || this.has_stalled(patience);
        while self.rounds.len() < MOST_ROUNDS
            && (self.rounds.len() < self.least_rounds || !is_done(self))
        {
            let grown = self.rounds.first().map_or(0, |round| self.archive.len() - round.size);
            let count = LEAST_ROUND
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

    /// Goes on beyond [`improve`](Self::improve) until the fit is within the Hellinger distance
    /// `goal`, or has stalled.
    pub fn pursue(
        &mut self,
        goal: f64,
        wanted: f64,
        target: &mut Target,
        stream: &mut Stream,
    ) -> Result<()> {
        self.improve(wanted, target, stream)?;
        while self.fit.error > goal && self.rounds.len() < MOST_ROUNDS && !self.has_stalled(wanted)
        {
            self.least_rounds = self.rounds.len() + 1;
            self.improve(wanted, target, stream)?;
        }
        Ok(())
    }

    /// Adds a component for each hill that a climb reached, and that the fit leaves out.
    fn cover_tops(&mut self, target: &mut Target) -> Result<()> {
        let (dim, mut looks) = (self.fit.dim as f64, 0);
        while let Some((point, value)) = self.tops.pop().filter(|_| looks < MOST_OUTLIERS) {
            // Even if it were as wide as the prior, a hill this low would not matter.
            let floor = self.fit.log_mass() - NEGLIGIBLE;
            if value + dim >= floor && !self.covers(&point)? {
                looks += 1;
                let hill =
                    blob::measure(&mut |us, out| target.log_densities(us, out), &point, value)?;
                let peak =
                    self.fit.components.iter().map(Component::log_height).fold(f64::MIN, f64::max);
                if hill.is_none() && value > peak + NEGLIGIBLE {
                    self.doubt.get_or_insert_with(|| SPIKE.into());
                }
                if let Some(hill) = hill.filter(|hill| hill.log_mass > floor) {
                    self.fit.components.push(Component::gaussian(&hill, Order::StiffLast)?);
                }
            }
        }
        self.tops.clear();
        Ok(())
    }

    /// The share of the mass, as all evaluations so far tell, where `proposal` is so low that the
    /// weights exceed `weight` times their mean.
    pub fn mass_beyond(&self, proposal: &Blend, weight: f64) -> Result<f64> {
        let targets = self.archive.log_targets(1.0);
        let (goal, given) =
            (self.archive.shares(&targets), proposal.log_densities(&self.archive.us)?);
        let is_lost = |&i: &usize| targets[i] - goal.log_mass - given[i] > weight.ln();
        Ok((0..targets.len()).filter(is_lost).map(|i| goal.values[i]).sum())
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
        let heavy = self.judge(source, us, log_likelihoods)?;
        self.climb_from(&heavy, target)?;
        let (fit, archive, monitor) = (&mut self.fit, &self.archive, target.monitor);
        refit_safely(fit, archive, &mut self.aim, 4, self.rounds.len().is_multiple_of(3), monitor)?;
        if self.rounds.len() > 1 {
            match mend(fit, archive, self.aim, self.patches, wanted, monitor)? {
                Some(true) => self.patches = (2 * self.patches).min(8),
                Some(false) => self.patches = self.patches % 3 + 1,
                None => {}
            }
        }
        prune(fit, archive)?;
        monitor.report(&Progress::Round {
            number: self.rounds.len(),
            components: self.fit.components.len(),
            hellinger: self.fit.error,
            evaluations: target.tally().evaluations,
        });
        Ok(())
    }

    /// Archives the draws, records how the fit fares on them, and returns the places in the archive
    /// of those where it is far too low.
    fn judge(&mut self, source: Blend, us: &[f64], log_likelihoods: &[f64]) -> Result<Vec<usize>> {
        let (start, coverage) = (self.archive.len(), source.log_densities(us)?);
        self.archive.add(source, us, log_likelihoods)?;
        let targets = &self.archive.log_targets(1.0)[start..];
        let fitted = self.fit.log_densities(us)?;
        let (goal, own) = (Shares::new(targets, &coverage), Shares::new(&fitted, &coverage));
        let guarded = Shares::new(&self.fit.guarded().log_densities(us)?, &coverage).values;
        let cost = |shares: &[f64]| -> f64 {
            shares.iter().zip(&guarded).map(|(p, q)| p * softened(p / q.max(1e-300))).sum()
        };
        let hellinger = goal.hellinger(&own);
        let excess = (cost(&goal.values) - cost(&own.values)).max(2.0 * hellinger * hellinger);
        self.fit.error = hellinger;
        self.rounds.push(Round { size: self.archive.len(), hellinger, excess });
        let is_heavy =
            |&i: &usize| goal.values[i] > 10.0 * guarded[i] && targets[i] > fitted[i] + 4.0;
        Ok((0..targets.len()).filter(is_heavy).map(|i| start + i).collect())
    }

    /// Looks for a new mode from these points of the archive.
    fn climb_from(&mut self, heavy: &[usize], target: &mut Target) -> Result<()> {
        let dim = self.fit.dim;
        // In many dimensions a climb is dear, and a poor fit makes heavy draws without any new mode.
        let is_telling = self.rounds.len() > 2 && (dim <= 16 || self.fit.error < 0.3);
        if !(self.may_climb && is_telling) || heavy.is_empty() || self.fruitless >= FRUITLESS_CLIMBS
        {
            return Ok(());
        }
        let targets = self.archive.log_targets(1.0);
        let values: Vec<f64> = heavy.iter().map(|&i| targets[i]).collect();
        let mut log_density = |us: &[f64], values: &mut [f64]| target.log_densities(us, values);
        let found =
            self.search.climb_from(&mut log_density, (&self.archive.gather(heavy), &values))?;
        self.fruitless += usize::from(!found);
        self.adopt_modes()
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
