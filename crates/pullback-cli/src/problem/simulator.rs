//! The section `[model]`: a program, or a model on UM-Bridge servers.

use std::path::Path;
use std::sync::Arc;

use pullback::model::graph::Piece;
use pullback::run::Overlap;
use pullback::{Error, Result};
use pullback_umbridge::{ClientOptions, UMBridgeModel};

use super::section::{Entry, Section};
use crate::program::{CommandLine, Program};
use crate::signals;
use crate::text::{counted, quoted};

pub enum Simulator {
    Program(Program),
    Server { urls: Vec<String>, name: String, options: ClientOptions },
}

impl Simulator {
    pub fn read(section: &Section, names: &[&str], folder: &Path) -> Result<Self> {
        let concurrency = section.read("concurrency", Entry::count)?.unwrap_or(1);
        let timeout = section.read("timeout", Entry::seconds)?;
        let retries = section.read("retries", Entry::whole)?.unwrap_or(0);
        let interrupt: Option<pullback::run::Interrupt> = Some(Arc::new(signals::check));
        let (kind, entry) = section.one_of(&["command", "url"])?;
        if kind == "url" {
            section.refuse(&["scratch"], "goes only with a command")?;
            let default = ClientOptions::default();
            let options = ClientOptions {
                config: section.read("config", Entry::object)?.unwrap_or_default(),
                reconnect: section.read("reconnect", Entry::seconds)?.unwrap_or(default.reconnect),
                concurrency,
                timeout,
                retries,
                interrupt,
                ..default
            };
            let name = section.read("name", Entry::text)?.unwrap_or("forward").into();
            return Ok(Self::Server { urls: entry.each(Entry::word)?, name, options });
        }
        section.refuse(&["name", "config", "reconnect"], "goes only with a url")?;
        let words = entry.each(Entry::word)?;
        if !entry.is_list() && words[0].contains(' ') {
            let list: Vec<&str> = words[0].split_whitespace().collect();
            return Err(entry.error(format!("runs without a shell, so write it as {list:?}")));
        }
        Ok(Self::Program(Program {
            line: CommandLine::new(&words, names, folder).map_err(|why| entry.error(why))?,
            scratch: section.read("scratch", Entry::flag)?.unwrap_or(false),
            overlap: Overlap::new(concurrency, interrupt)?,
            timeout,
            retries,
        }))
    }

    /// The evaluations that may run at once.
    pub fn concurrency(&self) -> usize {
        match self {
            Self::Program(program) => program.overlap.calls(),
            Self::Server { urls, options, .. } => urls.len() * options.concurrency,
        }
    }

    /// The simulator as a function of `dim` parameters, from which `wanted` numbers are needed.
    /// `need` says why, as a clause.
    pub fn open(&self, dim: usize, (wanted, need): (usize, String)) -> Result<Piece> {
        let (urls, name, options) = match self {
            Self::Program(program) => return program.clone().into_piece(dim, wanted, need),
            Self::Server { urls, name, options } => (urls, name, options),
        };
        let model = UMBridgeModel::connect(urls, name, options)?;
        let mismatch = if model.dim() != dim {
            format!("takes {}, but [parameters] has {dim}", counted(model.dim(), "number"))
        } else if model.output_dim() != wanted {
            format!("gives {}, but {need}", counted(model.output_dim(), "number"))
        } else {
            return Ok(model.piece());
        };
        Err(Error::Failed(format!("{self} {mismatch}")))
    }
}

impl std::fmt::Display for Simulator {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::Program(program) => write!(f, "the program {}", program.line),
            Self::Server { urls, name, .. } => {
                write!(f, "the model {} at {}", quoted(name), urls.join(", "))
            }
        }
    }
}
