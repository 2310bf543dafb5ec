import os
import pickle
import shutil

import ml_dtypes
import numpy as np
import pytest

import shardkeep as sk
from support import corpus
from support.command_line import run, run_json
from support.helpers import files_in, flip_bit, snapshot


def small_tree(seed=0):
    rng = np.random.default_rng(seed)
    return {"params": {"w": rng.normal(size=(40, 30)), "b": rng.normal(size=30)}, "note": "hi"}


def data_file(folder):
    return corpus.largest(folder / "d", "*-0-*")


def flip_value(folder, array):
    path = data_file(folder)
    flip_bit(path, path.read_bytes().index(array.tobytes()) + 5)


@pytest.mark.parametrize("name", corpus.NAMES)
def test_state_and_lost_leaves_match_the_corpus(name, tmp_path):
    case = corpus.unpack(name, tmp_path)
    report = sk.verify(case.tree)
    assert (report.state, set(report.lost)) == (case.state, case.lost)
    assert bool(report.problems) == (case.state != "healthy")
    printed = run_json("verify", case.tree, status=0 if case.state == "healthy" else 1)
    assert (printed["state"], set(map(tuple, printed["lost"]))) == (case.state, case.lost)
    assert [each["message"] for each in printed["problems"]] == list(map(str, report.problems))
    assert sk.verify(case.root, quick=True).state == case.state


def test_it_says_whether_there_are_checksums(tmp_path):
    theirs = sk.verify(corpus.unpack("v0_11_39_ocdbt_zarr2", tmp_path).tree)
    assert theirs.checksums == "none"
    assert "no checksums" in str(theirs)
    sk.save(tmp_path / "ours", small_tree())
    ours = sk.verify(tmp_path / "ours")
    assert ours.checksums == "all"
    assert "no checksums" not in str(ours)
    assert pickle.loads(pickle.dumps(ours)) == ours


def test_a_bad_chunk_loses_only_its_leaf_and_only_a_full_read_sees_it(tmp_path):
    tree = small_tree()
    sk.save(tmp_path, tree)
    flip_value(tmp_path, tree["params"]["w"])
    before = snapshot(tmp_path)
    report = sk.verify(tmp_path)
    assert (report.state, report.lost) == ("damaged", [("params", "w")])
    assert data_file(tmp_path).name in str(report.problems[0])
    assert f"shardkeep repair {tmp_path} --out" in str(report)
    quick = sk.verify(tmp_path, quick=True)
    assert quick.state == "healthy"
    assert "no array was read" in str(quick)
    assert snapshot(tmp_path) == before


@pytest.mark.parametrize("compression", [None, "zstd"])
def test_a_flipped_bit_anywhere_is_noticed(tmp_path, compression):
    tree = {**small_tree(), "large": np.arange(70_000, dtype=np.float32)}
    sk.save(tmp_path, tree, compression=compression)
    for path in files_in(tmp_path):
        size = path.stat().st_size
        for offset in np.linspace(0, size - 1, 40 if path == data_file(tmp_path) else 4, dtype=int):
            flip_bit(path, offset)
            expected = "damaged" if path == data_file(tmp_path) else "recoverable"
            assert sk.verify(tmp_path).state == expected, (path, offset)
            flip_bit(path, offset)
    assert sk.verify(tmp_path).state == "healthy"


def test_a_broken_zstd_stream_of_orbax_is_found(tmp_path):
    case = corpus.unpack("v0_11_39_zarr2", tmp_path)
    chunk = corpus.largest(case.tree, "*/0.0")
    corpus.cut(chunk, 0.9)
    assert [".".join(keys) for keys in sk.verify(case.tree).lost] == [chunk.parent.name]


def test_what_cannot_be_opened_is_damaged_and_what_is_absent_is_an_error(tmp_path):
    sk.save(tmp_path / "a", small_tree())
    for path in files_in(tmp_path / "a"):
        if path != data_file(tmp_path / "a"):
            path.unlink()
    report = sk.verify(tmp_path / "a")
    assert (report.state, report.problems[0].kind) == ("damaged", "unreadable")
    assert run_json("verify", tmp_path / "a", status=1)["state"] == "damaged"
    with pytest.raises(sk.NotFoundError):
        sk.verify(tmp_path / "b")


def test_values_that_are_not_finite(tmp_path):
    large = np.zeros((1025, 1023), np.float32)
    large[[0, 512, -1], [0, 7, -1]] = np.nan, np.inf, np.nan
    half = np.array([1, -np.inf], ml_dtypes.bfloat16)
    sk.save(tmp_path, {"large": large, "half": half, "z": np.array([complex(0, np.nan)]), "n": 3})
    assert sk.verify(tmp_path).non_finite == {}
    report = sk.verify(tmp_path, nan=True)
    assert report.state == "healthy"
    assert report.non_finite == {("large",): 3, ("half",): 1, ("z",): 1}
    found = run_json("verify", tmp_path, "--nan", status=1)["non_finite"]
    assert {"path": ["large"], "nan": 2, "infinite": 1} in found
    with pytest.raises(ValueError, match="quick"):
        sk.verify(tmp_path, quick=True, nan=True)


def test_a_run_has_each_step_and_names_the_newest_intact_one(tmp_path):
    for step in (1, 2, 3, 10):
        sk.save(tmp_path / str(step), {**small_tree(), "loss": np.nan if step == 3 else 1.0})
    os.truncate(data_file(tmp_path / "10"), 100)
    (tmp_path / "2" / "_METADATA").unlink()
    shutil.copytree(tmp_path / "1", tmp_path / "11.orbax-checkpoint-tmp")

    report = sk.verify(tmp_path)
    states = {1: "healthy", 2: "recoverable", 3: "healthy", 10: "damaged"}
    assert {number: step.state for number, step in report.steps.items()} == states
    assert (report.state, report.newest_intact) == ("damaged", 3)
    assert f"--fill-from {tmp_path / '3'}" in str(report)
    assert sk.verify(tmp_path, nan=True).newest_intact == 2

    shutil.rmtree(tmp_path / "10")
    printed = run_json("verify", tmp_path, status=1)
    assert (printed["state"], printed["newest_intact"]) == ("healthy", 3)
    assert [step["step"] for step in printed["steps"]] == [1, 2, 3]
    assert [step["state"] for step in printed["skipped"]] == ["unfinished"]
    assert "newest intact step is 3" in run("verify", tmp_path, status=1).stdout


def test_the_leaves_of_a_step_with_several_items_start_with_their_item(tmp_path):
    case = corpus.unpack("v0_11_39_manager_run", tmp_path)
    (case.tree.parent / "config" / "metadata").write_text("{")
    assert sk.verify(case.tree.parent).lost == [("config",)]
    assert sk.verify(case.tree).state == "healthy"
