"""The emergency manager on real processes with a folder each, which lose hosts and change ranks."""

import logging
import os
import pathlib
import shutil
import signal
import time
from unittest import mock

import jax
import numpy as np
import pytest
from jax.sharding import Mesh, NamedSharding, PartitionSpec

import shardkeep as sk
import shardkeep.orbax as ocp
from orbax_facade.handlers import Annotated, Note, Notes, SlowNote
from shardkeep.orbax.experimental.emergency import checkpoint_manager as emergency
from support import cluster

SHAPE = (6, 1 << 14)


def values(step):
    return np.arange(np.prod(SHAPE), dtype=np.int32).reshape(SHAPE) + step


def state_at(step):
    rows = NamedSharding(Mesh(jax.devices(), ("x",)), PartitionSpec("x"))
    w = jax.make_array_from_callback(SHAPE, rows, lambda index: values(step)[index])
    return {"w": w, "step": step}


def items_at(step, rank):
    return ocp.args.Composite(
        state=ocp.args.PyTreeSave(state_at(step)),
        dataset=Note(f"{step} of {rank}"),
        slow=SlowNote(f"{step} of {rank}"),
        own=ocp.args.PyTreeSave({"position": sk.PerProcess(step + rank)}),
        json=ocp.args.JsonSave({"at": step}),
        wrapped=ocp.args.PyTreeSave(state_at(step)),
    )


def open_manager(top, host):
    like = state_at(0)
    options = emergency.CheckpointManagerOptions(
        persistent=emergency.PersistentCheckpointOptions(100)
    )
    return emergency.CheckpointManager(
        pathlib.Path(top, host),
        pathlib.Path(top, "run"),
        like["w"].sharding.mesh,
        like,
        options=options,
        item_handlers={"wrapped": Annotated()},
    )


def listen():
    warnings = []
    handler = logging.Handler(logging.WARNING)
    handler.emit = lambda record: warnings.append(record.getMessage())
    logging.getLogger("shardkeep").addHandler(handler)
    return warnings


def restore_and_check(manager, rank, step):
    wanted = ocp.args.Composite(
        dataset=Note(),
        slow=SlowNote(),
        own=ocp.args.PyTreeRestore({"position": sk.PerProcess(0)}),
        json=ocp.args.JsonRestore(),
        wrapped=ocp.args.PyTreeRestore(restore_args=as_numpy()),
    )
    restored = manager.restore(step, wanted)
    step = manager.latest_step()
    for shard in restored.state["w"].addressable_shards:
        np.testing.assert_array_equal(shard.data, values(step)[shard.index])
    np.testing.assert_array_equal(restored.wrapped[1]["w"], values(step))
    assert restored.dataset == restored.slow == f"{step} of {rank}"
    assert (restored.own["position"].value, restored.json) == (step + rank, {"at": step})
    return step


def as_numpy():
    return {"w": ocp.RestoreArgs(restore_type=np.ndarray), "step": ocp.RestoreArgs()}


def job(rank, top, hosts, steps, names_step):
    """Restores, checks what it has got, and saves `steps`."""
    warnings = listen()
    with open_manager(top, hosts[rank]) as manager:
        if (last := manager.latest_step()) is not None:
            last = restore_and_check(manager, rank, last if names_step else None)
        for step in steps:
            assert manager.save(step, items_at(step, rank))
    return last, warnings


def run_job(top, hosts, steps=(), names_step=True):
    results = cluster.run(job, len(hosts), top, list(hosts), list(steps), names_step)
    (step,) = {step for step, _ in results}
    return step, [text for _, warnings in results for text in warnings]


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    """Three hosts have saved the durable step 100, and then the local steps 110 and 120."""
    top = tmp_path_factory.mktemp("hosts") / "top"
    assert run_job(top, "abc", [100, 110, 120]) == (None, [])
    return top, shutil.copytree(top, top.with_name("kept"))


@pytest.fixture
def top(saved):
    top, kept = saved
    shutil.rmtree(top)
    return shutil.copytree(kept, top)


def test_all_items_survive_a_wiped_host_a_damaged_file_and_new_ranks(top):
    shutil.rmtree(top / "a")
    copies = sorted(top.glob("[bc]/*/120/dataset/note-*"), key=lambda file: file.name)
    twice = next(file for file in copies if [x.name for x in copies].count(file.name) == 2)
    twice.write_text("000 of 0")
    assert run_job(top, "cab")[0] == 120


@pytest.mark.heavy
def test_one_host_after_another_is_lost_and_fewer_go_on(top):
    shutil.rmtree(top / "a")
    assert run_job(top, "bac", [130]) == (120, [])
    shutil.rmtree(top / "b")
    assert run_job(top, "ac") == (130, [])


@pytest.mark.heavy
def test_all_fall_back_together_if_every_copy_of_a_file_is_damaged(top):
    copies = list(top.glob("[abc]/*/120/dataset/note-1"))
    assert len(copies) == 2
    for file in copies:
        file.write_text("000 of 1")
    step, warnings = run_job(top, "bca", [110], names_step=False)
    assert step == 100
    assert sum("local step 120 cannot be read" in each for each in warnings) == 3


@pytest.mark.heavy
def test_a_step_of_both_tiers_on_hosts_with_several_processes(tmp_path):
    assert run_job(tmp_path, "aab", [100]) == (None, [])
    shutil.rmtree(tmp_path / "run/100/default/d")  # The hosts have the state too.
    assert run_job(tmp_path, "baa", [110]) == (100, [])
    shutil.rmtree(tmp_path / "a")
    assert run_job(tmp_path, "abb") == (110, [])


def test_the_union_of_the_folders_has_the_handlers_files(top):
    for host in "bc":
        shutil.copytree(top / host, top / "union", dirs_exist_ok=True)
    assert sk.verify(top / "union").problems == []
    (step,) = top.glob("union/*/120")
    assert (step / "dataset/note-0").read_text() == "120 of 0"


def meet_trouble(rank, top):
    warnings = listen()
    with open_manager(top, "ab"[rank]) as manager:
        for step in (100, 110):
            manager.save(step, items_at(step, rank))
        manager.wait_until_finished()
        full = mock.Mock(side_effect=OSError("the folder is full")) if rank else Notes.save
        with mock.patch.object(Notes, "save", full):
            manager.save(120, items_at(120, rank))
            manager.wait_until_finished()
        assert ["local step 120 is not saved" in each for each in warnings] == [True]
        with pytest.raises(FileNotFoundError, match="restore step 110"):
            manager.restore(120)
        assert restore_and_check(manager, rank, manager.latest_step()) == 110

        # Only process 1 reads the damaged bytes, and both learn of it.
        cluster.barrier("restored")
        for file in pathlib.Path(top).glob("[ab]/*/110/default/d/*-1-*") if rank else ():
            file.write_bytes(bytes(file.stat().st_size))
        cluster.barrier("damaged")
        with pytest.raises(sk.CorruptError, match="restore step 100"):
            manager.restore(110)
        assert manager.all_steps(read=True) == [100]

        if rank == 1:
            os.kill(os.getpid(), signal.SIGTERM)
        for step in range(111, 10_000):
            manager.save(step, items_at(step, rank))
            if manager.reached_preemption(step):
                return step
            time.sleep(0.02)
    return None


@pytest.mark.heavy
def test_a_full_folder_a_damaged_step_and_a_preemption(tmp_path):
    (step,) = set(cluster.run(meet_trouble, 2, tmp_path, timeout=60))
    assert sk.load(tmp_path / "run")["json"] == {"at": step}
