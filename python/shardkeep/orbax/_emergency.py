"""What frameworks import whatever their settings, and use only on Pathways or with a local tier.

The options are plain data. Everything that would do the work raises.
"""

import dataclasses
import enum
from collections.abc import Callable
from typing import Any, Self

from shardkeep.orbax._errors import unsupported
from shardkeep.orbax._steps import NameFormat

_NO_LOCAL_TIER = "Use CheckpointManager, or shardkeep.Manager, which saves on preemption."


def _refuse_pathways(what: str) -> None:
    unsupported(f"{what}, which needs Pathways", "Turn that setting off, or use Orbax there.")


class CheckpointingImpl(enum.Enum):
    """Who moves the arrays of a Pathways job. Only NO_DISPATCHER is supported."""

    COLOCATED_PYTHON = enum.auto()
    PERSISTENCE = enum.auto()
    NO_DISPATCHER = enum.auto()

    @classmethod
    def from_options(
        cls, *, use_colocated_python: bool = False, use_persistence_array_handler: bool = False
    ) -> Self:
        """The first of these that is asked for."""
        if use_colocated_python:
            return cls["COLOCATED_PYTHON"]
        return cls["PERSISTENCE" if use_persistence_array_handler else "NO_DISPATCHER"]


def check_no_dispatcher(impl: Any) -> None:
    """Refuses a `CheckpointingImpl` that needs Pathways."""
    if impl is not None and impl.name != "NO_DISPATCHER":
        _refuse_pathways(f"CheckpointingImpl.{impl.name}")


def register_type_handlers(
    use_single_replica_array_handler: bool = False, checkpointing_impl: Any = None, **kwargs: Any
) -> None:
    """Raises, unless it is asked for NO_DISPATCHER, which is how shardkeep works already."""
    check_no_dispatcher(checkpointing_impl or CheckpointingImpl.COLOCATED_PYTHON)


class Snapshotter:
    """Not supported."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        _refuse_pathways("Snapshotter")


@dataclasses.dataclass
class LocalCheckpointOptions:
    """For the steps on each host's own disk."""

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


class CheckpointManager:
    """Not supported."""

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
        unsupported("the emergency CheckpointManager", _NO_LOCAL_TIER)


@dataclasses.dataclass
class ReplicatorCheckpointManagerOptions:
    """For the replicator's manager."""

    save_interval_steps: int = 1
    step_name_format: Any = None
    should_save_fn: Callable[[int, int | None], bool] | None = None
    preservation_policy: Any = None
    use_colocated_python: bool = False
    enable_async_checkpointing: bool = True
    save_concurrent_gb: int | None = None
    restore_concurrent_gb: int | None = None


class ReplicatorCheckpointManager:
    """Not supported."""

    def __init__(
        self,
        local_directory: Any,
        options: ReplicatorCheckpointManagerOptions | None = None,
        *,
        global_mesh: Any,
        persistent_directory: Any = None,
        handler_registry: Any = None,
    ) -> None:
        unsupported("ReplicatorCheckpointManager", _NO_LOCAL_TIER)


def initialize_multi_tier_checkpointing(*args: Any, **kwargs: Any) -> None:
    """Not supported."""
    unsupported("multi-tier checkpointing", _NO_LOCAL_TIER)
