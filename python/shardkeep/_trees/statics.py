"""What a tree holds besides its data, and the target supplies again: settings and code.

That is the static fields of a pytree node, the other objects among the leaves of an Equinox module,
and any dtype, mesh or sharding. None of it is stored, so it must not hide an array.
"""

import dataclasses
import enum
import functools
import gc
import logging
import sys
import types
from collections.abc import Iterable
from typing import Any

import numpy as np

_HOLDS_NOTHING = (str, bytes, int, float, complex, type(None), np.generic, np.dtype, enum.Enum)
# Through these one would reach the whole program.
_OF_THE_PROGRAM = (type, types.ModuleType, types.CodeType, types.FrameType, logging.Logger)
_CODE = (types.FunctionType, types.MethodType, functools.partial)


def is_layout(value: Any) -> bool:
    """Whether `value` is a `PartitionSpec` or a sharding."""
    sharding = getattr(sys.modules.get("jax"), "sharding", None)
    return sharding is not None and isinstance(value, sharding.PartitionSpec | sharding.Sharding)


def is_setting(value: Any) -> bool:
    """Whether `value` is a dtype, such as `jnp.bfloat16`, or a mesh or a layout."""
    if isinstance(value, type):
        return issubclass(value, np.generic) or isinstance(getattr(value, "dtype", None), np.dtype)
    sharding = getattr(sys.modules.get("jax"), "sharding", None)
    is_mesh = sharding is not None and isinstance(value, sharding.Mesh | sharding.AbstractMesh)
    return is_mesh or isinstance(value, np.dtype) or is_layout(value)


@dataclasses.dataclass(frozen=True)
class HiddenArray:
    """An array that a save would leave out."""

    description: str  # Such as "float32 (3, 4)".
    in_function: bool  # A function or a method refers to it, as to a constant of the program.


class ArrayFinder:
    """Searches objects for arrays, each object once however many others refer to it."""

    def __init__(self) -> None:
        # By id, and whether it was reached through a function. It keeps them alive meanwhile.
        self._searched: dict[tuple[int, bool], Any] = {}
        jax = sys.modules.get("jax")
        of_jax = (getattr(jax, name, None) for name in ("Array", "Ref"))
        self._array_types = (np.ndarray, *filter(None, of_jax))

    def find(self, root: Any) -> HiddenArray | None:
        """An array at any depth of `root`. One outside any function comes first."""
        in_function = None
        pending = [(root, False)]
        while pending:
            value, is_in_function = pending.pop()
            if isinstance(value, _HOLDS_NOTHING) or (id(value), is_in_function) in self._searched:
                continue
            if isinstance(value, self._array_types) and value.dtype != object:
                found = HiddenArray(f"{value.dtype} {value.shape}", is_in_function)
                if not is_in_function:
                    return found
                in_function = found
                continue
            self._searched[id(value), is_in_function] = value
            is_code = is_in_function or isinstance(value, _CODE) or _is_jax_function(value)
            pending.extend((part, is_code) for part in _parts_of(value))
        return in_function


def _parts_of(value: Any) -> Iterable[Any]:
    if isinstance(value, _OF_THE_PROGRAM) or is_setting(value):
        return ()
    if isinstance(value, types.FunctionType):
        return (value.__closure__, value.__defaults__, value.__kwdefaults__, value.__dict__)
    if isinstance(value, np.ndarray):
        return value.flat
    # It refers to JAX's caches too.
    return (value.__wrapped__,) if _is_jax_function(value) else gc.get_referents(value)


def _is_jax_function(value: Any) -> bool:
    """Whether `value` is what `jax.jit`, `jax.custom_jvp` or the like made of a function."""
    return type(value).__module__.startswith("jax") and hasattr(value, "__wrapped__")
