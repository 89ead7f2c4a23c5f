//! Effective draws a second of pullback's NUTS and of nuts-rs, each with its default tuning.
//!
//! `cargo run --release --manifest-path benches/peer_nuts/Cargo.toml`

mod targets;

use std::cell::Cell;
use std::collections::HashMap;
use std::error::Error;

use cpu_time::ThreadTime;
use nuts_rs::{Chain, CpuLogpFunc, CpuMath, CpuMathError, DiagNutsSettings, HasDims, Settings};
use pullback::estimate::{Draws, diagnose};
use pullback::mcmc::{ChainOptions, NUTSKernel, SingleChainMCMC, Start};
use pullback::run::{Purpose, fill_normal, stream};
use pullback::{SamplingProblem, Silent, WithGradient};

use targets::Target;

const CHAINS: u64 = 16;
const BURN_IN: usize = 1000;
const DRAWS: usize = 2000;
/// Each chain is repeated, with its seed, and its shortest processor time counts.
const REPEATS: usize = 3;

type Result<T> = std::result::Result<T, Box<dyn Error>>;

/// One chain's draws and its evaluations.
type Sampler = fn(&Target, &[f64], u64) -> Result<(Vec<f64>, u64)>;

fn ours(target: &Target, start: &[f64], seed: u64) -> Result<(Vec<f64>, u64)> {
    let (model, kernel) = (WithGradient(&target.log_density), NUTSKernel::new());
    let problem = SamplingProblem::new(&model, target.dim)?;
    let options =
        ChainOptions { burn_in: Some(BURN_IN), seed: Some(seed), ..ChainOptions::new(DRAWS) };
    let sampler = SingleChainMCMC::new(&problem, &kernel, options)?;
    let result = sampler.run(&Start::At(vec![start.to_vec()]), &Silent)?;
    Ok((result.xs().to_vec(), result.evaluations()))
}

fn theirs(target: &Target, start: &[f64], seed: u64) -> Result<(Vec<f64>, u64)> {
    let (num_tune, num_draws, evaluations) = (BURN_IN as u64, DRAWS as u64, Cell::new(0));
    let settings = DiagNutsSettings { num_tune, num_draws, ..DiagNutsSettings::default() };
    let math = CpuMath::new(Counted { target, evaluations: &evaluations });
    let mut chain = settings.new_chain(0, math, &mut stream(seed, Purpose::Proposal, 0))?;
    chain.set_position(start)?;
    let mut draws = Vec::with_capacity(DRAWS * target.dim);
    for step in 0..BURN_IN + DRAWS {
        let (draw, _) = chain.draw()?;
        if step >= BURN_IN {
            draws.extend_from_slice(&draw);
        }
    }
    Ok((draws, evaluations.get()))
}

struct Counted<'a> {
    target: &'a Target,
    evaluations: &'a Cell<u64>,
}

#[derive(Debug, thiserror::Error)]
enum Never {}

impl nuts_rs::LogpError for Never {
    fn is_recoverable(&self) -> bool {
        false
    }
}

impl HasDims for Counted<'_> {
    fn dim_sizes(&self) -> HashMap<String, u64> {
        HashMap::from([("unconstrained_parameter".into(), self.target.dim as u64)])
    }
}

impl CpuLogpFunc for Counted<'_> {
    type LogpError = Never;
    type FlowParameters = ();
    type ExpandedVector = Vec<f64>;

    fn dim(&self) -> usize {
        self.target.dim
    }

    fn logp(&mut self, x: &[f64], gradient: &mut [f64]) -> std::result::Result<f64, Never> {
        self.evaluations.update(|count| count + 1);
        Ok((self.target.log_density)(x, gradient))
    }

    fn expand_vector<R: rand::Rng + ?Sized>(
        &mut self,
        _: &mut R,
        x: &[f64],
    ) -> std::result::Result<Vec<f64>, CpuMathError> {
        Ok(x.to_vec())
    }
}

#[derive(Default)]
struct Totals {
    draws: Vec<f64>,
    seconds: f64,
    evaluations: u64,
}

impl Totals {
    /// The least bulk or tail effective sample size, for each second and each 1000 evaluations.
    fn efficiency(self, dim: usize) -> Result<[f64; 2]> {
        let columns = diagnose(&Draws::new(self.draws, CHAINS as usize, dim)?);
        let ess = columns.iter().map(|column| column.ess()).fold(f64::INFINITY, f64::min);
        Ok([ess / self.seconds, 1e3 * ess / self.evaluations as f64])
    }
}

fn compare(target: &Target) -> Result<[[f64; 2]; 2]> {
    let (mut totals, mut start) = ([Totals::default(), Totals::default()], vec![0.0; target.dim]);
    for seed in 0..CHAINS {
        fill_normal(&mut stream(seed, Purpose::Start, 0), &mut start);
        for (sampler, totals) in [theirs as Sampler, ours].into_iter().zip(&mut totals) {
            let (mut seconds, mut chain) = (f64::INFINITY, Default::default());
            for _ in 0..REPEATS {
                let began = ThreadTime::now();
                chain = sampler(target, &start, seed)?;
                seconds = seconds.min(began.elapsed().as_secs_f64());
            }
            totals.draws.extend(chain.0);
            totals.evaluations += chain.1;
            totals.seconds += seconds;
        }
    }
    let [theirs, ours] = totals.map(|totals| totals.efficiency(target.dim));
    Ok([theirs?, ours?])
}

fn main() -> Result<()> {
    println!("| Target | d | ESS/s, nuts-rs | ESS/s, pullback | Ratio | ESS per 1000 gradients |");
    println!("| --- | ---: | ---: | ---: | ---: | ---: |");
    for target in targets::all() {
        let [[theirs, their_yield], [ours, our_yield]] = compare(&target)?;
        println!(
            "| {} | {} | {theirs:.0} | {ours:.0} | {:.2}x | {their_yield:.1}, {our_yield:.1} |",
            target.name,
            target.dim,
            ours / theirs
        );
    }
    Ok(())
}
