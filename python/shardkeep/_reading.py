"""Reads stored leaves into values, as host arrays or onto devices."""

import dataclasses
import math
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from shardkeep import _core, _values
from shardkeep._values import HostArray

# Arrays for accelerators are read in groups of this size, and one group is read while the one
# before it is transferred.
TRANSFER_GROUP_BYTES = 512 * 2**20


@dataclasses.dataclass(slots=True)
class Read:
    """One stored array, and how to make a value of it."""

    leaf: int
    dtype: str
    shard_shape: tuple[int, ...]
    make: Callable[[list[HostArray]], Any]  # Gets the shards, or a list of the whole array.
    shards: _core.Shards | None = None
    shard_count: int = 1
    is_transferred: bool = False  # The value does not keep the host memory.


def host_read(index: int, leaf: _core.Leaf, dtype: str, form: _core.ArrayForm) -> Read:
    """Reads the whole array into a NumPy array, a scalar or bytes."""
    return Read(index, dtype, tuple(leaf.shape), lambda whole: _values.from_array(whole[0], form))


def run(checkpoint: _core.Checkpoint, plan: list[Any]) -> list[Any]:
    """Replaces each `Read` of the plan by its value."""
    values = list(plan)
    in_transfer: list[Any] = []
    for group in _groups(plan):
        reads = [plan[position] for position in group]
        buffers = checkpoint.read([(read.leaf, read.dtype, read.shards) for read in reads])
        for array in in_transfer:
            array.block_until_ready()
        buffers.reverse()
        for position, read in zip(group, reads, strict=True):
            values[position] = read.make(_shards_in(*buffers.pop(), read))
        in_transfer = [values[position] for position in group if plan[position].is_transferred]
    return values


def _groups(plan: list[Any]) -> Iterator[list[int]]:
    group: list[int] = []
    transferred = 0
    for position, read in enumerate(plan):
        if not isinstance(read, Read):
            continue
        if transferred >= TRANSFER_GROUP_BYTES:
            yield group
            group, transferred = [], 0
        group.append(position)
        if read.is_transferred:
            elements = read.shard_count * math.prod(read.shard_shape)
            transferred += elements * _values.dtype_named(read.dtype).itemsize
    yield group


def _shards_in(buffer: HostArray, stride: int, read: Read) -> list[HostArray]:
    shape, dtype = read.shard_shape, _values.dtype_named(read.dtype)
    return [np.ndarray(shape, dtype, buffer, i * stride) for i in range(read.shard_count)]
