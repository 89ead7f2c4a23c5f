//! The log-likelihood that a simulator and observations make.

use std::sync::Arc;

use pullback::distribution::Gaussian;
use pullback::model::GaussianLikelihood;
use pullback::model::graph::Piece;
use pullback::{Model, Result};

use super::{Data, Noise, Problem};

impl Problem {
    /// The likelihood in the form that samplers make the most of.
    pub fn likelihood(&self, simulator: &Piece) -> Result<Box<dyn Model>> {
        match &self.data {
            Some(data @ Data { noise: Noise::Known(sds), .. }) => {
                let (select, sizes) = (data.selection(), [self.dim, sds.len()]);
                let forward = after(simulator, sizes, move |_, outputs| Ok(select(outputs)))?;
                let observed = Gaussian::diagonal(&data.values(), sds)?;
                Ok(Box::new(GaussianLikelihood::new(forward, observed)))
            }
            _ => Ok(Box::new(self.likelihood_piece(simulator)?)),
        }
    }

    /// The same as a piece.
    pub fn likelihood_piece(&self, simulator: &Piece) -> Result<Piece> {
        let Some(data) = &self.data else { return Ok(simulator.clone()) };
        let (select, values) = (data.selection(), data.values());
        let density = match &data.noise {
            Noise::Known(sds) => Piece::density(Arc::new(Gaussian::diagonal(&values, sds)?))?,
            Noise::Unknown(_) => Piece::normal_density(values.len())?,
        };
        let dim = self.dim;
        after(simulator, [self.names().len(), 1], move |x, outputs| {
            let predictions = select(outputs);
            match x.get(dim) {
                _ if predictions.iter().any(|y| y.is_nan()) => Ok(vec![f64::NAN]),
                _ if predictions.iter().any(|y| y.is_infinite()) => Ok(vec![f64::NEG_INFINITY]),
                Some(sd) => density.evaluate(&[&values, &predictions[..], &[sd * sd]].concat()),
                None => density.evaluate(&predictions),
            }
        })
    }
}

impl Data {
    fn values(&self) -> Vec<f64> {
        self.observations.iter().map(|observation| observation.value).collect()
    }

    /// Keeps the outputs that have an observation.
    fn selection(&self) -> impl Fn(&[f64]) -> Vec<f64> + use<> {
        let cells: Vec<usize> = self.observations.iter().map(|seen| seen.cell).collect();
        move |outputs| cells.iter().map(|&cell| outputs[cell]).collect()
    }
}

/// x ↦ `finish`(x, the simulator at the beginning of x), for the sizes of x and of the result.
fn after(
    simulator: &Piece,
    [dim, size]: [usize; 2],
    finish: impl Fn(&[f64], &[f64]) -> Result<Vec<f64>> + Send + Sync + 'static,
) -> Result<Piece> {
    let inner = simulator.clone();
    let function = move |x: &[f64]| finish(x, &inner.evaluate(&x[..inner.dim()])?);
    Ok(Piece::new(&[dim], &[size], function)?.overlapping_as(simulator))
}
