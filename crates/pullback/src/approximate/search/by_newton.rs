//! The search for models that give derivatives.

use super::{FULL_BATCH, LEVEL, ModeSearch};
use crate::approximate::LogDensity;
use crate::approximate::laplace::Bowl;
use crate::approximate::newton::{self, Ascent, Landscape};
use crate::run::{Result, Stream};

impl ModeSearch {
    /// [`explore`](Self::explore) by Newton's method, in a fraction of the evaluations. Where that does not
    /// arrive, climbs without derivatives take over.
    pub(crate) fn explore_landscape(
        &mut self,
        landscape: &mut dyn Landscape,
        known: (&[f64], &[f64]),
        effort: f64,
        stream: &mut Stream,
    ) -> Result<()> {
        let dim = self.dim;
        let scouted =
            self.scout(&mut |us, out| landscape.log_densities(us, out), known, effort, stream)?;
        let Some(mut starts) = scouted else { return Ok(()) };
        let mut waiting = starts.ranked().into_iter();
        let mut ends = Vec::new();
        let (mut climbs, mut spent, mut highest) = (Vec::new(), 0.0, f64::NEG_INFINITY);
        loop {
            while spent < effort * self.allowance() * self.breadth() / 3.0
                && climbs.len() * (dim + 1) < FULL_BATCH / 2
            {
                let Some(i) = waiting.next() else { break };
                let (point, value) = starts.take(i);
                climbs.push(Ascent::new(point, value));
            }
            if climbs.is_empty() {
                break;
            }
            spent += newton::advance(landscape, dim, &mut climbs)? as f64;
            for climb in std::mem::take(&mut climbs) {
                let log_density: &mut LogDensity = &mut |us, out| landscape.log_densities(us, out);
                if self.visit(&climb.point, climb.value) {
                    continue;
                }
                match climb.arrived {
                    None => climbs.push(climb),
                    Some(true) if self.is_overshadowed(&climb.point, climb.value - LEVEL) => {}
                    Some(arrived) => {
                        let bowl = if arrived { Bowl::at_top(log_density, &climb)? } else { None };
                        if bowl.is_none() {
                            highest = highest.max(climb.value);
                            starts.push(&climb.point, climb.value);
                            ends.push((climb.point, climb.value));
                        }
                        bowl.into_iter().for_each(|bowl| self.add(bowl));
                    }
                }
            }
        }
        let log_density: &mut LogDensity = &mut |us, out| landscape.log_densities(us, out);
        if self.bowls.iter().any(|bowl| bowl.value + LEVEL > highest) {
            self.unexplained.append(&mut ends);
        } else {
            let ranked = starts.ranked();
            self.race(log_density, &mut starts, &ranked, 0.5 * effort * self.allowance())?;
        }
        self.follow_surprises(log_density, starts)
    }
}
