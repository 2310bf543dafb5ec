"""Arrays to save, and their comparison, bit for bit, with what a load gives back."""

from collections.abc import Mapping
from typing import Any, TypeAlias

import jax
import numpy as np
from jax.sharding import Sharding

from shardkeep._doctor.outcome import WrongResultError
from shardkeep._trees import leaf_values
from shardkeep._trees.leaf_values import HostArray

# By the name of a leaf: its elements, and where they belong.
Sample: TypeAlias = Mapping[str, tuple[HostArray, Sharding]]
State: TypeAlias = dict[str, jax.Array]


def random_bits(shape: tuple[int, ...], dtype: np.dtype[Any], seed: int) -> HostArray:
    """Any bit pattern of `dtype`. The first are NaNs with payloads, which arithmetic alters."""
    size = int(np.prod(shape)) * dtype.itemsize
    data = np.random.default_rng(seed).integers(0, 256, size, np.uint8)
    if dtype.itemsize == 1:
        data[:256] = np.arange(256)[:size]
        data &= _mask(dtype)
    elif "int" not in dtype.name:
        real = np.zeros(0, dtype).real.dtype if dtype.kind == "c" else dtype
        words = data.view(f"u{real.itemsize}")
        words[:2] = np.array([np.inf, -np.inf], real).view(words.dtype) + 1  # Signalling.
        words[2] = np.iinfo(words.dtype).max
    return data.view(dtype).reshape(shape)


def on_devices(sample: Sample) -> State:
    """JAX on the CPU may adopt the memory that it is given, so each leaf gets a copy."""
    state = {name: jax.device_put(host.copy(), where) for name, (host, where) in sample.items()}
    return wait_for(state)


def wait_for(state: State) -> State:
    """Returns `state` once its transfers and computations have ended."""
    for array in state.values():
        array.block_until_ready()
    return state


def target_of(sample: Sample) -> dict[str, Any]:
    """A target for a load that takes no device memory."""
    return {
        name: jax.ShapeDtypeStruct(host.shape, host.dtype, sharding=where)  # type: ignore[no-untyped-call]
        for name, (host, where) in sample.items()
    }


def check_same(loaded: State, sample: Sample) -> None:
    """Raises `WrongResultError`, naming the leaves that differ."""
    if loaded.keys() != sample.keys():
        raise WrongResultError(f"Saved {sorted(sample)}, but loaded {sorted(loaded)}.")
    found = [
        f"{name} {how}" for name, leaf in sample.items() if (how := difference(loaded[name], *leaf))
    ]
    if found:
        more = f"; and {len(found) - 3} more leaves differ" if len(found) > 3 else ""
        raise WrongResultError(f"After a save and a load, {'; '.join(found[:3])}{more}.")


def difference(array: jax.Array, host: HostArray, where: Sharding) -> str | None:
    """How `array` differs from `host` placed on `where`. Every replica is compared."""
    if (array.dtype, array.shape) != (host.dtype, host.shape):
        return f"is {array.dtype} {array.shape}, not {host.dtype} {host.shape}"
    if array.sharding.memory_kind != where.memory_kind:
        return f"is in {array.sharding.memory_kind} memory, not {where.memory_kind}"
    if not array.sharding.is_equivalent_to(where, host.ndim):
        return f"has the sharding {array.sharding}, not {where}"
    for shard in array.addressable_shards:
        if not np.array_equal(_bits(np.asarray(shard.data)), _bits(host[shard.index])):
            return f"has other bits on {shard.device}"
    return None


def _bits(elements: HostArray) -> HostArray:
    data = np.ascontiguousarray(elements).view(np.uint8)
    return data & _mask(elements.dtype) if elements.dtype.itemsize == 1 else data


def _mask(dtype: np.dtype[Any]) -> int:
    """The bits that count, of a type that is stored in one byte."""
    return 1 if dtype == np.bool_ else (1 << leaf_values.bits_in(dtype)) - 1
