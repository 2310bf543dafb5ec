"""Peak resident memory above a baseline, each figure from a process of its own."""

import ctypes
import gc
import re
import shutil
from pathlib import Path

import jax

import shardkeep as sk
from bench import workloads
from bench.contenders import CONTENDERS, warmed_up
from bench.session import in_new_process

MIB = 1 << 20
MEMORY_LIMIT_MIB = 128
SAVES = 200


def _status_bytes(field):
    return int(re.search(rf"{field}:\s*(\d+) kB", Path("/proc/self/status").read_text())[1]) * 1024


def _resident_bytes():
    gc.collect()
    # Freed memory that is still resident would hide as much growth.
    ctypes.CDLL(None).malloc_trim(0)
    return _status_bytes("VmRSS")


def peak_bytes(action):
    baseline = _resident_bytes()
    Path("/proc/self/clear_refs").write_text("5")  # Resets the peak.
    jax.block_until_ready(action())
    return _status_bytes("VmHWM") - baseline


def _save_async(contender, path, tree):
    wait = contender.start_save(path, tree)
    wait()


def blocking_save(name, path, scale):
    contender, tree = warmed_up(name, path), workloads.large(scale)
    return peak_bytes(lambda: contender.save(path, tree)) / MIB


def async_save(name, path, scale):
    contender, tree = warmed_up(name, path), workloads.large(scale)
    return peak_bytes(lambda: _save_async(contender, path, tree)) / workloads.size_in_bytes(tree)


def limited_save(name, path, scale):
    warmed_up(name, path)
    tree, limit = workloads.huge(scale), MEMORY_LIMIT_MIB * MIB
    return peak_bytes(lambda: sk.save_async(path, tree, memory_limit=limit).wait()) / MIB


def bookkeeping(name, path, scale, *, sharded):
    """KiB for each shard of a manager's save, which has next to no data."""
    warmed_up(name, path)
    tree = workloads.deep(scale, sharded=sharded)
    shards = len(jax.tree.leaves(tree)) * (jax.device_count() if sharded else 1)
    with sk.Manager(path, memory_limit=MIB) as run:
        return peak_bytes(lambda: (run.save(0, tree), run.wait())) / 1024 / shards


def growth_over_saves(name, path, scale):
    """From the end of the tenth save to the end of the last, of a hundredth of Large."""
    tree = workloads.large(scale / 100)

    def resident_after(saves):
        for _ in range(saves):
            shutil.rmtree(path, ignore_errors=True)
            _save_async(CONTENDERS[name], path, tree)
        return _resident_bytes()

    settled = resident_after(10)
    return (resident_after(SAVES - 10) - settled) / MIB


def _load(name, scratch, path, shapes):
    contender = warmed_up(name, scratch)
    target = workloads.target_for(shapes, "x")
    return peak_bytes(lambda: contender.load(path, target))


def of_saving(session, names, probe):
    def measure(name):
        path = session.new_path()
        figure = in_new_process(probe, name, path, session.scale)
        session.discard(path)
        return figure

    return {name: [measure(name)] for name in names}


def of_loading(session, names):
    tree = session.tree("large")
    shapes = workloads.shapes_of(tree)

    def measure(name):
        path = session.checkpoint("large", name)
        peak = in_new_process(_load, name, session.new_path(), path, shapes)
        return peak / workloads.size_in_bytes(tree)

    return {name: [measure(name)] for name in names}
