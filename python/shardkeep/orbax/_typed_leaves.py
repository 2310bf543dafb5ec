"""Saves and restores the leaves of a tree that have type handlers of the program's own.

A handler that derives from a standard one and keeps its `typestr` only converts values, which are
then saved like any other. Any other handler needs a folder, and its name in Orbax's index of the
tree. Such a tree is a custom item, in Orbax's own format:

1. The handlers write their files into the item's folder, and the core saves the other leaves there.
2. Process 0 puts the handlers' names into that inner checkpoint's index, and removes its record,
   which knows nothing of them.
3. The outer save takes the checksums of all these files, and commits.
"""

import collections
import dataclasses
import functools
import json
from collections.abc import Iterable, Sequence
from typing import Any, NoReturn

import jax

from shardkeep._backend import ArrayForm, Entry, Files, Items, ItemStyle, KeyType, LeafKind
from shardkeep.orbax import _futures
from shardkeep.orbax._built_in import folder_to_read
from shardkeep.orbax._errors import unsupported
from shardkeep.orbax._flat import Texts, flatten, holds_nothing, texts_of, to_flat_dict
from shardkeep.orbax._job import Job
from shardkeep.orbax._leaf_args import PLACEHOLDER, RestoreArgs, SaveArgs
from shardkeep.orbax._metadata import describe
from shardkeep.orbax._saving import Item, Request
from shardkeep.orbax._stored_tree import (
    STANDARD_TYPESTRS,
    TREE_INDEX,
    StoredTree,
    has_data,
    keys_of_entry,
)
from shardkeep.orbax._type_handlers import (
    ParamInfo,
    StandardTypeHandler,
    TypeHandlerRegistry,
    is_standard,
)
from shardkeep.orbax._warnings import Once

_TYPESTRS = {ArrayForm.JAX: "jax.Array", ArrayForm.NUMPY: "np.ndarray"}


class _NoFolder:
    """The `parent_dir` for a handler that only converts values."""

    def __truediv__(self, name: str) -> "_NoFolder":
        return self

    def __fspath__(self) -> NoReturn:
        unsupported(
            "files from a type handler with a standard `typestr`", "Give it one of its own."
        )

    def __getattr__(self, name: str) -> NoReturn:
        self.__fspath__()


def _own_handler(registry: TypeHandlerRegistry, kind: Any) -> Any:
    """The handler for leaves of this class, unless the core does its work."""
    handler = registry.find(kind)
    return None if handler is None or is_standard(kind, handler) else handler


def _only_converts(handler: Any) -> bool:
    return isinstance(handler, StandardTypeHandler) and handler.typestr() in STANDARD_TYPESTRS


def _info(path: Sequence[Any], folder: Any, typestr: str, tree: Any) -> ParamInfo:
    keys = jax.tree_util
    keypath = tuple(
        keys.SequenceKey(int(key.text)) if key.type is KeyType.INDEX else keys.DictKey(key.text)
        for key in path
    )
    name = ".".join(texts_of(path))
    return ParamInfo(
        name=name, parent_dir=folder, keypath=keypath, value_typestr=typestr, _tree=tree
    )


def with_type_handlers(item: Item, typestr: str, registry: TypeHandlerRegistry, job: Job) -> Item:
    """The item of a tree, as it is to be saved with these handlers."""
    item.progress = getattr(registry.find(jax.Array), "callback", None)
    if registry.is_standard:
        return item
    kinds = {type(entry.value) for entry in flatten(item.tree).entries if not holds_nothing(entry)}
    handlers = {kind: found for kind in kinds if (found := _own_handler(registry, kind))}
    save = _TypedSave(item, handlers)
    if all(map(_only_converts, handlers.values())):
        return dataclasses.replace(item, convert=functools.partial(save.convert, _NoFolder()))
    style = ItemStyle(typestr, custom=True)
    write = functools.partial(save.write, job)
    return Item(style, write=write, finalize=save.finalize, metadata=item.metadata)


class _TypedSave:
    def __init__(self, item: Item, handlers: dict[type, Any]) -> None:
        self._save_args = item.save_args
        self._item: Any = item
        self._handlers = handlers
        self._capturing: dict[str, Entry] = {}
        self._typestrs: dict[Texts, str] = {}
        self._futures: list[Any] = []

    def write(self, job: Job, folder: Any) -> list[Any]:
        """Step 1."""
        inner = dataclasses.replace(self._item, convert=functools.partial(self.convert, folder))
        self._item = None  # It holds the tree, which the program will want to free.
        files = Files(in_place=True, among_others=True)
        running = Request(lambda: {"": inner}, background=True, files=files).start(folder, job)
        return [*self._futures, _futures.in_background(running.wait)]

    def convert(self, folder: Any, entries: list[Entry]) -> None:
        """Calls the handlers. A leaf becomes what a standard one is given for it, or else None."""
        batches = collections.defaultdict(list)
        for entry in entries:
            if handler := self._handlers.get(type(entry.value)):
                batches[id(handler)].append((handler, entry))
        save_args = to_flat_dict(self._save_args)
        for batch in batches.values():
            handler, leaves = batch[0][0], [entry for _, entry in batch]
            infos = [_info(entry.path, folder, handler.typestr(), self) for entry in leaves]
            args = [save_args.get(texts_of(entry.path)) or SaveArgs() for entry in leaves]
            values = [entry.value for entry in leaves]
            for entry in leaves:
                entry.value = None
                self._typestrs[texts_of(entry.path)] = handler.typestr()
            self._capturing = {info.name: x for info, x in zip(infos, leaves, strict=True)}
            futures = jax.tree.leaves(_futures.run(handler.serialize(values, infos, args)))
            if isinstance(folder, _NoFolder):
                while futures:
                    futures.pop().result()
            self._futures += futures
            self._capturing = {}

    def store(self, info: ParamInfo, value: Any) -> None:
        """For a standard handler."""
        if info.name not in self._capturing:
            unsupported(
                f"a standard type handler for {info.name!r} under another name, or in a future",
                "Call it from `serialize` with the leaf's own info, or write files at `info.path`.",
            )
        self._capturing[info.name].value = value

    def finalize(self, folder: Any) -> None:
        """Step 2."""
        for handler in {id(each): each for each in self._handlers.values()}.values():
            handler.finalize(folder)
        index = json.loads((folder / TREE_INDEX).read_text())
        index.pop("shardkeep", None)
        for entry in index["tree_metadata"].values():
            if typestr := self._typestrs.get(keys_of_entry(entry)):
                entry["value_metadata"] = {"value_type": typestr, "skip_deserialize": False}
        (folder / TREE_INDEX).write_text(json.dumps(index))
        for file in folder.glob("_SHARDKEEP*"):
            file.unlink()


def open_tree(
    items: Items, name: str, registry: TypeHandlerRegistry, once: Once, fallback: Any = None
) -> StoredTree:
    """A tree, as it is to be restored with these handlers."""
    if registry.is_standard:
        return StoredTree(items, name, once, fallback)
    return _TypedTree(items, name, once, fallback, registry)


@dataclasses.dataclass
class _Deferred:
    """A leaf that its handler is to read."""

    handler: Any
    index: int
    args: Any


class _TypedTree(StoredTree):
    def __init__(
        self, items: Items, name: str, once: Once, fallback: Any, registry: TypeHandlerRegistry
    ) -> None:
        super().__init__(items, name, once, fallback)
        self._registry = registry
        self._by_name = {".".join(keys): index for keys, index in self.index.items()}
        self._likes: dict[int, Any] = {}

    def plan(self, index: int, args: Any, like: Any = None) -> Any:
        handler = self._handler_of(index, getattr(args, "restore_type", None))
        if handler is None:
            return super().plan(index, args, like)
        self._likes[index] = like
        return _Deferred(handler, index, args or RestoreArgs())

    def read(self, plan: Iterable[Any]) -> list[Any]:
        return self._resolve(
            super().read(plan), lambda handler, infos, args: handler.deserialize(infos, args)
        )

    def describe(self, directory: Any) -> list[Any]:
        described = super().describe(directory)
        for index in range(len(described)):
            if handler := self._handler_of(index, None):
                described[index] = _Deferred(handler, index, None)
        return self._resolve(described, lambda handler, infos, _: handler.metadata(infos))

    def read_stored(self, infos: Sequence[ParamInfo], args: Sequence[Any]) -> list[Any]:
        """For a standard handler."""
        indices = [self._by_name[info.name] for info in infos]
        plan = super().plan
        return super().read(
            [plan(i, each, self._likes.get(i)) for i, each in zip(indices, args, strict=True)]
        )

    def describe_stored(self, info: ParamInfo) -> Any:
        """Likewise."""
        return describe(self.leaves[self._by_name[info.name]], info.parent_dir)

    def _handler_of(self, index: int, restore_type: Any) -> Any:
        leaf = self.leaves[index]
        if restore_type is type(PLACEHOLDER) or not has_data(leaf):
            return None
        if isinstance(restore_type, type):
            return _own_handler(self._registry, restore_type)
        if typestr := restore_type or self.typestrs.get(texts_of(leaf.path)):
            return self._registry.get(typestr)
        # A subclass of a standard handler may have taken its place.
        usual = "string" if leaf.kind is LeafKind.STRING else _TYPESTRS.get(leaf.form, "scalar")
        handler: Any = self._registry.find(usual)
        is_own = handler and type(handler).deserialize is not StandardTypeHandler.deserialize
        return handler if is_own else None

    def _resolve(self, values: list[Any], call: Any) -> list[Any]:
        batches = collections.defaultdict(list)
        for position, value in enumerate(values):
            if isinstance(value, _Deferred):
                batches[id(value.handler)].append((position, value))
        for batch in batches.values():
            handler, folder = batch[0][1].handler, folder_to_read(self._items, self._name)
            paths = [self.leaves[each.index].path for _, each in batch]
            infos = [_info(path, folder, handler.typestr(), self) for path in paths]
            results = _futures.run(call(handler, infos, [each.args for _, each in batch]))
            for (position, _), result in zip(batch, results, strict=True):
                values[position] = result
        return values
