"""`convert`: what it writes, what it refuses, and what it leaves when it fails."""

import json
import os

import jax
import ml_dtypes
import numpy as np
import pytest
from safetensors import safe_open
from safetensors.numpy import load_file, save_file

import shardkeep as sk
from support import corpus
from support.command_line import run, run_json
from support.helpers import (
    assert_same,
    file_size_limit,
    files_in,
    flip_bit,
    make_mesh,
    names_in,
    random_array,
    shard,
    snapshot,
)
from support.racing_exports import RACING_SHARD_SIZES, race_exports

PARAMS = {f"w{i}": np.full((64, 16), i / 3, np.float32) for i in range(4)}
STATE = {"params": PARAMS, "opt": (np.arange(3), None), "step": 7, "name": "run a"}


@pytest.fixture
def source(tmp_path):
    sk.save(tmp_path / "source", STATE, metadata={"epoch": 2, "note": "é", "more": [None]})
    return tmp_path / "source"


def dotted(tree):
    pairs = jax.tree.flatten_with_path(tree)[0]
    return {jax.tree_util.keystr(path, simple=True, separator="."): x for path, x in pairs}


@pytest.mark.parametrize("name", corpus.NAMES)
def test_checkpoints_of_any_age(tmp_path, name):
    case = corpus.unpack(name, tmp_path / "old")
    if case.state == "damaged":
        with pytest.raises(sk.CorruptError):
            sk.convert(case.tree, tmp_path / "new")
        assert names_in(tmp_path) == ["old"]
        return
    sk.convert(case.tree, tmp_path / "new", compression="fast")
    tree = sk.load(tmp_path / "new")
    assert corpus.described(tree) == corpus.described(sk.load(case.tree))
    # The others have types or names that safetensors cannot hold.
    if not any(word in name for word in ("dtypes", "odd_keys")) and name != "flax_legacy_msgpack":
        sk.convert(case.tree, tmp_path / "m.safetensors")
        changes = run_json("diff", case.tree, tmp_path / "m.safetensors", status=None)
        # A typed PRNG key changes its type, and not its data.
        for each in changes["differences"]:
            assert each["a"]["kind"] != "array" or each["differing"] == 0


@pytest.mark.parametrize("compression", ["none", "fast", "small", "zstd"])
def test_the_command_writes_what_a_load_would_give(source, tmp_path, compression):
    options = ["--select", "params.w[01]", "--select", "step", "--rename", "params=net.dense"]
    out = tmp_path / "out"
    report = run_json(
        "convert", *options, source, out, "--dtype", "bfloat16", "--compression", compression
    )
    assert (report["path"], report["leaves"], report["bytes"]) == (str(out), 3, 4104)
    dense = {name: PARAMS[name].astype(ml_dtypes.bfloat16) for name in ("w0", "w1")}
    assert_same(sk.load(out), {"net": {"dense": dense}, "step": 7})
    assert sk.inspect(out).metadata == sk.inspect(source).metadata
    data = max(file.stat().st_size for file in (out / "d").iterdir() if "index" not in file.name)
    assert (data > 4096) == (compression == "none")


def test_shardings_and_keys_are_kept_and_orbax_reads_the_result(tmp_path):
    import orbax.checkpoint as ocp

    mesh = make_mesh(x=4)
    tree = {"w": shard(random_array(0, (8, 4)), mesh, "x"), "key": jax.random.key(3)}
    with sk.Manager(tmp_path / "run") as manager:
        manager.save(5, tree, metrics={"loss": 1.0})
    sk.convert(tmp_path / "run", tmp_path / "alone", rename=str.upper)
    assert sk.load(tmp_path / "alone", mesh=mesh)["W"].sharding == tree["w"].sharding
    assert_same(sk.load(tmp_path / "alone", mesh=mesh)["KEY"], tree["key"], shardings=False)
    assert_same(ocp.StandardCheckpointer().restore(tmp_path / "alone")["W"], tree["w"])

    sk.convert(tmp_path / "run", tmp_path / "other/5")
    with sk.Manager(tmp_path / "other") as manager:
        assert_same(manager.resume(tree), (tree, 5))
        assert manager.metrics(5) == {"loss": 1.0}

    sk.convert(tmp_path / "run", tmp_path / "m.safetensors", select="w")
    sk.convert(tmp_path / "m.safetensors", tmp_path / "back")
    assert_same(ocp.StandardCheckpointer().restore(tmp_path / "back"), {"w": np.array(tree["w"])})


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"select": "model"},
        {"select": ["model", "config"]},
        {"select": "config"},
        {"select": "model", "rename": {"model": ""}},
        {"select": "*.w0", "rename": {"ema": "_e"}},
    ],
)
def test_a_step_of_several_items(tmp_path, options):
    with sk.Manager(tmp_path / "run") as manager:
        manager.save(0, items={"model": PARAMS, "ema": PARAMS, "config": sk.Json({"a": 1})})
    sk.convert(tmp_path / "run", tmp_path / "out", **options)
    assert_same(sk.load(tmp_path / "out"), sk.load(tmp_path / "run", **options))
    with pytest.raises(ValueError, match="JSON item"):
        sk.convert(tmp_path / "run", tmp_path / "bad", rename={"": "all"})


def test_an_export_says_what_it_leaves_out(source, tmp_path, logged):
    report = sk.convert(source, tmp_path / "m.safetensors")
    assert (report.left_out, report.files, report.leaves) == ([("name",)], ["m.safetensors"], 6)
    assert "only arrays: name" in logged()[0]
    assert "only arrays: name" in repr(report)
    arrays = {name: np.asarray(x) for name, x in dotted(STATE).items() if name != "name"}
    assert_same(load_file(report.path), arrays)
    with safe_open(report.path, "np") as file:
        assert file.metadata() == {"epoch": "2", "note": "é", "more": "[null]", "format": "pt"}


@pytest.mark.parametrize(("size", "shards"), [(1, 4), ("8.6 kB", 2), ("13KiB", 2), ("5GB", 1)])
def test_shards_and_their_index(source, tmp_path, size, shards):
    out = tmp_path / "out"
    report = sk.convert(source, out / "model.safetensors", select="params", max_shard_size=size)
    names = [f"model-{i + 1:05}-of-{shards:05}.safetensors" for i in range(shards)]
    assert names_in(out) == report.files == [*names, "model.safetensors.index.json"]
    index = json.loads((out / report.files[-1]).read_text())
    assert index["metadata"] == {"total_size": 4 * 4096}
    tensors = {name: load_file(out / file)[name] for name, file in index["weight_map"].items()}
    assert_same(tensors, dotted({"params": PARAMS}))


def test_no_shard_is_larger_than_asked(source, tmp_path):
    for size in range(8200, 8600, 40):
        sk.convert(source, tmp_path / "m.safetensors", max_shard_size=size, overwrite=True)
        assert max(file.stat().st_size for file in tmp_path.glob("m-*")) <= size


def test_overwriting_needs_the_word_and_removes_the_old_model(source, tmp_path):
    out = tmp_path / "out"
    out.mkdir()
    (out / "config.json").write_text("{}")
    model = out / "m.safetensors"
    sk.convert(source, model)
    for size, select in [
        (1, "params"),
        (1, "params"),
        (1, "*.w[01]"),
        (None, "step"),
        (None, "opt"),
    ]:
        before = snapshot(out)
        with pytest.raises(sk.ExistsError, match="overwrite=True"):
            sk.convert(source, model, max_shard_size=size, select=select)
        assert snapshot(out) == before
        report = sk.convert(source, model, max_shard_size=size, select=select, overwrite=True)
        assert set(names_in(out)) == {"config.json", *report.files}
        assert sk.load(out).keys() == dotted(sk.load(source, select=select)).keys()

    run("convert", model, tmp_path / "ckpt")
    assert "--overwrite" in run("convert", source, tmp_path / "ckpt", status=2).stderr
    run("convert", source, tmp_path / "ckpt", "--overwrite")
    assert_same(sk.load(tmp_path / "ckpt"), STATE)
    with pytest.raises(sk.ExistsError):
        sk.convert(source, out, overwrite=True)


@pytest.mark.parametrize("overwrite", [False, True])
@pytest.mark.parametrize("sizes", RACING_SHARD_SIZES)
def test_exports_that_race(tmp_path, sizes, overwrite):
    files = race_exports(tmp_path, tmp_path / "out/m.safetensors", sizes, overwrite)
    assert set(names_in(tmp_path / "out")) == set(files)


def test_a_writer_that_died_in_its_turn_holds_nobody_up(source, tmp_path):
    turn = tmp_path / "m.safetensors.orbax-checkpoint-tmp-turn"
    turn.write_text("0" * 32)
    os.utime(turn, (0, 0))
    sk.convert(source, tmp_path / "m.safetensors")
    assert set(names_in(tmp_path)) == {"m.safetensors", "source"}


def test_the_source_is_never_replaced(source, tmp_path):
    sk.convert(source, tmp_path / "one.safetensors")
    shard_name = sk.convert(source, tmp_path / "m.safetensors", max_shard_size=1).files[0]
    before = snapshot(tmp_path)
    for origin, out in [
        ("source", "source"),
        ("source", "source/m.safetensors"),
        ("source", "."),
        ("one.safetensors", "one.safetensors"),
        ("m.safetensors", "m.safetensors"),
        ("m.safetensors", shard_name),
        (shard_name, "m.safetensors"),
    ]:
        with pytest.raises(ValueError, match="the source"):
            sk.convert(tmp_path / origin, tmp_path / out, overwrite=True)
    assert snapshot(tmp_path) == before


@pytest.mark.parametrize(
    ("name", "size"), [("out", None), ("m.safetensors", None), ("m.safetensors", 1)]
)
def test_a_failure_leaves_what_was_there(source, tmp_path, name, size):
    large = tmp_path / "large"
    sk.save(large, {"a": np.ones(8), "b": random_array(0, (300, 1000))})
    options = {"max_shard_size": size, "overwrite": True}
    for _ in ("new", "in use"):
        before = snapshot(tmp_path), names_in(tmp_path)
        with file_size_limit(100_000), pytest.raises(sk.StorageError):
            sk.convert(large, tmp_path / name, **options)
        assert (snapshot(tmp_path), names_in(tmp_path)) == before
        sk.convert(source, tmp_path / name, **options)
    flip_bit(max(files_in(large), key=lambda file: file.stat().st_size), 1_000_000)
    before = snapshot(tmp_path)
    with pytest.raises(sk.CorruptError, match="cannot load b"):
        sk.convert(large, tmp_path / name, **options)
    assert snapshot(tmp_path) == before


@pytest.mark.parametrize(
    ("tree", "message"),
    [
        ({"a.b": 1, "a": {"b": 2}}, "same dotted name"),
        ({"__metadata__": 1}, "cannot be the name"),
        (np.ones(2), "cannot be the name"),
        ({"q": np.ones(2, ml_dtypes.int4)}, "q is int4"),
        ({"name": "text"}, "no array"),
    ],
)
def test_what_safetensors_cannot_hold(tmp_path, tree, message):
    sk.save(tmp_path / "source", tree)
    with pytest.raises(ValueError, match=message):
        sk.convert(tmp_path / "source", tmp_path / "m.safetensors")
    assert names_in(tmp_path) == ["source"]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("out --select param", "Did you mean params"),
        ("out --rename params", "OLD=NEW"),
        ("out --rename step=a --rename step=b", "two rules"),
        ("out --dtype int8", "floating type"),
        ("out --compression gzip", "no compression"),
        ("out --max-shard-size 1GB", "is for safetensors"),
        ("m.safetensors --compression fast", "has no compression"),
        ("m.safetensors.index.json", "name of an index"),
        *((f"m.safetensors --max-shard-size={x}", "not a size") for x in ("0", "-1", "5XB", "nan")),
    ],
)
def test_wrong_calls(source, tmp_path, arguments, message):
    report = run_json("convert", source, *arguments.split(), status=2, cwd=tmp_path)
    assert message in report["error"]
    assert names_in(tmp_path) == ["source"]


def test_a_tensor_of_several_windows_is_cast_on_its_way(tmp_path):
    tensors = {"a": np.ones(3, "i1"), "w": np.arange(9_000_011, dtype=np.float32), "z": np.ones(5)}
    save_file(tensors, tmp_path / "a.safetensors")
    sk.convert(tmp_path / "a.safetensors", tmp_path / "b.safetensors", dtype="float64")
    assert_same(load_file(tmp_path / "b.safetensors"), tensors | {"w": tensors["w"].astype("f8")})
