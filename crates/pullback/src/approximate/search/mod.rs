//! The search for modes: where it starts, and what it has found.

mod by_newton;
mod race;
mod surprise;

use std::sync::Arc;

use super::laplace::{Bowl, Mode};
use super::starts::{self, Starts};
use super::{LogDensity, evaluate};
use crate::map::Map;
use crate::run::{Error, Result, Stream, check};

/// Above this, a Hessian's d(d + 1) evaluations are not worth their cost.
pub const LARGEST_DIM: usize = 600;
const MOST_MODES: usize = 128;
/// A mode is dropped if its log mass is this far below the heaviest's.
const NEGLIGIBLE: f64 = 12.0;
/// New climbs start while a batch would hold fewer points.
const FULL_BATCH: usize = 128;
/// The climbs that go on at one time, once the allowance is spent.
const FINALISTS: usize = 3;
/// This many hills that one climb each has reached make a landscape rugged, unless as many
/// climbs have reached the heaviest.
const RUGGED: usize = 4;
/// Log densities this close count as level.
const LEVEL: f64 = 0.01;

/// The modes of `log_density`, heaviest first: one thorough [`ModeSearch::explore`].
///
/// ```
/// use pullback::approximate::find_modes;
/// use pullback::run::{Purpose, stream};
///
/// // Two narrow peaks, at -3 and 3.
/// let mut log_density = |points: &[f64], values: &mut [f64]| {
///     for (u, value) in points.iter().zip(values) {
///         *value = -0.5 * ((u.abs() - 3.0) / 0.01).powi(2);
///     }
///     Ok(())
/// };
/// let mut stream = stream(1, Purpose::Construction, 0);
/// let modes = find_modes(&mut log_density, 1, (&[], &[]), &mut stream)?;
/// assert_eq!(modes.len(), 2);
/// assert!((modes[0].precision[0] - 1e4).abs() < 1.0);
/// # Ok::<(), pullback::Error>(())
/// ```
pub fn find_modes(
    log_density: &mut LogDensity,
    dim: usize,
    known: (&[f64], &[f64]),
    stream: &mut Stream,
) -> Result<Vec<Mode>> {
    let mut search = ModeSearch::new(dim)?;
    search.explore(log_density, known, 2.0, stream)?;
    Ok(search.modes())
}

/// A search for the modes of a posterior, without gradients, that remembers what it has found.
///
/// It works in coordinates where the prior is N(0, I), and every call must be given the same log
/// density. All climbs share each batch of evaluations, and one that enters a known mode's bowl
/// ends there. No search can promise every mode: one whose hill no start lands on is missed. A very
/// thin curved ridge may come back as several modes along it, each lighter than the whole. Above
/// 600 dimensions it evaluates nothing and finds nothing.
#[derive(Debug, Clone)]
pub struct ModeSearch {
    dim: usize,
    /// The map to the model's own coordinates, if it is known.
    pub(crate) prior: Option<Arc<dyn Map>>,
    /// Every mode so far, negligible ones too, so that none is fitted twice.
    bowls: Vec<Bowl>,
    /// The searches so far, and the climbs that they left near the top of a low, unknown hill.
    searches: usize,
    strays: usize,
    /// Where climbs ended without a mode, and the values there.
    unexplained: Vec<(Vec<f64>, f64)>,
}

impl ModeSearch {
    /// A search in `dim` dimensions that has found nothing yet.
    pub fn new(dim: usize) -> Result<Self> {
        check::at_least_one("dim", dim)?;
        let (bowls, unexplained) = (Vec::new(), Vec::new());
        Ok(Self { dim, prior: None, bowls, searches: 0, strays: 0, unexplained })
    }

    /// Searches from the `known` points, which come with their log densities, and from fresh draws
    /// twice as wide as the prior. Later searches also start from variations on the modes found.
    ///
    /// With an `effort` of 1 it allows about 2200 evaluations in two dimensions and 3500 in eight,
    /// and more as it finds more modes. Most climbs only confirm what the best has found, so when
    /// the allowance is spent, only those that may still lead to something new go on. Last, it climbs
    /// from any start that is higher than the modes so far can account for.
    pub fn explore(
        &mut self,
        log_density: &mut LogDensity,
        known: (&[f64], &[f64]),
        effort: f64,
        stream: &mut Stream,
    ) -> Result<()> {
        let Some(mut starts) = self.scout(log_density, known, effort, stream)? else {
            return Ok(());
        };
        let ranked = starts.ranked();
        self.race(log_density, &mut starts, &ranked, effort * self.allowance())?;
        self.follow_surprises(log_density, starts)
    }

    /// The evaluations for climbs, at an effort of 1.
    fn allowance(&self) -> f64 {
        let dim = self.dim as f64;
        // With many variables no number of climbs covers the space, so a few are followed well.
        if dim <= 24.0 { (420.0 * dim).min(2800.0) } else { (45.0 * dim).max(1800.0) }
    }

    /// Wide draws and the known points, with their values; `None` if there is to be no search.
    fn scout(
        &mut self,
        log_density: &mut LogDensity,
        known: (&[f64], &[f64]),
        effort: f64,
        stream: &mut Stream,
    ) -> Result<Option<Starts>> {
        self.check("known", known)?;
        if self.dim > LARGEST_DIM {
            return Ok(None);
        }
        self.searches += 1;
        let mut points = starts::wide_draws(self.dim, effort, stream);
        let tops: Vec<&[f64]> = self.weighty().map(|bowl| &bowl.centre[..]).collect();
        let count = points.len() / self.dim * self.breadth() as usize;
        points.extend(starts::variations(&tops, count, stream));
        let values = evaluate(log_density, self.dim, &points)?;
        Ok(Some(Starts::new([&points, known.0].concat(), [&values, known.1].concat())))
    }

    /// Climbs from the most promising of `starts`, which come with their log densities. Those in a
    /// known mode's bowl cost nothing. Returns whether a new mode is among [`modes`](Self::modes).
    pub fn climb_from(
        &mut self,
        log_density: &mut LogDensity,
        starts: (&[f64], &[f64]),
    ) -> Result<bool> {
        self.check("starts", starts)?;
        if self.dim > LARGEST_DIM {
            return Ok(false);
        }
        let (points, values) = starts;
        let mut starts = Starts::new(points.to_vec(), values.to_vec());
        let wave: Vec<usize> = (starts.ranked())
            .into_iter()
            .filter(|&i| !self.is_known(&points[i * self.dim..][..self.dim], values[i]))
            .take(FINALISTS)
            .collect();
        let before = self.bowls.len();
        self.race(log_density, &mut starts, &wave, 20.0 * (self.dim + 3) as f64)?;
        Ok(self.kept().iter().any(|&i| i >= before))
    }

    /// The modes so far, heaviest first: at most 128, and none below e⁻¹² of the heaviest.
    ///
    /// There are none if a climb ended well above them all at a place that no Gaussian fits, for
    /// they would then point away from the mass.
    pub fn modes(&self) -> Vec<Mode> {
        self.kept().into_iter().map(|i| self.bowls[i].to_mode()).collect()
    }

    /// Whether it may well have missed modes: it was still finding new ones when it last ended, or
    /// it has found more than it keeps.
    pub fn is_incomplete(&self) -> bool {
        let is_new = |bowl: &&Bowl| self.searches > 1 && bowl.search == self.searches;
        self.weighty().any(|bowl| is_new(&bowl)) || self.weighty().count() > MOST_MODES
    }

    /// Whether to [`explore`](Self::explore) again. A hill that only one climb reached suggests others
    /// that none did (Good 1953, "The population frequencies of species").
    pub fn calls_for_more(&self) -> bool {
        let is_lone = |bowl: &&Bowl| bowl.visits == 1 && !bowl.was_sought;
        let lone = self.weighty().filter(is_lone).count();
        let hills = self.bowls.iter().filter(|bowl| bowl.stationary && !bowl.flat && is_lone(bowl));
        let is_confirmed =
            self.kept().first().is_some_and(|&best| self.bowls[best].visits >= RUGGED);
        let is_rugged = hills.count() + self.strays >= RUGGED && !is_confirmed;
        // In the plane the first starts are dense enough to show each of a few hills.
        let usual = if self.dim <= 2 { RUGGED } else { 1 };
        let is_unsure = if self.searches == 1 { lone > usual || is_rugged } else { lone > 0 };
        (is_unsure || self.is_incomplete()) && self.weighty().count() <= MOST_MODES
    }

    /// The high places where climbs ended, fitted or not, with their values and the highest last.
    pub(crate) fn tops(&self) -> Vec<(Vec<f64>, f64)> {
        let fitted = self.bowls.iter().filter(|bowl| bowl.log_mass() >= self.lightest_kept());
        let mut tops: Vec<_> = fitted.map(|bowl| (bowl.centre.clone(), bowl.value)).collect();
        tops.extend(self.unexplained.iter().cloned());
        tops.sort_by(|a, b| a.1.total_cmp(&b.1));
        tops
    }

    /// The highest of the tops that are too light to be among the modes, highest first.
    pub(crate) fn light_tops(&self) -> Vec<&[f64]> {
        let floor = self.lightest_kept();
        let mut light: Vec<_> = self.bowls.iter().filter(|bowl| bowl.log_mass() < floor).collect();
        light.sort_by(|a, b| b.value.total_cmp(&a.value));
        light.into_iter().take(MOST_MODES).map(|bowl| &bowl.centre[..]).collect()
    }

    fn highest_bowl(&self) -> f64 {
        self.bowls.iter().map(|bowl| bowl.value).fold(f64::MIN, f64::max)
    }

    fn highest_unexplained(&self) -> f64 {
        self.unexplained.iter().map(|top| top.1).fold(f64::NEG_INFINITY, f64::max)
    }

    /// The separate modes of some weight. Climbs that stop short, or on a ridge, end in different
    /// places, which is no sign of many modes.
    fn weighty(&self) -> impl Iterator<Item = &Bowl> {
        let floor = self.lightest_kept() + 0.5 * NEGLIGIBLE;
        self.bowls
            .iter()
            .filter(move |bowl| bowl.stationary && !bowl.flat && bowl.log_mass() >= floor)
    }

    fn add(&mut self, mut bowl: Bowl) {
        bowl.search = self.searches;
        self.bowls.push(bowl);
    }

    /// Counts a visit, if a climb at this point is sure to end at a known mode.
    fn visit(&mut self, point: &[f64], value: f64) -> bool {
        let bowl = self.bowls.iter_mut().find(|bowl| bowl.holds(point, value));
        bowl.map(|bowl| bowl.visits += 1).is_some()
    }

    fn kept(&self) -> Vec<usize> {
        if self.bowls.iter().all(|bowl| bowl.value + 1.0 < self.highest_unexplained()) {
            return Vec::new();
        }
        let (floor, mass) = (self.lightest_kept(), |i: usize| self.bowls[i].log_mass());
        let mut kept: Vec<usize> = (0..self.bowls.len()).filter(|&i| mass(i) >= floor).collect();
        kept.retain(|&i| {
            let bowl = &self.bowls[i];
            bowl.stationary || !self.is_overshadowed(&bowl.centre, bowl.value)
        });
        kept.sort_by(|&a, &b| mass(b).total_cmp(&mass(a)));
        kept.truncate(MOST_MODES);
        kept
    }

    fn lightest_kept(&self) -> f64 {
        self.bowls.iter().map(Bowl::log_mass).fold(f64::NEG_INFINITY, f64::max) - NEGLIGIBLE
    }

    /// The factor on the allowance. The more modes are known, the more are likely to be missing.
    fn breadth(&self) -> f64 {
        (self.weighty().count() as f64 / 3.0).powf(1.5).clamp(1.0, 8.0)
    }

    fn check(&self, name: &str, (points, values): (&[f64], &[f64])) -> Result<()> {
        if values.len().checked_mul(self.dim) != Some(points.len()) {
            let (n, dim, given) = (values.len(), self.dim, points.len());
            let reason = format!("must hold {n} points of {dim} coordinates, not {given} numbers");
            return Err(Error::invalid(name, reason));
        }
        if points.iter().any(|u| !u.is_finite()) {
            return Err(Error::invalid(name, "must hold finite points"));
        }
        Ok(())
    }

    fn is_known(&self, point: &[f64], value: f64) -> bool {
        self.bowls.iter().any(|bowl| bowl.holds(point, value))
    }

    /// Whether the point is in the bulk of a higher mode. Unless it is stationary, it is no other.
    fn is_overshadowed(&self, point: &[f64], value: f64) -> bool {
        self.bowls.iter().any(|bowl| bowl.value > value && bowl.depth(point).is_some())
    }
}
