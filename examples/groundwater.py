"""Finds the log permeability of a 2-D aquifer from pumping tests, by DILI.

The pressure p solves -div(exp(u) grad p) = f on the unit square, with p = 0 on its edge. Each of 4
wells is pumped in turn, and p is read at 25 sensors. It needs SciPy. Give it a file name to have
the fields drawn there, which needs Matplotlib.
"""

import sys

import numpy as np
from scipy import sparse
from scipy.linalg import cho_solve_banded, cholesky_banded

import pullback as pb

SIDE, NOISE = 32, 0.01
CELLS = SIDE * SIDE


def on_all_faces(line):
    """Turns an operator from cells to faces on a line into one on the square."""
    same = sparse.eye_array(SIDE)
    return sparse.vstack([sparse.kron(line, same), sparse.kron(same, line)]).tocsr()


def cells_at(places):
    along = (SIDE * np.asarray(places)).astype(int)
    return (SIDE * along[:, None] + along).ravel()


steps = sparse.eye_array(SIDE + 1, SIDE) - sparse.eye_array(SIDE + 1, SIDE, k=-1)
differences = on_all_faces(steps)
means = on_all_faces(abs(steps) / abs(steps).sum(axis=1)[:, None])
sensors, wells = cells_at(np.linspace(0.1, 0.9, 5)), cells_at([0.22, 0.78])
pumping = (np.arange(CELLS)[:, None] == wells).astype(float)


def solve(u):
    """The faces' conductances, the system's Cholesky factor, and the pressure for each well."""
    conductances = np.exp(means @ u)
    system = differences.T @ sparse.diags_array(conductances) @ differences
    bands = np.zeros((SIDE + 1, CELLS))
    for offset in [0, 1, SIDE]:
        bands[offset, : CELLS - offset] = system.diagonal(offset)
    factor = cholesky_banded(bands, lower=True), True
    return conductances, factor, cho_solve_banded(factor, pumping)


def log_likelihood(u):
    """Its value, and its gradient by one adjoint solve for each well."""
    conductances, factor, pressures = solve(u)
    misfit = (data - pressures[sensors]) / NOISE
    pulls = np.zeros_like(pressures)
    pulls[sensors] = misfit / NOISE
    flows = (differences @ pressures) * (differences @ cho_solve_banded(factor, pulls))
    return -0.5 * np.sum(misfit**2), -means.T @ (conductances * flows.sum(axis=1))


# A Matérn field with a deviation near 0.6 and a range near 0.5, by its sparse precision.
reach, inner = 6.0, on_all_faces(steps.tocsr()[1:-1])
root = (reach**2 * sparse.eye_array(CELLS) + SIDE**2 * inner.T @ inner) / (2 * reach * SIDE)
prior = pb.Gaussian(0, precision=root @ root)

truth = prior.random(1, seed=1)[0]
data = solve(truth)[2][sensors] + NOISE * np.random.default_rng(1).normal(size=(25, 4))

problem = pb.InferenceProblem(log_likelihood, prior, gradient=True)
start = pb.LowRankLaplace(log_likelihood, prior, gradient=True)
kernel = pb.DILIKernel(subspace=(start.eigenvalues, start.eigenvectors))
draws = 5000 if len(sys.argv) > 1 else 500
result = pb.MultiChainMCMC(problem, kernel, draws, chains=2, burn_in=200, seed=1).run(start.mode)

mean, deviation = result.mean(), np.sqrt(result.variance())
print(f"{result.kernels[0].name}, for {CELLS} unknowns and {data.size} data")
print(f"Evaluations: {start.evaluations + result.evaluations}; least ESS: {result.ess.min():.0f}")
print(f"Cells whose truth is within 2 deviations: {np.mean(abs(truth - mean) < 2 * deviation):.0%}")

if len(sys.argv) > 1:
    import matplotlib.pyplot as plt

    figure, axes = plt.subplots(1, 3, figsize=(10, 3), layout="constrained")
    shared = {"cmap": "RdBu_r", "vmin": -abs(truth).max(), "vmax": abs(truth).max()}
    panels = [
        ("True log permeability", truth, shared),
        ("Posterior mean", mean, shared),
        ("Posterior deviation", deviation, {"cmap": "viridis"}),
    ]
    for axis, (title, field, colours) in zip(axes, panels, strict=True):
        image = axis.imshow(field.reshape(SIDE, SIDE), origin="lower", **colours)
        axis.plot(sensors % SIDE, sensors // SIDE, "k.", markersize=3)
        axis.plot(wells % SIDE, wells // SIDE, "k^", markerfacecolor="white")
        axis.set(title=title, xticks=[], yticks=[])
        figure.colorbar(image)
    figure.savefig(sys.argv[1], dpi=80)
