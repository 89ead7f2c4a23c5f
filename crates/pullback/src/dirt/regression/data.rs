//! The points that a mixture is fitted to, and the loss on them.

use super::Blend;
use super::archive::Archive;
use super::coverage::Coverage;
use crate::map::{WIDTH, polynomial::Scored};
use crate::math::column::Column;
use crate::run::{Result, for_each};

pub type Values = Column<WIDTH>;

/// Points with less trust than this are left out.
const LEAST_TRUST: f64 = 1e-3;
/// Below this log share, a component is taken to have no part in a point.
const OUT_OF_PLAY: f32 = -8.0;
/// No fit needs to be better than this, in log density.
const LEAST_NOISE: f64 = 0.04;
/// A residual of more than this many typical ones counts by its logarithm.
const HORIZON: f64 = 6.0;
/// The depth at which trust has fallen to a half.
const REACH: f64 = 6.0;

/// What a fit follows.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Aim {
    /// The log density, and the mass where that is too rough.
    Density,
    /// The mass alone.
    Mass,
}

/// A few points, by columns. Padding has no trust.
pub struct Block {
    targets: Values,
    trust: Values,
    /// A residual beyond this counts by its logarithm.
    horizons: Values,
    /// The log of the volume that each point stands for, in units of the loss.
    log_volumes: Values,
    /// Each component's whitened variables, unless it has no share in any of these points.
    whitened: Vec<Vec<Values>>,
}

/// A robust regression of the log target y on the log mixture density m.
///
/// A point that lies D below the typical log importance weight has the *trust* t = 1/(1 + (D/6)²):
/// tails count, though not as much as the bulk. Its residual e = t (y − m)/σ costs
/// k² (√(1 + (e/k)²) − 1). The bend k is gentler for e > 0, since a proposal that is too low
/// somewhere costs far more than one that is too high.
///
/// To that is added the [`Coverage`]. It takes over where the mixture cannot follow the target
/// closely, as at a step or a constraint.
pub struct Data {
    pub blocks: Vec<Block>,
    pub coverage: Coverage,
    /// σ, the typical size of t (y − m).
    noise: f64,
    /// Σ t, the number of points that count.
    pub size: f64,
    /// k for negative and for positive residuals.
    bends: (f64, f64),
}

/// What one component makes of a block.
#[derive(Clone)]
pub struct View {
    /// If not, the other fields are stale.
    pub is_in_play: bool,
    pub inputs: Vec<Values>,
    /// The derivatives of the component's log density, for each variable and role.
    pub sensitivities: Vec<[Values; 4]>,
    /// Its share of the mixture's density.
    pub share: Values,
}

/// How the loss on a block depends on m.
pub struct Misfit {
    pub loss: f64,
    /// The square root of the weight of each point in a least-squares step.
    pub root_weight: Values,
    /// The residual y − m, times `root_weight`.
    pub residual: Values,
}

impl Data {
    /// Weighs the archive's points for the present `fit`, and sets its ranges to cover them.
    pub fn new(archive: &Archive, fit: &mut Blend, aim: Aim) -> Result<Self> {
        let (dim, targets) = (fit.dim, archive.log_targets(1.0));
        let fitted = fit.log_densities(&archive.us)?;
        let trusts = trusts(archive, &targets, &fitted);
        let mut kept: Vec<usize> = (0..archive.len())
            .filter(|&i| trusts[i] > LEAST_TRUST && fitted[i] > targets[i] - 1e6)
            .collect();
        // A bound on time and memory. The latest draws are the best placed.
        let most = (5e7 / (dim * fit.components.len()) as f64).min(6e4) as usize;
        kept.drain(..kept.len().saturating_sub(most));

        let noise = noise(&kept, &trusts, &targets, &fitted);
        let coverage = Coverage::new(archive, &targets, &fitted, fit, aim, LEAST_NOISE);

        // Points are grouped by their main component, so that a block can do without most others.
        let mut log_shares = vec![Vec::new(); fit.components.len()];
        let us = archive.gather(&kept);
        for_each(fit.components.iter_mut().zip(&mut log_shares), |(component, log_shares)| {
            *log_shares = vec![f32::MIN; archive.len()];
            for (&i, log_density) in kept.iter().zip(component.log_densities(&us)?) {
                log_shares[i] = (log_density - fitted[i]) as f32;
            }
            let is_placed = |&i: &usize| {
                log_shares[i] > -2.0 && trusts[i] > 0.2 && targets[i] > fitted[i] - 6.0
            };
            let placed: Vec<usize> = kept.iter().copied().filter(is_placed).collect();
            let rs = component.whiten(&archive.gather(&placed))?;
            component.bend.confine(&rs);
            Ok(())
        })?;
        let main = |i: usize| {
            (0..log_shares.len()).max_by(|&a, &b| log_shares[a][i].total_cmp(&log_shares[b][i]))
        };
        kept.sort_by_cached_key(|&i| main(i));

        let block = |group: &[usize]| -> Result<Block> {
            let column = |padding: f64, value: &dyn Fn(usize) -> f64| {
                Values::from_fn(|at| group.get(at).map_or(padding, |&i| value(i)))
            };
            let (us, mut whitened) = (archive.gather(group), vec![Vec::new(); log_shares.len()]);
            for (k, component) in fit.components.iter().enumerate() {
                if group.iter().any(|&i| log_shares[k][i] > OUT_OF_PLAY)
                    || main(group[0]) == Some(k)
                {
                    let rs = component.whiten(&us)?;
                    whitened[k] = (0..dim).map(|j| Values::gather(&rs, dim, j)).collect();
                }
            }
            let horizon = |i: usize| HORIZON * noise.max(1.0) / trusts[i];
            // A cliff says where the mass ends, but nothing of the slope that leads to it.
            let is_cliff = |i: usize| targets[i] < fitted[i] - 1e6;
            Ok(Block {
                targets: column(0.0, &|i| targets[i].max(fitted[i] - 8.0 * horizon(i))),
                trust: column(0.0, &|i| if is_cliff(i) { 0.0 } else { coverage.fade * trusts[i] }),
                horizons: column(1.0, &horizon),
                log_volumes: column(-1e30, &|i| coverage.log_volumes[i]),
                whitened,
            })
        };
        let blocks = kept.chunks(WIDTH).map(block).collect::<Result<_>>()?;
        let size = kept.iter().map(|&i| trusts[i]).sum();
        Ok(Self { blocks, coverage, noise, size, bends: (noise.recip().clamp(1.0, 2.0), 6.0) })
    }

    /// Fills in each component's view of a block.
    #[inline(always)]
    pub fn misfit(&self, block: &Block, fit: &Blend, views: &mut [View]) -> Misfit {
        let mut peak = Values::ZERO + f64::MIN;
        for ((component, view), rs) in fit.components.iter().zip(&mut *views).zip(&block.whitened) {
            view.is_in_play = !rs.is_empty();
            if !view.is_in_play {
                continue;
            }
            let mut log_density = Values::ZERO + component.log_height();
            for (j, (conditional, &r)) in component.bend.0.iter().zip(rs).enumerate() {
                let Scored { z, log_slope, sensitivities, .. } = conditional.score(&view.inputs, r);
                log_density += log_slope - z * z * 0.5;
                view.sensitivities[j] = sensitivities;
                view.inputs[j + 1] = conditional.input(r);
            }
            view.share = log_density.clamp(-1e30, 1e30);
            peak = Values::from_fn(|i| peak.0[i].max(view.share.0[i]));
        }
        let mut sum = Values::ZERO;
        for view in views.iter_mut().filter(|view| view.is_in_play) {
            view.share = (view.share - peak).exp();
            sum += view.share;
        }
        for view in views.iter_mut().filter(|view| view.is_in_play) {
            view.share = view.share / sum;
        }
        let scale = block.trust / self.noise;
        let fitted = peak + sum.ln();
        // Far out, m and its derivatives grow exponentially, and one point would outweigh the rest.
        let (gap, damping) = ((block.targets - fitted) / block.horizons).asinh();
        let gap = gap * block.horizons;
        let error = gap * scale;
        let bend = error.map(|error| if error < 0.0 { self.bends.0 } else { self.bends.1 });
        let excess = ((error / bend) * (error / bend) + 1.0).map(f64::sqrt);

        let [loss, pull, curvature] =
            self.coverage.at(block.log_volumes, block.targets, fitted, gap, damping);
        let root_weight = (scale * scale / (excess * damping * damping) + curvature).map(f64::sqrt);
        Misfit {
            loss: (bend * bend * (excess - 1.0) + loss).sum(),
            root_weight,
            residual: (error * scale / (excess * damping) + pull) / root_weight,
        }
    }
}

impl Block {
    pub fn has_in_play(&self, component: usize) -> bool {
        !self.whitened[component].is_empty()
    }
}

impl View {
    pub fn for_each_component(fit: &Blend) -> Vec<Self> {
        let view = Self {
            is_in_play: false,
            inputs: vec![Values::ONE; fit.dim + 1],
            sensitivities: vec![[Values::ZERO; 4]; fit.dim],
            share: Values::ZERO,
        };
        vec![view; fit.components.len()]
    }
}

fn trusts(archive: &Archive, targets: &[f64], fitted: &[f64]) -> Vec<f64> {
    let typical = archive.shares(targets).log_mass - (archive.len() as f64).ln();
    let depth = |i: usize, value: f64| (typical + archive.log_coverage[i] - value).max(0.0);
    // While the proposals are poor, few points lie near the top, and trust must reach further down.
    let mut depths: Vec<f64> = (0..archive.len()).map(|i| depth(i, targets[i])).collect();
    depths.retain(|depth| *depth < 1e4);
    depths.sort_unstable_by(f64::total_cmp);
    let quantile = depths.get((depths.len() as f64 * 0.25) as usize);
    let reach = quantile.copied().unwrap_or(0.0).max(REACH);
    let trust = |i| 1.0 / (1.0 + (depth(i, targets[i].max(fitted[i] - 3.0)) / reach).powi(2));
    (0..archive.len()).map(trust).collect()
}

/// σ: a root mean square that no few points can dominate.
fn noise(kept: &[usize], trusts: &[f64], targets: &[f64], fitted: &[f64]) -> f64 {
    let usable = kept.iter().filter(|&&i| trusts[i] > 0.1 && targets[i] > fitted[i] - 1e3);
    let mut sizes: Vec<f64> =
        usable.map(|&i| (trusts[i] * (targets[i] - fitted[i])).abs()).collect();
    sizes.sort_unstable_by(f64::total_cmp);
    let cap = sizes.get(sizes.len() * 4 / 5).copied().unwrap_or(1.0);
    let squares: f64 = sizes.iter().map(|size| size.min(cap).powi(2)).sum();
    (1.5 * (squares / sizes.len().max(1) as f64).sqrt()).max(LEAST_NOISE)
}
