"""The arguments for single leaves."""

from shardkeep.orbax import _errors
from shardkeep.orbax._leaf_args import PLACEHOLDER, ArrayRestoreArgs, RestoreArgs, SaveArgs

__all__ = ["PLACEHOLDER", "ArrayRestoreArgs", "RestoreArgs", "SaveArgs"]
__getattr__ = _errors.other_names(__name__)
