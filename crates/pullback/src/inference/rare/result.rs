//! The probability of an event, with the draws that fell in it.

use std::borrow::Cow;
use std::fmt;

use serde::{Deserialize, Serialize};

use super::RareEventOptions;
use super::event::Event;
use super::integral::Integral;
use super::levels::Levels;
use super::scouting::Missed;
use crate::dirt::MixtureMap;
use crate::estimate::{Draws, SampleEstimator, Samples, tail_doubt};
use crate::run::{Error, Result};
use crate::saved::SavedMap;
use crate::store::{Contents, Storable, StoredRun};

const KIND: &str = "RareEventResult";

/// The most of the search's points in the event that may lie out of the map's reach.
const MOST_UNSEEN: f64 = 0.1;

/// The estimate of [`rare_event`](super::rare_event).
#[derive(Clone, Serialize, Deserialize)]
pub struct RareEventResult {
    log_probability: f64,
    relative_error: f64,
    samples: Samples,
    evaluations: u64,
    seed: u64,
    failures: Vec<String>,
    doubts: Vec<String>,
    #[serde(skip)]
    map: Option<MixtureMap>,
}

impl RareEventResult {
    pub(super) fn new<'e, 'a>(
        event: &Event,
        part: &Integral<'e, 'a>,
        evidence: Option<&Integral<'e, 'a>>,
        levels: &Levels,
        missed: &Missed,
        options: &RareEventOptions,
        seed: u64,
    ) -> Result<Self> {
        let weights = part.draws.weights.ok_or_else(|| {
            Error::Failed(format!(
                "none of {} draws fell in the event, whose probability is roughly {:.0e}: raise max_evaluations",
                part.len(),
                levels.event.1.exp()
            ))
        })?;
        let log_evidence =
            evidence.and_then(|all| all.draws.weights).map_or(0.0, |all| all.log_evidence);
        let relative_error =
            part.relative_error().hypot(evidence.map_or(0.0, Integral::relative_error));

        let mut doubts = Vec::new();
        for integral in [part].into_iter().chain(evidence) {
            doubts.extend(integral.draws.weights.as_ref().and_then(tail_doubt));
            doubts.extend(integral.doubt.clone());
        }
        if relative_error > options.relative_error {
            doubts.push(format!(
                "the run stopped at a relative error of {relative_error:.3}, above {}: raise max_evaluations",
                options.relative_error
            ));
        }
        let unseen = part.unseen(&levels.particles)?.len() as f64 / levels.particles.len() as f64;
        if unseen > MOST_UNSEEN || !missed.centres.is_empty() {
            doubts.push("a part of the event is out of the map's reach, so the probability may be too low: estimate each way of failing by itself, with a response that rises smoothly towards it".into());
        } else if missed.is_open {
            doubts.push("the search for other ways of failing was cut short, so the probability may be too low: raise max_evaluations, or estimate each way by itself".into());
        }
        let log_failed = part.draws.log_failed.unwrap_or(f64::NEG_INFINITY);
        let failed = (log_failed - weights.log_evidence).exp() / part.len() as f64;
        if failed > relative_error {
            doubts.push(format!(
                "the response failed on a set that its draws put at {failed:.2} times the event's probability, which was counted as outside the event: return inf there if it belongs inside"
            ));
        }

        let dim = event.prior.dim();
        let hits = part.draws.xs.chunks_exact(dim).zip(&part.draws.log_weights);
        let (xs, log_weights): (Vec<_>, Vec<f64>) = hits.filter(|hit| hit.1.is_finite()).unzip();
        let draws = Draws::from_run(xs.concat(), 1, dim, event.prior.names());
        Ok(Self {
            log_probability: (weights.log_evidence - log_evidence).min(0.0),
            relative_error,
            samples: Samples::log_weighted(draws, &log_weights)?,
            evaluations: event.evaluations(),
            seed,
            failures: event.failures(),
            doubts,
            map: Some(part.map.clone()),
        })
    }

    /// The estimate.
    pub fn probability(&self) -> f64 {
        self.log_probability.exp()
    }

    /// The standard error of [`probability`](Self::probability).
    pub fn standard_error(&self) -> f64 {
        self.relative_error * self.probability()
    }

    /// The standard error over the probability.
    pub fn relative_error(&self) -> f64 {
        self.relative_error
    }

    /// Weighted draws of the parameters, given the event: how it comes about.
    pub fn given_event(&self) -> &Samples {
        &self.samples
    }

    /// Every point given to the response, and every point given to the likelihood.
    pub fn evaluations(&self) -> u64 {
        self.evaluations
    }

    /// The seed that repeats the run.
    pub fn seed(&self) -> u64 {
        self.seed
    }

    /// The map that the draws came through. It is left out when a result is serialised.
    pub fn map(&self) -> Option<&MixtureMap> {
        self.map.as_ref()
    }

    /// Whether the error is what was asked, the weights have no heavy tail, and nothing suggests that
    /// a part of the event was missed.
    pub fn converged(&self) -> bool {
        self.doubts.is_empty()
    }

    /// Failed evaluations, then each reason why the run has not converged.
    pub fn warnings(&self) -> Vec<String> {
        [&self.failures[..], &self.doubts].concat()
    }
}

impl Storable for RareEventResult {
    fn contents(&self) -> Result<Contents<'_>> {
        let log_weights = self.samples.weights().into_iter().flatten().map(|weight| weight.ln());
        let statistics = Draws::from_run(log_weights.collect(), 1, 1, Some(&["log_weight".into()]));
        let contents = Contents::new(self.evaluations, self.warnings())
            .with_table("weighted_draws", Cow::Borrowed(self.samples.draws()))
            .with_table("sample_stats", Cow::Owned(statistics))
            .with_verdict(Some(self.samples.summary()), self.converged())
            .with_value(KIND, self)?;
        match &self.map {
            Some(map) => contents.with_map(map),
            None => Ok(contents),
        }
    }

    /// Without its map the run is replayed, which makes the map again.
    fn restore(run: &StoredRun) -> Result<Option<Self>> {
        let Some(SavedMap::Mixture(map)) = run.map()? else { return Ok(None) };
        Ok(run.value(KIND)?.map(|result| Self { map: Some(map), ..result }))
    }
}

impl fmt::Debug for RareEventResult {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "RareEventResult(probability={:.3e} ± {:.1e}, evaluations={}, seed={})",
            self.probability(),
            self.standard_error(),
            self.evaluations,
            self.seed
        )?;
        self.warnings().iter().try_for_each(|warning| write!(f, "\nWarning: {warning}."))
    }
}
