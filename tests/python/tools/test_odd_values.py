"""What a save accepts, every tool reads."""

import functools
import json
import math

import numpy as np
import pytest
import safetensors

import shardkeep as sk
import shardkeep.orbax as ocp
from support import command_line
from support.helpers import remove_records


def nested(depth, inner):
    return functools.reduce(lambda value, _: {"a": value}, range(depth), inner)


W = np.arange(4.0)
TEXTS = ["", "\0\n\x1b\"\\'", "é😀\u2028\ufeff", "\ud800", "\udcff", "NaN", "a/~b.c", "k" * 70_000]
JSON_VALUES = {
    "deep": nested(799, 1),
    "not finite": [math.nan, math.inf, -math.inf, 5e-324],
    "huge integers": [10**4000, -(2**64)],
    "strings": {text: text for text in TEXTS},
    "a lone surrogate": "\ud800",
}
TREES = {
    "deep": nested(254, W),
    "huge integers": [2**63, -(2**63) - 1, 10**5000],
    "strings": TEXTS,
    "string keys": dict.fromkeys(TEXTS, "x"),
    "other keys": {10**400: 1, (1, ("\ud800", None)): 2, math.inf: 3, b"\xff": 4, -0.5: 5, 1j: 6},
    "not finite": [math.nan, np.array([math.inf, -math.inf]), complex(math.nan, 1)],
    "many axes": [np.zeros((1,) * 64), np.zeros((0, 2**40))],
}


def use_every_tool(run, out):
    """`run` has the steps 0 and 1, which are equal and have the item `state`."""
    state = run / "1" / "state"
    for arguments in [
        *(("ls", run), ("ls", run / "1"), ("verify", run), ("diff", run / "0", run / "1")),
        *(("show", state, "w"), ("repair", run / "1"), ("gc", run, "--keep", 1, "--dry-run")),
    ]:
        command_line.run(*arguments, errors="strict")
        command_line.run_json(*arguments)
    for written in (
        sk.convert(run, out / "copy").path,
        sk.convert(state, out / "one.safetensors", select="w").path,
        sk.convert(state, out / "two.safetensors", select="w", max_shard_size=100).path,
        sk.average(run, out / "mean", last=2).path,
    ):
        assert sk.verify(written).state == "healthy"
        assert str(sk.inspect(written))
    with safetensors.safe_open(out / "one.safetensors", "numpy") as model:
        assert np.array_equal(model.get_tensor("w"), W)
    (state / "_METADATA").unlink()
    assert sk.repair(run / "1", in_place=True).changed
    assert sk.verify(run).state == "healthy"


@pytest.mark.parametrize("name", JSON_VALUES)
def test_json(name, tmp_path):
    value, path = {"odd": JSON_VALUES[name], "\ud800": 0, "loss": 0.5}, tmp_path / "run"
    text = json.dumps(value)
    with sk.Manager(path, metadata=value, keep=2, keep_best=1, best_metric="loss") as run:
        for step in (0, 1):
            items = {"state": {"w": W}, "config": sk.Json(value)}
            run.save(step, items=items, metrics=value, metadata=value)
        run.wait()
        assert run.best_step() == 1
        assert json.dumps(run.metadata) == text
    use_every_tool(path, tmp_path)
    assert json.dumps(ocp.CheckpointManager(path).restore(1)["config"]) == text

    for folder in (path / "1", path / "1" / "state"):
        for record in folder.glob("_SHARDKEEP*"):
            record.unlink()
    info = sk.inspect(path)
    for found in (info.metadata, info.metrics, sk.load(path)["config"]):
        assert json.dumps(found) == text


@pytest.mark.parametrize("name", TREES)
def test_trees(name, tmp_path):
    tree, path = {"odd": TREES[name], "w": W}, tmp_path / "run"
    with sk.Manager(path, keep=2) as run:
        for step in (0, 1):
            run.save(step, items={"state": tree})
    use_every_tool(path, tmp_path)
    sk.load(path, tree)
    ocp.PyTreeCheckpointer().restore(path / "1" / "state")
    ocp.PyTreeCheckpointer().metadata(path / "1" / "state")
    remove_records(tmp_path / "copy")
    assert "damaged_file" not in {problem.kind for problem in sk.verify(tmp_path / "copy").problems}


@pytest.mark.parametrize(
    ("tree", "metadata"),
    [(1, nested(801, 1)), (1, nested(50_000, 1)), (1, {"n": 10**5000}), ({10**5000: 1}, None)],
    ids=["deep", "deeper", "a long number", "a long key"],
)
def test_what_could_not_be_read_is_not_saved(tree, metadata, tmp_path):
    with pytest.raises(sk.Error) as caught:
        sk.save(tmp_path / "a", tree, metadata=metadata)
    assert not isinstance(caught.value, sk.CorruptError)
    assert not (tmp_path / "a").exists()
