"""Opens checkpoints, and reads the leaves of their trees in whatever form the facade asks for."""

import contextlib
import contextvars
import dataclasses
import functools
from collections.abc import Callable, Iterator
from typing import Any, TypeVar, cast

import jax
import numpy as np

from shardkeep import _core
from shardkeep._core import ArrayForm
from shardkeep._loading import reading
from shardkeep._loading.placing import Placer
from shardkeep._loading.reading import Read
from shardkeep._loading.together import Together
from shardkeep._storage.locations import PathArg, locate
from shardkeep._trees import leaf_values
from shardkeep._trees.flatten import Entry

_T = TypeVar("_T")
_together: contextvars.ContextVar[Together | None] = contextvars.ContextVar(
    "together", default=None
)


@contextlib.contextmanager
def reading_together() -> Iterator[None]:
    """Collective: within it, the processes share out the reads of each tree, where that pays."""
    token = _together.set(Together(None))
    try:
        yield
    finally:
        _together.reset(token)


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
        format: Its name for people, such as "safetensors".
        committed_ns: When it was saved, or 0.
        lossy: For each leaf whose cast may have changed its values, the dtype that it became.
    """

    def __init__(self, items: _core.Items, name: str) -> None:
        self._checkpoint = checkpoint = items.open_tree(name)
        self.url, self.leaves, self.metadata = (
            checkpoint.url,
            checkpoint.leaves,
            checkpoint.metadata,
        )
        self.format, self.committed_ns = checkpoint.format, checkpoint.committed_ns
        self.lossy: dict[int, str] = {}
        self._placer = Placer(None)
        # The same on every process, though hosts may have the step in folders of different names.
        self._label = f"{items.url.rpartition('/')[2]}/{name}".encode(errors="replace").hex()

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
        return self._with_any_cast(read)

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
        return self._with_any_cast(read)

    def read(self, plan: list[Any], needed: list[int]) -> list[Any]:
        """Replaces each planned read by its value. Raises first if a `needed` leaf is lost."""
        self._checkpoint.check_not_lost(needed)
        if (together := _together.get()) is None:
            return reading.read_all(self._checkpoint, plan)
        with together.invitation(self._label) as invitation:
            return reading.read_all(self._checkpoint, plan, together=invitation)

    def warn_of_faults(self) -> None:
        """Of damage that the reads did not depend on."""
        self._checkpoint.warn_of_faults()

    def _with_any_cast(self, read: Read) -> Read:
        """The core casts within a class of types. Orbax also casts between them, as NumPy does."""
        leaf = self.leaves[read.leaf]
        if read.dtype == leaf.dtype:
            return read
        stored, wanted = leaf_values.dtype_named(leaf.dtype), leaf_values.dtype_named(read.dtype)
        by_core = _class_of(stored) is _class_of(wanted)
        # The core itself refuses an integer that does not fit.
        may_lose = can_lose(stored, wanted) and not (by_core and _class_of(stored) is np.integer)
        if may_lose and read.assemble is None and not (by_core and leaf.shape):
            make = functools.partial(self._cast_and_compare, read, wanted)
            return dataclasses.replace(read, dtype=leaf.dtype, make=make)
        if may_lose:
            self.lossy[read.leaf] = read.dtype
        return read if by_core else dataclasses.replace(read, dtype=leaf.dtype, convert_to=wanted)

    def _cast_and_compare(self, read: Read, wanted: np.dtype[Any], shards: list[Any]) -> Any:
        """Where NumPy casts anyway, a loss is told by the values and not by their types."""
        with np.errstate(all="ignore"):
            cast = [_cast(each, wanted) for each in shards]
            for before, after in zip(shards, cast, strict=True):
                back = _cast(after, before.dtype)
                if ((back != before) & ((before == before) | (back == back))).any():
                    self.lossy[read.leaf] = read.dtype
        return read.make(cast)


def _cast(array: Any, dtype: np.dtype[Any]) -> Any:
    """Without NumPy's own warning about imaginary parts."""
    drops = array.dtype.kind == "c" and dtype.kind not in "cb"
    return (array.real if drops else array).astype(dtype)


@functools.cache
def _class_of(dtype: np.dtype[Any]) -> Any:
    classes = (np.floating, np.integer, np.complexfloating)
    return next((each for each in classes if jax.numpy.issubdtype(dtype, each)), None)


@functools.cache
def can_lose(source: np.dtype[Any], target: np.dtype[Any]) -> bool:
    """Whether some value of one dtype has no equal in another."""
    kinds = _class_of(source), _class_of(target)
    if source == target or kinds[0] is None:
        return False
    if kinds[1] is np.integer or kinds[1] is None or kinds[0] is np.complexfloating:
        return not np.can_cast(source, target)
    to = jax.numpy.finfo(target)  # type: ignore[no-untyped-call]
    if kinds[0] is np.integer:
        return bool(leaf_values.bits_in(source) > to.nmant + 1)
    of = jax.numpy.finfo(source)  # type: ignore[no-untyped-call]
    return bool(of.nmant > to.nmant or of.nexp > to.nexp)
