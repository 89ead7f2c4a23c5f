"""Plain and quasi Monte Carlo from Python."""

import pickle

import numpy as np
import pytest
from scipy.stats import qmc

import pullback as pb

CUBE = pb.Prior([pb.Uniform(0, 1)] * 3)
QUIET = {"seed": 1, "verbose": False}
# Student's t with 15 degrees of freedom exceeds this in size with probability 1e-5.
T_LIMIT = 6.5


def moments(xs):
    return np.stack([xs.prod(axis=-1), np.exp(xs[..., 0])], axis=-1)


@pytest.mark.parametrize("quasi", [False, True])
def test_estimates_are_of_the_quantity(quasi):
    result = pb.run_monte_carlo(moments, CUBE, 4096, quasi=quasi, **QUIET)
    assert result.draws.shape == ((16, 256, 2) if quasi else (1, 4096, 2))
    np.testing.assert_allclose(result.qois, moments(result.xs), rtol=1e-15)
    assert np.all(abs(result.mean() - [1 / 8, np.e - 1]) < T_LIMIT * result.standard_error())
    groups = result.draws.mean(axis=1) if quasi else result.qois
    error = groups.std(axis=0, ddof=1) / np.sqrt(len(groups))
    if quasi:
        values = np.sort(result.qois, axis=0)
        ends = [values[15] - values[0], values[-1] - values[-16]]
        error = np.hypot(error, np.max([*np.diff(values, axis=0), *ends], axis=0) * 2**0.5 / 4096)
    np.testing.assert_allclose(result.standard_error(), error)
    np.testing.assert_allclose(result.block(1).standard_error(), error[1:])
    assert (result.evaluations, result.seed, result.warnings) == (4096, 1, [])
    batched = pb.run_monte_carlo(moments, CUBE, 4096, quasi=quasi, vectorized=True, **QUIET)
    assert repr(pickle.loads(pickle.dumps(batched))) == repr(result)


def test_the_points_are_a_scrambling_of_scipys_sobol_points():
    # Nested scrambling keeps, for every pair of points, the number of leading digits they share.
    def shared_digits(points):
        cells = (points * 2**9).astype(int)
        return np.frexp(cells[:, None] ^ cells[None, ::37])[1]

    cube = pb.Prior([pb.Uniform(0, 1)] * 40)
    result = pb.run_monte_carlo(lambda x: x[0], cube, 1024, quasi=True, replicates=2, **QUIET)
    plain = qmc.Sobol(40, scramble=False).random(512)
    assert np.array_equal(shared_digits(result.xs[512:]), shared_digits(plain))
    assert not np.any(result.xs[:512] == result.xs[512:])


def test_importance_sampling_gains_from_sobol_points():
    def run(quasi):
        return pb.run_importance_sampling(
            lambda xs: xs.sum(axis=1), CUBE, 4096, quasi=quasi, **QUIET
        )

    result, exact = run(True), 3 * np.log(1 - 1 / np.e)
    assert abs(result.log_evidence - exact) < T_LIMIT * result.log_evidence_error
    assert result.log_evidence_error < run(False).log_evidence_error / 10


@pytest.mark.parametrize("quasi", [False, True])
@pytest.mark.parametrize("finished", [0, 1, 100, 700])
def test_an_exception_loses_no_finished_evaluation(quasi, finished):
    seen = []

    def qoi(x):
        if len(seen) == finished:
            raise OSError("mine")
        seen.append(x)
        return x

    with pytest.raises(OSError, match="mine") as raised:
        pb.run_monte_carlo(qoi, CUBE, 4096, quasi=quasi, **QUIET)
    assert "the point" in raised.value.__notes__[0]
    partial = raised.value.partial_result
    assert np.array_equal(partial.qois, seen) if finished else partial is None


def test_nan_is_reported_and_never_averaged_away():
    with pytest.warns(pb.PullbackWarning, match=r"qoi\[1\] is NaN"):
        result = pb.run_monte_carlo(
            lambda x: [x[0], x[1] if x[1] < 0.99 else np.nan], CUBE, 1000, **QUIET
        )
    for estimate in [result.mean(), result.sd(), result.quantile(0.5)]:
        assert np.isnan(estimate).tolist() == [False, True]


def test_replicates_without_sobol_points_are_refused():
    with pytest.raises(ValueError, match=r"^replicates "):
        pb.run_monte_carlo(moments, CUBE, 100, replicates=4)
