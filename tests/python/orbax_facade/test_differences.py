"""Where the facade differs from Orbax on purpose, and what it refuses."""

import doctest
import importlib
import math
import pkgutil
import tempfile
import time

import jax
import numpy as np
import pytest

import shardkeep as sk
import shardkeep.orbax as ocp
from support.helpers import assert_same, file_size_limit, make_mesh, run_script, shard, snapshot

LARGE = {"w": np.ones(2**18)}


def manager(folder, **options):
    return ocp.CheckpointManager(folder, options=ocp.CheckpointManagerOptions(**options))


def save(run, step, tree=None, **options):
    return run.save(step, args=ocp.args.StandardSave(tree or {"step": step}), **options)


def test_relative_paths(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with ocp.StandardCheckpointer() as checkpointer, manager("run") as run:
        checkpointer.save("ckpt", {"a": 1})
        save(run, 0)
        assert checkpointer.restore("ckpt") == {"a": 1}
    assert run.directory == tmp_path / "run"
    assert ocp.test_utils.erase_and_create_empty("run") / "x" == tmp_path / "run/x"
    assert list((tmp_path / "run").iterdir()) == []


def test_a_checkpoint_from_more_devices_opens_with_orbax_absent(tmp_path):
    ocp.PyTreeCheckpointer().save(tmp_path / "a", {"w": shard(np.arange(8), make_mesh(x=8), "x")})
    source = """
        import sys
        sys.modules.update(orbax=None, tensorstore=None, etils=None)
        import jax, shardkeep.orbax as ocp
        w = ocp.PyTreeCheckpointer().restore(sys.argv[1] + "/a")["w"]
        assert isinstance(w, jax.Array) and w.tolist() == list(range(8))
        with ocp.CheckpointManager(sys.argv[1] + "/run") as manager:
            manager.save(0, args=ocp.args.JaxRandomKeySave(jax.random.key(0, impl="rbg")))
        assert manager.restore(0) == jax.random.key(0, impl="rbg")
        assert (manager.directory / "0" / "default").is_dir()
    """
    assert "other devices" in run_script(source, tmp_path, env={"XLA_FLAGS": ""}).stderr


@pytest.mark.parametrize("ocdbt", [True, False])
@pytest.mark.parametrize("beside", [True, False])
def test_a_failed_overwrite_keeps_the_old_checkpoint(tmp_path, ocdbt, beside):
    checkpointer, path = ocp.PyTreeCheckpointer(use_ocdbt=ocdbt), tmp_path / "a"
    checkpointer.save(path, {"w": np.zeros(3), "old": 1})
    if beside:
        (path / "config.json").write_text("{}")
    before = snapshot(tmp_path)
    with file_size_limit(2**16), pytest.raises(OSError, match="cannot save"):
        checkpointer.save(path, LARGE, force=True)
    with pytest.raises(TypeError, match="w"):
        checkpointer.save(path, {"w": object()}, force=True)
    assert snapshot(tmp_path) == before
    checkpointer.save(path, LARGE, force=True)
    assert_same(checkpointer.restore(path), LARGE)
    assert [each.name for each in tmp_path.iterdir()] == ["a"]
    assert ((path / "config.json").exists(), (path / "old").exists()) == (beside, False)
    assert sk.verify(path).state == "healthy"


def test_force_leaves_files_that_are_no_checkpoint(tmp_path):
    (tmp_path / "notes.txt").write_text("mine")
    with pytest.raises(ValueError, match=r"notes\.txt"):
        ocp.PyTreeCheckpointer().save(tmp_path, {"a": 1})
    ocp.PyTreeCheckpointer().save(tmp_path, {"a": 1}, force=True)
    assert (sk.load(tmp_path), (tmp_path / "notes.txt").read_text()) == ({"a": 1}, "mine")


def test_items_and_metrics_are_captured_on_return(tmp_path):
    notes, tree, metrics = {"seen": [1]}, {"w": np.zeros(2)}, {"loss": 1}
    with manager(tmp_path, best_fn=lambda each: each["loss"]) as run:
        items = ocp.args.Composite(notes=ocp.args.JsonSave(notes), state=ocp.args.PyTreeSave(tree))
        run.save(0, args=items, metrics=metrics)
        notes["seen"].append(2)
        tree["w"] += 1
        metrics["loss"] = 9
        run.save(1, args=items, metrics={"loss": 2})
        assert run.best_step() == 1
        restored = run.restore(0)
    assert (restored.notes, restored["state"]["w"].sum()) == ({"seen": [1]}, 0)


@pytest.mark.parametrize("mode", ["min", "max"])
def test_nan_is_never_best(tmp_path, mode):
    options = {"best_fn": lambda each: each["loss"], "best_mode": mode, "max_to_keep": 2}
    with manager(tmp_path, **options) as run:
        for step, loss in enumerate([math.nan, 1, jax.numpy.array(math.nan), math.nan]):
            save(run, step, metrics={"loss": loss})
            assert run.best_step() == (1 if step else None)
    reopened = manager(tmp_path, **options)
    assert (reopened.all_steps(), reopened.best_step()) == ([1, 3], 1)


@pytest.mark.parametrize("background", [True, False])
def test_a_failed_save_leaves_the_step_before_the_latest(tmp_path, background):
    with manager(tmp_path, max_to_keep=1, enable_async_checkpointing=background) as run:
        save(run, 1)
        run.wait_until_finished()
        with file_size_limit(2**16), pytest.raises(OSError, match="cannot save"):  # noqa: PT012
            save(run, 2, LARGE)
            run.wait_until_finished()
        run.check_for_errors()
        assert (run.all_steps(), run.restore(None)) == ([1], {"step": 1})
        assert save(run, 2)
    assert [path.name for path in tmp_path.iterdir()] == ["2"]


def test_read_only_refuses_every_write(tmp_path, logged):
    with manager(tmp_path) as run:
        save(run, 1)
    (tmp_path / "2.orbax-checkpoint-tmp").mkdir()
    before = snapshot(tmp_path), sorted(tmp_path.iterdir())
    options = ocp.CheckpointManagerOptions(read_only=True, cleanup_tmp_directories=True)
    with ocp.CheckpointManager(tmp_path, options=options, metadata={"a": 1}) as run:
        assert not save(run, 2)
        with pytest.raises(ValueError, match="read-only"):
            save(run, 2, force=True)
        run.delete(1)
        assert run.restore(1) == {"step": 1}
    assert manager(tmp_path / "absent", read_only=True).all_steps() == []
    assert (snapshot(tmp_path), sorted(tmp_path.iterdir())) == before
    assert logged() == ["step 1 is not deleted: this manager is read-only"]


def test_a_key_that_a_partial_restore_lacks_is_logged(tmp_path, logged):
    ocp.PyTreeCheckpointer().save(tmp_path, {"params": {"w": 1}, "opt": 2})
    item = {"params": {"w": 0, "ww": 7}}
    restored = ocp.PyTreeCheckpointer().restore(tmp_path, item=item, partial_restore=True)
    assert restored == {"params": {"w": 1, "ww": 7}}
    (message,) = logged()
    assert message.endswith("kept from the target: params.ww")


def test_the_items_of_a_step_change_after_its_save(tmp_path, logged):
    args, step = ocp.args, tmp_path / "1"
    with manager(tmp_path) as run:
        run.save(1, args=args.Composite(tree=args.PyTreeSave(LARGE), notes=args.JsonSave([1])))
    assert (run.restore("1").notes, logged()) == ([1], [])
    (step / "notes/metadata").write_text("[2]")
    assert run.restore(1).notes == [1]
    assert "has changed since it was saved" in logged()[-1]

    ocp.Checkpointer(ocp.JsonCheckpointHandler()).save(step / "notes", [3], force=True)
    ocp.PyTreeCheckpointer().save(step / "tree", {"new": 4}, force=True)
    ocp.PyTreeCheckpointer().save(step / "added", {"more": 5})
    assert run.restore(1) == {"notes": [3], "tree": {"new": 4}}
    assert run.restore(1, args=args.Composite(added=args.PyTreeRestore())).added == {"more": 5}


def test_v1_takes_classes_for_leaves_and_keeps_the_name_of_the_metrics(tmp_path):
    ocp.v1.save(tmp_path / "a", {"w": np.ones(2, "float32")})
    assert isinstance(ocp.v1.load(tmp_path / "a", {"w": jax.ShapeDtypeStruct})["w"], jax.Array)
    with pytest.raises(ValueError, match="metrics"):
        ocp.v1.save_checkpointables(tmp_path / "b", {"metrics": {"loss": 1}})


def test_a_string_is_not_returned_for_an_array(tmp_path):
    ocp.PyTreeCheckpointer().save(tmp_path, {"w": "text"})
    with pytest.raises(ValueError, match="is a string"):
        ocp.StandardCheckpointer().restore(tmp_path, {"w": np.ones(2)})


def test_metadata_serves_both_spellings(tmp_path):
    checkpointer = ocp.StandardCheckpointer()
    checkpointer.save(tmp_path, {"params": {"w": np.ones((2, 3))}})
    described = checkpointer.metadata(tmp_path)
    for each in (described, described.item_metadata, described.item_metadata.tree):
        assert each["params"]["w"].shape == (2, 3)
        assert list(each.keys()) == ["params"]
        target = jax.tree.map(ocp.utils.to_shape_dtype_struct, each)
        assert_same(checkpointer.restore(tmp_path, target), {"params": {"w": np.ones((2, 3))}})


def test_a_limit_on_memory_reaches_the_core(tmp_path):
    handler = ocp.PyTreeCheckpointHandler(
        save_concurrent_gb=96, save_device_host_concurrent_gb=1e-6
    )
    with pytest.raises(ValueError, match="memory_limit is 1000 bytes"):
        ocp.Checkpointer(handler).save(tmp_path, LARGE)


@pytest.mark.parametrize("name", ["../up", "/abs", "", "_METADATA", "a//b"])
def test_without_ocdbt_a_name_never_leaves_the_checkpoint(tmp_path, name):
    with pytest.raises(ValueError, match="cannot name one"):
        ocp.PyTreeCheckpointer(use_ocdbt=False).save(tmp_path / "a", {name: np.ones(2)})
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize(
    ("use", "advice"),
    [
        (lambda _: ocp.BasePyTreeCheckpointHandler, "PyTreeCheckpointHandler"),
        (
            lambda _: exec("from shardkeep.orbax.serialization import async_serialize"),
            "TensorStore",
        ),
        (
            lambda path: ocp.PyTreeCheckpointer().save(
                path, ocp.args.PyTreeSave({"a": 1}, None, None, {"b": 1}), custom_metadata={"c": 1}
            ),
            "Give one dict",
        ),
        (lambda _: ocp.PyTreeCheckpointer().structure, "metadata"),
        (lambda _: ocp.utils.no_such_thing, "migration.md"),
        (lambda _: ocp.PyTreeCheckpointHandler(type_handler_registry=1), "Leave it out"),
        (lambda _: ocp.PyTreeCheckpointer(primary_host=1), "Process 0"),
        (lambda path: manager(path, temporary_path_class=object), "Leave it out"),
        (lambda path: manager(path, step_name_format=object()), "standard_name_format"),
    ],
)
def test_what_is_not_supported_says_what_to_use(tmp_path, use, advice):
    with pytest.raises(NotImplementedError, match=advice):
        use(tmp_path / "run")
    assert not hasattr(ocp, "no_such_thing")
    assert list(tmp_path.iterdir()) == []


def test_saving_a_failed_step_again_does_not_pass_for_a_duplicate(tmp_path):
    with manager(tmp_path) as run:
        save(run, 1)
        with file_size_limit(2**16):
            save(run, 2, LARGE)
            while run.is_saving_in_progress():
                time.sleep(0.01)
        assert (run.latest_step(), run.should_save(2)) == (1, True)
        with pytest.raises(OSError, match="cannot save"):
            save(run, 2)
        assert save(run, 2)
    assert run.all_steps() == [1, 2]


def test_steps_are_ranked_by_their_metrics_as_they_were_saved(tmp_path):
    metrics = {"eval": {}}
    with manager(tmp_path, best_fn=lambda each: each["eval"]["score"], max_to_keep=1) as run:
        for step, score in enumerate([3.0, 2.0, 1.0]):
            metrics["eval"]["score"] = jax.numpy.array(score)
            save(run, step, metrics=metrics)
            metrics["eval"]["score"].delete()
    assert run.all_steps() == [0]


def test_arguments_that_do_not_suit_the_handler_are_refused(tmp_path):
    args, tree = ocp.args, {"a": 1}
    with ocp.CheckpointManager(tmp_path, ocp.PyTreeCheckpointer(use_ocdbt=False)) as run:
        with pytest.raises(ValueError, match="does not take StandardSave"):
            run.save(0, args=args.StandardSave(tree))
        with pytest.raises(ValueError, match=r"Use ocp\.args\.PyTreeSave"):
            run.save(0, args=args.PyTreeRestore(tree))
        assert run.save(0, args=args.PyTreeSave(tree))
        with pytest.raises(ValueError, match=r"Use ocp\.args\.StandardRestore"):
            run.restore(0, args=args.StandardSave(tree))
    with pytest.raises(ValueError, match="cannot save with Composite"):
        ocp.StandardCheckpointer().save(tmp_path / "a", args.Composite(a=args.PyTreeSave(tree)))


def test_what_orbax_drops_in_silence_is_logged(tmp_path, logged):
    args, tree = ocp.args, {"a": 1}
    items = args.Composite(state=args.PyTreeSave(tree), metrics=args.JsonSave({"history": [1]}))
    with manager(tmp_path, best_fn=lambda each: each["loss"]) as run:
        run.save(0, {"more": tree}, args=items, metrics={"loss": 1})
    path = tmp_path / "0/state"
    ocp.PyTreeCheckpointer().restore(path, args=args.PyTreeRestore(), partial_restore=True)
    ocp.StandardCheckpointer().restore(path, args.StandardRestore(), strict=False)
    assert [message.partition(":")[0] for message in logged()] == [
        "`items`",
        "the item 'metrics' is not saved",
        "`partial_restore`",
        "`strict`",
    ]


def test_v1_takes_the_whole_metadata_as_a_target(tmp_path):
    tree = {"w": np.ones(2), "step": 3}
    with ocp.v1.training.Checkpointer(tmp_path) as run:
        run.save(0, tree)
        described = run.metadata(0)
        assert described.init_timestamp <= described.commit_timestamp
        assert_same(run.load(0, described), tree)
        assert_same(run.load_checkpointables(0, run.checkpointables_metadata(0)), {"state": tree})
        with pytest.raises(NotImplementedError, match="Use `load`"):
            run.load_async(0)


def test_the_examples_in_the_docstrings(tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    names = [found.name for found in pkgutil.walk_packages(ocp.__path__, "shardkeep.orbax.")]
    results = [doctest.testmod(importlib.import_module(name)) for name in names]
    assert sum(result.failed for result in results) == 0
    assert sum(result.attempted for result in results) > 10


def test_a_taken_place_is_refused_in_the_words_of_orbax_programs(tmp_path):
    checkpointer = ocp.PyTreeCheckpointer()
    checkpointer.save(tmp_path / "c", {"a": 1})
    with pytest.raises(
        ValueError, match=r"checkpoint\. Save somewhere else, or pass force=True\.$"
    ):
        checkpointer.save(tmp_path / "c", {"a": 2})
    with manager(tmp_path / "run") as run:
        with manager(tmp_path / "run") as other:
            save(other, 0)
        with pytest.raises(
            ValueError, match=r"^cannot save step 0: .* already holds a checkpoint$"
        ):
            save(run, 0)


def test_keys_with_the_same_text_are_told_apart_by_their_types(tmp_path):
    checkpointer = ocp.PyTreeCheckpointer()
    sk.save(tmp_path, {"1": 10, 1: 20})
    assert checkpointer.restore(tmp_path, item={1: 0, "1": 0}) == {"1": 10, 1: 20}
