//! Cheap approximations: the modes of a target, their Laplace fits, and tensor trains of a function.

pub(crate) mod blob;
mod ftt;
mod laplace;
mod newton;
mod search;
mod starts;
mod surrogate;

pub use ftt::{Ftt, FttOptions, FttReport};
pub use laplace::Mode;
pub(crate) use newton::{Landscape, Shape};
pub(crate) use search::LARGEST_DIM;
pub use search::{ModeSearch, find_modes};
pub(crate) use surrogate::Polynomial;
pub use surrogate::Surrogate;

use crate::run::Result;

/// An unnormalised log density that writes one value, finite or −∞, for each point of a batch.
pub type LogDensity<'a> = dyn FnMut(&[f64], &mut [f64]) -> Result<()> + 'a;

/// The values at `points`. An empty batch makes no call, and whatever is not finite becomes −∞.
fn evaluate(log_density: &mut LogDensity, dim: usize, points: &[f64]) -> Result<Vec<f64>> {
    let mut values = vec![0.0; points.len() / dim];
    if !values.is_empty() {
        log_density(points, &mut values)?;
    }
    values.iter_mut().filter(|v| !v.is_finite()).for_each(|v| *v = f64::NEG_INFINITY);
    Ok(values)
}
