"""Takes any pytree apart into paths and leaves, and puts it together again.

A save only walks its tree. A load keeps the `FlatTree` of its target, and calls `rebuild` with the
values that it has read. Python's own containers need no JAX, which is asked only about the others.
"""

import ast
import collections
import copy
import dataclasses
import functools
import operator
import sys
from collections.abc import Callable, Collection, Iterable, Iterator
from typing import Any, TypeAlias

import numpy as np

from shardkeep import _core
from shardkeep._core import Container, ContainerKind, Key, KeyType
from shardkeep._errors import LeafTypeError
from shardkeep._per_process import PerProcess

Path: TypeAlias = tuple[Key, ...]
Builder: TypeAlias = Callable[[Iterator[Any]], Any]
"""Takes the new leaves of a subtree from an iterator, and returns the subtree."""

_DICT = Container(ContainerKind.DICT)
_ORDERED_DICT = Container(ContainerKind.ORDERED_DICT)
_LIST = Container(ContainerKind.LIST)
_TUPLE = Container(ContainerKind.TUPLE)
_OBJECT = Container(ContainerKind.OBJECT)
_PER_PROCESS = Container(ContainerKind.PER_PROCESS)
_PLAIN_LEAVES = (np.ndarray, np.generic, int, float, complex, str, bytes, type(None))

# Layers repeat their names, and the leaves that get one key object share its memory in the core.
_key = functools.lru_cache(maxsize=4096)(Key)


@dataclasses.dataclass(slots=True)
class Entry:
    """A leaf of a tree, or a container with no children."""

    path: Path
    value: Any
    empty: Container | None = None
    is_opaque: bool = False  # It was not taken apart, whatever it is.
    may_be_static: bool = False  # Equinox keeps functions and the like among a module's leaves.
    # In a target: the position of the earlier entry that is this one under another name, because a
    # mutable object that holds it, such as an NNX variable, is in the tree twice.
    same_as: int | None = None


@dataclasses.dataclass(slots=True)
class _Node:
    container: Container
    keys: list[Key]
    children: Iterable[Any]
    assemble: Callable[[list[Any]], Any]
    static: Any = None  # What a registered node keeps apart from its children.


@dataclasses.dataclass(slots=True)
class _Shared:
    """A mutable object of a target, which stays one object however often the tree has it."""

    original: Any
    first_entry: int
    rebuilt: Any = None


class FlatTree:
    """The entries of a tree in depth-first order, and the means to rebuild it around others."""

    def __init__(
        self,
        tree: Any,
        rank: int,
        opaque: Collection[tuple[str, ...]] = (),
        saved_by_others: Callable[[Path], tuple[Any, ...] | None] = lambda _: None,
        *,
        sort_keys: bool = False,
        on_entry: Callable[[Entry], None] | None = None,
        on_static: Callable[[Path, Any, list[Key], Any], None] | None = None,
    ) -> None:
        """Flattens `tree`.

        Args:
            tree: Any pytree.
            rank: This process's index, under which its `PerProcess` values go.
            opaque: The keys' texts of subtrees that are to be one entry each.
            saved_by_others: Gives `PerProcess.saved` for the value at a path, in `rebuild`.
            sort_keys: Visits and rebuilds plain dicts by key, as JAX does, so that processes that
                filled theirs in different orders agree.
            on_entry: Gets each entry in place of `entries`. Nothing is then kept for `rebuild`.
            on_static: Gets the path of each registered node, the node, the keys of its children,
                and all else that it holds.
        """
        self._on_static = on_static
        self._shared: dict[int, _Shared] = {}
        nnx = sys.modules.get("flax.nnx")
        mutable = [getattr(nnx, name, None) for name in ("Variable", "Pytree")]
        mutable.append(getattr(sys.modules.get("jax"), "Ref", None))
        self._mutable_types = tuple(filter(None, mutable)) if on_entry is None else ()
        self._sort_keys = sort_keys
        self._opaque = opaque
        self._saved_by_others = saved_by_others
        self.entries: list[Entry] = []
        self._emit = on_entry or self.entries.append
        self._rebuilds = on_entry is None
        self._rank = rank
        self._jax = sys.modules.get("jax")
        self._module_type = getattr(sys.modules.get("equinox"), "Module", ())
        self._leaf_types: set[type] = set()
        self._builder = self._visit(tree, (), in_module=False)

    def rebuild(self, values: Iterable[Any]) -> Any:
        """The same containers, with one value for each entry."""
        return self._builder(iter(values))

    def _visit(self, value: Any, path: Path, *, in_module: bool) -> Builder:
        # By its type, since NNX makes `isinstance` look into the value.
        if not issubclass(type(value), self._mutable_types):
            return self._visit_once(value, path, in_module=in_module)
        start = len(self.entries)
        shared = self._shared.setdefault(id(value), _Shared(value, start))
        build = self._visit_once(value, path, in_module=in_module)
        is_first = shared.first_entry == start
        for first, entry in enumerate([] if is_first else self.entries[start:], shared.first_entry):
            entry.same_as = first if entry.same_as is None else entry.same_as

        def build_shared(values: Iterator[Any]) -> Any:
            rebuilt = build(values)
            if is_first:
                shared.rebuilt = rebuilt
            return shared.rebuilt

        return build_shared

    def _visit_once(self, value: Any, path: Path, *, in_module: bool) -> Builder:
        if self._opaque and tuple(key.text for key in path) in self._opaque:
            self._emit(Entry(path, value, is_opaque=True))
            return next
        node = None if type(value) in self._leaf_types else self._open(value, path)
        if node is None:
            self._leaf_types.add(type(value))
            self._emit(Entry(path, value, may_be_static=in_module))
            return next
        if self._on_static and node.static is not None:
            self._on_static(path, value, node.keys, node.static)
        if not node.keys:
            self._emit(Entry(path, value, empty=node.container))
            return next
        if len(path) == _core.MAX_TREE_DEPTH:
            raise LeafTypeError(
                f"{_core.shown(path[:8])}... is nested more than {len(path)} deep. "
                "Does the tree contain itself?"
            )
        in_module = in_module or isinstance(value, self._module_type)
        builders = []
        # Not a comprehension, whose frame would take the deepest tree past Python's limit.
        for key, child in zip(node.keys, node.children, strict=True):
            builders.append(self._visit(child, (*path, key), in_module=in_module))
        if not self._rebuilds:
            return next
        assemble = node.assemble
        return lambda values: assemble([build(values) for build in builders])

    def _open(self, value: Any, path: Path) -> _Node | None:
        kind = type(value)
        if kind is list or kind is tuple:
            return _sequence_node(value)
        if kind is dict or kind is collections.OrderedDict or kind is collections.defaultdict:
            return _dict_node(value, path, sort_keys=self._sort_keys)
        if isinstance(value, _PLAIN_LEAVES):
            return None
        if isinstance(value, PerProcess):
            saved = self._saved_by_others
            return _Node(
                _PER_PROCESS,
                [_key(str(self._rank), KeyType.INDEX, _PER_PROCESS)],
                [value.value],
                lambda parts: PerProcess(parts[0], saved=saved(path)),
            )
        if isinstance(value, tuple) and hasattr(kind, "_fields"):
            return _named_tuple_node(value)
        if node := self._jax and _registered_node(self._jax, value, path):
            return node
        if isinstance(value, dict):
            node = _dict_node(value, path, sort_keys=self._sort_keys)
            # Some subclasses have each item as an attribute too.
            node.static = [
                v for name, v in getattr(value, "__dict__", {}).items() if name not in value
            ]
            return node
        return None


def is_ref(value: Any) -> bool:
    """Whether `value` is one of JAX's mutable references to an array."""
    kind = getattr(sys.modules.get("jax"), "Ref", None)
    return kind is not None and issubclass(type(value), kind)


def _sequence_node(value: list[Any] | tuple[Any, ...]) -> _Node:
    container = _LIST if isinstance(value, list) else _TUPLE
    keys = [_key(str(i), KeyType.INDEX, container) for i in range(len(value))]
    return _Node(container, keys, value, type(value))


@functools.lru_cache(maxsize=256)
def _named_tuple(type_name: str) -> Container:
    return Container(ContainerKind.NAMED_TUPLE, type_name)


def _named_tuple_node(value: Any) -> _Node:
    kind = type(value)
    container = _named_tuple(f"{kind.__module__}:{kind.__qualname__}")
    keys = [_key(field, KeyType.STRING, container) for field in kind._fields]
    return _Node(container, keys, value, kind._make, getattr(value, "__dict__", None))


def _dict_node(value: dict[Any, Any], path: Path, *, sort_keys: bool) -> _Node:
    container = _ORDERED_DICT if isinstance(value, collections.OrderedDict) else _DICT
    names = list(value)
    if sort_keys and container is _DICT:
        names.sort(key=lambda name: (0, name) if isinstance(name, int) else (1, str(name)))
    keys = [_dict_key(name, container, path) for name in names]
    if any(type(name) is not str for name in names) and _has_duplicates(keys):
        raise LeafTypeError(f"two keys of {_core.shown(path)} have the same text. Rename one.")

    def assemble(children: list[Any]) -> dict[Any, Any]:
        result = copy.copy(value)
        if sort_keys:
            result.clear()
        for name, child in zip(names, children, strict=True):
            result[name] = child
        return result

    return _Node(container, keys, [value[name] for name in names], assemble)


def _registered_node(jax: Any, value: Any, path: Path) -> _Node | None:
    pairs, treedef = jax.tree_util.tree_flatten_with_path(value, is_leaf=lambda x: x is not value)
    if pairs and not pairs[0][0]:
        return None
    keys = [_registered_key(jax.tree_util, steps[0], path) for steps, _ in pairs]
    if len(keys) > 1 and _has_duplicates(keys):
        keys = [_key(str(i), KeyType.INDEX, _OBJECT) for i in range(len(keys))]
    children = map(operator.itemgetter(1), pairs)
    return _Node(_OBJECT, keys, children, treedef.unflatten, treedef.node_data()[1])


def _registered_key(tree_util: Any, step: Any, path: Path) -> Key:
    if isinstance(step, tree_util.GetAttrKey):
        return _key(step.name, KeyType.STRING, _OBJECT)
    if isinstance(step, tree_util.SequenceKey):
        return _key(str(step.idx), KeyType.INDEX, _OBJECT)
    if isinstance(step, tree_util.FlattenedIndexKey):
        return _key(str(step.key), KeyType.INDEX, _OBJECT)
    return _dict_key(step.key if isinstance(step, tree_util.DictKey) else step, _OBJECT, path)


def _has_duplicates(keys: list[Key]) -> bool:
    return len({(key.text, key.type) for key in keys}) < len(keys)


def _dict_key(name: Any, container: Container, path: Path) -> Key:
    if type(name) is str:
        return _key(name, KeyType.STRING, container)
    is_integer = isinstance(name, int | np.integer) and not isinstance(name, bool)
    try:
        text = str(int(name) if is_integer else name)
    except (ValueError, RecursionError) as error:
        raise LeafTypeError(f"{_core.shown(path)} has a key with no text: {error}") from None
    if is_integer:
        return _key(text, KeyType.INTEGER, container)
    if text == object.__repr__(name):
        raise LeafTypeError(
            f"{_core.shown(path)} has a key of type {type(name).__name__}, which has no lasting "
            "text. Use strings or integers as keys."
        )
    is_literal = not isinstance(name, str) and literal(text) == name
    return _key(text, KeyType.LITERAL if is_literal else KeyType.STRING, container)


@functools.lru_cache(maxsize=4096)
def literal(text: str) -> Any:
    """The hashable value that `text` spells in Python, or else `text` itself. Runs no code."""
    try:
        value = ast.literal_eval(text)
        hash(value)
    except (ValueError, TypeError, SyntaxError, OverflowError, MemoryError, RecursionError):
        return text
    return value
