//! The extended (Tucker) format: a core's block from a few of its fibres and a few of its nodes.
//!
//! The F fibres of a block are functions of one coordinate, and together they often span only m ≪ n
//! dimensions. Elimination on a few whole fibres finds m such functions and m nodes, and every other
//! fibre is interpolated there: about m (n + F) evaluations in place of n F. Another entry or so of
//! each fibre measures the error, and points to the fibres that are needed whole.
//!
//! The format is that of Strössner, Sun and Kressner (2024), "Approximation in the extended
//! functional tensor train format". Here the fibres come from the block itself, so none is wasted.

use crate::math::sums::dot;
use crate::run::Result;

/// Whole fibres that are fetched together.
const FIBRES_A_ROUND: usize = 4;
/// Where there are few fibres, each gets several checks, or a kink could slip between them.
const MIN_CHECKS: usize = 64;
/// Its multiples spread the checks evenly over the nodes.
const GOLDEN: f64 = 0.618_033_988_749_894_9;

/// A block whose entry at (column, node, row) has that place in a C-ordered array.
#[derive(Debug, Clone, Copy)]
pub struct Shape {
    pub columns: usize,
    pub size: usize,
    pub rows: usize,
}

/// Functions of the node, each 1 at its own node and 0 at those of the earlier ones.
struct Skeleton {
    shape: Shape,
    /// The place of each fibre's first entry.
    starts: Vec<usize>,
    nodes: Vec<usize>,
    functions: Vec<Vec<f64>>,
}

/// The whole block to within about `tolerance` of its norm, and the dimension of its fibres' span.
///
/// `fetch` is told which entries to evaluate next. It returns all those so far, on a scale that may
/// change, with zeros for the rest.
pub fn complete(
    shape: Shape,
    tolerance: f64,
    mut fetch: impl FnMut(&[bool]) -> Result<Vec<f64>>,
) -> Result<(Vec<f64>, usize)> {
    let Shape { columns, size, rows } = shape;
    let count = columns * rows;
    let starts = (0..count).map(|fibre| fibre / rows * size * rows + fibre % rows).collect();
    let mut skeleton = Skeleton { shape, starts, nodes: Vec::new(), functions: Vec::new() };
    let each = MIN_CHECKS.div_ceil(count).min(size);
    let check = |i: usize| ((((i + 1) as f64 * GOLDEN).fract() * size as f64) as usize, i / each);
    let checks: Vec<(usize, usize)> = (0..count * each).map(check).collect();
    let mut block = fetch(&skeleton.mask(checks.iter().copied()))?;
    let mut unseen: Vec<usize> = (0..count).collect();
    while !unseen.is_empty() {
        let (misfits, energy) = (skeleton.misfits(&block, &checks), dot(&block, &block));
        let error: f64 = unseen.iter().map(|&fibre| misfits[fibre]).sum();
        if error * (size as f64) < tolerance.powi(2) * energy * each as f64 {
            break;
        }
        unseen.sort_by(|&a, &b| misfits[a].total_cmp(&misfits[b]));
        // With one row or column, the span is the rank itself, and has no fibre to spare. And checks
        // that are all zero give no hint of where the function lives.
        let wanted = if rows.min(columns) > 1 && energy > 0.0 { FIBRES_A_ROUND } else { count };
        let fibres = unseen.split_off(unseen.len().saturating_sub(wanted));
        let entries = fibres.iter().flat_map(|&fibre| (0..size).map(move |node| (node, fibre)));
        block = fetch(&skeleton.mask(entries))?;

        let known = skeleton.nodes.len();
        skeleton.extend(&block, &fibres, tolerance.powi(2) * dot(&block, &block) / count as f64);
        if skeleton.nodes.len() == known {
            break;
        }
        let new = &skeleton.nodes[known..];
        let entries = new.iter().flat_map(|&node| unseen.iter().map(move |&fibre| (node, fibre)));
        block = fetch(&skeleton.mask(entries))?;
    }
    Ok((skeleton.interpolate(&block), skeleton.nodes.len()))
}

impl Skeleton {
    fn place(&self, node: usize, fibre: usize) -> usize {
        self.starts[fibre] + node * self.shape.rows
    }

    fn mask(&self, entries: impl Iterator<Item = (usize, usize)>) -> Vec<bool> {
        let mut mask = vec![false; self.starts.len() * self.shape.size];
        entries.for_each(|(node, fibre)| mask[self.place(node, fibre)] = true);
        mask
    }

    /// For each function, its coefficient in every fibre.
    fn coefficients(&self, block: &[f64]) -> Vec<f64> {
        let count = self.starts.len();
        let mut coefficients = Vec::with_capacity(self.nodes.len() * count);
        for (j, &node) in self.nodes.iter().enumerate() {
            coefficients.extend((0..count).map(|fibre| block[self.place(node, fibre)]));
            let (earlier, row) = coefficients.split_at_mut(j * count);
            for (function, earlier) in self.functions.iter().zip(earlier.chunks_exact(count)) {
                subtract(row, function[node], earlier);
            }
        }
        coefficients
    }

    /// The sum of each fibre's squared errors at the `checks`, which are nodes and fibres.
    fn misfits(&self, block: &[f64], checks: &[(usize, usize)]) -> Vec<f64> {
        let (coefficients, count) = (self.coefficients(block), self.starts.len());
        let mut misfits = vec![0.0; count];
        for &(node, fibre) in checks {
            let terms = self.functions.iter().zip(coefficients.chunks_exact(count));
            let fitted: f64 = terms.map(|(function, row)| function[node] * row[fibre]).sum();
            misfits[fibre] += (block[self.place(node, fibre)] - fitted).powi(2);
        }
        misfits
    }

    /// Adds functions until the squared error of each of the whole `fibres` is within `allowance`.
    fn extend(&mut self, block: &[f64], fibres: &[usize], allowance: f64) {
        let mut residuals: Vec<Vec<f64>> = Vec::with_capacity(fibres.len());
        for &fibre in fibres {
            let mut values: Vec<f64> =
                (0..self.shape.size).map(|node| block[self.place(node, fibre)]).collect();
            for (function, &node) in self.functions.iter().zip(&self.nodes) {
                let coefficient = values[node];
                subtract(&mut values, coefficient, function);
            }
            residuals.push(values);
        }
        loop {
            residuals.sort_by(|a, b| dot(a, a).total_cmp(&dot(b, b)));
            let Some(mut function) = residuals.pop().filter(|worst| dot(worst, worst) > allowance)
            else {
                return;
            };
            let sizes = function.iter().map(|value| value.abs()).enumerate();
            let node = sizes.max_by(|a, b| a.1.total_cmp(&b.1)).map_or(0, |(node, _)| node);
            let peak = function[node];
            function.iter_mut().for_each(|value| *value /= peak);
            for residual in &mut residuals {
                let coefficient = residual[node];
                subtract(residual, coefficient, &function);
            }
            self.nodes.push(node);
            self.functions.push(function);
        }
    }

    fn interpolate(&self, block: &[f64]) -> Vec<f64> {
        let (count, rows) = (self.starts.len(), self.shape.rows);
        let (coefficients, mut whole) = (self.coefficients(block), vec![0.0; block.len()]);
        let mut at_node = vec![0.0; count];
        for node in 0..self.shape.size {
            at_node.fill(0.0);
            for (function, row) in self.functions.iter().zip(coefficients.chunks_exact(count)) {
                subtract(&mut at_node, -function[node], row);
            }
            for (column, values) in at_node.chunks_exact(rows).enumerate() {
                whole[self.place(node, column * rows)..][..rows].copy_from_slice(values);
            }
        }
        whole
    }
}

fn subtract(values: &mut [f64], factor: f64, other: &[f64]) {
    values.iter_mut().zip(other).for_each(|(value, other)| *value -= factor * other);
}
