"""`inspect`, which describes a checkpoint without reading its arrays, and what it returns."""

import dataclasses
import datetime as dt
import math
from typing import Any

import numpy as np

from shardkeep import _core
from shardkeep._arguments.checks import Step, at_step
from shardkeep._storage.locations import PathArg, StorageOptions, locate_source
from shardkeep._trees import containers, leaf_values

# Where a large tree is cut short, so that an echo at the prompt or in a cell stays readable.
_TERMINAL_ROWS = 200
_NOTEBOOK_ROWS = 1000


@dataclasses.dataclass(frozen=True)
class ShardingInfo:
    """How a `jax.Array` was laid out when it was saved.

    Attributes:
        mesh: The size of each axis of the mesh; empty for an array on one device.
        spec: The entries of its `PartitionSpec`: None, an axis name or a tuple of them.
    """

    mesh: dict[str, int]
    spec: tuple[str | tuple[str, ...] | None, ...]


@dataclasses.dataclass(frozen=True)
class LeafInfo:
    """One stored leaf.

    Attributes:
        name: Its keys joined by dots.
        path: Its keys.
        kind: "array", "string", "none", "empty", "integer" (beyond 64 bits), "static" or "json".
            Scalars and bytes are stored as arrays.
        shape: Of an array. For typed PRNG keys it is that of their key data.
        dtype: Of an array.
        sharding: Of what was a `jax.Array`.
        lost: Why its value cannot be read, where that shows without reading it.
    """

    name: str
    path: tuple[Any, ...]
    kind: str
    shape: tuple[int, ...] | None = None
    dtype: np.dtype[Any] | None = None
    sharding: ShardingInfo | None = None
    lost: str | None = None

    @property
    def nbytes(self) -> int:
        """The size of an array in memory, and 0 for other leaves."""
        if self.shape is None or self.dtype is None:
            return 0
        return math.prod(self.shape) * self.dtype.itemsize


@dataclasses.dataclass(frozen=True)
class CheckpointInfo:
    """What a checkpoint holds. `info["params.kernel"]` looks a leaf up by name.

    It prints as a tree, which folds in a notebook. Only `print` shows every row of a large one.

    Attributes:
        path: The checkpoint itself; for a run, its newest step.
        format: Who wrote it and how, for people to read.
        leaves: In the order of the tree.
        metadata: What `save` was given as `metadata`.
        metrics: Those of a step, with any that were added.
        time: When it was committed, if that is known.
    """

    path: str
    format: str
    leaves: tuple[LeafInfo, ...]
    metadata: dict[str, Any] | None
    metrics: dict[str, Any] | None
    time: dt.datetime | None
    _text: str = dataclasses.field(compare=False)
    _short_text: str = dataclasses.field(compare=False)
    _html: str = dataclasses.field(compare=False)

    def __str__(self) -> str:
        return self._text

    def __repr__(self) -> str:
        return self._short_text

    def _repr_html_(self) -> str:
        return self._html

    @property
    def nbytes(self) -> int:
        """The size of all its arrays in memory."""
        return sum(leaf.nbytes for leaf in self.leaves)

    def __getitem__(self, name: str) -> LeafInfo:
        for leaf in self.leaves:
            if leaf.name == name:
                return leaf
        raise KeyError(name)


def inspect(
    path: PathArg, *, step: Step | None = None, storage_options: StorageOptions = None
) -> CheckpointInfo:
    """Says what a checkpoint holds, without reading any array or needing JAX.

    Args:
        path: Anything that `load` opens.
        step: As for `load`.
        storage_options: As for `save`.

    >>> import numpy as np, shardkeep as sk, tempfile
    >>> path = tempfile.mkdtemp()
    >>> sk.save(path, {"layer": {"w": np.ones((2, 3))}}, metadata={"epoch": 2})
    >>> info = sk.inspect(path)
    >>> info["layer.w"].shape, info.metadata
    ((2, 3), {'epoch': 2})
    """
    checkpoint = _core.Checkpoint.open(at_step(locate_source(path, storage_options), step))
    checkpoint.include_added_metrics()
    seconds = checkpoint.committed_ns / 1e9
    return CheckpointInfo(
        path=checkpoint.url,
        format=checkpoint.format,
        leaves=tuple(map(_leaf_info, checkpoint.leaves)),
        metadata=leaf_values.from_json(checkpoint.metadata, "the metadata"),
        metrics=leaf_values.from_json(checkpoint.metrics, "the metrics"),
        time=dt.datetime.fromtimestamp(seconds, dt.UTC) if seconds else None,
        _text=_core.tree_text(checkpoint).rstrip(),
        _short_text=_core.tree_text(checkpoint, _TERMINAL_ROWS).rstrip(),
        _html=_core.tree_html(checkpoint, _NOTEBOOK_ROWS),
    )


def _leaf_info(leaf: _core.Leaf) -> LeafInfo:
    path = tuple(map(containers.key_value, leaf.path))
    kind = leaf.kind.name.lower()
    if leaf.kind is not _core.LeafKind.ARRAY:
        return LeafInfo(leaf.name, path, kind, lost=leaf.lost or None)
    dtype = leaf_values.dtype_named(leaf.dtype)
    sharding = _sharding_info(leaf.sharding)
    return LeafInfo(leaf.name, path, kind, tuple(leaf.shape), dtype, sharding, leaf.lost or None)


def _sharding_info(sharding: _core.Sharding | None) -> ShardingInfo | None:
    if sharding is None:
        return None
    mesh = dict(zip(sharding.axis_names, sharding.mesh_shape, strict=False))
    spec = (axes[0] if len(axes) == 1 else tuple(axes) or None for axes in sharding.spec)
    return ShardingInfo(mesh, tuple(spec))
