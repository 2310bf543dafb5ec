"""Control of Python's garbage collector, around work on large trees and large arrays."""

import contextlib
import gc
import os
from collections.abc import Iterator

from shardkeep._forks import forks_postponed

# An entry for each `collector_paused` that has turned the collector off.
_pauses: set[object] = set()


@contextlib.contextmanager
def collector_paused() -> Iterator[None]:
    """Turns the collector off for a while.

    A save or a load makes an object for each leaf and shard. So many new objects would set off full
    collections, which go over the whole program's objects and find nothing to free.
    """
    if not gc.isenabled():
        yield
        return
    pause = object()
    try:
        _pauses.add(pause)
        gc.disable()
        yield
    finally:
        gc.enable()
        _pauses.discard(pause)


def _end_pauses() -> None:
    """In a forked child, which lacks the threads that would end them."""
    if _pauses:
        _pauses.clear()
        gc.enable()


os.register_at_fork(after_in_child=_end_pauses)


def release_dropped_memory() -> None:
    """JAX lets go of the host memory behind its dead arrays only when the collector next runs.

    A pass over the youngest generation is enough, and is quick.
    """
    # A child that is forked during a collection never makes another.
    with forks_postponed():
        gc.collect(0)
