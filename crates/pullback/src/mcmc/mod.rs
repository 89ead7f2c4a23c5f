//! Markov chain Monte Carlo: proposals, kernels and the chain driver.
//!
//! ```
//! use pullback::mcmc::{ChainOptions, MHKernel, MHProposal, MultiChainMCMC, Start};
//! use pullback::{SampleEstimator, SamplingProblem, Silent};
//!
//! let log_density = |x: &[f64]| -0.5 * (x[0] - 3.0).powi(2);
//! let problem = SamplingProblem::new(&log_density, 1)?;
//! let kernel = MHKernel::new(MHProposal::tuned());
//! let options = ChainOptions { seed: Some(1), ..ChainOptions::new(5000) };
//! let result = MultiChainMCMC::new(&problem, &kernel, 4, options)?.run(&Start::Drawn, &Silent)?;
//! assert!((result.mean()[0] - 3.0).abs() < 4.0 * result.standard_error()[0]);
//! # Ok::<(), pullback::Error>(())
//! ```

mod driver;
mod keeper;
mod kernel;
mod options;
mod probe;
mod proposal;
mod recorder;
mod repeats;
mod report;
mod result;
mod run;
mod start;
mod stored;
mod tuning;

pub(crate) use driver::posed_for;
pub use driver::{MultiChainMCMC, SingleChainMCMC};
pub use kernel::*;
pub use options::{Callback, ChainOptions, Snapshot, StoppedBy};
pub(crate) use probe::probe_tails;
pub use proposal::*;
pub(crate) use repeats::{Candidates, Provenance};
pub use report::{KernelInfo, KernelReport, Ladder};
pub use result::{MCMCResult, Stopped};
pub use run::RunState;
pub use start::Start;
pub use tuning::Feedback;
