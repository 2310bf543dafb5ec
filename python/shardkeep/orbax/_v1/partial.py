"""Saving one tree in several calls, for one that is never in memory as a whole.

Each part is a checkpoint of its own in `<path>.partial_save`. `finalize` has the core link their
data files into one checkpoint at `path`, which reads none of them.
"""

from typing import Any

from shardkeep._backend import (
    Items,
    NotFoundError,
    folders,
    from_json,
    json_object,
    printable,
    read_items,
    url_of,
)
from shardkeep.orbax._errors import DestinationExistsError, PartialSaveReplacementError, unsupported
from shardkeep.orbax._flat import Texts, to_flat_dict
from shardkeep.orbax._job import below
from shardkeep.orbax._saving import StartedSave
from shardkeep.orbax._stored_tree import StoredTree, has_data
from shardkeep.orbax._tree_utils import merge_trees
from shardkeep.orbax._v1 import saving
from shardkeep.orbax._v1.context import files_in, get_context, job_in
from shardkeep.orbax._v1.handlers import STATE
from shardkeep.orbax._v1.results import AsyncResponse, also_spelt
from shardkeep.orbax._warnings import listed

_SUFFIX = ".partial_save"
_PART = "part-"


def _parts(path: Any) -> tuple[str, list[str]]:
    """The checkpoint's URL, which must be free, and those of its committed parts in order."""
    final = url_of(path).removesuffix(_SUFFIX)
    names = folders.names_in(final + _SUFFIX) or {}
    if folders.names_in(final):
        raise DestinationExistsError(
            f"{printable(final)} is there already, and takes no more parts"
        )
    if any("pending" in name for name in names):
        unsupported("parts that Orbax has saved", "Finalize them with Orbax.")
    urls = [below(final + _SUFFIX, x) for x in sorted(names) if x.removeprefix(_PART).isdecimal()]
    return final, [url for url in urls if folders.is_finished(url, needs_marker=True)]


def _leaves_of(items: Items) -> list[Texts]:
    tree = StoredTree(items, STATE)
    return [name for name, index in tree.index.items() if has_data(tree.leaves[index])]


def _start(path: Any, state: Any, custom_metadata: Any, *, background: bool) -> StartedSave:
    final, parts = _parts(path)
    leaves = {name for part in parts for name in read_items(part, _leaves_of)}
    branches = {name[:depth] for name in leaves for depth in range(len(name))}
    if taken := [
        printable(".".join(name))
        for name in to_flat_dict(state)
        if name in branches or any(name[: depth + 1] in leaves for depth in range(len(name)))
    ]:
        raise PartialSaveReplacementError(
            f"an earlier part of {printable(final)} already has {listed(taken)}. A part can only "
            "add leaves."
        )
    number = job_in(get_context()).decide("numbering the part", lambda: len(parts))
    return saving.start(
        below(final + _SUFFIX, f"{_PART}{number:06d}"),
        {STATE: state},
        background=background,
        overwrite=False,
        custom_metadata=custom_metadata,
    )


def save(path: Any, state: Any, *, custom_metadata: Any = None) -> None:
    """Adds leaves to the checkpoint that is to be at `path`. It is not there until `finalize`.

    >>> import numpy as np, tempfile
    >>> from shardkeep.orbax import v1 as ocp
    >>> path = tempfile.mkdtemp() + "/ckpt"
    >>> ocp.partial.save(path, {"layers": {"a": np.ones(1)}})
    >>> ocp.partial.save(path, {"layers": {"b": np.zeros(1)}})
    >>> ocp.partial.finalize(path)
    >>> ocp.load(path)
    {'layers': {'a': array([1.]), 'b': array([0.])}}
    """
    _start(path, state, custom_metadata, background=False)


def save_async(path: Any, state: Any, *, custom_metadata: Any = None) -> AsyncResponse[None]:
    """Like `save`, but returns once the tree is captured."""
    return AsyncResponse(_start(path, state, custom_metadata, background=True).wait)


def finalize(path: Any) -> None:
    """Commits the parts as one checkpoint. Their `custom_metadata` are merged in order."""
    context = get_context()
    final, parts = _parts(path)
    if not parts:
        raise NotFoundError(f"no part has been saved for {printable(final)}")

    def merge() -> None:
        texts = [read_items(part, lambda items: items.metadata) for part in parts]
        dicts = [from_json(text or "{}", "the metadata") for text in texts]
        metadata = json_object(
            merge_trees(*dicts, overwrite=True, is_leaf=_is_no_dict), "custom_metadata"
        )
        folders.merge(parts, final, metadata, files_in(context).for_core())
        folders.delete(final + _SUFFIX)

    job = job_in(context)
    job.meet("listing the parts")
    job.decide("merging the parts", merge)


def _is_no_dict(value: Any) -> bool:
    return not isinstance(value, dict)


save_pytree = also_spelt(save, pytree="state")
save_pytree_async = also_spelt(save_async, pytree="state")
