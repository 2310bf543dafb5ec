"""Where a save may go, and what it does to what is there."""

import os
import pickle
import shutil
from pathlib import Path

import numpy as np
import pytest

import shardkeep as sk
from support.helpers import assert_same, files_in, remove_records, run_script, snapshot

OLD, NEW = {"w": np.zeros(5), "note": "old"}, {"v": np.ones(3)}


def names_in(folder):
    return sorted(path.name for path in folder.iterdir())


def write(path, text="mine"):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)


def test_a_checkpoint_is_replaced_only_on_request(tmp_path):
    path = tmp_path / "new" / "parents" / "c"
    sk.save(path, OLD)
    before = snapshot(tmp_path)
    with pytest.raises(sk.ExistsError, match="overwrite=True"):
        sk.save(path, NEW)
    assert snapshot(tmp_path) == before
    sk.save(path, NEW, overwrite=True)
    assert_same(sk.load(path), NEW)
    assert names_in(path.parent) == ["c"]
    assert not (path / "_strings.json").exists()


@pytest.mark.parametrize(
    "file", ["thesis.tex", "d/notes", "checkpoint", "deep/er/still", ".git/HEAD", "metadata"]
)
def test_a_folder_that_is_no_checkpoint_is_never_replaced(tmp_path, file):
    write(tmp_path / "c" / file)
    with pytest.raises(sk.ExistsError, match="not a checkpoint"):
        sk.save(tmp_path / "c", NEW, overwrite=True)
    assert snapshot(tmp_path) == {f"c/{file}": b"mine"}


def test_a_pickle_named_checkpoint_is_never_replaced(tmp_path):
    (tmp_path / "checkpoint").write_bytes(pickle.dumps(OLD))
    with pytest.raises(sk.ExistsError, match="not a checkpoint"):
        sk.save(tmp_path, NEW, overwrite=True)


def test_a_file_is_never_replaced(tmp_path):
    write(tmp_path / "c")
    with pytest.raises(sk.ExistsError, match="is a file"):
        sk.save(tmp_path / "c", NEW, overwrite=True)
    with pytest.raises(sk.StorageError, match="Not a directory"):
        sk.save(tmp_path / "c" / "below", NEW)
    assert snapshot(tmp_path) == {"c": b"mine"}


def test_a_run_is_never_replaced_and_means_its_newest_step(tmp_path):
    sk.save(tmp_path / "9", OLD)
    sk.save(tmp_path / "10", NEW)
    before = snapshot(tmp_path)
    with pytest.raises(sk.ExistsError, match="not a checkpoint"):
        sk.save(tmp_path, OLD, overwrite=True)
    assert snapshot(tmp_path) == before
    assert_same(sk.load(tmp_path), NEW)


@pytest.mark.parametrize("litter", [[], [".DS_Store"]])
def test_an_empty_folder_keeps_its_identity(tmp_path, litter):
    tmp_path.chmod(0o750)
    for name in litter:
        write(tmp_path / name)
    before = tmp_path.stat()
    sk.save(tmp_path, NEW)
    assert_same(sk.load(tmp_path), NEW)
    assert (tmp_path.stat().st_ino, tmp_path.stat().st_mode) == (before.st_ino, before.st_mode)


def test_the_current_directory_stays_usable(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    sk.save(".", OLD)
    sk.save(".", NEW, overwrite=True)
    assert Path("_SHARDKEEP").exists()
    assert_same(sk.load("."), NEW)


def test_a_symbolic_link_stays_and_its_target_is_replaced(tmp_path):
    sk.save(tmp_path / "real", OLD)
    (tmp_path / "latest").symlink_to("real")
    sk.save(tmp_path / "latest", NEW, overwrite=True)
    assert (tmp_path / "latest").is_symlink()
    assert_same(sk.load(tmp_path / "real"), NEW)


@pytest.mark.parametrize("records", ["whole", "gone"])
def test_the_users_files_beside_a_checkpoint_survive_an_overwrite(tmp_path, records):
    sk.save(tmp_path / "fresh", NEW)
    path = tmp_path / "c"
    sk.save(path, OLD)
    own = [path / "config.json", path / "plots" / "loss.png"]
    for file in own:
        write(file)
    if records == "gone":
        remove_records(path)
    sk.save(path, NEW, overwrite=True)
    assert_same(sk.load(path), NEW)
    assert all(file.read_text() == "mine" for file in own)
    assert len(files_in(path)) == len(files_in(tmp_path / "fresh")) + len(own)


@pytest.mark.parametrize("inner", ["best", "older/7"])
def test_a_checkpoint_inside_another_survives_an_overwrite(tmp_path, inner):
    sk.save(tmp_path, OLD)
    sk.save(tmp_path / inner, OLD)
    sk.save(tmp_path, NEW, overwrite=True)
    assert_same(sk.load(tmp_path), NEW)
    assert_same(sk.load(tmp_path / inner), OLD)


@pytest.mark.parametrize("records", ["whole", "gone"])
def test_an_overwrite_never_deletes_through_a_link(tmp_path, records):
    path, other = tmp_path / "c", tmp_path / "other"
    sk.save(path, OLD)
    sk.save(other, OLD)
    write(other / "notes.txt")
    write(path / "config.json")
    (path / "best").symlink_to(other)
    if records == "gone":
        remove_records(path)
    before = snapshot(other)
    sk.save(path, NEW, overwrite=True)
    assert_same(sk.load(path), NEW)
    assert snapshot(other) == before


def test_every_way_to_spell_a_path(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.chdir(tmp_path)
    path = tmp_path / "é x"
    spellings = [path, f"{path}/", os.fsencode(path), "é x", "./é x/.", "~/é x", path.as_uri()]
    for number, spelling in enumerate(spellings):
        sk.save(spelling, number, overwrite=True)
        assert sk.load(path) == sk.load(spelling) == number
    assert names_in(tmp_path) == ["é x"]


@pytest.mark.parametrize("name", ["n" * 255, "é" * 127, os.fsdecode(b"\xff\xfe")], ids=range(3))
def test_unusual_folder_names(tmp_path, name):
    sk.save(tmp_path / name, OLD)
    sk.save(tmp_path / name, NEW, overwrite=True)
    assert_same(sk.load(tmp_path / name), NEW)


def test_a_checkpoint_can_be_moved(tmp_path):
    sk.save(tmp_path / "a", OLD)
    shutil.copytree(tmp_path / "a", tmp_path / "b")
    shutil.rmtree(tmp_path / "a")
    assert_same(sk.load(tmp_path / "b"), OLD)


def test_the_umask_decides_who_may_read(tmp_path):
    script = "import os, sys, shardkeep; os.umask(0o027); shardkeep.save(sys.argv[1], [1])"
    run_script(script, tmp_path / "c")
    modes = {(path.is_dir(), path.stat().st_mode & 0o777) for path in tmp_path.rglob("*")}
    assert modes == {(True, 0o750), (False, 0o640)}


def test_where_there_is_no_checkpoint(tmp_path):
    write(tmp_path / "other" / "notes.txt")
    (tmp_path / "empty").mkdir()
    for name in ["absent", "empty", "other", "other/notes.txt"]:
        for call in (sk.load, sk.inspect):
            with pytest.raises(sk.NotFoundError, match=name):
                call(tmp_path / name)
