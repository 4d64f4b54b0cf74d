"""The plot in docs/performance.md."""

from collections.abc import Mapping
from pathlib import Path

from matplotlib.figure import Figure

_COLOURS = ("#b4532a", "#9aa3ab")


def plot_queries(engines: Mapping[str, Mapping[str, float]], path: Path) -> None:
    figure = Figure(figsize=(9, 3.2), layout="constrained")
    axes = figure.subplots()
    for place, (engine, times) in enumerate(engines.items()):
        positions = [i + 0.4 * place - 0.2 for i in range(len(times))]
        label = f"{engine}, {sum(times.values()):.1f} s in all"
        axes.bar(positions, list(times.values()), 0.4, label=label, color=_COLOURS[place])
        axes.set_xticks(range(len(times)), [name.lstrip("q0") for name in times])
    axes.set(xlabel="TPC-H query, scale 10", ylabel="seconds")
    axes.spines[["top", "right"]].set_visible(False)
    axes.legend(frameon=False)
    figure.savefig(path, dpi=110)
