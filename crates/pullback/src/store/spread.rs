//! A few points out of many, chosen so that a change to part of a model is likely to touch one.

use super::StoredTable;
use crate::run::Result;

/// The coordinates whose extremes are kept, and the number of points that chance picks.
const SEATS: usize = 16;
const GOLDEN: u64 = 0x9E37_79B9_7F4A_7C15;
/// A table is read in blocks of this many numbers, and evenly spaced ones stand for a larger one.
const BLOCK_NUMBERS: usize = 1 << 16;
const MOST_NUMBERS: usize = 1 << 25;

/// In this order: a point of zero density, the lowest and highest point along each coordinate, and
/// points at random. A change beyond a threshold in one coordinate then shows if it altered any
/// point at all. The choice does not depend on the order of the offers.
pub struct Spread<T> {
    /// Each holds the item with the highest score so far.
    seats: Vec<Option<(f64, T)>>,
    offered: usize,
}

impl<T> Default for Spread<T> {
    fn default() -> Self {
        Self { seats: (0..=3 * SEATS).map(|_| None).collect(), offered: 0 }
    }
}

impl<T: PartialEq> Spread<T> {
    /// `item` makes what is kept of the point.
    pub fn offer(&mut self, point: &[f64], has_density: bool, item: impl Fn() -> T) {
        self.offered += 1;
        let leading = &point[..point.len().min(SEATS)];
        let mix = |hash: u64, bits: u64| (hash.rotate_left(29) ^ bits).wrapping_mul(GOLDEN);
        let hash = leading.iter().fold(0, |hash, x| mix(hash, x.to_bits()));
        let mut lots =
            (0..).scan(hash, |lot, at| Some(std::mem::replace(lot, mix(*lot, at)) as f64));
        let mut contest = |seat: usize, score: f64| {
            if self.seats[seat].as_ref().is_none_or(|(best, _)| score > *best) {
                self.seats[seat] = Some((score, item()));
            }
        };
        if !has_density {
            return contest(0, lots.next().unwrap_or_default());
        }
        let extremes = (1..).zip(leading.iter().flat_map(|&x| [-x, x]));
        let by_chance = (2 * SEATS + 1..=3 * SEATS).zip(lots);
        extremes.chain(by_chance).for_each(|(seat, score)| contest(seat, score));
    }

    /// Two for each doubling of the offers from 16, and at `most` so many.
    pub fn chosen(self, most: usize) -> Vec<T> {
        let count = most.min(2 * (self.offered / 16).max(1).ilog2() as usize);
        let mut chosen = Vec::new();
        for (_, item) in self.seats.into_iter().flatten() {
            if chosen.len() < count && !chosen.contains(&item) {
                chosen.push(item);
            }
        }
        chosen
    }
}

/// The chain and row of such points among a table's.
pub fn spread_rows(table: StoredTable, most: usize) -> Result<Vec<(usize, usize)>> {
    let (len, dim, mut spread) = (table.chain_len(), table.names().len(), Spread::default());
    let block = (BLOCK_NUMBERS / dim).max(1);
    let stride = block * (table.chains() * len * dim).div_ceil(MOST_NUMBERS).max(1);
    for chain in (0..table.chains()).filter(|_| most > 0) {
        for start in (0..len).step_by(stride) {
            let points = table.rows(chain, start..len.min(start + block))?;
            for (point, row) in points.chunks_exact(dim).zip(start..) {
                spread.offer(point, true, || (chain, row));
            }
        }
    }
    Ok(spread.chosen(most))
}
