"""Checkpoints on the kinds of pyarrow file system that a Ray run may have. Ray is not needed."""

import dataclasses
import errno
import uuid

import fsspec
import numpy as np
import pytest
from fsspec.implementations.dirfs import DirFileSystem
from fsspec.implementations.memory import MemoryFileSystem
from pyarrow import fs

import shardkeep as sk
from shardkeep._storage.locations import locate_on
from support.helpers import assert_same, random_array

from .file_systems import Counting

# Large enough to go in several parts.
TREE = {"w": random_array(0, (5, 2**20)), "step": 3}


@dataclasses.dataclass
class Checkpoint:
    """Has the fields of Ray's."""

    filesystem: fs.FileSystem
    path: str

    def __fspath__(self):
        raise TypeError("Ray's is no path, although it has this method")

    def save(self, tree):
        sk.save(locate_on(self.filesystem, self.path, None, writable=True), tree)

    def files(self):
        found = self.filesystem.get_file_info(fs.FileSelector(self.path, True, recursive=True))
        return [each.path for each in found if each.is_file]


def wrapped(filesystem):
    return fs.PyFileSystem(fs.FSSpecHandler(filesystem))


KINDS = {
    "local": lambda folder: (fs.LocalFileSystem(), f"{folder}/run/c"),
    "subtree": lambda folder: (fs.SubTreeFileSystem(str(folder), fs.LocalFileSystem()), "run/c"),
    "fsspec, local": lambda folder: (wrapped(fsspec.filesystem("file")), f"{folder}/run/c"),
    "fsspec, with folders": lambda folder: (wrapped(Counting()), f"{folder}/run/c"),
    "fsspec, relative": lambda folder: (wrapped(DirFileSystem(folder, Counting())), "run/c"),
    "fsspec, memory": lambda _: (wrapped(MemoryFileSystem()), f"{uuid.uuid4()}/c d"),
    "subtree of fsspec": lambda folder: (
        fs.SubTreeFileSystem(str(folder), wrapped(Counting())),
        "run/c",
    ),
}


@pytest.mark.parametrize("kind", KINDS)
def test_a_checkpoint_goes_there_and_back_and_damage_is_noticed(kind, tmp_path):
    checkpoint = Checkpoint(*KINDS[kind](tmp_path))
    with pytest.raises(sk.NotFoundError):
        sk.load(checkpoint)
    checkpoint.save(TREE)
    assert_same(sk.load(checkpoint), TREE)
    assert sk.verify(checkpoint).state == "healthy"
    sk.repair(checkpoint, out=tmp_path / "copy")
    assert_same(sk.load(tmp_path / "copy"), TREE)
    with pytest.raises(sk.ExistsError):
        checkpoint.save(TREE)

    data = next(path for path in checkpoint.files() if path.endswith("-0-0"))
    with checkpoint.filesystem.open_output_stream(data) as file:
        file.write(b"cut short")
    with pytest.raises(sk.CorruptError, match="has 9 bytes"):
        sk.load(checkpoint)


def test_a_save_that_fails_halfway_through_a_file_leaves_none(tmp_path):
    class FillsUp(Counting):
        def _open(self, path, mode="rb", **options):
            file = super()._open(path, mode, **options)

            def write(data):
                if file.tell() > 0:
                    raise OSError(errno.ENOSPC, "the quota is spent")
                return file.f.write(data)

            file.write = write
            return file

    checkpoint = Checkpoint(wrapped(FillsUp()), f"{tmp_path}/c")
    with pytest.raises(sk.StorageError, match="the quota is spent"):
        checkpoint.save(TREE)
    assert checkpoint.files() == []


def test_a_lost_connection_is_retried_and_a_refusal_is_not_damage(tmp_path):
    failures = [PermissionError("not yours"), ConnectionResetError()]

    class Failing(Counting):
        def cat_file(self, *arguments, **options):
            if failures:
                raise failures.pop()
            return super().cat_file(*arguments, **options)

    sk.save(tmp_path, np.arange(3))
    checkpoint = Checkpoint(wrapped(Failing()), str(tmp_path))
    with pytest.raises(sk.StorageError, match=r"access is denied.*not yours"):
        sk.load(checkpoint)
    assert sk.load(checkpoint).tolist() == [0, 1, 2]


def test_nothing_is_replaced_where_that_cannot_be_done_at_once(tmp_path):
    sk.save(tmp_path, 1)
    with pytest.raises(sk.StorageError, match="read-only"):
        sk.save(Checkpoint(wrapped(Counting()), str(tmp_path)), 2, overwrite=True)
    assert sk.load(tmp_path) == 1


def test_outside_a_training_function_the_error_says_what_to_use():
    for call in (sk.ray.initialize, sk.ray.restore, lambda: sk.ray.report({}, 1)):
        with pytest.raises(ValueError, match=r"sk\.load\(result\.checkpoint\)"):
            call()
