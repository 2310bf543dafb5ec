"""The classes of options."""

from shardkeep.orbax import _errors
from shardkeep.orbax._options import AsyncOptions, FileOptions, MultiprocessingOptions

__all__ = ["AsyncOptions", "FileOptions", "MultiprocessingOptions"]
__getattr__ = _errors.other_names(__name__)
