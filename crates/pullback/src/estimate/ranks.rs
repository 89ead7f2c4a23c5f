//! Rank normalisation: each value becomes Φ⁻¹((rank − 3/8) / (N + 1/4)), and ties share a rank.

/// The normal scores of all whole and half ranks among N values. Columns share one table.
pub(super) struct Scores {
    /// Entry i is for rank 1 + i / 2. The upper half mirrors it.
    lower_half: Vec<f64>,
}

impl Scores {
    pub fn new(count: usize) -> Self {
        let score = |index| xsf::ndtri((0.625 + 0.5 * index as f64) / (count as f64 + 0.25));
        Self { lower_half: (0..count).map(score).collect() }
    }

    /// Writes each value's score at its position. `sorted` lists (value, position) in order.
    pub fn assign(&self, sorted: &[(f64, usize)], scores: &mut [f64]) {
        let (count, mut below) = (self.lower_half.len(), 0);
        for ties in sorted.chunk_by(|a, b| a.0 == b.0) {
            let index = 2 * below + ties.len() - 1;
            let score = match self.lower_half.get(index) {
                Some(&score) => score,
                None => -self.lower_half[2 * count - 2 - index],
            };
            ties.iter().for_each(|&(_, position)| scores[position] = score);
            below += ties.len();
        }
    }
}

/// The values with their positions, in increasing order.
pub(super) fn sort_with_positions(values: &[f64]) -> Vec<(f64, usize)> {
    let mut sorted = Vec::new();
    sort_into(values, &mut Vec::new(), &mut sorted);
    sorted
}

/// The same, written to `sorted`. `keys` is a buffer.
pub(super) fn sort_into(values: &[f64], keys: &mut Vec<u64>, sorted: &mut Vec<(f64, usize)>) {
    // Bare integers sort several times faster than pairs, so the position rides in the low bits
    // of an order-preserving key, and values that agree in the other bits are sorted afterwards.
    let position_mask = values.len().next_power_of_two() as u64 - 1;
    let key = |(position, value): (usize, &f64)| {
        let bits = value.to_bits();
        let ordered = if value.is_sign_negative() { !bits } else { bits | 1 << 63 };
        ordered & !position_mask | position as u64
    };
    keys.clear();
    keys.extend(values.iter().enumerate().map(key));
    keys.sort_unstable();
    let positions = keys.iter().map(|key| (key & position_mask) as usize);
    sorted.clear();
    sorted.extend(positions.map(|position| (values[position], position)));
    let mut unsorted_from = 1;
    while let Some(at) = (unsorted_from..sorted.len()).find(|&at| sorted[at].0 < sorted[at - 1].0) {
        let first = keys.partition_point(|&key| key < keys[at] & !position_mask);
        let end = keys.partition_point(|&key| key <= keys[at] | position_mask);
        sorted[first..end].sort_unstable_by(|a, b| a.0.total_cmp(&b.0));
        unsorted_from = end;
    }
}

/// Writes the distances from the median in increasing order, for an even number of sorted values.
pub(super) fn fold(sorted: &[(f64, usize)], folded: &mut Vec<(f64, usize)>) {
    let median = sorted[sorted.len() / 2 - 1].0.midpoint(sorted[sorted.len() / 2].0);
    let distance = |at: usize| ((sorted[at].0 - median).abs(), sorted[at].1);
    folded.resize(sorted.len(), (0.0, 0));
    // The farthest of those left is at one of their two ends.
    let mut low = 0;
    for (span, slot) in folded.iter_mut().enumerate().rev() {
        let is_low = distance(low).0 > distance(low + span).0;
        *slot = distance(std::hint::select_unpredictable(is_low, low, low + span));
        low += usize::from(is_low);
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::run::{Purpose, fill_normal, stream};

    #[test]
    fn sorting_separates_values_that_differ_in_their_last_bits() {
        for (offset, scale) in [(0.0, 1.0), (1e8, 1e-6), (-1e8, 1e-4), (0.0, 1e-320)] {
            let mut values = vec![0.0; 1000];
            fill_normal(&mut stream(2, Purpose::Draws, 0), &mut values);
            values.iter_mut().for_each(|value| *value = offset + scale * *value);
            let sorted = sort_with_positions(&values);
            assert!(sorted.iter().all(|&(value, position)| value == values[position]));
            values.sort_by(f64::total_cmp);
            assert!(sorted.iter().map(|pair| pair.0).eq(values));
        }
    }

    #[test]
    fn ties_share_their_average_rank() {
        let mut scores = [0.0; 4];
        Scores::new(4).assign(&sort_with_positions(&[7.0, 1.0, 7.0, 3.0]), &mut scores);
        for (score, rank) in scores.into_iter().zip([3.5, 1.0, 3.5, 2.0]) {
            assert!((xsf::ndtr(score) - (rank - 0.375) / 4.25).abs() < 1e-14);
        }
    }
}
