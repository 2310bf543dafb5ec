"""Orbax's v1 API: its functions to save and load, and `training.Checkpointer`."""

from shardkeep.orbax import _errors, arrays, multihost, path, tree
from shardkeep.orbax._leaf_args import PLACEHOLDER
from shardkeep.orbax._v1 import (
    AsyncResponse,
    CheckpointMetadata,
    StatefulCheckpointable,
    checkpointables_metadata,
    is_orbax_checkpoint,
    load,
    load_async,
    load_checkpointables,
    load_checkpointables_async,
    load_pytree,
    load_pytree_async,
    metadata,
    pytree_metadata,
    save,
    save_async,
    save_checkpointables,
    save_checkpointables_async,
    save_pytree,
    save_pytree_async,
)
from shardkeep.orbax.v1 import errors, training

__all__ = [
    "PLACEHOLDER",
    "AsyncResponse",
    "CheckpointMetadata",
    "StatefulCheckpointable",
    "arrays",
    "checkpointables_metadata",
    "errors",
    "is_orbax_checkpoint",
    "load",
    "load_async",
    "load_checkpointables",
    "load_checkpointables_async",
    "load_pytree",
    "load_pytree_async",
    "metadata",
    "multihost",
    "path",
    "pytree_metadata",
    "save",
    "save_async",
    "save_checkpointables",
    "save_checkpointables_async",
    "save_pytree",
    "save_pytree_async",
    "training",
    "tree",
]
__getattr__ = _errors.other_names(__name__)
