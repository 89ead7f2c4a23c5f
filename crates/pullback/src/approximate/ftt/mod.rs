//! A function on a box, approximated by a functional tensor train.

mod sweeps;

use serde::{Deserialize, Serialize};

use crate::map::{Record, count_points};
use crate::model::Model;
use crate::run::{
    Error, Monitor, Result, Silent, check, check_room, for_each, thread_count, zeros,
};
use crate::tensor::{Basis, FunctionTrain};

const MAX_RANK: usize = 256;
/// Points in one parallel task.
const TASK_POINTS: usize = 2048;
/// Coordinates that are compared with the box in one go.
const CHECKED_TOGETHER: usize = 128;
/// Each thread does about this many multiplications between two checks of the monitor.
const ROUND_WORK: usize = 1 << 28;

/// The settings of [`Ftt::approximate`].
#[derive(Debug, Clone)]
pub struct FttOptions {
    /// One basis for all variables, or one for each. By default, Legendre polynomials of degree 30.
    pub bases: Option<Vec<Basis>>,
    /// The relative L² error to aim for.
    pub tolerance: f64,
    /// A fixed rank, in place of adaptive ranks.
    pub rank: Option<usize>,
    /// The most that an adaptive rank may reach.
    pub max_rank: usize,
    /// Whether to use the extended (Tucker) format: it finds the few functions of each variable that
    /// a core needs, and evaluates at only as many nodes.
    pub extended: bool,
    /// The most sweeps.
    pub max_sweeps: usize,
    /// The most evaluations of the function.
    pub max_evaluations: Option<u64>,
    /// The random points at which the error is measured.
    pub error_samples: usize,
    /// The seed; without one, a fresh seed is drawn and recorded in the report.
    pub seed: Option<u64>,
}

impl Default for FttOptions {
    fn default() -> Self {
        Self {
            bases: None,
            tolerance: 1e-6,
            rank: None,
            max_rank: 32,
            extended: false,
            max_sweeps: 12,
            max_evaluations: None,
            error_samples: 1000,
            seed: None,
        }
    }
}

/// How an [`Ftt`] was built, and how good it is.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct FttReport {
    /// The relative L² error, estimated at random points. A peak that they all miss goes unseen.
    pub error: f64,
    /// Every point given to the function.
    pub evaluations: u64,
    /// How many functions of each variable the cores are made of. In the extended format these are
    /// fewer than the basis has.
    pub basis_dims: Vec<usize>,
    /// The seed that repeats the build.
    pub seed: u64,
    /// What the user should know, and what to do about it.
    pub warnings: Vec<String>,
}

/// f(x) ≈ H₁(x₁) ⋯ H_d(x_d) on a box, a product of matrices of functions of one variable each.
///
/// It is found by cross approximation, from about d n r² values of f for bases of size n and ranks
/// r. Bigoni, Engsig-Karup and Marzouk (2016), "Spectral tensor-train decomposition".
///
/// ```
/// use pullback::{Ftt, FttOptions, Silent};
///
/// let f = |x: &[f64]| x.iter().sum::<f64>().sin();
/// let options = FttOptions { seed: Some(1), ..Default::default() };
/// let ftt = Ftt::approximate(&f, &[[0.0, 1.0]; 10], &options, &Silent)?;
/// assert_eq!(ftt.ranks(), [2; 9]);
/// assert!((ftt.eval(&[0.1; 10])?[0] - 1f64.sin()).abs() < 1e-12);
/// assert!((ftt.integrate() - (2.0 * 0.5f64.sin()).powi(10) * 5f64.sin()).abs() < 1e-12);
/// # Ok::<(), pullback::Error>(())
/// ```
#[derive(Debug, Clone)]
pub struct Ftt {
    train: FunctionTrain,
    report: FttReport,
}

impl Ftt {
    /// Approximates `function`, which must be finite on the box with these lower and upper `bounds`.
    pub fn approximate(
        function: &dyn Model,
        bounds: &[[f64; 2]],
        options: &FttOptions,
        monitor: &dyn Monitor,
    ) -> Result<Self> {
        sweeps::approximate(function, bounds, options, monitor)
    }

    /// The number of variables.
    pub fn dim(&self) -> usize {
        self.train.cores.len()
    }

    /// The lower and upper end of each side of the box.
    pub fn bounds(&self) -> &[[f64; 2]] {
        &self.train.domain.bounds
    }

    /// Each variable's basis.
    pub fn bases(&self) -> Vec<Basis> {
        self.train.domain.bases()
    }

    /// The d − 1 ranks between neighbouring cores.
    pub fn ranks(&self) -> Vec<usize> {
        self.train.ranks()
    }

    /// How it was built, and how good it is.
    pub fn report(&self) -> &FttReport {
        &self.report
    }

    /// The value at each point. `xs` holds them one after another, and they must lie in the box.
    pub fn eval(&self, xs: &[f64]) -> Result<Vec<f64>> {
        let mut values = zeros("xs", &[xs.len() / self.dim()])?;
        self.eval_into(xs, &mut values, &Silent).map(|()| values)
    }

    /// [`eval`](Self::eval) into a buffer, with a monitor that can stop it.
    pub fn eval_into(&self, xs: &[f64], values: &mut [f64], monitor: &dyn Monitor) -> Result<()> {
        if count_points("xs", xs.len(), self.dim())? != values.len() {
            return Err(Error::invalid("xs", "and the output differ in their number of points"));
        }
        let work: usize = self.train.cores.iter().map(|core| core.values.len()).sum();
        // The first evaluation arranges a padded copy of the cores.
        check_room("the FTT", 2.0 * work as f64)?;
        let round = (ROUND_WORK / work).max(1);
        let each = TASK_POINTS.min(round);
        let mut tasks = xs.chunks(each * self.dim()).zip(values.chunks_mut(each)).enumerate();
        while tasks.len() > 0 {
            for_each(
                tasks.by_ref().take(round / each * thread_count()),
                |(task, (xs, values))| {
                    self.check_inside(xs, task * each)?;
                    self.train.evaluate(xs, values);
                    Ok(())
                },
            )?;
            monitor.check()?;
        }
        Ok(())
    }

    fn check_inside(&self, xs: &[f64], first_row: usize) -> Result<()> {
        let is_inside = |x: f64, [lower, upper]: [f64; 2]| (lower <= x) & (x <= upper);
        // With the bounds repeated and no early exit, the usual case vectorises.
        let sides = self.bounds().repeat(CHECKED_TOGETHER.div_ceil(self.dim()));
        let pairs = |xs| <[f64]>::iter(xs).zip(&sides);
        let fits = |xs| pairs(xs).fold(true, |all, (&x, &side)| all & is_inside(x, side));
        let Some((chunk, outside)) = xs.chunks(sides.len()).enumerate().find(|(_, xs)| !fits(xs))
        else {
            return Ok(());
        };
        let inside = pairs(outside).take_while(|&(&x, &side)| is_inside(x, side));
        let at = chunk * sides.len() + inside.count();
        let (row, column, x) = (first_row + at / self.dim(), at % self.dim(), xs[at]);
        let side = self.bounds()[column];
        let reason = format!(
            "must lie in the box, but row {row}, column {column} is {x:?}, outside {side:?}"
        );
        Err(Error::invalid("xs", reason))
    }

    /// The integral over the box.
    pub fn integrate(&self) -> f64 {
        self.train.integral()
    }

    /// The train with the lowest ranks, of at most `max_rank`, that stay within a relative L²
    /// distance `tolerance` of this one. What is lost is added to the reported error.
    pub fn round(&self, tolerance: f64, max_rank: Option<usize>) -> Result<Self> {
        if !(0.0..1.0).contains(&tolerance) {
            let reason = format!("must be at least 0 and below 1, not {tolerance:?}");
            return Err(Error::invalid("tolerance", reason));
        }
        let max_rank = check::at_least_one("max_rank", max_rank.unwrap_or(usize::MAX))?;
        let values: usize = self.train.cores.iter().map(|core| core.values.len()).sum();
        check_room("the FTT", values as f64)?;
        let (train, lost) = self.train.round(tolerance, max_rank);
        let report = FttReport { error: self.report.error + lost, ..self.report.clone() };
        Ok(Self { train, report })
    }

    pub(crate) fn record(&self) -> Result<Record> {
        let FunctionTrain { cores, spectra, scale, .. } = &self.train;
        let cores = cores.iter().map(|core| core.array());
        let cores =
            cores.map(|(shape, values)| Record::new("core").with_array("values", &shape, values));
        let bonds =
            spectra.iter().map(|values| Record::new("bond").with_vector("energies", values));
        Record::new("ftt")
            .with_parts("cores", cores)
            .with_parts("bonds", bonds)
            .with_array("bounds", &[self.dim(), 2], self.bounds().as_flattened())
            .with_vector("scale", &[*scale])
            .with("bases", self.bases())?
            .with("report", &self.report)
    }

    pub(crate) fn from_record(mut record: Record) -> Result<Self> {
        let cores = record.parts("cores", |mut core| core.array("values"))?;
        let spectra = record.parts("bonds", |mut bond| bond.vector("energies"))?;
        let (([_, ends], bounds), [scale]) = (record.array("bounds")?, record.scalars("scale")?);
        record.require(ends == 2 && scale.is_finite(), "pairs of bounds and a finite scale")?;
        let bases: Vec<Basis> = record.value("bases")?;
        let sides = (bounds.as_chunks().0, &bases[..]);
        let train = FunctionTrain::from_arrays(sides, scale, cores, spectra)?;
        Ok(Self { train, report: record.value("report")? })
    }
}

impl FttOptions {
    fn check(&self, dim: usize) -> Result<()> {
        check::within("the number of bounds", dim, 1..=4096)?;
        check::within("rank", self.rank.unwrap_or(1), 1..=MAX_RANK)?;
        check::within("max_rank", self.max_rank, 1..=MAX_RANK)?;
        check::within("max_sweeps", self.max_sweeps, 1..=100)?;
        check::within("error_samples", self.error_samples, 16..=10_000_000)?;
        if !(1e-15..1.0).contains(&self.tolerance) {
            let reason = format!("must be at least 1e-15 and below 1, not {:?}", self.tolerance);
            return Err(Error::invalid("tolerance", reason));
        }
        Ok(())
    }
}
