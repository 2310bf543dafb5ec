"""The options of a v1 `Context`. docs/migration.md says which are hints with no effect."""

import contextvars
import copy
import dataclasses
import enum
from collections.abc import Callable, Collection, Iterator
from typing import Any, Self

from shardkeep._backend import Error
from shardkeep.orbax import _options as older
from shardkeep.orbax._options import AtomicityMode, PyTreeMetadataOptions
from shardkeep.orbax._v1 import registry as registries

# The ids of the contexts that are active here, and of their options.
FROZEN: contextvars.ContextVar[frozenset[int]] = contextvars.ContextVar(
    "frozen", default=frozenset()
)


class FrozenError(Error, RuntimeError):
    """An active context cannot be changed."""


class UnknownOptionError(Error, AttributeError):
    """There is no such option."""


def check_not_frozen(options: object, name: str) -> None:
    """Refuses to change an active context, or one of its options."""
    if id(options) in FROZEN.get():
        raise FrozenError(f"cannot set `{name}` of an active Context. Set it before the `with`.")


@dataclasses.dataclass(kw_only=True)
class Options:
    """A group of options, which may hold further groups."""

    def __setattr__(self, name: str, value: Any) -> None:
        check_not_frozen(self, name)
        if name not in self.__dataclass_fields__:
            raise UnknownOptionError(
                f"{type(self).__qualname__} has no option `{name}`. It has "
                f"{list(self.__dataclass_fields__)}."
            )
        super().__setattr__(name, value)


def groups_in(options: Any) -> Iterator[Options]:
    """Those below a group or a context, at any depth."""
    for each in vars(options).values():
        if isinstance(each, Options):
            yield each
            yield from groups_in(each)


def copied(options: Any) -> Any:
    """A copy of a group and of those in it. Callbacks and other values are shared."""
    if not isinstance(options, Options):
        return options
    result = copy.copy(options)
    vars(result).update({name: copied(value) for name, value in vars(options).items()})
    return result


@dataclasses.dataclass(kw_only=True)
class AsyncOptions(Options):
    """How long a save may take, or a wait for another process, and what to call after a commit."""

    timeout_secs: float | None = 1200
    post_finalization_callback: Callable[[], None] | None = None
    create_directories_asynchronously: bool = True

    def v0(self) -> older.AsyncOptions:
        """The same for the older API."""
        return older.AsyncOptions(**vars(self))


@dataclasses.dataclass(kw_only=True)
class AtomicityOptions(Options):
    """How a save commits."""

    mode: AtomicityMode = AtomicityMode.AUTO
    allow_legacy_atomic_rename: bool = False

    def v0(self) -> older.AtomicityOptions:
        """The same for the older API."""
        return older.AtomicityOptions(**vars(self))


@dataclasses.dataclass(kw_only=True)
class MultiprocessingOptions(Options):
    """`primary_host=None` is for private folders; `active_processes` is all, or this one alone."""

    primary_host: int | None = 0
    active_processes: Collection[int] | None = None
    barrier_sync_key_prefix: str | None = None

    def v0(self) -> older.MultiprocessingOptions:
        """The same for the older API."""
        return older.MultiprocessingOptions(**vars(self))


@dataclasses.dataclass(kw_only=True)
class FileOptions(Options):
    """`path_class` may only be that of etils."""

    path_permission_mode: int | None = None
    path_class: Any = None
    skip_sync_file_validations: bool = False

    def v0(self) -> older.FileOptions:
        """The same for the older API."""
        return older.FileOptions(self.path_permission_mode, self.skip_sync_file_validations)


@dataclasses.dataclass(kw_only=True)
class PyTreeOptions(Options):
    """For trees as a whole."""

    @dataclasses.dataclass(kw_only=True)
    class Saving(Options):
        """Only its default is supported."""

        pytree_metadata_options: Any = dataclasses.field(default_factory=PyTreeMetadataOptions)

    @dataclasses.dataclass(kw_only=True)
    class Loading(Options):
        """With `partial_load`, a target need not have every stored leaf."""

        partial_load: bool = False

    saving: Saving = dataclasses.field(default_factory=Saving)
    loading: Loading = dataclasses.field(default_factory=Loading)


@dataclasses.dataclass(kw_only=True)
class ArrayOptions(Options):
    """For the arrays of trees."""

    @dataclasses.dataclass(kw_only=True)
    class Saving(Options):
        """`scoped_storage_options_creator` gives a leaf's own options from its path and value."""

        @dataclasses.dataclass(kw_only=True)
        class StorageOptions(Options):
            """As `SaveArgs`."""

            dtype: Any = None
            chunk_byte_size: int | None = None
            shard_axes: tuple[int, ...] | None = None

        storage_options: StorageOptions = dataclasses.field(default_factory=StorageOptions)
        use_ocdbt: bool = True
        use_zarr3: bool = True
        use_compression: bool | None = None
        ocdbt_target_data_file_size: int | None = None
        enable_pinned_host_transfer: bool | None = None
        enable_post_merge_validation: bool = True
        use_replica_parallel: bool | None = None
        min_slice_bytes_for_replica_parallel: int | None = None
        max_replicas_for_replica_parallel: int | None = None
        enable_replica_parallel_separate_folder: bool = False
        enable_write_sharding_file: bool = True
        array_metadata_store: Any = None
        scoped_storage_options_creator: Callable[[Any, Any], Any] | None = None

    @dataclasses.dataclass(kw_only=True)
    class Loading(Options):
        """`enable_padding_and_truncation` fits a `jax.Array` to another shape, with zeros."""

        @dataclasses.dataclass(kw_only=True)
        class LoadAndBroadcastOptions(Options):
            """Hints."""

            replica_axis_index: int | None = 0
            primary_replica_id: int | None = 0
            broadcast_memory_limit_bytes: int | None = None
            broadcast_memory_scaling_factor: float | None = 0.75

        enable_padding_and_truncation: bool = False
        raise_array_data_missing_error: bool = True
        use_load_and_broadcast: bool = False
        load_and_broadcast_options: LoadAndBroadcastOptions = dataclasses.field(
            default_factory=LoadAndBroadcastOptions
        )

    saving: Saving = dataclasses.field(default_factory=Saving)
    loading: Loading = dataclasses.field(default_factory=Loading)


@dataclasses.dataclass(kw_only=True)
class CheckpointablesOptions(Options):
    """The handlers to choose from."""

    registry: Any = dataclasses.field(
        default_factory=lambda: registries.ReadOnlyCheckpointableHandlerRegistry(
            registries.global_registry()
        )
    )

    @classmethod
    def create_with_handlers(cls, *handlers: type, **named_handlers: type) -> Self:
        """The global handlers, and these."""
        registry = registries.local_registry()
        for name, kind in [*((None, each) for each in handlers), *named_handlers.items()]:
            registry.add(kind, checkpointable_name=name)
        return cls(registry=registry)


@dataclasses.dataclass(kw_only=True)
class PathwaysOptions(Options):
    """Only None and NO_DISPATCHER are supported."""

    checkpointing_impl: Any = None


@dataclasses.dataclass(kw_only=True)
class DeletionOptions(Options):
    """For checkpoints that are deleted."""

    @dataclasses.dataclass(kw_only=True)
    class GcsDeletionOptions(Options):
        """The folder to move them to instead."""

        todelete_full_path: str | None = None

    gcs_deletion_options: GcsDeletionOptions = dataclasses.field(default_factory=GcsDeletionOptions)


@dataclasses.dataclass(kw_only=True)
class MemoryOptions(Options):
    """The smaller of the limits on writing and on transfers is a save's `memory_limit`."""

    @dataclasses.dataclass(frozen=True, kw_only=True)
    class RegulatorOptions:
        """Not supported."""

        max_memory_limit_gib: float
        profiler: Any
        target_ratio: float = 0.8
        min_memory_limit_gib: float = 10.0
        kp: float = 0.4
        ki: float = 0.05
        kd: float = 0.1

    write_concurrent_bytes: int | None = None
    read_concurrent_bytes: int | None = None
    transfer_concurrent_bytes: int | None = None
    regulator_options: RegulatorOptions | None = None
    expected_surge_bytes: float | None = None
    is_prioritized_key_fn: Any = None
    serialization_status_callback: Any = None
    deepcopy_host_arrays: bool = True
    copy_device_arrays_for_async_transfer: bool = False


@dataclasses.dataclass(kw_only=True)
class SafetensorsOptions(Options):
    """Hints."""

    max_over_read_ratio: float | None = None
    read_chunk_bytes: int | None = None


class CheckpointLayout(enum.Enum):
    """What a path is expected to hold."""

    ORBAX = "orbax"
    SAFETENSORS = "safetensors"
    AUTO = "auto"
