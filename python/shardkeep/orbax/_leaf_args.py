"""Orbax's arguments for single leaves, and the functions that make them from a target."""

import dataclasses
import functools
from typing import Any

import jax
import numpy as np

from shardkeep._backend import ArgumentError, collector_paused, key_type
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
    """`dtype` casts the leaf before it is saved. The rest are hints, and have no effect."""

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


def layout_of(value: Any, *, with_format: bool = False) -> Any:
    """The sharding of a leaf of a target, if it has one."""
    if with_format and getattr(getattr(value, "format", None), "layout", None) is not None:
        return value.format
    return getattr(value, "sharding", None)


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
    """The shape, dtype and sharding of an array or of its metadata. A number stays a number."""
    if isinstance(arr, int | float | np.number):
        return arr if scalar_dtype is None else scalar_dtype(arr)
    if isinstance(arr, jax.Array) and key_type(arr.dtype):
        arr = jax.random.key_data(arr)
    if not hasattr(arr, "shape"):
        raise ArgumentError(f"a value of type {type(arr).__qualname__} has no shape")
    sharding = layout_of(arr, with_format=support_format)
    if isinstance(sharding, ShardingMetadata):
        sharding = sharding.to_jax_sharding()
    dtype = arr.dtype if dtype is None else dtype
    return jax.ShapeDtypeStruct(arr.shape, dtype, sharding=sharding)  # type: ignore[no-untyped-call]
