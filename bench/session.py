"""What the rows of one run share: settings, trees, checkpoints and the way to repeat."""

import gc
import itertools
import multiprocessing
import os
import time
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass, field
from pathlib import Path
from unittest import mock

import jax

from bench import disk
from bench.contenders import CONTENDERS, warmed_up
from bench.workloads import WORKLOADS

# A contender that has spent this long on one row is not repeated again.
PATIENCE_SECONDS = 10


class UnavailableError(Exception):
    """The row cannot be measured here, for the reason given."""


def timed(action):
    """The seconds until the result of `action` is ready, and that result."""
    gc.collect()
    start = time.perf_counter()
    result = jax.block_until_ready(action())
    return time.perf_counter() - start, result


def transfers_forced(forced=True):
    """A context in which this process, and those that it starts, take the accelerators' path."""
    return mock.patch.dict(os.environ, {"SHARDKEEP_TRANSFER": "jax"} if forced else {})


def in_new_process(function, *arguments):
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()


@dataclass
class Session:
    folder: Path
    scale: float
    repeats: int
    _trees: dict = field(default_factory=dict)
    _saved: dict = field(default_factory=dict)
    _numbers: itertools.count = field(default_factory=itertools.count)

    def tree(self, workload):
        if workload not in self._trees:
            self._trees[workload] = WORKLOADS[workload](self.scale)
        return self._trees[workload]

    def renew(self, workload):
        """Replaces the arrays of a workload by equal ones that nothing has looked at."""
        copies = jax.tree.map(jax.jit(jax.numpy.copy), self.tree(workload))
        self._trees[workload] = jax.block_until_ready(copies)

    def new_path(self):
        return self.folder / f"tree{next(self._numbers)}"

    discard = staticmethod(disk.discard)

    def save(self, workload, name):
        """Replaces a contender's checkpoint of a workload, and returns the seconds it took."""
        if (workload, name) in self._saved:
            self.discard(self._saved[workload, name])
        tree = self.tree(workload)
        path = self._saved[workload, name] = self.new_path()
        return timed(lambda: CONTENDERS[name].save(path, tree))[0]

    def forget(self, workload):
        """Frees the memory and the disk that a workload takes."""
        self._trees.pop(workload, None)
        for key in [key for key in self._saved if key[0] == workload]:
            self.discard(self._saved.pop(key))

    def checkpoint(self, workload, name):
        if (workload, name) not in self._saved:
            self.save(workload, name)
        return self._saved[workload, name]

    def interleave(self, names, measure):
        """Warms the contenders up, and then repeats."""
        for name in names:
            warmed_up(name, self.new_path())
        return self.repeat(names, measure)

    def repeat(self, names, measure):
        """Calls `measure(name, first)` on the contenders in turn, so that drift hits all alike."""
        samples = {name: [] for name in names}
        spent = dict.fromkeys(names, 0.0)
        for repeat in range(self.repeats):
            for name in names:
                if spent[name] < PATIENCE_SECONDS:
                    start = time.perf_counter()
                    samples[name].append(measure(name, repeat == 0))
                    # The first round also builds the workload and checks the result.
                    spent[name] += time.perf_counter() - start if repeat else 0
        return samples
