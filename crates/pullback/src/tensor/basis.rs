//! The user's choice of one-dimensional basis.

use serde::{Deserialize, Serialize};

use crate::run::{Error, Result, check};

pub(super) const MAX_ORDER: usize = 8;
const MAX_SIZE: usize = 4096;
const MAX_GLOBAL_ORDER: usize = 255;

/// The kind of functions in a [`Basis`].
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Family {
    /// Continuous piecewise polynomials.
    #[default]
    Lagrange,
    /// Polynomials, interpolated at the roots of a Legendre polynomial.
    Legendre,
    /// Polynomials, interpolated at the roots of a Chebyshev polynomial of the first kind.
    Chebyshev1st,
    /// Polynomials, interpolated at the roots of a Chebyshev polynomial of the second kind.
    Chebyshev2nd,
    /// Sines and cosines, interpolated at evenly spaced nodes.
    Fourier,
}

/// The functions of one coordinate from which a tensor train is made.
///
/// In an [`Ftt`](crate::Ftt) they span the side of the box. In a map they span −4 ≤ u ≤ 4 of a
/// reference coordinate u and are constant beyond, so a train is defined on the whole line and
/// reproduces a constant.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "Unchecked")]
pub struct Basis {
    order: usize,
    num_elems: usize,
    #[serde(skip_serializing_if = "Family::is_piecewise")]
    family: Family,
}

#[derive(Deserialize)]
struct Unchecked {
    order: usize,
    num_elems: usize,
    #[serde(default)]
    family: Family,
}

impl TryFrom<Unchecked> for Basis {
    type Error = Error;

    fn try_from(Unchecked { order, num_elems, family }: Unchecked) -> Result<Self> {
        let most_order = if family.is_piecewise() { MAX_ORDER } else { MAX_GLOBAL_ORDER };
        let most_elems = if family.is_piecewise() { MAX_SIZE / order.max(1) } else { 1 };
        check::within("order", order, 1..=most_order)?;
        check::within("num_elems", num_elems, 1..=most_elems)?;
        Ok(Self { order, num_elems, family })
    }
}

impl Family {
    pub(super) fn is_piecewise(&self) -> bool {
        *self == Self::Lagrange
    }
}

impl Basis {
    /// Piecewise linear functions on `num_elems` elements.
    pub fn lagrange1(num_elems: usize) -> Result<Self> {
        Self::lagrange_p(1, num_elems)
    }

    /// Piecewise polynomials of degree `order`, from 1 to 8, on `num_elems` elements.
    pub fn lagrange_p(order: usize, num_elems: usize) -> Result<Self> {
        Unchecked { order, num_elems, family: Family::Lagrange }.try_into()
    }

    /// Polynomials up to degree `order`, from 1 to 255, at Gauss–Legendre nodes.
    pub fn legendre(order: usize) -> Result<Self> {
        Self::global(Family::Legendre, order)
    }

    /// Polynomials up to degree `order`, from 1 to 255, at Chebyshev nodes of the first kind.
    pub fn chebyshev_1st(order: usize) -> Result<Self> {
        Self::global(Family::Chebyshev1st, order)
    }

    /// Polynomials up to degree `order`, from 1 to 255, at Chebyshev nodes of the second kind.
    pub fn chebyshev_2nd(order: usize) -> Result<Self> {
        Self::global(Family::Chebyshev2nd, order)
    }

    /// A constant, sines and cosines of up to `order` periods, from 1 to 255, and one more sine.
    pub fn fourier(order: usize) -> Result<Self> {
        Self::global(Family::Fourier, order)
    }

    fn global(family: Family, order: usize) -> Result<Self> {
        Unchecked { order, num_elems: 1, family }.try_into()
    }

    /// [`Self::lagrange1`] for a count that is known to be in range.
    pub(super) fn linear(num_elems: usize) -> Self {
        Self { order: 1, num_elems, family: Family::Lagrange }
    }

    /// The kind of functions.
    pub fn family(self) -> Family {
        self.family
    }

    /// The degree on each element, or the most periods.
    pub fn order(self) -> usize {
        self.order
    }

    /// The number of elements, which is 1 unless the basis is piecewise.
    pub fn num_elems(self) -> usize {
        self.num_elems
    }

    /// The number of functions, which is also the number of interpolation nodes.
    pub fn size(self) -> usize {
        match self.family {
            Family::Fourier => 2 * self.order + 2,
            _ => self.order * self.num_elems + 1,
        }
    }

    /// A basis for each of `dim` variables, from one for all or one for each.
    pub(crate) fn for_each_variable(bases: &[Self], dim: usize) -> Result<Vec<Self>> {
        match bases.len() {
            1 => Ok(bases.repeat(dim)),
            count if count == dim => Ok(bases.to_vec()),
            count => Err(Error::invalid(
                "basis",
                format!("must be one basis, or one for each of the {dim} variables, not {count}"),
            )),
        }
    }
}

impl Default for Basis {
    fn default() -> Self {
        Self::linear(30)
    }
}

/// What `make` gives for each basis. It is called once for each distinct one.
pub(super) fn share<T: Clone>(bases: &[Basis], make: impl Fn(Basis) -> T) -> Vec<T> {
    let mut made: Vec<(Basis, T)> = Vec::new();
    let mut find = |&basis: &Basis| {
        let place = made.iter().position(|(known, _)| *known == basis).unwrap_or_else(|| {
            made.push((basis, make(basis)));
            made.len() - 1
        });
        made[place].1.clone()
    };
    bases.iter().map(&mut find).collect()
}
