"""Orbax's small functions on trees, which its own code paths here do not use."""

import functools
from collections.abc import Callable, Mapping
from typing import Any

import jax
import numpy as np

from shardkeep._backend import ArgumentError, printable
from shardkeep.orbax import _flat


def _children(node: Any) -> tuple[list[Any], Any]:
    return jax.tree_util.tree_flatten_with_path(node, is_leaf=lambda each: each is not node)


def _is_leaf(node: Any) -> bool:
    return jax.tree_util.all_leaves([node])


def is_empty_node(x: Any) -> bool:
    """Whether it is None or a container with no children."""
    return not _is_leaf(x) and not _children(x)[0]


def is_empty_or_leaf(x: Any) -> bool:
    """Whether it has no children."""
    return _is_leaf(x) or is_empty_node(x)


def is_flat_dict(tree: Any) -> bool:
    """Whether it is a dict of leaves."""
    return isinstance(tree, dict) and all(map(_is_leaf, tree.values()))


def is_scalar(x: Any) -> bool:
    """Whether it is a number of Python's or of NumPy's."""
    return isinstance(x, int | float | np.number)


def get_param_names(item: Any, *, include_empty_nodes: bool = True) -> Any:
    """The tree with each leaf's dotted name in its place."""
    return jax.tree_util.tree_map_with_path(
        lambda path, _: ".".join(_flat.str_keypath(path)),
        item,
        is_leaf=is_empty_or_leaf if include_empty_nodes else None,
    )


def merge_trees(
    *trees: Any,
    overwrite: bool = False,
    is_leaf: Callable[[Any], bool] | None = None,
    target: Any = None,
) -> Any:
    """One tree with the leaves of all, in their containers, or else in those of `target`.

    Two trees may have a leaf in the same place only with `overwrite` or `target`. The later wins.
    """
    if target is not None:
        return _flat.merge_trees(*trees, target=target)
    ends = is_leaf or (lambda node: node is None or _is_leaf(node))

    def merge(old: Any, new: Any, path: tuple[str, ...] = ()) -> Any:
        if ends(old) or ends(new):
            if not overwrite:
                _refuse(path, "is in more than one tree. Pass overwrite=True.")
            return old if new is None else new
        if isinstance(old, Mapping) and isinstance(new, Mapping):
            both = {key: merge(old[key], new[key], (*path, str(key))) for key in new if key in old}
            merged = {**old, **new, **both}
            return merged if hasattr(new, "default_factory") else type(new)(merged)  # type: ignore[call-arg]
        (olds, _), (news, shape) = _children(old), _children(new)
        if [key for key, _ in olds] != [key for key, _ in news]:
            _refuse(path, "has other children in one tree than in another")
        return shape.unflatten(
            merge(before, after, path + _flat.str_keypath(key))
            for (key, before), (_, after) in zip(olds, news, strict=True)
        )

    return functools.reduce(merge, trees) if trees else {}


def _refuse(path: tuple[str, ...], why: str) -> None:
    raise ArgumentError(f"cannot merge the trees: {printable('.'.join(path)) or 'the root'} {why}")
