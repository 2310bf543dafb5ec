"""What changes for a save inside a worker of Ray Train. It never imports Ray."""

import sys
from typing import Any

from shardkeep import _core
from shardkeep._errors import ArgumentError
from shardkeep._jax import distributed


def context() -> Any:
    """Ray Train's context for this worker, or None if this process is not one."""
    get_context = getattr(sys.modules.get("ray.train"), "get_context", None)
    if get_context is None:
        return None
    try:
        worker = get_context()
        if is_v2(worker):
            worker.get_world_size()  # Older releases refuse only this outside a worker.
            return worker
    except (RuntimeError, DeprecationWarning):  # Ray raises the second in a trial of Ray Tune.
        return None
    # Train v1 has a context for any process that asks, and a session in trials of Ray Tune too.
    sessions = sys.modules.get("ray.train._internal.session")
    session = sessions and sessions.get_session()
    return worker if getattr(session, "world_size", None) else None


def is_v2(worker: Any) -> bool:
    """Whether a context is one of Ray Train v2."""
    return type(worker).__module__.startswith("ray.train.v2.")


def is_shared(shared: bool | None, destination: _core.Location) -> bool:
    """A worker's local folder is usually its own, and saving as if it were suits a shared one."""
    if shared is not None:
        return shared
    return not destination.is_local or context() is None


def check_joined(*, every_worker_saves: bool = False) -> None:
    """Refuses a save that would take the place of another worker's when Ray merges the folders.

    Worker 0 is let through, as it may be the only one that saves.
    """
    if (worker := context()) is None:
        return
    workers, joined = worker.get_world_size(), distributed.rank_and_size()[1]
    if joined < workers and (every_worker_saves or worker.get_world_rank() >= joined):
        raise ArgumentError(
            f"the {workers} workers of this Ray Train run are not joined by jax.distributed, so "
            "each would save a checkpoint of its own, and they would overwrite one another. Call "
            "shardkeep.ray.initialize() first in the training function, or pass alone=True to save "
            "one worker's tree by itself."
        )
