"""Every basis in a map, a basis for each variable, the extended format and rounding."""

import pickle

import numpy as np
import pytest
from scipy import special

import pullback as pb

GLOBAL = [pb.Legendre(24), pb.Chebyshev1st(24), pb.Chebyshev2nd(24), pb.Fourier(11)]
BASES = [pb.Lagrange1(24), pb.LagrangeP(3, 8), *GLOBAL]
SMALLEST = [type(basis)(1) for basis in GLOBAL]
MIXED = [[pb.Fourier(11), pb.LagrangeP(2, 12)], (pb.Lagrange1(24), pb.Legendre(24))]
QUIET = {"seed": 1, "verbose": False}


def wave(xs):
    coupling = xs[:, 1:] - 0.5 * np.sin(2 * xs[:, :-1]) - 0.3
    return 0.5 * (xs**2).sum(axis=1) + 2 * (coupling**2).sum(axis=1)


def build(basis, dim=2, potential=wave, **settings):
    settings = {"betas": [1], **QUIET, **settings}
    return pb.DIRT(potential, pb.Gaussian(np.zeros(dim)), basis=basis, **settings)


def mesh(*axes):
    return np.stack(np.meshgrid(*axes, indexing="ij"), axis=-1).reshape(-1, len(axes))


def hellinger(dirt, potential=wave):
    xs, potentials = dirt.eval_irt(np.random.default_rng(1).standard_normal((20_000, dirt.dim)))
    weights = np.exp(potentials - potential(xs))
    return np.sqrt(1 - np.sqrt(weights / weights.mean()).mean())


@pytest.fixture(scope="module", params=BASES + SMALLEST + MIXED, ids=repr)
def dirt(request):
    return build(request.param, defensive=0.01)


def test_distribution_functions_rise_along_the_whole_line(dirt):
    line = np.concatenate([[-1e3, -50], np.linspace(-9, 9, 1801), [50, 1e3]])
    rs = dirt.eval_rt(mesh(line[::50], line))[0].reshape(-1, len(line), 2)
    assert np.isfinite(rs).all()
    assert (np.diff(rs[:, :, 1], axis=1) > 0).all()
    assert (np.diff(dirt.eval_rt(line[:, None])[0], axis=0) > 0).all()


def test_the_two_directions_are_inverse_also_in_the_tails(dirt):
    rs = np.random.default_rng(2).standard_normal((3, 300, 2)) * [[[1]], [[4]], [[30]]]
    xs, potentials = dirt.eval_irt(rs.reshape(-1, 2))
    back, again = dirt.eval_rt(xs)
    np.testing.assert_allclose(back, rs.reshape(-1, 2), rtol=1e-10, atol=1e-10)
    np.testing.assert_allclose(again, potentials, rtol=1e-10, atol=1e-10)


def test_the_density_has_unit_mass_and_is_that_of_the_draws(dirt):
    # The midpoint rule's error on a density with kinks is of the order of the step squared.
    step = 0.02
    line = np.arange(-7, 7, step) + step / 2
    masses = dirt.eval_pdf(mesh(line, line)).reshape(len(line), -1) * step**2
    assert abs(masses.sum() - 1) < step**2
    for axis, subset in enumerate(["first", "last"]):
        cdf = special.ndtr(dirt.eval_rt(line[:, None] + step / 2, subset)[0][:, 0])
        np.testing.assert_allclose(np.cumsum(masses.sum(axis=1 - axis)), cdf, atol=step**2)
    cdf = special.ndtr(dirt.eval_rt(mesh(line[[400]], line + step / 2))[0][:, 1])
    np.testing.assert_allclose(np.cumsum(masses[400]) / masses[400].sum(), cdf, atol=step**2)


def test_a_pickled_map_has_the_same_bits(dirt):
    np.testing.assert_array_equal(
        pickle.loads(pickle.dumps(dirt)).random(50, 1), dirt.random(50, 1)
    )


@pytest.mark.parametrize("basis", BASES + SMALLEST + MIXED, ids=repr)
def test_the_first_guess_is_reproduced(basis):
    dirt = build(basis, potential=lambda xs: 0.5 * (xs**2).sum(axis=1))
    rs = mesh(*[np.linspace(-6, 6, 13)] * 2)
    np.testing.assert_allclose(dirt.eval_irt(rs)[0], rs, atol=1e-9)


@pytest.mark.parametrize("basis", GLOBAL, ids=repr)
def test_a_global_basis_is_closer_than_a_linear_one_of_its_size_on_a_smooth_target(basis):
    settings = {"rank": 12, "max_sweeps": 2, "tolerance": 1e-6, "defensive": 1e-9}
    assert hellinger(build(basis, **settings)) < 0.5 * hellinger(build(BASES[0], **settings))


def test_a_fourier_basis_follows_a_target_that_is_not_periodic():
    def shifted(xs):
        return 0.5 * (xs[:, 0] - 1) ** 2

    # The default tolerance, which the jump between the two ends would break.
    assert hellinger(build(pb.Fourier(11), dim=1, potential=shifted), shifted) < 0.015


def test_each_variable_is_evaluated_at_the_nodes_of_its_own_basis():
    batches = []

    def potential(xs):
        batches.append(xs)
        return wave(xs)

    bases = [pb.Legendre(4), pb.Lagrange1(8), pb.Fourier(5)]
    build(bases, dim=3, potential=potential, rank=2, max_sweeps=2, tolerance=1e-6)
    on_grid = np.concatenate([xs for xs in batches if len(np.unique(xs[:, 0])) <= 5])
    assert [len(np.unique(column)) for column in on_grid.T] == [5, 9, 12]


@pytest.mark.parametrize("basis", [pb.Lagrange1(40), pb.Legendre(40)], ids=repr)
def test_the_extended_format_halves_the_evaluations_and_keeps_the_accuracy(basis):
    settings = {"dim": 6, "rank": 10, "betas": [0.3, 1], "max_sweeps": 1}
    plain, extended = build(basis, **settings), build(basis, extended=True, **settings)
    assert extended.evaluations < 0.5 * plain.evaluations
    assert hellinger(extended) < hellinger(plain) + 0.01


def test_rounding_lowers_ranks_and_stays_within_its_tolerance():
    settings = {"dim": 4, "rank": 12, "max_sweeps": 1}
    whole, rounded = build(BASES[0], **settings), build(BASES[0], rounding=0.05, **settings)
    assert max(rounded.report.layers[0].ranks) < min(whole.report.layers[0].ranks)
    assert 0 < hellinger(rounded, whole.eval_potential) < 0.05


@pytest.mark.parametrize("basis", GLOBAL, ids=repr)
def test_a_global_basis_is_a_value_with_a_limit(basis):
    for copy in (pickle.loads(pickle.dumps(basis)), eval(repr(basis), vars(pb).copy())):
        assert (type(copy), copy.order, copy.size) == (type(basis), basis.order, basis.size)
    assert basis.size == (24 if isinstance(basis, pb.Fourier) else 25)
    for order in (0, 256):
        with pytest.raises(ValueError, match="order must be from 1 to 255"):
            type(basis)(order)


@pytest.mark.parametrize(
    ("settings", "error", "message"),
    [
        ({"basis": BASES[:3]}, ValueError, "one for each of the 2 variables, not 3"),
        ({"basis": []}, ValueError, "one for each of the 2 variables, not 0"),
        ({"basis": [BASES[0], 5]}, TypeError, r"basis\[1\] must be a Basis"),
        ({"basis": BASES[:2], "rotate": True}, ValueError, "rotate=True"),
        ({"basis": None, "rounding": 1.5}, ValueError, "rounding"),
    ],
)
def test_unusable_settings_are_refused(settings, error, message):
    with pytest.raises(error, match=message):
        build(**settings)
