"""The v1 functions that save and delete a checkpoint."""

import contextlib
from collections.abc import Iterator, Mapping
from typing import Any

from shardkeep._backend import (
    ArgumentError,
    LeafTypeError,
    NotFoundError,
    folders,
    monitoring,
    printable,
    url_of,
)
from shardkeep.orbax._errors import (
    InvalidLayoutError,
    UnhandledItemError,
    refuse_given,
    unsupported,
)
from shardkeep.orbax._saving import Item, Request, StartedSave
from shardkeep.orbax._v1.context import Context, checked, files_in, get_context, job_in
from shardkeep.orbax._v1.handlers import STATE, PyTreeHandler, item_for
from shardkeep.orbax._v1.options import CheckpointLayout
from shardkeep.orbax._v1.registry import handler_to_save
from shardkeep.orbax._v1.results import AsyncResponse, also_spelt
from shardkeep.orbax._warnings import once_at


def request_for(
    checkpointables: Any, *, background: bool, overwrite: bool, custom_metadata: Any
) -> Request:
    """One save of all these items, by the active context."""
    context = checked(get_context())
    if context.checkpoint_layout is CheckpointLayout.SAFETENSORS:
        unsupported("saving in the safetensors layout", "Use `shardkeep convert` on a checkpoint.")
    return Request(
        lambda: _items(context, checkpointables),
        background,
        overwrite=bool(overwrite),
        metadata=custom_metadata,
        files=files_in(context),
        timeout=context.asynchronous.timeout_secs,
        then=context.asynchronous.post_finalization_callback,
    )


def _items(context: Context, checkpointables: Any) -> dict[str, Item]:
    """Runs inside the save, so that an error on one process reaches the others."""
    if not isinstance(checkpointables, Mapping) or not all(
        name and isinstance(name, str) and value is not None
        for name, value in checkpointables.items()
    ):
        raise ArgumentError("`checkpointables` must be a dict from names to what is to be saved")
    if "metrics" in checkpointables:
        raise ArgumentError("the name 'metrics' is kept for a step's metrics. Choose another.")
    return {name: _item(context, name, value) for name, value in checkpointables.items()}


def _item(context: Context, name: str, value: Any) -> Item:
    registry = context.checkpointables.registry
    handler = handler_to_save(registry, name, value)
    if handler is None and all(kind is not PyTreeHandler for kind, _ in registry.get_all_entries()):
        raise UnhandledItemError(f"no handler of the context's registry takes the item {name!r}")
    # The core takes more kinds of leaves than Orbax, and names one that it does not.
    return item_for(handler or PyTreeHandler(), value)


@contextlib.contextmanager
def unhandled_leaves() -> Iterator[None]:
    """Raises what Orbax would for a leaf that nothing can save."""
    try:
        yield
    except UnhandledItemError:
        raise
    except LeafTypeError as error:
        raise UnhandledItemError(
            f"{error} Or register a handler for the item with ocp.handlers.register_handler."
        ) from None


def start(path: Any, checkpointables: Any, **options: Any) -> StartedSave:
    """The options are those of `request_for`."""
    request, job = request_for(checkpointables, **options), job_in(get_context())
    request.events = monitoring.SaveEvents(path, background=request.background, alone=job.alone)
    request.once = once_at(str(path))
    with unhandled_leaves():
        return request.start(path, job)


def save_checkpointables(
    path: Any, checkpointables: Any, *, overwrite: bool = False, custom_metadata: Any = None
) -> None:
    """Saves several named items, each by the handler that takes it."""
    start(
        path,
        checkpointables,
        background=False,
        overwrite=overwrite,
        custom_metadata=custom_metadata,
    )


def save_checkpointables_async(
    path: Any, checkpointables: Any, *, overwrite: bool = False, custom_metadata: Any = None
) -> AsyncResponse[None]:
    """Like `save_checkpointables`, but returns once they are captured."""
    running = start(
        path, checkpointables, background=True, overwrite=overwrite, custom_metadata=custom_metadata
    )
    return AsyncResponse(running.wait)


def save(
    path: Any,
    state: Any,
    *,
    checkpointable_name: str = STATE,
    overwrite: bool = False,
    custom_metadata: Any = None,
) -> None:
    """Saves one tree.

    >>> import numpy as np, tempfile
    >>> from shardkeep.orbax import v1 as ocp
    >>> path = tempfile.mkdtemp() + "/ckpt"
    >>> ocp.save(path, {"w": np.ones(2)})
    >>> ocp.load(path)
    {'w': array([1., 1.])}
    """
    items = {checkpointable_name: state}
    save_checkpointables(path, items, overwrite=overwrite, custom_metadata=custom_metadata)


def save_async(
    path: Any,
    state: Any,
    *,
    checkpointable_name: str = STATE,
    overwrite: bool = False,
    custom_metadata: Any = None,
) -> AsyncResponse[None]:
    """Like `save`, but returns once the tree is captured."""
    return save_checkpointables_async(
        path, {checkpointable_name: state}, overwrite=overwrite, custom_metadata=custom_metadata
    )


def refuse_one_item(checkpointable_name: str | None) -> None:
    """A checkpoint's record describes all its items, and is never rewritten."""
    refuse_given(
        "delete",
        "Delete the whole checkpoint, or save the other items as a new one.",
        checkpointable_name=checkpointable_name,
    )


def delete(path: Any, *, checkpointable_name: str | None = None, missing_ok: bool = False) -> bool:
    """Deletes a checkpoint, and returns whether it was there. It refuses any other folder."""
    refuse_one_item(checkpointable_name)
    context, url = checked(get_context()), url_of(path)
    job, trash = job_in(context), context.deletion.gcs_deletion_options.todelete_full_path

    def look() -> tuple[bool, bool]:
        """Whether something is there, and whether that is a whole checkpoint."""
        names, above = folders.names_in(url), folders.names_in(url.rpartition("/")[0] or "/")
        marks = folders.CHECKPOINT_MARKS
        is_marked = names == {} or not marks.isdisjoint(names or ())
        return not folders.is_absent(url), is_marked and marks.isdisjoint(above or ())

    is_there, is_whole = job.decide("looking at the checkpoint", look)
    if not is_there and not missing_ok:
        raise NotFoundError(f"there is no checkpoint at {printable(url)}")
    if is_there and not is_whole:
        raise InvalidLayoutError(f"{printable(url)} is not the top folder of a checkpoint")
    if is_there:
        job.decide("deleting", lambda: folders.delete(url, folders.trash_for(url, trash)))
    return is_there


def delete_async(
    path: Any, *, checkpointable_name: str | None = None, missing_ok: bool = False
) -> AsyncResponse[bool]:
    """`delete`, which has ended on return."""
    deleted = delete(path, checkpointable_name=checkpointable_name, missing_ok=missing_ok)
    return AsyncResponse(lambda: deleted)


save_pytree = also_spelt(save, pytree="state")
save_pytree_async = also_spelt(save_async, pytree="state")
