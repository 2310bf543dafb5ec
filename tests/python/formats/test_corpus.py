"""Every checkpoint that a real Orbax or Flax release wrote for the corpus."""

import numpy as np
import pytest

import shardkeep as sk
from support import corpus


@pytest.mark.parametrize("name", corpus.NAMES)
def test_case(name, tmp_path):
    case = corpus.unpack(name, tmp_path)
    if case.state == "healthy":
        case.assert_healthy()
    elif case.state == "recoverable":
        case.assert_recoverable(says="shardkeep repair")
    else:
        case.assert_damaged(lost=case.lost)


def test_a_run_means_its_newest_committed_step(tmp_path):
    case = corpus.unpack("v0_11_39_manager_run", tmp_path)
    items = sk.load(case.root)
    assert items.keys() == {"config", "state"}
    assert corpus.described(items["state"]) == case.leaves
    assert items["config"] == sk.load(case.root / "ckpt_300" / "config")


def test_a_step_without_its_commit_file_counts_if_it_has_a_commit_time(tmp_path, logged):
    case = corpus.unpack("v0_12_4_commit_file_mode", tmp_path)
    assert sk.inspect(case.root).path == str(case.root / "2")
    (case.root / "2" / "_CHECKPOINT_METADATA").write_text('{"commit_timestamp_nsecs": null}')
    assert sk.inspect(case.root).path == str(case.root / "1")
    assert "passing over 2 (not a committed checkpoint)" in logged()[0]


def test_containers_and_scalars_keep_their_types(tmp_path):
    tree = sk.load(corpus.unpack("v0_11_39_scalars_strings_empties", tmp_path).tree)
    types = {"int": int, "float": float, "bool": bool, "np_f16": np.float16, "np_0d": np.ndarray}
    types |= {"dict": dict, "list": list, "tuple": tuple, "nested": list}
    assert {key: type(tree[key]) for key in types} == types


def test_a_split_flax_array_spans_many_chunks(tmp_path, monkeypatch):
    from flax import serialization

    monkeypatch.setattr(serialization, "MAX_CHUNK_SIZE", 1_500_004)
    values = np.random.default_rng(0).integers(0, 2**31, 3 * 700 * 701, np.int32)
    tree = {"w": values.reshape(3, 700, 701), "row": values[:400_001], "c": 1 + 2j, "b": b"xyz"}
    (tmp_path / "checkpoint_7").write_bytes(serialization.msgpack_serialize(tree))
    assert corpus.described(sk.load(tmp_path)) == corpus.described(tree)
