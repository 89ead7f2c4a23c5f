//! Climbs by damped Newton steps, for models that give a Hessian in about d evaluations.

use faer::{Col, ColRef, Mat, Side};

use super::{LogDensity, evaluate};
use crate::run::Result;

const MOST_ITERATIONS: usize = 40;
/// A climb has arrived when Newton's step promises less than this rise.
const LEAST_PROMISE: f64 = 1e-3;
/// The factors on the damping that one batch tries.
const DAMPINGS: [f64; 3] = [0.05, 1.0, 20.0];
/// No curvature counts as less than this, as in a Laplace fit.
const LEAST_CURVATURE: f64 = 0.5;

/// The gradient of a log density at a point, and minus its Hessian or a stand-in for that.
#[derive(Debug, Clone)]
pub struct Shape {
    /// The gradient.
    pub slope: Vec<f64>,
    /// The negated Hessian; only its lower triangle is read.
    pub curvature: Mat<f64>,
}

/// A log density with derivatives.
pub trait Landscape {
    /// Writes one value, finite or −∞, for each point.
    fn log_densities(&mut self, points: &[f64], values: &mut [f64]) -> Result<()>;

    /// The shape at each point, unless it is not finite there.
    fn shapes(&mut self, points: &[f64]) -> Result<Vec<Option<Shape>>>;
}

/// One climb by the method of Levenberg and Marquardt, with curvatures made positive.
pub struct Ascent {
    pub point: Vec<f64>,
    pub value: f64,
    /// The principal axes at the last point where the shape was taken, and their curvatures.
    pub axes: Mat<f64>,
    pub curvatures: Vec<f64>,
    /// `Some(true)` at a top, and `Some(false)` if it has ended anywhere else.
    pub arrived: Option<bool>,
    /// The gradient along the axes; empty if the point has moved since.
    slope: Vec<f64>,
    damping: f64,
    iterations: usize,
}

impl Ascent {
    pub fn new(point: &[f64], value: f64) -> Self {
        let (axes, curvatures, slope) = (Mat::new(), Vec::new(), Vec::new());
        Self {
            point: point.to_vec(),
            value,
            axes,
            curvatures,
            arrived: None,
            slope,
            damping: 0.0,
            iterations: 0,
        }
    }

    fn take_shape(&mut self, shape: Option<Shape>) {
        let eigen =
            shape.as_ref().and_then(|shape| shape.curvature.self_adjoint_eigen(Side::Lower).ok());
        let Some((shape, eigen)) = shape.zip(eigen) else {
            self.arrived = Some(false);
            return;
        };
        let eigenvalues = eigen.S().column_vector();
        self.axes = eigen.U().to_owned();
        self.curvatures =
            eigenvalues.iter().map(|value| value.abs().max(LEAST_CURVATURE)).collect();
        self.slope =
            (self.axes.transpose() * ColRef::from_slice(&shape.slope)).iter().copied().collect();
        let promise: f64 =
            self.slope.iter().zip(&self.curvatures).map(|(g, h)| 0.5 * g * g / h).sum();
        if promise < LEAST_PROMISE {
            self.arrived =
                Some(eigenvalues[0] > -0.1 - 1e-6 * self.curvatures[self.point.len() - 1]);
        } else if self.iterations == 0 {
            self.damping = 1.0;
        }
    }

    fn trial(&self, factor: f64) -> Vec<f64> {
        let step = |k: usize| self.slope[k] / (self.curvatures[k] + factor * self.damping);
        let step = &self.axes * Col::from_fn(self.point.len(), step);
        // A long leap would leave the hill that this climb is meant to explore.
        let shortening = (2.0_f64.powi(self.iterations as i32 / 2) / step.norm_l2()).min(1.0);
        self.point.iter().zip(step.iter()).map(|(x, step)| x + shortening * step).collect()
    }

    fn take_trials(&mut self, points: &[f64], values: &[f64]) {
        let best = (0..values.len()).max_by(|&a, &b| values[a].total_cmp(&values[b])).unwrap_or(0);
        if values[best] > self.value {
            self.point =
                points.chunks_exact(self.point.len()).nth(best).unwrap_or_default().to_vec();
            (self.value, self.damping) = (values[best], self.damping * DAMPINGS[best]);
            self.slope.clear();
        } else {
            self.damping *= DAMPINGS[2] / DAMPINGS[0];
        }
        self.iterations += 1;
        if self.iterations == MOST_ITERATIONS || self.damping > 1e20 {
            self.arrived = Some(false);
        }
    }
}

/// Takes each climb one step on, in two batches, and returns about how many evaluations that cost.
pub fn advance(landscape: &mut dyn Landscape, dim: usize, climbs: &mut [Ascent]) -> Result<usize> {
    let mut moved: Vec<&mut Ascent> =
        climbs.iter_mut().filter(|climb| climb.slope.is_empty()).collect();
    let points: Vec<f64> = moved.iter().flat_map(|climb| &climb.point).copied().collect();
    let cost = moved.len() * (dim + 1);
    if !moved.is_empty() {
        moved
            .iter_mut()
            .zip(landscape.shapes(&points)?)
            .for_each(|(climb, shape)| climb.take_shape(shape));
    }
    let mut going: Vec<&mut Ascent> =
        climbs.iter_mut().filter(|climb| climb.arrived.is_none()).collect();
    let points: Vec<f64> =
        going.iter().flat_map(|climb| DAMPINGS.map(|f| climb.trial(f)).concat()).collect();
    let log_density: &mut LogDensity =
        &mut |points, values| landscape.log_densities(points, values);
    let values = evaluate(log_density, dim, &points)?;
    let trials = points.chunks_exact(DAMPINGS.len() * dim).zip(values.chunks_exact(DAMPINGS.len()));
    going
        .iter_mut()
        .zip(trials)
        .for_each(|(climb, (points, values))| climb.take_trials(points, values));
    Ok(cost + values.len())
}
