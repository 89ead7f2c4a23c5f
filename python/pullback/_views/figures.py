"""What all plots share. Each is a new figure of pyplot's, so that notebooks show it."""

import math
from typing import Any

from . import require

LONGEST_LABEL = 28


def new_figure(width: float, height: float, layout: str | None = "constrained") -> Any:
    pyplot = require("matplotlib.pyplot", "plot()", "plot")
    return pyplot.figure(figsize=(width, height), layout=layout)


def text(name: str, longest: int = LONGEST_LABEL) -> dict[str, Any]:
    """The arguments that show a user's name as it is, and never as mathematics or TeX."""
    name = "".join(letter if letter.isprintable() else " " for letter in name)
    if len(name) > longest:
        name = f"{name[: longest - 9]}…{name[-8:]}"
    return {"text": name, "parse_math": False, "usetex": False}


def panels(names: list[str], width: float, height: float) -> tuple[Any, list[Any]]:
    """A figure with a titled panel for each name, of about this size if there are few."""
    count = len(names)
    columns = min(count, max(1, round(math.sqrt(1.7 * count * height / width))))
    rows = math.ceil(count / columns)
    scale = 1.4 if count == 1 else 1.0 if count <= 12 else 0.75
    figure = new_figure(max(scale * width * columns, 5.0), scale * height * rows + 0.7)
    axes = [figure.add_subplot(rows, columns, at + 1) for at in range(count)]
    for panel, name in zip(axes, names, strict=True):
        title = panel.set_title("", fontsize="medium", fontweight="bold")
        title.set(**text(name, int(9 * scale * width)))
        tidy(panel)
    return figure, axes


def tidy(panel: Any) -> None:
    panel.spines[["top", "right"]].set_visible(False)
    panel.tick_params(which="both", labelsize="small")
    for axis in (panel.xaxis, panel.yaxis):
        axis.get_offset_text().set_fontsize("x-small")
        if axis.get_scale() == "linear":
            axis.get_major_locator().set_params(nbins=4)


def caption(figure: Any, *parts: str | None) -> None:
    figure.suptitle("\n".join(filter(None, parts)), fontsize="small", color="0.3")
