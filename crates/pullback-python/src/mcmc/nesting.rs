//! How deep kernels and proposals lie within each other.

use pyo3::prelude::*;

use super::kernel::PyKernel;
use super::proposal::PyProposal;
use crate::arguments::is_list;
use crate::call::Call;
use crate::error::invalid;

/// Each level takes stack, and nested mixtures take time that doubles with each.
const DEEPEST: usize = 16;
/// The kernels of a Gibbs sweep are in a list of pairs.
const LISTS: usize = 2;

/// The depth of the kernel or proposal that `call` makes.
pub fn depth_of(call: &Call) -> PyResult<usize> {
    Python::attach(|py| {
        let mut deepest = 0;
        for (name, value) in call.new_arguments(py)?.1 {
            deepest = deepest.max(depth_in(&value, LISTS)?);
            if deepest == DEEPEST {
                let reason = format!("must nest kernels and proposals at most {DEEPEST} deep");
                return Err(invalid(&name.to_string(), reason));
            }
        }
        Ok(deepest + 1)
    })
}

fn depth_in(value: &Bound<'_, PyAny>, lists: usize) -> PyResult<usize> {
    if let Ok(kernel) = value.cast::<PyKernel>() {
        Ok(kernel.get().depth)
    } else if let Ok(proposal) = value.cast::<PyProposal>() {
        Ok(proposal.get().depth)
    } else if lists > 0 && is_list(value) {
        value
            .try_iter()?
            .try_fold(0, |deepest, entry| Ok(depth_in(&entry?, lists - 1)?.max(deepest)))
    } else {
        Ok(0)
    }
}
