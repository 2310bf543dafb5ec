"""Checkpoints on a pyarrow file system, which is how Ray names storage.

`open_folder` has the core treat one as a bucket, through an `ArrowClient`. `url_of` serves where
the core has a way of its own to the same place.
"""

import contextlib
import functools
import os
import posixpath
import re
import sys
import threading
from typing import TYPE_CHECKING, Any

from shardkeep import _core
from shardkeep._errors import ArgumentError
from shardkeep._storage.object_client import NO_ANSWER, ObjectClient, ObjectInfo, is_usable_key
from shardkeep._storage.transfers import transfer_settings

if TYPE_CHECKING:
    from typing_extensions import Buffer

_SCHEMES = {"s3": "s3", "gcs": "gs"}
# How much to move at a time where pyarrow makes a copy: to a file that Python implements, or to
# skip the start of a stream.
_COPY_BYTES = 1 << 20
# The first ranged read of a file on GCS makes a request with the GIL held, which stops every other
# thread. So a range that starts within this, as all do in a file of one part, is read as a stream.
_MOST_SKIPPED_BYTES = 32 << 20
# Far below the usual limit of 1,024 descriptors. Reads go through the files in order.
_MOST_OPEN_FILES = 64

# pyarrow says why a request failed only in the text of an OSError.
_DENIED = re.compile(
    "ACCESS_DENIED|INVALID_ACCESS_KEY|SIGNATURE_DOES_NOT|PERMISSION_DENIED|UNAUTHENTICATED"
)
_TRANSIENT = re.compile(
    "NETWORK_CONNECTION|REQUEST_TIMEOUT|SLOW_DOWN|THROTTLING|INTERNAL_FAILURE|UNAVAILABLE|"
    r"DEADLINE_EXCEEDED|RESOURCE_EXHAUSTED|HTTP status (5\d\d|429)"
)


def url_of(filesystem: Any, path: str) -> str | None:
    """A path or a URL for the same place, if shardkeep can reach that without pyarrow."""
    filesystem, path = _unwrap(filesystem, path)
    if _is_local(filesystem):
        return os.path.join(os.curdir, path)  # noqa: PTH118 - A name such as "s3:" stays local.
    scheme = _SCHEMES.get(filesystem.type_name)
    return scheme and f"{scheme}://{path}"


def open_folder(filesystem: Any, path: str, *, writable: bool) -> _core.Location | None:
    """None for a local folder, which the core writes faster than pyarrow, and syncs."""
    filesystem, path = _unwrap(filesystem, path)
    if _is_local(filesystem):
        return None
    root, name = posixpath.split(path.rstrip("/"))
    scheme = _SCHEMES.get(filesystem.type_name, filesystem.type_name)
    client: ObjectClient = ArrowClient(filesystem, root, writable=writable)
    # pyarrow sends a file to GCS as one stream, and cannot be given a part again on S3. With a file
    # for each block, many are in flight, and the core repeats any that is lost.
    transfers = transfer_settings()
    transfers.multipart = False
    transfers.client_copies = filesystem.type_name != "gcs"
    return _core.open_objects(f"{scheme}://{root}".removesuffix("/"), name, client, transfers)


def names_in(filesystem: Any, path: str) -> list[str]:
    """The names of the files and folders directly in `path`."""
    filesystem, path = _unwrap(filesystem, path)
    return sorted({name.partition("/")[0] for name, _ in _entries(filesystem, path)})


def remove_if_empty(filesystem: Any, path: str) -> None:
    """Removes a folder that holds only other folders.

    The core takes a pyarrow file system for a bucket, where a folder goes with its last file. On
    those that have real folders, the empty ones stay behind.
    """
    from pyarrow import fs

    if filesystem.get_file_info(path).type != fs.FileType.Directory:
        return
    if not any(
        each.is_file for each in filesystem.get_file_info(fs.FileSelector(path, recursive=True))
    ):
        filesystem.delete_dir(path)


def _entries(filesystem: Any, path: str) -> list[tuple[str, Any]]:
    """The name and `FileInfo` of what is directly in `path`, and on GCS of all that is below it.

    There, pyarrow's listing of one level leaves out every folder that no empty object stands for.
    """
    from pyarrow import fs

    deep = filesystem.type_name == "gcs"
    try:
        found = filesystem.get_file_info(fs.FileSelector(path, True, recursive=deep))
    except NotADirectoryError:
        return []
    if not deep:  # Other file systems spell the paths that they list in their own ways.
        return [(posixpath.basename(info.path.rstrip("/")), info) for info in found]
    start = len(path.rstrip("/")) + 1
    # As in any bucket, names with "//" or "/./" in them are another tool's.
    return [(info.path[start:], info) for info in found if is_usable_key(info.path[start:])]


def _unwrap(filesystem: Any, path: str) -> tuple[Any, str]:
    while filesystem.type_name == "subtree":
        filesystem, path = filesystem.base_fs, filesystem.base_path + path.lstrip("/")
    return filesystem, path


def _fsspec_inside(filesystem: Any) -> Any:
    handler: Any = getattr(filesystem, "handler", None)
    return handler.fs if type(handler) is sys.modules["pyarrow.fs"].FSSpecHandler else None


def _is_local(filesystem: Any) -> bool:
    # Not its subclasses, which may do anything.
    local = getattr(sys.modules.get("fsspec.implementations.local"), "LocalFileSystem", None)
    return filesystem.type_name == "local" or type(_fsspec_inside(filesystem)) is local


class ArrowClient:
    """An `ObjectClient` whose keys are paths below `root`.

    pyarrow has no conditional write, and need not write a file at once. So this is `writable` only
    for a folder that has one writer, and no reader until the save is over.
    """

    def __init__(self, filesystem: Any, root: str, *, writable: bool) -> None:
        from pyarrow import fs

        self._filesystem = filesystem
        self._fsspec = _fsspec_inside(filesystem)
        self._root = root
        self._writable = writable
        self._is_gcs = filesystem.type_name == "gcs"
        self._is_python = isinstance(filesystem, fs.PyFileSystem)
        self._marked: set[str] = set()
        self._lock = threading.Lock()
        # Opening costs a request. A file that Python implements serves one read at a time, though.
        kept = 0 if self._is_python else _MOST_OPEN_FILES
        self._open_data = functools.lru_cache(kept)(filesystem.open_input_file)

    def head(self, key: str) -> ObjectInfo:
        self._forget_listings()
        info = self._filesystem.get_file_info(self._path(key))
        if not info.is_file:
            raise FileNotFoundError(key)
        return key, info.size, info.mtime_ns or 0, f"{info.size} {info.mtime_ns}"

    def listing(self, folder: str, recursive: bool) -> tuple[list[ObjectInfo], list[str]]:
        self._forget_listings()
        objects: list[ObjectInfo] = []
        folders: set[str] = set()
        for name, info in _entries(self._filesystem, self._path(folder)):
            top, slash, _ = name.partition("/")
            if not info.is_file:
                # On GCS, the names of the files show every folder that holds one.
                if not self._is_gcs:
                    folders.add(posixpath.join(folder, name))
            elif slash and not recursive:
                folders.add(posixpath.join(folder, top))
            else:
                objects.append((posixpath.join(folder, name), info.size, info.mtime_ns or 0, ""))
        while recursive and folders:
            objects += self.listing(folders.pop(), recursive)[0]
        return objects, list(folders)

    def has_objects(self, folder: str) -> bool:
        return any(self.listing(folder, recursive=False))

    def keeps_empty_folders(self, folder: str) -> bool:
        """Some of these file systems do, but their owner clears up with `remove_if_empty`."""
        return False

    def remove_empty_folders(self, folder: str) -> None:
        """pyarrow removes a folder with whatever is in it by then, so that is left to its owner."""

    def get(self, key: str, max_bytes: int) -> "Buffer | None":
        size = self.head(key)[1]
        if size > max_bytes:
            return None
        with self._filesystem.open_input_stream(self._path(key), compression=None) as file:
            contents: bytes = file.read()
        if len(contents) != size:
            raise ConnectionError("the answer had the wrong length")
        return contents

    def get_range(self, key: str, offset: int, size: int) -> "Buffer":
        if self._fsspec is not None:  # Its files would read far ahead.
            return bytes(self._fsspec.cat_file(self._path(key), start=offset, end=offset + size))
        if self._is_gcs and offset <= _MOST_SKIPPED_BYTES:
            return self._read_from_start(key, offset, size)
        # Threads that open one file of GCS at once would each make that request.
        with self._lock if self._is_gcs else contextlib.nullcontext():
            file = self._open_data(self._path(key))
        return bytes(file.read_at(size, offset)) if offset < file.size() else b""

    def put(self, key: str, body: "Buffer", if_version: str | None) -> None:
        if if_version is not None:
            version = ""
            with contextlib.suppress(FileNotFoundError):
                version = self.head(key)[3]
            if version != if_version:
                raise FileExistsError(key)
        self._write(key, memoryview(body))

    def list_uploads(self, key: str) -> list[str]:
        """pyarrow cannot, so `_write` completes an upload that fails, and removes the result."""
        return []

    def copy(self, source: str, key: str) -> None:
        raise NotImplementedError("pyarrow does not say whether a copy is made on the server")

    def delete(self, key: str) -> None:
        self._check_writable()
        self.head(key)
        self._filesystem.delete_file(self._path(key))

    def secrets(self) -> list[str]:
        return []

    def explain(self, error: BaseException) -> tuple[int, str, str]:
        text = f"{type(error).__name__}: {error}"
        if "NO_SUCH_BUCKET" in text:
            return 404, "NoSuchBucket", text
        if isinstance(error, FileNotFoundError):
            return 404, "", text
        if isinstance(error, NotImplementedError):
            return 501, "", text
        if isinstance(error, FileExistsError):
            return 412, "", text
        if isinstance(error, PermissionError) or _DENIED.search(text):
            return 403, "", text
        may_pass = isinstance(error, ConnectionError | TimeoutError) or _TRANSIENT.search(text)
        return NO_ANSWER if may_pass else 400, "", text

    def _path(self, key: str) -> str:
        return posixpath.join(self._root, key) if key else self._root

    def _read_from_start(self, key: str, offset: int, size: int) -> bytes:
        with self._filesystem.open_input_stream(self._path(key), compression=None) as file:
            for start in range(0, offset, _COPY_BYTES):
                file.read(min(_COPY_BYTES, offset - start))
            return bytes(file.read(size))

    def _forget_listings(self) -> None:
        """fsspec remembers them, and would hide what other workers have written since."""
        if self._fsspec is not None:
            self._fsspec.invalidate_cache()

    def _check_writable(self) -> None:
        if not self._writable:
            raise ArgumentError("a Ray checkpoint is read-only here. Give its URL instead")

    def _mark(self, folder: str) -> None:
        """Ray can neither download nor delete a folder on GCS unless an object stands for it."""
        with self._lock:
            if folder not in self._marked:
                self._filesystem.create_dir(folder)
                self._marked.add(folder)

    def _create(self, path: str) -> Any:
        if self._is_gcs:
            self._mark(posixpath.dirname(path))
        try:
            return self._filesystem.open_output_stream(path, compression=None)
        except FileNotFoundError:
            # Only now, because in a bucket it would leave an object that stands for the folder.
            self._filesystem.create_dir(posixpath.dirname(path))
            return self._filesystem.open_output_stream(path, compression=None)

    def _write(self, key: str, body: memoryview) -> None:
        self._check_writable()
        file = self._create(self._path(key))
        try:
            with file:
                step = _COPY_BYTES if self._is_python else len(body) + 1
                for start in range(0, len(body), step):
                    file.write(body[start : start + step])
        except BaseException:
            # Closing has published what there was.
            with contextlib.suppress(Exception):
                self.delete(key)
            raise
