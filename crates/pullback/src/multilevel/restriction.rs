//! The linear map from a fine level's parameters to a coarse level's.

use crate::map::Subspace;
use crate::math::sums::dot;
use crate::run::{Error, Purpose, Result, fill_normal, stream, zeros};

/// The share of a length that rounding can account for.
const ROUNDING: f64 = 1e-6;

/// y = A x, where A = L U for a lower-triangular L and orthonormal rows U.
#[derive(Debug, Clone)]
pub(super) struct Restriction {
    pub fine: usize,
    pub coarse: usize,
    /// U; `None` for the leading coordinates.
    directions: Option<Subspace>,
    /// L, row by row; empty for the identity.
    mixing: Vec<Vec<f64>>,
}

impl Restriction {
    pub fn leading(fine: usize, coarse: usize) -> Self {
        Self { fine, coarse, directions: None, mixing: Vec::new() }
    }

    /// Finds the matrix of `rule` from its values at the unit vectors.
    pub fn probe(
        fine: usize,
        coarse: usize,
        rule: impl Fn(&[f64]) -> Result<Vec<f64>>,
    ) -> Result<Self> {
        let refuse = |reason: String| Error::invalid("restrict", reason);
        let image = |x: &[f64]| match rule(x)? {
            y if y.len() == coarse && y.iter().all(|y| y.is_finite()) => Ok(y),
            y => Err(refuse(format!(
                "must give {coarse} finite numbers for {fine}, but gave {} numbers",
                y.len()
            ))),
        };
        let (mut matrix, mut x) = (zeros("restrict", &[coarse, fine])?, vec![0.0; fine]);
        for j in 0..fine {
            x[j] = 1.0;
            image(&x)?.into_iter().enumerate().for_each(|(i, entry)| matrix[i * fine + j] = entry);
            x[j] = 0.0;
        }
        fill_normal(&mut stream(0, Purpose::Construction, 0), &mut x);
        let (mut directions, mut mixing) =
            (Subspace { full_dim: fine, rows: Vec::new() }, Vec::new());
        for (row, y) in matrix.chunks_exact(fine).zip(image(&x)?) {
            let size = dot(row, row).sqrt();
            if (dot(row, &x) - y).abs() > ROUNDING * size * fine as f64 {
                return Err(refuse(
                    "must be linear, such as a choice of parameters or their means".into(),
                ));
            }
            directions.widen(row.to_vec(), ROUNDING * size);
            if directions.dim() == mixing.len() {
                return Err(refuse(
                    "must give numbers of which none follows from the others".into(),
                ));
            }

            mixing.push(directions.project(row));
        }
        Ok(Self { fine, coarse, directions: Some(directions), mixing })
    }

    /// The same with L = I, which takes N(0, I) to N(0, I).
    pub fn whitened(self) -> Self {
        Self { mixing: Vec::new(), ..self }
    }

    /// Writes A x.
    pub fn apply(&self, x: &[f64], y: &mut [f64]) {
        let Some(directions) = &self.directions else {
            return y.copy_from_slice(&x[..self.coarse]);
        };
        let white = directions.project(x);
        y.copy_from_slice(&white);
        y.iter_mut().zip(&self.mixing).for_each(|(y, row)| *y = dot(row, &white));
    }

    /// Writes the shortest x with A x = y.
    pub fn lift(&self, y: &[f64], x: &mut [f64]) {
        let mut white = y.to_vec();
        for (i, row) in self.mixing.iter().enumerate() {
            white[i] = (y[i] - dot(&row[..i], &white)) / row[i];
        }
        x.fill(0.0);
        self.add_within(&white, x);
    }

    /// Adds Aᵀ g to `sum`.
    pub fn add_transposed(&self, g: &[f64], sum: &mut [f64]) {
        let entry = |j: usize| self.mixing.iter().zip(g).skip(j).map(|(row, g)| row[j] * g).sum();
        match self.mixing.is_empty() {
            true => self.add_within(g, sum),
            false => self.add_within(&Vec::from_iter((0..self.coarse).map(entry)), sum),
        }
    }

    /// Leaves of x only the part that A does not see.
    pub fn keep_unseen(&self, x: &mut [f64]) {
        match &self.directions {
            None => x[..self.coarse].fill(0.0),
            Some(directions) => directions.add(x, -1.0, &directions.project(x)),
        }
    }

    /// Adds Uᵀ v to x.
    fn add_within(&self, v: &[f64], x: &mut [f64]) {
        match &self.directions {
            None => x.iter_mut().zip(v).for_each(|(x, v)| *x += v),
            Some(directions) => directions.add(x, 1.0, v),
        }
    }
}
