//! Tunes a step size towards an acceptance rate.
//!
//! Robbins and Monro's iteration log s ← log s + (α − α*) / n^0.75, where n counts only the changes
//! of sign of α − α* (Kesten 1958). The gain so stays high until the right scale has been found.
//! The count starts again whenever the step has drifted tenfold, or the chain is seen to be still
//! climbing towards the target.

const STEP: usize = 0;
const SIGN_CHANGES: usize = 1;
const LAST_ERROR: usize = 2;
const ANCHOR: usize = 3;
/// How many numbers the iteration keeps.
pub(super) const LEN: usize = 4;
const DRIFT: f64 = 10.0;
const GAIN_DECAY: f64 = 0.75;
/// Keeps a step's square finite and positive, whatever the target.
const STEP_RANGE: f64 = 1e150;

/// At equilibrium the mean acceptance ratio is at most 1, so its logarithm passes this less than once
/// in 160,000 steps.
const CLIMBING_LOG_RATIO: f64 = 12.0;

/// What a step of burn-in says about its proposal.
#[derive(Debug, Clone, Copy, PartialEq)]
#[non_exhaustive]
pub struct Feedback {
    /// The probability that it was accepted.
    pub acceptance: f64,
    /// Whether its acceptance ratio was too large for a chain that has reached its target.
    pub is_climbing: bool,
}

impl Feedback {
    pub(super) fn new(acceptance: f64, log_ratio: f64) -> Self {
        Self { acceptance, is_climbing: log_ratio > CLIMBING_LOG_RATIO }
    }
}

/// The tuning numbers for a first step size.
pub(super) fn begin(step: f64) -> Vec<f64> {
    vec![step, 1.0, 0.0, step]
}

/// The present step size.
#[inline]
pub(super) fn step(tuning: &[f64]) -> f64 {
    tuning[STEP]
}

/// Begins again from `step`, with the gain that follows `trust` changes of sign; 1 is the full gain.
pub(super) fn restart(tuning: &mut [f64], step: f64, trust: f64) {
    tuning[..LEN].copy_from_slice(&[step, trust, 0.0, step]);
}

/// The best step of a random walk on N(0, I) (Gelman, Roberts and Gilks 1996).
pub(super) fn walk_scale(dim: usize) -> f64 {
    2.38 / (dim as f64).sqrt()
}

/// Its acceptance rate: 0.44 in one dimension, and 0.234 in many.
pub(super) fn walk_rate(dim: usize) -> f64 {
    0.234 + 0.206 / dim as f64
}

/// A step size that is fixed, or else tuned.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) struct StepSize(pub Option<f64>);

impl StepSize {
    /// The tuning numbers, of which a fixed step has none.
    pub fn begin(self, first: f64) -> Vec<f64> {
        if self.0.is_some() { Vec::new() } else { begin(first) }
    }

    #[inline]
    pub fn get(self, tuning: &[f64]) -> f64 {
        self.0.unwrap_or_else(|| step(tuning))
    }

    pub fn adapt(self, tuning: &mut [f64], feedback: Feedback, rate: f64) {
        if self.0.is_none() {
            adapt(tuning, feedback, rate, f64::INFINITY);
        }
    }
}

/// Learns from one step, aiming at the acceptance `rate`. The step size never exceeds `largest`.
pub(super) fn adapt(tuning: &mut [f64], feedback: Feedback, rate: f64, largest: f64) {
    let error = feedback.acceptance - rate;
    // On a slope half of all steps are accepted, however short, so only a high gain finds the way.
    if feedback.is_climbing {
        tuning[SIGN_CHANGES] = 1.0;
    } else if error * tuning[LAST_ERROR] < 0.0 {
        tuning[SIGN_CHANGES] += 1.0;
    }
    tuning[LAST_ERROR] = error;
    let step = tuning[STEP] * (error * tuning[SIGN_CHANGES].powf(-GAIN_DECAY)).exp();
    tuning[STEP] = step.clamp(STEP_RANGE.recip(), largest.min(STEP_RANGE));
    if !(DRIFT.recip()..DRIFT).contains(&(tuning[STEP] / tuning[ANCHOR])) {
        (tuning[ANCHOR], tuning[SIGN_CHANGES]) = (tuning[STEP], 1.0);
    }
}
