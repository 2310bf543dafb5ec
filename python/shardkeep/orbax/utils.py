"""Steps, trees and processes."""

from shardkeep.orbax import _errors
from shardkeep.orbax._flat import deserialize_tree, from_flat_dict, serialize_tree, to_flat_dict
from shardkeep.orbax._job import is_primary_host, record_saved_duration, sync_global_processes
from shardkeep.orbax._leaf_args import to_shape_dtype_struct
from shardkeep.orbax._steps import (
    TMP_DIR_SUFFIX,
    any_checkpoint_step,
    checkpoint_steps,
    checkpoint_steps_paths,
    get_save_directory,
    is_checkpoint_finalized,
    step_from_checkpoint_name,
)

__all__ = [
    "TMP_DIR_SUFFIX",
    "any_checkpoint_step",
    "checkpoint_steps",
    "checkpoint_steps_paths",
    "deserialize_tree",
    "from_flat_dict",
    "get_save_directory",
    "is_checkpoint_finalized",
    "is_primary_host",
    "record_saved_duration",
    "serialize_tree",
    "step_from_checkpoint_name",
    "sync_global_processes",
    "to_flat_dict",
    "to_shape_dtype_struct",
]
__getattr__ = _errors.other_names(__name__)
