//! The rounds of draw, evaluate and refit.

use super::archive::Archive;
use super::clusters::{moments, patch};
use super::descent::refit;
use super::{Blend, Component, Order};
use crate::approximate::{Mode, ModeSearch};
use crate::dirt::pool::Shares;
use crate::dirt::target::Target;
use crate::math::normal;
use crate::run::{Error, Monitor, Result, Stream};
use crate::tune;

const MAX_SEARCH: usize = 64_000;
const MOST_COMPONENTS: usize = 40;

pub struct Learner {
    pub fit: Blend,
    pub archive: Archive,
    search: ModeSearch,
    pub modes: Vec<Mode>,
}

impl Learner {
    pub fn start(target: &mut Target, stream: &mut Stream) -> Result<Self> {
        let dim = target.dim();
        let mut learner = Self { fit: Blend::new(dim, Vec::new()), archive: Archive::default(), search: ModeSearch::new(dim)?, modes: Vec::new() };
        let inside = |archive: &Archive| archive.log_likelihoods.iter().filter(|v| v.is_finite()).count();
        while inside(&learner.archive) < 30 && learner.archive.len() < MAX_SEARCH {
            learner.sample(Blend::prior(dim), learner.archive.len().max(tune("FIRST", 128.0) as usize), target, stream)?;
        }
        if inside(&learner.archive) == 0 {
            return Err(Error::Failed("zero".into()));
        }
        let known = learner.archive.log_targets(1.0);
        if tune("NOMODE", 0.0) == 0.0 {
        learner.search.explore(&mut |us, values| log_targets(target, us, values), (&learner.archive.us, &known), 1.0, stream)?;
        }
        learner.adopt_modes()?;
        if tune("DEBUG", 0.0) > 0.0 {
            eprintln!("  modes {:.1?} evals {}", learner.modes.iter().map(|m| m.log_mass).collect::<Vec<_>>(), target.tally().evaluations);
        }
        if learner.modes.is_empty() {
            learner.temper(target, stream)?;
        }
        Ok(learner)
    }

    fn adopt_modes(&mut self) -> Result<()> {
        for mode in self.search.modes() {
            if !self.modes.contains(&mode) {
                self.fit.components.push(Component::gaussian(&mode.centre, &mode.precision, mode.log_mass, Order::StiffLast)?);
                self.modes.push(mode);
            }
        }
        Ok(())
    }

    fn sample(&mut self, source: Blend, count: usize, target: &mut Target, stream: &mut Stream) -> Result<()> {
        let us = source.draw(count, stream)?;
        let values = target.log_likelihoods(&us)?;
        self.archive.add(source, &us, &values)
    }

    fn temper(&mut self, target: &mut Target, stream: &mut Stream) -> Result<()> {
        let dim = target.dim();
        let mut like: Option<Component> = None;
        for _ in 0..100 {
            let enough = (tune("TESS", 10.0) * dim as f64).max(40.0).min(self.archive.len() as f64 / 4.0);
            let ess = |beta: f64| 1.0 / self.archive.shares(&self.archive.log_targets(beta)).values.iter().map(|s| s * s).sum::<f64>();
            let mut beta = 1.0;
            while beta > 1e-300 && ess(beta) < enough { beta *= 0.8; }
            let shares = self.archive.shares(&self.archive.log_targets(beta));
            let Some(mut one) = moments(&self.archive.us, &shares.values, like.as_ref(), Order::StiffLast) else { break };
            one.log_weight = shares.log_mass;
            like = Some(one.clone());
            self.fit = Blend::new(dim, vec![one]);
            if tune("DEBUG", 0.0) > 0.0 { eprintln!("  temper beta {beta:.2e} evals {}", target.tally().evaluations); }
            if beta == 1.0 { break; }
            let source = self.fit.proposal(&[(0.3, 1.0 + 1.5 / (dim as f64).sqrt())], 0.0, 0.0);
            self.sample(source, (40 * dim).max(200), target, stream)?;
        }
        Ok(())
    }

    pub fn proposal(&self) -> Blend {
        let unit = 1.0 / (self.fit.dim as f64).sqrt();
        let wider = [(tune("W1", 0.1), 1.0 + tune("F1", 1.2) * unit), (tune("W2", 0.01), 1.0 + tune("F2", 4.0) * unit)];
        self.fit.proposal(&wider, tune("PRIOR", 0.005), tune("EVEN", 0.02))
    }

    pub fn improve(&mut self, wanted: f64, target: &mut Target, stream: &mut Stream, monitor: &dyn Monitor) -> Result<()> {
        let dim = target.dim();
        let unit = 1.0 / (dim as f64).sqrt();
        let mut history: Vec<(usize, f64, f64)> = Vec::new();
        for round in 0..100 {
            let start = self.archive.len();
            let count = (tune("ROUND", 250.0) as usize).max(tune("PERDIM", 15.0) as usize * dim).max((start as f64 * tune("GROW", 0.25)) as usize).max(50 * self.fit.components.len());
            let wider = [(tune("TW1", 0.4), 1.0 + tune("TF1", 1.0) * unit), (tune("TW2", 0.1), 1.0 + tune("TF2", 2.5) * unit)];
            let source = self.fit.proposal(if round < tune("PLAIN", 1.0) as usize { &[] } else { &wider }, 0.0, 0.3);
            self.sample(source.clone(), count, target, stream)?;
            let fresh = &self.archive.us[start * dim..];
            let coverage = source.log_densities(fresh)?;
            let goal = Shares::new(&self.archive.log_targets(1.0)[start..], &coverage);
            let own = Shares::new(&self.fit.log_densities(fresh)?, &coverage);
            let guarded = Shares::new(&self.proposal().log_densities(fresh)?, &coverage);
            let excess = (goal.values.iter().zip(&guarded.values).map(|(p, q)| p * p / q.max(1e-300)).sum::<f64>()
                - own.values.iter().zip(&guarded.values).map(|(p, q)| p * p / q.max(1e-300)).sum::<f64>()).max(2.0 * goal.hellinger(&own).powi(2));
            let hellinger = goal.hellinger(&own);
            let clock = std::time::Instant::now();
            let mut noise = refit(&mut self.fit, &self.archive, tune("PASSES", 4.0) as usize, monitor)?;
            if round > 0 && self.mend(wanted, monitor)? {
                noise = refit(&mut self.fit, &self.archive, 2, monitor)?;
            }
            let floor = self.fit.log_mass() - 14.0;
            self.fit.components.retain(|one| one.log_weight > floor);
            if tune("DEBUG", 0.0) > 0.0 {
                eprintln!("  round {round} evals {} H {hellinger:.3} excess {excess:.3} -> noise {noise:.3} K {} terms {} {:.2?}", target.tally().evaluations, self.fit.components.len(), self.fit.term_count(), clock.elapsed());
            }
            let size = self.archive.len();
            let worst = history.last().map_or(f64::INFINITY, |last| excess.max(tune("MEMORY", 0.3) * last.2));
            if size as f64 > tune("PAY", 1.5) * wanted * worst && size as f64 > (tune("INSURE", 0.1) * wanted).max((tune("PERTERMS", 8.0) * self.fit.term_count() as f64).min(0.3 * wanted)) {
                break;
            }
            let best = |rounds: &mut dyn Iterator<Item = &(usize, f64, f64)>| rounds.map(|r| r.1).fold(f64::INFINITY, f64::min);
            history.push((size, hellinger, excess));
            let earlier = best(&mut history.iter().filter(|r| r.0 * 3 <= size));
            if size as f64 > wanted && best(&mut history.iter()) > 0.85 * earlier || size as f64 > tune("CAP", 4e4) {
                break;
            }
        }
        Ok(())
    }

    /// Adds components where the fit is too low, while that pays.
    fn mend(&mut self, wanted: f64, monitor: &dyn Monitor) -> Result<bool> {
        let dim = self.fit.dim;
        if dim as f64 > tune("MENDDIM", 16.0) { return Ok(false); }
        let targets = self.archive.log_targets(1.0);
        let goal = self.archive.shares(&targets);
        let shortfalls = |learner: &Self| -> Result<Vec<f64>> {
            let guarded = learner.archive.shares(&learner.proposal().log_densities(&learner.archive.us)?);
            Ok(goal.values.iter().zip(&guarded.values).map(|(p, q)| (p - q).powi(2) / q.max(1e-300)).collect())
        };
        let mut changed = false;
        let mut tried = Vec::new();
        let mut now = shortfalls(self)?;
        for _ in 0..tune("PATCHES", 3.0) as usize {
            if self.fit.components.len() >= MOST_COMPONENTS { break; }
            let fitted = self.fit.log_densities(&self.archive.us)?;
            let low = (0..now.len()).filter(|&i| targets[i] > fitted[i] + tune("LOW", 0.4) && !tried.contains(&i));
            let total: f64 = low.clone().map(|i| now[i]).sum();
            let Some(seed) = low.max_by(|&a, &b| now[a].total_cmp(&now[b])) else { break };
            if total * wanted < tune("WORTH", 30.0) { break; }
            tried.push(seed);
            let Some(patch) = patch(&self.archive, &targets, &self.fit, &fitted, seed)? else { continue };
            let before = self.fit.clone();
            self.fit.components.push(patch);
            refit(&mut self.fit, &self.archive, 2, monitor)?;
            let then = shortfalls(self)?;
            let (a, b) = (now.iter().sum::<f64>(), then.iter().sum::<f64>());
            if tune("DEBUG", 0.0) > 0.0 { eprintln!("    patch {a:.4} -> {b:.4} (low {total:.4})"); }
            if a - b > tune("PATCHGAIN", 0.3) * total {
                (now, changed) = (then, true);
            } else {
                self.fit = before;
            }
        }
        Ok(changed)
    }
}

fn log_targets(target: &mut Target, us: &[f64], values: &mut [f64]) -> Result<()> {
    let points = us.chunks_exact(target.dim());
    for ((value, likelihood), u) in values.iter_mut().zip(target.log_likelihoods(us)?).zip(points) {
        *value = likelihood + normal::log_density(u);
    }
    Ok(())
}
