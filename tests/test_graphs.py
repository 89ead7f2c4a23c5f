import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import pullback as pb
from pullback import Graph, Piece

X, V, S = np.array([0.5, -1.0, 2.0]), np.array([1.0, 2.0, -1.0]), np.array([0.3, -0.7, 1.1])
JACOBIAN = np.array([[2.0, 0, 0.5], [0, 2, -1], [0, 0, 4]])
DERIVATIVES = {
    "gradient": lambda a, b, s, t: (b * s, a @ s + 2 * b * t),
    "jacobian": lambda a, b: [[b[0], 0, a[0]], [0, b[0], a[1]], [0, 0, 2 * b[0]]],
    "apply_jacobian": lambda a, b, u, v: (b * u + a * v, 2 * b * v),
    "apply_hessian": lambda a, b, u, v, s, t: (v * s, u @ s + 2 * v * t),
}
EXP = Piece.elementwise("exp", 2)


def scaled(**options):
    return Piece(lambda a, b: (a * b, b**2), [2, 1], [2, 1], **options)


@pytest.mark.parametrize("names", [[], *([name] for name in DERIVATIVES), list(DERIVATIVES)])
def test_every_derivative_is_right_whichever_are_supplied(names):
    piece = scaled(**{name: DERIVATIVES[name] for name in names})
    assert_allclose(piece([X, X]), [[1, -2, 4]] * 2)
    assert_allclose(piece.jacobian(X), JACOBIAN, atol=1e-8)
    assert_allclose(piece.gradient(X, S), S @ JACOBIAN, atol=1e-8)
    assert_allclose(piece.apply_jacobian(X, V), JACOBIAN @ V, atol=1e-8)
    assert_allclose(piece.apply_hessian(X, V, S), [-0.3, 0.7, -3.3], atol=1e-5)
    assert {name for name, count in piece.calls.items() if count} == {"evaluate", *names}
    errors = piece.check_derivatives(X)
    assert list(errors) == names
    assert all(error < 1e-6 for error in errors.values())


@pytest.mark.parametrize("name", DERIVATIVES)
def test_the_checker_finds_a_wrong_derivative(name):
    piece = scaled(**{name: DERIVATIVES[name]})
    wrong = scaled(**{name: lambda *arrays: DERIVATIVES[name](*(1.1 * a for a in arrays))})
    assert piece.check_derivatives(X)[name] < 1e-6 < 0.05 < wrong.check_derivatives(X)[name]


@pytest.mark.parametrize(("cache", "calls"), [(False, 4), (True, 3)])
def test_the_cache_answers_only_the_same_point(cache, calls):
    piece = scaled(cache=cache)
    for x in [X, X, np.nextafter(X, 9), X]:
        assert piece(x)[2] == x[2] ** 2
    assert piece.calls["evaluate"] == calls
    assert piece.seconds["evaluate"] > piece.seconds["gradient"] == 0


def test_a_difference_shrinks_to_stay_in_the_domain():
    piece = Piece(lambda x: 3 * x if x[0] > 0 else np.nan, 1, 1)
    assert_allclose(piece.gradient([1e-7]), [3])


def hierarchy(output, mean):
    """m ~ N(0, 1), x ~ N(m, 1) and 3 ~ N(x, 1), so the posterior means are 1 and 2."""
    nodes = {
        "posterior": (Piece.sum(1, 2), "likelihood", "prior"),
        "likelihood": (Piece.sum(1, 2), "data", "level"),
        "data": (Piece.density(pb.Normal(3, 1)), "x"),
        "level": (Piece.normal_density(1), "x", "mean", "one"),
        "mean": (mean, "m"),
        "one": Piece.constant(1),
        "prior": (Piece.density(pb.Normal(0, 1)), "m"),
    }
    return Graph({"m": 1, "x": 1}, nodes, output)


def test_densities_keep_their_constants():
    expected = stats.norm.logpdf([0.2, 0.5, 0.5], [0, 0.2, 3]).sum()
    assert_allclose(hierarchy("posterior", Piece.affine([[1]]))([0.2, 0.5]), expected)
    assert Piece.normal_density(1)([0, 0, -1]) == -np.inf


@pytest.mark.parametrize("sampler", ["gibbs", "nuts", "sample"])
def test_a_graph_is_sampled(sampler):
    mean = Piece(lambda m: m, 1, 1, gradient=lambda m, s: s)
    if sampler == "sample":
        # Under a standard normal prior on x too, the precision is [[2, -1], [-1, 3]].
        result, exact = pb.sample(hierarchy("likelihood", mean), pb.Gaussian([0, 0]), seed=1), 0.6
    else:
        graph, exact = hierarchy("posterior", mean), 1
        blocks = [(block, pb.MHKernel(pb.MHProposal())) for block in graph.blocks.values()]
        kernel = pb.GibbsKernel(blocks) if sampler == "gibbs" else pb.NUTSKernel()
        problem = pb.SamplingProblem(graph, graph.dim)
        result = pb.MultiChainMCMC(problem, kernel, num_samples=1000, seed=1).run()
        assert (mean.calls["gradient"] > 0) == (sampler == "nuts")
    assert np.all(abs(result.mean() - [exact, 2 * exact]) < 4.5 * result.standard_error())


def test_gauss_newton_drops_only_the_curvature_of_the_forward_model():
    covariance, x, v = np.array([[2.0, 1], [1, 3]]), X[:2], V[:2]
    nodes = {"f": (EXP, "x"), "noise": (Piece.density(pb.Gaussian([4, 5], covariance)), "f")}
    inner, jacobian = Graph({"x": 2}, nodes, "noise"), np.diag(np.exp(x))
    expected = -jacobian @ np.linalg.solve(covariance, jacobian @ v)
    for graph in [inner, Graph({"x": 2}, {"inner": (inner, "x")}, "inner")]:
        assert_allclose(graph.apply_hessian(x, v, gauss_newton=True), expected, 1e-6)
        assert_allclose(graph.apply_hessian(x, v), expected + graph.gradient(x) * v, 1e-6)


POINTS, COUNTS, FIRST, SECOND = [0.2, 0.7, 0.9], [0, 2, 5], [1.5, 0.8, 3.0], [0.6]
FAMILIES = {
    "normal": ([POINTS, FIRST, SECOND], stats.norm.logpdf),
    "log_normal": ([POINTS, FIRST, SECOND], lambda x, a, b: stats.lognorm.logpdf(x, b, 0, np.e**a)),
    "gamma": ([POINTS, FIRST, SECOND], lambda x, a, b: stats.gamma.logpdf(x, a, scale=1 / b)),
    "inverse_gamma": ([POINTS, SECOND, FIRST], lambda x, a, b: stats.invgamma.logpdf(x, a, 0, b)),
    "beta": ([POINTS, FIRST, SECOND], stats.beta.logpdf),
    "student_t": ([POINTS, FIRST, SECOND, FIRST], stats.t.logpdf),
    "poisson": ([COUNTS, FIRST], stats.poisson.logpmf),
    "binomial": ([COUNTS, [5], POINTS], stats.binom.logpmf),
}


@pytest.mark.parametrize("family", FAMILIES)
def test_families_agree_with_scipy_and_with_differences(family):
    inputs, exact = FAMILIES[family]
    piece = Piece.family_density(family, 3, [len(values) for values in inputs[1:]])
    x = np.concatenate(inputs, dtype=float)
    assert_allclose(piece(x), exact(*map(np.array, inputs)).sum())
    steps = 1e-6 * np.eye(len(x))[-3 if inputs[0] is COUNTS else 0 :]
    assert_allclose(steps @ piece.gradient(x), (piece(x + steps) - piece(x - steps)) / 2, 1e-6)
    assert piece([*x[:-1], -1]) == -np.inf
    assert np.isnan(piece([*x[:-1], np.nan]))


def test_a_scaled_density_moves_and_stretches_its_law():
    covariance = np.array([[2.0, 1], [1, 3]])
    piece = Piece.scaled_density(pb.Gaussian([1, 0], covariance))
    assert_allclose(
        piece([1, 2, 3, 4, 2]), stats.multivariate_normal.logpdf([1, 2], [5, 4], 4 * covariance)
    )
    assert piece([1, 2, 3, 4, 0]) == -np.inf


def test_a_density_passes_on_the_nan_of_a_failed_model():
    assert np.isnan(Piece.density(pb.Gaussian([0, 0]))([0, np.nan]))


def test_a_cache_also_keeps_the_last_jacobian():
    piece = scaled(jacobian=DERIVATIVES["jacobian"], cache=True)
    for x in [X, X, V]:
        assert_allclose([piece(x)[2], piece.gradient(x, [0, 0, 1])[2]], [x[2] ** 2, 2 * x[2]])
    assert piece.calls["jacobian"] == piece.calls["evaluate"] == 2


def test_dot_escapes_names():
    graph = Graph({'a"];\n\\': 2}, {"&lt;": (EXP, 'a"];\n\\')}, "&lt;")
    assert graph.to_dot().splitlines() == [
        "digraph {",
        r'  n0 [label="a\"];\n\\", shape=ellipse, peripheries=1];',
        '  n1 [label="&amp;lt;", shape=box, peripheries=2];',
        '  n0 -> n1 [label="0:0"];',
        "}",
    ]


@pytest.mark.parametrize(
    ("nodes", "message"),
    [
        ({"f": (EXP, "g"), "g": (EXP, "h"), "h": (EXP, "g")}, 'node "g" lies on a cycle'),
        ({"f": (EXP, "x"), "g": (EXP, "g")}, 'node "g" lies on a cycle'),
        ({"f": (Piece.sum(3, 1), "x")}, 'node "f" needs an input of size 3, but "x" has size 2'),
        ({"f": (Piece.sum(2, 2), "x")}, 'node "f" has 2 inputs, but 1 are bound'),
        ({"f": (EXP, "y")}, 'node "f" cannot read "y"'),
        ({"f": (EXP, "x[1]")}, 'node "f" cannot read'),
        ({"f": (Piece.split([1, 1]), "x")}, r"its outputs are f\[0\] to f\[1\]"),
        ({"x": (EXP, "x")}, 'node "x" has a name that is already taken'),
        ({"f": (Piece(lambda x: x, 2, 3), "x")}, r'node "f": function must return shape \(3,\)'),
        ({"f": (Piece(lambda x: x, 2, [1, 1]), "x"), "g": ()}, 'node "g" must be a tuple'),
        ({"f": (np.exp, "x")}, 'node "f" must be a Piece'),
    ],
)
def test_a_bad_graph_is_refused_by_name(nodes, message):
    with pytest.raises((ValueError, TypeError), match=message):
        Graph({"x": 2}, nodes, "f")([0, 0])


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: Piece(np.exp, 0, 1), "inputs must not have a size of 0"),
        (lambda: Piece(np.exp, [2**63, 2**63], 1), "inputs must hold at most"),
        (lambda: Piece.sum(1, 2**60), "terms must be from 1"),
        (lambda: Piece.affine(np.eye(2), [1]), "offset must hold 2"),
        (lambda: Piece(lambda x: x, 2, [1, 1])([0, 0]), "must return a tuple of 2"),
        (lambda: Piece.take([0, 2], 2), "indices must be one or more numbers below 2"),
        (lambda: Piece.family_density("gamma", 3, [1, 2]), "parameter_sizes must hold 2 sizes"),
        (lambda: Piece.family_density("gauss", 3, [1, 1]), "family must be 'normal' or"),
        (lambda: pb.GaussianLikelihood(EXP, [1], 1), "forward must return 1 numbers"),
        (lambda: EXP([1]), "x must have shape"),
        (lambda: EXP.gradient([1, 2]), "sensitivity must be given"),
        (lambda: EXP.apply_jacobian([1, 2], [1]), "direction must hold 2"),
        (lambda: EXP.apply_hessian(*[[1, 2]] * 3, gauss_newton=True), "holds no density"),
        (lambda: pb.SamplingProblem(EXP, 2), "log_density must have one output of size 1"),
        (lambda: pb.sample(Piece.sum(1, 3), pb.Gaussian([0, 0])), "takes 3 variables"),
    ],
)
def test_bad_arguments_are_named(call, message):
    with pytest.raises(ValueError, match=message):
        call()


def test_an_exception_in_a_node_reaches_the_caller():
    graph = Graph({"x": 1}, {"f": (Piece(lambda x: 1 / 0, 1, 1), "x")}, "f")
    for call in [lambda: graph([0]), lambda: pb.sample(graph, pb.Normal(0, 1))]:
        with pytest.raises(ZeroDivisionError):
            call()
