//! Candidates for several chains, each from its own proposal law, that are equal as often as can be.

use rand::{RngExt, SeedableRng};
use rand_distr::Exp1;

use super::level::LevelTarget;
use crate::mcmc::{Plan, Proposer, ProposerState, Step, feedback};
use crate::model::{Site, States};
use crate::run::{Purpose, Result, Stream};

/// The proposal and the random numbers of some independent groups of coupled chains.
///
/// In a step, the first chain of a group leads and the others follow. All use one tuning, one set
/// of random numbers and one threshold for acceptance (Madrigal-Cianci, Nobile and Tempone 2023).
#[derive(Clone)]
pub(super) struct Coupling {
    pub proposer: Proposer,
    pub state: ProposerState,
    reflects: bool,
    streams: Vec<Stream>,
    /// For each group, the stream of this step alone. A follower may so use any amount of it.
    noises: Vec<Stream>,
    /// For each group, −log U for the meeting of candidates.
    meetings: Vec<f64>,
    /// For each group, −log U for their acceptance.
    thresholds: Vec<f64>,
}

impl Coupling {
    pub fn new(proposer: &Proposer, plan: &Plan) -> Result<Self> {
        let streams = plan.streams(Purpose::Acceptance);
        Ok(Self {
            state: proposer.begin(plan)?,
            reflects: proposer.proposal.has_gaussian_noise(),
            proposer: proposer.clone(),
            noises: streams.clone(),
            streams,
            meetings: vec![0.0; plan.chains],
            thresholds: vec![0.0; plan.chains],
        })
    }

    /// Draws the leader's candidate, and the group's other random numbers.
    #[inline]
    pub fn lead(&mut self, group: usize, from: Site, candidate: &mut [f64]) -> Result<()> {
        let stream = &mut self.streams[group];
        let mut noise = Stream::from_rng(stream);
        (self.meetings[group], self.thresholds[group]) = (stream.sample(Exp1), stream.sample(Exp1));
        self.noises[group] = noise.clone();
        self.proposer.proposal.propose_at(self.state.tuning(group), from, candidate, &mut noise)
    }

    /// Draws the candidate of a chain at `from`, given the leader's state and candidate.
    ///
    /// It takes the leader's random numbers. If these make Gaussian noise z, it takes the leader's
    /// candidate x′ itself with probability min(1, q(x′ | y) / q(x′ | x)), and otherwise reflects z
    /// in the plane between the two means: the maximal coupling of Bou-Rabee, Eberle and Zimmer
    /// (2020). With δ the difference of the means, the two log ratios below are ∓z·δ − |δ|²/2.
    #[inline]
    pub fn follow(
        &self,
        group: usize,
        (leader, led): (Site, &[f64]),
        from: Site,
        candidate: &mut [f64],
    ) -> Result<()> {
        if from.position() == leader.position() && from.gradient() == leader.gradient() {
            candidate.copy_from_slice(led);
            return Ok(());
        }
        let (proposal, tuning) = (&self.proposer.proposal, self.state.tuning(group));
        proposal.propose_at(tuning, from, candidate, &mut self.noises[group].clone())?;
        if !self.reflects || candidate == led {
            return Ok(());
        }
        let log_ratio = |over: Site, under: Site, to: &[f64]| -> Result<f64> {
            Ok(proposal.log_density_at(tuning, over, to)?
                - proposal.log_density_at(tuning, under, to)?)
        };
        let there = log_ratio(from, leader, led)?;
        if there + self.meetings[group] >= 0.0 {
            candidate.copy_from_slice(led);
            return Ok(());
        }
        let back = log_ratio(leader, from, candidate)?;
        let stretch = (back - there) / (back + there);
        if stretch.is_finite() {
            candidate.iter_mut().zip(led).for_each(|(own, led)| *own += stretch * (led - *own));
        }
        Ok(())
    }

    /// The log of the Metropolis–Hastings ratio.
    #[inline]
    pub fn log_ratio(&self, group: usize, from: Site, to: Site) -> Result<f64> {
        self.proposer.log_ratio(self.state.tuning(group), from, to)
    }

    /// The group's −log U in this step. A candidate is accepted if its log ratio plus this is at
    /// least zero, which NaN is not.
    #[inline]
    pub fn threshold(&self, group: usize) -> f64 {
        self.thresholds[group]
    }

    /// Draws a new threshold, for a decision of its own.
    pub fn renew_threshold(&mut self, group: usize) {
        self.thresholds[group] = self.streams[group].sample(Exp1);
    }

    /// Tunes the proposal by the leaders' steps. They are the first of `chains`.
    pub fn adapt(&mut self, chains: &States, log_ratios: &[f64]) {
        let step = Step { adapt: true, remaining: 1 };
        for (group, &log_ratio) in log_ratios.iter().enumerate().take(self.streams.len()) {
            self.proposer.adapt(&mut self.state, step, group, chains, || feedback(log_ratio));
        }
    }
}

/// Coupled subchains on one level. Those that are at the same place are run only once.
pub(super) struct Subchains {
    /// One for each distinct start, with the leaders first.
    pub ends: States,
    /// The log density at each start.
    first_densities: Vec<f64>,
    /// For each corner and group, in that order, its start and the place of its end.
    routes: Vec<(usize, usize)>,
}

impl Subchains {
    /// Takes `length` steps on `guide`, from the states of each corner.
    pub fn run<'s>(
        coupling: &mut Coupling,
        corners: impl Iterator<Item = &'s States>,
        guide: &mut LevelTarget,
        (length, adapts): (usize, bool),
    ) -> Result<Self> {
        let (groups, corners) = (coupling.streams.len(), Vec::from_iter(corners));
        let dim = corners[0].dim();
        // The group and the first position of each subchain.
        let (mut active, mut starts, mut routes) =
            (Vec::new(), Vec::<&[f64]>::new(), Vec::<(usize, usize)>::new());
        for (at, group) in (0..corners.len() * groups).map(|at| (at, at % groups)) {
            let position = corners[at / groups].position(group);
            let mut earlier = routes.iter().skip(group).step_by(groups).map(|route| route.0);
            let start = earlier.find(|&start| starts[start] == position).unwrap_or_else(|| {
                active.push((starts.len(), group));
                starts.push(position);
                starts.len() - 1
            });
            routes.push((start, start));
        }
        let (mut ends, mut candidates) = (States::new(dim), States::new(dim));
        ends.reset(starts.len())?.copy_from_slice(&starts.concat());
        guide.evaluate(&mut ends)?;
        let first_densities = ends.densities().iter().map(|one| one.log_target()).collect();

        let mut log_ratios = vec![0.0; active.len()];
        for _ in 0..length {
            coupling.proposer.prepare(&mut coupling.state, &ends)?;
            let (led, rest) = candidates.reset(active.len())?.split_at_mut(groups * dim);
            for (group, candidate) in led.chunks_exact_mut(dim).enumerate() {
                coupling.lead(group, ends.site(group), candidate)?;
            }
            for (&(at, group), candidate) in active[groups..].iter().zip(rest.chunks_exact_mut(dim))
            {
                let leader = (ends.site(group), &led[group * dim..][..dim]);
                coupling.follow(group, leader, ends.site(at), candidate)?;
            }
            guide.evaluate(&mut candidates)?;
            for (place, &(at, group)) in active.iter().enumerate() {
                log_ratios[place] =
                    coupling.log_ratio(group, ends.site(at), candidates.site(place))?;
                if log_ratios[place] + coupling.threshold(group) >= 0.0 {
                    ends.replace(at, &candidates, place);
                }
            }
            if adapts {
                coupling.adapt(&ends, &log_ratios);
            }
            active.retain(|&(at, group)| {
                let has_met = at != group && ends.position(at) == ends.position(group);
                routes
                    .iter_mut()
                    .filter(|route| has_met && route.1 == at)
                    .for_each(|route| route.1 = group);
                !has_met
            });
            guide.target.check_monitor()?;
        }
        Ok(Self { ends, first_densities, routes })
    }

    /// Where subchain `at` of all corners and groups ended, and by how much the log density rose.
    pub fn end(&self, at: usize) -> (&[f64], f64) {
        let (start, end) = self.routes[at];
        (
            self.ends.position(end),
            self.ends.densities()[end].log_target() - self.first_densities[start],
        )
    }
}
