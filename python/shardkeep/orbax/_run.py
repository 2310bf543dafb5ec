"""A run as Orbax's managers see it, which both of them are built on.

Policies are Python objects that programs bring along, and they are asked about a list of steps with
times and metrics. That list is kept here. The backend saves and deletes what the policies choose.
"""

import contextlib
import functools
import logging
import os
import threading
from collections.abc import Callable
from typing import Any, TypeVar

from shardkeep._backend import (
    ArgumentError,
    Error,
    Location,
    NotFoundError,
    RunWriter,
    folders,
    locate,
    monitoring,
    newest_step,
    printable,
    read_newest,
)
from shardkeep.orbax._errors import StepAlreadyExistsError
from shardkeep.orbax._following import held_snapshot
from shardkeep.orbax._job import Job
from shardkeep.orbax._multihost import process_count
from shardkeep.orbax._options import (
    AsyncOptions,
    CheckpointManagerOptions,
    files_of,
    needs_commit_file,
)
from shardkeep.orbax._preservation import PreservationContext, preservation_of
from shardkeep.orbax._saving import Request, StartedSave
from shardkeep.orbax._schedule import DecisionContext, is_continuous, schedule_of, steady_rules
from shardkeep.orbax._steps import NewStep, StoredStep, captured, names_of
from shardkeep.orbax._warnings import Once

_T = TypeVar("_T")
_log = logging.getLogger("shardkeep")


class Run:
    """Asks the policies, and has the core save and delete what they say.

    As in Orbax, a step is listed from the moment that its save starts, and those that it displaces
    are not. Any thread may wait for a save.

    Attributes:
        files: How the options want each step's folder treated.
        events: For dashboards.
        once: What has been warned of.
    """

    def __init__(
        self,
        directory: Any,
        options: CheckpointManagerOptions,
        metadata: Any,
        logger: Any,
        local_directory: Any = None,
    ) -> None:
        self._options = options
        self._waits = options.async_options or AsyncOptions()
        self._schedule, self._preservation = schedule_of(options), preservation_of(options)
        self._rules = steady_rules(self._schedule)
        self.names = names_of(
            options.step_name_format, options.step_prefix, options.step_format_fixed_length
        )
        commit = (
            options.atomicity_options or self.names.atomicity_options,
            options.temporary_path_class or self.names.temporary_path_cls,
        )
        self.files = files_of(options.file_options, *commit)
        self._needs_marker = needs_commit_file(*commit)
        self.once = Once()
        job = Job.of(options.multiprocessing_options, self._waits)
        self._is_apart = job.alone
        self._job = Job(alone=True) if options.read_only else job
        self.events = monitoring.RunEvents(
            locate(directory).url, logger, alone=job.alone, continuous=is_continuous(self._schedule)
        )
        self._given_metadata = dict(metadata or {}) if options.read_only else {}
        self._writer = RunWriter(
            directory,
            self._job,
            prefix=self.names.step_prefix,
            digits=self.names.step_format_fixed_length,
            metadata=metadata if options.save_root_metadata and not options.read_only else None,
            read_only=options.read_only,
            create=options.create,
            remove_temporaries=options.cleanup_tmp_directories,
            trash=options.todelete_subdir,
            trash_elsewhere=folders.trash_for(directory, options.todelete_full_path),
            mode=self.files.mode,
            local=local_directory,
        )
        self.url = self._writer.url
        self._locks: dict[int, threading.RLock] = {}
        self._unreadable: set[int] = set()  # Steps that have been warned of.
        self._running: StartedSave | None = None
        self._ended: StartedSave | None = None  # The last, for threads that have yet to wait.
        self._saving_step: int | None = None
        self._cancel_for: int | None = None  # The step for which a policy has asked for a cancel.
        self._asked_at: int | None = None
        self._preempted_at: int | None = None
        self._before: list[Any] = []
        self._steps = self._stored(self._job.decide("listing the steps", self._list))

    @property
    def _lock(self) -> threading.RLock:
        """A forked child has its own, since a thread of its parent may have held that one."""
        pid = os.getpid()
        return self._locks.get(pid) or self._locks.setdefault(pid, threading.RLock())

    def _list(self) -> list[int]:
        return [step for step in self._writer.steps() if not self._lacks_marker(step)]

    def _lacks_marker(self, step: int) -> bool:
        """For a program that has asked for commit files, a folder without one is no step."""
        return self._needs_marker and not folders.is_finished(
            self._writer.where(step), needs_marker=True
        )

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

    def read_step(self, step: int, read: Callable[[Location], _T]) -> _T:
        """Has `read` read a step, or the snapshot that this process holds of one that has gone."""
        folder = self.where(step)
        try:
            return read(folder)
        except NotFoundError:
            if (snapshot := held_snapshot(folder.url)) is None:
                raise
        return read(locate(snapshot))

    def read_latest(self, step: int, read: Callable[[Location], _T]) -> _T:
        """Has `read` read `step`, the latest that is known here, or the newest if it has gone."""
        if process_count() > 1 and not self._is_apart:
            # The others may have read it already, and all must have the same step.
            return read(self.where(step))
        prefix = self.names.step_prefix
        return read_newest(self.where(step), lambda: newest_step(self.url, prefix), read)

    def metadata(self) -> dict[str, Any]:
        """The run's own, or else what a read-only manager was given."""
        return self._writer.metadata() or self._given_metadata

    def reload(self) -> None:
        """Lists the steps again, once the save has ended."""
        self._wait_for_own()
        with self._lock:
            self._before = self._steps = self._stored(self._list())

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
        if self._options.read_only:
            return False
        if previous and previous[-1].step >= step:
            if previous[-1].step > step:
                self._warn_of_later(step, previous[-1].step)
            return False
        preempted = self.is_preempted_at(step)
        if self._rules is not None:
            for rule in self._rules:  # noqa: SIM110 (this is the cost of a step that saves nothing)
                if rule(step, previous, preempted):
                    return True
            return False
        saving = self._options.enable_should_save_is_saving_in_progress_check and self.is_saving()
        due, cancel = self._ask(
            self._schedule, step, previous, self._saving_step if saving else None
        )
        self._cancel_for = step if cancel else None
        return due

    def _warn_of_later(self, step: int, latest: int) -> None:
        self.once.warn(
            "step %s is not saved, nor is any other up to %s, which %s already has and a "
            "restart would resume from. To go back, delete the later steps first.",
            step,
            latest,
            printable(self.url),
        )

    def _ask(
        self, policy: Any, step: int, previous: list[Any], saving: int | None
    ) -> tuple[bool, bool]:
        """Collective: whether process 0's policy wants `step`, and the step `saving` cancelled."""
        cancels: list[bool] = []
        context = DecisionContext(
            is_saving_in_progress=saving is not None,
            in_progress_step=saving,
            reached_preemption=step == self._preempted_at,
            multiprocessing_options=self._options.multiprocessing_options,
            cancel_in_progress_save=lambda: cancels.append(True),
        )
        due = policy.should_save(NewStep(step), previous_steps=previous, context=context)
        return self._job.decide("deciding whether to save", lambda: (bool(due), any(cancels)))

    def save(
        self, step: int, request: Request, metrics: Any, *, also_local: bool = False
    ) -> StartedSave:
        """Starts a save, after the one before it has ended."""
        if self._options.read_only or step < 0:
            why = "this manager is read-only" if step >= 0 else "its number is negative"
            raise ArgumentError(f"cannot save step {step}: {why}")
        self._job.check_may_save()
        if self._cancel_for == step:
            self.cancel()
        preempted = step == self._preempted_at
        with self.events.saving(step, background=request.background, preempted=preempted) as timer:
            request.events, request.once = timer.events, self.once
            running = self._start(NewStep(step, captured(metrics)), request, timer, also_local)
            if not request.background:
                self._wait()
        return running

    def _start(
        self, new: NewStep, request: Request, timer: monitoring.SaveTimer, also_local: bool
    ) -> StartedSave:
        step = new.step

        def others() -> list[Any]:
            return [each for each in self._steps if each.step != step]

        def wait() -> None:
            self._wait()
            timer.begin("get_old_steps")

        def choose() -> tuple[list[int], bool]:
            return self._unwanted([*others(), new]), self._lacks_marker(step)

        unwanted, is_unfinished = self._job.decide("choosing the steps to keep", choose, wait)
        if len(others()) < len(self._steps) and not request.overwrite:
            where = printable(self.url)
            raise StepAlreadyExistsError(f"{where} already has step {step}. Delete it first.")
        if step in unwanted:
            self.once.warn(
                "step %s, the newest of %s, is deleted as soon as it is saved, so a restart would "
                "resume from an older one. To keep it, use a preservation_policy with LatestN.",
                step,
                printable(self.url),
            )
        timer.begin("checkpointer_blocking")
        request.overwrite |= is_unfinished
        start = functools.partial(
            self._writer.start, step, unwanted=unwanted, also_local=also_local
        )
        with self._lock:
            running = request.start_with(start, self._job, "", step)
            self._before, self._saving_step, self._ended = self._steps, step, None
            self._steps = [each for each in (*others(), new) if each.step not in unwanted]
            self._running = running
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
        self._job.meet("deleting a step", self._wait)
        with self._lock:
            self._writer.delete(step)
            self._steps = [each for each in self._steps if each.step != step]

    def cancel(self) -> None:
        """Collective: gives up the save that is under way, unless it commits first."""
        if running := self._running:
            running.cancel()
            self._wait()

    def wait(self) -> None:
        """Returns once the save is durable and old steps are gone, or raises its error.

        Each thread gets that error once, whichever has waited first.
        """
        with self.events.waiting():
            self._wait()

    def _wait(self) -> None:
        if (running := self._running or self._ended) is None:
            return
        running.wait_until_done()
        with self._lock:
            if self._running is running:
                self._ended = running
                self._steps, self._running = self.steps, None
                with contextlib.suppress(Error):  # `running` raises it, for every thread.
                    self._writer.wait()
        running.wait_once()

    def _wait_for_own(self) -> None:
        """In a forked child, the parent's save is no reason to fail."""
        if (running := self._running or self._ended) and not running.save.is_inherited():
            self._wait()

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
