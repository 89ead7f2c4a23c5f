//! Models with workers of their own.

use pullback::distribution::Gaussian;
use pullback::model::{Evaluator, Extra, Finished, GaussianLikelihood, Quantity, Returns, Workers};
use pullback::{Error, Model, OnError, Result};

/// Gives (x, 2x) from the last point to the first. It fails at 2, and forgets 9.
struct Backwards;

impl Workers for Backwards {
    fn evaluate_each(
        &self,
        points: &[f64],
        _: usize,
        _: Extra,
        finished: &mut Finished,
    ) -> Result<()> {
        points.iter().enumerate().rev().try_for_each(|(index, &x)| match x {
            2.0 => finished(index, Err(Error::model("diverged"))),
            9.0 => Ok(()),
            _ => finished(index, Ok(&[x, 2.0 * x])),
        })
    }
}

impl Quantity for Backwards {
    fn evaluate(&self, points: &[f64], dim: usize, outputs: &mut Vec<f64>) -> Result<()> {
        (self as &dyn Workers).append(points, dim, outputs)
    }

    fn workers(&self) -> Option<&dyn Workers> {
        Some(self)
    }
}

#[test]
fn results_in_any_order_find_their_points_and_a_failure_costs_only_its_own() {
    let noise = || Gaussian::diagonal(&[1.0, 1.5], &[0.5, 2.0]).unwrap();
    let remote = GaussianLikelihood::new(Backwards, noise());
    let local = GaussianLikelihood::new(|x: &[f64]| vec![x[0], 2.0 * x[0]], noise());
    let evaluate = |model: &dyn Model, on_error, points: &[f64]| {
        let mut evaluator = Evaluator::new(model, Returns::LogDensity, on_error);
        let (mut values, mut residuals) = ([0.0; 3], [0.0; 6]);
        evaluator.log_densities_and_residuals(points, &mut values, &mut residuals)?;
        Ok::<_, Error>((values, residuals, evaluator.tally))
    };
    let expected = evaluate(&local, OnError::Raise, &[1.0, 5.0, 3.0]).unwrap();
    assert_eq!(evaluate(&remote, OnError::Raise, &[1.0, 5.0, 3.0]).unwrap(), expected);

    let (values, _, tally) = evaluate(&remote, OnError::Reject, &[1.0, 2.0, 3.0]).unwrap();
    assert_eq!(values, [expected.0[0], f64::NEG_INFINITY, expected.0[2]]);
    assert_eq!((tally.evaluations, tally.failures), (3, 1));
    let error = evaluate(&remote, OnError::Raise, &[1.0, 2.0, 3.0]).unwrap_err();
    assert_eq!(error.to_string(), "the model failed at [2.0]: diverged");
    let error = evaluate(&remote, OnError::Reject, &[1.0, 9.0, 3.0]).unwrap_err();
    assert_eq!(error.to_string(), "workers must report each point exactly once");
}

#[test]
fn a_quantity_keeps_its_order_and_leaves_no_gap() {
    let mut outputs = Vec::new();
    Backwards.evaluate(&[1.0, 3.0], 1, &mut outputs).unwrap();
    Backwards.evaluate(&[4.0, 9.0, 5.0], 1, &mut outputs).unwrap_err();
    assert_eq!(outputs, [1.0, 2.0, 3.0, 6.0, 4.0, 8.0]);
}
