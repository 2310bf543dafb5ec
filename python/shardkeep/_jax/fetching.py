"""Gets the elements of `jax.Array`s into host memory for a save. Importing it imports JAX.

The core decides what travels when, so as to stay within the memory limit. `_saving` passes each of
its requests to `Fetcher.start`, and later collects the results in the same order with `take`.
"""

import collections
import functools
import math
from collections.abc import Iterable
from typing import Any

import jax
import numpy as np
from jax.sharding import Sharding

from shardkeep import _core
from shardkeep._core import Residence
from shardkeep._errors import ArgumentError, LeafTypeError
from shardkeep._jax import device_info, inherited_devices, private_api, shard_pieces, shardings
from shardkeep._jax.single_device import single_device_sharding
from shardkeep._trees import leaf_values
from shardkeep._trees.flatten import Path
from shardkeep._trees.leaf_values import HostArray

# JAX keeps an object of about 2 KiB on an array for each shard that has been looked at. To make
# and drop them all within a save costs half as much time again, so this many, or 32 MiB, may stay.
_MOST_CACHED_SHARDS = 2**14


class Fetcher:
    """Brings the shards of one save into host memory, in the order in which they are asked for.

    It works on stand-ins for the user's arrays, so that no host copy stays cached on those.
    """

    def __init__(self) -> None:
        self._forced = device_info.transfers_are_forced()
        self._cacheable_shards = _MOST_CACHED_SHARDS
        self._started: collections.deque[jax.Array] = collections.deque()
        self._bytes_from: collections.Counter[Any] = collections.Counter()  # By device.

    @staticmethod
    def describe(
        path: Path, array: jax.Array, processes: int
    ) -> tuple[_core.Leaf, jax.Array, bool]:
        """Checks that `array` can be saved.

        Returns its leaf, the array that has its elements, and whether each process has an array
        of its own, which must then agree with the others' like any value on the host.
        """
        if isinstance(array, jax.core.Tracer):
            raise LeafTypeError(f"{_core.shown(path)} is being traced. Save outside jit and vmap.")
        if array.is_deleted():
            raise ArgumentError(
                f"{_core.shown(path)} has been deleted or donated. Save the state that the step "
                "returned, not the one that it was given."
            )
        if axes := shardings.unreduced_axes(array.sharding):
            raise LeafTypeError(
                f"{_core.shown(path)} is unreduced over {sorted(map(str, axes))}, so each device "
                "has only a part of a sum. Sum it first, with jax.reshard to a spec without that."
            )
        key = shardings.key_type(array.dtype)
        data = jax.random.key_data(array) if key else array
        if inherited_devices.are_inherited() and not data.is_ready():  # type: ignore[attr-defined]
            inherited_devices.refuse(f"wait for {_core.shown(path)} to be computed")
        sharding = data.sharding
        leaf = _core.Leaf.of_array(
            path,
            leaf_values.dtype_name(data.dtype, path),
            data.shape,
            _core.ArrayForm.JAX,
            key.name if key else "",
            shardings.to_record(array.sharding),
        )
        own = processes == 1 or leaf.per_process_depth is not None
        if own and not sharding.is_fully_addressable:
            raise ArgumentError(
                f"{_core.shown(path)} has shards on other processes, so this one cannot save it by "
                "itself. Call jax.distributed.initialize and save it from every process, outside "
                "sk.PerProcess."
            )
        return leaf, data, not own and sharding.is_fully_addressable

    def placement(self, array: jax.Array, *, alone: bool) -> _core.Placement:
        """How `array` is spread over the processes, and how its shards are to be fetched."""
        return shardings.placement(array.sharding, array.shape, self._residence(array), alone=alone)

    def leave_nothing_cached(self) -> None:
        """For a save with a memory limit."""
        self._cacheable_shards = 0

    def add_whole(self, arrays: dict[int, jax.Array], sources: _core.Sources) -> None:
        """Fetches all of these arrays side by side, for the processes to compare."""
        shards = {leaf: shardings.local_shards(x.sharding, x.shape) for leaf, x in arrays.items()}
        for leaf, array in arrays.items():
            firsts = [positions[0] for positions in shards[leaf].replicas]
            # Not through pinned memory: no limit bounds these, and a GPU's pool keeps its peak.
            for shard in _shards_at(private_api.stand_in(array), firsts):
                shard.copy_to_host_async()
                self._started.append(shard)
        for leaf in arrays:
            for origin in shards[leaf].origins:
                sources.add(leaf, origin, *self.take(1))

    def start(self, transfers: Iterable[_core.Transfer], arrays: dict[int, jax.Array]) -> None:
        """Starts what the core has asked for, of the arrays by their leaves."""
        for transfer in transfers:
            if transfer.piece_shape:
                self._start_pieces(arrays[transfer.leaf], transfer)
            else:
                self._start_shards(arrays[transfer.leaf], transfer.shards)

    def take(self, count: int) -> list[HostArray]:
        """Waits for the oldest pieces. JAX cannot donate a buffer while such a view of it lives."""
        return [np.asarray(self._started.popleft()) for _ in range(count)]

    def _residence(self, array: jax.Array) -> Residence:
        copies = self._forced or device_info.is_packed(array.dtype)
        return device_info.residence(array.sharding, copies=copies)

    def _start_shards(self, array: jax.Array, numbers: Iterable[int]) -> None:
        """Starts whole shards, each from the replica that has sent the least so far."""
        local = shardings.local_shards(array.sharding, array.shape)
        residence = self._residence(array)
        if residence is Residence.HOST:
            first_replicas = [local.replicas[number][0] for number in numbers]
            self._cacheable_shards -= len(first_replicas)
            viewed = array if self._cacheable_shards >= 0 else private_api.stand_in(array)
            self._started.extend(_shards_at(viewed, first_replicas))
            return
        size, positions = math.prod(local.shape) * array.dtype.itemsize, []
        for number in numbers:
            position = min(local.replicas[number], key=lambda p: self._bytes_from[local.devices[p]])
            self._bytes_from[local.devices[position]] += size
            positions.append(position)
        devices = [local.devices[position] for position in positions]
        self._started.extend(
            to_host(_shards_at(private_api.stand_in(array), positions), devices, residence)
        )

    def _start_pieces(self, array: jax.Array, transfer: _core.Transfer) -> None:
        inherited_devices.refuse("copy arrays from its devices")
        local = shardings.local_shards(array.sharding, array.shape)
        replicas = [iter(positions) for positions in local.replicas]
        positions = [next(replicas[number]) for number in transfer.shards]
        starts = transfer.starts
        pieces = shard_pieces.cut(
            _shards_at(private_api.stand_in(array), positions),
            [start or [0] * array.ndim for start in starts],
            tuple(transfer.piece_shape),
        )
        wanted = [lane for lane, start in enumerate(starts) if start is not None]
        devices = [local.devices[positions[lane]] for lane in wanted]
        self._started.extend(to_host([pieces[lane] for lane in wanted], devices, Residence.DEVICE))


def _shards_at(array: jax.Array, positions: list[int]) -> list[jax.Array]:
    # `addressable_data` gives the first replica of such an array, whichever is asked for.
    if any(positions) and array.is_fully_replicated:
        return [array.addressable_shards[position].data for position in positions]
    return [array.addressable_data(position) for position in positions]


def to_host(pieces: list[jax.Array], devices: list[Any], residence: Residence) -> list[jax.Array]:
    """Starts the transfer of each piece from its device. `np.asarray` of a result awaits it."""
    inherited_devices.refuse("copy arrays from its devices")
    is_dense = not device_info.is_packed(pieces[0].dtype)
    if residence is Residence.DEVICE and is_dense and uses_pinned_memory(devices[0]):
        with private_api.x64_enabled():  # Or a 64-bit array might be narrowed on the way.
            return jax.device_put(pieces, [_pinned(device) for device in devices])  # type: ignore[no-any-return]
    for piece in pieces:
        piece.copy_to_host_async()
    return pieces


def uses_pinned_memory(device: Any) -> bool:
    """A GPU's transfers are fast only into pinned memory, and the CPU rehearses the GPU's way."""
    return device.platform in ("gpu", "cpu") and "pinned_host" in device_info.memory_kinds(device)


@functools.cache
def _pinned(device: Any) -> Sharding:
    return single_device_sharding(device, memory_kind="pinned_host")
