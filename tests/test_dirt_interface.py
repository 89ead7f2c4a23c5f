"""That pb.DIRT's settings reach the builder, and its report, warnings and errors reach Python."""

import _thread
import gc
import pickle
import weakref

import numpy as np
import pytest

import pullback as pb

PRIOR = pb.Prior({"a": pb.Normal(0, 1), "b": pb.Normal(0, 1)})
FIXED = {"basis": pb.Lagrange1(20), "rank": 4, "betas": [0.1, 0.4, 1]}
LOG_EVIDENCE = np.log(2 * np.pi / 4)


def banana(xs):
    return 0.5 * xs[:, 0] ** 2 + 8 * (xs[:, 1] - 0.5 * xs[:, 0] ** 2) ** 2


def build(potential=banana, prior=PRIOR, **settings):
    return pb.DIRT(potential, prior, **{"seed": 1, "verbose": False, **settings})


def test_a_default_build_is_a_map_that_counts_its_evaluations():
    sizes = []
    dirt = build(lambda xs: sizes.append(len(xs)) or banana(xs))
    report = dirt.report
    assert isinstance(dirt, pb.Map)
    assert (dirt.dim, dirt.names) == (2, ["a", "b"])
    assert dirt.evaluations == report.evaluations == sum(sizes)
    assert min(sizes) > 0
    assert dirt.num_layers == len(report.layers)
    assert (report.finished, report.seed, report.warnings) == (True, 1, [])

    xs = dirt.random(20_000, seed=2)
    roots = np.exp((dirt.eval_potential(xs) - banana(xs) - LOG_EVIDENCE) / 2)
    assert 1 - roots.mean() < 0.1**2 + 4 * roots.std() / np.sqrt(len(xs))
    # A few hundred weights, whose spread is about 3 Hellinger distances, put it within 0.02.
    assert dirt.log_evidence == report.log_evidence == pytest.approx(LOG_EVIDENCE, abs=0.1)


@pytest.mark.parametrize("ratio", ["exact", "approximate"])
def test_fixed_settings_appear_in_the_report(ratio):
    dirt = build(**FIXED, ratio=ratio)
    layers = dirt.report.layers
    assert [(layer.beta, layer.ranks) for layer in layers] == [(0.1, [4]), (0.4, [4]), (1, [4])]
    assert ratio in layers[-1].kind
    assert all(layer.evaluations > 0 and 0 <= layer.hellinger < 1 for layer in layers)
    assert len(repr(dirt.report).splitlines()) == 5
    assert dirt.report.stop in repr(dirt.report)
    assert "ranks=[4]" in repr(layers[0])
    assert "num_layers=3" in repr(dirt)


def test_a_larger_basis_costs_more_evaluations_in_a_sweep():
    once = FIXED | {"max_sweeps": 1}
    small, large = (build(**once | {"basis": pb.LagrangeP(order, 20)}) for order in (1, 3))
    assert small.evaluations == build(**once).evaluations < large.evaluations


def test_a_seed_repeats_the_map_on_any_threads_and_a_fresh_one_is_recorded():
    first = build(**FIXED, threads=1)
    draws = first.random(100, seed=1)
    np.testing.assert_array_equal(build(**FIXED, threads=3).random(100, seed=1), draws)
    assert not np.array_equal(build(**FIXED, seed=2).random(100, seed=1), draws)

    def gentle(xs):
        return (xs**2).sum(axis=1)

    fresh = build(gentle, **FIXED, seed=None)
    again = build(gentle, **FIXED, seed=fresh.report.seed)
    np.testing.assert_array_equal(again.random(100, seed=1), fresh.random(100, seed=1))


def test_progress_goes_to_stderr_unless_silenced(capsys):
    build(**FIXED)
    assert capsys.readouterr() == ("", "")
    pb.DIRT(banana, PRIOR, **FIXED, seed=1)
    out, err = capsys.readouterr()
    assert out == ""
    assert [line.split(":")[0] for line in err.splitlines()] == ["layer 1", "layer 2", "layer 3"]


def test_a_cap_that_is_reached_is_a_warning():
    with pytest.warns(pb.PullbackWarning) as caught:
        dirt = build(lambda xs: 1e4 * banana(xs), max_layers=1, mode_search=False, regression=False)
    assert [str(warning.message) for warning in caught] == dirt.report.warnings
    assert "max_layers" in dirt.report.stop
    assert not dirt.report.finished


def test_exceptions_are_raised_or_counted_as_asked():
    def fragile(xs):
        if (xs[:, 0] < -2.5).any():
            raise FloatingPointError("diverged")
        return banana(xs)

    with pytest.raises(FloatingPointError, match="diverged"):
        build(fragile, **FIXED)
    with pytest.warns(pb.PullbackWarning, match="zero density"):
        build(fragile, **FIXED, on_error="reject")


def test_reject_absorbs_neither_ctrl_c_nor_a_wrong_shape():
    with pytest.raises(KeyboardInterrupt):
        build(lambda xs: _thread.interrupt_main() or banana(xs), on_error="reject")
    with pytest.raises(ValueError, match="potential must return shape"):
        build(lambda xs: xs, on_error="reject")


def test_the_map_lets_go_of_the_model():
    def potential(xs):
        return banana(xs)

    reference = weakref.ref(potential)
    dirt = build(potential, **FIXED)
    del potential
    gc.collect()
    assert reference() is None
    assert np.isfinite(dirt.random(1, seed=1)).all()


@pytest.mark.parametrize(
    ("name", "value", "error"),
    [
        ("potential", 1.0, TypeError),
        ("prior", [0, 1], TypeError),
        ("basis", 30, TypeError),
        ("rank", 0, ValueError),
        ("rank", -1, ValueError),
        ("rank", 2.5, TypeError),
        ("max_rank", 0, ValueError),
        ("betas", [], ValueError),
        ("betas", [0.5], ValueError),
        ("betas", [np.nan, 1], ValueError),
        ("betas", [[1]], ValueError),
        ("ratio", "eratio", ValueError),
        ("tolerance", np.nan, ValueError),
        ("tolerance", "small", TypeError),
        ("defensive", 1, ValueError),
        ("max_sweeps", 0, ValueError),
        ("max_layers", 0, ValueError),
        ("max_evaluations", -1, ValueError),
        ("mode_search", "no", TypeError),
        ("regression", "no", TypeError),
        ("on_error", "ignore", ValueError),
        ("seed", -1, ValueError),
        ("threads", 0, ValueError),
    ],
)
def test_bad_settings_are_refused_by_name_before_any_evaluation(name, value, error):
    with pytest.raises(error, match=f"^{name} must"):
        build(**{"potential": pytest.fail, name: value})


def test_bases_check_their_sizes_and_pickle():
    for basis, size in [(pb.Lagrange1(30), 31), (pb.LagrangeP(order=3, num_elems=5), 16)]:
        for copy in (pickle.loads(pickle.dumps(basis)), eval(repr(basis), vars(pb).copy())):
            assert (type(copy), copy.order, copy.size) == (type(basis), basis.order, size)
    with pytest.raises(ValueError, match=r"^num_elems"):
        pb.Lagrange1(0)
    with pytest.raises(ValueError, match=r"^order"):
        pb.LagrangeP(0, 5)
