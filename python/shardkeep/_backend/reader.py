"""Opens checkpoints, and reads the leaves of their trees in whatever form the facade asks for."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any, TypeVar, cast

import jax
import numpy as np

from shardkeep import _core
from shardkeep._core import ArrayForm
from shardkeep._loading import reading
from shardkeep._loading.placing import Placer
from shardkeep._loading.reading import Read
from shardkeep._storage.locations import PathArg, locate
from shardkeep._trees import leaf_values
from shardkeep._trees.flatten import Entry

_T = TypeVar("_T")


def url_of(path: PathArg) -> str:
    """The absolute path or the URL that `path` stands for."""
    return locate(path).url


def read_items(path: PathArg | _core.Location, read: Callable[[_core.Items], _T]) -> _T:
    """Has `read` read a step, or a checkpoint that was saved on its own.

    It is called again if another process replaces that meanwhile, so its result is from one save.
    """
    return cast("_T", _core.read_items(locate(path), read))


def read_newest(
    step: _core.Location,
    find_again: Callable[[], _core.Location],
    read: Callable[[_core.Location], _T],
) -> _T:
    """Has `read` read `step`, or the newer one that `find_again` gives if that has been deleted."""
    return cast("_T", _core.read_newest(step, find_again, read))


class TreeReader:
    """One stored tree. Plan each leaf that is wanted, by its index, and then `read` them all.

    Attributes:
        url: Where the tree is.
        leaves: What is stored.
        metadata: The JSON text that was saved with it.
    """

    def __init__(self, items: _core.Items, name: str) -> None:
        self._checkpoint = checkpoint = items.open_tree(name)
        self.url, self.leaves, self.metadata = (
            checkpoint.url,
            checkpoint.leaves,
            checkpoint.metadata,
        )
        self._placer = Placer(None)

    def pair(self, entries: list[Entry]) -> list[int | None]:
        """For each entry of a target, the index of the stored leaf with its keys, if any."""
        return self._checkpoint.pair_by_keys([entry.path for entry in entries])

    def plan_text(self, index: int) -> Any:
        """For a leaf that is not an array. It needs no read, so its plan is its value."""
        return leaf_values.from_text(self.leaves[index])

    def plan_bytes(self, index: int) -> Read:
        """An array's elements as `bytes`."""
        leaf = self.leaves[index]
        return reading.host_read(index, leaf, leaf.dtype, ArrayForm.BYTES)

    def plan_numpy(self, index: int, dtype: Any, then: Callable[[Any], Any] | None = None) -> Read:
        """A NumPy array of this dtype, or what `then` makes of that."""
        leaf = self.leaves[index]
        name = leaf_values.dtype_name(np.dtype(dtype), tuple(leaf.path))
        read = reading.host_read(index, leaf, name, ArrayForm.NUMPY)
        if then is not None:
            read.make = lambda whole: then(whole[0])
        return _with_any_cast(read, leaf)

    def plan_jax(
        self,
        index: int,
        shape: tuple[int, ...],
        dtype: Any,
        sharding: Any,
        key_impl: Any,
        layout: Any,
    ) -> Read:
        """A `jax.Array` with all these, and so cut short or padded with zeros to `shape`."""
        leaf, dtype = self.leaves[index], jax.dtypes.canonicalize_dtype(dtype)
        read = self._placer.exactly(index, leaf, shape, dtype, sharding, key_impl, layout)
        return _with_any_cast(read, leaf)

    def read(self, plan: list[Any], needed: list[int]) -> list[Any]:
        """Replaces each planned read by its value. Raises first if a `needed` leaf is lost."""
        self._checkpoint.check_not_lost(needed)
        values = reading.read_all(self._checkpoint, plan)
        self._checkpoint.warn_of_faults()
        return values


@functools.cache
def _class_of(name: str) -> Any:
    dtype = leaf_values.dtype_named(name)
    classes = (np.floating, np.integer, np.complexfloating)
    return next((each for each in classes if jax.numpy.issubdtype(dtype, each)), None)


def _with_any_cast(read: Read, leaf: _core.Leaf) -> Read:
    """The core casts within a class of types. Orbax also casts between them, as NumPy does."""
    if _class_of(read.dtype) is _class_of(leaf.dtype):
        return read
    wanted = leaf_values.dtype_named(read.dtype)
    return dataclasses.replace(read, dtype=leaf.dtype, convert_to=wanted)
