"""`copy`, and `diff` of runs."""

import shutil

import numpy as np
import pytest

import shardkeep as sk
from support import corpus
from support.command_line import run as command
from support.command_line import run_json
from support.helpers import file_size_limit
from support.runs import damage, fill, names, state

FROZEN = np.arange(1 << 19, dtype=np.float64)


def contents(path):
    files = (file for file in path.rglob("*") if file.is_file())
    return {file.relative_to(path): file.read_bytes() for file in files}


def disk_bytes(path):
    sizes = {file.stat().st_ino: file.stat().st_size for file in path.rglob("*") if file.is_file()}
    return sum(sizes.values())


def incremental_run(path, steps):
    with sk.Manager(path, incremental=True) as run:
        for step in steps:
            run.save(step, {"frozen": FROZEN, "step": step})


def test_a_run_is_copied_byte_for_byte_with_all_that_it_remembers(tmp_path):
    source, copy = tmp_path / "run", tmp_path / "a" / "copy"
    fill(source, {1: 3, 2: 2, 3: 1}, best_metric="val", metadata={"a": 1}, prefix="ckpt", digits=3)
    sk.Manager(source, read_only=True).add_metrics(2, {"val": 0})
    (source / "ckpt_001" / "my notes.txt").write_text("mine")

    report = sk.copy(source, copy, steps=["best", "latest"])
    assert (report.copied, report.present, names(copy)[:2]) == (
        [2, 3],
        [],
        ["ckpt_002", "ckpt_003"],
    )
    assert sk.load(copy, step="best")["step"] == 2
    printed = run_json("copy", source, copy)
    assert (printed["copied"], printed["present"]) == ([1], [2, 3])
    assert contents(copy) == contents(source)
    with sk.Manager(source) as run:
        run.finish(3, state(3))
    assert sk.copy(source, copy).bytes == 0
    assert sk.Manager(copy, read_only=True).finished


@pytest.mark.parametrize("unshared", [False, True], ids=["linked", "after cp -r"])
def test_incremental_steps_go_on_sharing(tmp_path, unshared):
    source, copy = tmp_path / "run", tmp_path / "copy"
    incremental_run(source, range(6))
    assert run_json("ls", source)["stored_bytes"] < 1.2 * FROZEN.nbytes
    if unshared:
        source = shutil.copytree(source, tmp_path / "plain")
    sk.copy(source, copy, steps=[1, 3])
    report = sk.copy(source, copy, steps=[4, 5])
    assert report.bytes < 0.1 * FROZEN.nbytes < 2 * FROZEN.nbytes <= report.shared_bytes
    assert disk_bytes(copy) < 2.2 * FROZEN.nbytes
    assert all(step.state == "healthy" for step in sk.verify(copy).steps.values())
    assert sk.diff(source, copy, step=5).equal


@pytest.mark.parametrize(
    "name", ["v0_11_39_manager_run", "v0_4_4_zarr2", "v0_12_4_v1_api", "flax_legacy_msgpack"]
)
def test_what_other_writers_wrote(tmp_path, name):
    source = corpus.unpack(name, tmp_path / "source").root
    report = sk.copy(source, tmp_path / "copy")
    assert sk.diff(source, report.path).equal
    assert sk.copy(source, report.path).bytes == 0


def test_a_copy_that_stopped_shows_no_step_and_goes_on(tmp_path):
    source, copy = tmp_path / "run", tmp_path / "copy"
    with sk.Manager(source) as run:
        run.save(1, items={"a": FROZEN[: 1 << 16], "b": FROZEN})
    with file_size_limit(1 << 20), pytest.raises(sk.StorageError):
        sk.copy(source, copy)
    assert sk.Manager(copy, read_only=True).steps() == []
    for file in copy.glob("*/a/_METADATA"):
        file.write_bytes(bytes(file.stat().st_size))
    assert sk.copy(source, copy).copied == [1]
    assert (names(copy), contents(copy / "1")) == (["1"], contents(source / "1"))


def test_damage_and_other_checkpoints_are_never_copied_or_replaced(tmp_path):
    source, copy = tmp_path / "run", tmp_path / "copy"
    fill(source, [1, 2, 3])
    damage(source / "2")
    with pytest.raises(sk.CorruptError, match=r"1 step could not be copied.*run/2 is damaged"):
        sk.copy(source, copy)
    assert names(copy) == ["1", "3"]
    fill(tmp_path / "other", [3])
    before = contents(copy / "3")
    assert "not a whole copy" in command("copy", tmp_path / "other", copy, status=2).stderr
    assert contents(copy / "3") == before
    with pytest.raises(ValueError, match="overlaps the source"):
        sk.copy(source, source / "inside")
    with pytest.raises(ValueError, match="no step to choose"):
        sk.copy(source / "1", tmp_path / "one", steps="best")


def test_a_step_that_is_a_link_is_copied_as_its_files(tmp_path):
    fill(tmp_path / "elsewhere", [1])
    (tmp_path / "run").mkdir()
    (tmp_path / "run" / "1").symlink_to(tmp_path / "elsewhere" / "1")
    sk.copy(tmp_path / "run", tmp_path / "copy")
    shutil.rmtree(tmp_path / "elsewhere")
    assert sk.load(tmp_path / "copy")["step"] == 1


def test_diff_of_two_runs_says_what_it_compared(tmp_path):
    a, b = tmp_path / "a", tmp_path / "b"
    fill(a, [0, 1, 2])
    sk.copy(a, b, steps=2)
    sk.save(b / "1", state(1) | {"w": np.ones(1000, np.float32) * 4, "new": 1})

    newest = sk.diff(a, b)
    assert (bool(newest), newest.a, newest.steps_only_in_a) == (False, str(a / "2"), [0])
    assert "the newest step of its run" in repr(newest)
    assert command("diff", a, b).stdout == f"{newest}\n"
    every = sk.diff(a, b, step="all")
    assert (every.equal, [bool(step) for step in every.steps.values()]) == (False, [True, False])
    assert every.differences == [
        sk.Difference("w", ("w",), "value", 1000, 3, 3),
        sk.Difference("new", ("new",), "only_in_b"),
    ]
    assert not run_json("diff", a, b, "--step=all", "--select=step", status=1)["differences"]
    assert [each.name for each in sk.diff(a, b, step=1, select="new").differences] == ["new"]
    assert sk.diff(a, a, step=[0, 1], select="w").differences[0].largest == 1
    with pytest.raises(sk.MismatchError, match="Did you mean step"):
        sk.diff(a, b, select="stp")
    with pytest.raises(ValueError, match="neither"):
        sk.diff(a / "1", b / "1", step=1)
