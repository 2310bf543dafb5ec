"""The steps of a run, in the v1 API."""

from shardkeep.orbax import _errors
from shardkeep.orbax._v1_training import Checkpointer, CheckpointMetadata, RootMetadata
from shardkeep.orbax.checkpoint_managers import preservation_policy as preservation_policies
from shardkeep.orbax.checkpoint_managers import save_decision_policy as save_decision_policies
from shardkeep.orbax.v1 import errors

__all__ = [
    "CheckpointMetadata",
    "Checkpointer",
    "RootMetadata",
    "errors",
    "preservation_policies",
    "save_decision_policies",
]
__getattr__ = _errors.other_names(__name__)
