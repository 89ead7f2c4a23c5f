//! Building a map for a target: the deep inverse Rosenblatt transport.

mod bridge;
mod builder;
mod first_guess;
mod layer_fit;
mod map;
mod mixture;
mod options;
mod pool;
mod report;
mod target;

pub use map::Dirt;
pub use options::{DirtOptions, Ratio};
pub use report::{BuildReport, LayerKind, LayerReport, Stop};
mod regression;
#[doc(hidden)]
pub fn lab(potential: &dyn crate::Model, prior: std::sync::Arc<dyn crate::Map>, seed: u64) -> crate::Result<(u64, u64, usize, usize, Vec<f64>, Vec<f64>)> {
    use crate::model::*;
    let mut stream = crate::run::stream(seed, crate::run::Purpose::Construction, 0);
    let mut target = target::Target::new(Evaluator::new(potential, Returns::Potential, OnError::Raise), prior.clone(), None, &crate::Silent);
    let mut learner = regression::Learner::start(&mut target, &mut stream)?;
    let start = target.tally().evaluations;
    if crate::tune("ONLYMODES", 0.0) == 0.0 { learner.improve(1e4, &mut target, &mut stream, &crate::Silent)?; }
    let build = target.tally().evaluations;
    let q = learner.proposal();
    let us = q.draw(crate::tune("N", 20000.0) as usize, &mut stream)?;
    let ls = target.log_likelihoods(&us)?;
    let w = ls.iter().zip(q.log_densities(&us)?).zip(us.chunks(prior.dim())).map(|((l, q), u)| l - q + crate::math::normal::log_density(u)).collect();
    Ok((start, build, q.components.len(), q.term_count(), prior.eval_irt(&us)?.points, w))
}
