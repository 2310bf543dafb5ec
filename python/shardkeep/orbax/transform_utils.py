"""Filling one tree from another."""

from shardkeep.orbax import _errors
from shardkeep.orbax._flat import merge_trees
from shardkeep.orbax._transforms import RestoreTransform, Transform, apply_transformations

__all__ = ["RestoreTransform", "Transform", "apply_transformations", "merge_trees"]
__getattr__ = _errors.other_names(__name__)
