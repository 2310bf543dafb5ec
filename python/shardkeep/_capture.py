"""Describes a tree to the core, and hands over its elements."""

import contextlib
import gc
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING

import numpy as np

from shardkeep import _core, _values
from shardkeep._distributed import aborting
from shardkeep._tree import Entry

if TYPE_CHECKING:
    import jax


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

    def __init__(self, processes: int) -> None:
        self._processes = processes
        self._leaves: list[_core.Leaf] = []
        self._placements: list[_core.Placement | None] = []
        self._on_host = _core.Sources()
        self._to_view: dict[int, jax.Array] = {}
        self._on_devices: dict[int, jax.Array] = {}

    def add(self, entries: list[Entry]) -> None:
        """Adds the entries of a flattened tree."""
        for entry in entries:
            if _values.is_jax_array(entry.value):
                self._add_jax(entry)
            else:
                self.add_leaf(*_values.describe(entry))

    def add_leaf(self, leaf: _core.Leaf, elements: _values.HostArray | None = None) -> None:
        """Adds a leaf that every process has in full."""
        if elements is not None:
            self._on_host.add(len(self._leaves), [(0,) * elements.ndim], [elements])
        self._leaves.append(leaf)
        self._placements.append(None)

    def _add_jax(self, entry: Entry) -> None:
        from shardkeep import _transfer

        saved = _transfer.describe(entry.path, entry.value, self._processes)
        if saved.placement is None:
            self.add_leaf(saved.leaf, np.asarray(saved.data))
            return
        viewable = _transfer.in_host_memory(saved.data.sharding, saved.data.dtype)
        (self._to_view if viewable else self._on_devices)[len(self._leaves)] = saved.data
        self._leaves.append(saved.leaf)
        self._placements.append(saved.placement)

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
        """Begins the save and captures every element. The caller finishes or detaches it."""
        inputs = _core.SaveInput(self._leaves, self._placements, metadata, metrics, has_items, base)
        adjust(inputs)
        try:
            save = _core.Save.begin(location, inputs, self._on_host, options, group)
            with aborting(save):
                self._capture(save)
        finally:
            # Even if a traceback keeps this object: a held view stops JAX from donating.
            self._on_host.clear()
        return save

    def _capture(self, save: _core.Save) -> None:
        if self._to_view or self._on_devices:
            from shardkeep import _transfer

            for leaf, array in self._to_view.items():
                _transfer.add_views(self._on_host, leaf, array)
            if self._on_devices:
                _transfer.capture_by_windows(save, self._on_devices, self._on_host)
                return
        save.capture(self._on_host)
