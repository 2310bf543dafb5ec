"""Checkpoints of every format version stay readable for ever. Never write these files again."""

import collections
import shutil
import sys
from pathlib import Path

import jax
import ml_dtypes
import numpy as np
import orbax.checkpoint as ocp
import pytest

import shardkeep as sk
from support.helpers import (
    COMPRESSIONS,
    assert_same,
    make_mesh,
    need_memory,
    on_host,
    shard,
    snapshot,
)

FOLDER = Path(__file__).parents[2] / "data" / "formats"
Moments = collections.namedtuple("Moments", "mu nu")


@pytest.fixture(autouse=True)
def _module_name_as_stored(monkeypatch):
    """The files name the module of `Moments`, which was not yet in a package."""
    monkeypatch.setitem(sys.modules, "test_frozen_format", sys.modules[__name__])


def stored_tree(mesh):
    """What was saved, on a mesh of x=2 and y=4."""
    counting = np.arange(8 * 24).reshape(8, 24)
    key = jax.random.wrap_key_data(np.array([[1, 2], [3, 4]], np.uint32), impl="threefry2x32")
    return {
        "sharded": shard(counting.astype(np.float32), mesh, "x", "y"),
        "key": shard(key, mesh, "x"),
        "moments": Moments(counting.astype(ml_dtypes.bfloat16), np.array([-8, 7], ml_dtypes.int4)),
        "scalars": (3, 0.5, True, 1j, np.uint16(9), -(2**100)),
        "texts": ["é", b"\0\xff"],
        "nothing": [None, {}, [], (), np.zeros((0, 2))],
        "keys": collections.OrderedDict([(1, 1), ((2, "a"), 2), ("a.b", 3), ("a", {"b": 4})]),
    }


@pytest.mark.parametrize("compression", COMPRESSIONS)
def test_version_1(compression, logged):
    path, mesh = FOLDER / "v1" / str(compression).lower(), make_mesh(x=1, y=1)
    loaded = sk.load(path)
    assert (loaded.pop("position"), loaded.pop("module")) == (sk.PerProcess(12), {"fn": None})
    assert_same(loaded, on_host(stored_tree(mesh)))
    placed = sk.load(path, mesh=mesh)
    assert_same({key: placed[key] for key in loaded}, stored_tree(mesh))
    info = sk.inspect(path)
    assert (info.format, info.metadata) == ("shardkeep 1", {"epoch": 2})
    assert info["sharded"].sharding == sk.ShardingInfo({"x": 2, "y": 4}, ("x", "y"))
    assert info["module.fn"].kind == "static"
    assert logged() == []


def offloaded_tree(mesh):
    """What was saved as the item "state" of a step, on a mesh of x=2 and y=4."""
    need_memory("pinned_host")
    w = shard(np.arange(8 * 24, dtype=np.float32).reshape(8, 24), mesh, "x", "y")
    return {"w": w, "mu": jax.device_put(w, w.sharding.with_memory_kind("pinned_host"))}


def test_version_2(logged):
    path, mesh = FOLDER / "v2" / "7", make_mesh(x=2, y=1)
    placed = sk.load(path, mesh=mesh)
    assert_same(placed, offloaded_tree(mesh))
    assert [placed[name].sharding.memory_kind for name in ("w", "mu")] == ["device", "pinned_host"]
    assert sk.inspect(path).format == "shardkeep 2"
    assert_same(on_host(ocp.StandardCheckpointer().restore(path / "state")), on_host(placed))
    assert logged() == []


def test_version_1_is_written_wherever_it_can_hold_the_tree(tmp_path):
    tree = offloaded_tree(make_mesh(x=2, y=4))
    sk.save(tmp_path / "both", tree)
    sk.convert(tmp_path / "both", tmp_path / "on_device", select="w")
    formats = [sk.inspect(tmp_path / name).format for name in ("both", "on_device")]
    assert formats == ["shardkeep 2", "shardkeep 1"]


@pytest.mark.parametrize("name", ["v1/none", "v2/7"])
def test_a_repair_makes_the_same_files_again(tmp_path, name):
    path = shutil.copytree(FOLDER / name, tmp_path / "copy")
    for lost in ("_METADATA", "_sharding", "_strings.json", "manifest.ocdbt"):
        for file in path.rglob(lost):
            file.unlink()
    sk.repair(path, in_place=True)
    assert snapshot(path) == snapshot(FOLDER / name)
