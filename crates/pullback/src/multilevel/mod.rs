//! Estimates for an expensive model, from many draws of cheap ones and a few of the differences.
//!
//! ```
//! use pullback::mcmc::{MHKernel, MHProposal};
//! use pullback::multilevel::{Goal, Hierarchy, MultilevelMCMC, MultilevelOptions};
//! use pullback::{SamplingProblem, Silent};
//!
//! let models = [1.0, 1.5, 1.75].map(|mean| move |x: &[f64]| -0.5 * (x[0] - mean) * (x[0] - mean));
//! let problems = models.iter().map(|model| Ok(*SamplingProblem::new(model, 1)?));
//! let levels = Hierarchy::levels(problems.collect::<pullback::Result<_>>()?)?;
//! let costs = Some(vec![1.0, 10.0, 100.0]);
//! let options = MultilevelOptions { costs, seed: Some(1), ..Default::default() };
//! let sampler = MultilevelMCMC::new(&levels, &[MHKernel::new(MHProposal::tuned())], options)?;
//! let estimate = sampler.run(None, &Goal::tolerance(0.02), &Silent)?;
//! assert!((estimate.mean()[0] - 1.75).abs() < 0.08);
//! # Ok::<(), pullback::Error>(())
//! ```

mod allocation;
mod analysis;
mod chains;
mod coupling;
mod driver;
mod hierarchy;
mod level;
mod mcmc;
mod monte_carlo;
mod options;
mod record;
mod restriction;
mod result;
mod settling;
mod stored;
mod table;

pub use hierarchy::{Hierarchy, Restrict};
pub use mcmc::{MultiIndexMCMC, MultilevelMCMC};
pub use monte_carlo::{ForwardModel, MultiIndexMonteCarlo, MultilevelMonteCarlo};
pub use options::{Goal, MultilevelOptions};
pub use result::MultilevelResult;
pub use table::{Table, TermSummary};
