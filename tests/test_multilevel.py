"""Multilevel estimates from Python: their layouts, their results and their refusals."""

import pickle
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from chains import Z_LIMIT

import pullback as pb

WALK = pb.MHKernel(pb.MHProposal())


def normal(mean, variance=1.0, dim=1, qoi=None):
    def log_density(xs):
        return -0.5 * ((xs - mean) ** 2).sum(axis=1) / variance

    return pb.SamplingProblem(log_density, dim, qoi=qoi, vectorized=True)


def sampler(levels, kernel=WALK, **options):
    return pb.MultilevelMCMC(levels, kernel, **{"seed": 1, "verbose": False, **options})


def assert_mean(result, exact):
    assert np.all(np.abs(result.mean() - exact) < Z_LIMIT * result.standard_error()), result


@pytest.fixture(scope="module")
def estimate():
    return sampler([normal(0), normal(1, 0.25)], costs=[1, 4], chains=16).run([0], tolerance=0.015)


def test_estimators_are_those_of_the_finest_level(estimate):
    assert estimate.converged and estimate.standard_error() <= 0.015
    assert_mean(estimate, 1)
    squares = estimate.transformed(lambda xs: (xs - 1) ** 2, vectorized=True)
    assert_mean(squares, 0.25)
    variance = squares.mean() - (estimate.mean() - 1) ** 2
    for same in (estimate.variance(), estimate.covariance()[0], estimate.central_moment(2)):
        assert same == pytest.approx(variance)
    assert estimate.expectation(lambda xs: xs[:, 0], vectorized=True) == pytest.approx(
        estimate.mean()[0]
    )
    levels = np.array([0.3, 0.5, 0.8])
    edges = estimate.quantile(levels)[:, 0]
    below = estimate.transformed(lambda xs: xs <= edges, vectorized=True)
    assert below.mean() == pytest.approx(levels, abs=0.01)


def test_the_table_adds_up_and_survives_a_pickle(estimate):
    table = estimate.table
    assert table["index"].tolist() == [[0], [1]]
    assert table["mean"].sum(axis=0) == pytest.approx(estimate.mean())
    assert np.hypot(*table["standard_error"]) == pytest.approx(estimate.standard_error())
    assert table["cost"].sum() == estimate.cost == np.dot(estimate.evaluations, [1, 4])
    assert estimate.corrections(1).shape == (16, table["draws"][1] // 16, 1)
    assert estimate.corrections(1).mean() == pytest.approx(table["mean"][1, 0])
    assert repr(pickle.loads(pickle.dumps(estimate))) == repr(estimate)
    assert "acceptance" in repr(estimate)


def test_recorded_costs_repeat_a_timed_run():
    levels = [normal(0), normal(0.2)]
    first = sampler(levels, seed=None, chains=8).run(tolerance=0.03)
    again = sampler(levels, seed=first.seed, costs=first.costs, chains=8).run(tolerance=0.03)
    assert again.mean() == first.mean() and again.evaluations == first.evaluations


def test_nested_lists_and_dicts_are_the_same_hierarchy():
    grid = [[normal(0), normal(0.2)], [normal(0.3), normal(0.6)]]
    named = {(i, j): grid[i][j] for i in (1, 0) for j in (1, 0)}
    counts = [[900, 700], [600, 500]]
    first = pb.MultiIndexMCMC(grid, WALK, burn_in=200, seed=1, verbose=False)
    first = first.run(num_samples=counts)
    second = sampler(named, burn_in=200).run(num_samples={at: counts[at[0]][at[1]] for at in named})
    assert first.mean() == second.mean()
    assert first.table["draws"].tolist() == [3600, 2800, 2400, 2000]
    assert first.table["burn_in"].tolist() == [200] * 4
    assert_mean(first, 0.6)


def test_a_restriction_says_which_parameters_are_shared():
    def problem(dim):
        return pb.InferenceProblem(
            lambda xs: -2 * (xs[:, -1] - 1) ** 2,
            pb.Gaussian(np.zeros(dim)),
            qoi=lambda xs: xs[:, -1],
            vectorized=True,
        )

    def run(**options):
        kernel = pb.MHKernel(pb.CrankNicolsonProposal(1.0))
        return sampler([problem(1), problem(3)], kernel, **options).run(num_samples=1000)

    leading, last = run(), run(restrict=lambda x, level: x[-1:])
    assert_mean(leading, 0.8)
    assert_mean(last, 0.8)
    assert last.table["variance"][1] == 0 < last.table["standard_error"][1]
    assert leading.table["variance"][1] > 0.2


def test_a_coarse_map_drives_a_wider_level_in_batches():
    batches = []

    def wide(xs):
        batches.append(len(xs))
        return -0.5 * (xs[:, 0] - 1) ** 2

    levels = [normal(0, 0.25), pb.SamplingProblem(wide, 1, vectorized=True)]
    result = sampler(levels, pb.Gaussian([0], [0.25]), costs=[1, 4]).run(tolerance=0.03)
    assert_mean(result.transformed(lambda xs: np.c_[xs, xs**2], vectorized=True), [1, 2])
    assert sum(size for size in batches if size >= 128) > 0.95 * sum(batches)


def test_plain_monte_carlo_pairs_coarse_and_fine_increments():
    def euler(xs):
        return np.prod(1 + (0.5 + 0.3 * np.sqrt(xs.shape[1]) * xs) / xs.shape[1], axis=1)

    steps = [1, 4, 16]
    result = pb.MultilevelMonteCarlo(
        [euler] * 3,
        [pb.Gaussian(np.zeros(n)) for n in steps],
        restrict=lambda x, level: x.reshape(steps[level], -1).mean(axis=1),
        costs=steps,
        vectorized=True,
        seed=1,
        verbose=False,
    ).run(tolerance=0.0005)  # So small that the unseen jumps play no part in the shares.
    assert_mean(result, (1 + 0.5 / 16) ** 16)
    variances, draws = result.table["variance"][:, 0], result.table["draws"]
    # The leading increments alone would leave most of the quantity's own variance.
    assert variances[2] < 0.1 * result.variance()[0]
    best = np.sqrt(variances / [1, 5, 20])
    assert draws / draws[0] == pytest.approx(best / best[0], rel=0.2)


def test_python_models_are_called_from_the_calling_thread():
    callers = set()

    def log_density(x):
        callers.add(threading.get_ident())
        return -0.5 * x @ x

    sampler([pb.SamplingProblem(log_density, 1)] * 3, threads=4).run(num_samples=1000)
    assert callers == {threading.get_ident()}


def test_an_exception_keeps_the_estimate_so_far():
    calls = iter(range(1500))
    failing = pb.SamplingProblem(
        lambda xs: -0.5 * xs[:, 0] ** 2 + 0 * next(calls), 1, vectorized=True
    )
    with pytest.raises(StopIteration) as caught:
        sampler([normal(0.1), failing], costs=[1, 1]).run(tolerance=1e-3)
    partial = caught.value.partial_result
    assert not partial.converged
    assert_mean(partial, 0)


@pytest.mark.parametrize("method", ["MCMC", "Monte Carlo"])
def test_a_store_resumes_with_the_costs_that_it_timed(method, tmp_path):
    given, limit = [], [2500]

    def fine(xs):
        if len(given) > limit[0]:
            raise KeyboardInterrupt
        given.extend(xs[:, 0])
        return -0.5 * (xs[:, 0] - 0.5) ** 2

    def run(**options):
        if method == "MCMC":
            levels = [normal(0), pb.SamplingProblem(fine, 1, vectorized=True)]
            return sampler(levels, **options).run(tolerance=0.03)
        options = {"vectorized": True, "seed": 1, "verbose": False, **options}
        levels = [lambda xs: -0.5 * xs[:, 0] ** 2, fine]
        return pb.MultilevelMonteCarlo(levels, pb.Gaussian([0]), **options).run(tolerance=0.004)

    with pytest.raises(KeyboardInterrupt) as caught:
        run(store=tmp_path / "run")
    limit[0] = np.inf
    resumed = run(store=tmp_path / "run")
    # A few stored points are evaluated again, to see that the model is the same.
    assert 1 <= len(given) - resumed.evaluations[1] <= 1 + 2 * np.log2(len(given) / 16)
    assert np.array_equal(resumed.costs, caught.value.partial_result.costs)
    assert repr(resumed) == repr(run(costs=resumed.costs))
    assert repr(resumed) == repr(pb.load(tmp_path / "run").result())


def test_an_executor_changes_no_draw():
    def run(**options):
        levels = [normal(0, qoi=first), normal(0.5, qoi=first)]
        return repr(sampler(levels, pb.Gaussian([0]), costs=1, **options).run(num_samples=500))

    with ThreadPoolExecutor(2) as executor:
        assert run(executor=executor) == run()


def first(xs):
    return xs[:, 0]


@pytest.mark.parametrize(
    ("levels", "options", "goal", "message"),
    [
        (
            [normal(0), pb.SamplingProblem(lambda x: -np.inf if x[0] else 0.0, 1)],
            {"kernel": pb.MHKernel(pb.MHProposal(1.0))},
            {},
            "level 1 never accepted",
        ),
        ([normal(0)] * 2, {"costs": [50, 1]}, {}, "level 0 costs 50 times"),
        ([normal(0)] * 2, {"costs": [1, 1]}, {"tolerance": 1e-3, "max_cost": 3e4}, "max_cost"),
        ([normal(0)] * 2, {}, {"tolerance": 1e-9}, "do not fit in memory"),
        ([normal(0, qoi=lambda xs: xs > 9)] * 2, {}, {}, "never varied"),
    ],
)
def test_warnings_name_their_cause(levels, options, goal, message):
    with pytest.warns(pb.PullbackWarning) as caught:
        result = sampler(levels, **options).run([0], **(goal or {"tolerance": 0.1}))
    assert any(message in str(warning.message) for warning in caught)
    assert result.converged == ("costs 50" in message)
    assert np.isinf(result.standard_error()[0]) == ("never" in message)
    assert result.cost < 1.1 * goal.get("max_cost", np.inf)


GROWING = [normal(0, qoi=first), normal(0, dim=2, qoi=first)]


@pytest.mark.parametrize(
    ("levels", "options", "goal", "error", "message"),
    [
        (GROWING[::-1], {}, {}, ValueError, "level 0 has 2 parameters and level 1 only 1"),
        (
            [GROWING[0], normal(0, dim=2, qoi=lambda xs: xs)],
            {},
            {},
            ValueError,
            "1 on level 0 and 2 on level 1",
        ),
        ([normal(0), normal(0, dim=2)], {}, {}, ValueError, "qoi is missing on level 0"),
        ([GROWING[0], normal(0)], {}, {}, ValueError, "qoi is missing on level 1"),
        ([normal(0, qoi=lambda xs: np.nan * xs)], {}, {}, RuntimeError, "is NaN at"),
        (
            {(0, 0): normal(0), (1, 1): normal(0)},
            {},
            {},
            ValueError,
            r"not the coarser level \(0, 1\)",
        ),
        ([], {}, {}, ValueError, "must not be empty"),
        (normal(0), {}, {}, TypeError, "a list"),
        ([first], {}, {}, TypeError, "SamplingProblem"),
        (GROWING, {"kernel": pb.NUTSKernel()}, {}, TypeError, "MHKernel or a Map"),
        (
            GROWING,
            {"kernel": pb.MHKernel(pb.AMProposal(adapt_steps=5))},
            {},
            ValueError,
            "burn-in only",
        ),
        (GROWING, {"costs": [1, 2, 3]}, {}, ValueError, "each of the 2 levels"),
        (GROWING, {"costs": [1, np.nan]}, {}, ValueError, "costs must be positive"),
        (GROWING, {"chains": 0}, {}, ValueError, "chains"),
        (GROWING, {"restrict": lambda x, level: x[:1] ** 2}, {}, ValueError, "must be linear"),
        (GROWING, {"restrict": lambda x, level: x}, {}, ValueError, "must give 1 finite"),
        (GROWING, {"restrict": lambda x, level: 0 * x[:1]}, {}, ValueError, "follows from"),
        (GROWING, {}, {"tolerance": 0}, ValueError, "tolerance must be positive"),
        (GROWING, {}, {"tolerance": [1, 1]}, ValueError, "each of 1 entries"),
        (GROWING, {}, {"tolerance": 1, "num_samples": 5}, TypeError, "not both"),
        (GROWING, {}, {"num_samples": 10**15}, ValueError, "too large"),
        (GROWING, {}, {"tolerance": 1, "x0": [0, 0, 0]}, ValueError, "x0 has 3"),
    ],
)
def test_bad_input_is_refused_by_name(levels, options, goal, error, message):
    with pytest.raises(error, match=message):
        sampler(levels, burn_in=10, **options).run(**(goal or {"tolerance": 0.1}))


@pytest.mark.filterwarnings("ignore:term 1 has a few values far beyond the rest")
def test_a_smooth_correction_does_not_hide_a_rare_jump():
    levels = [lambda xs: (xs[:, 0] > 0.03) + 1e-3 * xs[:, 0], lambda xs: 1.0 * (xs[:, 0] > 0)]
    runs, covered = 100, 0
    for seed in range(runs):
        options = {"costs": [1, 100], "vectorized": True, "seed": seed, "verbose": False}
        result = pb.MultilevelMonteCarlo(levels, pb.Gaussian(0), **options).run(tolerance=0.003)
        covered += abs(result.mean()[0] - 0.5) < 2 * result.standard_error()[0]
    # A count of rare jumps has no normal tail, so it is the coverage that is judged.
    assert covered > 0.954 * runs - 3 * np.sqrt(0.954 * 0.046 * runs)


def test_a_slow_parameter_among_many_is_not_overlooked():
    def fine(xs):
        return -0.5 * (xs[:, :7] ** 2).sum(axis=1) - 0.5 * ((xs[:, 7] - 200) / 100) ** 2

    levels = [
        normal(0, dim=7, qoi=lambda xs: xs[:, 0]),
        pb.SamplingProblem(fine, 8, qoi=lambda xs: xs[:, 0] + xs[:, 7] / 1000, vectorized=True),
    ]
    with pytest.warns(pb.PullbackWarning, match="had not settled"):
        assert not sampler(levels, costs=[1, 10]).run(tolerance=0.03).converged
