//! Gradients through a polynomial layer.
//!
//! The earlier variables reach zⱼ through its four parameters. So one pass from the last variable
//! to the first, carrying an adjoint of each input, multiplies by (∂z/∂r)ᵀ or solves with it.

use super::{Conditional, PolynomialLayer, Role, WIDTH};
use crate::map::Chain;
use crate::math::column::{Column, vectorised};

/// What a conditional contributes at a block of points.
struct Note<const N: usize> {
    /// ∂z/∂r, and the potential's derivative in r.
    slope: Column<N>,
    potential_slope: Column<N>,
    /// The same in each parameter.
    slopes: [Column<N>; 4],
    potential_slopes: [Column<N>; 4],
    /// 1 where later conditionals see r itself, and 0 where it is held to its range.
    is_seen: Column<N>,
}

impl PolynomialLayer {
    /// The chain rule at points whose outer side is `rs`.
    pub fn pull_back(&self, chain: Chain<'_>, rs: &[f64], gradients: &mut [f64]) {
        vectorised(
            #[inline(always)]
            || match rs.len() / self.dim() {
                0..4 => self.pull_back_in_blocks::<1>(chain, rs, gradients),
                _ => self.pull_back_in_blocks::<WIDTH>(chain, rs, gradients),
            },
        );
    }

    #[inline(always)]
    fn pull_back_in_blocks<const N: usize>(
        &self,
        chain: Chain<'_>,
        rs: &[f64],
        gradients: &mut [f64],
    ) {
        let (dim, each) = (self.dim(), gradients.len() / rs.len());
        let mut columns = vec![Column::<N>::ONE; 2 * (dim + 1)];
        let (inputs, adjoints) = columns.split_at_mut(dim + 1);
        let mut notes = Vec::with_capacity(dim);
        // A solve takes the potential's gradient from the other side.
        let sign = if chain.is_forward() { -1.0 } else { 1.0 };
        for (rs, gradients) in rs.chunks(N * dim).zip(gradients.chunks_mut(N * each * dim)) {
            notes.clear();
            for (j, conditional) in self.0.iter().enumerate() {
                let r = Column::gather(rs, dim, j).clamp(-1e100, 1e100);
                inputs[j + 1] = conditional.input(r);
                notes.push(conditional.note(inputs, r, inputs[j + 1]));
            }
            for start in (0..each).map(|gradient| gradient * dim) {
                adjoints.fill(Column::ZERO);
                for (j, (conditional, note)) in self.0.iter().zip(&notes).enumerate().rev() {
                    let given = Column::gather(gradients, each * dim, start + j);
                    let mut rest = adjoints[j + 1] * note.is_seen;
                    let mut pulls = [Column::ZERO; 4];
                    if chain.adds_potential {
                        rest += note.potential_slope * sign;
                        for (pull, &slope) in pulls.iter_mut().zip(&note.potential_slopes) {
                            *pull = slope * sign;
                        }
                    }
                    let (weight, result) = match chain.is_forward() {
                        true => [(given - rest) / note.slope; 2].into(),
                        false => (given, given * note.slope + rest),
                    };
                    result.scatter(gradients, each * dim, start + j);
                    for (pull, &slope) in pulls.iter_mut().zip(&note.slopes) {
                        *pull += weight * slope;
                    }
                    conditional.spread(&pulls, inputs, adjoints);
                }
            }
        }
    }
}

impl Conditional {
    #[inline(always)]
    fn note<const N: usize>(&self, inputs: &[Column<N>], r: Column<N>, seen: Column<N>) -> Note<N> {
        let scored = self.score(inputs, r);
        let mut potential_slopes = scored.sensitivities;
        potential_slopes.iter_mut().for_each(|slopes| *slopes = *slopes * -1.0);
        Note {
            slope: scored.slope,
            potential_slope: scored.potential_slope,
            slopes: scored.slopes,
            potential_slopes,
            is_seen: Column::from_fn(|i| f64::from(seen.0[i] == r.0[i])),
        }
    }

    /// Adds to each input's adjoint what reaches it from `pulls`, those of each [`Role`].
    #[inline(always)]
    fn spread<const N: usize>(
        &self,
        pulls: &[Column<N>; Role::ALL.len()],
        inputs: &[Column<N>],
        adjoints: &mut [Column<N>],
    ) {
        for term in &self.terms {
            let [a, b, c, d] = term.monomial.0.map(usize::from);
            let pull = pulls[term.role as usize] * term.coefficient;
            // Inputs come highest first, so a term of low degree ends in ones.
            let leading = if c == 0 { pull } else { pull * inputs[c] * inputs[d] };
            adjoints[a] += leading * inputs[b];
            adjoints[b] += leading * inputs[a];
            if c > 0 {
                let trailing = pull * inputs[a] * inputs[b];
                adjoints[c] += trailing * inputs[d];
                adjoints[d] += trailing * inputs[c];
            }
        }
    }
}
