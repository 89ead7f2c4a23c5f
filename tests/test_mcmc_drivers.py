"""Problems and the drivers that run them: options, stopping, continuing and failing."""

import _thread
import pickle
import threading

import numpy as np
import pytest
from chains import KERNELS, assert_mean, assert_moments, barker, normal_problem, run, sampler, walk
from chains import standard_normal as log_density

import pullback as pb

PRIOR = pb.Prior({"a": pb.Normal(0, 1), "b": pb.Exponential(1)})
POSTERIOR = pb.InferenceProblem(log_density, PRIOR, np.negative, vectorized=True)
every_kernel = pytest.mark.parametrize("kernel", KERNELS.values(), ids=KERNELS)


def test_one_chain_of_a_plain_function(capsys):
    problem = pb.SamplingProblem(lambda x: log_density(x - 3), 2)
    result = pb.SingleChainMCMC(problem, walk(2.0), num_samples=20_000, burn_in=10, seed=1).run(
        [3, 3]
    )
    assert result.draws.shape == (1, 20_000, 2)
    assert (result.evaluations, result.seed, result.stopped_by) == (20_011, 1, "num_samples")
    assert (result.qois, result.qoi, result.ladder, result.map) == (None,) * 4
    assert result.converged and "acceptance" in capsys.readouterr().err
    assert_moments(result, 3, 1)
    np.testing.assert_array_equal(result.potentials, -log_density(result.xs - 3))


def test_a_pullback_keeps_the_users_coordinates_names_and_map():
    rough = pb.Gaussian([0, 0.5], [0.6, 0.3])
    for problem in [POSTERIOR.pullback(PRIOR), POSTERIOR.pullback(rough)]:
        first = run(problem, walk(1e-14), 1, [[2, 3], [-1, 0.5]], chains=2)
        np.testing.assert_allclose(first.xs, [[2, 3], [-1, 0.5]], rtol=1e-5)
        assert first.names == ["a", "b"] and first.map is problem.map
        assert_moments(run(problem, KERNELS["MALA"], 3000).block("a"), 0, 0.5)
    with pytest.raises(ValueError, match="pulled back already"):
        problem.pullback(PRIOR)


def test_pcn_on_a_pullback_is_run_irt_pcn():
    dirt = pb.DIRT(lambda xs: -4 * log_density(xs - 1), PRIOR, seed=1, verbose=False)
    problem = pb.SamplingProblem(lambda xs: 4 * log_density(xs - 1), 2, vectorized=True)
    kernel, r0 = pb.MHKernel(pb.CrankNicolsonProposal(dt=1.0)), np.array([[0.3, -0.2]])
    by_hand = run(problem.pullback(dirt), kernel, 5000, dirt.eval_irt(r0)[0], chains=1)
    direct = pb.run_irt_pcn(lambda xs: -4 * log_density(xs - 1), dirt, 5000, 1.0, r0, seed=1)
    np.testing.assert_allclose(by_hand.xs, direct.xs, rtol=1e-7)


@pytest.mark.parametrize("name", ["walk", "AM", "MALA", "pCN", "mixture"])
def test_64_chains_make_one_call_a_step(name):
    shapes = []
    recorded = lambda xs: shapes.append(xs.shape) or (log_density(xs), -xs)  # noqa: E731
    problem = pb.InferenceProblem(recorded, pb.Gaussian([0, 0]), True, vectorized=True)
    run(problem, KERNELS[name], 100, chains=64, burn_in=50)
    assert shapes == [(64, 2)] * 151


@every_kernel
def test_a_run_in_stages_and_a_pickled_kernel_give_the_same_draws(kernel):
    whole = run(POSTERIOR, kernel, 200, burn_in=100, thin=2, chains=3, threads=1)
    problem, kernel = pickle.loads(pickle.dumps((POSTERIOR, kernel)))
    staged = sampler(problem, kernel, 73, burn_in=100, thin=2, chains=3, threads=4)
    first = staged.run()
    both = staged.extend(127)
    np.testing.assert_array_equal(both.draws, whole.draws)
    np.testing.assert_array_equal(staged.run().draws, first.draws)
    assert (both.evaluations, both.acceptance_rate) == (whole.evaluations, whole.acceptance_rate)
    assert len({chain.tobytes() for chain in whole.draws}) == 3


@every_kernel
def test_a_run_that_is_stopped_while_it_adapts_goes_on_unchanged(kernel):
    settings = {"burn_in": 100, "chains": 2}
    staged = sampler(POSTERIOR, kernel, 50, callback=lambda now: now.step == 73, **settings)
    with pytest.warns(pb.PullbackWarning, match="callback ended the run before any draw"):
        assert staged.run().stopped_by == "callback"
    np.testing.assert_array_equal(staged.extend(50).xs, run(POSTERIOR, kernel, 50, **settings).xs)


@every_kernel
@pytest.mark.parametrize("kind", [NameError, KeyboardInterrupt])
def test_the_models_exception_reaches_the_user_and_the_run_can_go_on(kernel, kind):
    fail = []

    def fragile(xs):
        if fail:
            raise fail.pop()
        return log_density(xs)

    problem = pb.InferenceProblem(fragile, PRIOR, np.negative, vectorized=True)
    arm = lambda now: now.step == 130 and fail.append(kind("mine"))  # noqa: E731
    chains = sampler(problem, kernel, 5000, burn_in=100, callback=arm)
    with pytest.raises(kind, match="mine") as caught:
        chains.run()
    partial = caught.value.partial_result
    kept = partial.draws.shape[1]
    assert kept >= 30 and partial.stopped_by == "error"
    longer = chains.extend(10)
    assert longer.draws.shape[1] == kept + 10
    np.testing.assert_array_equal(longer.draws[:, :kept], partial.draws)


def test_ctrl_c_stops_a_long_burn_in():
    timer = threading.Timer(0.05, _thread.interrupt_main)
    with pytest.raises(KeyboardInterrupt) as caught:
        chains = sampler(POSTERIOR, walk(), burn_in=10**12, on_error="reject")
        timer.start()
        chains.run()
    assert caught.value.partial_result.xs.shape == (0, 2)


def test_stopping_rules():
    problem = normal_problem(2)
    result = run(problem, walk(), 10**9, ess=2000)
    assert result.stopped_by == "ess" and 2000 <= result.ess.min() < 3000 and result.converged

    few = run(problem, pb.HMCKernel(3), 2**62, ess=50, chains=1)
    assert few.converged and few.ess.min() < 400

    chains = sampler(problem, walk(1.0), 10**9, max_evaluations=1001)
    result = chains.run([0, 0])
    assert (result.stopped_by, result.evaluations) == ("max_evaluations", 1000)
    assert chains.extend(10**9, max_evaluations=80).evaluations == 1080
    assert chains.extend(10**9, max_seconds=0.01).stopped_by == "max_seconds"

    with pytest.warns(pb.PullbackWarning, match="num_samples ended the run before the chains"):
        assert not run(problem, walk(), 3000, ess=10**6).converged


def test_a_stuck_chain_cannot_satisfy_the_rule_on_the_sample_size():
    spike = lambda xs: np.where(xs[:, 0] == 50, 0.0, log_density(xs))  # noqa: E731
    problem = pb.SamplingProblem(spike, 1, vectorized=True)
    with pytest.warns(pb.PullbackWarning) as caught:
        result = run(problem, walk(1.0), 5000, [[0], [0], [0], [50]], chains=4, ess=10)
    assert result.stopped_by == "num_samples" and not result.converged
    assert "1 of 4 chains never moved" in str(caught[0].message)


def test_a_callback_sees_the_chains_and_only_true_stops_them():
    seen = []
    watch = lambda now: seen.append(now) or 1  # noqa: E731
    result = run(POSTERIOR, walk(0.5), 30, burn_in=10, callback=watch, callback_every=10, chains=2)
    assert [(now.step, now.num_samples) for now in seen] == [(10, 0), (20, 10), (30, 20), (40, 30)]
    np.testing.assert_array_equal(seen[-1].xs, result.draws[:, -1])
    np.testing.assert_array_equal(seen[-1].potentials, result.potentials[29::30])
    assert seen[-1].evaluations == result.evaluations


@pytest.mark.parametrize("name", ["walk", "GMH", "Gibbs", "tempering", "independence"])
@pytest.mark.parametrize("vectorized", [False, True])
def test_each_draw_has_its_quantity_of_interest(name, vectorized):
    problem = pb.InferenceProblem(log_density, PRIOR, qoi=np.square, vectorized=vectorized)
    result = run(problem, KERNELS[name], 1000, burn_in=200, thin=2, chains=4)
    np.testing.assert_array_equal(result.qois, result.xs**2)
    assert_mean(result.qoi.block(0), 0.5, 0.05)


def test_points_that_differ_by_almost_nothing_share_no_value():
    problem = pb.SamplingProblem(lambda x: log_density(1e20 * x), 1, qoi=lambda x: 1e20 * x)
    shrunk = pb.CustomKernel(
        lambda x, f, rng: 1e-20 * barker(1e20 * x, lambda y: f(1e-20 * y), rng)
    )
    for kernel in [walk(5e-40), shrunk]:
        assert_moments(run(problem, kernel, x0=[1e-20]).qoi, 0, 1)


def test_every_way_to_give_a_gradient_gives_the_same_chain():
    def inside(x):
        with np.errstate(invalid="ignore", divide="ignore"):
            return np.log(np.maximum(x[..., 0], 0)) - x[..., 0]

    def gradient(x):
        assert np.all(x > 0) and x.size > 0
        return 1 / x - 1

    def pair(x):
        return inside(x), 1 / x - 1

    kernel = pb.MHKernel(pb.MALAProposal(1.0))
    results = [
        run(pb.SamplingProblem(*given, vectorized=vectorized), kernel, 2000, [1.0])
        for given in [(inside, 1, gradient), (pair, 1, True), (inside, 1)]
        for vectorized in [False, True]
    ]
    assert_moments(results[0], 2, 2)
    for result in results[1:4]:
        np.testing.assert_array_equal(result.xs, results[0].xs)
    for differenced in results[4:]:
        np.testing.assert_allclose(differenced.draws[:, :5], results[0].draws[:, :5], atol=1e-3)


def test_objects_show_how_they_were_made():
    proposal = pb.MHProposal(2.0)
    shown = "DRKernel(proposals=[MHProposal(variance=2.0), AMProposal()])"
    assert repr(pb.DRKernel([proposal, pb.AMProposal()])) == shown
    copy = pickle.loads(pickle.dumps(POSTERIOR.pullback(PRIOR)))
    assert copy.dim == 2 and repr(copy).startswith("PulledBackProblem(problem=InferenceProblem(")


PLAIN = normal_problem(2)
BAD_INPUT = [
    ("burn_in must be an integer", lambda: run(PLAIN, walk(), burn_in=1000.0)),
    ("unexpected keyword argument 'BurnIn'", lambda: run(PLAIN, walk(), BurnIn=10)),
    ("argument 'chains'", lambda: pb.SingleChainMCMC(PLAIN, walk(), 10, chains=2)),
    ("thin must be at least 1", lambda: sampler(PLAIN, walk(), thin=0)),
    ("num_samples must be at least 1", lambda: sampler(PLAIN, walk(), 0)),
    ("num_samples is too large", lambda: run(PLAIN, walk(), 10**15)),
    ("max_seconds must be a positive", lambda: sampler(PLAIN, walk(), max_seconds=np.nan)),
    ("callback_every has no use", lambda: sampler(PLAIN, walk(), callback_every=5)),
    ("threads must be from 1", lambda: run(PLAIN, walk(), threads=0)),
    ("problem must be a SamplingProblem", lambda: sampler(log_density, walk())),
    ("kernel must be a TransitionKernel", lambda: sampler(PLAIN, pb.MHProposal())),
    ("no run to extend", lambda: sampler(PLAIN, walk()).extend(5)),
    ("x0 must have 2 coordinates", lambda: run(PLAIN, walk(), x0=[0, 0, 0])),
    ("x0 must be finite", lambda: run(PLAIN, walk(), x0=[0, np.nan])),
    ("x0 must have positive density", lambda: run(POSTERIOR, walk(), x0=[0, -1])),
    ("x0 must have positive density", lambda: run(POSTERIOR, KERNELS["pCN"], x0=[0, -1])),
    ("dim must be at least 1", lambda: normal_problem(0)),
    ("map has 3 variables", lambda: PLAIN.pullback(pb.Gaussian([0, 0, 0]))),
    ("prior must be a Map", lambda: pb.InferenceProblem(log_density, 2)),
    ("gradient must be a function", lambda: pb.SamplingProblem(log_density, 2, [1, 2])),
    ("cannot be infinite", lambda: run(pb.SamplingProblem(lambda x: np.inf, 1), walk())),
    ("must return one number", lambda: run(pb.SamplingProblem(np.square, 2), walk())),
    ("must be a pair", lambda: run(pb.SamplingProblem(log_density, 2, True), walk())),
    ("gradient must have the shape", lambda: run(pb.SamplingProblem(sum, 2, sum), KERNELS["MALA"])),
    (
        "qoi must return numbers",
        lambda: run(pb.SamplingProblem(log_density, 1, qoi=np.diff), walk()),
    ),
]


@pytest.mark.parametrize(("message", "action"), BAD_INPUT, ids=[row[0] for row in BAD_INPUT])
def test_bad_input_is_refused_by_name(message, action):
    with pytest.raises((TypeError, ValueError, RuntimeError), match=message):
        action()
