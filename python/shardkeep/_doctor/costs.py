"""The device checks that measure. They fail only if what they load is wrong."""

import contextlib
import functools
import importlib
import importlib.util
import statistics
import time
from collections.abc import Callable, Iterator
from typing import Any

import jax

import shardkeep as sk
from shardkeep._doctor.context import Context
from shardkeep._doctor.outcome import Figures, Passed, UnavailableError
from shardkeep._doctor.round_trips import SMALL_MEMORY_LIMIT, oversized_shards
from shardkeep._doctor.samples import State, check_same, on_devices, target_of, wait_for
from shardkeep._jax import bare_transfers

# The fewest whose median ignores one disturbed timing.
_REPEATS = 3
_COMPILE_EVENT = "/jax/core/compile/backend_compile_duration"


def compilations(context: Context) -> Passed:
    """What XLA compiles for a first save and load, and for a save that must cut its shards."""
    sample, path = oversized_shards(context), context.new_path()
    state = on_devices(sample)
    compiled: list[str] = []

    def listen(event: str, duration_secs: float, **details: Any) -> None:
        if event == _COMPILE_EVENT:
            compiled.append(event)

    def count(work: Callable[[], object]) -> int:
        compiled.clear()
        work()
        return len(compiled)

    jax.monitoring.register_event_duration_secs_listener(listen)
    if not count(lambda: jax.jit(lambda x: x + 1)(0)):
        raise UnavailableError("This JAX does not announce its compilations.")
    figures: Figures = {
        "save": count(lambda: sk.save_async(path, state).wait()),
        "load": count(lambda: sk.load(path, state)),
    }
    context.remove_checkpoints()
    figures["cut_save"] = count(lambda: sk.save(path, state, memory_limit=SMALL_MEMORY_LIMIT))
    return Passed(
        "Programs that XLA compiled for 2 leaves, and for a save that cuts them.", figures
    )


def device_memory(context: Context) -> Passed:
    """How far a save, and a load that donates its target, raise the fullest device's peak."""
    if not all("peak_bytes_in_use" in (device.memory_stats() or {}) for device in context.devices):
        raise UnavailableError(f"JAX keeps no memory statistics for {context.devices[0]}.")
    sample, path = context.large_sample, context.new_path()
    state = on_devices(sample)
    resting = [device.memory_stats()["bytes_in_use"] for device in context.devices]

    def above_state(statistic: str) -> int:
        now = [device.memory_stats()[statistic] for device in context.devices]
        return int(max(0, *(after - before for after, before in zip(now, resting, strict=True))))

    # A peak cannot be reset, so each figure includes those before it.
    figures: Figures = {
        "state_bytes": max(resting),
        "peak_before_bytes": above_state("peak_bytes_in_use"),
    }
    sk.save_async(path, state).wait()
    figures["peak_after_save_bytes"] = above_state("peak_bytes_in_use")
    figures["held_after_save_bytes"] = above_state("bytes_in_use")
    state = wait_for(sk.load(path, state, donate=True))
    figures["peak_after_load_bytes"] = above_state("peak_bytes_in_use")
    check_same(state, sample)
    return Passed("One device's share of the state, and the memory used beyond it.", figures)


def pause(context: Context) -> Passed:
    """How long `save_async` holds its caller."""
    ours = _pause_seconds(context)
    bare: list[float] = []
    for _ in range(_REPEATS):
        state = on_devices(context.large_sample)
        with _timed(bare):
            copies = bare_transfers.to_host(state.values())
        del state, copies
    return Passed(
        "save_async against a bare transfer of the same shards to the host.",
        _compared(ours, statistics.median(bare)),
    )


def load(context: Context) -> Passed:
    """How long a load takes, until its arrays are ready on the devices."""
    ours = _load_seconds(context)
    shards = bare_transfers.host_shards(on_devices(context.large_sample).values())
    bare: list[float] = []
    for _ in range(_REPEATS):
        with _timed(bare):
            copies = bare_transfers.to_devices(shards)
        del copies
    return Passed(
        "A load from the storage against a bare transfer of the same shards from host memory.",
        _compared(ours, statistics.median(bare)),
    )


def orbax(context: Context) -> Passed:
    """The same pause and load with Orbax's defaults. What goes wrong in Orbax is a skip."""
    if not (importlib.util.find_spec("orbax") and importlib.util.find_spec("orbax.checkpoint")):
        raise UnavailableError(
            "Orbax is not installed. To compare, `pip install orbax-checkpoint`."
        )
    if not context.is_local:
        raise UnavailableError(
            "Orbax would look for credentials by itself, on hosts other than the bucket's. "
            "To compare, give a local path."
        )
    our_pause, our_load = map(statistics.median, (_pause_seconds(context), _load_seconds(context)))
    try:
        ocp: Any = importlib.import_module("orbax.checkpoint")
        their_pause, their_load = map(statistics.median, _orbax_seconds(context, ocp))
    except Exception as error:
        raise UnavailableError(f"Orbax failed here: {type(error).__name__}: {error}") from None
    return Passed(
        "Orbax's own pause and load, with its defaults, and shardkeep's divided by them.",
        {
            "version": ocp.__version__,
            "pause_seconds": their_pause,
            "load_seconds": their_load,
            "our_pause_ratio": our_pause / their_pause,
            "our_load_ratio": our_load / their_load,
        },
    )


@functools.cache
def _pause_seconds(context: Context) -> list[float]:
    seconds: list[float] = []
    for _ in range(_REPEATS):
        # New arrays each time, as in training: JAX may keep a host copy of the old ones.
        state, path = on_devices(context.large_sample), context.new_path()
        with _timed(seconds):
            pending = sk.save_async(path, state)
        pending.wait()
        del state
        context.remove_checkpoints()
    return seconds


@functools.cache
def _load_seconds(context: Context) -> list[float]:
    sample, path = context.large_sample, context.new_path()
    sk.save(path, on_devices(sample))
    target = target_of(sample)
    seconds: list[float] = []
    for _ in range(_REPEATS):
        with _timed(seconds):
            loaded: State = wait_for(sk.load(path, target))
        check_same(loaded, sample)
        del loaded
    context.remove_checkpoints()
    return seconds


def _orbax_seconds(context: Context, ocp: Any) -> tuple[list[float], list[float]]:
    pauses: list[float] = []
    loads: list[float] = []
    target = target_of(context.large_sample)
    with ocp.StandardCheckpointer() as checkpointer:
        for _ in range(_REPEATS):
            state, path = on_devices(context.large_sample), context.new_path()
            with _timed(pauses):
                checkpointer.save(path, state)
            checkpointer.wait_until_finished()
            del state
            with _timed(loads):
                loaded = wait_for(checkpointer.restore(path, target))
            del loaded
            context.remove_checkpoints()
    return pauses, loads


def _compared(ours: list[float], bare: float) -> Figures:
    median = statistics.median(ours)
    return {
        "median_seconds": median,
        "slowest_seconds": max(ours),
        "bare_seconds": bare,
        "to_bare_ratio": median / bare,
    }


@contextlib.contextmanager
def _timed(seconds: list[float]) -> Iterator[None]:
    started = time.perf_counter()
    yield
    seconds.append(time.perf_counter() - started)
