"""Trees as flat dicts."""

from shardkeep.orbax import _errors
from shardkeep.orbax._flat import (
    deserialize_tree,
    from_flat_dict,
    merge_trees,
    serialize_tree,
    to_flat_dict,
)
from shardkeep.orbax._leaf_args import to_shape_dtype_struct

__all__ = [
    "deserialize_tree",
    "from_flat_dict",
    "merge_trees",
    "serialize_tree",
    "to_flat_dict",
    "to_shape_dtype_struct",
]
__getattr__ = _errors.other_names(__name__)
