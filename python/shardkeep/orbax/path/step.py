"""The names and folders of steps."""

from shardkeep.orbax import _errors
from shardkeep.orbax._steps import (
    TMP_DIR_SUFFIX,
    NameFormat,
    any_checkpoint_step,
    checkpoint_steps,
    checkpoint_steps_paths,
    get_save_directory,
    is_checkpoint_finalized,
    standard_name_format,
    step_from_checkpoint_name,
)

__all__ = [
    "TMP_DIR_SUFFIX",
    "NameFormat",
    "any_checkpoint_step",
    "checkpoint_steps",
    "checkpoint_steps_paths",
    "get_save_directory",
    "is_checkpoint_finalized",
    "standard_name_format",
    "step_from_checkpoint_name",
]
__getattr__ = _errors.other_names(__name__)
