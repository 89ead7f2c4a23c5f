//! Turns weighted rows into rows that count alike.

use std::ops::Range;

/// Systematic resampling (Kitagawa 1996): which of `count` places each row fills, given how many it
/// should fill on average. `offset`, from 0 to 1, decides the rounding.
pub(crate) fn resampled_places(
    expected: impl IntoIterator<Item = f64>,
    offset: f64,
    count: usize,
) -> impl Iterator<Item = Range<usize>> {
    expected.into_iter().scan((offset, 0), move |(reach, end), expected| {
        *reach += expected;
        let start = *end;
        *end = (*reach as usize).clamp(start, count);
        Some(start..*end)
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_places_lie_end_to_end_and_the_offset_decides_the_rounding() {
        let places = |offset| Vec::from_iter(resampled_places([1.5, 0.0, 2.5], offset, 4));
        assert_eq!(places(0.25), [0..1, 1..1, 1..4]);
        assert_eq!(places(1.0), [0..2, 2..2, 2..4]);
    }
}
