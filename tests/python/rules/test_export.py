"""`sk.export`: templates, ties, metadata, and many processes."""

import json
import re
from pathlib import Path

import jax
import ml_dtypes
import numpy as np
import pytest
from jax.sharding import NamedSharding, PartitionSpec
from safetensors import safe_open

import shardkeep as sk
from support import cluster, command_line
from support.helpers import assert_same, file_size_limit, names_in
from support.weights import layers, numbered, read_model, write_model

STACK = sk.Rule("w", "l.{i}.w", "l out in -> in l out")
TENSORS = layers(4, 8, 6)
TREE = {"w": np.stack([*TENSORS.values()]).transpose(2, 0, 1)}


def metadata_of(file):
    return safe_open(file, "np").metadata()


def test_a_template_gives_dtypes_metadata_and_its_other_files(tmp_path):
    narrow = {name: tensor.astype(ml_dtypes.bfloat16) for name, tensor in TENSORS.items()}
    model = write_model(tmp_path / "model", narrow, {"format": "flax"}, config={"a": 1}, vocab={})
    for other in (
        "pytorch_model.bin",
        "pytorch_model.bin.index.json",
        "flax_model.msgpack",
        ".git",
    ):
        (model / other).write_text("old weights")
    out = tmp_path / "out"
    report = sk.export(TREE, out, rules=[STACK], template=model, metadata={"step": 7})
    assert report.files == ["config.json", "vocab.json", "model.safetensors"]
    assert sorted(names_in(out)) == sorted(report.files)
    assert json.loads((out / "config.json").read_text()) == {"a": 1}
    assert metadata_of(report.path) == {"format": "flax", "step": "7"}
    assert_same(read_model(out), narrow)

    with pytest.raises(sk.ExistsError):
        sk.export(TREE, out, rules=[STACK], template=model)
    sk.export(TREE, out, rules=[STACK], template=model, overwrite=True, dtype="float32")
    assert_same(read_model(out), TENSORS)
    with pytest.raises(ValueError, match="source"):
        sk.export(TREE, model, rules=[STACK], template=model, overwrite=True)


def test_a_failed_export_leaves_no_file(tmp_path):
    model = write_model(tmp_path / "model", TENSORS, a_config={}, vocab="x" * 9000)
    with file_size_limit(8000), pytest.raises(sk.StorageError):
        sk.export(TREE, tmp_path / "out", rules=[STACK], template=model)
    assert list((tmp_path / "out").iterdir()) == []


def test_a_large_model_gets_shards_that_each_say_their_format(tmp_path):
    report = sk.export(TREE, tmp_path, rules=[STACK], max_shard_size=600)
    *shards, index = report.files
    assert (len(shards), index) == (2, "model.safetensors.index.json")
    assert [metadata_of(tmp_path / shard) for shard in shards] == [{"format": "pt"}] * 2
    assert_same(read_model(tmp_path), TENSORS)


def test_convert_adds_the_format_and_takes_metadata(tmp_path):
    sk.save(tmp_path / "ckpt", TREE, metadata={"format": "v2", "epoch": 1})
    file = tmp_path / "m.safetensors"
    command_line.run("convert", tmp_path / "ckpt", file, "--metadata", "by=me=you")
    assert metadata_of(file) == {
        "format": "pt",
        "source_format": "v2",
        "epoch": "1",
        "by": "me=you",
    }
    sk.convert(file, tmp_path / "n.safetensors", metadata={"format": "flax", "epoch": 2})
    assert metadata_of(tmp_path / "n.safetensors").items() >= {("format", "flax"), ("epoch", "2")}


@pytest.mark.parametrize("extra", [{"lora_a": numbered(2)}, {"note": "text"}])
def test_a_leaf_is_never_left_out_without_a_word(extra, tmp_path, logged):
    options = {"rules": [STACK], "template": write_model(tmp_path / "model", TENSORS, config={})}
    (name,) = extra
    with pytest.raises(sk.MismatchError, match=name):
        sk.export(TREE | extra, tmp_path / "out", **options)
    assert not (tmp_path / "out").exists()
    report = sk.export(TREE | extra, tmp_path / "out", extra="ignore", **options)
    assert report.left_out == [(name,)]
    assert name in logged()[0]


def test_what_only_the_template_has_is_an_error_or_is_kept(tmp_path):
    tensors = TENSORS | {"mask": numbered(3)}
    options = {"rules": [STACK], "template": write_model(tmp_path / "model", tensors)}
    with pytest.raises(sk.MismatchError, match="mask"):
        sk.export(TREE, tmp_path / "out", **options)
    with pytest.raises(sk.MismatchError, match=r"Rule.*4 of \(8, 6\).*\(6, 3, 8\).*l\.3\.w"):
        sk.export({"w": TREE["w"][:, :3]}, tmp_path / "out", **options)
    sk.export(TREE, tmp_path / "out", missing="keep", **options)
    assert_same(read_model(tmp_path / "out"), tensors)


@pytest.mark.parametrize(
    ("name", "rules"),
    [
        ("a", [sk.Rule("a", "e"), sk.Rule("head", "e", "v d -> d v")]),
        ("a", [sk.Rule("head", "e", "v d -> d v", scale=0.3), sk.Rule("a", "e")]),
        ("e", [sk.Rule("head", "e", "v d -> d v")]),
    ],
)
def test_tied_leaves_are_written_once_if_they_are_still_equal(name, rules, tmp_path):
    tensors = {"e": numbered(5, 3)}
    model = write_model(tmp_path / "model", tensors)
    tree = sk.load(model, {name: numbered(5, 3), "head": numbered(3, 5)}, rules=rules)
    for folder, template in (("x", model), ("y", None)):
        sk.export(tree, tmp_path / folder, rules=rules, template=template)
        assert_same(read_model(tmp_path / folder), tensors)
    tree["head"][2, 4] += 1
    with pytest.raises(sk.MismatchError, match="two leaves make e, but their values differ"):
        sk.export(tree, tmp_path / "z", rules=rules, template=model)


def test_a_tie_is_checked_when_the_template_keeps_it_in_a_box(tmp_path):
    sk.save(tmp_path / "nnx", {"e": {"value": numbered(2)}})
    tree, rule = {"a": numbered(2), "b": numbered(2, start=1)}, sk.Rule(["a", "b"], "e")
    with pytest.raises(sk.MismatchError, match="values differ"):
        sk.export(tree, tmp_path / "out", rules=rule, template=tmp_path / "nnx")


def test_a_nan_breaks_a_scaled_tie(tmp_path):
    rules = [sk.Rule("a", "e"), sk.Rule("b", "e", scale=2)]
    with pytest.raises(sk.MismatchError, match="values differ"):
        sk.export({"a": numbered(2), "b": np.full(2, np.nan, "f4")}, tmp_path, rules=rules)


def test_a_leaf_that_a_rule_takes_does_not_also_replace_its_namesake(tmp_path):
    model = write_model(tmp_path / "model", {"a": numbered(2, start=5), "b": numbered(2)})
    tree, options = {"a": numbered(2, start=9)}, {"rules": sk.Rule("a", "b"), "template": model}
    with pytest.raises(sk.MismatchError, match="only in the target"):
        sk.export(tree, tmp_path / "out", **options)
    sk.export(tree, tmp_path / "out", missing="keep", **options)
    assert_same(read_model(tmp_path / "out"), {"a": numbered(2, start=5), "b": tree["a"]})


def test_the_advice_of_an_export_is_for_an_export(tmp_path):
    model, out = write_model(tmp_path / "model", {"a": numbered(6, 4)}), tmp_path / "out"
    with pytest.raises(sk.MismatchError) as caught:
        sk.export({"a": numbered(7, 4)}, out, template=model)
    assert 'resize="keep"' not in str(caught.value)
    tree = {"a": numbered(2, 3, 4)}
    with pytest.raises(sk.MismatchError) as caught:
        sk.export(tree, out, template=model)
    sk.export(
        tree, out, template=model, rules=eval(re.search(r"rules=(\[.*\])", str(caught.value))[1])
    )
    assert_same(read_model(out), {"a": numbered(6, 4)})


def test_a_model_is_not_hidden_in_a_checkpoint(tmp_path):
    sk.save(tmp_path, TREE)
    with pytest.raises(sk.ExistsError, match="is a checkpoint"):
        sk.export(TREE, tmp_path, overwrite=True)


def test_a_join_is_not_undone_by_a_guess(tmp_path):
    with pytest.raises(sk.MismatchError, match="parts="):
        sk.export({"x": numbered(6)}, tmp_path, rules=[sk.Rule("x", ["q", "k"], join=0)])


def test_a_dry_run_writes_nothing(tmp_path, capsys):
    report = sk.export(TREE, tmp_path / "out", rules=[STACK], dry_run=True)
    assert "l.3.w: float32 (8, 6)\n  from w: float32 (6, 4, 8)\n" in capsys.readouterr().out
    assert "would write 4 leaves" in repr(report)
    assert not (tmp_path / "out").exists()


def test_a_name_that_promises_another_format_gets_a_warning(tmp_path, logged):
    sk.save(tmp_path / "a.safetensors", TREE)
    sk.convert(tmp_path / "a.safetensors", tmp_path / "b.PT")
    sk.export(TREE, tmp_path / "c.gguf")
    sk.save(tmp_path / "d.ckpt", TREE)
    said = zip(logged(), ("safetensors", "PyTorch", "GGUF"), strict=True)
    assert all(f"file of {kind}" in warning for warning, kind in said)


def _import_and_export(rank, folder):
    folder = Path(folder)
    sharding = NamedSharding(jax.make_mesh((2,), ("x",)), PartitionSpec(None, None, "x"))
    like = {"w": jax.ShapeDtypeStruct((6, 4, 8), "f4", sharding=sharding), "b": numbered(2)}
    options = {"rules": [STACK], "template": folder / "model"}
    tree = sk.load(folder / "model", like, rules=[STACK])
    with pytest.raises(sk.MismatchError, match="lora"):
        sk.export(tree | {"lora": tree["w"]}, folder / "out", **options)
    report = sk.export(tree, folder / "out", **options)
    with pytest.raises(sk.ExistsError):
        sk.export(tree, folder / "out", **options)
    with pytest.raises(ValueError, match="other processes"):
        sk.export(tree, folder / "alone", alone=True)
    return [report.path, report.files, report.leaves]


def test_many_processes_export_together(tmp_path):
    tensors = TENSORS | {"b": numbered(2)}
    write_model(tmp_path / "model", tensors, config={})
    files = ["config.json", "model.safetensors"]
    assert (
        cluster.run(_import_and_export, 2, tmp_path)
        == [[f"{tmp_path}/out/{files[1]}", files, 5]] * 2
    )
    assert sorted(names_in(tmp_path / "out")) == files
    assert_same(read_model(tmp_path / "out"), tensors)
