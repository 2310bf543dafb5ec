"""From what a user calls a path to a location in a store.

Every public call passes its paths through `locate`, or `locate_source` if it only reads them.
The command line hands the latter to the core.
"""

import importlib.util
import os
from collections.abc import Mapping, Sequence
from typing import Any, Protocol, TypeAlias, runtime_checkable

from shardkeep import _core
from shardkeep._errors import ArgumentError, MissingExtraError, PathTypeError, how_to_use
from shardkeep._storage import arrow_client, hub


@runtime_checkable
class RayCheckpoint(Protocol):
    """A path on a pyarrow file system, as `ray.train.Checkpoint` is."""

    path: str
    filesystem: Any


PathArg: TypeAlias = str | bytes | os.PathLike[str] | os.PathLike[bytes] | RayCheckpoint
StorageOptions: TypeAlias = Mapping[str, Any] | None

# What the `cloud` extra installs. A package is listed before any module of its own, since looking
# for that module would raise without it.
_CLOUD_MODULES = ("obstore", "botocore", "google", "google.auth", "requests")


def locate(
    path: PathArg | _core.Location, storage_options: StorageOptions = None
) -> _core.Location:
    """Resolves `path` now, so that a later change of directory does not move it."""
    if isinstance(path, _core.Location):
        return path
    if isinstance(path, RayCheckpoint):
        return locate_on(path.filesystem, path.path, storage_options, writable=False)
    encoded = _encoded(path)
    _core.check_writable(os.fsdecode(encoded))
    url = _core.parse_bucket_url(encoded)
    if url is None:
        location = _core.open_local(encoded)
        if storage_options:
            raise ArgumentError(
                "storage_options is for s3:// and gs:// paths, but "
                f"{_core.printable(location.url)} is local"
            )
        return location
    for module in _CLOUD_MODULES:
        if importlib.util.find_spec(module) is None:
            raise MissingExtraError(
                f"{url.scheme}:// paths need {module}: run `pip install 'shardkeep[cloud]'`"
            )
    from shardkeep._storage.cloud import open_bucket

    return open_bucket(url, {} if storage_options is None else storage_options)


def locate_source(
    path: PathArg | _core.Location, storage_options: StorageOptions = None
) -> _core.Location:
    """`locate`, for a path that is only read, and so may be on the Hugging Face hub."""
    is_text = not isinstance(path, _core.Location | RayCheckpoint)
    if is_text and hub.is_hub_url(url := os.fsdecode(_encoded(path))):
        path = hub.download(url)
    return locate(path, storage_options)


def _encoded(path: Any) -> bytes:
    try:
        return os.fsencode(path)
    except TypeError:
        raise PathTypeError(
            f"a path must be a str, bytes or os.PathLike, not {type(path).__name__}."
            + how_to_use(path)
        ) from None


def locate_on(
    filesystem: Any, path: str, storage_options: StorageOptions, *, writable: bool
) -> _core.Location:
    """For a path on a pyarrow file system, whose place `storage_options` take if there are any."""
    if not storage_options and (
        folder := arrow_client.open_folder(filesystem, path, writable=writable)
    ):
        return folder
    url = arrow_client.url_of(filesystem, path)
    if url is None:
        raise ArgumentError(
            f"storage_options is for s3:// and gs:// paths, but {_core.printable(path)} is on a "
            f"file system of the kind {filesystem.type_name}. Give the settings to that."
        )
    return locate(url, storage_options)


def locate_each(
    path: PathArg,
    others: Sequence[PathArg | None],
    storage_options: StorageOptions,
    *,
    written: Sequence[int] = (0,),
) -> tuple[_core.Location, list[_core.Location | None]]:
    """For a call with several paths, of which it may change those at the positions `written`.

    The options are for those in buckets, if there are any.
    """

    def is_remote(each: PathArg | None) -> bool:
        if isinstance(each, RayCheckpoint):
            return not locate(each).is_local
        return each is not None and _core.parse_bucket_url(_encoded(each)) is not None

    def resolve(position: int, each: PathArg) -> _core.Location:
        applies = is_remote(each) or not any(map(is_remote, (path, *others)))
        find = locate if position in written else locate_source
        return find(each, storage_options if applies else None)

    first = resolve(0, path)
    return first, [None if each is None else resolve(i, each) for i, each in enumerate(others, 1)]
