"""Gets the elements of `jax.Array`s into host memory for a save. Importing it imports JAX."""

import dataclasses
import functools
from collections.abc import Iterator
from typing import Any

import jax
import numpy as np
from jax.sharding import Sharding, SingleDeviceSharding

from shardkeep import _core, _shardings, _values
from shardkeep._errors import ArgumentError, LeafTypeError
from shardkeep._shardings import Origin
from shardkeep._tree import Path


@dataclasses.dataclass(slots=True)
class SavedArray:
    """A `jax.Array` of a tree that is being saved."""

    leaf: _core.Leaf
    data: jax.Array  # For typed keys, their key data.
    placement: _core.Placement | None


def describe(path: Path, array: jax.Array, processes: int) -> SavedArray:
    """Checks that `array` can be saved, and says how it is spread over the processes."""
    if isinstance(array, jax.core.Tracer):
        raise LeafTypeError(f"{_core.shown(path)} is being traced. Save outside jit and vmap.")
    if array.is_deleted():
        raise ArgumentError(
            f"{_core.shown(path)} has been deleted or donated. Save the state that the step "
            "returned, not the one that it was given."
        )
    key = _shardings.key_type(array.dtype)
    data = jax.random.key_data(array) if key else array
    sharding, shape = data.sharding, data.shape
    leaf = _core.Leaf.of_array(
        path,
        _values.dtype_name(data.dtype, path),
        shape,
        _core.ArrayForm.JAX,
        key.name if key else "",
        _shardings.to_record(array.sharding),
    )
    own = processes == 1 or leaf.per_process_depth is not None
    if own and not sharding.is_fully_addressable:
        raise ArgumentError(
            f"{_core.shown(path)} has shards on other processes, so this one cannot save it by "
            "itself. Call jax.distributed.initialize and save it from every process, outside "
            "sk.PerProcess."
        )
    # Each process has an array of its own then, and they must agree like any host values.
    if not own and sharding.is_fully_addressable:
        return SavedArray(leaf, data, None)
    return SavedArray(leaf, data, _shardings.placement(sharding, shape, alone=processes == 1))


@functools.lru_cache(maxsize=1024)
def in_host_memory(sharding: Sharding, dtype: np.dtype[Any]) -> bool:
    """Whether NumPy can view the shards where they are. JAX packs types narrower than a byte."""
    packed = dtype != np.bool_ and _values.bits_in(dtype) < 8
    device: Any = next(iter(sharding.device_set))
    return not packed and device.platform == "cpu"


def add_views(sources: _core.Sources, leaf: int, array: jax.Array) -> None:
    """Adds views of the shards. JAX does not donate a buffer while a view of it is held."""
    shards = _shardings.local_shards(array.sharding, array.shape)
    views = [np.asarray(array.addressable_data(position)) for position in shards.positions]
    sources.add(leaf, shards.origins, views)


def capture_by_windows(
    save: _core.Save,
    on_devices: dict[int, jax.Array],
    on_host: _core.Sources,
) -> None:
    """Captures window by window, with the next one's transfers running meanwhile.

    Every transfer has ended on return, so the arrays may then be donated.
    """
    windows = save.windows()
    arriving = list(_start(windows[0], on_devices)) if windows else []
    for number, window in enumerate(windows, 1):
        current = arriving
        arriving = list(_start(windows[number], on_devices)) if number < len(windows) else []
        while current:
            leaf, origin, piece = current.pop()
            on_host.add(leaf, [origin], [np.asarray(piece).view(on_devices[leaf].dtype)])
        save.capture(on_host, window)
        on_host.remove([leaf for leaf, _, _ in window.regions if leaf in on_devices])


def _start(
    window: _core.Window, arrays: dict[int, jax.Array]
) -> Iterator[tuple[int, Origin, jax.Array]]:
    """Starts to transfer the part of each shard that the window needs."""
    for leaf, begin, shape in window.regions:
        if leaf not in arrays:
            continue
        array = arrays[leaf]
        shards = _shardings.local_shards(array.sharding, array.shape)
        for origin, position in zip(shards.origins, shards.positions, strict=True):
            low = np.maximum(begin, origin).astype(int)
            size = np.minimum(np.add(begin, shape), np.add(origin, shards.shape)).astype(int) - low
            if (size > 0).all():
                piece = _cut(array.addressable_data(position), low - origin, size.tolist())
                yield leaf, tuple(low.tolist()), _to_host(piece)


def _cut(shard: jax.Array, start: Any, size: list[int]) -> jax.Array:
    """Part of a shard as a new array, so that no host copy stays cached on the user's own."""
    if tuple(size) == shard.shape:
        return jax.make_array_from_single_device_arrays(shard.shape, shard.sharding, [shard])
    with _shardings.no_mesh():
        piece: jax.Array = _slice_bits(shard, [int(i) for i in start], tuple(size))
    return piece


# Compiled once for each size, and not for each position.
@functools.partial(jax.jit, static_argnames="size")
def _slice_bits(shard: jax.Array, start: list[int], size: tuple[int, ...]) -> jax.Array:
    """Narrow floats come back as integers: XLA may widen them to slice, which rewrites NaNs."""
    if jax.numpy.issubdtype(shard.dtype, np.floating):
        bits = _values.bits_in(shard.dtype)
        if bits in (8, 16):
            shard = jax.lax.bitcast_convert_type(shard, f"uint{bits}")
    return jax.lax.dynamic_slice(shard, start, size)


def _to_host(piece: jax.Array) -> jax.Array:
    (device,) = piece.devices()
    if uses_pinned_memory(device):
        pinned = SingleDeviceSharding(device, memory_kind="pinned_host")
        moved: jax.Array = jax.device_put(piece, pinned)
        return moved
    piece.copy_to_host_async()
    return piece


def uses_pinned_memory(device: Any) -> bool:
    """Whether transfers from `device` are only fast into pinned memory."""
    return bool(device.platform == "gpu")
