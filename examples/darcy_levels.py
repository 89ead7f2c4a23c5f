"""The flow through a porous square, from 16 noisy pressures, on four meshes. It needs numba.

The pressure solves -div(k grad p) = 1, with p = 0 on the left, p = 1 on the right, and no flow
through the top or the bottom. log k is a sum of 16 cosine modes with N(0, 1) coefficients. The
quantity of interest is the flow out of the left side.
"""

import numba
import numpy as np

import pullback as pb

MESHES, WAVES, NOISE = [8, 16, 32, 64], 4, 0.05
SENSORS = np.array([0.2, 0.4, 0.6, 0.8])


def modes(cells):
    """The field of each unit coefficient at the centres of the cells."""
    waves = np.arange(WAVES)
    cosines = np.cos(np.pi * np.outer(waves, (np.arange(cells) + 0.5) / cells))
    sizes = 0.5 / (1 + (waves[:, None] ** 2 + waves**2) / 2)
    return np.einsum("ab,ai,bj->abij", sizes, cosines, cosines).reshape(WAVES**2, cells**2)


@numba.njit(fastmath=True)
def solve(x, modes, n):
    """The pressures at the sensors and then the outflow, by finite volumes and a band Cholesky."""
    k = np.zeros(n * n)
    for mode in range(len(x)):
        for cell in range(n * n):
            k[cell] += x[mode] * modes[mode, cell]
    k = np.exp(k)
    band, p = np.zeros((n * n + n, n + 1)), np.full(n * n + n, 1 / n**2)
    for cell in range(n * n):
        for step, is_inside in ((1, cell % n < n - 1), (n, cell < n * n - n)):
            if is_inside:
                face = 2 * k[cell] * k[cell + step] / (k[cell] + k[cell + step])
                band[cell, 0] += face
                band[cell + step, 0] += face
                band[cell, step] = -face
        if cell < n or cell >= n * n - n:
            band[cell, 0] += 2 * k[cell]
            p[cell] += 2 * k[cell] * (cell >= n)
    for cell in range(n * n):
        row = band[cell]
        for i in range(1, n + 1):
            share, below, rest = row[i] / row[0], band[cell + i], row[i:]
            p[cell + i] -= share * p[cell]
            for j in range(len(rest)):
                below[j] -= share * rest[j]
    for cell in range(n * n - 1, -1, -1):
        for i in range(1, n + 1):
            p[cell] -= band[cell, i] * p[cell + i]
        p[cell] /= band[cell, 0]

    outputs = np.zeros(len(SENSORS) ** 2 + 1)
    for at in range(len(SENSORS) ** 2):
        i, s = divmod(SENSORS[at // len(SENSORS)] * n - 0.5, 1)
        j, t = divmod(SENSORS[at % len(SENSORS)] * n - 0.5, 1)
        cell = int(i) * n + int(j)
        outputs[at] = (1 - s) * ((1 - t) * p[cell] + t * p[cell + 1])
        outputs[at] += s * ((1 - t) * p[cell + n] + t * p[cell + n + 1])
    for cell in range(n):
        outputs[-1] += 2 * k[cell] * p[cell]
    return outputs


rng = np.random.default_rng(1)
prior = pb.Gaussian(np.zeros(WAVES**2))
DATA = solve(rng.standard_normal(WAVES**2), modes(128), 128)[:-1]
DATA += NOISE * rng.standard_normal(len(DATA))


def level(cells):
    """The log-likelihood and the problem on one mesh."""
    basis = modes(cells)

    @numba.cfunc("float64(intc, CPointer(float64))")
    def log_likelihood(dim, x):
        predicted, misfit = solve(numba.carray(x, dim), basis, cells), 0.0
        for at in range(len(DATA)):
            misfit += (predicted[at] - DATA[at]) ** 2
        return -0.5 * misfit / NOISE**2

    def outflow(x):
        return solve(x, basis, cells)[-1]

    return log_likelihood, pb.InferenceProblem(log_likelihood, prior, qoi=outflow)


log_likelihoods, levels = zip(*map(level, MESHES), strict=True)

if __name__ == "__main__":
    coarse_map = pb.sample(log_likelihoods[:2], prior, seed=1).map
    print(pb.MultilevelMCMC(levels, coarse_map, seed=1).run(tolerance=0.01))
