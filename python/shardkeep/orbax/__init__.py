"""Runs programs written for Orbax: `import shardkeep.orbax as ocp`.

docs/migration.md lists what is supported and what differs. For libraries that import Orbax
themselves, see `install_alias`.
"""

from shardkeep.orbax import (
    _errors,
    args,
    arrays,
    checkpoint_args,
    checkpoint_manager,
    checkpoint_managers,
    checkpoint_utils,
    checkpointers,
    experimental,
    future,
    handlers,
    metadata,
    multihost,
    options,
    path,
    test_utils,
    transform_utils,
    tree,
    type_handlers,
    utils,
    v1,
)
from shardkeep.orbax._alias import install_alias
from shardkeep.orbax._checkpointers import (
    AsyncCheckpointer,
    Checkpointer,
    PyTreeCheckpointer,
    StandardCheckpointer,
)
from shardkeep.orbax._checkpointers import Checkpointer as AbstractCheckpointer
from shardkeep.orbax._composite import CompositeCheckpointHandler
from shardkeep.orbax._flat import merge_trees
from shardkeep.orbax._futures import Future
from shardkeep.orbax._handlers import (
    ArrayCheckpointHandler,
    JsonCheckpointHandler,
    PyTreeCheckpointHandler,
    StandardCheckpointHandler,
)
from shardkeep.orbax._leaf_args import PLACEHOLDER, ArrayRestoreArgs, RestoreArgs, SaveArgs
from shardkeep.orbax._manager import CheckpointManager
from shardkeep.orbax._manager import CheckpointManager as AbstractCheckpointManager
from shardkeep.orbax._options import AsyncOptions, CheckpointManagerOptions, CompositeOptions
from shardkeep.orbax._random_keys import (
    JaxRandomKeyCheckpointHandler,
    NumpyRandomKeyCheckpointHandler,
)
from shardkeep.orbax._registry import (
    AsyncCheckpointHandler,
    CheckpointHandler,
    DefaultCheckpointHandlerRegistry,
)
from shardkeep.orbax._registry import DefaultCheckpointHandlerRegistry as CheckpointHandlerRegistry
from shardkeep.orbax._transforms import RestoreTransform, Transform, apply_transformations
from shardkeep.orbax.path import step

__version__ = "0.12.13"
"""The release of Orbax that this follows, for programs that choose their calls by it."""

__all__ = [
    "PLACEHOLDER",
    "AbstractCheckpointManager",
    "AbstractCheckpointer",
    "ArrayCheckpointHandler",
    "ArrayRestoreArgs",
    "AsyncCheckpointHandler",
    "AsyncCheckpointer",
    "AsyncOptions",
    "CheckpointHandler",
    "CheckpointHandlerRegistry",
    "CheckpointManager",
    "CheckpointManagerOptions",
    "Checkpointer",
    "CompositeCheckpointHandler",
    "CompositeOptions",
    "DefaultCheckpointHandlerRegistry",
    "Future",
    "JaxRandomKeyCheckpointHandler",
    "JsonCheckpointHandler",
    "NumpyRandomKeyCheckpointHandler",
    "PyTreeCheckpointHandler",
    "PyTreeCheckpointer",
    "RestoreArgs",
    "RestoreTransform",
    "SaveArgs",
    "StandardCheckpointHandler",
    "StandardCheckpointer",
    "Transform",
    "apply_transformations",
    "args",
    "arrays",
    "checkpoint_args",
    "checkpoint_manager",
    "checkpoint_managers",
    "checkpoint_utils",
    "checkpointers",
    "experimental",
    "future",
    "handlers",
    "install_alias",
    "merge_trees",
    "metadata",
    "multihost",
    "options",
    "path",
    "step",
    "test_utils",
    "transform_utils",
    "tree",
    "type_handlers",
    "utils",
    "v1",
]
__getattr__ = _errors.other_names(__name__)
