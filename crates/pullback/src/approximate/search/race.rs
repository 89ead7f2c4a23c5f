//! Many climbs without derivatives, in lockstep.

use std::cell::Cell;

use super::{FINALISTS, FULL_BATCH, LEVEL, ModeSearch, Starts};
use crate::approximate::laplace::{Bowl, Fit};
use crate::approximate::{LogDensity, evaluate};
use crate::math::climber::{Climber, Outcome};
use crate::run::Result;

const MOST_ITERATIONS: usize = 300;
/// Hessians in one climb.
const MOST_FITS: usize = 3;

struct Climb {
    climber: Climber,
    fits: usize,
}

impl ModeSearch {
    /// Climbs from the `ranked` starts in turn, for `allowance` evaluations and then some overtime.
    /// The high places where climbs were given up become starts.
    pub(super) fn race(
        &mut self,
        log_density: &mut LogDensity,
        starts: &mut Starts,
        ranked: &[usize],
        allowance: f64,
    ) -> Result<()> {
        let dim = self.dim;
        let mut waiting = ranked.iter();
        let most = (FULL_BATCH as f64 * 1.15 / (dim as f64 + 2.5)).max(3.0) as usize;
        let (mut climbs, mut spent, mut overtime): (Vec<Climb>, f64, f64) = (Vec::new(), 0.0, 0.0);
        let total = Cell::new(0.0);
        let log_density = &mut |points: &[f64], values: &mut [f64]| {
            total.set(total.get() + values.len() as f64);
            log_density(points, values)
        };
        loop {
            let allowance = allowance * self.breadth();
            // Besides its climbs, a search pays for Hessians, and needs a few of those in any case.
            let fitting = total.get() - spent - overtime;
            let open = spent + (fitting - (MOST_FITS * dim * dim) as f64).max(0.0) < allowance;
            if !self.bowls.is_empty() && fitting > allowance + (2 * MOST_FITS * dim * dim) as f64 {
                break;
            }
            let asked = |climbs: &[Climb]| climbs.iter().map(|c| c.climber.asks()).sum::<usize>();
            // A batch that is nearly full is worth a climb too many.
            let has_room =
                |climbs: &[Climb]| climbs.len() < most || asked(climbs) > FULL_BATCH * 5 / 8;
            while open && has_room(&climbs) && asked(&climbs) < FULL_BATCH {
                let Some(&at) = waiting.next() else { break };
                let (point, value) = starts.take(at);
                climbs.push(Climb { climber: Climber::new(point, value), fits: 0 });
            }
            let served = match open {
                true => climbs.len(),
                false => self.seat_finalists(
                    &mut climbs,
                    overtime < (allowance * if self.is_settled() { 0.12 } else { 1.0 }).max(200.0),
                ),
            };
            if served == 0 {
                let best = self.highest_bowl();
                let is_stray = |climber: &Climber| {
                    let is_inside = |bowl: &Bowl| bowl.depth(climber.point()).is_some();
                    // One about as high as the best may only be resting on its ridge.
                    let is_low = climber.value() < best - 3.0;
                    is_low && climber.is_near_top() && !self.bowls.iter().any(is_inside)
                };
                self.strays += climbs.iter().filter(|climb| is_stray(&climb.climber)).count();
                break;
            }
            *if open { &mut spent } else { &mut overtime } += asked(&climbs[..served]) as f64;
            advance(log_density, dim, &mut climbs[..served])?;
            climbs.sort_by(|a, b| b.climber.value().total_cmp(&a.climber.value()));
            for climb in std::mem::take(&mut climbs) {
                climbs.extend(self.review(log_density, climb)?);
            }
        }
        for Climb { climber, .. } in &climbs {
            if climber.value() + self.rival_gap() > self.highest_bowl() {
                starts.push(climber.point(), climber.value());
            }
        }
        Ok(())
    }

    /// How far below the best a top may be and still rival it in mass.
    fn rival_gap(&self) -> f64 {
        4.0 + 0.5 * self.dim as f64
    }

    /// Whether the highest bowl is a true top. If its climb stopped short, rivals may do better.
    fn is_settled(&self) -> bool {
        let highest = self.bowls.iter().max_by(|a, b| a.value.total_cmp(&b.value));
        highest.is_none_or(|bowl| bowl.stationary)
    }

    /// Moves the climbs that are to go on to the front, and counts them. The highest goes on while
    /// it is above every mode. If there is time, so do others that could rival the best.
    fn seat_finalists(&self, climbs: &mut [Climb], has_time: bool) -> usize {
        let Some(leader) = climbs.first().map(|climb| climb.climber.value()) else { return 0 };
        let best =
            self.bowls.iter().map(|bowl| bowl.value).fold(self.highest_unexplained(), f64::max);
        let mut seated = usize::from(leader > best + LEVEL);
        // Until the leader has its bowl, those behind it cannot be told from it.
        if seated == 1 && climbs[0].climber.promise() < 1.0 || !has_time {
            return seated;
        }
        let first_rival = seated;
        for at in first_rival..climbs.len() {
            let climber = &climbs[at].climber;
            let hope = climber.value() + 2.0 * climber.promise() + self.rival_gap();
            if seated < FINALISTS
                && (hope > best.max(leader) || !self.is_settled())
                && !(self.bowls.iter().filter(|bowl| bowl.stationary)).any(|bowl| {
                    bowl.value > climber.value() && bowl.depth(climber.point()).is_some()
                })
            {
                climbs[seated..=at].rotate_right(1);
                seated += 1;
            }
        }
        seated
    }

    /// Hands the climb back if it should go on, and otherwise records where it ended.
    fn review(&mut self, log_density: &mut LogDensity, climb: Climb) -> Result<Option<Climb>> {
        let (top, fits) = (&climb.climber, climb.fits + 1);
        if self.visit(top.point(), top.value()) {
            return Ok(None);
        }
        let fit = match top.outcome() {
            None if top.iterations() < MOST_ITERATIONS => return Ok(Some(climb)),
            None | Some(Outcome::Stalled) => Fit::Failed,
            Some(Outcome::Near) if self.is_overshadowed(top.point(), top.value()) => {
                return Ok(None);
            }
            Some(_) if self.is_on_known_ridge(log_density, top)? => return Ok(None),
            Some(_) => Bowl::fit(log_density, top, fits == MOST_FITS)?,
        };
        match fit {
            Fit::Unfinished(climber) => return Ok(Some(Climb { climber, fits })),
            Fit::Bowl(bowl) => {
                if !self.visit(&bowl.centre, bowl.value) {
                    self.add(bowl);
                }
            }
            Fit::Failed => self.unexplained.push((top.point().to_vec(), top.value())),
        }
        Ok(None)
    }

    /// Whether a level path joins this top to a known mode, as along a flat direction.
    fn is_on_known_ridge(&self, log_density: &mut LogDensity, top: &Climber) -> Result<bool> {
        let is_level = |value: f64| (value - top.value()).abs() < LEVEL;
        let mut points = Vec::new();
        for bowl in self.bowls.iter().filter(|bowl| is_level(bowl.value)) {
            // Not the midpoint, where evenly spaced modes would have a third.
            for share in [0.382, 0.707] {
                points
                    .extend(top.point().iter().zip(&bowl.centre).map(|(a, b)| a + share * (b - a)));
            }
        }
        let values = evaluate(log_density, self.dim, &points)?;
        Ok(values.chunks_exact(2).any(|pair| is_level(pair[0]) && is_level(pair[1])))
    }
}

/// Serves all climbs with one batch.
fn advance(log_density: &mut LogDensity, dim: usize, climbs: &mut [Climb]) -> Result<()> {
    let (mut points, mut ends) = (Vec::new(), vec![0]);
    for climb in &*climbs {
        climb.climber.ask(&mut points);
        ends.push(points.len() / dim);
    }
    let values = evaluate(log_density, dim, &points)?;
    for (climb, span) in climbs.iter_mut().zip(ends.windows(2)) {
        climb.climber.tell(&values[span[0]..span[1]]);
    }
    Ok(())
}
