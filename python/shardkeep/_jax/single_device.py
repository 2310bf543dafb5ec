"""Shardings of one device. JAX 0.12 deprecates their class for functions that JAX 0.5 lacks."""

from typing import Any

import jax
from jax.sharding import Sharding


def single_device_sharding(device: Any, memory_kind: str | None = None) -> Sharding:
    """The sharding of an array that is whole on this device."""
    make = getattr(jax.sharding, "make_single_device_sharding", None)
    made: Sharding = (make or jax.sharding.SingleDeviceSharding)(device, memory_kind=memory_kind)
    return made


def is_single_device(sharding: Sharding) -> bool:
    """Whether it is what `single_device_sharding` gives, and has no mesh."""
    if check := getattr(jax.sharding, "is_single_device_sharding", None):
        return bool(check(sharding))
    return isinstance(sharding, jax.sharding.SingleDeviceSharding)
