"""Orbax's arguments for single leaves, and the functions that make them from a target."""

import dataclasses
import functools
import math
from collections.abc import Sequence
from typing import Any

import jax
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from shardkeep._backend import ArgumentError, collector_paused, format_of, key_type
from shardkeep.orbax._metadata import (
    ArrayMetadata,
    ScalarMetadata,
    ShardingMetadata,
    StringMetadata,
    TreeMetadata,
    unwrapped,
)

PLACEHOLDER = ...
"""In a target, a leaf that is not to be read. The result has it in the same place."""


@dataclasses.dataclass
class SaveArgs:
    """`dtype` casts the leaf, and `chunk_byte_size` bounds its chunks. The rest have no effect."""

    aggregate: bool = False
    dtype: Any = None
    chunk_byte_size: int | None = None
    shard_axes: tuple[int, ...] = ()


@dataclasses.dataclass
class RestoreArgs:
    """The class and the dtype that a leaf is to have; by default, those that it was saved with."""

    restore_type: Any = None
    dtype: Any = None


@dataclasses.dataclass
class ArrayRestoreArgs(RestoreArgs):
    """A leaf as a `jax.Array`. With `strict=False`, another shape pads it with zeros or cuts it."""

    restore_type: Any = jax.Array
    mesh: Any = None
    mesh_axes: Any = None
    sharding: Any = None
    global_shape: tuple[int, ...] | None = None
    shape: tuple[int, ...] | None = None
    strict: bool = True

    def __post_init__(self) -> None:
        if self.global_shape is None:
            self.global_shape = self.shape
        elif self.shape is not None and tuple(self.shape) != tuple(self.global_shape):
            raise ArgumentError("`shape` and `global_shape` are one thing, and here they differ")
        self.shape = self.global_shape


@dataclasses.dataclass
class SingleReplicaArrayRestoreArgs(ArrayRestoreArgs):
    """The same as `ArrayRestoreArgs`: each process reads what its devices need."""

    single_replica_sharding: Any = None


def layout_of(value: Any, *, with_format: bool = False) -> Any:
    """The sharding of a leaf of a target, if it has one."""
    return (with_format and format_of(value)) or getattr(value, "sharding", None)


def is_array_like(value: Any, *more: str) -> bool:
    """Whether a value, or each of a class, has a shape, a dtype and these other attributes."""
    classes = value.__mro__ if isinstance(value, type) else ()
    declared = {name for each in classes for name in getattr(each, "__annotations__", ())}
    return all(hasattr(value, name) or name in declared for name in ("shape", "dtype", *more))


def completed(args: Any, value: Any) -> Any:
    """Gives strict `ArrayRestoreArgs` the shape and dtype of the target's leaf, if they lack them.

    As in Orbax, a leaf with no axes says nothing.
    """
    if not getattr(args, "strict", False) or (args.global_shape and args.dtype is not None):
        return args
    shape, dtype = getattr(value, "shape", None), getattr(value, "dtype", None)
    if isinstance(value, type) or not shape or dtype is None or key_type(dtype):
        return args
    shape = shape if args.global_shape is None else args.global_shape
    dtype = dtype if args.dtype is None else args.dtype
    return dataclasses.replace(args, global_shape=shape, shape=shape, dtype=dtype)


def args_like(
    value: Any, sharding: Any, *, strict: bool = True, set_shape: bool = True
) -> RestoreArgs:
    """How to restore a leaf so that it is like `value`, and laid out as `sharding`."""
    if isinstance(value, ScalarMetadata):
        return RestoreArgs(type(np.zeros((), value.dtype).item()), value.dtype)
    if isinstance(value, (jax.ShapeDtypeStruct, jax.Array, ArrayMetadata)):
        is_key = key_type(value.dtype) is not None
        if sharding is None and not is_key and not isinstance(value, jax.Array):
            return RestoreArgs(np.ndarray, value.dtype)
        shape = value.shape if set_shape else None
        return ArrayRestoreArgs(
            dtype=value.dtype, sharding=sharding, global_shape=shape, strict=strict
        )
    if isinstance(value, np.ndarray):
        return RestoreArgs(np.ndarray, value.dtype)
    if isinstance(value, StringMetadata):
        return RestoreArgs(str)
    if isinstance(value, int | float | complex | str | bytes | np.generic) or value is PLACEHOLDER:
        return RestoreArgs(type(value))
    if is_array_like(value, "sharding"):
        shape = value.shape if set_shape else None
        return ArrayRestoreArgs(
            dtype=value.dtype, sharding=sharding, global_shape=shape, strict=strict
        )
    if is_array_like(value):
        return RestoreArgs(np.ndarray, value.dtype)
    raise ArgumentError(
        f"a leaf of type {type(value).__qualname__} cannot be part of a target. Use arrays, "
        "jax.ShapeDtypeStruct, numbers or strings."
    )


def construct_restore_args(
    target: Any,
    sharding_tree: Any = None,
    set_global_shape: bool = True,
    support_layout: bool = False,
    strict: bool = True,
) -> Any:
    """A tree of `RestoreArgs` that gives each leaf the dtype, shape and sharding of `target`'s.

    A `ShapeDtypeStruct` whose sharding is None gives a NumPy array.
    """
    tree = unwrapped(target)
    if sharding_tree is None:
        sharding_tree = jax.tree.map(lambda x: layout_of(x, with_format=support_layout), tree)
    with collector_paused():
        like = functools.partial(args_like, strict=strict, set_shape=set_global_shape)
        args = jax.tree.map(like, tree, unwrapped(sharding_tree))
    return args if tree is target else TreeMetadata(args, target.custom_metadata)


def to_shape_dtype_struct(
    arr: Any, dtype: Any = None, scalar_dtype: Any = None, support_format: bool = False
) -> Any:
    """The shape, dtype and sharding of an array or of its metadata. A number stays a number.

    A saved sharding for which this machine has too few devices becomes None.
    """
    if isinstance(arr, int | float | np.number):
        return arr if scalar_dtype is None else scalar_dtype(arr)
    if isinstance(arr, jax.Array) and key_type(arr.dtype):
        arr = jax.random.key_data(arr)
    if not hasattr(arr, "shape"):
        raise ArgumentError(f"a value of type {type(arr).__qualname__} has no shape")
    sharding = layout_of(arr, with_format=support_format)
    if isinstance(sharding, ShardingMetadata):
        sharding = sharding._here()
    dtype = arr.dtype if dtype is None else dtype
    return jax.ShapeDtypeStruct(arr.shape, dtype, sharding=sharding)  # type: ignore[no-untyped-call]


def construct_maximal_shardings(abstract_state: Any, devices: Sequence[Any] | None = None) -> Any:
    """For each leaf, a sharding that cuts it into as many parts as the devices allow."""
    grid = np.asarray(devices or jax.devices())

    @functools.cache
    def spread(shape: tuple[int, ...]) -> NamedSharding:
        left = grid.size
        sizes: list[int] = []
        spec: list[str | None] = [None] * len(shape)
        for axis in sorted(range(len(shape)), key=lambda each: (shape[each], each), reverse=True):
            if shape[axis] >= left and (parts := math.gcd(shape[axis], left)) > 1:
                spec[axis] = chr(ord("a") + len(sizes))
                sizes.append(parts)
                left //= parts
        is_small = max(shape, default=0) < grid.size
        sizes += [left] if left > 1 or not sizes else []
        mesh = Mesh(grid.reshape(sizes), tuple(chr(ord("a") + i) for i in range(len(sizes))))
        return NamedSharding(mesh, PartitionSpec(*([] if is_small else spec)))  # type: ignore[no-untyped-call]

    return jax.tree.map(lambda leaf: spread(tuple(leaf.shape)), abstract_state)
