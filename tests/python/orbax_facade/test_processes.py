"""The facade under jax.distributed."""

import os
import pathlib
import shutil
import signal
import time

import jax
import numpy as np
import pytest
from jax.sharding import Mesh, NamedSharding, PartitionSpec

import shardkeep as sk
import shardkeep.orbax as ocp
from orbax_facade.handlers import Note, SlowNote
from support import cluster

W = np.arange(16, dtype="float32")


def state(rank):
    sharding = NamedSharding(Mesh(np.array(jax.devices()), ("x",)), PartitionSpec("x"))
    return {"w": jax.make_array_from_callback(W.shape, sharding, W.__getitem__), "rank": rank}


def manager(folder, handler=None, **options):
    return ocp.CheckpointManager(
        directory=folder,
        options=ocp.CheckpointManagerOptions(**options),
        item_handlers=handler and {"state": handler, "note": None, "json": None},
    )


def items(rank, note):
    tree, json = ocp.args.PyTreeSave(state(rank)), ocp.args.JsonSave({"rank": rank})
    return ocp.args.Composite(state=tree, json=json, note=note)


def without_the_preemption_service(rank, folder):
    folder = pathlib.Path(folder)
    with manager(folder / "plain", save_interval_steps=10) as run:
        assert run.save(10, args=ocp.args.PyTreeSave({"x": 1}))
        assert not run.reached_preemption(10)

    with manager(
        folder / "run", ocp.PyTreeCheckpointHandler(use_ocdbt=False), max_to_keep=1
    ) as run:
        for step in range(2):
            run.save(step, args=items(rank, SlowNote(f"{step} of {rank}")))
        run.save(2, args=items(rank, SlowNote("fail" if rank else "fine")))
        with pytest.raises(ZeroDivisionError if rank else sk.PeerError):
            run.wait_until_finished()
        restored = run.restore(run.latest_step())
        assert (restored.note, restored.json, restored.state["rank"]) == (
            f"1 of {rank}",
            {"rank": 0},
            0,
        )
        assert restored.state["w"].sharding == state(rank)["w"].sharding
        assert run.item_metadata(1).note == "note-0 note-1"

    # Had another process read the step before it went, a newer one here would mix the two.
    with manager(folder / "plain", read_only=True) as evaluator:
        with manager(folder / "plain", max_to_keep=1) as run:
            run.save(11, args=ocp.args.PyTreeSave({"x": 2}))
        cluster.barrier("replaced")
        with pytest.raises(FileNotFoundError):
            evaluator.restore(None)

    class OwnOpinion:
        def should_save(self, step, previous_steps, *, context):
            return step.step % 2 == rank

    with manager(folder / "policy", save_decision_policy=OwnOpinion()) as run:
        saved = [run.save(step, args=ocp.args.JsonSave(step)) for step in range(4)]

    with manager(folder / f"private-{rank}", max_to_keep=1) as run:
        for step in range(2):
            run.save(step, args=items(rank, Note(f"{step} of {rank}")))
    return saved


def test_shared_and_private_folders(tmp_path):
    config = cluster.no_preemption_service()
    saved = cluster.run(without_the_preemption_service, 2, tmp_path, config=config)
    assert saved == [[True, False, True, False]] * 2
    assert sk.load(tmp_path / "plain") == {"x": 2}
    for rank in range(2):
        assert [path.name for path in (tmp_path / f"private-{rank}").iterdir()] == ["1"]
        shutil.copytree(tmp_path / f"private-{rank}", tmp_path / "union", dirs_exist_ok=True)
    for name in ("run", "union"):
        assert [path.name for path in (tmp_path / name).iterdir()] == ["1"]
        assert sk.verify(tmp_path / name).state == "healthy"
        restored = ocp.CheckpointManager(tmp_path / name).restore(1)
        assert (restored.state["w"].tolist(), restored.note) == (W.tolist(), "1 of 0")


def until_preempted(rank, folder):
    with manager(folder, save_interval_steps=10**9) as run:
        for step in range(1, 10**6, 7):
            if (rank, step) == (1, 22):
                os.kill(os.getpid(), signal.SIGTERM)
            if run.should_save(step):
                assert run.save(step, args=ocp.args.StandardSave(state(0)))
            if run.reached_preemption(step):
                return step
            time.sleep(0.01)
    return None


def test_a_signal_to_one_process_saves_the_same_step_on_all(tmp_path):
    first, second = cluster.run(until_preempted, 2, tmp_path)
    assert first == second >= 22
    assert ocp.CheckpointManager(tmp_path).all_steps() == [1, first]
