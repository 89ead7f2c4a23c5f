//! Chooses the terms of the polynomials, by stepwise regression on the linearised problem.

use std::collections::HashSet;

use faer::{Col, ColRef, Mat};

use super::Blend;
use super::data::Data;
use super::descent::Curvature;
use super::products::{Slot, promise};
use crate::map::polynomial::{Monomial, Role, Term};
use crate::run::Result;

/// With many variables only the last, stiffest ones get new terms, so that this bounds the parents.
const MOST_PAIRS: usize = 6400;
/// Terms that one pass considers, and that it may add, unless the mixture is large.
const CANDIDATES: usize = 600;
const ADDITIONS: usize = 150;
/// The χ² that a term must explain to enter, and to stay.
const ENTRY: f64 = 10.0;
const EXIT: f64 = 3.0;

/// The highest degree in each role.
fn degree_limit(role: Role) -> usize {
    [4, 3, 2, 1][role as usize]
}

/// The precision of a coefficient's Gaussian prior.
pub fn ridge(slot: &Slot) -> f64 {
    slot.term.map_or(1e-6, |(_, role, _)| [1.0, 4.0, 30.0, 30.0][role as usize])
}

/// The most promising products of a term or a variable with one more variable.
pub fn candidates(data: &Data, fit: &Blend, own: &[Slot], room: usize) -> Result<Vec<Slot>> {
    if room == 0 || fit.dim == 1 {
        return Ok(Vec::new());
    }
    let mut ranked = Vec::new();
    for component in 0..fit.components.len() {
        let mut parents: Vec<Slot> = (own.iter().filter(|slot| slot.component == component))
            .filter(|slot| slot.term.is_some_and(|term| term.2.degree() < degree_limit(term.1)))
            .copied()
            .collect();
        for j in fit.dim.saturating_sub(MOST_PAIRS / fit.dim).max(1)..fit.dim {
            for role in [Role::Shift, Role::Sharpness] {
                let linear = (1..=j).filter_map(|input| Monomial::default().times(input));
                parents.extend(linear.map(|one| Slot { component, term: Some((j, role, one)) }));
            }
        }
        parents.sort_unstable();
        parents.dedup();
        let promise = promise(data, fit, &parents)?;
        for (parent, promise) in parents.iter().zip(promise.col_iter()) {
            let Some((j, role, monomial)) = parent.term else { continue };
            for input in (0..=j).filter(|&input| promise[input] > 0.0) {
                let term = monomial.times(input).map(|product| (j, role, product));
                ranked.extend(term.map(|_| (promise[input], Slot { component, term })));
            }
        }
    }
    let wanted = (CANDIDATES).max(own.len() / 2).min(4 * room);
    let enough = (6 * wanted + own.len()).min(ranked.len());
    let better = |a: &(f64, Slot), b: &(f64, Slot)| b.0.total_cmp(&a.0).then(a.1.cmp(&b.1));
    if enough < ranked.len() {
        ranked.select_nth_unstable_by(enough, better);
    }
    ranked[..enough].sort_unstable_by(better);
    let mut seen: HashSet<Slot> = own.iter().copied().collect();
    let fresh = ranked[..enough].iter().map(|pair| pair.1).filter(|&slot| seen.insert(slot));
    Ok(fresh.take(wanted).collect())
}

/// The slots to keep: the first `own`, less those that explain little, and up to `room` of the rest.
///
/// `matrix` is the lower triangle of the Gauss-Newton matrix, and `pull` minus the gradient.
pub fn select(
    matrix: &Mat<f64>,
    pull: &[f64],
    values: &[f64],
    slots: &[Slot],
    own: usize,
    room: usize,
) -> Option<Vec<usize>> {
    let Curvature { scales, factor } = Curvature::new(own, |i, j| matrix[(i, j)])?;
    let (lower, fresh) = (factor.L(), slots.len() - own);
    let mut explained = Col::from_fn(own, |i| pull[i] * scales[i]);
    lower.solve_lower_triangular_in_place(explained.as_mut());

    // What the candidates add is their Schur complement.
    let units = Col::from_fn(fresh, |i| matrix[(own + i, own + i)].sqrt().recip());
    let mut shadows = Mat::from_fn(own, fresh, |i, j| matrix[(own + j, i)] * scales[i] * units[j]);
    lower.solve_lower_triangular_in_place(shadows.as_mut());
    let novel = Mat::from_fn(fresh, fresh, |i, j| {
        matrix[(own + i.max(j), own + i.min(j))] * units[i] * units[j]
    }) - shadows.transpose() * &shadows;
    let left = Col::from_fn(fresh, |i| pull[own + i] * units[i]) - shadows.transpose() * &explained;
    let most = room.min((ADDITIONS).max(own / 5));
    let added = greedy(novel, left, most, |gain, size| (size > 1e-4).then_some(gain - ENTRY));

    // Dropping a term costs its squared t statistic, read from the inverse matrix.
    let mut inverse_root = Mat::zeros(own, own);
    faer::linalg::triangular_inverse::invert_lower_triangular(
        inverse_root.as_mut(),
        lower,
        faer::Par::Seq,
    );
    let optimum = |i: usize| values[i] / scales[i] + inverse_root.col(i).transpose() * &explained;
    let weak: Vec<usize> = (0..own)
        .filter(|&i| slots[i].term.is_some_and(|term| term.2.degree() > 0))
        .filter(|&i| optimum(i).powi(2) < EXIT * inverse_root.col(i).squared_norm_l2())
        // The step that makes up for a large coefficient would be far from linear.
        .filter(|&i| (values[i] / scales[i]).powi(2) < 100.0)
        .collect();
    let roots = Mat::from_fn(own, weak.len(), |i, j| inverse_root[(i, weak[j])]);
    let optima = Col::from_fn(weak.len(), |i| optimum(weak[i]));
    let dropped = greedy(roots.transpose() * &roots, optima, own, |cost, _| Some(EXIT - cost));

    let mut kept = vec![true; own];
    dropped.into_iter().for_each(|i| kept[weak[i]] = false);
    Some((0..own).filter(|&i| kept[i]).chain(added.into_iter().map(|i| own + i)).collect())
}

/// A Cholesky factorisation that pivots on the greatest positive `merit` of bᵢ²/Aᵢᵢ and Aᵢᵢ, with
/// A and b reduced by the pivots so far. Returns up to `most` pivots.
fn greedy(
    mut matrix: Mat<f64>,
    mut right: Col<f64>,
    most: usize,
    merit: impl Fn(f64, f64) -> Option<f64>,
) -> Vec<usize> {
    let size = right.nrows();
    let mut diagonal: Vec<f64> = (0..size).map(|i| matrix[(i, i)]).collect();
    let (mut factor, mut pivots) = (Mat::<f64>::zeros(size, most.min(size)), Vec::new());
    for step in 0..most.min(size) {
        let open = (0..size).filter(|&i| diagonal[i] > 0.0);
        let merits =
            open.filter_map(|i| Some((merit(right[i].powi(2) / diagonal[i], diagonal[i])?, i)));
        let best = merits.filter(|pair| pair.0 > 0.0).max_by(|a, b| a.0.total_cmp(&b.0));
        let Some((_, pivot)) = best else { break };
        let (done, root) = (factor.subcols(0, step), diagonal[pivot].sqrt());
        let mut column = matrix.col_mut(pivot);
        column -= done * done.row(pivot).transpose();
        column /= root;
        let column: ColRef<'_, f64> = matrix.col(pivot);
        right -= (right[pivot] / root) * column;
        diagonal.iter_mut().zip(column.iter()).for_each(|(left, entry)| *left -= entry * entry);
        diagonal[pivot] = 0.0;
        factor.col_mut(step).copy_from(column);
        pivots.push(pivot);
    }
    pivots
}

/// Gives `fit` the terms in the `kept` slots, and returns these in the order of its coefficients.
pub fn install(
    fit: &mut Blend,
    mut kept: Vec<usize>,
    slots: &[Slot],
    values: &[f64],
) -> Vec<usize> {
    kept.sort_unstable_by_key(|&i| slots[i]);
    for component in &mut fit.components {
        component.bend.0.iter_mut().for_each(|conditional| conditional.terms.clear());
    }
    for &i in &kept {
        if let Some((j, role, monomial)) = slots[i].term {
            let term = Term { role, monomial, coefficient: values[i] };
            fit.components[slots[i].component].bend.0[j].terms.push(term);
        }
    }
    kept
}
