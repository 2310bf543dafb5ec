"""Every kind of tree, leaf and dtype comes back as it was. These tests need only one device."""

import collections
import dataclasses
import enum
import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.sharding import PartitionSpec

import shardkeep as sk
from support.helpers import (
    COMMON_DTYPES,
    COMPRESSIONS,
    RARE_DTYPES,
    WIDE_DTYPES,
    abstract,
    assert_same,
    enable_x64,
    on_host,
    random_array,
    random_mesh,
    random_tree,
    shard,
)


class Point(NamedTuple):
    x: object
    y: object


class Nothing(NamedTuple):
    pass


@jax.tree_util.register_dataclass
@dataclasses.dataclass
class Layer:
    w: object
    name: str = dataclasses.field(metadata={"static": True})


X, Y = np.arange(3.0), np.arange(4, dtype=np.int16)
GRID = random_array(0, (6, 5, 4))
HOST_TREES = {
    "bare array": X,
    "bare number": 7,
    "bare string": "text",
    "bare none": None,
    "empty dict": {},
    "empty list": [],
    "empty containers": {"a": {}, "b": [], "c": (), "d": Nothing(), "e": [[], {"f": ()}]},
    "sequences": [X, (Y, [None, (X,)]), list(range(12))],
    "named tuple": Point(X, Point(1, None)),
    "ordered dict": collections.OrderedDict(z=X, a=collections.OrderedDict()),
    "numbers": [0, -1, True, False, -0.0, 1e-320, math.inf, math.nan, 1 - 2j],
    "large integers": [2**63 - 1, 2**63, -(2**63), -(2**63) - 1, 2**128 - 1, -(7**9000)],
    "numpy scalars": [
        np.float32(0.1),
        np.uint64(2**64 - 1),
        np.bool_(True),
        jnp.bfloat16.dtype.type(3),
    ],
    "strings": ["", 'é\n\0"\\', "\U0001f600", "\ud800", "x" * 100_000],
    "bytes": [b"", b"\0\xff", bytes(range(256)) * 1000],
    "no elements": [np.zeros(0), np.zeros((3, 0, 2), np.int8), np.array(2.5)],
    "strided": [GRID.T, GRID[::2, 1:, ::3], GRID[::-1, ::-1], np.broadcast_to(X, (4, 3))],
    "unaligned": np.frombuffer(bytes(range(33)), np.float64, offset=1),
    "many axes": np.arange(8).reshape((1,) * 29 + (2, 2, 2)),
    "odd keys": {
        key: X + i for i, key in enumerate(["", ".", "..", "/", "a/b", "../x", "\0", "é"])
    },
    "keys like files": {
        "zarr.json": X,
        "d": {"c": Y},
        "_METADATA": 1,
        "k" * 70_000: X,
        "\ud800": Y,
    },
    "keys that join alike": {"a.b": X, "a": {"b": Y}, "": {"": 1}, ".": 2},
    "integer keys": {3: X, -1: {0: Y, 1: None}, 2**70: 1},
    "literal keys": [{(1, "a"): X, (2, "b"): Y}, {0.5: 1}, {None: 2}, {True: 3}, {b"k": 4}],
}


@pytest.mark.parametrize("tree", HOST_TREES.values(), ids=HOST_TREES)
def test_a_host_tree_needs_no_target(tmp_path, tree, logged):
    sk.save(tmp_path / "c", tree)
    assert_same(sk.load(tmp_path / "c"), tree)
    assert_same(sk.load(tmp_path / "c", tree), tree)
    assert logged() == []


def test_keys_keep_their_order_and_their_types(tmp_path):
    tree = {"z": 0, 1: 1, "1": 2, None: 3, "None": 4, "a": 5}
    sk.save(tmp_path, tree)
    assert list(sk.load(tmp_path).items()) == list(tree.items())
    assert sk.load(tmp_path, dict.fromkeys(reversed(tree), -1)) == tree


@pytest.mark.parametrize("compression", COMPRESSIONS)
def test_every_dtype_keeps_every_bit(tmp_path, compression):
    names = [*COMMON_DTYPES, *WIDE_DTYPES, *RARE_DTYPES, "float6_e2m3fn", "float6_e3m2fn"]
    host = {name: random_array(1, (33, 17), name) for name in names}
    with enable_x64():
        placed = {name: jax.device_put(host[name]) for name in host if "float6_" not in name}
        tree = {"host": host, "jax": placed}
        sk.save(tmp_path, tree, compression=compression)
        assert_same(sk.load(tmp_path), on_host(tree))
        assert_same(sk.load(tmp_path, abstract(tree)), tree)


@pytest.mark.parametrize("seed", range(8))
def test_a_random_tree_comes_back_in_all_three_ways(tmp_path, seed):
    mesh = random_mesh(np.random.default_rng(seed))
    tree = random_tree(seed, mesh=mesh, dtypes=COMMON_DTYPES + RARE_DTYPES)
    sk.save(tmp_path, tree, compression=COMPRESSIONS[seed % 4])
    assert_same(sk.load(tmp_path), on_host(tree))
    assert_same(sk.load(tmp_path, tree), tree)
    assert_same(sk.load(tmp_path, mesh=mesh), tree)


@pytest.mark.parametrize("compression", [None, "fast"])
def test_arrays_of_many_blocks_with_edge_chunks(tmp_path, compression):
    tree = {
        "prime": jnp.asarray(random_array(0, (2_500_009,))),
        "two primes": random_array(1, (1009, 1013), "bfloat16").T,
        "long rows": jnp.asarray(random_array(2, (2, 700_001))),
    }
    sk.save(tmp_path, tree, compression=compression)
    assert_same(sk.load(tmp_path, tree), tree)


@pytest.mark.parametrize("compression", COMPRESSIONS[1:])
def test_compression_shrinks_what_it_can(tmp_path, compression):
    tree = np.tile(np.arange(100, dtype=np.float32), 5000)
    assert sk.save_async(tmp_path, tree, compression=compression).wait().bytes < tree.nbytes / 5


def test_jax_arrays_with_no_elements_or_no_axes(tmp_path):
    mesh = random_mesh(np.random.default_rng(0))
    tree = [jnp.zeros((0, 3)), shard(np.zeros((24, 0), np.int8), mesh, "x"), jnp.int32(4)]
    sk.save(tmp_path, tree)
    assert_same(sk.load(tmp_path, tree), tree)


@pytest.mark.parametrize("impl", ["threefry2x32", "rbg", "unsafe_rbg"])
def test_typed_keys(tmp_path, impl):
    mesh = random_mesh(np.random.default_rng(3))
    key = jax.random.key(5, impl=impl)
    tree = {"one": shard(key, mesh), "many": shard(jax.random.split(key, (24, 2)), mesh, "x")}
    sk.save(tmp_path, tree)
    assert_same(sk.load(tmp_path), on_host(tree))
    assert_same(sk.load(tmp_path, abstract(tree)), tree)
    assert_same(sk.load(tmp_path, mesh=mesh), tree)
    specs = {"one": PartitionSpec(), "many": PartitionSpec("x")}
    assert_same(sk.load(tmp_path, specs, mesh=mesh), tree)
    assert_same(sk.load(tmp_path, {"one": key}, extra="ignore"), {"one": key})


@pytest.mark.parametrize("kind", [np.random.PCG64, np.random.MT19937, np.random.Philox])
def test_a_numpy_generator_goes_on_where_it_was(tmp_path, kind):
    saved, resumed = kind(1), kind(2)
    sk.save(tmp_path, saved.state)
    resumed.state = sk.load(tmp_path, resumed.state)
    assert resumed.random_raw(4).tolist() == saved.random_raw(4).tolist()


def test_classes_that_only_the_target_has(tmp_path):
    phase = enum.IntEnum("phase", ["warm", "hot"])
    counts = collections.defaultdict(int, a=1)
    tree = {"layer": Layer(X, "first"), "phase": phase.hot, "n": counts, "raw": bytearray(b"ab")}
    like = {"layer": Layer(X * 0, "first"), "phase": phase.warm, "n": counts, "raw": bytearray()}
    sk.save(tmp_path, tree)
    assert_same(sk.load(tmp_path, like), tree)
    assert_same(sk.load(tmp_path), {"layer": {"w": X}, "phase": 2, "n": {"a": 1}, "raw": b"ab"})


def test_a_named_tuple_whose_class_is_gone_keeps_its_fields(tmp_path):
    sk.save(tmp_path, collections.namedtuple("Local", "mu nu")(1, 2))
    loaded = sk.load(tmp_path)
    assert (type(loaded).__name__, loaded.mu, loaded.nu) == ("Local", 1, 2)


def test_another_byte_order_keeps_its_values(tmp_path):
    sk.save(tmp_path, X.astype(">f8"))
    assert_same(sk.load(tmp_path), X)


def test_the_deepest_tree(tmp_path):
    tree = 1
    for _ in range(256):
        tree = [tree]
    sk.save(tmp_path, tree)
    assert sk.load(tmp_path) == sk.load(tmp_path, tree) == tree


def test_loaded_arrays_are_writable_and_outlive_each_other_and_the_files(tmp_path):
    tree = [random_array(seed, (100_001,), "uint8") for seed in range(3)]
    sk.save(tmp_path, tree)
    first, second, third = sk.load(tmp_path)
    first[:] = 0
    del first, third
    sk.save(tmp_path, {}, overwrite=True)
    assert_same(second, tree[1])


def test_inspect_describes_each_leaf(tmp_path):
    mesh = random_mesh(np.random.default_rng(3))
    tree = {"w": shard(np.ones((24, 2), np.float16), mesh, ("x", "y")), "l": ["a", None, 2**70]}
    sk.save(tmp_path, tree, metadata={"loss": jnp.float32(0.5), "é": [np.int8(1)]})
    info = sk.inspect(tmp_path)
    sharding = sk.ShardingInfo(dict(mesh.shape), (("x", "y"),))
    assert info.leaves == (
        sk.LeafInfo("w", ("w",), "array", (24, 2), np.dtype("float16"), sharding),
        sk.LeafInfo("l.0", ("l", 0), "string"),
        sk.LeafInfo("l.1", ("l", 1), "none"),
        sk.LeafInfo("l.2", ("l", 2), "integer"),
    )
    assert (info.nbytes, info.metadata) == (96, {"loss": 0.5, "é": [1]})
    assert abs(info.time.timestamp() - (tmp_path / "_SHARDKEEP").stat().st_mtime) < 60
