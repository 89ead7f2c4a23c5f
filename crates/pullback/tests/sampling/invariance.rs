//! One harness for every kernel: chains that begin at exact draws must end at exact draws.

use std::sync::Arc;

use pullback::distribution::{Gaussian, Law, Prior};
use pullback::field::{Eigenpairs, Truncation};
use pullback::mcmc::{
    AMProposal, ChainOptions, CoarseModel, CrankNicolsonProposal, CustomKernel, DAKernel,
    DILIKernel, DRKernel, Features, GMHKernel, GibbsKernel, HMCKernel, HeavyTailedProposal,
    IndependenceProposal, InfMALAProposal, InverseGammaProposal, Kernel, MALAProposal, MHKernel,
    MHProposal, MixtureProposal, MultiChainMCMC, NUTSKernel, ParallelTempering, Proposal,
    SMMALAKernel, Start, TransitionKernel,
};
use pullback::model::Problem;
use pullback::run::{Stream, fill_normal};
use pullback::{InferenceProblem, MCMCResult, Map, Result, SamplingProblem, Silent, WithGradient};
use rand::RngExt;

use crate::{seeded, walk};

const DIM: usize = 3;
const CHAINS: usize = 10_000;
const STEPS: usize = 6;
/// Hot states begin where the cold one does, and take these steps to reach their own laws.
const TEMPERED_STEPS: usize = 30;
/// If all kernels are right, one of this file's 3000 z-scores passes this with probability 0.002.
const Z_LIMIT: f64 = 5.0;

/// x₀ = z₀, x₁ = z₁ / z₀ᵖ and x₂ = z₂ + z₀, where z has a law that can be mapped to N(0, I).
struct Exact {
    law: Box<dyn Map>,
    power: i32,
    prior: Box<dyn Map>,
    /// A poor approximation, whose support is everything.
    rough: Gaussian,
}

impl Exact {
    fn off_centre_and_correlated() -> Self {
        let covariance = [1.0, 0.6, -0.2, 0.6, 0.8, 0.0, -0.2, 0.0, 0.5];
        let wider = [2.0, 0.3, 0.5, 0.3, 1.5, 0.0, 0.5, 0.0, 2.0];
        Self {
            law: Box::new(Gaussian::from_covariance(&[5.0, -3.0, 1.0], &covariance).unwrap()),
            power: 0,
            prior: Box::new(Gaussian::from_covariance(&[4.5, -2.5, 5.5], &wider).unwrap()),
            rough: Gaussian::diagonal(&[5.3, -3.0, 5.8], &[1.2, 0.9, 1.2]).unwrap(),
        }
    }

    fn bounded_and_curved() -> Self {
        let product = |laws: [_; DIM]| Box::new(Prior::new(laws.map(Result::unwrap)).unwrap());
        Self {
            law: product([
                Law::log_uniform(1.0, 4.0),
                Law::exponential(0.5),
                Law::normal(0.0, 0.7),
            ]),
            power: 1,
            prior: product([Law::uniform(1.0, 4.0), Law::exponential(0.6), Law::normal(2.0, 1.5)]),
            rough: Gaussian::diagonal(&[2.2, 1.2, 2.0], &[1.0, 1.4, 1.2]).unwrap(),
        }
    }

    fn draws(&self) -> Vec<Vec<f64>> {
        let bend = |z: &[f64]| vec![z[0], z[1] / z[0].powi(self.power), z[2] + z[0]];
        self.law.random(CHAINS, 7).unwrap().chunks(DIM).map(bend).collect()
    }

    fn straighten(&self, x: &[f64]) -> [f64; DIM] {
        [x[0], x[1] * x[0].powi(self.power), x[2] - x[0]]
    }

    fn log_density(&self, x: &[f64], gradient: &mut [f64]) -> f64 {
        let (value, [a, b, c]) = value_and_gradient(&*self.law, &self.straighten(x));
        let (power, stretch) = (f64::from(self.power), x[0].powi(self.power));
        gradient.copy_from_slice(&[a - c + power * (b * x[1] + 1.0 / x[0]), b * stretch, c]);
        value + stretch.abs().ln()
    }

    fn log_likelihood(&self, x: &[f64], gradient: &mut [f64]) -> f64 {
        let (log_prior, slopes) = value_and_gradient(&*self.prior, x);
        assert!(log_prior.is_finite(), "the likelihood was given {x:?}");
        let value = self.log_density(x, gradient);
        gradient.iter_mut().zip(slopes).for_each(|(total, slope)| *total -= slope);
        value - log_prior
    }

    /// Gives `check` this posterior in every way that it can be posed.
    fn for_each_form(&self, mut check: impl FnMut(&str, &Problem)) {
        let log_density = WithGradient(|x: &[f64], to: &mut [f64]| self.log_density(x, to));
        let log_likelihood = WithGradient(|x: &[f64], to: &mut [f64]| self.log_likelihood(x, to));
        let plain = SamplingProblem::new(&log_density, DIM).unwrap();
        let inference = InferenceProblem::new(&log_likelihood, &*self.prior);
        check("a density", &plain);
        check("a likelihood", &inference);
        check("a likelihood through its prior", &inference.pullback(&*self.prior).unwrap());
        check("a likelihood through a map", &inference.pullback(&self.rough).unwrap());
        check("a density through a map", &plain.pullback(&self.rough).unwrap());
    }

    fn run(&self, problem: &Problem, kernel: &Kernel, steps: usize) -> Result<MCMCResult> {
        let options = ChainOptions { burn_in: Some(0), thin: steps, ..seeded(1) };
        let sampler = MultiChainMCMC::new(problem, kernel, CHAINS, options)?;
        Ok(sampler.run(&Start::At(self.draws()), &Silent)?)
    }

    /// The largest z-score among the first and second moments of the end points, once they have
    /// been mapped to N(0, I).
    fn worst_z(&self, result: &MCMCResult) -> f64 {
        let ends = || result.xs().chunks(DIM);
        for at in 0..DIM {
            let moved =
                ends().zip(self.draws()).filter(|(end, start)| end[at] != start[at]).count();
            assert!(moved > CHAINS / 3, "only {moved} chains moved in {:?}", result.report());
        }
        let straight: Vec<f64> = ends().flat_map(|x| self.straighten(x)).collect();
        let white = self.law.eval_rt(&straight).unwrap().points;
        let z = |statistic: &dyn Fn(&[f64]) -> f64| {
            white.chunks(DIM).map(statistic).sum::<f64>().abs() / (CHAINS as f64).sqrt()
        };
        let mut scores = Vec::new();
        for i in 0..DIM {
            scores.extend([z(&|r| r[i]), z(&|r| (r[i] * r[i] - 1.0) / 2f64.sqrt())]);
            scores.extend((0..i).map(|j| z(&|r| r[i] * r[j])));
        }
        scores.into_iter().max_by(f64::total_cmp).unwrap()
    }
}

fn value_and_gradient(law: &dyn Map, x: &[f64]) -> (f64, [f64; DIM]) {
    let (mut value, mut gradient) = ([0.0], [0.0; DIM]);
    law.log_densities(x, &mut value).unwrap();
    law.add_log_density_gradients(x, &mut gradient).unwrap();
    (value[0], gradient)
}

/// What the kernels of a test may know of the coordinates that they move.
struct Block {
    /// A rough law for them, which is neither centred nor diagonal.
    guess: Arc<Gaussian>,
    /// Whether there is a prior or a map for pCN to move about.
    has_base: bool,
}

impl Block {
    fn new(exact: &Exact, problem: &Problem, coordinates: &[usize]) -> Self {
        let (dim, is_white) = (coordinates.len(), problem.map().is_some());
        let mean =
            coordinates.iter().map(|&at| if is_white { 0.1 } else { exact.rough.mean()[at] });
        let covariance: Vec<_> =
            (0..dim * dim).map(|at| if at % (dim + 1) == 0 { 1.1 } else { 0.2 }).collect();
        let guess = Gaussian::from_covariance(&mean.collect::<Vec<_>>(), &covariance).unwrap();
        Self { guess: Arc::new(guess), has_base: problem.has_proper_base() }
    }

    fn pcn(&self, dt: f64) -> Arc<dyn Proposal> {
        let proposal = CrankNicolsonProposal::from_dt(dt).unwrap();
        Arc::new(if self.has_base { proposal } else { proposal.about(self.guess.clone()) })
    }

    fn proposals(&self) -> Vec<Arc<dyn Proposal>> {
        let guess = || self.guess.clone();
        let walk = Arc::new(MHProposal::new(0.6).unwrap());
        let langevin = Arc::new(MALAProposal::new(0.3).unwrap());
        let mixture =
            MixtureProposal::new(vec![walk.clone(), langevin.clone(), self.pcn(0.5)], None);
        vec![
            walk,
            langevin,
            self.pcn(0.3),
            self.pcn(2.0),
            self.pcn(3.0),
            Arc::new(mixture.unwrap()),
            Arc::new(MHProposal::new(0.5).unwrap().with_covariance(guess())),
            Arc::new(AMProposal::new().with_scale(0.5).unwrap().with_initial_covariance(guess())),
            Arc::new(MALAProposal::new(0.2).unwrap().with_covariance(guess())),
            Arc::new(CrankNicolsonProposal::from_beta(0.7).unwrap().about(guess())),
            Arc::new(IndependenceProposal::new(guess())),
            Arc::new(Drifting { corrected: true }),
            Arc::new(HeavyTailedProposal::new(guess(), 0.5).unwrap()),
        ]
    }

    /// One of each kind that is not made of other kernels.
    fn simple_kernels(&self) -> Vec<Kernel> {
        let langevin = || Arc::new(MALAProposal::new(0.6).unwrap());
        let stages: Vec<Arc<dyn Proposal>> =
            vec![Arc::new(MHProposal::new(2.0).unwrap()), langevin(), self.pcn(0.2)];
        vec![
            MHKernel::shared(self.pcn(2.0)).into(),
            MHKernel::shared(langevin()).into(),
            DRKernel::new(stages).unwrap().into(),
            GMHKernel::new(Arc::new(Drifting { corrected: true }), 3, 3).unwrap().into(),
            HMCKernel::new(3).unwrap().into(),
            NUTSKernel::new().with_max_depth(4).unwrap().with_step_size(0.45).unwrap().into(),
        ]
    }
}

/// x′ = x + 0.2 + 0.7 ξ, with or without the density that makes it right.
#[derive(Debug)]
struct Drifting {
    corrected: bool,
}

impl Proposal for Drifting {
    fn propose(&self, _: &[f64], from: &[f64], to: &mut [f64], stream: &mut Stream) -> Result<()> {
        fill_normal(stream, to);
        to.iter_mut().zip(from).for_each(|(y, x)| *y = x + 0.2 + 0.7 * *y);
        Ok(())
    }

    fn log_density(&self, _: &[f64], from: &[f64], to: &[f64]) -> Result<f64> {
        let squares = from.iter().zip(to).map(|(x, y)| ((y - x - 0.2) / 0.7).powi(2));
        Ok(if self.corrected { -0.5 * squares.sum::<f64>() } else { 0.0 })
    }

    fn features(&self) -> Features {
        Features { has_density: true, ..Default::default() }
    }
}

/// A Metropolis step that is tried again after a rejection. That is right only with one try.
fn retrying(tries: usize) -> Kernel {
    let kernel = CustomKernel::new(move |site, log_density, rng| {
        let x = site.position();
        for _ in 0..tries {
            let y: Vec<f64> = x.iter().map(|x| x + rng.random_range(-1.5..1.5)).collect();
            if rng.random::<f64>().ln() < log_density(&y)? - log_density(x)? {
                return Ok(y);
            }
        }
        Ok(x.to_vec())
    });
    kernel.into()
}

fn sweep(blocks: Vec<(&[usize], Kernel)>) -> Kernel {
    let blocks = blocks.into_iter().map(|(coordinates, kernel)| (coordinates.to_vec(), kernel));
    GibbsKernel::new(blocks.collect()).unwrap().into()
}

fn tempered(kernel: Kernel, problem: &Problem) -> Kernel {
    let hottest = if problem.has_proper_base() { 0.0 } else { 0.4 };
    ParallelTempering::with_betas(kernel, vec![hottest, 0.6, 1.0]).unwrap().into()
}

/// Tries `kernels` on both targets, which take turns at the five forms.
fn check(steps: usize, kernels: impl Fn(&Exact, &Problem) -> Vec<Kernel>) {
    let mut is_due = false;
    for exact in [Exact::off_centre_and_correlated(), Exact::bounded_and_curved()] {
        exact.for_each_form(|form, problem| {
            is_due = !is_due;
            for kernel in kernels(&exact, problem).into_iter().filter(|_| is_due) {
                // Such a kernel would be given the next form in place of this one.
                if kernel.uses_reference() && problem.map().is_none() {
                    continue;
                }
                let z = exact.worst_z(&exact.run(problem, &kernel, steps).unwrap());
                assert!(z < Z_LIMIT, "z = {z} on {form} with power {}: {kernel:?}", exact.power);
            }
        });
    }
}

fn check_every_proposal(kernel: impl Fn(Arc<dyn Proposal>) -> Kernel) {
    check(STEPS, |exact, problem| {
        Block::new(exact, problem, &[0, 1, 2]).proposals().into_iter().map(&kernel).collect()
    });
}

#[test]
fn every_proposal_in_metropolis_hastings() {
    check_every_proposal(|proposal| MHKernel::shared(proposal).into());
}

#[test]
fn every_proposal_in_delayed_rejection() {
    check_every_proposal(|proposal| DRKernel::shrinking(proposal, 4, 0.7).unwrap().into());
}

#[test]
fn every_proposal_in_generalised_metropolis_hastings() {
    check_every_proposal(|proposal| GMHKernel::new(proposal, 3, 2).unwrap().into());
}

#[test]
fn every_kernel_alone() {
    check(STEPS, |exact, problem| {
        [Block::new(exact, problem, &[0, 1, 2]).simple_kernels(), vec![retrying(1)]].concat()
    });
}

/// Each simple kernel on two coordinates out of order, and then on one in a sweep of its own.
fn sweeps(exact: &Exact, problem: &Problem) -> Vec<Kernel> {
    let [pair, last] = [&[2, 0][..], &[1]].map(|coordinates| {
        [Block::new(exact, problem, coordinates).simple_kernels(), vec![retrying(1)]].concat()
    });
    let nest = |(pair, last)| {
        let inner = sweep(vec![(&[1], last), (&[0], walk(0.5).into())]);
        sweep(vec![(&[2, 0], pair), (&[0, 1], inner)])
    };
    pair.into_iter().zip(last).map(nest).collect()
}

#[test]
fn every_kernel_in_gibbs_sweeps() {
    check(STEPS, sweeps);
}

#[test]
fn the_inverse_gamma_step_where_it_is_not_conjugate() {
    check(STEPS, |exact, problem| {
        let residuals = Arc::new(|x: &[f64]| vec![x[2], 0.5 * x[2] + 1.0]);
        let proposal = Arc::new(InverseGammaProposal::new(4.0, 4.0, residuals).unwrap());
        let rest = MHKernel::shared(Block::new(exact, problem, &[1, 2]).proposals().remove(1));
        let kernels: [Kernel; 3] = [
            MHKernel::shared(proposal.clone()).into(),
            DRKernel::shrinking(proposal.clone(), 2, 0.5).unwrap().into(),
            GMHKernel::new(proposal, 3, 3).unwrap().into(),
        ];
        let kernels = kernels.into_iter().filter(|_| problem.map().is_none());
        kernels.map(|own| sweep(vec![(&[0], own), (&[1, 2], rest.clone().into())])).collect()
    });
}

#[test]
fn every_kernel_under_tempering() {
    check(TEMPERED_STEPS, |exact, problem| {
        let mut kernels = Block::new(exact, problem, &[0, 1, 2]).simple_kernels();
        kernels.extend([retrying(1), sweeps(exact, problem).remove(1)]);
        // On a pullback, those that need one will do.
        kernels.retain(|kernel| problem.map().is_none() || kernel.uses_reference());
        kernels.into_iter().map(|kernel| tempered(kernel, problem)).collect()
    });
}

/// The subspaces are arbitrary, so the likelihood depends on their complements too.
#[test]
fn function_space_kernels_alone_and_nested() {
    let dili = |values: &[f64], vectors: &[f64]| {
        let subspace = Eigenpairs::new(vectors.len() / values.len(), values, vectors).unwrap();
        Kernel::from(DILIKernel::fixed(subspace).unwrap().with_step_size(0.7).unwrap())
    };
    let langevin = Arc::new(InfMALAProposal::new(0.5).unwrap());
    let informed = dili(&[3.0, -0.3], &[0.6, 0.0, 0.8, -0.64, 0.6, 0.48]);
    let alone = Kernel::from(MHKernel::shared(langevin.clone()));
    let kernels = vec![
        alone.clone(),
        DRKernel::shrinking(langevin.clone(), 3, 0.7).unwrap().into(),
        GMHKernel::new(langevin, 3, 2).unwrap().into(),
        informed.clone(),
        DILIKernel::new().with_step_size(0.4).unwrap().without_momentum().into(),
        sweep(vec![(&[2, 0], dili(&[2.0], &[0.6, -0.8])), (&[1], alone)]),
    ];
    check(STEPS, |_, _| kernels.clone());
    check(TEMPERED_STEPS, |exact, problem| {
        Vec::from_iter((exact.power == 0).then(|| tempered(informed.clone(), problem)))
    });
}

/// One direction is kept of up to three, so the metric jumps, and the likelihood depends on the rest.
#[test]
fn the_manifold_kernel_alone_and_nested() {
    let kernel = SMMALAKernel::truncated(Truncation { threshold: 0.3, max_rank: 1 }).unwrap();
    let kernel = Kernel::from(kernel.with_step_size(0.7).unwrap());
    let swept = sweep(vec![(&[2, 0], kernel.clone()), (&[1], kernel.clone())]);
    check(STEPS, |_, _| vec![kernel.clone(), swept.clone()]);
}

/// The coarse levels are off centre, and the first sees only two of the coordinates.
#[test]
fn delayed_acceptance_on_three_levels() {
    let bowl = |exact: &Exact, shift: f64| {
        let centre = exact.rough.mean().to_vec();
        move |x: &[f64]| {
            -0.2 * x.iter().zip(&centre).map(|(x, m)| (x - m - shift).powi(2)).sum::<f64>()
        }
    };
    check(8, |exact, problem| {
        let coarse = [(2, 0.5), (3, -0.3)].map(|(dim, shift)| CoarseModel {
            dim: Some(dim),
            ..CoarseModel::new(bowl(exact, shift))
        });
        let mut kernels = Block::new(exact, problem, &[0, 1, 2]).simple_kernels();
        kernels.retain(Kernel::is_reversible);
        let settings = [([1, 1], None), ([2, 1], Some(3)), ([1, 2], None)].into_iter().cycle();
        let delayed = |(kernel, (lengths, every)): (Kernel, ([usize; 2], _))| {
            let kernel = DAKernel::new(kernel, coarse.to_vec()).unwrap();
            kernel.with_subchains(&lengths).unwrap().with_direct_steps(every).unwrap().into()
        };
        [walk(0.6).into()].into_iter().chain(kernels).take(5).zip(settings).map(delayed).collect()
    });
}

#[test]
fn the_harness_catches_wrong_kernels_alone_and_nested() {
    for exact in [Exact::off_centre_and_correlated(), Exact::bounded_and_curved()] {
        exact.for_each_form(|form, problem| {
            if form != "a likelihood" {
                return;
            }
            for wrong in [MHKernel::new(Drifting { corrected: false }).into(), retrying(10)] {
                let swept = sweep(vec![(&[2, 0], wrong.clone()), (&[1], wrong.clone())]);
                for kernel in [wrong.clone(), swept, tempered(wrong, problem)] {
                    let z = exact.worst_z(&exact.run(problem, &kernel, TEMPERED_STEPS).unwrap());
                    assert!(z > Z_LIMIT, "z = {z} on {form}: {kernel:?}");
                }
            }
        });
    }
}

/// A wrong gradient leaves a kernel exact, so the harness cannot see it; the energy error can.
#[test]
fn short_leapfrog_steps_keep_the_energy_in_every_form_and_nesting() {
    let hmc = || Kernel::from(HMCKernel::new(4).unwrap().with_step_size(0.01).unwrap());
    for exact in [Exact::off_centre_and_correlated(), Exact::bounded_and_curved()] {
        exact.for_each_form(|form, problem| {
            if exact.power == 1 && form != "a likelihood through its prior" {
                return;
            }
            let swept = sweep(vec![(&[2, 0], hmc()), (&[1], hmc())]);
            for kernel in [hmc(), swept.clone(), tempered(swept, problem)] {
                for part in &exact.run(problem, &kernel, 1).unwrap().report().parts {
                    assert!(part.acceptance_rate > 0.9999, "{part:?} on {form}");
                }
            }
        });
    }
}
