//! Metropolis-in-Gibbs.

use serde::{Deserialize, Serialize};

use super::{Kernel, Plan, Step, TransitionKernel};
use crate::mcmc::KernelReport;
use crate::model::{Problem, States, Target};
use crate::run::{Error, Result};

/// One step is a sweep, in which each block of coordinates is moved by its own kernel, given the
/// rest (Tierney 1994).
///
/// Blocks may overlap, and together they must hold every coordinate. On a pullback they are blocks
/// of reference coordinates. Each kernel keeps its own tuning and counts.
///
/// ```
/// use pullback::mcmc::{GibbsKernel, Kernel, MHKernel, MHProposal, NUTSKernel};
///
/// let walk = Kernel::from(MHKernel::new(MHProposal::tuned()));
/// let sweep = GibbsKernel::new(vec![(vec![0, 1], NUTSKernel::new().into()), (vec![2], walk)])?;
/// # Ok::<(), pullback::Error>(())
/// ```
#[derive(Debug, Clone)]
pub struct GibbsKernel<K = Kernel> {
    blocks: Vec<(Vec<usize>, K)>,
}

/// What a [`GibbsKernel`] carries from one step to the next.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct GibbsState<S> {
    blocks: Vec<BlockState<S>>,
    accepted: Vec<bool>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
struct BlockState<S> {
    kernel: S,
    view: States,
    /// For each chain, whether the block has moved since burn-in; empty until then.
    has_moved: Vec<bool>,
}

impl<K> GibbsKernel<K> {
    /// The sweep over `blocks`, each a list of coordinates with its kernel.
    pub fn new(blocks: Vec<(Vec<usize>, K)>) -> Result<Self> {
        for (coordinates, _) in &blocks {
            let mut sorted = coordinates.clone();
            sorted.sort_unstable();
            if sorted.is_empty() || sorted.windows(2).any(|pair| pair[0] == pair[1]) {
                let reason = format!("must each hold distinct coordinates, not {coordinates:?}");
                return Err(Error::invalid("blocks", reason));
            }
        }
        Ok(Self { blocks })
    }
}

impl<K: TransitionKernel> TransitionKernel for GibbsKernel<K> {
    type State = GibbsState<K::State>;

    fn check(&self, problem: &Problem, dim: usize) -> Result<()> {
        let mut all: Vec<usize> = self.blocks.iter().flat_map(|block| &block.0).copied().collect();
        all.sort_unstable();
        all.dedup();
        if let Some(last) = all.last().filter(|&&last| last >= dim) {
            let reason = format!("hold coordinate {last}, but there are only {dim}");
            return Err(Error::invalid("blocks", reason));
        }
        if let Some(missing) = (0..dim).find(|at| all.get(*at) != Some(at)) {
            let reason = format!("leave out coordinate {missing}, which would never move");
            return Err(Error::invalid("blocks", reason));
        }
        self.blocks.iter().try_for_each(|(own, kernel)| kernel.check(problem, own.len()))
    }

    fn footprint(&self, plan: &Plan) -> f64 {
        // Each block sees its own coordinates within a copy of the whole state.
        let block = |(own, kernel): &(Vec<usize>, K)| {
            plan.points(1) + kernel.footprint(&Plan { dim: own.len(), ..*plan })
        };
        self.blocks.iter().map(block).sum()
    }

    fn begin(&self, plan: &Plan) -> Result<Self::State> {
        let begin = |(index, (coordinates, kernel)): (usize, &(Vec<usize>, K))| {
            let dim = coordinates.len();
            let kernel = kernel.begin(&Plan { dim, ..plan.nested(index) })?;
            Ok(BlockState { kernel, view: States::new(dim), has_moved: Vec::new() })
        };
        let blocks = self.blocks.iter().enumerate().map(begin).collect::<Result<_>>()?;
        Ok(GibbsState { blocks, accepted: vec![false; plan.chains] })
    }

    fn step(
        &self,
        state: &mut Self::State,
        chains: &mut States,
        target: &mut Target,
        step: Step,
        accepted: &mut [bool],
    ) -> Result<()> {
        accepted.fill(false);
        for ((coordinates, kernel), block) in self.blocks.iter().zip(&mut state.blocks) {
            target.check_monitor()?;
            target.within(coordinates, chains, &mut block.view, |view, target| {
                kernel.step(&mut block.kernel, view, target, step, &mut state.accepted)
            })?;
            block.has_moved.resize(if step.adapt { 0 } else { accepted.len() }, false);
            for flags in [&mut *accepted, &mut block.has_moved] {
                flags.iter_mut().zip(&state.accepted).for_each(|(any, now)| *any |= now);
            }
        }
        Ok(())
    }

    fn uses_reference(&self) -> bool {
        self.blocks.iter().any(|(_, kernel)| kernel.uses_reference())
    }

    fn uses_gradient(&self) -> bool {
        self.blocks.iter().any(|(_, kernel)| kernel.uses_gradient())
    }

    fn needs_tuning(&self, _: usize) -> bool {
        self.blocks.iter().any(|(coordinates, kernel)| kernel.needs_tuning(coordinates.len()))
    }

    fn report(&self, state: &Self::State, report: &mut KernelReport) {
        for (index, ((_, kernel), block)) in self.blocks.iter().zip(&state.blocks).enumerate() {
            let first = report.parts.len();
            kernel.report(&block.kernel, report);
            for part in &mut report.parts[first..] {
                part.name = format!("block {index}: {}", part.name);
            }
            if block.has_moved.contains(&false) {
                let advice = "take smaller steps, or start elsewhere";
                report.warnings.push(format!("block {index} of a chain never moved: {advice}"));
            }
        }
    }
}
