"""The trees that are saved and loaded."""

import jax
import ml_dtypes
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec

CPU_DEVICES = 8

# An accelerator, where there is one, remains the default backend.
jax.config.update("jax_num_cpu_devices", CPU_DEVICES)


def sharding(*spec):
    return NamedSharding(Mesh(np.array(jax.devices()), ("x",)), PartitionSpec(*spec))


def _weights(shape):
    """Distinct arrays of normally distributed values, made faster than by drawing each."""
    random = np.random.default_rng(0)
    values = random.standard_normal(shape, np.float32)
    while True:
        yield values * np.float32(random.uniform(0.01, 0.03))


def _rows(count):
    """About `count`, in a number that the devices share evenly."""
    return max(1, round(count / jax.device_count())) * jax.device_count()


def _by_rows(tree):
    return jax.block_until_ready(jax.device_put(tree, sharding("x")))


def large(scale):
    """120 leaves and 0.94 GiB: bfloat16 parameters and two float32 moments, sharded by rows."""
    weights = _weights((_rows(1232 * scale), 2048))
    dtypes = {"params": ml_dtypes.bfloat16, "mu": np.float32, "nu": np.float32}
    return {
        group: {f"layer{i}": _by_rows(next(weights).astype(dtype, copy=False)) for i in range(40)}
        for group, dtype in dtypes.items()
    }


def many(scale):
    """2,000 leaves of 8 KiB, sharded by rows."""
    weights = _weights((_rows(32), 64))
    return _by_rows({f"leaf{i}": next(weights) for i in range(max(1, round(2000 * scale)))})


def huge(scale):
    """One array of 1 GiB, sharded by rows."""
    return {"table": _by_rows(next(_weights((_rows(32768 * scale), 8192))))}


def wide(scale):
    """10,000 tiny NumPy leaves."""
    weights = _weights((4,))
    return {f"leaf{i}": next(weights) for i in range(max(1, round(10_000 * scale)))}


WORKLOADS = {make.__name__: make for make in (large, many, huge, wide)}


def size_in_bytes(tree):
    return sum(leaf.nbytes for leaf in jax.tree.leaves(tree))


def shapes_of(tree):
    return jax.tree.map(lambda x: jax.ShapeDtypeStruct(x.shape, x.dtype), tree)


def target_for(tree, *spec):
    placement = sharding(*spec)
    return jax.tree.map(lambda x: jax.ShapeDtypeStruct(x.shape, x.dtype, sharding=placement), tree)


def check_equal(loaded, saved):
    def check(path, a, b):
        # Through copies, since JAX would keep each host array alive with its source.
        a, b = (np.asarray(x.copy()) for x in (a, b))
        if a.dtype != b.dtype or not np.array_equal(a.view(np.uint8), b.view(np.uint8)):
            raise AssertionError(f"{jax.tree_util.keystr(path)} differs from what was saved")

    jax.tree.map_with_path(check, loaded, saved)
