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
    if jax.process_count() > 1:  # There `device_put` would send every array around to compare it.
        return jax.tree.map(
            lambda x: jax.make_array_from_callback(x.shape, sharding("x"), lambda i: x[i].copy()),
            tree,
        )
    return jax.block_until_ready(jax.device_put(tree, sharding("x")))


def large(scale):
    """120 leaves and 0.94 GiB: bfloat16 parameters and two float32 moments, sharded by rows."""
    weights = _weights((_rows(1232 * scale), 2048))
    dtypes = {"params": ml_dtypes.bfloat16, "mu": np.float32, "nu": np.float32}
    return {
        group: {f"layer{i}": _by_rows(next(weights).astype(dtype, copy=False)) for i in range(40)}
        for group, dtype in dtypes.items()
    }


def with_adapters(tree):
    """Beside each leaf of `tree`, one of a hundredth of its size, as in a LoRA fine-tune."""

    def pair(leaf):
        adapter = np.zeros((leaf.shape[0], leaf.shape[1] // 100), leaf.dtype)
        return {"adapter": _by_rows(adapter), "frozen": leaf}

    return jax.tree.map(pair, tree)


def many(scale):
    """2,000 leaves of 8 KiB, sharded by rows."""
    weights = _weights((_rows(32), 64))
    return _by_rows({f"leaf{i}": next(weights) for i in range(max(1, round(2000 * scale)))})


def huge(scale):
    """One array of 1 GiB, sharded by rows."""
    return {"table": _by_rows(next(_weights((_rows(32768 * scale), 8192))))}


def giant(scale):
    """One array of 4 GiB, sharded by rows."""
    devices = jax.device_count()
    shape, placement = (_rows(131072 * scale), 8192), sharding("x")
    weights = _weights((shape[0] // devices, shape[1]))
    table = jax.make_array_from_callback(shape, placement, lambda _: next(weights))
    return {"table": table.block_until_ready()}


def replicated(scale):
    """A quarter of Large, whole on each device."""
    return jax.block_until_ready(jax.device_put(large(scale / 4), sharding()))


def wide(scale):
    """10,000 tiny NumPy leaves."""
    weights = _weights((4,))
    return {f"leaf{i}": next(weights) for i in range(max(1, round(10_000 * scale)))}


def deep(scale, *, sharded):
    """30,000 tiny leaves with names as a model's, 8 deep: of 8 shards each, or NumPy arrays."""
    weights = _weights((_rows(8),))

    def layer():
        return {"self_attention": {f"expert_{i}": {"kernel": next(weights)} for i in range(100)}}

    layers = {f"layers_{i}": layer() for i in range(max(1, round(300 * scale)))}
    tree = {"opt_state": {"mu": {"params": {"decoder": layers}}}}
    return _by_rows(tree) if sharded else tree


WORKLOADS = {make.__name__: make for make in (large, many, huge, giant, replicated, wide)}


def size_in_bytes(tree):
    return sum(leaf.nbytes for leaf in jax.tree.leaves(tree))


def shapes_of(tree):
    return jax.tree.map(lambda x: jax.ShapeDtypeStruct(x.shape, x.dtype), tree)


def target_for(tree, *spec):
    placement = sharding(*spec)
    return jax.tree.map(lambda x: jax.ShapeDtypeStruct(x.shape, x.dtype, sharding=placement), tree)


def check_equal(loaded, saved):
    def check(path, a, b):
        # Shard by shard where they agree, so that no array is gathered. Otherwise through copies,
        # since JAX would keep each host array alive with its source.
        if a.sharding == b.sharding:
            pairs = zip(*([s.data for s in x.addressable_shards] for x in (a, b)), strict=True)
        else:
            pairs = [(a, b)]
        for pair in pairs:
            x, y = (np.asarray(part.copy()) for part in pair)
            if x.dtype != y.dtype or not np.array_equal(x.view(np.uint8), y.view(np.uint8)):
                raise AssertionError(f"{jax.tree_util.keystr(path)} differs from what was saved")

    jax.tree.map_with_path(check, loaded, saved)
