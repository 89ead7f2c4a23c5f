//! The user's models, with one count of their evaluations.

use std::sync::{Arc, Mutex, MutexGuard};

use super::RareEventOptions;
use super::smoothing::Smoothing;
use crate::map::{Direction, Map, apply};
use crate::math::sums::add_scaled;
use crate::model::{Evaluator, Model, Returns};
use crate::run::{Monitor, Result, locked, zeros};

/// The event F(x) > t, under the prior times the likelihood L.
pub struct Event<'a> {
    pub threshold: f64,
    pub prior: Arc<dyn Map>,
    budget: u64,
    response: Mutex<Evaluator<'a>>,
    likelihood: Option<Mutex<Evaluator<'a>>>,
}

/// What the models gave at some points. A response that failed is NaN.
pub struct Observed {
    pub xs: Vec<f64>,
    pub log_likelihoods: Vec<f64>,
    pub responses: Vec<f64>,
}

impl<'a> Event<'a> {
    pub fn new(
        response: &'a dyn Model,
        threshold: f64,
        prior: Arc<dyn Map>,
        log_likelihood: Option<&'a dyn Model>,
        options: &RareEventOptions,
    ) -> Self {
        let evaluator = |model| Evaluator::new(model, Returns::LogDensity, options.on_error);
        let (response, budget) = (evaluator(response).of_any_value().into(), options.budget());
        let likelihood = log_likelihood.map(|model| evaluator(model).into());
        Self { threshold, prior, budget, response, likelihood }
    }

    pub fn has_likelihood(&self) -> bool {
        self.likelihood.is_some()
    }

    fn evaluators(&self) -> impl Iterator<Item = MutexGuard<'_, Evaluator<'a>>> {
        [&self.response].into_iter().chain(&self.likelihood).map(locked)
    }

    /// A warning for each model that failed somewhere.
    pub fn failures(&self) -> Vec<String> {
        let meanings = [("response", "lie outside the event"), ("likelihood", "have zero density")];
        let models = self.evaluators().zip(meanings);
        models.filter_map(|(one, (name, meaning))| one.tally.warning_of(name, meaning)).collect()
    }

    pub fn evaluations(&self) -> u64 {
        self.evaluators().map(|evaluator| evaluator.tally.evaluations).sum()
    }

    /// The points that the budget still allows, each given to both models.
    pub fn affordable(&self) -> u64 {
        let tries: u64 = self.evaluators().map(|evaluator| evaluator.most_tries()).sum();
        self.budget.saturating_sub(self.evaluations()) / tries
    }

    /// Evaluates points in the prior's reference coordinates. The response is left at NaN unless it
    /// is wanted.
    pub fn observe(
        &self,
        us: &[f64],
        wants_response: bool,
        monitor: &dyn Monitor,
    ) -> Result<Observed> {
        let (mut xs, count) = (zeros("prior", &[us.len()])?, us.len() / self.prior.dim());
        apply(&*self.prior, Direction::Forward, Some(us), Some(&mut xs), None, monitor)?;
        let (mut log_likelihoods, mut responses) = (vec![0.0; count], vec![f64::NAN; count]);
        if let Some(likelihood) = &self.likelihood {
            locked(likelihood).log_densities(&xs, &mut log_likelihoods)?;
        }
        if wants_response {
            locked(&self.response).log_densities(&xs, &mut responses)?;
        }
        monitor.check()?;
        Ok(Observed { xs, log_likelihoods, responses })
    }
}

/// log L, plus the log of the smoothed indicator if there is one: what a map is fitted to.
#[derive(Clone, Copy)]
pub struct Smoothed<'e, 'a> {
    pub event: &'e Event<'a>,
    pub smoothing: Option<&'e Smoothing>,
}

impl Model for Smoothed<'_, '_> {
    fn evaluate(&self, points: &[f64], values: &mut [f64]) -> Result<()> {
        self.evaluate_with_gradient(points, values, &mut [])
    }

    fn has_gradient(&self) -> bool {
        let unused = usize::from(self.smoothing.is_none());
        self.event.evaluators().skip(unused).all(|evaluator| evaluator.model().has_gradient())
    }

    fn evaluate_with_gradient(
        &self,
        points: &[f64],
        values: &mut [f64],
        gradients: &mut [f64],
    ) -> Result<()> {
        values.fill(0.0);
        gradients.fill(0.0);
        if let Some(likelihood) = &self.event.likelihood {
            locked(likelihood).log_densities_and_gradients(points, values, gradients)?;
        }
        let Some(smoothing) = self.smoothing else { return Ok(()) };
        let (mut responses, mut slopes) = (vec![0.0; values.len()], vec![0.0; gradients.len()]);
        locked(&self.event.response).log_densities_and_gradients(
            points,
            &mut responses,
            &mut slopes,
        )?;
        let dim = self.event.prior.dim();
        let mut rows = gradients.chunks_exact_mut(dim).zip(slopes.chunks_exact(dim));
        for (value, response) in values.iter_mut().zip(responses) {
            let (term, factor) = smoothing.log_indicator(response);
            *value += term;
            if let Some((gradient, slopes)) = rows.next().filter(|_| factor != 0.0) {
                add_scaled(gradient, factor, slopes);
            }
        }
        Ok(())
    }
}
