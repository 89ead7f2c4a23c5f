//! What is learnt before the first layer: where the density is.

use super::mixture::{Mixture, TemperedMode};
use super::pool::Samples;
use super::target::Target;
use crate::approximate::Mode;
use crate::run::{Error, Result, Stream};

/// The most draws spent on looking for any point of positive density.
const MAX_SEARCH: usize = 64_000;
const MAX_FAILURES: usize = 4000;
/// A search for the support ends once this many points have positive density.
const ENOUGH_INSIDE: usize = 8;

/// Draws from the first guess until enough of them have positive density.
pub fn first_samples(target: &mut Target, count: usize, stream: &mut Stream) -> Result<Samples> {
    let mut samples = Samples::draw(target, &[], count, stream)?;
    let inside = |samples: &Samples| {
        samples.log_likelihoods.iter().filter(|value| value.is_finite()).count()
    };
    while inside(&samples) < ENOUGH_INSIDE && samples.len() < MAX_SEARCH {
        // A model that has only ever failed is far more likely broken than small in its support.
        if samples.len() >= MAX_FAILURES && target.tally().failures == samples.len() as u64 {
            break;
        }
        match Samples::draw(target, &[], samples.len(), stream) {
            Err(_) if target.reached.take().is_some() => break,
            more => samples.extend(&more?),
        }
    }
    if inside(&samples) == 0 {
        let (count, failures) = (samples.len(), target.tally().failures);
        return Err(Error::Failed(format!(
            "the density is zero at all {count} draws from the prior ({failures} gave NaN or failed): check the model (on_error=\"raise\" shows an exception), or give a prior that lies inside its support"
        )));
    }
    Ok(samples)
}

/// Draws about each mode at temperature `beta`: `counts` pairs a widening with a number of draws.
pub fn scouts(modes: &[Mode], beta: f64, counts: &[(f64, f64)]) -> Result<Mixture> {
    let mut scouts = Mixture::default();
    for mode in modes {
        let tempered = TemperedMode::new(mode, beta)?;
        for &(widening, count) in counts {
            scouts.0.push((count, tempered.gaussian(widening)?));
        }
    }
    Ok(scouts)
}
