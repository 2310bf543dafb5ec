"""Decides where loaded arrays go, and puts them there. Importing it imports JAX.

`Placer` works out a leaf's sharding, and from that the shards that this process needs. The `Read`
that it returns names those to the core, and knows how to make a `jax.Array` of them.
"""

import dataclasses
import functools
import logging
from collections.abc import Mapping
from typing import Any

import jax
import numpy as np
from jax.sharding import AbstractMesh, Mesh, NamedSharding, PartitionSpec, Sharding

from shardkeep import _core
from shardkeep._errors import ArgumentError, MismatchError
from shardkeep._forks import cached_property
from shardkeep._jax import device_info, private_api, shardings
from shardkeep._jax.assembly import ArrayAssembler
from shardkeep._jax.single_device import single_device_sharding
from shardkeep._loading.reading import Read
from shardkeep._trees import leaf_values
from shardkeep._trees.flatten import Path
from shardkeep._trees.leaf_values import HostArray

_log = logging.getLogger("shardkeep")

ONLY_A_LAYOUT = (PartitionSpec, Sharding)
TARGET_TYPES = (jax.Array, jax.ShapeDtypeStruct, *ONLY_A_LAYOUT)


def describe(path: Path, like: Any) -> _core.Leaf:
    """The leaf that a `jax.Array` or a `ShapeDtypeStruct` asks for."""
    form = _core.ArrayForm.JAX
    if isinstance(like, ONLY_A_LAYOUT):
        return _core.Leaf.of_array(path, "float32", (), form)
    if key := shardings.key_type(like.dtype):
        return _core.Leaf.of_array(path, "uint32", like.shape + key.data_shape, form, key.name)
    return _core.Leaf.of_array(path, leaf_values.dtype_name(like.dtype, path), like.shape, form)


@dataclasses.dataclass(frozen=True, slots=True)
class _ArrayType:
    """What an array is to become, apart from where it goes."""

    dtype: np.dtype[Any]
    key_impl: Any = None
    weak: bool = False  # Losing this, or the layout, would have jitted code compiled again.
    layout: Any = None


class Placer:
    """Plans the reads that end in `jax.Array`s, for one load."""

    def __init__(self, mesh: Any, layouts: Mapping[int, Any] | None = None) -> None:
        """`layouts` has those of the targets that have been freed, by their ids."""
        if mesh is not None and not isinstance(mesh, Mesh):
            raise ArgumentError(f"mesh must be a jax.sharding.Mesh with devices, not {mesh!r}")
        self._given_mesh = mesh
        self._layouts = layouts or {}
        self._forced = device_info.transfers_are_forced()
        self._lacking: set[str] = set()  # Kinds of memory that have been warned of.

    @cached_property
    def _mesh(self) -> Mesh | None:
        if self._given_mesh is not None:
            return self._given_mesh
        return private_api.current_mesh()  # type: ignore[no-any-return]

    def like(self, index: int, leaf: _core.Leaf, like: Any, cast: str | None) -> Read:
        """The stored leaf with the sharding of `like`, and its dtype unless `cast` names one."""
        if isinstance(like, ONLY_A_LAYOUT):
            return self._read(index, leaf, _stored_type(leaf, cast), self._resolve(like, leaf))
        if key := shardings.key_type(like.dtype):
            kind = _ArrayType(np.dtype("uint32"), key.impl)
        elif cast and cast != like.dtype.name:
            kind = _stored_type(leaf, cast)
        else:
            layout = self._layouts.get(id(like)) or private_api.layout_of(like)
            kind = _ArrayType(like.dtype, weak=like.weak_type, layout=layout)
        sharding = like.sharding
        # An array that is not committed to its one device must stay free to follow the others.
        if isinstance(like, jax.Array) and sharding.num_devices == 1 and not like.committed:
            sharding = None
        return self._read(index, leaf, kind, self._resolve(sharding, leaf))

    def as_saved(self, index: int, leaf: _core.Leaf, cast: str | None) -> Read:
        """The stored leaf with its saved `PartitionSpec` and memory kind, on this load's mesh."""
        saved = leaf.sharding
        parts = [tuple(axes) or None for axes in saved.spec] if saved else []
        # Each process's own value cannot be on a mesh that they share.
        own = leaf.per_process_depth is not None
        spec = None if own else PartitionSpec(*parts)  # type: ignore[no-untyped-call]
        sharding = self._resolve(spec, leaf)
        if saved and saved.memory_kind:
            sharding = self._offloaded(sharding, saved.memory_kind, leaf)
        return self._read(index, leaf, _stored_type(leaf, cast), sharding)

    def exactly(
        self,
        index: int,
        leaf: _core.Leaf,
        shape: tuple[int, ...],
        dtype: np.dtype[Any],
        sharding: Any,
        key_impl: Any,
        layout: Any,
    ) -> Read:
        """The stored leaf with all these, and so cut short or padded with zeros to `shape`."""
        sharding = self._resolve(sharding, leaf)
        if sharding is None and shape != tuple(leaf.shape):
            sharding = single_device_sharding(jax.local_devices()[0])
        return self._read(index, leaf, _ArrayType(dtype, key_impl, layout=layout), sharding, shape)

    def _read(
        self,
        index: int,
        leaf: _core.Leaf,
        kind: _ArrayType,
        sharding: Sharding | None,
        shape: tuple[int, ...] | None = None,
    ) -> Read:
        shape, dtype = shape or tuple(leaf.shape), _jax_dtype(kind.dtype, leaf)
        if isinstance(kind.key_impl, str) and not _is_key_data(kind.key_impl, shape[-1:]):
            raise MismatchError(
                f"{_core.shown(leaf.path)} holds keys of the kind "
                f"{_core.printable(kind.key_impl)} with data of shape {shape}, which this JAX "
                "does not know. Load it without `like` or `mesh` to get the data."
            )
        if sharding is None:
            read = Read(index, dtype, shape, functools.partial(_on_default_device, kind))
        elif shardings.unreduced_axes(sharding):
            raise MismatchError(
                f"{_core.shown(leaf.path)} is to be unreduced, which would count its stored value "
                "once for each device. Give it a sharding without `unreduced` in `like`."
            )
        else:
            try:
                shards = shardings.local_shards(sharding, shape)
            except (ValueError, IndexError, AssertionError) as error:
                raise MismatchError(
                    f"{_core.shown(leaf.path)} has shape {shape}, which {sharding} does not "
                    f"divide. Give it another sharding in `like`. ({error})"
                ) from None
            make = functools.partial(_sharded, kind, shape, dtype, sharding, shards.numbers)
            read = Read(index, dtype, shards.shape, make, shards.for_core, len(shards.origins))
        placed = sharding or single_device_sharding(device_info.default_device())
        read.residence = device_info.residence(placed, copies=self._forced)
        if read.residence is not _core.Residence.HOST:
            read.assemble = lambda: ArrayAssembler(shape, sharding, functools.partial(_typed, kind))
            read.copies_on_cpu = self._forced and device_info.any_device(placed).platform == "cpu"
        return read

    def _offloaded(self, sharding: Sharding | None, kind: str, leaf: _core.Leaf) -> Sharding | None:
        placed = sharding or single_device_sharding(device_info.default_device())
        if not placed.addressable_devices or kind in device_info.memory_kinds(
            device_info.any_device(placed)
        ):
            return placed.with_memory_kind(kind)
        if kind not in self._lacking:
            self._lacking.add(kind)
            _log.warning(
                "%s was saved from %s memory, which these devices lack. Such arrays are loaded "
                "into the devices' own memory.",
                _core.shown(leaf.path),
                _core.printable(kind),
            )
        return sharding

    def _resolve(self, sharding: Any, leaf: _core.Leaf) -> Sharding | None:
        """A sharding with devices, or None for the default device."""
        memory_kind = None
        if isinstance(sharding, NamedSharding) and isinstance(sharding.mesh, AbstractMesh):
            memory_kind = sharding.memory_kind
            sharding = None if sharding.mesh.empty else sharding.spec
        if not isinstance(sharding, PartitionSpec):
            return sharding  # type: ignore[no-any-return]
        if self._mesh is None:
            raise ArgumentError(
                f"{_core.shown(leaf.path)} is to be sharded as {sharding}, but there is no mesh "
                "with devices. Pass mesh=, or load inside jax.set_mesh."
            )
        try:
            return _on_mesh(self._mesh, sharding, memory_kind)
        except Exception as error:  # JAX's error for a repeated axis has no narrower base.
            raise MismatchError(
                f"{_core.shown(leaf.path)} is sharded as {sharding}, which does not suit a mesh of "
                f"{dict(self._mesh.shape)}. Name the mesh's axes alike, or give each leaf its "
                f"sharding in `like`. ({error})"
            ) from None


@functools.lru_cache(maxsize=1024)
def _on_mesh(mesh: Mesh, spec: PartitionSpec, memory_kind: str | None) -> Sharding:
    return NamedSharding(mesh, spec, memory_kind=memory_kind)


@functools.lru_cache(maxsize=64)
def _is_key_data(impl: str, last_axis: tuple[int, ...]) -> bool:
    data = jax.ShapeDtypeStruct(last_axis, np.uint32)  # type: ignore[no-untyped-call]
    try:
        jax.eval_shape(functools.partial(jax.random.wrap_key_data, impl=impl), data)
    except (ValueError, TypeError):
        return False
    return True


def _stored_type(leaf: _core.Leaf, cast: str | None) -> _ArrayType:
    return _ArrayType(leaf_values.dtype_named(cast or leaf.dtype), leaf.key_impl or None)


def _jax_dtype(dtype: np.dtype[Any], leaf: _core.Leaf) -> str:
    """JAX would narrow 64 bits without a word. The core narrows integers only where they fit."""
    narrowed = jax.dtypes.canonicalize_dtype(dtype)
    if narrowed != dtype and dtype.kind not in "iu":
        raise MismatchError(
            f"{_core.shown(leaf.path)} is to be {dtype}, which JAX would cut to {narrowed}. "
            f"Turn on jax_enable_x64, or ask for {narrowed} or a NumPy array in `like`."
        )
    return leaf_values.dtype_name(np.dtype(narrowed), ())


def _weakly_typed(kind: _ArrayType, array: HostArray) -> Any:
    """A Python number for a weakly typed scalar, which spares `_typed` a compilation."""
    if not kind.weak or array.ndim > 0 or jax.dtypes.result_type(array.item()) != array.dtype:
        return array
    return array.item()


def _typed(kind: _ArrayType, data: Any) -> jax.Array:
    if kind.key_impl:
        data = jax.random.wrap_key_data(data, impl=kind.key_impl)
    if kind.weak and not data.weak_type:
        with shardings.no_mesh():
            data = private_api.weakly_typed(data)
    if kind.layout is not None and kind.layout != private_api.layout_of(data):
        data = jax.device_put(data, private_api.make_format(kind.layout, data.sharding))
    return data  # type: ignore[no-any-return]


def _on_default_device(kind: _ArrayType, whole: list[HostArray]) -> jax.Array:
    return _typed(kind, jax.device_put(_weakly_typed(kind, whole[0])))


def _sharded(
    kind: _ArrayType,
    shape: tuple[int, ...],
    dtype: str,
    sharding: Sharding,
    numbers: dict[shardings.Origin, int],
    shards: list[HostArray],
) -> jax.Array:
    if kind.weak and not shape and sharding.is_fully_addressable:
        return _typed(kind, jax.device_put(_weakly_typed(kind, shards[0]), sharding))

    def shard_at(index: Any) -> HostArray:
        return shards[numbers[shardings.origin_of(index)]]

    data = jax.make_array_from_callback(shape, sharding, shard_at, leaf_values.dtype_named(dtype))
    return _typed(kind, data)
