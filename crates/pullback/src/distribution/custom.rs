//! Laws that the user supplies.

use std::fmt::Debug;
use std::sync::Arc;

use super::family::Frame;
use super::shape::SMALLEST_TAIL;
use crate::run::{Error, Result};

/// A continuous law given by its own functions. Each works in place on a batch, and may fail.
///
/// Probabilities are *signed tails*: −P(X ≤ x) below the median, and P(X > x) above it.
/// The `Debug` form is the law's name in messages.
pub trait CustomLaw: Debug + Send + Sync {
    /// The ends of the support, which may be infinite.
    fn support(&self) -> (f64, f64);

    /// Replaces each signed tail by its point.
    fn quantiles(&self, values: &mut [f64]) -> Result<()>;

    /// Replaces each point by its signed tail.
    fn signed_tails(&self, values: &mut [f64]) -> Result<()>;

    /// Replaces each point by its normalised log density.
    fn log_densities(&self, values: &mut [f64]) -> Result<()>;
}

type Function = fn(&(dyn CustomLaw + 'static), &mut [f64]) -> Result<()>;

/// The probabilities at which a law is tried, from the centre outwards.
const PROBES: [f64; 12] =
    [0.25, 1e-2, 1e-4, 1e-6, 1e-9, 1e-12, 1e-15, 1e-30, 1e-60, 1e-120, 1e-200, SMALLEST_TAIL];

/// A user's law, and how far into each tail it works.
#[derive(Debug, Clone)]
pub(super) struct Custom {
    law: Arc<dyn CustomLaw>,
    /// For the lower and the upper side, the least usable tail and its point.
    pub reach: [(f64, f64); 2],
}

impl Custom {
    /// Many quantile functions form 1 − p, and so fail at some depth. This finds that depth.
    pub fn new(law: Arc<dyn CustomLaw>) -> Result<Self> {
        let (lower, upper) = law.support();
        let (least, greatest) = Frame { loc: 0.0, scale: 1.0, lower, upper }.interior();
        let probe = |signed_tail: f64| {
            let mut point = [signed_tail];
            law.quantiles(&mut point)?;
            let x = point[0].max(least).min(greatest);
            let mut log_density = [x];
            law.log_densities(&mut log_density)?;
            if point[0].is_finite() && log_density[0].is_finite() {
                return Ok((signed_tail.abs(), x));
            }
            let reason = format!("{law:?} has no finite quantile and density in its bulk");
            Err(Error::invalid("law", reason))
        };
        let reach = |sign: f64| {
            let mut last = probe(sign * PROBES[0]).map_err(fatal)?;
            for tail in &PROBES[1..] {
                match probe(sign * tail) {
                    Ok(next) if sign * (next.1 - last.1) >= 0.0 => last = next,
                    Err(error @ Error::Interrupted(_)) => return Err(error),
                    _ => break,
                }
            }
            Ok(last)
        };
        let reach = [reach(-1.0)?, reach(1.0)?];
        Ok(Self { law, reach })
    }

    /// Replaces each signed tail by its point, going no farther than the law works.
    pub fn quantiles(&self, values: &mut [f64]) -> Result<()> {
        for tail in values.iter_mut() {
            let (least, _) = self.reach[usize::from(tail.is_sign_positive())];
            *tail = tail.abs().max(least).copysign(*tail);
        }
        self.call(<dyn CustomLaw>::quantiles, values)?;
        self.refuse_nan("quantile", values)
    }

    /// Calls the law. Its failure is not the model's, so no failure policy may absorb it.
    pub fn call(&self, function: Function, values: &mut [f64]) -> Result<()> {
        function(&*self.law, values).map_err(fatal)
    }

    pub fn refuse_nan(&self, what: &str, values: &[f64]) -> Result<()> {
        if values.iter().any(|value| value.is_nan()) {
            return Err(Error::Failed(format!("the law {:?} gave NaN as a {what}", self.law)));
        }
        Ok(())
    }
}

fn fatal(error: Error) -> Error {
    match error {
        Error::Model { source, .. } => Error::Interrupted(source),
        error => error,
    }
}
