//! Scrambled Sobol points.

use std::sync::LazyLock;

use rand::RngExt;
use sobol::params::JoeKuoD6;

use super::normal::from_signed_tails;
use crate::math::column::vectorised;
use crate::run::{Error, Result, Stream};

/// The binary digits that the sequence fixes. Those after them are random.
const DIGITS: u32 = 30;
/// The 63 nodes of a binary tree of this depth take their random bits from one hash.
const TREE_DEPTH: u32 = 6;
/// Short points are scrambled several at a time, so that the loop has about this many lanes.
const TILE: usize = 64;

/// Sobol points with Joe and Kuo's (2008) direction numbers and Owen's (1995) nested scrambling.
///
/// Each point is uniform on the open unit cube, so averages are unbiased, while the first 2ᵐ points
/// fill it evenly. For smooth functions the error then falls like N^(−3/2), up to logarithms.
///
/// ```
/// use pullback::math::sobol::Sobol;
/// use pullback::run::{Purpose, stream};
///
/// let mut points = [0.0; 2 * 1024];
/// Sobol::new(2, &mut stream(1, Purpose::Draws, 0))?.fill_uniform(&mut points)?;
/// let mean = points.chunks(2).map(|u| u[0] * u[1]).sum::<f64>() / 1024.0;
/// assert!((mean - 0.25).abs() < 2e-4);
/// # Ok::<(), pullback::Error>(())
/// ```
#[derive(Debug, Clone)]
pub struct Sobol {
    /// For each digit, a direction number for each coordinate.
    directions: Vec<u32>,
    /// The next point, unscrambled.
    digits: Vec<u32>,
    index: u32,
    /// A key for each coordinate, repeated to fill a tile.
    keys: Vec<u64>,
}

impl Sobol {
    /// The most coordinates for which there are direction numbers.
    pub const MAX_DIM: usize = 21_201;
    /// The length of the sequence.
    pub const MAX_LEN: usize = 1 << DIGITS;

    /// The sequence in `dim` coordinates, scrambled by `stream`.
    pub fn new(dim: usize, stream: &mut Stream) -> Result<Self> {
        static SHORT_TABLE: LazyLock<JoeKuoD6> = LazyLock::new(JoeKuoD6::standard);
        static LONG_TABLE: LazyLock<JoeKuoD6> = LazyLock::new(JoeKuoD6::extended);
        if !(1..=Self::MAX_DIM).contains(&dim) {
            let reason = format!("must be from 1 to {} for Sobol points, not {dim}", Self::MAX_DIM);
            return Err(Error::invalid("dim", reason));
        }
        let table = if dim <= SHORT_TABLE.max_dims { &*SHORT_TABLE } else { &*LONG_TABLE };
        let columns = sobol::Sobol::<u32>::init_direction_vals(dim, DIGITS as usize, table);
        let row = |digit: usize| columns.iter().map(move |all| all[digit] >> (u32::BITS - DIGITS));
        let directions = (0..DIGITS as usize).flat_map(row).collect();
        let mut sobol = Self { directions, digits: vec![0; dim], index: 0, keys: Vec::new() };
        sobol.restart(stream);
        Ok(sobol)
    }

    /// Begins again with a new scrambling, which is independent of the last.
    pub fn restart(&mut self, stream: &mut Stream) {
        let keys: Vec<u64> = self.digits.iter().map(|_| stream.random()).collect();
        (self.keys, self.index) = (keys.repeat(TILE.div_ceil(keys.len())), 0);
        self.digits.fill(0);
    }

    /// Writes the next points, one after another.
    pub fn fill_uniform(&mut self, points: &mut [f64]) -> Result<()> {
        let (dim, left) = (self.digits.len(), Self::MAX_LEN - self.index as usize);
        if !points.len().is_multiple_of(dim) || points.len() / dim > left {
            let reason = format!("must hold at most {left} whole points of {dim} coordinates");
            return Err(Error::invalid("points", reason));
        }
        for tile in points.chunks_mut(self.keys.len()) {
            for point in tile.chunks_exact_mut(dim) {
                // In Gray code order, one direction number leads from a point to the next.
                let digit = self.index.trailing_ones().min(DIGITS - 1) as usize;
                let steps = self.digits.iter_mut().zip(&self.directions[digit * dim..]);
                for (value, (digits, direction)) in point.iter_mut().zip(steps) {
                    *value = f64::from_bits(u64::from(*digits));
                    *digits ^= direction;
                }
                self.index += 1;
            }
            vectorised(
                #[inline(always)]
                || {
                    tile.iter_mut()
                        .zip(&self.keys)
                        .for_each(|(x, &key)| *x = scramble(x.to_bits(), key))
                },
            );
        }
        Ok(())
    }

    /// Writes the next points, mapped to N(0, I).
    pub fn fill_normal(&mut self, points: &mut [f64]) -> Result<()> {
        self.fill_uniform(points)?;
        points.iter_mut().for_each(|u| *u = if *u < 0.5 { -*u } else { 1.0 - *u });
        from_signed_tails(points);
        Ok(())
    }
}

/// Flips each digit by a random bit that depends on all digits before it.
#[inline(always)]
fn scramble(digits: u64, key: u64) -> f64 {
    // A leading 1 tells prefixes of different lengths apart.
    let (path, mut flips) = (1 << DIGITS | digits, 0);
    for tree in 0..DIGITS / TREE_DEPTH {
        let below = DIGITS - tree * TREE_DEPTH;
        let (bits, leaf) = (hash(path >> below, key), 64 | (path >> (below - TREE_DEPTH)) & 63);
        for level in 0..TREE_DEPTH {
            flips = flips << 1 | bits >> (leaf >> (TREE_DEPTH - level)) & 1;
        }
    }
    let fraction = (digits ^ flips) << (52 - DIGITS) | hash(path, key) >> (12 + DIGITS);
    // Half a step more than the fraction, so that it is neither 0 nor 1.
    f64::from_bits(1f64.to_bits() | fraction) - (1.0 - f64::EPSILON / 2.0)
}

/// The output numbered `index` of the SplitMix64 generator that starts at `key`.
#[inline(always)]
fn hash(index: u64, key: u64) -> u64 {
    let z = key.wrapping_add(index.wrapping_mul(0x9e37_79b9_7f4a_7c15));
    let z = (z ^ z >> 30).wrapping_mul(0xbf58_476d_1ce4_e5b9);
    let z = (z ^ z >> 27).wrapping_mul(0x94d0_49bb_1331_11eb);
    z ^ z >> 31
}
