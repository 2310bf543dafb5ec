"""Orbax's v1 API. A checkpoint is always a folder of named items there.

- `options` and `context` hold the settings, and say what they mean for the backend.
- `registry` chooses the handler of each item, and `handlers` has those that are built in.
- `saving`, `loading`, `safetensors` and `partial` are the functions, and `training` is a run.
"""

from shardkeep.orbax._v1.results import AsyncResponse, CheckpointMetadata

__all__ = ["AsyncResponse", "CheckpointMetadata"]  # Pickles name them here.
