//! A map that acts on a few directions of another map's reference space.

use std::sync::Arc;

use super::{Chain, Direction, Map, ReadMap, Record, Subset, derivatives_by_chain};
use crate::math::sums::dot;
use crate::math::{identity, normal};
use crate::run::{Error, Result};

/// The orthonormal rows of a k × d matrix U.
#[derive(Debug, Clone, PartialEq)]
pub struct Subspace {
    pub full_dim: usize,
    pub rows: Vec<f64>,
}

impl Subspace {
    pub fn whole(dim: usize) -> Self {
        Self { full_dim: dim, rows: identity(dim) }
    }

    pub fn record(&self) -> Record {
        Record::new("subspace").with_array("rows", &[self.dim(), self.full_dim], &*self.rows)
    }

    /// The subspace of a space of `dim` variables.
    pub fn from_record(mut record: Record, dim: usize) -> Result<Self> {
        let ([count, full_dim], rows) = record.array("rows")?;
        let fits = full_dim == dim && (1..=dim).contains(&count);
        record.require(fits, format_args!("from 1 to {dim} rows of {dim} numbers"))?;
        Ok(Self { full_dim, rows })
    }

    pub fn reordered(&self, order: &[usize]) -> Self {
        let rows = order.iter().flat_map(|row| &self.rows[row * self.full_dim..][..self.full_dim]);
        Self { full_dim: self.full_dim, rows: rows.copied().collect() }
    }

    pub fn dim(&self) -> usize {
        self.rows.len() / self.full_dim
    }

    /// v = U u for each point.
    pub fn project(&self, us: &[f64]) -> Vec<f64> {
        let rows = self.rows.chunks_exact(self.full_dim);
        let project = |u| rows.clone().map(move |row| dot(row, u));
        us.chunks_exact(self.full_dim).flat_map(project).collect()
    }

    /// The same for a subspace that may be absent, which stands for the whole space.
    pub fn project_on(subspace: Option<&Self>, us: &[f64]) -> Vec<f64> {
        subspace.map_or_else(|| us.to_vec(), |subspace| subspace.project(us))
    }

    /// Adds `sign` Uᵀv to each point.
    pub fn add(&self, us: &mut [f64], sign: f64, vs: &[f64]) {
        for (u, v) in us.chunks_exact_mut(self.full_dim).zip(vs.chunks_exact(self.dim())) {
            for (row, v) in self.rows.chunks_exact(self.full_dim).zip(v) {
                u.iter_mut().zip(row).for_each(|(u, entry)| *u += sign * v * entry);
            }
        }
    }

    /// Adds the part of `vector` that lies outside, if that is longer than `least`.
    pub fn widen(&mut self, mut vector: Vec<f64>, least: f64) {
        // Twice, since one pass of Gram-Schmidt loses orthogonality.
        for _ in 0..if self.rows.is_empty() { 0 } else { 2 } {
            let inside = self.project(&vector);
            self.add(&mut vector, -1.0, &inside);
        }
        let length = dot(&vector, &vector).sqrt();
        if length > least {
            self.rows.extend(vector.iter().map(|entry| entry / length));
        }
    }

    /// Gives each point the coordinates `vs` within the subspace, and leaves the rest of it.
    pub fn replace(&self, us: &mut [f64], vs: &[f64]) {
        let old = self.project(us);
        self.add(us, -1.0, &old);
        self.add(us, 1.0, vs);
    }
}

/// x = Q(u), where u is r with its part v = U r replaced by S(v). Without a subspace, U = I.
#[derive(Debug, Clone)]
pub struct Lifted {
    /// Q.
    pub outer: Arc<dyn Map>,
    pub subspace: Option<Arc<Subspace>>,
    /// S.
    pub inner: Arc<dyn Map>,
}

type Frame = (Arc<dyn Map>, Option<Arc<Subspace>>);

impl Lifted {
    /// Adds Q and U to `record`.
    pub fn record_frame(&self, record: Record) -> Result<Record> {
        let subspace = self.subspace.as_deref().map(Subspace::record);
        Ok(record.with_part("outer", self.outer.record()?).with_parts("subspace", subspace))
    }

    /// Takes Q and U from `record`.
    pub fn frame_from_record(record: &mut Record, read: ReadMap) -> Result<Frame> {
        let outer = record.part("outer", read)?;
        let subspace =
            record.optional_part("subspace", |part| Subspace::from_record(part, outer.dim()))?;
        Ok((outer, subspace.map(Arc::new)))
    }

    pub fn from_record(mut record: Record, read: ReadMap) -> Result<Self> {
        let (outer, subspace) = Self::frame_from_record(&mut record, read)?;
        let dim = subspace.as_ref().map_or(outer.dim(), |subspace| subspace.dim());
        let inner = record.part("inner", read)?;
        record.require(inner.dim() == dim, format_args!("an inner map of {dim} variables"))?;
        Ok(Self { outer, subspace, inner })
    }

    pub fn project(&self, us: &[f64]) -> Vec<f64> {
        Subspace::project_on(self.subspace.as_deref(), us)
    }

    /// Goes between r and u, and returns log p(u)/ρ(u) at each point.
    pub fn through_inner(&self, direction: Direction, points: &mut [f64]) -> Result<Vec<f64>> {
        let mut vs = self.project(points);
        let mut ratios = vec![0.0; points.len() / self.dim()];
        match direction {
            Direction::Forward => {
                self.inner.forward(&mut vs, Some(&mut ratios))?;
                self.divide_by_reference(&vs, &mut ratios);
            }
            Direction::Inverse => {
                let given = vs.clone();
                self.inner.inverse(&mut vs, Some(&mut ratios))?;
                self.divide_by_reference(&given, &mut ratios);
            }
        }
        self.replace(points, &vs);
        Ok(ratios)
    }

    fn replace(&self, us: &mut [f64], vs: &[f64]) {
        match &self.subspace {
            Some(subspace) => subspace.replace(us, vs),
            None => us.copy_from_slice(vs),
        }
    }

    /// The chain rule through S alone, whose outputs are `vs`.
    fn chain_inner(&self, chain: Chain<'_>, vs: &[f64], gradients: &mut [f64]) -> Result<()> {
        let mut parts = self.project(gradients);
        chain.over_reference((vs, self.inner.dim()), &mut parts, |parts| {
            self.inner.chain_gradients(chain, parts)
        })?;
        self.replace(gradients, &parts);
        Ok(())
    }

    fn divide_by_reference(&self, vs: &[f64], log_densities: &mut [f64]) {
        for (log_density, v) in log_densities.iter_mut().zip(vs.chunks_exact(self.inner.dim())) {
            *log_density -= normal::log_density(v);
        }
    }
}

/// Adds log ratios to log densities. Overflow, which only happens where the density is nil, can
/// make NaN.
pub fn add_ratios(log_densities: Option<&mut [f64]>, ratios: &[f64]) {
    for (log_density, ratio) in log_densities.into_iter().flatten().zip(ratios) {
        *log_density = (*log_density + ratio).max(f64::NEG_INFINITY);
    }
}

impl Map for Lifted {
    fn dim(&self) -> usize {
        self.outer.dim()
    }

    fn forward(&self, points: &mut [f64], mut log_densities: Option<&mut [f64]>) -> Result<()> {
        let ratios = self.through_inner(Direction::Forward, points)?;
        self.outer.forward(points, log_densities.as_deref_mut())?;
        add_ratios(log_densities, &ratios);
        Ok(())
    }

    fn inverse(&self, points: &mut [f64], mut log_densities: Option<&mut [f64]>) -> Result<()> {
        self.outer.inverse(points, log_densities.as_deref_mut())?;
        add_ratios(log_densities, &self.through_inner(Direction::Inverse, points)?);
        Ok(())
    }

    fn log_densities(&self, points: &[f64], log_densities: &mut [f64]) -> Result<()> {
        let mut us = points.to_vec();
        self.outer.inverse(&mut us, Some(log_densities))?;
        let (vs, mut ratios) = (self.project(&us), vec![0.0; log_densities.len()]);
        self.inner.log_densities(&vs, &mut ratios)?;
        self.divide_by_reference(&vs, &mut ratios);
        add_ratios(Some(log_densities), &ratios);
        Ok(())
    }

    fn marginal(&self, subset: Subset, k: usize) -> Result<Arc<dyn Map>> {
        if k == self.dim() {
            return Ok(Arc::new(self.clone()));
        }
        if self.subspace.is_some() {
            let reason = "is rotated, so it has no marginals or conditionals: build it with rotate=False and no subspace";
            return Err(Error::invalid("map", reason));
        }
        if subset == Subset::Last {
            return Err(Error::invalid("subset", "cannot be \"last\" for this map"));
        }
        let (outer, inner) = (self.outer.marginal(subset, k)?, self.inner.marginal(subset, k)?);
        Ok(Arc::new(Self { outer, subspace: None, inner }))
    }

    derivatives_by_chain!();

    fn chain_gradients(&self, chain: Chain<'_>, gradients: &mut [f64]) -> Result<()> {
        if chain.is_forward() {
            let (inputs, mut us) = (&self.project(chain.inputs), chain.inputs.to_vec());
            let [rs, vs] = Chain { inputs, images: None, ..chain }.sides(&*self.inner)?;
            self.replace(&mut us, &vs);
            self.outer.chain_gradients(Chain { inputs: &us, ..chain }, gradients)?;
            self.chain_inner(chain.between(&rs, &vs), &vs, gradients)
        } else {
            let [us, xs] = Chain { images: None, ..chain }.sides(&*self.outer)?;
            let vs = self.project(&us);
            self.chain_inner(Chain { inputs: &vs, images: None, ..chain }, &vs, gradients)?;
            self.outer.chain_gradients(chain.between(&us, &xs), gradients)
        }
    }

    fn has_call_overhead(&self) -> bool {
        self.outer.has_call_overhead()
    }

    fn names(&self) -> Option<&[String]> {
        self.outer.names()
    }

    fn record(&self) -> Result<Record> {
        self.record_frame(Record::new("lifted").with_part("inner", self.inner.record()?))
    }
}
