//! Local maximisation from function values alone, driven from outside so that many climbs can
//! share each batch of evaluations.

use super::sums::add_scaled;

/// The difference step, in local widths: the first, and the range it adapts in.
const FIRST_STEP: f64 = 0.02;
const STEPS: (f64, f64) = (1e-3, 0.25);
/// The roughness is measured over a step this many times shorter.
const FINER: f64 = 30.0;
/// No top can be told from noise where the roughness is greater.
const ROUGHEST: f64 = 0.02;
/// A smaller rise in the log density is no gain.
const LEAST_GAIN: f64 = 2e-4;
/// No column of the frame is longer, so that a flat direction has a scale.
const LONGEST_COLUMN: f64 = 4.0;
/// No column is shorter, relative to the point, so that a step outlasts rounding.
const SHORTEST_COLUMN: f64 = 1e-12;
/// The most that one measurement can scale a column by.
const LARGEST_RESCALING: f64 = 100.0;
/// A climb has arrived when the top is this many widths away.
const TOLERANCE: f64 = 0.005;
/// A climb that can get no higher has still arrived if the top is this many widths away.
const ROUGH_TOLERANCE: f64 = 2.0;
/// Iterations in a row without a gain that end a climb.
const PATIENCE: usize = 8;
/// The ratio of neighbouring step lengths in the line search.
const RUNG: f64 = 2.5;
/// Step lengths tried at once.
const RUNGS: usize = 3;
/// Batches in one line search.
const SEARCH_ROUNDS: usize = 5;

/// How a climb ended.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Outcome {
    /// At a stationary point.
    Arrived,
    /// Stopped by a kink, an edge or a sharp bend, within two widths of a stationary point.
    Near,
    /// Anywhere else: on a plateau, in noise, or against the edge of the support.
    Stalled,
}

#[derive(Debug, Clone, Copy)]
enum Phase {
    Differences,
    /// Trying the step lengths `first`, `first * ratio`, and so on.
    Search {
        first: f64,
        ratio: f64,
        round: usize,
    },
    Done(Outcome),
}

/// BFGS ascent of a log density whose variables have a natural scale of about 1.
///
/// It keeps a *frame* S with S Sᵀ ≈ (−∇²f)⁻¹ and takes central differences along its columns, so
/// the steps follow the local width in every direction, however narrow or oblique. The same values
/// give the curvature along each column, which rescales it. The update keeps the columns conjugate
/// (Powell 1987, "Updating conjugate directions by the BFGS formula"; Coope 1989, "A conjugate
/// direction implementation of the BFGS algorithm with automatic scaling"). An iteration costs
/// 2d + 2 evaluations, and usually three more for the line search.
///
/// Alternate [`ask`](Self::ask) and [`tell`](Self::tell) until there is an
/// [`outcome`](Self::outcome). The caller bounds the number of iterations.
#[derive(Debug, Clone)]
pub struct Climber {
    point: Vec<f64>,
    value: f64,
    /// One column after another.
    frame: Vec<f64>,
    /// The gradient in the frame's coordinates, which is also the Newton step in them.
    slope: Vec<f64>,
    /// The Newton step, S Sᵀ ∇f.
    direction: Vec<f64>,
    /// The best multiple of `direction` so far, with its value.
    best: (f64, f64),
    /// The longest step to try first, a few times the last. It keeps a climb on its own hill.
    reach: f64,
    step: f64,
    /// Whether the step has just shrunk, so that the next gradient may be better.
    refining: bool,
    /// The size of the noise in the values: the latest estimate, or a fading earlier one.
    roughness: f64,
    /// Whether the last curvatures agreed with the frame.
    calibrated: bool,
    idle: usize,
    iterations: usize,
    phase: Phase,
}

impl Climber {
    /// Starts at `point`, where the function is `value`, which must be finite.
    pub fn new(point: &[f64], value: f64) -> Self {
        Self::with_frame(point, value, super::identity(point.len()))
    }

    /// Starts with a guess at the frame, one column after another.
    pub fn with_frame(point: &[f64], value: f64, frame: Vec<f64>) -> Self {
        Self {
            point: point.to_vec(),
            value,
            frame,
            slope: vec![0.0; point.len()],
            direction: vec![0.0; point.len()],
            best: (0.0, value),
            reach: 1.0,
            step: FIRST_STEP,
            refining: false,
            roughness: 0.0,
            calibrated: false,
            idle: 0,
            iterations: 0,
            phase: Phase::Differences,
        }
    }

    /// The highest point so far.
    pub fn point(&self) -> &[f64] {
        &self.point
    }

    /// The function at [`point`](Self::point).
    pub fn value(&self) -> f64 {
        self.value
    }

    /// The frame, one column after another.
    pub fn frame(&self) -> &[f64] {
        &self.frame
    }

    /// The difference step that suits the function here, as a fraction of a column.
    pub fn step(&self) -> f64 {
        self.step
    }

    /// The rise that the last gradient and the frame predicted.
    pub fn promise(&self) -> f64 {
        0.5 * dot(&self.slope, &self.slope)
    }

    /// Whether the frame fits the hill, and puts its top within a width.
    pub fn is_near_top(&self) -> bool {
        self.calibrated && self.iterations > 1 && self.promise() < 0.5
    }

    /// How many gradients have been taken.
    pub fn iterations(&self) -> usize {
        self.iterations
    }

    /// How the climb ended, if it has.
    pub fn outcome(&self) -> Option<Outcome> {
        match self.phase {
            Phase::Done(outcome) => Some(outcome),
            _ => None,
        }
    }

    /// How many points [`ask`](Self::ask) would append.
    pub fn asks(&self) -> usize {
        match self.phase {
            Phase::Differences => 2 * self.point.len() + 2,
            Phase::Search { .. } => RUNGS,
            Phase::Done(_) => 0,
        }
    }

    /// Appends the points to evaluate next.
    pub fn ask(&self, points: &mut Vec<f64>) {
        match self.phase {
            Phase::Differences => {
                let columns = self.frame.chunks_exact(self.point.len());
                let first = columns.clone().take(1).map(|column| (column, FINER));
                for (column, finer) in columns.map(|column| (column, 1.0)).chain(first) {
                    let step = widened(self.step, self.value, norm(column)) / finer;
                    points.extend(along(&self.point, step, column));
                    points.extend(along(&self.point, -step, column));
                }
            }
            Phase::Search { first, ratio, .. } => {
                for length in ladder(first, ratio) {
                    points.extend(along(&self.point, length, &self.direction));
                }
            }
            Phase::Done(_) => {}
        }
    }

    /// Takes the values, finite or −∞, at the points last asked for.
    pub fn tell(&mut self, values: &[f64]) {
        self.phase = match self.phase {
            Phase::Differences => self.take_differences(values),
            Phase::Search { first, ratio, round } => self.take_trials(values, first, ratio, round),
            done => done,
        };
    }

    fn take_differences(&mut self, values: &[f64]) -> Phase {
        let dim = self.point.len();
        let shortest = SHORTEST_COLUMN * (1.0 + norm(&self.point));
        // The last move, and the gradient before it, in the frame's coordinates.
        let mut moved: Vec<f64> = self.slope.iter().map(|slope| self.best.0 * slope).collect();
        let mut change = self.slope.clone();
        // Where curvature depends on the step, full corrections at one point would oscillate.
        let power = if self.idle == 0 { -0.5 } else { -0.35 };
        self.calibrated = true;
        let (mut level, mut collapsed) = (true, false);
        for (i, column) in self.frame.chunks_exact_mut(dim).enumerate() {
            let (ahead, behind) = (values[2 * i] - self.value, values[2 * i + 1] - self.value);
            let length = norm(column);
            let step = widened(self.step, self.value, length);
            level &= ahead == 0.0 && behind == 0.0;
            let (slope, curvature) = match (is_cliff(ahead, behind), is_cliff(behind, ahead)) {
                (false, false) => {
                    ((ahead - behind) / (2.0 * step), -(ahead + behind) / step / step)
                }
                (true, false) => one_sided(-behind / step - step / 2.0),
                (false, true) => one_sided(ahead / step + step / 2.0),
                (true, true) => (0.0, f64::INFINITY),
            };
            let scale = (curvature.abs().powf(power))
                .clamp(1.0 / LARGEST_RESCALING, LARGEST_RESCALING)
                .min(LONGEST_COLUMN / length);
            // A smooth function is nearly straight over so short a step; noise or a jump is not.
            collapsed |=
                length < 2.0 * shortest && curvature.abs() * step > 0.1 * slope.abs().max(1.0);
            self.calibrated &= (0.4..2.5).contains(&scale);
            // On a straight slope the curvature says nothing, so growth must keep the step in reach.
            let scale = scale.min((self.reach / (slope.abs() * length)).sqrt().max(1.0));
            let scale = scale.max(shortest / length);
            column.iter_mut().for_each(|entry| *entry *= scale);
            moved[i] /= scale;
            change[i] = (change[i] - slope) * scale;
            self.slope[i] = slope * scale;
        }
        self.adapt_step(values);
        self.calibrated &= self.roughness < ROUGHEST;
        if dot(&moved, &change) > 1e-8 * norm(&moved) * norm(&change) {
            self.update(&mut moved, &mut change);
        }
        self.iterations += 1;
        self.best = (0.0, self.value);
        self.direction.fill(0.0);
        for (column, slope) in self.frame.chunks_exact(dim).zip(&self.slope) {
            add_scaled(&mut self.direction, *slope, column);
        }
        let distance = norm(&self.direction);
        if !distance.is_finite() || level || collapsed {
            return Phase::Done(Outcome::Stalled);
        }
        match (norm(&self.slope) < TOLERANCE, self.calibrated) {
            (true, true) => Phase::Done(Outcome::Arrived),
            (true, false) => self.finish_iteration(),
            _ => {
                let first = (self.reach / distance).min(1.0) / RUNG;
                Phase::Search { first, ratio: RUNG, round: 0 }
            }
        }
    }

    /// A thin curved ridge needs a short step, and noise or a kink a long one. What a parabola does
    /// not explain of the finer difference is roughness, and step² should be well above it.
    fn adapt_step(&mut self, values: &[f64]) {
        let second = |pair: &[f64]| {
            let (ahead, behind) = (pair[0] - self.value, pair[1] - self.value);
            (!is_cliff(ahead, behind) && !is_cliff(behind, ahead)).then_some(ahead + behind)
        };
        if let Some((fine, coarse)) = second(&values[values.len() - 2..]).zip(second(values)) {
            let expected = coarse / (FINER * FINER);
            // An exact zero was lost to rounding, so the step must not shrink. Otherwise, the
            // coarser difference may owe its size to higher derivatives.
            let roughness = if fine == 0.0 {
                4.0 * expected.abs()
            } else {
                (fine - expected).abs().min(fine.abs())
            };
            self.roughness = roughness.min(10.0 * ROUGHEST).max(self.roughness / 2.0);
            let wanted = (self.roughness / 4.0).sqrt() * FINER;
            let step = wanted.max(self.step / 2.0).clamp(STEPS.0, STEPS.1);
            self.refining = step < 0.8 * self.step;
            self.step = step;
        }
    }

    /// The BFGS update for a move s over which the gradient fell by y. Rotations turn the first
    /// column along s; it becomes s / √(sᵀy), and the others are made conjugate to it.
    fn update(&mut self, s: &mut [f64], y: &mut [f64]) {
        let dim = self.point.len();
        for i in (1..dim).rev() {
            if s[i] == 0.0 {
                continue;
            }
            let radius = s[i - 1].hypot(s[i]);
            let (cos, sin) = (s[i - 1] / radius, s[i] / radius);
            let rotate = |a: &mut f64, b: &mut f64| {
                (*a, *b) = (cos * *a + sin * *b, cos * *b - sin * *a);
            };
            let (left, right) = self.frame[(i - 1) * dim..].split_at_mut(dim);
            left.iter_mut().zip(right).for_each(|(a, b)| rotate(a, b));
            for vector in [&mut *s, &mut *y, &mut self.slope] {
                let (left, right) = vector.split_at_mut(i);
                rotate(&mut left[i - 1], &mut right[0]);
            }
        }
        let (first, others) = self.frame.split_at_mut(dim);
        for (i, column) in (1..dim).zip(others.chunks_exact_mut(dim)) {
            let share = y[i] / y[0];
            column.iter_mut().zip(&*first).for_each(|(entry, first)| *entry -= share * first);
            self.slope[i] -= share * self.slope[0];
        }
        let scale = (s[0] / y[0]).sqrt();
        first.iter_mut().for_each(|entry| *entry *= scale);
        self.slope[0] *= scale;
    }

    fn take_trials(&mut self, values: &[f64], first: f64, ratio: f64, round: usize) -> Phase {
        let mut last = first;
        for (length, &value) in ladder(first, ratio).zip(values) {
            last = length;
            if value > self.best.1 {
                self.best = (length, value);
            } else if self.best.0 > 0.0 || ratio > 1.0 {
                // Whatever lies beyond a dip belongs to another hill.
                break;
            }
        }
        let round = round + 1;
        if round < SEARCH_ROUNDS {
            if self.best.0 == 0.0 && last * norm(&self.slope) > 0.1 * TOLERANCE {
                let ratio = RUNG.powi(-(round as i32));
                return Phase::Search { first: last * ratio, ratio, round };
            }
            if self.best.0 == last && ratio > 1.0 {
                return Phase::Search { first: last * ratio, ratio, round };
            }
        }
        self.finish_iteration()
    }

    fn finish_iteration(&mut self) -> Phase {
        let (length, value) = self.best;
        let gained = value - self.value > LEAST_GAIN.max(self.roughness);
        self.idle = if gained { 0 } else { self.idle + 1 };
        self.point = along(&self.point, length, &self.direction).collect();
        self.value = value;
        if length > 0.0 {
            self.reach = 4.0 * length * norm(&self.direction);
        } else if self.calibrated && !self.refining {
            // Another iteration would only repeat this one.
            self.idle = PATIENCE;
        }
        let near = self.calibrated && norm(&self.slope) < ROUGH_TOLERANCE;
        if near && self.idle >= if self.refining { PATIENCE } else { PATIENCE / 2 } {
            Phase::Done(Outcome::Near)
        } else if self.idle >= PATIENCE {
            Phase::Done(Outcome::Stalled)
        } else {
            Phase::Differences
        }
    }
}

/// Whether a `change` over one difference step is a fall out of the support, given the change over
/// the opposite step. Models often mark such points by a huge negative number rather than −∞.
pub fn is_cliff(change: f64, opposite: f64) -> bool {
    change == f64::NEG_INFINITY || change < -1e6 * (opposite.abs() + FIRST_STEP)
}

/// The coordinates of `point + length * direction`.
pub fn along(point: &[f64], length: f64, direction: &[f64]) -> impl Iterator<Item = f64> {
    point.iter().zip(direction).map(move |(x, step)| x + length * step)
}

/// The difference step along a column of that length. Far down a steep hill the `value` is so large
/// that rounding would swamp the usual `step`.
fn widened(step: f64, value: f64, length: f64) -> f64 {
    (1e3 * f64::EPSILON * value.abs()).sqrt().min(1.0 / length).max(step)
}

/// A slope with a curvature to go with it: the frame's own, unless the slope is too steep for it.
fn one_sided(slope: f64) -> (f64, f64) {
    (slope, (slope / 8.0).powi(2).max(1.0))
}

fn ladder(first: f64, ratio: f64) -> impl Iterator<Item = f64> {
    std::iter::successors(Some(first), move |length| Some(length * ratio)).take(RUNGS)
}

/// Sums from left to right. `sums::dot` has another order, which would change seeded results.
fn dot(a: &[f64], b: &[f64]) -> f64 {
    a.iter().zip(b).map(|(a, b)| a * b).sum()
}

fn norm(vector: &[f64]) -> f64 {
    dot(vector, vector).sqrt()
}
