//! Functional tensor trains.

use std::sync::Arc;

use faer::linalg::matmul::matmul;
use faer::{Accum, Mat, MatMut, MatRef, Par};

use super::basis::share;
use super::{Basis, Grid};
use crate::math::lanes::MAX_LANES;
use crate::run::{Error, Result, check_room};

/// No cross makes a higher rank. Tables grow with its square.
const MAX_RANK: usize = 512;

/// A matrix of functions of one coordinate, by its values at the nodes.
#[derive(Debug, Clone)]
pub struct Core {
    pub left: usize,
    pub right: usize,
    pub size: usize,
    /// Entry (a, b) at node j is `values[(a * right + b) * size + j]`.
    pub values: Vec<f64>,
}

impl Core {
    pub fn from_fn(
        left: usize,
        right: usize,
        size: usize,
        entry: impl Fn(usize, usize, usize) -> f64,
    ) -> Self {
        let mut values = Vec::with_capacity(left * right * size);
        for (a, b) in (0..left).flat_map(|a| (0..right).map(move |b| (a, b))) {
            values.extend((0..size).map(|node| entry(a, b, node)));
        }
        Self { left, right, size, values }
    }

    /// Entry (a, b) at every node.
    #[inline]
    pub fn function(&self, a: usize, b: usize) -> &[f64] {
        &self.values[(a * self.right + b) * self.size..][..self.size]
    }

    /// The first rows and columns.
    pub fn block(&self, left: usize, right: usize) -> Self {
        let mut values = Vec::with_capacity(left * right * self.size);
        for row in self.values.chunks_exact(self.right * self.size).take(left) {
            values.extend_from_slice(&row[..right * self.size]);
        }
        Self { left, right, size: self.size, values }
    }

    /// The core with `matrix` applied to each of its functions.
    pub fn transformed(&self, matrix: &Mat<f64>) -> Self {
        let (size, count) = (matrix.nrows(), self.left * self.right);
        let mut values = vec![0.0; size * count];
        let functions = MatRef::from_column_major_slice(&self.values, self.size, count);
        let product = MatMut::from_column_major_slice_mut(&mut values, size, count);
        matmul(product, Accum::Replace, matrix, functions, 1.0, Par::Seq);
        Self { size, values, ..*self }
    }

    /// The numbers that a map's layer takes for a core of these ranks in `basis`: copies of the core,
    /// and tables that are padded to whole vectors.
    pub(super) fn layer_room(&self, basis: Basis) -> f64 {
        let [left, right] = [self.left, self.right].map(|rank| rank.next_multiple_of(MAX_LANES));
        let each_node = 2 * self.left * self.right + self.left * right + 2 * self.left * left;
        each_node as f64 * basis.size() as f64
    }

    /// What [`cores_from_arrays`] takes for it.
    pub fn array(&self) -> ([usize; 3], &[f64]) {
        ([self.left, self.right, self.size], &self.values)
    }
}

/// Checks cores, each with its shape: left rank, right rank and the size of its basis.
pub fn cores_from_arrays(
    bases: &[Basis],
    arrays: Vec<([usize; 3], Vec<f64>)>,
) -> Result<Vec<Core>> {
    let (mut rank, mut cores) = (1, Vec::new());
    let bases = Basis::for_each_variable(bases, arrays.len())?;
    for (([left, right, size], values), basis) in arrays.into_iter().zip(bases) {
        if left != rank || size != basis.size() || !(1..=MAX_RANK).contains(&right) {
            let reason = format!("cannot have shape {:?} there", [left, right, size]);
            return Err(Error::invalid(format!("core {}", cores.len()), reason));
        }
        rank = right;
        cores.push(Core { left, right, size, values });
    }
    if cores.is_empty() || rank != 1 {
        return Err(Error::invalid("a train", "must end with a core of rank 1"));
    }
    Ok(cores)
}

/// The cores of the same function of the coordinates in the opposite order.
pub fn reversed(cores: &[Core]) -> Vec<Core> {
    let transpose = |core: &Core| {
        let mut values = Vec::with_capacity(core.values.len());
        for b in 0..core.right {
            (0..core.left).for_each(|a| values.extend_from_slice(core.function(a, b)));
        }
        Core { left: core.right, right: core.left, size: core.size, values }
    };
    cores.iter().rev().map(transpose).collect()
}

/// g(u) = H₁(u₁) ⋯ H_d(u_d), a product of matrices of functions of one coordinate each.
///
/// Bigoni, Engsig-Karup and Marzouk (2016), "Spectral tensor-train decomposition".
#[derive(Debug, Clone)]
pub struct TensorTrain {
    pub(super) grids: Vec<Arc<Grid>>,
    pub(super) cores: Vec<Core>,
}

impl TensorTrain {
    /// The train with these cores, and one basis for all of them or one for each.
    pub fn from_core_arrays(bases: &[Basis], arrays: Vec<([usize; 3], Vec<f64>)>) -> Result<Self> {
        if !bases.iter().all(|basis| basis.family().is_piecewise()) {
            return Err(Error::invalid("a train", "must have piecewise bases"));
        }
        let cores = cores_from_arrays(bases, arrays)?;
        let bases = Basis::for_each_variable(bases, cores.len())?;
        let train = Self { grids: share(&bases, |basis| Arc::new(Grid::new(basis))), cores };
        train.check_room().map(|()| train)
    }

    /// Refuses a train whose layer would not fit in memory.
    pub fn check_room(&self) -> Result<()> {
        let pairs = self.cores.iter().zip(&self.grids);
        check_room("the map", pairs.map(|(core, grid)| core.layer_room(grid.basis)).sum())
    }

    /// What [`Self::from_core_arrays`] takes.
    pub fn core_arrays(&self) -> impl Iterator<Item = ([usize; 3], &[f64])> {
        self.cores.iter().map(Core::array)
    }

    pub fn bases(&self) -> Vec<Basis> {
        self.grids.iter().map(|grid| grid.basis).collect()
    }

    pub fn dim(&self) -> usize {
        self.cores.len()
    }

    /// The d − 1 ranks between neighbouring cores.
    pub fn ranks(&self) -> Vec<usize> {
        self.cores[1..].iter().map(|core| core.left).collect()
    }

    /// The same function of the coordinates in the opposite order.
    pub fn reversed(&self) -> Self {
        Self { grids: self.grids.iter().rev().cloned().collect(), cores: reversed(&self.cores) }
    }

    /// Scales g to unit norm under N(0, I), and arranges that ∫ Hₖ Hₖᵀ ρ = I for every core.
    ///
    /// Then the integral of g² over the coordinates after k is ‖H₁ ⋯ Hₖ‖².
    pub(super) fn orthonormalise(&mut self) {
        let mut carried = Mat::<f64>::identity(1, 1);
        for (core, grid) in self.cores.iter_mut().zip(&self.grids).rev() {
            let size = core.size;
            let mut unfolded = Mat::zeros(carried.nrows() * size, core.left);
            for (a, row) in core.values.chunks_exact(core.right * size).enumerate() {
                let product =
                    MatRef::from_column_major_slice(row, size, core.right) * carried.transpose();
                for (b, function) in unfolded.col_as_slice_mut(a).chunks_exact_mut(size).enumerate()
                {
                    function.copy_from_slice(product.col_as_slice(b));
                    grid.to_orthonormal(function);
                }
            }
            let factors = unfolded.qr();
            let rows = factors.compute_thin_Q();
            let mut values: Vec<f64> =
                (0..rows.ncols()).flat_map(|a| rows.col_as_slice(a)).copied().collect();
            values.chunks_exact_mut(size).for_each(|function| grid.to_nodal(function));
            *core = Core { left: rows.ncols(), right: carried.nrows(), size, values };
            carried = factors.thin_R()
                * faer::Scale(factors.thin_R().norm_max().max(f64::MIN_POSITIVE).recip());
        }
    }
}
