"""Whether a checkpoint's save has finished, and Orbax's two ways to commit a folder."""

import os
from typing import Any, Self

from shardkeep._backend import ArgumentError, Items, NotFoundError, folders, printable, url_of
from shardkeep.orbax._errors import InvalidLayoutError, refuse_given
from shardkeep.orbax._job import as_path, below, handler_path
from shardkeep.orbax._options import files_of, needs_commit_file, uses_commit_file

TMP_DIR_SUFFIX = ".orbax-checkpoint-tmp"
COMMIT_SUCCESS_FILE = "commit_success.txt"


def _has_temporary_name(url: str) -> bool:
    return TMP_DIR_SUFFIX in url.rpartition("/")[2]


def is_path_finalized(
    path: Any, *, temporary_path_cls: Any = None, atomicity_options: Any = None
) -> bool:
    """Whether `path` is a folder whose save has committed."""
    needs_marker = needs_commit_file(atomicity_options, temporary_path_cls)
    return not _has_temporary_name(url_of(path)) and folders.is_finished(
        path, needs_marker=needs_marker
    )


def is_path_temporary(
    path: Any, *, temporary_path_cls: Any = None, atomicity_options: Any = None
) -> bool:
    """Whether `path` is a folder whose save has not committed."""
    return folders.names_in(path) is not None and not is_path_finalized(
        path, temporary_path_cls=temporary_path_cls, atomicity_options=atomicity_options
    )


def all_temporary_paths(
    root_directory: Any, *, temporary_path_cls: Any = None, atomicity_options: Any = None
) -> list["TemporaryPath"]:
    """The folders of a run whose saves have not committed."""
    how = {"temporary_path_cls": temporary_path_cls, "atomicity_options": atomicity_options}
    root = url_of(root_directory)
    urls = [below(root, name) for name in folders.names_in(root) or ()]
    return [
        AtomicRenameTemporaryPath.from_temporary(as_path(url))
        for url in urls
        if is_path_temporary(url, **how)
    ]


def tmp_checkpoints(root_directory: Any, **options: Any) -> list[str]:
    """The names of `all_temporary_paths`."""
    return [each.get().name for each in all_temporary_paths(root_directory, **options)]


def check_finished(items: Items, *, needs_marker: bool) -> None:
    """Refuses to restore what a save has left unfinished."""
    if _has_temporary_name(items.url) or (
        needs_marker and not folders.is_finished(items.url, needs_marker=True)
    ):
        raise InvalidLayoutError(
            f"{printable(items.url)} is an incomplete checkpoint: its save never committed. Use "
            "another, or see what `shardkeep repair` can save of it."
        )


def is_ocdbt_checkpoint(path: Any) -> bool:
    """Whether the tree at `path` has its arrays in OCDBT."""
    return "manifest.ocdbt" in (folders.names_in(path) or ())


def is_orbax_checkpoint(path: Any) -> bool:
    """Whether it is a step or a tree, or has a tree for an item. A run is none of those."""
    url = url_of(path)
    if (names := folders.names_in(url)) is None:
        raise NotFoundError(f"there is no folder {printable(url)}")
    return not folders.CHECKPOINT_MARKS.isdisjoint(names) or any(
        "_METADATA" in (folders.names_in(below(url, name)) or ()) for name in names
    )


def is_gcs_path(path: Any) -> bool:
    """Whether it is in Google Cloud Storage."""
    return str(path).startswith("gs://")


class TemporaryPath:
    """A folder that a program fills by itself, and then commits.

    As a `temporary_path_class`, each of the two subclasses only names a way to commit.
    """

    def __init__(
        self,
        temporary_path: Any,
        final_path: Any,
        *,
        checkpoint_metadata_store: Any = None,
        file_options: Any = None,
        snapshot_type: Any = None,
    ) -> None:
        refuse_given(
            type(self).__name__,
            "Leave it out.",
            checkpoint_metadata_store=checkpoint_metadata_store,
            snapshot_type=snapshot_type,
        )
        self._path = handler_path(os.fspath(temporary_path))
        self._final = handler_path(os.fspath(final_path))
        self._mode = files_of(file_options, None).mode or 0o777

    @classmethod
    def from_final(cls, final_path: Any, **options: Any) -> Self:
        """For a checkpoint that is to be at `final_path`."""
        suffix = "" if uses_commit_file(None, cls) else TMP_DIR_SUFFIX
        return cls(os.fspath(final_path) + suffix, final_path, **options)

    @classmethod
    def from_temporary(cls, temporary_path: Any, **options: Any) -> Self:
        """For one that is being written at `temporary_path`."""
        above, slash, name = os.fspath(temporary_path).rpartition("/")
        return cls(temporary_path, above + slash + name.partition(TMP_DIR_SUFFIX)[0], **options)

    def get(self) -> Any:
        """The folder to write into."""
        return self._path

    def get_final(self) -> Any:
        """The checkpoint's folder."""
        return self._final

    async def create(self) -> Any:
        """Makes the folder to write into, in place of one that was left unfinished."""
        if is_path_finalized(self._path, temporary_path_cls=type(self)):
            raise ArgumentError(f"{printable(str(self._path))} already holds a checkpoint")
        folders.delete(self._path)
        self._path.mkdir(mode=self._mode, parents=True)
        return self._path

    async def finalize(self) -> None:
        """Marks the folder as committed, and gives it its final name."""
        (self._path / COMMIT_SUCCESS_FILE).write_text("Committed.\n")
        if self._path != self._final:
            self._path.rename(self._final)


class AtomicRenameTemporaryPath(TemporaryPath):
    """The folder has a temporary name until it is committed."""


class CommitFileTemporaryPath(TemporaryPath):
    """The folder has its final name from the start, and a file marks the commit."""


def get_default_temporary_path_class(
    path: Any, *, atomicity_options: Any = None
) -> type[TemporaryPath]:
    """The way that suits the storage of `path`, unless the options name one."""
    in_place = "://" in str(path) or uses_commit_file(atomicity_options, None)
    return CommitFileTemporaryPath if in_place else AtomicRenameTemporaryPath
