"""The processes."""

from shardkeep.orbax import _errors
from shardkeep.orbax._job import (
    is_primary_host,
    process_count,
    process_index,
    sync_global_processes,
)

__all__ = ["is_primary_host", "process_count", "process_index", "sync_global_processes"]
__getattr__ = _errors.other_names(__name__)
