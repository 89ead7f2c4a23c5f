//! The log-likelihoods. None allocates.

use std::array::from_fn;
use std::f64::consts::{PI, SQRT_2};
use std::sync::LazyLock;

use pullback::math::normal;

use crate::data;

const DARCY_CELLS: usize = 256;

pub fn banana(x: &[f64]) -> f64 {
    let value = ((1.0 - x[0]).powi(2) + 100.0 * (x[1] - x[0] * x[0]).powi(2)).ln();
    misfit(&[value, value], &[3.0, 5.0], 0.3)
}

pub fn sir(x: &[f64]) -> f64 {
    let (beta, gamma) = (x[0], x[1]);
    let rate = |&[s, i]: &[f64; 2]| [-beta * s * i, beta * s * i - gamma * i];
    let mut state = [99.0, 1.0];
    let infected: [f64; 4] = from_fn(|_| {
        state = integrate(rate, state, 1.25, 250);
        state[1]
    });
    misfit(&infected, &data::SIR, 1.0)
}

pub fn mixture(x: &[f64]) -> f64 {
    let terms: [f64; 3] = from_fn(|k| {
        let (centre, factor) = (&data::MIXTURE_CENTRES[k], &data::MIXTURE_FACTORS[k]);
        let mut height = [0.6, 0.3, 0.1][k];
        let mut z = [0.0; 6];
        for (i, row) in factor.iter().enumerate() {
            let explained: f64 = row[..i].iter().zip(&z).map(|(l, z)| l * z).sum();
            z[i] = (x[i] - centre[i] - explained) / row[i];
            height /= row[i];
        }
        height.ln() + normal::log_density(&z)
    });
    let largest = terms[0].max(terms[1]).max(terms[2]);
    largest + terms.iter().map(|term| (term - largest).exp()).sum::<f64>().ln()
}

pub fn predator_prey(x: &[f64]) -> f64 {
    let [prey, predators, growth, capacity, half_saturation, predation, conversion, death] =
        from_fn(|i| x[i]);
    let rate = |&[p, q]: &[f64; 2]| {
        let eaten = p * q / (half_saturation + p);
        [growth * p * (1.0 - p / capacity) - predation * eaten, conversion * eaten - death * q]
    };
    let path: [_; 13] = trajectory(rate, [prey, predators], 25.0 / 6.0, 10);
    misfit(path.as_flattened(), &data::PREDATOR_PREY, SQRT_2)
}

pub fn lorenz96(x: &[f64]) -> f64 {
    let rate = |x: &[f64; 40]| {
        // Copies of the ends close the ring.
        let mut ring = [x[38]; 43];
        ring[2..42].copy_from_slice(x);
        (ring[1], ring[42]) = (x[39], x[0]);
        from_fn(|i| (ring[i + 3] - ring[i]) * ring[i + 1] - ring[i + 2] + 8.0)
    };
    let state = integrate(rate, from_fn(|i| x[i]), 0.1, 5);
    misfit(&from_fn::<_, 20, _>(|i| state[2 * i + 1]), &data::LORENZ96, 0.1)
}

pub fn darcy(x: &[f64]) -> f64 {
    fn midpoint(cell: usize) -> f64 {
        (cell as f64 + 0.5) / DARCY_CELLS as f64
    }
    static BASIS: LazyLock<Vec<[f64; DARCY_CELLS]>> = LazyLock::new(|| {
        let wave = |j: f64| from_fn(|cell| SQRT_2 * (j * PI * midpoint(cell)).cos() / j);
        (1..=64).map(f64::from).map(wave).collect()
    });
    let mut log_permeability = [0.0; DARCY_CELLS];
    for (weight, wave) in x.iter().zip(&*BASIS) {
        log_permeability = from_fn(|cell| log_permeability[cell] + weight * wave[cell]);
    }
    // k u' = c - s, so u is a running integral, and u(1) = 0 fixes c.
    let (mut total, mut moment) = (0.0, 0.0);
    let integrals: [(f64, f64); 8] = from_fn(|part| {
        for (cell, value) in
            log_permeability.iter().enumerate().skip(part * DARCY_CELLS / 8).take(DARCY_CELLS / 8)
        {
            let resistance = (-value).exp() / DARCY_CELLS as f64;
            total += resistance;
            moment += resistance * midpoint(cell);
        }
        (total, moment)
    });
    let pressure: [f64; 7] = from_fn(|i| moment / total * integrals[i].0 - integrals[i].1);
    misfit(&pressure, &data::DARCY, 0.005)
}

pub fn lynx_hare(x: &[f64]) -> f64 {
    static LOG_PELTS: LazyLock<[[f64; 21]; 2]> =
        LazyLock::new(|| [data::HARE_PELTS.map(f64::ln), data::LYNX_PELTS.map(f64::ln)]);
    let [alpha, beta, gamma, delta, hares, lynxes] = from_fn(|i| x[i]);
    let rate = |&[u, v]: &[f64; 2]| [(alpha - beta * v) * u, (delta * u - gamma) * v];
    let path: [_; 21] = trajectory(rate, [hares, lynxes], 1.0, 10);
    let species = |k: usize| {
        let sigma = x[6 + k];
        misfit(&path.map(|state| state[k].ln()), &LOG_PELTS[k], sigma) - 21.0 * sigma.ln()
    };
    // Far out in the prior the solver overflows or goes negative. `max` turns that NaN into -inf.
    (species(0) + species(1)).max(f64::NEG_INFINITY)
}

pub fn misfit(predicted: &[f64], observed: &[f64], noise: f64) -> f64 {
    let squares: f64 = predicted.iter().zip(observed).map(|(p, y)| (p - y) * (p - y)).sum();
    -0.5 * squares / (noise * noise)
}

/// The state at `TIMES` times `interval` apart, of which the first is the start.
#[inline]
fn trajectory<const N: usize, const TIMES: usize>(
    rate: impl Fn(&[f64; N]) -> [f64; N] + Copy,
    start: [f64; N],
    interval: f64,
    steps: usize,
) -> [[f64; N]; TIMES] {
    let mut path = [start; TIMES];
    for time in 1..TIMES {
        path[time] = integrate(rate, path[time - 1], interval, steps);
    }
    path
}

/// The classical Runge-Kutta method.
#[inline]
fn integrate<const N: usize>(
    rate: impl Fn(&[f64; N]) -> [f64; N],
    mut y: [f64; N],
    duration: f64,
    steps: usize,
) -> [f64; N] {
    let h = duration / steps as f64;
    for _ in 0..steps {
        let k1 = rate(&y);
        let k2 = rate(&from_fn(|i| y[i] + h / 2.0 * k1[i]));
        let k3 = rate(&from_fn(|i| y[i] + h / 2.0 * k2[i]));
        let k4 = rate(&from_fn(|i| y[i] + h * k3[i]));
        y = from_fn(|i| y[i] + h / 6.0 * (k1[i] + 2.0 * k2[i] + 2.0 * k3[i] + k4[i]));
    }
    y
}
