"""The processes of a job, as Orbax's `multihost` offers them."""

import asyncio
import time
from collections.abc import Awaitable, Callable, Collection
from typing import Any, Protocol

import jax
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from shardkeep._backend import (
    ArgumentError,
    is_distributed,
    printable,
    rank_and_size,
    wait_at_barrier,
)
from shardkeep.orbax._futures import Done
from shardkeep.orbax._job import Job

_SYNC_EVENT = "/jax/checkpoint/sync_global_devices_duration_sec"


class BarrierSyncFn(Protocol):
    """A barrier that goes by its name."""

    def __call__(self, *, key: str, timeout_ms: int) -> None:
        """Returns once every process has called it with this key."""


def process_index() -> int:
    """This process's index."""
    return rank_and_size()[0]


def process_count() -> int:
    """The number of processes."""
    return rank_and_size()[1]


def is_primary_host(primary_host: int | None) -> bool:
    """Whether this process has that index; None stands for every process."""
    return primary_host in (None, process_index())


def writes_shared_files(job: Job) -> bool:
    """Whether this process is to write a file of which a folder needs only one."""
    return job.alone or job.private or process_index() == 0


def is_pathways_backend() -> bool:
    """Whether JAX's devices are those of Pathways."""
    return "pathways" in getattr(jax.devices()[0].client, "runtime_type", "")


def is_jax_distributed_client_initialized() -> bool:
    """Whether `jax.distributed` has been started."""
    return is_distributed()


def initialize_ids() -> None:
    """Does nothing: shardkeep needs no table of processes and devices."""


def are_ids_initialized() -> bool:
    """True, since there is nothing to initialize."""
    return True


def coordination_timeout() -> int:
    """Seconds that a barrier waits by default."""
    return int(Job.timeout)


def unique_barrier_key(key: str, *, prefix: str | None = None, suffix: str | None = None) -> str:
    """The name of a barrier."""
    return ("" if prefix is None else f"{prefix}_") + key + ("" if suffix is None else f".{suffix}")


def get_barrier_sync_fn(*, processes: Collection[int] | None = None) -> BarrierSyncFn:
    """A barrier among these processes, by default all, which any thread may use."""
    return lambda *, key, timeout_ms: wait_at_barrier(key, timeout_ms / 1000, processes)


def sync_global_processes(
    name: str,
    *,
    timeout: float | None = None,
    processes: Collection[int] | None = None,
    barrier_sync_fn: Callable[..., None] | None = None,
    record_event_name: str = _SYNC_EVENT,
) -> None:
    """Returns once every process has called it. Call it from the thread that saves."""
    seconds, size = timeout or Job.timeout, process_count()
    if size == 1:
        return
    began = time.monotonic()
    if barrier_sync_fn is None and (processes is None or set(processes) == set(range(size))):
        Job(timeout=seconds).meet(f"meeting at {printable(name)}")
    else:
        barrier = barrier_sync_fn or get_barrier_sync_fn(processes=processes)
        barrier(key=name, timeout_ms=int(seconds * 1000))
    jax.monitoring.record_event_duration_secs(record_event_name, time.monotonic() - began)


def sync_global_processes_v1(
    key: str = "",
    *,
    operation_id: str | None = None,
    timeout: float | None = None,
    processes: Collection[int] | None = None,
    record_event_name: str = _SYNC_EVENT,
    name: str = "",
) -> Awaitable[None]:
    """With `operation_id`, a barrier to await on any thread. Without, it has passed on return."""
    how: dict[str, Any] = {
        "timeout": timeout,
        "processes": processes,
        "record_event_name": record_event_name,
    }
    if operation_id is None:
        sync_global_processes(key or name, **how)
        return Done()
    how["barrier_sync_fn"] = get_barrier_sync_fn(processes=processes)
    return asyncio.to_thread(sync_global_processes, f"{key}.{operation_id}", **how)


def broadcast_one_to_all(in_tree: Any, is_source: bool | None = None) -> Any:
    """The arrays of one process, by default process 0, on all of them."""
    from jax.experimental import multihost_utils

    return multihost_utils.broadcast_one_to_all(in_tree, is_source)


def reached_preemption(step: int) -> bool:
    """Asks JAX's preemption service, if it is on. Call it at every step."""
    from jax.experimental import multihost_utils

    try:
        return multihost_utils.reached_preemption_sync_point(step)
    except RuntimeError:
        return False


def fully_replicated_host_local_array_to_global_array(arr: jax.Array) -> jax.Array:
    """An array of which each local device has a copy, as one that all the processes share.

    The copies are those of a replicated array, or the rows of what `pmap` returns.
    """
    shards = {shard.device: shard.data for shard in arr.addressable_shards}
    shape = next(iter(shards.values())).shape
    if not arr.is_fully_replicated and shape not in (arr.shape[1:], (1, *arr.shape[1:])):
        raise ArgumentError(f"an array that is sharded as {arr.sharding} is not replicated")
    if shape == (1, *arr.shape[1:]) != arr.shape:
        shards, shape = {device: data[0] for device, data in shards.items()}, shape[1:]
    first = next(iter(shards.values()))
    copies = [
        shards[device] if device in shards else jax.device_put(first, device)
        for device in jax.local_devices()
    ]
    return jax.make_array_from_single_device_arrays(shape, everywhere(), copies)


def everywhere() -> NamedSharding:
    """A copy on every device of the job."""
    return NamedSharding(Mesh(np.array(jax.devices()), ("x",)), PartitionSpec())  # type: ignore[no-untyped-call]
