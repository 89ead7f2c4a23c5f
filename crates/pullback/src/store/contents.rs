//! What a result puts in its store.

use std::borrow::Cow;

use serde::{Deserialize, Serialize};
use serde_bytes::ByteBuf;

use super::StoredRun;
use super::manifest::encode;
use crate::estimate::{Draws, Summary};
use crate::run::{Error, Result};

/// A result that a store can show, and perhaps give back.
pub trait Storable: Sized {
    /// What to keep of it.
    fn contents(&self) -> Result<Contents<'_>>;

    /// The result again. With `None`, a finished run is replayed from its journal, which costs
    /// time but no evaluation.
    fn restore(_run: &StoredRun) -> Result<Option<Self>> {
        Ok(None)
    }
}

/// The error of a run whose results are of type `T`.
pub trait Failure<T>: From<Error> {
    /// Why the run stopped.
    fn error(&self) -> &Error;

    /// The result until then, if there is one.
    fn partial(&self) -> Option<&T>;

    /// The failure of a run that had found `result`, but could not store it.
    fn after(error: Error, result: T) -> Self;
}

impl<T> Failure<T> for Error {
    fn error(&self) -> &Error {
        self
    }

    fn partial(&self) -> Option<&T> {
        None
    }

    fn after(error: Error, _: T) -> Self {
        error
    }
}

/// The parts of a result, as a store keeps them.
pub struct Contents<'a> {
    pub(super) tables: Vec<(&'static str, Cow<'a, Draws>)>,
    pub(super) account: Account,
}

/// All of a result but its draws.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Account {
    pub evaluations: u64,
    pub evidence: Option<(f64, f64)>,
    pub warnings: Vec<String>,
    pub judgement: Judgement,
    /// Values, each under a name for its type.
    pub values: Vec<(String, ByteBuf)>,
}

/// How to tell whether a run has converged.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub enum Judgement {
    /// There is nothing to judge yet.
    #[default]
    Pending,
    /// By the diagnostics of the first table, unless there are doubts already.
    Chains { doubts: Vec<String>, least_ess: f64 },
    /// The run has said.
    Given { summary: Option<Summary>, converged: bool },
}

impl<'a> Contents<'a> {
    /// A result with these counts and warnings, and no draws yet.
    pub fn new(evaluations: u64, warnings: Vec<String>) -> Self {
        Self {
            tables: Vec::new(),
            account: Account { evaluations, warnings, ..Account::default() },
        }
    }

    /// Adds a Zarr group. The first is the one that [`StoredRun::draws`] reads. ArviZ takes the
    /// group `posterior` for draws of equal weight, so weighted ones need another name.
    pub fn with_table(mut self, group: &'static str, draws: Cow<'a, Draws>) -> Self {
        self.tables.push((group, draws));
        self
    }

    /// Adds a value for [`StoredRun::value`], under a name for its type.
    pub fn with_value(mut self, kind: &str, value: &impl Serialize) -> Result<Self> {
        self.account.values.push((kind.into(), encode(value)?.into()));
        Ok(self)
    }

    /// Adds the logarithm of the evidence, and its standard error.
    pub fn with_evidence(mut self, evidence: Option<(f64, f64)>) -> Self {
        self.account.evidence = evidence;
        self
    }

    /// Adds the result's table of estimates, if it has one, and its verdict.
    pub fn with_verdict(self, summary: Option<Summary>, converged: bool) -> Self {
        self.judged(Judgement::Given { summary, converged })
    }

    pub(crate) fn judged(mut self, judgement: Judgement) -> Self {
        self.account.judgement = judgement;
        self
    }
}
