"""What the tests share. Importing it starts no JAX backend, so their subprocesses can use it."""

import contextlib
import importlib.metadata
import math
import os
import re
import resource
import signal
import subprocess
import sys
import textwrap
from pathlib import Path

import jax
import ml_dtypes
import numpy as np
import pytest
from jax.experimental import layout
from jax.sharding import AxisType, Mesh, NamedSharding, PartitionSpec

from shardkeep._jax.private_api import format_of, make_format, set_mesh  # noqa: F401
from shardkeep._trees.leaf_values import bits_in

if hasattr(jax, "enable_x64"):
    enable_x64 = jax.enable_x64
else:
    from jax.experimental import enable_x64  # noqa: F401


def is_older(distribution, *version):
    parts = importlib.metadata.version(distribution).split(".")
    return tuple(map(int, parts[: len(version)])) < version


# The oldest JAX that is supported comes with older releases of these.
NO_PINNED_MEMORY = ["offloaded"] if is_older("jax", 0, 6) else []  # What `doctor` skips for that.
needs_new_flax = pytest.mark.skipif(is_older("flax", 0, 12), reason="its modules are no pytrees")
needs_new_jax = pytest.mark.skipif(is_older("jax", 0, 7), reason="an older JAX")
needs_new_orbax = pytest.mark.skipif(is_older("orbax-checkpoint", 0, 12), reason="an older Orbax")

COMPRESSIONS = [None, "fast", "small", "zstd"]
# What JAX holds without x64, and every release of Orbax under test saves.
COMMON_DTYPES = [
    *("bool", "int8", "int16", "int32", "uint8", "uint16", "uint32"),
    *("float16", "bfloat16", "float32", "complex64", "float8_e4m3fn", "float8_e5m2"),
]
WIDE_DTYPES = ["int64", "uint64", "float64", "complex128"]
RARE_DTYPES = [
    *("int2", "int4", "uint2", "uint4", "float4_e2m1fn", "float8_e3m4", "float8_e4m3"),
    *("float8_e4m3fnuz", "float8_e4m3b11fnuz", "float8_e5m2fnuz", "float8_e8m0fnu"),
]


def pick(rng, choices):
    return choices[rng.integers(len(choices))]


def random_array(rng, shape, dtype="float32"):
    """Any bit patterns of the dtype, NaNs included. `rng` is a generator or a seed."""
    rng, dtype = np.random.default_rng(rng), np.dtype(getattr(ml_dtypes, str(dtype), dtype))
    raw = np.frombuffer(rng.bytes(math.prod(shape) * dtype.itemsize), np.uint8)
    bits = 1 if dtype == np.bool_ else min(bits_in(np.dtype(dtype)), 8)
    return (raw & (2**bits - 1)).view(dtype).reshape(shape)


def devices(count):
    """Skips the test on a machine that has fewer."""
    if jax.device_count() < count:
        pytest.skip(f"needs {count} devices")
    return jax.devices()[:count]


def need_memory(kind):
    """The CPU of JAX 0.5 has only "unpinned_host"."""
    if kind not in {memory.kind for memory in jax.devices()[0].addressable_memories()}:
        pytest.skip(f"needs {kind} memory")


def make_mesh(kind=AxisType.Auto, **sizes):
    """`make_mesh(x=4, y=2)`."""
    grid = np.reshape(devices(math.prod(sizes.values())), tuple(sizes.values()))
    return Mesh(grid, tuple(sizes), axis_types=(kind,) * len(sizes))


def shard(array, mesh, *spec):
    return jax.device_put(array, NamedSharding(mesh, PartitionSpec(*spec)))


def column_major(sharding):
    """For `jax.device_put` of a matrix."""
    kind = layout.Layout if hasattr(layout, "Format") else layout.DeviceLocalLayout
    return make_format(kind((1, 0)), sharding)


def random_mesh(rng):
    """Axes x and y over some of the devices, in any order."""
    shapes = [(1, 1), (2, 1), (1, 3), (2, 2), (3, 2), (8, 1), (4, 2), (2, 4)]
    shape = pick(rng, [shape for shape in shapes if math.prod(shape) <= jax.device_count()])
    grid = rng.permutation(jax.devices())[: math.prod(shape)].reshape(shape)
    return Mesh(grid, ("x", "y"), axis_types=(pick(rng, [AxisType.Auto, AxisType.Explicit]),) * 2)


def random_sharding(rng, shape, mesh=None):
    """One that divides `shape`, on `mesh` or a random one."""
    mesh = random_mesh(rng) if mesh is None else mesh
    spec, left = [()] * len(shape), list(shape)
    for name in rng.permutation(mesh.axis_names).tolist():
        axes = [axis for axis, size in enumerate(left) if size and size % mesh.shape[name] == 0]
        if axes and rng.random() < 0.8:
            axis = pick(rng, axes)
            spec[axis] += (name,)
            left[axis] //= mesh.shape[name]
    return NamedSharding(mesh, PartitionSpec(*(names or None for names in spec)))


def random_shape(rng):
    return tuple(pick(rng, [1, 2, 3, 7, 8, 12, 16, 24]) for _ in range(rng.integers(4)))


def random_tree(seed, leaves=12, mesh=None, dtypes=COMMON_DTYPES):
    """Nested dicts and lists that Orbax can save too: mostly sharded `jax.Array`s, on `mesh` or
    each on a random one, with some NumPy arrays and Python numbers."""
    rng = np.random.default_rng(seed)

    def leaf():
        draw = rng.random()
        if draw < 0.1:
            return pick(rng, [int(rng.integers(-1000, 1000)), rng.normal()])
        array = random_array(rng, random_shape(rng), pick(rng, dtypes))
        if draw < 0.25:
            return array
        return jax.device_put(array, random_sharding(rng, array.shape, mesh))

    def children(count):
        cuts = sorted({0, count, *rng.integers(count, size=3).tolist()})
        return [node(size) for size in np.diff(cuts)]

    def node(count):
        if count == 1:
            return leaf()
        return children(count) if rng.random() < 0.3 else named(children(count))

    def named(values):
        return {f"k{i}": value for i, value in enumerate(values)}

    return named(children(leaves))


def abstract(tree, sharding_of=lambda array: array.sharding):
    """`tree` with a `ShapeDtypeStruct` in place of each `jax.Array`."""

    def struct(leaf):
        if not isinstance(leaf, jax.Array):
            return leaf
        return jax.ShapeDtypeStruct(leaf.shape, leaf.dtype, sharding=sharding_of(leaf))

    return jax.tree.map(struct, tree)


def _is_key(leaf):
    return isinstance(leaf, jax.Array) and jax.dtypes.issubdtype(leaf.dtype, jax.dtypes.prng_key)


def on_host(tree):
    """`tree` as a load with no target gives it: NumPy arrays, and typed keys as their data."""

    def fetch(leaf):
        leaf = jax.random.key_data(leaf) if _is_key(leaf) else leaf
        return np.array(leaf) if isinstance(leaf, jax.Array) else leaf

    return jax.tree.map(fetch, tree)


def assert_same(actual, expected, *, shardings=True):
    """The same containers, classes of leaves, dtypes, shapes and bits, and the same shardings."""
    __tracebackhide__ = True
    pairs, structure = jax.tree.flatten_with_path(expected)
    assert jax.tree.structure(actual) == structure, f"{jax.tree.structure(actual)} != {structure}"
    for (path, wanted), found in zip(pairs, jax.tree.leaves(actual), strict=True):
        difference = _difference(found, wanted, shardings)
        assert not difference, f"{jax.tree_util.keystr(path)}: {difference}"


def _difference(found, wanted, shardings):
    if type(found) is not type(wanted):
        return f"is a {type(found)}, not a {type(wanted)}"
    if not isinstance(wanted, jax.Array | np.ndarray | np.generic | float | complex):
        return None if found == wanted else f"is {found!r}, not {wanted!r}"
    if isinstance(wanted, jax.Array):
        if found.dtype != wanted.dtype:
            return f"is {found.dtype}, not {wanted.dtype}"
        if shardings and not found.sharding.is_equivalent_to(wanted.sharding, wanted.ndim):
            return f"has {found.sharding}, not {wanted.sharding}"
        if not _is_key(found) and not _shards_agree(found):
            return "has replicas that differ"
    found, wanted = np.asarray(on_host(found)), np.asarray(on_host(wanted))
    if (found.dtype, found.shape) != (wanted.dtype, wanted.shape):
        return f"is {found.dtype} {found.shape}, not {wanted.dtype} {wanted.shape}"
    return None if found.tobytes() == wanted.tobytes() else f"is\n{found}\nand not\n{wanted}"


def _shards_agree(array):
    whole = np.array(array)
    return all(
        np.array(part.data).tobytes() == whole[part.index].tobytes()
        for part in array.addressable_shards
    )


def bytes_read_by(action):
    def so_far():
        return int(re.search(r"rchar: (\d+)", Path("/proc/self/io").read_text())[1])

    if not Path("/proc/self/io").exists():
        pytest.skip("this kernel does not count reads")
    action()  # The first call may import modules.
    before = so_far()
    action()
    return so_far() - before


def files_in(folder):
    """All the way down. Unlike `rglob`, it bears with folders that vanish meanwhile."""
    return sorted(Path(parent, name) for parent, _, names in os.walk(folder) for name in names)


def names_in(folder):
    """Sorted, and only those directly in it."""
    return sorted(path.name for path in folder.iterdir())


def snapshot(folder):
    """The contents of every file below `folder`, to show that something left it alone."""
    return {str(path.relative_to(folder)): path.read_bytes() for path in files_in(folder)}


def remove_records(path):
    for name in ("_SHARDKEEP", "_SHARDKEEP.copy"):
        (path / name).unlink()


def flip_bit(path, offset, bit=0):
    with Path(path).open("r+b") as file:
        file.seek(offset)
        (byte,) = file.read(1)
        file.seek(offset)
        file.write(bytes([byte ^ 1 << bit]))


def start_script(source, *arguments, env=None, prefix=()):
    """Starts Python on `source`, with pipes for text. `env` adds to the environment, and `prefix`
    is a command to run it under."""
    command = [*prefix, sys.executable, "-c", textwrap.dedent(source), *arguments]
    return subprocess.Popen(
        list(map(str, command)),
        env={**os.environ, **(env or {})},
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
    )


def finish_script(process, status=0, timeout=180):
    """Waits for it and checks its exit status, unless `status` is None. The result has `stdout`,
    `stderr` and `returncode`."""
    __tracebackhide__ = True
    try:
        stdout, stderr = process.communicate(timeout=timeout)
    finally:
        process.kill()
    assert status in (None, process.returncode), f"exit {process.returncode}\n{stdout}\n{stderr}"
    return subprocess.CompletedProcess(process.args, process.returncode, stdout, stderr)


def run_script(source, *arguments, status=0, **options):
    """`start_script`, then `finish_script`."""
    __tracebackhide__ = True
    return finish_script(start_script(source, *arguments, **options), status)


@contextlib.contextmanager
def file_size_limit(size):
    """Makes this process's writes fail beyond `size` bytes of a file."""
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    handler = signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, limits[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
        signal.signal(signal.SIGXFSZ, handler)
