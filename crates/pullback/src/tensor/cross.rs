//! Cross approximation of a non-negative function known by its logarithm.

use std::collections::HashMap;
use std::hash::{BuildHasherDefault, Hasher};
use std::sync::Arc;

use faer::linalg::solvers::Solve;
use faer::{Mat, MatRef};
use rand::RngExt;

use super::train::Core;
use super::{Grid, TensorTrain};
use crate::math::elementary;
use crate::math::maxvol::maxvol;
use crate::run::{Error, Purpose, Result, stream};

/// The weight of a probe's fibres beside that of the pivots' fibres, which is 1.
const PROBE_WEIGHT: f64 = 0.3;

/// Writes log g for a batch of points, each given by its coordinates u.
pub type LogFunction<'a> = dyn FnMut(&[f64], &mut [f64]) -> Result<()> + 'a;

/// How ranks may change in a sweep.
#[derive(Debug, Clone, Copy)]
pub struct Growth {
    /// Probes added at each core.
    pub kick: usize,
    /// More probes are added until a core has this many columns.
    pub min_columns: usize,
    pub max_rank: usize,
    /// The relative L² error at which each core's singular values are cut.
    pub tolerance: f64,
}

/// A grid point, or the part of one on one side of a core.
#[derive(Debug, Clone)]
struct Pivot {
    /// A node for each coordinate; only those on the pivot's side count.
    nodes: Vec<u16>,
    /// The sum of those nodes' keys.
    key: u64,
    /// The log of the product of their weights.
    log_weight: f64,
    /// The log norm of the interface's functions there.
    log_norm: f64,
}

/// Orthonormal functions of the coordinates on one side of a core, known at as many pivots.
#[derive(Debug, Clone)]
struct Interface {
    pivots: Vec<Pivot>,
    /// Row i holds the functions at pivot i, scaled to unit norm.
    values: Mat<f64>,
}

impl Interface {
    /// The constant function of no coordinates.
    fn end(dim: usize) -> Self {
        let pivot = Pivot { nodes: vec![0; dim], key: 0, log_weight: 0.0, log_norm: 0.0 };
        Self { pivots: vec![pivot], values: Mat::identity(1, 1) }
    }

    fn unknown() -> Self {
        Self { pivots: Vec::new(), values: Mat::new() }
    }

    /// Turns values at the pivots, a row for each, into coefficients of the functions.
    fn coefficients(&self, values: MatRef<'_, f64>) -> Mat<f64> {
        self.values.partial_piv_lu().solve(values)
    }
}

/// Alternating cross approximation in L²(N(0, I)), with maxvol pivots and residual enrichment.
///
/// At core k, g is evaluated on (left pivots) × (nodes) × (right pivots and a few probes, points
/// where the last train was poor). The block is expressed in the orthonormal interfaces on both
/// sides and cut by its singular values; maxvol then picks the next left pivots. Sweeps alternate
/// in direction, and the pivots of one function start the next.
///
/// Oseledets and Tyrtyshnikov (2010), "TT-cross approximation for multidimensional arrays";
/// Dolgov and Savostyanov (2014), "Alternating minimal energy methods for linear systems in higher
/// dimensions".
pub struct Cross {
    grid: Arc<Grid>,
    /// The coordinates in the order of the next sweep.
    order: Vec<usize>,
    /// What lies ahead of each core of that sweep.
    ahead: Vec<Interface>,
    /// A random key for each coordinate and node. Their sum names a grid point.
    keys: Vec<Vec<u64>>,
    known: HashMap<u64, usize, BuildHasherDefault<KeyHasher>>,
    log_values: Vec<f64>,
}

impl Cross {
    pub fn new(grid: Arc<Grid>, dim: usize) -> Self {
        let mut random = stream(0, Purpose::Construction, 0);
        let keys = (0..dim).map(|_| grid.nodes.iter().map(|_| random.random()).collect()).collect();
        let mut ahead = vec![Interface::unknown(); dim - 1];
        ahead.push(Interface::end(dim));
        Self {
            grid,
            order: (0..dim).collect(),
            ahead,
            keys,
            known: HashMap::default(),
            log_values: Vec::new(),
        }
    }

    /// Forgets the values of the last function and keeps its pivots.
    pub fn change_function(&mut self) {
        self.known.clear();
        self.log_values.clear();
    }

    /// An upper bound on the evaluations of the next sweep.
    pub fn cost(&self, growth: Growth) -> usize {
        let mut rank = 1;
        let cores = self.ahead.iter().enumerate().map(|(position, ahead)| {
            let last = position + 1 == self.order.len();
            let columns = if last { 1 } else { column_count(ahead, growth) };
            let rows = rank * self.grid.nodes.len();
            rank = columns.min(rows).min(growth.max_rank);
            rows * columns
        });
        cores.sum()
    }

    /// One sweep. `probes` are points u, the most useful first. It gives a multiple of g, or `None`
    /// if g was zero wherever it looked.
    pub fn sweep(
        &mut self,
        log_function: &mut LogFunction<'_>,
        probes: &[f64],
        growth: Growth,
    ) -> Result<Option<TensorTrain>> {
        let dim = self.order.len();
        let size = self.grid.nodes.len();
        let mut probes: Vec<Pivot> =
            probes.chunks_exact(dim).map(|point| self.snap(point)).collect();
        let mut behind = vec![Interface::end(dim)];
        let mut cores = Vec::with_capacity(dim);
        for position in 0..dim {
            let coordinate = self.order[position];
            let mut columns = self.ahead[position].pivots.clone();
            let wanted = column_count(&self.ahead[position], growth);
            for probe in &mut probes {
                probe.key = probe
                    .key
                    .wrapping_sub(self.keys[coordinate][usize::from(probe.nodes[coordinate])]);
                if columns.len() < wanted && columns.iter().all(|column| column.key != probe.key) {
                    columns.push(probe.clone());
                }
            }
            let left = &behind[position];
            let log_block = self.evaluate(log_function, position, &left.pivots, &columns)?;
            let Some(block) = self.in_interfaces(log_block, left, &self.ahead[position], &columns)
            else {
                return Ok(None);
            };
            let functions = leading_directions(block, growth)?;
            let rank = left.pivots.len();
            cores.push(Core::from_fn(rank, functions.ncols(), size, |a, b, node| {
                functions[(node * rank + a, b)] / self.grid.weights[node]
            }));
            if position + 1 < dim {
                behind.push(self.next_interface(left, coordinate, &functions));
            }
        }
        let train = TensorTrain { grid: self.grid.clone(), cores };
        let in_order = self.order[0] == 0;
        behind.reverse();
        self.ahead = behind;
        self.order.reverse();
        Ok(Some(if in_order { train } else { train.reversed() }))
    }

    fn snap(&self, point: &[f64]) -> Pivot {
        let nodes: Vec<u16> = point.iter().map(|&u| self.grid.nearest(u) as u16).collect();
        let key = nodes
            .iter()
            .zip(&self.keys)
            .fold(0u64, |sum, (&node, keys)| sum.wrapping_add(keys[usize::from(node)]));
        Pivot { nodes, key, log_weight: 0.0, log_norm: 0.0 }
    }

    /// log g with a row for each (node, left pivot) and a column for each right pivot. No grid
    /// point is evaluated twice.
    fn evaluate(
        &mut self,
        log_function: &mut LogFunction<'_>,
        position: usize,
        left: &[Pivot],
        right: &[Pivot],
    ) -> Result<Mat<f64>> {
        let (coordinate, nodes) = (self.order[position], &self.grid.nodes);
        let first_new = self.log_values.len();
        let mut places = vec![0; right.len() * nodes.len() * left.len()];
        let mut points = Vec::with_capacity(places.len() * self.order.len());
        self.known.reserve(places.len());
        // Points with the same first coordinates come together, so that maps can share their work.
        let (height, forward) = (nodes.len() * left.len(), self.order[0] == 0);
        let (leading, trailing) = if forward { (left, right) } else { (right, left) };
        let at_nodes =
            |indices: &[u16]| indices.iter().map(|&node| nodes[usize::from(node)]).collect();
        let endings: Vec<Vec<f64>> =
            trailing.iter().map(|tail| at_nodes(&tail.nodes[coordinate + 1..])).collect();
        for (i, head) in leading.iter().enumerate() {
            let mut beginning: Vec<f64> = at_nodes(&head.nodes[..=coordinate]);
            for (node, key) in self.keys[coordinate].iter().enumerate() {
                beginning[coordinate] = nodes[node];
                for (j, (tail, ending)) in trailing.iter().zip(&endings).enumerate() {
                    let (row, column) = if forward { (i, j) } else { (j, i) };
                    let entry = self.known.entry(key.wrapping_add(head.key).wrapping_add(tail.key));
                    places[column * height + node * left.len() + row] =
                        *entry.or_insert_with(|| {
                            points.extend_from_slice(&beginning);
                            points.extend_from_slice(ending);
                            self.log_values.push(f64::NEG_INFINITY);
                            self.log_values.len() - 1
                        });
                }
            }
        }
        log_function(&points, &mut self.log_values[first_new..])?;
        Ok(Mat::from_fn(height, right.len(), |row, column| {
            self.log_values[places[column * height + row]]
        }))
    }

    /// The block in orthonormal coordinates, so that its singular values measure L² error. The
    /// pivots' columns share a norm of 1, and each probe's column is scaled on its own.
    fn in_interfaces(
        &self,
        mut block: Mat<f64>,
        left: &Interface,
        right: &Interface,
        columns: &[Pivot],
    ) -> Option<Mat<f64>> {
        let (rank, size, known) = (left.pivots.len(), self.grid.nodes.len(), right.pivots.len());
        let row_shifts: Vec<f64> = (self.grid.weights.iter().map(|weight| weight.ln()))
            .flat_map(|log_weight| left.pivots.iter().map(move |pivot| log_weight - pivot.log_norm))
            .collect();
        let mut peaks = Vec::with_capacity(columns.len());
        for (column, pivot) in columns.iter().enumerate() {
            let values = block.col_as_slice_mut(column);
            values
                .iter_mut()
                .zip(&row_shifts)
                .for_each(|(value, shift)| *value += shift - pivot.log_norm);
            peaks.push(values.iter().copied().fold(f64::MIN, f64::max));
        }
        let shared_peak = peaks[..known].iter().copied().fold(f64::MIN, f64::max);
        peaks[..known].fill(shared_peak);
        let mut scaled = Vec::with_capacity(block.nrows() * block.ncols());
        for (column, peak) in peaks.iter().enumerate() {
            scaled.extend(block.col_as_slice(column).iter().map(|value| value - peak));
        }
        elementary::exp(&mut scaled);

        let solved =
            left.coefficients(MatRef::from_column_major_slice(&scaled, rank, size * columns.len()));
        let mut block = Mat::from_fn(rank * size, columns.len(), |row, column| {
            solved[(row % rank, column * size + row / rank)]
        });
        if known > 0 {
            let solved = right.coefficients(block.subcols(0, known).transpose());
            block.subcols_mut(0, known).copy_from(solved.transpose());
        }
        let groups = [(0, known, 1.0)]
            .into_iter()
            .chain((known..columns.len()).map(|probe| (probe, 1, PROBE_WEIGHT)));
        for (first, count, weight) in groups {
            let mut group = block.subcols_mut(first, count);
            let norm = group.norm_l2();
            if norm.is_normal() {
                group *= faer::Scale(weight / norm);
            } else {
                group.fill(0.0);
            }
        }
        (block.norm_max() > 0.0).then_some(block)
    }

    /// Extends `left` by one coordinate, to the functions whose coefficients are `functions`.
    fn next_interface(
        &self,
        left: &Interface,
        coordinate: usize,
        functions: &Mat<f64>,
    ) -> Interface {
        let (rank, size) = (left.pivots.len(), self.grid.nodes.len());
        let mut values = Mat::zeros(rank * size, functions.ncols());
        for column in 0..functions.ncols() {
            let product = &left.values
                * MatRef::from_column_major_slice(functions.col_as_slice(column), rank, size);
            for (node, rows) in values.col_as_slice_mut(column).chunks_exact_mut(rank).enumerate() {
                rows.copy_from_slice(product.col_as_slice(node));
            }
        }
        let log_sizes: Vec<f64> =
            left.pivots.iter().map(|pivot| pivot.log_norm + pivot.log_weight).collect();
        let peak = log_sizes.iter().copied().fold(f64::MIN, f64::max);
        let sizes: Vec<f64> =
            log_sizes.iter().map(|log_size| (log_size - peak).exp().max(1e-8)).collect();
        let weighted = Mat::from_fn(rank * size, values.ncols(), |row, column| {
            values[(row, column)] * sizes[row % rank]
        });

        let rows = maxvol(weighted.as_ref());
        let norms: Vec<f64> =
            rows.iter().map(|&row| values.row(row).norm_l2().max(f64::MIN_POSITIVE)).collect();
        let pivots = rows.iter().zip(&norms).map(|(row, norm)| {
            let (node, mut pivot) = (row / rank, left.pivots[row % rank].clone());
            pivot.nodes[coordinate] = node as u16;
            pivot.key = pivot.key.wrapping_add(self.keys[coordinate][node]);
            pivot.log_weight += self.grid.weights[node].ln();
            pivot.log_norm += (norm / self.grid.weights[node]).ln();
            pivot
        });
        Interface {
            pivots: pivots.collect(),
            values: Mat::from_fn(rows.len(), rows.len(), |i, j| values[(rows[i], j)] / norms[i]),
        }
    }
}

fn column_count(ahead: &Interface, growth: Growth) -> usize {
    (ahead.pivots.len() + growth.kick).max(growth.min_columns)
}

/// The left singular vectors that `growth` keeps.
fn leading_directions(block: Mat<f64>, growth: Growth) -> Result<Mat<f64>> {
    let svd = block
        .thin_svd()
        .map_err(|_| Error::Failed("a singular value decomposition did not converge".into()))?;
    let energies: Vec<f64> = svd.S().column_vector().iter().map(|value| value * value).collect();
    let mut allowance = growth.tolerance.powi(2) * energies.iter().sum::<f64>();
    let dropped = energies.iter().rev().take_while(|&energy| {
        allowance -= energy;
        allowance > 0.0
    });
    let rank = (energies.len() - dropped.count()).clamp(1, growth.max_rank);
    Ok(svd.U().subcols(0, rank).to_owned())
}

/// The keys are random already.
#[derive(Default)]
struct KeyHasher(u64);

impl Hasher for KeyHasher {
    fn finish(&self) -> u64 {
        self.0
    }

    fn write_u64(&mut self, key: u64) {
        self.0 = key;
    }

    fn write(&mut self, bytes: &[u8]) {
        self.0 = bytes.iter().fold(self.0, |hash, &byte| hash << 8 | u64::from(byte));
    }
}
