//! Sums over all points: the loss, its gradient, and products of columns of the Jacobian.

use faer::linalg::matmul::matmul;
use faer::linalg::matmul::triangular::{self, BlockStructure};
use faer::{Accum, Mat, Par};

use super::Blend;
use super::data::{Block, Data, Misfit, Values, View};
use crate::map::WIDTH;
use crate::map::polynomial::{Monomial, Role};
use crate::math::column::vectorised;
use crate::run::{Result, for_each};

/// Blocks in one matrix product.
const PANEL: usize = 8;
/// The points are summed in at most this many groups, whatever the number of threads.
const MOST_GROUPS: usize = 8;

/// A coefficient that a mixture has, or could have.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Slot {
    pub component: usize,
    /// The variable, role and monomial of a term; `None` is the component's log weight.
    pub term: Option<(usize, Role, Monomial)>,
}

/// The slots of a mixture, and the coefficient in each.
pub fn coefficients(fit: &mut Blend) -> impl Iterator<Item = (Slot, &mut f64)> {
    fit.components.iter_mut().enumerate().flat_map(|(component, one)| {
        let terms = one.bend.0.iter_mut().enumerate().flat_map(|(j, conditional)| {
            let terms = conditional.terms.iter_mut();
            terms.map(move |term| (Some((j, term.role, term.monomial)), &mut term.coefficient))
        });
        let all = std::iter::once((None, &mut one.log_weight)).chain(terms);
        all.map(move |(term, coefficient)| (Slot { component, term }, coefficient))
    })
}

/// The loss, and minus its derivative in each slot.
pub fn descent(data: &Data, fit: &Blend, slots: &[Slot]) -> Result<(f64, Vec<f64>)> {
    let start = || (0.0, vec![0.0; slots.len()]);
    let groups = in_groups(data.blocks.iter(), fit, 0, start, |(loss, sums), blocks, views| {
        vectorised(
            #[inline(always)]
            || {
                for block in blocks {
                    let misfit = linearise(data, block, fit, views);
                    *loss += misfit.loss;
                    for (sum, slot) in sums.iter_mut().zip(slots) {
                        if views[slot.component].is_in_play {
                            *sum += (column(views, slot) * misfit.residual).sum();
                        }
                    }
                }
            },
        );
    })?;
    let mut total = start();
    for (slot, sum) in slots.iter().zip(&mut total.1).filter(|(slot, _)| slot.term.is_none()) {
        *sum = -data.coverage.of_weight(fit.components[slot.component].log_weight);
        total.0 -= *sum;
    }
    for (loss, sums) in groups {
        total.0 += loss;
        total.1.iter_mut().zip(sums).for_each(|(total, sum)| *total += sum);
    }
    Ok(total)
}

/// The lower triangle of JᵀJ, for the weighted Jacobian J of the log density.
///
/// It only shapes steps and ranks terms, so single precision serves, at twice the speed.
pub fn gram(data: &Data, fit: &Blend, slots: &[Slot]) -> Result<Mat<f64>> {
    let size = slots.len();
    let start = || (Mat::<f32>::zeros(size, size), Mat::<f32>::zeros(PANEL * WIDTH, size));
    let groups = in_groups(
        data.blocks.iter(),
        fit,
        size * size,
        start,
        |(sum, jacobian), blocks, views| {
            let rows = fill(data, blocks, fit, views, slots, jacobian, |_, _, _| {});
            let (jacobian, full) = (jacobian.subrows(0, rows), BlockStructure::Rectangular);
            let (lower, left) = (BlockStructure::TriangularLower, jacobian.transpose());
            triangular::matmul(sum, lower, Accum::Add, left, full, jacobian, full, 1.0, Par::Seq);
        },
    )?;
    Ok(total(groups.iter().map(|group| &group.0), size, size))
}

/// How much of the residual each product of an input (row) and a parent (column) would explain by
/// itself. All parents belong to one component.
pub fn promise(data: &Data, fit: &Blend, parents: &[Slot]) -> Result<Mat<f64>> {
    let (size, inputs, component) = (parents.len(), fit.dim + 1, parents[0].component);
    let zeros = Mat::<f32>::zeros;
    let start = || {
        let sums = [zeros(inputs, size), zeros(inputs, size)];
        (sums, [inputs, inputs, size].map(|columns| zeros(PANEL * WIDTH, columns)))
    };
    let blocks = data.blocks.iter().filter(|block| block.has_in_play(component));
    let groups = in_groups(blocks, fit, 2 * inputs * size, start, |state, blocks, views| {
        let ([overlaps, norms], [pulls, squares, jacobian]) = state;
        let rows = fill(data, blocks, fit, views, parents, jacobian, |row, views, misfit| {
            for (at, &input) in views[component].inputs.iter().enumerate() {
                store(input * misfit.residual, pulls, row, at);
                store(input * input, squares, row, at);
            }
        });
        let add = |sum: &mut Mat<f32>, left: &Mat<f32>, right: &Mat<f32>| {
            let (left, right) = (left.subrows(0, rows).transpose(), right.subrows(0, rows));
            matmul(sum, Accum::Add, left, right, 1.0, Par::Seq);
        };
        add(overlaps, pulls, jacobian);
        for at in 0..size {
            jacobian.col_as_slice_mut(at).iter_mut().for_each(|entry| *entry *= *entry);
        }
        add(norms, squares, jacobian);
    })?;
    let [overlaps, norms] =
        [0, 1].map(|which| total(groups.iter().map(|group| &group.0[which]), inputs, size));
    Ok(Mat::from_fn(inputs, size, |i, j| overlaps[(i, j)].powi(2) / (norms[(i, j)] + 1.0)))
}

fn total<'a>(parts: impl Iterator<Item = &'a Mat<f32>>, rows: usize, columns: usize) -> Mat<f64> {
    let mut total = Mat::zeros(rows, columns);
    for part in parts {
        for j in 0..columns {
            let pairs = total.col_as_slice_mut(j).iter_mut().zip(part.col_as_slice(j));
            pairs.for_each(|(total, entry)| *total += f64::from(*entry));
        }
    }
    total
}

/// Hands panels of blocks to `work`, with one state of `size` numbers for each group.
fn in_groups<'a, T: Send>(
    blocks: impl Iterator<Item = &'a Block>,
    fit: &Blend,
    size: usize,
    start: impl Fn() -> T,
    work: impl Fn(&mut T, &[&Block], &mut [View]) + Sync,
) -> Result<Vec<T>> {
    let count = (4_000_000 / size.max(1)).clamp(2, MOST_GROUPS) & !1;
    let blocks: Vec<&Block> = blocks.collect();
    let groups = blocks.chunks(blocks.len().div_ceil(count).max(2 * PANEL));
    let mut states: Vec<T> = groups.clone().map(|_| start()).collect();
    for_each(groups.zip(&mut states), |(blocks, state)| {
        let mut views = View::for_each_component(fit);
        blocks.chunks(PANEL).for_each(|panel| work(state, panel, &mut views));
        Ok(())
    })?;
    Ok(states)
}

/// Writes the Jacobian's rows for some blocks, and returns their number.
fn fill(
    data: &Data,
    blocks: &[&Block],
    fit: &Blend,
    views: &mut [View],
    slots: &[Slot],
    jacobian: &mut Mat<f32>,
    mut also: impl FnMut(usize, &[View], &Misfit),
) -> usize {
    vectorised(
        #[inline(always)]
        || {
            for (row, block) in (0..).step_by(WIDTH).zip(blocks) {
                let misfit = linearise(data, block, fit, views);
                for (at, slot) in slots.iter().enumerate() {
                    store(column(views, slot), jacobian, row, at);
                }
                also(row, views, &misfit);
            }
        },
    );
    blocks.len() * WIDTH
}

/// Entries whose products would be subnormal, and so very slow, become zero.
#[inline(always)]
fn store(values: Values, matrix: &mut Mat<f32>, row: usize, column: usize) {
    for (entry, value) in matrix.col_as_slice_mut(column)[row..][..WIDTH].iter_mut().zip(values.0) {
        *entry = if value.abs() > 1e-8 { value as f32 } else { 0.0 };
    }
}

/// Makes the views' shares and sensitivities those of the weighted log density of the mixture.
#[inline(always)]
fn linearise(data: &Data, block: &Block, fit: &Blend, views: &mut [View]) -> Misfit {
    let misfit = data.misfit(block, fit, views);
    for view in views.iter_mut().filter(|view| view.is_in_play) {
        let share = view.share * misfit.root_weight;
        view.share = share;
        for slopes in view.sensitivities.as_flattened_mut() {
            // Where a component has no share, its sensitivities may have overflowed.
            *slopes = Values::from_fn(
                #[inline(always)]
                |i| if share.0[i] > 1e-12 { slopes.0[i] * share.0[i] } else { 0.0 },
            );
        }
    }
    misfit
}

#[inline(always)]
fn column(views: &[View], slot: &Slot) -> Values {
    let view = &views[slot.component];
    match slot.term {
        _ if !view.is_in_play => Values::ZERO,
        Some((j, role, monomial)) => {
            view.sensitivities[j][role as usize] * monomial.at(&view.inputs)
        }
        None => view.share,
    }
}
