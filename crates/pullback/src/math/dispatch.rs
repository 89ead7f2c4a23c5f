//! The choice of SIMD instructions, made once when the program runs.

use std::sync::LazyLock;

use pulp::Arch;

use crate::run::{Error, Result};

/// The instruction sets that this processor can run, narrowest first, with their names.
fn available() -> Vec<(&'static str, Arch)> {
    #[cfg(target_arch = "x86_64")]
    let wider = [
        pulp::x86::V3::try_new().map(|set| ("avx2", Arch::V3(set))),
        pulp::x86::V4::try_new().map(|set| ("avx512", Arch::V4(set))),
    ];
    #[cfg(target_arch = "aarch64")]
    let wider = [pulp::aarch64::Neon::try_new().map(|set| ("neon", Arch::Neon(set)))];
    #[cfg(not(any(target_arch = "x86_64", target_arch = "aarch64")))]
    let wider = [None];
    [("scalar", Arch::Scalar)].into_iter().chain(wider.into_iter().flatten()).collect()
}

const VARIABLE: &str = "PULLBACK_SIMD";

fn wanted() -> String {
    std::env::var(VARIABLE).unwrap_or_default().to_lowercase()
}

static CHOSEN: LazyLock<(&str, Arch)> = LazyLock::new(|| {
    let sets = available();
    *sets.iter().find(|(name, _)| *name == wanted()).unwrap_or(&sets[sets.len() - 1])
});

/// The instruction set in use: `"scalar"`, `"avx2"`, `"avx512"` or `"neon"`.
///
/// It is the widest that the processor has, unless the environment variable `PULLBACK_SIMD` names
/// another. Dense factorisations and Fourier transforms always take the widest. It is an error if the
/// variable names a set that this processor lacks.
pub fn instruction_set() -> Result<&'static str> {
    let (chosen, wanted) = (CHOSEN.0, wanted());
    if wanted.is_empty() || wanted == chosen {
        return Ok(chosen);
    }
    let names: Vec<&str> = available().into_iter().map(|(name, _)| name).collect();
    let reason = format!("must be one of {} on this processor, not {wanted:?}", names.join(", "));
    Err(Error::invalid(VARIABLE, reason))
}

/// What to dispatch to.
#[inline]
pub(crate) fn arch() -> Arch {
    CHOSEN.1
}

/// The instruction sets that this processor can run.
#[cfg(test)]
pub(crate) fn instruction_sets() -> Vec<Arch> {
    available().into_iter().map(|(_, set)| set).collect()
}
