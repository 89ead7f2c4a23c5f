//! The built map.

use std::sync::Arc;

use super::{BuildReport, DirtOptions, builder};
use crate::map::{
    Chain, Composition, Conditionals, Map, ReadMap, Record, Subset, derivatives_by_chain,
};
use crate::model::Model;
use crate::run::{Monitor, Result};

/// A deep inverse Rosenblatt transport: a lower triangular map from N(0, I) to nearly a target.
///
/// It is T = Q ∘ S₁ ∘ ⋯ ∘ Sₗ, where Q is the first guess. Layer Sₖ is the Rosenblatt transport of
/// a squared tensor train, fitted to what remains between the map so far and the bridge density
/// πₖ ∝ q^(1−βₖ) π^βₖ. Cui and Dolgov (2022), "Deep composition of tensor trains using squared
/// inverse Rosenblatt transports".
///
/// A built map never changes, holds no reference to the model, and is cheap to clone. It is
/// evaluated through the [`Map`] trait.
///
/// ```
/// use std::sync::Arc;
/// use pullback::map::Affine;
/// use pullback::{Dirt, DirtOptions, Map, Silent};
///
/// let banana = |x: &[f64]| 0.5 * x[0].powi(2) + 8.0 * (x[1] - 0.5 * x[0].powi(2)).powi(2);
/// let options = DirtOptions { seed: Some(1), ..Default::default() };
/// let dirt = Dirt::build(&banana, Arc::new(Affine::standard(2)?), &options, &Silent)?;
/// assert!(dirt.report().hellinger < 0.1);
/// let draws = dirt.random(1000, 1)?;
/// # Ok::<(), pullback::Error>(())
/// ```
#[derive(Debug, Clone)]
pub struct Dirt {
    map: Arc<Composition>,
    report: Arc<BuildReport>,
}

impl Dirt {
    /// Builds a map for the density ∝ exp(−potential).
    ///
    /// `potential` is the whole negative log posterior. `first_guess`, usually the prior, gives the
    /// dimension, the support and the start of the bridge; it is not added to the potential.
    pub fn build(
        potential: &dyn Model,
        first_guess: Arc<dyn Map>,
        options: &DirtOptions,
        monitor: &dyn Monitor,
    ) -> Result<Self> {
        let (map, report) = builder::build(potential, first_guess, options, monitor)?;
        Ok(Self::new(map, report))
    }

    pub(super) fn new(map: Composition, report: BuildReport) -> Self {
        Self { map: Arc::new(map), report: Arc::new(report) }
    }

    pub(crate) fn from_record(mut record: Record, read: ReadMap) -> Result<Self> {
        let map = record.part("map", |part| Composition::from_record(part, read))?;
        Ok(Self::new(map, record.part("report", BuildReport::from_record)?))
    }

    /// How the map was built, and how good it is.
    pub fn report(&self) -> &BuildReport {
        &self.report
    }

    /// The map as it stood after `count` of its layers. `None` if there are fewer, or if the later
    /// ones act on rotated variables or on a subspace.
    pub fn first_layers(&self, count: usize) -> Option<Arc<dyn Map>> {
        let later = self.report.layers.len().checked_sub(count)?;
        let layers = self.map.layers[..self.map.layers.len().checked_sub(later)?].to_vec();
        Some(Arc::new(Composition::new(self.map.first_guess.clone(), layers)))
    }
}

impl Map for Dirt {
    fn dim(&self) -> usize {
        self.map.dim()
    }

    fn forward(&self, points: &mut [f64], log_densities: Option<&mut [f64]>) -> Result<()> {
        self.map.forward(points, log_densities)
    }

    fn inverse(&self, points: &mut [f64], log_densities: Option<&mut [f64]>) -> Result<()> {
        self.map.inverse(points, log_densities)
    }

    derivatives_by_chain!();

    fn chain_gradients(&self, chain: Chain<'_>, gradients: &mut [f64]) -> Result<()> {
        self.map.chain_gradients(chain, gradients)
    }

    fn marginal(&self, subset: Subset, k: usize) -> Result<Arc<dyn Map>> {
        self.map.marginal(subset, k)
    }

    fn conditionals(&self, subset: Subset, k: usize) -> Result<Box<dyn Conditionals>> {
        self.map.conditionals(subset, k)
    }

    fn is_product(&self) -> bool {
        self.map.is_product()
    }

    fn has_call_overhead(&self) -> bool {
        self.map.has_call_overhead()
    }

    fn names(&self) -> Option<&[String]> {
        self.map.names()
    }

    fn warnings(&self) -> &[String] {
        self.map.warnings()
    }

    fn record(&self) -> Result<Record> {
        let record = Record::new("dirt").with_part("map", self.map.record()?);
        Ok(record.with_part("report", self.report.record()?))
    }
}
