"""The device checks of correctness. Each saves and loads through the public API."""

import contextlib
from collections.abc import Iterator
from typing import Any

import jax
import ml_dtypes
import numpy as np
from jax.sharding import Sharding

import shardkeep as sk
from shardkeep import _core
from shardkeep._doctor.context import Context
from shardkeep._doctor.outcome import Passed, UnavailableError, WrongResultError
from shardkeep._doctor.samples import (
    Sample,
    State,
    check_same,
    difference,
    on_devices,
    random_bits,
    target_of,
    wait_for,
)
from shardkeep._jax import device_info
from shardkeep._jax.single_device import single_device_sharding
from shardkeep._trees import leaf_values

# The least that a save accepts.
SMALL_MEMORY_LIMIT = 2**20
_KEY_KINDS = ("threefry2x32", "rbg", "unsafe_rbg")


def dtypes(context: Context) -> Passed:
    """Every dtype that the devices hold, and typed keys, under each kind of sharding."""
    layouts: dict[str, Sharding] = {
        "by_rows": context.sharding("x"),
        "by_columns": context.sharding(None, "x"),
        "replicated": context.sharding(),
        "on_one_device": single_device_sharding(context.devices[-1]),
    }
    side = -(-32 // len(context.devices)) * len(context.devices)
    tried, skipped = [], []
    sample: dict[str, tuple[leaf_values.HostArray, Sharding]] = {}
    with _x64_enabled():
        for seed, name in enumerate(_dtype_names()):
            host = random_bits((side, side), leaf_values.dtype_named(name), seed)
            if _devices_hold(host, layouts["by_rows"]):
                tried.append(name)
                sample |= {f"{name}_{how}": (host, where) for how, where in layouts.items()}
            else:
                skipped.append(name)
        _round_trip(context, sample)
    for kind in _KEY_KINDS:
        _key_round_trip(context, kind)
        tried.append(f"key<{kind}>")
    detail = f"{len(tried)} types came back bit for bit."
    if skipped:
        detail += f" JAX itself cannot put {len(skipped)} more on these devices and get them back."
    return Passed(detail, {"tried": tried, "skipped": skipped})


def donation(context: Context) -> Passed:
    """A step that overwrites the state in place, as soon as `save_async` returns."""
    sample = context.large_sample
    negate = jax.jit(lambda state: {name: -x for name, x in state.items()}, donate_argnums=0)
    # Compiles the step, and leaves the values as they were, in buffers that JAX itself allocated.
    negated = negate(on_devices(sample))
    state = wait_for(negate(negated))
    if not all(array.is_deleted() for array in negated.values()):
        raise UnavailableError("JAX does not donate on these devices.")
    path = context.new_path()
    pending = sk.save_async(path, state)
    try:
        wait_for(negate(state))
        overlapped = not pending.done()
    finally:
        pending.wait()
    if not all(array.is_deleted() for array in state.values()):
        raise WrongResultError("The state could not be donated after save_async had returned.")
    check_same(sk.load(path, target_of(sample)), sample)
    return Passed(
        "The state was donated right after save_async, and the checkpoint has the old values.",
        {"step_ended_before_commit": overlapped},
    )


def load_donation(context: Context) -> Passed:
    """`load(donate=True)`, with a target that holds other values than the checkpoint."""
    sample, other = (_sharded_and_replicated(context, 2**12, seed) for seed in (0, 1))
    path = context.new_path()
    sk.save(path, on_devices(sample))
    target = on_devices(other)
    check_same(sk.load(path, target, donate=True), sample)
    if kept := [name for name, array in target.items() if not array.is_deleted()]:
        raise WrongResultError(f"load(donate=True) did not free {', '.join(kept)}.")
    return Passed("load(donate=True) freed the arrays of its target.")


def offloaded(context: Context) -> Passed:
    """State in `pinned_host` memory beside state on the devices, also under a small limit."""
    kind = "pinned_host"
    for device in context.devices:
        if kind not in device_info.memory_kinds(device):
            raise UnavailableError(f"{device} has no {kind} memory.")
    sample = {
        **_sharded_and_replicated(context, SMALL_MEMORY_LIMIT, 0, memory_kind=kind),
        "on_device": (random_bits((5, 3), np.dtype("float32"), 1), context.sharding()),
    }
    for limit in (None, SMALL_MEMORY_LIMIT):
        path = _round_trip(context, sample, memory_limit=limit)
        check_same(sk.load(path, mesh=context.mesh), sample)
        context.remove_checkpoints()
    return Passed(f"Arrays in {kind} memory came back there, with a target and with only a mesh.")


def memory_limit(context: Context) -> Passed:
    """Shards that are larger than the limit, and so have to be cut."""
    _round_trip(context, oversized_shards(context), memory_limit=SMALL_MEMORY_LIMIT)
    return Passed(
        "Shards that are larger than memory_limit came back bit for bit.",
        {"limit_bytes": SMALL_MEMORY_LIMIT},
    )


def oversized_shards(context: Context) -> Sample:
    """Leaves whose every shard is larger than `SMALL_MEMORY_LIMIT`."""
    return _sharded_and_replicated(context, SMALL_MEMORY_LIMIT, 0)


def _sharded_and_replicated(
    context: Context, shard_bytes: int, seed: int, memory_kind: str | None = None
) -> Sample:
    """Two leaves with shards of just over `shard_bytes`, in sizes that no power of two divides."""
    columns = 251
    rows = shard_bytes // (2 * columns) + 1 | 1
    shape = (rows * len(context.devices), columns)
    return {
        "sharded": (
            random_bits(shape, leaf_values.dtype_named("bfloat16"), seed),
            context.sharding("x", memory_kind=memory_kind),
        ),
        "replicated": (
            random_bits((rows, columns), np.dtype("float32"), seed),
            context.sharding(memory_kind=memory_kind),
        ),
    }


def _round_trip(context: Context, sample: Sample, memory_limit: int | None = None) -> str:
    path = context.new_path()
    sk.save(path, on_devices(sample), memory_limit=memory_limit)
    check_same(sk.load(path, target_of(sample)), sample)
    return path


def _key_round_trip(context: Context, kind: str) -> None:
    keys = jax.random.split(jax.random.key(7, impl=kind), 2 * len(context.devices))
    state: State = {kind: jax.device_put(keys, context.sharding("x"))}
    path = context.new_path()
    sk.save(path, state)
    loaded = sk.load(path, state)[kind]
    if loaded.dtype != keys.dtype:
        raise WrongResultError(f"Keys of type {keys.dtype} came back as {loaded.dtype}.")
    saved = jax.random.key_data(state[kind])
    check_same({kind: jax.random.key_data(loaded)}, {kind: (np.asarray(saved), saved.sharding)})


def _dtype_names() -> list[str]:
    """Those of the installed NumPy and ml_dtypes that a checkpoint can hold."""
    names = {np.dtype(code).name for code in np.typecodes["All"]} | set(dir(ml_dtypes))
    return sorted(filter(_core.is_dtype, names))


def _devices_hold(host: leaf_values.HostArray, where: Sharding) -> bool:
    """Whether JAX alone keeps these bits. A TPU, for one, only emulates 64-bit floats."""
    try:
        return difference(on_devices({"": (host, where)})[""], host, where) is None
    except (TypeError, ValueError, RuntimeError):
        return False


@contextlib.contextmanager
def _x64_enabled() -> Iterator[None]:
    """JAX's own context manager has moved between the versions that shardkeep supports."""
    config: Any = jax.config
    before = config.jax_enable_x64
    config.update("jax_enable_x64", True)
    try:
        yield
    finally:
        config.update("jax_enable_x64", before)
