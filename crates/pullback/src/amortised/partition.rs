//! Fits a mixture of linear models to the runs, by splitting cells and expectation-maximisation.
//!
//! The model is that of Deleforge, Forbes and Horaud (2015), "High-dimensional regression with
//! Gaussian mixtures and partially-latent response variables". Here the noise is known and is not
//! drawn: a point's shares depend on its log densities averaged over the noise.

use std::mem::take;
use std::ops::Range;

use super::cell::{Cell, FREE_PARAMETERS, Members};
use super::simulations::Simulations;
use crate::map::GaussianMixture;
use crate::run::{Error, Monitor, Result, for_each};

const MOST_CELLS: usize = 1024;
/// Times that cells may be split in one refit, and the steps that follow each.
const MOST_GENERATIONS: usize = 12;
const STEPS: usize = 4;
/// A cell forgets a point whose log share is below this, until all points are dealt out anew.
const FORGOTTEN: f64 = -12.0;
/// A cell with this loss is of no use, and a greater one makes it no worse.
const TOTAL_LOSS: f64 = 3.0;
/// Points that are offered to all cells at a time.
const BLOCK: usize = 1024;

/// Cells that share the prior among them.
#[derive(Default)]
pub struct Partition(Vec<Cell>);

impl Partition {
    /// The density of (w, v).
    pub fn mixture(&self) -> GaussianMixture {
        GaussianMixture::new(self.0.iter().map(|cell| (cell.mass.ln(), cell.data_first())))
    }

    /// The law of v that puts runs where the model's curvature costs most.
    pub fn need(&self) -> Result<GaussianMixture> {
        let part = |cell: &Cell| {
            Ok(((cell.mass * cell.loss().clamp(f64::EPSILON, TOTAL_LOSS)).ln(), cell.extent()?))
        };
        Ok(GaussianMixture::new(self.0.iter().map(part).collect::<Result<Vec<_>>>()?))
    }

    /// Takes in all runs, and splits the cells whose curvature costs more than the `tolerance`
    /// allows and that have the points to pay for two.
    pub fn refit(
        &mut self,
        all: &Simulations,
        tolerance: f64,
        monitor: &dyn Monitor,
    ) -> Result<()> {
        let k = all.parameters;
        let least = if k <= FREE_PARAMETERS { 8 * (k + 1) } else { 24 * k } as f64;
        let numbers = (k + (k * (k + 3) / 2).min(4 * k)) as f64;
        let members = self.deal_anew(all, least / 3.0, monitor)?;
        self.fit(all, members)?;
        for _ in 0..MOST_GENERATIONS {
            let pays = |cell: &Cell| {
                cell.size > 2.0 * least && cell.loss() > tolerance.powi(2).max(numbers / cell.size)
            };
            if self.0.len() >= MOST_CELLS || !self.0.iter().any(pays) {
                break;
            }
            self.0.sort_by(|a, b| (b.mass * b.loss()).total_cmp(&(a.mass * a.loss())));
            let (mut room, mut members) = (MOST_CELLS - self.0.len(), Vec::new());
            for cell in take(&mut self.0) {
                if room > 0 && pays(&cell) {
                    members.extend(cell.split(all)?);
                    room -= 1;
                } else {
                    members.push(cell.members);
                }
            }
            self.fit(all, members)?;
            for _ in 0..STEPS {
                let members = self.deal(all, 0..all.len())?;
                self.fit(all, members)?;
                monitor.check()?;
            }
        }
        Ok(())
    }

    /// Makes a cell of each set of members that is large enough.
    fn fit(&mut self, all: &Simulations, members: Vec<Members>) -> Result<()> {
        let (is_whole, mut cells) = (members.len() == 1, Vec::new());
        cells.resize_with(members.len(), || None);
        for_each(cells.iter_mut().zip(members), |(cell, members)| {
            Cell::fit(all, members, is_whole).map(|fitted| *cell = fitted)
        })?;
        self.0 = cells.into_iter().flatten().collect();
        if self.0.is_empty() {
            return Err(Error::Failed("the forward model's values are too wild to fit".into()));
        }
        Ok(())
    }

    /// Offers every point to every cell that has the size `least`.
    fn deal_anew(
        &mut self,
        all: &Simulations,
        least: f64,
        monitor: &dyn Monitor,
    ) -> Result<Vec<Members>> {
        let whole = |places: Range<usize>| places.map(|at| (at, 1.0)).collect::<Members>();
        self.0.retain(|cell| cell.size >= least);
        if self.0.len() < 2 {
            return Ok(vec![whole(0..all.len())]);
        }
        let mut members = vec![Members::new(); self.0.len()];
        for first in (0..all.len()).step_by(BLOCK) {
            let places = first..all.len().min(first + BLOCK);
            self.0.iter_mut().for_each(|cell| cell.members = whole(places.clone()));
            members.iter_mut().zip(self.deal(all, places)?).for_each(|(own, new)| own.extend(new));
            monitor.check()?;
        }
        Ok(members)
    }

    /// Shares each point among the cells that it is a member of. All members lie within `places`.
    fn deal(&mut self, all: &Simulations, places: Range<usize>) -> Result<Vec<Members>> {
        for_each(&mut self.0, |cell| cell.bid(all))?;
        let mut members: Vec<Members> =
            self.0.iter_mut().map(|cell| take(&mut cell.members)).collect();
        let (mut peaks, mut totals) = (vec![f64::MIN; places.len()], vec![0.0; places.len()]);
        for &(at, bid) in members.iter().flatten() {
            peaks[at - places.start] = peaks[at - places.start].max(bid);
        }
        for own in &mut members {
            own.retain(|&(at, bid)| bid - peaks[at - places.start] > FORGOTTEN);
            for (at, share) in own {
                *share = (*share - peaks[*at - places.start]).exp();
                totals[*at - places.start] += *share;
            }
        }
        members.iter_mut().flatten().for_each(|(at, share)| *share /= totals[*at - places.start]);
        Ok(members)
    }
}
