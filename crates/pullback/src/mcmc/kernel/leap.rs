//! The Crank–Nicolson Langevin proposal as one leapfrog step, in the metric I + H.

use crate::field::Eigenpairs;
use crate::math::sums::sum_over;
use crate::model::Site;

/// With S = (I + H)^−½ and a momentum p, it is q = p + κ S ∇log π(r), r′ = r + β S q and
/// p′ = q + κ S ∇log π(r′), where κ = (1 − ρ) / β.
///
/// If the target is a Gaussian with precision I + H, that is a rotation, and is always accepted.
#[derive(Debug, Clone, Copy)]
pub(super) struct Leap {
    pub beta: f64,
    kappa: f64,
}

impl Leap {
    /// The step of size h = `root`².
    pub fn new(root: f64) -> Self {
        Self { beta: 4.0 * root / (4.0 + root * root), kappa: 0.5 * root }
    }

    /// Turns p into q, and writes r′.
    pub fn begin(self, hessian: &Eigenpairs, from: Site, momentum: &mut [f64], to: &mut [f64]) {
        self.kick(hessian, from, momentum);
        to.copy_from_slice(from.position());
        hessian.add_shrunk(to, self.beta, momentum);
    }

    /// Turns q into p′.
    pub fn kick(self, hessian: &Eigenpairs, at: Site, momentum: &mut [f64]) {
        hessian.add_shrunk(momentum, self.kappa, at.gradient());
    }
}

/// The rise of log π(r) − |p|² / 2.
pub(super) fn log_ratio(from: Site, to: Site, before: &[f64], after: &[f64]) -> f64 {
    // The squares grow with the dimension, so they cancel coordinate by coordinate.
    let rows = [from.position(), to.position(), before, after];
    let fall = sum_over(rows, |[x, y, p, q]| (x - y) * (x + y) + (p - q) * (p + q));
    to.densities().log_likelihood - from.densities().log_likelihood + 0.5 * fall
}
