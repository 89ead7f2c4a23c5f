//! Candidates from a map that was built for another target.

use std::f64::consts::PI;
use std::sync::Arc;

use rand::RngExt;

use super::{Features, Proposal, check_count};
use crate::distribution::Gaussian;
use crate::map::Map;
use crate::math::normal;
use crate::math::sums::{dot, log_add};
use crate::model::Problem;
use crate::run::{Result, Stream, check, fill_normal, with_scratch};

/// The degrees of freedom of the t law.
const DEGREES: usize = 3;
/// The map's draws that place the t law.
const DRAWS: usize = 2000;

/// Independent candidates from (1 − s) p + s t, where p is a map's density and t is Student's law
/// with 3 degrees of freedom, located and scaled like p (Hesterberg 1995, defensive mixtures).
///
/// A map built on a coarse model may be too narrow for a finer one. The share s keeps the weights
/// bounded for any target with lighter tails than t's, so the chain is uniformly ergodic (Mengersen
/// and Tweedie 1996). If the problem has more variables than the map, the rest are N(0, 1) under p.
#[derive(Debug, Clone)]
pub struct HeavyTailedProposal {
    map: Arc<dyn Map>,
    frame: Gaussian,
    share: f64,
}

impl HeavyTailedProposal {
    /// The usual share s.
    pub const SHARE: f64 = 0.1;

    /// Candidates from `map`, except for a `share` from the t law.
    pub fn new(map: Arc<dyn Map>, share: f64) -> Result<Self> {
        check::between_0_and_1("share", share)?;
        let draws = map.random(DRAWS, 0)?;
        let mut ranked: Vec<_> =
            map.eval_potential(&draws)?.into_iter().zip(draws.chunks_exact(map.dim())).collect();
        // The map's own guards make a few far draws, which would set the scale.
        ranked.sort_by(|a, b| a.0.total_cmp(&b.0));
        let bulk: Vec<_> = ranked[..DRAWS * 19 / 20].iter().map(|(_, point)| *point).collect();
        Ok(Self { frame: Gaussian::of_points(&bulk)?, map, share })
    }
}

impl Proposal for HeavyTailedProposal {
    fn propose(&self, _: &[f64], _: &[f64], to: &mut [f64], stream: &mut Stream) -> Result<()> {
        fill_normal(stream, to);
        if stream.random::<f64>() >= self.share {
            return self.map.forward(&mut to[..self.map.dim()], None);
        }
        let mut chi = [0.0; DEGREES];
        fill_normal(stream, &mut chi);
        let stretch = (DEGREES as f64 / dot(&chi, &chi)).sqrt();
        to.iter_mut().for_each(|value| *value *= stretch);
        self.frame.forward(&mut to[..self.map.dim()], None)
    }

    fn log_density(&self, _: &[f64], _: &[f64], to: &[f64]) -> Result<f64> {
        let (own, rest) = to.split_at(self.map.dim());
        let mut log_map = [0.0];
        self.map.log_densities(own, &mut log_map)?;
        let square = with_scratch(own.len(), |white| {
            white.copy_from_slice(own);
            self.frame.inverse(white, None).map(|()| dot(white, white) + dot(rest, rest))
        })?;
        let (nu, dim) = (DEGREES as f64, to.len() as f64);
        let log_t = xsf::gammaln(0.5 * (nu + dim))
            - xsf::gammaln(0.5 * nu)
            - 0.5 * dim * (nu * PI).ln()
            - self.frame.log_det()
            - 0.5 * (nu + dim) * (square / nu).ln_1p();
        let log_map = log_map[0] + normal::log_density(rest);
        Ok(log_add((-self.share).ln_1p() + log_map, self.share.ln() + log_t))
    }

    fn check(&self, _: &Problem, dim: usize) -> Result<()> {
        check_count("map", self.map.dim().max(dim), dim)
    }

    fn warnings(&self) -> Vec<String> {
        self.map.warnings().to_vec()
    }

    fn ignores_state(&self) -> bool {
        true
    }

    fn features(&self) -> Features {
        Features { has_density: true, ..Features::default() }
    }
}
