"""Draws the curves of the Atari experiments beside published ones."""

from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from benchmarks.runs import Run
from rlfw.report.figures import styled

# The mean, lowest and highest of five seeds' training scores, over each million frames in turn.
# Source: google/dopamine@5873f54, baselines/atari/data/{pong,breakout}_CNN.json.
_DOPAMINE = {
    ("pong", "DQN"): [
        *((-20.19, -20.27, -20.08), (-18.36, -19.03, -17.07), (-16.12, -17.67, -14.07)),
        *((-13.74, -16.02, -11.63), (-11.2, -14.92, -8.04)),
    ],
    ("pong", "QR-DQN"): [
        *((-19.76, -19.97, -19.58), (-14.68, -15.8, -13.61), (-5.86, -12.1, -3.64)),
        *((7.36, 4.91, 10.15), (11.75, 10.02, 15.41)),
    ],
    ("breakout", "DQN"): [
        *((1.81, 1.64, 1.92), (7.11, 5.56, 8.08), (14.19, 13.33, 14.51)),
        *((18.52, 17.7, 19.16), (23.35, 22.62, 25.02)),
    ],
    ("breakout", "QR-DQN"): [
        *((4.48, 4.22, 4.71), (18.6, 16.86, 19.71), (27.07, 25.22, 29.78)),
        *((32.34, 30.58, 33.86), (35.08, 33.2, 37.82)),
    ],
}
# An experiment's game, the published agents beside it, and the millions of frames shown.
_PANELS = {
    "pong_fast": ("pong", ("DQN", "QR-DQN"), 5),
    "breakout_fast": ("breakout", ("DQN", "QR-DQN"), 5),
    "dopamine_dqn": ("breakout", ("DQN",), 2),
}
_COLOURS = {"rlfw": "#0072b2", "DQN": "#d55e00", "QR-DQN": "#009e73"}
_POINTS = 20  # Of a curve of ours. Each is the mean of the games that ended in its stretch.


def draw(runs: Path, picture: Path) -> Iterator[str]:
    """A panel for each experiment that has been run."""
    names = [name for name in _PANELS if (runs / name).exists()]
    if not names:
        raise SystemExit(f"{runs} holds no run. Run pong-fast, breakout-fast or dopamine first.")
    with styled():
        figure = Figure((10, 3.4), layout="constrained")
        panels = figure.subplots(1, len(names), squeeze=False)[0]
        for axes, name in zip(panels, names, strict=True):
            _panel(axes, runs / name, *_PANELS[name])
        panels[0].set_ylabel("Training score")
        figure.legend(*panels[0].get_legend_handles_labels(), loc="outside lower center", ncols=3)
        figure.savefig(picture, dpi=100)
    yield f"wrote {picture}, of {', '.join(names)}"


def _panel(axes: Axes, folder: Path, game: str, agents: Sequence[str], millions: int) -> None:
    for index, seed in enumerate(sorted(folder.iterdir())):
        frames, scores = np.array(Run.read(seed).games()).T
        counts, edges = np.histogram(frames, _POINTS, (0, frames[-1]))
        sums, _ = np.histogram(frames, edges, weights=scores)
        middles, seen = (edges[1:] + edges[:-1]) / 2e6, counts > 0
        label = None if index else "rlfw"
        axes.plot(middles[seen], sums[seen] / counts[seen], color=_COLOURS["rlfw"], label=label)
    for agent in agents:
        mean, low, high = np.array(_DOPAMINE[game, agent][:millions]).T
        axes.errorbar(
            np.arange(millions) + 0.5,
            mean,
            (mean - low, high - mean),
            fmt="o--",
            capsize=3,
            color=_COLOURS[agent],
            label=f"Dopamine's {agent}, sticky",
        )
    protocol = "sticky" if folder.name == "dopamine_dqn" else "not sticky"
    axes.set(title=f"{folder.name}, {protocol}", xlabel="Millions of frames", xlim=(0, millions))
