"""Faults, alone and together, that are done here to whole checkpoints of the corpus."""

import json
import shutil

import numpy as np
import pytest

import shardkeep as sk
from support import corpus
from support.corpus import cut, edit_json, flip, largest

KERNEL = ("params", "layer_0", "kernel")


@pytest.fixture
def unpack(tmp_path):
    return lambda name: corpus.unpack(name, tmp_path)


def unmerge(case):
    (case.tree / "manifest.ocdbt").unlink()
    shutil.rmtree(case.tree / "d")


@pytest.mark.parametrize(
    "harm",
    [
        lambda tree: largest(tree / "d").unlink(),
        lambda tree: flip(largest(tree / "d"), 100),
        lambda tree: cut(largest(tree / "d"), 0.5),
        lambda tree: flip(tree / "manifest.ocdbt", 40),
        lambda tree: cut(tree / "manifest.ocdbt", 0),
        lambda tree: (tree / "manifest.ocdbt").unlink(),
    ],
)
@pytest.mark.parametrize(
    "name", ["v0_11_39_two_process_replica_folders", "v0_9_0_ocdbt_zarr3_zeros"]
)
def test_process_stores_make_up_for_the_root_store(unpack, name, harm):
    case = unpack(name)
    harm(case.tree)
    case.assert_recoverable(says="index file")


def test_no_metadata_and_no_merge(unpack):
    case = unpack("v0_11_39_two_process")
    unmerge(case)
    (case.tree / "_METADATA").unlink()
    case.assert_recoverable(says="_METADATA is missing")


@pytest.mark.parametrize("process", [0, 1])
@pytest.mark.parametrize("has_metadata", [True, False])
def test_unmerged_with_a_process_store_missing(unpack, process, has_metadata):
    case = unpack("v0_11_39_two_process_replica_parallel")
    unmerge(case)
    shutil.rmtree(case.tree / f"ocdbt.process_{process}")
    if not has_metadata:
        (case.tree / "_METADATA").unlink()
    case.assert_damaged(says=f"ocdbt.process_{process}")


@pytest.mark.parametrize("has_metadata", [True, False])
def test_a_zarr3_chunk_that_was_promised_is_not_zeros(unpack, has_metadata):
    case = unpack("v0_11_39_zarr3")
    (case.tree / "params.layer_0.kernel/c/0/0").unlink()
    if not has_metadata:
        (case.tree / "_METADATA").unlink()
    case.assert_damaged(lost=[KERNEL], says="c/0/0")


@pytest.mark.parametrize("has_metadata", [True, False])
@pytest.mark.parametrize(
    "harm",
    [
        lambda array: (array / ".zarray").unlink(),
        lambda array: cut(array / ".zarray", 0.5),
        lambda array: cut(array / "0.0", 0),
        lambda array: edit_json(array / ".zarray", shape=[1, 1]),
        shutil.rmtree,
    ],
)
def test_one_plain_array_is_harmed(unpack, harm, has_metadata):
    case = unpack("v0_11_39_zarr2")
    harm(case.tree / "params.layer_0.kernel")
    if not has_metadata:
        (case.tree / "_METADATA").unlink()
    case.assert_damaged(lost=[KERNEL])


def test_strings_file_missing_or_cut(unpack):
    case = unpack("v0_11_39_scalars_strings_empties")
    cut(case.tree / "_strings.json", 0.8)
    case.assert_damaged(lost=[("unicode",)], says="_strings.json")
    (case.tree / "_strings.json").unlink()
    strings = [path for path, leaf in case.leaves.items() if leaf["kind"] == "string"]
    case.assert_damaged(lost=strings, says="_strings.json is missing")


@pytest.mark.parametrize("fraction", [0, 0.3, 0.99])
@pytest.mark.parametrize("name", ["v0_11_39_ocdbt_zarr3", "v0_4_4_ocdbt_merged"])
def test_metadata_cut_short(unpack, name, fraction):
    case = unpack(name)
    cut(case.tree / "_METADATA", fraction)
    case.assert_recoverable(says="_METADATA is damaged")


@pytest.mark.parametrize("old", ['"key": "embed"', "('embed',)"])
def test_a_key_changed_in_one_of_its_two_places(unpack, old):
    case = unpack("v0_11_39_ocdbt_zarr2")
    path = case.tree / "_METADATA"
    path.write_text(path.read_text().replace(old, old.replace("embed", "emced")))
    case.assert_recoverable(says="_METADATA is damaged")


def test_an_array_that_metadata_does_not_list(unpack):
    case = unpack("v0_11_39_ocdbt_zarr2")
    entries = json.loads((case.tree / "_METADATA").read_text())["tree_metadata"]
    del entries["('embed',)"]
    edit_json(case.tree / "_METADATA", tree_metadata=entries)
    case.assert_recoverable(says="does not list")


@pytest.mark.parametrize(
    ("name", "flag", "value"),
    [
        ("v0_11_39_ocdbt_zarr2", "use_ocdbt", False),
        ("v0_11_39_zarr3", "use_ocdbt", True),
        ("v0_11_39_zarr2", "use_zarr3", True),
    ],
)
def test_a_wrong_flag(unpack, name, flag, value):
    case = unpack(name)
    edit_json(case.tree / "_METADATA", **{flag: value})
    case.assert_recoverable(says=flag)


@pytest.mark.parametrize("file", ["_sharding", "array_metadatas/process_0", "_CHECKPOINT_METADATA"])
def test_a_file_without_values_is_cut(unpack, file):
    case = unpack("v0_11_39_ocdbt_zarr2")
    cut(case.tree / file, 0.5)
    case.assert_recoverable(says=file)


@pytest.mark.parametrize(
    "harm",
    [
        lambda store: cut(largest(store / "d"), 0.5),
        lambda store: (store / "manifest.ocdbt").unlink(),
    ],
)
def test_a_nested_store_is_harmed(unpack, harm):
    case = unpack("v0_4_1_mixed_nested_stores")
    harm(case.tree / "enc/attn")
    case.assert_damaged(lost=[("enc/attn/out", "w")], says="enc/attn/")


def test_a_damaged_node_loses_only_its_own_keys(unpack):
    case = unpack("v0_11_39_btree_interior")
    file = largest(case.tree / "d")
    flip(file, file.read_bytes().index(b"\x0c\xdb\x20\xde") + 20)
    case.assert_damaged(says="checksum")
    assert not all(leaf.lost for leaf in sk.inspect(case.tree).leaves)


def test_msgpack_missing_beside_metadata(unpack):
    case = unpack("v0_4_4_ocdbt_merged")
    (case.tree / "checkpoint").unlink()
    case.assert_damaged(lost=[("host", "1")], says="msgpack")


@pytest.mark.parametrize("name", ["v0_2_7_zarr2_aggregate", "flax_legacy_msgpack_chunked"])
def test_no_cut_of_a_msgpack_file_goes_unnoticed(unpack, name):
    case = unpack(name)
    file = case.tree if case.tree.is_file() else case.tree / "checkpoint"
    data = file.read_bytes()
    for size in range(0, len(data), len(data) // 60):
        file.write_bytes(data[:size])
        with pytest.raises(sk.CorruptError):
            corpus.load(case.tree)


@pytest.mark.parametrize("item", ["state", "config"])
def test_an_item_folder_is_missing(unpack, item):
    case = unpack("v0_11_39_manager_run")
    shutil.rmtree(case.root / "ckpt_300" / item)
    with pytest.raises(sk.CorruptError, match=item):
        corpus.load(case.root)


def test_an_unfinished_save_opens_only_by_its_own_name(unpack):
    case = unpack("v0_11_39_manager_run")
    items, messages = corpus.load(case.root / "ckpt_400.orbax-checkpoint-tmp")
    assert corpus.described(items["state"]).keys() == case.leaves.keys()
    assert "temporary name" in messages[0]
    for step in (100, 200, 300):
        shutil.rmtree(case.root / f"ckpt_{step}")
    with pytest.raises(sk.NotFoundError, match="did not finish: ckpt_400"):
        sk.load(case.root)


@pytest.mark.parametrize("harm", [lambda path: path.unlink(), lambda path: flip(path, 30)])
def test_our_checkpoint_without_its_records(tmp_path, harm):
    tree = {"w": np.arange(5000.0), "list": [1, "text", None]}
    for name, saved in {"plain": tree, "special": tree | {"large": 2**100}}.items():
        sk.save(tmp_path / name, saved)
        for record in (tmp_path / name).glob("_SHARDKEEP*"):
            harm(record)
    loaded, messages = corpus.load(tmp_path / "plain")
    assert corpus.described(loaded) == corpus.described(tree)
    assert "_SHARDKEEP" in messages[0]
    with pytest.raises(sk.CorruptError, match="large"):
        corpus.load(tmp_path / "special")


def test_our_data_files_alone(tmp_path):
    sk.save(tmp_path / "whole", {"w": np.arange(5000.0)})
    shutil.copytree(tmp_path / "whole/d", tmp_path / "part/d")
    with pytest.raises(sk.CorruptError, match="did not finish"):
        sk.load(tmp_path / "part")


@pytest.mark.parametrize("name", ["v0_2_7_zarr2_aggregate", "v0_3_5_zarr2_slash_keys"])
def test_an_early_tree_without_its_msgpack_file_is_not_taken_for_whole(name, tmp_path):
    case = corpus.unpack(name, tmp_path)
    (case.tree / "checkpoint").unlink()
    with pytest.raises(sk.CorruptError, match="msgpack"):
        sk.load(case.tree)
    stored = {str(path.parent.relative_to(case.tree)) for path in case.tree.rglob(".zarray")}
    assert sk.repair(case.tree, tmp_path / "out").lost == [("<unknown leaves>",)]
    saved = {".".join(path) for path in corpus.described(sk.load(tmp_path / "out"))}
    assert stored <= saved


def test_a_msgpack_tree_beyond_the_limit_is_refused_whole(tmp_path):
    key = b"\xda\xff\xff" + b"k" * 0xFFFF
    (tmp_path / "a.msgpack").write_bytes(b"\x81" + key + b"\xdc\xff\xff" + b"\xc0" * 0xFFFF)
    with pytest.raises(sk.CorruptError, match="more than the limit"):
        sk.inspect(tmp_path / "a.msgpack")
