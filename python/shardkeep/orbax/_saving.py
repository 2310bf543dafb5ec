"""Turns what Orbax's handlers want saved into one save of the backend, with Orbax's errors."""

import contextlib
import dataclasses
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import jax
import numpy as np

from shardkeep._backend import (
    ArgumentError,
    Entry,
    Error,
    ExistsError,
    ItemStyle,
    Save,
    SaveItem,
    json_object,
    printable,
)
from shardkeep.orbax import _futures
from shardkeep.orbax._errors import DestinationExistsError, StepAlreadyExistsError, unsupported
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

    style: ItemStyle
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

    def to_save(self, overwrite_option: str) -> Save:
        """The same in the backend's terms. It has not started."""
        return Save(
            self._contents,
            background=self.background,
            overwrite=self.overwrite,
            among_others=self.among_others,
            metrics=self.metrics,
            overwrite_option=overwrite_option,
        )

    def start(
        self,
        path: Any,
        job: Job,
        then: Callable[[], None] | None = None,
        first: Callable[[], None] = lambda: None,
    ) -> "StartedSave":
        """Saves outside a manager, after `first`, and in the foreground waits."""
        save = self.to_save(overwrite_option="force")
        with orbax_errors(save):
            save.start(path, job, first)
        return StartedSave(save, then)

    def _contents(self) -> tuple[dict[str, SaveItem], str]:
        items = dict(sorted(self.describe().items()))
        if not items:
            raise ArgumentError("there is no item to save")
        metadata = _only_metadata([self.metadata, *(item.metadata for item in items.values())])
        return {name: _save_item(name, item) for name, item in items.items()}, metadata


@contextlib.contextmanager
def orbax_errors(save: Save, step: int | None = None) -> Iterator[None]:
    """Raises what Orbax would: a handler's own error, and a ValueError for a taken place.

    `step` is given while a manager starts its save.
    """
    try:
        yield
    except ExistsError as error:
        if step is not None:
            raise StepAlreadyExistsError(f"cannot save step {step}: {error}") from None
        if isinstance(error, DestinationExistsError):
            raise
        raise DestinationExistsError(str(error)) from None
    except Error:
        if save.handler_error is None:
            raise
        raise save.handler_error from None


class StartedSave:
    """A save that has captured its items, and the callback that is to follow its commit."""

    def __init__(self, save: Save, then: Callable[[], None] | None) -> None:
        self.save = save
        self._callback = then and _futures.in_background(lambda: self._after_commit(then))

    def done(self) -> bool:
        """Whether `wait` would return at once."""
        return self.save.done() and (self._callback is None or self._callback.done())

    def wait_until_done(self) -> None:
        """Waits, but leaves a failure for `wait` to raise."""
        self.save.wait_until_done()
        if self._callback is not None:
            self._callback.exception()

    def wait(self) -> None:
        """Returns once the checkpoint is durable, or raises the error that stopped it."""
        with orbax_errors(self.save):
            self.save.wait()
        if self._callback is not None:
            self._callback.result()

    def _after_commit(self, then: Callable[[], None]) -> None:
        self.save.wait_until_done()
        if not self.save.failed():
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


def _save_item(name: str, item: Item) -> SaveItem:
    if write := item.write:
        finalize = item.finalize
        return SaveItem(
            item.style,
            write=lambda url: [each.result for each in jax.tree.leaves(write(handler_path(url)))],
            finalize=(lambda url: finalize(handler_path(url))) if finalize else None,
        )

    def edit(entries: list[Entry]) -> None:
        if item.check:
            for entry in entries:
                entry.value = item.check(entry)
        if item.save_args is not None:
            _cast(entries, to_flat_dict({name: item.save_args} if name else item.save_args))

    return SaveItem(item.style, item.tree, edit, item.json, memory_limit=item.memory_limit)


def _cast(entries: list[Entry], save_args: dict[Any, Any]) -> None:
    for entry in entries:
        dtype = getattr(save_args.pop(texts_of(entry.path), None), "dtype", None)
        value = entry.value
        if dtype is None or holds_nothing(entry) or isinstance(value, str | bytes):
            continue
        if isinstance(value, np.ndarray):
            entry.value = value.astype(dtype, copy=False)
        elif not isinstance(value, jax.Array):
            entry.value = np.asarray(value).astype(dtype)[()]
        elif not jax.numpy.issubdtype(value.dtype, jax.dtypes.prng_key):
            entry.value = value.astype(dtype)
    if unused := [name for name, args in save_args.items() if getattr(args, "dtype", None)]:
        raise ArgumentError(
            f"`save_args` has a dtype for {printable('.'.join(unused[0])) or 'the root'}, "
            "which is no leaf of the tree. Give it the same structure as the tree."
        )
