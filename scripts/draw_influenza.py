"""Draws docs/images/influenza.png from a run of the tutorial's own code."""

import contextlib
import runpy
import sys
import tempfile
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
from PIL import Image

ROOT = Path(__file__).parent.parent
sys.path.append(str(ROOT / "tests"))
from manual import blocks_of, program_of  # noqa: E402

page = (ROOT / "docs" / "tutorial.md").read_text("utf-8").split("## A slow simulator")[0]
with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
    Path("tutorial.py").write_text(program_of(blocks_of(page)), "utf-8")
    run = runpy.run_path("tutorial.py")
result, days, blue = run["result"], np.arange(1, 15), "#1f6fb4"

plt.rcParams.update({"axes.spines.top": False, "axes.spines.right": False, "font.size": 11})
figure, (before, after, pair) = plt.subplots(1, 3, figsize=(10, 3), dpi=100, layout="constrained")
for x in run["prior"].random(60, seed=1):
    before.plot(days, run["simulate"](*x[:3]), color="0.7", linewidth=0.7)
before.set(title="Epidemics that the prior allows", ylabel="boys in bed")

band = run["low"], run["high"]
after.fill_between(days, *band, color=blue, alpha=0.15, linewidth=0, label="90% with noise")
curves = run["curves"][:: len(run["curves"]) // 60].T
after.plot(days, curves, color=blue, alpha=0.25, linewidth=0.7)
after.plot([], [], color=blue, linewidth=0.7, label="posterior draws")
after.set(title=f"After {result.evaluations:,} runs of the simulator")
for axes in before, after:
    axes.plot(days, run["in_bed"], "o", color="black", markersize=4, label="data")
    axes.set(xlabel="day", ylim=(0, 600), xticks=days[1::2])
after.legend(frameon=False, loc="upper right")

pair.plot(*result.xs[:, [0, 2]].T, ".", color=blue, markersize=2, alpha=0.3)
pair.set(title="Two of the four unknowns", xlabel="infection, per day", ylabel="first cases")

figure.canvas.draw()
picture = Image.fromarray(np.asarray(figure.canvas.buffer_rgba())).convert("RGB")
picture.quantize(64).save(ROOT / "docs" / "images" / "influenza.png", optimize=True)
