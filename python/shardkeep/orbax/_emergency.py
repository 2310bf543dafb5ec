"""Orbax's emergency `CheckpointManager`: local and persistent steps, on two schedules."""

import dataclasses
import logging
from collections.abc import Callable, Mapping
from typing import Any, SupportsIndex

from shardkeep._backend import DEFAULT_ITEM, ArgumentError, Items, read_items, url_of
from shardkeep.orbax import _options
from shardkeep.orbax._composite import Composite
from shardkeep.orbax._job import below
from shardkeep.orbax._schedule import schedule_of
from shardkeep.orbax._steps import NameFormat
from shardkeep.orbax._tiered_manager import TieredManager, warn_of_local_retention
from shardkeep.orbax._tiered_run import LocalTier

_log = logging.getLogger("shardkeep")

_DATASET_ITEM = "dataset"


@dataclasses.dataclass
class LocalCheckpointOptions:
    """For the steps on the hosts, which always hold the whole mesh's state between them."""

    save_interval_steps: int = 10
    max_to_keep: int | None = None
    read_only: bool = False
    should_save_fn: Callable[[int, int | None], bool] | None = None
    save_decision_policy: Any = None
    preservation_policy: Any = None
    debug_use_full_global_mesh: bool = False


@dataclasses.dataclass
class PersistentCheckpointOptions:
    """For the steps on shared storage."""

    save_interval_steps: int = 1000
    max_to_keep: int | None = None
    keep_period: int | None = None
    should_save_fn: Callable[[int, int | None], bool] | None = None
    save_decision_policy: Any = None
    preservation_policy: Any = None


@dataclasses.dataclass
class MultiprocessingOptions:
    """A process waits this long for another, or `AsyncOptions.timeout_secs` if that is longer."""

    coordination_timeout_secs: int = 120


@dataclasses.dataclass
class CheckpointManagerOptions:
    """For the emergency manager."""

    local: LocalCheckpointOptions = dataclasses.field(default_factory=LocalCheckpointOptions)
    persistent: PersistentCheckpointOptions = dataclasses.field(
        default_factory=PersistentCheckpointOptions
    )
    replica_axis_index: int = 0
    step_name_format: Any = dataclasses.field(default_factory=NameFormat)
    cleanup_tmp_directories: bool = False
    enable_async_checkpointing: bool = True
    async_options: Any = None
    multiprocessing_options: Any = None
    single_host_load_and_broadcast: bool = True


class CheckpointManager(TieredManager):
    """Saves often on the hosts and now and then to shared storage, and restores the newest.

    Args:
        local_directory: A folder on this host's RAM disk or SSD.
        persistent_directory: The run's folder, which all hosts share.
        global_mesh: The mesh of the state. It needs no replicas.
        abstract_state: The shapes, dtypes and shardings that `restore` gives by default.
        options: When to save and what to keep.
        metadata: A dict that JSON can hold, for a run that has none yet.
        logger: Is given a record of each save and restore.
        item_handlers: The handler of the item "dataset", or a dict of handlers by item.
        handler_registry: Handlers by item and class of arguments.
        persistent_non_replicated_directory: Where Orbax has saved the "dataset" of its steps.

    >>> import jax, numpy as np, shardkeep.orbax as ocp, tempfile
    >>> from shardkeep.orbax.experimental.emergency.checkpoint_manager import CheckpointManager
    >>> folders, mesh = (tempfile.mkdtemp(), tempfile.mkdtemp()), jax.make_mesh((1,), ("data",))
    >>> with CheckpointManager(*folders, mesh, {"w": np.zeros(2, int)}) as manager:
    ...     for step in range(35):
    ...         state = ocp.args.PyTreeSave({"w": np.full(2, step)})
    ...         saving = manager.save(step, ocp.args.Composite(state=state))
    ...     manager.all_steps(), manager.restore(None).state
    ([0, 30], {'w': array([30, 30])})
    """

    def __init__(
        self,
        local_directory: Any,
        persistent_directory: Any,
        global_mesh: Any,
        abstract_state: Any,
        *,
        options: CheckpointManagerOptions | None = None,
        metadata: dict[str, Any] | None = None,
        logger: Any = None,
        item_handlers: Any = None,
        handler_registry: Any = None,
        persistent_non_replicated_directory: Any = None,
    ) -> None:
        options = options or CheckpointManagerOptions()
        shape, axis = global_mesh.devices.shape, options.replica_axis_index
        if not -len(shape) <= axis < len(shape):
            raise ArgumentError(f"replica_axis_index is {axis}, but the mesh has the shape {shape}")
        if shape[axis] > 1:
            self._state_folder = DEFAULT_ITEM  # Where Orbax looks for it on a mesh with replicas.
        self._datasets = persistent_non_replicated_directory
        if self._datasets is not None:
            _log.warning(
                "nothing is saved to `persistent_non_replicated_directory`, since the dataset goes "
                "into each step. It is only read, for the steps that Orbax has saved."
            )
        self._least_timeout = (
            options.multiprocessing_options or MultiprocessingOptions()
        ).coordination_timeout_secs
        warn_of_local_retention(options.local.max_to_keep, options.local.preservation_policy)
        super().__init__(
            persistent_directory,
            _tier_of(local_directory, options.local),
            _durable_options(options),
            global_mesh,
            abstract_state,
            metadata=metadata,
            logger=logger,
            handler_registry=handler_registry,
        )
        if item_handlers is not None:
            is_lone = not isinstance(item_handlers, Mapping)
            self._handler._bind({_DATASET_ITEM: item_handlers} if is_lone else item_handlers)

    def _open(
        self, directory: Any, options: _options.CheckpointManagerOptions, metadata: Any, logger: Any
    ) -> Any:
        timeout = max(self._waits.timeout_secs, self._least_timeout)
        waits = dataclasses.replace(self._waits, timeout_secs=timeout)
        options = dataclasses.replace(options, async_options=waits)
        return super()._open(directory, options, metadata, logger)

    @property
    def in_primary_slice(self) -> bool:
        """Always true: every process takes part in the persistent saves."""
        return True

    def _restore_items(self, stored: Items, wanted: dict[str, Any]) -> Composite:
        if self._datasets is not None and _DATASET_ITEM not in stored.handlers:
            wanted = {name: args for name, args in wanted.items() if name != _DATASET_ITEM}
        return super()._restore_items(stored, wanted)

    def _restore(self, step: SupportsIndex | None, wanted: dict[str, Any]) -> tuple[int, Composite]:
        """A dataset that Orbax kept apart is read last, so that its absence is not damage."""
        number, restored = super()._restore(step, wanted)
        if _DATASET_ITEM not in wanted or _DATASET_ITEM in restored:
            return number, restored
        dataset = read_items(
            below(url_of(self._datasets), self._run.names.build_name(number)),
            lambda stored: self._handler._restore_item(
                stored, DEFAULT_ITEM, wanted[_DATASET_ITEM], known_as=_DATASET_ITEM
            ),
        )
        return number, restored | {_DATASET_ITEM: dataset}


def _tier_of(directory: Any, local: LocalCheckpointOptions) -> LocalTier:
    rules = _options.CheckpointManagerOptions(
        local.save_interval_steps,
        should_save_fn=local.should_save_fn,
        save_decision_policy=local.save_decision_policy,
    )
    return LocalTier(directory, None if local.read_only else schedule_of(rules))


def _durable_options(options: CheckpointManagerOptions) -> _options.CheckpointManagerOptions:
    return _options.CheckpointManagerOptions(
        **vars(options.persistent),
        step_name_format=options.step_name_format,
        cleanup_tmp_directories=options.cleanup_tmp_directories,
        enable_async_checkpointing=options.enable_async_checkpointing,
        async_options=options.async_options,
    )
