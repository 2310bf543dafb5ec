"""Orbax's classes of options."""

import dataclasses
import datetime as dt
from collections.abc import Callable, Collection, Container
from typing import Any

from shardkeep._backend import ArgumentError, check_choice
from shardkeep.orbax._errors import refuse_given, unsupported


@dataclasses.dataclass
class AsyncOptions:
    """How long to wait for another process, and what to call after each commit."""

    timeout_secs: float = 1200
    barrier_sync_fn: Any = None
    post_finalization_callback: Callable[[], None] | None = None
    create_directories_asynchronously: bool = True


@dataclasses.dataclass
class MultiprocessingOptions:
    """`primary_host=None` is for private folders; `active_processes` is all, or this one alone."""

    primary_host: int | None = 0
    active_processes: Collection[int] | None = None
    barrier_sync_key_prefix: str | None = None


@dataclasses.dataclass(frozen=True)
class FileOptions:
    """Only its defaults are supported."""

    path_permission_mode: int | None = None
    skip_sync_file_validations: bool = False


@dataclasses.dataclass
class CompositeOptions:
    """The options of a `CompositeCheckpointHandler`."""

    multiprocessing_options: MultiprocessingOptions | None = None
    temporary_path_class: Any = None
    file_options: FileOptions | None = None
    atomicity_options: Any = None
    async_options: AsyncOptions | None = None


@dataclasses.dataclass
class CheckpointManagerOptions:
    """When a `CheckpointManager` saves, what it keeps, and how it names its steps."""

    save_interval_steps: int | None = 1
    max_to_keep: int | None = None
    keep_time_interval: dt.timedelta | None = None
    keep_period: int | None = None
    should_keep_fn: Callable[[int], bool] | None = dataclasses.field(default=None, kw_only=True)
    best_fn: Callable[[Any], float] | None = None
    best_mode: str = "max"
    keep_checkpoints_without_metrics: bool = True
    step_prefix: str | None = None
    step_format_fixed_length: int | None = None
    step_name_format: Any = None
    create: bool = True
    cleanup_tmp_directories: bool = False
    save_on_steps: Container[int] | None = None
    single_host_load_and_broadcast: bool = False
    todelete_subdir: str | None = None
    todelete_full_path: str | None = None
    enable_background_delete: bool = False
    num_deletion_threads: int | None = None
    read_only: bool = False
    enable_async_checkpointing: bool = True
    async_options: AsyncOptions | None = None
    multiprocessing_options: MultiprocessingOptions = dataclasses.field(
        default_factory=MultiprocessingOptions
    )
    should_save_fn: Callable[[int, int | None], bool] | None = None
    file_options: FileOptions = dataclasses.field(default_factory=FileOptions)
    atomicity_options: Any = None
    save_root_metadata: bool = True
    temporary_path_class: Any = None
    save_decision_policy: Any = None
    preservation_policy: Any = None
    prevent_write_metrics: bool = False
    enable_should_save_is_saving_in_progress_check: bool = True
    enable_per_process_directory_creation: bool = False
    lightweight_initialize: bool = False

    def __post_init__(self) -> None:
        check_choice("best_mode", self.best_mode, ("min", "max"))
        if self.max_to_keep is not None and self.max_to_keep < 0:
            raise ArgumentError(f"max_to_keep cannot be negative, as {self.max_to_keep} is")


def check_storage_options(
    owner: str, file_options: FileOptions | None, atomicity_options: Any, **others: Any
) -> None:
    """Refuses what would change how a save commits, or the permissions of its files."""
    refuse_given(
        owner,
        "Leave it out: shardkeep chooses a safe way to commit for each kind of storage.",
        atomicity_options=None
        if getattr(atomicity_options, "mode", None) == "auto"
        else atomicity_options,
        **others,
    )
    if file_options is not None and file_options.path_permission_mode is not None:
        unsupported("`path_permission_mode`", "Set the process's umask instead.")
