"""Plots of draws."""

from typing import Any

import numpy as np

from .._pullback import (
    SampleEstimator,
    _autocorrelations,
    _histograms,
    _joint,
    _rank_histograms,
    _resample,
)
from .figures import caption, new_figure, panels, text, tidy

MOST_CHAINS = 10
MOST_DOTS = 2000
RANK_BINS = 20
QUANTILE_KEY = "dashes: 5%, 50% and 95% quantiles"


def plot(result: SampleEstimator, kind: str, coordinates: Any) -> Any:
    if kind not in KINDS:
        raise ValueError(f"kind must be one of {', '.join(map(repr, KINDS))}, not {kind!r}")
    draw, usual, most = KINDS[kind]
    if len(result.xs) == 0:
        raise ValueError("there are no draws to plot")
    shown = result.block(slice(usual) if coordinates is None else coordinates)
    count, total = len(shown.names), len(result.names)
    if count > most:
        raise ValueError(f"a {kind} plot takes at most {most} coordinates, not {count}")
    is_cut = coordinates is None and count < total
    return draw(shown, f"the first {count} of {total} coordinates" if is_cut else None)


def corner(draws: SampleEstimator, note: str | None) -> Any:
    count = len(draws.names)
    if count == 1:
        return marginal(draws, note)
    effective = _effective(draws)
    # The margins are set by hand, since a layout engine takes seconds over so many panels.
    size, margin = max(5.0, 1.5 * count), 1.0
    figure, edge = new_figure(size + margin, size + margin, None), margin / (size + margin)
    ends = {"left": edge, "bottom": edge, "right": 1 - 0.2 * edge, "top": 1 - 0.4 * edge}
    grid = figure.add_gridspec(count, count, wspace=0.14, hspace=0.14, **ends)
    ranges, masses = _histograms(draws, _bins(effective))
    quantiles, dots = draws.quantile([0.05, 0.5, 0.95]), draws.xs[_some_rows(draws)]
    for row in range(count):
        for column in range(row + 1):
            panel = figure.add_subplot(grid[row, column], xlim=ranges[column])
            tidy(panel)
            if row == column:
                _histogram(panel, ranges[row], masses[row], quantiles[:, row])
            else:
                panel.plot(*dots[:, [column, row]].T, ".", ms=2, mew=0, alpha=0.4, rasterized=True)
                _contours(panel, draws.block([column, row]), ranges[[column, row]], effective)
                panel.set_ylim(ranges[row])
            is_left, is_lowest = column == 0 and row > 0, row == count - 1
            panel.tick_params(labelleft=is_left, labelbottom=is_lowest)
            panel.tick_params(axis="x", labelrotation=45)
            if is_lowest:
                panel.xaxis.label.set(**text(draws.names[column], _room(count)))
            if is_left:
                panel.yaxis.label.set(**text(draws.names[row], _room(count)))
    figure.align_labels()
    key = [note, QUANTILE_KEY, "contours: 50% and 90% of the mass", "dots: single draws"]
    place = {"ha": "right", "va": "top", "fontsize": "small", "color": "0.3"}
    figure.text(ends["right"], ends["top"], "\n".join(filter(None, key)), **place)
    return figure


def marginal(draws: SampleEstimator, note: str | None) -> Any:
    ranges, masses = _histograms(draws, _bins(_effective(draws)))
    figure, axes = panels(draws.names, 2.8, 2.0)
    for panel, *each in zip(axes, ranges, masses, draws.quantile([0.05, 0.5, 0.95]).T, strict=True):
        _histogram(panel, *each)
    caption(figure, note, QUANTILE_KEY)
    return figure


def trace(draws: SampleEstimator, note: str | None) -> Any:
    if draws.weights is not None:
        raise ValueError("these draws are weighted, and a trace would show them as equal")
    chains, length, _ = draws.draws.shape
    stride = -(-length // MOST_DOTS)
    figure, axes = panels(draws.names, 5.0, 1.6)
    for at, panel in enumerate(axes):
        values = draws.draws[:MOST_CHAINS, ::stride, at].T
        panel.plot(np.arange(0, length, stride), values, linewidth=0.5, alpha=0.7)
        panel.margins(x=0)
    thinned = f"one draw in {stride}" if stride > 1 else None
    return _finish(figure, "draw", None, note, _chain_key(chains), thinned)


def rank(draws: SampleEstimator, note: str | None) -> Any:
    tables = _rank_histograms(draws, RANK_BINS)
    if tables.shape[1] == 1:
        raise ValueError("a rank plot compares chains, and there is only one")
    figure, axes = panels(draws.names, 3.0, 2.0)
    for panel, table in zip(axes, tables, strict=True):
        panel.axhline(1, color="0.3", linestyle="--", linewidth=0.8)
        for chain in table[:MOST_CHAINS]:
            panel.stairs(chain, np.linspace(0, 1, RANK_BINS + 1), baseline=None)
        panel.set(xlim=(0, 1), ylim=(0, max(2.0, 1.05 * table.max())))
    key = _chain_key(tables.shape[1]), "chains that agree stay near 1"
    return _finish(figure, "rank among all draws", "relative frequency", note, *key)


def autocorrelation(draws: SampleEstimator, note: str | None) -> Any:
    chains, length, _ = draws.draws.shape
    # A few times each coordinate's correlation time.
    times = chains * length / np.maximum(draws.ess, 1.0)
    lags = np.maximum(4 * times, 20).clip(max=min(-(-length // 2), MOST_DOTS)).astype(int)
    tables = _autocorrelations(draws, lags.max())
    figure, axes = panels(draws.names, 3.0, 2.0)
    for panel, table, count in zip(axes, tables, lags, strict=True):
        panel.axhline(0, color="0.3", linestyle="--", linewidth=0.8)
        panel.plot(table[:MOST_CHAINS, :count].T, linewidth=1.0)
        panel.margins(x=0)
    return _finish(figure, "lag", "autocorrelation", note, _chain_key(chains))


# Each kind, with the number of coordinates that it shows unasked, and the most that it takes.
KINDS = {
    "corner": (corner, 8, 20),
    "marginal": (marginal, 40, 200),
    "trace": (trace, 40, 200),
    "rank": (rank, 40, 200),
    "autocorrelation": (autocorrelation, 40, 200),
}


def _histogram(panel: Any, ends: Any, masses: Any, quantiles: Any) -> None:
    edges = np.linspace(ends[0], ends[1], len(masses) + 1)
    panel.stairs(masses, edges, fill=True, color="C0", alpha=0.3, linewidth=0)
    panel.stairs(masses, edges, color="C0", linewidth=1.0)
    for quantile in quantiles:
        panel.axvline(quantile, color="0.3", linestyle="--", linewidth=0.8)
    panel.set_yticks([])
    panel.spines["left"].set_visible(False)


def _contours(panel: Any, pair: SampleEstimator, ranges: Any, effective: float) -> None:
    heights, levels = _joint(pair, effective, [0.9, 0.5])
    levels = sorted({level for level in levels if heights.min() < level < heights.max()})
    if levels:
        nodes = np.linspace(ranges[:, 0], ranges[:, 1], len(heights)).T
        panel.contour(*nodes, heights, levels=levels, colors="0.1", linewidths=1.0)


def _effective(draws: SampleEstimator) -> float:
    return float(np.nan_to_num(np.median(draws.ess), posinf=0.0).clip(0, len(draws.xs)))


def _bins(effective: float) -> int:
    return int(np.clip(2.5 * effective ** (1 / 3), 15, 80))


def _room(count: int) -> int:
    """The letters that fit beside a panel of a corner plot."""
    return 28 if count == 2 else 16


def _some_rows(draws: SampleEstimator) -> Any:
    rows = _resample(draws, MOST_DOTS)
    return slice(None, None, -(-len(draws.xs) // MOST_DOTS)) if rows is None else rows


def _chain_key(chains: int) -> str | None:
    if chains > MOST_CHAINS:
        return f"a colour for each of the first {MOST_CHAINS} of {chains} chains"
    return "a colour for each chain" if chains > 1 else None


def _finish(figure: Any, across: str, up: str | None, *notes: str | None) -> Any:
    figure.supxlabel(across, fontsize="medium")
    if up:
        figure.supylabel(up, fontsize="medium")
    caption(figure, "; ".join(filter(None, notes)))
    return figure
