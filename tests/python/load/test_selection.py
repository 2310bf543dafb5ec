"""`select`, `rename` and `dtype` in a load."""

import collections
import logging
import re
import shutil

import jax
import jax.numpy as jnp
import ml_dtypes
import numpy as np
import pytest
from jax.sharding import PartitionSpec

import shardkeep as sk
from support.helpers import (
    abstract,
    assert_same,
    files_in,
    flip_bit,
    make_mesh,
    random_array,
    shard,
)

Moments = collections.namedtuple("Moments", "mu nu")
A, B, C, D, E = (np.full(3, value, np.float32) for value in range(5))
STATE = {
    "params": {"dense": {"w": A, "lora_a": B}, "dense2": {"w": C}, "layers": [D, E]},
    "opt": Moments(mu={"w": B}, nu=(C, None)),
    "step": 3,
    "rate": 0.1,
}


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    path = tmp_path_factory.mktemp("state")
    sk.save(path, STATE)
    return path


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({"select": "params"}, {"params": STATE["params"]}),
        ({"select": ("opt", "step")}, {"opt": STATE["opt"], "step": 3}),
        ({"select": "params.dense"}, {"params": {"dense": {"w": A, "lora_a": B}}}),
        ({"select": "*.lora_*"}, {"params": {"dense": {"lora_a": B}}}),
        ({"select": "p*.dense?"}, {"params": {"dense2": {"w": C}}}),
        ({"select": "params.layers.1"}, {"params": {"layers": {1: E}}}),
        ({"select": "opt.nu"}, {"opt": {"nu": (C, None)}}),
        ({"select": "params", "rename": {"params": ""}}, STATE["params"]),
        ({"select": "opt", "rename": {"opt": ""}}, STATE["opt"]),
        ({"select": "step", "rename": {"step": ""}}, 3),
        ({"rename": {"": "old.state"}}, {"old": {"state": STATE}}),
        ({"select": "opt", "rename": {"opt": "a.b"}}, {"a": {"b": STATE["opt"]}}),
        (
            {"select": "*.layers", "rename": {"params": "p", "params.layers.1": "last"}},
            {"p": {"layers": {0: D}}, "last": E},
        ),
        (
            {"select": "opt", "rename": {"opt.mu": "opt.nu", "opt.nu": "opt.mu"}},
            {"opt": Moments(mu=(C, None), nu={"w": B})},
        ),
        (
            {"select": "*.layers", "rename": lambda name: name.translate({48: 49, 49: 48})},
            {"params": {"layers": [E, D]}},
        ),
        (
            {"select": "params.layers", "rename": {"params.layers.0": "params.layers.7"}},
            {"params": {"layers": {7: D, 1: E}}},
        ),
        (
            {"select": "*.w", "rename": lambda name: ".".join(name.split(".")[::-1])},
            {"w": {"dense": {"params": A}, "dense2": {"params": C}, "mu": {"opt": B}}},
        ),
    ],
)
def test_leaves_arrive_under_their_new_names(saved, options, expected):
    assert_same(sk.load(saved, **options), expected)
    assert_same(sk.load(saved, jax.tree.map(lambda x: x * 0, expected), **options), expected)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"select": "param"}, '"param" matches no leaf .* Did you mean params?'),
        ({"select": ["params", "dense2"]}, "Did you mean params.dense2"),
        ({"select": "*.bias"}, "Names start with opt, params, rate, step"),
        ({"select": "opt", "rename": {"params": "p"}}, "matches no selected leaf"),
        ({"rename": {"params.den": "x"}}, 'rename rule "params.den" matches no leaf'),
        ({"rename": {"step": "rate"}}, 'step and rate would both be named "rate"'),
        ({"rename": {"step": "params"}}, "a leaf cannot hold another"),
        ({"rename": {"rate": "step.rate"}}, "a leaf cannot hold another"),
    ],
)
def test_a_rule_that_does_not_fit_is_an_error(saved, options, message):
    with pytest.raises(sk.MismatchError, match=message):
        sk.load(saved, **options)


@pytest.mark.parametrize(
    "options",
    [
        *({"select": bad} for bad in ("", [], 3, [("params", "w")], {"params": True})),
        *({"rename": bad} for bad in ("a=b", {"step": None}, {"step": "a."}, lambda name: None)),
        *({"dtype": bad} for bad in ("int8", "bf17", complex, 3, "finfo")),
    ],
)
def test_bad_arguments_are_named(saved, options):
    with pytest.raises(ValueError, match=f"{next(iter(options))}|prefix") as raised:
        sk.load(saved, **options)
    assert isinstance(raised.value, sk.Error)


def test_an_error_of_the_function_comes_through(saved):
    with pytest.raises(KeyError, match=r"params\.dense\.w"):
        sk.load(saved, rename=lambda name: {}[name])


def test_unselected_leaves_of_the_target_are_kept_only_when_asked(saved, logged):
    like = {**jax.tree.map(lambda x: x * 0, STATE), "step": 9}
    with pytest.raises(sk.MismatchError, match="only in the target"):
        sk.load(saved, like, select="params")
    tree = sk.load(saved, like, select="params", missing="keep")
    assert_same(tree, {**like, "params": STATE["params"]})
    assert "kept from the target" in str(logged())


def test_odd_keys_survive(tmp_path):
    tree = {"a": {1: A, "1": B, (2, 3): C, "x[0]": D, "p.q": E}, "b": A}
    sk.save(tmp_path, tree)
    moved = sk.load(tmp_path, select="a", rename={"a": "c"})["c"]
    assert {key: value[0] for key, value in moved.items()} == {
        k: v[0] for k, v in tree["a"].items()
    }
    assert_same(sk.load(tmp_path, select="a.x[0]"), {"a": {"x[0]": D}})
    assert_same(sk.load(tmp_path, select="a.p", rename={"a.p": "a.r"}), {"a": {"r.q": E}})


def test_flat_and_nested_trees_fill_one_another(tmp_path):
    flat, nested = {"h.0.w": A, "h.1.w": B, "b": C}, {"h": [{"w": A}, {"w": B}], "b": C}
    sk.save(tmp_path / "flat", flat)
    sk.save(tmp_path / "nested", nested)
    assert_same(sk.load(tmp_path / "flat", jax.tree.map(np.zeros_like, nested)), nested)
    assert_same(sk.load(tmp_path / "nested", jax.tree.map(np.zeros_like, flat)), flat)
    renamed = sk.load(tmp_path / "flat", rename={"": "net"})
    assert_same(renamed, {f"net.{name}": value for name, value in flat.items()})


@pytest.mark.parametrize("stored", ["float64", "float32", "bfloat16", "float16"])
def test_casts_round_as_numpy_does(tmp_path, stored):
    values = np.concatenate(
        [random_array(0, (4096,), stored), np.linspace(-9, 9, 999, dtype=stored)]
    )
    sk.save(tmp_path, {"w": values})
    for dtype in (jnp.bfloat16, np.float16, "float32", float, ml_dtypes.float8_e4m3fn):
        with np.errstate(all="ignore"):
            expected = values.astype(dtype)
            loaded, is_number = sk.load(tmp_path, dtype=dtype)["w"], ~np.isnan(expected)
            assert_same(loaded[is_number], expected[is_number])
            assert np.isnan(loaded[~is_number]).all()


def test_dtype_applies_to_floating_arrays_wherever_they_go(tmp_path):
    mesh = make_mesh(x=2)
    others = {"n": shard(np.arange(4), mesh, "x"), "key": jax.random.key(1), "rate": 0.1}
    tree = {"w": shard(np.arange(4.0) / 3, mesh, "x"), "h": A, "s": np.float32(0.3), **others}
    sk.save(tmp_path, tree)
    expected = tree | {name: tree[name].astype(jnp.bfloat16) for name in "whs"}
    for like in (tree, abstract(tree), tree | dict.fromkeys("wn", PartitionSpec("x"))):
        assert_same(sk.load(tmp_path, like, mesh=mesh, dtype="bfloat16"), expected)
    assert_same(sk.load(tmp_path, mesh=mesh, dtype="bfloat16"), expected, shardings=False)


def test_only_the_selected_bytes_are_read(tmp_path, caplog):
    tree = {name: {"w": random_array(0, (256, 1024))} for name in ("mu", "params", "nu")}
    sk.save(tmp_path, tree)
    flip_bit(max(files_in(tmp_path), key=lambda file: file.stat().st_size), 1000)
    with caplog.at_level(logging.INFO, "shardkeep"):
        assert_same(sk.load(tmp_path, select="params"), {"params": tree["params"]})
    assert re.search(r"read 1\.0 MiB", caplog.text)


def test_a_manager_takes_them_with_or_without_the_items_name(tmp_path):
    with sk.Manager(tmp_path) as run:
        run.save(0, STATE)
        run.wait()
        (item,) = (path.name for path in (tmp_path / "0").iterdir() if path.is_dir())
        for top in ("params", f"{item}.params"):
            options = {"select": f"{top}.layers", "rename": {f"{top}.layers": "w"}, "dtype": "f2"}
            expected = {"w": [D.astype("f2"), E.astype("f2")]}
            assert_same(run.load(0, **options), expected)
            assert_same(run.resume({"w": [A, A]}, **options), (expected, 0))


def test_a_lost_item_matters_only_to_rules_that_reach_it(tmp_path):
    import orbax.checkpoint as ocp

    with ocp.CheckpointManager(tmp_path) as run:
        items = {name: ocp.args.StandardSave({"w": A}) for name in ("model", "opt")}
        run.save(0, args=ocp.args.Composite(**items))
    shutil.rmtree(tmp_path / "0/opt")
    assert_same(sk.load(tmp_path, select="model"), {"model": {"w": A}})
    for rule in ("opt.w", "*.w"):
        with pytest.raises(sk.CorruptError, match="opt"):
            sk.load(tmp_path, select=rule)
