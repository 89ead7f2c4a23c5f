"""Function-space samplers, the low-rank Laplace map and Karhunen-Loeve priors."""

import pickle

import numpy as np
import pytest
from chains import assert_mean, assert_moments, run

import pullback as pb


class Linear:
    """Data `matrix @ x` plus unit noise, with a diagonal prior that is not centred."""

    def __init__(self, matrix, data):
        self.matrix, self.data = np.asarray(matrix, float), np.asarray(data, float)
        dim = self.matrix.shape[1]
        self.variances = 4 / np.arange(1, dim + 1) ** 2
        self.prior = pb.Gaussian(np.ones(dim), self.variances)
        self.problem = pb.InferenceProblem(self, self.prior, True, vectorized=True)
        spread = self.matrix * self.variances
        self.signal = spread @ self.matrix.T
        gain = np.linalg.solve(self.signal + np.eye(len(data)), spread)
        self.mean = 1 + (self.data - self.matrix.sum(axis=1)) @ gain
        self.variance = self.variances - (gain * spread).sum(axis=0)

    def __call__(self, xs):
        misfit = self.data - xs @ self.matrix.T
        return -0.5 * (misfit**2).sum(axis=-1), misfit @ self.matrix

    def laplace(self, **settings):
        return pb.LowRankLaplace(self, self.prior, True, **settings)


def sharp(dim, count=4):
    matrix = 30 * np.cos(np.outer(np.arange(1, count + 1), np.arange(dim)))
    return Linear(matrix, matrix.sum(axis=1) + 20)


def inf_mala(step_size=None):
    return pb.MHKernel(pb.InfMALAProposal(step_size))


def test_langevin_steps_leave_a_prior_that_is_not_centred_invariant():
    flat = Linear(np.zeros((1, 100)), [0])
    for kernel in [inf_mala(1.0), pb.DILIKernel(1.0), pb.SMMALAKernel(1.0)]:
        assert run(flat.problem, kernel, 50, burn_in=10).acceptance_rate == 1


def test_the_likelihood_may_depend_on_the_complement_of_the_subspace():
    linear = Linear(np.diag([5, 5, 1.5]), [0, 0, 3])
    kernel = pb.DILIKernel(subspace=([100, 25], np.eye(3)[:2]))
    assert_moments(run(linear.problem, kernel, 1000), linear.mean, linear.variance)
    assert_moments(run(linear.problem, inf_mala(), 6000, chains=16), linear.mean, linear.variance)


@pytest.mark.parametrize("count", [1, 4])
def test_an_adapted_subspace_makes_a_linear_problem_independent(count):
    linear = sharp(20, count)
    result = run(linear.problem, pb.DILIKernel(), 500, burn_in=200)
    assert_moments(result, linear.mean, linear.variance)
    assert result.kernels[0].name == f"DILI of rank {count}"
    assert result.acceptance_rate > 0.99
    assert np.allclose(result.kernels[0].step_sizes, 4, rtol=0.01)


def test_momentum_shortens_the_memory_of_short_steps():
    flat = Linear(np.zeros((1, 4)), [0])
    plain, pushed = (run(flat.problem, pb.DILIKernel(0.2, momentum=m), 3000) for m in [False, True])
    for result in [plain, pushed]:
        assert_moments(result, flat.mean, flat.variance)
    # Without it the chain is autoregressive, with the time (1 + ρ) / (1 − ρ) = 20.
    assert 2 * pushed.iacts.mean() < plain.iacts.mean()


def test_a_subspace_is_learnt_in_a_block_and_at_each_temperature():
    linear = Linear(np.diag([5, 5, 1.5]), [0, 0, 3])
    sweep = pb.GibbsKernel([([2, 0], pb.DILIKernel()), ([1], pb.DILIKernel())])
    for kernel in [sweep, pb.ParallelTempering(sweep, betas=[0.3, 1])]:
        result = run(linear.problem, kernel, 500, burn_in=200)
        assert_moments(result, linear.mean, linear.variance)
        assert all(part.acceptance_rate > 0.99 for part in result.kernels)


def skewed(xs):
    return -2 * (xs[..., 0] * xs[..., 1] - 1) ** 2 - xs[..., 0]


SKEWED_PRIOR = pb.Prior([pb.Gamma(3, 2), pb.Normal(1, 0.5), pb.Uniform(0, 1)])


def test_a_nonlinear_posterior_without_a_gradient_agrees_with_quadrature():
    nodes, weights = np.polynomial.hermite_e.hermegauss(150)
    grid = np.stack(np.meshgrid(nodes, nodes, [0.0]), axis=-1).reshape(-1, 3)
    xs = SKEWED_PRIOR.eval_irt(grid)[0]
    exact = np.average(xs, axis=0, weights=np.outer(weights, weights).ravel() * np.exp(skewed(xs)))
    problem = pb.InferenceProblem(skewed, SKEWED_PRIOR, vectorized=True)
    laplace = pb.LowRankLaplace(skewed, SKEWED_PRIOR)
    for posed in [problem, problem.pullback(laplace)]:
        assert_mean(run(posed, pb.DILIKernel()), exact, 0.02)


def test_the_laplace_map_of_a_linear_problem_is_its_posterior():
    linear = sharp(30)
    laplace = linear.laplace()
    precision = np.diag(1 / linear.variances) + linear.matrix.T @ linear.matrix
    xs, potentials = laplace.eval_irt(rs := np.random.default_rng(1).normal(size=(5, 30)))
    assert np.allclose(laplace.mode, linear.mean, atol=1e-4)
    assert np.allclose(laplace.eigenvalues, np.linalg.eigvalsh(linear.signal)[::-1])
    exact = pb.Gaussian(linear.mean, precision=precision).eval_potential(xs)
    assert np.allclose(potentials, exact, atol=1e-3)
    assert np.allclose(laplace.eval_potential(xs), potentials)
    assert np.allclose(laplace.eval_rt(xs)[0], rs)


def test_gradients_pass_through_the_laplace_map():
    def gradient(x):
        pull = -4 * (x[0] * x[1] - 1)
        return [pull * x[1] - 1, pull * x[0], 0]

    problem = pb.InferenceProblem(skewed, SKEWED_PRIOR, gradient)
    pulled_back = problem.pullback(pb.LowRankLaplace(skewed, SKEWED_PRIOR, gradient))
    result = run(pulled_back, pb.HMCKernel(4, 0.01), 20, burn_in=0)
    assert result.kernels[0].acceptance_rate > 0.9999


def test_a_hundred_thousand_unknowns_need_no_square_matrix():
    linear = sharp(100_000)
    laplace = linear.laplace()
    assert np.allclose(laplace.mode, linear.mean, atol=1e-4)
    assert laplace.evaluations < 60
    kernel = pb.DILIKernel(4.0, subspace=(laplace.eigenvalues, laplace.eigenvectors))
    assert run(linear.problem, kernel, 10, laplace.mode, chains=1).acceptance_rate == 1


def test_the_default_start_leaves_the_saddle_of_a_symmetric_model():
    likelihood = pb.GaussianLikelihood(lambda x: [x[0] * x[1]], [1.0], 0.1)
    mode = pb.LowRankLaplace(likelihood, pb.Gaussian([0, 0])).mode
    np.testing.assert_allclose(np.abs(mode), np.sqrt(0.99), atol=0.01)


def test_doubts_are_warned_of():
    linear = sharp(20)
    with pytest.warns(pb.PullbackWarning, match="raise max_rank"):
        assert len(linear.laplace(max_rank=2).eigenvalues) == 2
    with pytest.warns(pb.PullbackWarning, match="raise max_rank"):
        run(linear.problem, pb.DILIKernel(max_rank=2), 50)
    with pytest.warns(pb.PullbackWarning, match="learnt no subspace"):
        run(Linear([[0.0]], [0]).problem, pb.DILIKernel(), 50, burn_in=0)
    with pytest.warns(pb.PullbackWarning, match="not a mode"):
        pb.LowRankLaplace(
            lambda x: -((x[0] ** 2 - 4) ** 2), pb.Gaussian(0), lambda x: 16 * x - 4 * x**3, x0=[0]
        )
    with pytest.warns(pb.PullbackWarning, match="not a mode"):
        pb.LowRankLaplace(lambda x: -((x[0] - 3) ** 2), pb.Gaussian(0), lambda x: 2 * (x - 3))


def test_a_kernel_with_a_subspace_can_be_pickled():
    linear, kernel = sharp(3, 1), pb.DILIKernel(subspace=([9.0], [[0.6, 0.8, 0]]))
    first, second = (
        run(linear.problem, k, 50) for k in [kernel, pickle.loads(pickle.dumps(kernel))]
    )
    assert np.array_equal(first.xs, second.xs)


def test_brownian_motion_has_its_known_expansion():
    edges = np.linspace(0, 1, 401) ** 1.5
    points, energy = (edges[1:] + edges[:-1]) / 2, 0.97
    prior = pb.KarhunenLoeve(np.minimum, points, weights=np.diff(edges), energy=energy)
    exact = (np.pi * (np.arange(100) + 0.5)) ** -2.0
    assert prior.dim == np.searchsorted(2 * exact.cumsum(), energy) + 1
    # The factorisation may lose a tenth of the variance that is left out.
    assert np.abs(prior.eigenvalues - exact[: prior.dim]).sum() < 0.1 * (1 - energy) / 2
    assert np.allclose(prior.modes * np.diff(edges) @ prior.modes.T, np.diag(prior.eigenvalues))


def squared_exponential(s, t):
    return np.exp(-((s - t) ** 2).sum(axis=-1))


def test_all_the_energy_gives_the_whole_covariance_even_at_repeated_points():
    rng = np.random.default_rng(1)
    points = rng.random((40, 2)).repeat(2, axis=0)
    prior = pb.KarhunenLoeve(squared_exponential, points, energy=1)
    assert np.allclose(prior.modes.T @ prior.modes, squared_exponential(points[:, None], points))
    xs, slopes = prior.random(3, seed=1), rng.normal(size=80)
    assert np.allclose(prior.field(xs), xs @ prior.modes)
    assert np.allclose(prior.coefficient_gradient(slopes), prior.modes @ slopes)


LINE = np.linspace(0.1, 1, 9)
REFUSALS = [
    ("step_size must be positive", lambda: pb.InfMALAProposal(0)),
    ("threshold must be positive", lambda: pb.DILIKernel(threshold=np.nan)),
    ("max_rank must be at least 1", lambda: sharp(5).laplace(max_rank=0)),
    ("no use beside", lambda: pb.DILIKernel(subspace=([1], [[1]]), max_rank=3)),
    ("must be orthonormal", lambda: pb.DILIKernel(subspace=([1], [[1, 1]]))),
    ("must be orthonormal", lambda: pb.DILIKernel(subspace=([1], [[1, np.nan]]))),
    ("eigenvectors must have shape", lambda: pb.DILIKernel(subspace=([1], [[1], [0]]))),
    ("must be above -1", lambda: pb.DILIKernel(subspace=([-1], [[1]]))),
    ("is for 1 variables", lambda: run(sharp(5).problem, pb.DILIKernel(subspace=([1], [[1]])))),
    ("has no prior", lambda: run(pb.SamplingProblem(sum, 2), pb.DILIKernel())),
    ("x0 must hold 5 finite", lambda: sharp(5).laplace(x0=[1])),
    ("x0 must be a point", lambda: pb.LowRankLaplace(skewed, SKEWED_PRIOR, x0=[-1, 0, 0.5])),
    ("points must have shape", lambda: pb.KarhunenLoeve(np.minimum, [])),
    ("energy must be above 0", lambda: pb.KarhunenLoeve(np.minimum, LINE, energy=0)),
    ("weights must hold 9", lambda: pb.KarhunenLoeve(np.minimum, LINE, weights=-LINE)),
    ("kernel must return shape", lambda: pb.KarhunenLoeve(np.outer, LINE)),
    ("kernel must give variances", lambda: pb.KarhunenLoeve(np.subtract, LINE)),
    ("positive semidefinite", lambda: pb.KarhunenLoeve(np.maximum, LINE)),
    ("coefficients must have shape", lambda: pb.KarhunenLoeve(np.minimum, LINE).field(1.0)),
]


@pytest.mark.parametrize(("message", "call"), REFUSALS, ids=[message for message, _ in REFUSALS])
def test_bad_input_is_refused_by_name(message, call):
    with pytest.raises(ValueError, match=message):
        call()
