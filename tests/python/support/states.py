"""A training state whose every value follows from its step, so that any process can check it."""

import dataclasses
import functools

import jax
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec

# So that 1, 2, 3, 4, 6 or 8 devices share the rows and the columns evenly.
_MULTIPLE = 24


@functools.cache
def _values(shape):
    return np.random.default_rng(0).standard_normal(shape, np.float32)


@dataclasses.dataclass(frozen=True)
class State:
    """Square float32 matrices of about `mib` MiB in all, spread over the devices of the job.

    Attributes:
        replicas: How many devices hold each value.
        axis: The axis that is divided among the devices of one replica.
    """

    mib: float
    leaves: int = 4
    replicas: int = 1
    axis: int = 0

    @property
    def shape(self):
        side = (self.mib * 2**20 / 4 / self.leaves) ** 0.5
        return (max(1, round(side / _MULTIPLE)) * _MULTIPLE,) * 2

    @property
    def nbytes(self):
        return 4 * self.leaves * self.shape[0] * self.shape[1]

    def mesh(self):
        return Mesh(np.reshape(jax.devices(), (self.replicas, -1)), ("replica", "shard"))

    def like(self):
        sharding = NamedSharding(self.mesh(), PartitionSpec(*[None] * self.axis, "shard"))
        leaf = jax.ShapeDtypeStruct(self.shape, np.float32, sharding=sharding)
        return {f"layer{number}": leaf for number in range(self.leaves)}

    def at(self, step):
        return {
            name: jax.make_array_from_callback(
                self.shape, leaf.sharding, functools.partial(self._part, step, number)
            )
            for number, (name, leaf) in enumerate(self.like().items())
        }

    def is_at(self, tree, step):
        """Whether this process's part of `tree` is that of the step, bit for bit."""
        return all(
            tree[name].sharding.is_equivalent_to(leaf.sharding, 2)
            and np.array_equal(
                np.asarray(shard.data).view(np.uint32),
                self._part(step, number, shard.index).view(np.uint32),
            )
            for number, (name, leaf) in enumerate(self.like().items())
            for shard in tree[name].addressable_shards
        )

    def _part(self, step, number, index):
        factor = np.random.default_rng([step, number]).uniform(0.01, 0.03)
        return _values(self.shape)[index] * np.float32(factor)
