"""Exact sampling through a map, and its results, as Python sees them."""

import _thread
import copy
import gc
import pickle

import numpy as np
import pytest
from chains import Z_LIMIT

import pullback as pb

MEAN, COVARIANCE = np.array([1.0, -2.0]), np.array([[1.0, 0.9], [0.9, 4.0]])
EXACT = pb.Gaussian(MEAN, COVARIANCE)
ROUGH = pb.Prior({"a": pb.Normal(0.5, 1.5), "<b>&": pb.Normal(-1, 3)})
QUIET = {"seed": 1, "verbose": False}


def pcn(potential=EXACT.eval_potential, dirt=ROUGH, n=10_000, **settings):
    return pb.run_irt_pcn(potential, dirt, n, **{**QUIET, **settings})


def weighted(potential=EXACT.eval_potential, dirt=ROUGH, n=10_000, **settings):
    return pb.run_importance_sampling(potential, dirt, n, **{**QUIET, **settings})


def banana(xs):
    return 0.5 * xs[:, 0] ** 2 + 8 * (xs[:, 1] - 0.5 * xs[:, 0] ** 2) ** 2


@pytest.fixture(scope="module")
def dirt():
    return pb.DIRT(banana, ROUGH, basis=pb.Lagrange1(30), rank=6, betas=[0.1, 0.4, 1], **QUIET)


@pytest.mark.parametrize("dt", [0.5, 2, 10])
def test_a_maps_own_density_accepts_everything_with_the_proposals_autocorrelation(dirt, dt):
    n, exact = 40_000, (2 - dt) / (2 + dt)
    result = pcn(dirt.eval_potential, dirt, n, dt=dt, chains=2)
    assert (result.acceptance_rate, result.evaluations) == (1.0, 2 * n + 2 + 2 * n // 20)
    rs = dirt.eval_rt(result.draws[0])[0]
    lag_one = (rs[1:] * rs[:-1]).sum(axis=0) / (rs**2).sum(axis=0)
    assert np.all(abs(lag_one - exact) < Z_LIMIT * np.sqrt((1 - exact**2) / n))


def test_chains_through_a_built_map_are_exact(dirt):
    result = pcn(banana, dirt, chains=4)
    assert np.all(abs(result.mean() - [0, 0.5]) < Z_LIMIT * result.standard_error())
    assert abs(result.log_evidence - np.log(np.pi / 2)) < Z_LIMIT * result.log_evidence_error
    assert result.map is dirt
    assert np.array_equal(pickle.loads(pickle.dumps(result)).draws, result.draws)


def test_the_result_holds_arrays_diagnostics_and_provenance():
    result = pcn(chains=3)
    assert (result.draws.shape, result.names) == ((3, 10_000, 2), ["a", "<b>&"])
    assert np.array_equal(result.xs, result.draws.reshape(-1, 2))
    assert np.array_equal(result.potentials, EXACT.eval_potential(result.xs))
    assert (result.converged, result.warnings, result.weights) == (True, [], None)
    assert (result.evaluations, result.seed) == (30_003 + 1500, 1)
    moved = np.any(np.diff(result.draws, axis=1) != 0, axis=2).mean()
    assert result.acceptance_rate == pytest.approx(moved, abs=1e-4)
    assert np.array_equal(result.ess, pb.ess(result.draws))
    assert np.array_equal(result.rhat, pb.rhat(result.draws))
    np.testing.assert_allclose(result.iacts, 30_000 / pb.ess(result, "mean"))
    np.testing.assert_allclose(result.covariance(), np.cov(result.xs.T))
    assert np.all(abs(result.mean() - MEAN) < Z_LIMIT * result.standard_error())


def test_arrays_outlive_the_result_and_cannot_spoil_it():
    result = pcn()
    xs, expected = result.xs, result.xs.copy()
    with pytest.raises(ValueError, match="read-only"):
        xs[0] = 0
    with pytest.raises(ValueError, match="WRITEABLE"):
        xs.flags.writeable = True
    del result
    gc.collect()
    pcn(seed=2)
    assert np.array_equal(xs, expected)


def test_importance_sampling_gives_weighted_estimates_and_the_evidence():
    result = weighted(lambda xs: EXACT.eval_potential(xs) + 800)
    assert abs(result.log_evidence + 800) < Z_LIMIT * result.log_evidence_error < 0.1
    assert np.all(abs(result.mean() - MEAN) < Z_LIMIT * result.standard_error())
    np.testing.assert_allclose(
        result.log_weights, ROUGH.eval_potential(result.xs) - result.potentials
    )
    np.testing.assert_allclose(result.mean(), result.weights @ result.xs)
    assert result.ess == pytest.approx(1 / (result.weights**2).sum())
    assert result.pareto_k == pb.pareto_k(result.log_weights)
    assert (result.converged, result.evaluations, result.seed) == (True, 10_000 + 500, 1)


@pytest.mark.parametrize("run", [pcn, weighted])
def test_results_print_as_tables_and_names_stay_text(run):
    result = run()
    heading, columns, first, second = repr(result).splitlines()
    assert heading.startswith(type(result).__name__)
    assert columns.split()[:3] == ["mean", "sd", "se"]
    assert float(first.split()[1]) == pytest.approx(result.mean()[0], abs=1e-3)
    assert second.startswith("<b>&")
    assert repr(result).endswith(str(result.summary()))
    for html in [result._repr_html_(), result.summary()._repr_html_()]:
        assert "<th>&lt;b&gt;&amp;</th>" in html
        assert "<b>" not in html


@pytest.mark.parametrize("run", [pcn, weighted])
def test_results_pickle_bit_for_bit(run):
    result = run(lambda xs: np.where(xs[:, 0] < 4, EXACT.eval_potential(xs), np.inf))
    for again in [pickle.loads(pickle.dumps(result)), copy.deepcopy(result)]:
        assert (type(again), repr(again)) == (type(result), repr(result))
        assert np.array_equal(again.xs, result.xs)
        assert np.array_equal(again.potentials, result.potentials)
        assert (again.log_evidence, again.pareto_k) == (result.log_evidence, result.pareto_k)
    with pytest.raises(ValueError, match="damaged"):
        type(result)._restore(result.__reduce__()[1][0][:-9])


def test_a_pickle_keeps_a_prior_as_its_map():
    assert pickle.loads(pickle.dumps(pcn())).map.names == ROUGH.names


@pytest.mark.parametrize("run", [pcn, weighted])
def test_a_seed_repeats_the_run_on_any_threads_and_progress_goes_to_stderr(run, capsys):
    fresh = run(seed=None, threads=1, n=30_000)
    assert capsys.readouterr() == ("", "")
    assert np.array_equal(run(seed=fresh.seed, threads=3, n=30_000, verbose=True).xs, fresh.xs)
    printed = capsys.readouterr()
    assert printed.out == ""
    assert "30000 of 30000" in printed.err


@pytest.mark.parametrize("run", [pcn, weighted])
def test_doubts_are_issued_as_warnings(run):
    with pytest.warns(pb.PullbackWarning) as caught:
        result = run(lambda xs: np.where(xs[:, 0] < 1, EXACT.eval_potential(xs), np.nan), n=200)
    assert [str(warning.message) for warning in caught] == result.warnings
    assert caught[0].filename == __file__
    assert "NaN" in result.warnings[0]
    assert any("effective sample size" in warning for warning in result.warnings)
    assert not result.converged
    # The tests turn warnings into errors, which must not cost the draws.
    with pytest.raises(pb.PullbackWarning) as raised:
        run(n=200)
    assert len(raised.value.partial_result.xs) == 200


@pytest.mark.parametrize("run", [pcn, weighted])
@pytest.mark.parametrize("kind", [ZeroDivisionError, KeyboardInterrupt])
def test_the_users_exception_arrives_with_the_draws_so_far(run, kind):
    def potential(xs):
        if len(xs) > 1000:
            raise kind("mine")
        return EXACT.eval_potential(xs)

    with pytest.raises(kind, match="mine") as raised:
        run(potential)
    assert np.array_equal(raised.value.partial_result.xs, run().xs[:768])


def test_ctrl_c_keeps_the_draws_even_if_errors_are_rejected():
    calls = []

    def potential(xs):
        calls.append(len(xs))
        if len(calls) == 500:
            _thread.interrupt_main()
        return EXACT.eval_potential(xs)

    with pytest.raises(KeyboardInterrupt) as raised:
        pcn(potential, dt=1, on_error="reject")
    assert len(raised.value.partial_result.xs) in (498, 499)


def test_fewer_columns_in_r0_sample_a_marginal():
    result = pcn(lambda xs: 0.5 * (xs[:, 0] + 3) ** 2, r0=[[0.0]], subset="last")
    assert (result.names, result.xs.shape) == (["<b>&"], (10_000, 1))
    assert abs(result.mean()[0] + 3) < Z_LIMIT * result.standard_error()[0]


@pytest.mark.parametrize(
    ("name", "value", "kind"),
    [
        *[("dt", dt, ValueError) for dt in [0, -1, np.inf, np.nan]],
        ("dt", "2", TypeError),
        *[("n", n, ValueError) for n in [0, -1, 2**60, 2**70]],
        ("n", 10.0, TypeError),
        *[("r0", np.zeros(shape), ValueError) for shape in [(), 0, 3, (2, 2), (0, 2), (1, 1, 2)]],
        ("r0", [0, np.nan], ValueError),
        ("chains", 0, ValueError),
        ("subset", "middle", ValueError),
        ("dirt", banana, TypeError),
        ("potential", 3, TypeError),
        ("potential", lambda xs: xs, ValueError),
        ("potential", lambda xs: xs.sum(), ValueError),
    ],
)
def test_bad_input_is_refused_by_name(name, value, kind):
    with pytest.raises(kind, match=f"^{name} "):
        pcn(**{name: value})


def test_a_start_at_zero_density_and_a_trailing_marginal_of_many_layers_are_refused(dirt):
    with pytest.raises(ValueError, match=r"^r0 must have positive density") as raised:
        pcn(lambda xs: np.where(xs[:, 0] > 1, 0, np.inf), r0=[0, 0])
    assert raised.value.partial_result is None
    with pytest.raises(ValueError, match=r"^subset .* one layer"):
        pcn(banana, dirt, r0=[0], subset="last")
    for method in [dirt.eval_irt, dirt.eval_rt, dirt.eval_potential, dirt.eval_pdf]:
        with pytest.raises(ValueError, match=r"^subset .* one layer"):
            method([[0.0]], subset="last")


@pytest.mark.parametrize(
    ("name", "value", "kind"),
    [
        ("n", 0, ValueError),
        ("n", 10.0, TypeError),
        ("dirt", banana, TypeError),
        ("potential", lambda xs: xs, ValueError),
    ],
)
def test_importance_sampling_refuses_bad_input_by_name(name, value, kind):
    with pytest.raises(kind, match=f"^{name} "):
        weighted(**{name: value})


def test_a_built_map_inverts_itself_eight_deviations_out(dirt):
    rs = np.random.default_rng(1).uniform(-8, 8, (5000, 2))
    np.testing.assert_allclose(dirt.eval_rt(dirt.eval_irt(rs)[0])[0], rs, rtol=0, atol=1e-9)
