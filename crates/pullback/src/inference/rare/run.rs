//! The stages of an estimate, and how the evaluations are shared between them.

use std::sync::Arc;

use super::chains::Chains;
use super::event::{Event, Smoothed};
use super::integral::Integral;
use super::levels::{self, POINTS};
use super::scouting::{Missed, scout};
use super::smoothing::Smoothing;
use super::{RareEventOptions, RareEventResult};
use crate::dirt::moments;
use crate::estimate::{WeightTally, resampled_places, tail_doubt};
use crate::map::{Affine, Lifted};
use crate::mcmc::Stopped;
use crate::run::{
    Error, Monitor, Progress, Purpose, Result, Stream, fill_normal, seed_or_fresh, stream,
};

/// No estimate rests on fewer draws, since they must show the tail of the weights.
const LEAST_DRAWS: usize = 1024;
const LEAST_BATCH: usize = 128;
const LARGEST_BATCH: usize = 4096;
const MOST_RESTARTS: usize = 6;
/// About what a map costs. An event for which draws from the prior cost less gets none.
const FITTING_COST: f64 = 4000.0;

pub fn run(
    event: &Event,
    options: &RareEventOptions,
    monitor: &dyn Monitor,
) -> Result<RareEventResult, Stopped<RareEventResult>> {
    let (seed, wanted) = (seed_or_fresh(options.seed), options.draws().max(LEAST_DRAWS as f64));
    let likelihood = Smoothed { event, smoothing: None };
    let mut evidence = event.has_likelihood().then(|| Integral::new(&likelihood, seed, monitor));
    if let Some(evidence) = &mut evidence {
        evidence.fit(&[], wanted)?;
        draw(&mut [evidence], event, (1.0, 0), wanted, monitor)?;
    }
    let mut random = stream(seed, Purpose::Proposal, 0);
    let (frame, starts) = frame_and_starts(event, evidence.as_ref(), &mut random)?;
    let mut chains = Chains::new(event, frame, random, monitor);
    let levels = levels::climb(&mut chains, starts)?;

    let smoothing = Smoothing::new(&levels.passed, levels.event);
    let smoothed = Smoothed { event, smoothing: Some(&smoothing) };
    let mut part = Integral::new(&smoothed, seed, monitor);
    if evidence.is_some() || (-levels.event.1).exp_m1() * options.draws() > wanted + FITTING_COST {
        part.fit(&levels.particles, wanted)?;
    }
    let mut missed = Missed::default();
    let mut estimate = || {
        let mut integrals: Vec<_> = [&mut part].into_iter().chain(&mut evidence).collect();
        // A map that half sees a region could spend everything before the scouts have had a look.
        let reserve = event.affordable() / 8 * 7;
        draw(&mut integrals, event, (options.relative_error, reserve), wanted, monitor)?;
        let log_mean = |one: &Integral| one.draws.weights.map(|weights| weights.log_evidence);
        let log_evidence = evidence.as_ref().and_then(log_mean).unwrap_or(0.0);
        let log_probability = log_mean(&part).map_or(levels.event.1, |sum| sum - log_evidence);
        let negligible = log_probability + (0.1 * options.relative_error).ln();
        missed = scout(&mut chains, &part, &levels, negligible)?;
        // Copies of the prior cover neither a posterior nor many regions. Those stay a doubt.
        if !missed.centres.is_empty() && !missed.is_open && evidence.is_none() {
            part.shift_to([part.centres()?, std::mem::take(&mut missed.centres)].concat())?;
        }
        let mut integrals: Vec<_> = [&mut part].into_iter().chain(&mut evidence).collect();
        draw(&mut integrals, event, (options.relative_error, 0), wanted, monitor)
    };
    let outcome = estimate();
    let result =
        RareEventResult::new(event, &part, evidence.as_ref(), &levels, &missed, options, seed);
    Stopped::unless_ok(outcome, result)
}

/// The prior, or the Gaussian with the posterior's moments; and draws from that prior or posterior.
fn frame_and_starts(
    event: &Event,
    evidence: Option<&Integral>,
    random: &mut Stream,
) -> Result<(Lifted, Vec<f64>)> {
    let (outer, dim) = (event.prior.clone(), event.prior.dim());
    let mut us = vec![0.0; POINTS * dim];
    let mut frame = Lifted { outer, subspace: None, inner: Arc::new(Affine::standard(dim)?) };
    fill_normal(random, &mut us);
    if let Some(Integral { map, draws, .. }) = evidence {
        let log_weights = &draws.log_weights[..draws.us.len() / dim];
        let tally = WeightTally::of(log_weights).map_err(|_| {
            Error::Failed("the likelihood is zero at every draw from its map".into())
        })?;
        let weights: Vec<f64> = log_weights.iter().map(|&w| tally.normalise(w)).collect();
        if let Some(gaussian) = moments(&map.lifted.project(&draws.us), &weights, None) {
            frame.inner = Arc::new(Affine::from_precision(&gaussian.centre, &gaussian.precision)?);
            frame.subspace.clone_from(&map.lifted.subspace);
        }
        let places = resampled_places(weights.iter().map(|w| w * POINTS as f64), 0.5, POINTS);
        for (u, places) in draws.us.chunks_exact(dim).zip(places) {
            places.for_each(|place| us[place * dim..][..dim].copy_from_slice(u));
        }
    }
    Ok((frame, us))
}

/// Draws until the relative error of the integrals' ratio is `tolerance`, or the budget is down to
/// `reserve`. A map that its draws show to be poor is fitted again.
fn draw(
    integrals: &mut [&mut Integral],
    event: &Event,
    (tolerance, reserve): (f64, u64),
    wanted: f64,
    monitor: &dyn Monitor,
) -> Result<()> {
    while event.affordable() > 0 {
        let variances: Vec<f64> =
            integrals.iter().map(|one| one.relative_error().powi(2)).collect();
        let excess = variances.iter().sum::<f64>() / tolerance.powi(2) - 1.0;
        let affordable = event.affordable() as usize;
        if let Some(short) = integrals.iter_mut().find(|one| one.len() < LEAST_DRAWS) {
            short.extend((LEAST_DRAWS - short.len()).min(affordable.div_ceil(2)), LARGEST_BATCH)?;
            continue;
        }
        if affordable as u64 <= reserve {
            break;
        }
        let can_refit = |one: &Integral| one.restarts < MOST_RESTARTS && affordable > 8 * one.len();
        if let Some(poor) =
            integrals.iter_mut().find(|one| can_refit(one) && is_poor(one, tolerance))
        {
            poor.refit(wanted)?;
            continue;
        }
        if excess <= 0.0 {
            break;
        }
        // A draw lowers an integral's variance by that variance over the number of its draws.
        let gain = |&at: &usize| variances[at] / integrals[at].len() as f64;
        let best = (0..integrals.len()).max_by(|a, b| gain(a).total_cmp(&gain(b))).unwrap_or(0);
        let done = integrals[best].len();
        let missing = (done as f64 * excess) as usize;
        let total = done.saturating_add(missing);
        monitor.report(&Progress::Sampling { done, total, acceptance_rate: None });
        // The error is noisy, so the last stretch is taken in shrinking steps.
        let count = (missing / 2).min(done).max(LEAST_BATCH).max(done / 100);
        integrals[best].extend(count.min(affordable), LARGEST_BATCH)?;
    }
    Ok(())
}

/// Whether its weights are heavy, or it would take many times the draws of a good map.
fn is_poor(integral: &Integral, tolerance: f64) -> bool {
    let count = integral.len() as f64;
    let missing = count * ((integral.relative_error() / tolerance).powi(2) - 1.0);
    let cost = (FITTING_COST + 3.0 / tolerance.powi(2)) * 2.0_f64.powi(integral.restarts as i32);
    missing > cost || integral.draws.weights.is_none_or(|weights| tail_doubt(&weights).is_some())
}
