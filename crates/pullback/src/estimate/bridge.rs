//! The evidence from draws of both a proposal and its target.

use crate::math::sums::log_add;

/// The estimate needs the two sets of draws to overlap by this many points.
const LEAST_OVERLAP: f64 = 10.0;

/// log Z and its standard error, by the optimal bridge of Meng and Wong (1996), "Simulating ratios
/// of normalizing constants via a simple identity". Heavy weights do it no harm, but it is `None`
/// if the two laws hardly overlap.
///
/// The log weights π/q are at independent draws from q, and at draws from π that are worth `ess`
/// independent ones. The error is that of Frühwirth-Schnatter (2004), "Estimating marginal
/// likelihoods for mixture and Markov switching models using bridge sampling techniques".
pub fn bridge_evidence(at_proposal: &[f64], at_target: &[f64], ess: f64) -> Option<(f64, f64)> {
    let count = at_proposal.len() as f64;
    // The probability that a point came from the target, and the moments of that or its opposite.
    let moments = |log_weights: &[f64], log_evidence: f64, sign: f64| {
        let odds = |weight: &f64| sign * (weight - log_evidence + (ess / count).ln());
        let chances = log_weights.iter().map(|weight| (-log_add(0.0, -odds(weight))).exp());
        let (sum, squares) = chances.fold((0.0, 0.0), |(a, b), p| (a + p, b + p * p));
        let size = log_weights.len() as f64;
        (sum / size, squares * size / (sum * sum) - 1.0)
    };
    let finite = at_proposal.iter().chain(at_target).copied().filter(|weight| weight.is_finite());
    let (mut low, mut high) =
        (finite.clone().reduce(f64::min)? - 50.0, finite.reduce(f64::max)? + 50.0);
    // At the right value, each set has as many points that seem to come from the other.
    while high - low > 1e-6 + 1e-14 * high.abs().max(low.abs()) {
        let middle = 0.5 * (low + high);
        let (up, down) = (moments(at_proposal, middle, 1.0), moments(at_target, middle, -1.0));
        if count * up.0 > ess * down.0 { low = middle } else { high = middle }
    }
    let (up, down) = (moments(at_proposal, low, 1.0), moments(at_target, low, -1.0));
    (count * up.0 >= LEAST_OVERLAP).then(|| (low, (up.1 / count + down.1 / ess).max(0.0).sqrt()))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::run::{Purpose, fill_normal, stream};

    #[test]
    fn laws_that_do_not_overlap_give_no_estimate() {
        let spread = |centre: f64| (0..500).map(|i| centre + f64::from(i % 7)).collect::<Vec<_>>();
        assert_eq!(bridge_evidence(&spread(-40.0), &spread(20.0), 500.0), None);
    }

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
            let (found, error) = bridge_evidence(&at_proposal, &at_target, 500.0).unwrap();
            (found - 3.0) / error
        };
        let mean_square = (0..200).map(|seed| score(seed).powi(2)).sum::<f64>() / 200.0;
        assert!((mean_square - 1.0).abs() < 4.0 * (2.0_f64 / 200.0).sqrt(), "{mean_square}");
    }
}
