"""What programs name only in annotations, and the version that they see."""

import os
from typing import Any, Generic, Protocol, TypeAlias, TypeVar, runtime_checkable

import numpy as np

from shardkeep.orbax._job import as_path

__version__ = "0.12.13"
"""The release of Orbax that this follows, for programs that choose their calls by it."""

_T = TypeVar("_T")

PathLike: TypeAlias = os.PathLike[str] | str
Scalar: TypeAlias = int | float | np.number | bytes
Shape: TypeAlias = tuple[int, ...]


class Path:
    """Makes a path of the kind that the facade hands out."""

    def __new__(cls, *parts: Any) -> Any:
        """Joins the parts."""
        return as_path(os.path.join(*parts))  # noqa: PTH118


class PyTreeOf(Generic[_T]):
    """A pytree with such leaves."""


@runtime_checkable
class AbstractArray(Protocol):
    """In a v1 target, asks for a NumPy array."""

    shape: Any
    dtype: Any


@runtime_checkable
class AbstractShardedArray(AbstractArray, Protocol):
    """In a v1 target, asks for a `jax.Array`."""

    sharding: Any
