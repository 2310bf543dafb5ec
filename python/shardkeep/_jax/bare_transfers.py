"""The least that JAX must do to move arrays off their devices and back. Importing it imports JAX.

`shardkeep doctor` and the benchmark compare a save's pause with `to_host`, and a load with
`to_devices`.
"""

from collections.abc import Iterable
from typing import Any, TypeAlias

import jax
import numpy as np

from shardkeep._jax.device_info import memory_kinds
from shardkeep._jax.single_device import single_device_sharding
from shardkeep._trees.leaf_values import HostArray

# The elements of one shard, and the device that is to get them.
HostShard: TypeAlias = tuple[HostArray, Any]

# JAX on the CPU adopts a buffer with this alignment, and copies any other.
_ADOPTED_ALIGNMENT = 64
# Misses that alignment, and suits every dtype.
_OFFSET_BYTES = 16


def to_host(arrays: Iterable[jax.Array]) -> list[Any]:
    """Starts to copy every distinct shard to host memory, waits for all, and returns the copies."""
    shards = [shard for array in arrays for shard in _distinct_shards(array)]
    started = [_start_to_host(shard) for shard in shards]
    return [
        copy.block_until_ready() if _has_pinned_path(shard.device) else np.asarray(copy)
        for shard, copy in zip(shards, started, strict=True)
    ]


def host_shards(arrays: Iterable[jax.Array]) -> list[HostShard]:
    """What `to_devices` takes, to be made before the clock starts. Replicas share their memory."""
    shards = []
    for array in arrays:
        copies = {
            str(shard.index): _unaligned_copy(np.asarray(_uncached(shard.data)))
            for shard in _distinct_shards(array)
        }
        shards += [(copies[str(shard.index)], shard.device) for shard in array.addressable_shards]
    return shards


def to_devices(shards: Iterable[HostShard]) -> list[jax.Array]:
    """Starts to copy every shard to its device, waits for all, and returns the copies."""
    started = [jax.device_put(elements, device) for elements, device in shards]
    return [copy.block_until_ready() for copy in started]


def _distinct_shards(array: jax.Array) -> list[Any]:
    return list({str(shard.index): shard for shard in array.addressable_shards}.values())


def _has_pinned_path(device: Any) -> bool:
    return device.platform in ("cpu", "gpu") and "pinned_host" in memory_kinds(device)


def _start_to_host(shard: Any) -> Any:
    if _has_pinned_path(shard.device):
        pinned = single_device_sharding(shard.device, memory_kind="pinned_host")
        return jax.device_put(shard.data, pinned, may_alias=False)
    data = _uncached(shard.data)
    data.copy_to_host_async()
    return data


def _uncached(data: jax.Array) -> jax.Array:
    """The same buffer as a new array. JAX keeps a host copy on the array that it was made from."""
    return jax.make_array_from_single_device_arrays(data.shape, data.sharding, [data])


def _unaligned_copy(elements: HostArray) -> HostArray:
    space = np.empty(elements.nbytes + _ADOPTED_ALIGNMENT, np.uint8)
    start = (_OFFSET_BYTES - space.ctypes.data) % _ADOPTED_ALIGNMENT
    copy = space[start : start + elements.nbytes].view(elements.dtype).reshape(elements.shape)
    copy[...] = elements
    return copy
