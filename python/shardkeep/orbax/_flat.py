"""Trees as Orbax sees them: leaves under the texts of their keys."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any, TypeAlias

import jax

from shardkeep._backend import ArgumentError, Entry, FlatTree, Key, KeyType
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
    tree: Any,
    sep: str | None = None,
    keep_empty_nodes: bool = False,
    is_leaf: Callable[[Any], bool] | None = None,
) -> dict[Any, Any]:
    """The leaves by the tuples of their keys, or by those keys joined with `sep`."""
    if is_leaf is not None:
        pairs = jax.tree_util.tree_leaves_with_path(unwrapped(tree), is_leaf)
        return {_joined(str_keypath(path), sep): leaf for path, leaf in pairs}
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


def from_flat_dict(
    flat_dict: Any, target: Any = None, sep: str | None = None, *, inplace: bool = False
) -> Any:
    """The inverse of `to_flat_dict`: in the containers of `target`, or else in dicts.

    With `inplace`, the leaves are taken out of `flat_dict`.
    """
    take = flat_dict.pop if inplace else flat_dict.__getitem__
    if target is not None:
        flat = flatten(target)
        return flat.rebuild(
            each.value if holds_nothing(each) else take(_joined(texts_of(each.path), sep))
            for each in flat.entries
        )
    if () in flat_dict:
        if len(flat_dict) > 1:
            raise ArgumentError("a bare leaf, whose path is (), cannot be in one tree with others")
        return take(())
    tree: dict[Any, Any] = {}
    for name in list(flat_dict):
        *parents, last = name if sep is None else name.split(sep)
        node = tree
        for parent in parents:
            node = node.setdefault(parent, {})
        node[last] = take(name)
    return tree


def merge_trees(*trees: Any, target: Any = None) -> Any:
    """One tree with the leaves of all. A later tree's leaf replaces an earlier one's."""
    merged = {name: leaf for tree in trees for name, leaf in to_flat_dict(tree).items()}
    return from_flat_dict(merged, target)


def intersect_trees(*trees: Any, target: Any = None) -> Any:
    """The leaves of the last tree that all the others have too."""
    *others, last = map(to_flat_dict, trees)
    common = {name: leaf for name, leaf in last.items() if all(name in each for each in others)}
    return from_flat_dict(common, target)


def serialize_tree(tree: Any, keep_empty_nodes: bool = False) -> Any:
    """The same leaves in plain lists and dicts."""
    entries = flatten(tree).entries
    return plain_tree(
        (each.path, each.value) for each in entries if keep_empty_nodes or not holds_nothing(each)
    )


def deserialize_tree(serialized: Any, target: Any, keep_empty_nodes: bool = False) -> Any:
    """The inverse of `serialize_tree`: each leaf of `target` gets what is in its place."""
    flat, leaves = flatten(target), to_flat_dict(serialized, keep_empty_nodes=True)

    def find(names: Texts) -> Any:
        if names in leaves:
            return leaves[names]
        node = serialized  # It has a whole subtree there, or nothing.
        for name in names:
            node = node[int(name) if isinstance(node, list | tuple) else name]
        return node

    return flat.rebuild(
        each.value if holds_nothing(each) and not keep_empty_nodes else find(texts_of(each.path))
        for each in flat.entries
    )


def get_key_name(key: Any) -> int | str:
    """The index or the text of one of JAX's keys."""
    if isinstance(key, jax.tree_util.DictKey):
        return str(key.key)
    name: int | str = next(getattr(key, x) for x in ("idx", "name", "key") if hasattr(key, x))
    return name


def str_keypath(keypath: Iterable[Any]) -> Texts:
    """The texts of a path of JAX's keys."""
    return tuple([str(get_key_name(key)) for key in keypath])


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
