"""Builds the containers of a stored tree, for a load that has no target."""

import collections
import dataclasses
import functools
import sys
from collections.abc import Iterable, Sequence
from typing import Any

from shardkeep._core import Container, ContainerKind, Key, KeyType
from shardkeep._per_process import PerProcess
from shardkeep._trees.flatten import literal


@dataclasses.dataclass(slots=True)
class _Branch:
    container: Container
    indexed: bool
    children: dict[Any, Any]


def assemble(leaves: Iterable[tuple[Sequence[Key], Any]], rank: int, processes: int) -> Any:
    """The tree that has these values at these paths."""
    top: dict[Any, Any] = {}
    for path, value in leaves:
        siblings, name = top, None
        for key in path:
            branch = siblings.get(name)
            if not isinstance(branch, _Branch):
                branch = siblings[name] = _Branch(key.parent, key.type is KeyType.INDEX, {})
            siblings, name = branch.children, key_value(key)
        siblings[name] = value
    return _finish(top[None], rank, processes) if top else {}


def key_value(key: Key) -> Any:
    """The key as Python had it."""
    return key.text if key.type is KeyType.STRING else literal(key.text)


def empty(container: Container) -> Any:
    """A container with no children."""
    sequence = container.kind in (ContainerKind.LIST, ContainerKind.TUPLE)
    return _build(container, {}, indexed=sequence)


def _finish(node: Any, rank: int, processes: int) -> Any:
    if not isinstance(node, _Branch):
        return node
    children = {name: _finish(child, rank, processes) for name, child in node.children.items()}
    if node.container.kind is ContainerKind.PER_PROCESS:
        saved = tuple(children.values())
        return PerProcess(children.get(rank), saved=None if len(saved) == processes else saved)
    return _build(node.container, children, indexed=node.indexed)


def _build(container: Container, children: dict[Any, Any], *, indexed: bool) -> Any:
    if container.kind is ContainerKind.NAMED_TUPLE:
        kind = _named_tuple_type(container.type_name, tuple(children))
        return tuple.__new__(kind, children.values())
    if container.kind is ContainerKind.ORDERED_DICT:
        return collections.OrderedDict(children)
    # A sequence that has lost some of its elements stays a dict, so that the others keep theirs.
    if indexed and all(i in children for i in range(len(children))):
        elements = [children[i] for i in range(len(children))]
        return tuple(elements) if container.kind is ContainerKind.TUPLE else elements
    return children


def _named_tuple_type(type_name: str, fields: tuple[str, ...]) -> Any:
    """The class itself if the program has it, or else a look-alike. Nothing is ever imported."""
    module, _, qualified_name = type_name.partition(":")
    found: Any = sys.modules.get(module)
    for part in qualified_name.split("."):
        found = getattr(found, "__dict__", {}).get(part)
    is_tuple = isinstance(found, type) and issubclass(found, tuple)
    if is_tuple and getattr(found, "_fields", None) == fields:
        return found
    return _substitute_named_tuple(qualified_name.rpartition(".")[2], fields)


@functools.cache
def _substitute_named_tuple(name: str, fields: tuple[str, ...]) -> Any:
    kind = collections.namedtuple("Saved", fields, rename=True)  # type: ignore[misc]
    if name.isidentifier():
        kind.__name__ = kind.__qualname__ = name
    return kind
