//! Products of one-dimensional laws.

use std::collections::HashSet;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::Law;
use crate::map::{Map, Record, Subset, check_marginal_size, unsaveable};
use crate::math::normal::{from_signed_tails, to_signed_tails};
use crate::run::{Error, Result, check_room};

/// Values per vectorised call to Φ. The buffer is on the stack, so no call allocates.
const CHUNK: usize = 128;

/// Independent variables, each with its own [`Law`]. As a [`Map`], xᵢ = Fᵢ⁻¹(Φ(rᵢ)).
///
/// ```
/// use pullback::Map;
/// use pullback::distribution::{Law, Prior};
///
/// let prior = Prior::named([("rate", Law::uniform(0.0, 2.0)?), ("noise", Law::exponential(1.0)?)])?;
/// assert!((prior.log_density(&[1.0, 3.0]) - (0.5_f64.ln() - 3.0)).abs() < 1e-15);
/// assert_eq!(prior.random(10, 1)?.len(), 20);
/// # Ok::<(), pullback::Error>(())
/// ```
#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(try_from = "Definition", into = "Definition")]
pub struct Prior {
    laws: Vec<Law>,
    names: Option<Vec<String>>,
    reads_tails: bool,
    gives_tails: bool,
    custom_columns: Vec<usize>,
}

#[derive(Serialize, Deserialize)]
struct Definition {
    laws: Vec<Law>,
    names: Option<Vec<String>>,
}

impl Prior {
    /// One unnamed variable for each law.
    pub fn new(laws: impl IntoIterator<Item = Law>) -> Result<Self> {
        Definition { laws: laws.into_iter().collect(), names: None }.try_into()
    }

    /// One variable for each pair of a name and a law. The names must differ.
    pub fn named<S: Into<String>>(laws: impl IntoIterator<Item = (S, Law)>) -> Result<Self> {
        let (names, laws) = laws.into_iter().map(|(name, law)| (name.into(), law)).unzip();
        Definition { laws, names: Some(names) }.try_into()
    }

    pub(crate) fn from_record(mut record: Record) -> Result<Self> {
        Definition { laws: record.value("laws")?, names: record.value("names")? }.try_into()
    }

    /// The variables' laws.
    pub fn laws(&self) -> &[Law] {
        &self.laws
    }

    /// The normalised log density at one point; −∞ outside the support.
    ///
    /// It is NaN if the point has the wrong length or a custom law fails. The batch form,
    /// [`Map::log_densities`], returns that failure.
    #[inline]
    pub fn log_density(&self, point: &[f64]) -> f64 {
        if point.len() != self.laws.len() {
            return f64::NAN;
        }
        if self.custom_columns.is_empty() {
            return self.native_log_density(point);
        }
        let mut log_density = [0.0];
        self.log_densities(point, &mut log_density).map_or(f64::NAN, |()| log_density[0])
    }

    #[inline]
    fn native_log_density(&self, point: &[f64]) -> f64 {
        let sum: f64 = self.laws.iter().zip(point).map(|(law, &x)| law.native_log_density(x)).sum();
        // A pole in one variable and zero density in another make NaN, which this turns into −∞.
        sum.max(f64::NEG_INFINITY)
    }

    fn column(&self, points: &[f64], column: usize) -> Vec<f64> {
        points.iter().skip(column).step_by(self.dim()).copied().collect()
    }

    /// Lets each custom law finish its own column, in one call.
    fn finish(&self, points: &mut [f64], step: fn(&Law, &mut [f64]) -> Result<()>) -> Result<()> {
        for &column in &self.custom_columns {
            let mut values = self.column(points, column);
            step(&self.laws[column], &mut values)?;
            points
                .iter_mut()
                .skip(column)
                .step_by(self.dim())
                .zip(values)
                .for_each(|(x, v)| *x = v);
        }
        Ok(())
    }
}

impl Map for Prior {
    fn dim(&self) -> usize {
        self.laws.len()
    }

    fn forward(&self, points: &mut [f64], log_densities: Option<&mut [f64]>) -> Result<()> {
        let mut laws = self.laws.iter().cycle();
        let mut tails = [0.0; CHUNK];
        for chunk in points.chunks_mut(CHUNK) {
            let tails = &mut tails[..chunk.len()];
            if self.reads_tails {
                tails.copy_from_slice(chunk);
                to_signed_tails(tails);
            }
            for ((value, tail), law) in chunk.iter_mut().zip(tails).zip(&mut laws) {
                *value = law.start_forward(*value, tail.abs());
            }
        }
        self.finish(points, Law::finish_forward)?;
        // Taken at the rounded x, the density cancels exactly against the prior in a potential.
        log_densities.map_or(Ok(()), |out| self.log_densities(points, out))
    }

    fn inverse(&self, points: &mut [f64], log_densities: Option<&mut [f64]>) -> Result<()> {
        log_densities.map_or(Ok(()), |out| self.log_densities(points, out))?;
        let mut laws = self.laws.iter().cycle();
        let mut references = [0.0; CHUNK];
        for chunk in points.chunks_mut(CHUNK) {
            let same_laws = laws.clone();
            for (value, law) in chunk.iter_mut().zip(&mut laws) {
                *value = law.start_inverse(*value);
            }
            if self.gives_tails {
                let references = &mut references[..chunk.len()];
                references.copy_from_slice(chunk);
                from_signed_tails(references);
                for ((value, r), law) in chunk.iter_mut().zip(references).zip(same_laws) {
                    if law.shape.gives_tail() {
                        *value = *r;
                    }
                }
            }
        }
        self.finish(points, Law::finish_inverse)
    }

    fn log_densities(&self, points: &[f64], log_densities: &mut [f64]) -> Result<()> {
        for (point, out) in points.chunks_exact(self.dim()).zip(&mut *log_densities) {
            *out = self.native_log_density(point);
        }
        for &column in &self.custom_columns {
            let mut terms = self.column(points, column);
            self.laws[column].custom_log_densities(&mut terms)?;
            for (out, term) in log_densities.iter_mut().zip(terms) {
                *out = (*out + term).max(f64::NEG_INFINITY);
            }
        }
        Ok(())
    }

    fn pull_back_gradients(&self, rs: &[f64], xs: &[f64], gradients: &mut [f64]) -> Result<()> {
        for (at, (slope, law)) in gradients.iter_mut().zip(self.laws.iter().cycle()).enumerate() {
            *slope *= law.forward_slope(rs[at], xs[at])?;
        }
        Ok(())
    }

    fn add_log_det_gradients(&self, rs: &[f64], xs: &[f64], gradients: &mut [f64]) -> Result<()> {
        for (at, (slope, law)) in gradients.iter_mut().zip(self.laws.iter().cycle()).enumerate() {
            *slope -=
                rs[at] + law.log_density_slope(xs[at])? * law.forward_slope(rs[at], xs[at])?;
        }
        Ok(())
    }

    fn add_log_density_gradients(&self, points: &[f64], gradients: &mut [f64]) -> Result<()> {
        for ((slope, &x), law) in gradients.iter_mut().zip(points).zip(self.laws.iter().cycle()) {
            *slope += law.log_density_slope(x)?;
        }
        Ok(())
    }

    fn marginal(&self, subset: Subset, k: usize) -> Result<Arc<dyn Map>> {
        check_marginal_size(k, self.dim())?;
        let kept = match subset {
            Subset::First => 0..k,
            Subset::Last => self.dim() - k..self.dim(),
        };
        let names = self.names.as_ref().map(|names| names[kept.clone()].to_vec());
        Ok(Arc::new(Self::try_from(Definition { laws: self.laws[kept].to_vec(), names })?))
    }

    fn is_product(&self) -> bool {
        true
    }

    fn has_call_overhead(&self) -> bool {
        !self.custom_columns.is_empty()
    }

    fn names(&self) -> Option<&[String]> {
        self.names.as_deref()
    }

    fn record(&self) -> Result<Record> {
        if let Some(&column) = self.custom_columns.first() {
            let variable = (self.names.as_ref())
                .map_or(format!("variable {column}"), |names| format!("{:?}", names[column]));
            return Err(unsaveable(&format_args!("the law {} of {variable}", self.laws[column])));
        }
        // As JSON values, each law takes a few kilobytes.
        check_room("the prior", 600.0 * self.laws.len() as f64)?;
        Record::new("prior").with("laws", &self.laws)?.with("names", &self.names)
    }
}

impl TryFrom<Definition> for Prior {
    type Error = Error;

    fn try_from(Definition { laws, names }: Definition) -> Result<Self> {
        if laws.is_empty() {
            return Err(Error::invalid("laws", "must hold at least one law"));
        }
        if let Some(names) = &names {
            let mut seen = HashSet::new();
            if let Some(name) = names.iter().find(|name| name.is_empty() || !seen.insert(*name)) {
                let reason = format!("must have distinct, non-empty names, but one is {name:?}");
                return Err(Error::invalid("laws", reason));
            }
            if names.len() != laws.len() {
                return Err(Error::invalid("laws", "must have one name each"));
            }
        }
        Ok(Self {
            reads_tails: laws.iter().any(|law| law.shape.reads_tail()),
            gives_tails: laws.iter().any(|law| law.shape.gives_tail()),
            custom_columns: (0..laws.len()).filter(|&column| laws[column].is_custom()).collect(),
            laws,
            names,
        })
    }
}

impl From<Prior> for Definition {
    fn from(Prior { laws, names, .. }: Prior) -> Self {
        Self { laws, names }
    }
}
