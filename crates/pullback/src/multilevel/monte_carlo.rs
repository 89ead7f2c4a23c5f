//! Multilevel and multi-index Monte Carlo, for uncertainty that is pushed forward through a model.

use super::driver::{Driver, Memory, Source};
use super::record::{Record, timed};
use super::restriction::Restriction;
use super::{Goal, Hierarchy, MultilevelOptions, MultilevelResult};
use crate::map::{Direction, Map, apply};
use crate::mcmc::Stopped;
use crate::model::{Quantity, next_batch_len};
use crate::run::{Monitor, Purpose, Result, Stream, fill_normal, seed_or_fresh, stream, zeros};

/// The draws from which a term's variance is first estimated.
const PILOT: usize = 64;

/// One level of a forward problem.
#[derive(Clone, Copy)]
pub struct ForwardModel<'a> {
    /// The quantity of interest, as this level computes it.
    pub qoi: &'a dyn Quantity,
    /// The law of its parameters.
    pub prior: &'a dyn Map,
}

/// The mean of a quantity of interest under a prior, as a telescoping sum (Giles 2008).
///
/// All corners of a term are evaluated at the same independent draws from N(0, I), each through
/// its own prior.
///
/// ```
/// use pullback::Silent;
/// use pullback::distribution::Gaussian;
/// use pullback::multilevel::{ForwardModel, Goal, Hierarchy, MultilevelMonteCarlo};
///
/// let models = [4, 16, 64].map(|n| move |x: &[f64]| vec![(1.0 + x[0] / f64::from(n)).powi(n)]);
/// let prior = Gaussian::diagonal(&[0.0], &[0.5])?;
/// let levels = Hierarchy::levels(models.iter().map(|qoi| ForwardModel { qoi, prior: &prior }).collect())?;
/// let sampler = MultilevelMonteCarlo::new(&levels, Default::default())?;
/// println!("{}", sampler.run(&Goal::tolerance(0.005), &Silent)?.table());
/// # Ok::<(), pullback::Error>(())
/// ```
pub struct MultilevelMonteCarlo<'a> {
    pub(super) hierarchy: &'a Hierarchy<'a, ForwardModel<'a>>,
    pub(super) options: MultilevelOptions,
}

/// The same estimator, on a hierarchy with several axes.
pub type MultiIndexMonteCarlo<'a> = MultilevelMonteCarlo<'a>;

impl<'a> MultilevelMonteCarlo<'a> {
    /// Checks the levels and the options, of which it reads the costs and the seed.
    pub fn new(
        hierarchy: &'a Hierarchy<'a, ForwardModel<'a>>,
        options: MultilevelOptions,
    ) -> Result<Self> {
        hierarchy.check_sizes(|level| level.prior.dim())?;
        options.check(hierarchy.entries().len())?;
        Ok(Self { hierarchy, options })
    }

    /// Draws until the goal is met. If it fails, the error holds the estimate so far.
    pub fn run(
        &self,
        goal: &Goal,
        monitor: &dyn Monitor,
    ) -> Result<MultilevelResult, Stopped<MultilevelResult>> {
        self.run_with(goal, None, monitor)
    }

    pub(super) fn run_with(
        &self,
        goal: &Goal,
        memory: Option<&Memory>,
        monitor: &dyn Monitor,
    ) -> Result<MultilevelResult, Stopped<MultilevelResult>> {
        let (levels, seed) = (self.hierarchy.entries(), seed_or_fresh(self.options.seed));
        goal.check(levels.len())?;
        let sources = (0..levels.len()).map(|level| self.begin(level, seed, monitor));
        let driver = Driver {
            sources: sources.collect::<Result<_>>()?,
            indices: self.hierarchy.indices(),
            names: None,
            options: &self.options,
            seed,
            is_concurrent: levels.iter().all(|level| level.qoi.is_concurrent()),
            memory,
            monitor,
        };
        driver.run(goal)
    }

    fn begin(&self, level: usize, seed: u64, monitor: &dyn Monitor) -> Result<Differences<'a>> {
        let (levels, corners) = (self.hierarchy.entries(), self.hierarchy.corners(level));
        let dim = levels[level].prior.dim();
        let model = |level: usize| {
            let restriction = self.hierarchy.restriction(dim, levels[level].prior.dim(), level)?;
            Ok((levels[level], restriction.map(Restriction::whitened)))
        };
        let mut term = Differences {
            models: corners.iter().map(|corner| model(corner.level)).collect::<Result<_>>()?,
            stream: stream(seed, Purpose::Draws, level as u64),
            record: Record::new(corners, None, levels.len(), self.options.costs.is_none()),
        };
        // One draw shows the length of the quantity.
        term.extend(1, monitor)?;
        Ok(term)
    }
}

/// The corners of one term.
struct Differences<'a> {
    models: Vec<(ForwardModel<'a>, Option<Restriction>)>,
    stream: Stream,
    record: Record,
}

impl Source for Differences<'_> {
    fn record(&self) -> &Record {
        &self.record
    }

    fn record_mut(&mut self) -> &mut Record {
        &mut self.record
    }

    fn prepare(&mut self, _: &dyn Monitor) -> Result<usize> {
        Ok(PILOT)
    }

    fn extend(&mut self, len: usize, monitor: &dyn Monitor) -> Result<()> {
        let (dim, mut count) = (self.models[0].0.prior.dim(), 0);
        while self.record.len() < len {
            count = next_batch_len(count, dim).min(len - self.record.len());
            let mut references = zeros("prior", &[count, dim])?;
            fill_normal(&mut self.stream, &mut references);
            for ((model, restriction), series) in self.models.iter().zip(&mut self.record.series) {
                let own = model.prior.dim();
                let mut points = references[..count * own].to_vec();
                if let Some(restriction) = restriction {
                    let pairs = references.chunks_exact(dim).zip(points.chunks_exact_mut(own));
                    pairs.for_each(|(fine, coarse)| restriction.apply(fine, coarse));
                }
                apply(model.prior, Direction::Forward, None, Some(&mut points), None, monitor)?;
                let (spent, mut values) = (&mut self.record.spent[series.corner.level], Vec::new());
                spent.tally.evaluations += count as u64;
                let clock = self.record.is_timed.then_some(&mut spent.time);
                timed(clock, || series.evaluate(Some(model.qoi), (&points, own), &mut values))?;
                series.values.append(&mut values);
                monitor.check()?;
            }
        }
        Ok(())
    }
}
