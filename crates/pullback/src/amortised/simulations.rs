//! Runs of the forward model in reduced coordinates, weighted to stand for the prior.

use std::ops::Range;

use crate::dirt::{Extra, Target};
use crate::map::{Direction, GaussianMixture, Map, Subspace, apply};
use crate::math::normal;
use crate::math::sobol::Sobol;
use crate::math::sums::dot;
use crate::run::{Error, Monitor, Result, Stream, fill_normal};

/// The most points in one call of the model.
const BATCH: usize = 4096;
/// Pairs of opposite draws of the noise that each run is judged with.
const NOISE_PAIRS: usize = 4;

/// The runs so far. Each is the point (v, w), where v holds the informed coordinates of u, and w
/// those of g(u) − `mean` within `varied`.
pub struct Simulations {
    pub points: Vec<f64>,
    /// The mean of g, and the directions in which g varies. In the others, data are noise alone.
    pub mean: Vec<f64>,
    pub varied: Subspace,
    /// For each point, the squared length of the part of g(u) − `mean` that w leaves out.
    leftovers: Vec<f64>,
    pub parameters: usize,
    /// The runs, with those that failed.
    pub tried: usize,
    /// The same for the runs at draws from the prior, and the number of them that did not fail.
    from_prior: [usize; 2],
    /// The other laws qⱼ of v, each with its number of runs nⱼ, and Σⱼ nⱼ qⱼ/ρ at each point.
    sources: Vec<(f64, GaussianMixture)>,
    coverage: Vec<f64>,
    /// One sequence for the prior, and one for the other laws.
    sobols: [Sobol; 2],
}

impl Simulations {
    /// Makes `count` runs, and finds the directions of the data from them.
    ///
    /// These are the leading eigenvectors of the covariance of g. Cui, Dolgov and Zahm (2023) take
    /// those of E[∇g ∇gᵀ], which bounds it from above and so keeps more for the same `loss`.
    pub fn start(
        target: &mut Target,
        count: usize,
        loss: f64,
        stream: &mut Stream,
    ) -> Result<Self> {
        let parameters = target.dim();
        let mut sobols = [Sobol::new(parameters, stream)?, Sobol::new(parameters, stream)?];
        let (vs, mut outputs) = run(target, &mut sobols[0], None, count)?;
        let usable = vs.len() / parameters;
        if usable < 2 * (parameters + 1) {
            return Err(Error::Failed(format!(
                "the forward model gave finite values at {usable} of {count} draws from the prior, too few for {parameters} directions: check the model (on_error=\"raise\" shows an exception), or raise max_evaluations"
            )));
        }
        let size = outputs.len() / usable;
        let column_mean = |j: usize| outputs[j..].iter().step_by(size).sum::<f64>() / usable as f64;
        let mean: Vec<f64> = (0..size).map(column_mean).collect();
        centre(&mut outputs, &mean);
        let varied = Subspace::principal(&outputs, size, Some(loss * usable as f64), size)?;
        let mut all = Self {
            points: Vec::new(),
            mean,
            varied,
            leftovers: Vec::new(),
            parameters,
            tried: count,
            from_prior: [count, usable],
            sources: Vec::new(),
            coverage: vec![0.0; usable],
            sobols,
        };
        all.keep(&vs, &outputs);
        Ok(all)
    }

    pub fn len(&self) -> usize {
        self.leftovers.len()
    }

    /// The length of (v, w).
    pub fn width(&self) -> usize {
        self.parameters + self.varied.dim()
    }

    /// The share of the prior that a point stands for, by the balance heuristic of Veach and Guibas.
    pub fn weight(&self, at: usize) -> f64 {
        (self.from_prior[0] as f64 + self.coverage[at]).recip()
    }

    /// Makes `count` more runs, at draws from `source` or else from the prior.
    pub fn extend(
        &mut self,
        target: &mut Target,
        source: Option<GaussianMixture>,
        count: usize,
    ) -> Result<()> {
        let (before, which) = (self.len(), usize::from(source.is_some()));
        for done in (0..count).step_by(BATCH) {
            let (sobol, count) = (&mut self.sobols[which], BATCH.min(count - done));
            let (vs, mut outputs) = run(target, sobol, source.as_ref(), count)?;
            centre(&mut outputs, &self.mean);
            self.keep(&vs, &outputs);
        }
        self.tried += count;
        self.coverage.resize(self.len(), 0.0);
        for index in 0..self.sources.len() {
            self.cover(index, before..self.len(), target.monitor)?;
        }
        let Some(source) = source else {
            let [tried, usable] = self.from_prior;
            self.from_prior = [tried + count, usable + self.len() - before];
            return Ok(());
        };
        self.sources.push((count as f64, source));
        self.cover(self.sources.len() - 1, 0..self.len(), target.monitor)
    }

    fn cover(&mut self, index: usize, places: Range<usize>, monitor: &dyn Monitor) -> Result<()> {
        let ((count, source), k) = (&self.sources[index], self.parameters);
        let points = self.points.chunks_exact(self.width()).skip(places.start);
        let vs: Vec<f64> = points.flat_map(|point| &point[..k]).copied().collect();
        let mut potentials = vec![0.0; places.len()];
        apply(source, Direction::Inverse, Some(&vs), None, Some(&mut potentials), monitor)?;
        for ((sum, potential), v) in
            self.coverage[places].iter_mut().zip(potentials).zip(vs.chunks(k))
        {
            *sum += count * (-potential - normal::log_density(v)).min(200.0).exp();
        }
        Ok(())
    }

    fn keep(&mut self, vs: &[f64], outputs: &[f64]) {
        for (v, output) in vs.chunks_exact(self.parameters).zip(outputs.chunks(self.mean.len())) {
            let (w, mut rest) = (self.varied.project(output), output.to_vec());
            self.varied.add(&mut rest, -1.0, &w);
            self.points.extend(v.iter().chain(&w));
            self.leftovers.push(dot(&rest, &rest));
        }
    }

    /// The Hellinger distance between the joint density and a `fit` to that of (w, v), from the
    /// points from `first` on, which came from the prior and which the fit has not seen.
    ///
    /// The joint density π is known at each point for any noise, and with the fit's q the squared
    /// distance is 1 − E√(q/π). The part ½ E(1 − √(q/π))² of that has less noise, and is its floor.
    pub fn distance(
        &self,
        fit: &dyn Map,
        first: usize,
        target: &Target,
        stream: &mut Stream,
    ) -> Result<f64> {
        let (width, size) = (self.width(), self.varied.dim());
        let (points, count) = (&self.points[first * width..], self.len() - first);
        if count == 0 {
            return Ok(1.0);
        }
        let log_usable = (self.from_prior[1] as f64 / self.from_prior[0] as f64).ln();
        let (mut noises, mut potentials) = (vec![0.0; count * size], vec![0.0; count]);
        let (mut overlap, mut misfit) = (0.0, 0.0);
        for sign in [1.0, -1.0].repeat(NOISE_PAIRS) {
            if sign > 0.0 {
                fill_normal(stream, &mut noises);
            }
            let pairs = points.chunks_exact(width).zip(noises.chunks_exact(size));
            let mut observed = Vec::with_capacity(points.len());
            for (point, noise) in pairs.clone() {
                let (v, w) = point.split_at(self.parameters);
                observed.extend(w.iter().zip(noise).map(|(w, e)| w + sign * e));
                observed.extend(v);
            }
            let (source, out) = (Some(&observed[..]), Some(&mut potentials[..]));
            apply(fit, Direction::Inverse, source, None, out, target.monitor)?;
            for (at, (point, noise)) in pairs.enumerate() {
                let log_joint =
                    normal::log_density(&point[..self.parameters]) + normal::log_density(noise);
                let log_ratio = log_usable - potentials[at] - log_joint;
                let root = (0.5 * log_ratio - self.leftovers[first + at] / 8.0).exp();
                (overlap, misfit) = (overlap + root, misfit + 0.5 * (1.0 - root).powi(2));
            }
        }
        let total = (2 * NOISE_PAIRS * count) as f64;
        Ok((1.0 - overlap / total).max(misfit / total).min(1.0).sqrt())
    }
}

/// v and g(u) at the next `count` points, except where the model failed.
fn run(
    target: &mut Target,
    sobol: &mut Sobol,
    source: Option<&GaussianMixture>,
    count: usize,
) -> Result<(Vec<f64>, Vec<f64>)> {
    let mut vs = vec![0.0; count * target.dim()];
    sobol.fill_normal(&mut vs)?;
    if let Some(source) = source {
        apply(source, Direction::Forward, None, Some(&mut vs), None, target.monitor)?;
    }
    let us = target.lift(&vs, true);
    let found = target.evaluate_with(&us, Extra::Residuals)?;
    let usable = |rows: &[f64]| -> Vec<f64> {
        let rows = rows.chunks_exact(rows.len() / count).zip(&found.log_likelihoods);
        // Beyond this, sums of squares would overflow.
        rows.filter(|(_, value)| **value > -1e200).flat_map(|(row, _)| row).copied().collect()
    };
    Ok((usable(&vs), usable(&found.extras)))
}

fn centre(outputs: &mut [f64], mean: &[f64]) {
    outputs.iter_mut().zip(mean.iter().cycle()).for_each(|(output, mean)| *output -= mean);
}
