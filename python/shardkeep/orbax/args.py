"""The arguments of saves and restores."""

from shardkeep.orbax import _errors
from shardkeep.orbax._composite import Composite
from shardkeep.orbax._handlers import (
    ArrayRestore,
    ArraySave,
    JsonRestore,
    JsonSave,
    PyTreeRestore,
    PyTreeSave,
    StandardRestore,
    StandardSave,
)
from shardkeep.orbax._random_keys import (
    JaxRandomKeyRestore,
    JaxRandomKeySave,
    NumpyRandomKeyRestore,
    NumpyRandomKeySave,
)
from shardkeep.orbax._registry import (
    CheckpointArgs,
    get_registered_args_cls,
    get_registered_handler_cls,
    has_registered_args,
    register_with_handler,
)

__all__ = [
    "ArrayRestore",
    "ArraySave",
    "CheckpointArgs",
    "Composite",
    "JaxRandomKeyRestore",
    "JaxRandomKeySave",
    "JsonRestore",
    "JsonSave",
    "NumpyRandomKeyRestore",
    "NumpyRandomKeySave",
    "PyTreeRestore",
    "PyTreeSave",
    "StandardRestore",
    "StandardSave",
    "get_registered_args_cls",
    "get_registered_handler_cls",
    "has_registered_args",
    "register_with_handler",
]
__getattr__ = _errors.other_names(__name__)
