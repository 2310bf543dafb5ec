"""Hands the items of one checkpoint to the core as one save, custom handlers' files included."""

import contextlib
import dataclasses
import time
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import jax
import numpy as np

from shardkeep import _core
from shardkeep._arguments.checks import json_object, save_options
from shardkeep._errors import ArgumentError, Error, ExistsError
from shardkeep._jax import distributed
from shardkeep._save import PendingSave
from shardkeep._saving import capturing
from shardkeep._storage.locations import PathArg, locate
from shardkeep._trees import leaf_values
from shardkeep._trees.flatten import Entry, FlatTree
from shardkeep.orbax import _futures
from shardkeep.orbax._errors import DestinationExistsError, unsupported
from shardkeep.orbax._flat import holds_nothing, texts_of, to_flat_dict
from shardkeep.orbax._job import Job, handler_path


@dataclasses.dataclass
class Item:
    """What a handler wants saved: a tree, JSON, or files that it writes itself.

    Attributes:
        style: How the core is to store it.
        tree: The leaves, unless there is `json` or `write`.
        save_args: A tree of `SaveArgs` for them.
        check: Is given each leaf, and may refuse it or return another.
        json: The text of a JSON item.
        write: Is given the item's folder, and returns futures of the rest of its work.
        finalize: Is given that folder on process 0, once every process has written.
        memory_limit: In bytes.
        metadata: For the checkpoint as a whole.
    """

    style: _core.ItemStyle
    tree: Any = None
    save_args: Any = None
    check: Callable[[Entry], Any] | None = None
    json: str | None = None
    write: Callable[[Any], Any] | None = None
    finalize: Callable[[Any], object] | None = None
    memory_limit: int | None = None
    metadata: Any = None


@dataclasses.dataclass
class Request:
    """One save. The item "" is a checkpoint's only one, which has no folder of its own."""

    describe: Callable[[], Mapping[str, Item]]
    background: bool
    overwrite: bool = False
    among_others: bool = False
    metadata: Any = None
    metrics: str = ""

    def __post_init__(self) -> None:
        self._futures: list[_futures.Future] = []
        self._finalizers: list[Callable[[], object]] = []
        self._failure: BaseException | None = None

    def begin(self, location: _core.Location, group: _core.Group, *, shared: bool) -> _core.Save:
        """Captures every item. The caller finishes or detaches the save."""
        with distributed.aborting(group), capturing.collector_paused():
            items = dict(sorted(self.describe().items()))
            if not items:
                raise ArgumentError("there is no item to save")
            capture = capturing.Capture(group)
            for name, item in items.items():
                _add(capture, name, item, group)
            limits = [each.memory_limit for each in items.values() if each.memory_limit]
            options = save_options(
                overwrite=self.overwrite,
                compression=None,
                memory_limit=min(limits, default=None),
                background=self.background,
                shared=shared,
            )
            styles = {name: item.style for name, item in items.items()}
            save = capture.run(
                location,
                options,
                group,
                metadata=_only_metadata([self.metadata, *(x.metadata for x in items.values())]),
                metrics=self.metrics,
                has_items="" not in items,
                adjust=lambda inputs: inputs.follow_orbax(styles, self.among_others),
            )
        # From here on nothing may hold the trees, which the program will want to free.
        self.describe = dict
        with distributed.aborting(save):
            self._start_writers(save, items)
        return save

    def run(self, path: PathArg, job: Job, then: Callable[[], None] | None = None) -> "Running":
        """Saves outside a manager, and in the foreground waits."""
        job.check_may_save()
        location = locate(path)
        shared = job.shares(location)
        with self.explained():
            save = self.begin(location, job.new_group(), shared=shared)
            if self.background:
                return Running(self, save.detach(), then)
            save.finish()
        return Running(self, None, then)

    @contextlib.contextmanager
    def explained(self) -> Iterator[None]:
        """Raises what Orbax would: a handler's own error, and a ValueError for a taken place."""
        try:
            yield
        except DestinationExistsError:
            raise
        except ExistsError as error:
            raise DestinationExistsError(str(error).replace("overwrite=", "force=")) from None
        except Error:
            if self._failure is None:
                raise
            raise self._failure from None

    def _start_writers(self, save: _core.Save, items: Mapping[str, Item]) -> None:
        for name, item in items.items():
            if item.write is None:
                continue
            folder = handler_path(save.folder_of(name).url)
            self._futures += jax.tree.leaves(item.write(folder))
            if finalize := item.finalize:
                self._finalizers.append(lambda f=finalize, at=folder: f(at))  # type: ignore[misc]
            save.set_custom_writers(
                lambda: self._attempt([each.result for each in self._futures]),
                lambda: self._attempt(self._finalizers),
            )

    def _attempt(self, calls: list[Callable[[], object]]) -> str:
        """Makes all the calls, so that no writer is still at work when its folder is removed."""
        for call in calls:
            try:
                call()
            except BaseException as error:
                self._failure = self._failure or error
        failure = self._failure
        if failure is None:
            return ""
        return _core.printable(f"a handler raised {type(failure).__name__}: {failure}")


class Running:
    """A save that has captured its items, and what is to follow its commit."""

    def __init__(
        self, request: Request, pending: _core.PendingSave | None, then: Callable[[], None] | None
    ) -> None:
        self.request = request
        self._core = pending
        self._pending = pending and PendingSave(pending, time.monotonic())
        self._after = then and _futures.in_background(lambda: self._follow(then))

    def done(self) -> bool:
        """Whether `wait` would return at once."""
        return all(each.done() for each in (self._pending, self._after) if each)

    def failed(self) -> bool:
        """Whether the save has ended without a commit."""
        return self._core is not None and self._core.failed()

    def settle(self) -> None:
        """Waits, but leaves a failure for `wait` to raise."""
        if self._core is not None:
            self._core.wait_until_done()
        if self._after is not None:
            self._after.exception()

    def wait(self) -> None:
        """Returns once the checkpoint is durable, or raises the error that stopped it."""
        if self._pending is not None:
            with self.request.explained():
                self._pending.wait()
        if self._after is not None:
            self._after.result()

    def _follow(self, then: Callable[[], None]) -> None:
        if self._core is not None:
            self._core.wait_until_done()
        if not self.failed():
            then()


def _only_metadata(given: list[Any]) -> str:
    """A checkpoint has one `custom_metadata`, which its items share."""
    first, *others = [each for each in given if each] or [None]
    if any(each != first for each in others):
        unsupported(
            "more than one `custom_metadata` in a checkpoint",
            "Give one dict with all of it to `save`, or add a JsonSave item.",
        )
    return json_object(first, "custom_metadata")


def _add(capture: capturing.Capture, name: str, item: Item, group: _core.Group) -> None:
    if item.write is not None:
        return
    tree = {name: item.tree} if name else item.tree
    entries = FlatTree(tree, group.rank, sort_keys=group.size > 1).entries
    if item.json is not None:
        capture.add_leaf(_core.Leaf.of_text(entries[0].path, _core.LeafKind.JSON, item.json))
        return
    if item.check:
        for entry in entries:
            entry.value = item.check(entry)
    if item.save_args is not None:
        _cast(entries, to_flat_dict({name: item.save_args} if name else item.save_args))
    for entry in entries:
        capture.add(entry)


def _cast(entries: list[Entry], save_args: dict[Any, Any]) -> None:
    for entry in entries:
        dtype = getattr(save_args.pop(texts_of(entry.path), None), "dtype", None)
        value = entry.value
        if dtype is None or holds_nothing(entry) or isinstance(value, str | bytes):
            continue
        if isinstance(value, np.ndarray):
            entry.value = value.astype(dtype, copy=False)
        elif not leaf_values.is_jax_array(value):
            entry.value = np.asarray(value).astype(dtype)[()]
        elif not jax.numpy.issubdtype(value.dtype, jax.dtypes.prng_key):
            entry.value = value.astype(dtype)
    if unused := [name for name, args in save_args.items() if getattr(args, "dtype", None)]:
        raise ArgumentError(
            f"`save_args` has a dtype for {_core.printable('.'.join(unused[0])) or 'the root'}, "
            "which is no leaf of the tree. Give it the same structure as the tree."
        )
