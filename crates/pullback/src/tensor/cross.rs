//! Cross approximation of a function on a grid.

use std::collections::HashMap;
use std::hash::{BuildHasherDefault, Hasher};
use std::sync::Arc;

use faer::{Mat, MatRef};
use rand::RngExt;

use super::interface::{Interface, Pivot};
use super::rounding::{energies, needed_rank, thin_svd};
use super::skeleton::{Shape, complete};
use super::train::{Core, reversed};
use crate::math::elementary;
use crate::math::sums::dot;
use crate::run::{Purpose, Result, check_room, stream};

/// The weight of a probe's fibres beside that of the pivots' fibres, which is 1.
const PROBE_WEIGHT: f64 = 0.3;
/// The numbers that a value takes while its block is factorised, among the known ones, and in the
/// cores and tables of a train.
const BLOCK_VALUE: f64 = 12.0;
const KNOWN_VALUE: f64 = 8.0;
const TRAIN_VALUE: f64 = 6.0;
/// What is blamed if memory is short.
pub(super) const RANK: &str = "the rank, for this basis and dimension,";

/// Writes the [`Values`] of g for a batch of points.
pub type Function<'a> = dyn FnMut(&[f64], &mut [f64]) -> Result<()> + 'a;

/// How a function is known.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Values {
    Plain,
    Logarithms,
}

/// The grid along one coordinate.
#[derive(Debug)]
pub struct Axis {
    /// At least two, in increasing order.
    pub nodes: Vec<f64>,
    /// The square root of each node's share in a mean.
    pub weights: Vec<f64>,
}

impl Axis {
    fn nearest(&self, u: f64) -> usize {
        let above = self.nodes.partition_point(|&node| node < u).clamp(1, self.nodes.len() - 1);
        above - usize::from(u - self.nodes[above - 1] < self.nodes[above] - u)
    }
}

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
    /// For the extended format, the relative error allowed in the span of a block's fibres.
    pub fibre_tolerance: Option<f64>,
}

/// What a sweep found.
pub struct Swept {
    /// Values at the nodes, with a mean square of 1.
    pub cores: Vec<Core>,
    /// The factor that makes them the function, if that is known by its plain values.
    pub scale: f64,
    /// The dimension of the span of each core's functions, if the format is extended.
    pub basis_dims: Vec<usize>,
    pub went_forward: bool,
}

/// Alternating cross approximation in the L² norm of the axes, with maxvol pivots and residual enrichment.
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
    pub(super) axes: Vec<Arc<Axis>>,
    kind: Values,
    /// The coordinates in the order of the next sweep.
    order: Vec<usize>,
    /// What lies ahead of each core of that sweep.
    ahead: Vec<Interface>,
    /// A random key for each coordinate and node. Their sum names a grid point.
    keys: Vec<Vec<u64>>,
    known: HashMap<u64, usize, BuildHasherDefault<KeyHasher>>,
    values: Vec<f64>,
}

/// The points of a core's block: (left pivots) × (nodes) × (columns).
#[derive(Clone, Copy)]
struct Block<'a> {
    coordinate: usize,
    left: &'a Interface,
    right: &'a Interface,
    /// The right pivots, and then the probes.
    columns: &'a [Pivot],
}

impl Cross {
    pub fn new(axes: Vec<Arc<Axis>>, kind: Values) -> Self {
        let (dim, mut random) = (axes.len(), stream(0, Purpose::Construction, 0));
        let keys =
            axes.iter().map(|axis| axis.nodes.iter().map(|_| random.random()).collect()).collect();
        let mut ahead = vec![Interface::unknown(); dim - 1];
        ahead.push(Interface::end(dim));
        Self {
            axes,
            kind,
            order: (0..dim).collect(),
            ahead,
            keys,
            known: HashMap::default(),
            values: Vec::new(),
        }
    }

    /// Forgets the values of the last function and keeps its pivots.
    pub fn change_function(&mut self) {
        self.known.clear();
        self.values.clear();
    }

    /// An upper bound on the evaluations of the next sweep.
    pub fn cost(&self, growth: Growth) -> usize {
        self.block_sizes(growth).sum()
    }

    /// Refuses the next sweep unless it fits in memory, and then `trains` trains like its result.
    pub fn check_room(&self, growth: Growth, trains: usize) -> Result<()> {
        let largest = self.block_sizes(growth).max().unwrap_or(0) as f64;
        // The extended format evaluates few of a block's points, and how many shows only later.
        let points = if growth.fibre_tolerance.is_some() { 0.0 } else { self.point_room() };
        let each_value = KNOWN_VALUE + TRAIN_VALUE * trains as f64;
        let kept = self.cost(growth) as f64 * each_value + (6 * self.values.len()) as f64;
        check_room(RANK, largest * (BLOCK_VALUE + points) + kept)
    }

    /// The numbers that a point takes on its way to the function.
    fn point_room(&self) -> f64 {
        6.0 * self.order.len() as f64
    }

    fn block_sizes(&self, growth: Growth) -> impl Iterator<Item = usize> {
        let mut rank = 1;
        self.ahead.iter().enumerate().map(move |(position, ahead)| {
            let last = position + 1 == self.order.len();
            let columns = if last { 1 } else { column_count(ahead, growth) };
            let rows = rank * self.axes[self.order[position]].nodes.len();
            rank = columns.min(rows).min(growth.max_rank);
            rows * columns
        })
    }

    /// One sweep. `probes` are points, the most useful first. It gives `None` if g was zero wherever
    /// it looked.
    pub fn sweep(
        &mut self,
        function: &mut Function<'_>,
        probes: &[f64],
        growth: Growth,
    ) -> Result<Option<Swept>> {
        self.check_room(growth, 1)?;
        let (dim, went_forward) = (self.order.len(), self.order[0] == 0);
        let mut probes: Vec<Pivot> =
            probes.chunks_exact(dim).map(|point| self.snap(point)).collect();
        let mut behind = vec![Interface::end(dim)];
        let (mut cores, mut basis_dims, mut scale) = (Vec::new(), Vec::new(), 0.0);
        for position in 0..dim {
            let (coordinate, right) = (self.order[position], self.ahead[position].clone());
            let (mut columns, axis) = (right.pivots.clone(), self.axes[coordinate].clone());
            let wanted = column_count(&right, growth);
            for probe in &mut probes {
                probe.key = probe
                    .key
                    .wrapping_sub(self.keys[coordinate][usize::from(probe.nodes[coordinate])]);
                if columns.len() < wanted && columns.iter().all(|column| column.key != probe.key) {
                    columns.push(probe.clone());
                }
            }
            let left = &behind[position];
            let block = Block { coordinate, left, right: &right, columns: &columns };
            let (scaled, peak, span) = self.sample(function, block, growth.fibre_tolerance)?;
            let Some((block, norm)) = self.in_interfaces(&scaled, block) else { return Ok(None) };
            let svd = thin_svd(block.as_ref())?;
            let kept = needed_rank(&energies(&svd), growth.tolerance, growth.max_rank);
            let (functions, rank) = (svd.U().subcols(0, kept).to_owned(), left.pivots.len());
            cores.push(Core::from_fn(rank, kept, axis.nodes.len(), |a, b, node| {
                functions[(node * rank + a, b)] / axis.weights[node]
            }));
            basis_dims.push(span);
            if position + 1 < dim {
                behind.push(left.extended((coordinate, &axis, &self.keys[coordinate]), &functions));
            } else {
                let sign = dot(functions.col_as_slice(0), block.col_as_slice(0));
                scale = (peak.exp() * norm).copysign(sign);
            }
        }
        behind.reverse();
        self.ahead = behind;
        self.order.reverse();
        if !went_forward {
            cores = reversed(&cores);
            basis_dims.reverse();
        }
        Ok(Some(Swept { cores, scale, basis_dims, went_forward }))
    }

    fn snap(&self, point: &[f64]) -> Pivot {
        let nodes: Vec<u16> =
            point.iter().zip(&self.axes).map(|(&u, axis)| axis.nearest(u) as u16).collect();
        let key = nodes
            .iter()
            .zip(&self.keys)
            .fold(0u64, |sum, (&node, keys)| sum.wrapping_add(keys[usize::from(node)]));
        Pivot { nodes, key, log_weight: 0.0, log_norm: 0.0 }
    }

    /// The block as [`Self::scale`] gives it, and the dimension of its fibres' span.
    fn sample(
        &mut self,
        function: &mut Function<'_>,
        block: Block<'_>,
        fibre_tolerance: Option<f64>,
    ) -> Result<(Vec<f64>, f64, usize)> {
        let (columns, rows) = (block.columns.len(), block.left.pivots.len());
        let size = self.axes[block.coordinate].nodes.len();
        let zero = if self.kind == Values::Plain { 0.0 } else { f64::NEG_INFINITY };
        let (mut values, mut peak) = (vec![zero; columns * size * rows], 0.0);
        let (scaled, span) = match fibre_tolerance {
            None => {
                self.evaluate(function, block, |_| true, &mut values)?;
                (self.scale(&values, block, &mut peak), size)
            }
            Some(tolerance) => complete(Shape { columns, size, rows }, tolerance, |wanted| {
                self.evaluate(function, block, |place| wanted[place], &mut values)?;
                Ok(self.scale(&values, block, &mut peak))
            })?,
        };
        Ok((scaled, peak, span))
    }

    /// Writes the `wanted` entries, in C order of (column, node, left pivot). No grid point is
    /// evaluated twice.
    fn evaluate(
        &mut self,
        function: &mut Function<'_>,
        Block { coordinate, left, columns: right, .. }: Block<'_>,
        wanted: impl Fn(usize) -> bool,
        block: &mut [f64],
    ) -> Result<()> {
        let (left, nodes) = (&left.pivots[..], &self.axes[coordinate].nodes);
        let (first_new, count) =
            (self.values.len(), (0..block.len()).filter(|&at| wanted(at)).count());
        check_room(RANK, count as f64 * self.point_room())?;
        let mut places = Vec::with_capacity(count);
        let mut points = Vec::with_capacity(count * self.order.len());
        self.known.reserve(count);
        // Points with the same first coordinates come together, so that maps can share their work.
        let (height, forward) = (nodes.len() * left.len(), self.order[0] == 0);
        let (leading, trailing) = if forward { (left, right) } else { (right, left) };
        let at_nodes = |pivot: &Pivot, range: std::ops::Range<usize>| -> Vec<f64> {
            range.map(|k| self.axes[k].nodes[usize::from(pivot.nodes[k])]).collect()
        };
        let endings: Vec<Vec<f64>> =
            trailing.iter().map(|tail| at_nodes(tail, coordinate + 1..self.axes.len())).collect();
        for (i, head) in leading.iter().enumerate() {
            let mut beginning = at_nodes(head, 0..coordinate + 1);
            for (node, key) in self.keys[coordinate].iter().enumerate() {
                beginning[coordinate] = nodes[node];
                for (j, (tail, ending)) in trailing.iter().zip(&endings).enumerate() {
                    let (row, column) = if forward { (i, j) } else { (j, i) };
                    let place = column * height + node * left.len() + row;
                    if !wanted(place) {
                        continue;
                    }
                    let entry = self.known.entry(key.wrapping_add(head.key).wrapping_add(tail.key));
                    let slot = entry.or_insert_with(|| {
                        points.extend_from_slice(&beginning);
                        points.extend_from_slice(ending);
                        self.values.push(f64::NEG_INFINITY);
                        self.values.len() - 1
                    });
                    places.push((place, *slot));
                }
            }
        }
        if !points.is_empty() {
            function(&points, &mut self.values[first_new..])?;
        }
        places.into_iter().for_each(|(place, slot)| block[place] = self.values[slot]);
        Ok(())
    }

    /// g times the nodes' weights, over the norms of the interfaces. The pivots' columns are divided
    /// by their largest entry, whose log goes to `shared_peak`, and each probe's column by its own.
    fn scale(&self, values: &[f64], block: Block<'_>, shared_peak: &mut f64) -> Vec<f64> {
        let Block { coordinate, left, right, columns } = block;
        let row_shifts: Vec<f64> = (self.axes[coordinate].weights.iter().map(|weight| weight.ln()))
            .flat_map(|log_weight| left.pivots.iter().map(move |pivot| log_weight - pivot.log_norm))
            .collect();
        let mut scaled = values.to_vec();
        if self.kind == Values::Plain {
            scaled.iter_mut().for_each(|value| *value = value.abs());
            elementary::ln(&mut scaled);
        }
        let mut peaks = Vec::with_capacity(columns.len());
        for (logs, pivot) in scaled.chunks_exact_mut(row_shifts.len()).zip(columns) {
            logs.iter_mut()
                .zip(&row_shifts)
                .for_each(|(log, shift)| *log += shift - pivot.log_norm);
            peaks.push(logs.iter().copied().fold(f64::MIN, f64::max));
        }
        let known = right.pivots.len();
        *shared_peak = peaks[..known].iter().copied().fold(f64::MIN, f64::max);
        peaks[..known].fill(*shared_peak);
        for (logs, peak) in scaled.chunks_exact_mut(row_shifts.len()).zip(peaks) {
            logs.iter_mut().for_each(|log| *log -= peak);
        }
        elementary::exp(&mut scaled);
        if self.kind == Values::Plain {
            scaled.iter_mut().zip(values).for_each(|(size, value)| *size = size.copysign(*value));
        }
        scaled
    }

    /// The block in orthonormal coordinates, so that its singular values measure L² error. The
    /// pivots' columns are divided by their norm, which comes with it, and each probe's by its own.
    fn in_interfaces(&self, scaled: &[f64], block: Block<'_>) -> Option<(Mat<f64>, f64)> {
        let Block { coordinate, left, right, columns } = block;
        let (rank, known) = (left.pivots.len(), right.pivots.len());
        let size = self.axes[coordinate].nodes.len();
        let solved =
            left.coefficients(MatRef::from_column_major_slice(scaled, rank, size * columns.len()));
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
        let shared_norm = block.subcols(0, known).norm_l2();
        for (first, count, weight) in groups {
            let mut group = block.subcols_mut(first, count);
            let norm = group.norm_l2();
            if norm.is_normal() {
                group *= faer::Scale(weight / norm);
            } else {
                group.fill(0.0);
            }
        }
        (block.norm_max() > 0.0).then_some((block, shared_norm))
    }
}

fn column_count(ahead: &Interface, growth: Growth) -> usize {
    (ahead.pivots.len() + growth.kick).max(growth.min_columns)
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
