"""Where samplers get a Hessian from, and simplified manifold MALA."""

import numpy as np
import pytest
from chains import assert_mean, assert_moments, run
from numpy.testing import assert_allclose

import pullback as pb

DATA, SD = np.array([2.0, 1.0]), 0.2
PRIOR = pb.Gaussian([1, 0.5, 0], [[1, 0.3, 0], [0.3, 2, 0.4], [0, 0.4, 0.5]])


def bent(x):
    return np.stack([x[..., 0] * x[..., 1], np.exp(x[..., 0]) + x[..., 2]], axis=-1)


def jacobian(x):
    return np.array([[x[1], x[0], 0], [np.exp(x[0]), 0, 1]])


def hessian(x, s):
    return np.array([[s[1] * np.exp(x[0]), s[0], 0], [s[0], 0, 0], [0, 0, 0]])


FIRST = {
    "gradient": lambda x, s: s @ jacobian(x),
    "apply_jacobian": lambda x, v: jacobian(x) @ v,
}
# The derivatives of the forward model, and whether the Hessian is then the whole one.
FORWARDS = {
    "plain": (None, False),
    "adjoint": ({"gradient": FIRST["gradient"]}, True),
    "jacobian": ({"jacobian": jacobian}, False),
    "actions": (FIRST, False),
    "second": ({**FIRST, "apply_hessian": lambda x, v, s: hessian(x, s) @ v}, True),
}


def forward_of(name):
    derivatives = FORWARDS[name][0]
    return bent if derivatives is None else pb.Piece(bent, 3, 2, **derivatives)


@pytest.mark.parametrize("name", FORWARDS)
def test_a_laplace_fit_takes_the_best_hessian_on_offer(name):
    forward = forward_of(name)
    likelihood = pb.GaussianLikelihood(forward, DATA, SD)
    laplace = pb.LowRankLaplace(likelihood, PRIOR, threshold=1e-3)
    x, root = laplace.mode, np.linalg.cholesky(PRIOR.covariance)
    pull, squared = (DATA - bent(x)) / SD**2, jacobian(x).T @ jacobian(x) / SD**2
    assert_allclose(PRIOR.covariance @ jacobian(x).T @ pull, x - PRIOR.mean, atol=2e-3)
    curvature = squared - FORWARDS[name][1] * hessian(x, pull)
    found = laplace.eigenvectors.T * laplace.eigenvalues @ laplace.eigenvectors
    assert_allclose(found, root.T @ curvature @ root, atol=1e-2)
    assert np.abs(hessian(x, pull)).max() > 0.1
    if name == "second":
        assert forward.calls["apply_hessian"] > 0
    assert_allclose(likelihood.apply_gauss_newton(x, [1, 2, 3]), -squared @ [1, 2, 3], 1e-6)


def test_residuals_save_evaluations_and_all_are_counted():
    matrix, points = np.random.default_rng(1).normal(size=(4, 40)), []

    def forward(x):
        points.append(x)
        return matrix @ x

    likelihood, prior = pb.GaussianLikelihood(forward, np.ones(4), 0.1), pb.Gaussian(np.zeros(40))
    informed = pb.LowRankLaplace(likelihood, prior)
    assert informed.evaluations == len(points)
    blind = pb.LowRankLaplace(lambda x: likelihood(x), prior)
    assert_allclose(informed.eigenvalues, np.linalg.eigvalsh(matrix @ matrix.T)[::-1] / 0.01, 1e-6)
    assert 2 * informed.evaluations < blind.evaluations


@pytest.mark.parametrize("has_derivatives", [False, True])
@pytest.mark.parametrize("kernel", [pb.DILIKernel(4.0), pb.SMMALAKernel(4.0)], ids=repr)
def test_own_hessians_are_exact_in_a_block_and_at_each_temperature(kernel, has_derivatives):
    matrix = np.array([[3.0, 1, -2], [0.5, 4, 1]])
    forward = pb.Piece.affine(matrix) if has_derivatives else lambda x: matrix @ x
    problem = pb.InferenceProblem(pb.GaussianLikelihood(forward, DATA, SD), PRIOR)
    sweep = pb.GibbsKernel([([2, 0], kernel), ([1], kernel)])
    for nested in [kernel, pb.ParallelTempering(sweep, betas=[0.8, 1])]:
        result = run(problem, nested, 40, chains=2, burn_in=40)
        assert all(part.acceptance_rate == 1 for part in result.kernels)


def test_a_prior_that_is_not_gaussian_bends_an_own_hessian():
    likelihood = pb.GaussianLikelihood(pb.Piece.affine([[1.0]]), [3.0], 0.1)
    laplace = pb.LowRankLaplace(likelihood, pb.LogNormal(0, 2))
    assert_allclose(laplace.eigenvalues, (2 * laplace.mode / 0.1) ** 2, 1e-4)


def test_a_term_that_is_not_a_density_keeps_its_curvature():
    own = pb.Piece(lambda x: -4 * x @ x, 1, 1, gradient=lambda x, s: -8 * x * s)
    nodes = {
        "own": (own, "x"),
        "noise": (pb.Piece.density(pb.Normal(1, 0.5)), "x"),
        "both": (pb.Piece.sum(1, 2), "own", "noise"),
    }
    laplace = pb.LowRankLaplace(pb.Graph({"x": 1}, nodes, "both"), pb.Normal(0, 1))
    assert_allclose(laplace.eigenvalues, [12], 1e-5)


def test_a_graph_of_gaussian_terms_shows_its_residuals():
    nodes = {
        "f": (pb.Piece(bent, 3, 2), "x"),
        "data": pb.Piece.constant(DATA),
        "variance": pb.Piece.constant(SD**2),
        "noise": (pb.Piece.normal_density(2), "data", "f", "variance"),
        "tie": (pb.Piece.density(pb.Gaussian([1, 1, 1], 4)), "x"),
        "all": (pb.Piece.sum(1, 3), "tie", "noise", "tie"),
    }
    graph = pb.Graph({"x": 3}, nodes, "all")
    same = pb.GaussianLikelihood(
        lambda x: [*bent(x), *x], [*DATA, 1, 1, 1], [SD, SD, *[2**0.5] * 3]
    )
    first, second = (pb.LowRankLaplace(model, PRIOR) for model in [graph, same])
    assert_allclose(first.eigenvalues, second.eigenvalues, 1e-4)
    assert first.evaluations == second.evaluations


def test_a_failing_hessian_is_raised_or_rejected():
    piece = pb.Piece(
        lambda x: -x @ x, 1, 1, gradient=lambda x, s: -2 * x * s, apply_hessian=lambda *_: 1 / 0
    )
    problem = pb.InferenceProblem(piece, pb.Normal(0, 1))
    with pytest.raises(ZeroDivisionError):
        run(problem, pb.SMMALAKernel(), 10)
    result = run(problem, pb.SMMALAKernel(1.0), 1000, chains=2, burn_in=10, on_error="reject")
    assert_moments(result, [0], [1 / 3])


def test_manifold_steps_follow_a_changing_scale():
    def forward(xs):
        return xs[:, :1] * np.exp(xs[:, 1:])

    prior = pb.Gaussian([0.5, 0.2])
    likelihood = pb.GaussianLikelihood(forward, [0.3], 0.3, vectorized=True)
    grid = np.stack(np.meshgrid(*[np.linspace(-6, 7, 700)] * 2), axis=-1).reshape(-1, 2)
    weights = np.exp(likelihood(grid) - prior.eval_potential(grid))
    result = run(pb.InferenceProblem(likelihood, prior), pb.SMMALAKernel(), 2500, burn_in=200)
    assert_mean(result, np.average(grid, axis=0, weights=weights), 0.04)
