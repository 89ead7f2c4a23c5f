//! The map that [`sample`](crate::sample) proposes from.

use std::sync::Arc;

use super::distil::distil;
use super::regression::Blend;
use super::{Dirt, DirtOptions};
use crate::map::{Direction, Lifted, Map, ReadMap, Record, Subspace};
use crate::run::{
    Error, Monitor, Purpose, Result, Stream, fill_normal, for_each, seed_or_fresh, stream, zeros,
};

/// Points in one parallel task.
const TASK_POINTS: usize = 128;

/// A mixture of triangular maps beneath a prior, with wider copies and a share of the prior itself
/// to guard its tails.
///
/// It turns N(0, I) into its density, so it draws, evaluates that density and drives
/// [`run_irt_pcn`](crate::run_irt_pcn). One reference coordinate also chooses the component, so it
/// has no inverse and no marginals. [`to_dirt`](Self::to_dirt) gives a map that has both.
#[derive(Debug, Clone)]
pub struct MixtureMap {
    pub(crate) lifted: Lifted,
    pub(crate) proposal: Arc<Blend>,
    fit: Arc<Blend>,
}

impl MixtureMap {
    pub(crate) fn new(
        prior: Arc<dyn Map>,
        subspace: Option<Arc<Subspace>>,
        fit: &Blend,
        proposal: Blend,
    ) -> Self {
        let proposal = Arc::new(proposal);
        let lifted = Lifted { outer: prior, subspace, inner: Arc::new(Proposal(proposal.clone())) };
        Self { lifted, proposal, fit: Arc::new(fit.clone()) }
    }

    /// The prior itself.
    pub(crate) fn of_prior(prior: Arc<dyn Map>) -> Self {
        let plain = Blend::prior(prior.dim());
        Self::new(prior, None, &plain.clone(), plain)
    }

    pub(crate) fn from_record(mut record: Record, read: ReadMap) -> Result<Self> {
        let (outer, subspace) = Lifted::frame_from_record(&mut record, read)?;
        let dim = subspace.as_ref().map_or(outer.dim(), |subspace| subspace.dim());
        let fit = record.part("fit", |part| Blend::from_record(part, dim))?;
        let proposal = record.part("proposal", |part| Blend::from_record(part, dim))?;
        Ok(Self::new(outer, subspace, &fit, proposal))
    }

    /// Draws r, their images u in the prior's reference coordinates, and log p(u)/ρ(u).
    pub(crate) fn draw_beneath_prior(
        &self,
        count: usize,
        stream: &mut Stream,
    ) -> Result<(Vec<f64>, Vec<f64>, Vec<f64>)> {
        let mut references = zeros("prior", &[count, self.dim()])?;
        fill_normal(stream, &mut references);
        let (mut us, mut log_ratios) = (references.clone(), vec![0.0; count]);
        let tasks = us.chunks_mut(TASK_POINTS * self.dim()).zip(log_ratios.chunks_mut(TASK_POINTS));
        for_each(tasks, |(us, ratios)| {
            ratios.copy_from_slice(&self.lifted.through_inner(Direction::Forward, us)?);
            Ok(())
        })?;
        Ok((references, us, log_ratios))
    }

    /// The number of triangular maps.
    pub fn components(&self) -> usize {
        self.fit.components.len()
    }

    /// The number of directions that it acts on. In the others it is the prior.
    pub fn informed_dim(&self) -> usize {
        self.fit.dim
    }

    /// One map that imitates the mixture. It calls no model, and the distances in its report are to
    /// the mixture. If that acts on fewer directions than there are variables, the map is rotated.
    pub fn to_dirt(&self, options: &DirtOptions, monitor: &dyn Monitor) -> Result<Dirt> {
        options.check(self.dim())?;
        if options.subspace.is_some() {
            return Err(Error::invalid("subspace", "is that of the mixture, and cannot be given"));
        }
        let seed = seed_or_fresh(options.seed);
        let mut stream = stream(seed, Purpose::Construction, 0);
        let imitation =
            distil(&self.fit, self.lifted.subspace.as_deref(), options, monitor, &mut stream)?;
        let mut map = imitation.beneath(self.lifted.outer.clone())?;
        let mut report = imitation.report;
        report.layers.iter_mut().for_each(|layer| layer.evaluations = 0);
        (report.evaluations, report.seed, report.log_evidence) = (0, seed, self.fit.log_mass());
        report.informed_dim = self.lifted.subspace.as_ref().map(|subspace| subspace.dim());
        map.warnings.clone_from(&report.warnings);
        Ok(Dirt::new(map, report))
    }
}

impl Map for MixtureMap {
    fn dim(&self) -> usize {
        self.lifted.dim()
    }

    fn forward(&self, points: &mut [f64], log_densities: Option<&mut [f64]>) -> Result<()> {
        self.lifted.forward(points, log_densities)
    }

    fn inverse(&self, _: &mut [f64], _: Option<&mut [f64]>) -> Result<()> {
        Err(Error::invalid("map", "is a mixture, which has no inverse: use its to_dirt()"))
    }

    fn log_densities(&self, points: &[f64], log_densities: &mut [f64]) -> Result<()> {
        self.lifted.log_densities(points, log_densities)
    }

    fn has_call_overhead(&self) -> bool {
        self.lifted.has_call_overhead()
    }

    fn names(&self) -> Option<&[String]> {
        self.lifted.names()
    }

    fn record(&self) -> Result<Record> {
        let record = Record::new("mixture").with_part("fit", self.fit.record()?);
        self.lifted.record_frame(record.with_part("proposal", self.proposal.record()?))
    }
}

/// A normalised mixture as a map.
#[derive(Debug)]
struct Proposal(Arc<Blend>);

impl Map for Proposal {
    fn dim(&self) -> usize {
        self.0.dim
    }

    fn forward(&self, points: &mut [f64], log_densities: Option<&mut [f64]>) -> Result<()> {
        self.0.forward(points)?;
        log_densities.map_or(Ok(()), |log_densities| self.log_densities(points, log_densities))
    }

    fn log_densities(&self, points: &[f64], log_densities: &mut [f64]) -> Result<()> {
        log_densities.copy_from_slice(&self.0.log_densities(points)?);
        Ok(())
    }
}
