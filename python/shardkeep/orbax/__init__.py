"""Runs programs written for Orbax: `import shardkeep.orbax as ocp`.

docs/migration.md lists what is supported and what differs. For libraries that import Orbax
themselves, see `install_alias`. `_names` has the table of the submodules, such as `args`.
"""

from shardkeep.orbax import _errors
from shardkeep.orbax._alias import install_alias
from shardkeep.orbax._alias import make_modules as _make_modules
from shardkeep.orbax._annotations import __version__ as __version__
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
from shardkeep.orbax._protos import ProtoCheckpointHandler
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
    "ProtoCheckpointHandler",
    "PyTreeCheckpointHandler",
    "PyTreeCheckpointer",
    "RestoreArgs",
    "RestoreTransform",
    "SaveArgs",
    "StandardCheckpointHandler",
    "StandardCheckpointer",
    "Transform",
    "apply_transformations",
    "install_alias",
    "merge_trees",
]
__all__ += _make_modules()  # noqa: PLE0605
__getattr__ = _errors.other_names(__name__)
