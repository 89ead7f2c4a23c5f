//! Where to start climbing.

use std::cmp::Reverse;

use rand::RngExt;

use crate::math::column::vectorised;
use crate::run::{Stream, fill_normal};

/// How many times wider than the prior the extra draws are.
const WIDENING: f64 = 2.0;
/// Even spacing helps in only a few coordinates.
const EVEN_COORDINATES: usize = 4;
/// The ranking takes quadratic time, so it looks at no more than this many of the highest points.
const MOST_RANKED: usize = 4096;

/// Evaluated points, and whether a climb has started at each.
pub struct Starts {
    pub points: Vec<f64>,
    pub values: Vec<f64>,
    pub is_used: Vec<bool>,
}

impl Starts {
    pub fn new(points: Vec<f64>, values: Vec<f64>) -> Self {
        Self { is_used: vec![false; values.len()], points, values }
    }

    /// The indices of the points worth climbing from, the most promising first.
    pub fn ranked(&self) -> Vec<usize> {
        rank(self.points.len() / self.values.len().max(1), &self.points, &self.values)
    }

    /// A point and its value, for a climb to start at.
    pub fn take(&mut self, at: usize) -> (&[f64], f64) {
        let dim = self.points.len() / self.values.len();
        self.is_used[at] = true;
        (&self.points[at * dim..][..dim], self.values[at])
    }

    pub fn push(&mut self, point: &[f64], value: f64) {
        self.points.extend(point);
        self.values.push(value);
        self.is_used.push(false);
    }
}

/// The origin, then draws from N(0, 4 I).
///
/// The first coordinates follow a randomly shifted Kronecker sequence, whose steps are powers of
/// the root of x^(k+1) = x + 1. Unlike independent draws, it leaves no large hole for a mode to
/// hide in. In higher dimension no affordable number of draws covers the space, so there are fewer.
pub fn wide_draws(dim: usize, effort: f64, stream: &mut Stream) -> Vec<f64> {
    let count = (effort * (2400 / dim).clamp(128, 600 * dim) as f64) as usize;
    let mut points = vec![0.0; count * dim];
    let draws = &mut points[dim..];
    fill_normal(stream, draws);
    let even = dim.min(EVEN_COORDINATES);
    let root = (0..50).fold(1.0, |x: f64, _| (1.0 + x).powf(1.0 / (even + 1) as f64));
    for axis in 0..even {
        let step = root.powi(-1 - axis as i32);
        let mut level: f64 = stream.random();
        for draw in draws.chunks_exact_mut(dim) {
            level = (level + step).fract();
            draw[axis] = xsf::ndtri(level.max(f64::EPSILON));
        }
    }
    draws.iter_mut().for_each(|u| *u *= WIDENING);
    points
}

/// Copies of the `tops`, each with one or two coordinates drawn afresh or taken from another place in
/// it. Modes that come from a symmetry or an alias often differ in no more than that.
pub fn variations(tops: &[&[f64]], count: usize, stream: &mut Stream) -> Vec<f64> {
    let mut points = Vec::new();
    for top in tops.iter().cycle().take(count) {
        let mut point = top.to_vec();
        let [i, j] = [(); 2].map(|()| stream.random_range(0..point.len()));
        let mut fresh = [0.0; 2];
        fill_normal(stream, &mut fresh);
        match stream.random_range(0..8) {
            0 if i != j => point.swap(i, j),
            1 | 2 => (point[i], point[j]) = (fresh[0], fresh[1]),
            _ => point[i] = fresh[0],
        }
        points.append(&mut point);
    }
    points
}

/// A point is ranked by how many others lie closer to it than the nearest higher one, and then by
/// height, so the top of each sampled hill comes early, however low the hill. This is
/// nearest-better clustering (Preuss 2010, "Niching the CMA-ES via nearest-better clustering") with
/// counts for distances, which makes it indifferent to how densely a region was sampled.
fn rank(dim: usize, points: &[f64], values: &[f64]) -> Vec<usize> {
    let mut order: Vec<usize> = (0..values.len()).filter(|&i| values[i].is_finite()).collect();
    order.sort_by(|&a, &b| values[b].total_cmp(&values[a]));
    // Equal values mark a plateau, which one point can stand for.
    order.dedup_by(|a, b| values[*a] == values[*b]);
    order.truncate(MOST_RANKED);
    let n = order.len();
    let coordinates: Vec<f32> = (0..dim)
        .flat_map(|axis| order.iter().map(move |&i| points[i * dim + axis] as f32))
        .collect();
    let mut distances = vec![0.0; n];
    let mut ranked = Vec::with_capacity(n);
    for (place, &index) in order.iter().enumerate() {
        let beaten = vectorised(
            #[inline(always)]
            || neighbours_beaten(&coordinates, place, &mut distances),
        );
        ranked.push((Reverse(beaten), place, index));
    }
    ranked.sort_unstable();
    ranked.into_iter().map(|(_, _, index)| index).collect()
}

/// How many points are closer to the one at `place` than any before it. `coordinates` holds one
/// axis after another.
#[inline(always)]
fn neighbours_beaten(coordinates: &[f32], place: usize, distances: &mut [f32]) -> u32 {
    distances.fill(0.0);
    for axis in coordinates.chunks_exact(distances.len()) {
        let own = axis[place];
        for (distance, other) in distances.iter_mut().zip(axis) {
            *distance += (other - own) * (other - own);
        }
    }
    // Non-negative floats order as their bits do, and an integer minimum vectorises.
    let (higher, lower) = bytemuck::cast_slice::<f32, u32>(distances).split_at(place);
    let nearest = higher.iter().fold(u32::MAX, |least, &distance| least.min(distance));
    lower.iter().fold(0, |count: u32, &distance| count.wrapping_add(u32::from(distance < nearest)))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_top_of_a_low_hill_comes_before_the_slopes_of_a_high_one() {
        let points = [0.0, 1.0, 2.0, 3.0, 4.0, 5.0, 6.0, 7.0];
        let values = [8.0, 9.0, 7.0, -5.0, 0.0, 1.0, -1.0, f64::NEG_INFINITY];
        assert_eq!(rank(1, &points, &values), [1, 5, 0, 2, 4, 6, 3]);
    }
}
