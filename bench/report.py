"""Turns samples into records for JSON, and those into a Markdown table."""

import os
import statistics
from importlib.metadata import version

import jax

from bench.session import PATIENCE_SECONDS

METHOD = f"""\
Times are medians of interleaved repeats, which stop once a contender has spent {PATIENCE_SECONDS} s
on a row after the first. Memory is measured once. The saves of Orbax and safetensors include an
fsync of all that they wrote."""


def setting(session):
    devices = jax.devices()
    return {
        "cores": len(os.sched_getaffinity(0)),
        "devices": f"{len(devices)} x {devices[0].device_kind}",
        "scale": session.scale,
        "repeats": session.repeats,
        **{name: version(name) for name in ("jax", "orbax-checkpoint", "safetensors")},
    }


def record(row, samples, unavailable=None):
    medians = {name: statistics.median(values) for name, values in samples.items()}
    ratio, met = row.target.judge(medians) or ("", None)
    return {
        "title": row.title,
        "unit": row.unit,
        "samples": samples,
        "medians": medians,
        "ratio": ratio,
        "target": str(row.target),
        "result": unavailable or {True: "met", False: "**missed**", None: ""}[met],
    }


def _figure(value):
    return f"{value:.3g}" if value < 1000 else f"{value:.0f}"


def markdown(results):
    table = [["", "shardkeep", "Others", "Target", "Ratio", "Result"], ["---"] * 6]
    for row in results["rows"].values():
        figures = {name: _figure(median) for name, median in row["medians"].items()}
        ours = figures.pop("shardkeep", "")
        others = ", ".join(f"{name} {figure}" for name, figure in figures.items())
        title = f"{row['title']} ({row['unit']})"
        table.append([title, ours, others, row["target"], row["ratio"], row["result"]])
    lines = "\n".join(f"| {' | '.join(cells)} |" for cells in table)
    settings = "; ".join(f"{name} {value}" for name, value in results["setting"].items())
    return f"{lines}\n\n{settings}.\n{METHOD}"
