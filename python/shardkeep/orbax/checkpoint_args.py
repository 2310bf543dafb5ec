"""Which handler takes which arguments."""

from shardkeep.orbax import _errors
from shardkeep.orbax._registry import (
    CheckpointArgs,
    get_registered_args_cls,
    get_registered_handler_cls,
    has_registered_args,
    register_with_handler,
)

__all__ = [
    "CheckpointArgs",
    "get_registered_args_cls",
    "get_registered_handler_cls",
    "has_registered_args",
    "register_with_handler",
]
__getattr__ = _errors.other_names(__name__)
