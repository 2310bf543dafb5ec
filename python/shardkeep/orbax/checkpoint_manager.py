"""The manager, its options and its error."""

from shardkeep.orbax import _errors
from shardkeep.orbax._errors import StepAlreadyExistsError
from shardkeep.orbax._manager import CheckpointManager
from shardkeep.orbax._manager import CheckpointManager as AbstractCheckpointManager
from shardkeep.orbax._options import (
    AsyncOptions,
    CheckpointManagerOptions,
    FileOptions,
    MultiprocessingOptions,
)

DEFAULT_ITEM_NAME = "default"
METRIC_ITEM_NAME = "metrics"

__all__ = [
    "DEFAULT_ITEM_NAME",
    "METRIC_ITEM_NAME",
    "AbstractCheckpointManager",
    "AsyncOptions",
    "CheckpointManager",
    "CheckpointManagerOptions",
    "FileOptions",
    "MultiprocessingOptions",
    "StepAlreadyExistsError",
]
__getattr__ = _errors.other_names(__name__)
