import numpy as np
import pytest
from scipy.stats import norm

import pullback as pb

Z = 4.0


def test_the_independence_sampler_corrects_a_wide_map():
    xs, own = pb.Gaussian([0.0], 4.0).eval_irt(np.random.default_rng(1).normal(size=20_000))
    potentials = np.where(xs[:, 0] > 0, 0.5 * xs[:, 0] ** 2, np.inf)
    result = pb.run_independence_sampler(xs, own, potentials, seed=1)
    assert result.converged and result.xs.min() > 0
    np.testing.assert_array_equal(result.potentials, 0.5 * result.xs[:, 0] ** 2)
    assert abs(result.mean()[0] - np.sqrt(2 / np.pi)) < Z * result.standard_error()[0]
    assert abs(result.log_evidence - 0.5 * np.log(np.pi / 2)) < Z * result.log_evidence_error
    assert result.acceptance_rate == np.mean(np.diff(result.xs[:, 0]) != 0)


def test_the_independence_sampler_names_bad_input_and_counts_nan():
    xs, zeros = np.arange(4.0), np.zeros(4)
    for arguments, name in [
        ((xs[:3], zeros, zeros), "xs"),
        ((xs, zeros[:3], zeros), "map_potentials"),
        ((xs, zeros + np.inf, zeros), "map_potentials"),
        ((xs, zeros, zeros + np.inf), "potentials"),
        ((xs, zeros, zeros - np.inf), "potentials"),
        (([], [], []), "potentials|xs"),
    ]:
        with pytest.raises(ValueError, match=f"^({name})"):
            pb.run_independence_sampler(*arguments)
    with pytest.warns(pb.PullbackWarning, match=r"1 of 4 points, first at \[2.0\]"):
        result = pb.run_independence_sampler(xs, zeros, [0, 0, np.nan, 0])
    assert result.xs[:, 0].tolist() == [0, 1, 1, 3]


def test_divergences_between_shifted_normals_are_right_with_honest_errors():
    shift, repeats = 0.6, 300
    exact = {
        "hellinger": np.sqrt(-np.expm1(-(shift**2) / 8)),
        "kl": shift**2 / 2,
        "reverse_kl": shift**2 / 2,
        "total_variation": 2 * norm.cdf(shift / 2) - 1,
    }
    draws = np.random.default_rng(1).normal(size=(repeats, 10_000))
    found = [pb.Divergences(shift * xs + 5000) for xs in draws]
    for name, value in exact.items():
        estimates, errors = np.transpose([getattr(one, name) for one in found])
        gaps = (estimates - value) / errors
        assert abs(gaps.mean()) < Z / np.sqrt(repeats), name
        assert abs(gaps.std() - 1) < Z / np.sqrt(2 * repeats), name


def test_divergences_at_equal_and_zero_weights():
    same, half = pb.Divergences([3.0] * 4), pb.Divergences([0, -np.inf] * 2)
    assert same.hellinger == same.kl == same.reverse_kl == same.total_variation == (0, 0)
    found = [half.hellinger[0], half.kl[0], half.reverse_kl[0], half.total_variation[0]]
    np.testing.assert_allclose(found, [np.sqrt(1 - 0.5**0.5), np.log(2), np.inf, 0.5])
    with pytest.raises(ValueError, match="log_weights"):
        pb.Divergences([0, np.nan])


def test_sobol_draws_put_one_point_in_each_slice_of_equal_mass():
    prior = pb.Prior([pb.Uniform(0, 1), pb.Exponential(1), pb.Normal(0, 1)])
    xs = prior.sobol(256, seed=1)
    levels = np.column_stack([xs[:, 0], -np.expm1(-xs[:, 1]), norm.cdf(xs[:, 2])])
    assert np.all(np.arange(256) == np.sort(np.floor(256 * levels), axis=0).T)
    assert not np.array_equal(xs, prior.sobol(256, seed=2))
