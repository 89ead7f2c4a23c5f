//! The mixing of the function-space samplers on Darcy's problem, as its dimension grows.
//!
//! Its arguments, which may be left out from the end, are the steps of each pCN chain, the steps of
//! burn-in, the number of runs and the dimensions. DILI takes a tenth of those steps.

use std::sync::Arc;

use pullback::estimate::{Draws, diagnose};
use pullback::field::{LowRankLaplace, Truncation};
use pullback::mcmc::{
    ChainOptions, CrankNicolsonProposal, DILIKernel, InfMALAProposal, Kernel, MHKernel,
    MultiChainMCMC, Start,
};
use pullback::{InferenceProblem, Result, Silent, with_threads};
use pullback_problems::Darcy;

const CHAINS: usize = 4;
const DRAWS: usize = 10_000;
const WATCHED: usize = 8;
/// Other chains start at draws from the prior.
const FROM_MODE: &str = "DILI from the mode";

/// What one run gives.
struct Mixing {
    /// The autocorrelation time of the log-likelihood, in steps.
    time: f64,
    /// Effective draws for each 1000 evaluations, of the log-likelihood and of the worst coefficient.
    yields: [f64; 2],
}

fn run(kernel: &Kernel, dim: usize, is_from_mode: bool, options: ChainOptions) -> Result<Mixing> {
    let darcy = Darcy::new(dim, (2 * dim).next_multiple_of(256))?;
    let prior = darcy.prior();
    // The potential less the first of these is minus the log-likelihood, up to a constant.
    let qoi = |x: &[f64]| [&[0.5 * x.iter().map(|x| x * x).sum::<f64>()], &x[..WATCHED]].concat();
    let problem = InferenceProblem::new(&darcy, &prior).with_qoi(&qoi);
    let mut sampler = MultiChainMCMC::new(&problem, kernel, CHAINS, options)?;
    sampler.keep_only_qoi()?;
    let (mut start, mut spent) = (Start::Drawn, 0);
    if is_from_mode {
        let prior = Arc::new(prior.clone());
        let fit = LowRankLaplace::fit(&darcy, prior, None, Truncation::default(), &Silent)?;
        (start, spent) = (Start::At(vec![fit.mode().to_vec()]), fit.evaluations());
    }
    let result = sampler.run(&start, &Silent)?;
    spent += result.evaluations();

    let mut series = result.xs().to_vec();
    series.iter_mut().step_by(1 + WATCHED).zip(result.potentials()).for_each(|(q, p)| *q -= p);
    let columns = diagnose(&Draws::new(series, CHAINS, 1 + WATCHED)?);
    let worst = columns[1..].iter().map(|column| column.iact).fold(0.0, f64::max);
    let draws = (CHAINS * options.num_samples) as f64;
    Ok(Mixing {
        time: columns[0].iact * options.thin as f64,
        yields: [columns[0].iact, worst].map(|time| 1e3 * draws / time / spent as f64),
    })
}

fn mean_and_error(values: impl Iterator<Item = f64>, digits: usize) -> String {
    let values: Vec<f64> = values.collect();
    let count = values.len() as f64;
    let mean = values.iter().sum::<f64>() / count;
    let variance = values.iter().map(|value| (value - mean).powi(2)).sum::<f64>() / (count - 1.0);
    format!("{mean:.digits$} ± {:.digits$}", (variance / count).sqrt())
}

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let given =
        std::env::args().skip(1).map(|word| word.parse()).collect::<Result<Vec<usize>, _>>();
    let given = given.map_err(|_| "the arguments are [STEPS [BURN_IN [RUNS [DIM ...]]]]")?;
    let argument = |at: usize, default| given.get(at).copied().unwrap_or(default);
    let (steps, burn_in, runs) = (argument(0, 100_000), argument(1, 10_000), argument(2, 8));
    let dims = given.get(3..).filter(|dims| !dims.is_empty()).unwrap_or(&[64, 256, 1024]);
    if dims.iter().any(|&dim| dim < WATCHED) {
        return Err(format!("each dimension must be at least {WATCHED}").into());
    }
    let samplers: [(&str, Kernel, usize); 5] = [
        ("pCN", MHKernel::new(CrankNicolsonProposal::tuned()).into(), 1),
        ("Infinite-dimensional MALA", MHKernel::new(InfMALAProposal::tuned()).into(), 1),
        ("DILI", DILIKernel::new().into(), 10),
        (FROM_MODE, DILIKernel::new().into(), 10),
        ("DILI without momentum", DILIKernel::new().without_momentum().into(), 10),
    ];
    println!(
        "| Sampler | Time of log L | Its ESS per 1000 evaluations | The worst coefficient's |"
    );
    println!("| --- | ---: | ---: | ---: |");
    for (name, kernel, saving) in &samplers {
        let thin = (steps / saving / DRAWS).max(1);
        let options = ChainOptions {
            thin,
            burn_in: Some(burn_in / saving),
            ..ChainOptions::new(steps / saving / thin)
        };
        // Each cell has a figure for each dimension.
        let mut cells = [const { Vec::new() }; 3];
        for &dim in dims {
            let once = |seed| {
                run(kernel, dim, *name == FROM_MODE, ChainOptions { seed: Some(seed), ..options })
            };
            let all: Result<Vec<Mixing>> =
                with_threads(Some(1), || (1..=runs as u64).map(once).collect())?;
            let all = all?;
            cells[0].push(mean_and_error(all.iter().map(|run| run.time), 1));
            cells[1].push(mean_and_error(all.iter().map(|run| run.yields[0]), 1));
            cells[2].push(mean_and_error(all.iter().map(|run| run.yields[1]), 2));
        }
        println!("| {name} | {} |", cells.map(|cell| cell.join(", ")).join(" | "));
    }
    Ok(())
}
