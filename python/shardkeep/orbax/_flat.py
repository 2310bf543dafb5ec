"""Trees as Orbax sees them: leaves under the texts of their keys."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any, TypeAlias

from shardkeep._backend import Entry, FlatTree, Key, KeyType
from shardkeep.orbax._metadata import unwrapped

Texts: TypeAlias = tuple[str, ...]


def texts_of(path: Iterable[Key]) -> Texts:
    """A path without the kinds of its containers and keys."""
    return tuple([key.text for key in path])


def holds_nothing(entry: Entry) -> bool:
    """Whether it is None or an empty container."""
    return entry.value is None or entry.empty is not None


def flatten(tree: Any) -> FlatTree:
    """Any tree, metadata included."""
    return FlatTree(unwrapped(tree), rank=0, sort_keys=True)


def to_flat_dict(
    tree: Any, sep: str | None = None, keep_empty_nodes: bool = False
) -> dict[Any, Any]:
    """The leaves by the tuples of their keys, or by those keys joined with `sep`."""
    return {
        _joined(texts_of(entry.path), sep): entry.value
        for entry in flatten(tree).entries
        if not holds_nothing(entry) or (keep_empty_nodes and entry.path)
    }


def args_by_keys(tree: Any) -> dict[Texts, Any]:
    """`to_flat_dict` for a tree of arguments, and twice as fast where its nodes are plain dicts."""
    found: dict[Texts, Any] = {}

    def visit(node: Any, above: Texts) -> None:
        if hasattr(type(node), "restore_type"):
            found[above] = node
        elif type(node) is dict and all(type(name) is str for name in node):
            for name, child in node.items():
                visit(child, (*above, name))
        elif node is not None:
            found.update((above + below, args) for below, args in to_flat_dict(node).items())

    visit(unwrapped(tree), ())
    return found


def from_flat_dict(flat_dict: Mapping[Any, Any], target: Any = None, sep: str | None = None) -> Any:
    """The inverse of `to_flat_dict`: in the containers of `target`, or else in dicts."""
    if target is not None:
        flat = flatten(target)
        return flat.rebuild(
            each.value if holds_nothing(each) else flat_dict[_joined(texts_of(each.path), sep)]
            for each in flat.entries
        )
    tree: dict[Any, Any] = {}
    for name, value in flat_dict.items():
        *parents, last = name if sep is None else name.split(sep)
        node = tree
        for parent in parents:
            node = node.setdefault(parent, {})
        node[last] = value
    return tree


def merge_trees(*trees: Any, target: Any = None) -> Any:
    """One tree with the leaves of all. A later tree's leaf replaces an earlier one's."""
    merged = {name: leaf for tree in trees for name, leaf in to_flat_dict(tree).items()}
    return from_flat_dict(merged, target)


def serialize_tree(tree: Any, keep_empty_nodes: bool = False) -> Any:
    """The same leaves in plain lists and dicts."""
    entries = flatten(tree).entries
    return plain_tree(
        (each.path, each.value) for each in entries if keep_empty_nodes or not holds_nothing(each)
    )


def deserialize_tree(serialized: Any, target: Any) -> Any:
    """The inverse of `serialize_tree`."""
    return from_flat_dict(to_flat_dict(serialized), target)


class _Branch(dict[str, Any]):
    is_list = False


def plain_tree(leaves: Iterable[tuple[Sequence[Key], Any]]) -> Any:
    """Lists where there were sequences, and elsewhere dicts with sorted strings for keys."""
    top = _Branch()
    for path, value in leaves:
        node, name = top, ""
        for key in path:
            if not isinstance(node.get(name), _Branch):
                node[name] = _Branch()
                node[name].is_list = key.type is KeyType.INDEX
            node, name = node[name], key.text
        node[name] = value
    return _finished(top.get("", {}))


def _finished(node: Any) -> Any:
    if not isinstance(node, _Branch):
        return node
    if node.is_list and all(str(i) in node for i in range(len(node))):
        return [_finished(node[str(i)]) for i in range(len(node))]
    return {name: _finished(node[name]) for name in sorted(node)}


def _joined(texts: Texts, sep: str | None) -> Any:
    return texts if sep is None else sep.join(texts)
