"""Abstract arrays."""

from shardkeep.orbax import _errors
from shardkeep.orbax._leaf_args import to_shape_dtype_struct

__all__ = ["to_shape_dtype_struct"]
__getattr__ = _errors.other_names(__name__)
