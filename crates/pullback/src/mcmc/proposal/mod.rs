//! Proposals: where a chain might go next.

mod adaptive;
mod crank_nicolson;
mod heavy_tailed;
mod independence;
mod inf_mala;
mod inverse_gamma;
mod langevin;
mod mixture;
mod random_walk;

pub use adaptive::AMProposal;
pub use crank_nicolson::CrankNicolsonProposal;
pub use heavy_tailed::HeavyTailedProposal;
pub use independence::IndependenceProposal;
pub use inf_mala::InfMALAProposal;
pub use inverse_gamma::InverseGammaProposal;
pub use langevin::MALAProposal;
pub use mixture::MixtureProposal;
pub use random_walk::MHProposal;

use std::fmt::Debug;

use super::Feedback;
use crate::map::Map;
use crate::model::{Problem, Site};
use crate::run::{Error, Result, Stream};

/// A law q(· | position) for a chain's next candidate.
///
/// A proposal holds only its parameters. What it learns is in `tuning`, plain numbers that the
/// kernel keeps for each chain. A symmetric proposal needs [`propose`](Self::propose) alone, and
/// any other needs [`log_density`](Self::log_density) too. One that reads the gradient, or the
/// coordinates of other blocks, implements the two methods that end in `_at` in their place.
///
/// ```
/// use pullback::mcmc::{MHKernel, Proposal};
/// use pullback::run::{Result, Stream};
/// use rand::RngExt;
///
/// #[derive(Debug)]
/// struct Box(f64);
///
/// impl Proposal for Box {
///     fn propose(&self, _: &[f64], from: &[f64], to: &mut [f64], rng: &mut Stream) -> Result<()> {
///         to.iter_mut().zip(from).for_each(|(y, x)| *y = x + rng.random_range(-self.0..self.0));
///         Ok(())
///     }
/// }
/// let kernel = MHKernel::new(Box(0.5));
/// ```
pub trait Proposal: Debug + Send + Sync {
    /// Draws a candidate, using no randomness but `stream`.
    fn propose(
        &self,
        _tuning: &[f64],
        _position: &[f64],
        _candidate: &mut [f64],
        _stream: &mut Stream,
    ) -> Result<()> {
        Err(Error::invalid("proposal", "cannot propose from a position alone"))
    }

    /// log q(to | from). Terms that are symmetric in the two points may be left out, unless the
    /// proposal [ignores the state](Self::ignores_state) or [has a density](Features::has_density).
    fn log_density(&self, _tuning: &[f64], _from: &[f64], _to: &[f64]) -> Result<f64> {
        Ok(0.0)
    }

    /// What kernels call to draw a candidate.
    fn propose_at(
        &self,
        tuning: &[f64],
        from: Site,
        candidate: &mut [f64],
        stream: &mut Stream,
    ) -> Result<()> {
        self.propose(tuning, from.position(), candidate, stream)
    }

    /// What kernels call for log q(to | from).
    fn log_density_at(&self, tuning: &[f64], from: Site, to: &[f64]) -> Result<f64> {
        self.log_density(tuning, from.position(), to)
    }

    /// Hastings's correction log q(from | to) − log q(to | from). Override it only for speed.
    fn log_correction(&self, tuning: &[f64], from: Site, to: Site) -> Result<f64> {
        let back = self.log_density_at(tuning, to, from.position())?;
        Ok(back - self.log_density_at(tuning, from, to.position())?)
    }

    /// Begins a step, if there are tuning numbers. What it writes to them may depend on `stream`
    /// and on other blocks, but not on the position.
    fn prepare(&self, _tuning: &mut [f64], _from: Site, _stream: &mut Stream) -> Result<()> {
        Ok(())
    }

    /// Refuses a problem on which it cannot move `dim` coordinates.
    fn check(&self, _problem: &Problem, _dim: usize) -> Result<()> {
        Ok(())
    }

    /// Whether it works in reference coordinates, with its density taken with respect to N(0, I).
    /// The base measure then drops out of the acceptance ratio.
    fn uses_reference(&self) -> bool {
        false
    }

    /// Whether q depends on neither the position nor any tuning. Candidates are then evaluated
    /// ahead in large batches, and their weights estimate the evidence.
    fn ignores_state(&self) -> bool {
        false
    }

    /// Whether a candidate is a function of the state plus Gaussian noise whose covariance does not
    /// depend on the state, and it [has a density](Features::has_density). Two chains can then be
    /// coupled so that they meet.
    fn has_gaussian_noise(&self) -> bool {
        false
    }

    /// What else kernels need to know.
    fn features(&self) -> Features {
        Features::default()
    }

    /// A new chain's tuning numbers; none if there is nothing to tune.
    fn initial_tuning(&self, _dim: usize) -> Vec<f64> {
        Vec::new()
    }

    /// Whether it needs a burn-in to tune itself.
    fn needs_tuning(&self, dim: usize) -> bool {
        !self.initial_tuning(dim).is_empty()
    }

    /// Learns from a step of burn-in, given where it ended and how it went.
    fn adapt(&self, _tuning: &mut [f64], _position: &[f64], _feedback: Feedback) {}

    /// Learns from a step after burn-in, if it [keeps adapting](Features::keeps_adapting).
    fn keep_adapting(&self, _tuning: &mut [f64], _position: &[f64]) {}

    /// The doubts of any map that it draws from.
    fn warnings(&self) -> Vec<String> {
        Vec::new()
    }

    /// The step size to report, if it has one.
    fn step_size(&self, _tuning: &[f64]) -> Option<f64> {
        None
    }
}

/// Properties of a proposal. All are off by default, which is always safe.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Features {
    /// It reads [`Site::gradient`].
    pub uses_gradient: bool,
    /// Its log density leaves out nothing but a constant. Delayed rejection needs that.
    pub has_density: bool,
    /// Its displacement is symmetric about zero, and independent of the position.
    pub is_random_walk: bool,
    /// All chains share one set of tuning numbers.
    pub pools_chains: bool,
    /// It goes on adapting after burn-in, by ever smaller amounts.
    pub keeps_adapting: bool,
}

/// Refuses a map that does not have the `dim` variables that are moved.
fn check_size(name: &str, map: Option<&impl Map>, dim: usize) -> Result<()> {
    map.map_or(Ok(()), |map| check_count(name, map.dim(), dim))
}

pub(super) fn check_count(name: &str, count: usize, dim: usize) -> Result<()> {
    if count == dim {
        return Ok(());
    }
    Err(Error::invalid(name, format!("is for {count} variables, but the kernel moves {dim}")))
}
