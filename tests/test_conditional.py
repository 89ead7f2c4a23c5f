"""Conditionals of maps, against closed forms and against the joint and marginal densities."""

import pickle

import numpy as np
import pytest
from chains import Z_LIMIT

import pullback as pb

QUIET = {"seed": 1, "verbose": False}


def posterior_given(y):
    """The potential of theta ~ N(0, 1) given y = theta + 0.3 e."""
    return lambda xs: 0.5 * xs[:, 0] ** 2 + 0.5 * ((y - xs[:, 0]) / 0.3) ** 2


def chain_potential(xs):
    couplings = xs[:, 1:] - 0.5 * np.sin(2 * xs[:, :-1])
    return 0.5 * (xs**2).sum(axis=1) + 2 * (couplings**2).sum(axis=1)


PRIOR = pb.Prior({"a": pb.Uniform(-4, 4), "b": pb.Normal(0, 1), "c": pb.Normal(0, 1)})


@pytest.fixture(scope="module")
def maps():
    fixed = {"basis": pb.Lagrange1(16), "rank": 6, **QUIET}
    return {
        "adaptive": pb.DIRT(chain_potential, PRIOR, max_layers=3, **QUIET),
        "trains": pb.DIRT(chain_potential, PRIOR, betas=[0.3, 1], **fixed),
        "one train": pb.DIRT(chain_potential, PRIOR, betas=[1], **fixed),
        "prior": PRIOR,
    }


def joint_by_dirt(**options):
    def potential(yxs):
        return posterior_given(yxs[:, 0])(yxs[:, 1:])

    return pb.DIRT(potential, pb.Gaussian([0, 0]), **options, **QUIET)


@pytest.mark.parametrize("y", [1.0, 6.0])
@pytest.mark.parametrize(
    "build",
    [joint_by_dirt, lambda: pb.JointMap(lambda x: x, pb.Gaussian([0]), 0.3, **QUIET)],
    ids=["DIRT", "JointMap"],
)
def test_a_normal_observation_gives_the_closed_form_also_far_in_the_tail(build, y):
    result = pb.run_cirt_pcn(posterior_given(y), build(), [y], 20_000, **QUIET)
    mean, variance = y / 1.09, 0.09 / 1.09
    assert result.converged and result.acceptance_rate > 0.9
    assert abs(result.mean()[0] - mean) < Z_LIMIT * result.standard_error()[0]
    assert abs(result.variance()[0] / variance - 1) < Z_LIMIT * np.sqrt(2 / result.ess[0])
    log_evidence = -0.5 * y**2 / 1.09 + 0.5 * np.log(2 * np.pi * variance)
    assert abs(result.log_evidence - log_evidence) < Z_LIMIT * result.log_evidence_error + 1e-9


CASES = [(name, "first") for name in ["adaptive", "trains", "one train", "prior"]]
CASES += [("one train", "last"), ("prior", "last")]


@pytest.mark.parametrize("k", [1, 2])
@pytest.mark.parametrize(("name", "subset"), CASES)
def test_the_density_is_the_joint_over_the_marginal_and_is_that_of_the_draws(maps, name, subset, k):
    joint, rng = maps[name], np.random.default_rng(k)
    ys, rs = rng.uniform(-2, 2, (600, k)), 2 * rng.standard_normal((600, 3 - k))
    xs, potentials = joint.eval_cirt(ys, rs, subset)
    whole = np.hstack([ys, xs] if subset == "first" else [xs, ys])
    expected = joint.eval_potential(whole) - joint.eval_potential(ys, subset)
    assert potentials == pytest.approx(expected, abs=1e-6)
    assert joint.eval_potential_cond(ys, xs, subset) == pytest.approx(expected, abs=1e-6)

    one = joint.condition(ys[7], subset)
    assert one.names == (PRIOR.names[k:] if subset == "first" else PRIOR.names[:-k])
    assert np.array_equal(one.eval_irt(rs)[0], joint.eval_cirt(ys[7:8], rs, subset)[0])
    assert np.array_equal(one.eval_irt(rs[7:8])[0][0], xs[7])
    assert one.eval_rt(xs[7:8])[0][0] == pytest.approx(rs[7], abs=1e-6)
    steps = 1e-6 * np.eye(3 - k)
    jacobian = (one.eval_irt(rs[7] + steps)[0] - one.eval_irt(rs[7] - steps)[0]) / 2e-6
    reference = pb.Gaussian(np.zeros(3 - k)).eval_potential(rs[7:8])[0]
    assert np.linalg.slogdet(jacobian)[1] == pytest.approx(potentials[7] - reference, abs=1e-5)


def test_a_conditional_is_a_map_like_any_other(maps):
    joint, rs = maps["trains"], np.linspace(-3, 3, 7)[:, None]
    one = joint.condition(0.4)
    twice, at_once = one.condition([-0.2]), joint.condition([0.4, -0.2])
    assert twice.eval_irt(rs)[0] == pytest.approx(at_once.eval_irt(rs)[0], abs=1e-9)
    assert np.array_equal(one.eval_irt(rs)[0], joint.marginal(2).eval_cirt([0.4], rs)[0])
    assert np.array_equal(pickle.loads(pickle.dumps(one)).random(9, 1), one.random(9, 1))

    def potential(xs):
        return chain_potential(np.insert(xs, 0, 0.4, axis=1))

    assert pb.DIRT(potential, one, **QUIET).report.hellinger < 0.05


def test_the_pullback_gets_every_row_at_once_and_is_flat_for_the_exact_map():
    joint = pb.Gaussian([0, 0], [[1.09, 1], [1, 1]])
    ys, rs = np.random.default_rng(1).standard_normal((2, 5000, 1))
    pulled_back, potentials = joint.eval_cirt_pullback(posterior_given(ys[:, 0]), ys, rs)
    assert potentials == pytest.approx(posterior_given(ys[:, 0])(joint.eval_cirt(ys, rs)[0]))
    offsets = 0.5 * ys[:, 0] ** 2 / 1.09 - 0.5 * np.log(0.09 / 1.09)
    assert pulled_back == pytest.approx(0.5 * rs[:, 0] ** 2 + offsets)
    alone = joint.eval_cirt_pullback(posterior_given(ys[0, 0]), ys[0], rs)[0]
    assert alone == pytest.approx(0.5 * rs[:, 0] ** 2 + offsets[0])


def test_a_list_of_potentials_gives_a_result_for_each_y():
    joint, ys = pb.Gaussian([0, 0], [[1.09, 1], [1, 1]]), [[1.0], [-2.0]]
    results = pb.run_cirt_pcn([posterior_given(y) for (y,) in ys], joint, ys, 1000, **QUIET)
    second = pb.run_cirt_pcn(posterior_given(-2), joint, -2, 1000, seed=2, verbose=False)
    assert len(results) == 2 and np.array_equal(results[1].xs, second.xs)
    assert results[0].map.eval_irt([0])[0][0] == pytest.approx(1 / 1.09)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda m: m.condition([0, 0, 0]), "some but not all"),
        (lambda m: m.condition([]), "some but not all"),
        (lambda m: m.condition([np.nan]), "y must be finite"),
        (lambda m: m.condition([5.0]), r"support, but \[5.0\]"),
        (lambda m: m.condition([[0], [1]]), r"shape \(k,\)"),
        (lambda m: m.condition([0], "last"), "one layer"),
        (lambda m: m.condition([0]).marginal(1, "last"), "end at which y was given"),
        (lambda m: m.eval_cirt([0], np.zeros((4, 3))), r"rs must have shape \(n, 2\)"),
        (lambda m: m.eval_cirt(np.zeros((3, 1)), np.zeros((4, 2))), "one for each of 4"),
        (lambda m: m.eval_cirt([[0], [9]], np.zeros((2, 2))), r"support, but \[9.0\]"),
        (lambda m: m.eval_potential_cond([[0], [0]], [[0, 0], [0, np.inf]]), "row 1, column 1"),
        (lambda m: pb.run_cirt_pcn([chain_potential], m, [[0], [1]], 10), "a row for each"),
        (lambda _: pb.Gaussian([0, 0], [[2, 1], [1, 2]]).condition([0], "last"), "independent"),
    ],
)
def test_bad_arguments_are_named(maps, call, message):
    with pytest.raises(ValueError, match=message):
        call(maps["trains"])


def test_no_points_give_no_values(maps):
    for ys in ([0.0], np.zeros((0, 1))):
        assert maps["trains"].eval_cirt(ys, np.zeros((0, 2)))[0].shape == (0, 2)
        pulled = maps["trains"].eval_cirt_pullback(chain_potential, ys, np.zeros((0, 2)))
        assert pulled[0].shape == (0,)
