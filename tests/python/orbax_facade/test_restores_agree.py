"""The same restore under both libraries, of a checkpoint that either has written."""

import collections
import json

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.sharding import NamedSharding, PartitionSpec

import shardkeep as sk
from orbax_facade.both import LIBRARIES, assert_agree, facade, outcome, plain, stock
from support.helpers import assert_same, flip_bit, make_mesh, needs_new_orbax, shard

Pair = collections.namedtuple("Pair", "a b")


def state():
    return {
        "params": {"w": shard(np.arange(32, dtype="float32").reshape(8, 4), make_mesh(x=4), "x")},
        "opt": (Pair(jnp.ones(3, "bfloat16"), None), {7: np.arange(3)}, ()),
        "key": jax.random.key(3),
        "step": 5,
        "rate": np.float32(0.5),
    }


def struct(shape=(8, 4), dtype="float32", *spec):
    sharding = NamedSharding(make_mesh(y=2), PartitionSpec(*spec))
    return jax.ShapeDtypeStruct(shape, dtype, sharding=sharding)


def target(w=None, **others):
    return {**state(), "rate": 0.0, "params": {"w": struct() if w is None else w}, **others}


def standard(item, **options):
    return lambda ocp, path: ocp.StandardCheckpointer().restore(path, item(), **options)


def tree(**makers):
    def restore(ocp, path):
        options = {name: make(ocp) for name, make in makers.items()}
        return ocp.PyTreeCheckpointer().restore(path, args=ocp.args.PyTreeRestore(**options))

    return restore


def constructed(item):
    return tree(
        item=lambda _: item(),
        restore_args=lambda ocp: ocp.checkpoint_utils.construct_restore_args(item()),
    )


def only_w(make_args):
    return tree(
        item=lambda _: {"params": {"w": 0}},
        restore_args=lambda ocp: {"params": {"w": make_args(ocp)}},
        partial_restore=lambda _: True,
    )


def transformed(ocp, path):
    item = {"net": {"w": struct()}, "twice": 0, "sum": 0, "step": -1, "new": 9, "rate": 0.0}
    transforms = {
        r"net/(.*)": ocp.Transform(original_key=r"params/\1"),
        "twice": ocp.Transform(original_key="step", value_fn=lambda step: 2 * step),
        "sum": ocp.RestoreTransform(
            multi_value_fn=lambda _name, whole, _args: int(whole["opt"][1]["7"].sum()),
            multi_value_fn_input_args={"opt/1/7": ocp.RestoreArgs()},
        ),
        "step": ocp.Transform(use_fallback=True),
    }
    args = ocp.checkpoint_utils.construct_restore_args(item)
    return ocp.PyTreeCheckpointer().restore(
        path, item=item, restore_args=args, transforms=transforms
    )


def through_metadata(ocp, path):
    described = ocp.PyTreeCheckpointer().metadata(path).item_metadata
    args = jax.tree.map(lambda _: ocp.RestoreArgs(restore_type=np.ndarray), described)
    return ocp.PyTreeCheckpointer().restore(path, restore_args=args)


def described(ocp, path):
    whole = ocp.StandardCheckpointer().metadata(path)
    facts = jax.tree.map(
        lambda leaf: f"{type(leaf).__name__} {leaf.name} {leaf.shape} {leaf.dtype}",
        whole.item_metadata.tree,
    )
    w = ocp.utils.to_shape_dtype_struct(whole.item_metadata["params"]["w"])
    return (
        facts,
        whole.custom_metadata,
        whole.item_handlers,
        w.sharding == state()["params"]["w"].sharding,
    )


RESTORES = {
    "no arguments": tree(),
    "an item gives only containers": tree(item=lambda _: target(np.zeros(1))),
    "constructed arguments": constructed(lambda: target(struct((8, 4), "bfloat16", None, "y"))),
    "no sharding": constructed(lambda: target(jax.ShapeDtypeStruct((8, 4), "float16"))),
    "mesh and axes": only_w(
        lambda ocp: ocp.ArrayRestoreArgs(mesh=make_mesh(z=8), mesh_axes=PartitionSpec("z"))
    ),
    "the saved sharding": only_w(lambda ocp: ocp.ArrayRestoreArgs(dtype=jnp.int32)),
    "to numpy": only_w(lambda ocp: ocp.RestoreArgs(np.ndarray, np.int8)),
    "partial": tree(item=lambda _: {"step": 0, "new": 4}, partial_restore=lambda _: True),
    "placeholders": tree(item=lambda ocp: target(ocp.PLACEHOLDER, step=ocp.PLACEHOLDER)),
    "the order of keys": lambda ocp, path: [
        list(restore(ocp, path)) for restore in (tree(), standard(target))
    ],
    "a key too many": tree(item=lambda _: target(new=1)),
    "a key too few": tree(item=lambda _: {"step": 0}),
    "transforms": transformed,
    "through metadata": through_metadata,
    "metadata": described,
    "standard, no target": standard(lambda: None),
    "standard casts": standard(lambda: target(struct((8, 4), "int16", "y"), step=0.0, rate=0)),
    "standard, numpy": standard(lambda: target(np.zeros((8, 4), "float64"), step=jnp.array(0))),
    "standard, no sharding": standard(lambda: target(jax.ShapeDtypeStruct((8, 4), "float16"))),
    "another shape": standard(lambda: target(struct((4, 4)))),
    "padded": standard(lambda: target(struct((20, 6), "float32", "y")), strict=False),
    "cut and padded": standard(lambda: target(struct((3, 6), "float16", None, "y")), strict=False),
    "an array for a number": standard(lambda: target(0.0)),
    "nothing there": lambda ocp, path: ocp.PyTreeCheckpointer().restore(path / "absent"),
    "taken": lambda ocp, path: ocp.PyTreeCheckpointer().save(path, {"a": 1}),
    "a string": lambda ocp, path: ocp.StandardCheckpointer().save(path.parent / "s", {"a": "b"}),
}


@pytest.fixture(scope="module")
def written(tmp_path_factory):
    folder = tmp_path_factory.mktemp("written")
    for name, ocp in LIBRARIES.items():
        ocp.PyTreeCheckpointer().save(folder / name, state(), custom_metadata={"epoch": 2})
    return folder


@pytest.mark.parametrize("name", RESTORES)
@needs_new_orbax
def test_a_restore_gives_the_same(written, name):
    theirs = outcome(lambda: RESTORES[name](stock, written / "stock"))
    for ocp, writer in ((facade, "stock"), (facade, "facade"), (stock, "facade")):
        assert_agree(outcome(lambda: RESTORES[name](ocp, written / writer)), theirs)  # noqa: B023


@pytest.mark.parametrize("ocdbt", [True, False])
@pytest.mark.parametrize("zarr3", [True, False])
@pytest.mark.parametrize("compression", [True, False])
def test_a_layout_that_is_asked_for_is_written_and_checked(tmp_path, ocdbt, zarr3, compression):
    saved = {"a/b": shard(np.zeros((64, 32), "float32"), make_mesh(x=2), "x"), "n": 3, "s": "text"}
    layout = {"use_ocdbt": ocdbt, "use_zarr3": zarr3, "use_compression": compression}
    args, handlers = facade.args, {"state": facade.PyTreeCheckpointHandler(**layout), "plain": None}
    with facade.CheckpointManager(tmp_path, item_handlers=handlers) as manager:
        items = args.Composite(state=args.PyTreeSave(saved), plain=args.PyTreeSave(saved))
        manager.save(0, args=items)
    item = tmp_path / "0/state"
    flags = json.loads((item / "_METADATA").read_text())
    assert (flags["use_ocdbt"], flags["use_zarr3"]) == (ocdbt, zarr3)
    assert (item / "manifest.ocdbt").exists() == (item / "d").exists() == ocdbt
    assert (item / "a/b" / ("zarr.json" if zarr3 else ".zarray")).exists() != ocdbt
    data = next(item.glob("d/*-0-*" if ocdbt else "a/b/c/0/0" if zarr3 else "a/b/0.0"))
    assert (data.stat().st_size < 8192) == compression
    assert next(tmp_path.glob("0/plain/d/*-0-*")).stat().st_size > 8192
    for ocp in LIBRARIES.values():
        assert_same(plain(ocp.CheckpointManager(tmp_path).restore(0))["state"], saved)
    assert sk.verify(tmp_path).state == sk.verify(item).state == "healthy"

    flip_bit(data, 5)
    with pytest.raises(sk.CorruptError, match="a/b"):
        manager.restore(0)


@pytest.mark.parametrize(("writer", "reader"), [("stock", "facade"), ("facade", "stock")])
@needs_new_orbax
def test_arrays_json_and_random_keys_cross_over(tmp_path, writer, reader):
    values = {
        "Array": jnp.arange(3),
        "Json": {"a": [1]},
        "JaxRandomKey": jax.random.key(1),
        "NumpyRandomKey": np.random.RandomState(0).get_state(),
    }
    ocp = LIBRARIES[writer]
    saves = {name: getattr(ocp.args, f"{name}Save")(value) for name, value in values.items()}
    with ocp.AsyncCheckpointer(ocp.CompositeCheckpointHandler()) as checkpointer:
        checkpointer.save(tmp_path / "all", ocp.args.Composite(**saves))
    for name, args in saves.items():
        ocp.Checkpointer(getattr(ocp, f"{name}CheckpointHandler")()).save(tmp_path / name, args)
    for ocp in (LIBRARIES[reader], facade):
        composite = ocp.Checkpointer(ocp.CompositeCheckpointHandler())
        assert_same(plain(composite.restore(tmp_path / "all")), values)
        for name, value in values.items():
            checkpointer = ocp.Checkpointer(getattr(ocp, f"{name}CheckpointHandler")())
            assert_same(checkpointer.restore(tmp_path / name), value)


def v1_loads(ocp, folder):
    ocp = ocp.v1
    like = {"w": struct((8, 4), "bfloat16", "y"), "n": float, "s": str, "skip": ...}
    with ocp.training.Checkpointer(folder / "run") as run:
        steps = [(each.step, each.metrics) for each in run.checkpoints]
        of_run = [steps, run.load(), run.load_pytree(4, like), run.root_metadata().custom_metadata]
        missing = isinstance(outcome(lambda: run.load(99)), frozenset)
    described = ocp.metadata(folder / "one")
    return [
        *of_run,
        missing,
        ocp.load(folder / "one"),
        ocp.load_pytree(folder / "one", like),
        ocp.load(folder / "one", described.metadata),
        described.custom_metadata,
        ocp.load_checkpointables(folder / "two"),
        ocp.load_checkpointables(folder / "two", {"config": None}),
    ]


def v1_saves(ocp, folder):
    ocp = ocp.v1
    saved = {"w": state()["params"]["w"], "n": 1, "s": "a", "skip": np.ones(1)}
    ocp.save_pytree(folder / "one", {"old": 1})
    ocp.save_async(folder / "one", saved, overwrite=True, custom_metadata={"a": 1}).result()
    ocp.save_checkpointables(folder / "two", {"state": saved, "config": {"rate": 0.5}})
    with ocp.training.Checkpointer(
        folder / "run",
        save_decision_policy=ocp.training.save_decision_policies.FixedIntervalPolicy(2),
        preservation_policy=ocp.training.preservation_policies.LatestN(2),
        custom_metadata={"b": 2},
    ) as run:
        results = [run.save(step, saved, metrics={"loss": step}) for step in range(1, 5)]
        results.append(run.save_async(5, saved))
        results.append(run.save_pytree_async(6, saved).result())
        results.append(run.save(6, {**saved, "n": 6}, overwrite=True))
        taken = outcome(lambda: run.save(6, saved))
        return results, taken >= {"FileExistsError", "StepAlreadyExistsError"}, run.latest.step


@needs_new_orbax
def test_the_v1_api(tmp_path):
    assert_agree(v1_saves(facade, tmp_path / "facade"), v1_saves(stock, tmp_path / "stock"))
    theirs = v1_loads(stock, tmp_path / "stock")
    for ocp, writer in ((facade, "stock"), (facade, "facade"), (stock, "facade")):
        assert_agree(v1_loads(ocp, tmp_path / writer), theirs)
