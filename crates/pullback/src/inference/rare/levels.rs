//! A short subset simulation, which finds the event and the response's scale on the way to it.

use super::chains::{Chains, Particle};
use crate::run::{Error, Progress, Result};

const CHAINS: usize = 32;
const STEPS: usize = 8;
/// The points at each level. The highest eighth of them start the next.
pub const POINTS: usize = CHAINS * STEPS;
/// The search is given up after this many rounds in a row without a higher response.
const MOST_IDLE_ROUNDS: usize = 64;
/// log 10⁻¹⁰⁰.
const LEAST_LOG_PROBABILITY: f64 = -230.3;

/// What the simulation found. It is rough, and is no part of the estimate.
pub struct Levels {
    /// Responses v, with log P(F ≥ v).
    pub passed: Vec<(f64, f64)>,
    /// The same for the least response within the event.
    pub event: (f64, f64),
    /// Points in the event.
    pub particles: Vec<Particle>,
}

/// Au and Beck (2001), "Estimation of small failure probabilities in high dimensions by subset
/// simulation". It starts from `us`, which are [`POINTS`] draws from the prior or the posterior, and
/// spends at most half of the budget.
pub fn climb(chains: &mut Chains, us: Vec<f64>) -> Result<Levels> {
    let (event, monitor) = (chains.event, chains.monitor);
    let reserve = event.affordable() / 2 + POINTS as u64;
    let mut particles = chains.evaluate(&chains.references(us)?)?;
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
                return Ok(Levels { passed, event: least, particles });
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
        let seed = |chain: usize| particles[chain * particles.len() / CHAINS].clone();
        let mut states: Vec<_> = (0..CHAINS).map(seed).collect();
        particles.clear();
        for _ in 0..STEPS {
            chains.advance(&mut states, floor)?;
            particles.extend_from_slice(&states);
        }
    }
}
