//! Cross approximation for the train of a map, in any bases.
//!
//! A global basis chooses the nodes and the interpolant. That interpolant is then sampled on a much
//! finer grid of linear elements, and it is this train that the map squares. So one transport serves
//! every basis, and a map's density is exactly that of its draws.

use std::sync::Arc;

use faer::Mat;

use super::basis::share;
use super::cross::{Axis, Cross, Function, Growth, RANK, Values};
use super::grid::{coordinates, log_density_of_position};
use super::interval::Interval;
use super::rounding::round;
use super::train::Core;
use super::{Basis, Family, Grid, TensorTrain};
use crate::run::{Result, check_room};

/// Linear elements for each function of a global basis. The error that they add is a sixteenth of
/// that of a linear basis as large as the global one.
const ELEMENTS_PER_FUNCTION: usize = 4;

/// A basis as a map uses it.
struct Carrier {
    axis: Arc<Axis>,
    grid: Arc<Grid>,
    /// Turns values on the axis into values on the grid, unless these are the same.
    lift: Option<Mat<f64>>,
}

impl Carrier {
    fn new(basis: Basis) -> Self {
        if basis.family().is_piecewise() {
            let grid = Arc::new(Grid::new(basis));
            let axis = Axis { nodes: grid.nodes.clone(), weights: grid.weights.clone() };
            return Self { axis: Arc::new(axis), grid, lift: None };
        }
        let (interval, elements) = (Interval::new(basis), ELEMENTS_PER_FUNCTION * basis.size());
        let nodes = coordinates(&interval.nodes);
        let mut weights = interval.weights();
        weights.iter_mut().zip(&nodes).for_each(|(w, &u)| *w *= log_density_of_position(u).exp());
        let total: f64 = weights.iter().sum();
        weights.iter_mut().for_each(|weight| *weight = (*weight / total).sqrt());

        let fine: Vec<f64> =
            (0..=elements).map(|j| 2.0 * j as f64 / elements as f64 - 1.0).collect();
        let mut lift =
            interval.analysis.as_ref().map(|analysis| interval.tabulate(&fine) * analysis);
        if let (Family::Fourier, Some(lift)) = (basis.family(), &mut lift) {
            add_trend(lift, &interval.nodes, &fine);
        }
        let grid = Arc::new(Grid::new(Basis::linear(elements)));
        Self { axis: Arc::new(Axis { nodes, weights }), grid, lift }
    }
}

/// A density ratio is not periodic, so a straight line carries the difference between its two ends.
fn add_trend(lift: &mut Mat<f64>, nodes: &[f64], fine: &[f64]) {
    let last = nodes.len() - 1;
    for (row, t) in fine.iter().enumerate() {
        let periodic: f64 = nodes.iter().enumerate().map(|(i, node)| lift[(row, i)] * node).sum();
        let share = (t - periodic) / (nodes[last] - nodes[0]);
        lift[(row, 0)] -= share;
        lift[(row, last)] += share;
    }
}

/// A [`Cross`] in L²(N(0, I)), of a non-negative function known by its logarithm.
pub struct TrainCross {
    pub cross: Cross,
    carriers: Vec<Arc<Carrier>>,
    /// The relative L² error to which each train is rounded.
    pub rounding: Option<f64>,
}

impl TrainCross {
    /// There is a basis for each coordinate.
    pub fn new(bases: &[Basis]) -> Self {
        let carriers = share(bases, |basis| Arc::new(Carrier::new(basis)));
        let axes = carriers.iter().map(|carrier| carrier.axis.clone()).collect();
        Self { cross: Cross::new(axes, Values::Logarithms), carriers, rounding: None }
    }

    /// As [`Cross::sweep`], but the train is any multiple of the function.
    pub fn sweep(
        &mut self,
        log_function: &mut Function<'_>,
        probes: &[f64],
        growth: Growth,
    ) -> Result<Option<TensorTrain>> {
        let Some(mut swept) = self.cross.sweep(log_function, probes, growth)? else {
            return Ok(None);
        };
        if let Some(tolerance) = self.rounding {
            let spectra = swept.diagonalise(&self.cross.axes)?;
            swept.cores = round(&swept.cores, &spectra, tolerance, growth.max_rank).0;
        }
        let sizes = swept.cores.iter().zip(&self.carriers);
        let room = |(core, carrier): (&Core, &Arc<Carrier>)| core.layer_room(carrier.grid.basis);
        check_room(RANK, sizes.map(room).sum())?;
        for (core, carrier) in swept.cores.iter_mut().zip(&self.carriers) {
            carrier.lift.iter().for_each(|lift| *core = core.transformed(lift));
        }
        let grids = self.carriers.iter().map(|carrier| carrier.grid.clone()).collect();
        Ok(Some(TensorTrain { grids, cores: swept.cores }))
    }
}
