"""Jacobians and gradients of maps, and the samplers that use them."""

import numpy as np
import pytest
from chains import assert_moments, run

import pullback as pb

QUIET = {"seed": 1, "verbose": False}
NORMAL = pb.Gaussian(np.zeros(3))
CORRELATED = pb.Gaussian([0.1, 0, 0.5], [[1, 0.3, 0], [0.3, 2, 0.5], [0, 0.5, 1]])
LAWS = pb.Prior([pb.Normal(0, 2), pb.StudentT(9, 0, 2), pb.Normal(1, 1)])
# The posterior of `potential`: a ~ N(0, 1), b ~ N(sin a, 1/4) and c ~ N(b, 1/4).
MEANS, VARIANCES = np.zeros(3), np.array([1, 0.75, 1]) - np.exp(-2) * np.array([0, 0.5, 0.5])


def potential(xs):
    a, b, c = xs.T
    return 0.5 * a**2 + 2 * (b - np.sin(a)) ** 2 + 2 * (c - b) ** 2


def log_density(xs):
    a, b, c = xs.T
    bend, link = 4 * (b - np.sin(a)), 4 * (c - b)
    return -potential(xs), np.stack([np.cos(a) * bend - a, link - bend, -link], axis=1)


def trains(first_guess=NORMAL, **settings):
    settings = {"rank": 9, "betas": [0.3, 1], "max_sweeps": 1, "defensive": 0.01, **settings}
    return pb.DIRT(potential, first_guess, **settings, **QUIET)


def bent(first_guess=CORRELATED, **settings):
    dirt = pb.DIRT(potential, first_guess, **settings, **QUIET)
    assert {"affine", "polynomial"} <= {layer.kind for layer in dirt.report.layers}
    return dirt


def in_a_subspace():
    with pytest.warns(pb.PullbackWarning, match="far from the target"):
        return trains(subspace=[[1, 1, 0], [0, 1, 1]])


MAPS = {
    "prior": lambda: LAWS,
    "gaussian": lambda: CORRELATED,
    "linear trains": trains,
    "mixed bases": lambda: trains(LAWS, basis=[pb.LagrangeP(3, 6), pb.Fourier(8), pb.Lagrange1(9)]),
    "on a gaussian": lambda: trains(CORRELATED, basis=pb.Legendre(16)),
    "first marginal": lambda: trains().marginal(2),
    "last marginal": lambda: trains(betas=[1]).marginal(2, "last"),
    "conditional": lambda: trains(CORRELATED).condition([0.7]),
    "given the last": lambda: trains(betas=[1]).condition([0.7], "last"),
    "in a subspace": in_a_subspace,
    "polynomial": bent,
    "rotated": lambda: bent(rotate=True),
    "on another": lambda: trains(bent(rotate=True), betas=[1]),
    "on a laplace fit": lambda: trains(pb.LowRankLaplace(lambda x: -((x[1] - x[2]) ** 2), NORMAL)),
}


@pytest.fixture(scope="module", params=MAPS)
def transport(request):
    return MAPS[request.param]()


def references(dim):
    """Points in the bulk, in the tails, and in one coordinate far beyond where Φ underflows."""
    rs = np.random.default_rng(3).standard_normal((300, dim))
    rs[200:] *= 3
    rs[290:, -1] = np.linspace(-60, 60, 10)
    return rs


def assert_slopes(found, function, points, step=1e-6):
    """Compares with differences. A step may straddle a kink, but then one side of it does not."""
    shifts = step * np.eye(points.shape[1])
    at = [np.stack([function(points + k * h) for h in shifts], axis=-1) for k in (-2, -1, 0, 1, 2)]
    sides = [(4 * at[3] - at[4] - 3 * at[2]), (3 * at[2] - 4 * at[1] + at[0])]
    misfits = np.abs(np.array(sides) / (2 * step) - found).min(axis=0).reshape(len(points), -1)
    sizes = np.abs(found).reshape(len(points), -1).max(axis=1, keepdims=True)
    np.testing.assert_array_less(misfits / (1 + sizes), 1e-5)


def test_jacobians_agree_with_differences_and_with_the_density(transport):
    rs = references(transport.dim)
    xs, potentials = transport.eval_irt(rs)
    forward, inverse = transport.eval_irt_jac(rs), transport.eval_rt_jac(xs)
    assert_slopes(forward, lambda rs: transport.eval_irt(rs)[0], rs)
    assert_slopes(inverse, lambda xs: transport.eval_rt(xs)[0], xs)
    np.testing.assert_allclose(inverse @ forward - np.eye(transport.dim), 0, atol=1e-7)
    log_reference = -0.5 * (rs**2 + np.log(2 * np.pi)).sum(axis=1)
    np.testing.assert_allclose(np.linalg.slogdet(forward)[1], potentials + log_reference, atol=1e-8)


def test_the_gradient_of_the_log_density_agrees_with_differences(transport):
    xs, density = transport.eval_irt(references(transport.dim))[0], pb.Piece.density(transport)
    gradients = np.array([density.gradient(x) for x in xs])
    assert_slopes(gradients, lambda xs: -transport.eval_potential(xs), xs)


def test_a_jacobian_is_the_same_in_any_batch_and_on_any_threads(transport):
    rs = np.tile(references(transport.dim), (8, 1))
    together = transport.eval_irt_jac(rs, threads=2)
    np.testing.assert_array_equal(together[300:600], together[2100:])
    np.testing.assert_array_equal(transport.eval_irt_jac(rs[7]), together[7:8])
    assert transport.eval_rt_jac(rs[:0]).shape == (0, transport.dim, transport.dim)


def test_fewer_columns_give_the_leading_block_and_bad_points_are_refused():
    dirt, rs = trains(), references(3)
    np.testing.assert_allclose(dirt.eval_irt_jac(rs[:, :2]), dirt.eval_irt_jac(rs)[:, :2, :2])
    assert not np.triu(dirt.eval_rt_jac(rs), 1).any()
    rs[5, 1] = np.inf
    with pytest.raises(ValueError, match="row 5, column 1"):
        dirt.eval_rt_jac(rs)


@pytest.mark.parametrize("kernel", [pb.NUTSKernel(), pb.MHKernel(pb.MALAProposal())], ids=repr)
@pytest.mark.parametrize("name", ["linear trains", "on another"])
def test_gradient_samplers_through_a_map_find_the_exact_moments(name, kernel):
    problem = pb.SamplingProblem(log_density, 3, gradient=True, vectorized=True)
    result = run(problem.pullback(MAPS[name]()), kernel, 1000, chains=16)
    assert_moments(result, MEANS, VARIANCES)
