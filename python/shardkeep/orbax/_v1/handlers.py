"""The built-in handlers of the v1 API, and the routing of an item: to the core if its handler is
one of those that the core stands in for, and else to that handler's methods."""

import abc
import asyncio
import dataclasses
import json
from collections.abc import Awaitable
from typing import Any

import jax
import numpy as np

from shardkeep._backend import (
    MAX_CHUNK_BYTES,
    ArgumentError,
    ArrayForm,
    Files,
    Items,
    ItemStyle,
    Leaf,
    NotFoundError,
    collector_paused,
    read_items,
    to_json,
)
from shardkeep.orbax import _futures, _metadata, _protos
from shardkeep.orbax._built_in import folder_to_read
from shardkeep.orbax._errors import refuse_given
from shardkeep.orbax._flat import Texts
from shardkeep.orbax._handlers import (
    JsonCheckpointHandler,
    PyTreeCheckpointHandler,
    StandardCheckpointHandler,
    args_for_target,
    memory_limit,
    tree_style,
)
from shardkeep.orbax._job import as_path, below
from shardkeep.orbax._leaf_args import (
    PLACEHOLDER,
    ArrayRestoreArgs,
    RestoreArgs,
    SaveArgs,
    is_array_like,
)
from shardkeep.orbax._multihost import writes_shared_files
from shardkeep.orbax._registry import typestr_of
from shardkeep.orbax._saving import Item, Request
from shardkeep.orbax._stored_tree import StoredTree
from shardkeep.orbax._type_handlers import ArrayHandler
from shardkeep.orbax._v1 import results
from shardkeep.orbax._v1.context import Context, checked, get_context, job_in
from shardkeep.orbax._v1.registry import global_registry, is_stateful, typestr
from shardkeep.orbax._warnings import Once

STATE = "state"
_ORBAX = "orbax.checkpoint.experimental.v1._src.handlers"
_JSON_FILE = "data.json"
_LEAVES = (jax.Array, np.ndarray, np.generic, int, float, complex, str, bytes)


@dataclasses.dataclass
class PathAwaitingCreation:
    """The folder that a handler is to save into. Here it has always been created already."""

    path: Any

    def __truediv__(self, name: Any) -> "PathAwaitingCreation":
        return PathAwaitingCreation(self.path / name)

    async def await_creation(self) -> Any:
        """The folder."""
        return self.path


class _CoreHandler(abc.ABC):
    """One whose items the core stores. Its public methods are for handlers that wrap it."""

    @abc.abstractmethod
    def _item(self, value: Any) -> Item: ...

    @abc.abstractmethod
    def _load(self, items: Items, name: str, target: Any, once: Once) -> Any: ...

    def _describe(self, items: Items, name: str) -> Any:
        return None

    async def load(self, directory: Any, abstract_checkpointable: Any = None) -> Awaitable[Any]:
        """Reads the item in `directory`."""
        target = abstract_checkpointable
        return _futures.Done(read_items(directory, lambda x: self._load(x, "", target, Once())))

    async def metadata(self, directory: Any) -> Any:
        """Describes the item in `directory`."""
        return read_items(directory, lambda items: self._describe(items, ""))


class PyTreeHandler(_CoreHandler):
    """A tree of arrays, numbers and strings."""

    _typestr = f"{_ORBAX}.pytree_handler.PyTreeHandler"

    def __init__(
        self,
        *,
        context: Context | None = None,
        array_metadata_validator: Any = None,
        leaf_handler_registry: Any = None,
        partial_save_mode: bool = False,
    ) -> None:
        refuse_given(
            "PyTreeHandler",
            "Use a CheckpointableHandler for your own classes, and ocp.partial for parts.",
            leaf_handler_registry=leaf_handler_registry,
            partial_save_mode=partial_save_mode or None,
        )
        self._context = checked(context or get_context())

    async def save(self, directory: Any, checkpointable: Any) -> Awaitable[None]:
        """Captures the tree, and returns the work of committing it in `directory`."""
        files = Files(in_place=True, among_others=True)
        request = Request(lambda: {"": self._item(checkpointable)}, background=True, files=files)
        return asyncio.to_thread(request.start(directory.path, job_in(self._context)).wait)

    def is_handleable(self, checkpointable: Any) -> bool:
        """Whether all its leaves are arrays, numbers or strings."""
        return all(isinstance(leaf, _LEAVES) for leaf in _leaves(checkpointable))

    def is_abstract_handleable(self, abstract_checkpointable: Any) -> bool:
        """Whether all its leaves are such, or stand for such."""
        return all(
            leaf is PLACEHOLDER
            or issubclass(leaf if isinstance(leaf, type) else type(leaf), _LEAVES)
            or is_array_like(leaf)
            for leaf in _leaves(abstract_checkpointable)
        )

    def _item(self, value: Any) -> Item:
        saving, memory = self._context.array.saving, self._context.memory
        layout = saving.use_ocdbt, saving.use_zarr3, saving.use_compression
        return Item(
            tree_style(PyTreeHandler._typestr, *layout, v1=True),
            value,
            _save_args(value, saving),
            progress=memory.serialization_status_callback,
            memory_limit=memory_limit(
                (memory.write_concurrent_bytes, memory.transfer_concurrent_bytes)
            ),
        )

    def _load(self, items: Items, name: str, target: Any, once: Once) -> Any:
        strict = not self._context.array.loading.enable_padding_and_truncation

        def args_for(_: Texts, value: Any, leaf: Leaf) -> Any:
            if not isinstance(value, type):
                return args_for_target(value, leaf, strict=strict)
            if issubclass(value, np.generic) or not is_array_like(value):
                return RestoreArgs(value)
            is_jax = is_array_like(value, "sharding") or value is jax.ShapeDtypeStruct
            return ArrayRestoreArgs() if is_jax else RestoreArgs(np.ndarray)

        with collector_paused():
            partial = self._context.pytree.loading.partial_load
            tree = StoredTree(items, name, once)
            tree.partial_option = "A Context with pytree.loading.partial_load"
            tree.padding_option = "a Context's array.loading.enable_padding_and_truncation"
            return tree.restore(target, args_for, partial=partial)

    def _describe(self, items: Items, name: str) -> Any:
        tree = StoredTree(items, name)
        described = tree.describe(as_path(below(items.url, name)))
        return tree.plain(map(_abstract, tree.leaves, described))


def _leaves(tree: Any) -> list[Any]:
    try:
        return jax.tree.leaves(tree)
    except (TypeError, ValueError):  # JAX cannot sort the keys of every dict that the core takes.
        return []


def _abstract(leaf: Leaf, described: Any) -> Any:
    if isinstance(described, _metadata.ScalarMetadata):
        return np.zeros((), described.dtype).item()
    if not isinstance(described, _metadata.ArrayMetadata):
        return "string" if isinstance(described, _metadata.StringMetadata) else described
    kind, storage = (described.shape, described.dtype), described.storage
    place = {"name": described.name, "directory": described.directory}
    if leaf.form is ArrayForm.JAX:
        return results.ArrayMetadata(*kind, described.sharding, storage, **place)
    return results.NumpyMetadata(*kind, storage, **place)


def _save_args(tree: Any, saving: Any) -> Any:
    """None where the options change nothing, which spares a walk over the tree."""
    usual, scoped = saving.storage_options or SaveArgs(), saving.scoped_storage_options_creator
    limit = usual.chunk_byte_size
    if scoped is None and usual.dtype is None and (limit is None or limit >= MAX_CHUNK_BYTES):
        return None

    def args(path: Any, leaf: Any) -> SaveArgs:
        own = (scoped and scoped(path, leaf)) or usual
        return SaveArgs(
            dtype=usual.dtype if own.dtype is None else own.dtype,
            chunk_byte_size=limit if own.chunk_byte_size is None else own.chunk_byte_size,
        )

    return jax.tree_util.tree_map_with_path(args, tree)


class JsonHandler(_CoreHandler):
    """Whatever JSON can hold. Process 0's value is the one that is saved."""

    _typestr = f"{_ORBAX}.json_handler.JsonHandler"

    def __init__(self, filename: str | None = None) -> None:
        self._filename = filename or _JSON_FILE

    async def save(self, directory: Any, checkpointable: Any) -> Awaitable[None]:
        """Writes just the file, so that several can share a folder."""
        text = to_json(checkpointable, "this item")
        if writes_shared_files(job_in(get_context())):
            directory.path.mkdir(parents=True, exist_ok=True)
            (directory.path / self._filename).write_text(text)
        return _futures.Done()

    def is_handleable(self, checkpointable: Any) -> bool:
        """Whether JSON can hold it."""
        try:
            json.dumps(checkpointable)
        except (TypeError, ValueError, RecursionError):
            return False
        return True

    def is_abstract_handleable(self, abstract_checkpointable: Any) -> bool | None:
        """It takes no target."""
        return None

    def _item(self, value: Any) -> Item:
        style = ItemStyle(typestr(type(self)), self._filename, v1=True)
        return Item(style, json=to_json(value, "this item"))

    def _load(self, items: Items, name: str, target: Any, once: Once) -> Any:
        *others, last = dict.fromkeys([self._filename, _JSON_FILE, "metadata"])
        for file in others:
            try:
                return JsonCheckpointHandler(file)._restore(items, name, None)
            except NotFoundError:
                continue
        return JsonCheckpointHandler(last)._restore(items, name, None)


class ProtoHandler:
    """A protocol buffer. Its target is its class."""

    _typestr = f"{_ORBAX}.proto_handler.ProtoHandler"

    def __init__(self, filename: str = _protos.PROTO_FILE) -> None:
        self._filename = filename

    async def save(self, directory: Any, checkpointable: Any) -> Awaitable[None]:
        """Writes the message."""
        file = directory.path / self._filename
        _protos.write_message(file, checkpointable, job_in(get_context()))
        return _futures.Done()

    async def load(self, directory: Any, abstract_checkpointable: Any = None) -> Awaitable[Any]:
        """Reads the message."""
        file = directory / self._filename
        return _futures.Done(_protos.read_message(file, abstract_checkpointable))

    async def metadata(self, directory: Any) -> None:
        """The file does not tell its class."""

    def is_handleable(self, checkpointable: Any) -> bool:
        """Whether it is a message."""
        return _protos.is_message_class(type(checkpointable))

    def is_abstract_handleable(self, abstract_checkpointable: Any) -> bool:
        """Whether it is the class of one."""
        return _protos.is_message_class(abstract_checkpointable)


class StatefulCheckpointableHandler:
    """An object that saves itself. Its target is the object to load into."""

    _typestr = f"{_ORBAX}.stateful_checkpointable_handler.StatefulCheckpointableHandler"

    async def save(self, directory: Any, checkpointable: Any) -> Any:
        """Has the object save itself."""
        return await checkpointable.save(directory)

    async def load(self, directory: Any, abstract_checkpointable: Any = None) -> Awaitable[Any]:
        """Has the object load itself."""
        if not is_stateful(abstract_checkpointable):
            raise ArgumentError(
                f"the item {directory.name!r} is an object that saved itself. Give the object to "
                "load it into, or name the other items only."
            )
        await (await abstract_checkpointable.load(directory))
        return _futures.Done(abstract_checkpointable)

    async def metadata(self, directory: Any) -> None:
        """Only the object knows."""

    def is_handleable(self, checkpointable: Any) -> bool:
        """Whether it has `save` and `load`."""
        return is_stateful(checkpointable)

    def is_abstract_handleable(self, abstract_checkpointable: Any) -> bool:
        """Likewise."""
        return is_stateful(abstract_checkpointable)


def get_array_handler(context: Context) -> ArrayHandler:
    """MaxText asks for it, to see whether Pathways would move the arrays."""
    return ArrayHandler(callback=checked(context).memory.serialization_status_callback)


def _is_core(handler: Any, method: str) -> bool:
    """Whether it is built in, or a subclass that leaves this method as it is."""
    own = next((kind for kind in (PyTreeHandler, JsonHandler) if isinstance(handler, kind)), None)
    return own is not None and getattr(type(handler), method) is getattr(own, method)


def item_for(handler: Any, value: Any) -> Item:
    """What `handler` wants saved."""
    if _is_core(handler, "save") and _is_core(handler, "load"):
        item: Item = handler._item(value)
        return item

    def write(folder: Any) -> Any:
        return _futures.run_in_two(handler.save(PathAwaitingCreation(folder), value))

    return Item(ItemStyle(typestr(type(handler)), custom=True, v1=True), write=write)


def load_with(handler: Any, items: Items, name: str, target: Any, once: Once) -> Any:
    """Reads one item. Files that a custom handler wrote are checked before it sees them."""
    items.check_files(name)
    if _is_core(handler, "load"):
        return handler._load(items, name, target, once)

    async def load() -> Any:
        return await (await handler.load(folder_to_read(items, name), target))

    return _futures.run(load())


def describe_with(handler: Any, items: Items, name: str) -> Any:
    """Describes one item, if its handler can."""
    if _is_core(handler, "metadata"):
        return handler._describe(items, name)
    try:
        return handler and _futures.run(handler.metadata(folder_to_read(items, name)))
    except NotImplementedError:
        return None


for _kind, _older in (
    (ProtoHandler, [_protos.ProtoCheckpointHandler]),
    (JsonHandler, [JsonCheckpointHandler]),
    (StatefulCheckpointableHandler, []),
    (PyTreeHandler, [PyTreeCheckpointHandler, StandardCheckpointHandler]),
):
    global_registry().add(_kind, secondary_typestrs=[typestr_of(each) for each in _older])
global_registry().add(PyTreeHandler, checkpointable_name=STATE)
