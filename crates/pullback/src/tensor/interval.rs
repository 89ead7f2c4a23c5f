//! A basis on −1 ≤ t ≤ 1: its nodes, its quadrature and its functions.

use std::f64::consts::{FRAC_PI_2, PI};

use faer::Mat;

use super::basis::MAX_ORDER;
use super::grid::element_nodes;
use super::{Basis, Family};
use crate::math::column::{Column, vectorised};

/// Points at which the functions are found together.
pub const WIDTH: usize = 32;

#[derive(Debug)]
pub struct Interval {
    pub basis: Basis,
    /// In increasing t.
    pub nodes: Vec<f64>,
    /// The mean of each function over the interval.
    pub means: Vec<f64>,
    /// Turns values at the nodes into coefficients. A piecewise basis needs none.
    pub analysis: Option<Mat<f64>>,
    /// For polynomials, a and b in Pⱼ₊₁ = a t Pⱼ − b Pⱼ₋₁. For pieces, the position of each of an
    /// element's nodes, and the factor that makes its polynomial 1 there.
    constants: Vec<[f64; 2]>,
}

impl Interval {
    pub fn new(basis: Basis) -> Self {
        let (family, size) = (basis.family(), basis.size());
        let count = size as f64;
        let each = |formula: &dyn Fn(f64) -> f64| -> Vec<f64> {
            (0..size).map(|i| formula(i as f64)).collect()
        };
        let recurrence = |step: fn(f64) -> [f64; 2]| (0..size).map(|j| step(j as f64)).collect();
        let if_even = |j: f64, mean: f64| if (j as usize).is_multiple_of(2) { mean } else { 0.0 };
        // The functions are orthogonal under `rule`, a weight for each node.
        let ((nodes, rule), means, constants) = match family {
            Family::Lagrange => return Self::piecewise(basis),
            Family::Legendre => (
                xsf::roots_legendre(size),
                each(&|j| f64::from(j == 0.0)),
                recurrence(|j| [(2.0 * j + 1.0) / (j + 1.0), j / (j + 1.0)]),
            ),
            Family::Chebyshev1st => (
                (each(&|i| -(PI * (i + 0.5) / count).cos()), vec![1.0; size]),
                each(&|j| if_even(j, (1.0 - j * j).recip())),
                recurrence(|j| [if j == 0.0 { 1.0 } else { 2.0 }, 1.0]),
            ),
            Family::Chebyshev2nd => {
                let angle = |i: f64| PI * (i + 1.0) / (count + 1.0);
                (
                    (each(&|i| -angle(i).cos()), each(&|i| angle(i).sin().powi(2))),
                    each(&|j| if_even(j, (j + 1.0).recip())),
                    recurrence(|_| [2.0, 1.0]),
                )
            }
            Family::Fourier => (
                (each(&|i| (2.0 * i + 1.0) / count - 1.0), vec![1.0; size]),
                each(&|j| f64::from(j == 0.0)),
                Vec::new(),
            ),
        };
        let mut interval = Self { basis, nodes, means, analysis: None, constants };
        let mut values = interval.tabulate(&interval.nodes);
        for j in 0..size {
            let function = values.col_as_slice_mut(j);
            let square: f64 = function.iter().zip(&rule).map(|(f, weight)| weight * f * f).sum();
            function.iter_mut().zip(&rule).for_each(|(f, weight)| *f *= weight / square);
        }
        interval.analysis = Some(values.transpose().to_owned());
        interval
    }

    fn piecewise(basis: Basis) -> Self {
        let (order, elements) = (basis.order(), basis.num_elems() as f64);
        let positions = element_nodes(order);
        let constants = positions.iter().map(|&own| {
            let others = positions.iter().filter(|&&other| other != own);
            [own, others.map(|other| own - other).product::<f64>().recip()]
        });
        let at = |element: usize, s: f64| 2.0 * (element as f64 + s) / elements - 1.0;
        let nodes = (0..basis.size()).map(|node| at(node / order, positions[node % order]));
        let (nodes, constants) = (nodes.collect(), constants.collect());
        let mut interval = Self { basis, nodes, means: Vec::new(), analysis: None, constants };

        let (points, weights) = xsf::roots_legendre(order + 1);
        let points: Vec<f64> = points.iter().map(|point| at(0, 0.5 * (point + 1.0))).collect();
        let first_element = interval.tabulate(&points);
        interval.means = vec![0.0; basis.size()];
        for i in 0..=order {
            let values = first_element.col_as_slice(i).iter().zip(&weights);
            let mean = values.map(|(value, weight)| value * weight).sum::<f64>() / (2.0 * elements);
            (0..basis.num_elems()).for_each(|element| interval.means[element * order + i] += mean);
        }
        interval
    }

    /// The weight of each node in the mean of an interpolant. They are all positive.
    pub fn weights(&self) -> Vec<f64> {
        let Some(analysis) = &self.analysis else { return self.means.clone() };
        let weight = |i| analysis.col_as_slice(i).iter().zip(&self.means).map(|(a, m)| a * m).sum();
        (0..self.nodes.len()).map(weight).collect()
    }

    /// The number of functions that can differ from zero at one point.
    #[inline(always)]
    pub fn local_size(&self) -> usize {
        if self.basis.family().is_piecewise() { self.basis.order() + 1 } else { self.basis.size() }
    }

    /// What [`Self::functions`] gives, with a row for each point.
    pub fn tabulate(&self, ts: &[f64]) -> Mat<f64> {
        let mut functions = vec![Column::ZERO; self.local_size()];
        let mut table = Mat::zeros(ts.len(), functions.len());
        for (block, ts) in ts.chunks(WIDTH).enumerate() {
            vectorised(
                #[inline(always)]
                || self.functions(Column::gather(ts, 1, 0), &mut functions),
            );
            for (j, values) in functions.iter().enumerate() {
                table.col_as_slice_mut(j)[block * WIDTH..][..ts.len()]
                    .copy_from_slice(&values.0[..ts.len()]);
            }
        }
        table
    }

    /// Writes the [`local_size`](Self::local_size) functions at each t, and returns the index of
    /// the first.
    #[inline(always)]
    pub fn functions(&self, t: Column<WIDTH>, functions: &mut [Column<WIDTH>]) -> Column<WIDTH> {
        let functions = &mut functions[..self.local_size()];
        match self.basis.family() {
            Family::Lagrange => {
                let elements = self.basis.num_elems() as f64;
                let place = (t + 1.0) * (0.5 * elements);
                let element = place.map(f64::floor).clamp(0.0, elements - 1.0);
                let constants = &self.constants[..functions.len().min(MAX_ORDER + 1)];
                for (function, &[own, factor]) in functions.iter_mut().zip(constants) {
                    *function = Column::ONE * factor;
                    for &[other, _] in constants {
                        if other != own {
                            *function = *function * (place - element - other);
                        }
                    }
                }
                return element * self.basis.order() as f64;
            }
            Family::Fourier => {
                let (sin, cos) = sin_cos_pi(t);
                let (mut sine, mut cosine) = (Column::ZERO, Column::ONE);
                for [even, odd] in functions.as_chunks_mut::<2>().0 {
                    *even = cosine;
                    (sine, cosine) = (sine * cos + cosine * sin, cosine * cos - sine * sin);
                    *odd = sine;
                }
            }
            _ => {
                let (mut before, mut now) = (Column::ZERO, Column::ONE);
                for (function, &[a, b]) in functions.iter_mut().zip(&self.constants) {
                    *function = now;
                    (before, now) = (now, t * a * now - before * b);
                }
            }
        }
        Column::ZERO
    }
}

/// sin πt and cos πt for |t| ≤ 1, from Taylor's series for half the angle.
#[inline(always)]
fn sin_cos_pi(t: Column<WIDTH>) -> (Column<WIDTH>, Column<WIDTH>) {
    const TERMS: usize = 24;
    const SERIES: [f64; TERMS] = {
        let (mut series, mut n) = ([1.0; TERMS], 1);
        while n < TERMS {
            series[n] = series[n - 1] / if n % 2 == 0 { -(n as f64) } else { n as f64 };
            n += 1;
        }
        series
    };
    let half = t * FRAC_PI_2;
    let (square, mut sin, mut cos) = (half * half, Column::ZERO, Column::ZERO);
    for &[even, odd] in SERIES.as_chunks::<2>().0.iter().rev() {
        (sin, cos) = (sin * square + odd, cos * square + even);
    }
    sin = sin * half;
    (sin * cos * 2.0, (cos - sin) * (cos + sin))
}
