"""The plot of how a multilevel estimate's terms decay."""

from typing import Any

import numpy as np

from .._pullback import MultilevelResult, SampleEstimator
from .figures import new_figure, text, tidy


def plot(result: MultilevelResult, entry: Any) -> Any:
    table, names = result.table, result.names
    # An estimator of the entries' own places reads `entry` as `block` reads a coordinate.
    places = SampleEstimator([np.arange(len(names))], names=names)
    try:
        at = int(places.block([0 if entry is None else entry]).xs[0, 0])
    except (TypeError, ValueError) as error:
        raise type(error)(f"entry must be one of {names}, or its index, not {entry!r}") from None
    index = table["index"]
    levels = index.sum(axis=1)
    figure = new_figure(8.0, 5.6)
    (means, variances), (draws, costs) = axes = figure.subplots(2, 2, sharex=True)
    # Several terms of a multi-index estimate share a level, so no line joins them.
    style = "o-" if index.shape[1] == 1 else "o"
    sizes, errors = np.abs(table["mean"][:, at]), table["standard_error"][:, at]
    curves = [
        (means, "|mean| of the term", sizes),
        (variances, "variance of the term", table["variance"][:, at]),
        (draws, "draws", table["draws"]),
        (costs, "cost of the term", table["cost"]),
    ]
    for panel, title, values in curves:
        panel.plot(levels, values, style)
        panel.set_title(title, fontsize="medium")
        if (np.isfinite(values) & (values > 0)).any():
            panel.set_yscale("log", nonpositive="mask")
        if index.shape[1] > 1:
            for term, point in zip(index, zip(levels, values, strict=True), strict=True):
                place = {"xytext": (5, -3), "textcoords": "offset points", "fontsize": "x-small"}
                panel.annotate(",".join(map(str, term)), point, **place)
        tidy(panel)
        panel.set_xticks(np.unique(levels))
        panel.margins(0.1)
    means.plot(levels, errors, "_", color="0.3", ms=12, label="its standard error")
    means.legend(frameon=False, fontsize="small")
    for panel in axes[1]:
        panel.set_xlabel("level" if index.shape[1] == 1 else "sum of the indices")
    figure.suptitle("").set(**text(names[at], 60))
    return figure
