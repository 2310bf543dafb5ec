"""The safetensors layout: a file, or every such file of a folder, as one flat dict of tensors."""

import functools
from collections.abc import Mapping
from typing import Any

import jax
import numpy as np

from shardkeep._backend import (
    ArgumentError,
    Items,
    MismatchError,
    TreeReader,
    dtype_named,
    folders,
    from_json,
    printable,
    read_items,
    url_of,
)
from shardkeep.orbax._errors import InvalidLayoutError, MissingItemError, unsupported
from shardkeep.orbax._job import as_path, below
from shardkeep.orbax._leaf_args import ArrayRestoreArgs, RestoreArgs, is_array_like
from shardkeep.orbax._multihost import everywhere
from shardkeep.orbax._stored_tree import StoredTree
from shardkeep.orbax._v1.context import checked, get_context
from shardkeep.orbax._v1.options import CheckpointLayout
from shardkeep.orbax._v1.results import CheckpointMetadata
from shardkeep.orbax._warnings import Once, listed

_SUFFIX = ".safetensors"


def files_to_read(path: Any) -> list[str] | None:
    """The model's files, if the active context has `path` read in this layout."""
    layout = checked(get_context()).checkpoint_layout
    if layout is CheckpointLayout.ORBAX:
        return None
    url, names = url_of(path), folders.names_in(path)
    if layout is CheckpointLayout.AUTO and not folders.CHECKPOINT_MARKS.isdisjoint(names or ()):
        return None
    candidates = [url] if names is None else [below(url, name) for name in sorted(names)]
    files = [each for each in candidates if each.endswith(_SUFFIX)]
    if files and names is None and folders.is_absent(url):
        files = []
    if not files and layout is CheckpointLayout.SAFETENSORS:
        raise InvalidLayoutError(f"{printable(url)} is no {_SUFFIX} file, and holds none")
    return files or None


def refuse_items(path: Any) -> None:
    """A model has no items."""
    if files_to_read(path) is not None:
        unsupported("items in the safetensors layout", "Use `load` or `metadata`.")


def metadata(path: Any, files: list[str]) -> CheckpointMetadata[Any]:
    """Each tensor's shape and dtype, and what the files' headers say besides."""
    tensors: dict[str, Any] = {}
    custom: dict[str, Any] = {}
    committed_ns = 0
    for file in files:
        reader = read_items(file, lambda items: TreeReader(items, ""))
        for leaf in reader.leaves:
            if leaf.name in tensors:
                raise MismatchError(f"more than one file of {path} has {printable(leaf.name)}")
            tensors[leaf.name] = jax.ShapeDtypeStruct(tuple(leaf.shape), dtype_named(leaf.dtype))  # type: ignore[no-untyped-call]
        custom |= from_json(reader.metadata or "{}", "the metadata")
        committed_ns = max(committed_ns, reader.committed_ns)
    return CheckpointMetadata(as_path(url_of(path)), tensors, None, committed_ns, custom)


def load(files: list[str], target: Any, once: Once) -> dict[str, Any]:
    """The tensors that `target` names, as `jax.Array`s like its values; or all, as NumPy's."""
    if target is not None and not (
        isinstance(target, Mapping) and all(map(is_array_like, target.values()))
    ):
        raise ArgumentError("the target for a safetensors model is a flat dict of arrays, by name")
    stored = metadata(files[0].rpartition("/")[0], files).metadata
    if missing := [printable(str(name)) for name in target or () if name not in stored]:
        raise MissingItemError(
            f"{printable(files[0])} and the files beside it lack {listed(missing)}"
        )
    loaded: dict[str, Any] = {}
    for file in files:
        loaded |= read_items(file, functools.partial(_load_file, target, once))
    return loaded if target is None else {name: loaded[name] for name in sorted(target)}


def _load_file(target: Any, once: Once, items: Items) -> dict[str, Any]:
    tree, plan = StoredTree(items, "", once), {}
    tree.padding_option = ""
    for index, leaf in enumerate(tree.leaves):
        if target is None:
            plan[leaf.name] = tree.plan(index, RestoreArgs(np.ndarray))
        elif (like := target.get(leaf.name)) is not None:
            sharding = getattr(like, "sharding", None) or everywhere()
            args = ArrayRestoreArgs(dtype=like.dtype, sharding=sharding, global_shape=like.shape)
            plan[leaf.name] = tree.plan(index, args)
    return dict(zip(plan, tree.read(plan.values()), strict=True))
