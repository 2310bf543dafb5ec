"""Puts together on its devices an array that is too large for one batch of a load.

Importing it imports JAX.
"""

from collections.abc import Callable
from typing import Any

import jax
from jax.sharding import Sharding

from shardkeep import _core
from shardkeep._jax import shard_pieces, shardings
from shardkeep._jax.single_device import single_device_sharding
from shardkeep._trees.leaf_values import HostArray


class ArrayAssembler:
    """Takes the parts of one array as they are read: some of its shards, or pieces of them."""

    def __init__(
        self,
        shape: tuple[int, ...],
        sharding: Sharding | None,
        then: Callable[[jax.Array], jax.Array],
    ) -> None:
        """With no sharding, the array is whole on the default device. `then` finishes it."""
        self._shape, self._sharding, self._then = shape, sharding, then
        self._local = None if sharding is None else shardings.local_shards(sharding, shape)
        self._builder: shard_pieces.ShardBuilder | None = None
        self._shards: list[jax.Array] = []

    @property
    def is_complete(self) -> bool:
        """Whether every device has all of its shard."""
        return len(self._shards) == (len(self._local.devices) if self._local else 1)

    def add(self, part: _core.LoadedPart, hosts: list[HostArray]) -> list[jax.Array]:
        """Starts the transfers. `hosts` are in use until the results are ready."""
        devices: list[Any] = []
        if local := self._local:
            replicas = [local.replicas[number] for number in part.shards]
            devices = [local.devices[position] for each in replicas for position in each]
            hosts = [host for host, each in zip(hosts, replicas, strict=True) for _ in each]
        if not part.piece_shape:
            kind = self._sharding.memory_kind if self._sharding else None
            places = [single_device_sharding(device, memory_kind=kind) for device in devices]
            shards: list[jax.Array] = jax.device_put(hosts, places)
            self._shards += shards
            return shards
        if self._builder is None:
            shape = local.shape if local else self._shape
            self._builder = shard_pieces.ShardBuilder(devices, shape, hosts[0].dtype)
        written = self._builder.write(hosts, part.piece_start)
        if part.completes_shards:
            self._shards += self._builder.finish()
            self._builder = None
        return [written]

    def finish(self) -> jax.Array:
        """The array, once it is complete."""
        if self._sharding is None:
            return self._then(self._shards[0])
        return self._then(
            jax.make_array_from_single_device_arrays(self._shape, self._sharding, self._shards)
        )
