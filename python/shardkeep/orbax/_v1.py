"""The functions of Orbax's v1 API. A checkpoint is always a folder of named items there."""

import dataclasses
import datetime as dt
from collections.abc import Awaitable, Callable, Mapping
from concurrent.futures import Future
from typing import Any, Generic, Protocol, TypeVar, runtime_checkable

import jax
import numpy as np

from shardkeep._backend import (
    ArgumentError,
    Items,
    ItemStyle,
    Leaf,
    NotFoundError,
    collector_paused,
    from_json,
    printable,
    read_items,
)
from shardkeep.orbax import _futures
from shardkeep.orbax._built_in import folder_to_read
from shardkeep.orbax._errors import InvalidLayoutError, MissingItemError
from shardkeep.orbax._flat import Texts
from shardkeep.orbax._handlers import JsonCheckpointHandler, args_for_target
from shardkeep.orbax._job import Job, as_path, below
from shardkeep.orbax._leaf_args import ArrayRestoreArgs, RestoreArgs
from shardkeep.orbax._metadata import ScalarMetadata, StringMetadata
from shardkeep.orbax._saving import Item, Request, StartedSave
from shardkeep.orbax._stored_tree import StoredTree

STATE = "state"
_AUTO = "AUTO"
_HANDLERS = "orbax.checkpoint.experimental.v1._src.handlers"
_TREE_HANDLER = f"{_HANDLERS}.pytree_handler.PyTreeHandler"
_STATEFUL_HANDLER = f"{_HANDLERS}.stateful_checkpointable_handler.StatefulCheckpointableHandler"
_T = TypeVar("_T")


@runtime_checkable
class StatefulCheckpointable(Protocol):
    """An object that saves itself and loads in place, as Grain's iterators do."""

    async def save(self, directory: Any) -> Awaitable[None]:
        """Captures the state, and returns the work of writing it."""

    async def load(self, directory: Any) -> Awaitable[None]:
        """Returns the work of reading the state."""


class AsyncResponse(Generic[_T]):
    """Work that goes on in the background."""

    def __init__(self, work: Callable[[], _T]) -> None:
        self._future: Future[_T] = _futures.in_background(work)

    def result(self, timeout: float | None = None) -> _T:
        """Waits for it, or raises its error."""
        return self._future.result(timeout)

    def on_complete(self, callback: Callable[[_T], object]) -> None:
        """Has `callback` called with the result, if the work succeeds."""
        self._future.add_done_callback(lambda done: done.exception() or callback(done.result()))


@dataclasses.dataclass
class CheckpointMetadata:
    """A checkpoint. `metadata` describes its tree, or each of its items."""

    path: Any
    metadata: Any = None
    init_timestamp_nsecs: int | None = None
    commit_timestamp_nsecs: int | None = None
    custom_metadata: Any = None

    @property
    def commit_timestamp(self) -> dt.datetime | None:
        """When it was committed."""
        return _time(self.commit_timestamp_nsecs)

    @property
    def init_timestamp(self) -> dt.datetime | None:
        """When its save began."""
        return _time(self.init_timestamp_nsecs)


def _time(nanoseconds: int | None) -> dt.datetime | None:
    return dt.datetime.fromtimestamp(nanoseconds / 1e9, dt.UTC) if nanoseconds else None


@dataclasses.dataclass
class _Created:
    """A folder that v1's handlers wait for, and that is there already."""

    path: Any

    def __truediv__(self, name: str) -> "_Created":
        return _Created(self.path / name)

    async def await_creation(self) -> Any:
        return self.path


def _is_stateful(value: Any) -> bool:
    return isinstance(value, StatefulCheckpointable) and not isinstance(value, type)


def _item(value: Any) -> Item:
    if not _is_stateful(value):
        return Item(ItemStyle(_TREE_HANDLER, v1=True), value)

    def write(folder: Any) -> Any:
        rest = _futures.run(value.save(_Created(folder)))
        return _futures.in_background(lambda: _futures.run(rest))

    return Item(ItemStyle(_STATEFUL_HANDLER, custom=True, v1=True), write=write)


def request_for(
    checkpointables: Any, *, background: bool, overwrite: bool, custom_metadata: Any
) -> Request:
    """One save of all these items."""
    if not isinstance(checkpointables, Mapping) or not all(
        name and isinstance(name, str) and value is not None
        for name, value in checkpointables.items()
    ):
        raise ArgumentError("`checkpointables` must be a dict from names to what is to be saved")
    if "metrics" in checkpointables:
        raise ArgumentError("the name 'metrics' is kept for a step's metrics. Choose another.")
    return Request(
        lambda: {name: _item(value) for name, value in checkpointables.items()},
        background,
        overwrite=bool(overwrite),
        metadata=custom_metadata,
    )


def _start(path: Any, checkpointables: Any, **options: Any) -> StartedSave:
    return request_for(checkpointables, **options).start(path, Job())


def save_checkpointables(
    path: Any, checkpointables: Any, *, overwrite: bool = False, custom_metadata: Any = None
) -> None:
    """Saves several named trees, or objects that save themselves."""
    _start(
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
    running = _start(
        path, checkpointables, background=True, overwrite=overwrite, custom_metadata=custom_metadata
    )
    return AsyncResponse(running.wait)


def save(path: Any, state: Any, *, checkpointable_name: str = STATE, **options: Any) -> None:
    """Saves one tree. The options are those of `save_checkpointables`.

    >>> import numpy as np, tempfile
    >>> from shardkeep.orbax import v1 as ocp
    >>> path = tempfile.mkdtemp() + "/ckpt"
    >>> ocp.save(path, {"w": np.ones(2)})
    >>> ocp.load(path)
    {'w': array([1., 1.])}
    """
    save_checkpointables(path, {checkpointable_name: state}, **options)


def save_async(
    path: Any, state: Any, *, checkpointable_name: str = STATE, **options: Any
) -> AsyncResponse[None]:
    """Like `save`, but returns once the tree is captured."""
    return save_checkpointables_async(path, {checkpointable_name: state}, **options)


def _read(path: Any, read: Callable[[Items], _T]) -> _T:
    try:
        return read_items(path, read)
    except InvalidLayoutError:
        raise
    except NotFoundError as error:
        raise InvalidLayoutError(str(error)) from None


def _names(items: Items) -> list[str]:
    return [name for name in items.handlers if name != "metrics"]


def _is_json(items: Items, name: str) -> bool:
    return items.handlers[name].endswith(("JsonHandler", "JsonCheckpointHandler"))


def _is_tree(items: Items, name: str) -> bool:
    handler = items.handlers[name]
    return "PyTree" in handler or handler.endswith("StandardCheckpointHandler")


def _tree_name(items: Items, name: str | None) -> str:
    if name != _AUTO:
        return _checked(items, name or "")
    trees = sorted(each for each in _names(items) if _is_tree(items, each))
    if not trees:
        raise InvalidLayoutError(f"there is no tree in {printable(items.url)}")
    return next((each for each in (STATE, "pytree", "default") if each in trees), trees[0])


def _checked(items: Items, name: str) -> str:
    if name not in items.handlers:
        where = printable(items.url)
        raise MissingItemError(f"{where} has no item {name!r}. It has {_names(items)}.")
    return name


def _args_for(name: Texts, value: Any, leaf: Leaf) -> Any:
    if not isinstance(value, type):
        return args_for_target(value, leaf)
    is_jax = value in (jax.Array, jax.ShapeDtypeStruct)
    return ArrayRestoreArgs() if is_jax else RestoreArgs(value)


def _target(given: Any) -> Any:
    return given.metadata if isinstance(given, CheckpointMetadata) else given


def _load_item(items: Items, name: str, target: Any) -> Any:
    items.check_files(name)
    if _is_stateful(target):
        _futures.run(_futures.run(target.load(folder_to_read(items, name))))
        return target
    if _is_json(items, name):
        is_v1 = items.handlers[name].endswith(".JsonHandler")
        return JsonCheckpointHandler("data.json" if is_v1 else None)._restore(items, name, None)
    if not _is_tree(items, name):
        raise ArgumentError(
            f"the item {name!r} was saved by {printable(items.handlers[name])}. Give the "
            "object to load it into, or name the other items only."
        )
    with collector_paused():
        return StoredTree(items, name).restore(target, _args_for)


def load(path: Any, abstract_state: Any = None, *, checkpointable_name: str | None = _AUTO) -> Any:
    """Loads one tree: like `abstract_state`, or else in lists and dicts."""

    def read(items: Items) -> Any:
        return _load_item(items, _tree_name(items, checkpointable_name), _target(abstract_state))

    return _read(path, read)


def load_checkpointables(path: Any, abstract_checkpointables: Any = None) -> dict[str, Any]:
    """Loads the items that are named, each like its value, or else all of them."""

    def read(items: Items) -> dict[str, Any]:
        if "" in items.handlers:
            raise InvalidLayoutError(f"{printable(items.url)} is a single tree. Use `load`.")
        targets = _target(abstract_checkpointables) or dict.fromkeys(_names(items))
        return {name: _load_item(items, _checked(items, name), x) for name, x in targets.items()}

    return _read(path, read)


def load_async(path: Any, abstract_state: Any = None, **options: Any) -> AsyncResponse[Any]:
    """`load`, in the background."""
    return AsyncResponse(lambda: load(path, abstract_state, **options))


def load_checkpointables_async(
    path: Any, abstract_checkpointables: Any = None
) -> AsyncResponse[dict[str, Any]]:
    """`load_checkpointables`, in the background."""
    return AsyncResponse(lambda: load_checkpointables(path, abstract_checkpointables))


def _described(items: Items, name: str) -> Any:
    def abstract(leaf: Any) -> Any:
        if isinstance(leaf, ScalarMetadata):
            return np.zeros((), leaf.dtype).item()
        return "string" if isinstance(leaf, StringMetadata) else leaf

    if not _is_tree(items, name):
        return None
    tree = StoredTree(items, name).metadata(below(items.url, name)).tree
    return jax.tree.map(abstract, tree)


def _metadata(items: Items, described: Any) -> CheckpointMetadata:
    custom = from_json(items.metadata or "{}", "the metadata")
    times = (items.started_ns or None, items.committed_ns or None)
    return CheckpointMetadata(as_path(items.url), described, *times, custom)


def metadata(path: Any, checkpointable_name: str | None = _AUTO) -> CheckpointMetadata:
    """Describes one tree, in a form that can be the target of `load`."""

    def read(items: Items) -> CheckpointMetadata:
        return _metadata(items, _described(items, _tree_name(items, checkpointable_name)))

    return _read(path, read)


def checkpointables_metadata(path: Any) -> CheckpointMetadata:
    """Describes every item."""

    def read(items: Items) -> CheckpointMetadata:
        return _metadata(items, {name: _described(items, name) for name in _names(items)})

    return _read(path, read)


def is_orbax_checkpoint(path: Any) -> bool:
    """Whether there is a checkpoint at `path`."""
    try:
        return _read(path, lambda items: any(items.handlers.values()))
    except InvalidLayoutError:
        return False


def also_spelt(function: Callable[..., _T], **older: str) -> Callable[..., _T]:
    """The function under its older name, which has older names for its arguments too."""

    def call(*args: Any, **kwargs: Any) -> _T:
        return function(*args, **{older.get(name, name): value for name, value in kwargs.items()})

    call.__doc__ = f"The older name of `{function.__name__}`."
    return call


save_pytree = also_spelt(save, pytree="state")
save_pytree_async = also_spelt(save_async, pytree="state")
load_pytree = also_spelt(load, abstract_pytree="abstract_state")
load_pytree_async = also_spelt(load_async, abstract_pytree="abstract_state")
pytree_metadata = also_spelt(metadata)
