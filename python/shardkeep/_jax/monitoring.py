"""Reports saves and restores under the names that Orbax uses, which dashboards already read.

There are two channels. Events go to the listeners of `jax.monitoring`, if the program has imported
JAX. A manager also gives its `logger` one record for each save and each restore.
"""

import contextlib
import dataclasses
import logging
import sys
import threading
import time
from collections.abc import Iterator, Mapping
from typing import Any, Protocol

from shardkeep import _core
from shardkeep._errors import ArgumentError
from shardkeep._jax.distributed import rank_and_size

_log = logging.getLogger("shardkeep")
_GIB = 2**30

# When the process's last committed save began, or else when this module was imported.
_last_save_began = time.time()


class StepLogger(Protocol):
    """Takes a manager's records, as the loggers of Orbax do."""

    def log_entry(self, entry: dict[str, Any], /) -> object:
        """Is given the fields of a `SaveStepStatistics` or a `RestoreStepStatistics`."""


@dataclasses.dataclass
class SaveStepStatistics:
    """How long one call of a manager's `save` held the program up. Times are Unix times."""

    step: int | None = None
    event_type: str | None = "save"
    directory: str | None = None
    reached_preemption: bool | None = False
    preemption_received_at: float | None = None
    synchronous: bool | None = False
    wait_for_prev_start_time: float | None = None
    wait_for_prev_duration_secs: float | None = None
    time_between_consecutive_saves_sec: float | None = None
    checkpointer_blocking_start_time: float | None = None
    checkpointer_blocking_duration_secs: float | None = None
    get_old_steps_start_time: float | None = None
    get_old_steps_duration_secs: float | None = None
    checkpoint_manager_blocking_start_time: float | None = None
    checkpoint_manager_blocking_duration_secs: float | None = None


@dataclasses.dataclass
class RestoreStepStatistics:
    """How long a manager took to restore a step."""

    step: int | None = None
    event_type: str | None = "restore"
    directory: str | None = None
    checkpointer_start_time: float | None = None
    checkpointer_duration_secs: float | None = None
    checkpoint_manager_start_time: float | None = None
    checkpoint_manager_duration_secs: float | None = None


def _record(function: str, name: str, *value: float, **labels: str | int) -> None:
    # JAX 0.5 has no scalars.
    record = getattr(sys.modules.get("jax.monitoring"), function, None)
    try:
        if record is not None:
            record(f"/jax/{name}", *value, **labels)
    except Exception as error:  # A dashboard is no reason to lose a checkpoint.
        _log.warning("a listener of jax.monitoring failed on /jax/%s: %r", name, error)


def _event(name: str, **labels: str | int) -> None:
    _record("record_event", name, **labels)


def _duration(name: str, seconds: float, **labels: str | int) -> None:
    _record("record_event_duration_secs", name, seconds, **labels)


def _scalar(name: str, value: float, **labels: str | int) -> None:
    _record("record_scalar", name, value, **labels)


def _storage_type(path: object) -> str:
    url = path.url if isinstance(path, _core.Location) else str(path)
    return "gcs" if url.startswith("gs://") else "other"


def note_save_began(began: float) -> None:
    """Reports the time from the start of the last committed save to the start of this one."""
    global _last_save_began
    since, _last_save_began = began - _last_save_began, began
    _duration("checkpoint/write/duration_since_last_checkpoint_secs", since)


class SaveEvents:
    """The events of one save, from its call on. Most come from process 0 alone, as in Orbax.

    Attributes:
        ended: When it committed, once that is known.
    """

    def __init__(self, path: object, *, background: bool, alone: bool) -> None:
        self._began = self._captured = time.time()
        self.ended: float | None = None
        self._background = background
        self._prefix = "orbax/write/async" if background else "orbax/write"
        self._labels = {"storage_type": _storage_type(path)}
        self._is_first = alone or rank_and_size()[0] == 0
        self._pending: _core.PendingSave | None = None
        self._lock = threading.Lock()
        if self._is_first:
            _event(f"{self._prefix}/start")
            _scalar(f"{self._prefix}/start_time", self._began * 1000, **self._labels)
        _event("orbax/write/storage_type", **self._labels)

    def captured(self, pending: _core.PendingSave | None = None) -> None:
        """The tree is captured. With `pending`, `settle` reports its commit."""
        self._captured, self._pending = time.time(), pending
        if self._background and self._is_first:
            _duration("checkpoint/write/async/blocking_duration_secs", self._captured - self._began)
            self._unblocked(self._captured)

    def settle(self) -> None:
        """Reports the commit of the pending save if that has happened, once, from any thread."""
        pending = self._pending
        if pending is None or pending.inherited() or not pending.done() or pending.failed():
            return
        with self._lock:
            if self.ended is None:
                self.committed(pending.wait())

    def settle_when_done(self) -> None:
        """Waits for the pending save, and reports its commit."""
        if self._pending is not None and self._pending.wait_until_done():
            self.settle()

    def committed(self, stats: _core.SaveStats) -> None:
        """The checkpoint is durable."""
        self.ended = self._captured + stats.duration_s - stats.pause_s
        if not self._is_first:
            return
        seconds, size = self.ended - self._began, stats.tree_bytes / _GIB
        if self._background:
            _duration("checkpoint/write/async/total_duration_secs", seconds, **self._labels)
        else:
            self._unblocked(self.ended)
        _duration(f"{self._prefix}/total_duration_secs", seconds, **self._labels)
        _scalar("orbax/write/gbytes", size)
        _scalar("orbax/write/gbytes_per_sec", _rate(size, seconds))
        _scalar("orbax/write/blocking_gbytes_per_sec", _rate(size, self._captured - self._began))
        note_save_began(self._began)
        _event("orbax/write/success")

    def _unblocked(self, when: float) -> None:
        _duration(f"{self._prefix}/blocking_duration_secs", when - self._began, **self._labels)
        _scalar(f"{self._prefix}/blocking_end_time", when * 1000, **self._labels)


def _rate(size: float, seconds: float) -> float:
    return size / seconds if seconds > 0 else float("nan")


class RestoreEvents:
    """The events of one restore.

    Attributes:
        began: When it was called.
    """

    def __init__(self, path: object, *, alone: bool = False) -> None:
        self.began = time.time()
        self._labels = {"storage_type": _storage_type(path)}
        self._is_first = alone or rank_and_size()[0] == 0
        if self._is_first:
            _event("orbax/read/start")
        _event("orbax/read/storage_type", **self._labels)

    def restored(self, tree: Any) -> None:
        """`tree` is the result."""
        if not self._is_first or (jax := sys.modules.get("jax")) is None:
            return
        seconds = time.time() - self.began
        size = _bytes_in(jax, tree) / _GIB
        _duration("orbax/read/blocking_duration_secs", seconds, **self._labels)
        _duration("orbax/read/total_duration_secs", seconds, **self._labels)
        _scalar("checkpoint/read/gbytes", size)
        _scalar("checkpoint/read/gbytes_per_sec", _rate(size, seconds))
        _event("orbax/read/success")


def _bytes_in(jax: Any, tree: Any) -> int:
    try:
        # The items of a step come in a mapping that JAX does not know.
        leaves = jax.tree.leaves(list(tree.values()) if isinstance(tree, Mapping) else tree)
    except (TypeError, ValueError):  # JAX cannot sort the keys of every dict that we restore.
        return 0
    arrays = (jax.Array, sys.modules["numpy"].ndarray)
    return sum(leaf.size * leaf.dtype.itemsize for leaf in leaves if isinstance(leaf, arrays))


class SaveTimer:
    """Fills the record of one save, a phase at a time.

    Attributes:
        events: For the save itself.
        is_skipped: Set it if no save is started after all, and there is no record.
    """

    def __init__(self, record: SaveStepStatistics, events: SaveEvents) -> None:
        self._record, self.events = record, events
        self.is_skipped = False
        self._phase: tuple[str, float] | None = None

    def begin(self, phase: str | None) -> None:
        """Ends the phase before. `phase` is what the names of its two fields start with."""
        now = time.time()
        if self._phase:
            name, began = self._phase
            setattr(self._record, f"{name}_start_time", began)
            setattr(self._record, f"{name}_duration_secs", now - began)
        self._phase = (phase, now) if phase else None


class RunEvents:
    """The events and the records of one manager."""

    def __init__(
        self, url: str, logger: StepLogger | None, *, alone: bool, continuous: bool = False
    ) -> None:
        """`continuous` is a label: whether the manager saves again as soon as a save has ended."""
        if logger is not None and not callable(getattr(logger, "log_entry", None)):
            raise ArgumentError(
                f"`logger` must have a method `log_entry`, which a {type(logger).__name__} lacks. "
                "For messages, configure Python's logger `shardkeep`."
            )
        self._url, self._logger, self._alone = url, logger, alone
        self._continuous = continuous
        self._last: SaveEvents | None = None
        self._waited = 0.0  # In the program's own waits, since the last save.
        _event("orbax/checkpoint_manager/init")

    @contextlib.contextmanager
    def saving(self, step: int, *, background: bool, preempted: bool) -> Iterator[SaveTimer]:
        """Around a call that saves. A phase that is never begun took no time."""
        now = time.time()
        record = SaveStepStatistics(
            step=step,
            directory=self._url,
            reached_preemption=preempted,
            preemption_received_at=now if preempted else None,
            synchronous=not background,
            get_old_steps_start_time=now,
            get_old_steps_duration_secs=0.0,
            checkpoint_manager_blocking_start_time=now,
        )
        if preempted:
            _event("orbax/write/preemption")
        self.settle()
        if self._last and self._last.ended:
            between = record.time_between_consecutive_saves_sec = now - self._last.ended
            _duration(
                "orbax/checkpoint_manager/time_between_consecutive_saves_secs",
                between,
                continuous_checkpointing_enabled=int(self._continuous),
            )
        timer = SaveTimer(record, SaveEvents(self._url, background=background, alone=self._alone))
        timer.begin("wait_for_prev")
        yield timer
        if timer.is_skipped:
            return
        timer.begin(None)
        self.settle()
        self._last = timer.events
        waited = record.wait_for_prev_duration_secs or 0.0
        _duration("checkpoint/write/wait_for_prev_duration_secs", waited)
        _duration(
            "checkpoint/write/get_old_steps_duration_secs", record.get_old_steps_duration_secs or 0
        )
        record.wait_for_prev_duration_secs, self._waited = waited + self._waited, 0.0
        record.checkpoint_manager_blocking_duration_secs = time.time() - now
        self._log(record)

    @contextlib.contextmanager
    def waiting(self) -> Iterator[None]:
        """Around a wait that the program has asked for. Only the main thread's holds it up."""
        began = time.time()
        yield
        self.settle()
        if threading.current_thread() is threading.main_thread():
            seconds = time.time() - began
            self._waited += seconds
            _duration("checkpoint/write/wait_for_prev_duration_secs", seconds)
            _duration("orbax/write/manual_wait_until_finished_duration_secs", seconds)

    def settle(self) -> None:
        """Reports the commit of the last save, if that has happened."""
        if self._last:
            self._last.settle()

    def restoring(self) -> RestoreEvents:
        """At the start of a restore. Give the result to `restored`."""
        return RestoreEvents(self._url, alone=self._alone)

    def restored(self, events: RestoreEvents, step: int, tree: Any, url: str | None = None) -> None:
        """`url` is that of the run that the step came from, if it is another."""
        events.restored(tree)
        began, seconds = events.began, time.time() - events.began
        self._log(
            RestoreStepStatistics(step, "restore", url or self._url, began, seconds, began, seconds)
        )

    def _log(self, record: SaveStepStatistics | RestoreStepStatistics) -> None:
        if self._logger is not None:
            self._logger.log_entry(dataclasses.asdict(record))
