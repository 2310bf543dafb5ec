"""Draws the headline rows as an SVG bar chart.

`python -m bench.chart RESULTS.json... CHART.svg` draws it from earlier runs of the benchmark.
"""

import argparse
import json
from pathlib import Path
from typing import NamedTuple

OURS, OTHER, TEXT = "#1f6feb", "#c3c9d0", "#1f2328"


class Pair(NamedTuple):
    """Two bars: shardkeep's time in a row of the benchmark, and that of one other contender."""

    row: str
    title: str
    other: str = "orbax"
    other_label: str = "Orbax"
    our_label: str = "shardkeep"


# A title says so where the storage sets the pace, since those rows will differ on another disk.
PANELS = {
    "A new process's first load": (
        Pair("first-load", "From the page cache"),
        Pair("first-load-cold", "From the disk (depends on the disk)"),
        Pair("first-load-orbax", "Of Orbax's files, from the cache"),
    ),
    "A save": (
        Pair("large-pause", "The pause in training"),
        Pair("large-save", "Until durable (depends on the disk)"),
        Pair("many-save", "Of 2,000 small leaves, until durable"),
    ),
    "A recovery": (
        Pair("recovery-on-4", "After losing a host", "bucket", "from a slow bucket", "from peers"),
        Pair("recovery-replicated", "Of a replicated state", "orbax-p2p", "Orbax's p2p"),
        Pair(
            "together-load",
            "Four replicas, from a slow bucket",
            "each-alone",
            "each alone",
            "together",
        ),
    ),
}
BAR_HEIGHT = 0.24  # Of the space of a pair, which also has its title.


def _draw_pair(axes, place, pair, medians):
    """Each pair has a scale of its own, on which the longer bar fills the panel."""
    bars = (
        (medians["shardkeep"], pair.our_label, OURS),
        (medians[pair.other], pair.other_label, OTHER),
    )
    longest = max(seconds for seconds, _, _ in bars)
    axes.text(0, place + 0.2, pair.title, va="center", color=TEXT)
    for offset, (seconds, label, colour) in zip((0.46, 0.73), bars, strict=True):
        length = seconds / longest
        axes.barh(place + offset, length, BAR_HEIGHT, color=colour)
        is_inside = length > 0.55
        axes.text(
            length + (-0.015 if is_inside else 0.015),
            place + offset + 0.01,
            f"{label}: {seconds:.2g} s" if seconds < 10 else f"{label}: {seconds:.0f} s",
            ha="right" if is_inside else "left",
            va="center",
            color="white" if is_inside and colour == OURS else TEXT,
            fontsize="small",
        )


def draw(results, path):
    """Rows that were not measured are left out, and so is a panel that has none."""
    import matplotlib as mpl
    from matplotlib.figure import Figure

    medians = {name: row["medians"] for name, row in results["rows"].items()}
    panels = {
        title: measured
        for title, pairs in PANELS.items()
        if (measured := [p for p in pairs if {"shardkeep", p.other} <= set(medians.get(p.row, ()))])
    }
    if not panels:
        rows = ", ".join(pair.row for pairs in PANELS.values() for pair in pairs)
        raise SystemExit(f"The results have none of the chart's rows, which are {rows}.")
    height = max(map(len, panels.values()))
    style = {"svg.fonttype": "none", "svg.hashsalt": "shardkeep", "font.size": 10}
    with mpl.rc_context(style):
        figure = Figure(figsize=(3.2 * len(panels), 0.72 * height + 0.45), layout="constrained")
        figure.get_layout_engine().set(wspace=0.08, w_pad=0.1, h_pad=0.08)
        columns = figure.subplots(ncols=len(panels), squeeze=False)[0]
        for axes, (title, pairs) in zip(columns, panels.items(), strict=True):
            axes.set_title(title, loc="left", fontweight="bold", fontsize=11, color=TEXT)
            axes.set(xlim=(0, 1), ylim=(height, 0))
            axes.set_axis_off()
            for place, pair in enumerate(pairs):
                _draw_pair(axes, place, pair, medians[pair.row])
        figure.savefig(path, metadata={"Date": None, "Creator": None})


def main():
    parser = argparse.ArgumentParser(prog="python -m bench.chart", description=__doc__)
    parser.add_argument("results", type=Path, nargs="+", help="a later file's rows win")
    parser.add_argument("chart", type=Path)
    arguments = parser.parse_args()
    if arguments.chart.suffix != ".svg":
        parser.error("the last argument is the chart to write, and must end in .svg")
    rows = {}
    for path in arguments.results:
        rows |= json.loads(path.read_text())["rows"]
    draw({"rows": rows}, arguments.chart)


if __name__ == "__main__":
    main()
