//! Sweeps of cross approximation, each judged at the same random points.

use faer::ColRef;
use rand::RngExt;

use super::{Ftt, FttOptions, FttReport};
use crate::model::{Evaluator, Model, OnError, Returns};
use crate::run::{
    Error, Monitor, Progress, Purpose, Result, Stream, check_room, numbers_in, seed_or_fresh,
    stream, zeros,
};
use crate::tensor::{Basis, Domain, FunctionTrain, Growth};

/// The columns of a core's block in the first sweep. Each later one adds half as many again.
const FIRST_RANK: usize = 4;
/// Sweeps have stalled when two running leave more than this share of the error. While the rank
/// still grows, it takes three.
const STALLED: f64 = 0.85;
/// The shares of the tolerance that are spent within the cross, and on rounding what it found.
const CROSS_SHARE: f64 = 0.1;
const ROUNDING_SHARE: f64 = 0.3;

pub fn approximate(
    function: &dyn Model,
    bounds: &[[f64; 2]],
    options: &FttOptions,
    monitor: &dyn Monitor,
) -> Result<Ftt> {
    options.check(bounds.len())?;
    let domain = Domain::new(bounds, options.bases.as_deref().unwrap_or(&[Basis::legendre(30)?]))?;
    let (mut cross, seed) = (domain.cross(), seed_or_fresh(options.seed));
    let budget = options.max_evaluations.unwrap_or(u64::MAX);
    let least = options.error_samples + cross.cost(options.growth(0, bounds.len()));
    if least as u64 > budget {
        let reason = format!("must be at least {least} for the first sweep");
        return Err(Error::invalid("max_evaluations", reason));
    }
    check_room("error_samples", numbers_in(&[options.error_samples, 3, bounds.len() + 1]))?;
    cross.check_room(options.growth(0, bounds.len()), 1)?;
    let evaluator = Evaluator::new(function, Returns::LogDensity, OnError::Raise);
    let mut function = Finite { evaluator, monitor };
    let mut stream = stream(seed, Purpose::Construction, 0);
    let mut checks = Checks::new(&mut function, &domain, options.error_samples, &mut stream)?;

    let (mut best, mut rank, mut stalls) = (None::<Ftt>, 0, 0);
    let mut advice = "raise max_sweeps";
    for sweep in 0..options.max_sweeps {
        let growth = options.growth(rank, bounds.len());
        if function.evaluator.tally.evaluations + cross.cost(growth) as u64 > budget {
            advice = "raise max_evaluations";
            break;
        }
        let probes = checks.probes(growth, &mut stream);
        let swept =
            cross.sweep(&mut |xs, values| function.evaluate(xs, values), &probes, growth)?;
        let basis_dims = swept.as_ref().map_or(vec![0; bounds.len()], |it| it.basis_dims.clone());
        let mut train = FunctionTrain::new(domain.clone(), &cross, swept)?;
        let before = std::mem::replace(&mut rank, train.ranks().into_iter().max().unwrap_or(1));
        if options.rank.is_none() {
            train = train.round(ROUNDING_SHARE * options.tolerance, rank).0;
        }
        let (error, evaluations) = (checks.judge(&train)?, function.evaluator.tally.evaluations);
        monitor.report(&Progress::Sweep { number: sweep + 1, rank, error, evaluations });
        monitor.check()?;

        let least = best.as_ref().map_or(f64::INFINITY, |best| best.report.error);
        if error < least {
            let report = FttReport { error, evaluations, basis_dims, seed, warnings: Vec::new() };
            best = Some(Ftt { train, report });
        }
        stalls = if error > STALLED * least { stalls + 1 } else { 0 };
        if rank == growth.max_rank {
            advice = "allow a higher rank, or take a larger basis";
        } else if stalls > 0 {
            advice = "take a larger basis, or a piecewise one if the function is not smooth";
        }
        if error <= options.tolerance || stalls >= if rank > before { 3 } else { 2 } {
            break;
        }
    }
    let mut ftt = best.ok_or_else(|| Error::Failed("no sweep gave a finite error".into()))?;
    let FttReport { error, evaluations, warnings, .. } = &mut ftt.report;
    *evaluations = function.evaluator.tally.evaluations;
    if *error > options.tolerance {
        warnings.push(format!(
            "the relative error is about {error:.1e}, above the tolerance of {:.1e}: {advice}",
            options.tolerance
        ));
    } else if ftt.train.scale == 0.0 {
        warnings.push(format!(
            "the function was zero at all {evaluations} points: if it is not zero everywhere, take a smaller box or more error_samples"
        ));
    }
    Ok(ftt)
}

impl FttOptions {
    /// For the sweep after one that reached `rank`, which is 0 at the start.
    fn growth(&self, rank: usize, dim: usize) -> Growth {
        let each_core = CROSS_SHARE * self.tolerance / (dim as f64).sqrt();
        let fibre_tolerance = self.extended.then_some(each_core);
        let (kick, min_columns, max_rank, tolerance) = match self.rank {
            Some(fixed) => (if rank == 0 { 0 } else { 3 }, fixed, fixed, 0.0),
            None => ((rank / 2).max(2), FIRST_RANK, self.max_rank, each_core),
        };
        Growth { kick, min_columns, max_rank, tolerance, fibre_tolerance }
    }
}

/// The user's function, which must give finite values.
struct Finite<'a> {
    evaluator: Evaluator<'a>,
    monitor: &'a dyn Monitor,
}

impl Finite<'_> {
    fn evaluate(&mut self, points: &[f64], values: &mut [f64]) -> Result<()> {
        self.evaluator.call_model(points, values, &mut [])?;
        if let Some(at) = values.iter().position(|value| !value.is_finite()) {
            let dim = points.len() / values.len();
            let (value, point) = (values[at], &points[at * dim..][..dim]);
            return Err(Error::Failed(format!(
                "the function is {value} at {point:?}: it must be finite on the whole box"
            )));
        }
        self.monitor.check()
    }
}

/// Random points of the box. Only the first half guide the cross, so the second judge it fairly.
struct Checks {
    dim: usize,
    points: Vec<f64>,
    values: Vec<f64>,
    /// What the last train lacks at each.
    misfits: Vec<f64>,
}

impl Checks {
    fn new(
        function: &mut Finite,
        domain: &Domain,
        count: usize,
        stream: &mut Stream,
    ) -> Result<Self> {
        let dim = domain.bounds.len();
        let (mut points, mut values) = (zeros("error_samples", &[count, dim])?, vec![0.0; count]);
        for point in points.chunks_exact_mut(dim) {
            point.iter_mut().enumerate().for_each(|(k, x)| *x = domain.along(k, stream.random()));
        }
        function.evaluate(&points, &mut values)?;
        Ok(Self { dim, points, misfits: values.clone(), values })
    }

    /// The points where the last train is worst, and then others, since those may share their nodes.
    fn probes(&self, growth: Growth, stream: &mut Stream) -> Vec<f64> {
        let mut guides: Vec<usize> = (0..self.values.len() / 2).collect();
        let worst = (2 * growth.kick.max(1)).min(guides.len() - 1);
        let worse =
            |a: &usize, b: &usize| self.misfits[*b].abs().total_cmp(&self.misfits[*a].abs());
        guides.select_nth_unstable_by(worst, worse);
        guides[..worst].sort_unstable_by(worse);
        let others = 16 + 8 * (growth.min_columns + growth.kick);
        let others = (0..others).map(|_| stream.random_range(0..guides.len()));
        let chosen = guides[..worst].iter().copied().chain(others);
        chosen.flat_map(|at| &self.points[at * self.dim..][..self.dim]).copied().collect()
    }

    /// The relative error of `train`: that on the half of the points where it is larger.
    fn judge(&mut self, train: &FunctionTrain) -> Result<f64> {
        train.evaluate(&self.points, &mut self.misfits);
        let norm =
            |values: &[f64]| ColRef::from_slice(values).norm_l2() / (values.len() as f64).sqrt();
        let size = norm(&self.values).max(norm(&self.misfits));
        if !(size.is_finite() && train.scale.is_finite()) {
            return Err(Error::Failed("the function's values are too large: scale it down".into()));
        }
        self.misfits.iter_mut().zip(&self.values).for_each(|(misfit, value)| *misfit -= value);
        let (guides, judges) = self.misfits.split_at(self.values.len() / 2);
        Ok(norm(guides).max(norm(judges)) / size.max(f64::MIN_POSITIVE))
    }
}
