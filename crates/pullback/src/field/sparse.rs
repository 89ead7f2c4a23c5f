//! The square root of a sparse covariance or precision, by Cholesky's factorisation.

use std::fmt;

use faer::dyn_stack::{MemBuffer, MemStack};
use faer::sparse::linalg::cholesky::{
    SymbolicCholesky, SymbolicCholeskyRaw, SymmetricOrdering, factorize_symbolic_cholesky,
};
use faer::sparse::{SparseColMat, Triplet};
use faer::{Par, Side};

use super::Factor;
use crate::map::{Record, check_diagonal, check_symmetry, is_pivot_lost};
use crate::run::{Error, Result, check, check_room, numbers_in, zeros};

type Matrix = SparseColMat<usize, f64>;

/// A = L Lᵀ, where L is triangular in the order of elimination but is numbered as A is. So its four
/// actions work in place.
pub(super) struct SparseFactor {
    matrix: Matrix,
    /// Whether S is L⁻ᵀ, and not L.
    is_precision: bool,
    /// In the order of elimination.
    columns: Vec<Column>,
    rows: Vec<usize>,
    values: Vec<f64>,
    log_det: f64,
}

/// Where a column lies in `rows` and in `values`. Its first entry is the diagonal one. The columns of
/// a dense block share their rows.
struct Column {
    first_row: usize,
    first_value: usize,
    len: usize,
}

/// A column's variable and diagonal entry, and the rows and values of its other entries.
type Entries<'a> = (usize, f64, &'a [usize], &'a [f64]);

impl SparseFactor {
    pub fn new(dim: usize, entries: &[(usize, usize, f64)], is_precision: bool) -> Result<Self> {
        let name = if is_precision { "precision" } else { "covariance" };
        let too_large = || Error::invalid(name, "has a factor that does not fit in memory");
        let indefinite = || Error::invalid(name, "must be positive definite");
        check_room(name, numbers_in(&[10, entries.len()]) + numbers_in(&[24, dim]))?;
        let matrix = symmetric(name, dim, entries)?;
        let (order, defaults) = (SymmetricOrdering::Amd, Default::default());
        let symbolic = factorize_symbolic_cholesky(matrix.symbolic(), Side::Lower, order, defaults)
            .map_err(|_| too_large())?;
        let mut values = zeros(name, &[symbolic.len_val()]).map_err(|_| too_large())?;
        let room = symbolic.factorize_numeric_llt_scratch::<f64>(Par::Seq, Default::default());
        let mut room = MemBuffer::try_new(room).map_err(|_| too_large())?;
        symbolic
            .factorize_numeric_llt(
                &mut values,
                matrix.as_ref(),
                Side::Lower,
                Default::default(),
                Par::Seq,
                MemStack::new(&mut room),
                Default::default(),
            )
            .map_err(|_| indefinite())?;

        let pattern = match symbolic.raw() {
            SymbolicCholeskyRaw::Simplicial(plain) => plain.row_idx().len(),
            SymbolicCholeskyRaw::Supernodal(blocks) => 2 * (blocks.row_idx().len() + dim),
        };
        check_room(name, (pattern + 4 * dim) as f64)?;
        let (columns, rows) = layout(&symbolic);
        let mut factor = Self { matrix, is_precision, columns, rows, values, log_det: 0.0 };
        let mut log_det = 0.0;
        for (at, pivot, ..) in factor.columns() {
            if is_pivot_lost(pivot, entry(&factor.matrix, at, at), dim) {
                return Err(indefinite());
            }
            log_det += pivot.ln();
        }
        factor.log_det = if is_precision { -log_det } else { log_det };
        Ok(factor)
    }

    pub fn from_record(mut record: Record, dim: usize) -> Result<Self> {
        let ([_, width], numbers) = record.array("entries")?;
        record.require(width == 3, "rows of three numbers")?;
        let entries = numbers.chunks_exact(3).map(|row| (row[0] as usize, row[1] as usize, row[2]));
        Self::new(dim, &entries.collect::<Vec<_>>(), record.value("is_precision")?)
    }

    fn columns(&self) -> impl DoubleEndedIterator<Item = Entries<'_>> {
        self.columns.iter().map(|column| {
            let rows = &self.rows[column.first_row..][..column.len];
            let values = &self.values[column.first_value..][..column.len];
            (rows[0], values[0], &rows[1..], &values[1..])
        })
    }

    /// Multiplies `v` by L, its transpose, or the inverse of either.
    fn act(&self, v: &mut [f64], is_inverse: bool, is_transposed: bool) -> Result<()> {
        check::len("vector", v, self.columns.len())?;
        match (is_inverse, is_transposed) {
            (false, false) => self.columns().rev().for_each(|(at, pivot, rows, values)| {
                scatter(v[at], rows, values, v);
                v[at] *= pivot;
            }),
            (true, false) => self.columns().for_each(|(at, pivot, rows, values)| {
                v[at] /= pivot;
                scatter(-v[at], rows, values, v);
            }),
            (false, true) => self.columns().for_each(|(at, pivot, rows, values)| {
                v[at] = pivot * v[at] + gather(rows, values, v);
            }),
            (true, true) => self.columns().rev().for_each(|(at, pivot, rows, values)| {
                v[at] = (v[at] - gather(rows, values, v)) / pivot;
            }),
        }
        Ok(())
    }
}

impl Factor for SparseFactor {
    fn multiply(&self, vector: &mut [f64]) -> Result<()> {
        self.act(vector, self.is_precision, self.is_precision)
    }

    fn multiply_transposed(&self, vector: &mut [f64]) -> Result<()> {
        self.act(vector, self.is_precision, !self.is_precision)
    }

    fn log_det(&self) -> f64 {
        self.log_det
    }

    fn has_inverse(&self) -> bool {
        true
    }

    fn solve(&self, vector: &mut [f64]) -> Result<()> {
        self.act(vector, !self.is_precision, self.is_precision)
    }

    fn solve_transposed(&self, vector: &mut [f64]) -> Result<()> {
        self.act(vector, !self.is_precision, !self.is_precision)
    }

    fn record(&self) -> Result<Record> {
        let row =
            |entry: Triplet<usize, usize, &f64>| [entry.row as f64, entry.col as f64, *entry.val];
        let numbers: Vec<f64> = self.matrix.triplet_iter().flat_map(row).collect();
        Record::new("sparse")
            .with_array("entries", &[numbers.len() / 3, 3], numbers)
            .with("is_precision", self.is_precision)
    }
}

impl fmt::Debug for SparseFactor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "SparseFactor({} columns, {} entries)", self.columns.len(), self.values.len())
    }
}

#[inline]
fn scatter(weight: f64, rows: &[usize], values: &[f64], v: &mut [f64]) {
    rows.iter().zip(values).for_each(|(&row, value)| v[row] += weight * value);
}

/// Four partial sums hide the latency of addition.
#[inline]
fn gather(rows: &[usize], values: &[f64], v: &[f64]) -> f64 {
    let ((rows, last_rows), (values, last_values)) =
        (rows.as_chunks::<4>(), values.as_chunks::<4>());
    let mut sums = [0.0; 4];
    for (rows, values) in rows.iter().zip(values) {
        (0..4).for_each(|lane| sums[lane] += values[lane] * v[rows[lane]]);
    }
    let last = last_rows.iter().zip(last_values).map(|(&row, value)| value * v[row]);
    last.fold((sums[0] + sums[2]) + (sums[1] + sums[3]), |sum, term| sum + term)
}

fn entry(matrix: &Matrix, row: usize, column: usize) -> f64 {
    matrix.get(row, column).copied().unwrap_or(0.0)
}

/// The matrix with these entries, if it is symmetric up to rounding and positive on its diagonal.
fn symmetric(name: &str, dim: usize, entries: &[(usize, usize, f64)]) -> Result<Matrix> {
    let triplets: Vec<_> = entries.iter().map(|&(i, j, value)| Triplet::new(i, j, value)).collect();
    if let Some((i, j, _)) = entries.iter().find(|(i, j, _)| *i.max(j) >= dim) {
        let reason =
            format!("must be {dim} by {dim} to match the mean, but has an entry [{i}, {j}]");
        return Err(Error::invalid(name, reason));
    }
    let matrix = Matrix::try_new_from_triplets(dim, dim, &triplets)
        .map_err(|_| Error::invalid(name, "does not fit in memory"))?;
    check::all_finite(name, matrix.val())?;
    let diagonal: Vec<f64> = (0..dim).map(|at| entry(&matrix, at, at)).collect();
    check_diagonal(name, diagonal.iter().copied())?;
    for Triplet { row, col, .. } in matrix.triplet_iter() {
        check_symmetry(
            name,
            row,
            col,
            |i, j| if i == j { diagonal[i] } else { entry(&matrix, i, j) },
        )?;
    }
    Ok(matrix)
}

/// The columns and their rows, from either of faer's two layouts.
fn layout(symbolic: &SymbolicCholesky<usize>) -> (Vec<Column>, Vec<usize>) {
    let (mut columns, mut rows) = (Vec::with_capacity(symbolic.ncols()), Vec::new());
    match symbolic.raw() {
        SymbolicCholeskyRaw::Simplicial(plain) => {
            rows.extend_from_slice(plain.row_idx());
            columns.extend(plain.col_ptr().windows(2).map(|ends| Column {
                first_row: ends[0],
                first_value: ends[0],
                len: ends[1] - ends[0],
            }));
        }
        SymbolicCholeskyRaw::Supernodal(blocks) => {
            for block in 0..blocks.n_supernodes() {
                let own = blocks.supernode_begin()[block]..blocks.supernode_end()[block];
                let (first_row, first_value) = (rows.len(), blocks.col_ptr_for_val()[block]);
                rows.extend(own.clone().chain(blocks.supernode(block).pattern().iter().copied()));
                let height = rows.len() - first_row;
                columns.extend((0..own.len()).map(|at| Column {
                    first_row: first_row + at,
                    first_value: first_value + at * (height + 1),
                    len: height - at,
                }));
            }
        }
    }
    if let Some(order) = symbolic.perm() {
        rows.iter_mut().for_each(|row| *row = order.arrays().0[*row]);
    }
    (columns, rows)
}
