//! A client and a server for [UM-Bridge](https://github.com/UM-Bridge/umbridge) 1.0, the HTTP
//! protocol that puts a simulator and a sampler in separate processes.
//!
//! ```
//! use std::sync::Arc;
//! use pullback::distribution::{Gaussian, Law, Prior};
//! use pullback::model::{GaussianLikelihood, graph::Piece};
//! use pullback::{SampleOptions, Silent, sample};
//! use pullback_umbridge::{ClientOptions, Server, ServerOptions, UMBridgeModel};
//!
//! let simulator = Piece::new(&[2], &[2], |x| Ok(vec![x[0] + x[1], x[0] - x[1]]))?;
//! let options = ServerOptions { port: 0, concurrency: 4, ..Default::default() };
//! let server = Server::start(vec![("forward".into(), simulator)], &options)?;
//!
//! let options = ClientOptions { concurrency: 4, ..Default::default() };
//! let forward = UMBridgeModel::connect(&[server.url()], "forward", &options)?;
//! let observed = Gaussian::diagonal(&[1.0, 0.5], &[0.1, 0.1])?;
//! let likelihood = GaussianLikelihood::new(forward.piece(), observed);
//! let prior = Arc::new(Prior::new(vec![Law::normal(0.0, 1.0)?; 2])?);
//! let options = SampleOptions { ess: 400, seed: Some(1), ..Default::default() };
//! assert!(sample(&likelihood, prior, &options, &Silent)?.converged());
//! # Ok::<(), pullback::Error>(())
//! ```

mod client;
mod server;
mod wire;

pub use client::{ClientOptions, Load, Support, UMBridgeModel};
pub use server::{Server, ServerOptions, map_models};

use pullback::run::locked;
