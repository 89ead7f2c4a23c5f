//! The section `[method]`.

use std::sync::Arc;

use pullback::dirt::MixtureMap;
use pullback::distribution::Prior;
use pullback::mcmc::{
    AMProposal, ChainOptions, CrankNicolsonProposal, MHKernel, MultiChainMCMC, Start,
};
use pullback::store::Store;
use pullback::{InferenceProblem, Model, Monitor, OnError, Result, SampleOptions, sample_stored};

use super::section::{Entry, Section};

const CHAINS: usize = 4;
/// The most draws for each chain, if the run is to end by its effective size.
const MOST_DRAWS: usize = 250_000;

type MakeKernel = fn() -> MHKernel;

pub enum Method {
    Sample(SampleOptions),
    /// They move in the coordinates in which the prior is N(0, I).
    Chains {
        kernel: Box<MHKernel>,
        chains: usize,
        options: ChainOptions,
    },
}

impl Method {
    pub fn read(section: &Section, on_error: OnError) -> Result<Self> {
        let methods: [(&str, Option<MakeKernel>); 3] = [
            ("sample", None),
            ("adaptive-metropolis", Some(|| MHKernel::new(AMProposal::new().pooled()))),
            ("pcn", Some(|| MHKernel::new(CrankNicolsonProposal::tuned()))),
        ];
        let (ess, default) = (section.read("ess", Entry::count)?, SampleOptions::default());
        let seed = section.read("seed", Entry::whole)?;
        let max_evaluations = section.read("max_evaluations", Entry::count)?.map(|n| n as u64);
        // A time limit is the store's.
        let max_time = None;
        let Some(kernel) = section.get("name").map_or(Ok(None), |name| name.choice(&methods))?
        else {
            let reason = r#"goes only with the methods "adaptive-metropolis" and "pcn""#;
            section.refuse(&["chains", "num_samples", "burn_in", "thin"], reason)?;
            let ess = ess.unwrap_or(default.ess);
            return Ok(Self::Sample(SampleOptions {
                ess,
                max_evaluations,
                max_time,
                on_error,
                seed,
            }));
        };
        let num_samples = section.read("num_samples", Entry::count)?;
        let options = ChainOptions {
            num_samples: num_samples.unwrap_or(MOST_DRAWS),
            burn_in: section.read("burn_in", Entry::whole)?,
            thin: section.read("thin", Entry::count)?.unwrap_or(1),
            ess: ess.or(num_samples.is_none().then_some(default.ess)),
            seed,
            on_error,
            max_evaluations,
            max_time,
        };
        let chains = section.read("chains", Entry::count)?.unwrap_or(CHAINS);
        Ok(Self::Chains { kernel: Box::new(kernel()), chains, options })
    }

    /// Runs or resumes in `store`, and returns the map if the method builds one.
    pub fn run(
        &self,
        log_likelihood: &dyn Model,
        prior: &Arc<Prior>,
        store: &Store,
        monitor: &dyn Monitor,
    ) -> Result<Option<MixtureMap>> {
        match self {
            Self::Sample(options) => {
                Ok(Some(sample_stored(store, log_likelihood, prior.clone(), options, monitor)?.map))
            }
            Self::Chains { kernel, chains, options } => {
                let problem = InferenceProblem::new(log_likelihood, &**prior).pullback(&**prior)?;
                let sampler = MultiChainMCMC::new(&problem, &**kernel, *chains, *options)?;
                sampler.stream(store, &Start::Drawn, monitor)?;
                Ok(None)
            }
        }
    }
}
