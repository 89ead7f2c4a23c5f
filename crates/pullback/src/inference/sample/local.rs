//! Chains with local moves, for when the map is too poor for independent candidates.

use std::sync::Arc;

use crate::dirt::MixtureMap;
use crate::estimate::{
    Draws, SampleEstimator, WeightTally, bridge_evidence, diagnose, resampled_places,
};
use crate::map::Map;
use crate::mcmc::{
    ChainOptions, CrankNicolsonProposal, MCMCResult, MHKernel, MixtureProposal, MultiChainMCMC,
    Proposal, Start, Stopped,
};
use crate::model::{InferenceProblem, Model};
use crate::run::{Monitor, Result};

/// R-hat can only settle if each chain has about this many effective draws.
const ESS_A_CHAIN: usize = 150;
const LONGEST_BURN_IN: usize = 1000;
/// Chains are thinned so that their draws are at most this many numbers.
const MOST_NUMBERS: usize = 1 << 25;

/// pCN with a tuned step in the map's reference space, and one independent proposal in five.
///
/// The chains start at `references`, which are candidates resampled by their `log_weights`.
/// `limits` says what is wanted, and what may be spent.
pub fn run_chains(
    log_likelihood: &dyn Model,
    map: &MixtureMap,
    (references, log_weights): (&[f64], &[f64]),
    limits: ChainOptions,
    monitor: &dyn Monitor,
) -> Result<MCMCResult, Stopped> {
    let (dim, prior) = (map.dim(), &*map.lifted.outer);
    let chains = (limits.ess.unwrap_or(0) / ESS_A_CHAIN).clamp(4, 128);
    // No one candidate may start them all, or R-hat could not show that they are stuck with it.
    let mut order: Vec<usize> =
        (0..log_weights.len()).filter(|&i| log_weights[i].is_finite()).collect();
    order.sort_by(|&a, &b| log_weights[b].total_cmp(&log_weights[a]));
    let cap = order.get(chains).or(order.last()).map_or(0.0, |&i| log_weights[i]);
    let capped: Vec<f64> = order.iter().map(|&i| log_weights[i].min(cap)).collect();
    let (tally, mut starts) = (WeightTally::of(&capped)?, Vec::new());
    let expected = capped.iter().map(|&log_weight| tally.normalise(log_weight) * chains as f64);
    for (&i, places) in order.iter().zip(resampled_places(expected, 1.0, chains)) {
        starts.resize(places.end, references[i * dim..][..dim].to_vec());
    }

    let steps = limits.num_samples / chains;
    let (burn_in, thin) = (
        LONGEST_BURN_IN.min(steps / 4),
        (limits.num_samples.saturating_mul(dim) / MOST_NUMBERS).max(1),
    );
    let options = ChainOptions {
        num_samples: (steps - burn_in).div_ceil(thin),
        burn_in: Some(burn_in),
        thin,
        ..limits
    };
    let moves: [Arc<dyn Proposal>; 2] =
        [Arc::new(CrankNicolsonProposal::tuned()), Arc::new(CrankNicolsonProposal::new(0.0)?)];
    let kernel = MHKernel::new(MixtureProposal::new(moves.into(), Some(&[4.0, 1.0]))?);
    let problem = InferenceProblem::new(log_likelihood, prior).pullback(map)?;
    MultiChainMCMC::new(&problem, &kernel, chains, options)?
        .run(&Start::AtReference(starts), monitor)
}

/// The log evidence and its error, from the chains and the candidates together.
pub fn evidence(
    chains: &MCMCResult,
    map: &MixtureMap,
    log_weights: &[f64],
) -> Result<Option<(f64, f64)>> {
    let mut at_draws = map.eval_potential(chains.xs())?;
    at_draws
        .iter_mut()
        .zip(chains.potentials())
        .for_each(|(weight, potential)| *weight -= potential);
    let ess = diagnose(&Draws::new(at_draws.clone(), chains.draws().chains(), 1)?)[0].ess();
    Ok(bridge_evidence(log_weights, &at_draws, ess.max(1.0)))
}
