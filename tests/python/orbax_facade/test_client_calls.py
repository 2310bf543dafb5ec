"""The calls that the frameworks make, without the frameworks. `make test-clients` runs those."""

import asyncio
import functools
import os
import stat

import jax
import jax.numpy as jnp
import numpy as np
import orbax.checkpoint as stock
import pytest

import shardkeep.orbax as ocp
from orbax_facade.both import LIBRARIES, assert_agree, outcome
from support.helpers import assert_same, make_mesh, needs_new_orbax, shard

v1 = ocp.v1


def manager(folder, **options):
    return ocp.CheckpointManager(folder, options=ocp.CheckpointManagerOptions(**options))


def save(run, step):
    return run.save(step, args=ocp.args.StandardSave({"step": step}))


def test_maxtext(tmp_path):
    context = v1.Context()
    context.array.saving.storage_options.chunk_byte_size = 2**31
    context.memory.write_concurrent_bytes = context.memory.read_concurrent_bytes = 96 * 10**9
    context.array.loading.use_load_and_broadcast = True
    context.pathways.checkpointing_impl = ocp.pathways.CheckpointingImpl.from_options()
    context.pytree.loading.partial_load = True
    w = shard(np.arange(8, dtype="f4"), make_mesh(x=8), "x")
    with v1.training.Checkpointer(tmp_path, context=context) as run:
        run.save_checkpointables_async(0, {"items": {"params": {"w": w}, "step": 0}})
    stored = v1.metadata(tmp_path / "0", checkpointable_name="items").metadata["params"]
    (sharding,) = ocp.arrays.construct_maximal_shardings(stored).values()
    like = {"params": {"w": jax.ShapeDtypeStruct((8,), "f4", sharding=sharding)}}
    with context:
        loaded = v1.load(tmp_path / "0", like, checkpointable_name="items")
    assert_same(loaded, {"params": {"w": w}})
    assert ocp.type_handlers.is_ocdbt_checkpoint(tmp_path / "0/items")
    assert ocp.PyTreeCheckpointer().metadata(tmp_path / "0/items").item_metadata.use_zarr3


@pytest.mark.parametrize("shape", [(), (3,), (7, 7), (16,), (6, 12), (4, 4, 9), (9, 2)])
@needs_new_orbax
def test_maximal_shardings_agree(shape):
    like = jax.ShapeDtypeStruct(shape, "f4")
    assert ocp.arrays.construct_maximal_shardings(like) == (
        stock.arrays.construct_maximal_shardings(like)
    )


@pytest.mark.parametrize(
    "use",
    [
        ocp.pathways.register_type_handlers,
        v1.training.pathways.Snapshotter,
        ocp.serialization.tensorstore_utils.get_ts_context,
    ],
)
def test_what_is_imported_and_not_supported_raises_when_used(use):
    with pytest.raises(NotImplementedError, match="does not support"):
        use()


def test_tunix(tmp_path):
    count = ocp.utils.fully_replicated_host_local_array_to_global_array(jnp.arange(2))
    assert (count.tolist(), len(count.devices())) == ([0, 1], jax.device_count())
    with v1.training.Checkpointer(tmp_path, context=v1.Context()) as run:
        run.save_checkpointables(1, {"model": {"lora": count}}, custom_metadata={"a": 1})
        assert run.checkpointables_metadata(1).custom_metadata == {"a": 1}
        # It tells a checkpoint of LoRA weights alone by this class of error.
        with pytest.raises(KeyError, match="base"):
            run.load_checkpointables(1, {"model": {"lora": count, "base": count}})


def test_keras(tmp_path):
    assert not ocp.multihost.is_jax_distributed_client_initialized()
    with v1.Context(), v1.training.Checkpointer(tmp_path) as run:
        run.save_checkpointables(
            0, {"pytree": {"w": jnp.ones(2)}, "model_config": {"config": "{}"}}
        )
        assert run.load_checkpointables(0, {"model_config": None})["model_config"]["config"] == "{}"
    described = v1.pytree_metadata(tmp_path / "0", checkpointable_name="pytree").metadata
    assert (described["w"].shape, described["w"].dtype) == ((2,), "float32")


@pytest.mark.parametrize("library", LIBRARIES.values(), ids=LIBRARIES)
@needs_new_orbax
def test_kauldron_restricts_its_folders(tmp_path, library):
    files = library.checkpoint_manager.FileOptions(path_permission_mode=0o770)
    options = library.CheckpointManagerOptions(step_prefix="ckpt", file_options=files)
    umask = os.umask(0o002)
    try:
        with library.CheckpointManager(tmp_path / "run", options=options) as run:
            run.save(4, args=library.args.StandardSave({"w": 1}))
    finally:
        os.umask(umask)
    assert ([each.step for each in run._checkpoints], run._options.step_prefix) == ([4], "ckpt")
    folders = [tmp_path / name for name in ("run", "run/ckpt_4", "run/ckpt_4/default")]
    assert [stat.S_IMODE(each.stat().st_mode) for each in folders] == [0o770] * 3


def test_kauldrons_evaluator_outlives_the_step_that_it_reads(tmp_path):
    snapshots, asked = tmp_path / "_SNAPSHOTS-1", []
    with manager(tmp_path, max_to_keep=1) as trainer:
        save(trainer, 1)
        trainer.wait_until_finished()
        steps = ocp.checkpoint_utils.checkpoints_iterator(
            tmp_path,
            timeout=0,
            seconds_to_sleep=0.01,
            timeout_fn=lambda: asked.append(1) or len(asked) == 3,
            snapshot_dir=snapshots,
        )
        assert next(steps) == 1
        save(trainer, 2)
    assert not (tmp_path / "1").exists()
    assert manager(tmp_path).restore(1) == stock.PyTreeCheckpointer().restore(
        snapshots / "1/default"
    )
    assert (list(steps), len(asked), list(snapshots.iterdir())) == ([2], 3, [])
    with pytest.raises(ValueError, match="holds the run itself"):
        next(ocp.checkpoint_utils.checkpoints_iterator(tmp_path, snapshot_dir=tmp_path))


def test_gemma_tells_a_step_from_a_tree(tmp_path):
    with manager(tmp_path) as run:
        save(run, 1)
    checkpointer = ocp.StandardCheckpointer()
    assert checkpointer.metadata(tmp_path / "1").item_metadata is None
    assert list(checkpointer.metadata(tmp_path / "1/default").item_metadata.tree) == ["step"]
    finished = [ocp.step.is_path_finalized(tmp_path / name) for name in ("1", "2")]
    assert finished == [True, False]


def test_openpi(tmp_path):
    ocp.PyTreeCheckpointer().save(tmp_path, {"params": {"w": jnp.ones(2), "extra": jnp.ones(1)}})
    with ocp.PyTreeCheckpointer() as checkpointer:
        item = {"params": checkpointer.metadata(tmp_path)["params"]}
        how = ocp.ArrayRestoreArgs(restore_type=np.ndarray, dtype=jnp.bfloat16)
        args = ocp.args.PyTreeRestore(item, jax.tree.map(lambda _: how, item))
        params = checkpointer.restore(tmp_path, args)["params"]
    kept = ocp.transform_utils.intersect_trees({"w": 0}, params)
    assert_same(kept, {"w": np.ones(2, jnp.bfloat16)})


def test_with_commit_files_a_folder_without_one_is_no_step(tmp_path):
    kind = ocp.path.atomicity.CommitFileTemporaryPath
    with stock.CheckpointManager(tmp_path) as theirs:
        theirs.save(2, args=stock.args.StandardSave({"step": -1}))
    for marker in tmp_path.rglob("commit_success.txt"):
        marker.unlink()
    with manager(tmp_path, temporary_path_class=kind) as run:
        assert (run.all_steps(), save(run, 1), save(run, 2)) == ([], True, True)
    options = stock.CheckpointManagerOptions(
        temporary_path_class=stock.path.atomicity.CommitFileTemporaryPath
    )
    assert stock.CheckpointManager(tmp_path, options=options).restore(2) == {"step": 2}


@pytest.mark.parametrize("kind", ["AtomicRenameTemporaryPath", "CommitFileTemporaryPath"])
def test_a_temporary_path_by_itself(tmp_path, kind):
    kind = getattr(ocp.path.atomicity, kind)
    path = kind.from_final(tmp_path / "5")
    asyncio.run(path.create())
    assert ocp.step.tmp_checkpoints(tmp_path, temporary_path_cls=kind) == [path.get().name]
    asyncio.run(path.finalize())
    assert ocp.step.is_path_finalized(tmp_path / "5", temporary_path_cls=kind)


def test_deleted_steps_can_go_to_another_folder(tmp_path):
    with manager(tmp_path / "run", max_to_keep=1, todelete_full_path=str(tmp_path / "old")) as run:
        save(run, 1), save(run, 2)
    (moved,) = (tmp_path / "old").iterdir()
    assert ocp.StandardCheckpointer().restore(moved / "default") == {"step": 1}
    with pytest.raises(ValueError, match="same storage"):
        manager(tmp_path / "run", todelete_full_path="gs://bucket/old")


def test_names_of_steps(tmp_path):
    with manager(tmp_path, step_prefix="a") as run:
        save(run, 3)
    names = ocp.step.standard_name_format(step_prefix="a")
    padded = ocp.step.standard_name_format(step_prefix="a", step_format_fixed_length=4)
    both = ocp.step.composite_name_format(padded, [padded, names])
    assert [each.step for each in both.find_all(tmp_path)] == [3]
    assert names.find_step(tmp_path, 3).commit_timestamp.year > 2000
    with pytest.raises(ValueError, match="no step 3"):
        padded.find_step(tmp_path, 3)
    with manager(tmp_path, step_name_format=both) as run:
        save(run, 4)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["a_0004", "a_3"]


@pytest.mark.parametrize(
    "call",
    [
        lambda x: x.merge_trees(np.arange(3)),
        lambda x: x.tree.merge_trees({"a": [{"b": 1}]}, {"a": [{"c": 2}], "d": 3}),
        lambda x: x.tree.merge_trees({"a": 1}, {"a": 2}),
        lambda x: x.v1.tree.merge({"a": 1, "b": 1}, {"a": 2, "b": None}, overwrite=True),
        lambda x: x.tree.to_flat_dict({"a": {"b": [1]}}, ".", is_leaf=lambda n: type(n) is list),
        lambda x: x.tree.from_flat_dict({("a", "b"): 1}, inplace=True),
        lambda x: x.tree.deserialize_tree({"a": 1, "b": [2]}, {"a": None, "b": 0}),
        lambda x: x.utils.deserialize_tree({"a": 1}, {"a": None}, keep_empty_nodes=True),
        lambda x: x.tree.get_param_names({"a": [1, None]}),
        lambda x: x._src.multihost.multihost.unique_barrier_key("k", prefix="p", suffix="s"),
        lambda x: x.metadata.ScalarMetadata("a", "here") == x.metadata.ScalarMetadata("b", "there"),
    ],
)
@needs_new_orbax
def test_utilities_agree(call):
    assert_agree(outcome(lambda: call(ocp)), outcome(lambda: call(stock)))


@needs_new_orbax
def test_what_counts_as_a_checkpoint(tmp_path):
    with manager(tmp_path / "run") as run:
        save(run, 1)
    ocp.PyTreeCheckpointer().save(tmp_path / "trees/a", {"w": 1})
    for name in ("run", "run/1", "run/1/default", "trees", "trees/a", "absent"):
        for ask in (lambda x: x.v1, lambda x: x.path.format_utils):
            calls = (
                functools.partial(ask(x).is_orbax_checkpoint, tmp_path / name) for x in (ocp, stock)
            )
            assert_agree(*map(outcome, calls))


def test_small_conventions_of_a_manager(tmp_path):
    with manager(tmp_path) as run:
        run.save(0, args=ocp.args.Composite(state=ocp.args.JsonSave(1), notes=None))
    options = ocp.CheckpointManagerOptions(read_only=True)
    reader = ocp.CheckpointManager(tmp_path, options=options, metadata={"k": 1})
    assert (dict(reader.restore(0)), reader.metadata().custom_metadata) == ({"state": 1}, {"k": 1})
