"""The plot of how a map was built."""

from typing import Any

import numpy as np

from .._pullback import DIRT, SampleEstimator, _histograms
from .figures import new_figure, text, tidy

DRAWS = 2000
MOST_STAGES = 6


def plot(dirt: DIRT, coordinates: Any) -> Any:
    layers = dirt.report.layers
    maps = {count: dirt._first_layers(count) for count in range(len(layers) + 1)}
    known = {count: part for count, part in maps.items() if part is not None}
    picks = np.unique(np.linspace(0, len(known) - 1, MOST_STAGES).round().astype(int))
    stages = {}
    for count in (list(known)[pick] for pick in picks):
        draws = SampleEstimator(known[count].random(DRAWS, seed=0), names=dirt.names)
        stages[count] = draws.block(slice(2) if coordinates is None else coordinates)
    if (shown := len(stages[len(layers)].names)) > 2:
        raise ValueError(f"coordinates must name one or two coordinates, not {shown}")

    figure = new_figure(max(2.3 * len(stages), 9.0 if layers else 4.0), 5.4 if layers else 3.0)
    rows = figure.subfigures(2 if layers else 1, 1, squeeze=False)[:, 0]
    axes = rows[0].subplots(1, len(stages), squeeze=False)[0]
    for panel, (count, draws) in zip(axes, stages.items(), strict=True):
        _stage(panel, draws, is_first=panel is axes[0])
        title = f"layer {count}, β = {layers[count - 1].beta:.2g}" if count else "first guess"
        panel.set_title(title, fontsize="medium")
    if layers:
        _progress(rows[1], dirt)
    return figure


def _stage(panel: Any, draws: SampleEstimator, *, is_first: bool) -> None:
    ranges, masses = _histograms(draws, 40)
    tidy(panel)
    panel.set_xlim(ranges[0])
    panel.xaxis.label.set(**text(draws.names[0]))
    if len(ranges) == 1:
        panel.stairs(masses[0], np.linspace(ranges[0, 0], ranges[0, 1], 41), fill=True, alpha=0.5)
        panel.set_yticks([])
        return
    panel.plot(*draws.xs.T, ".", ms=2.5, mew=0, alpha=0.5, rasterized=True)
    panel.set_ylim(ranges[1])
    if is_first:
        panel.yaxis.label.set(**text(draws.names[1]))


def _progress(figure: Any, dirt: DIRT) -> None:
    layers = dirt.report.layers
    numbers = np.arange(1, len(layers) + 1)
    betas, distances, ranks, evaluations = axes = figure.subplots(1, 4, sharex=True)
    betas.plot(numbers, [layer.beta for layer in layers], "o-")
    if any(layer.beta < 0.1 for layer in layers):
        betas.set_yscale("log")
    else:
        betas.set_ylim(0, 1.05)
    distances.plot(numbers, [layer.hellinger for layer in layers], "o-", clip_on=False)
    distances.set_ylim(0, 1.1 * max(0.01, *(layer.hellinger for layer in layers)))
    highest = [max(layer.ranks, default=0) for layer in layers]
    ranks.bar(numbers, highest)
    for number, layer in zip(numbers, layers, strict=True):
        if not layer.ranks:
            ranks.text(
                number, 0, f" {layer.kind.split(',')[0]}", rotation=90, ha="center", va="bottom"
            )
    ranks.set_ylim(0, 1.05 * max(*highest, 1))
    evaluations.bar(numbers, [layer.evaluations for layer in layers])
    titles = ["inverse temperature β", "Hellinger distance at β", "highest rank", "evaluations"]
    for panel, title in zip(axes, titles, strict=True):
        tidy(panel)
        panel.set_title(title, fontsize="medium")
        panel.set(
            xlabel="layer", xlim=(0.2, len(layers) + 0.8), xticks=numbers[:: -(-len(layers) // 6)]
        )
    ranks.yaxis.get_major_locator().set_params(integer=True)
