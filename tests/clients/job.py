"""A job that a client restarts: it resumes each run, checks it, and saves the next step.

Usage: job.py CLIENT LIBRARY FOLDER=STEP...

STEP is the one that the run must have, or 0 for none. LIBRARY is what `orbax.checkpoint` must be.
"""

import sys

import jax
import numpy as np
import optax
from jax.sharding import Mesh, NamedSharding, PartitionSpec

SHAPES = {"kernel": (8, 4), "bias": (4,), "embedding": (16, 2)}


def values(step):
    random = np.random.default_rng(step)
    return {name: random.normal(size=shape).astype("float32") for name, shape in SHAPES.items()}


def sharded(arrays):
    """Over all the devices, by the first axis where that divides."""
    mesh = Mesh(np.array(jax.devices()), ("x",))

    def place(array):
        spec = PartitionSpec("x") if len(array) % mesh.size == 0 else PartitionSpec()
        sharding = NamedSharding(mesh, spec)
        return jax.make_array_from_callback(array.shape, sharding, array.__getitem__)

    return {name: place(array) for name, array in arrays.items()}


def check(weights, step, like, keeps_layout):
    assert weights.keys() == like.keys()
    for name, wanted in values(step).items():
        found = weights[name]
        assert found.sharding.device_set == like[name].sharding.device_set
        assert not keeps_layout or found.sharding.is_equivalent_to(like[name].sharding, found.ndim)
        for shard in found.addressable_shards:
            np.testing.assert_array_equal(shard.data, wanted[shard.index], strict=True)


def advance(rank, client, library, *runs):
    import orbax.checkpoint
    from adapters import CLIENTS

    assert orbax.checkpoint.__name__ == library
    like = sharded(values(0))
    for run in runs:
        folder, _, last = run.rpartition("=")
        adapter, last = CLIENTS[client].adapter(folder, like, optax.adam(0.1)), int(last)
        for step in filter(None, (last, last + 1)):
            if step > last:
                adapter.save(step, sharded(values(step)))
                adapter.has_saved_devices = True
            found, weights = adapter.resume()
            assert found == step
            check(weights, step, like, adapter.keeps_layout)
            check(adapter.parameters(step), step, like, adapter.keeps_layout)


def advance_in_cluster(rank, client, library, *runs):
    if library == "shardkeep.orbax":
        import shardkeep.orbax

        shardkeep.orbax.install_alias()
    advance(rank, client, library, *runs)


if __name__ == "__main__":
    advance(0, *sys.argv[1:])
