//! What a kernel carries between steps is plain data, and belongs to its chains.

use std::sync::Arc;

use proptest::prelude::*;
use pullback::distribution::{Law, Prior};
use pullback::mcmc::{
    AMProposal, ChainOptions, CoarseModel, CrankNicolsonProposal, DAKernel, DILIKernel, DRKernel,
    GMHKernel, GibbsKernel, HMCKernel, Kernel, MALAProposal, MHKernel, MHProposal, MixtureProposal,
    MultiChainMCMC, NUTSKernel, ParallelTempering, SMMALAKernel, Start,
};
use pullback::{InferenceProblem, Silent, with_threads};

use crate::seeded;

pub fn kernels() -> Vec<Kernel> {
    let mixture = [Arc::new(AMProposal::new()) as _, Arc::new(MALAProposal::tuned()) as _];
    let simple: Vec<Kernel> = vec![
        MHKernel::new(MixtureProposal::new(mixture.into(), None).unwrap()).into(),
        MHKernel::new(CrankNicolsonProposal::new(0.0).unwrap()).into(),
        DRKernel::shrinking(Arc::new(AMProposal::new()), 3, 0.5).unwrap().into(),
        GMHKernel::new(Arc::new(MHProposal::tuned()), 5, 5).unwrap().into(),
        HMCKernel::new(3).unwrap().into(),
        NUTSKernel::new().into(),
    ];
    let blocks = simple.iter().enumerate().map(|(at, kernel)| (vec![at % 2], kernel.clone()));
    let sweep = Kernel::from(GibbsKernel::new(blocks.collect()).unwrap());
    let tempered = ParallelTempering::new(sweep.clone(), 3).unwrap().into();
    let coarse = CoarseModel::new(|x: &[f64]| -0.8 * (x[0] - x[1]).powi(2));
    let delayed = DAKernel::new(simple[0].clone(), vec![coarse; 2]).unwrap().with_subchains(&[2]);
    let imitating = DAKernel::with_surrogate(simple[2].clone()).unwrap().into();
    let own = vec![sweep, SMMALAKernel::new().into(), delayed.unwrap().into()];
    [simple, own, vec![imitating, DILIKernel::new().into(), tempered]].concat()
}

pub fn log_likelihood(x: &[f64]) -> f64 {
    if x[0] > 1.5 { f64::NEG_INFINITY } else { -(x[0] - x[1]).powi(2) }
}

pub fn prior() -> Prior {
    Prior::new([Law::normal(0.0, 1.0).unwrap(), Law::exponential(1.0).unwrap()]).unwrap()
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 12,
        rng_seed: proptest::test_runner::RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn a_saved_state_continues_bit_for_bit(cut in 1..40usize, thin in 1..4usize, seed: u64) {
        let prior = prior();
        let problem = InferenceProblem::new(&log_likelihood, &prior);
        let options = ChainOptions { burn_in: Some(50), thin, seed: Some(seed), ..seeded(40) };
        for kernel in kernels() {
            let sampler = MultiChainMCMC::new(&problem, &kernel, 3, options).unwrap();
            let whole = sampler.run(&Start::Drawn, &Silent).unwrap();
            let mut state = sampler.begin(&Start::Drawn, &Silent).unwrap();
            let first = sampler.advance(&mut state, None, cut, &Silent).unwrap();
            let mut state = rmp_serde::from_slice(&rmp_serde::to_vec(&state).unwrap()).unwrap();
            let go_on = || sampler.advance(&mut state, Some(&first), 40 - cut, &Silent).unwrap();
            let both = with_threads(Some(4), go_on).unwrap();
            prop_assert_eq!(both.xs(), whole.xs());
            prop_assert_eq!(both.evaluations(), whole.evaluations());
            prop_assert_eq!(both.log_evidence(), whole.log_evidence());
        }
    }
}

#[test]
fn a_chain_learns_nothing_from_its_neighbours() {
    let prior = prior();
    let problem = InferenceProblem::new(&log_likelihood, &prior);
    let options = ChainOptions { burn_in: Some(100), ..seeded(20) };
    // The chains of the last three share a surrogate, a subspace or a ladder.
    for kernel in kernels().split_last_chunk::<3>().unwrap().0 {
        let [one, three] = [1, 3].map(|chains| {
            let sampler = MultiChainMCMC::new(&problem, kernel, chains, options).unwrap();
            sampler.run(&Start::Drawn, &Silent).unwrap()
        });
        assert!(three.xs().starts_with(one.xs()), "{kernel:?}");
    }
}
