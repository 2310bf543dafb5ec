"""What kinds of memory a device has, and so whether an array is viewed or must be transferred.

On the CPU the core reads and writes a shard's memory where it is. Anywhere else JAX copies it to
or from the host. `residence` tells the two apart. Importing it imports JAX.
"""

import functools
import os
from typing import Any

import jax
import numpy as np
from jax.sharding import Mesh, Sharding

from shardkeep import _core
from shardkeep._core import Residence
from shardkeep._errors import ArgumentError
from shardkeep._jax import private_api
from shardkeep._trees import leaf_values


def transfers_are_forced() -> bool:
    """Whether the user has asked for the accelerators' path on the CPU too."""
    setting = os.environ.get("SHARDKEEP_TRANSFER", "")
    if setting not in ("", "jax"):
        raise ArgumentError(
            f'SHARDKEEP_TRANSFER is "{_core.printable(setting)}". Set it to "jax", or unset it.'
        )
    return setting == "jax"


def default_device() -> Any:
    """Where an array goes that is given no sharding."""
    chosen = jax.config.jax_default_device  # type: ignore[attr-defined]
    is_device = chosen is not None and not isinstance(chosen, str)
    return chosen if is_device else jax.local_devices(backend=chosen)[0]


def any_device(sharding: Sharding) -> Any:
    """One of its devices, of this process if it has any."""
    return next(iter(sharding.addressable_devices or sharding.device_set))


@functools.cache
def memory_kinds(device: Any) -> frozenset[str]:
    """The kinds of memory that a device has, such as "device" and "pinned_host"."""
    return frozenset(memory.kind for memory in device.addressable_memories())


def offloaded_to(sharding: Sharding) -> str:
    """Its memory kind if that is host memory, such as "pinned_host", and otherwise ""."""
    kind = sharding.memory_kind or ""
    if kind == "unpinned_host" and isinstance(getattr(sharding, "mesh", None), Mesh | None):
        platform = any_device(sharding).platform
        return "" if kind == private_api.default_memory_kind(platform) else kind
    return kind if kind.endswith("_host") else ""


@functools.cache
def is_packed(dtype: np.dtype[Any]) -> bool:
    """JAX packs types narrower than a byte, so NumPy can only copy them."""
    return dtype != np.bool_ and leaf_values.bits_in(dtype) < 8


@functools.lru_cache(maxsize=1024)
def residence(sharding: Sharding, *, copies: bool) -> Residence:
    """Where its shards live. With `copies`, not even the CPU's are used where they are."""
    if not copies and any_device(sharding).platform == "cpu":
        return Residence.HOST
    return Residence.OFFLOADED if offloaded_to(sharding) else Residence.DEVICE
