//! Reference coordinates as signed tail probabilities, however far out they lie.
//!
//! Trains work on probabilities, and pass them from layer to layer without leaving that form.
//! Φ(−|u|) underflows at |u| = 38, so a smaller probability than [`FLOOR`] is held at the floor,
//! with the missing factor kept as a logarithm. That is exact: so far out a train is constant,
//! and a layer only multiplies the probability by a bounded factor.

use crate::math::normal::{from_signed_tails, to_signed_tails};

const FLOOR: f64 = 1e-150;
/// Φ(−26) is just above the floor.
const SHALLOW: f64 = 26.0;

/// The logs of the missing factors. It stays empty until some value needs one.
#[derive(Default)]
pub struct Depths(Vec<f64>);

impl Depths {
    /// Turns coordinates into signed tails.
    #[inline]
    pub fn enter(values: &mut [f64]) -> Self {
        let mut depths = Self::default();
        if values.iter().fold(true, |shallow, u| shallow & (u.abs() <= SHALLOW)) {
            to_signed_tails(values);
            return depths;
        }
        let coordinates = values.to_vec();
        to_signed_tails(values);
        depths.0 = vec![0.0; values.len()];
        for ((tail, depth), u) in values.iter_mut().zip(&mut depths.0).zip(coordinates) {
            if u.abs() > SHALLOW {
                (*tail, *depth) = split(xsf::log_ndtr(-u.abs()), u);
            }
        }
        depths
    }

    /// Restores the floor after a layer has changed the tails.
    #[inline]
    pub fn settle(&mut self, tails: &mut [f64]) {
        if self.0.is_empty() && tails.iter().fold(true, |above, tail| above & (tail.abs() >= FLOOR))
        {
            return;
        }
        self.0.resize(tails.len(), 0.0);
        for (tail, depth) in tails.iter_mut().zip(&mut self.0) {
            if *depth < 0.0 || tail.abs() < FLOOR {
                (*tail, *depth) = split(tail.abs().ln() + *depth, *tail);
            }
        }
    }

    /// Turns settled tails back into coordinates.
    #[inline]
    pub fn leave(self, tails: &mut [f64]) {
        from_signed_tails(tails);
        for (u, depth) in tails.iter_mut().zip(self.0).filter(|(_, depth)| *depth < 0.0) {
            *u = xsf::ndtri_exp(FLOOR.ln() + depth).copysign(*u);
        }
    }
}

fn split(log_tail: f64, sign: f64) -> (f64, f64) {
    let depth = log_tail - FLOOR.ln();
    if depth < 0.0 { (FLOOR.copysign(sign), depth) } else { (log_tail.exp().copysign(sign), 0.0) }
}
