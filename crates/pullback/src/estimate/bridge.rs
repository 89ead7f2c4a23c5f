//! The evidence from draws of both a proposal and its target.

use crate::math::sums::log_add;

const MOST_ITERATIONS: usize = 1000;

/// log Z and its standard error, by the optimal bridge of Meng and Wong (1996), "Simulating ratios
/// of normalizing constants via a simple identity". Heavy weights do it no harm.
///
/// The log weights π/q are at independent draws from q, and at draws from π that are worth `ess`
/// independent ones. The error is that of Frühwirth-Schnatter (2004), "Estimating marginal
/// likelihoods for mixture and Markov switching models using bridge sampling techniques".
pub fn bridge_evidence(at_proposal: &[f64], at_target: &[f64], ess: f64) -> (f64, f64) {
    let count = at_proposal.len() as f64;
    // The probability that a point came from the target, and the moments of that or its opposite.
    let moments = |log_weights: &[f64], log_evidence: f64, sign: f64| {
        let odds = |weight: &f64| sign * (weight - log_evidence + (ess / count).ln());
        let chances = log_weights.iter().map(|weight| (-log_add(0.0, -odds(weight))).exp());
        let (sum, squares) = chances.fold((0.0, 0.0), |(a, b), p| (a + p, b + p * p));
        let size = log_weights.len() as f64;
        (sum / size, squares * size / (sum * sum) - 1.0)
    };
    let mut log_evidence = at_target.iter().sum::<f64>() / at_target.len() as f64;
    let mut variance = f64::INFINITY;
    for _ in 0..MOST_ITERATIONS {
        let (up, down) =
            (moments(at_proposal, log_evidence, 1.0), moments(at_target, log_evidence, -1.0));
        let step = (count * up.0 / (ess * down.0)).ln().clamp(-20.0, 20.0);
        (log_evidence, variance) = (log_evidence + step, up.1 / count + down.1 / ess);
        if step.abs() < 1e-4 {
            break;
        }
    }
    (log_evidence, variance.sqrt())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::run::{Purpose, fill_normal, stream};

    #[test]
    fn it_is_right_and_its_error_honest_where_weights_have_no_variance() {
        // q = N(0, 1) and π = e³ N(1, 2²).
        let log_weight = |x: f64| 3.0 - 0.125 * (x - 1.0).powi(2) - 2_f64.ln() + 0.5 * x * x;
        let score = |seed: u64| {
            let mut noise = [0.0; 1500];
            fill_normal(&mut stream(seed, Purpose::Draws, 0), &mut noise);
            let at_proposal: Vec<f64> = noise[..1000].iter().map(|&z| log_weight(z)).collect();
            let at_target: Vec<f64> =
                noise[1000..].iter().map(|z| log_weight(1.0 + 2.0 * z)).collect();
            let (found, error) = bridge_evidence(&at_proposal, &at_target, 500.0);
            (found - 3.0) / error
        };
        let mean_square = (0..200).map(|seed| score(seed).powi(2)).sum::<f64>() / 200.0;
        assert!((mean_square - 1.0).abs() < 4.0 * (2.0_f64 / 200.0).sqrt(), "{mean_square}");
    }
}
