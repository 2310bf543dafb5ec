"""`CheckpointManager`: turns each form of its calls into items by name, for a `Run`."""

import dataclasses
import functools
import logging
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Self, SupportsIndex

from shardkeep._backend import (
    DEFAULT_ITEM,
    ArgumentError,
    Items,
    Location,
    NotFoundError,
    newest_step,
    printable,
    read_items,
    read_newest,
    step_number,
    to_json,
    url_of,
)
from shardkeep.orbax import _built_in, _registry
from shardkeep.orbax._composite import Composite, CompositeCheckpointHandler, is_composite
from shardkeep.orbax._job import as_path, below
from shardkeep.orbax._metadata import RootMetadata, StepMetadata
from shardkeep.orbax._options import AsyncOptions, CheckpointManagerOptions
from shardkeep.orbax._preservation import ranked
from shardkeep.orbax._run import Run
from shardkeep.orbax._saving import Request
from shardkeep.orbax._steps import StoredStep, step_from_checkpoint_name

_log = logging.getLogger("shardkeep")

DEFAULT_ITEM_NAME = DEFAULT_ITEM
METRIC_ITEM_NAME = "metrics"


class CheckpointManager:
    """Saves the steps of a run in the background, keeps those that matter, and restores them.

    Args:
        directory: The run's folder.
        checkpointers: The older form: a checkpointer, or one for each item.
        options: When to save and what to keep.
        metadata: A dict that JSON can hold, for a run that has none yet.
        item_names: The only items that a step may have.
        item_handlers: The handler of the lone item, or one for each item.
        logger: Is given a record of each save and restore; see `ocp.logging`.
        handler_registry: Handlers by item and class of arguments.

    >>> import numpy as np, shardkeep.orbax as ocp, tempfile
    >>> options = ocp.CheckpointManagerOptions(save_interval_steps=10, max_to_keep=2)
    >>> with ocp.CheckpointManager(tempfile.mkdtemp(), options=options) as manager:
    ...     for step in range(35):
    ...         saving = manager.save(step, args=ocp.args.StandardSave({"w": np.full(2, step)}))
    ...     manager.all_steps(), manager.restore(manager.latest_step())
    ([20, 30], {'w': array([30, 30])})
    """

    def __init__(
        self,
        directory: Any,
        checkpointers: Any = None,
        options: CheckpointManagerOptions | None = None,
        metadata: Mapping[str, Any] | None = None,
        item_names: Sequence[str] | None = None,
        item_handlers: Any = None,
        logger: Any = None,
        handler_registry: Any = None,
    ) -> None:
        self._options = options = options or CheckpointManagerOptions()
        self._background = options.enable_async_checkpointing
        if checkpointers is not None:
            if item_names or item_handlers or handler_registry is not None:
                raise ArgumentError("`checkpointers` is the older form, and takes no handlers")
            item_handlers, waits = _handlers_of(checkpointers)
            self._background = bool(waits)
            if waits and options.async_options is None:
                longest = AsyncOptions(max(waits))
                options = dataclasses.replace(options, async_options=longest)
        self._waits = options.async_options or AsyncOptions()
        is_lone = item_handlers is not None and not isinstance(item_handlers, Mapping)
        if is_lone and item_names:
            raise ArgumentError("with `item_names`, `item_handlers` must be a dict")
        handlers = {DEFAULT_ITEM: item_handlers} if is_lone else dict(item_handlers or {})
        # Whether a step is one unnamed item. None leaves that to each call and each step.
        self._lone = is_lone if item_names or handlers else None
        self._handler = CompositeCheckpointHandler(
            *(item_names or ()), handler_registry=handler_registry, **handlers
        )
        self._run = self._open(directory, options, metadata, logger)

    def _open(
        self, directory: Any, options: CheckpointManagerOptions, metadata: Any, logger: Any
    ) -> Run:
        return Run(directory, options, metadata, logger)

    @property
    def directory(self) -> Any:
        """The run's folder."""
        return as_path(self._run.url)

    @property
    def _checkpoints(self) -> list[Any]:
        """Kauldron reads this by its name, as it does `_options`."""
        return self._run.steps

    def all_steps(self, read: bool = False) -> list[int]:
        """The steps, with the one that is being saved. `read` lists the folder again first."""
        if read:
            self.reload()
        return [each.step for each in self._run.steps]

    def latest_step(self) -> int | None:
        """The last of `all_steps`, if there is any."""
        steps = self._run.steps
        return steps[-1].step if steps else None

    def best_step(self) -> int | None:
        """By `best_fn`: the newer of equals, and never one with NaN. Without it, the latest."""
        score, mode = self._options.best_fn, self._options.best_mode
        if score is None:
            return self.latest_step()
        _, steps = ranked(self._run.steps, score, reverse=mode == "min")
        return steps[-1].step if steps else None

    def reload(self) -> None:
        """Lists the folder again, to see what others have saved or deleted."""
        self._run.reload()

    def reached_preemption(self, step: SupportsIndex) -> bool:
        """True at one step after a SIGTERM, on all processes, if JAX's preemption service is on."""
        return self._run.is_preempted_at(step_number(step))

    def should_save(self, step: SupportsIndex) -> bool:
        """Whether `save` would save this step without `force`."""
        return self._run.is_due(step_number(step))

    def save(
        self,
        step: SupportsIndex,
        items: Any = None,
        save_kwargs: Any = None,
        metrics: Any = None,
        force: bool = False,
        args: Any = None,
        custom_metadata: dict[str, Any] | None = None,
    ) -> bool:
        """Starts a save if one is due, and returns whether it did. The items are then captured.

        Raises:
            StepAlreadyExistsError: With `force`, the run already has this step.
        """
        if args is None and items is None:
            raise ArgumentError("save needs `args`, such as ocp.args.StandardSave(tree)")
        number = step if type(step) is int else step_number(step)
        if not force and not self._run.is_due(number):
            return False
        given = dict(self._composite(args, items, save_kwargs, None)[0])
        # As in Orbax, only a run that is ranked by them stores its metrics.
        stores = self._options.best_fn is not None and not self._options.prevent_write_metrics
        stored = metrics if stores else None
        # A JSON item of that name is the metrics, in Orbax's layout.
        if len(given) > 1 and type(given.get("metrics")).__name__ in ("JsonSave", "JsonSaveArgs"):
            as_item = given.pop("metrics").item
            if stored is None:
                stored = as_item
            elif as_item is not stored:
                _log.warning("the item 'metrics' is not saved: `metrics=` takes its place")
        request = Request(
            lambda: self._handler._items(Composite(**given)),
            self._background,
            metadata=custom_metadata,
            metrics="" if stored is None else to_json(stored, "the metrics"),
            files=self._run.files,
            timeout=self._waits.timeout_secs if self._background else None,
            then=self._waits.post_finalization_callback,
        )
        self._run.save(number, request, metrics)
        return True

    def restore(
        self,
        step: SupportsIndex | None,
        items: Any = None,
        restore_kwargs: Any = None,
        directory: Any = None,
        args: Any = None,
    ) -> Any:
        """Restores a step; None means the latest. Several items come as a `Composite`."""
        events, folder = self._run.events.restoring(), ""

        def restore_items(stored: Items) -> Any:
            nonlocal folder
            folder = stored.url
            if "" in stored.handlers:
                raise NotFoundError(
                    f"{printable(stored.url)} is a checkpoint with no items, as a checkpointer "
                    "saves them. Restore it with one, or with shardkeep.load."
                )
            given, lone = self._composite(args, items, restore_kwargs, stored)
            restored = self._handler._restore(stored, "", given)
            return restored[DEFAULT_ITEM] if lone else restored

        restored = self._read(step, directory, lambda place: read_items(place, restore_items))
        run, _, name = folder.rpartition("/")
        source = None if directory is None else run
        self._run.events.restored(events, step_from_checkpoint_name(name), restored, source)
        return restored

    def _read(self, step: Any, directory: Any, read: Callable[[Location | str], Any]) -> Any:
        names = self._run.names
        if step is not None and directory is not None:
            return read(below(url_of(directory), names.build_name(_stored_step(step))))
        if step is not None:
            return self._run.read_step(_stored_step(step), read)
        if directory is not None:
            find = functools.partial(newest_step, directory, names.step_prefix)
            return read_newest(find(), find, read)
        if (latest := self.latest_step()) is None:
            raise NotFoundError(f"{self.directory} has no step yet")
        return self._run.read_latest(latest, read)

    def metadata(self, step: SupportsIndex | None = None) -> RootMetadata | StepMetadata:
        """Of a step, or else of the run."""
        if step is None:
            return RootMetadata(custom_metadata=self._run.metadata())
        return self._run.read_step(_stored_step(step), lambda x: read_items(x, self._describe))

    def item_metadata(self, step: SupportsIndex) -> Any:
        """The `item_metadata` of a step's metadata."""
        described: Any = self.metadata(_stored_step(step))
        return described.item_metadata

    def metrics(self, step: SupportsIndex) -> Any:
        """The metrics that the step was saved with, if the manager had a `best_fn`."""
        number = _stored_step(step)
        return StoredStep(number, self._run.where(number)).metrics

    def delete(self, step: SupportsIndex) -> None:
        """Deletes a step. A read-only manager warns instead."""
        if self._options.read_only:
            _log.warning("step %s is not deleted: this manager is read-only", step)
        else:
            self._run.delete(step_number(step))

    def is_saving_in_progress(self) -> bool:
        """Whether `wait_until_finished` would wait."""
        return self._run.is_saving()

    def wait_until_finished(self) -> None:
        """Returns once the last save is durable and old steps are gone, or raises its error."""
        self._run.wait()

    def check_for_errors(self) -> None:
        """Raises the error of a save that has already failed."""
        self._run.check()

    def close(self) -> None:
        """Waits for the last save, and closes the handlers."""
        self._run.close()
        self._handler.close()

    def cancel(self) -> None:
        """Gives up the save that is under way, unless it commits first."""
        self._run.cancel()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def _describe(self, stored: Items) -> StepMetadata:
        described = self._handler._metadata(stored, "")
        if not self._is_lone(stored):
            return described
        return dataclasses.replace(described, item_metadata=described.item_metadata[DEFAULT_ITEM])

    def _is_lone(self, stored: Items | None) -> bool:
        if self._lone is not None:
            return self._lone
        return stored is None or stored.handlers.keys() - {"metrics"} == {DEFAULT_ITEM}

    def _composite(
        self, args: Any, items: Any, kwargs: Any, stored: Items | None
    ) -> tuple[Any, bool]:
        """Either form of a call as arguments by item, and whether it means the lone item."""
        if _registry.is_args(items) or not (args is None or _registry.is_args(args)):
            raise ArgumentError("give a class of ocp.args as `args=`, and nothing else")
        lone = self._is_lone(stored) if args is None else not is_composite(args)
        if self._lone not in (None, lone):
            wanted = "the arguments of one item" if self._lone else "ocp.args.Composite"
            raise ArgumentError(f"this manager takes {wanted}, not {type(args).__qualname__}")
        if args is not None:
            older_name = "save_kwargs" if stored is None else "restore_kwargs"
            _built_in.warn_of_unused({"items": items, older_name: kwargs or None})
            return Composite(**{DEFAULT_ITEM: args}) if lone else args, lone
        if lone:
            items, kwargs = {DEFAULT_ITEM: items}, {DEFAULT_ITEM: kwargs}
        items, kwargs = items or {}, kwargs or {}
        older = {
            name: self._handler._older_args(name, items.get(name), kwargs.get(name), stored)
            for name in (items if stored is None else {**items, **kwargs})
        }
        return Composite(**older), lone


def _stored_step(step: Any) -> int:
    """Orbax only makes a name of it, so programs also pass the text of a flag or of a folder."""
    return int(step) if isinstance(step, str) and step.isdecimal() else step_number(step)


def _handlers_of(checkpointers: Any) -> tuple[Any, list[float]]:
    """The handler or handlers of the older form, and the timeout of each asynchronous one."""
    several = isinstance(checkpointers, Mapping)
    each = list(checkpointers.values()) if several else [checkpointers]
    if not all(hasattr(one, "handler") for one in each):
        raise ArgumentError(
            "the second argument is a checkpointer, or a dict of them. Give the options as "
            "`options=`, and handlers as `item_handlers=`."
        )
    handlers = {k: v.handler for k, v in checkpointers.items()} if several else each[0].handler
    waits = (getattr(x, "_waits", AsyncOptions) for x in each if hasattr(x, "wait_until_finished"))
    return handlers, [one.timeout_secs for one in waits]
