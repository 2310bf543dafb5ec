"""`resize="keep"`: the core loads the overlap of two shapes, and this adds the target's rest."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from shardkeep import _core
from shardkeep._errors import MismatchError
from shardkeep._trees import leaf_values
from shardkeep._trees.flatten import Path
from shardkeep._trees.leaf_values import HostArray


class KeptRest:
    """The values that one leaf of a target has beyond the end of the stored array."""

    def __init__(
        self, path: Path, values: Any, stored_shape: Sequence[int], shape: Sequence[int]
    ) -> None:
        """Raises if the target has no values to give."""
        self._stored_shape = stored_shape
        self._values = values
        is_live = leaf_values.is_jax_array(values) and not values.is_deleted()
        if is_live and not isinstance(values.dtype, np.dtype):
            import jax

            self._values = jax.random.key_data(values)
        if not is_live and not isinstance(values, np.ndarray):
            raise MismatchError(
                f"{_core.shown(path)} grows from {tuple(stored_shape)} to {tuple(shape)}, "
                'and resize="keep" takes the rest from the target, which has no values there. '
                "Give it an array, or for zeros use a rule with pad=True."
            )

    def fill(self, host: HostArray, origin: Sequence[int]) -> None:
        """Completes a shard, or a piece of one, that starts at `origin`."""
        shape = list(host.shape)
        for axis, stored in enumerate(self._stored_shape):
            inside = min(max(stored - origin[axis], 0), shape[axis])
            if inside < shape[axis]:
                start, extents = list(origin), list(shape)
                start[axis] += inside
                extents[axis] -= inside
                self._copy(host, origin, start, extents)
            shape[axis] = inside

    def _copy(
        self, host: HostArray, origin: Sequence[int], start: list[int], extents: list[int]
    ) -> None:
        if isinstance(self._values, np.ndarray):
            pieces = [(start, self._values[_box(start, extents)])]
        else:
            from shardkeep._jax import boxes

            pieces = list(boxes.pieces_of(self._values, start, extents))
        for corner, piece in pieces:
            host[_box(np.subtract(corner, origin), piece.shape)] = piece


def _box(origin: Any, shape: Sequence[int]) -> tuple[slice, ...]:
    return tuple(map(slice, origin, np.add(origin, shape)))
