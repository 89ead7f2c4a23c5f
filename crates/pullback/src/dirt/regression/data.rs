//! The points that a mixture is fitted to, and the loss on them.

use super::Blend;
use super::archive::Archive;
use super::coverage::Coverage;
use crate::map::{WIDTH, polynomial::Scored};
use crate::math::column::Column;
use crate::run::Result;

pub type Values = Column<WIDTH>;

/// Points with less trust than this are left out.
const LEAST_TRUST: f64 = 1e-3;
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
    /// Each component's whitened variables.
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
    pub noise: f64,
    /// Σ t, the number of points that count.
    pub size: f64,
    /// k for negative and for positive residuals.
    bends: (f64, f64),
}

/// What one component makes of a block.
#[derive(Clone)]
pub struct View {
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

        let mut sizes: Vec<f64> = (kept.iter().filter(|&&i| targets[i] > fitted[i] - 1e3))
            .filter(|&&i| trusts[i] > 0.1)
            .map(|&i| (trusts[i] * (targets[i] - fitted[i])).abs())
            .collect();
        sizes.sort_unstable_by(f64::total_cmp);
        let cap = sizes.get(sizes.len() * 4 / 5).copied().unwrap_or(1.0);
        let squares: f64 = sizes.iter().map(|size| size.min(cap).powi(2)).sum();
        let noise = (1.5 * (squares / sizes.len().max(1) as f64).sqrt()).max(LEAST_NOISE);

        let coverage = Coverage::new(archive, &targets, &fitted, fit, aim, LEAST_NOISE);
        let is_cliff = |i: usize| targets[i] < fitted[i] - 1e6;

        let us: Vec<f64> =
            kept.iter().flat_map(|i| &archive.us[i * dim..][..dim]).copied().collect();
        let column = |group: &[usize], value: &dyn Fn(usize) -> f64| {
            Values::from_fn(|at| group.get(at).map_or(0.0, |&i| value(i)))
        };
        let mut blocks: Vec<Block> = (kept.chunks(WIDTH))
            .map(|group| Block {
                // So far below, it no longer matters how far.
                targets: column(group, &|i| {
                    targets[i].max(fitted[i] - 50.0 * noise.max(1.0) / trusts[i])
                }),
                trust: column(group, &|i| {
                    if is_cliff(i) { 0.0 } else { coverage.fade * trusts[i] }
                }),
                horizons: Values::from_fn(|at| {
                    group
                        .get(at)
                        .map_or(1.0, |&i| HORIZON * noise.max(1.0) / trusts[i])
                }),
                log_volumes: Values::from_fn(|at| {
                    group.get(at).map_or(-1e30, |&i| coverage.log_volumes[i])
                }),
                whitened: Vec::new(),
            })
            .collect();
        for component in &mut fit.components {
            let rs = component.whiten(&us)?;
            let (zs, log_heights) = component.inverse(&us)?;
            let is_placed = |&(at, &i): &(usize, &usize)| {
                let fall: f64 = zs[at * dim..][..dim].iter().map(|z| 0.5 * z * z).sum();
                let is_own = log_heights[at] - fall > fitted[i] - 2.0;
                is_own && trusts[i] > 0.2 && targets[i] > fitted[i] - 6.0
            };
            let placed = kept.iter().enumerate().filter(is_placed);
            let placed: Vec<f64> =
                placed.flat_map(|(at, _)| &rs[at * dim..][..dim]).copied().collect();
            component.bend.confine(&placed);
            for (block, rs) in blocks.iter_mut().zip(rs.chunks(WIDTH * dim)) {
                block.whitened.push((0..dim).map(|j| Values::gather(rs, dim, j)).collect());
            }
        }
        let low = noise.recip().clamp(1.0, 2.0);
        let size = kept.iter().map(|&i| trusts[i]).sum();
        Ok(Self { blocks, coverage, noise, size, bends: (low, 6.0) })
    }

    /// Fills in each component's view of a block.
    #[inline(always)]
    pub fn misfit(&self, block: &Block, fit: &Blend, views: &mut [View]) -> Misfit {
        let mut peak = Values::ZERO + f64::MIN;
        for ((component, view), rs) in fit.components.iter().zip(&mut *views).zip(&block.whitened) {
            let mut log_density = Values::ZERO + component.log_height();
            for (j, (conditional, &r)) in component.bend.0.iter().zip(rs).enumerate() {
                let Scored { z, log_slope, sensitivities } = conditional.score(&view.inputs, r);
                log_density += log_slope - z * z * 0.5;
                view.sensitivities[j] = sensitivities;
                view.inputs[j + 1] = conditional.input(r);
            }
            view.share = log_density.clamp(-1e30, 1e30);
            peak = Values::from_fn(|i| peak.0[i].max(view.share.0[i]));
        }
        let mut sum = Values::ZERO;
        for view in &mut *views {
            view.share = (view.share - peak).exp();
            sum += view.share;
        }
        for view in views {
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

impl View {
    pub fn for_each_component(fit: &Blend) -> Vec<Self> {
        let view = Self {
            inputs: vec![Values::ONE; fit.dim + 1],
            sensitivities: vec![[Values::ZERO; 4]; fit.dim],
            share: Values::ZERO,
        };
        vec![view; fit.components.len()]
    }
}

fn trusts(archive: &Archive, targets: &[f64], fitted: &[f64]) -> Vec<f64> {
    let typical = archive.shares(targets).log_mass - (archive.len() as f64).ln();
    let depth = |i: usize, value: f64| {
        (typical + archive.log_coverage[i] - value).max(0.0)
    };
    // While the proposals are poor, few points lie near the top, and trust must reach further down.
    let mut depths: Vec<f64> = (0..archive.len()).map(|i| depth(i, targets[i])).collect();
    depths.retain(|depth| *depth < 1e4);
    depths.sort_unstable_by(f64::total_cmp);
    let quantile = depths.get((depths.len() as f64 * 0.25) as usize);
    let reach = quantile.copied().unwrap_or(0.0).max(REACH);
    let trust =
        |i| 1.0 / (1.0 + (depth(i, targets[i].max(fitted[i] - 3.0)) / reach).powi(2));
    (0..archive.len()).map(trust).collect()
}
