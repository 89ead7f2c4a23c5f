//! The user's choice of one-dimensional basis.

use serde::{Deserialize, Serialize};

use crate::run::{Error, Result};

pub(super) const MAX_ORDER: usize = 8;
const MAX_SIZE: usize = 4096;

/// Continuous piecewise polynomials of v = Φ(u), for a reference coordinate u.
///
/// The elements cover −4 ≤ u ≤ 4 and each function is constant beyond, so a train is defined on
/// the whole line and reproduces a constant exactly.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "Unchecked")]
pub struct Basis {
    order: usize,
    num_elems: usize,
}

#[derive(Deserialize)]
struct Unchecked {
    order: usize,
    num_elems: usize,
}

impl TryFrom<Unchecked> for Basis {
    type Error = Error;

    fn try_from(Unchecked { order, num_elems }: Unchecked) -> Result<Self> {
        Self::lagrange_p(order, num_elems)
    }
}

impl Basis {
    /// Piecewise linear functions on `num_elems` elements.
    pub fn lagrange1(num_elems: usize) -> Result<Self> {
        Self::lagrange_p(1, num_elems)
    }

    /// Piecewise polynomials of degree `order`, from 1 to 8, on `num_elems` elements.
    pub fn lagrange_p(order: usize, num_elems: usize) -> Result<Self> {
        if !(1..=MAX_ORDER).contains(&order) {
            return Err(Error::invalid(
                "order",
                format!("must be from 1 to {MAX_ORDER}, not {order}"),
            ));
        }
        let most = MAX_SIZE / order;
        if !(1..=most).contains(&num_elems) {
            return Err(Error::invalid(
                "num_elems",
                format!("must be from 1 to {most}, not {num_elems}"),
            ));
        }
        Ok(Self { order, num_elems })
    }

    /// The degree on each element.
    pub fn order(self) -> usize {
        self.order
    }

    /// The number of elements.
    pub fn num_elems(self) -> usize {
        self.num_elems
    }

    /// The number of functions, which is also the number of interpolation nodes.
    pub fn size(self) -> usize {
        self.order * self.num_elems + 1
    }
}

impl Default for Basis {
    fn default() -> Self {
        Self { order: 1, num_elems: 30 }
    }
}
