//! The Darcy problem at any resolution.

use std::array::from_fn;
use std::f64::consts::SQRT_2;

use pullback::distribution::Gaussian;
use pullback::math::cosine::CosineTransform;
use pullback::math::elementary::exp;
use pullback::{Error, Model, Result};

use crate::data;

/// The sensors lie between this many equal parts of the interval.
const PARTS: usize = 8;
const NOISE: f64 = 0.005;

/// The log-likelihood of [`darcy`](crate::darcy) for any number of coefficients and cells, with its
/// adjoint gradient. Each costs one fast cosine transform.
pub struct Darcy {
    /// For each coefficient, the wave on the mesh that it multiplies, and its weight in −log k.
    waves: Vec<(usize, f64)>,
    midpoints: Vec<f64>,
    transform: CosineTransform,
}

/// The solution of k u' = c − s, where u(1) = 0 fixes c.
struct Flow {
    /// 1 / k in each cell.
    resistances: Vec<f64>,
    /// Their sum over each part.
    totals: [f64; PARTS],
    /// c.
    watershed: f64,
    pressures: [f64; PARTS - 1],
}

impl Darcy {
    /// The problem with `dim` coefficients on `cells` cells, which must be a multiple of 8.
    pub fn new(dim: usize, cells: usize) -> Result<Self> {
        if dim == 0 {
            return Err(Error::invalid("dim", "must be at least 1"));
        }
        if !cells.is_multiple_of(PARTS) {
            return Err(Error::invalid("cells", format!("must be a multiple of 8, not {cells}")));
        }
        let transform = CosineTransform::new(cells)?;
        // At the midpoints, wave j is minus wave 2 cells ± j.
        let alias = |j: usize| {
            let turn = j % (2 * cells);
            let is_flipped = (j / (2 * cells) % 2 == 1) != (turn > cells);
            let weight = if is_flipped { SQRT_2 } else { -SQRT_2 } / j as f64;
            if turn == cells { (0, 0.0) } else { (turn.min(2 * cells - turn), weight) }
        };
        let midpoints = (0..cells).map(|cell| (cell as f64 + 0.5) / cells as f64).collect();
        Ok(Self { waves: (1..=dim).map(alias).collect(), midpoints, transform })
    }

    /// The number of coefficients.
    pub fn dim(&self) -> usize {
        self.waves.len()
    }

    /// N(0, I).
    pub fn prior(&self) -> Gaussian {
        Gaussian::standard(self.dim()).expect("there is a coefficient")
    }

    /// The forward model: u at s = 1/8, ..., 7/8.
    pub fn pressures(&self, x: &[f64]) -> [f64; PARTS - 1] {
        self.solve(x).pressures
    }

    /// The log-likelihood of one point, without its normalising constant.
    pub fn log_likelihood(&self, x: &[f64]) -> f64 {
        self.solve(x).log_likelihood()
    }

    /// Writes the gradient of the log-likelihood, and returns its value.
    pub fn with_gradient(&self, x: &[f64], gradient: &mut [f64]) -> f64 {
        let flow = self.solve(x);
        let (value, cells) = (flow.log_likelihood(), self.midpoints.len());
        // A cell is pulled by every sensor to its right.
        let mut pulls = [0.0; PARTS];
        for part in (0..PARTS - 1).rev() {
            let misfit = data::DARCY[part] - flow.pressures[part];
            pulls[part] = pulls[part + 1] + misfit / (NOISE * NOISE * cells as f64);
        }
        let weighted: f64 = pulls.iter().zip(flow.totals).map(|(pull, total)| pull * total).sum();
        let mean_pull = weighted / flow.totals.iter().sum::<f64>();
        let mut slopes = flow.resistances;
        let parts = slopes.chunks_mut(cells / PARTS).zip(self.midpoints.chunks(cells / PARTS));
        for ((slopes, midpoints), pull) in parts.zip(pulls) {
            for (slope, s) in slopes.iter_mut().zip(midpoints) {
                *slope *= (flow.watershed - s) * (pull - mean_pull);
            }
        }
        self.transform.apply_transposed(&mut slopes).expect("there is a slope for each cell");
        for (slope, &(wave, weight)) in gradient.iter_mut().zip(&self.waves) {
            *slope = weight * slopes[wave];
        }
        value
    }

    fn solve(&self, x: &[f64]) -> Flow {
        let cells = self.midpoints.len();
        let mut resistances = vec![0.0; cells];
        for (x, &(wave, weight)) in x.iter().zip(&self.waves) {
            resistances[wave] += weight * x;
        }
        self.transform.apply(&mut resistances).expect("there is a wave for each cell");
        exp(&mut resistances);
        let (mut totals, mut moments, width) = ([0.0; PARTS], [0.0; PARTS], cells / PARTS);
        // The parts are summed side by side, which hides the latency of addition.
        for offset in 0..width {
            for part in 0..PARTS {
                let cell = part * width + offset;
                totals[part] += resistances[cell];
                moments[part] += resistances[cell] * self.midpoints[cell];
            }
        }
        let watershed = moments.iter().sum::<f64>() / totals.iter().sum::<f64>();
        let mut pressure = 0.0;
        let pressures = from_fn(|part| {
            pressure += (watershed * totals[part] - moments[part]) / cells as f64;
            pressure
        });
        Flow { resistances, totals, watershed, pressures }
    }
}

impl Flow {
    fn log_likelihood(&self) -> f64 {
        // Far out in the prior k overflows. `max` turns that NaN into -inf.
        crate::likelihood::misfit(&self.pressures, &data::DARCY, NOISE).max(f64::NEG_INFINITY)
    }
}

impl Model for Darcy {
    fn evaluate(&self, points: &[f64], values: &mut [f64]) -> Result<()> {
        let points = points.chunks_exact(self.dim());
        values.iter_mut().zip(points).for_each(|(value, x)| *value = self.log_likelihood(x));
        Ok(())
    }

    fn has_gradient(&self) -> bool {
        true
    }

    fn evaluate_with_gradient(
        &self,
        points: &[f64],
        values: &mut [f64],
        gradients: &mut [f64],
    ) -> Result<()> {
        let rows = points.chunks_exact(self.dim()).zip(gradients.chunks_exact_mut(self.dim()));
        for (value, (x, gradient)) in values.iter_mut().zip(rows) {
            *value = self.with_gradient(x, gradient);
        }
        Ok(())
    }

    fn is_concurrent(&self) -> bool {
        true
    }
}
