//! Log densities that also write their gradients.

use pullback::run::{Purpose, fill_normal, stream};

pub type LogDensity = Box<dyn Fn(&[f64], &mut [f64]) -> f64 + Send + Sync>;

pub struct Target {
    pub name: &'static str,
    pub dim: usize,
    pub log_density: LogDensity,
}

pub fn all() -> Vec<Target> {
    let target = |name, dim, log_density| Target { name, dim, log_density };
    vec![
        target("N(0, I)", 2, independent(2, 1.0)),
        target("N(0, I)", 20, independent(20, 1.0)),
        target("N(0, I)", 200, independent(200, 1.0)),
        target("Scales from 1 to 1000", 100, independent(100, 1000.0)),
        target("AR(1), correlation 0.95", 50, Box::new(autoregressive)),
        target("Eight schools", 10, Box::new(eight_schools)),
        target("Logistic regression, 500 rows", 25, logistic(500, 25)),
    ]
}

fn independent(dim: usize, widest: f64) -> LogDensity {
    let precisions: Vec<f64> =
        (0..dim).map(|i| widest.powf(-2.0 * i as f64 / (dim - 1) as f64)).collect();
    Box::new(move |x, gradient| {
        let terms = x.iter().zip(gradient).zip(&precisions).map(|((x, slope), precision)| {
            *slope = -precision * x;
            0.5 * x * *slope
        });
        terms.sum()
    })
}

fn autoregressive(x: &[f64], gradient: &mut [f64]) -> f64 {
    const RHO: f64 = 0.95;
    let mut log_density = -0.5 * x[0] * x[0];
    gradient[0] = -x[0];
    for i in 1..x.len() {
        let innovation = x[i] - RHO * x[i - 1];
        let pull = innovation / (1.0 - RHO * RHO);
        log_density -= 0.5 * pull * innovation;
        gradient[i - 1] += RHO * pull;
        gradient[i] = -pull;
    }
    log_density
}

/// Rubin's (1981) data in the non-centred form, with μ ~ N(0, 5²) and τ half-Cauchy(5). The
/// coordinates are μ, log τ and the eight standardised effects.
fn eight_schools(x: &[f64], gradient: &mut [f64]) -> f64 {
    const EFFECTS: [f64; 8] = [28.0, 8.0, -3.0, 7.0, -1.0, 1.0, 18.0, 12.0];
    const ERRORS: [f64; 8] = [15.0, 10.0, 16.0, 11.0, 9.0, 11.0, 10.0, 18.0];
    let (mean, tau) = (x[0], x[1].exp());
    let square = tau * tau / 25.0;
    let mut log_density = -mean * mean / 50.0 + x[1] - square.ln_1p();
    (gradient[0], gradient[1]) = (-mean / 25.0, 1.0 - 2.0 * square / (1.0 + square));
    for (school, &own) in x[2..].iter().enumerate() {
        let residual = EFFECTS[school] - mean - tau * own;
        let pull = residual / ERRORS[school].powi(2);
        log_density -= 0.5 * (own * own + pull * residual);
        gradient[0] += pull;
        gradient[1] += pull * tau * own;
        gradient[2 + school] = pull * tau - own;
    }
    log_density
}

/// Simulated covariates that share a common factor, and a N(0, I) prior.
fn logistic(rows: usize, dim: usize) -> LogDensity {
    let (mut rng, mut data) = (stream(1, Purpose::Draws, 0), vec![0.0; rows * dim]);
    for row in data.chunks_exact_mut(dim) {
        let mut shared = [0.0; 2];
        fill_normal(&mut rng, &mut shared);
        fill_normal(&mut rng, row);
        // A row is multiplied by its label, which is ±1.
        let label = (row[0] - row[1] + 1.7 * shared[1]).signum();
        row.iter_mut().for_each(|value| *value = label * (*value + 0.5 * shared[0]));
    }
    Box::new(move |x, gradient| {
        gradient.iter_mut().zip(x).for_each(|(slope, x)| *slope = -x);
        let mut log_density = -0.5 * x.iter().map(|x| x * x).sum::<f64>();
        for row in data.chunks_exact(dim) {
            let odds = (-row.iter().zip(x).map(|(a, x)| a * x).sum::<f64>()).exp();
            log_density -= odds.ln_1p();
            let miss = odds / (1.0 + odds);
            gradient.iter_mut().zip(row).for_each(|(slope, a)| *slope += miss * a);
        }
        log_density
    })
}
