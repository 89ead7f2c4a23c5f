"""A small call that works, for every public function, constructor and method with an argument."""

import matplotlib.pyplot as plt
import numpy as np
import scipy.sparse

import pullback as pb


def log_density(x):
    return -0.5 * np.sum((x - 0.3) ** 2, axis=-1)


def potential(xs):
    return -log_density(xs)


def gradient(x):
    return 0.3 - x


def same(x):
    return x


def first(x):
    return x[..., 0]


def correlation(s, t):
    return np.exp(-np.abs(s - t).reshape(len(s), -1).sum(axis=1))


def good_calls(url):
    """A list of (name, function, arguments). `url` is a server that offers `same` as "forward"."""
    quiet = {"seed": 1, "verbose": False}
    point, matrix = np.array([0.1, 0.2]), np.array([[2.0, 0.5], [0.5, 1.0]])
    points = np.linspace(-1, 1, 6).reshape(3, 2)
    draws = np.random.default_rng(1).normal(size=(2, 20, 2))
    xs, values = draws.reshape(40, 2), draws[..., 0].ravel()
    normal, gaussian = pb.Normal(0, 1), pb.Gaussian([0, 0])
    prior = pb.Prior({"a": normal, "b": pb.Uniform(-2, 2)})
    proposal = pb.MHProposal(1.0)
    kernel = pb.MHKernel(proposal)
    problem = pb.InferenceProblem(log_density, prior, gradient, same)
    sparse = scipy.sparse.csr_array(matrix)
    calls = []

    def add(owner, method=None, /, **arguments):
        """Records the call, and returns what it gives."""
        function, name = owner, getattr(owner, "__name__", None)
        if method:
            kinds = owner.__mro__ if name else type(owner).__mro__
            kind = next(kind for kind in kinds if method in vars(kind))
            function, name = getattr(owner, method), f"{kind.__name__}.{method}"
        calls.append((name, function, arguments))
        return function(**arguments)

    add(pb.Normal, mean=0, sd=1)
    add(pb.TruncatedNormal, mean=0, sd=1, lower=-1, upper=2)
    add(pb.LogNormal, mu=0, sigma=1)
    add(pb.Gamma, shape=2, rate=1)
    add(pb.InverseGamma, shape=2, scale=1)
    add(pb.Beta, alpha=2, beta=3)
    add(pb.Exponential, rate=1)
    add(pb.StudentT, df=3, loc=0, scale=1)
    for law in (pb.HalfNormal, pb.HalfCauchy):
        add(law, scale=1)
    for law in (pb.Uniform, pb.LogUniform):
        add(law, lower=0.5, upper=2)
    for law in (pb.Cauchy, pb.Laplace):
        add(law, loc=0, scale=1)
    add(pb.Prior, laws=[normal, normal])
    add(pb.Prior, laws={"a": normal, "b": normal})
    add(pb.Gaussian, mean=point, covariance=matrix)
    add(pb.Gaussian, mean=point, precision=point)
    field = add(pb.Gaussian, mean=point, precision=sparse)
    add(pb.Gaussian, mean=point, factor=matrix, inverse_factor=np.linalg.inv(matrix), log_det=1.1)
    custom = add(
        pb.CustomMap, dim=2, forward=same, log_det=lambda rs: 0 * rs[:, 0], inverse=same,
        names=["a", "b"],
    )  # fmt: skip
    modes = add(pb.KarhunenLoeve, kernel=correlation, points=points, weights=np.ones(3))
    add(modes, "field", coefficients=np.ones(modes.dim))
    add(modes, "coefficient_gradient", gradient=np.ones(3))
    add(pb.LowRankLaplace, log_likelihood=log_density, prior=gaussian, gradient=gradient, x0=point)

    basis = add(pb.LagrangeP, order=2, num_elems=2)
    add(pb.Lagrange1, num_elems=3)
    for family in (pb.Legendre, pb.Chebyshev1st, pb.Chebyshev2nd, pb.Fourier):
        add(family, order=3)
    box = np.array([[0.0, 1.0], [-1.0, 1.0]])
    ftt = add(
        pb.FTT, function=log_density, bounds=box, basis=[basis, basis], error_samples=20,
        vectorized=True, **quiet,
    )  # fmt: skip
    add(ftt, "eval", xs=np.abs(points))
    add(ftt, "__call__", xs=np.abs(points))
    add(ftt, "round", tolerance=0.1)
    add(ftt, "save", path="ftt")
    add(pb.FTT, "load", path="ftt")

    small = {"basis": basis, "rank": 2, **quiet}
    dirt = add(pb.DIRT, potential=potential, prior=prior, betas=np.array([1.0]), **small)
    add(pb.DIRT, potential=potential, prior=gaussian, subspace=matrix[:1], gradient=same, **small)
    few = {"max_evaluations": 600, "vectorized": True, **quiet}
    result = add(pb.sample, log_likelihood=log_density, prior=prior, ess=20, **few)
    twice = {"log_likelihood": [log_density] * 2, "gradient": [gradient] * 2}
    add(pb.sample, prior=prior, ess=20, **twice, **few)
    add(result.map, "to_dirt", basis=basis, rank=2, seed=1)
    joint = add(pb.JointMap, forward=same, prior=gaussian, sd=point, **few)
    add(joint, "posterior", forward=same, y=point, n=10, **quiet)
    for each in (dirt, prior, custom, field, result.map):
        add(each, "random", n=3, seed=1)
        add(each, "eval_potential", xs=points)
    for each in (dirt, prior, custom, field):
        add(each, "eval_irt", rs=points)
        add(each, "eval_rt", xs=points)
        add(each, "eval_irt_jac", rs=points)
        add(each, "eval_rt_jac", xs=points)
    add(dirt, "sobol", n=4, seed=1)
    add(dirt, "eval_pdf", xs=points)
    add(dirt, "eval_irt_pullback", potential=potential, rs=points)
    given, rest = points[:, :1], points[:, 1:]
    add(dirt, "eval_cirt", ys=given, rs=rest)
    add(dirt, "eval_potential_cond", ys=given, xs=rest)
    add(dirt, "eval_cirt_pullback", potential=potential, ys=given, rs=rest)
    add(dirt, "condition", y=point[:1])
    add(joint, "condition", y=point)
    add(dirt, "marginal", k=1)
    add(dirt, "save", path="map")
    add(pb.Map, "load", path="map")
    plt.close(add(dirt, "plot", coordinates=["a"]))

    add(pb.run_irt_pcn, potential=potential, dirt=dirt, n=10, dt=0.5, r0=point, **quiet)
    add(pb.run_cirt_pcn, potential=potential, dirt=dirt, y=point[:1], n=10, **quiet)
    add(pb.run_cirt_pcn, potential=[potential] * 3, dirt=dirt, y=given, n=10, **quiet)
    for quasi in (False, True):
        add(pb.run_importance_sampling, potential=potential, dirt=dirt, n=64, quasi=quasi, **quiet)
        add(pb.run_monte_carlo, qoi=same, prior=prior, n=64, quasi=quasi, **quiet)
    add(pb.run_independence_sampler, xs=xs, map_potentials=values, potentials=2 * values)
    few["max_evaluations"] = 4000
    add(pb.rare_event, response=first, threshold=2.0, prior=gaussian, **few)
    add(pb.rare_event, response=first, threshold=1, prior=prior, log_likelihood=log_density, **few)

    for noise in ({"sd": point}, {"covariance": matrix}):
        likelihood = add(pb.GaussianLikelihood, forward=same, data=point, **noise)
    add(likelihood, "__call__", x=point)
    add(likelihood, "apply_gauss_newton", x=point, direction=point)
    piece = add(
        pb.Piece, function=same, inputs=[2], outputs=[2], gradient=lambda x, s: s,
        jacobian=lambda x: np.eye(2), apply_jacobian=lambda x, v: v,
        apply_hessian=lambda x, v, s: 0 * v,
    )  # fmt: skip
    add(pb.Piece, "constant", value=point)
    add(pb.Piece, "affine", matrix=matrix, offset=point)
    add(pb.Piece, "elementwise", function="exp", size=2)
    add(pb.Piece, "split", sizes=[1, 1])
    add(pb.Piece, "join", sizes=[1, 1])
    add(pb.Piece, "sum", size=2, terms=2)
    add(pb.Piece, "product", size=2)
    add(pb.Piece, "take", indices=[0, 1, 0], size=2)
    add(pb.Piece, "scaled_density", law=prior)
    add(pb.Piece, "family_density", family="normal", size=2, parameter_sizes=[1, 2])
    add(pb.Piece, "normal_density", size=2)
    nodes = {"y": (piece, "x"), "density": (add(pb.Piece, "density", law=gaussian), "y")}
    graph = add(pb.Graph, inputs={"x": 2}, nodes=nodes, outputs=["density"])
    for method in ("__call__", "jacobian", "check_derivatives"):
        add(graph, method, x=point)
    add(piece, "gradient", x=point, sensitivity=point)
    add(graph, "apply_jacobian", x=point, direction=point)
    add(graph, "apply_hessian", x=point, direction=point)
    add(pb.UMBridgeModel, url=url, name="forward", reconnect=0.1)
    add(pb.UMBridgeServer, models={"forward": piece}, port=0, host="127.0.0.1").close()

    add(pb.SamplingProblem, log_density=log_density, dim=2, gradient=gradient, qoi=same)
    add(pb.InferenceProblem, log_likelihood=log_density, prior=prior, gradient=gradient, qoi=same)
    add(pb.PulledBackProblem, problem=problem, map=dirt)
    add(problem, "pullback", map=dirt)
    for walk in (pb.MHProposal, pb.AMProposal, pb.MALAProposal):
        add(walk)
        add(walk, covariance=matrix)
    add(pb.CrankNicolsonProposal)
    add(pb.CrankNicolsonProposal, beta=0.5, gaussian=gaussian)
    add(pb.InfMALAProposal)
    add(pb.IndependenceProposal, law=prior)
    add(pb.HeavyTailedProposal, map=prior)
    add(pb.MixtureProposal, proposals=[proposal, proposal], weights=point)
    add(pb.InverseGammaProposal, shape=2, scale=1, residuals=lambda x: np.ones(2), groups=[0, 1])
    add(pb.CustomProposal, propose=lambda x, rng: rng.normal(x), log_density=lambda x, y: 0.0)
    add(pb.MHKernel, proposal=proposal)
    add(pb.DRKernel, proposals=proposal)
    add(pb.DRKernel, proposals=[proposal, proposal])
    add(add(pb.Surrogate, xs=xs, values=values), "__call__", x=point)
    add(pb.DAKernel, kernel=kernel, coarse=[log_density], subchain=[2])
    add(pb.DAKernel, kernel=kernel)
    add(pb.GMHKernel, proposal=proposal, num_proposals=3)
    add(pb.DILIKernel)
    add(pb.DILIKernel, subspace=(point, np.eye(2)))
    add(pb.SMMALAKernel)
    add(pb.GibbsKernel, blocks=[([0], kernel), ([1], kernel)])
    add(pb.HMCKernel, num_steps=2)
    add(pb.NUTSKernel, max_depth=3)
    add(pb.ParallelTempering, kernel=kernel, temperatures=3)
    add(pb.ParallelTempering, kernel=kernel, betas=np.array([0, 0.5, 1]))
    add(pb.CustomKernel, step=lambda x, log_density, rng: x + 0 * log_density(x))
    chains = {"problem": problem, "kernel": kernel, "num_samples": 10, "burn_in": 5, **quiet}
    add(pb.SingleChainMCMC, callback=lambda snapshot: None, **chains)
    sampler = add(pb.MultiChainMCMC, chains=2, **chains)
    chained = add(sampler, "run", x0=points[:2])
    add(sampler, "extend", num_samples=2)
    add(pb.Store, path="store")
    stored = pb.MultiChainMCMC(store="store", **chains)
    run = add(stored, "stream", x0=point)
    add(stored, "extend_stream", num_samples=2)
    add(run, "column", coordinate="a")
    add(pb.load, path="store")
    add(pb.Workers, count=1)

    by_level = {"costs": [1, 2], "restrict": lambda x, level: x, **quiet}
    for sampler in (
        add(pb.MultilevelMCMC, levels=[problem] * 2, kernel=kernel, burn_in=[5, 5], subchain=2,
            chains=2, **by_level),
        add(pb.MultilevelMonteCarlo, levels=[same, np.sin], prior=prior, **by_level),
    ):  # fmt: skip
        levels = add(sampler, "run", num_samples=[20, 20])
        add(sampler, "run", tolerance=point + 1, max_cost=500)
    plt.close(add(levels, "plot", entry=0))
    add(levels, "corrections", term=0)

    weighted = add(pb.SampleEstimator, draws=xs, weights=values**2, names=["a", "b"])
    add(pb.SampleEstimator, draws=xs, log_weights=values)
    add(pb.SampleEstimator, draws=draws)
    for each in (levels, weighted, chained):
        add(each, "central_moment", order=3)
        add(each, "quantile", q=point)
        add(each, "expectation", function=same)
        add(each, "transformed", function=same, vectorized=True)
    for each in (weighted, chained):
        add(each, "standardized_moment", order=3)
        add(each, "block", coordinates=["a", 1])
        for method in ("running_mean", "running_variance", "running_covariance"):
            add(each, method, stride=2)
        add(each, "standard_error")
        add(each, "summary")
    plt.close(add(chained, "plot", kind="marginal", coordinates=["a"]))
    for function in (pb.ess, pb.rhat, pb.mpsrf):
        add(function, draws=draws)
    for method in ("batch", "multibatch", "wolff"):
        add(pb.ess, draws=draws, method=method)
    add(pb.pareto_k, log_weights=values)
    add(pb.Divergences, log_weights=values)
    return calls
