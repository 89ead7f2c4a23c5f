"""Long runs of proposals and kernels against exact answers, on inputs where samplers go wrong."""

import numpy as np
import pytest
from chains import (
    KERNELS,
    Z_LIMIT,
    assert_mean,
    assert_moments,
    barker,
    box,
    normal_problem,
    run,
    sampler,
    standard_normal,
    walk,
)
from scipy import integrate, stats

import pullback as pb

WIDE = pb.Gaussian([0.5, 0.5])
every_kernel = pytest.mark.parametrize("kernel", KERNELS.values(), ids=KERNELS)


def posterior(log_density, prior):
    """The target exp(log_density), posed as a likelihood for `prior`."""
    return pb.InferenceProblem(
        lambda xs: log_density(xs) + prior.eval_potential(xs), prior, vectorized=True
    )


def rates(result):
    return np.array([part.acceptance_rate for part in result.kernels])


@every_kernel
def test_nan_outside_the_support_is_rejected_and_reported(kernel):
    def log_density(xs):
        with np.errstate(invalid="ignore"):
            return (np.log(xs) + np.log(1 - xs)).sum(axis=1)

    with pytest.warns(pb.PullbackWarning, match="gave NaN .* first at"):
        result = run(posterior(log_density, WIDE), kernel, 2000, [0.5, 0.5], burn_in=300)
    assert np.all((result.xs > 0) & (result.xs < 1))
    assert_moments(result, 0.5, 0.05)


@every_kernel
def test_a_flat_density_is_explored(kernel):
    prior = pb.Prior([pb.Uniform(0, 1)] * 2)
    flat = pb.InferenceProblem(lambda xs: 0 * xs[:, 0], prior, np.zeros_like, vectorized=True)
    assert_moments(run(flat, kernel, 4000), 0.5, 1 / 12)


@pytest.mark.parametrize("outside", [np.nan, -np.inf])
@pytest.mark.parametrize(
    "kernel", [pb.DRKernel(pb.MHProposal(64.0), stages=3), pb.GMHKernel(pb.MHProposal(16.0), 5)]
)
@pytest.mark.filterwarnings("ignore:the model gave NaN")
def test_no_path_leads_through_points_of_zero_density(kernel, outside):
    problem = pb.SamplingProblem(lambda x: np.log(x[0]) - x[0] if x[0] > 0 else outside, 1)
    assert_moments(run(problem, kernel, 3000, [1.0]), 2, 2)


@pytest.mark.parametrize("adapt_steps", [None, 100])
def test_adaptive_metropolis_does_not_care_where_the_target_lies(adapt_steps):
    def at(centre):
        problem = pb.SamplingProblem(lambda xs: standard_normal(xs - centre), 2, vectorized=True)
        return run(problem, pb.MHKernel(pb.AMProposal(adapt_steps=adapt_steps)), x0=[centre] * 2)

    near, far = at(0.0), at(1000.0)
    assert 0.3 < far.acceptance_rate < 0.4
    assert_moments(far, 1000, 1)
    np.testing.assert_allclose(far.draws[:, :100] - 1000, near.draws[:, :100], atol=1e-6)


@pytest.mark.parametrize("pooled", [False, True])
def test_adaptive_metropolis_learns_a_ridge(pooled):
    exact = pb.Gaussian([5, -3, 0], [[100, 0.0999, 0], [0.0999, 1e-4, 0], [0, 0, 1]])
    problem = pb.SamplingProblem(lambda xs: -exact.eval_potential(xs), 3, vectorized=True)
    result = run(problem, pb.MHKernel(pb.AMProposal(pooled=pooled)), burn_in=3000)
    assert_moments(result, exact.mean, exact.covariance.diagonal())
    # The best walk in three dimensions has an autocorrelation time of 10.
    assert result.iacts.max() < 15
    assert (len(set(result.kernels[0].step_sizes)) == 1) == pooled


@pytest.mark.parametrize("adapt_steps", [None, 2, 100])
def test_adaptive_metropolis_adapts_wherever_it_is_nested(adapt_steps):
    tiny = pb.AMProposal(1e-6, adapt_steps=adapt_steps)
    kernels = [
        pb.MHKernel(pb.MixtureProposal([tiny, tiny])),
        pb.DRKernel(tiny),
        pb.GibbsKernel([([0], pb.MHKernel(tiny)), ([1], pb.MHKernel(tiny))]),
        pb.ParallelTempering(pb.MHKernel(tiny), betas=[0.3, 1]),
    ]
    for kernel in kernels:
        result = run(normal_problem(2), kernel, x0=[0, 0], burn_in=4000)
        assert 0.25 < rates(result)[0] < 0.55, kernel
        assert_moments(result, 0, 1)


def test_a_mixture_tunes_nothing_after_burn_in_for_the_sake_of_one_component():
    mixture = pb.MixtureProposal([pb.AMProposal(adapt_steps=10), pb.MHProposal()], [1e-300, 1])
    wide = pb.SamplingProblem(lambda xs: standard_normal(xs / 1000), 1, vectorized=True)
    assert run(wide, pb.MHKernel(mixture), x0=[0], burn_in=0).acceptance_rate > 0.99


def test_blocks_keep_their_own_counts_and_steps():
    problem = pb.SamplingProblem(lambda xs: standard_normal(xs / [0.01, 10]), 2, vectorized=True)
    result = run(problem, pb.GibbsKernel([([0], walk()), ([1], walk())]))
    narrow, wide = result.kernels
    assert (narrow.name, wide.name) == ("block 0: MH", "block 1: MH")
    np.testing.assert_allclose(rates(result), 0.44, atol=0.03)
    assert np.median(wide.step_sizes / narrow.step_sizes) == pytest.approx(1000, rel=0.2)


@pytest.mark.parametrize("name", ["walk", "AM", "MALA", "DRAM", "GMH", "Gibbs", "HMC", "NUTS"])
@pytest.mark.parametrize(("centre", "sd"), [(1e4, 1), (1e3, 1e-3), (0, 1e-8), (0, 1e8)])
def test_the_default_burn_in_finds_a_distant_target_at_any_scale(name, centre, sd):
    def log_density(xs):
        return standard_normal((xs - centre) / sd), (centre - xs) / sd**2

    problem = pb.SamplingProblem(log_density, 2, gradient=True, vectorized=True)
    result = run(problem, KERNELS[name], 1500)
    assert np.abs(result.xs - centre).max() < 6 * sd
    assert_moments(result, centre, sd**2)


@pytest.mark.parametrize("name", ["walk", "AM", "MALA", "HMC", "NUTS"])
@pytest.mark.filterwarnings("ignore")
def test_a_coordinate_that_the_target_ignores_stays_finite_and_is_flagged(name):
    problem = pb.SamplingProblem(lambda xs: standard_normal(xs[:, :1]), 2, vectorized=True)
    result = run(problem, KERNELS[name], 100, chains=2, burn_in=300 if name == "NUTS" else 3000)
    assert np.isfinite(result.xs).all() and not result.converged


def test_a_given_step_stays():
    for kernel in [walk(0.25), pb.MHKernel(pb.MALAProposal(0.5)), pb.HMCKernel(2, 0.5)]:
        result = run(normal_problem(2), kernel, 10, burn_in=100)
        np.testing.assert_allclose(result.kernels[0].step_sizes, 0.5)


def test_pcn_about_a_gaussian_given_by_its_precision():
    gaussian = pb.Gaussian([5, -1], precision=[[1, 1], [1, 2]])
    constant = pb.InferenceProblem(lambda xs: 0 * xs[:, 0], gaussian, vectorized=True)
    for about in [None, gaussian]:
        result = run(constant, pb.MHKernel(pb.CrankNicolsonProposal(0.8, gaussian=about)))
        assert result.acceptance_rate == 1
        products = result.transformed(lambda x: np.outer(x - [5, -1], x - [5, -1]))
        assert_mean(products, [2, -1, -1, 1], 0.05)


def test_a_mixture_needs_no_normalising_constants():
    mixture = pb.MixtureProposal([pb.MALAProposal(0.05), pb.MHProposal(0.1)])
    assert_moments(run(normal_problem(1), pb.MHKernel(mixture), 10_000, chains=64), 0, 1, 0.01)

    # In 600 dimensions a unit walk's density is far below the smallest double.
    walks = pb.MHKernel(pb.MixtureProposal([pb.MHProposal(1.0), pb.MHProposal(1.0)]))
    wide = pb.SamplingProblem(lambda xs: standard_normal(xs / 100), 600, vectorized=True)
    result = run(wide, walks, 500, pb.Gaussian(np.zeros(600), 1e4).random(8, seed=1))
    exact = 2 * stats.norm.cdf(-np.sqrt(600) / 200)
    assert abs(result.acceptance_rate - exact) < Z_LIMIT * np.sqrt(exact * (1 - exact) / 4000)


@pytest.mark.parametrize("ladder", [{"betas": [0, 0.3, 1]}, {"temperatures": 5}])
@pytest.mark.parametrize(
    "kernel",
    [walk(), pb.NUTSKernel(), pb.GibbsKernel([([0], walk()), ([1], KERNELS["MALA"])])],
)
def test_tempering_gives_the_posterior_and_the_evidence(kernel, ladder):
    problem = pb.InferenceProblem(
        lambda xs: standard_normal(xs - 2), pb.Gaussian([0, 0]), lambda xs: 2 - xs, vectorized=True
    )
    result = run(problem, pb.ParallelTempering(kernel, **ladder), x0=[0, 0], chains=32, burn_in=300)
    assert_moments(result, 1, 0.5, 0.01)
    assert result.log_evidence_error < 0.02
    assert abs(result.log_evidence + 2 + np.log(2)) < Z_LIMIT * result.log_evidence_error


def test_tempering_weighs_separated_modes_on_a_ladder_of_equal_swaps():
    def log_likelihood(xs):
        return np.logaddexp(
            standard_normal(50 * (xs - 1)), np.log(3) + standard_normal(50 * (xs + 1))
        )

    problem = pb.InferenceProblem(log_likelihood, pb.Gaussian([0, 0]), vectorized=True)
    result = run(problem, pb.ParallelTempering(walk()), 10_000, [1, 1])
    assert_mean(result.transformed(lambda xs: xs[:, 0] > 0, vectorized=True), 0.25, 0.015)
    assert np.ptp(result.ladder.swap_rates) < 0.15 and result.ladder.round_trips > 100
    exact = np.log(4 / 2501) - 2500 / 2501
    assert abs(result.log_evidence - exact) < Z_LIMIT * result.log_evidence_error < 0.2
    assert not run(problem, pb.ParallelTempering(walk(), betas=[0.9, 1]), 10, [1, 1]).converged


DATA = np.array([0.3, 2.5, 1.1, -0.4, 3.0, 1.7])
NOISE = pb.InverseGammaProposal(4, 3, lambda x: DATA - x[0])
UNKNOWN_NOISE = pb.InferenceProblem(
    lambda x: standard_normal(DATA - x[0]) / x[1] - 3 * np.log(x[1]),
    pb.Prior([pb.Normal(0, 2), pb.InverseGamma(4, 3)]),
)


def draw_the_mean(x, log_density, rng, point):
    precision = len(DATA) / point[1] + 1 / 4
    return rng.normal(DATA.sum() / point[1] / precision, precision**-0.5)


@pytest.mark.parametrize("first", [walk(), pb.CustomKernel(draw_the_mean, pass_point=True)])
def test_gibbs_with_an_unknown_noise_variance(first):
    def moment(function):
        def integrand(mean):
            scale = 3 - standard_normal(DATA - mean)
            return function(mean, scale / 6) * np.exp(-(mean**2) / 8) * scale**-7.0

        return integrate.quad(integrand, -20, 20, epsabs=0)[0]

    exact = np.array([moment(lambda m, v: m), moment(lambda m, v: v)]) / moment(lambda m, v: 1)
    result = run(UNKNOWN_NOISE, pb.GibbsKernel([([0], first), ([1], pb.MHKernel(NOISE))]), chains=4)
    assert_mean(result, exact, 0.02)
    assert result.kernels[1].acceptance_rate == 1


def test_a_proposal_that_is_not_symmetric():
    proposal = pb.CustomProposal(
        lambda x, rng: x * rng.lognormal(),
        lambda x, y: -np.log(y[0]) - np.log(y[0] / x[0]) ** 2 / 2,
    )
    gamma = pb.SamplingProblem(lambda x: 2 * np.log(x[0]) - x[0] if x[0] > 0 else -np.inf, 1)
    for kernel in [pb.MHKernel(proposal), pb.DRKernel([proposal, pb.CustomProposal(box)])]:
        assert_moments(run(gamma, kernel, x0=[1.0], chains=4), 3, 3)


def test_a_custom_kernel_pays_for_one_point_a_step_and_cannot_keep_the_density():
    kept = []

    def hoarding(x, log_density, rng):
        kept.append(log_density)
        return barker(x, log_density, rng)

    assert run(normal_problem(2), pb.CustomKernel(hoarding), 50, [0, 0], chains=1).evaluations == 51
    with pytest.raises(RuntimeError, match="only within its own step"):
        kept[0]([0, 0])


def test_nuts_reports_divergences_in_a_funnel():
    def funnel(x):
        return -(x[0] ** 2) / 18 - 4.5 * x[0] + np.exp(-x[0]) * standard_normal(x[1:])

    with np.errstate(over="ignore"):
        result = run(
            pb.SamplingProblem(funnel, 10), pb.NUTSKernel(1.0), 200, np.zeros(10), chains=1
        )
    assert result.kernels[0].divergences > 0 and not result.converged
    assert any("diverged" in warning for warning in result.warnings)


def on_plain(kernel):
    return run(normal_problem(2), kernel, 5)


def beside_pcn(kernel):
    return sampler(UNKNOWN_NOISE, pb.GibbsKernel([([0], KERNELS["pCN"]), ([1], kernel)]))


BAD_INPUT = [
    ("variance must be positive", lambda: pb.MHProposal(-1)),
    ("variance must be a real", lambda: pb.MHProposal(np.eye(2))),
    ("covariance must be positive definite", lambda: pb.MHProposal(covariance=np.ones((2, 2)))),
    ("covariance is for 3", lambda: on_plain(pb.MHKernel(pb.MALAProposal(covariance=[1, 2, 3])))),
    ("covariance is for 3", lambda: on_plain(pb.MHKernel(pb.AMProposal(covariance=[1, 2, 3])))),
    ("beta must be above 0", lambda: pb.CrankNicolsonProposal(1.5)),
    ("beta or dt, not both", lambda: pb.CrankNicolsonProposal(0.5, dt=1)),
    ("problem has no prior", lambda: on_plain(KERNELS["pCN"])),
    ("problem has no prior", lambda: on_plain(KERNELS["tempering"])),
    ("weights must be positive", lambda: pb.MixtureProposal([pb.MHProposal()], [-1])),
    (r"proposals\[1\] must be a Proposal", lambda: pb.DRKernel([pb.MHProposal(), walk()])),
    ("for one proposal", lambda: pb.DRKernel([pb.MHProposal()], stages=3)),
    ("must have a log density", lambda: pb.DRKernel(pb.CustomProposal(box))),
    ("num_proposals must be from 1", lambda: pb.GMHKernel(pb.MHProposal(), 0)),
    ("leave out coordinate 1", lambda: on_plain(pb.GibbsKernel([([0], walk())]))),
    ("hold coordinate 2", lambda: on_plain(pb.GibbsKernel([([0, 1, 2], walk())]))),
    (r"blocks\[0\] must be a pair", lambda: pb.GibbsKernel([walk()])),
    ("target_acceptance has no use", lambda: pb.NUTSKernel(0.1, target_acceptance=0.9)),
    ("betas must rise", lambda: pb.ParallelTempering(walk(), betas=[1, 0.5])),
    ("inside another", lambda: run(UNKNOWN_NOISE, pb.ParallelTempering(KERNELS["tempering"]))),
    ("refuses a pullback", lambda: beside_pcn(pb.MHKernel(NOISE))),
    ("reference coordinates", lambda: beside_pcn(KERNELS["custom kernel"])),
    ("propose must return shape", lambda: on_plain(pb.MHKernel(pb.CustomProposal(lambda *_: 0)))),
    ("must be finite or", lambda: on_plain(pb.MHKernel(pb.CustomProposal(box, lambda *_: np.nan)))),
    ("step must return finite", lambda: on_plain(pb.CustomKernel(lambda x, *_: x * np.inf))),
    ("density is zero", lambda: run(UNKNOWN_NOISE, pb.CustomKernel(lambda x, *_: -x))),
]


@pytest.mark.parametrize(("message", "action"), BAD_INPUT, ids=[row[0] for row in BAD_INPUT])
def test_bad_input_is_refused_by_name(message, action):
    with pytest.raises((TypeError, ValueError), match=message):
        action()
