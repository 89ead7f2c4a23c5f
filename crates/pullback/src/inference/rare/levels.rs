//! A short subset simulation, which finds the event and the response's scale on the way to it.

use rand::RngExt;

use super::event::Event;
use crate::map::{Direction, Lifted, Map};
use crate::run::{Error, Monitor, Progress, Result, Stream, fill_normal};

const CHAINS: usize = 32;
const STEPS: usize = 8;
/// The points at each level. The highest eighth of them start the next.
pub const POINTS: usize = CHAINS * STEPS;
const AIMED_ACCEPTANCE: f64 = 0.4;
/// The search is given up after this many rounds in a row without a higher response.
const MOST_IDLE_ROUNDS: usize = 64;
/// log 10⁻¹⁰⁰.
const LEAST_LOG_PROBABILITY: f64 = -230.3;

/// A point in the reference coordinates of the frame that the chains move in.
#[derive(Clone)]
struct Particle {
    reference: Vec<f64>,
    /// The log of the target's density over the frame's.
    log_weight: f64,
    log_likelihood: f64,
    response: f64,
}

/// What the simulation found. It is rough, and is no part of the estimate.
pub struct Levels {
    /// Responses v, with log P(F ≥ v).
    pub passed: Vec<(f64, f64)>,
    /// The same for the least response within the event.
    pub event: (f64, f64),
    /// Points in the event, in the prior's reference coordinates.
    pub us: Vec<f64>,
    pub log_likelihoods: Vec<f64>,
}

struct Simulation<'s, 'a> {
    event: &'s Event<'a>,
    frame: &'s Lifted,
    monitor: &'s dyn Monitor,
    stream: &'s mut Stream,
    step: f64,
}

/// Au and Beck (2001), "Estimation of small failure probabilities in high dimensions by subset
/// simulation", with pCN moves in the reference coordinates of `frame`. It starts from `us`, which
/// are [`POINTS`] draws from the prior or the posterior, and spends at most half of the budget.
pub fn climb(
    event: &Event,
    frame: &Lifted,
    mut us: Vec<f64>,
    stream: &mut Stream,
    monitor: &dyn Monitor,
) -> Result<Levels> {
    let reserve = event.affordable() / 2 + POINTS as u64;
    let mut simulation = Simulation { event, frame, monitor, stream, step: 0.6 };
    frame.through_inner(Direction::Inverse, &mut us)?;
    let mut particles = simulation.evaluate(&us)?;
    let (mut passed, mut floor, mut log_tail, mut idle) = (Vec::new(), None, 0.0, 0);
    loop {
        particles.sort_by(|a, b| b.response.total_cmp(&a.response));
        let above = |level: f64| particles.partition_point(|one| one.response > level);
        let level = particles[CHAINS].response.min(event.threshold);
        if floor.is_none() && idle == 0 {
            for value in [POINTS - 1, POINTS / 2].map(|at| particles[at].response) {
                passed.push((value, (above(value.next_down()) as f64 / POINTS as f64).ln()));
            }
        }
        let count = above(level);
        if count == 0 {
            idle += 1;
        } else {
            log_tail += (count as f64 / ((idle + 1) * POINTS) as f64).ln();
            particles.truncate(count);
            (floor, idle) = (Some(level), 0);
            let least = (particles[count - 1].response, log_tail);
            let (log_probability, evaluations) = (log_tail, event.evaluations());
            monitor.report(&Progress::Level { level, log_probability, evaluations });
            if least.0 > event.threshold {
                let log_likelihoods = particles.iter().map(|one| one.log_likelihood).collect();
                let mut us: Vec<f64> =
                    particles.into_iter().flat_map(|one| one.reference).collect();
                frame.through_inner(Direction::Forward, &mut us)?;
                return Ok(Levels { passed, event: least, us, log_likelihoods });
            }
            passed.push(least);
        }
        let advice = match () {
            () if event.affordable() < reserve => Some("raise max_evaluations"),
            () if log_tail < LEAST_LOG_PROBABILITY => Some("check the threshold"),
            () => (idle == MOST_IDLE_ROUNDS)
                .then_some("check the threshold, and that the response goes on rising towards it"),
        };
        if let Some(advice) = advice {
            return Err(Error::Failed(format!(
                "no response above {:?} was found in {} evaluations; the highest was {:?}, at a probability of roughly {:.0e}: {advice}",
                event.threshold,
                event.evaluations(),
                particles[0].response,
                log_tail.exp()
            )));
        }
        particles = simulation.spread(&particles, floor)?;
    }
}

impl Simulation<'_, '_> {
    fn evaluate(&self, references: &[f64]) -> Result<Vec<Particle>> {
        let mut us = references.to_vec();
        let log_ratios = self.frame.through_inner(Direction::Forward, &mut us)?;
        let found = self.event.observe(&us, true, self.monitor)?;
        let particle = |(at, reference): (usize, &[f64])| Particle {
            reference: reference.to_vec(),
            log_weight: found.log_likelihoods[at] - log_ratios[at],
            log_likelihood: found.log_likelihoods[at],
            response: found.responses[at].max(f64::NEG_INFINITY),
        };
        Ok(references.chunks_exact(self.frame.dim()).enumerate().map(particle).collect())
    }

    /// The states of chains that start at the `seeds`, and stay above `floor`.
    fn spread(&mut self, seeds: &[Particle], floor: Option<f64>) -> Result<Vec<Particle>> {
        let start = |chain: usize| seeds[chain * seeds.len() / CHAINS].clone();
        let (mut chains, dim): (Vec<_>, _) = ((0..CHAINS).map(start).collect(), self.frame.dim());
        let (mut states, mut proposals) = (Vec::new(), vec![0.0; CHAINS * dim]);
        for _ in 0..STEPS {
            fill_normal(self.stream, &mut proposals);
            let kept = (1.0 - self.step * self.step).sqrt();
            let positions = chains.iter().flat_map(|chain| &chain.reference);
            proposals.iter_mut().zip(positions).for_each(|(z, r)| *z = kept * r + self.step * *z);
            let mut accepted = 0.0;
            for (chain, proposal) in chains.iter_mut().zip(self.evaluate(&proposals)?) {
                let odds = (proposal.log_weight - chain.log_weight).exp();
                if self.stream.random::<f64>() < odds
                    && floor.is_none_or(|floor| proposal.response > floor)
                {
                    (*chain, accepted) = (proposal, accepted + 1.0 / CHAINS as f64);
                }
            }
            self.step = (self.step * (accepted - AIMED_ACCEPTANCE).exp()).min(1.0);
            states.extend_from_slice(&chains);
        }
        Ok(states)
    }
}
