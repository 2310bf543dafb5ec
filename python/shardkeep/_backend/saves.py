"""Stores several items as one checkpoint, with the files that custom handlers write themselves."""

import dataclasses
import functools
from collections.abc import Callable, Iterable, Mapping
from typing import Any, TypeAlias

from shardkeep import _core
from shardkeep._arguments.checks import save_options
from shardkeep._backend.processes import Processes
from shardkeep._jax.distributed import aborting
from shardkeep._saving.capturing import Capture, SaveRequest, start_save
from shardkeep._saving.exiting import delay_exit_for
from shardkeep._storage.locations import PathArg, locate
from shardkeep._trees.flatten import Entry

Call: TypeAlias = Callable[[], object]


@dataclasses.dataclass
class SaveItem:
    """One item of a checkpoint: a tree, JSON, or files that a custom handler writes.

    Attributes:
        style: How the core is to store it.
        tree: The leaves, unless there is `json` or `write`.
        edit: Is given all the leaves before they are saved, and may change their values.
        json: The text of a JSON item.
        write: Is given the URL of the item's folder, and returns calls that wait for its writing.
        finalize: Is given that URL on process 0, once every process has written.
        memory_limit: In bytes. The least of the items' limits holds for the save.
    """

    style: _core.ItemStyle
    tree: Any = None
    edit: Callable[[list[Entry]], None] | None = None
    json: str | None = None
    write: Callable[[str], Iterable[Call]] | None = None
    finalize: Callable[[str], object] | None = None
    memory_limit: int | None = None


class Save:
    """One save. `start` it, or give it to a `RunWriter`, and then `wait` for it."""

    def __init__(
        self,
        describe: Callable[[], tuple[Mapping[str, SaveItem], str]],
        *,
        background: bool,
        overwrite: bool,
        among_others: bool,
        metrics: str,
        overwrite_option: str,
    ) -> None:
        """Does nothing yet.

        Args:
            describe: Gives the items in order, and the JSON text of the metadata. The item "" is a
                checkpoint's only one, which has no folder of its own. An error in this call
                reaches the other processes.
            background: Capture the items, and write them afterwards.
            overwrite: Replace a checkpoint that is there.
            among_others: The folder may hold other files.
            metrics: JSON text, or "" for none.
            overwrite_option: What the program calls `overwrite`, for the advice in a refusal. With
                "", it chooses neither the place nor whether to overwrite, and gets no advice.
        """
        self._describe: Any = describe
        self._background, self._overwrite, self._among_others = background, overwrite, among_others
        self._metrics, self._overwrite_option = metrics, overwrite_option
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
        else:
            captured.finish()

    def done(self) -> bool:
        """Whether `wait` would return at once."""
        return self._pending is None or self._pending.done()

    def failed(self) -> bool:
        """Whether it has ended in the background without a commit."""
        return self._pending is not None and self._pending.failed()

    def is_inherited(self) -> bool:
        """Whether it is a background save of the process from which this one was forked."""
        return self._pending is not None and self._pending.inherited()

    def wait_until_done(self) -> None:
        """Waits, but leaves a failure for `wait` to raise."""
        if self._pending is not None:
            self._pending.wait_until_done()

    def wait(self) -> None:
        """Returns once the checkpoint is durable, or raises the error that stopped it."""
        if self._pending is not None:
            self._pending.wait()

    def _follow(self, pending: _core.PendingSave) -> None:
        self._pending = pending
        delay_exit_for(pending)

    def _capture(
        self, destination: _core.Location, group: _core.Group, *, shared: bool
    ) -> _core.Save:
        items: dict[str, SaveItem] = {}

        def describe(capture: Capture) -> SaveRequest:
            described, metadata = self._describe()
            items.update(described)
            for name, item in items.items():
                if item.json is not None:
                    capture.add_json(name or None, item.json)
                elif item.write is None:
                    capture.add_tree({name: item.tree} if name else item.tree, item.edit)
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
                orbax_styles={name: item.style for name, item in items.items()},
                among_others=self._among_others,
            )

        captured = start_save(group, describe)
        self._describe = None  # It holds the trees, which the program will want to free.
        with aborting(captured):
            self._writers.start(captured, items)
        return captured


class _CustomWriters:
    """The handlers that write files themselves. The core waits for them before it commits."""

    def __init__(self) -> None:
        self.error: BaseException | None = None
        self._waits: list[Call] = []
        self._finalizers: list[Call] = []

    def start(self, save: _core.Save, items: Mapping[str, SaveItem]) -> None:
        for name, item in items.items():
            if item.write is None:
                continue
            url = save.folder_of(name).url
            self._waits += item.write(url)
            if item.finalize:
                self._finalizers.append(functools.partial(item.finalize, url))
            save.set_custom_writers(
                lambda: self._call_all(self._waits), lambda: self._call_all(self._finalizers)
            )

    def _call_all(self, calls: list[Call]) -> str:
        """Returns what went wrong, or "".

        It goes on after an error, so that no writer is still at work when its folder is removed.
        """
        for call in calls:
            try:
                call()
            except BaseException as error:
                self.error = self.error or error
        if self.error is None:
            return ""
        return _core.printable(f"a handler raised {type(self.error).__name__}: {self.error}")
