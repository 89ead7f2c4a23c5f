//! Burn-in, which goes on until a term's chains mix.

use super::analysis::autocorrelation_times;
use super::chains::{Chains, Stepper};
use super::driver::Source;
use super::record::{Record, by_chain};
use crate::estimate::candidate_doubt;
use crate::run::{Monitor, Result};

/// The first window of the coarsest level, whose chains come from afar and tune the proposal.
const FIRST_WINDOW: usize = 512;
/// That of a correction, whose chains start from those.
const FIRST_FINE_WINDOW: usize = 32;
const LONGEST_WINDOW: usize = 1 << 15;
/// Chains have settled once a window is this many autocorrelation times long.
const TIMES_A_WINDOW: f64 = 10.0;
/// A corner that has not moved in a window of this length is given up.
const HOPELESS_WINDOW: usize = 256;
/// The log density is watched, and every coordinate. If a window would then hold more than this many
/// numbers, they are spread over the coordinates, with no fewer than six.
const MOST_WATCHED: usize = 1 << 22;
/// Subchains that were not asked for are given up below this acceptance rate.
const LEAST_ACCEPTANCE: f64 = 0.15;

/// A term, with its rules for burn-in.
pub(super) struct SettlingChains<'a> {
    pub chains: Chains<'a>,
    /// The steps of burn-in, if they were given.
    pub burn_in: Option<usize>,
    /// Whether it may give up its subchains.
    pub may_go_direct: bool,
    /// The longest autocorrelation time in the last window; `None` before burn-in.
    pub time: Option<f64>,
}

/// How the chains fared in one window.
struct Window {
    time: f64,
    least_acceptance: f64,
}

impl Stepper<'_, '_> {
    /// Takes `steps` of burn-in.
    fn window(&mut self, steps: usize) -> Result<Window> {
        let (groups, watched) = (self.record.chains, steps.min(LONGEST_WINDOW));
        let dim = self.members[0].chains.dim();
        // Coordinates that a level does not see may wander, so only the leader's are watched.
        let room = (MOST_WATCHED / (watched * groups).max(1)).max(6);
        let coordinates: Vec<usize> = (0..dim).step_by(dim.div_ceil(room)).collect();
        let (mut traces, mut moves) =
            (vec![Vec::new(); self.members.len()], vec![0; self.members.len()]);
        let mut left = steps;
        while left > 0 {
            let unwatched = left.saturating_sub(watched);
            left -= self.step(
                if unwatched > 0 { unwatched } else { left },
                true,
                &mut |corner, chains| {
                    for group in (0..groups).filter(|_| unwatched == 0) {
                        traces[corner].push(chains.densities()[group].log_target());
                        let shown = coordinates.iter().filter(|_| corner == 0);
                        traces[corner].extend(shown.map(|&at| chains.position(group)[at]));
                    }
                },
            )?;
            moves
                .iter_mut()
                .zip(&mut *self.members)
                .for_each(|(sum, member)| *sum += member.drop_steps());
        }
        self.record.burn_in += steps;
        let mut time: f64 = 1.0;
        for trace in traces.iter().filter(|trace| !trace.is_empty()) {
            let draws = by_chain(trace, [watched, groups, trace.len() / (watched * groups)], &[]);
            time = autocorrelation_times(&draws)?.into_iter().fold(time, f64::max);
        }
        let least_acceptance =
            moves.into_iter().min().unwrap_or(0) as f64 / (steps * groups) as f64;
        Ok(Window { time: time.max(least_acceptance.recip()), least_acceptance })
    }
}

impl SettlingChains<'_> {
    /// Runs burn-in, in windows that double, unless that has been done. Returns the longest
    /// autocorrelation time.
    pub fn settle(&mut self, monitor: &dyn Monitor) -> Result<f64> {
        if let Some(time) = self.time {
            return Ok(time);
        }
        let (given, may_go_direct) = (self.burn_in, self.may_go_direct);
        let time = self.chains.with_stepper(monitor, |stepper| {
            let is_coarsest = stepper.members.len() == 1;
            let mut steps = if is_coarsest { FIRST_WINDOW } else { FIRST_FINE_WINDOW };
            let time = loop {
                // The last window of a given burn-in is its longest.
                let left = given.map(|given| given - stepper.record.burn_in);
                let length = left.map_or(steps, |left| if left < 3 * steps { left } else { steps });
                let Window { time, least_acceptance } = stepper.window(length)?;
                let record = &mut *stepper.record;
                let goes_direct =
                    may_go_direct && record.subchain > 0 && least_acceptance < LEAST_ACCEPTANCE;
                record.subchain = if goes_direct { 0 } else { record.subchain };
                let is_tuned = !is_coarsest || record.burn_in > FIRST_WINDOW;
                let has_mixed = is_tuned && !goes_direct && TIMES_A_WINDOW * time <= length as f64;
                let is_hopeless = least_acceptance == 0.0 && steps >= HOPELESS_WINDOW;
                if given.map_or(has_mixed || is_hopeless, |given| given == record.burn_in) {
                    break time;
                }
                if given.is_none() && steps == LONGEST_WINDOW {
                    let advice = "give a longer burn_in, or take a better kernel";
                    record
                        .doubts
                        .push(format!("had not settled in {} steps: {advice}", record.burn_in));
                    break time;
                }
                steps *= 2;
            };
            let corners = stepper.members.iter_mut().zip(&mut stepper.record.series);
            for ((member, series), target) in corners.zip(&mut *stepper.targets) {
                member.look(member.chains.len(), series, target)?;
            }
            Ok(time)
        })?;
        self.chains
            .record
            .spent
            .iter_mut()
            .for_each(|spent| spent.on_burn_in = spent.tally.evaluations);
        Ok(*self.time.insert(time))
    }
}

impl Source for SettlingChains<'_> {
    fn record(&self) -> &Record {
        &self.chains.record
    }

    fn record_mut(&mut self) -> &mut Record {
        &mut self.chains.record
    }

    fn prepare(&mut self, monitor: &dyn Monitor) -> Result<usize> {
        let steps = 2.0 * TIMES_A_WINDOW * self.settle(monitor)?;
        let steps = if steps.is_finite() { steps as usize } else { 0 };
        Ok(steps.clamp(4 * FIRST_FINE_WINDOW, LONGEST_WINDOW))
    }

    fn extend(&mut self, len: usize, monitor: &dyn Monitor) -> Result<()> {
        self.chains.with_stepper(monitor, |stepper| stepper.draw(len))?;
        let weights = self.chains.members.iter().filter_map(|member| member.weights.summary().ok());
        self.chains.record.tail_doubt =
            weights.filter_map(|weights| candidate_doubt(&weights)).next();
        Ok(())
    }
}
