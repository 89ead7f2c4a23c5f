"""Gaussians by a sparse matrix or an operator, and runs that keep only a quantity of interest."""

import pickle

import numpy as np
import pytest
from chains import assert_moments, normal_problem, run, sampler, walk
from numpy.testing import assert_allclose
from scipy import sparse, stats
from scipy.sparse.linalg import LinearOperator, aslinearoperator, spsolve

import pullback as pb


def laplacian(side):
    """That of a square grid whose edges are free, so it is singular."""
    steps = sparse.eye_array(side - 1, side, k=1) - sparse.eye_array(side - 1, side)
    return sparse.kronsum(steps.T @ steps, steps.T @ steps)


def scattered(dim, density, seed):
    rng = np.random.default_rng(seed)
    root = sparse.random_array((dim, dim), density=density, rng=rng)
    units = sparse.diags_array(10 ** rng.uniform(-2, 2, dim))
    return units @ (root @ root.T + sparse.eye_array(dim)) @ units


def assert_is(gaussian, mean, covariance):
    dim, sds = len(mean), np.sqrt(np.diag(covariance))
    correlation = covariance / np.outer(sds, sds)
    xs, potentials = gaussian.eval_irt(np.eye(dim))
    white = (xs - mean) / sds
    assert_allclose(white.T @ white, correlation, atol=1e-9)
    assert_allclose(gaussian.covariance / np.outer(sds, sds), correlation, atol=1e-9)
    exact = np.log(sds).sum() - stats.multivariate_normal(cov=correlation).logpdf(white)
    assert_allclose(potentials, exact)
    assert_allclose(gaussian.eval_potential(xs), exact)
    assert_allclose(gaussian.eval_rt(xs)[0], np.eye(dim), atol=1e-9)
    slopes = pb.Piece.density(gaussian).gradient(xs[0]) * sds
    assert_allclose(slopes, -np.linalg.solve(correlation, white[0]), atol=1e-8)


# The last is full enough to be factorised in dense blocks.
@pytest.mark.parametrize(("dim", "density"), [(1, 1), (7, 0), (30, 0.05), (60, 0.03), (250, 0.02)])
def test_a_sparse_matrix_gives_the_law_of_the_dense_one(dim, density):
    matrix, mean = scattered(dim, density, dim), np.arange(dim)
    assert_is(pb.Gaussian(mean, precision=matrix), mean, np.linalg.inv(matrix.toarray()))
    assert_is(pb.Gaussian(mean, matrix), mean, matrix.toarray())


def test_every_sparse_format_and_a_pickle_give_the_same_draws():
    repeated = sparse.coo_array(([1, 1, 1, 1, 1], ([0, 0, 1, 1, 1], [0, 1, 0, 1, 1])))
    gaussian = pb.Gaussian(3, precision=repeated)
    assert_is(gaussian, [3, 3], np.array([[2, -1], [-1, 1]]))
    forms = [repeated.asformat(form) for form in ["csr", "csc", "lil", "dok", "dia", "bsr"]]
    others = [pb.Gaussian(3, precision=form) for form in [*forms, sparse.csr_matrix(repeated)]]
    for other in [*others, pickle.loads(pickle.dumps(gaussian))]:
        assert type(other) is pb.Gaussian
        assert np.array_equal(other.random(5, seed=1), gaussian.random(5, seed=1))


def walk_factor(dim):
    """S and its inverse for a random walk, which sums its steps."""
    shape, backwards = (dim, dim), lambda v: np.cumsum(v[::-1])[::-1]
    factor = LinearOperator(shape, np.cumsum, backwards, dtype=float)
    return factor, sparse.eye_array(dim) - sparse.eye_array(dim, k=-1)


def test_an_operator_gives_the_law_of_its_matrix():
    factor, inverse = walk_factor(6)
    gaussian = pb.Gaussian(1, factor=2 * factor, inverse_factor=inverse / 2, log_det=6 * np.log(2))
    assert_is(gaussian, np.ones(6), 4 * np.minimum.outer(np.arange(1, 7), np.arange(1, 7)))
    with pytest.raises(ValueError, match="your own code"):
        pickle.dumps(gaussian)


class Averages:
    """Three noisy averages of a field, and the exact law of two others."""

    def __init__(self, precision):
        places = np.linspace(0, 1, precision.shape[0])
        windows = np.exp(-(((places - np.linspace(0.1, 0.9, 5)[:, None]) / 0.1) ** 2))
        spread = spsolve(sparse.csc_array(precision), windows.T).T
        sds = np.sqrt((spread * windows).sum(axis=1, keepdims=True))
        windows, covariance = windows / sds, (spread / sds) @ (windows / sds).T
        self.seen, self.wanted, centre = 10 * windows[::2], windows[1::2], windows.sum(axis=1)
        self.data = 10 * (centre[::2] + np.array([1, -1, 0.5]))
        gain = np.linalg.solve(covariance[::2, ::2] + 0.01 * np.eye(3), covariance[::2, 1::2])
        self.mean = centre[1::2] + (self.data / 10 - centre[::2]) @ gain
        self.variance = np.diag(covariance[1::2, 1::2] - covariance[1::2, ::2] @ gain)

    def __call__(self, xs):
        misfit = self.data - xs @ self.seen.T
        return -0.5 * (misfit**2).sum(axis=-1), misfit @ self.seen

    def problem(self, prior):
        return pb.InferenceProblem(self, prior, True, lambda x: x @ self.wanted.T, vectorized=True)


@pytest.mark.parametrize("form", ["sparse", "operator"])
def test_functionals_of_a_large_field_have_their_closed_form(form):
    factor, inverse = walk_factor(900)
    if form == "sparse":
        precision = laplacian(30) + 0.05 * sparse.eye_array(900)
        prior = pb.Gaussian(1, precision=precision)
    else:
        precision = inverse.T @ inverse
        prior = pb.Gaussian(1, factor=factor, inverse_factor=inverse, log_det=0)
    exact = Averages(precision)
    problem, laplace = exact.problem(prior), pb.LowRankLaplace(exact, prior, True)
    assert_allclose(exact.wanted @ laplace.mode, exact.mean, atol=1e-4)
    for posed, kernel in [
        (problem, pb.DILIKernel()),
        (problem.pullback(laplace), pb.MHKernel(pb.CrankNicolsonProposal(0.99))),
        (problem.pullback(laplace), pb.MHKernel(pb.InfMALAProposal(3.0))),
    ]:
        result = run(posed, kernel, 400, chains=2, burn_in=100, keep="qoi")
        assert result.draws.shape == (2, 400, 2)
        assert_moments(result, exact.mean, exact.variance)


def test_without_an_inverse_chains_run_but_cannot_be_placed():
    factor, inverse = walk_factor(20)
    problem = Averages(inverse.T @ inverse).problem(pb.Gaussian(1, factor=factor, log_det=0))
    assert run(problem, pb.DILIKernel(), 20, chains=1, burn_in=100).acceptance_rate > 0.9
    with pytest.raises(ValueError, match="inverse of the factor is needed"):
        run(problem, pb.DILIKernel(), x0=np.ones(20))


def test_keeping_only_the_qoi_changes_nothing_else():
    calls = []

    def qoi(xs):
        calls.append(len(xs))
        return xs[:, :2] ** 3

    problem = normal_problem(5, qoi=qoi)
    whole, whole_calls = run(problem, walk(), 300), sum(calls)
    lean = run(problem, walk(), 300, keep="qoi")
    assert sum(calls) == 2 * whole_calls < 8 * 300
    staged = sampler(problem, walk(), 100, keep="qoi")
    staged.run()
    for result in [lean, staged.extend(200), pickle.loads(pickle.dumps(lean))]:
        assert result.names == ["qoi[0]", "qoi[1]"]
        assert np.array_equal(result.xs, whole.qois)
        assert np.array_equal(result.qois, whole.qois)
        assert np.array_equal(result.potentials, whole.potentials)
    enough = run(problem, walk(), 10**6, keep="qoi", ess=500)
    assert enough.stopped_by == "ess"
    assert enough.ess.min() >= 500
    with pytest.warns(pb.PullbackWarning, match="before any draw"):
        assert len(run(problem, walk(), keep="qoi", max_evaluations=50).xs) == 0


EYE, (SUMS, STEPS) = sparse.eye_array(3), walk_factor(3)
LOPSIDED = LinearOperator((3, 3), np.cumsum, np.cumsum, dtype=float)
REFUSALS = [
    ("precision must be symmetric", lambda: pb.Gaussian(0, precision=STEPS)),
    ("precision must be positive definite", lambda: pb.Gaussian(0, precision=laplacian(4))),
    ("precision must be positive definite", lambda: pb.Gaussian(0, precision=laplacian(120))),
    ("covariance must be positive definite", lambda: pb.Gaussian(0, STEPS + STEPS.T - EYE)),
    ("precision must be positive for variable 0", lambda: pb.Gaussian(0, precision=0 * EYE)),
    ("precision must be finite", lambda: pb.Gaussian(0, precision=np.nan * EYE)),
    ("precision must hold real", lambda: pb.Gaussian(0, precision=1j * EYE)),
    ("precision must have shape", lambda: pb.Gaussian([0, 0], precision=EYE)),
    ("precision must have shape", lambda: pb.Gaussian(0, precision=sparse.eye_array(3, 4))),
    ("mean must be finite", lambda: pb.Gaussian(np.nan, precision=EYE)),
    ("mean must hold at least", lambda: pb.Gaussian(0, precision=sparse.coo_array((0, 0)))),
    ("cannot be an operator", lambda: pb.Gaussian(0, precision=aslinearoperator(EYE))),
    ("not several", lambda: pb.Gaussian(0, 1, factor=SUMS, log_det=0)),
    ("no use without factor", lambda: pb.Gaussian(0, log_det=0)),
    ("factor needs log_det", lambda: pb.Gaussian(0, factor=SUMS)),
    ("log_det must be finite", lambda: pb.Gaussian(0, factor=SUMS, log_det=np.inf)),
    ("factor must be a matrix", lambda: pb.Gaussian(0, factor=np.cumsum, log_det=0)),
    ("factor must give finite", lambda: pb.Gaussian(0, factor=0 * EYE, log_det=0)),
    ("agree with its transpose", lambda: pb.Gaussian(0, factor=LOPSIDED, log_det=0)),
    ("must undo it", lambda: pb.Gaussian(0, factor=SUMS, inverse_factor=STEPS.T, log_det=0)),
    ("no marginals", lambda: pb.Gaussian(0, EYE).marginal(1)),
    ("pull the problem back", lambda: pb.MALAProposal(covariance=pb.Gaussian(0, EYE))),
    ("has no qoi to keep", lambda: sampler(normal_problem(2), walk(), keep="qoi")),
    ("keep must be", lambda: sampler(normal_problem(2), walk(), keep="all")),
]


@pytest.mark.parametrize(("message", "call"), REFUSALS, ids=[message for message, _ in REFUSALS])
def test_bad_input_is_refused_by_name(message, call):
    with pytest.raises((ValueError, TypeError), match=message):
        call()
