//! Fits the Lotka-Volterra equations to the Hudson's Bay Company's counts of hare and lynx pelts.
//!
//! The model and the priors are those of Bob Carpenter's Stan case study.

use std::sync::Arc;

use pullback::distribution::{Law, Prior};
use pullback::{DirtOptions, PcnOptions, Progress, Result, SampleOptions, run_irt_pcn, sample};

/// Thousands of pelts in each year from 1900 to 1920.
const HARES: [f64; 21] = [
    30.0, 47.2, 70.2, 77.4, 36.3, 20.6, 18.1, 21.4, 22.0, 25.4, 27.1, 40.3, 57.0, 76.6, 52.3, 19.5,
    11.2, 7.6, 14.6, 16.2, 24.7,
];
const LYNXES: [f64; 21] = [
    4.0, 6.1, 9.8, 35.2, 59.4, 41.7, 19.0, 13.0, 8.3, 9.1, 7.4, 8.0, 12.3, 19.5, 45.7, 51.1, 29.7,
    15.8, 9.7, 10.1, 8.6,
];
const STEPS_A_YEAR: usize = 10;

/// The counts are log-normal about the solution of u' = (α − βv)u and v' = (δu − γ)v.
fn log_likelihood(x: &[f64]) -> f64 {
    let &[alpha, beta, gamma, delta, u0, v0, sigma_hare, sigma_lynx] = x else { unreachable!() };
    let rate = |[u, v]: [f64; 2]| [(alpha - beta * v) * u, (delta * u - gamma) * v];
    let misfit = |count: f64, predicted: f64, sigma: f64| {
        0.5 * ((count / predicted).ln() / sigma).powi(2) + sigma.ln()
    };
    let (mut state, mut sum) = ([u0, v0], 0.0);
    for (hares, lynxes) in HARES.into_iter().zip(LYNXES) {
        sum -= misfit(hares, state[0], sigma_hare) + misfit(lynxes, state[1], sigma_lynx);
        for _ in 0..STEPS_A_YEAR {
            state = runge_kutta(rate, state, 1.0 / STEPS_A_YEAR as f64);
        }
    }
    // Far out in the prior the solver overflows.
    if sum.is_nan() { f64::NEG_INFINITY } else { sum }
}

fn runge_kutta(rate: impl Fn([f64; 2]) -> [f64; 2], state: [f64; 2], step: f64) -> [f64; 2] {
    let ahead = |slope: [f64; 2], time: f64| [0, 1].map(|i| state[i] + time * slope[i]);
    let a = rate(state);
    let b = rate(ahead(a, 0.5 * step));
    let c = rate(ahead(b, 0.5 * step));
    let d = rate(ahead(c, step));
    ahead([0, 1].map(|i| a[i] + 2.0 * (b[i] + c[i]) + d[i]), step / 6.0)
}

fn main() -> Result<()> {
    let rate = Law::truncated_normal(1.0, 0.5, 0.0, f64::INFINITY)?;
    let coupling = Law::truncated_normal(0.05, 0.05, 0.0, f64::INFINITY)?;
    let (start, noise) = (Law::log_normal(10_f64.ln(), 1.0)?, Law::log_normal(-1.0, 1.0)?);
    let names = ["alpha", "beta", "gamma", "delta", "u0", "v0", "sigma_hare", "sigma_lynx"];
    let laws = [&rate, &coupling, &rate, &coupling, &start, &start, &noise, &noise];
    let prior = Arc::new(Prior::named(names.into_iter().zip(laws.map(Law::clone)))?);
    let (seed, progress) = (Some(1), |progress: &Progress| eprintln!("{progress}"));

    let options = SampleOptions { ess: 10_000, seed, ..Default::default() };
    let result = sample(&log_likelihood, prior.clone(), &options, &progress)?;
    println!("sample, in {} evaluations:\n{}\n", result.evaluations(), result.summary());

    // The same by hand: one triangular map, and a chain through it.
    let dirt = result.map.to_dirt(&DirtOptions { seed, ..Default::default() }, &progress)?;
    let potential = |x: &[f64]| -prior.log_density(x) - log_likelihood(x);
    let options = PcnOptions { seed, ..Default::default() };
    let chain = run_irt_pcn(&potential, &dirt, 20_000, &options, &progress)?;
    println!("run_irt_pcn, with acceptance {:.2}:\n{}", chain.acceptance_rate(), chain.summary());
    Ok(())
}
