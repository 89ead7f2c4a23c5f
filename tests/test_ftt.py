"""The functional tensor train on its own."""

import pickle
import warnings

import numpy as np
import pytest
from scipy import special

import pullback as pb

BOX = np.array([[0, 1], [-1, 2], [0.5, 1], [-2, -1], [0, 3]], dtype=float)
POLYNOMIALS = [pb.Legendre, pb.Chebyshev1st, pb.Chebyshev2nd]


def sine(xs):
    return np.sin(xs.sum(axis=-1))


def sine_integral(box):
    return np.prod((np.exp(1j * box[:, 1]) - np.exp(1j * box[:, 0])) / 1j).imag


def hump(xs):
    return 1 / (1 + (xs**2).sum(axis=-1))


def build(function, box=BOX, **settings):
    return pb.FTT(function, box, **{"vectorized": True, "seed": 1, "verbose": False, **settings})


def points(box=BOX, n=3000):
    return np.random.default_rng(5).uniform(*np.transpose(box), (n, len(box)))


def error(ftt, function):
    xs = points(ftt.bounds)
    return np.linalg.norm(ftt(xs) - function(xs)) / np.linalg.norm(function(xs))


@pytest.fixture(scope="module")
def smooth():
    return build(hump, tolerance=1e-8)


@pytest.mark.parametrize("extended", [False, True])
@pytest.mark.parametrize(
    ("basis", "tolerance"),
    [
        *((kind(16), 1e-12) for kind in POLYNOMIALS),
        (pb.Legendre(255), 1e-11),
        (pb.LagrangeP(8, 5), 1e-11),
        (pb.Lagrange1(300), 1e-4),
        ([pb.Legendre(12), pb.LagrangeP(6, 20), *(kind(16) for kind in POLYNOMIALS)], 1e-11),
    ],
    ids=repr,
)
def test_a_function_of_rank_two_is_found_and_integrated(basis, tolerance, extended):
    ftt = build(sine, basis=basis, tolerance=tolerance, extended=extended)
    assert ftt.ranks == [2] * 4
    assert error(ftt, sine) < tolerance
    assert abs(ftt.integrate() / sine_integral(BOX) - 1) < tolerance
    np.testing.assert_allclose(ftt(BOX.T), sine(BOX.T), atol=100 * tolerance)
    assert (ftt.basis_dims == [2] * 5) == extended


@pytest.mark.parametrize("order", [1, 2, 7])
@pytest.mark.parametrize("kind", [*POLYNOMIALS, lambda order: pb.LagrangeP(order, 3)])
def test_a_polynomial_of_the_basis_is_exact(kind, order):
    ftt = build(lambda xs: (xs[:, 0] - 0.3) ** order, [[-1, 2]], basis=kind(order))
    assert ftt.error < 1e-13
    exact = (1.7 ** (order + 1) - (-1.3) ** (order + 1)) / (order + 1)
    assert ftt.integrate() == pytest.approx(exact, rel=1e-13)


def test_a_fourier_basis_converges_on_a_periodic_function():
    def periodic(xs):
        return np.exp(np.sin(xs[:, 0] - xs[:, 1]) + np.cos(xs[:, 2]))

    box = [[0, 2 * np.pi], [-np.pi, np.pi], [1, 1 + 2 * np.pi]]
    ftt = build(periodic, box, basis=pb.Fourier(14), tolerance=1e-11)
    assert error(ftt, periodic) < 1e-11
    assert ftt.integrate() == pytest.approx((2 * np.pi) ** 3 * special.i0(1) ** 2, rel=1e-11)


def test_the_error_and_the_count_are_honest():
    for seed, tolerance in enumerate([1e-2, 1e-4, 1e-6, 1e-8]):
        sizes = []

        def counted(xs, sizes=sizes):
            sizes.append(len(xs))
            return hump(xs)

        ftt = build(counted, tolerance=tolerance, seed=seed, extended=seed % 2 == 1)
        assert ftt.error <= tolerance
        assert 0.5 < ftt.error / error(ftt, hump) < 2
        assert ftt.evaluations == sum(sizes)


def test_the_extended_format_halves_the_evaluations():
    plain, extended = (build(hump, [[0, 2]] * 10, extended=flag) for flag in (False, True))
    assert error(extended, hump) < 2 * extended.error < 2e-6
    assert extended.evaluations < 0.5 * plain.evaluations


def test_rounding_keeps_to_its_tolerance_and_adds_it_to_the_error(smooth):
    ranks = [smooth.ranks]
    for tolerance in (1e-6, 1e-4, 1e-2):
        rounded = smooth.round(tolerance)
        ranks.append(rounded.ranks)
        assert 0.4 * rounded.error < error(rounded, hump) < 1.1 * rounded.error
        assert rounded.error < tolerance + smooth.error
    assert (np.diff(ranks, axis=0) < 0).all()
    assert smooth.round(max_rank=3).round(max_rank=2).ranks == [2] * 4
    assert smooth.round().ranks == smooth.ranks


@pytest.mark.parametrize("scale", [-1e-200, 1e200])
def test_the_scale_of_the_function_does_not_matter(scale):
    ftt = build(lambda xs: scale * sine(xs), tolerance=1e-10)
    assert ftt.integrate() / scale == pytest.approx(sine_integral(BOX), rel=1e-10)


def test_a_hundred_variables_and_a_function_of_one_point():
    box = np.tile([0.0, 1.0], (100, 1))
    ftt = build(sine, box, basis=pb.Legendre(8), vectorized=False, extended=True)
    assert ftt.integrate() == pytest.approx(sine_integral(box), rel=1e-9)


def test_a_seed_gives_the_same_bits_in_any_batch_and_after_saving(smooth, tmp_path):
    xs = points(n=5000)
    smooth.save(tmp_path / "f")
    copies = [pb.FTT.load(tmp_path / "f"), pickle.loads(pickle.dumps(smooth))]
    for copy in [*copies, build(hump, tolerance=1e-8, threads=1)]:
        np.testing.assert_array_equal(copy.eval(xs, threads=3), smooth.eval(xs, threads=1))
        assert (repr(copy), copy.round(1e-3).error) == (repr(smooth), smooth.round(1e-3).error)
    assert smooth(xs[77]) == smooth(np.asfortranarray(xs))[77]
    assert smooth(xs[:0]).shape == (0,)
    with pytest.raises(ValueError, match="holds an FTT, not a map"):
        pb.Map.load(tmp_path / "f")
    pb.Gaussian([0]).save(tmp_path / "f")
    with pytest.raises(ValueError, match="holds a map, not an FTT"):
        pb.FTT.load(tmp_path / "f")


@pytest.mark.parametrize(
    ("function", "settings", "advice"),
    [
        (hump, {"basis": pb.Legendre(4)}, "take a larger basis, or a piecewise one"),
        (hump, {"max_rank": 2}, "allow a higher rank"),
        (hump, {"max_sweeps": 1}, "raise max_sweeps"),
        (hump, {"max_evaluations": 5000}, "raise max_evaluations"),
        (lambda xs: 0 * xs[:, 0], {"extended": True}, "was zero at all"),
    ],
)
def test_a_missed_tolerance_is_explained(function, settings, advice):
    with pytest.warns(pb.PullbackWarning, match=advice):
        ftt = build(function, **settings)
    assert len(ftt.warnings) == 1
    assert ftt.evaluations <= settings.get("max_evaluations", np.inf)


@pytest.mark.parametrize("extended", [False, True])
def test_rough_functions_never_get_a_reassuring_error(extended):
    rough = [
        lambda xs: (xs.sum(axis=1) > 1.5).astype(float),
        lambda xs: np.maximum(xs[:, 0] - xs[:, 2], 0),
        lambda xs: np.exp(-60 * (xs[:, 0] - xs[:, 1]) ** 2) * xs[:, 2],
    ]
    for function in rough:
        with warnings.catch_warnings(action="ignore"):
            ftt = build(function, [[0, 1]] * 3, basis=pb.Lagrange1(20), extended=extended)
        assert 0.5 < ftt.error / error(ftt, function) < 2
        assert ftt.error < 0.3


@pytest.mark.parametrize(
    ("settings", "kind", "message"),
    [
        ({"box": [0, 1]}, ValueError, r"bounds must have shape \(d, 2\)"),
        ({"box": np.zeros((0, 2))}, ValueError, "number of bounds"),
        ({"box": [[0, 1], [1, 1]]}, ValueError, r"bounds\[1\] must be finite and rise"),
        ({"box": [[0, np.inf]]}, ValueError, r"bounds\[0\] must be finite and rise"),
        ({"basis": [pb.Legendre(3)] * 2}, ValueError, "each of the 5 variables"),
        ({"tolerance": 0}, ValueError, "tolerance"),
        ({"rank": 0}, ValueError, "rank"),
        ({"error_samples": 1}, ValueError, "error_samples"),
        ({"max_evaluations": 10}, ValueError, "max_evaluations must be at least"),
        ({"function": lambda xs: np.where(xs[:, 0] > 0.5, np.nan, 1)}, RuntimeError, "is NaN at"),
        ({"function": lambda xs: 1 / 0}, ZeroDivisionError, "division"),
    ],
)
def test_unusable_arguments_are_refused(settings, kind, message):
    with pytest.raises(kind, match=message):
        build(**{"function": sine, **settings})


def test_points_outside_the_box_are_refused(smooth):
    xs = points()
    for bad in (2.5, np.nan):
        xs[2500, 1] = bad
        with pytest.raises(ValueError, match="row 2500, column 1"):
            smooth(xs)
    with pytest.raises(ValueError, match="shape"):
        smooth(xs[:, :4])
