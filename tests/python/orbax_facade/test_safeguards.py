"""Where Orbax raises to protect a program, so does the facade. Where it does something harmful in
silence, the facade does the same, and warns once."""

import concurrent.futures
import threading

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import shardkeep as sk
import shardkeep.orbax as ocp
from orbax_facade.both import LIBRARIES, assert_agree, outcome
from orbax_facade.handlers import SlowNote, SlowNotes
from support import cluster
from support.helpers import make_mesh, needs_new_orbax, shard


def manager(folder, **options):
    return ocp.CheckpointManager(folder, options=ocp.CheckpointManagerOptions(**options))


def save(run, step, **options):
    return run.save(step, args=ocp.args.StandardSave({"step": step}), **options)


@pytest.mark.parametrize(
    ("shape", "dtype", "given"),
    [
        ((8,), "bfloat16", {}),
        ((16,), "float32", {}),
        ((8,), "bfloat16", {"dtype": "float16"}),
        ((16,), "bfloat16", {"global_shape": (8,)}),
        ((16,), "bfloat16", {"strict": False}),
        ((8,), "float16", {"restore_type": np.ndarray}),
    ],
)
@needs_new_orbax
def test_the_item_completes_the_arguments_of_an_array(tmp_path, shape, dtype, given):
    w = shard(np.arange(8, dtype="float32"), make_mesh(x=8), "x")
    ocp.PyTreeCheckpointer().save(tmp_path / "a", {"w": w})

    def restore(library):
        item = {"w": jax.ShapeDtypeStruct(shape, dtype)}
        how = {"w": library.ArrayRestoreArgs(sharding=w.sharding, **given)}
        return library.PyTreeCheckpointer().restore(tmp_path / "a", item, how)

    theirs, ours = (outcome(lambda x=x: restore(x)) for x in LIBRARIES.values())
    assert_agree(ours, theirs)


@pytest.mark.parametrize("make", [np.zeros, jnp.zeros])
def test_a_shape_that_is_ignored_is_named_once(tmp_path, logged, make):
    checkpointer, key = ocp.PyTreeCheckpointer(), jax.random.key(0)
    checkpointer.save(tmp_path, {"w": make(3), "same": make(2), "key": key})
    for transforms in (None, None, {}):
        item = {"w": make(5), "same": make(2), "key": key}
        assert checkpointer.restore(tmp_path, item, transforms=transforms)["w"].shape == (3,)
    (message,) = logged()
    assert message.endswith("stored ones: w (3,) and not (5,)")


@pytest.mark.parametrize(
    ("stored", "like", "loses"),
    [
        (0.75, 0, True),
        (3.0, 0, False),
        (2, False, True),
        (np.array([0.5, 1]), np.zeros(2, int), True),
        (np.array([np.nan, 1]), np.zeros(2, int), True),
        (np.array([2.0, 1]), np.zeros(2, int), False),
        (np.array([1j]), np.zeros(1), True),
        (np.array([2**24 + 1], "int32"), np.zeros(1, "float32"), True),
        (np.array([7], "int32"), np.zeros(1, "float32"), False),
        (np.ones(2, "float32"), np.zeros(2, "float16"), True),
        (np.ones(2, "float16"), np.zeros(2, "float32"), False),
        (np.array([0.5], "float32"), jax.ShapeDtypeStruct((1,), "int32"), True),
        (0.5, np.float32(0), False),
    ],
)
def test_a_cast_that_may_lose_is_named_once(tmp_path, logged, stored, like, loses):
    ocp.PyTreeCheckpointer().save(tmp_path, {"value": stored})
    checkpointer = ocp.StandardCheckpointer()
    for _ in range(2):
        checkpointer.restore(tmp_path, {"value": like})
    assert ["value (" in message for message in logged()] == [True] * loses


def test_so_is_one_of_a_save(tmp_path, logged):
    tree = {"count": np.array([1001]), "wide": np.ones(1, "float16"), "step": 3}
    args = {"count": ocp.SaveArgs(dtype="float16"), "wide": ocp.SaveArgs(dtype="float32")}
    ocp.PyTreeCheckpointer().save(tmp_path, tree, {**args, "step": ocp.SaveArgs(dtype="int8")})
    assert [message.rpartition(": ")[2] for message in logged()] == ["count (int64 to float16)"]


def test_deleting_the_newest_step_and_skipping_one_are_named_once(tmp_path, logged):
    with manager(tmp_path, max_to_keep=1, best_fn=lambda loss: -loss) as run:
        assert all(save(run, step, metrics=step) for step in range(5, 9))
        assert (run.all_steps(), save(run, 5), len(logged())) == ([5], False, 1)
        assert not any(save(run, step) for step in range(3))
    deleted, skipped = logged()
    assert deleted.startswith("step 6, the newest")
    assert skipped.startswith("step 0 is not saved, nor is any other up to 5")


@pytest.mark.parametrize("kind", ["manager", "checkpointer"])
def test_each_thread_gets_a_failure_once(tmp_path, kind):
    saver = manager(tmp_path) if kind == "manager" else ocp.AsyncCheckpointer(SlowNotes())
    saver.save(1 if kind == "manager" else tmp_path / "a", args=SlowNote("fail"))
    with concurrent.futures.ThreadPoolExecutor(1) as other:
        errors = [other.submit(saver.wait_until_finished).exception() for _ in range(2)]
    assert [type(each) for each in errors] == [ZeroDivisionError, type(None)]
    with pytest.raises(ZeroDivisionError):
        saver.check_for_errors()
    saver.close()


@pytest.mark.parametrize("ending", ["timeout", "cancel"])
def test_a_save_that_is_late_or_cancelled_never_commits(tmp_path, ending):
    gate = threading.Event()
    waits = ocp.AsyncOptions(timeout_secs=0.1 if ending == "timeout" else 60)
    with manager(tmp_path, async_options=waits) as run:
        run.save(1, args=SlowNote("late", gate))
        if ending == "cancel":
            run.cancel()
        else:
            with pytest.raises(TimeoutError, match="timeout_secs"):
                run.wait_until_finished()
        gate.set()
        assert run.all_steps() == []
    assert manager(tmp_path).all_steps() == []


def test_what_a_crash_left_is_not_restored(tmp_path):
    ocp.PyTreeCheckpointer().save(tmp_path / "a", {"w": 1})
    left = (tmp_path / "a").rename(tmp_path / "7.orbax-checkpoint-tmp-1")
    (tmp_path / "empty").mkdir()
    for restore in (ocp.PyTreeCheckpointer().restore, ocp.v1.load):
        with pytest.raises(ValueError, match="incomplete"):
            restore(left)
    ocp.v1.save(tmp_path / "run/1", {"w": 1})
    for path in (tmp_path / "empty", tmp_path / "run"):
        with pytest.raises(ValueError, match="there is no checkpoint"):
            ocp.v1.load_checkpointables(path)


def with_values_of_their_own(rank, folder):
    import logging.handlers

    logging.getLogger("shardkeep").addHandler(log := logging.handlers.BufferingHandler(100))
    with pytest.raises(ValueError, match="position: the values differ"):
        ocp.PyTreeCheckpointer().save(f"{folder}/local", {"position": jnp.full(2, rank)})
    tree = {"same": jnp.ones(2), "also": np.ones(2), "seen": np.full(2, rank), "name": str(rank)}
    tree["own"] = sk.PerProcess(rank)
    tree["global"] = ocp.utils.fully_replicated_host_local_array_to_global_array(jnp.arange(2))
    items = ocp.args.Composite(tree=ocp.args.PyTreeSave(tree), notes=ocp.args.JsonSave([rank]))
    with manager(f"{folder}/run") as run:
        for step in range(2):
            run.save(step, args=items)
    assert run.restore(1).tree["seen"].tolist() == [0, 0]

    for name in ("a", "b"):
        ocp.v1.partial.save(f"{folder}/parts", {name: tree["global"]})
    ocp.v1.partial.finalize(f"{folder}/parts")
    assert list(ocp.v1.load(f"{folder}/parts")) == ["a", "b"]
    steps = ocp.checkpoint_utils.checkpoints_iterator(
        f"{folder}/run", timeout=0, snapshot_dir=f"{folder}/snapshots-{rank}"
    )
    assert list(steps) == [1]
    ocp.multihost.get_barrier_sync_fn()(key="by its name", timeout_ms=60_000)
    return [record.getMessage() for record in log.buffer]


def test_values_that_differ_between_processes(tmp_path):
    for (message,) in cluster.run(with_values_of_their_own, 2, tmp_path):
        assert "are saved: notes, tree.name, tree.seen. " in message
    assert sorted(path.name for path in tmp_path.iterdir()) == ["parts", "run", "snapshots-0"]


def with_callbacks(rank, folder):
    calls = []
    waits = ocp.AsyncOptions(post_finalization_callback=lambda: calls.append("v0"))
    with manager(f"{folder}/run", async_options=waits) as run:
        run.save(0, args=ocp.args.StandardSave({"w": 1}))
    context = ocp.v1.Context()
    context.asynchronous.post_finalization_callback = lambda: calls.append("v1")
    with context:
        ocp.v1.save(f"{folder}/one", {"w": 1})
    return calls


def test_one_process_calls_the_callback_after_a_commit(tmp_path):
    assert cluster.run(with_callbacks, 2, tmp_path) == [["v0", "v1"], []]


def with_an_item_that_one_lacks(rank, folder):
    items = {"state": {"w": 1}, "notes": None if rank else {"a": 1}}
    with pytest.raises(sk.Error, match="must be a dict from names"):
        ocp.v1.save_checkpointables(f"{folder}/one", items)
    with ocp.v1.training.Checkpointer(f"{folder}/run") as run:
        with pytest.raises(sk.Error, match="must be a dict from names"):
            run.save_checkpointables(0, items)
        assert run.save(0, {"w": 1})


def test_a_bad_item_on_one_process_fails_the_save_on_all(tmp_path):
    cluster.run(with_an_item_that_one_lacks, 2, tmp_path)


@pytest.mark.parametrize("args", [None, {"w": ocp.ArrayRestoreArgs(strict=False), "step": None}])
def test_a_dtype_of_the_target_that_is_ignored_is_warned_of(tmp_path, logged, args):
    checkpointer = ocp.PyTreeCheckpointer()
    checkpointer.save(tmp_path, {"w": jnp.ones(2), "step": 1})
    target = {"w": jnp.ones(2, jnp.bfloat16), "step": jnp.int32(0)}
    for _ in range(2):
        assert checkpointer.restore(tmp_path, target, restore_args=args)["w"].dtype == np.float32
    (message,) = logged()
    assert "keep the stored ones: w float32 and not bfloat16." in message


def test_an_iterator_removes_only_snapshots(tmp_path):
    for name in ("3", "notes_2024"):
        (tmp_path / "snapshots" / name).mkdir(parents=True)
        (tmp_path / "snapshots" / name / "file").touch()
    ocp.v1.save(tmp_path / "snapshots/step_4", {"w": 1})
    ocp.v1.save(tmp_path / "run/5", {"w": 1})
    steps = ocp.checkpoint_utils.checkpoints_iterator(
        tmp_path / "run", timeout=0, snapshot_dir=tmp_path / "snapshots"
    )
    assert list(steps) == [5]
    assert [path.name for path in (tmp_path / "snapshots").iterdir()] == ["notes_2024"]
