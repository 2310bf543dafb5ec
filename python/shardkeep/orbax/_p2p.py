"""Orbax's peer-to-peer manager, which is the emergency one with other options."""

import dataclasses
import logging
from typing import Any, SupportsIndex

from shardkeep.orbax import _options
from shardkeep.orbax._composite import Composite
from shardkeep.orbax._handlers import memory_limit
from shardkeep.orbax._schedule import SaveDecisionPolicy, schedule_of
from shardkeep.orbax._steps import NameFormat
from shardkeep.orbax._tiered_manager import (
    TieredManager,
    persistent_or_default,
    warn_of_local_retention,
)
from shardkeep.orbax._tiered_run import LocalTier

_log = logging.getLogger("shardkeep")


@dataclasses.dataclass
class LocalCheckpointOptions:
    """For the steps on the hosts. The intervals are counted from the offset."""

    save_interval_steps: int = 10
    save_interval_offset_steps: int = 0
    max_to_keep: int | None = None


@dataclasses.dataclass
class PersistentCheckpointOptions:
    """Likewise, for the steps on shared storage."""

    save_interval_steps: int = 1000
    save_interval_offset_steps: int = 0
    max_to_keep: int | None = None


@dataclasses.dataclass
class CheckpointManagerOptions:
    """For the peer-to-peer manager. A state is always captured before `save` returns."""

    local: LocalCheckpointOptions = dataclasses.field(default_factory=LocalCheckpointOptions)
    persistent: PersistentCheckpointOptions = dataclasses.field(
        default_factory=PersistentCheckpointOptions
    )
    replica_axis_index: int = 0
    step_name_format: Any = dataclasses.field(default_factory=NameFormat)
    save_device_host_concurrent_gb: int | str | None = None
    copy_device_arrays_for_async_transfer: bool = False


class CheckpointManager(TieredManager):
    """Saves often on the hosts and now and then to shared storage, and restores the newest.

    Args:
        global_mesh: What a state is restored onto, if nothing else gives its shardings.
        abstract_state: The shapes, dtypes and shardings that `restore` gives by default.
        local_directory: A folder on this host's RAM disk or SSD.
        persistent_directory: The run's folder, by default $SHARDKEEP_PERSISTENT_DIRECTORY.
        options: When to save and what to keep.
    """

    def __init__(
        self,
        global_mesh: Any,
        abstract_state: Any,
        local_directory: Any,
        persistent_directory: Any = None,
        *,
        options: CheckpointManagerOptions | None = None,
    ) -> None:
        options = options or CheckpointManagerOptions()
        warn_of_local_retention(options.local.max_to_keep)
        if options.replica_axis_index != 0:
            _log.warning("`replica_axis_index` has no effect: a local step needs no replicas")
        self._memory_limit = memory_limit((options.save_device_host_concurrent_gb,), unit=10**9)
        durable = _options.CheckpointManagerOptions(
            max_to_keep=options.persistent.max_to_keep,
            step_name_format=options.step_name_format,
            save_decision_policy=_schedule(options.persistent),
        )
        super().__init__(
            persistent_or_default(persistent_directory),
            LocalTier(local_directory, _schedule(options.local)),
            durable,
            global_mesh,
            abstract_state,
        )

    def _restore(self, step: SupportsIndex | None, wanted: dict[str, Any]) -> tuple[int, Composite]:
        """As in Orbax, going back to a durable step discards the later local one."""
        number, restored = super()._restore(step, wanted)
        latest = self._run.numbers()[-1]
        if latest > number and self._run.is_only_local(latest):
            self._run.forget_local()
        return number, restored


def _schedule(options: LocalCheckpointOptions | PersistentCheckpointOptions) -> SaveDecisionPolicy:
    interval, offset = options.save_interval_steps, options.save_interval_offset_steps

    def is_due(step: int, _latest: int | None) -> bool:
        return interval != 0 and step >= offset and (step - offset) % interval == 0

    return schedule_of(_options.CheckpointManagerOptions(should_save_fn=is_due))
