"""Gets one box of a `jax.Array` into host memory, and not the rest. Importing it imports JAX.

An export takes its tensors this way a window at a time, and `resize="keep"` what it keeps.
"""

import math
from collections.abc import Iterator, Sequence
from typing import Any

import jax
import numpy as np

from shardkeep._core import Residence
from shardkeep._jax import device_info, inherited_devices, private_api, shard_pieces, shardings
from shardkeep._trees.leaf_values import HostArray


def has_every_shard(array: jax.Array) -> bool:
    """Whether this process's devices hold all of it between them."""
    local = shardings.local_shards(array.sharding, array.shape)
    return len(local.origins) * math.prod(local.shape) >= array.size and bool(local.origins)


def pieces_of(
    array: jax.Array, origin: Sequence[int], shape: Sequence[int]
) -> Iterator[tuple[list[int], HostArray]]:
    """What this process's shards have of the box: each piece, after where it starts."""
    local = shardings.local_shards(array.sharding, array.shape)
    residence = device_info.residence(array.sharding, copies=device_info.transfers_are_forced())
    shards = private_api.stand_in(array)  # So that no host copy stays cached on the array.
    for corner, replicas in zip(local.origins, local.replicas, strict=True):
        first = np.maximum(origin, corner).astype(int)
        extents = np.minimum(np.add(origin, shape), np.add(corner, local.shape)) - first
        if (extents <= 0).any():
            continue
        start, size = (first - corner).astype(int).tolist(), tuple(extents.astype(int).tolist())
        shard = shards.addressable_data(replicas[0])
        if residence is not Residence.HOST:
            inherited_devices.refuse("copy arrays from its devices")
        if residence is Residence.DEVICE and size != local.shape:
            (piece,) = shard_pieces.cut([shard], [start], size)
            yield first.tolist(), np.asarray(piece).view(array.dtype)
        else:
            index: Any = (*map(slice, start, np.add(start, size)), ...)
            yield first.tolist(), np.asarray(shard)[index]
