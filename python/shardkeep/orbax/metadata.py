"""What `metadata` returns."""

import sys

from shardkeep.orbax import _errors
from shardkeep.orbax._metadata import (
    ArrayMetadata,
    Metadata,
    NamedShardingMetadata,
    RootMetadata,
    ScalarMetadata,
    ShardingMetadata,
    SingleDeviceShardingMetadata,
    StepMetadata,
    StorageMetadata,
    StringMetadata,
    TreeMetadata,
)

value = tree = sys.modules[__name__]  # Orbax has the same names in two submodules too.
sys.modules[f"{__name__}.value"] = sys.modules[f"{__name__}.tree"] = value

__all__ = [
    "ArrayMetadata",
    "Metadata",
    "NamedShardingMetadata",
    "RootMetadata",
    "ScalarMetadata",
    "ShardingMetadata",
    "SingleDeviceShardingMetadata",
    "StepMetadata",
    "StorageMetadata",
    "StringMetadata",
    "TreeMetadata",
]
__getattr__ = _errors.other_names(__name__)
