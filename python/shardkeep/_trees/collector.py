"""Control of Python's garbage collector, around work on large trees and large arrays."""

import contextlib
import gc
from collections.abc import Iterator


@contextlib.contextmanager
def collector_paused() -> Iterator[None]:
    """Turns the collector off for a while.

    A save or a load makes an object for each leaf and shard. So many new objects would set off full
    collections, which go over the whole program's objects and find nothing to free.
    """
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


def release_dropped_memory() -> None:
    """JAX lets go of the host memory behind its dead arrays only when the collector next runs.

    A pass over the youngest generation is enough, and is quick.
    """
    gc.collect(0)
