"""Orbax's classes of options."""

import dataclasses
import datetime as dt
import enum
from collections.abc import Callable, Collection, Container
from typing import Any

from shardkeep._backend import ArgumentError, Files, check_choice
from shardkeep.orbax._errors import unsupported


@dataclasses.dataclass
class AsyncOptions:
    """How long a save may take, or a wait for another process, and what to call after a commit."""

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
    """`path_permission_mode` is for the folders of a checkpoint. The umask applies to it."""

    path_permission_mode: int | None = None
    skip_sync_file_validations: bool = False


class AtomicityMode(enum.StrEnum):
    """How a save commits. Without COMMIT_FILE, it goes by what the storage can do."""

    AUTO = "auto"
    COMMIT_FILE = "commit_file"
    ATOMIC_RENAME = "atomic_rename"


@dataclasses.dataclass(frozen=True)
class AtomicityOptions:
    """With `allow_legacy_atomic_rename`, a checkpoint with no commit file counts as finished."""

    mode: AtomicityMode = AtomicityMode.AUTO
    allow_legacy_atomic_rename: bool = False


@dataclasses.dataclass
class MemoryLimitOptions:
    """The limit that `save_device_host_concurrent_gb="auto"` stands for."""

    max_transfer_concurrent_gb: int | None = None


@dataclasses.dataclass(frozen=True)
class PyTreeMetadataOptions:
    """Only its default is supported."""

    support_rich_types: bool = False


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
        if self.todelete_subdir is not None and self.todelete_full_path is not None:
            raise ArgumentError("give either `todelete_subdir` or `todelete_full_path`")


def uses_commit_file(atomicity_options: Any, temporary_path_class: Any) -> bool:
    """Whether the program wants no folder renamed. The class may be the real Orbax's."""
    if temporary_path_class is None:
        mode = getattr(atomicity_options, "mode", "auto")
        check_choice("the mode of atomicity", mode, tuple(each.value for each in AtomicityMode))
        return bool(mode == "commit_file")
    name = getattr(temporary_path_class, "__name__", "")
    if name not in ("AtomicRenameTemporaryPath", "CommitFileTemporaryPath"):
        unsupported(
            "a `temporary_path_class` of its own kind",
            "Leave it out, or use AtomicRenameTemporaryPath or CommitFileTemporaryPath.",
        )
    return name == "CommitFileTemporaryPath"


def needs_commit_file(atomicity_options: Any, temporary_path_class: Any) -> bool:
    """Whether a checkpoint with no commit file counts as unfinished."""
    is_lenient = getattr(atomicity_options, "allow_legacy_atomic_rename", False)
    return uses_commit_file(atomicity_options, temporary_path_class) and not is_lenient


def files_of(file_options: Any, atomicity_options: Any, temporary_path_class: Any = None) -> Files:
    """What these options mean for a save's folder."""
    mode = getattr(file_options, "path_permission_mode", None)
    if mode is not None and not (isinstance(mode, int) and 0o700 <= mode & 0o777 <= mode < 0o10000):
        raise ArgumentError(
            f"path_permission_mode is {mode!r}. It must be a mode that leaves a folder's owner all "
            "rights, written in octal, such as 0o770."
        )
    return Files(mode, uses_commit_file(atomicity_options, temporary_path_class))


def check_tree_metadata_options(options: Any) -> None:
    """Refuses the metadata that names the classes of containers."""
    if getattr(options, "support_rich_types", False):
        unsupported("`support_rich_types`", "Restore with a target, or use shardkeep.load.")
