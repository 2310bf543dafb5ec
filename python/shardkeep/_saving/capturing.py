"""Starts a save. `save`, `Manager` and `shardkeep.orbax` all do that through `start_save`.

To capture a tree is to hand the core all its elements, after which the program may change it.

1. The caller adds its trees to a `Capture`, which describes each leaf to the core. A leaf that
   cannot be saved is refused here, before anything is written.
2. The core begins the save: the processes compare their trees, and process 0 claims the folder.
3. The core asks for the shards of JAX's arrays a few at a time. Those for one round are fetched
   while it copies those of the round before.
4. The caller gets the core's `Save`, and finishes it now or detaches it into the background.
"""

import contextlib
import dataclasses
import sys
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np

from shardkeep import _core
from shardkeep._errors import LeafTypeError
from shardkeep._forks import cached_property
from shardkeep._jax import private_api
from shardkeep._jax.distributed import aborting
from shardkeep._saving.left_out import LeftOut
from shardkeep._trees import leaf_values
from shardkeep._trees.collector import collector_paused
from shardkeep._trees.flatten import Entry, FlatTree, is_ref

if TYPE_CHECKING:
    import jax

    from shardkeep._jax.fetching import Fetcher


@dataclasses.dataclass(frozen=True)
class SaveRequest:
    """All that a save needs apart from its leaves.

    Attributes:
        destination: The checkpoint's folder.
        options: How to write it.
        metadata: JSON text, or "" for none.
        metrics: Likewise.
        has_items: Whether each top key of the leaves names an item, with a folder of its own.
        base: For an incremental save, the step whose unchanged files it shares.
        mirror: For a step of the local tier, what writes it there.
        orbax_styles: For `shardkeep.orbax`, how each item is stored.
        orbax_options: With those, how to treat the folder and the chunks.
    """

    destination: _core.Location
    options: _core.SaveOptions
    metadata: str
    metrics: str = ""
    has_items: bool = False
    base: _core.BaseStep | None = None
    mirror: _core.SaveMirror | None = None
    orbax_styles: dict[str, _core.ItemStyle] | None = None
    orbax_options: _core.OrbaxSaveOptions | None = None


def start_save(group: _core.Group, describe: Callable[["Capture"], SaveRequest]) -> _core.Save:
    """Collective: begins a save and captures every element. The caller finishes or detaches it.

    `describe` adds the leaves, and says where they go. It is a callback so that an error in it,
    such as a bad argument on one process, reaches the others, who would otherwise wait in vain.

    Every transfer has ended on return, so the arrays may then be changed or donated.
    """
    with aborting(group), collector_paused():
        capture = Capture(group)
        return capture._run(describe(capture), group)


class Capture:
    """The leaves of one save. Adding them names any that cannot be saved, and writes nothing."""

    def __init__(self, group: _core.Group) -> None:
        self._rank, self.processes = group.rank, group.size
        self._input = _core.SaveInput()
        self._sources = _core.Sources()
        # JAX's arrays by their leaves: those that the processes share, and those that each has.
        self._shared: dict[int, jax.Array] = {}
        self._local: dict[int, jax.Array] = {}
        self._left_out = LeftOut()
        # An array's id is the number that ties its leaves, so none may be freed and its id reused.
        self._arrays: list[Any] = []

    @cached_property
    def _fetcher(self) -> "Fetcher":
        from shardkeep._jax.fetching import Fetcher

        return Fetcher()

    def add_tree(self, tree: Any, edit: Callable[[list[Entry]], None] | None = None) -> None:
        """Adds every leaf of a tree. `edit` sees them all first, and may change their values."""
        on_entry = None if edit else self._add
        flat = FlatTree(
            tree,
            self._rank,
            sort_keys=self.processes > 1,
            on_entry=on_entry,
            on_static=self._left_out.add_node,
        )
        if edit:
            edit(flat.entries)
            for entry in flat.entries:
                self._add(entry)

    def add_json(self, item: str | None, text: str) -> None:
        """Adds an item that is one JSON file. None is the only item of a checkpoint."""
        (entry,) = FlatTree(None if item is None else {item: None}, self._rank).entries
        self._add_on_host(_core.Leaf.of_text(entry.path, _core.LeafKind.JSON, text))

    def _add(self, entry: Entry) -> None:
        value = private_api.array_in(entry.value) if is_ref(entry.value) else entry.value
        if not leaf_values.is_jax_array(value):
            leaf, elements = leaf_values.describe(entry)
            if isinstance(value, np.ndarray):
                self._tie(leaf, value, is_local=True)
            elif leaf.kind is _core.LeafKind.STATIC:
                self._left_out.add_leaf(entry)
            self._add_on_host(leaf, elements)
            return
        leaf, data, is_local = self._fetcher.describe(entry.path, value, self.processes)
        self._tie(leaf, value, is_local=is_local)
        if is_local:
            self._local[self._input.add(leaf, None)] = data
        else:
            placement = self._fetcher.placement(data, alone=self.processes == 1)
            self._shared[self._input.add(leaf, placement)] = data

    def _tie(self, leaf: _core.Leaf, array: Any, *, is_local: bool) -> None:
        # The processes must agree, but a value that each has by itself may be one object in some.
        if self.processes == 1 or not is_local:
            leaf.tie = id(array)
        self._arrays.append(array)

    def _add_on_host(self, leaf: _core.Leaf, elements: leaf_values.HostArray | None = None) -> None:
        """Adds a leaf that every process has in full."""
        index = self._input.add(leaf, None)
        if elements is not None:
            self._sources.add(index, (0,) * elements.ndim, elements)

    def _run(self, request: SaveRequest, group: _core.Group) -> _core.Save:
        follows_orbax = request.orbax_styles is not None
        self._left_out.check(has_arrays=bool(self._arrays), follows_orbax=follows_orbax)
        self._arrays.clear()
        self._input.complete(
            request.metadata, request.metrics, request.has_items, request.base, request.mirror
        )
        if request.orbax_styles is not None and request.orbax_options is not None:
            self._input.follow_orbax(request.orbax_styles, request.orbax_options)
        if self._shared and request.options.memory_limit is not None:
            self._fetcher.leave_nothing_cached()
        try:
            with leaf_values.transfers_allowed():
                if self._local:
                    self._fetcher.add_whole(self._local, self._sources)
                save = _core.Save.begin(
                    request.destination, self._input, self._sources, request.options, group
                )
                with aborting(save):
                    for step in map(save.step, range(save.steps)):
                        save.capture(self._sources, step, self._fetch(step))
        finally:
            # JAX cannot donate a buffer while a NumPy view of it lives. A traceback may keep this
            # object for long, so it lets go of its views now.
            self._sources.clear()
            vars(self).pop("_fetcher", None)
        return save

    def _fetch(self, step: _core.TransferStep) -> list[leaf_values.HostArray]:
        if not self._shared:
            return []
        self._fetcher.start(step.to_start, self._shared)
        return self._fetcher.take(step.arriving)


def wait_for_devices(tree: Any) -> None:
    """A loop runs ahead of its devices, and the time that they still need is no pause of a save."""
    if (jax := sys.modules.get("jax")) is not None:
        with contextlib.suppress(Exception):  # The save will say what is wrong, if anything is.
            jax.block_until_ready(tree)


def estimate_save(tree: Any, processes: int) -> tuple[int, bool]:
    """About how many bytes this process would write to save `tree`, and whether some of them would
    have to be transferred from devices. The tree may be a target, with no elements yet."""
    try:
        entries = FlatTree(tree, 0).entries
    except LeafTypeError:
        return 0, False  # The save will say what is wrong.
    jax = sys.modules.get("jax")
    of_jax = () if jax is None else (jax.Array, jax.ShapeDtypeStruct)
    array_types: Any = (np.ndarray, *of_jax)
    size = 0
    for entry in entries:
        if isinstance(entry.value, array_types) and entry.same_as is None:
            is_own = any(key.parent.kind is _core.ContainerKind.PER_PROCESS for key in entry.path)
            size += entry.value.size * entry.value.dtype.itemsize // (1 if is_own else processes)
    if not any(isinstance(entry.value, of_jax) for entry in entries):
        return size, False
    from shardkeep._jax import device_info

    return (
        size,
        device_info.transfers_are_forced() or device_info.default_device().platform != "cpu",
    )
