"""Orbax's multi-tier checkpointing, without the service that copies and uploads its steps.

The processes copy the local steps among themselves, and save the backups straight to shared
storage. Orbax leaves the place of those to the service, so a program may not name one.
"""

import contextlib
import dataclasses
import inspect
import logging
import os
import pathlib
from collections.abc import Callable
from typing import Any, SupportsIndex

import jax

from shardkeep._backend import (
    DEFAULT_ITEM,
    ArgumentError,
    CorruptError,
    NotFoundError,
    is_distributed,
    printable,
    read_items,
    url_of,
)
from shardkeep.orbax._handlers import memory_limit
from shardkeep.orbax._job import as_path, below
from shardkeep.orbax._options import CheckpointManagerOptions
from shardkeep.orbax._pathways import refuse_pathways
from shardkeep.orbax._schedule import (
    ContinuousCheckpointingPolicy,
    DecisionContext,
    PolicyCheckpointInfo,
    PreemptionCheckpointingPolicy,
    SaveDecisionPolicy,
    Steps,
    schedule_of,
)
from shardkeep.orbax._tiered_manager import STATE_ITEM, TieredManager, persistent_or_default
from shardkeep.orbax._tiered_run import LocalTier

_log = logging.getLogger("shardkeep")

_DEFAULT_BACKUP_MINUTES = 30  # As in Orbax.
_SERVICE_RANKS_FILE = "jax-init-info.txt"


@dataclasses.dataclass(frozen=True)
class _Backups(SaveDecisionPolicy):
    """Which local steps are durable too: the first, and then one in each interval."""

    minutes: float | None = None
    steps: int | None = None
    run_name: str = ""

    def should_save(
        self, step: PolicyCheckpointInfo, previous_steps: Steps, *, context: DecisionContext
    ) -> bool:
        if self.steps and previous_steps:
            return step.step // self.steps > previous_steps[-1].step // self.steps
        seconds = 60 * (self.minutes or _DEFAULT_BACKUP_MINUTES)
        by_time = ContinuousCheckpointingPolicy(minimum_interval_secs=seconds)
        return by_time.should_save(step, previous_steps, context=context)


# What `initialize_multi_tier_checkpointing` was told, by the URL of the local folder.
_initialized: dict[str, _Backups] = {}


def initialize_multi_tier_checkpointing(
    local_checkpoint_directory: Any,
    *,
    backup_interval_minutes: int | None = None,
    backup_interval_steps: int | None = None,
    num_slices: int | None = None,
    run_name: str | None = None,
    data_parallelism: int | None = None,
    jax_initialization_timeout_seconds: int = 900,
    jax_shutdown_timeout_seconds: int = 300,
    use_mtc_process_ids: bool = True,
    use_colocated_python: bool = False,
    devices: Any = None,
) -> None:
    """Sets how often the manager of this folder backs up, and starts `jax.distributed`.

    JAX finds the ranks by itself, since a local step can be restored under any. `run_name`, or else
    $JOBSET_NAME, names the run's folder below $SHARDKEEP_PERSISTENT_DIRECTORY.
    """
    if use_colocated_python or devices is not None:
        refuse_pathways("`use_colocated_python` or `devices`")
    given = [each for each in (backup_interval_minutes, backup_interval_steps) if each is not None]
    if len(given) > 1 or not all(each > 0 for each in given):
        raise ArgumentError(
            "give either `backup_interval_minutes` or `backup_interval_steps`, as a positive number"
        )
    if max(num_slices or 0, data_parallelism or 0) > 1:
        _log.warning(
            "`num_slices` and `data_parallelism` have no effect: each part of a local step is kept "
            "on two hosts, whichever slices they are in"
        )
    url = url_of(local_checkpoint_directory)
    name = run_name or os.environ.get("JOBSET_NAME", "")
    _initialized[url] = _Backups(backup_interval_minutes, backup_interval_steps, name)
    if is_distributed():
        return
    if use_mtc_process_ids and pathlib.Path(url, _SERVICE_RANKS_FILE).exists():
        _log.warning("the ranks in %s are not used: JAX finds its own", _SERVICE_RANKS_FILE)
    timeouts: dict[str, Any] = {"initialization_timeout": jax_initialization_timeout_seconds}
    if "shutdown_timeout_seconds" in inspect.signature(jax.distributed.initialize).parameters:
        timeouts["shutdown_timeout_seconds"] = jax_shutdown_timeout_seconds
    else:
        _log.warning("this release of JAX takes no `jax_shutdown_timeout_seconds`")
    jax.distributed.initialize(**timeouts)


@dataclasses.dataclass
class ReplicatorCheckpointManagerOptions:
    """The schedule is that of the local steps. The names and the policy are for the backups."""

    save_interval_steps: int = 1
    step_name_format: Any = None
    should_save_fn: Callable[[int, int | None], bool] | None = None
    preservation_policy: Any = None
    use_colocated_python: bool = False
    enable_async_checkpointing: bool = True
    save_concurrent_gb: int | None = None
    restore_concurrent_gb: int | None = None


class ReplicatorCheckpointManager(TieredManager):
    """Saves on the hosts, and backs some of those steps up to shared storage.

    Args:
        local_directory: A folder on this host's RAM disk or SSD.
        options: When to save, and which backups to keep.
        global_mesh: What a state is restored onto, if `restore` is given no shardings.
        persistent_directory: The folder of the backups, by default $SHARDKEEP_PERSISTENT_DIRECTORY.
        handler_registry: Handlers by item and class of arguments.
    """

    def __init__(
        self,
        local_directory: Any,
        options: ReplicatorCheckpointManagerOptions | None = None,
        *,
        global_mesh: Any,
        persistent_directory: Any = None,
        handler_registry: Any = None,
    ) -> None:
        options = options or ReplicatorCheckpointManagerOptions()
        if options.use_colocated_python:
            refuse_pathways("`use_colocated_python`")
        self._local_url = url_of(local_directory)
        backups = _initialized.get(self._local_url, _Backups())
        if _initialized and self._local_url not in _initialized:
            _log.warning(
                "multi-tier checkpointing was initialized for another folder than %s, so its "
                "`run_name` and its interval of backups do not apply",
                printable(self._local_url),
            )
        directory = persistent_or_default(persistent_directory)
        if not persistent_directory:
            directory = below(directory, backups.run_name)
        self._memory_limit = memory_limit((options.save_concurrent_gb,), unit=10**9)
        local = CheckpointManagerOptions(
            options.save_interval_steps, should_save_fn=options.should_save_fn
        )
        durable = CheckpointManagerOptions(
            step_name_format=options.step_name_format,
            enable_async_checkpointing=options.enable_async_checkpointing,
            save_decision_policy=PreemptionCheckpointingPolicy(),
            preservation_policy=options.preservation_policy,
        )
        tier = LocalTier(local_directory, schedule_of(local), backups)
        super().__init__(
            directory, tier, durable, global_mesh, None, handler_registry=handler_registry
        )
        if persistent_directory and self._run.steps and self._lacks_state(self._run.steps[-1].step):
            self.close()
            raise ArgumentError(
                f"the steps of {printable(self._run.url)} have no {STATE_ITEM!r}. Orbax keeps only "
                "the dataset in `persistent_directory`, whereas shardkeep keeps its backups there. "
                "Give it another folder."
            )

    def _lacks_state(self, step: int) -> bool:
        with contextlib.suppress(CorruptError, NotFoundError):  # `restore` deals with those.
            items = read_items(self._run.where(step), lambda stored: set(stored.handlers))
            return bool(items) and not items & {STATE_ITEM, DEFAULT_ITEM}
        return False

    @property
    def directory(self) -> Any:
        """The local folder, as in Orbax."""
        return as_path(self._local_url)

    def save(  # type: ignore[override]
        self,
        step: SupportsIndex,
        args: Any,
        *,
        force: bool = False,
        custom_metadata: dict[str, Any] | None = None,
        backup: bool = False,
    ) -> bool:
        """Starts a save if one is due. Both `force` and `backup` save now, and back the step up."""
        return super().save(step, args, force=force or backup, custom_metadata=custom_metadata)
