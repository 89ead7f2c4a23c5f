//! Exact sampling through a map, by pCN on the pulled-back target.

use crate::map::{Map, Subset};
use crate::mcmc::{
    ChainOptions, CrankNicolsonProposal, MCMCResult, MHKernel, MultiChainMCMC, Start, Stopped,
};
use crate::model::{Model, OnError, Problem, SamplingProblem};
use crate::run::{Error, Monitor};
use crate::store::{Settings, Store};

/// The settings of [`run_irt_pcn`].
#[derive(Debug, Clone, PartialEq)]
pub struct PcnOptions {
    /// The time step. At 2, the default, proposals are independent and go to the model in large
    /// batches; below 2 they stay near the present point; above 2 they are antithetic.
    pub dt: f64,
    /// The start in reference coordinates: one row, or one for each chain. With k columns for a
    /// map of more variables, the chains sample a marginal. `None` is [`Start::ReferenceMean`].
    pub r0: Option<Vec<Vec<f64>>>,
    /// Whether that marginal is of the first or the last k variables.
    pub subset: Subset,
    /// The seed; `None` takes a fresh one, which the result records.
    pub seed: Option<u64>,
    /// The number of chains; 1 by default.
    pub chains: usize,
    /// What to do when the potential returns an error.
    pub on_error: OnError,
}

impl Default for PcnOptions {
    fn default() -> Self {
        let (subset, on_error) = (Subset::First, OnError::Raise);
        Self { dt: 2.0, r0: None, subset, seed: None, chains: 1, on_error }
    }
}

/// Takes `n` draws for each chain from exp(−`potential`), exactly, however rough `map` is.
///
/// It proposes r′ = (2 − dt) / (2 + dt) r + 2 √(2 dt) / (2 + dt) ξ in the map's reference
/// coordinates, and accepts with probability min(1, w(T r′) / w(T r)), where w is the target's
/// density over the map's (Cui and Dolgov 2022, Found. Comput. Math. 22).
///
/// A run of 2560 draws or more ends with one batch of far points, a twentieth as many and at most
/// 4096. It has not converged if they show a tail that it was unlikely to reach.
///
/// ```
/// use pullback::distribution::Gaussian;
/// use pullback::{PcnOptions, Silent, run_irt_pcn};
///
/// let potential = |x: &[f64]| x[0].powi(4);
/// let map = Gaussian::diagonal(&[0.0], &[0.8])?;
/// let options = PcnOptions { seed: Some(1), ..Default::default() };
/// let result = run_irt_pcn(&potential, &map, 10_000, &options, &Silent)?;
/// println!("{}", result.summary());
/// assert!(result.converged());
/// # Ok::<(), pullback::Error>(())
/// ```
pub fn run_irt_pcn(
    potential: &dyn Model,
    map: &dyn Map,
    n: usize,
    options: &PcnOptions,
    monitor: &dyn Monitor,
) -> Result<MCMCResult, Stopped> {
    run_chains(None, potential, map, n, options, monitor)
}

/// Like [`run_irt_pcn`], under a store, to which the draws stream and from which the same call resumes.
pub fn run_irt_pcn_stored(
    store: &Store,
    potential: &dyn Model,
    map: &dyn Map,
    n: usize,
    options: &PcnOptions,
    monitor: &dyn Monitor,
) -> Result<MCMCResult, Stopped> {
    run_chains(Some(store), potential, map, n, options, monitor)
}

fn run_chains(
    store: Option<&Store>,
    potential: &dyn Model,
    map: &dyn Map,
    n: usize,
    options: &PcnOptions,
    monitor: &dyn Monitor,
) -> Result<MCMCResult, Stopped> {
    let k = options.r0.as_ref().map_or(map.dim(), |rows| rows.first().map_or(0, Vec::len));
    if !(1..=map.dim()).contains(&k) {
        let reason = format!("must have from 1 to the map's {} coordinates, not {k}", map.dim());
        return Err(Error::invalid("r0", reason).into());
    }
    let marginal = (k < map.dim()).then(|| map.marginal(options.subset, k)).transpose()?;
    let problem = SamplingProblem::from_potential(potential, k)?;
    let problem = problem.pullback(marginal.as_deref().unwrap_or(map))?;
    run_pcn(store, &problem, map, n, options, monitor)
}

/// The chains, on a problem that has been pulled back through `map` or a marginal of it.
pub(super) fn run_pcn(
    store: Option<&Store>,
    problem: &Problem,
    map: &dyn Map,
    n: usize,
    options: &PcnOptions,
    monitor: &dyn Monitor,
) -> Result<MCMCResult, Stopped> {
    let kernel = MHKernel::new(CrankNicolsonProposal::from_dt(options.dt)?);
    let (seed, on_error) = (options.seed, options.on_error);
    let settings = ChainOptions { burn_in: Some(0), seed, on_error, ..ChainOptions::new(n) };
    let mut sampler =
        MultiChainMCMC::with_length_name("n", problem, &kernel, options.chains, settings)?;
    sampler.check_room(true)?;
    sampler.probes_after = Some((2.0 - options.dt) / (2.0 + options.dt));
    let start = options.r0.clone().map_or(Start::ReferenceMean, Start::AtReference);
    if let Some(store) = store {
        let settings =
            Settings::new("run_irt_pcn").with("n", n).with_fields(options).with_map("dirt", map)?;
        return MCMCResult::load(sampler.stream_as(
            store,
            settings,
            &start,
            map.warnings(),
            monitor,
        ));
    }
    let mut result = sampler.run(&start, monitor)?;
    // A marginal is no more trustworthy than the map it came from.
    result.add_map_warnings(map.warnings());
    Ok(result)
}

/// [`run_irt_pcn`] through the conditional of `map` given `y`. `potential` takes the other
/// variables alone, and `options.subset` says whether `y` holds the first or the last ones.
///
/// ```
/// use pullback::distribution::Gaussian;
/// use pullback::{PcnOptions, SampleEstimator, Silent, run_cirt_pcn};
///
/// // y = x + 0.3 e, and a rough map of (y, x).
/// let joint = Gaussian::from_covariance(&[0.0, 0.0], &[1.2, 1.0, 1.0, 1.0])?;
/// let potential = |x: &[f64]| 0.5 * x[0].powi(2) + 0.5 * ((1.0 - x[0]) / 0.3).powi(2);
/// let options = PcnOptions { seed: Some(1), ..Default::default() };
/// let result = run_cirt_pcn(&potential, &joint, &[1.0], 10_000, &options, &Silent)?;
/// assert!((result.mean()[0] - 1.0 / 1.09).abs() < 0.02);
/// # Ok::<(), pullback::Error>(())
/// ```
pub fn run_cirt_pcn(
    potential: &dyn Model,
    map: &dyn Map,
    y: &[f64],
    n: usize,
    options: &PcnOptions,
    monitor: &dyn Monitor,
) -> Result<MCMCResult, Stopped> {
    run_irt_pcn(potential, &*map.condition(y, options.subset)?, n, options, monitor)
}
