"""Time and memory at ten times the usual sizes. Prints a Markdown table.

Each figure comes from a process of its own. It needs 12 GiB of memory and as much disk.
"""

import argparse
import shutil
import tempfile
import time
from pathlib import Path

import numpy as np

import shardkeep as sk
from bench import disk, workloads
from bench.contenders import warmed_up
from bench.memory import MIB, peak_bytes
from bench.session import in_new_process, timed

# Large at this scale has 1 GiB.
_GIB = 1.064
TREES = [
    ("1 GiB in 120 leaves", "large", _GIB),
    ("10 GiB in 120 leaves", "large", 10 * _GIB),
    ("2,000 leaves of 8 shards", "many", 1),
    ("20,000 leaves of 8 shards", "many", 10),
    ("200,000 leaves of 8 shards", "many", 100),
]
RUNS = [1_000, 10_000]


def _cost(action):
    seconds = []
    peak = peak_bytes(lambda: seconds.append(timed(action)[0]))
    return f"{seconds[0]:.3g} s, {peak / MIB:.0f} MiB"


def _save(path, workload, scale):
    warmed_up("shardkeep", path)
    tree = workloads.WORKLOADS[workload](scale)
    return _cost(lambda: sk.save(path, tree)), workloads.shapes_of(tree)


def _load(path, shapes):
    warmed_up("shardkeep", path.with_name("scratch"))
    target = workloads.target_for(shapes, "x")
    disk.evict(path)
    return _cost(lambda: sk.load(path, target))


def _fill_run(path, steps):
    """Milliseconds for each of the last hundred saves, with every step kept."""
    state = {"w": np.zeros(8)}
    with sk.Manager(path, on_preemption="off") as run:
        for step in range(steps):
            if step == max(steps - 100, 0):
                start = time.perf_counter()
            run.save(step, state, metrics={"loss": 1 / (step + 1)})
    return f"{(time.perf_counter() - start) * 1000 / min(steps, 100):.2g} ms"


def _resume(path):
    def resume():
        with sk.Manager(path, on_preemption="off") as run:
            run.resume({"w": np.zeros(8)})

    return _cost(resume)


def main():
    parser = argparse.ArgumentParser(prog="python -m bench.growth", description=__doc__)
    parser.add_argument("--scale", type=float, default=1.0, help="multiplies every size")
    parser.add_argument("--folder", type=Path, default=Path("build"))
    arguments = parser.parse_args()
    print("| | Save | Cold load, with its result |\n|---|---|---|", flush=True)
    with tempfile.TemporaryDirectory(prefix="growth-", dir=arguments.folder) as folder:
        path = Path(folder, "checkpoint").resolve()
        for title, workload, scale in TREES:
            saving, shapes = in_new_process(_save, path, workload, scale * arguments.scale)
            print(f"| {title} | {saving} | {in_new_process(_load, path, shapes)} |", flush=True)
            shutil.rmtree(path)
        for steps in RUNS:
            saving = in_new_process(_fill_run, path, max(1, round(steps * arguments.scale)))
            resuming = in_new_process(_resume, path)
            print(f"| A run of {steps:,} steps | {saving} | {resuming} |", flush=True)
            shutil.rmtree(path)


if __name__ == "__main__":
    main()
