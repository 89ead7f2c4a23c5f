"""A store notices a model that has changed in a small part, and lets an unchanged one go on."""

import numpy as np
import pytest
from chains import KERNELS, run, standard_normal, walk
from scipy.sparse.linalg import aslinearoperator

import pullback as pb

pytestmark = pytest.mark.filterwarnings("ignore::pullback.PullbackWarning")
PRIOR = pb.Prior({"a": pb.Normal(0, 1), "b": pb.Normal(1, 2)})
QUIET = {"seed": 1, "verbose": False}


class Watched:
    """A model of batches that keeps its points, and stops the run after `allowed` of them."""

    def __init__(self, function=standard_normal, allowed=np.inf):
        self.function, self.allowed, self.points = function, allowed, []

    def __call__(self, xs):
        if len(self.points) >= self.allowed:
            raise KeyboardInterrupt
        self.points.extend(xs)
        return self.function(xs)


def dented(points, coordinate=1, sign=1, function=standard_normal):
    """`function`, changed beyond the third most extreme of `points`."""
    edge = np.unique(sign * np.asarray(points)[:, coordinate])[-3]
    return lambda xs: function(xs) - 0.01 * (sign * xs[:, coordinate] > edge)


def sample(model, store, **settings):
    return pb.sample(model, PRIOR, ess=400, vectorized=True, store=store, **QUIET, **settings)


def weigh(potential, store, **settings):
    return pb.run_importance_sampling(potential, PRIOR, 3000, store=store, **QUIET, **settings)


def stopped(method, function, store, **settings):
    """The points of a run that is stopped after 700."""
    model = Watched(function, 700)
    with pytest.raises(KeyboardInterrupt):
        method(model, store, **settings)
    return model.points


@pytest.mark.parametrize(("coordinate", "sign"), [(0, -1), (0, 1), (1, -1), (1, 1)])
def test_a_change_at_two_stored_points_stops_a_replay_before_it_mixes(coordinate, sign, tmp_path):
    points = stopped(sample, standard_normal, tmp_path)
    journal = (tmp_path / "_pullback" / "journal").read_bytes()
    with pytest.raises(ValueError, match=r"another model: at .* log_likelihood gave"):
        sample(dented(points, coordinate, sign), tmp_path)
    assert (tmp_path / "_pullback" / "journal").read_bytes() == journal
    assert np.array_equal(sample(standard_normal, tmp_path).xs, sample(standard_normal, None).xs)


def test_a_finished_run_is_held_against_its_draws_at_a_cost_that_grows_slowly(tmp_path):
    result, model = sample(standard_normal, tmp_path), Watched()
    sample(model, tmp_path)
    assert 5 < len(model.points) <= 1 + 2 * np.log2(len(result.xs) / 16)
    with pytest.raises(ValueError, match="another model"):
        sample(dented(result.xs), tmp_path)


@pytest.mark.parametrize("kernel", KERNELS.values(), ids=KERNELS)
def test_chains_are_held_against_their_draws(kernel, tmp_path):
    def chains(model, **settings):
        problem = pb.InferenceProblem(model, PRIOR, np.negative, vectorized=True)
        return run(problem, kernel, 80, burn_in=20, chains=4, store=tmp_path, **settings)

    early = chains(standard_normal, callback=lambda now: now.step == 90)
    with pytest.raises(ValueError, match="another model"):
        chains(dented(early.xs))
    assert chains(standard_normal).stopped_by == "num_samples"


def test_so_is_their_quantity_of_interest_and_a_potential(tmp_path):
    def chains(qoi):
        problem = pb.InferenceProblem(standard_normal, PRIOR, qoi=qoi, vectorized=True)
        return run(problem.pullback(PRIOR), walk(1.0), 100, store=tmp_path / "a")

    result = chains(standard_normal)
    with pytest.raises(ValueError, match=r"another model: at .* qoi gave"):
        chains(dented(result.xs))

    def pcn(model):
        return pb.run_irt_pcn(lambda xs: -model(xs), PRIOR, 900, store=tmp_path / "b", **QUIET)

    result = pcn(standard_normal)
    assert np.array_equal(pcn(standard_normal).xs, result.xs)
    with pytest.raises(ValueError, match="another model"):
        pcn(dented(result.xs))


@pytest.mark.parametrize("law", [pb.Beta(0.02, 0.02), pb.Gamma(0.01, 1), pb.Normal(2e9, 1e-3)])
def test_a_prior_that_rounding_moves_is_no_change_of_the_model(law, tmp_path):
    prior = pb.Prior([law, pb.Normal(0, 1)])
    problem = pb.InferenceProblem(lambda xs: -(xs[:, 1] ** 2), prior, vectorized=True)
    first, again = (run(problem.pullback(prior), walk(1.0), 200, store=tmp_path) for _ in range(2))
    assert np.array_equal(first.xs, again.xs)


@pytest.mark.parametrize("more", [{}, {"inverse_factor": aslinearoperator(np.eye(2) / 2)}])
def test_nor_is_a_matrix_free_prior(more, tmp_path):
    prior = pb.Gaussian([0.0, 1.0], factor=aslinearoperator(2 * np.eye(2)), log_det=0, **more)
    problem = pb.InferenceProblem(standard_normal, prior, vectorized=True)
    first, again = (run(problem, KERNELS["pCN"], 50, store=tmp_path) for _ in range(2))
    assert np.array_equal(first.xs, again.xs)


def test_values_that_depend_on_their_batch_hide_only_a_change_of_their_own_size(tmp_path):
    def solver(xs):
        return -standard_normal(xs) * (1 + 1e-7 * np.abs(xs).max())

    points = stopped(weigh, solver, tmp_path)
    with pytest.raises(ValueError, match="another model"):
        weigh(dented(points, function=solver), tmp_path)
    assert np.array_equal(weigh(solver, tmp_path).potentials, weigh(solver, None).potentials)


def test_an_infinite_potential_resumes_unless_it_has_become_finite(tmp_path):
    def cut_at(end):
        return lambda xs: np.where(xs[:, 0] < end, -standard_normal(xs), np.inf)

    stopped(weigh, cut_at(0), tmp_path)
    with pytest.raises(ValueError, match="potential gave inf"):
        weigh(cut_at(9), tmp_path)
    assert np.array_equal(weigh(cut_at(0), tmp_path).potentials, weigh(cut_at(0), None).potentials)


def test_a_failure_that_does_not_recur_is_no_change_of_the_model(tmp_path):
    points = np.array(stopped(sample, standard_normal, tmp_path, on_error="reject"))
    failures = [points[:, 0].max()]

    def flaky(xs):
        failing = failures.pop() if failures and failures[0] in xs else None
        return np.where(xs[:, 0] == failing, np.nan, standard_normal(xs))

    assert sample(flaky, tmp_path, on_error="reject").converged and not failures
