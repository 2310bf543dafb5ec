"""Training functions. They run in Ray's workers, and leave notes for the checks to read."""

import json
import logging
import os
import shutil
import signal
import tempfile
import time
from pathlib import Path
from unittest import mock

import jax
import numpy as np
import pytest
import ray.train
from jax.sharding import Mesh, NamedSharding
from jax.sharding import PartitionSpec as P
from ray.train.collective import barrier, broadcast_from_rank_zero

import shardkeep as sk
import shardkeep.orbax as ocp
import shardkeep.ray
from shardkeep._jax import distributed
from shardkeep._ray import run_folder

SHAPE = (12, 6)


def note(config, kind, **facts):
    with Path(config["notes"]).open("a") as file:
        file.write(json.dumps({"kind": kind, "process": jax.process_index(), **facts}) + "\n")


def use_every_device():
    mesh = Mesh(np.array(jax.devices()), ("x",))
    jax.set_mesh(mesh)
    return mesh


def by_rows(array, mesh):
    return jax.make_array_from_callback(array.shape, NamedSharding(mesh, P("x")), array.__getitem__)


def first_state(mesh):
    zeros = np.zeros(SHAPE, np.float32)
    return {"w": by_rows(zeros, mesh), "momentum": by_rows(zeros, mesh), "step": 0}


@jax.jit(donate_argnums=(0, 1))
def _descend(w, momentum, inputs):
    loss, gradient = jax.value_and_grad(lambda w: ((inputs @ w - inputs[:, :6]) ** 2).mean())(w)
    momentum = 0.9 * momentum + gradient
    w, momentum = jax.lax.with_sharding_constraint((w - 0.3 * momentum, momentum), P("x"))
    return w, momentum, loss


def advance(state):
    """The next state, and the loss."""
    step = state["step"] + 1
    inputs = np.random.default_rng(step).standard_normal((8, SHAPE[0]), np.float32)
    w, momentum, loss = _descend(state["w"], state["momentum"], inputs)
    position = sk.PerProcess(100 * step + jax.process_index())
    return {"w": w, "momentum": momentum, "step": step, "position": position}, loss


def die_once_it_has_written(folder):
    """Kills this worker when it has a new data file, and before it tells the others of that."""
    own = f"d/*-{jax.process_index()}-0*"
    before, put = set(Path(folder).rglob(own)), distributed._Coordinator.put

    def put_or_die(*arguments):
        if set(Path(folder).rglob(own)) - before:
            os.kill(os.getpid(), signal.SIGKILL)
        put(*arguments)

    distributed._Coordinator.put = put_or_die


def resume(config):
    """Its target has no devices: they come from the current mesh."""
    shardkeep.ray.initialize()
    mesh = use_every_device()
    handler = logging.Handler(logging.WARNING)
    handler.emit = lambda record: note(config, "warning", text=record.getMessage())
    logging.getLogger("shardkeep").addHandler(handler)

    abstract = NamedSharding(mesh.abstract_mesh, P("x"))
    momentum = jax.ShapeDtypeStruct(SHAPE, np.float32, sharding=abstract)
    like = {"w": P("x"), "momentum": momentum, "step": 0, "position": sk.PerProcess(-1)}
    state = None
    if config["style"] == "fast":
        state = shardkeep.ray.restore(like, **config.get("options", {}))
    elif checkpoint := ray.train.get_checkpoint():
        with checkpoint.as_directory() as folder:
            state = sk.load(folder, like)
    if state is None:
        return first_state(mesh)
    assert state["w"].sharding == state["momentum"].sharding == NamedSharding(mesh, P("x"))
    position = state["position"]
    note(config, "resumed", step=state["step"], position=position.value, saved=position.saved)
    return state


def train(config):
    state = resume(config)
    is_first_attempt = state["step"] == 0
    while state["step"] < config["steps"]:
        state, loss = advance(state)
        step = state["step"]
        note(config, "loss", step=step, loss=float(loss))
        dies = is_first_attempt and step == config.get("die_at") and jax.process_index() == 1
        if dies:
            ray.train.get_all_reported_checkpoints()
        if config["style"] == "fast":
            if dies:
                die_once_it_has_written(ray.train.get_context().get_storage().experiment_fs_path)
            shardkeep.ray.report({"loss": loss, "step": step}, state, **config.get("options", {}))
            continue
        with tempfile.TemporaryDirectory() as folder:
            if dies:
                die_once_it_has_written(folder)
            sk.save(folder, state)
            checkpoint = ray.train.Checkpoint.from_directory(folder)
            ray.train.report({"loss": float(loss), "step": step}, checkpoint=checkpoint)


def train_with_a_local_tier(config):
    """Each worker's folder stands for a host's. The first attempt loses one, with its worker."""
    shardkeep.ray.initialize()
    like = first_state(use_every_device()) | {"position": sk.PerProcess(-1)}
    host = config["folder"] / f"host{ray.train.get_context().get_world_rank()}"
    with sk.Manager(config["folder"] / "steps", every=4, local=sk.Local(host)) as run:
        state, last = run.resume(like)
        if last is not None:
            note(config, "resumed", position=state["position"].value, **vars(run.resumed))
        while state["step"] < config["steps"]:
            state, loss = advance(state)
            note(config, "loss", step=state["step"], loss=float(loss))
            run.save(state["step"], state)
            if last is None and state["step"] == config["die_at"]:
                run.wait()
                barrier()
                if jax.process_index() == 1:
                    shutil.rmtree(host)
                    os.kill(os.getpid(), signal.SIGKILL)
                time.sleep(600)
        run.finish(state["step"], state)


def restore_replicas(config):
    """Both workers need all of the weights, and count what they read of them from the storage."""
    shardkeep.ray.initialize()
    whole = NamedSharding(use_every_device(), P())
    weights = np.arange(6 * 2**20, dtype=np.float32)
    state = {"w": jax.make_array_from_callback(weights.shape, whole, weights.__getitem__)}
    shardkeep.ray.report({}, state, wait=True)
    for how, options in [("by default", {}), ("apart", {"together": False})]:
        before = files().bytes_read
        restored = shardkeep.ray.restore(state, **options)
        note(config, how, share=(files().bytes_read - before) / weights.nbytes)
        np.testing.assert_array_equal(restored["w"].addressable_data(0), weights)


def train_as_with_orbax(config):
    """Each worker has a manager in a temporary folder, and Ray merges the folders."""
    shardkeep.ray.initialize()
    state = first_state(use_every_device())
    for _ in range(2):
        state, loss = advance(state)
        del state["position"]
        with tempfile.TemporaryDirectory() as folder:
            options = ocp.CheckpointManagerOptions(save_interval_steps=10)
            with ocp.CheckpointManager(directory=folder, options=options) as manager:
                notes = ocp.args.JsonSave({"loss": float(loss)})
                items = ocp.args.Composite(state=ocp.args.PyTreeSave(state), notes=notes)
                assert manager.save(state["step"], args=items)
            ray.train.report({}, checkpoint=ray.train.Checkpoint.from_directory(folder))

    target = first_state(use_every_device())
    restore_args = ocp.checkpoint_utils.construct_restore_args(target)
    wanted = ocp.args.PyTreeRestore(item=target, restore_args=restore_args)
    with ray.train.get_all_reported_checkpoints()[-1].checkpoint.as_directory() as folder:
        manager = ocp.CheckpointManager(directory=folder)
        restored = manager.restore(manager.latest_step(), args=ocp.args.Composite(state=wanted))
    _, loss = advance(restored.state)
    note(config, "loss", step=restored.state["step"] + 1, loss=float(loss))


def train_until_preempted(config):
    """Saves on the notice and at the end, and at no other time."""
    state = resume(config)
    is_first_attempt = state["step"] == 0
    while state["step"] < config["steps"]:
        state, loss = advance(state)
        note(config, "loss", step=state["step"], loss=float(loss))
        if is_first_attempt and state["step"] == config["preempted_at"]:
            assert jax.process_count() == 2
            note(config, "ready")
            while ray.train.get_preemption_info() is None:
                time.sleep(0.05)
            shardkeep.ray.report({"loss": loss}, state, wait=True)
            note(config, "saved")
            time.sleep(600)
    shardkeep.ray.report({"loss": loss}, state)


def try_everything_else(config):
    """Two workers, on a file system that only Python implements."""
    rank = ray.train.get_context().get_world_rank()
    folder = Path(config["folder"])
    _while_not_joined(rank, folder)

    # On a TPU slice, the order of JAX's processes need not be that of Ray's workers.
    address = broadcast_from_rank_zero(config["address"])
    where = {"coordinator_address": address, "coordinator_bind_address": address}
    shardkeep.ray.initialize(process_id=1 - rank, **where)
    shardkeep.ray.initialize()
    assert jax.process_index() == 1 - rank
    mesh = use_every_device()
    big = np.arange(6 * 2**20, dtype=np.float32).reshape(6, -1)
    state = {"big": by_rows(big, mesh), "position": sk.PerProcess(f"of worker {rank}")}

    _with_mistakes(rank, state)
    _with_options(rank, state, big)
    _with_plain_reports(rank)
    _with_mlflow(rank, state, big, folder)


def validate(checkpoint):
    return {"last element": int(sk.load(checkpoint)["big"][-1, -1])}


def files():
    return ray.train.get_context().get_storage().storage_filesystem.handler.fs


def _while_not_joined(rank, folder):
    assert shardkeep.ray.restore({"w": 0}) is None
    with pytest.raises(ValueError, match=r"not joined by jax\.distributed.*initialize"):
        shardkeep.ray.report({}, {"w": rank})
    own = folder / f"own{rank}"
    if rank == 1:
        for start in (lambda: sk.save(own, {"w": rank}), lambda: sk.Manager(own)):
            with pytest.raises(ValueError, match="would overwrite one another"):
                start()
        assert not own.exists()
    sk.save(own, {"w": rank}, alone=rank == 1)
    assert sk.load(own) == {"w": rank}

    pending = shardkeep.ray.report({"score": 9}, {"w": rank}, alone=True)
    assert (pending is None) == (rank == 1)
    assert shardkeep.ray.restore() == {"w": 0}


def _with_mistakes(rank, state):
    """None of them registers anything, or leaves the other worker waiting."""
    with pytest.raises(TypeError, match="compresion"):
        shardkeep.ray.report({}, state, compresion="fast")
    with pytest.raises(TypeError, match="mising"):
        shardkeep.ray.restore(state, mising="keep")
    with pytest.raises(ValueError, match="storage_options is for s3://"):
        shardkeep.ray.report({}, state, storage_options={"region": "here"})
    with pytest.raises(sk.MismatchError, match="step"):
        shardkeep.ray.report({}, {"step": rank})
    with pytest.raises(ValueError if rank else sk.PeerError, match="metrics must be a dict"):
        shardkeep.ray.report(0.5 if rank else {}, state)
    files().is_full = rank == 0
    with pytest.raises(sk.PeerError if rank else sk.StorageError, match="the quota is spent"):
        shardkeep.ray.report({}, state, wait=True)
    files().is_full = False
    with pytest.raises(sk.MismatchError):
        shardkeep.ray.restore(state)
    assert len(ray.train.get_all_reported_checkpoints()) == 1
    refusing = mock.patch.object(ray.train, "report", side_effect=ValueError("refused"))
    with refusing, pytest.raises(ValueError, match="refused"):
        shardkeep.ray.report({}, {"w": 0})
    assert all(report.wait(60) for report in run_folder._current._queued)


def _with_options(rank, state, big):
    metrics = {"score": np.float32(1), "more": {"rank": jax.numpy.full(2, rank)}}
    options = {"metadata": {"epoch": 3}, "memory_limit": 2**24}
    pending = shardkeep.ray.report(metrics, state, validation=True, **options)
    assert pending.wait().bytes >= big.nbytes / 2

    before = files().bytes_read
    restored = shardkeep.ray.restore(state)
    assert big.nbytes / 2 <= files().bytes_read - before < big.nbytes * 0.51
    assert restored["position"].value == f"of worker {rank}"
    (shard,) = restored["big"].addressable_shards
    np.testing.assert_array_equal(shard.data, big[shard.index])
    assert shardkeep.ray.restore({"new": 7}, missing="keep", extra="ignore") == {"new": 7}

    # The worst score, so that Ray lists it first although it is the newest.
    shardkeep.ray.report({"score": 0}, state | {"last": True}, compression="fast", wait=True)
    assert shardkeep.ray.restore({"last": False}, extra="ignore") == {"last": True}
    barrier()
    if rank == 0:
        files().rm(ray.train.get_checkpoint().path, recursive=True)
    barrier()
    assert "last" not in shardkeep.ray.restore()


def _with_plain_reports(rank):
    """The newest has the worst score and no date, and process 0 is not the worker that saves it."""
    shardkeep.ray.report({"score": -1}, {"by": "us"})
    ray.train.report({"score": 5})
    with tempfile.TemporaryDirectory() as folder:
        sk.save(folder, {"by": "worker 0"}, alone=True)
        checkpoint = None if rank else ray.train.Checkpoint.from_directory(folder)
        ray.train.report({"score": -2}, checkpoint, checkpoint_dir_name="a name")
    assert shardkeep.ray.restore() == {"by": "worker 0"}


def _with_mlflow(rank, state, big, folder):
    from mlflow import MlflowClient

    store, run = (folder / "mlflow").as_uri(), None
    if rank == 0:  # Alone, since two clients race to set up a new store.
        client = MlflowClient(store)
        run = client.create_run(client.create_experiment("training")).info.run_id
    run = broadcast_from_rank_zero(run)
    client = MlflowClient(store)
    for name, saved in (("shared", folder / "latest"), ("private", folder / f"latest{rank}")):
        for step in (1, 2):
            sk.save(saved, state | {"step": step}, overwrite=True)
        if name == "private" or rank == 0:
            client.log_artifacts(run, saved, name)
        barrier()
        with tempfile.TemporaryDirectory() as downloads:
            downloaded = client.download_artifacts(run, name, downloads)
            loaded = sk.load(downloaded)
            assert sk.verify(downloaded).state == "healthy"
        assert (loaded["step"], loaded["position"].value) == (2, f"of worker {rank}")
        np.testing.assert_array_equal(loaded["big"], big)
