"""`Context`: the settings of the v1 calls inside a `with`, and what they mean for the backend."""

import contextvars
from typing import Any, Self

from shardkeep._backend import ArgumentError, Files
from shardkeep.orbax._errors import refuse_given, unsupported
from shardkeep.orbax._job import Job
from shardkeep.orbax._options import (
    AsyncOptions,
    check_tree_metadata_options,
    files_of,
    needs_commit_file,
)
from shardkeep.orbax._pathways import check_no_dispatcher
from shardkeep.orbax._v1 import options
from shardkeep.orbax._v1.options import CheckpointLayout

# Each entered context, with the ids that were frozen before it. The last is the active one.
_entered: contextvars.ContextVar[tuple[tuple["Context", frozenset[int]], ...]] = (
    contextvars.ContextVar("entered", default=())
)

# The groups of options: the short name of each, its long one, and its class.
_GROUPS: tuple[tuple[str, str, type], ...] = (
    ("pytree", "pytree_options", options.PyTreeOptions),
    ("array", "array_options", options.ArrayOptions),
    ("asynchronous", "async_options", options.AsyncOptions),
    ("multiprocessing", "multiprocessing_options", options.MultiprocessingOptions),
    ("file", "file_options", options.FileOptions),
    ("checkpointables", "checkpointables_options", options.CheckpointablesOptions),
    ("pathways", "pathways_options", options.PathwaysOptions),
    ("deletion", "deletion_options", options.DeletionOptions),
    ("memory", "memory_options", options.MemoryOptions),
    ("safetensors", "safetensors_options", options.SafetensorsOptions),
    ("atomicity", "atomicity_options", options.AtomicityOptions),
)


class Context:
    """Settings, which start as the defaults or as a copy of those of `context`.

    >>> import numpy as np, tempfile
    >>> from shardkeep.orbax import v1 as ocp
    >>> path = tempfile.mkdtemp() + "/ckpt"
    >>> ocp.save(path, {"w": np.ones(2), "b": np.ones(1)})
    >>> context = ocp.Context()
    >>> context.pytree.loading.partial_load = True
    >>> with context:
    ...     ocp.load(path, {"b": np.zeros(1)})
    {'b': array([1.])}
    """

    pytree: options.PyTreeOptions
    array: options.ArrayOptions
    asynchronous: options.AsyncOptions
    multiprocessing: options.MultiprocessingOptions
    file: options.FileOptions
    checkpointables: options.CheckpointablesOptions
    pathways: options.PathwaysOptions
    deletion: options.DeletionOptions
    memory: options.MemoryOptions
    safetensors: options.SafetensorsOptions
    atomicity: options.AtomicityOptions
    checkpoint_layout: CheckpointLayout

    def __init__(
        self,
        context: "Context | None" = None,
        *,
        pytree_options: Any = None,
        array_options: Any = None,
        async_options: Any = None,
        multiprocessing_options: Any = None,
        file_options: Any = None,
        checkpointables_options: Any = None,
        pathways_options: Any = None,
        checkpoint_layout: Any = None,
        deletion_options: Any = None,
        memory_options: Any = None,
        safetensors_options: Any = None,
        atomicity_options: Any = None,
    ) -> None:
        given = dict(locals())
        if context is not None and not isinstance(context, Context):
            raise ArgumentError(f"`context` must be an ocp.Context, not a {type(context).__name__}")
        for short, long, kind in _GROUPS:
            group = given[long] or (getattr(context, short) if context else kind())
            vars(self)[short] = vars(self)[long] = options.copied(group)
        inherited = context.checkpoint_layout if context else CheckpointLayout.ORBAX
        self.checkpoint_layout = checkpoint_layout or inherited

    def __setattr__(self, name: str, value: Any) -> None:
        options.check_not_frozen(self, name)
        if name != "checkpoint_layout":
            raise options.UnknownOptionError(
                f"cannot set `{name}` of a Context. Set an option of one of its groups, which are "
                f"{[short for short, _, _ in _GROUPS]}."
            )
        super().__setattr__(name, CheckpointLayout(value))

    def __enter__(self) -> Self:
        frozen = options.FROZEN.get()
        _entered.set((*_entered.get(), (self, frozen)))
        options.FROZEN.set(frozen | {id(self), *map(id, options.groups_in(self))})
        return self

    def __exit__(self, *exception: object) -> None:
        *outer, (_, frozen) = _entered.get()
        _entered.set(tuple(outer))
        options.FROZEN.set(frozen)


def get_context(default: Context | None = None) -> Context:
    """The active context, or else `default`, or else a new one."""
    entered = _entered.get()
    return entered[-1][0] if entered else default or Context()


def checked(context: Context) -> Context:
    """Refuses the options that would change a result, and that are not followed."""
    check_no_dispatcher(context.pathways.checkpointing_impl)
    check_tree_metadata_options(context.pytree.saving.pytree_metadata_options)
    refuse_given(
        "a Context",
        "Set a fixed `memory.transfer_concurrent_bytes`.",
        regulator_options=context.memory.regulator_options,
    )
    if not context.array.loading.raise_array_data_missing_error:
        unsupported(
            "`raise_array_data_missing_error=False`",
            "Missing data is never read as zeros: see what `shardkeep repair` can save.",
        )
    kind = context.file.path_class
    if kind is not None and not getattr(kind, "__module__", "").startswith("etils.epath"):
        unsupported("a `path_class` of its own kind", "Leave it out.")
    return context


def waits_in(context: Context) -> AsyncOptions:
    """For the older API. A timeout of None is taken for the longest that there can be."""
    waits = AsyncOptions(**vars(context.asynchronous))
    if context.asynchronous.timeout_secs is None:
        waits.timeout_secs = 10**9
    return waits


def job_in(context: Context) -> Job:
    """The processes that save together."""
    options: Any = context.multiprocessing
    return Job.of(options, waits_in(context))


def files_in(context: Context) -> Files:
    """How a save treats its folder."""
    return files_of(context.file, context.atomicity)


def needs_marker_in(context: Context) -> bool:
    """Whether a checkpoint with no commit file counts as unfinished."""
    return needs_commit_file(context.atomicity, None)
