"""`plot()`, `to_arviz()` and the statistics behind them."""

import io
import sys
import warnings
from xml.etree import ElementTree

import matplotlib
import numpy as np
import pytest
import remote
from matplotlib import pyplot
from remote import PRIOR, QUIET
from scipy import stats

import pullback as pb
from pullback import _pullback as native

matplotlib.use("agg")
with warnings.catch_warnings(action="ignore"):
    import arviz

NAMES = [r"cost $\frac{$", "<script>a&b", "_k_1"]
KINDS = ["corner", "marginal", "trace", "rank", "autocorrelation"]


@pytest.fixture(autouse=True)
def close_figures():
    yield
    pyplot.close("all")


def normal(*shape):
    return np.random.default_rng(1).normal(size=shape)


def texts(figure):
    """What the figure says, once it has really been drawn."""
    with matplotlib.rc_context({"svg.fonttype": "none"}):
        figure.savefig(page := io.StringIO(), format="svg")
    return [node.text for node in ElementTree.fromstring(page.getvalue()).iterfind(".//{*}text")]


def test_histograms_are_numpys():
    xs, weights = normal(500, 2), np.exp(normal(1000)[500:])
    ranges, masses = native._histograms(pb.SampleEstimator(xs, weights), 13)
    for column, ends, found in zip(xs.T, ranges, masses, strict=True):
        expected = np.histogram(column, 13, ends, weights=weights / weights.sum())[0]
        np.testing.assert_allclose(found, expected, atol=1e-14)


def test_contours_of_weighted_draws_enclose_the_regions_of_their_target():
    # Draws from N(0, 1.5^2 I), weighted to a correlated Gaussian.
    target, xs = stats.multivariate_normal([0, 0], [[1, 0.8], [0.8, 1]]), 1.5 * normal(100_000, 2)
    draws = pb.SampleEstimator(xs, log_weights=target.logpdf(xs) + (xs**2).sum(axis=1) / 4.5)
    heights, levels = native._joint(draws, draws.ess[0], [0.5, 0.9])
    cell = np.prod(np.diff(native._histograms(draws, 1)[0]) / (len(heights) - 1))
    for mass, level in zip([0.5, 0.9], levels, strict=True):
        # The area's relative error is about 1.5 / sqrt(ESS) = 0.8%, and the grid adds as much.
        area = np.pi * 0.6 * stats.chi2(2).ppf(mass)
        assert (heights > level).sum() * cell == pytest.approx(area, rel=0.04)


def test_rank_histograms_count_ranks_and_spread_ties():
    draws = normal(3, 100, 1) + np.array([0, 0, 1])[:, None, None]
    ranks = stats.rankdata(draws).reshape(3, 100) - 0.5
    expected = [np.histogram(chain, 10, (0, 300))[0] / 10 for chain in ranks]
    np.testing.assert_allclose(native._rank_histograms(pb.SampleEstimator(draws), 10)[0], expected)
    stuck = pb.SampleEstimator(np.repeat([1.0, 2.0], 10).reshape(2, 10, 1))
    np.testing.assert_allclose(native._rank_histograms(stuck, 4)[0], [[2, 2, 0, 0], [0, 0, 2, 2]])


@pytest.mark.parametrize("scale", [1e-200, 1, 1e200])
def test_autocorrelations_are_those_of_each_chain(scale):
    draws = normal(3, 400, 1).cumsum(axis=1)
    draws[2] = 0.1
    found = native._autocorrelations(pb.SampleEstimator(scale * draws), 400)[0]
    for chain, row in zip(draws[:2, :, 0], found, strict=False):
        sums = np.correlate(chain - chain.mean(), chain - chain.mean(), "full")[399:]
        np.testing.assert_allclose(row, sums / sums[0], atol=1e-12)
    assert (found[2] == 1).all()


@pytest.mark.parametrize("kind", KINDS)
def test_names_stay_text_in_every_plot(kind):
    figure = pb.SampleEstimator(normal(2, 100, 3), names=NAMES).plot(kind)
    assert set(NAMES) <= set(texts(figure))


def test_names_stay_text_in_notebooks():
    draws = pb.SampleEstimator(normal(2, 100, 3), names=NAMES)
    for page in (draws._repr_html_(), draws.summary()._repr_html_()):
        root = ElementTree.fromstring(f"<body>{page}</body>")
        assert set(NAMES) <= {cell.text for cell in root.iter("th")}
        # Otherwise Jupyter would typeset whatever stands between two dollar signs.
        assert "tex2jax_ignore" in page


@pytest.mark.parametrize("kind", KINDS)
def test_draws_that_are_few_and_stuck_can_be_plotted(kind):
    assert "x[1]" in texts(pb.SampleEstimator(np.full((2, 3, 2), [0, 1e9])).plot(kind))


def test_many_coordinates_are_cut_with_a_note_or_chosen():
    draws = pb.SampleEstimator(normal(1, 30, 50))
    figure = draws.plot("marginal")
    assert len(figure.axes) == 40
    assert "the first 40 of 50 coordinates" in figure.get_suptitle()
    assert [panel.get_title() for panel in draws.plot("trace", ["x[45]", 2]).axes] == [
        "x[45]",
        "x[2]",
    ]
    with pytest.raises(ValueError, match="at most 20 coordinates, not 50"):
        draws.plot("corner", slice(None))


def test_plots_that_would_mislead_are_refused():
    for kind in ["trace", "rank", "autocorrelation"]:
        with pytest.raises(ValueError, match="weighted"):
            remote.weigh().plot(kind)
    with pytest.raises(ValueError, match="only one"):
        pb.SampleEstimator(normal(50)).plot("rank")
    with pytest.raises(ValueError, match="kind must be one of 'corner'"):
        pb.SampleEstimator(normal(50)).plot("pairs")
    with pytest.raises(ValueError, match=r"finite.*qoi\[0\]"):
        pb.SampleEstimator(normal(50)).transformed(lambda x: np.nan).plot()


@pytest.mark.filterwarnings("ignore::pullback.PullbackWarning")
def test_the_plot_of_a_map_shows_each_layer():
    dirt = pb.DIRT(remote.potential, PRIOR, basis=pb.Lagrange1(8), betas=[0.2, 1], **QUIET)
    figure = dirt.plot()
    stages = [panel.lines[0].get_xydata() for panel in figure.axes[:3]]
    np.testing.assert_array_equal(stages[0], PRIOR.random(2000, seed=0))
    np.testing.assert_array_equal(stages[2], dirt.random(2000, seed=0))
    assert stages[0][:, 0].std() > stages[1][:, 0].std() > stages[2][:, 0].std()
    assert {"first guess", "layer 1, β = 0.2", "layer 2, β = 1", "a", "b"} <= set(texts(figure))


@pytest.mark.filterwarnings("ignore::pullback.PullbackWarning")
def test_the_plot_of_levels_shows_the_terms_of_the_chosen_entry():
    levels = [lambda xs, h=h: xs * (1 - h) for h in (0.5, 0.25, 0.125)]
    estimator = pb.MultilevelMonteCarlo(levels, PRIOR, costs=[1, 4, 16], vectorized=True, **QUIET)
    result = estimator.run(num_samples=200)
    figure = result.plot(result.names[1])
    variances = figure.axes[1].lines[0].get_ydata()
    np.testing.assert_array_equal(variances, result.table["variance"][:, 1])
    assert result.names[1] in texts(figure)


def test_a_missing_library_is_named_with_its_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "arviz", None)
    with pytest.raises(ModuleNotFoundError, match=r"needs arviz.*extra 'arviz'"):
        pb.SampleEstimator(normal(50)).to_arviz()


def test_chains_reach_arviz_whole():
    problem = pb.InferenceProblem(remote.log_likelihood, PRIOR, qoi=remote.forward)
    result = pb.MultiChainMCMC(problem, pb.MHKernel(pb.MHProposal()), 200, **QUIET).run()
    data = result.to_arviz()
    np.testing.assert_array_equal(data.posterior["b"], result.draws[..., 1])
    np.testing.assert_array_equal(data.sample_stats["lp"], -result.potentials.reshape(4, 200))
    np.testing.assert_array_equal(data["qoi"]["qoi"], result.qois.reshape(4, 200, 3))
    assert float(arviz.ess(data)["a"]) == pytest.approx(pb.ess(result, "bulk")[0])
    assert list(arviz.summary(data).index) == ["a", "b"]
    assert data.posterior.attrs["warnings"] == "\n".join(result.warnings)


def test_weighted_draws_are_resampled_and_say_so():
    data = pb.SampleEstimator([0, 1], weights=[0.9, 0.1]).to_arviz()
    assert float(data.posterior["x"].mean()) == pytest.approx(0.1)
    assert data.posterior.attrs["weight_ess"] == pytest.approx(1 / 0.82)
    assert float(arviz.ess(data)["x"][0]) < 10

    result = remote.weigh(n=2000)
    data = result.to_arviz()
    counts = (result.xs[:, 0] == data.posterior["a"].values.T).sum(axis=0)
    assert np.abs(counts - 2000 * result.weights).max() < 1
    xs = np.stack([data.posterior[name][0] for name in "ab"], axis=1)
    np.testing.assert_array_equal(-data.sample_stats["lp"][0], remote.potential(xs))


@pytest.mark.filterwarnings("ignore::pullback.PullbackWarning")
def test_each_term_of_a_multilevel_estimate_is_a_group_and_none_is_a_posterior():
    levels = [lambda xs, h=h: xs * (1 - h) for h in (0.5, 0.25)]
    estimator = pb.MultilevelMonteCarlo(levels, PRIOR, costs=[1, 4], vectorized=True, **QUIET)
    result = estimator.run(num_samples=200)
    data = result.to_arviz()
    means = [data[f"term_{level}"]["qoi"].mean(["chain", "draw"]) for level in range(2)]
    np.testing.assert_allclose(sum(means), result.mean())
    assert list(arviz.summary(data, group="term_1", kind="stats").index) == result.names
    assert not hasattr(data, "posterior")


def test_every_name_gets_an_array_of_its_own():
    names = [*NAMES, "m/s", "chain", "v", "v[0]", "v[1]", "w[0]", "w_dim_0", "", "a", "a", "A"]
    draws = np.broadcast_to(np.arange(len(names)), (2, 5, len(names)))
    posterior = pb.SampleEstimator(draws, names=names).to_arviz().posterior
    found = [posterior[name].values[0, 0].ravel() for name in posterior.data_vars]
    assert np.concatenate(found).tolist() == list(range(len(names)))
    assert list(posterior.data_vars)[:3] == NAMES
