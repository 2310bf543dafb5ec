"""The v1 API: its context and options, handlers, partial saves and the safetensors layout."""

import asyncio
import dataclasses
import json
import stat

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from google.protobuf.duration_pb2 import Duration
from orbax.checkpoint import v1 as stock
from safetensors.numpy import save_file

import shardkeep as sk
from orbax_facade.both import assert_agree, outcome
from shardkeep.orbax import pathways
from shardkeep.orbax import v1 as ocp
from support.helpers import assert_same, make_mesh, needs_new_orbax, shard


def context(library=ocp, **options):
    """`__` in a name stands for a dot."""
    made = library.Context()
    for name, value in options.items():
        *groups, last = name.split("__")
        target = made
        for group in groups:
            target = getattr(target, group)
        setattr(target, last, value)
    return made


def test_a_context_is_copied_nested_and_frozen():
    outer = context(asynchronous__timeout_secs=5)
    inner = ocp.Context(outer, pytree_options=ocp.options.PyTreeOptions())
    inner.pytree.loading.partial_load = True
    assert (inner.async_options.timeout_secs, outer.pytree.loading.partial_load) == (5, False)
    with outer, inner, outer, pytest.raises(RuntimeError, match="active"):
        inner.array.saving.storage_options.dtype = "int8"
    inner.checkpoint_layout = "auto"
    with pytest.raises(AttributeError, match="no option `partial`"):
        inner.pytree.loading.partial = True


@dataclasses.dataclass
class Like:
    shape: tuple
    dtype: object


@pytest.mark.parametrize(
    ("options", "target"),
    [
        ({"pytree__loading__partial_load": True}, {"w": np.ndarray, "new": 5}),
        ({}, {"w": np.ndarray}),
        ({"array__loading__enable_padding_and_truncation": True}, {"w": "longer", "step": 0}),
        ({}, {"w": "longer", "step": 0}),
        ({}, {"w": Like((4,), np.dtype("f2")), "step": float}),
        ({}, {"w": Like, "step": ...}),
    ],
)
@needs_new_orbax
def test_loads_agree(tmp_path, options, target):
    ocp.save(tmp_path / "a", {"w": jnp.arange(4.0), "step": 3})
    target = {**target, "w": jnp.zeros(6)} if target["w"] == "longer" else target

    def load(library):
        with context(library, **options):
            return library.load(tmp_path / "a", target)

    assert_agree(outcome(lambda: load(ocp)), outcome(lambda: load(stock)))


@needs_new_orbax
def test_the_options_of_a_save_are_followed(tmp_path):
    heard, storage = [], ocp.options.ArrayOptions.Saving.StorageOptions

    class Progress(ocp.options.SerializationStatusCallback):
        def on_write_end(self, keypath):
            heard.append(jax.tree_util.keystr(keypath))

    with context(
        array__saving__use_zarr3=False,
        array__saving__use_compression=True,
        array__saving__storage_options=storage(dtype="float16"),
        array__saving__scoped_storage_options_creator=lambda path, _: (
            storage(chunk_byte_size=512) if path[0].key == "cut" else None
        ),
        asynchronous__post_finalization_callback=lambda: heard.append("committed"),
        memory__serialization_status_callback=Progress(),
        file__path_permission_mode=0o700,
    ):
        tree = {"cut": jnp.ones(1024), "whole": np.ones(1024)}
        ocp.save_checkpointables(tmp_path / "a", {"first": {"n": 1}, "state": tree})
    assert heard == ["['cut']", "committed"]
    described, theirs = (library.metadata(tmp_path / "a").metadata for library in (ocp, stock))
    assert [each.storage_metadata.chunk_shape for each in described.values()] == [(256,), (1024,)]
    stored = theirs["cut"].storage_metadata.zarr_metadata
    assert (stored.dtype, stored.zarr_format, stored.compression.algorithm) == (
        "float16",
        2,
        "zstd",
    )
    assert described["cut"].sharding == tree["cut"].sharding
    assert not hasattr(described["whole"], "sharding")
    assert {stat.S_IMODE((tmp_path / x).stat().st_mode) for x in ("a", "a/state")} == {0o700}


@pytest.mark.parametrize(
    "options",
    [
        {"array__loading__raise_array_data_missing_error": False},
        {"pathways__checkpointing_impl": pathways.CheckpointingImpl.COLOCATED_PYTHON},
        {"file__path_class": dict},
        {"memory__regulator_options": object()},
        {"multiprocessing__primary_host": 1},
        {"checkpoint_layout": "safetensors"},
    ],
)
def test_the_other_options_that_change_a_result_are_refused(tmp_path, options):
    with context(**options), pytest.raises(NotImplementedError, match="does not support"):
        ocp.save(tmp_path / "a", {"w": 1})
    assert list(tmp_path.iterdir()) == []


@dataclasses.dataclass
class Model:
    name: str
    weights: object


def model_handler(library):
    """It wraps two that are built in, and goes on in a task."""

    class ModelHandler:
        async def save(self, directory, model):
            await (await library.handlers.JsonHandler("name.json").save(directory, model.name))
            rest = await library.handlers.PyTreeHandler().save(directory, model.weights)
            return asyncio.ensure_future(rest)

        async def load(self, directory, target=None):
            name = await (await library.handlers.JsonHandler("name.json").load(directory))
            weights = await (await library.handlers.PyTreeHandler().load(directory))
            return asyncio.sleep(0, Model(name, weights))

        async def metadata(self, directory):
            return Model

        def is_handleable(self, value):
            return isinstance(value, Model)

        def is_abstract_handleable(self, target):
            return target is Model

    registry = library.handlers.local_registry().add(ModelHandler)
    registry.add(library.handlers.JsonHandler, checkpointable_name="config")
    return context(library, checkpointables__registry=registry)


@needs_new_orbax
def test_handlers_are_chosen_by_name_and_by_value(tmp_path):
    items = {"model": Model("m", {"w": 2}), "config": {"a": [1]}, "time": Duration(seconds=3)}
    with pytest.raises(KeyError, match="Model"):
        ocp.save_checkpointables(tmp_path / "a", items)
    with ocp.training.Checkpointer(tmp_path / "run", context=model_handler(ocp)) as run:
        assert run.save_checkpointables_async(0, items).result()
        assert run.checkpointables_metadata().metadata["model"] is Model
    step = tmp_path / "run/0"
    assert json.loads((step / "config/data.json").read_text()) == {"a": [1]}
    assert sk.verify(step).state == "healthy"
    for library in (ocp, stock):
        with model_handler(library):
            targets = {"model": None, "config": None, "time": Duration}
            assert library.load_checkpointables(step, targets) == items


@pytest.mark.parametrize("ocdbt", [True, False])
@needs_new_orbax
def test_parts_become_one_checkpoint(tmp_path, ocdbt):
    path, w = tmp_path / "a", shard(np.arange(8.0, dtype="f4"), make_mesh(x=8), "x")
    with context(array__saving__use_ocdbt=ocdbt):
        ocp.partial.save(path, {"p": {"z": w, "rest": {}}, "s": "x"}, custom_metadata={"a": 1})
        later = {"p": {"b": np.ones(2), "rest": {"n": 3}}, "list": list(range(11))}
        ocp.partial.save_async(path, later, custom_metadata={"b": 2})
        for taken in ({"s": 1}, {"p": 1}, {"s": {"below": 1}}):
            with pytest.raises(ValueError, match="already has"):
                ocp.partial.save(path, taken)
        with pytest.raises(FileNotFoundError):
            ocp.load(path)
        ocp.partial.finalize(path)
    whole = {"list": later["list"], "p": {**later["p"], "z": w}, "s": "x"}
    for library in (ocp, stock):
        assert_same(library.load(path), whole)
        assert library.metadata(path).custom_metadata == {"a": 1, "b": 2}
    assert (sk.verify(path).state, list(tmp_path.iterdir())) == ("healthy", [path])
    with pytest.raises(FileExistsError):
        ocp.partial.save(path, {"more": 1})
    with pytest.raises(FileNotFoundError):
        ocp.partial.finalize(tmp_path / "b")


@pytest.mark.parametrize("layout", ["safetensors", "auto", "orbax"])
@needs_new_orbax
def test_the_safetensors_layout_agrees(tmp_path, layout):
    save_file({"a.w": np.arange(8.0, dtype="f4")}, tmp_path / "1.safetensors", {"by": "me"})
    save_file({"b": np.arange(3, dtype="i4")}, tmp_path / "2.safetensors")
    sharding = shard(np.arange(8), make_mesh(x=8), "x").sharding
    targets = [
        None,
        {"a.w": jax.ShapeDtypeStruct((8,), "bfloat16", sharding=sharding)},
        {"b": jax.ShapeDtypeStruct((4,), "int32")},
        {"absent": np.ones(1)},
    ]

    def results(library):
        with context(library, checkpoint_layout=layout):
            for path in (tmp_path, tmp_path / "1.safetensors"):
                yield outcome(lambda x=path: library.metadata(x).custom_metadata)
                yield outcome(lambda x=path: repr(sorted(library.metadata(x).metadata.items())))
            for target in targets:
                yield outcome(lambda x=target: dict(sorted(library.load(tmp_path, x).items())))

    for ours, theirs in zip(list(results(ocp)), list(results(stock)), strict=True):
        assert_agree(ours, theirs)


def test_an_item_that_orbax_lists_and_lacks_is_left_out(tmp_path, logged):
    stock.save_checkpointables(tmp_path / "a", {"state": {"w": 1}, "gone": {"w": 2}})
    (tmp_path / "a/gone").rename(tmp_path / "elsewhere")
    assert ocp.load_checkpointables(tmp_path / "a") == {"state": {"w": 1}}
    assert logged()[0].endswith("no folder: gone")


def test_only_a_whole_checkpoint_is_deleted(tmp_path):
    ocp.save(tmp_path / "a", {"w": 1})
    for other in (tmp_path, tmp_path / "a/state", tmp_path / "a/_SHARDKEEP"):
        with pytest.raises(ValueError, match="not the top folder"):
            ocp.delete(other)
    with context(deletion__gcs_deletion_options__todelete_full_path=str(tmp_path / "trash")):
        assert ocp.delete_async(tmp_path / "a").result()
    assert not ocp.delete(tmp_path / "a", missing_ok=True)
    (moved,) = (tmp_path / "trash").iterdir()
    assert (moved.name[:2], ocp.load(moved)) == ("a-", {"w": 1})


def test_a_mismatch_names_the_option_of_this_api(tmp_path):
    ocp.save(tmp_path, {"w": jnp.ones(2), "b": 1})
    with pytest.raises(ValueError, match="partial_load"):
        ocp.load(tmp_path, {"b": 0})
    with pytest.raises(ValueError, match="enable_padding_and_truncation"):
        ocp.load(tmp_path, {"w": jnp.ones(3), "b": 0})
