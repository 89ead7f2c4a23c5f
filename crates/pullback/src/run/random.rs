//! Seeded random streams. A stream belongs to a task, never to a thread.

use rand::{RngExt, SeedableRng};
use rand_chacha::ChaCha8Rng;
use rand_distr::StandardNormal;

/// A random stream: fast, and plain data that can be saved and resumed.
pub type Stream = rand_xoshiro::Xoshiro256PlusPlus;

/// What a stream is for. One seed can serve a build and a run without the two sharing numbers.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum Purpose {
    /// Independent draws from a map.
    Draws,
    /// Building a map.
    Construction,
    /// A chain's starting point.
    Start,
    /// A chain's proposals.
    Proposal,
    /// A chain's decisions to accept.
    Acceptance,
    /// The seed of a kernel inside another.
    Nested,
    /// Points that test the tails of a map.
    Probe,
}

/// The stream numbered `index` for `purpose`. ChaCha derives its state, so streams are unrelated.
pub fn stream(seed: u64, purpose: Purpose, index: u64) -> Stream {
    let mut key = [0; 32];
    key[..8].copy_from_slice(&seed.to_le_bytes());
    key[8] = purpose as u8;
    let mut source = ChaCha8Rng::from_seed(key);
    source.set_stream(index);
    Stream::from_rng(&mut source)
}

/// The given seed, or a new one from the operating system.
pub fn seed_or_fresh(seed: Option<u64>) -> u64 {
    // 53 bits survive a trip through JSON or a spreadsheet of doubles.
    seed.unwrap_or_else(|| rand::make_rng::<Stream>().random::<u64>() >> 11)
}

/// Fills `values` with independent N(0, 1) draws.
#[inline(never)]
pub fn fill_normal(stream: &mut Stream, values: &mut [f64]) {
    // As this is the only use of the sampler through a reference, it is inlined, and the copy of the
    // stream stays in registers.
    let mut copy = stream.clone();
    for (value, draw) in values.iter_mut().zip((&mut copy).sample_iter(StandardNormal)) {
        *value = draw;
    }
    *stream = copy;
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn streams_differ_by_seed_purpose_and_index_and_repeat_otherwise() {
        let first = |seed, purpose, index| stream(seed, purpose, index).random::<u64>();
        let base = first(1, Purpose::Proposal, 0);
        assert_eq!(base, first(1, Purpose::Proposal, 0));
        assert_ne!(base, first(2, Purpose::Proposal, 0));
        assert_ne!(base, first(1, Purpose::Acceptance, 0));
        assert_ne!(base, first(1, Purpose::Proposal, 1));
        assert_ne!(seed_or_fresh(None), seed_or_fresh(None));
    }
}
