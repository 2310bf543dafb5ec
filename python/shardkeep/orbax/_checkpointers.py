"""Checkpointers: one save or restore at a path, by one handler."""

import dataclasses
from typing import Any, Self

from shardkeep._backend import Items, read_items
from shardkeep.orbax import _built_in
from shardkeep.orbax._errors import Lacking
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
    check_storage_options,
)
from shardkeep.orbax._registry import is_args
from shardkeep.orbax._saving import Request, StartedSave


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
        check_storage_options(
            "a checkpointer",
            file_options,
            atomicity_options,
            checkpoint_metadata_store=checkpoint_metadata_store,
            temporary_path_class=temporary_path_class,
        )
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
        **kwargs: Any,
    ) -> None:
        """Saves `args=`, or the item and the handler's options. `force` replaces a checkpoint."""
        self._request(args, kwargs, force, custom_metadata, False).start(directory, self._job)

    def restore(self, directory: Any, *args: Any, **kwargs: Any) -> Any:
        """Restores by `args=`, or by the target and the handler's options."""
        given = _built_in.as_args(self._handler, args, kwargs, for_save=False)
        return read_items(
            directory, lambda items: _built_in.restore_with(self._handler, items, "", given)
        )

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
        described = _built_in.metadata_with(self._handler, items, "")
        return described if isinstance(described, StepMetadata) else step_metadata(items, described)

    def _request(
        self, args: Any, kwargs: Any, force: bool, metadata: Any, background: bool
    ) -> Request:
        def describe() -> Any:
            given = _built_in.as_args(self._handler, args, kwargs, for_save=True)
            return _built_in.items_of(self._handler, given, asynchronous=background)

        return Request(describe, background, bool(force), bool(force), metadata)


class AsyncCheckpointer(Checkpointer):
    """A checkpointer whose `save` returns once the item is captured."""

    def __init__(
        self,
        handler: Any,
        timeout_secs: float | None = None,
        *,
        async_options: AsyncOptions | None = None,
        multiprocessing_options: MultiprocessingOptions | None = None,
        **options: Any,
    ) -> None:
        super().__init__(handler, **options)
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
        **kwargs: Any,
    ) -> None:
        """Waits for the save before, and starts this one."""
        request = self._request(args, kwargs, force, custom_metadata, True)
        then = self._waits.post_finalization_callback
        self._running = request.start(directory, self._job, then, first=self.wait_until_finished)

    def wait_until_finished(self) -> None:
        """Returns once the last save is durable, or raises its error, once."""
        if running := self._running:
            try:
                running.wait()
            finally:
                if running.done() and self._running is running:
                    self._running = None

    def check_for_errors(self) -> None:
        """Raises the error of a save that has already failed."""
        if (running := self._running) and running.done() and not running.save.is_inherited():
            self.wait_until_finished()

    def close(self) -> None:
        """Waits for the last save, and closes the handler."""
        if (running := self._running) and not running.save.is_inherited():
            self.wait_until_finished()
        super().close()

    cancel = Lacking()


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
