//! How a map was built, and how good it is.

use std::fmt;

use serde::{Deserialize, Serialize};

use super::Ratio;

/// Why a build ended.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub enum Stop {
    /// The map is within the tolerance of the target.
    Tolerance,
    /// Every given beta has its layer.
    Betas,
    /// Another layer no longer brought the map much closer.
    NoProgress,
    /// Another layer would cost more evaluations than it could save. A given tolerance rules this out.
    Cost,
    /// The cap on layers was reached.
    MaxLayers,
    /// The cap on evaluations was reached.
    MaxEvaluations,
}

impl fmt::Display for Stop {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Tolerance => "the tolerance was met",
            Self::Betas => "every given beta has its layer",
            Self::NoProgress => "more layers no longer helped",
            Self::Cost => "another layer would cost more evaluations than it saves",
            Self::MaxLayers => "max_layers was reached",
            Self::MaxEvaluations => "max_evaluations was reached",
        })
    }
}

/// What a layer is.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub enum LayerKind {
    /// A shift and a lower triangular matrix.
    Affine,
    /// Conditional laws whose parameters are sparse polynomials, fitted by regression.
    Polynomial,
    /// A squared tensor train, fitted to this ratio.
    Train(Ratio),
}

impl fmt::Display for LayerKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Affine => "affine",
            Self::Polynomial => "polynomial",
            Self::Train(Ratio::Exact) => "train, exact ratio",
            Self::Train(Ratio::Approximate) => "train, approximate ratio",
        })
    }
}

/// One layer of a map.
#[derive(Debug, Clone, PartialEq)]
#[non_exhaustive]
pub struct LayerReport {
    /// What the layer is.
    pub kind: LayerKind,
    /// The inverse temperature that it aims at.
    pub beta: f64,
    /// The d − 1 ranks of a train; empty for other layers.
    pub ranks: Vec<usize>,
    /// The model evaluations since the layer before.
    pub evaluations: u64,
    /// The estimated Hellinger distance, from 0 to 1, between the map so far and the target at `beta`.
    pub hellinger: f64,
}

/// How a map was built. Its `Display` is a table with a row for each layer.
#[derive(Debug, Clone, PartialEq)]
#[non_exhaustive]
pub struct BuildReport {
    /// The layers, from the prior inwards.
    pub layers: Vec<LayerReport>,
    /// Why the build ended.
    pub stop: Stop,
    /// Whether the bridge reached the target, beta = 1.
    pub finished: bool,
    /// The estimated Hellinger distance between the map and the target.
    pub hellinger: f64,
    /// A rough estimate of log ∫ exp(−potential), from the last few hundred evaluations.
    pub log_evidence: f64,
    /// The modes that the search found.
    pub modes: usize,
    /// The number of directions that the map acts on, if it was built in a subspace.
    pub informed_dim: Option<usize>,
    /// Every point given to the model.
    pub evaluations: u64,
    /// The seed that repeats the build.
    pub seed: u64,
    /// What the user should know, and what to do about it.
    pub warnings: Vec<String>,
}

impl fmt::Display for BuildReport {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "layer  {:<24}  {:>8}  max rank  evaluations  Hellinger", "kind", "beta")?;
        for (number, LayerReport { kind, beta, ranks, evaluations, hellinger }) in
            (1..).zip(&self.layers)
        {
            let rank = ranks.iter().max().map_or("-".into(), usize::to_string);
            writeln!(
                f,
                "{number:>5}  {kind:<24}  {beta:>8.2e}  {rank:>8}  {evaluations:>11}  {hellinger:>9.3}"
            )?;
        }
        if let Some(dim) = self.informed_dim {
            writeln!(f, "The layers act on a subspace of dimension {dim}.")?;
        }
        write!(
            f,
            "Stopped after {} evaluations at Hellinger distance {:.3}: {}.",
            self.evaluations, self.hellinger, self.stop
        )?;
        self.warnings.iter().try_for_each(|warning| write!(f, "\nWarning: {warning}."))
    }
}
