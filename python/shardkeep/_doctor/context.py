"""What the device checks share: the devices, the scratch folder, and the state that is timed."""

import functools
import pathlib
import platform
import re
from collections.abc import Callable
from typing import Any

import jax
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec

import shardkeep as sk
from shardkeep import _core
from shardkeep._doctor.outcome import Passed, UnavailableError
from shardkeep._doctor.samples import Sample
from shardkeep._jax import device_info
from shardkeep._storage.locations import locate

# The shape of the state that is timed: a few large leaves, so that bytes decide the time.
_LEAVES = 8
_ROW_ELEMENTS = 256
# The expected values, the state, a save's copy, a load's, and that of a bare transfer.
_HOST_COPIES = 5


class Context:
    """One run of the device checks, on a mesh of all local devices."""

    def __init__(self, scratch_url: str, size_bytes: int) -> None:
        self.devices: list[Any] = jax.local_devices()
        self.mesh = Mesh(np.array(self.devices), ("x",))
        self._folder = f"{scratch_url}/devices"
        self._size_bytes = size_bytes
        self._paths = 0
        self.is_local = locate(scratch_url).is_local

    def describe(self) -> Passed:
        """Says what is being tried, once a save has shown that the settings are usable."""
        sk.save(self.new_path(), {"w": jax.device_put(np.zeros(1, np.float32))})
        first = self.devices[0]
        views = first.platform == "cpu" and not device_info.transfers_are_forced()
        how = "through views of their memory" if views else "through JAX's transfers"
        return Passed(
            f"Arrays are saved and loaded {how}.",
            {
                "platform": first.platform,
                "kind": first.device_kind,
                "count": len(self.devices),
                "transfer": "views" if views else "jax",
                "jax": jax.__version__,
                "python": platform.python_version(),
            },
        )

    def run(self, check: Callable[["Context"], Passed]) -> Passed:
        """Runs `check`, and removes its checkpoints."""
        try:
            return check(self)
        finally:
            self.remove_checkpoints()

    def new_path(self) -> str:
        """A place for a checkpoint, which stays until `remove_checkpoints`."""
        self._paths += 1
        return f"{self._folder}/checkpoint-{self._paths}"

    def remove_checkpoints(self) -> None:
        """The storage is only known to have room for one checkpoint of the large sample."""
        _core.remove_all(locate(self._folder))

    def sharding(self, *axes: str | None, memory_kind: str | None = None) -> NamedSharding:
        """Splits the axis that is named "x" over all devices; with none, replicates."""
        spec = PartitionSpec(*axes)  # type: ignore[no-untyped-call]
        return NamedSharding(self.mesh, spec, memory_kind=memory_kind)

    @functools.cached_property
    def large_sample(self) -> Sample:
        """Float32 leaves of the requested size, rounded up to whole rows on each device."""
        self._check_memory()
        row_bytes = 4 * _ROW_ELEMENTS * _LEAVES * len(self.devices)
        shape = (-(-self._size_bytes // row_bytes) * len(self.devices), _ROW_ELEMENTS)
        random = np.random.default_rng(0)
        return {
            f"w{i}": (random.random(shape, np.float32), self.sharding("x")) for i in range(_LEAVES)
        }

    def _check_memory(self) -> None:
        advice = "Give a smaller --size."
        meminfo = pathlib.Path("/proc/meminfo")
        found = meminfo.exists() and re.search(r"MemAvailable: *(\d+) kB", meminfo.read_text())
        if found and _HOST_COPIES * self._size_bytes > 1024 * int(found[1]):
            raise UnavailableError(f"Host memory has no room for {_HOST_COPIES} states. {advice}")
        for device in self.devices:
            limit = (device.memory_stats() or {}).get("bytes_limit")
            if limit and 2 * self._size_bytes > limit * len(self.devices):
                raise UnavailableError(f"{device} has no room for its share of 2 states. {advice}")
