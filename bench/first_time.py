"""Loads and pauses as a user meets them: in a new process, with no warm-up and no `gc.collect`.

Only importing a library and starting JAX come before the clock.
"""

import functools
import statistics
import time

import jax

import shardkeep as sk
from bench import disk, floors, speed, workloads
from bench.contenders import CONTENDERS
from bench.session import in_new_process, transfers_forced
from shardkeep._jax import bare_transfers

# Between a resume and its first save. A real run compiles its step for longer.
COMPILING_SECONDS = 2


def _timed(action):
    start = time.perf_counter()
    result = jax.block_until_ready(action())
    return time.perf_counter() - start, result


def _seconds(action):
    """The result is dropped once the clock has stopped."""
    return _timed(action)[0]


def _ready(name):
    contender = CONTENDERS[name]
    getattr(contender, "prepare", lambda: None)()
    return contender


def _loads(name, path, shapes, scale, cold):
    """The seconds of the first load, and of a second once its result has been dropped."""
    kind, _, pages = name.rpartition("-")
    if kind == "bare-reads":
        action = floors.reads(path, pages, cold=cold)
    elif kind == "bare-zstd":
        action = floors.zstd_decoding(path, pages)
    elif name == "bare-transfers":
        # It stays alive, or the copies would get its memory, which a new process does not have.
        tree = workloads.large(scale)
        shards = bare_transfers.host_shards(jax.tree.leaves(tree))
        action = functools.partial(bare_transfers.to_devices, shards)
    else:
        action = functools.partial(_ready(name).load, path, workloads.target_for(shapes, "x"))
    return _seconds(action), _seconds(action)


def load(session, names, *, second=False, writer=None, cold=False, forced=False):
    shapes = workloads.shapes_of(session.tree("large"))

    def measure(name, _):
        path = session.checkpoint(
            "large", writer or ("shardkeep" if name.startswith("bare-") else name)
        )
        disk.evict(path) if cold else disk.warm(path)
        with transfers_forced(forced):
            return in_new_process(_loads, name, path, shapes, session.scale, cold)[second]

    return session.repeat(names, measure)


def _pause(name, path, scale):
    tree = workloads.large(scale)
    stepped = speed.after_a_step(tree)
    kind, _, pages = name.rpartition("-")
    if kind == "bare-copy":
        return _seconds(floors.copies(stepped, pages))
    seconds = speed.pause_of(_ready(name), path, stepped, _timed)
    disk.discard(path)
    return seconds


def pause(session, names, *, forced=False):
    """Of a process's first save."""

    def measure(name, _):
        with transfers_forced(forced):
            return in_new_process(_pause, name, session.new_path(), session.scale)

    return session.repeat(names, measure)


def _manager_pauses(path, scale):
    state, pauses = workloads.large(scale), []
    with sk.Manager(path, keep=1) as run:
        run.resume(state)
        time.sleep(COMPILING_SECONDS)
        for step in range(4):
            pauses.append(_seconds(functools.partial(run.save, step, state)))
            run.wait()
            time.sleep(COMPILING_SECONDS / 4)
    disk.discard(path)
    return {"shardkeep": pauses[0], "later-saves": statistics.median(pauses[1:])}


def manager_pause(session, names):
    """A manager's first pause after `resume`, and the median of its next three."""
    runs = [
        in_new_process(_manager_pauses, session.new_path(), session.scale)
        for _ in range(session.repeats)
    ]
    return {name: [run[name] for run in runs] for name in names}
