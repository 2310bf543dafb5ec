"""Exports several models to one name at once, on a disk or in a bucket."""

import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np

import shardkeep as sk
from support.helpers import assert_same

RACING_SHARD_SIZES = [(None, None, None), (1, 1, 1), (None, 1, "1GB")]


def race_exports(scratch, out, sizes, overwrite):
    """Checks that `out` is the whole model of one that succeeded, and returns its files."""
    trees = [{name: np.full(9, float(i)) for name in "abc"} for i in range(len(sizes))]
    for i, tree in enumerate(trees):
        sk.save(scratch / str(i), tree)
    start = threading.Barrier(len(sizes))

    def export(i):
        start.wait()
        try:
            return sk.convert(scratch / str(i), out, max_shard_size=sizes[i], overwrite=overwrite)
        except sk.ExistsError:
            return None

    with ThreadPoolExecutor(len(sizes)) as pool:
        reports = list(pool.map(export, range(len(sizes))))
    assert sum(report is not None for report in reports) == (len(sizes) if overwrite else 1)
    loaded = sk.load(out)
    winner = int(loaded["a"][0])
    assert_same(loaded, trees[winner])
    return reports[winner].files
