"""One save or restore at a path."""

from shardkeep.orbax import _errors
from shardkeep.orbax._checkpointers import (
    AsyncCheckpointer,
    Checkpointer,
    PyTreeCheckpointer,
    StandardCheckpointer,
)
from shardkeep.orbax._checkpointers import Checkpointer as AbstractCheckpointer

__all__ = [
    "AbstractCheckpointer",
    "AsyncCheckpointer",
    "Checkpointer",
    "PyTreeCheckpointer",
    "StandardCheckpointer",
]
__getattr__ = _errors.other_names(__name__)
