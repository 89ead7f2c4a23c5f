"""The methods that every Map has, and how arrays and arguments cross into Rust."""

import _thread
import subprocess
import sys
import threading
from fractions import Fraction

import numpy as np
import pytest
from scipy import stats

import pullback as pb

MEANS, SDS = np.array([1.0, -2.0, 0.5]), np.array([2.0, 0.5, 3.0])
RS = np.array([[0, 1, 2], [3, 0, 1], [2, 2, 0], [1, 3, 1]], dtype=float)


@pytest.fixture
def prior():
    return pb.Prior({name: pb.Normal(m, s) for name, m, s in zip("abc", MEANS, SDS, strict=True)})


def exact_potentials(xs, columns=slice(None)):
    return -stats.norm.logpdf(xs, MEANS[columns], SDS[columns]).sum(axis=1)


def unaligned(array):
    buffer = np.zeros(array.nbytes + 1, np.uint8)
    view = buffer[1:].view(float).reshape(array.shape)
    view[...] = array
    assert not view.flags.aligned
    return view


LAYOUTS = {
    "C order": np.copy,
    "Fortran order": np.asfortranarray,
    "strided": lambda a: np.repeat(a, 2, axis=1)[:, ::2],
    "reversed": lambda a: a[::-1].copy()[::-1],
    "unaligned": unaligned,
    "read-only": lambda a: np.broadcast_to(a, a.shape),
    "big-endian": lambda a: a.astype(">f8"),
    "float16": lambda a: a.astype(np.float16),
    "float32": lambda a: a.astype(np.float32),
    "long double": lambda a: a.astype(np.longdouble),
    "uint8": lambda a: a.astype(np.uint8),
    "list": lambda a: a.tolist(),
    "fractions": lambda a: [[Fraction(value) for value in row] for row in a],
    "masked": np.ma.array,
    "buffer": memoryview,
}


@pytest.mark.parametrize("layout", LAYOUTS.values(), ids=LAYOUTS)
def test_any_layout_gives_the_exact_values_and_is_left_alone(prior, layout):
    given = layout(RS.copy())
    xs, potentials = prior.eval_irt(given)
    np.testing.assert_allclose(xs, MEANS + SDS * RS, atol=1e-12)
    np.testing.assert_allclose(potentials, exact_potentials(xs))
    assert xs.dtype == potentials.dtype == np.float64
    assert xs.flags.c_contiguous

    rs, potentials = prior.eval_rt(given)
    np.testing.assert_allclose(rs, (RS - MEANS) / SDS, atol=1e-12)
    np.testing.assert_allclose(potentials, exact_potentials(RS))
    np.testing.assert_array_equal(prior.eval_potential(given), potentials)
    np.testing.assert_allclose(prior.eval_pdf(given), np.exp(-potentials))
    np.testing.assert_array_equal(np.asarray(given, float), RS)


@pytest.mark.parametrize(
    ("rs", "error", "message"),
    [
        (RS + 1j, TypeError, "rs must hold real numbers.*complex128"),
        ([["1", "2", "3"]], TypeError, "rs must hold real numbers"),
        (None, TypeError, "each entry of rs .* not NoneType"),
        ([[1, None, 3]], TypeError, "each entry of rs .* not NoneType"),
        ([[1, 10**400, 3]], ValueError, "each entry of rs"),
        ([[1, 2, 3], [1, 2]], ValueError, "rs is not a rectangular array"),
        (1.0, ValueError, r"rs must have shape .* not \(\)"),
        ([1, 2], ValueError, r"rs must have shape .* not \(2,\)"),
        (np.zeros((2, 4)), ValueError, r"rs must have shape .* not \(2, 4\)"),
        (np.zeros((2, 0)), ValueError, r"rs must have shape .* not \(2, 0\)"),
        (np.zeros((1, 2, 3)), ValueError, "rs must have shape"),
        ([[0, 0, 0], [0, 0, np.nan]], ValueError, "rs must be finite, but row 1, column 2"),
        (np.ma.masked_equal(RS, 3), ValueError, "rs must be finite, but row 1, column 0"),
        (list(np.ma.masked_equal(RS, 3)), ValueError, "rs must be finite, but row 1, column 0"),
        (np.broadcast_to(0.0, (2**55, 3)), ValueError, "rs is too large"),
    ],
)
def test_bad_points_are_refused_by_name(prior, rs, error, message):
    with pytest.raises(error, match=message):
        prior.eval_irt(rs)


def test_one_dimensional_and_empty_input(prior):
    assert [out.shape for out in prior.eval_irt([0, 0, 0])] == [(1, 3), (1,)]
    assert [out.shape for out in prior.marginal(1).eval_irt([0, 0, 0])] == [(3, 1), (3,)]
    for dtype in (float, int):
        assert [out.shape for out in prior.eval_irt(np.zeros((0, 3), dtype))] == [(0, 3), (0,)]
        assert prior.eval_pdf(np.zeros((0, 3), dtype)).shape == (0,)
    assert prior.random(0).shape == (0, 3)


@pytest.mark.parametrize(("subset", "columns"), [("first", slice(2)), ("last", slice(1, 3))])
def test_fewer_columns_mean_the_marginal(prior, subset, columns):
    xs, potentials = prior.eval_irt(RS[:, :2], subset)
    np.testing.assert_allclose(xs, MEANS[columns] + SDS[columns] * RS[:, :2], atol=1e-12)
    np.testing.assert_allclose(potentials, exact_potentials(xs, columns))
    marginal = prior.marginal(2, subset=subset)
    assert (marginal.dim, marginal.names) == (2, prior.names[columns])
    np.testing.assert_allclose(marginal.eval_potential(xs), potentials)


def test_large_input_is_converted_in_blocks(prior):
    xs = prior.random(1_000_000, seed=1).astype(np.float32)
    expected = prior.eval_potential(xs.astype(float), threads=1)
    np.testing.assert_array_equal(prior.eval_potential(xs, threads=3), expected)
    xs[900_000, 1] = np.inf
    with pytest.raises(ValueError, match=r"xs\[699051:\] must be finite, but row 200949, column 1"):
        prior.eval_potential(xs)


@pytest.mark.skipif(sys.platform != "linux", reason="reads the peak from /proc")
@pytest.mark.parametrize(("method", "output_columns"), [("eval_irt", 4), ("eval_potential", 1)])
def test_conversion_needs_no_copy_of_the_input(method, output_columns):
    n = 10_000_000
    program = f"""
import re, numpy as np, pullback as pb
def peak(): return 1024 * int(re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1])
prior, points = pb.Prior([pb.Normal(0, 1)] * 3), np.ones(({n}, 3), np.float32, order="F")
before = peak()
prior.{method}(points)
print(peak() - before)
"""
    growth = int(subprocess.check_output([sys.executable, "-c", program]))
    assert growth - 8 * n * output_columns < 100e6


def test_random_follows_the_law_and_the_seed(prior):
    xs = prior.random(20_000, seed=1, threads=1)
    for column, mean, sd in zip(xs.T, MEANS, SDS, strict=True):
        assert stats.kstest(column, stats.norm(mean, sd).cdf).pvalue > 1e-4
    np.testing.assert_array_equal(prior.random(np.int32(20_000), np.uint64(1), threads=2), xs)
    assert not np.array_equal(prior.random(2, seed=2), xs[:2])
    assert not np.array_equal(prior.random(2), prior.random(2))


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda m: m.random(-1), ValueError, "n must not be negative"),
        (lambda m: m.random(2.5), TypeError, "n must be an integer, not float"),
        (lambda m: m.random(True), TypeError, "n must be an integer, not bool"),
        (lambda m: m.random(2**50), ValueError, "n is too large"),
        (lambda m: m.random(2**64 - 1), ValueError, "n is too large"),
        (lambda m: m.random(1, seed=-1), ValueError, "seed must not be negative"),
        (lambda m: m.random(1, seed=2**64), ValueError, "seed is too large"),
        (lambda m: m.random(1, seed="1"), TypeError, "seed must be an integer"),
        (lambda m: m.random(1, threads=0), ValueError, "threads must be from 1"),
        (lambda m: m.eval_rt(RS, threads=-2), ValueError, "threads must not be negative"),
        (lambda m: m.eval_rt(RS, "mid"), ValueError, "subset must be 'first' or 'last', not 'mid'"),
        (lambda m: m.eval_rt(RS, 1), TypeError, "subset must be 'first' or 'last', not int"),
        (lambda m: m.marginal(0), ValueError, "k must be from 1"),
        (lambda m: m.marginal(4), ValueError, "k must be from 1"),
        (lambda m: m.eval_irt_pullback(3, RS), TypeError, "potential must be callable"),
    ],
)
def test_bad_arguments_are_refused_by_name(prior, call, error, message):
    with pytest.raises(error, match=f"^{message}"):
        call(prior)


def test_a_map_pulls_its_own_density_back_to_the_reference(prior):
    rs = np.random.default_rng(1).normal(size=(10_000, 3))
    pulled_back, potentials = prior.eval_irt_pullback(lambda xs: exact_potentials(xs) + 7, rs)
    np.testing.assert_allclose(pulled_back, 7 - stats.norm.logpdf(rs).sum(axis=1))
    np.testing.assert_allclose(potentials, exact_potentials(MEANS + SDS * rs) + 7)


def test_the_potential_owns_its_argument_and_runs_on_the_calling_thread(prior):
    batches = []

    def potential(xs):
        assert threading.current_thread() is threading.main_thread()
        assert xs.flags.c_contiguous and xs.flags.writeable and xs.dtype == np.float64
        batches.append(xs)
        xs += 1
        return xs[:, 0]

    rs = np.random.default_rng(1).normal(size=(10_000, 3))
    _, potentials = prior.eval_irt_pullback(potential, rs, threads=2)
    assert len(batches) > 1
    np.testing.assert_array_equal(np.concatenate(batches), prior.eval_irt(rs)[0] + 1)
    np.testing.assert_array_equal(potentials, np.concatenate(batches)[:, 0])
    prior.eval_irt_pullback(pytest.fail, np.zeros((0, 3)))


@pytest.mark.parametrize("returned", [[1, 2, 3, 4], np.float32([[1], [2], [3], [4]]), range(1, 5)])
def test_a_potential_may_return_any_array_with_a_value_a_point(prior, returned):
    assert prior.eval_irt_pullback(lambda _: returned, RS)[1].tolist() == [1, 2, 3, 4]


@pytest.mark.parametrize("returned", [2.0, 2, np.float32(2), np.array(2.0), [2], [[2]]])
def test_a_scalar_serves_for_one_point(prior, returned):
    assert prior.eval_irt_pullback(lambda _: returned, RS[:1])[1].tolist() == [2]


@pytest.mark.parametrize(
    ("returned", "error", "message"),
    [
        (1.0, ValueError, r"potential must return shape \(4,\) .* \(4, 3\), .* shape \(\)"),
        (np.ones(3), ValueError, r"potential must return shape \(4,\) .* shape \(3,\)"),
        (np.ones((1, 4)), ValueError, r"potential must return shape \(4,\) .* shape \(1, 4\)"),
        (None, TypeError, "the result of potential .* not NoneType"),
        (np.ones(4, complex), TypeError, "the result of potential must hold real numbers"),
        (np.full(4, -np.inf), RuntimeError, "the potential is -inf"),
    ],
)
def test_an_unusable_result_stops_the_call(prior, returned, error, message):
    with pytest.raises(error, match=message):
        prior.eval_irt_pullback(lambda _: returned, RS)


@pytest.mark.parametrize(
    "returned", [[0, np.nan, np.inf, 0], np.ma.masked_equal([0, 1, np.inf, 0], 1)]
)
def test_nan_is_zero_density_with_a_warning_at_the_callers_line(prior, returned):
    with pytest.warns(pb.PullbackWarning, match="at 1 of 4 points") as caught:
        values = prior.eval_irt_pullback(lambda _: returned, RS)
    assert caught[0].filename == __file__
    assert np.isposinf(values).tolist() == [[False, True, True, False]] * 2


@pytest.mark.parametrize(
    ("count", "note"),
    [(1, "the point [1.0, -2.0, 0.5]"), (4, "4 points that begins with [1.0, -2.0, 0.5]")],
)
def test_the_users_exception_arrives_as_itself(prior, count, note):
    error = LookupError("no such mesh")

    def solver(_):
        raise error

    with pytest.raises(LookupError) as caught:
        prior.eval_irt_pullback(solver, np.zeros((count, 3)))
    assert caught.value is error
    assert caught.traceback[-1].name == "solver"
    assert note in error.__notes__[0]


def test_ctrl_c_and_exit_are_not_blamed_on_the_model(prior):
    calls = []

    def interrupted(xs):
        calls.append(len(xs))
        _thread.interrupt_main()
        return xs[:, 0]

    for potential, error in [(interrupted, KeyboardInterrupt), (sys.exit, SystemExit)]:
        with pytest.raises(error) as caught:
            prior.eval_irt_pullback(potential, np.zeros((10_000, 3)))
        assert not hasattr(caught.value, "__notes__")
    assert len(calls) == 1
