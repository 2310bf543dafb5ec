"""Whole checkpoints as folders: looking into, deleting, snapshotting and merging them."""

from shardkeep import _core
from shardkeep._errors import ArgumentError
from shardkeep._storage.locations import PathArg, locate

Place = PathArg | _core.Location

# A folder with one of these files is a checkpoint, or an item of one.
CHECKPOINT_MARKS = frozenset(
    {"_SHARDKEEP", "_CHECKPOINT_METADATA", "_METADATA", "orbax.checkpoint"}
)


def is_absent(url: str) -> bool:
    """Whether nothing has that name."""
    above, _, name = url.rpartition("/")
    return name not in (names_in(above or "/") or ())


def names_in(path: Place) -> dict[str, bool] | None:
    """Whether each name in a folder is itself a folder. None if `path` is no folder."""
    return _core.list_folder(locate(path))


def is_finished(path: Place, *, needs_marker: bool) -> bool:
    """Whether `path` is a folder whose save has ended. In a bucket that always takes a marker."""
    return _core.is_finished(locate(path), needs_marker)


def trash_for(path: Place, full_path: str | None) -> _core.Location | None:
    """The folder that `todelete_full_path` names. In a bucket it is relative to the bucket."""
    if full_path is None:
        return None
    url, full_path = locate(path).url, str(full_path)
    if "://" in url and "://" not in full_path:
        full_path = f"{_bucket_of(url)}/{full_path.strip('/')}"
    return _on_same_storage(url, full_path, "todelete_full_path")


def delete(path: Place, trash: _core.Location | None = None) -> None:
    """Deletes a checkpoint so that no part of it passes for the whole, or moves it to `trash`."""
    _core.discard_step(locate(path), trash)


def snapshot(step: Place, to: str) -> None:
    """Makes `to` a copy of a step, of links if it can. NotFoundError if the step has gone."""
    source = locate(step)
    _core.snapshot_step(source, _on_same_storage(source.url, to, "snapshot_dir"))


def merge(parts: list[str], out: Place, metadata: str, options: _core.OrbaxSaveOptions) -> None:
    """Commits at `out` the leaves of all these checkpoints, without reading their data."""
    _core.merge_parts([locate(each) for each in parts], locate(out), metadata, options)


def _bucket_of(url: str) -> str:
    return "/".join(url.split("/")[:3]) if "://" in url else ""


def _on_same_storage(url: str, other: str, option: str) -> _core.Location:
    if _bucket_of(other) != _bucket_of(url):
        raise ArgumentError(
            f"`{option}` leads to {_core.printable(other)}, and must be on the same storage as "
            f"{_core.printable(url)}: on a disk, or in the same bucket"
        )
    return locate(other)
