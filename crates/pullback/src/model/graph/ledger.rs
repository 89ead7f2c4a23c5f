//! What a piece remembers of its calls: their number, their time and the last value.

use std::sync::Mutex;
use std::time::{Duration, Instant};

use crate::run::{Result, locked};

/// One of the functions that a piece can be given.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Call {
    /// f(x).
    Evaluate,
    /// Jᵀs.
    Gradient,
    /// J.
    Jacobian,
    /// Jv.
    ApplyJacobian,
    /// ∇²(sᵀf) v.
    ApplyHessian,
}

impl Call {
    /// Every kind.
    pub const ALL: [Self; 5] =
        [Self::Evaluate, Self::Gradient, Self::Jacobian, Self::ApplyJacobian, Self::ApplyHessian];

    /// The name of the method that makes this call.
    pub fn name(self) -> &'static str {
        ["evaluate", "gradient", "jacobian", "apply_jacobian", "apply_hessian"][self as usize]
    }
}

/// How often one of a piece's functions ran, and for how long.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Usage {
    /// Calls, with those made for differences and without those that the cache answered.
    pub calls: u64,
    /// Their wall time, summed over threads.
    pub time: Duration,
}

type Remembered = Option<(Vec<f64>, Vec<f64>)>;

#[derive(Default)]
pub(super) struct Ledger {
    usage: Mutex<[Usage; 5]>,
    /// A point and its value for each thread and kind of call, so that chains do not evict each other's.
    last: Mutex<Vec<Remembered>>,
}

impl Ledger {
    pub fn usage(&self, call: Call) -> Usage {
        locked(&self.usage)[call as usize]
    }

    pub fn record<T>(&self, call: Call, work: impl FnOnce() -> T) -> T {
        let start = Instant::now();
        let outcome = work();
        let usage = &mut locked(&self.usage)[call as usize];
        usage.calls += 1;
        usage.time += start.elapsed();
        outcome
    }

    /// The last value if `x` is the last point bit for bit, or else that of `work`.
    pub fn cached(
        &self,
        call: Call,
        x: &[f64],
        work: impl FnOnce() -> Result<Vec<f64>>,
    ) -> Result<Vec<f64>> {
        let thread = rayon::current_thread_index().map_or(0, |index| index + 1);
        let slot = thread * Call::ALL.len() + call as usize;
        if let Some(Some((point, value))) = locked(&self.last).get(slot)
            && point.iter().zip(x).all(|(old, new)| old.to_bits() == new.to_bits())
        {
            return Ok(value.clone());
        }
        let value = work()?;
        let mut last = locked(&self.last);
        if last.len() <= slot {
            last.resize(slot + 1, None);
        }
        last[slot] = Some((x.to_vec(), value.clone()));
        Ok(value)
    }
}
