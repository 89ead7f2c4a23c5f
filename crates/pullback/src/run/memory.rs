//! Refuses work that cannot fit in memory, which would otherwise abort or be killed.
//!
//! Sizes count numbers of 8 bytes. They are floats, so that no product of sizes overflows.

use super::system::{allocator_grants, has_address_limit, memory_left};
use super::threads::unstarted_threads_bytes;
use super::{Error, Result};

/// Fewer numbers than this are taken on trust, since asking the system costs tens of microseconds.
pub(crate) const TRUSTED: f64 = (1 << 19) as f64;
/// The bytes that must remain for all that is taken on trust.
const SPARE_BYTES: f64 = (64 << 20) as f64;
const NO_ROOM: &str = "does not fit in memory";

/// Refuses the argument `name` unless this process has room for so many more `numbers`.
///
/// It heeds the machine's memory and swap, the limits of the process's control groups, and whatever
/// the allocator refuses, as under `ulimit -v`. Other processes' use of memory is not counted.
///
/// ```
/// let refusal = pullback::run::check_room("n", 1e15).unwrap_err();
/// assert!(refusal.to_string().starts_with("n is too large: 8.0 PB does not fit in memory"));
/// ```
#[inline]
pub fn check_room(name: &str, numbers: f64) -> Result<()> {
    check_room_beside(name, numbers, 0.0)
}

/// The same, when `unwritten` numbers have been allocated but take no memory yet.
#[inline]
pub(crate) fn check_room_beside(name: &str, numbers: f64, unwritten: f64) -> Result<()> {
    if numbers < TRUSTED { Ok(()) } else { ask_system(name, 8.0 * numbers, 8.0 * unwritten) }
}

#[cold]
fn ask_system(name: &str, bytes: f64, unwritten: f64) -> Result<()> {
    let left = memory_left().map(|left| (left - unwritten - SPARE_BYTES).max(0.0));
    if let Some(left) = left.filter(|&left| bytes > left) {
        return Err(too_large(name, bytes, &format!("of which {} is left", in_units(left))));
    }
    if allocator_grants(bytes + SPARE_BYTES + unstarted_threads_bytes(bytes + SPARE_BYTES)) {
        return Ok(());
    }
    Err(ungranted(name, bytes))
}

/// A zeroed array of the given shape, or an error that blames `name` if there is no room for it.
pub fn zeros(name: &str, shape: &[usize]) -> Result<Vec<f64>> {
    check_room(name, numbers_in(shape))?;
    let len = shape.iter().fold(1usize, |len, &side| len.saturating_mul(side));
    let mut values =
        bytemuck::try_zeroed_vec(len).map_err(|()| ungranted(name, 8.0 * len as f64))?;
    super::prefer_huge_pages(&mut values);
    Ok(values)
}

/// The numbers in an array of the given shape.
pub fn numbers_in(shape: &[usize]) -> f64 {
    shape.iter().map(|&side| side as f64).product()
}

/// Makes room for `more` entries at the end of `list`, or blames `name`.
pub fn reserve<T>(name: &str, list: &mut Vec<T>, more: usize) -> Result<()> {
    if list.capacity() - list.len() >= more {
        return Ok(());
    }
    let growth = list.len().max(more);
    let bytes = numbers_in(&[growth, size_of::<T>()]);
    check_room(name, bytes / 8.0)?;
    list.try_reserve_exact(growth).map_err(|_| ungranted(name, bytes))
}

fn ungranted(name: &str, bytes: f64) -> Error {
    let cause = match has_address_limit() {
        true => "which `ulimit -v` limits",
        false => "as the system has too little free",
    };
    too_large(name, bytes, cause)
}

fn too_large(name: &str, bytes: f64, cause: &str) -> Error {
    let size = in_units(bytes);
    Error::invalid(name, format!("is too large: {size} {NO_ROOM}, {cause}"))
}

/// Whether `error` is one of this module's refusals.
pub(crate) fn is_lack_of_room(error: &Error) -> bool {
    matches!(error, Error::InvalidArgument { reason, .. } if reason.contains(NO_ROOM))
}

fn in_units(bytes: f64) -> String {
    let units = [("MB", 1e6), ("GB", 1e9), ("TB", 1e12), ("PB", 1e15)];
    match units.into_iter().find(|(_, size)| bytes < 1000.0 * size) {
        Some((unit, size)) => format!("{:.1} {unit}", bytes / size),
        None => format!("{bytes:.1e} bytes"),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    #[cfg(any(target_os = "linux", target_os = "macos"))]
    fn what_is_not_yet_written_counts_against_memory() {
        let left = memory_left().unwrap() / 8.0;
        assert!(check_room_beside("n", TRUSTED, 0.0).is_ok());
        let refusal = check_room_beside("n", TRUSTED, 2.0 * left).unwrap_err().to_string();
        assert!(refusal.ends_with("4.2 MB does not fit in memory, of which 0.0 MB is left"));
    }

    #[test]
    fn a_shape_that_overflows_is_refused_unless_it_is_empty() {
        assert!(zeros("n", &[usize::MAX, usize::MAX, 2]).is_err());
        assert!(zeros("n", &[usize::MAX, usize::MAX, 0]).unwrap().is_empty());
    }
}
