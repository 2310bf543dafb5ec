"""Arguments from a target, and waiting for steps."""

from shardkeep.orbax import _errors
from shardkeep.orbax._leaf_args import PLACEHOLDER, construct_restore_args
from shardkeep.orbax._steps import checkpoints_iterator

__all__ = ["PLACEHOLDER", "checkpoints_iterator", "construct_restore_args"]
__getattr__ = _errors.other_names(__name__)
