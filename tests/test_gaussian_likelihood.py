"""Forward models and gradients as aids to pb.sample, and rotated maps."""

import numpy as np
import pytest

import pullback as pb

DESIGN = np.array([[1.0, 0.5], [0.0, 2.0], [1.0, -1.0]])
DATA = np.array([0.7, -0.4, 1.1])
NOISE = np.array([[0.04, 0.01, 0.0], [0.01, 0.09, 0.0], [0.0, 0.0, 0.01]])
PRIOR = pb.Gaussian(np.zeros(2))


def forward(x):
    return x @ DESIGN.T


def log_normal(gap, covariance):
    square = gap @ np.linalg.solve(covariance, gap)
    return -0.5 * (square + np.linalg.slogdet(2 * np.pi * covariance)[1])


def sample(likelihood, **settings):
    return pb.sample(likelihood, PRIOR, **{"seed": 1, "verbose": False, **settings})


def assert_exact(result):
    spread = DESIGN @ DESIGN.T + NOISE
    mean = DESIGN.T @ np.linalg.solve(spread, DATA)
    assert result.converged
    assert (abs(result.mean() - mean) < 4.5 * result.standard_error()).all()
    assert abs(result.log_evidence - log_normal(DATA, spread)) < 4.5 * result.log_evidence_error


@pytest.mark.parametrize("vectorized", [False, True])
def test_its_values_are_normal_log_densities(vectorized):
    xs = np.random.default_rng(1).normal(size=(5, 2))
    for noise, covariance in [
        ({"sd": 0.3}, 0.09 * np.eye(3)),
        ({"sd": [0.1, 0.2, 0.3]}, np.diag([0.01, 0.04, 0.09])),
        ({"covariance": NOISE}, NOISE),
    ]:
        likelihood = pb.GaussianLikelihood(forward, DATA, **noise, vectorized=vectorized)
        exact = [log_normal(DATA - forward(x), covariance) for x in xs]
        np.testing.assert_allclose(likelihood(xs), exact, rtol=1e-12)
        assert likelihood(xs[0]) == pytest.approx(exact[0], rel=1e-12)
        assert likelihood(xs[:0]).shape == (0,)


@pytest.mark.parametrize("vectorized", [False, True])
def test_sample_takes_a_forward_model_and_counts_its_points(vectorized):
    sizes = []

    def counted(x):
        sizes.append(len(x) if vectorized else 1)
        return forward(x)

    result = sample(pb.GaussianLikelihood(counted, DATA, covariance=NOISE, vectorized=vectorized))
    assert_exact(result)
    assert result.evaluations == sum(sizes)


def test_sample_calls_a_gradient():
    calls = []

    def gradient(x):
        calls.append(x)
        return DESIGN.T @ np.linalg.solve(NOISE, DATA - forward(x))

    assert_exact(sample(lambda x: log_normal(DATA - forward(x), NOISE), gradient=gradient))
    assert calls


def test_a_forward_model_that_fails_is_raised_or_rejected():
    def fragile(x):
        if x[0] < -1:
            raise FloatingPointError("diverged")
        return forward(x)

    likelihood = pb.GaussianLikelihood(fragile, DATA, covariance=NOISE)
    with pytest.raises(FloatingPointError, match="diverged"):
        sample(likelihood)
    with pytest.warns(pb.PullbackWarning, match="zero density"):
        assert_exact(sample(likelihood, on_error="reject"))


@pytest.mark.parametrize(
    ("name", "arguments"),
    [
        ("data", {"data": []}),
        ("data", {"data": [1, np.nan, 2]}),
        ("sd", {"sd": 0}),
        ("sd", {"sd": [1, 2]}),
        ("sd", {"sd": None}),
        ("sd", {"covariance": NOISE}),
        ("covariance", {"sd": None, "covariance": np.eye(2)}),
        ("covariance", {"sd": None, "covariance": -NOISE}),
        ("forward", {"forward": lambda x: x}),
    ],
)
def test_bad_arguments_are_refused_by_name(name, arguments):
    with pytest.raises(ValueError, match=f"^{name} "):
        sample(pb.GaussianLikelihood(**{"forward": forward, "data": DATA, "sd": 1, **arguments}))


def test_a_rotated_map_has_no_marginals():
    mixture = sample(pb.GaussianLikelihood(forward, DATA, covariance=NOISE)).map
    assert mixture.informed_dim == 2
    assert mixture.to_dirt(seed=1).marginal(1).dim == 1
    with pytest.raises(ValueError, match="rotate"):
        mixture.to_dirt(seed=1, rotate=True).marginal(1)
