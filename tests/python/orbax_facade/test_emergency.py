"""Orbax's three managers with local steps, in one process."""

import errno
import logging
import os
import shutil
import threading
from unittest import mock

import jax
import numpy as np
import orbax.checkpoint as stock
import pytest
from jax.sharding import Mesh, NamedSharding, PartitionSpec

import shardkeep as sk
import shardkeep.orbax as ocp
from orbax_facade.handlers import Annotated, Note, Notes, SlowNote
from shardkeep.orbax import _replicator
from shardkeep.orbax.experimental.emergency import checkpoint_manager as emergency
from shardkeep.orbax.experimental.emergency import p2p
from shardkeep.orbax.experimental.emergency import replicator_checkpoint_manager as replicator
from shardkeep.orbax.experimental.emergency.multi_tier_checkpointing import initialization
from support.helpers import flip_bit
from support.mounts import mounted

SHAPE = (8, 1024)
Composite = ocp.args.Composite


def mesh_of(replicas=1, shards=4):
    devices = np.array(jax.devices()[: replicas * shards]).reshape(replicas, shards)
    return Mesh(devices, ("data", "model"))


def state_at(step, mesh):
    sharding = NamedSharding(mesh, PartitionSpec("model"))
    return {"w": jax.device_put(np.full(SHAPE, step, np.float32), sharding), "step": step}


def save(manager, step, force=False, **items):
    state = ocp.args.PyTreeSave(state_at(step, manager.global_mesh))
    return manager.save(step, Composite(state=state, **items), force=force)


def train(manager, steps):
    return [step for step in steps if save(manager, step)]


def check(restored, step, mesh):
    wanted = state_at(step, mesh)
    assert restored.state["step"] == step
    assert restored.state["w"].sharding == wanted["w"].sharding
    np.testing.assert_array_equal(restored.state["w"], wanted["w"], strict=True)


def steps_in(folder, pattern="[0-9]*"):
    return sorted(int(each.name) for each in folder.glob(pattern))


def damage(step):
    flip_bit(max(step.glob("**/d/*"), key=lambda file: file.stat().st_size), 100)


class Job:
    """Local steps every 10, and durable ones every 100."""

    def __init__(self, top):
        self.local, self.run = top / "local", top / "run"

    def open(self, mesh=None, local=None, persistent=None, options=None, **others):
        mesh = mesh or mesh_of()
        options = emergency.CheckpointManagerOptions(
            emergency.LocalCheckpointOptions(**local or {}),
            emergency.PersistentCheckpointOptions(100, **persistent or {}),
            **options or {},
        )
        like = state_at(-1, mesh)
        return emergency.CheckpointManager(
            self.local, self.run, mesh, like, options=options, **others
        )

    def replicator(self, mesh=None, persistent=True, **options):
        return replicator.ReplicatorCheckpointManager(
            self.local,
            replicator.ReplicatorCheckpointManagerOptions(10, **options),
            global_mesh=mesh or mesh_of(),
            persistent_directory=self.run if persistent else None,
        )

    def local_step(self):
        (step,) = self.local.glob("*/[0-9]*")
        return step


@pytest.fixture
def job(tmp_path, monkeypatch):
    monkeypatch.setattr(_replicator, "_initialized", {})
    monkeypatch.delenv("SHARDKEEP_PERSISTENT_DIRECTORY", raising=False)
    monkeypatch.delenv("JOBSET_NAME", raising=False)
    return Job(tmp_path)


@pytest.fixture
def trained(job):
    with job.open() as manager:
        assert train(manager, range(95, 125)) == [95, 100, 110, 120]
        assert manager.all_steps() == [95, 100, 120]
    return job


@pytest.fixture
def started_jax():
    """The arguments with which JAX would have been started, which is not let look for a cluster."""
    with mock.patch.object(jax.distributed, "initialize", autospec=True) as initialize:
        yield initialize


def test_a_restart_gets_the_local_step_on_another_mesh(trained, logged):
    mesh = mesh_of(2, 2)
    with trained.open(mesh) as manager:
        assert (manager.all_steps(), manager.latest_step()) == ([95, 100, 120], 120)
        check(manager.restore(120), 120, mesh)
        assert not manager.should_save(120)
        assert train(manager, range(121, 131)) == [130]
        check(manager.restore(None, Composite(state=ocp.args.PyTreeRestore())), 130, mesh)
    assert (steps_in(trained.run), trained.local_step().name) == ([95, 100], "130")
    assert logged() == []


def test_an_older_step_is_restored_and_nothing_is_changed(trained, logged):
    with trained.open() as manager:
        check(manager.restore(95), 95, mesh_of())
        with pytest.raises(FileNotFoundError, match=r"no step 110, only \[95, 100, 120\]"):
            manager.restore(110)
        assert manager.all_steps(read=True) == [95, 100, 120]
        assert not save(manager, 110)
    assert ["nor is any other up to 120" in each for each in logged()] == [True]


def test_an_empty_run(job):
    with job.open() as manager:
        assert (manager.all_steps(), manager.latest_step()) == ([], None)
        assert (str(manager.directory), manager.in_primary_slice) == (str(job.run), True)
        with pytest.raises(FileNotFoundError, match="no step yet"):
            manager.restore(None)


def test_a_step_of_both_tiers_is_captured_once_and_read_from_the_host(job, logged):
    records = mock.Mock()
    with job.open(logger=records) as manager, mock.patch.object(Notes, "save") as write:
        assert save(manager, 100, note=Note())
    assert (write.call_count, records.log_entry.call_count) == (1, 1)
    damage(job.run / "100")
    with job.open() as manager:
        check(manager.restore(100), 100, mesh_of())
    assert logged() == []


def test_a_local_save_does_not_wait_for_a_durable_one(job):
    gate = threading.Event()
    with job.open() as manager:
        try:
            assert save(manager, 100, note=SlowNote("slow", gate))
            assert train(manager, [110, 120]) == [110, 120]
            assert manager.is_saving_in_progress()
            assert steps_in(job.run, "100") == []
        finally:
            gate.set()
    with job.open() as manager:
        assert manager.all_steps() == [100, 120]
        check(manager.restore(120), 120, mesh_of())


def test_a_failed_durable_save_is_raised_once_by_a_local_one(job):
    with job.open() as manager:
        save(manager, 100, note=SlowNote("fail"))
        while manager.is_saving_in_progress():
            os.sched_yield()
        with pytest.raises(ZeroDivisionError):
            save(manager, 110)
        assert manager.all_steps() == []
        assert save(manager, 110)
    assert steps_in(job.run) == [110]


def test_force_makes_a_local_step_durable(trained):
    with trained.open() as manager:
        assert save(manager, 120, force=True)
        with pytest.raises(ocp.checkpoint_manager.StepAlreadyExistsError):
            save(manager, 120, force=True)
        check(manager.restore(120), 120, mesh_of())
        assert save(manager, 123, force=True)
    assert (steps_in(trained.run), trained.local_step().name) == ([95, 100, 120, 123], "123")


def test_none_falls_back_past_a_damaged_step(trained, logged):
    damage(trained.local_step())
    with trained.open() as manager:
        check(manager.restore(None), 100, mesh_of())
        assert manager.latest_step() == 100
        assert train(manager, [110]) == [110]
    assert any("local step 120 cannot be read, so falling back" in x for x in logged())


def test_a_named_step_that_is_damaged_raises_and_the_restart_gets_past_it(trained):
    damage(trained.local_step())
    with trained.open() as manager, pytest.raises(sk.CorruptError, match="restore step 100"):
        manager.restore(manager.latest_step())
    with trained.open() as manager:
        check(manager.restore(manager.latest_step()), 100, mesh_of())


@pytest.mark.parametrize("step", [120, None])
def test_a_run_whose_only_step_is_local_and_damaged_starts_again(job, step):
    persistent = {"should_save_fn": lambda *_: False}
    with job.open(persistent=persistent) as manager:
        assert train(manager, [120]) == [120]
    damage(job.local_step())
    with job.open(persistent=persistent) as manager:
        with pytest.raises((sk.CorruptError, FileNotFoundError)):
            manager.restore(step)
        assert manager.latest_step() is None
    with job.open(persistent=persistent) as manager:
        assert manager.latest_step() is None
        assert train(manager, [10]) == [10]


def test_a_local_step_that_fails_to_read_once_is_kept(job):
    with job.open() as manager:
        for step in (100, 110):
            save(manager, step, dataset=Note())
    answers = [sk.CorruptError("a host is silent"), "read"]
    with job.open() as manager, mock.patch.object(Notes, "restore", side_effect=answers):
        assert manager.restore(110, Composite(dataset=Note())).dataset == "read"


def test_local_steps_before_the_newest_durable_one_go_without_a_warning(trained, logged):
    with trained.open(local={"read_only": True}) as manager:
        assert train(manager, [200]) == [200]
    with trained.open() as manager:
        check(manager.restore(200), 200, mesh_of())
        assert train(manager, [210]) == [210]
    assert logged() == []


def test_the_replicator_refuses_the_folder_of_orbaxs_datasets(job):
    with stock.CheckpointManager(job.run) as theirs:
        theirs.save(10, args=stock.args.Composite(dataset=stock.args.JsonSave({"at": 10})))
    with pytest.raises(ValueError, match="Orbax keeps only the dataset"):
        job.replicator()


def test_a_target_that_does_not_fit_costs_no_step(trained):
    wrong = ocp.args.StandardRestore({"other": np.zeros(1)})
    with trained.open() as manager:
        with pytest.raises(sk.MismatchError):
            manager.restore(120, Composite(state=wrong))
        assert manager.all_steps(read=True) == [95, 100, 120]


def test_a_folder_that_cannot_be_made_costs_a_warning(job, logged):
    job.local.write_text("a file is in the way")
    with job.open() as manager:
        assert train(manager, range(100, 111)) == [100]
        assert not manager.should_save(111)
        check(manager.restore(None), 100, mesh_of())
    assert "the local folder cannot be used" in logged()[0]


def test_a_handler_that_finds_the_folder_full_costs_a_warning(job, logged):
    full = OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
    with job.open() as manager:
        for step in (100, 110):
            save(manager, step, note=Note(f"at {step}"))
        with mock.patch.object(Notes, "save", side_effect=full):
            save(manager, 120, note=Note())
            with pytest.raises(OSError, match="No space"):
                save(manager, 200, note=Note())
        with pytest.raises(FileNotFoundError, match="restore step 110"):
            manager.restore(120)
        assert manager.restore(manager.latest_step(), Composite(note=Note())).note == "at 110"
    assert any("local step 120 is not saved" in x and "No space" in x for x in logged())


def test_a_ram_disk_that_fills_up_keeps_its_last_step(job, logged):
    ram_disk = "mount", "-t", "tmpfs", "-o", "size=1m", "tmpfs", job.local
    with mounted(job.local, *ram_disk), job.open() as manager:
        for step, size in [(100, 1), (110, 2), (120, 2**20), (130, 2**20)]:
            save(manager, step, dataset=Note("x" * size), slow=SlowNote("x" * size))
            manager.wait_until_finished()
        assert manager.restore(None, Composite(dataset=Note())).dataset == "xx"
        assert save(manager, 200, dataset=Note("x" * 2**20))
        assert len(manager.restore(200, Composite(dataset=Note())).dataset) == 2**20
    assert "local step 120 is not saved" in logged()[0]


@pytest.mark.parametrize("step", [110, 200])
@pytest.mark.parametrize("in_background", [True, False])
def test_every_kind_of_item_comes_along(job, logged, step, in_background):
    settings = {
        "options": {"enable_async_checkpointing": in_background},
        "item_handlers": {"wrapped": Annotated()},
    }
    items = {
        "dataset": Note("now"),
        "slow": SlowNote("later"),
        "json": ocp.args.JsonSave({"a": 1}),
        "own": ocp.args.PyTreeSave({"position": sk.PerProcess(7)}),
        "wrapped": ocp.args.PyTreeSave({"x": np.arange(3)}),
    }
    with job.open(**settings) as manager:
        save(manager, 100)
        state = ocp.args.PyTreeSave(state_at(step, mesh_of()))
        assert manager.save(step, Composite(state=state, **items), custom_metadata={"by": "me"})
        assert in_background or not manager.is_saving_in_progress()
    wanted = Composite(
        dataset=Note(),
        slow=SlowNote(),
        json=ocp.args.JsonRestore(),
        own=ocp.args.PyTreeRestore({"position": sk.PerProcess(0)}),
        wrapped=ocp.args.PyTreeRestore(),
    )
    with job.open(**settings) as manager:
        restored = manager.restore(step, wanted)
        assert manager.metadata(step).custom_metadata == {"by": "me"}
        assert manager.item_metadata(step).dataset == "note-0"
    check(restored, step, mesh_of())
    assert (restored.dataset, restored.slow, restored.json) == ("now", "later", {"a": 1})
    assert restored.own["position"].value == 7
    assert (restored.wrapped[0], restored.wrapped[1]["x"].tolist()) == (2, [0, 1, 2])
    assert sk.verify(job.local_step()).state == "healthy"
    assert logged() == []


def test_a_damaged_file_of_a_handler_is_never_handed_to_it(job):
    with job.open() as manager:
        for step in (100, 110):
            save(manager, step, dataset=Note(f"at {step}"))
    (job.local_step() / "dataset/note-0").write_text("at 999")
    with job.open() as manager:
        restored = manager.restore(None, Composite(dataset=Note()))
    assert (restored.state["step"], restored.dataset) == (100, "at 100")


@pytest.mark.parametrize("replicas", [1, 2])
def test_the_durable_steps_are_laid_out_as_orbax_has_them(job, replicas):
    def as_orbax(args):
        return args if replicas > 1 else stock.args.Composite(state=args)

    mesh = mesh_of(replicas)
    with job.open(mesh) as manager:
        save(manager, 100)
    with stock.CheckpointManager(job.run) as theirs:
        like = stock.args.PyTreeRestore(state_at(0, mesh))
        restored = theirs.restore(100, args=as_orbax(like))
        assert (restored if replicas > 1 else restored.state)["step"] == 100
        theirs.save(150, args=as_orbax(stock.args.PyTreeSave(state_at(150, mesh))))
    with job.open() as manager:
        check(manager.restore(manager.latest_step()), 150, mesh_of())


def test_a_dataset_that_was_kept_apart(trained, tmp_path, logged):
    with ocp.CheckpointManager(tmp_path / "datasets") as manager:
        manager.save(100, args=Note("apart"))
    settings = {"persistent_non_replicated_directory": tmp_path / "datasets"}
    with trained.open(item_handlers=Notes(), **settings) as manager:
        assert manager.restore(100, Composite(dataset=Note())).dataset == "apart"
        with pytest.raises(FileNotFoundError, match="datasets/120"):
            manager.restore(120, Composite(dataset=Note()))
        assert manager.all_steps(read=True) == [95, 100, 120]
        save(manager, 130, dataset=Note("along"))
        assert manager.restore(130, Composite(dataset=Note())).dataset == "along"
    assert ["nothing is saved to" in each for each in logged()] == [True]


def test_the_options_of_both_tiers(job, logged):
    committed = mock.Mock()
    options = {
        "step_name_format": ocp.step.standard_name_format(step_prefix="at"),
        "async_options": ocp.AsyncOptions(post_finalization_callback=committed),
    }
    local = {"should_save_fn": lambda step, last: step - (last or 0) >= 70, "max_to_keep": 3}
    with job.open(local=local, persistent={"max_to_keep": 1}, options=options) as manager:
        assert train(manager, range(0, 220, 10)) == [0, 70, 100, 140, 200, 210]
    assert ([each.name for each in job.run.glob("at_*")], committed.call_count) == (["at_200"], 3)
    assert ["the local `max_to_keep` has no effect" in each for each in logged()] == [True]

    with job.open(local={"read_only": True}, options=options) as manager:
        check(manager.restore(None), 210, mesh_of())
        assert train(manager, range(220, 310, 10)) == [300]
    assert job.local_step().name == "210"


def test_a_policy_that_asks_whether_the_tier_is_busy(job):
    gate = threading.Event()
    policy = ocp.checkpoint_managers.ContinuousCheckpointingPolicy()
    with job.open(local={"save_decision_policy": policy}) as manager:
        save(manager, 0)
        manager.wait_until_finished()
        assert save(manager, 1, note=SlowNote("", gate))
        assert not manager.should_save(2)
        gate.set()
        manager.wait_until_finished()
        assert save(manager, 3)


def test_deleting_the_local_step_is_for_good(trained, tmp_path):
    shutil.copytree(trained.local, tmp_path / "away")
    with trained.open() as manager:
        manager.delete(95)
        assert manager.all_steps() == [100, 120]
        manager.delete(120)
        assert manager.all_steps() == [100]
    shutil.copytree(tmp_path / "away", trained.local, dirs_exist_ok=True)
    with trained.open() as manager:
        assert manager.latest_step() == 100


@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_forked_child_leaves_the_tier_alone(trained):
    with trained.open() as manager:
        if (child := os.fork()) == 0:
            status = 1
            try:
                status = manager.save(130, Composite(state=ocp.args.PyTreeSave({"step": 130})))
                manager.close()
            finally:
                os._exit(status)
        assert os.waitpid(child, 0)[1] == 0
        check(manager.restore(None), 120, mesh_of())


def test_mistakes_are_refused(job):
    with pytest.raises(ValueError, match="replica_axis_index is 2"):
        job.open(options={"replica_axis_index": 2})
    with pytest.raises(NotImplementedError, match="Pathways"):
        job.replicator(use_colocated_python=True)
    with pytest.raises(ValueError, match="set SHARDKEEP_PERSISTENT_DIRECTORY"):
        job.replicator(persistent=False)
    with job.open() as manager:
        with pytest.raises(ValueError, match=r"Composite\(state=...\), not PyTreeSave"):
            manager.save(0, ocp.args.PyTreeSave({}))
        with pytest.raises(ValueError, match="needs an item 'state'"):
            manager.save(0, Composite(params=ocp.args.PyTreeSave({})))


def test_the_replicator_backs_up_by_steps(job, monkeypatch, started_jax, logged):
    monkeypatch.setenv("SHARDKEEP_PERSISTENT_DIRECTORY", str(job.run))
    initialization.initialize_multi_tier_checkpointing(
        job.local, backup_interval_steps=25, run_name="one", jax_initialization_timeout_seconds=5
    )
    assert started_jax.call_args.kwargs["initialization_timeout"] == 5
    with job.replicator(persistent=False, save_concurrent_gb=1) as manager:
        assert train(manager, range(65)) == list(range(0, 65, 10))
        state = ocp.args.PyTreeSave(state_at(66, mesh_of()))
        assert manager.save(66, Composite(state=state), backup=True)
        assert train(manager, [70]) == [70]
    assert steps_in(job.run / "one") == [0, 30, 50, 66]

    # With no shardings, the state has its saved axes on this job's mesh.
    with job.replicator(mesh_of(4, 2), persistent=False) as manager:
        check(manager.restore(70, Composite(state=ocp.args.PyTreeRestore())), 70, mesh_of(4, 2))
    assert [each for each in logged() if "this release of JAX" not in each] == []


@pytest.mark.parametrize(("minutes", "kept"), [(None, [0]), (1e-9, [10, 20])])
def test_the_replicator_backs_up_by_the_clock(job, started_jax, minutes, kept):
    initialization.initialize_multi_tier_checkpointing(job.local, backup_interval_minutes=minutes)
    for step in (0, 10, 20):  # The interval runs on across restarts.
        with job.replicator(preservation_policy=ocp.checkpoint_managers.LatestN(2)) as manager:
            assert train(manager, [step, step + 1]) == [step]
    assert steps_in(job.run) == kept


def test_initializing_refuses_or_warns_of_what_it_cannot_do(job, started_jax, tmp_path, caplog):
    initialize = initialization.initialize_multi_tier_checkpointing
    with pytest.raises(NotImplementedError, match="Pathways"):
        initialize(job.local, use_colocated_python=True)
    with pytest.raises(ValueError, match="give either"):
        initialize(job.local, backup_interval_minutes=1, backup_interval_steps=1)
    started_jax.assert_not_called()
    (tmp_path / "jax-init-info.txt").touch()
    with caplog.at_level(logging.WARNING):
        initialize(tmp_path, num_slices=2)
        job.replicator().close()
    for text in ("`num_slices`", "JAX finds its own", "initialized for another folder"):
        assert text in caplog.text


def test_the_peer_to_peer_manager(job):
    options = p2p.options.CheckpointManagerOptions(
        p2p.options.LocalCheckpointOptions(10, 3), p2p.options.PersistentCheckpointOptions(20, 5, 1)
    )
    arguments = mesh_of(), state_at(-1, mesh_of()), job.local, job.run
    wanted = p2p.args.Composite(state=ocp.args.PyTreeRestore())
    with p2p.checkpoint_manager.CheckpointManager(*arguments, options=options) as manager:
        assert train(manager, range(35)) == [3, 5, 13, 23, 25, 33]
        check(manager.restore(None, wanted), 33, mesh_of())
        check(manager.restore(25, wanted), 25, mesh_of())
        assert manager.all_steps(read=True) == [25]
