"""Large, saved and loaded by four real processes with two devices each."""

import functools
import os
from pathlib import Path

import jax

from bench import disk, workloads
from bench.contenders import CONTENDERS
from bench.session import timed
from tests.python.support import cluster

PROCESSES = 4


def _together(action):
    """The seconds until the last process has finished."""
    cluster.barrier()
    return timed(lambda: (jax.block_until_ready(action()), cluster.barrier()))[0]


def _work(rank, folder, names, scale, repeats):
    jax.config.update("jax_num_cpu_devices", workloads.CPU_DEVICES // PROCESSES)
    tree = workloads.large(scale)
    target = workloads.target_for(tree, "x")
    samples = {kind: {name: [] for name in names} for kind in ("save", "load")}
    for repeat in range(repeats + 1):
        for name in names:
            contender, path = CONTENDERS[name], Path(folder, f"{name}{repeat}")
            samples["save"][name].append(_together(functools.partial(contender.save, path, tree)))
            if rank == 0:
                disk.warm(path)
            samples["load"][name].append(_together(functools.partial(contender.load, path, target)))
            if repeat == 0:
                workloads.check_equal(contender.load(path, target), tree)
                cluster.barrier()
            if rank == 0:
                disk.discard(path)
    # The first round warms the libraries up.
    return {kind: {name: each[1:] for name, each in by.items()} for kind, by in samples.items()}


def run_on_each(function, *arguments):
    """What `function(rank, *arguments)` returns in each process."""
    root = Path(__file__).resolve().parent.parent
    path = os.pathsep.join(map(str, (root, root / "python")))
    return cluster.run(function, PROCESSES, *arguments, env={"PYTHONPATH": path}, timeout=900)


@functools.cache
def _samples(folder, names, scale, repeats):
    return run_on_each(_work, folder, names, scale, repeats)[0]


def measure(session, names, kind):
    return _samples(session.folder, tuple(names), session.scale, session.repeats)[kind]
