"""No flipped bit, truncation or missing file ever gives a wrong value."""

import collections

import jax
import numpy as np
import pytest

import shardkeep as sk
from support.helpers import (
    COMPRESSIONS,
    assert_same,
    files_in,
    flip_bit,
    make_mesh,
    on_host,
    random_array,
    remove_records,
    shard,
)


@pytest.fixture(scope="module")
def tree():
    return {
        "w": shard(random_array(0, (8, 6)), make_mesh(x=4), "x"),
        "zeros": np.zeros(40, np.int16),
        "key": jax.random.key(1),
        "rest": (3, "text", b"raw", None, 2**80, {7: 0.5}),
    }


def data_files(path):
    return [file for file in files_in(path / "d") if not file.name.endswith("-index")]


def damaged_versions(whole, rng):
    """For a small file: a flip in each byte, truncations, other contents, and None for gone."""
    for offset in rng.permutation(len(whole))[:300]:
        yield whole[:offset] + bytes([whole[offset] ^ 1 << rng.integers(8)]) + whole[offset + 1 :]
    for size in {0, len(whole) - 1, *rng.integers(len(whole), size=20)}:
        yield whole[:size]
    yield from (bytes(len(whole)), rng.bytes(len(whole)), None)


@pytest.mark.parametrize("compression", [None, "small"])
def test_damage_to_data_is_an_error_and_to_any_other_file_costs_nothing(
    tmp_path, tree, compression
):
    sk.save(tmp_path, tree, compression=compression)
    expected, rng = on_host(tree), np.random.default_rng(0)
    expected = {key: expected[key] for key in tree}
    for file in files_in(tmp_path):
        whole, holds_data = file.read_bytes(), file in data_files(tmp_path)
        versions = list(damaged_versions(whole, rng))
        # A load reads nothing of the files that are there for Orbax.
        for version in versions if holds_data or file.name == "_SHARDKEEP" else versions[-30:]:
            file.unlink() if version is None else file.write_bytes(version)
            if holds_data:
                with pytest.raises(sk.CorruptError):
                    sk.load(tmp_path)
            else:
                assert_same(sk.load(tmp_path), expected)
        file.write_bytes(whole)


@pytest.mark.parametrize("compression", COMPRESSIONS)
def test_flips_in_chunks_that_are_read_straight_into_their_arrays(tmp_path, compression):
    mesh = make_mesh(x=4)
    w = shard(random_array(0, (512, 512)), mesh, "x")
    targets = [None, w, shard(w, mesh, None, "x"), np.empty(w.shape, np.float16)]
    sk.save(tmp_path, w, compression=compression)
    (file,) = data_files(tmp_path)
    size, rng = file.stat().st_size, np.random.default_rng(1)
    for number, offset in enumerate([0, 2**18, 2**18 + 5, size - 1, *rng.integers(size, size=20)]):
        flip_bit(file, offset, number % 8)
        with pytest.raises(sk.CorruptError):
            sk.load(tmp_path, targets[number % 4])
        flip_bit(file, offset, number % 8)
    assert_same(sk.load(tmp_path, w), w)


@pytest.mark.parametrize("fault", ["flip", "truncation"])
def test_the_error_names_the_leaf_and_the_file_and_the_rest_still_loads(tmp_path, fault):
    tree = {"first": random_array(0, (2**16,)), "layer": {"last": random_array(1, (2**16,))}}
    sk.save(tmp_path, tree)
    (file,) = data_files(tmp_path)
    offset = file.stat().st_size * 3 // 4
    flip_bit(file, offset) if fault == "flip" else file.write_bytes(file.read_bytes()[:offset])
    with pytest.raises(sk.CorruptError, match=rf"(?s)layer\.last.*{file.name}.*shardkeep verify"):
        sk.load(tmp_path)
    intact = {"first": tree["first"]}
    assert_same(sk.load(tmp_path, intact, extra="ignore"), intact)
    with pytest.raises(sk.CorruptError):
        sk.load(tmp_path, tree, missing="keep")


def test_a_lost_record_is_reported_once(tmp_path, tree, logged):
    sk.save(tmp_path, tree)
    (tmp_path / "_SHARDKEEP").unlink()
    assert_same(sk.load(tmp_path, tree), tree)
    (message,) = logged()
    assert "_SHARDKEEP is missing" in message
    assert "shardkeep repair" in message


@pytest.mark.parametrize("fault", ["removed", "flipped"])
def test_without_either_record_the_files_for_orbax_are_read(tmp_path, tree, fault, logged):
    tree = {**tree, "rest": (3, "text", b"raw", None, {7: 0.5})}
    sk.save(tmp_path, tree)
    if fault == "removed":
        remove_records(tmp_path)
    for record in tmp_path.glob("_SHARDKEEP*"):
        flip_bit(record, 40)
    assert_same(sk.load(tmp_path, tree), tree)
    assert "_SHARDKEEP" in logged()[0]
    flip_bit(data_files(tmp_path)[0], 0)
    with pytest.raises(sk.CorruptError):
        sk.load(tmp_path, tree)


@pytest.mark.parametrize(
    "tree",
    [
        {"w": 1, "large": 2**80},
        {"a.b": 1, "a": {"b": 2}},
        collections.OrderedDict([(1, 1), ("1", 2)]),
        collections.OrderedDict([(1, None), ("1", "text")]),
    ],
    ids=["large integer", "same name", "same key", "same key of a string"],
)
def test_a_leaf_that_only_the_record_knows_is_not_dropped_with_it(tmp_path, tree):
    sk.save(tmp_path, tree)
    remove_records(tmp_path)
    with pytest.raises(sk.CorruptError, match="record"):
        sk.load(tmp_path)


def test_without_the_records_a_second_fault_still_gives_no_wrong_array(tmp_path, tree):
    tree = on_host({"w": tree["w"], "zeros": tree["zeros"], "one": np.ones(3)})
    sk.save(tmp_path, tree)
    remove_records(tmp_path)
    rng, outcomes = np.random.default_rng(2), collections.Counter()
    for file in files_in(tmp_path):
        whole = file.read_bytes()
        for version in list(damaged_versions(whole, rng))[-80:]:
            file.unlink() if version is None else file.write_bytes(version)
            try:
                assert_same(sk.load(tmp_path, tree), tree)
                outcomes["right"] += 1
            except (sk.CorruptError, sk.MismatchError):
                outcomes["refused"] += 1
        file.write_bytes(whole)
    assert outcomes["right"]
    assert outcomes["refused"]
