//! Checks that the parts of a hand-written map agree with each other.

use faer::Mat;

use super::{Map, Subset};
use crate::math::normal;
use crate::run::{Error, Purpose, Result, check_room, fill_normal, numbers_in, stream, zeros};

/// The pairs of opposite points that are tried, with few variables and with many.
const PAIRS: (usize, usize) = (6, 1);
const FEW_VARIABLES: usize = 64;
/// A point that fails is moved this far and tried again, since it may lie on a kink.
const NUDGE: f64 = 0.02;
const TRIES: usize = 4;
/// The step of central differences, and the errors allowed. They admit single precision.
const STEP: f64 = 1e-3;
const LOG_DET_ERROR: f64 = 0.01;
const REFERENCE_ERROR: f64 = 1e-2;
/// With more variables, the Jacobian takes too long.
const MOST_DIFFERENCED: usize = 1024;

/// Refuses a map whose density is not that of its draws, which would silently bias every sampler.
///
/// At a few points it compares the density with differences of the map, up to 1,024 variables. If
/// asked, it also tries the inverse, and the claim that the map `is_triangular`.
pub fn check_consistency(map: &dyn Map, has_inverse: bool, is_triangular: bool) -> Result<()> {
    let (dim, mut stream) = (map.dim(), stream(0, Purpose::Construction, 0));
    check_room("dim", numbers_in(&[12, dim]))?;
    let (mut r, mut nudge) = (zeros("dim", &[dim])?, zeros("dim", &[dim])?);
    for at in 0..2 * if dim <= FEW_VARIABLES { PAIRS.0 } else { PAIRS.1 } {
        match at % 2 {
            0 => fill_normal(&mut stream, &mut r),
            _ => r.iter_mut().for_each(|r| *r = -*r),
        }
        for tries in 1.. {
            let Some(fault) = fault_at(map, &r, has_inverse, is_triangular)? else { break };
            if tries == TRIES {
                return Err(Error::invalid("the map", fault));
            }
            fill_normal(&mut stream, &mut nudge);
            r.iter_mut().zip(&nudge).for_each(|(r, nudge)| *r += NUDGE * nudge);
        }
    }
    Ok(())
}

fn fault_at(
    map: &dyn Map,
    r: &[f64],
    has_inverse: bool,
    is_triangular: bool,
) -> Result<Option<String>> {
    let image = map.eval_irt(r)?;
    if image.points.iter().chain(&image.potentials).any(|value| !value.is_finite()) {
        return Err(Error::invalid("the map", format!("is not finite at {r:?}")));
    }
    let (x, log_det) = (image.points, normal::log_density(r) + image.potentials[0]);
    let mut fault = log_det_fault(map, r, log_det)?;
    if fault.is_none() && has_inverse && !is_near(&map.eval_rt(&x)?.points, r) {
        fault = Some(format!("has an inverse that does not lead back to {r:?}"));
    }
    if fault.is_none() && is_triangular {
        fault = triangle_fault(map, r, &x)?;
    }
    Ok(fault)
}

fn is_near(found: &[f64], wanted: &[f64]) -> bool {
    found.iter().zip(wanted).all(|(a, b)| (a - b).abs() < REFERENCE_ERROR)
}

fn log_det_fault(map: &dyn Map, r: &[f64], claimed: f64) -> Result<Option<String>> {
    let dim = r.len();
    if dim > MOST_DIFFERENCED {
        return Ok(None);
    }
    let mut probes = r.repeat(2 * dim);
    for (j, pair) in probes.chunks_exact_mut(2 * dim).enumerate() {
        pair[j] += STEP;
        pair[dim + j] -= STEP;
    }
    map.forward(&mut probes, None)?;
    let slope = |i, j| (probes[2 * j * dim + i] - probes[(2 * j + 1) * dim + i]) / (2.0 * STEP);
    let factors = Mat::from_fn(dim, dim, slope).partial_piv_lu();
    let found: f64 = (0..dim).map(|i| factors.U()[(i, i)].abs().ln()).sum();
    let agrees = (found - claimed).abs() < LOG_DET_ERROR * (dim as f64).sqrt();
    Ok((!agrees).then(|| {
        format!(
            "has a log determinant of {} at {r:?}, but its differences give {}",
            brief(claimed),
            brief(found)
        )
    }))
}

fn brief(number: f64) -> String {
    if number.abs() < 1e9 { format!("{number:.4}") } else { format!("{number:.4e}") }
}

fn triangle_fault(map: &dyn Map, r: &[f64], x: &[f64]) -> Result<Option<String>> {
    let dim = r.len();
    for k in [1, dim / 2, dim - 1].into_iter().filter(|k| (1..dim).contains(k)) {
        let marginal = map.marginal(Subset::First, k)?;
        let head = marginal.eval_irt(&r[..k])?;
        let is_block = head.points.iter().zip(x).all(|(a, b)| (a - b).abs() <= 1e-5 * b.abs());
        if !is_block {
            return Ok(Some(format!("is not triangular: its first {k} outputs need later inputs")));
        }
        let log_det = normal::log_density(&r[..k]) + head.potentials[0];
        if let Some(fault) = log_det_fault(&*marginal, &r[..k], log_det)? {
            return Ok(Some(fault));
        }
    }
    Ok(None)
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use super::*;
    use crate::{Dirt, DirtOptions, Silent};

    /// x = (r₀, r₁/4 + r₀²), whose density is off by the factor exp(`slip` r₁).
    #[derive(Debug)]
    struct Parabola {
        slip: f64,
    }

    impl Map for Parabola {
        fn dim(&self) -> usize {
            2
        }

        fn forward(&self, points: &mut [f64], out: Option<&mut [f64]>) -> Result<()> {
            for (out, r) in out.into_iter().flatten().zip(points.chunks(2)) {
                *out = normal::log_density(r) + 4f64.ln() + self.slip * r[1];
            }
            points.chunks_mut(2).for_each(|r| r[1] = r[1] / 4.0 + r[0] * r[0]);
            Ok(())
        }
    }

    #[test]
    fn a_hand_written_map_is_checked_and_serves_as_a_first_guess() {
        let error = check_consistency(&Parabola { slip: 1.0 }, false, false).unwrap_err();
        assert!(error.to_string().contains("log determinant"), "{error}");
        let map = Parabola { slip: 0.0 };
        check_consistency(&map, false, false).unwrap();

        // Its integral is 2π/5.
        let potential = |x: &[f64]| 0.5 * x[0].powi(2) + 12.5 * (x[1] - x[0] * x[0] - 0.1).powi(2);
        let options = DirtOptions { seed: Some(1), ..Default::default() };
        let dirt = Dirt::build(&potential, Arc::new(map), &options, &Silent).unwrap();
        assert!(dirt.report().hellinger < 0.03, "{}", dirt.report());
        assert!((dirt.report().log_evidence - (0.4 * std::f64::consts::PI).ln()).abs() < 0.02);
    }
}
