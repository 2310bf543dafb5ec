"""Turns what Orbax's handlers want saved into one save of the backend, with Orbax's errors."""

import contextlib
import dataclasses
import threading
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import jax
import numpy as np

from shardkeep._backend import (
    ArgumentError,
    Entry,
    Error,
    ExistsError,
    Files,
    ItemStyle,
    Save,
    SaveItem,
    can_lose,
    json_object,
    key_type,
    monitoring,
    printable,
    shown,
)
from shardkeep.orbax import _futures
from shardkeep.orbax._errors import (
    DestinationExistsError,
    SaveTimeoutError,
    StepAlreadyExistsError,
    unsupported,
)
from shardkeep.orbax._flat import holds_nothing, texts_of, to_flat_dict
from shardkeep.orbax._job import Job, handler_path
from shardkeep.orbax._multihost import writes_shared_files
from shardkeep.orbax._warnings import Once


@dataclasses.dataclass
class Item:
    """What a handler wants saved: a tree, JSON, or files that it writes itself.

    Attributes:
        style: How the core is to store it.
        tree: The leaves, unless there is `json` or `write`.
        save_args: A tree of `SaveArgs` for them.
        check: Is given each leaf, and may refuse it or return another.
        convert: Is then given all the leaves, and may change their values.
        progress: A `SerializationStatusCallback`, for the leaves that are JAX's.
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
    convert: Callable[[list[Entry]], None] | None = None
    progress: Any = None
    json: str | None = None
    write: Callable[[Any], Any] | None = None
    finalize: Callable[[Any], object] | None = None
    memory_limit: int | None = None
    metadata: Any = None


@dataclasses.dataclass
class Request:
    """One save. The item "" is a checkpoint's only one, which has no folder of its own.

    Attributes:
        timeout: Seconds from the capture after which it fails.
        then: Is called after the commit, on the process that commits.
        events: None for a save inside another, which dashboards must not count.
    """

    describe: Callable[[], Mapping[str, Item]]
    background: bool
    overwrite: bool = False
    metadata: Any = None
    metrics: str = ""
    files: Files = dataclasses.field(default_factory=Files)
    timeout: float | None = None
    then: Callable[[], None] | None = None
    events: monitoring.SaveEvents | None = None
    once: Once = dataclasses.field(default_factory=Once)
    _watched: list[tuple[Any, Any]] = dataclasses.field(default_factory=list, init=False)

    def start(self, path: Any, job: Job, first: Callable[[], None] = lambda: None) -> "StartedSave":
        """Saves outside a manager, after `first`, and in the foreground waits."""
        running = self.start_with(lambda save: save.start(path, job, first), job, "force")
        if not self.background:
            running.wait()
        return running

    def start_with(
        self,
        start: Callable[[Save], None],
        job: Job,
        overwrite_option: str,
        step: int | None = None,
    ) -> "StartedSave":
        """Has `start` start it. `step` is given by a manager."""
        save = Save(
            self._contents,
            background=self.background,
            overwrite=self.overwrite,
            files=self.files,
            metrics=self.metrics,
            overwrite_option=overwrite_option,
            timeout=self.timeout,
            events=self.events,
        )
        with orbax_errors(save, step):
            start(save)
        self.once.warn_of(
            "these differ between the processes, and only process 0's values are saved: %s. To "
            "keep each process's own, wrap them in shardkeep.PerProcess.",
            save.differing,
        )
        watched, then = self._watched, self.then if writes_shared_files(job) else None
        _tell(watched, "on_transfer_end")
        _tell(watched, "on_write_start")

        def after_commit() -> None:
            _tell(watched, "on_write_end")
            if then:
                then()

        return StartedSave(save, after_commit if watched or then else None)

    def _contents(self) -> tuple[dict[str, SaveItem], str]:
        items = dict(sorted(self.describe().items()))
        if not items:
            raise ArgumentError("there is no item to save")
        metadata = _only_metadata([self.metadata, *(item.metadata for item in items.values())])
        self._watched = [
            (item.progress, path)
            for item in items.values()
            if item.progress is not None
            for path, leaf in jax.tree_util.tree_leaves_with_path(item.tree)
            if isinstance(leaf, jax.Array)
        ]
        _tell(self._watched, "on_transfer_start")
        return {name: _save_item(name, item, self.once) for name, item in items.items()}, metadata


def _tell(watched: list[tuple[Any, Any]], event: str) -> None:
    for callback, path in watched:
        getattr(callback, event)(path)


@contextlib.contextmanager
def orbax_errors(save: Save, step: int | None = None) -> Iterator[None]:
    """Raises what Orbax would: a handler's own error, a TimeoutError, or a ValueError for a place
    that is taken. `step` is given while a manager starts its save."""
    try:
        yield
    except ExistsError as error:
        if step is not None:
            raise StepAlreadyExistsError(f"cannot save step {step}: {error}") from None
        if isinstance(error, DestinationExistsError):
            raise
        raise DestinationExistsError(str(error)) from None
    except Error as error:
        if save.handler_error is not None:
            raise save.handler_error from None
        if save.has_timed_out() and not isinstance(error, TimeoutError):
            raise _timeout(f"and was given up ({error})") from None
        raise


def _timeout(outcome: str) -> SaveTimeoutError:
    return SaveTimeoutError(
        f"a save took longer than `timeout_secs`, {outcome}. Check the storage and the handlers, "
        "or raise that option."
    )


class StartedSave:
    """A save that has captured its items, and the callback that is to follow its commit."""

    def __init__(self, save: Save, then: Callable[[], None] | None) -> None:
        self.save = save
        self._callback = then and _futures.in_background(lambda: self._after_commit(then))
        self._threads = threading.local()
        self._cancelled = False

    def done(self) -> bool:
        """Whether `wait` would return at once."""
        return self.save.done() and (self._callback is None or self._callback.done())

    def wait_until_done(self) -> None:
        """Waits, but leaves a failure for `wait` to raise."""
        if not self.save.wait_until_done():
            raise _timeout("and has not ended yet")
        if self._callback is not None:
            self._callback.exception()

    def wait(self) -> None:
        """Returns once the checkpoint is durable, or raises the error that stopped it."""
        self.wait_until_done()
        if self.is_cancelled():
            return
        with orbax_errors(self.save):
            self.save.wait()
        if self._callback is not None:
            self._callback.result()

    def wait_once(self) -> None:
        """Like `wait`, but each thread gets the error only once."""
        self.wait_until_done()
        if not getattr(self._threads, "has_waited", False):
            self._threads.has_waited = True
            self.wait()

    def cancel(self) -> None:
        """Gives the save up, unless its data is written by now. It has ended on return."""
        self._cancelled |= not self.save.failed()
        self.save.cancel()
        self.wait_until_done()

    def is_cancelled(self) -> bool:
        """Whether `cancel` has stopped it, which is no error."""
        return self._cancelled and self.save.failed()

    def _after_commit(self, then: Callable[[], None]) -> None:
        if self.save.wait_until_done() and not self.save.failed():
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


def _save_item(name: str, item: Item, once: Once) -> SaveItem:
    if write := item.write:
        finalize = item.finalize
        return SaveItem(
            item.style,
            write=lambda url: [each.result for each in jax.tree.leaves(write(handler_path(url)))],
            finalize=(lambda url: finalize(handler_path(url))) if finalize else None,
        )

    def edit(entries: list[Entry]) -> dict[int, int]:
        if item.check:
            for entry in entries:
                entry.value = item.check(entry)
        if item.convert:
            item.convert(entries)
        if item.save_args is None:
            return {}
        return _apply(
            entries, to_flat_dict({name: item.save_args} if name else item.save_args), once
        )

    return SaveItem(item.style, item.tree, edit, item.json, memory_limit=item.memory_limit)


def _apply(entries: list[Entry], save_args: dict[Any, Any], once: Once) -> dict[int, int]:
    """Casts the leaves, and returns the limits on their chunks by their positions."""
    lossy, chunk_bytes = [], {}
    for position, entry in enumerate(entries):
        args, value = save_args.pop(texts_of(entry.path), None), entry.value
        if (size := getattr(args, "chunk_byte_size", None)) is not None:
            if not size > 0:
                raise ArgumentError(f"the chunk_byte_size of {shown(entry.path)} is {size}")
            chunk_bytes[position] = int(size)
        dtype = getattr(args, "dtype", None)
        if dtype is None or holds_nothing(entry) or isinstance(value, str | bytes):
            continue
        array = value if isinstance(value, jax.Array | np.ndarray) else np.asarray(value)[()]
        if not hasattr(array, "astype") or key_type(array.dtype):
            continue
        entry.value = array.astype(dtype, copy=False)
        # One number is judged by its value.
        is_same = isinstance(array, np.generic) and entry.value.item() == array.item()
        if not is_same and can_lose(array.dtype, entry.value.dtype):
            lossy.append(f"{shown(entry.path)} ({array.dtype} to {entry.value.dtype})")
    if unused := [name for name, args in save_args.items() if getattr(args, "dtype", None)]:
        raise ArgumentError(
            f"`save_args` has a dtype for {printable('.'.join(unused[0])) or 'the root'}, "
            "which is no leaf of the tree. Give it the same structure as the tree."
        )
    once.warn_of("these are saved in types that may not hold their values: %s", lossy)
    return chunk_bytes
