"""Paths."""

from shardkeep.orbax import _errors
from shardkeep.orbax.path import step

__all__ = ["step"]
__getattr__ = _errors.other_names(__name__)
