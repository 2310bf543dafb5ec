"""Runs the reads of a load, into host arrays or onto devices.

A plan is a list with a `Read` for each array, and the value itself for any other leaf. `read_all`
repeats these steps until the core has read everything:

1. The core reads a batch of shards into host memory, and checks them.
2. The transfers of the batch before are awaited, which frees its memory for the next.
3. Each array of the new batch is made, which starts its transfers. One that is too large for a
   batch comes in parts, and an `ArrayAssembler` puts it together on its devices.
"""

import contextlib
import dataclasses
from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING, Any

import numpy as np

from shardkeep import _core
from shardkeep._core import Residence
from shardkeep._jax import inherited_devices
from shardkeep._progress import progress_bar
from shardkeep._trees import leaf_values
from shardkeep._trees.collector import release_dropped_memory
from shardkeep._trees.leaf_values import HostArray

if TYPE_CHECKING:
    from shardkeep._jax.assembly import ArrayAssembler

BATCH_BYTES: int | None = None  # For tests, in place of the core's size of a batch.


@dataclasses.dataclass(slots=True)
class Read:
    """One stored array, and how to make a value of it."""

    leaf: int
    dtype: str
    shard_shape: tuple[int, ...]
    make: Callable[[list[HostArray]], Any]  # Gets the shards, or a list of the whole array.
    shards: _core.Shards | None = None
    shard_count: int = 1
    residence: Residence = Residence.HOST
    # For shards that do not come all at once.
    assemble: Callable[[], "ArrayAssembler"] | None = None
    copies_on_cpu: bool = False  # It is transferred, although JAX could adopt the memory.
    convert_to: np.dtype[Any] | None = None  # A cast that NumPy makes after the read.
    # Adds what is not stored to a shard or a piece, given where that starts.
    complete: Callable[[HostArray, list[int]], None] | None = None


@dataclasses.dataclass(slots=True)
class SameAs:
    """In a plan: the very value that an earlier position gets, as a tied leaf has."""

    position: int


def host_read(index: int, leaf: _core.Leaf, dtype: str, form: _core.ArrayForm) -> Read:
    """Reads the whole array into a NumPy array, a scalar or bytes."""
    return Read(
        index, dtype, tuple(leaf.shape), lambda whole: leaf_values.from_array(whole[0], form)
    )


def read_all(
    checkpoint: _core.Checkpoint,
    plan: list[Any],
    only: Callable[[Read], bool] = lambda _: True,
    together: _core.Invitation | None = None,
) -> list[Any]:
    """Replaces each `Read` of the plan by its value. One batch is read while another travels."""
    values = list(plan)
    positions = [i for i, read in enumerate(plan) if isinstance(read, Read) and only(read)]
    reads = [plan[position] for position in positions]
    if inherited_devices.are_inherited() and any(r.residence is not Residence.HOST for r in reads):
        inherited_devices.refuse("copy arrays to its devices")
    meter = _core.ProgressMeter()
    loader = checkpoint.loader(
        [(read.leaf, read.dtype, read.shards, read.residence) for read in reads],
        BATCH_BYTES,
        misalign=any(read.copies_on_cpu for read in reads),
        meter=meter,
        together=together,
    )
    assembler = None
    in_transfer: list[Any] = []
    release_dropped_memory()
    with (
        contextlib.closing(loader),
        leaf_values.transfers_allowed(),
        progress_bar("loading", meter),
    ):
        while not loader.done:
            if loader.next_is_oversized:
                _wait_for(in_transfer)
            parts = loader.next()
            _wait_for(in_transfer)
            for part in parts:
                read = reads[part.array]
                hosts = _arrays_in(part, read)
                if len(hosts) == read.shard_count and not part.piece_shape:
                    value = read.make(hosts)
                else:
                    assembler = assembler or read.assemble()
                    in_transfer += assembler.add(part, hosts)
                    if not assembler.is_complete:
                        continue
                    value, assembler = assembler.finish(), None
                values[positions[part.array]] = value
                if read.residence is not Residence.HOST:
                    in_transfer.append(value)
            hosts = []
        _wait_for(in_transfer)
    return values


def with_ties(values: Iterable[Any]) -> list[Any]:
    """Replaces each `SameAs`."""
    tied: list[Any] = []
    for value in values:
        tied.append(tied[value.position] if type(value) is SameAs else value)
    return tied


def check_all(
    checkpoint: _core.Checkpoint, plan: list[Any], together: _core.Invitation | None
) -> None:
    """Reads and checks all that `read_all` would, in bounded memory, and keeps nothing."""
    reads = (read for read in plan if isinstance(read, Read))
    wanted = [(read.leaf, read.dtype, read.shards, Residence.DEVICE) for read in reads]
    loader = checkpoint.loader(wanted, BATCH_BYTES, misalign=False, together=together)
    with contextlib.closing(loader):
        while not loader.done:
            loader.next()


def _wait_for(in_transfer: list[Any]) -> None:
    """Afterwards the buffer that they came from is free for another batch."""
    if in_transfer:
        while in_transfer:
            in_transfer.pop().block_until_ready()
        release_dropped_memory()


def _arrays_in(part: _core.LoadedPart, read: Read) -> list[HostArray]:
    shape, dtype = part.piece_shape or read.shard_shape, leaf_values.dtype_named(read.dtype)
    memory, stride = part.take_memory(), part.stride
    arrays = [np.ndarray(shape, dtype, memory, i * stride) for i in range(len(part.shards))]
    if read.complete is not None:
        origins = read.shards.origins if read.shards else [[0] * len(shape)]
        for array, shard in zip(arrays, part.shards, strict=True):
            read.complete(array, np.add(origins[shard], part.piece_start or 0).tolist())
    return arrays if read.convert_to is None else [each.astype(read.convert_to) for each in arrays]
