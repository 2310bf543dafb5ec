"""The handlers and their arguments."""

from shardkeep.orbax import _errors
from shardkeep.orbax._composite import Composite as CompositeArgs
from shardkeep.orbax._composite import Composite as CompositeResults
from shardkeep.orbax._composite import CompositeCheckpointHandler
from shardkeep.orbax._handlers import (
    ArrayCheckpointHandler,
    JsonCheckpointHandler,
    PyTreeCheckpointHandler,
    StandardCheckpointHandler,
)
from shardkeep.orbax._handlers import ArrayRestore as ArrayRestoreArgs
from shardkeep.orbax._handlers import ArraySave as ArraySaveArgs
from shardkeep.orbax._handlers import JsonRestore as JsonRestoreArgs
from shardkeep.orbax._handlers import JsonSave as JsonSaveArgs
from shardkeep.orbax._handlers import PyTreeRestore as PyTreeRestoreArgs
from shardkeep.orbax._handlers import PyTreeSave as PyTreeSaveArgs
from shardkeep.orbax._handlers import StandardRestore as StandardRestoreArgs
from shardkeep.orbax._handlers import StandardSave as StandardSaveArgs
from shardkeep.orbax._random_keys import (
    JaxRandomKeyCheckpointHandler,
    NumpyRandomKeyCheckpointHandler,
)
from shardkeep.orbax._random_keys import JaxRandomKeyRestore as JaxRandomKeyRestoreArgs
from shardkeep.orbax._random_keys import JaxRandomKeySave as JaxRandomKeySaveArgs
from shardkeep.orbax._random_keys import NumpyRandomKeyRestore as NumpyRandomKeyRestoreArgs
from shardkeep.orbax._random_keys import NumpyRandomKeySave as NumpyRandomKeySaveArgs
from shardkeep.orbax._registry import (
    AsyncCheckpointHandler,
    CheckpointHandler,
    DefaultCheckpointHandlerRegistry,
    create_default_handler_registry,
)
from shardkeep.orbax._registry import DefaultCheckpointHandlerRegistry as CheckpointHandlerRegistry

__all__ = [
    "ArrayCheckpointHandler",
    "ArrayRestoreArgs",
    "ArraySaveArgs",
    "AsyncCheckpointHandler",
    "CheckpointHandler",
    "CheckpointHandlerRegistry",
    "CompositeArgs",
    "CompositeCheckpointHandler",
    "CompositeResults",
    "DefaultCheckpointHandlerRegistry",
    "JaxRandomKeyCheckpointHandler",
    "JaxRandomKeyRestoreArgs",
    "JaxRandomKeySaveArgs",
    "JsonCheckpointHandler",
    "JsonRestoreArgs",
    "JsonSaveArgs",
    "NumpyRandomKeyCheckpointHandler",
    "NumpyRandomKeyRestoreArgs",
    "NumpyRandomKeySaveArgs",
    "PyTreeCheckpointHandler",
    "PyTreeRestoreArgs",
    "PyTreeSaveArgs",
    "StandardCheckpointHandler",
    "StandardRestoreArgs",
    "StandardSaveArgs",
    "create_default_handler_registry",
]
__getattr__ = _errors.other_names(__name__)
