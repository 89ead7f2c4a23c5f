//! The jobs of `scripts/bench interfaces`, from Rust.

use std::sync::Arc;

use pullback::distribution::{Gaussian, Law, Prior};
use pullback::mcmc::{
    ChainOptions, CrankNicolsonProposal, Kernel, MHKernel, MultiChainMCMC, Start,
};
use pullback::model::GaussianLikelihood;
use pullback::{
    InferenceProblem, SampleOptions, Silent, Store, StoredRun, sample_stored, with_threads,
};

const DIM: usize = 4;
const CHAINS: usize = 4;

type Outcome = Result<(), Box<dyn std::error::Error>>;

fn run(arguments: &[&str]) -> Outcome {
    let (standard, seed) = (Law::normal(0.0, 1.0)?, Some(1));
    let prior = Arc::new(Prior::named((0..DIM).map(|at| (format!("p{at}"), standard.clone())))?);
    let data: Vec<f64> = (0..DIM).map(|at| (at as f64).sin()).collect();
    let likelihood =
        GaussianLikelihood::new(|x: &[f64]| x.to_vec(), Gaussian::diagonal(&data, &[1.0; DIM])?);
    match *arguments {
        ["start"] => {}
        ["sample", path] => {
            let options = SampleOptions { seed, ..Default::default() };
            sample_stored(&Store::new(path), &likelihood, prior, &options, &Silent)?;
        }
        ["chains", path, steps] => {
            let problem = InferenceProblem::new(&likelihood, &*prior).pullback(&*prior)?;
            let kernel = Kernel::from(MHKernel::new(CrankNicolsonProposal::tuned()));
            let options = ChainOptions { seed, ..ChainOptions::new(steps.parse()?) };
            let sampler = MultiChainMCMC::new(&problem, &kernel, CHAINS, options)?;
            sampler.stream(&Store::new(path), &Start::Drawn, &Silent)?;
        }
        ["summary", path] => println!("{}", StoredRun::load(path)?.summary(&Silent)?),
        _ => return Err("give start, sample STORE, chains STORE STEPS or summary STORE".into()),
    }
    Ok(())
}

fn main() -> Outcome {
    let arguments: Vec<String> = std::env::args().skip(1).collect();
    with_threads(Some(1), || run(&Vec::from_iter(arguments.iter().map(String::as_str))))?
}
