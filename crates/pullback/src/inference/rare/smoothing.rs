//! A smooth stand-in for the indicator of an event, whatever the response's units or shape.

use crate::math::normal;

/// The width of the smoothing, over the depth 1/β within which a tail holds most of its mass. The
/// smoothed density then peaks at the threshold, and has 1.4 times the event's mass.
const WIDTH: f64 = 0.8;
/// No knot is this few nats from the event, since a kink there would spoil the fit.
const CLEARANCE: f64 = 2.0;
/// Responses and scores are held to these sizes, so that their differences and squares are finite.
const HUGE_RESPONSE: f64 = 1e300;
const LOWEST_SCORE: f64 = -1e3;

/// Φ((g(F) − β) / s), where the *score* g is the increasing function that makes the response about
/// N(0, 1), β is the event's score, and s = 0.8/β.
#[derive(Debug)]
pub struct Smoothing {
    /// Pairs (F, g), both rising. g is linear between them, and beyond.
    knots: Vec<(f64, f64)>,
    beta: f64,
}

impl Smoothing {
    /// From responses v with estimates of log P(F ≥ v). `event` is the least response that was seen
    /// in the event.
    pub fn new(levels: &[(f64, f64)], event: (f64, f64)) -> Self {
        let knot = |(response, log_tail): (f64, f64)| {
            (response.clamp(-HUGE_RESPONSE, HUGE_RESPONSE), (-xsf::ndtri_exp(log_tail)).max(-3.0))
        };
        let mut levels: Vec<_> =
            levels.iter().copied().filter(|level| level.0.is_finite()).collect();
        levels.sort_by(|a, b| b.0.total_cmp(&a.0));
        let mut knots = vec![knot(event)];
        for (at, &level) in levels.iter().enumerate() {
            let (next, last) = (knot(level), knots[knots.len() - 1]);
            let is_clear = level.1 > event.1 + CLEARANCE || at + 1 == levels.len();
            if is_clear && next.0 < last.0 && next.1 < last.1 {
                knots.push(next);
            }
        }
        let (response, beta) = knots[0];
        if knots.len() == 1 {
            // Nothing finite was seen below the event, so any scale will do.
            knots.push((response - response.abs().max(1.0), beta - 1.0));
        }
        knots.reverse();
        Self { knots, beta }
    }

    /// Its logarithm at a response, and the derivative of that. A failure is outside the event.
    pub fn log_indicator(&self, response: f64) -> (f64, f64) {
        if response.is_nan() || response == f64::NEG_INFINITY {
            return (f64::NEG_INFINITY, 0.0);
        }
        let above = self.knots.partition_point(|knot| knot.0 < response);
        let above = above.clamp(1, self.knots.len() - 1);
        let (low, high) = (self.knots[above - 1], self.knots[above]);
        let (run, rise) = (high.0 - low.0, high.1 - low.1);
        let score = high.1 + (response - high.0) / run * rise;
        let sharpness = self.beta.max(1.0) / WIDTH;
        let x = (score.max(LOWEST_SCORE) - self.beta) * sharpness;
        let (value, is_free) = (xsf::log_ndtr(x), score > LOWEST_SCORE && score.is_finite());
        let slope = (normal::log_density(&[x]) - value).exp() * sharpness * rise / run;
        (value, if is_free { slope } else { 0.0 })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_rises_to_a_half_at_the_event_and_its_slope_agrees_with_differences() {
        let levels = [(1.0, -0.7), (30.0, -3.0), (900.0, -6.0), (2000.0, -7.5)];
        let smoothing = Smoothing::new(&levels, (4000.0, -9.0));
        assert!((smoothing.log_indicator(4000.0).0 - 0.5_f64.ln()).abs() < 1e-12);
        for response in [-5.0, 10.0, 500.0, 2000.0, 4500.0] {
            let at = |step: f64| smoothing.log_indicator(response + step);
            let slope = (at(1e-4).0 - at(-1e-4).0) / 2e-4;
            assert!(slope > 0.0 && (slope / at(0.0).1 - 1.0).abs() < 1e-6, "{response}");
        }
        assert_eq!(smoothing.log_indicator(f64::INFINITY), (0.0, 0.0));
    }
}
