"""What the core needs to know about JAX's shardings and typed keys. Importing it imports JAX."""

import dataclasses
import functools
from collections.abc import Mapping
from contextlib import AbstractContextManager
from typing import Any, TypeAlias

import jax
import numpy as np
from jax.sharding import Mesh, NamedSharding, Sharding

from shardkeep import _core
from shardkeep._jax import device_info, private_api
from shardkeep._jax.single_device import is_single_device

Origin: TypeAlias = tuple[int, ...]


@dataclasses.dataclass(frozen=True)
class LocalShards:
    """The distinct shards that this process's devices hold, in C order. Replicas count once."""

    shape: tuple[int, ...]
    origins: list[Origin]
    devices: list[Any]  # In the order of the array's addressable shards.
    replicas: list[list[int]]  # For each shard, the positions in `devices` that have it.
    numbers: dict[Origin, int]  # The inverse of `origins`.
    for_core: _core.Shards


def no_mesh() -> AbstractContextManager[Any]:
    """Suspends the current mesh, which would refuse an operation on other devices."""
    return private_api.set_mesh(Mesh(np.empty((), object), ()))  # type: ignore[no-any-return]


def origin_of(index: Any) -> Origin:
    """Where the shard with this tuple of slices starts."""
    return tuple([part.start or 0 for part in index])


@functools.lru_cache(maxsize=1024)
def local_shards(sharding: Sharding, shape: tuple[int, ...]) -> LocalShards:
    """Raises ValueError if the sharding does not divide the shape."""
    shard_shape = sharding.shard_shape(shape)
    indices = sharding.addressable_devices_indices_map(shape)
    positions: dict[Origin, list[int]] = {}
    for position, index in enumerate(indices.values()):
        positions.setdefault(origin_of(index), []).append(position)
    origins = sorted(positions)
    return LocalShards(
        shard_shape,
        origins,
        list(indices),
        [positions[origin] for origin in origins],
        {origin: number for number, origin in enumerate(origins)},
        _core.Shards(shard_shape, origins),
    )


@functools.lru_cache(maxsize=1024)
def placement(
    sharding: Sharding, shape: tuple[int, ...], residence: _core.Residence, *, alone: bool
) -> _core.Placement:
    """Which processes hold each shard, as its backend numbers them. One that is `alone` is 0."""
    holders: dict[Origin, set[int]] = {}
    indices: Mapping[Any, Any] = sharding.devices_indices_map(shape)
    for device, index in indices.items():
        holders.setdefault(origin_of(index), set()).add(0 if alone else device.process_index)
    local, device = local_shards(sharding, shape), device_info.any_device(sharding)
    return _core.Placement(
        local.shape,
        [sorted(holders[origin]) for origin in sorted(holders)],
        numbering=device.platform,
        own_number=0 if alone else device.process_index if local.devices else -1,
        residence=residence,
        local_replicas=min(map(len, local.replicas), default=1),
    )


@functools.lru_cache(maxsize=1024)
def to_record(sharding: Sharding) -> _core.Sharding | None:
    """The sharding as a checkpoint keeps it, or None for a kind that has no lasting form."""
    memory_kind = device_info.offloaded_to(sharding)
    if is_single_device(sharding):
        return _core.Sharding([], [], [], [], [], str(next(iter(sharding.device_set))), memory_kind)
    if not isinstance(sharding, NamedSharding):
        return None
    mesh: Any = sharding.mesh
    return _core.Sharding(
        mesh_shape=mesh.axis_sizes,
        axis_names=[str(name) for name in mesh.axis_names],
        axis_types=[kind.name for kind in mesh.axis_types],
        device_ids=[device.id for device in mesh.devices.flat],
        spec=[_axis_names(part) for part in getattr(sharding.spec, "partitions", sharding.spec)],
        device="",
        memory_kind=memory_kind,
    )


def unreduced_axes(sharding: Sharding) -> frozenset[Any]:
    """The axes of the mesh over which each device has only a part of a sum."""
    return frozenset(getattr(getattr(sharding, "spec", None), "unreduced", ()))


def _axis_names(part: Any) -> list[str]:
    names = () if part is None else part if isinstance(part, tuple) else (part,)
    return [str(name) for name in names]


@dataclasses.dataclass(frozen=True)
class KeyType:
    """A kind of typed PRNG key."""

    impl: Any
    name: str
    data_shape: tuple[int, ...]  # The axes that a key's uint32 data adds.


@functools.cache
def key_type(dtype: Any) -> KeyType | None:
    """None for the dtype of an ordinary array."""
    if isinstance(dtype, np.dtype) or not jax.numpy.issubdtype(dtype, jax.dtypes.prng_key):
        return None
    impls = []

    def data_of(key: jax.Array) -> jax.Array:
        impls.append(jax.random.key_impl(key))
        return jax.random.key_data(key)

    data = jax.eval_shape(data_of, jax.ShapeDtypeStruct((), dtype))  # type: ignore[no-untyped-call]
    return KeyType(impls[0], str(impls[0]), data.shape)
