"""The v1 functions that load and describe a checkpoint."""

from collections.abc import Callable, Mapping
from typing import Any, TypeVar

from shardkeep._backend import (
    ArgumentError,
    Items,
    MismatchError,
    NotFoundError,
    folders,
    from_json,
    monitoring,
    printable,
    read_items,
)
from shardkeep.orbax._built_in import present
from shardkeep.orbax._errors import (
    InvalidLayoutError,
    MismatchedItemError,
    MissingItemError,
    NoSuchItemError,
)
from shardkeep.orbax._job import as_path, below
from shardkeep.orbax._paths import check_finished
from shardkeep.orbax._stored_tree import TREE_INDEX
from shardkeep.orbax._v1 import safetensors
from shardkeep.orbax._v1.context import checked, get_context, needs_marker_in
from shardkeep.orbax._v1.handlers import STATE, PyTreeHandler, describe_with, load_with
from shardkeep.orbax._v1.registry import handler_to_load
from shardkeep.orbax._v1.results import AsyncResponse, CheckpointMetadata, also_spelt
from shardkeep.orbax._warnings import Once, once_at

AUTO = "AUTO"
_STEP_METADATA = "_CHECKPOINT_METADATA"
_T = TypeVar("_T")


def _read(path: Any, read: Callable[[Items], _T]) -> _T:
    needs_marker = needs_marker_in(checked(get_context()))

    def read_finished(items: Items) -> _T:
        check_finished(items, needs_marker=needs_marker)
        return read(items)

    try:
        return read_items(path, read_finished)
    except NotFoundError as error:
        if isinstance(error, InvalidLayoutError):
            raise
        raise InvalidLayoutError(str(error)) from None


def _names(items: Items) -> list[str]:
    if "" in items.handlers:
        raise InvalidLayoutError(
            f"{printable(items.url)} is a single tree, with no items. Use `load` or `metadata`."
        )
    if not items.started_ns and any(_is_step(items, name) for name in items.handlers):
        raise InvalidLayoutError(
            f"there is no checkpoint at {printable(items.url)}. If it is a run, name a step."
        )
    return [name for name in present(items) if name != "metrics"]


def _is_step(items: Items, name: str) -> bool:
    return name[-1].isdecimal() and _STEP_METADATA in _files_of(items, name)


def _files_of(items: Items, name: str) -> dict[str, bool]:
    return folders.names_in(below(items.url, name)) or {}


def _is_tree(items: Items, name: str) -> bool:
    handler = items.handlers[name]
    if "PyTree" in handler or handler.endswith("StandardCheckpointHandler"):
        return True
    return "Json" not in handler and TREE_INDEX in _files_of(items, name)


def _tree_name(items: Items, name: str | None) -> str:
    if name != AUTO:
        return _checked(items, name or "")
    if "" in items.handlers:
        return ""
    trees = sorted(x for x in items.handlers if x not in items.absent and _is_tree(items, x))
    if not trees or not any(items.handlers.values()):
        raise InvalidLayoutError(
            f"there is no tree in {printable(items.url)}. For a safetensors model, set the "
            "context's `checkpoint_layout`."
        )
    return next((each for each in (STATE, "pytree", "default") if each in trees), trees[0])


def _checked(items: Items, name: str) -> str:
    if name not in items.handlers:
        has = [each for each in items.handlers if each] or "a single tree"
        raise NoSuchItemError(f"{printable(items.url)} has no item {name!r}. It has {has}.")
    return name


def _handler(items: Items, name: str, target: Any) -> Any:
    """None if there is no telling."""
    registry = get_context().checkpointables.registry
    found = handler_to_load(registry, name, target, items.handlers[name])
    return found or (PyTreeHandler() if _is_tree(items, name) else None)


def _load_item(items: Items, name: str, target: Any, once: Once | None) -> Any:
    if (handler := _handler(items, name, target)) is None:
        raise MissingItemError(
            f"the item {name!r} was saved by {printable(items.handlers[name]) or '?'}, which is "
            "not registered here. Register it, give the object to load into, or name the other "
            "items only."
        )
    try:
        return load_with(handler, items, name, target, once or once_at(items.url))
    except MismatchError as error:
        raise MismatchedItemError(str(error)) from None


def _target(given: Any) -> Any:
    return given.metadata if isinstance(given, CheckpointMetadata) else given


def load_tree(path: Any, target: Any, name: str | None, once: Once | None = None) -> Any:
    """`load`, with no events."""
    if (files := safetensors.files_to_read(path)) is not None:
        return safetensors.load(files, _target(target), once or once_at(files[0]))
    return _read(path, lambda x: _load_item(x, _tree_name(x, name), _target(target), once))


def load_items(path: Any, targets: Any, once: Once | None = None) -> dict[str, Any]:
    """`load_checkpointables`, with no events."""
    safetensors.refuse_items(path)
    targets = _target(targets)
    if targets is not None and not isinstance(targets, Mapping):
        raise ArgumentError("`abstract_checkpointables` must be a dict from names to targets")

    def read(items: Items) -> dict[str, Any]:
        wanted = targets if targets and "" not in items.handlers else dict.fromkeys(_names(items))
        return {k: _load_item(items, _checked(items, k), v, once) for k, v in wanted.items()}

    return _read(path, read)


def _reported(path: Any, load: Callable[[], _T]) -> _T:
    events = monitoring.RestoreEvents(path)
    loaded = load()
    events.restored(loaded)
    return loaded


def load(path: Any, abstract_state: Any = None, *, checkpointable_name: str | None = AUTO) -> Any:
    """Loads one tree: like `abstract_state`, or else in lists and dicts."""
    return _reported(path, lambda: load_tree(path, abstract_state, checkpointable_name))


def load_checkpointables(path: Any, abstract_checkpointables: Any = None) -> dict[str, Any]:
    """Loads the items that are named, each like its value, or else all of them."""
    return _reported(path, lambda: load_items(path, abstract_checkpointables))


def load_async(
    path: Any, abstract_state: Any = None, *, checkpointable_name: str | None = AUTO
) -> AsyncResponse[Any]:
    """`load`, in the background."""
    return AsyncResponse(
        lambda: load(path, abstract_state, checkpointable_name=checkpointable_name)
    )


def load_checkpointables_async(
    path: Any, abstract_checkpointables: Any = None
) -> AsyncResponse[dict[str, Any]]:
    """`load_checkpointables`, in the background."""
    return AsyncResponse(lambda: load_checkpointables(path, abstract_checkpointables))


def _described(items: Items, name: str) -> Any:
    return describe_with(_handler(items, name, None), items, name)


def _metadata(items: Items, described: Any) -> CheckpointMetadata[Any]:
    custom = from_json(items.metadata or "{}", "the metadata")
    times = (items.started_ns or None, items.committed_ns or None)
    return CheckpointMetadata(as_path(items.url), described, *times, custom)


def metadata(path: Any, checkpointable_name: str | None = AUTO) -> CheckpointMetadata[Any]:
    """Describes one tree, in a form that can be the target of `load`."""
    if (files := safetensors.files_to_read(path)) is not None:
        return safetensors.metadata(path, files)

    def read(items: Items) -> CheckpointMetadata[Any]:
        return _metadata(items, _described(items, _tree_name(items, checkpointable_name)))

    return _read(path, read)


def checkpointables_metadata(path: Any) -> CheckpointMetadata[Any]:
    """Describes every item."""
    safetensors.refuse_items(path)

    def read(items: Items) -> CheckpointMetadata[Any]:
        return _metadata(items, {name: _described(items, name) for name in _names(items)})

    return _read(path, read)


def is_orbax_checkpoint(path: Any) -> bool:
    """Whether `path` is a whole checkpoint, and not an item of one or a folder of several."""

    def is_whole(items: Items) -> bool:
        if _STEP_METADATA in (folders.names_in(items.url.rpartition("/")[0] or "/") or ()):
            return False
        if items.started_ns or "" in items.handlers:
            return True
        holds_others = any(_STEP_METADATA in _files_of(items, name) for name in items.handlers)
        return any(items.handlers.values()) and not holds_others

    try:
        return _read(path, is_whole)
    except InvalidLayoutError:
        return False


load_pytree = also_spelt(load, abstract_pytree="abstract_state")
load_pytree_async = also_spelt(load_async, abstract_pytree="abstract_state")
pytree_metadata = also_spelt(metadata)
