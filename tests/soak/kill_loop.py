"""Kills a saving loop with SIGKILL again and again, and checks the run after each kill."""

import argparse
import collections
import os
import pathlib
import random
import select
import signal
import sys
import tempfile
import time
import traceback

import numpy as np

import shardkeep as sk

BASE = np.arange(256 * 1024, dtype=np.int64)


def state(step):
    return {"step": step, "layers": [BASE + step + layer for layer in range(4)]}


def is_state(tree, step):
    return tree["step"] == step and np.array_equal(tree["layers"], state(step)["layers"])


def save_for_ever(path, acknowledgements):
    """Reports each step that the manager lists, since it has then promised that it is durable."""
    with sk.Manager(path, keep=2) as run:
        _, last = run.resume(state(0))
        for step in range(0 if last is None else last + 1, sys.maxsize):
            run.save(step, state(step))
            run.wait()
            os.write(acknowledgements, b"%d\n" % step)


def kill_once(path, delay):
    """Returns the steps that the killed process acknowledged."""
    reader, writer = os.pipe()
    child = os.fork()
    if child == 0:
        try:
            save_for_ever(path, writer)
        except BaseException:
            traceback.print_exc()
        os._exit(1)
    os.close(writer)
    select.select([reader], [], [])  # On a slow machine, every kill would come before any save.
    time.sleep(delay)
    os.kill(child, signal.SIGKILL)
    if os.waitpid(child, 0)[1] != signal.SIGKILL:
        sys.exit("the saving loop failed by itself")
    with os.fdopen(reader) as lines:
        return [int(line) for line in lines]


def leftovers(path):
    names = (entry.name for entry in path.iterdir())
    return [name for name in names if not name.isdigit() and name != ".shardkeep-run"]


def inspect_run(path, acknowledged, counts):
    names = leftovers(path)
    with sk.Manager(path, read_only=True) as run:
        steps = run.steps()
        for step in steps:
            whole = sk.verify(path / str(step)).state == "healthy" and is_state(
                run.load(step), step
            )
            counts["listed steps that were not whole"] += not whole
    latest = max(steps, default=-1)
    counts["acknowledged steps lost"] += latest < acknowledged
    # What is left of a step has its number. A deletion also leaves a marker, which has none.
    is_of_save = [int(name.partition(".")[0] or -1) > latest for name in names]
    counts["kills during a save"] += any(is_of_save)
    counts["kills during a deletion"] += not all(is_of_save)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kills", type=int, default=1000)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--folder", help="a folder on the disk to test")
    arguments = parser.parse_args()
    delays = random.Random(arguments.seed)
    counts, acknowledged = collections.Counter(), -1
    with tempfile.TemporaryDirectory(dir=arguments.folder) as folder:
        path = pathlib.Path(folder)
        for _ in range(arguments.kills):
            steps = kill_once(path, delays.uniform(0.005, 0.1))
            acknowledged = max([acknowledged, *steps])
            counts.update({"kills": 1, "steps acknowledged": len(steps)})
            inspect_run(path, acknowledged, counts)
        sk.Manager(path).close()
        counts["leftovers after a restart"] = len(leftovers(path))
    for name, count in counts.items():
        print(f"{name}: {count}")
    faults = (
        "listed steps that were not whole",
        "acknowledged steps lost",
        "leftovers after a restart",
    )
    sys.exit(any(counts[name] for name in faults))


if __name__ == "__main__":
    main()
