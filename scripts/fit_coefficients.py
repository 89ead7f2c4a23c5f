"""Fits the coefficients in math/elementary.rs and math/normal.rs, and prints them as Rust.

Needs mpmath. Each fit is a linear least-squares problem for the relative error at Chebyshev
points, reweighted by the previous denominator (Sanathanan and Koerner's iteration).
"""

from collections.abc import Callable

import mpmath as mp

mp.mp.dps = 90
Function = Callable[[mp.mpf], mp.mpf]


def chebyshev(lower: float, upper: float, count: int) -> list[mp.mpf]:
    """Points that cluster at both ends of the interval."""
    angles = (mp.pi * (k + 0.5) / count for k in range(count))
    return [lower + (upper - lower) * (1 - mp.cos(angle)) / 2 for angle in angles]


def spread(upper: float, knee: float) -> list[mp.mpf]:
    """Points from 0 to `upper`, on a logarithmic scale beyond `knee`."""
    return [knee * mp.expm1(t) for t in chebyshev(0, mp.log1p(upper / knee), 90)]


def fit(name: str, function: Function, xs: list[mp.mpf], above: int, below: int = 0) -> None:
    """Prints a ratio of polynomials of the given degrees, lowest power first."""
    ys = [function(x) for x in xs]
    denominator = [mp.mpf(1)]
    for _ in range(4 if below else 1):
        weights = [1 / (y * mp.polyval(denominator[::-1], x)) for x, y in zip(xs, ys, strict=True)]
        rows = mp.matrix(
            [
                [w * x**k for k in range(above + 1)] + [-w * y * x**k for k in range(1, below + 1)]
                for x, y, w in zip(xs, ys, weights, strict=True)
            ]
        )
        targets = mp.matrix([w * y for y, w in zip(ys, weights, strict=True)])
        solution = list(mp.lu_solve(rows.T * rows, rows.T * targets))
        numerator, denominator = solution[: above + 1], [mp.mpf(1), *solution[above + 1 :]]
    parts = [[float(c) for c in part] for part in (numerator, denominator)]
    error = max(
        abs(mp.polyval(parts[0][::-1], x) / mp.polyval(parts[1][::-1], x) / y - 1)
        for x, y in zip(xs, ys, strict=True)
    )
    print(f"// Relative error {float(error):.1e}.")
    for suffix, part in zip(("_ABOVE", "_BELOW") if below else ("",), parts, strict=False):
        print(f"const {name}{suffix}: [f64; {len(part)}] = {part};")


def quantile_ratio(v: mp.mpf) -> mp.mpf:
    """u / L, where L = -log(2 Phi(-u)) = (v + 1)^2 - 1."""
    depth = v * (v + 2)
    u = mp.findroot(lambda u: mp.log(2 * mp.ncdf(-u)) + depth, mp.sqrt(2 * depth))
    return u / depth


if __name__ == "__main__":
    fit("EXP", lambda r: (mp.expm1(r) - r) / r**2, chebyshev(-0.3466, 0.3466, 40), 10)
    fit("LN", lambda f: (mp.log1p(f) - f) / f**2, chebyshev(-0.2929, 0.4143, 60), 20)
    fit("TAIL", lambda u: mp.ncdf(-u) * mp.exp(u * u / 2), spread(39, 2), 9, 10)
    fit("QUANTILE", quantile_ratio, spread(26.4, 1), 11, 12)
