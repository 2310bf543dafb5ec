"""Checkpoints for JAX training: fast, checksummed, and readable by Orbax.

>>> import numpy as np, shardkeep as sk, tempfile
>>> path = tempfile.mkdtemp()
>>> sk.save(path, {"step": 7, "w": np.ones(3)})
>>> sk.load(path)
{'step': 7, 'w': array([1., 1., 1.])}
"""

from shardkeep._core import VERSION as _VERSION
from shardkeep._errors import (
    CorruptError,
    Error,
    ExistsError,
    MismatchError,
    NotFoundError,
    PeerError,
    StorageError,
)
from shardkeep._inspect import CheckpointInfo, LeafInfo, ShardingInfo, inspect
from shardkeep._load import load
from shardkeep._manager import Json, Manager, Preempted
from shardkeep._per_process import PerProcess
from shardkeep._save import PendingSave, SaveStats, save, save_async

__version__: str = _VERSION

__all__ = [
    "CheckpointInfo",
    "CorruptError",
    "Error",
    "ExistsError",
    "Json",
    "LeafInfo",
    "Manager",
    "MismatchError",
    "NotFoundError",
    "PeerError",
    "PendingSave",
    "PerProcess",
    "Preempted",
    "SaveStats",
    "ShardingInfo",
    "StorageError",
    "inspect",
    "load",
    "save",
    "save_async",
]
