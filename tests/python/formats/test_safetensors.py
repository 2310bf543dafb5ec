"""Reading what the safetensors library writes, and writing what it reads."""

import json
import logging
import os
import struct

import jax
import ml_dtypes
import numpy as np
import pytest
import safetensors
from jax.sharding import PartitionSpec
from safetensors.numpy import load_file, save_file

import shardkeep as sk
from support.command_line import run, run_json
from support.helpers import (
    COMMON_DTYPES,
    abstract,
    assert_same,
    make_mesh,
    on_host,
    random_array,
    random_sharding,
    random_tree,
    snapshot,
)

FLOAT8 = ["float8_e4m3fnuz", "float8_e5m2fnuz", "float8_e8m0fnu"]
DTYPES = [*COMMON_DTYPES, "int64", "uint64", "float64", *FLOAT8]
WEIGHTS = {f"h.{i}.w": np.linspace(i, 9, 128, dtype="f4").reshape(16, 8) for i in range(5)}
INDEX = "m.safetensors.index.json"


def tensors_in(file):
    """As the library parses them, whether or not it knows NumPy's name for their type."""
    return dict(safetensors.deserialize(file.read_bytes()))


def write_raw(file, header, data=b""):
    text = header if isinstance(header, bytes) else json.dumps(header).encode()
    file.write_bytes(struct.pack("<Q", len(text)) + text + data)
    return file


def entry(begin, end, shape, dtype="U8"):
    return {"dtype": dtype, "shape": shape, "data_offsets": [begin, end]}


@pytest.fixture
def sharded(tmp_path):
    """As Hugging Face lays a model out."""
    files = {name: f"m-0000{i // 2 + 1}-of-00003.safetensors" for i, name in enumerate(WEIGHTS)}
    for file in set(files.values()):
        part = {name: WEIGHTS[name] for name in files if files[name] == file}
        save_file(part, tmp_path / file, {"format": "pt"})
    (tmp_path / INDEX).write_text(json.dumps({"metadata": {"total_size": 1}, "weight_map": files}))
    (tmp_path / "config.json").write_text("{}")
    return tmp_path


def test_every_type_and_shape_goes_both_ways(tmp_path):
    tensors = {dtype: random_array(0, (3, 5), dtype) for dtype in DTYPES}
    tensors |= {"scalar": np.array(2.5), "empty": np.ones((0, 4)), 'é "\n/..': np.ones(1, "i1")}
    theirs, ours = tmp_path / "theirs.safetensors", tmp_path / "ours.safetensors"
    save_file(tensors, theirs, {"format": "np"})
    assert_same(sk.load(theirs), tensors)
    sk.convert(theirs, tmp_path / "ckpt")
    sk.convert(tmp_path / "ckpt", ours)
    assert tensors_in(ours) == tensors_in(theirs)
    with safetensors.safe_open(ours, "np") as file:
        assert file.metadata() == {"format": "np"}
    (length,) = struct.unpack_from("<Q", ours.read_bytes())
    header = json.loads(ours.read_bytes()[8 : 8 + length])
    for name, array in tensors.items():
        assert (8 + length + header[name]["data_offsets"][0]) % array.itemsize == 0


@pytest.mark.parametrize("shape", [(1009, 1000), (3, 300_007), (1_000_003,), (2, 5, 70_001)])
def test_tensors_of_many_chunks(tmp_path, shape):
    """The first can overhang into the second, which ends with the file."""
    tensors = {"a": random_array(0, shape), "b": random_array(1, shape)}
    save_file(tensors, tmp_path / "m.safetensors")
    assert_same(sk.load(tmp_path), tensors)
    sk.convert(tmp_path / "m.safetensors", tmp_path / "copy.safetensors")
    assert_same(load_file(tmp_path / "copy.safetensors"), tensors)


@pytest.mark.parametrize("seed", range(4))
def test_an_export_loads_into_its_nested_tree_on_any_sharding(tmp_path, seed):
    tree, rng = random_tree(seed), np.random.default_rng(seed)
    sk.save(tmp_path / "ckpt", tree)
    model = tmp_path / "out/m.safetensors"
    sk.convert(tmp_path / "ckpt", model, max_shard_size=[None, 1, 900, "1GB"][seed])
    like = abstract(tree, lambda array: random_sharding(rng, array.shape))
    loaded = sk.load(model, like)
    assert_same(loaded, tree, shardings=False)
    for array, wanted in zip(jax.tree.leaves(loaded), jax.tree.leaves(like), strict=True):
        assert getattr(array, "sharding", None) == getattr(wanted, "sharding", None)
    assert run_json("diff", tmp_path / "ckpt", model)["equal"]


def test_a_slice_reads_only_its_range(tmp_path, caplog):
    table = np.arange(2048 * 1024, dtype=np.float32).reshape(2048, 1024)
    save_file({"a": table, "b": table[:256]}, tmp_path / "m.safetensors")
    with caplog.at_level(logging.INFO, "shardkeep"):
        assert_same(sk.load(tmp_path, select="b"), {"b": table[:256]})
    assert "read 1.0 MiB" in caplog.text
    assert run_json("show", tmp_path, "a[2047, :2]")["values"] == table[2047, :2].tolist()


def test_a_tensor_beyond_4_gib(tmp_path):
    far, w = 2**32 + 8, WEIGHTS["h.0.w"]
    header = {"hole": entry(0, far, [far]), "w": entry(far, far + w.nbytes, w.shape, "F32")}
    file = write_raw(tmp_path / "m.safetensors", header)
    with file.open("r+b") as sparse:
        sparse.seek(far - 1, os.SEEK_END)
        sparse.write(b"\7" + w.tobytes())
    assert_same(sk.load(file, select="w"), {"w": w})
    assert run_json("show", file, "hole[-2:]")["values"] == [0, 7]
    sk.convert(file, tmp_path / "w.safetensors", select="w")
    assert_same(load_file(tmp_path / "w.safetensors"), {"w": w})


def test_metadata_in_any_script_is_exported_as_it_is(tmp_path):
    texts = {"emoji": "\N{HUGGING FACE}", "korean": "\ud55c", "path": "C:\\udata"}
    sk.save(tmp_path / "ckpt", WEIGHTS, metadata=texts | {"half": "\ud83e", "number": 3})
    sk.convert(tmp_path / "ckpt", tmp_path / "a.safetensors")
    sk.convert(tmp_path / "a.safetensors", tmp_path / "b.safetensors")
    with safetensors.safe_open(tmp_path / "b.safetensors", "np") as file:
        assert file.metadata() == texts | {"half": '"\\ud83e"', "number": "3", "format": "pt"}


def test_a_sharded_model_opens_by_any_of_its_names(sharded):
    for path in (sharded, sharded / INDEX, sharded / "m.safetensors"):
        assert_same(sk.load(path), WEIGHTS)
    assert list(sk.load(sharded / "m-00003-of-00003.safetensors")) == ["h.4.w"]
    assert sk.inspect(sharded).metadata == {"format": "pt"}
    assert "safetensors (3 shards), 5 leaves" in run("ls", sharded).stdout
    report = run_json("verify", sharded)
    assert (report["state"], report["checksums"]) == ("healthy", "none")

    mesh = make_mesh(x=8)
    assert all(array.sharding.mesh == mesh for array in sk.load(sharded, mesh=mesh).values())
    like = {"layers": [{"w": PartitionSpec(None, "x")}] * 5}
    loaded = sk.load(sharded, like, mesh=mesh, rename={"h": "layers"}, dtype="bfloat16")
    expected = [{"w": w.astype(ml_dtypes.bfloat16)} for w in WEIGHTS.values()]
    assert_same(on_host(loaded), {"layers": expected})


def test_a_file_is_known_without_its_suffix(tmp_path):
    save_file(WEIGHTS, tmp_path / "blob")
    assert_same(sk.load(tmp_path / "blob"), WEIGHTS)


def test_a_damaged_shard_costs_only_its_tensors(sharded):
    first, second = (sharded / f"m-0000{i}-of-00003.safetensors" for i in (1, 2))
    first.write_bytes(first.read_bytes()[:-1])
    second.unlink()
    report = sk.verify(sharded)
    assert (report.state, report.lost) == ("damaged", [(f"h.{i}.w",) for i in (1, 2, 3)])
    with pytest.raises(sk.CorruptError, match=r"h\.1\.w.*cut short"):
        sk.load(sharded)
    with pytest.raises(sk.CorruptError, match="is missing"):
        sk.convert(sharded, sharded / "new.safetensors", select="h.[02]")
    assert list(sk.load(sharded, select=["h.0", "h.4"])) == ["h.0.w", "h.4.w"]
    before = snapshot(sharded)
    assert sk.repair(sharded, in_place=True).obstacle
    assert snapshot(sharded) == before
    (sharded / INDEX).unlink()
    with pytest.raises(sk.NotFoundError, match="no index"):
        sk.load(sharded)


@pytest.mark.parametrize(
    ("index", "message"),
    [
        ('{"weight_map": {"w": "../m.safetensors"}}', "outside its folder"),
        ('{"weight_map": {"w": "/m.safetensors"}}', "outside its folder"),
        ('{"weight_map": {"w": "m-00001-of-00003.safetensors"}}', "lacks what the index"),
        ('{"weight_map": {"w": 3}}', "damaged"),
        ('{"metadata": {}}', "no weight_map"),
        ('{"weight_map": {"w"', "cut short"),
    ],
)
def test_a_bad_index(sharded, index, message):
    (sharded / INDEX).write_text(index)
    with pytest.raises(sk.CorruptError, match=message):
        sk.load(sharded)


@pytest.mark.parametrize(
    ("header", "message"),
    [
        ({"w": entry(0, 4, [5])}, "needs 5"),
        ({"w": entry(4, 0, [4])}, "not a range"),
        ({"w": entry(-4, 0, [4])}, "not a range"),
        ({"w": entry(0, 4, [-2, -2])}, "entry w"),
        ({"w": entry(0, 0, [2**32, 2**32])}, "entry w"),
        ({"w": entry(0, 2**64, [4])}, "an integer"),
        ({"w": entry(0, 1, [1] * 99)}, "more than 64"),
        ({"w": entry(0, 2**49, [2**49])}, "cut short"),
        ({"w": entry(2**63 - 5, 2**63 - 1, [4])}, "cut short"),
        ({"w": entry(0, 4, [4]), "v": entry(3, 4, [1])}, "overlap"),
        ({"w": {"dtype": "U8"}}, "needs a dtype"),
        ({"w": entry(0, 4, [8], "F4")}, "type F4"),
        ({"__metadata__": {"a": 1}}, "__metadata__"),
        (b'{"__metadata__": null, "__metadata__": null}', "twice"),
        (b'{"w": {"x": ' + b"[" * 99_999, "nested"),
        (b"[]", "damaged"),
    ],
)
def test_a_bad_header(tmp_path, header, message):
    file = write_raw(tmp_path / "m.safetensors", header, b"data")
    with pytest.raises(sk.CorruptError, match=message):
        sk.load(file)
    assert sk.verify(file).state == "damaged"


@pytest.mark.parametrize(
    ("contents", "message"),
    [
        (b"", "empty"),
        (b"version https://git-lfs.github.com/spec/v1\n", "git lfs pull"),
        (b"\xff" * 8 + b"{}", "claims a header"),
    ],
)
def test_a_file_that_is_something_else(tmp_path, contents, message):
    (tmp_path / "m.safetensors").write_bytes(contents)
    with pytest.raises(sk.CorruptError, match=message):
        sk.load(tmp_path)


def test_stray_bytes_lose_nothing(tmp_path, logged):
    file = write_raw(tmp_path / "m.safetensors", {"w": entry(1, 3, [2])}, b"\0\1\2\3")
    assert sk.load(file)["w"].tolist() == [1, 2]
    assert "belong to no tensor" in logged()[0]
    assert "--in-place" not in run("verify", file, status=1).stdout
    run("repair", file, "--in-place", status=1)
    assert list(snapshot(tmp_path)) == [file.name]
    assert sk.load(write_raw(file, {})) == {}
