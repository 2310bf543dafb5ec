"""Cuts pieces out of shards on their devices, and writes pieces into them.

These are the only programs that shardkeep has XLA compile. Each runs on several local devices at
once, with no traffic between them, and takes positions as arguments. So an array costs one
compilation to save and two to load, whatever its size. Importing it imports JAX.
"""

import contextlib
import dataclasses
import functools
from collections.abc import Callable, Iterator, Sequence
from typing import Any, TypeAlias

import jax
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from shardkeep._forks import cached_property
from shardkeep._jax import device_info, private_api, shardings
from shardkeep._trees import leaf_values
from shardkeep._trees.leaf_values import HostArray

Shape: TypeAlias = tuple[int, ...]


@dataclasses.dataclass(frozen=True)
class _Lanes:
    """Local devices that each have one block of an array, stacked along its first axis.

    No devices stand for the default one, to which the arrays are then not committed.
    """

    devices: tuple[Any, ...]

    @cached_property
    def _sharding(self) -> NamedSharding:
        return NamedSharding(Mesh(np.array(self.devices), ("lane",)), PartitionSpec("lane"))  # type: ignore[no-untyped-call]

    def program(self, on_each: Callable[..., Any], **options: Any) -> Callable[..., Any]:
        if self.devices:
            on_each = private_api.map_shards(on_each, self._sharding.mesh, self._sharding.spec)
            options["out_shardings"] = self._sharding
        return jax.jit(on_each, **options)

    def put(self, hosts: list[HostArray]) -> list[jax.Array]:
        return jax.device_put(hosts, list(self.devices) or None)  # type: ignore[no-any-return]

    def stack(self, blocks: list[jax.Array]) -> jax.Array:
        if not self.devices:
            return blocks[0]
        first, *rest = blocks[0].shape
        shape = (first * len(blocks), *rest)
        return jax.make_array_from_single_device_arrays(shape, self._sharding, blocks)

    def positions(self, starts: Sequence[Sequence[int]], shard_shape: Shape) -> jax.Array:
        # Only where they are needed, since a TPU has to emulate 64 bits.
        dtype = np.int32 if max(shard_shape) < 2**31 else np.int64
        return self.stack(self.put([np.array(start, dtype) for start in starts]))


_lanes = functools.lru_cache(maxsize=64)(_Lanes)


@contextlib.contextmanager
def _own_settings() -> Iterator[None]:
    """The program's settings are for its own computations, and would refuse or slow these."""
    with (
        shardings.no_mesh(),
        private_api.x64_enabled(),
        jax.debug_nans(False),
        jax.debug_infs(False),
        jax.disable_jit(False),
    ):
        yield


@functools.cache
def _exact_type(dtype: np.dtype[Any]) -> np.dtype[Any]:
    """Narrow floats move as integers: XLA may widen them on the way, which rewrites NaNs."""
    is_narrow = jax.numpy.issubdtype(dtype, np.floating) and leaf_values.bits_in(dtype) in (8, 16)
    return np.dtype(f"uint{8 * dtype.itemsize}") if is_narrow else dtype


def _as_type(array: jax.Array, dtype: np.dtype[Any]) -> jax.Array:
    return array if array.dtype == dtype else jax.lax.bitcast_convert_type(array, dtype)


@functools.lru_cache(maxsize=256)
def _cutting(lanes: _Lanes, piece_shape: Shape) -> Callable[..., Any]:
    def cut_piece(shard: jax.Array, start: jax.Array) -> jax.Array:
        exact = _as_type(shard, _exact_type(shard.dtype))
        return jax.lax.dynamic_slice(exact, list(start), piece_shape)

    return lanes.program(cut_piece)


@functools.lru_cache(maxsize=256)
def _allocating(lanes: _Lanes, shape: Shape, dtype: np.dtype[Any]) -> Callable[..., Any]:
    def allocate_shard() -> jax.Array:
        return jax.numpy.zeros(shape, dtype)

    return lanes.program(allocate_shard)


@functools.lru_cache(maxsize=64)
def _filling(lanes: _Lanes) -> Callable[..., Any]:
    def write_piece(shard: jax.Array, piece: jax.Array, start: jax.Array) -> jax.Array:
        filled = jax.lax.dynamic_update_slice(_as_type(shard, piece.dtype), piece, list(start))
        return _as_type(filled, shard.dtype)

    return lanes.program(write_piece, donate_argnums=0)


def cut(shards: list[jax.Array], starts: list[list[int]], piece_shape: Shape) -> list[jax.Array]:
    """A piece of each shard, on the same device. Its bits are exact, but not always its dtype."""
    lanes = _lanes(tuple(next(iter(shard.devices())) for shard in shards))
    with _own_settings():
        positions = lanes.positions(starts, shards[0].shape)
        pieces = _cutting(lanes, piece_shape)(lanes.stack(shards), positions)
    return [pieces.addressable_data(lane) for lane in range(len(shards))]


def bitcasts_in_place(device: Any) -> bool:
    """On the CPU, XLA goes over a whole shard to update a piece of it through a bitcast."""
    return bool(device.platform != "cpu")


class ShardBuilder:
    """Builds one shard on each of some devices, a piece at a time, in place."""

    def __init__(self, devices: Sequence[Any], shape: Shape, dtype: np.dtype[Any]) -> None:
        """With no devices, it builds an uncommitted array on the default one."""
        self._lanes, self._shape, self._dtype = _lanes(tuple(devices)), shape, dtype
        in_place = bitcasts_in_place(devices[0] if devices else device_info.default_device())
        with _own_settings():
            self._shards = _allocating(
                self._lanes, shape, dtype if in_place else _exact_type(dtype)
            )()

    def write(self, pieces: list[HostArray], start: list[int]) -> jax.Array:
        """Starts to write a piece into each shard. They are done with once the result is ready."""
        lanes = self._lanes
        with _own_settings():
            arriving = lanes.put([piece.view(_exact_type(self._dtype)) for piece in pieces])
            positions = lanes.positions([start] * len(pieces), self._shape)
            self._shards = _filling(lanes)(self._shards, lanes.stack(arriving), positions)
        return self._shards  # type: ignore[no-any-return]

    def finish(self) -> list[jax.Array]:
        """The shards, in the order of the devices."""
        lanes = range(len(self._lanes.devices))
        shards = [self._shards.addressable_data(lane) for lane in lanes] or [self._shards]
        if self._shards.dtype == self._dtype:
            return shards
        # On the CPU this changes the type with no copy.
        return self._lanes.put([np.asarray(shard).view(self._dtype) for shard in shards])
