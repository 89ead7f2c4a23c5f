//! The built map of data and parameters, and its conditionals.

use std::sync::{Arc, OnceLock};

use crate::dirt::Stop;
use crate::map::{
    Affine, Composition, Conditionals, Direction, GaussianMixture, Lifted, Map, ReadMap, Record,
    Subset, Subspace, add_ratios, check_marginal_size, outside_support,
};
use crate::run::{Error, Result};

/// A conditional leaves out the components of less weight than this.
const LEAST_WEIGHT: f64 = 1e-4;
/// Its guards, for each unit of the map's Hellinger distance: the share of wider copies of its
/// components, and that of the prior, which bounds the weights of a bounded likelihood.
const WIDER_SHARE: f64 = 0.3;
const PRIOR_SHARE: f64 = 0.03;
const LEAST_PRIOR_SHARE: f64 = 1e-4;
/// Data are strange if noise alone puts them so far from every component with less than this chance.
const STRANGE: f64 = 1e-8;
/// Data are rare if their density is among the lowest 20 of 2000 that the map predicts.
const RARE: (usize, usize) = (20, 2000);
/// With more informed directions, the density of data says little about where their posterior is.
const MOST_JUDGED: usize = 16;

/// How a [`JointMap`] was built, and how good it is.
#[derive(Debug, Clone, PartialEq)]
#[non_exhaustive]
pub struct JointReport {
    /// Why the build ended.
    pub stop: Stop,
    /// The Hellinger distance from the joint density, on runs that the fit had not seen.
    pub hellinger: f64,
    /// Every point given to the model or to its derivative.
    pub evaluations: u64,
    /// The seed that repeats the build.
    pub seed: u64,
    /// What the user should know, and what to do about it.
    pub warnings: Vec<String>,
}

/// A map of data y and parameters x, in that order, whose conditional given y is nearly the
/// posterior.
///
/// It is a mixture of Gaussians in the directions of x that the data inform, and those of y that
/// the parameters move. Each component is a linear model of one part of the prior, so a conditional
/// has a closed form. The map is triangular in its two blocks, and has no reference to the model.
///
/// ```
/// use std::sync::Arc;
/// use pullback::amortised::{JointMap, JointOptions};
/// use pullback::distribution::Gaussian;
/// use pullback::{PcnOptions, Silent};
///
/// let forward = |x: &[f64]| vec![x[0] + x[1].powi(2), x[0] - x[1]];
/// let (prior, noise) = (Arc::new(Gaussian::standard(2)?), Gaussian::diagonal(&[0.0], &[0.2])?);
/// let options = JointOptions { seed: Some(1), ..Default::default() };
/// let joint = JointMap::build(&forward, prior, &noise, &options, &Silent)?;
/// let options = PcnOptions { seed: Some(1), ..Default::default() };
/// for y in [[1.0, 0.5], [2.0, -1.0]] {
///     assert!(joint.posterior(&forward, &y, 2000, &options, &Silent)?.converged());
/// }
/// # Ok::<(), pullback::Error>(())
/// ```
#[derive(Debug, Clone)]
pub struct JointMap {
    pub(crate) prior: Arc<dyn Map>,
    pub(super) informed: Option<Arc<Subspace>>,
    /// The noise, about the mean of the data.
    pub(crate) data: Arc<Affine>,
    pub(super) varied: Arc<Subspace>,
    /// The law of the coordinates within `varied` and then `informed`.
    pub(super) mixture: Arc<GaussianMixture>,
    pub(super) report: JointReport,
    /// The potential of the data above which they are rare.
    pub(super) rarity: OnceLock<f64>,
}

impl JointMap {
    /// How the map was built, and how good it is.
    pub fn report(&self) -> &JointReport {
        &self.report
    }

    /// The number of data.
    pub fn data_dim(&self) -> usize {
        self.data.dim()
    }

    /// The number of directions of the data that the map reads. In the others they are noise.
    pub fn varied_dim(&self) -> usize {
        self.varied.dim()
    }

    /// The number of directions of the parameters that it acts on. In the others it is the prior.
    pub fn informed_dim(&self) -> usize {
        self.mixture.dim() - self.varied.dim()
    }

    /// The number of linear models.
    pub fn components(&self) -> usize {
        self.mixture.len()
    }

    /// Whether [`posterior`](Self::posterior) gives these data a map of their own.
    pub fn is_rare(&self, y: &[f64]) -> Result<bool> {
        self.check_block("y", Subset::First, y.len())?;
        if self.informed_dim() > MOST_JUDGED {
            return Ok(false);
        }
        let (predicted, mut whitened) = (self.mixture.leading(self.varied.dim())?, y.to_vec());
        let limit = match self.rarity.get() {
            Some(&limit) => limit,
            None => {
                let mut potentials = predicted.eval_potential(&predicted.random(RARE.1, 0)?)?;
                let limit = *potentials.select_nth_unstable_by(RARE.1 - RARE.0, f64::total_cmp).1;
                *self.rarity.get_or_init(|| limit)
            }
        };
        self.data.inverse(&mut whitened, None)?;
        let projected = self.varied.project(&whitened);
        if !projected.iter().all(|entry| entry.is_finite()) {
            return Err(outside_support(y));
        }
        Ok(predicted.eval_potential(&projected)?[0] > limit)
    }

    pub(crate) fn from_record(mut record: Record, read: ReadMap) -> Result<Self> {
        let (prior, informed) = Lifted::frame_from_record(&mut record, read)?;
        let data = Arc::new(record.part("data", Affine::from_record)?);
        let varied = Arc::new(record.part("varied", |one| Subspace::from_record(one, data.dim()))?);
        let mixture = Arc::new(record.part("mixture", GaussianMixture::from_record)?);
        let dim = varied.dim() + informed.as_ref().map_or(prior.dim(), |informed| informed.dim());
        record.require(mixture.dim() == dim, format_args!("a mixture of {dim} variables"))?;
        let [hellinger] = record.scalars("hellinger")?;
        record.require((0.0..=1.0).contains(&hellinger), "a distance from 0 to 1")?;
        let report = JointReport {
            stop: record.value("stop")?,
            hellinger,
            evaluations: record.value("evaluations")?,
            seed: record.value("seed")?,
            warnings: record.value("warnings")?,
        };
        Ok(Self { prior, informed, data, varied, mixture, report, rarity: OnceLock::new() })
    }

    fn of_data(&self) -> Result<Lifted> {
        let inner = Arc::new(self.mixture.leading(self.varied.dim())?);
        Ok(Lifted { outer: self.data.clone(), subspace: Some(self.varied.clone()), inner })
    }

    fn of_parameters(&self, inner: Arc<dyn Map>) -> Lifted {
        Lifted { outer: self.prior.clone(), subspace: self.informed.clone(), inner }
    }

    /// Adds wider copies and the prior, since a map is better too wide than too narrow.
    fn guarded(&self, mut components: Vec<(f64, Affine)>) -> Result<GaussianMixture> {
        let (dim, error) = (self.informed_dim(), self.report.hellinger);
        let (log_share, widening) = ((WIDER_SHARE * error).ln(), 1.0 + 1.5 / (dim as f64).sqrt());
        let wider: Vec<_> = (components.iter())
            .filter(|(log_weight, _)| log_weight + log_share > LEAST_WEIGHT.ln())
            .map(|(log_weight, one)| (log_weight + log_share, one.widened(widening)))
            .collect();
        components.extend(wider);
        components
            .push(((PRIOR_SHARE * error).max(LEAST_PRIOR_SHARE).ln(), Affine::standard(dim)?));
        Ok(GaussianMixture::new(components))
    }

    fn check_block(&self, name: &str, subset: Subset, k: usize) -> Result<()> {
        if subset == Subset::First && k == self.data_dim() {
            return Ok(());
        }
        let size = self.data_dim();
        let reason = format!("must cover a joint map's {size} data, which come first, and no more");
        Err(Error::invalid(name, reason))
    }

    fn apply(
        &self,
        direction: Direction,
        points: &mut [f64],
        log_densities: Option<&mut [f64]>,
    ) -> Result<()> {
        let (size, dim, of_data) = (self.data_dim(), self.dim(), self.of_data()?);
        let mut log_densities = log_densities.map(|all| all.chunks_mut(1));
        for point in points.chunks_exact_mut(dim) {
            let (y, x) = point.split_at_mut(size);
            let (mut out, mut own) = (log_densities.as_mut().and_then(Iterator::next), [0.0]);
            if direction == Direction::Forward {
                of_data.forward(y, out.as_deref_mut())?;
                self.at(y)?.forward(x, Some(&mut own))?;
            } else {
                self.at(y)?.inverse(x, Some(&mut own))?;
                of_data.inverse(y, out.as_deref_mut())?;
            }
            add_ratios(out, &own);
        }
        Ok(())
    }
}

impl Conditionals for JointMap {
    fn at(&self, y: &[f64]) -> Result<Arc<dyn Map>> {
        let mut whitened = y.to_vec();
        self.data.inverse(&mut whitened, None)?;
        let (components, distance) =
            self.mixture.given(&self.varied.project(&whitened), LEAST_WEIGHT);
        if components.is_empty() || !distance.is_finite() {
            return Err(outside_support(y));
        }
        let lifted = self.of_parameters(Arc::new(self.guarded(components)?));
        let mut map = Composition::new(Arc::new(lifted), Vec::new());
        // The bound on a χ² tail of Laurent and Massart (2000). One linear model holds everywhere.
        let (size, depth) = (self.varied.dim() as f64, -STRANGE.ln());
        if self.components() > 1 && distance > size + 2.0 * (size * depth).sqrt() + 2.0 * depth {
            map.warnings.push("these data are unlike any that the model gave under the prior, so the map may miss their posterior: check the data and the noise, or use `sample`".into());
        }
        Ok(Arc::new(map))
    }
}

impl Map for JointMap {
    fn dim(&self) -> usize {
        self.data.dim() + self.prior.dim()
    }

    fn forward(&self, points: &mut [f64], log_densities: Option<&mut [f64]>) -> Result<()> {
        self.apply(Direction::Forward, points, log_densities)
    }

    fn inverse(&self, points: &mut [f64], log_densities: Option<&mut [f64]>) -> Result<()> {
        self.apply(Direction::Inverse, points, log_densities)
    }

    fn marginal(&self, subset: Subset, k: usize) -> Result<Arc<dyn Map>> {
        check_marginal_size(k, self.dim())?;
        if k == self.dim() {
            return Ok(Arc::new(self.clone()));
        }
        self.check_block("a marginal", subset, k)?;
        Ok(Arc::new(self.of_data()?))
    }

    fn conditionals(&self, subset: Subset, k: usize) -> Result<Box<dyn Conditionals>> {
        self.check_block("y", subset, k)?;
        Ok(Box::new(self.clone()))
    }

    fn record(&self) -> Result<Record> {
        let JointReport { stop, hellinger, evaluations, seed, warnings } = &self.report;
        (self.of_parameters(self.mixture.clone()).record_frame(Record::new("joint"))?)
            .with_part("data", self.data.record()?)
            .with_part("varied", self.varied.record())
            .with_part("mixture", self.mixture.record()?)
            .with_vector("hellinger", &[*hellinger])
            .with("stop", stop)?
            .with("evaluations", evaluations)?
            .with("seed", seed)?
            .with("warnings", warnings)
    }
}
