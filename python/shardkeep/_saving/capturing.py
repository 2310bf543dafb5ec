"""Describes a tree to the core, and hands over its elements."""

import contextlib
import functools
import gc
import sys
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any

import numpy as np

from shardkeep import _core
from shardkeep._errors import LeafTypeError
from shardkeep._jax.distributed import aborting
from shardkeep._trees import leaf_values
from shardkeep._trees.flatten import Entry, FlatTree

if TYPE_CHECKING:
    import jax

    from shardkeep._jax.fetching import Fetcher


@contextlib.contextmanager
def collector_paused() -> Iterator[None]:
    """An object for each shard would set off full collections that find nothing to free."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


class Capture:
    """The leaves of one save. Adding them names any that cannot be saved, and writes nothing."""

    def __init__(self, group: _core.Group) -> None:
        self._rank, self._processes = group.rank, group.size
        self._input = _core.SaveInput()
        self._sources = _core.Sources()
        # JAX's arrays by their leaves: those that the processes share, and those that each has.
        self._shared: dict[int, jax.Array] = {}
        self._local: dict[int, jax.Array] = {}

    @functools.cached_property
    def _fetcher(self) -> "Fetcher":
        from shardkeep._jax.fetching import Fetcher

        return Fetcher()

    def add_tree(self, tree: Any) -> None:
        """Adds every leaf of a tree."""
        FlatTree(tree, self._rank, sort_keys=self._processes > 1, on_entry=self.add)

    def add(self, entry: Entry) -> None:
        """Adds one entry of a flattened tree."""
        if not leaf_values.is_jax_array(entry.value):
            self.add_leaf(*leaf_values.describe(entry))
            return
        leaf, data, is_local = self._fetcher.describe(entry.path, entry.value, self._processes)
        if is_local:
            self._local[self._input.add(leaf, None)] = data
        else:
            placement = self._fetcher.placement(data, alone=self._processes == 1)
            self._shared[self._input.add(leaf, placement)] = data

    def add_leaf(self, leaf: _core.Leaf, elements: leaf_values.HostArray | None = None) -> None:
        """Adds a leaf that every process has in full."""
        index = self._input.add(leaf, None)
        if elements is not None:
            self._sources.add(index, (0,) * elements.ndim, elements)

    def run(
        self,
        location: _core.Location,
        options: _core.SaveOptions,
        group: _core.Group,
        *,
        metadata: str,
        metrics: str = "",
        has_items: bool = False,
        base: _core.BaseStep | None = None,
        adjust: Callable[[_core.SaveInput], None] = lambda _: None,
    ) -> _core.Save:
        """Begins the save and captures every element. The caller finishes or detaches it.

        Every transfer has ended on return, so the arrays may then be donated.
        """
        self._input.complete(metadata, metrics, has_items, base)
        adjust(self._input)
        try:
            with leaf_values.transfers_allowed():
                if self._local:
                    self._fetcher.add_whole(self._local, self._sources)
                save = _core.Save.begin(location, self._input, self._sources, options, group)
                with aborting(save):
                    for step in map(save.step, range(save.steps)):
                        save.capture(self._sources, step, self._fetch(step))
        finally:
            # Even if a traceback keeps this object: a held view stops JAX from donating.
            self._sources.clear()
            vars(self).pop("_fetcher", None)
        return save

    def _fetch(self, step: _core.TransferStep) -> list[leaf_values.HostArray]:
        if not self._shared:
            return []
        self._fetcher.start(step.to_start, self._shared)
        return self._fetcher.take(step.arriving)


def forecast(tree: Any, processes: int) -> tuple[int, bool]:
    """For a save of `tree`, or of the arrays that it stands for: about how many bytes this process
    will write, and whether some must be transferred."""
    try:
        entries = FlatTree(tree, 0).entries
    except LeafTypeError:
        return 0, False  # The save will say what is wrong.
    jax = sys.modules.get("jax")
    of_jax = () if jax is None else (jax.Array, jax.ShapeDtypeStruct)
    size = 0
    for entry in entries:
        if isinstance(entry.value, (np.ndarray, *of_jax)):
            is_own = any(key.parent.kind is _core.ContainerKind.PER_PROCESS for key in entry.path)
            size += entry.value.size * entry.value.dtype.itemsize // (1 if is_own else processes)
    if not any(isinstance(entry.value, of_jax) for entry in entries):
        return size, False
    from shardkeep._jax import device_info

    return (
        size,
        device_info.transfers_are_forced() or device_info.default_device().platform != "cpu",
    )
