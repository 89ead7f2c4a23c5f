//! The coupled chains of one term.

use super::coupling::{Coupling, Subchains};
use super::level::{Level, LevelTarget};
use super::record::{Record, Series, timed};
use crate::estimate::WeightTally;
use crate::model::{OnError, States, next_batch_len};
use crate::run::{Monitor, Result};

/// Where subchains make the candidates, one step in this many is the kernel's own. The chains then
/// also reach places where the coarsest level has little density.
const DIRECT_EVERY: usize = 10;

/// One corner's chains, one in each group.
pub(super) struct Member {
    pub chains: States,
    candidates: States,
    /// The level's own parameters at each chain's state.
    points: Vec<f64>,
    /// The quantity of interest at each chain's last draw.
    last: Vec<f64>,
    /// For each step and chain since those draws, whether it moved; and if so, its points.
    moved: Vec<bool>,
    arrivals: Vec<f64>,
    outputs: Vec<f64>,
    /// Those of independent candidates.
    pub weights: WeightTally,
}

impl Member {
    /// `target` has just evaluated the `chains`.
    pub fn new(chains: States, target: &LevelTarget) -> Self {
        Self {
            points: (0..chains.len()).flat_map(|at| target.point(&chains, at)).copied().collect(),
            candidates: States::new(chains.dim()),
            chains,
            last: Vec::new(),
            moved: Vec::new(),
            arrivals: Vec::new(),
            outputs: Vec::new(),
            weights: WeightTally::new(1 << 20),
        }
    }

    /// Ends a step of one chain, with the candidate that it has accepted, if any.
    #[inline]
    fn settle(&mut self, group: usize, accepted: Option<usize>, target: &LevelTarget) {
        self.moved.push(accepted.is_some());
        if let Some(index) = accepted {
            self.chains.replace(group, &self.candidates, index);
            self.arrivals.extend_from_slice(target.point(&self.candidates, index));
        }
    }

    /// Drops the steps since the last call, and returns how many moved.
    pub fn drop_steps(&mut self) -> usize {
        let (groups, count) =
            (self.chains.len(), self.moved.iter().filter(|&&moved| moved).count());
        let dim = self.points.len() / groups;
        let places =
            self.moved.drain(..).enumerate().filter(|step| step.1).map(|step| step.0 % groups);
        for (group, point) in places.zip(self.arrivals.chunks_exact(dim)) {
            self.points[group * dim..][..dim].copy_from_slice(point);
        }
        self.arrivals.clear();
        count
    }

    /// Evaluates the quantity of interest where the first `count` chains are.
    pub fn look(
        &mut self,
        count: usize,
        series: &mut Series,
        target: &mut LevelTarget,
    ) -> Result<()> {
        let (qoi, dim) = (target.level.problem.qoi(), target.level.problem.dim());
        self.last.clear();
        timed(target.clock.as_mut(), || {
            series.evaluate(qoi, (&self.points[..count * dim], dim), &mut self.last)
        })
    }

    /// Makes draws of the steps since the last call.
    #[inline]
    fn keep_steps(&mut self, series: &mut Series, target: &mut LevelTarget) -> Result<()> {
        let (qoi, dim) = (target.level.problem.qoi(), target.level.problem.dim());
        if qoi.is_some() {
            self.outputs.clear();
            timed(target.clock.as_mut(), || {
                series.evaluate(qoi, (&self.arrivals, dim), &mut self.outputs)
            })?;
        }
        let width = series.width;
        let mut outputs =
            if qoi.is_some() { &self.outputs } else { &self.arrivals }.chunks_exact(width);
        for step in self.moved.chunks_exact(self.chains.len()) {
            let moved = step.iter().enumerate().filter(|(_, moved)| **moved);
            for ((group, _), output) in moved.zip(&mut outputs) {
                self.last[group * width..][..width].copy_from_slice(output);
                series.moves[group] += 1;
            }
            series.values.extend_from_slice(&self.last);
        }
        self.moved.clear();
        self.arrivals.clear();
        Ok(())
    }
}

/// A chain for each corner of a term, in each of several independent groups. Taken alone, each is
/// a Metropolis–Hastings chain for its own level.
pub(super) struct Chains<'a> {
    /// The corners, and then the coarsest level of all.
    pub levels: Vec<Level<'a>>,
    pub on_error: OnError,
    pub members: Vec<Member>,
    pub coupling: Coupling,
    pub record: Record,
    steps: usize,
}

/// The chains while their levels are being evaluated.
pub(super) struct Stepper<'s, 't> {
    pub members: &'s mut Vec<Member>,
    pub coupling: &'s mut Coupling,
    pub record: &'s mut Record,
    pub targets: &'s mut [LevelTarget<'t>],
    steps: &'s mut usize,
    log_ratios: Vec<f64>,
    thresholds: Vec<f64>,
}

impl<'a> Chains<'a> {
    /// Chains that have yet to be given their members.
    pub fn new(
        levels: Vec<Level<'a>>,
        on_error: OnError,
        coupling: Coupling,
        record: Record,
    ) -> Self {
        Self { levels, on_error, members: Vec::new(), coupling, record, steps: 0 }
    }

    /// Does `work`, and records what it spends.
    pub fn with_stepper<T>(
        &mut self,
        monitor: &dyn Monitor,
        work: impl FnOnce(&mut Stepper) -> Result<T>,
    ) -> Result<T> {
        let Self { levels, members, coupling, record, steps, .. } = self;
        let settings = (self.on_error, coupling.proposer.features.uses_gradient, record.is_timed);
        let mut targets: Vec<_> =
            levels.iter().map(|level| level.target(settings, monitor)).collect();
        let (log_ratios, thresholds) = (vec![0.0; record.chains], Vec::new());
        let outcome = work(&mut Stepper {
            members,
            coupling,
            record,
            targets: &mut targets,
            steps,
            log_ratios,
            thresholds,
        });
        for target in targets {
            let spent = &mut record.spent[target.level.place];
            spent.tally.absorb(target.target.tally().clone());
            spent.time += target.clock.unwrap_or_default();
        }
        outcome
    }
}

impl Stepper<'_, '_> {
    /// Draws until each chain has `len` values.
    pub fn draw(&mut self, len: usize) -> Result<()> {
        let mut left = len.saturating_sub(self.record.len());
        self.record.expect(len);
        while left > 0 {
            left -= self.step(left, false, &mut |_, _| {})?;
            let corners = self.members.iter_mut().zip(&mut self.record.series);
            for ((member, series), target) in corners.zip(&mut *self.targets) {
                member.keep_steps(series, target)?;
            }
        }
        Ok(())
    }

    /// Takes from 1 to `most` steps, and returns how many. `watch` sees each corner after each.
    #[inline]
    pub fn step(
        &mut self,
        most: usize,
        adapts: bool,
        watch: &mut impl FnMut(usize, &States),
    ) -> Result<usize> {
        self.targets[0].target.check_monitor()?;
        if self.record.subchain == 0 && self.coupling.proposer.proposal.ignores_state() {
            return self.share_candidates(most, watch);
        }
        *self.steps += 1;
        if self.record.subchain == 0 || self.steps.is_multiple_of(DIRECT_EVERY) {
            self.step_directly(adapts && self.record.subchain == 0)?;
        } else {
            self.step_by_subchains(adapts)?;
        }
        self.members.iter().enumerate().for_each(|(corner, member)| watch(corner, &member.chains));
        Ok(1)
    }

    #[inline]
    fn step_directly(&mut self, adapts: bool) -> Result<()> {
        let (coupling, groups) = (&mut *self.coupling, self.record.chains);
        let [leader, followers @ ..] = &mut self.members[..] else { return Ok(()) };
        let dim = leader.chains.dim();
        coupling.proposer.prepare(&mut coupling.state, &leader.chains)?;
        for (group, room) in leader.candidates.reset(groups)?.chunks_exact_mut(dim).enumerate() {
            coupling.lead(group, leader.chains.site(group), room)?;
        }
        for (follower, target) in followers.iter_mut().zip(&self.targets[1..]) {
            if target.level.is_flat {
                borrow_unseen(&mut follower.chains, &leader.chains, target.level);
            }
            for (group, room) in
                follower.candidates.reset(groups)?.chunks_exact_mut(dim).enumerate()
            {
                let led = (leader.chains.site(group), leader.candidates.position(group));
                coupling.follow(group, led, follower.chains.site(group), room)?;
            }
        }
        // The leader goes last, so that its ratios are left for tuning.
        for (member, target) in self.members.iter_mut().zip(&mut *self.targets).rev() {
            target.evaluate(&mut member.candidates)?;
            for (group, log_ratio) in self.log_ratios.iter_mut().enumerate() {
                *log_ratio = coupling.log_ratio(
                    group,
                    member.chains.site(group),
                    member.candidates.site(group),
                )?;
                member.settle(
                    group,
                    (*log_ratio + coupling.threshold(group) >= 0.0).then_some(group),
                    target,
                );
            }
        }
        if adapts {
            coupling.adapt(&self.members[0].chains, &self.log_ratios);
        }
        Ok(())
    }

    /// A step of delayed acceptance for every chain, with coupled subchains on the coarsest level.
    fn step_by_subchains(&mut self, adapts: bool) -> Result<()> {
        let ([targets @ .., guide], groups) = (&mut *self.targets, self.record.chains) else {
            return Ok(());
        };
        let corners = self.members.iter().map(|member| &member.chains);
        let subchains =
            Subchains::run(self.coupling, corners, guide, (self.record.subchain, adapts))?;
        (0..groups).for_each(|group| self.coupling.renew_threshold(group));
        for (corner, (member, target)) in self.members.iter_mut().zip(targets).enumerate() {
            let end = |group: usize| subchains.end(corner * groups + group);
            let moved: Vec<usize> =
                (0..groups).filter(|&at| end(at).0 != member.chains.position(at)).collect();
            let ends: Vec<f64> = moved.iter().flat_map(|&group| end(group).0).copied().collect();
            if !moved.is_empty() {
                member.candidates.reset(moved.len())?.copy_from_slice(&ends);
                target.evaluate(&mut member.candidates)?;
            }
            for group in 0..groups {
                let accepted = moved.binary_search(&group).ok().filter(|&place| {
                    let rise = member.candidates.densities()[place].log_target()
                        - member.chains.densities()[group].log_target();
                    rise - end(group).1 + self.coupling.threshold(group) >= 0.0
                });
                member.settle(group, accepted, target);
            }
        }
        Ok(())
    }

    /// Many steps with a proposal that ignores the state. Each level gets them in one batch.
    fn share_candidates(
        &mut self,
        most: usize,
        watch: &mut impl FnMut(usize, &States),
    ) -> Result<usize> {
        let (coupling, groups, leader) =
            (&mut *self.coupling, self.record.chains, &self.members[0]);
        let dim = leader.chains.dim();
        let steps = next_batch_len(leader.candidates.len(), dim).div_ceil(groups).min(most);
        let (mut positions, mut log_proposals) = (vec![0.0; steps * groups * dim], Vec::new());
        let proposal = coupling.proposer.proposal.clone();
        self.thresholds.clear();
        for (room, group) in positions.chunks_exact_mut(dim).zip((0..groups).cycle()) {
            coupling.lead(group, leader.chains.site(group), room)?;
            log_proposals.push(proposal.log_density_at(&[], leader.chains.site(group), room)?);
            self.thresholds.push(coupling.threshold(group));
        }
        for (corner, (member, target)) in
            self.members.iter_mut().zip(&mut *self.targets).enumerate()
        {
            member.candidates.reset(steps * groups)?.copy_from_slice(&positions);
            target.evaluate(&mut member.candidates)?;
            let log_weight = |states: &States, at: usize, log_proposal: f64| {
                (coupling.proposer.log_target(&states.densities()[at]) - log_proposal)
                    .max(f64::NEG_INFINITY)
            };
            for (group, held) in self.log_ratios.iter_mut().enumerate() {
                let site = member.chains.site(group);
                *held = log_weight(
                    &member.chains,
                    group,
                    proposal.log_density_at(&[], site, site.position())?,
                );
            }
            for (at, (&log_proposal, threshold)) in
                log_proposals.iter().zip(&self.thresholds).enumerate()
            {
                let (offered, held) = (
                    log_weight(&member.candidates, at, log_proposal),
                    &mut self.log_ratios[at % groups],
                );
                let is_accepted = offered - *held + threshold >= 0.0;
                *held = if is_accepted { offered } else { *held };
                member.weights.add(offered);
                member.settle(at % groups, is_accepted.then_some(at), target);
                if (at + 1) % groups == 0 {
                    watch(corner, &member.chains);
                }
            }
            target.target.check_monitor()?;
        }
        Ok(steps)
    }
}

/// Gives `chains` the leader's values of what their level does not see. A random walk's moves in
/// the rest do not depend on those, so the level's own chain is not disturbed.
fn borrow_unseen(chains: &mut States, leader: &States, level: &Level) {
    let Some(restriction) = &level.restriction else { return };
    let mut gap = vec![0.0; restriction.fine];
    for (group, own) in chains.positions_mut().chunks_exact_mut(restriction.fine).enumerate() {
        let led = leader.position(group);
        gap.iter_mut().zip(led.iter().zip(&*own)).for_each(|(gap, (led, own))| *gap = led - own);
        restriction.keep_unseen(&mut gap);
        // A sum that should be the leader's value must be so to the last bit.
        for ((own, led), gap) in own.iter_mut().zip(led).zip(&gap) {
            *own = if *gap == led - *own { *led } else { *own + gap };
        }
    }
}
