"""A run as Orbax's managers see it, which both of them are built on.

Policies are Python objects that programs bring along, and they are asked about a list of steps with
times and metrics. That list is kept here. The backend saves and deletes what the policies choose.
"""

import logging
import os
import threading
from collections.abc import Callable
from typing import Any, TypeVar

from shardkeep._backend import (
    ArgumentError,
    Error,
    Location,
    RunWriter,
    newest_step,
    printable,
    read_newest,
)
from shardkeep.orbax._errors import StepAlreadyExistsError, refuse_given
from shardkeep.orbax._job import Job, process_count
from shardkeep.orbax._options import AsyncOptions, CheckpointManagerOptions, check_storage_options
from shardkeep.orbax._preservation import PreservationContext, preservation_of
from shardkeep.orbax._saving import Request, StartedSave, orbax_errors
from shardkeep.orbax._schedule import DecisionContext, schedule_of, steady_rules
from shardkeep.orbax._steps import NewStep, StoredStep, captured, names_of

_T = TypeVar("_T")
_log = logging.getLogger("shardkeep")


class Run:
    """Asks the policies, and has the core save and delete what they say.

    As in Orbax, a step is listed from the moment that its save starts, and those that it displaces
    are not. Any thread may wait for a save.
    """

    def __init__(self, directory: Any, options: CheckpointManagerOptions, metadata: Any) -> None:
        check_storage_options(
            "CheckpointManagerOptions",
            options.file_options,
            options.atomicity_options,
            temporary_path_class=options.temporary_path_class,
        )
        refuse_given(
            "CheckpointManagerOptions",
            "Use `todelete_subdir`, or leave it out.",
            todelete_full_path=options.todelete_full_path,
        )
        self._options = options
        self._waits = options.async_options or AsyncOptions()
        self._schedule, self._preservation = schedule_of(options), preservation_of(options)
        self._rules = steady_rules(self._schedule)
        self.names = names_of(
            options.step_name_format, options.step_prefix, options.step_format_fixed_length
        )
        job = Job.of(options.multiprocessing_options, self._waits)
        self._is_apart = job.alone
        self._job = Job(alone=True) if options.read_only else job
        self._writer = RunWriter(
            directory,
            self._job,
            prefix=self.names.step_prefix,
            digits=self.names.step_format_fixed_length,
            metadata=metadata if options.save_root_metadata else None,
            read_only=options.read_only,
            create=options.create,
            remove_temporaries=options.cleanup_tmp_directories,
            trash=options.todelete_subdir,
        )
        self.url = self._writer.url
        self._locks: dict[int, threading.RLock] = {}
        self._unreadable: set[int] = set()  # Steps that have been warned of.
        self._running: StartedSave | None = None
        self._saving_step: int | None = None
        self._asked_at: int | None = None
        self._preempted_at: int | None = None
        self._before: list[Any] = []
        self._steps = self._stored(self._job.decide("listing the steps", self._writer.steps))

    @property
    def _lock(self) -> threading.RLock:
        """A forked child has its own, since a thread of its parent may have held that one."""
        pid = os.getpid()
        return self._locks.get(pid) or self._locks.setdefault(pid, threading.RLock())

    def _stored(self, numbers: list[int]) -> list[Any]:
        return [StoredStep(step, self._writer.where(step)) for step in numbers]

    @property
    def steps(self) -> list[Any]:
        """In the order of their saves. One whose save has failed is not among them."""
        running = self._running
        return self._before if running and running.save.failed() else self._steps

    def where(self, step: int) -> Location:
        """The folder of a step, whether or not it is there."""
        with self._lock:
            return self._writer.where(step)

    def read_latest(self, step: int, read: Callable[[Location], _T]) -> _T:
        """Has `read` read `step`, the latest that is known here, or the newest if it has gone."""
        if process_count() > 1 and not self._is_apart:
            # The others may have read it already, and all must have the same step.
            return read(self.where(step))
        prefix = self.names.step_prefix
        return read_newest(self.where(step), lambda: newest_step(self.url, prefix), read)

    def metadata(self) -> dict[str, Any]:
        """The run's own."""
        return self._writer.metadata()

    def reload(self) -> None:
        """Lists the steps again, once the save has ended."""
        self._wait_for_own()
        with self._lock:
            self._before = self._steps = self._stored(self._writer.steps())

    def is_saving(self) -> bool:
        """Whether a save of this process is under way."""
        return bool((running := self._running) and not running.done())

    def is_preempted_at(self, step: int) -> bool:
        """True at one step, the same on every process, however often each asks about it."""
        if not self._writer.hears_preemption:
            return False
        if step not in (self._asked_at, self._preempted_at):
            self._asked_at = step
            with self._lock:
                if self._writer.take_notice():
                    self._preempted_at = step
        return step == self._preempted_at

    def is_due(self, step: int, *, replacing: bool = False) -> bool:
        """Whether the policy wants this step, which is after the latest."""
        previous = self._steps
        # A step whose save has failed is due again. Several processes learn of the failure at
        # different times and must answer alike, so for them that takes a wait.
        if previous and previous[-1].step >= step and (self._job.alone or process_count() == 1):
            previous = self.steps
        if replacing:
            previous = [each for each in previous if each.step != step]
        if self._options.read_only or (previous and previous[-1].step >= step):
            return False
        preempted = self.is_preempted_at(step)
        if self._rules is not None:
            for rule in self._rules:  # noqa: SIM110 (this is the cost of a step that saves nothing)
                if rule(step, previous, preempted):
                    return True
            return False
        saving = self._options.enable_should_save_is_saving_in_progress_check and self.is_saving()
        context = DecisionContext(
            is_saving_in_progress=saving,
            in_progress_step=self._saving_step if saving else None,
            reached_preemption=preempted,
            multiprocessing_options=self._options.multiprocessing_options,
        )
        due = self._schedule.should_save(NewStep(step), previous_steps=previous, context=context)
        return self._job.decide("deciding whether to save", lambda: bool(due))

    def save(self, step: int, request: Request, metrics: Any) -> StartedSave:
        """Starts a save, after the one before it has ended."""
        if self._options.read_only or step < 0:
            why = "this manager is read-only" if step >= 0 else "its number is negative"
            raise ArgumentError(f"cannot save step {step}: {why}")
        self._job.check_may_save()
        new = NewStep(step, captured(metrics))

        def others() -> list[Any]:
            return [each for each in self._steps if each.step != step]

        unwanted = self._job.decide(
            "choosing the steps to keep", lambda: self._unwanted([*others(), new]), self.wait
        )
        if len(others()) < len(self._steps) and not request.overwrite:
            where = printable(self.url)
            raise StepAlreadyExistsError(f"{where} already has step {step}. Delete it first.")
        save = request.to_save(overwrite_option="")
        with self._lock, orbax_errors(save, step):
            self._writer.start(step, save, unwanted)
            self._before, self._saving_step = self._steps, step
            self._steps = [each for each in (*others(), new) if each.step not in unwanted]
            self._running = running = StartedSave(save, self._waits.post_finalization_callback)
        if not request.background:
            self.wait()
        return running

    def _unwanted(self, steps: list[Any]) -> list[int]:
        """Those that the policy drops, and those that it dropped before and that are stuck."""
        listed = {each.step for each in steps}
        with self._lock:
            stuck = [step for step in self._writer.still_unwanted() if step not in listed]
        try:
            return stuck + self._dropped(steps)
        except Error:
            readable = [each for each in steps if self._is_readable(each)]
            if len(readable) == len(steps):
                raise
        return stuck + self._dropped(readable)

    def _dropped(self, steps: list[Any]) -> list[int]:
        kept = self._preservation.should_preserve(steps, context=PreservationContext())
        return [each.step for each, stays in zip(steps, kept, strict=True) if not stays]

    def _is_readable(self, stored: Any) -> bool:
        try:
            _ = stored.time, stored.metrics
        except Error as error:
            if stored.step not in self._unreadable:
                self._unreadable.add(stored.step)
                _log.warning("step %s is kept, since it cannot be read: %s", stored.step, error)
            return False
        return True

    def delete(self, step: int) -> None:
        """Collective."""
        self._job.meet("deleting a step", self.wait)
        with self._lock:
            self._writer.delete(step)
            self._steps = [each for each in self._steps if each.step != step]

    def wait(self) -> None:
        """Returns once the save is durable and old steps are gone, or raises its error, once."""
        if (running := self._running) is None:
            return
        running.wait_until_done()
        with self._lock:
            if self._running is not running:
                return
            self._steps, self._running = self.steps, None
            with orbax_errors(running.save):
                self._writer.wait()
        running.wait()

    def _wait_for_own(self) -> None:
        """In a forked child, the parent's save is no reason to fail."""
        if (running := self._running) and not running.save.is_inherited():
            self.wait()

    def check(self) -> None:
        """Raises the error of a save that has already failed."""
        if not self.is_saving():
            self._wait_for_own()

    def close(self) -> None:
        """Waits, and gives the signal back. It needs no other process."""
        try:
            self._wait_for_own()
        finally:
            self._writer.close()
