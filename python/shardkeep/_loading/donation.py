"""`donate=True`: frees the arrays of a load's target, to make room for those that replace them."""

import sys
from collections.abc import Callable
from typing import Any

from shardkeep import _core
from shardkeep._errors import MismatchError
from shardkeep._jax import private_api
from shardkeep._trees import leaf_values
from shardkeep._trees.collector import release_dropped_memory
from shardkeep._trees.flatten import Entry


class Donation:
    """One target's, through all the checkpoints that a load or a resume tries.

    A freed array still tells its shape, dtype and sharding, so it serves as a target again.
    """

    def __init__(self, *, checks_first: bool = False) -> None:
        """With `checks_first`, a load only checks what it would read, and leaves `finish`."""
        self.checks_first = checks_first
        # Frees the target, and returns the tree.
        self.finish: Callable[[_core.Invitation | None], Any] | None = None
        self.layouts: dict[int, Any] = {}  # By the id of a freed array, which no longer tells it.

    def check_can_keep(self, kept: list[Entry], url: str) -> None:
        """Raises if a value that a checkpoint lacks was freed for another checkpoint."""
        for entry in kept:
            if id(entry.value) in self.layouts:
                raise MismatchError(
                    f"{_core.printable(url)} lacks {_core.shown(entry.path)}, and the target's "
                    "value was already donated for a checkpoint that then could not be read. Make "
                    "the target again, and load once more."
                )

    def free(self, replaced: list[Entry], kept: list[Entry]) -> None:
        """Frees the arrays that are replaced, but for any whose memory a kept one shares."""
        needed = {address for array in _live_arrays(kept) for address in _addresses(array)}
        freed = [
            x for x in _live_arrays(replaced) if not needed or needed.isdisjoint(_addresses(x))
        ]
        for array in freed:
            self.layouts[id(array)] = None if _is_key(array) else private_api.layout_of(array)
        for array in freed:
            if not array.is_deleted():
                array.delete()
        release_dropped_memory()


def _live_arrays(entries: list[Entry]) -> list[Any]:
    values = (entry.value for entry in entries)
    return [value for value in values if leaf_values.is_jax_array(value) and not value.is_deleted()]


def _is_key(array: Any) -> bool:
    dtypes = sys.modules["jax"].dtypes
    return bool(dtypes.issubdtype(array.dtype, dtypes.prng_key))


def _addresses(array: Any) -> list[tuple[Any, int]]:
    return [
        (shard.device, shard.data.unsafe_buffer_pointer()) for shard in array.addressable_shards
    ]
