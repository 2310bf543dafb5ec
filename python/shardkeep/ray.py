"""For Ray Train: saves straight into the run's storage, and reads only this worker's shards.

Every worker makes the same calls, in the same order, from its training function:

    import shardkeep.ray

    def train_func():
        shardkeep.ray.initialize()
        state = make_state()
        state = shardkeep.ray.restore(state) or state
        while not done(state):
            state, loss = train(state)
            shardkeep.ray.report({"loss": loss}, state)
"""

import inspect
import socket
import sys
import time
from collections.abc import Mapping
from typing import Any

import numpy as np

from shardkeep import _core
from shardkeep._arguments.checks import Duration, seconds
from shardkeep._errors import ArgumentError, PeerError
from shardkeep._jax import distributed
from shardkeep._load import ResumeLoader
from shardkeep._loading.together import Together
from shardkeep._ray import run_folder, worker_context
from shardkeep._save import PendingSave, save_async
from shardkeep._storage.locations import StorageOptions
from shardkeep._trees import leaf_values

__all__ = ["initialize", "report", "restore"]


def initialize(**options: Any) -> None:
    """Starts `jax.distributed` among the workers, as `JaxTrainer` does only for GPUs and TPUs.

    It does nothing where that is running already, or with one worker. Call it before anything
    that uses a JAX device.

    Args:
        **options: For `jax.distributed.initialize`, such as `heartbeat_timeout_seconds`.
    """
    import jax

    worker = _worker("initialize")
    if worker.get_world_size() == 1 or jax.distributed.is_initialized():
        return
    from ray.train.collective import broadcast_from_rank_zero

    address = broadcast_from_rank_zero(_free_address() if worker.get_world_rank() == 0 else None)
    settings: dict[str, Any] = {
        "num_processes": worker.get_world_size(),
        "process_id": worker.get_world_rank(),
        "cluster_detection_method": "deactivate",
    }
    if "coordinator_address" not in options:
        settings |= {"coordinator_address": address, "coordinator_bind_address": address}
    jax.distributed.initialize(**settings | options)


def report(
    metrics: dict[str, Any],
    tree: Any,
    *,
    wait: bool = False,
    validation: Any = False,
    **save_options: Any,
) -> PendingSave | None:
    """Saves `tree` into the run's storage in the background, and then registers it with Ray.

    The tree is captured on return, and may then be changed or donated. Ray hears of the checkpoint
    only once it is committed. A failure in the background fails the worker, and the training
    function does not end before its saves do.

    Args:
        metrics: As for `ray.train.report`. JAX and NumPy values become numbers and lists.
        tree: As for `save`.
        wait: Return only once Ray has registered the checkpoint, as a preemption calls for.
        validation: As for `ray.train.report`.
        **save_options: As for `save`. With `alone=True` only worker 0's tree is saved. With
            `storage_options`, a bucket is reached through the `cloud` extra and not through the
            run's file system.

    Returns:
        This worker's part of the save, whose `wait` gives its cost. None if it has no part.
    """
    # 1. Every worker checks its arguments, and waits until Ray has room for another report.
    # 2. Worker 0 names the checkpoint, and tells the others.
    # 3. They capture the tree, and write it in the background.
    # 4. Ray is handed the folder with an upload function that only waits for the commit. So it
    #    registers nothing that is unfinished, and copies nothing.
    started = time.monotonic()
    worker = _worker("report")
    train = sys.modules["ray.train"]
    run = run_folder.current_run(train, worker)
    timeout = seconds("timeout", save_options.get("timeout", _core.DEFAULT_TIMEOUT_S))
    alone = save_options.get("alone", False)

    group = distributed.new_group(timeout, alone=alone)
    with distributed.aborting(group):
        inspect.signature(save_async).bind("", tree, **save_options)
        if not isinstance(metrics, dict):
            raise ArgumentError(f"metrics must be a dict, not {type(metrics).__name__}")
        metrics = _plain(metrics)
        if not alone:
            worker_context.check_joined(every_worker_saves=True)
        run.wait_for_room(timeout)
        removes_leftovers = worker.get_world_rank() == 0 and not run.has_reported
        earlier = run.registered(timeout=0.001) if removes_leftovers else None
    if alone:
        from ray.train.collective import broadcast_from_rank_zero

        name = broadcast_from_rank_zero(run.new_name())
    else:
        name = group.broadcast("naming the checkpoint", run.new_name())
    run.own_names.add(name)

    # Typed as a path, which users give, though a resolved one will do.
    folder: Any = run.locate(name, save_options.pop("storage_options", None), writable=True)
    pending = None
    if not alone or worker.get_world_rank() == 0:
        if save_options.get("shared") is None:
            save_options["shared"] = True
        pending = save_async(folder, tree, **save_options)
        if wait:
            pending.wait()  # After an error inside Ray's `report`, every later one would hang.
    committed = run.enqueue()

    def await_commit(checkpoint: Any, _name: str) -> Any:
        try:
            if pending is not None:
                pending.wait()
            if earlier is not None:
                run.remove_leftovers(earlier)
            return checkpoint
        finally:
            committed.set()

    modes = train.CheckpointUploadMode
    try:
        train.report(
            metrics,
            run.checkpoint(name),
            checkpoint_dir_name=name,
            checkpoint_upload_mode=modes.SYNC if wait else modes.ASYNC,
            # What Ray takes for a local copy is the checkpoint itself.
            delete_local_checkpoint_after_upload=False,
            checkpoint_upload_fn=await_commit,
            validation=validation,
        )
    except BaseException:
        committed.set()  # Or a later report would wait for this one, which Ray has refused.
        raise
    run.has_reported = True
    if wait and name not in run.registered(timeout):
        raise PeerError(
            f"{name} is saved, but Ray has not registered it after {time.monotonic() - started:.0f}"
            " s. Look in Ray's log for a worker that has failed."
        )
    return pending


def restore(
    like: Any = None,
    *,
    alone: bool = False,
    timeout: Duration = _core.DEFAULT_TIMEOUT_S,
    storage_options: StorageOptions = None,
    together: bool | None = None,
    **load_options: Any,
) -> Any:
    """Loads the run's newest intact checkpoint, the same on every worker. None while it has none.

    Each worker reads only what its devices need, from the run's storage or from a worker that
    needs the same. A damaged checkpoint is passed over with a warning, and left for Ray to delete.

    Args:
        like: As for `load`. With a current mesh, `PartitionSpec`s are enough.
        alone: Load on this worker only, without agreeing on the checkpoint with the others.
        timeout: Seconds to wait for another worker, or for Ray, at any one point.
        storage_options: As for `report`.
        together: As for `load`. By default, wherever that spares the storage some reads.
        **load_options: As for `load`. With `donate=True`, the arrays of `like` are freed once a
            checkpoint is known to fit them, and stay if there is none.

    Raises:
        CorruptError: Every checkpoint that Ray keeps is damaged.
        MismatchError: The newest intact checkpoint does not fit `like`.
        StorageError: The storage failed, which is never taken for damage.
    """
    worker = _worker("restore")
    run = run_folder.current_run(sys.modules["ray.train"], worker)
    group = distributed.new_group(timeout, alone=alone)
    with distributed.aborting(group):
        loader = ResumeLoader(like, load_options, Together(together, alone=alone))
        folder = run.locate("", storage_options, writable=False)
        names = run.oldest_first(run.registered(seconds("timeout", timeout)))
    return loader.result() if _core.load_newest_of(folder, names, group, loader.load) else None


def _worker(function: str) -> Any:
    if (worker := worker_context.context()) is None:
        raise ArgumentError(
            f"shardkeep.ray.{function} is for a training function of Ray Train. Elsewhere, "
            "sk.load(result.checkpoint) reads a run's checkpoint."
        )
    if not worker_context.is_v2(worker):
        raise ArgumentError(
            f"shardkeep.ray.{function} needs Ray Train v2. Set RAY_TRAIN_V2_ENABLED=1, or use "
            "sk.save and sk.load with a folder."
        )
    return worker


def _free_address() -> str:
    import ray

    host = ray.util.get_node_ip_address()
    is_v6 = ":" in host
    with socket.socket(socket.AF_INET6 if is_v6 else socket.AF_INET) as probe:
        probe.bind((host, 0))
        port = probe.getsockname()[1]
    return f"[{host}]:{port}" if is_v6 else f"{host}:{port}"


def _plain(value: Any) -> Any:
    """Ray pickles metrics later, when an array may have been donated, and then stores JSON."""
    if isinstance(value, Mapping):
        return {key: _plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    is_array = isinstance(value, np.ndarray | np.generic) or leaf_values.is_jax_array(value)
    return leaf_values.on_host(value).tolist() if is_array else value
