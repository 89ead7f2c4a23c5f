//! The geometry of a piecewise basis in a map: its elements, nodes and mass matrix.
//!
//! The first and last elements are the constant tails. A position is measured by the probability
//! from one end of the line or the other, so that both tails keep full relative precision.

use std::f64::consts::PI;

use super::Basis;
use crate::math::normal::{from_signed_tails, to_signed_tails};

/// The elements end this many deviations from the centre.
const REACH: f64 = 4.0;
/// The elements have equal mass under a normal law of this deviation.
const SPREAD: f64 = 2.5;

/// An element as seen from one end of the line, in probabilities.
#[derive(Debug, Clone, Copy)]
pub struct Span {
    /// From that end to the element, across it, and from it to the other end.
    pub start: f64,
    pub width: f64,
    pub rest: f64,
    /// The element's place in increasing u.
    pub element: usize,
}

#[derive(Debug)]
pub struct Grid {
    pub basis: Basis,
    /// Every element in order from the lower end, and then in order from the upper.
    pub(super) spans: Vec<Span>,
    /// The nodes in increasing u.
    pub nodes: Vec<f64>,
    /// The square root of each function's integral under N(0, 1).
    pub(super) weights: Vec<f64>,
    /// Row m: the coefficients of sⁱ (1 − s)ᵖ⁻ⁱ in the m-th Lagrange polynomial of an element.
    pub(super) lagrange: Vec<Vec<f64>>,
    /// A Gauss rule on an element: row q holds √weight × the Lagrange polynomials at its point.
    pub(super) quadrature: Vec<Vec<f64>>,
    /// The Cholesky factor L of the mass matrix: `[j][i]` is L(j, j − i).
    mass_factor: Vec<Vec<f64>>,
}

impl Grid {
    pub fn new(basis: Basis) -> Self {
        let (order, size) = (basis.order(), basis.size());
        let edges = half_edges(basis.num_elems());
        let positions = element_nodes(order);
        let lagrange: Vec<_> = (0..=order).map(|m| lagrange_polynomial(&positions, m)).collect();
        let (points, point_weights) = xsf::roots_legendre(order + 1);
        let quadrature = (points.iter().zip(point_weights))
            .map(|(point, weight)| {
                lagrange
                    .iter()
                    .map(|row| (weight / 2.0).sqrt() * evaluate(row, (point + 1.0) / 2.0))
                    .collect()
            })
            .collect();

        let mut nodes: Vec<f64> = (0..size.div_ceil(2))
            .map(|node| {
                let (element, i) = (node / order + 1, node % order);
                let width = edges.get(element + 1).map_or(0.0, |end| end - edges[element]);
                -(edges[element] + width * positions[i]).min(0.5)
            })
            .collect();
        from_signed_tails(&mut nodes);
        nodes.extend((0..size / 2).rev().map(|node| -nodes[node]).collect::<Vec<_>>());

        let mut grid = Self {
            basis,
            spans: spans(&edges, basis.num_elems() + 2),
            nodes,
            weights: Vec::new(),
            lagrange,
            quadrature,
            mass_factor: Vec::new(),
        };
        grid.assemble_mass();
        grid
    }

    /// The number of elements, the two tails included.
    #[inline(always)]
    pub(super) fn elements(&self) -> usize {
        self.spans.len() / 2
    }

    /// The global index of an element's local node `i`.
    pub(super) fn node_of(&self, element: usize, i: usize) -> usize {
        let order = self.basis.order();
        (element * order + i).saturating_sub(order).min(self.basis.size() - 1)
    }

    fn assemble_mass(&mut self) {
        let (order, size) = (self.basis.order(), self.basis.size());
        let mut band = vec![vec![0.0; order + 1]; size];
        let mut integrals = vec![0.0; size];
        for &Span { element, width, .. } in &self.spans[..self.elements()] {
            for (i, m) in (0..=order).flat_map(|i| (0..=order).map(move |m| (i, m))) {
                let (row, column) = (self.node_of(element, i), self.node_of(element, m));
                let entry = width * self.quadrature.iter().map(|at| at[i] * at[m]).sum::<f64>();
                integrals[row] += entry;
                if row >= column {
                    band[row][row - column] += entry;
                }
            }
        }
        for row in 0..size {
            let first = row.saturating_sub(order);
            for column in first..=row {
                let known: f64 =
                    (first..column).map(|k| band[row][row - k] * band[column][column - k]).sum();
                let rest = band[row][row - column] - known;
                band[row][row - column] =
                    if row == column { rest.sqrt() } else { rest / band[column][0] };
            }
        }
        self.weights = integrals.into_iter().map(f64::sqrt).collect();
        self.mass_factor = band;
    }

    /// Turns nodal values into coordinates in an orthonormal basis: f ← Lᵀ f.
    pub(super) fn to_orthonormal(&self, values: &mut [f64]) {
        for node in 0..values.len() {
            values[node] = values[node] * self.mass_factor[node][0] + self.coupling(values, node);
        }
    }

    /// The inverse of [`Self::to_orthonormal`].
    pub(super) fn to_nodal(&self, values: &mut [f64]) {
        for node in (0..values.len()).rev() {
            values[node] = (values[node] - self.coupling(values, node)) / self.mass_factor[node][0];
        }
    }

    fn coupling(&self, values: &[f64], node: usize) -> f64 {
        let later = node + 1..values.len().min(node + self.basis.order() + 1);
        later.map(|row| self.mass_factor[row][row - node] * values[row]).sum()
    }
}

/// Where the nodes lie in an element that runs from 0 to 1.
pub fn element_nodes(order: usize) -> Vec<f64> {
    (0..=order).map(|i| 0.5 - 0.5 * (PI * i as f64 / order as f64).cos()).collect()
}

/// The coordinate u at each position t from −1 to 1. Elements are equally long in t.
pub fn coordinates(positions: &[f64]) -> Vec<f64> {
    let half = 0.5 - xsf::ndtr(-REACH / SPREAD);
    positions.iter().map(|t| SPREAD * xsf::ndtri(0.5 + half * t)).collect()
}

/// The log density of t under N(0, 1), up to a constant, at the coordinate `u`.
pub fn log_density_of_position(u: f64) -> f64 {
    0.5 * ((u / SPREAD).powi(2) - u * u)
}

fn spans(half_edges: &[f64], count: usize) -> Vec<Span> {
    let edge = |i: usize| half_edges.get(i).copied().unwrap_or_else(|| 1.0 - half_edges[count - i]);
    let span = |step: usize, element| {
        let outer = step.min(count - 1 - step);
        let width = half_edges[outer + 1] - half_edges[outer];
        Span { start: edge(step), width, rest: edge(count - 1 - step), element }
    };
    let from_upper = (0..count).map(|step| span(step, count - 1 - step));
    (0..count).map(|step| span(step, step)).chain(from_upper).collect()
}

/// The ends of the lower elements, as probabilities that rise from 0 to at least 1/2.
fn half_edges(num_elems: usize) -> Vec<f64> {
    let mut outermost = [REACH / SPREAD];
    to_signed_tails(&mut outermost);
    let step = (1.0 - 2.0 * outermost[0]) / num_elems as f64;
    let mut edges: Vec<f64> =
        (0..num_elems.div_ceil(2)).map(|i| outermost[0] + step * i as f64).collect();
    from_signed_tails(&mut edges);
    edges.iter_mut().for_each(|u| *u *= SPREAD);
    to_signed_tails(&mut edges);
    let last = if num_elems.is_multiple_of(2) { 0.5 } else { 1.0 - edges[edges.len() - 1] };
    [vec![0.0], edges, vec![last]].concat()
}

/// Π (s − sₖ)/(sₘ − sₖ) over k ≠ m, where s − sₖ = (1 − sₖ) s − sₖ (1 − s).
fn lagrange_polynomial(positions: &[f64], m: usize) -> Vec<f64> {
    let mut coefficients = vec![1.0];
    for (_, &root) in positions.iter().enumerate().filter(|(k, _)| *k != m) {
        let mut product = vec![0.0; coefficients.len() + 1];
        for (i, coefficient) in coefficients.iter().enumerate() {
            product[i] -= coefficient * root / (positions[m] - root);
            product[i + 1] += coefficient * (1.0 - root) / (positions[m] - root);
        }
        coefficients = product;
    }
    coefficients
}

fn evaluate(coefficients: &[f64], s: f64) -> f64 {
    (0..)
        .zip(coefficients)
        .fold(0.0, |sum, (i, coefficient)| sum * (1.0 - s) + coefficient * s.powi(i))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_mass_matrix_integrates_a_squared_polynomial() {
        for (order, num_elems) in [(1, 1), (1, 30), (1, 7), (2, 1), (3, 4), (4, 5), (8, 2)] {
            let grid = Grid::new(Basis::lagrange_p(order, num_elems).unwrap());
            assert!(grid.nodes.is_sorted() && (grid.nodes[0] + REACH).abs() < 1e-12);
            let nodal: Vec<f64> =
                grid.nodes.iter().map(|&u| xsf::ndtr(u).powi(order as i32)).collect();
            let (low, high, power) = (xsf::ndtr(-REACH), xsf::ndtr(REACH), 2 * order as i32);
            let inside = (high.powi(power + 1) - low.powi(power + 1)) / f64::from(power + 1);
            let exact = inside + low * (low.powi(power) + high.powi(power));

            let mut values = nodal.clone();
            grid.to_orthonormal(&mut values);
            assert!((values.iter().map(|v| v * v).sum::<f64>() - exact).abs() < 1e-12);
            grid.to_nodal(&mut values);
            assert!(values.iter().zip(&nodal).all(|(a, b)| (a - b).abs() < 1e-12));
        }
    }
}
