"""Stores several items as one checkpoint, with the files that custom handlers write themselves."""

import contextlib
import dataclasses
import functools
import math
import threading
import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any, TypeAlias

from shardkeep import _core
from shardkeep._arguments.checks import save_options
from shardkeep._backend.processes import Processes, in_local_step
from shardkeep._errors import PeerError
from shardkeep._jax.distributed import aborting
from shardkeep._jax.monitoring import SaveEvents
from shardkeep._saving.capturing import Capture, SaveRequest, start_save
from shardkeep._saving.exiting import delay_exit_for
from shardkeep._storage.locations import PathArg, locate
from shardkeep._trees.flatten import Entry

Call: TypeAlias = Callable[[], object]

# How long a save that has been told to stop may take to do so, before a wait gives up on it.
_STOPPING_S = 5


@dataclasses.dataclass(frozen=True)
class Files:
    """How a save treats its folder. src/orbax_extras/extensions.h describes each."""

    mode: int | None = None
    in_place: bool = False
    among_others: bool = False

    def for_core(self, chunk_bytes: dict[int, int] | None = None) -> _core.OrbaxSaveOptions:
        """`chunk_bytes` has the largest chunk for some of the leaves, by their indices."""
        return _core.OrbaxSaveOptions(
            self.among_others, self.in_place, self.mode, chunk_bytes or {}
        )


@dataclasses.dataclass
class SaveItem:
    """One item of a checkpoint: a tree, JSON, or files that a custom handler writes.

    Attributes:
        style: How the core is to store it.
        tree: The leaves, unless there is `json` or `write`.
        edit: Is given all the leaves before they are saved, and may change their values. It
            returns the largest size of a chunk for those that have one, by their positions.
        json: The text of a JSON item.
        write: Is given the URL of the item's folder, and returns calls that wait for its writing.
        finalize: Is given that URL on process 0, once every process has written.
        memory_limit: In bytes. The least of the items' limits holds for the save.
    """

    style: _core.ItemStyle
    tree: Any = None
    edit: Callable[[list[Entry]], dict[int, int]] | None = None
    json: str | None = None
    write: Callable[[str], Iterable[Call]] | None = None
    finalize: Callable[[str], object] | None = None
    memory_limit: int | None = None


class Save:
    """One save. `start` it, or give it to a `RunWriter`, and then `wait` for it.

    Attributes:
        differing: Once it is captured, the values on the host that some process has otherwise than
            process 0, whose values are saved.
    """

    def __init__(
        self,
        describe: Callable[[], tuple[Mapping[str, SaveItem], str]],
        *,
        background: bool,
        overwrite: bool,
        files: Files,
        metrics: str,
        overwrite_option: str,
        timeout: float | None,
        events: SaveEvents | None,
    ) -> None:
        """Does nothing yet.

        Args:
            describe: Gives the items in order, and the JSON text of the metadata. The item "" is a
                checkpoint's only one, which has no folder of its own. An error in this call
                reaches the other processes.
            background: Capture the items, and write them afterwards.
            overwrite: Replace a checkpoint that is there.
            files: How to treat the folder.
            metrics: JSON text, or "" for none.
            overwrite_option: What the program calls `overwrite`, for the advice in a refusal. With
                "", it chooses neither the place nor whether to overwrite, and gets no advice.
            timeout: Seconds from the capture after which it is given up.
            events: What to report to.
        """
        self._describe: Any = describe
        self._background, self._overwrite, self._files = background, overwrite, files
        self._metrics, self._overwrite_option = metrics, overwrite_option
        self._timeout = math.inf if timeout is None else timeout
        self._deadline = math.inf
        self._is_late = False
        self._cancellation: _core.Cancellation | None = None
        self._events = events
        self.differing: list[str] = []
        self._writers = _CustomWriters()
        self._pending: _core.PendingSave | None = None

    @property
    def handler_error(self) -> BaseException | None:
        """The first that a custom handler's waits or `finalize` raised, which failed the save."""
        return self._writers.error

    def start(self, path: PathArg, processes: Processes, first: Call) -> None:
        """Collective: saves outside a run. One that is not in the background has then ended.

        It runs `first` before anything else, and an error in that reaches the other processes.
        """
        try:
            first()
            processes.check_may_save()
            destination = locate(path)
        except BaseException:
            # The others are about to begin the group that is taken here.
            with aborting(processes.new_group()):
                raise
        shared = processes.shares(destination)
        captured = self._capture(destination, processes.new_group(), shared=shared)
        if self._background:
            self._follow(captured.detach())
            return
        if self._events:
            self._events.captured()
        stats = captured.finish()
        if self._events:
            self._events.committed(stats)

    def done(self) -> bool:
        """Whether `wait` would return at once."""
        return self._pending is None or self._pending.done()

    def failed(self) -> bool:
        """Whether it has ended in the background without a commit."""
        return self._pending is not None and self._pending.failed()

    def is_inherited(self) -> bool:
        """Whether it is a background save of the process from which this one was forked."""
        return self._pending is not None and self._pending.inherited()

    def has_timed_out(self) -> bool:
        """Whether it was stopped because its time was up."""
        return self._writers.are_late or self._is_late

    def cancel(self) -> None:
        """Has it fail without a word, unless it is too late for that. It does not wait."""
        if self._pending is not None:
            self._pending.expect_failure()
            self._stop()

    def wait_until_done(self) -> bool:
        """Waits, but leaves a failure for `wait` to raise. False if it is overdue and stuck."""
        if self._pending is None:
            return True
        left = max(self._deadline + _STOPPING_S - time.monotonic(), 0)
        is_done = self._pending.wait_until_done(left)
        if self._events:
            self._events.settle()
        return is_done

    def wait(self) -> None:
        """Returns once the checkpoint is durable, or raises the error that stopped it."""
        if self._pending is not None:
            self._pending.wait()

    def _follow(self, pending: _core.PendingSave) -> None:
        self._pending = pending
        if self._events:
            self._events.captured(pending)
        delay_exit_for(functools.partial(self._watch, pending))

    def _watch(self, pending: _core.PendingSave) -> None:
        if not pending.wait_until_done(self._deadline - time.monotonic()):
            self._is_late = True
            self._stop()
        self.wait_until_done()

    def _stop(self) -> None:
        if self._cancellation is not None:
            self._cancellation.set()
        self._writers.give_up()

    def _capture(
        self,
        destination: _core.Location,
        group: _core.Group,
        *,
        shared: bool,
        mirror: _core.SaveMirror | None = None,
        is_only_local: bool = False,
    ) -> _core.Save:
        items: dict[str, SaveItem] = {}

        def describe(capture: Capture) -> SaveRequest:
            described, metadata = self._describe()
            items.update(described)
            chunk_bytes = _add_items(capture, items)
            limits = [item.memory_limit for item in items.values() if item.memory_limit]
            options = save_options(
                overwrite=self._overwrite,
                compression=None,
                memory_limit=min(limits, default=None),
                background=self._background,
                shared=shared,
            )
            options.overwrite_option = self._overwrite_option
            return SaveRequest(
                destination,
                options,
                metadata,
                self._metrics,
                has_items="" not in items,
                mirror=mirror,
                orbax_styles={name: item.style for name, item in items.items()},
                orbax_options=self._files.for_core(chunk_bytes),
            )

        captured = start_save(group, describe)
        self._describe = None  # It holds the trees, which the program will want to free.
        self.differing = captured.differing_values()
        self._cancellation = captured.cancellation()
        with aborting(captured):
            self._writers.prepare(captured, items, is_only_local=is_only_local)
            self._deadline = time.monotonic() + self._timeout
            self._writers.start(self._deadline)
        return captured


def _add_items(capture: Capture, items: Mapping[str, SaveItem]) -> dict[int, int]:
    """Returns the largest size of a chunk for those leaves that have one, by their indices."""
    chunk_bytes: dict[int, int] = {}
    added = 0

    def edit(item: SaveItem, entries: list[Entry]) -> None:
        nonlocal added
        limits = item.edit(entries) if item.edit else {}
        chunk_bytes.update({added + position: size for position, size in limits.items()})
        added += len(entries)

    for name, item in items.items():
        if item.json is not None:
            capture.add_json(name or None, item.json)
            added += 1
        elif item.write is None:
            tree = {name: item.tree} if name else item.tree
            capture.add_tree(tree, functools.partial(edit, item))
    return chunk_bytes


class _CustomWriters:
    """The handlers that write files themselves. The core waits for them before it commits."""

    def __init__(self) -> None:
        self.error: BaseException | None = None
        self._waits: list[Call] = []
        self._finalizers: list[Call] = []
        self._deadline = math.inf
        self.are_late = self._has_thread = self._have_written = False
        self._over = threading.Event()

    def prepare(
        self, save: _core.Save, items: Mapping[str, SaveItem], *, is_only_local: bool
    ) -> None:
        for name, item in items.items():
            if item.write is None:
                continue
            save.set_custom_writers(self._wait, lambda: self._call_all(self._finalizers))
            with self._writing_locally() if is_only_local else contextlib.nullcontext():
                url = save.folder_of(name).url
                self._waits += item.write(url)
                if item.finalize:
                    self._finalizers.append(functools.partial(item.finalize, url))

    @contextlib.contextmanager
    def _writing_locally(self) -> Iterator[None]:
        """A full folder fails the save in the background, where that costs only a warning.

        The later handlers still run, since those of the other processes may wait for them.
        """
        try:
            with in_local_step():
                yield
        except (OSError, PeerError) as error:
            self.error = self.error or error

    def start(self, deadline: float) -> None:
        """A thread waits for the handlers, so that the save can stop waiting for that thread."""
        self._deadline = deadline
        if self._waits:
            with contextlib.suppress(RuntimeError):  # The interpreter is shutting down.
                threading.Thread(target=self._await_all, name="shardkeep", daemon=True).start()
                self._has_thread = True

    def give_up(self) -> None:
        self._over.set()

    def _await_all(self) -> None:
        self._call_all(self._waits)
        self._have_written = True
        self._over.set()

    def _wait(self) -> str:
        if not self._has_thread:
            self._await_all()
        try:
            left = min(max(self._deadline - time.monotonic(), 0), threading.TIMEOUT_MAX)
            self.are_late = not self._over.wait(left)
        except BaseException as error:
            self.error = self.error or error
        return self._failure() or ("" if self._have_written else "a handler is still writing")

    def _call_all(self, calls: list[Call]) -> str:
        """Returns what went wrong, or "".

        It goes on after an error, so that no writer is still at work when its folder is removed.
        """
        for call in calls:
            try:
                call()
            except BaseException as error:
                self.error = self.error or error
        return self._failure()

    def _failure(self) -> str:
        if self.error is None:
            return ""
        return _core.printable(f"a handler raised {type(self.error).__name__}: {self.error}")
