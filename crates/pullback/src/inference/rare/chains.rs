//! Short pCN chains that stay above a level of the response.

use rand::RngExt;

use super::event::Event;
use crate::map::{Direction, Lifted, Map};
use crate::run::{Monitor, Result, Stream, fill_normal};

const AIMED_ACCEPTANCE: f64 = 0.4;

#[derive(Clone)]
pub struct Particle {
    /// The point in the frame's reference coordinates, and in the prior's.
    pub reference: Vec<f64>,
    pub u: Vec<f64>,
    pub log_likelihood: f64,
    /// A failure is −∞.
    pub response: f64,
    /// The log of the target's density over the frame's.
    log_weight: f64,
}

/// They move in the reference coordinates of `frame`: the prior, or a Gaussian like the posterior.
pub struct Chains<'s, 'a> {
    pub event: &'s Event<'a>,
    pub frame: Lifted,
    pub monitor: &'s dyn Monitor,
    pub stream: Stream,
    step: f64,
}

impl<'s, 'a> Chains<'s, 'a> {
    pub fn new(
        event: &'s Event<'a>,
        frame: Lifted,
        stream: Stream,
        monitor: &'s dyn Monitor,
    ) -> Self {
        Self { event, frame, monitor, stream, step: 0.6 }
    }

    /// The frame's coordinates for points in the prior's.
    pub fn references(&self, mut us: Vec<f64>) -> Result<Vec<f64>> {
        self.frame.through_inner(Direction::Inverse, &mut us)?;
        Ok(us)
    }

    pub fn evaluate(&self, references: &[f64]) -> Result<Vec<Particle>> {
        let (mut us, dim) = (references.to_vec(), self.frame.dim());
        let log_ratios = self.frame.through_inner(Direction::Forward, &mut us)?;
        let found = self.event.observe(&us, true, self.monitor)?;
        let particle = |(at, (reference, u)): (usize, (&[f64], &[f64]))| Particle {
            reference: reference.to_vec(),
            u: u.to_vec(),
            log_likelihood: found.log_likelihoods[at],
            response: found.responses[at].max(f64::NEG_INFINITY),
            log_weight: found.log_likelihoods[at] - log_ratios[at],
        };
        Ok(references
            .chunks_exact(dim)
            .zip(us.chunks_exact(dim))
            .enumerate()
            .map(particle)
            .collect())
    }

    /// Takes one step with each chain, and tunes the step's size.
    pub fn advance(&mut self, chains: &mut [Particle], floor: Option<f64>) -> Result<()> {
        let (mut proposals, share) =
            (vec![0.0; chains.len() * self.frame.dim()], (chains.len() as f64).recip());
        fill_normal(&mut self.stream, &mut proposals);
        let kept = (1.0 - self.step * self.step).sqrt();
        let positions = chains.iter().flat_map(|chain| &chain.reference);
        proposals.iter_mut().zip(positions).for_each(|(z, r)| *z = kept * r + self.step * *z);
        let mut accepted = 0.0;
        for (chain, proposal) in chains.iter_mut().zip(self.evaluate(&proposals)?) {
            let odds = (proposal.log_weight - chain.log_weight).exp();
            if self.stream.random::<f64>() < odds
                && floor.is_none_or(|floor| proposal.response > floor)
            {
                (*chain, accepted) = (proposal, accepted + share);
            }
        }
        self.step = (self.step * (accepted - AIMED_ACCEPTANCE).exp()).min(1.0);
        Ok(())
    }
}
