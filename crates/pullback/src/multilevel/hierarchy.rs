//! Models at several resolutions, and the terms of their telescoping sum.

use super::restriction::Restriction;
use crate::run::{Error, Result};

/// A term then has up to 256 corners.
const MAX_AXES: usize = 8;

/// Gives the parameters of the level with some index, from those of a finer one. It must be linear.
pub type Restrict<'a> = dyn Fn(&[f64], &[usize]) -> Result<Vec<f64>> + 'a;

/// Levels under a downward-closed set of indices, in lexicographic order.
///
/// The estimate is Σ_α Σ_S (−1)^|S| E Q(α − e_S), where S runs over the subsets of the axes on which
/// α is positive (Haji-Ali, Nobile and Tempone 2016). On a list or a grid that is the mean of Q on the
/// last level.
pub struct Hierarchy<'a, T> {
    indices: Vec<Vec<usize>>,
    levels: Vec<T>,
    restrict: Option<&'a Restrict<'a>>,
}

/// One of the levels that a term is a signed sum of.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) struct Corner {
    pub level: usize,
    pub sign: f64,
}

impl<'a, T> Hierarchy<'a, T> {
    /// A list of levels, from the coarsest to the finest.
    pub fn levels(levels: Vec<T>) -> Result<Self> {
        Self::grid(&[levels.len()], levels)
    }

    /// A full grid of the given shape, with the last axis changing fastest.
    pub fn grid(shape: &[usize], levels: Vec<T>) -> Result<Self> {
        if shape.iter().try_fold(1usize, |all, &side| all.checked_mul(side)) != Some(levels.len()) {
            let reason =
                format!("are {}, which do not fill a grid of shape {shape:?}", levels.len());
            return Err(Error::invalid("levels", reason));
        }
        let index = |place: usize| -> Vec<usize> {
            let stride = |axis: usize| shape[axis + 1..].iter().product::<usize>();
            (0..shape.len()).map(|axis| place / stride(axis) % shape[axis]).collect()
        };
        Self::indexed(
            levels.into_iter().enumerate().map(|(at, level)| (index(at), level)).collect(),
        )
    }

    /// Levels under any indices, so long as each one's coarser neighbours are there too.
    pub fn indexed(mut levels: Vec<(Vec<usize>, T)>) -> Result<Self> {
        levels.sort_by(|a, b| a.0.cmp(&b.0));
        let (indices, levels): (Vec<_>, Vec<_>) = levels.into_iter().unzip();
        let refuse = |reason: String| Err(Error::invalid("levels", reason));
        let Some(axes) = indices.first().map(Vec::len) else {
            return refuse("must not be empty".into());
        };
        if !(1..=MAX_AXES).contains(&axes) || indices.iter().any(|index| index.len() != axes) {
            return refuse(format!("must have indices of one length, from 1 to {MAX_AXES}"));
        }
        if let Some(pair) = indices.windows(2).find(|pair| pair[0] == pair[1]) {
            return refuse(format!("hold level {} twice", label(&pair[0])));
        }
        for index in &indices {
            if let Some((missing, _)) =
                below(index).find(|(at, _)| indices.binary_search(at).is_err())
            {
                let (index, missing) = (label(index), label(&missing));
                return refuse(format!("hold level {index}, but not the coarser level {missing}"));
            }
        }
        Ok(Self { indices, levels, restrict: None })
    }

    /// Replaces the rule that a level with fewer parameters has the leading ones of a finer level.
    ///
    /// The rule acts on the coordinates that draws are made in: those of the reference, if there
    /// is one. It only pairs the levels' draws, so a poor rule costs time and not accuracy.
    pub fn with_restriction(self, restrict: &'a Restrict<'a>) -> Self {
        Self { restrict: Some(restrict), ..self }
    }

    /// The index of each level. Whatever is given for each level is in this order.
    pub fn indices(&self) -> &[Vec<usize>] {
        &self.indices
    }

    /// The levels.
    pub fn entries(&self) -> &[T] {
        &self.levels
    }

    /// The same indices and restriction, for other levels.
    pub(super) fn with_entries<U>(&self, levels: Vec<U>) -> Hierarchy<'a, U> {
        Hierarchy { indices: self.indices.clone(), levels, restrict: self.restrict }
    }

    /// The corners of the term of `level`, with that level first.
    pub(super) fn corners(&self, level: usize) -> Vec<Corner> {
        let corner =
            |(index, sign)| Some(Corner { level: self.indices.binary_search(&index).ok()?, sign });
        below(&self.indices[level]).filter_map(corner).collect()
    }

    /// Refuses a level with fewer parameters than a coarser one.
    pub(super) fn check_sizes(&self, dim: impl Fn(&T) -> usize) -> Result<()> {
        for (level, own) in self.levels.iter().map(&dim).enumerate() {
            for corner in self.corners(level) {
                let coarser = dim(&self.levels[corner.level]);
                if coarser > own {
                    let [fine, coarse] = [level, corner.level].map(|at| label(&self.indices[at]));
                    return Err(Error::invalid(
                        "levels",
                        format!(
                            "must go from coarse to fine, but level {coarse} has {coarser} parameters and level {fine} only {own}"
                        ),
                    ));
                }
            }
        }
        Ok(())
    }

    /// From `fine` parameters to the `coarse` ones of `level`; `None` if they are as many.
    pub(super) fn restriction(
        &self,
        fine: usize,
        coarse: usize,
        level: usize,
    ) -> Result<Option<Restriction>> {
        match self.restrict {
            _ if fine == coarse => Ok(None),
            None => Ok(Some(Restriction::leading(fine, coarse))),
            Some(rule) => {
                Restriction::probe(fine, coarse, |x| rule(x, &self.indices[level])).map(Some)
            }
        }
    }
}

/// α − e_S and (−1)^|S|, for each set S of axes on which α is positive, the empty set first.
fn below(index: &[usize]) -> impl Iterator<Item = (Vec<usize>, f64)> {
    (0..1usize << index.len()).filter_map(|set| {
        let lowered = index.iter().enumerate().map(|(axis, at)| at.checked_sub(set >> axis & 1));
        let sign = if set.count_ones() % 2 == 0 { 1.0 } else { -1.0 };
        Some((lowered.collect::<Option<_>>()?, sign))
    })
}

/// An index as users write it: 2, or (2, 1).
pub(super) fn label(index: &[usize]) -> String {
    let entries = index.iter().map(usize::to_string).collect::<Vec<_>>().join(", ");
    if index.len() == 1 { entries } else { format!("({entries})") }
}
