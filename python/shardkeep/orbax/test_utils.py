"""For tests and tutorials."""

from shardkeep.orbax import _errors
from shardkeep.orbax._steps import erase_and_create_empty

__all__ = ["erase_and_create_empty"]
__getattr__ = _errors.other_names(__name__)
