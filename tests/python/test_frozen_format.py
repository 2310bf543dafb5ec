"""Checkpoints of format version 1 stay readable for ever. Never write these files again."""

import collections
from pathlib import Path

import jax
import ml_dtypes
import numpy as np
import pytest

import shardkeep as sk
from helpers import COMPRESSIONS, assert_same, make_mesh, on_host, shard

FOLDER = Path(__file__).parents[1] / "data" / "formats" / "v1"
Moments = collections.namedtuple("Moments", "mu nu")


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
    path, mesh = FOLDER / str(compression).lower(), make_mesh(x=1, y=1)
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
