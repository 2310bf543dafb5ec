"""Checkpoints for JAX training: fast, checksummed, and readable by Orbax.

>>> import numpy as np, shardkeep as sk, tempfile
>>> path = tempfile.mkdtemp()
>>> sk.save(path, {"step": 7, "w": np.ones(3)})
>>> sk.load(path)
{'step': 7, 'w': array([1., 1., 1.])}
"""

import importlib as _importlib
import sys as _sys
import typing as _typing

from shardkeep import _forks as _forks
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

# NumPy takes longer to import than most commands take to run, and the command line does not need
# it. So until somebody has imported it, these names wait for their first use.
if _typing.TYPE_CHECKING or "numpy" in _sys.modules:
    from shardkeep import ray as ray
    from shardkeep._convert import ConvertReport, average, convert
    from shardkeep._copy import CopyReport, Difference, DiffReport, copy, diff
    from shardkeep._export import export
    from shardkeep._inspect import CheckpointInfo, LeafInfo, ShardingInfo, inspect
    from shardkeep._items import Json
    from shardkeep._load import load
    from shardkeep._manager import Manager
    from shardkeep._per_process import PerProcess
    from shardkeep._rules import Rule
    from shardkeep._run_results import Cost, Preempted, Resumed
    from shardkeep._save import PendingSave, SaveStats, save, save_async
    from shardkeep._schedules import Local, Overhead
    from shardkeep._verify import Problem, RepairReport, VerifyReport, repair, verify
else:
    _HOMES = {
        "_convert": ("ConvertReport", "average", "convert"),
        "_copy": ("CopyReport", "Difference", "DiffReport", "copy", "diff"),
        "_export": ("export",),
        "_inspect": ("CheckpointInfo", "LeafInfo", "ShardingInfo", "inspect"),
        "_load": ("load",),
        "_items": ("Json",),
        "_manager": ("Manager",),
        "_run_results": ("Cost", "Preempted", "Resumed"),
        "_schedules": ("Local", "Overhead"),
        "_per_process": ("PerProcess",),
        "_rules": ("Rule",),
        "_save": ("PendingSave", "SaveStats", "save", "save_async"),
        "_verify": ("Problem", "RepairReport", "VerifyReport", "repair", "verify"),
    }

    def __getattr__(name: str) -> object:
        if name == "ray":
            return _importlib.import_module(f"{__name__}.ray")
        for home, names in _HOMES.items():
            if name in names:
                return getattr(_importlib.import_module(f"{__name__}.{home}"), name)
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")

    def __dir__() -> list[str]:
        return sorted({*globals(), *__all__})


__version__: str = _VERSION

__all__ = [
    "CheckpointInfo",
    "ConvertReport",
    "CopyReport",
    "CorruptError",
    "Cost",
    "DiffReport",
    "Difference",
    "Error",
    "ExistsError",
    "Json",
    "LeafInfo",
    "Local",
    "Manager",
    "MismatchError",
    "NotFoundError",
    "Overhead",
    "PeerError",
    "PendingSave",
    "PerProcess",
    "Preempted",
    "Problem",
    "RepairReport",
    "Resumed",
    "Rule",
    "SaveStats",
    "ShardingInfo",
    "StorageError",
    "VerifyReport",
    "average",
    "convert",
    "copy",
    "diff",
    "export",
    "inspect",
    "load",
    "repair",
    "save",
    "save_async",
    "verify",
]
