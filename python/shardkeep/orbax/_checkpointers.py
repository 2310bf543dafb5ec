"""Checkpointers: one save or restore at a path, by one handler."""

import dataclasses
from typing import Any, Self

from shardkeep._backend import Items, NotFoundError, monitoring, read_items
from shardkeep.orbax import _built_in
from shardkeep.orbax._composite import CompositeCheckpointHandler
from shardkeep.orbax._errors import Lacking, refuse_given
from shardkeep.orbax._handlers import (
    PyTreeCheckpointHandler,
    StandardCheckpointHandler,
    StandardRestore,
    StandardSave,
)
from shardkeep.orbax._job import Job
from shardkeep.orbax._metadata import StepMetadata, step_metadata
from shardkeep.orbax._options import (
    AsyncOptions,
    FileOptions,
    MultiprocessingOptions,
    files_of,
    needs_commit_file,
)
from shardkeep.orbax._paths import check_finished
from shardkeep.orbax._registry import is_args
from shardkeep.orbax._saving import Request, StartedSave
from shardkeep.orbax._warnings import Once


class Checkpointer:
    """Saves and restores with `handler`. A save is durable when `save` returns.

    >>> import numpy as np, shardkeep.orbax as ocp, tempfile
    >>> path = tempfile.mkdtemp() + "/ckpt"
    >>> checkpointer = ocp.Checkpointer(ocp.PyTreeCheckpointHandler())
    >>> checkpointer.save(path, {"w": np.ones(2)})
    >>> checkpointer.restore(path)
    {'w': array([1., 1.])}
    """

    def __init__(
        self,
        handler: Any,
        *,
        multiprocessing_options: MultiprocessingOptions | None = None,
        file_options: FileOptions | None = None,
        atomicity_options: Any = None,
        checkpoint_metadata_store: Any = None,
        temporary_path_class: Any = None,
    ) -> None:
        refuse_given(
            "a checkpointer",
            "Leave it out: shardkeep writes a checkpoint's metadata as part of its commit.",
            checkpoint_metadata_store=checkpoint_metadata_store,
        )
        self._files = files_of(file_options, atomicity_options, temporary_path_class)
        self._needs_marker = needs_commit_file(atomicity_options, temporary_path_class)
        self._once = Once()
        self._handler = _built_in.adopted(handler)  # Flax reads it by this name.
        self._job = Job.of(multiprocessing_options)

    @property
    def handler(self) -> Any:
        """The handler that it was given."""
        return self._handler

    def save(
        self,
        directory: Any,
        *args: Any,
        force: bool = False,
        custom_metadata: dict[str, Any] | None = None,
        save_context: Any = None,
        **kwargs: Any,
    ) -> None:
        """Saves `args=`, or the item and the handler's options. `force` replaces a checkpoint."""
        request = self._request(directory, args, kwargs, force, custom_metadata, background=False)
        request.start(directory, self._job)

    def restore(self, directory: Any, *args: Any, **kwargs: Any) -> Any:
        """Restores by `args=`, or by the target and the handler's options."""
        given = _built_in.as_args(self._handler, args, kwargs, for_save=False)
        events = monitoring.RestoreEvents(directory, alone=self._job.alone)

        def read(items: Items) -> Any:
            check_finished(items, needs_marker=self._needs_marker)
            return _built_in.restore_with(self._handler, items, "", given)

        restored = read_items(directory, read)
        events.restored(restored)
        return restored

    def metadata(self, directory: Any) -> StepMetadata:
        """Describes a checkpoint. The result has `item_metadata`, and can be indexed like it."""
        return read_items(directory, self._describe)

    def close(self) -> None:
        """Closes the handler."""
        _built_in.close(self._handler)

    structure = Lacking()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def _describe(self, items: Items) -> StepMetadata:
        is_for_one = isinstance(self._handler, _built_in.BuiltInHandler) and not isinstance(
            self._handler, CompositeCheckpointHandler
        )
        # As in Orbax, a folder that holds no such item, as a step does not, has no item_metadata.
        if is_for_one and any(items.handlers.values()) and "" not in items.handlers:
            return step_metadata(items)
        try:
            described = _built_in.metadata_with(self._handler, items, "")
        except NotFoundError:
            if "" in items.handlers:
                raise
            described = None
        return described if isinstance(described, StepMetadata) else step_metadata(items, described)

    def _request(
        self, path: Any, args: Any, kwargs: Any, force: bool, metadata: Any, *, background: bool
    ) -> Request:
        def describe() -> Any:
            given = _built_in.as_args(self._handler, args, kwargs, for_save=True)
            return _built_in.items_of(self._handler, given, asynchronous=background)

        return Request(
            describe,
            background,
            bool(force),
            metadata,
            files=dataclasses.replace(self._files, among_others=bool(force)),
            events=monitoring.SaveEvents(path, background=background, alone=self._job.alone),
            once=self._once,
        )


class AsyncCheckpointer(Checkpointer):
    """A checkpointer whose `save` returns once the item is captured."""

    def __init__(
        self,
        handler: Any,
        timeout_secs: float | None = None,
        *,
        async_options: AsyncOptions | None = None,
        multiprocessing_options: MultiprocessingOptions | None = None,
        file_options: FileOptions | None = None,
        atomicity_options: Any = None,
        checkpoint_metadata_store: Any = None,
        temporary_path_class: Any = None,
    ) -> None:
        super().__init__(
            handler,
            file_options=file_options,
            atomicity_options=atomicity_options,
            checkpoint_metadata_store=checkpoint_metadata_store,
            temporary_path_class=temporary_path_class,
        )
        waits = async_options or AsyncOptions()
        if timeout_secs is not None:
            waits = dataclasses.replace(waits, timeout_secs=timeout_secs)
        self._waits = waits
        self._job = Job.of(multiprocessing_options, waits)
        self._running: StartedSave | None = None

    def save(
        self,
        directory: Any,
        *args: Any,
        force: bool = False,
        custom_metadata: dict[str, Any] | None = None,
        save_context: Any = None,
        **kwargs: Any,
    ) -> None:
        """Waits for the save before, and starts this one."""
        request = self._request(directory, args, kwargs, force, custom_metadata, background=True)
        request.timeout = self._waits.timeout_secs
        request.then = self._waits.post_finalization_callback
        self._running = request.start(directory, self._job, first=self.wait_until_finished)

    def wait_until_finished(self) -> None:
        """Returns once the last save is durable, or raises its error, once in each thread."""
        if running := self._running:
            running.wait_once()

    def cancel(self) -> None:
        """Gives the last save up, unless it commits first."""
        if running := self._running:
            running.cancel()

    def check_for_errors(self) -> None:
        """Raises the error of a save that has already failed."""
        if (running := self._running) and running.done() and not running.save.is_inherited():
            self.wait_until_finished()

    def close(self) -> None:
        """Waits for the last save, and closes the handler."""
        if (running := self._running) and not running.save.is_inherited():
            self.wait_until_finished()
        super().close()


class PyTreeCheckpointer(Checkpointer):
    """Saves any pytree, and waits until it is durable."""

    def __init__(
        self,
        primary_host: int | None = 0,
        use_ocdbt: bool | None = None,
        use_zarr3: bool | None = None,
        use_compression: bool | None = None,
    ) -> None:
        handler = PyTreeCheckpointHandler(
            use_ocdbt=use_ocdbt, use_zarr3=use_zarr3, use_compression=use_compression
        )
        super().__init__(handler, multiprocessing_options=MultiprocessingOptions(primary_host))


class StandardCheckpointer(AsyncCheckpointer):
    """Saves a tree of arrays and numbers in the background, and restores it like a target."""

    def __init__(
        self,
        *,
        async_options: AsyncOptions | None = None,
        multiprocessing_options: MultiprocessingOptions | None = None,
        file_options: FileOptions | None = None,
        atomicity_options: Any = None,
        checkpoint_metadata_store: Any = None,
        temporary_path_class: Any = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(
            StandardCheckpointHandler(**kwargs),
            async_options=async_options,
            multiprocessing_options=multiprocessing_options,
            file_options=file_options,
            atomicity_options=atomicity_options,
            checkpoint_metadata_store=checkpoint_metadata_store,
            temporary_path_class=temporary_path_class,
        )

    def save(  # type: ignore[override]
        self,
        directory: Any,
        state: Any = None,
        *,
        save_args: Any = None,
        force: bool = False,
        custom_metadata: dict[str, Any] | None = None,
        args: Any = None,
    ) -> None:
        """Starts to save `state`. `force` replaces a checkpoint."""
        if args is not None or is_args(state):
            _built_in.warn_of_unused({"save_args": save_args})
        args = args or (state if is_args(state) else StandardSave(state, save_args))
        super().save(directory, args=args, force=force, custom_metadata=custom_metadata)

    def restore(
        self, directory: Any, target: Any = None, *, strict: bool = True, args: Any = None
    ) -> Any:
        """Restores like `target`. With `strict=False`, arrays are padded with zeros or cut."""
        if not strict and (args is not None or is_args(target)):
            _built_in.warn_of_unused({"strict": strict})
        args = args or (target if is_args(target) else StandardRestore(target, strict))
        return super().restore(directory, args=args)
