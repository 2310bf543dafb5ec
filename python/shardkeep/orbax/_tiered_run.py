"""A `Run` with a local tier, which Orbax's emergency managers are built on.

The durable steps are `Run`'s business. Of the local ones only the newest matters, and it is listed
only while no durable step is as new. That list is kept here, so that asking for it needs no other
process.
"""

import dataclasses
from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

from shardkeep._backend import (
    CorruptError,
    Error,
    Location,
    NotFoundError,
    Save,
    printable,
    reading_together,
)
from shardkeep.orbax._errors import StepNotFoundError
from shardkeep.orbax._options import CheckpointManagerOptions
from shardkeep.orbax._run import Run
from shardkeep.orbax._saving import Request
from shardkeep.orbax._schedule import SaveDecisionPolicy, steady_rules
from shardkeep.orbax._steps import NewStep

_T = TypeVar("_T")


@dataclasses.dataclass(frozen=True)
class LocalTier:
    """Where and when local steps are saved.

    Attributes:
        directory: This host's folder.
        schedule: None saves no local step, though those that are there can be restored.
        backups: Says which of the local steps are to be durable too.
    """

    directory: Any
    schedule: SaveDecisionPolicy | None
    backups: SaveDecisionPolicy | None = None


class Due(NamedTuple):
    """The tiers that want a step."""

    durable: bool = False
    local: bool = False


class TieredRun(Run):
    """Saves each step to the tiers that want it, and reads it from the nearest that has it."""

    def __init__(
        self,
        directory: Any,
        options: CheckpointManagerOptions,
        metadata: Any,
        logger: Any,
        tier: LocalTier,
    ) -> None:
        super().__init__(directory, options, metadata, logger, tier.directory)
        self._tier = tier
        self._local_rules = steady_rules(tier.schedule)
        self._note_local(max(self._writer.local_steps(), default=None))

    def _note_local(self, step: int | None) -> None:
        self._local = [] if step is None else [NewStep(step)]  # What the local policy is shown.
        # A step of both tiers is listed as a durable one, and so goes if that save fails.
        self._only_local = None if step in self._durable() else step

    def _durable(self) -> list[int]:
        return sorted(each.step for each in self.steps)

    def numbers(self) -> list[int]:
        """The durable steps, and then the local one if that is newer."""
        durable, local = self._durable(), self._only_local
        return durable if local is None or local <= max(durable, default=-1) else [*durable, local]

    def is_only_local(self, step: int) -> bool:
        """Whether the step is listed, and reading it takes the other processes."""
        return step == self._only_local and step not in self._durable()

    def _list_durable(self) -> None:
        """Collective, and so the same on every process."""
        listed = self._job.decide("listing the steps", self._locked_list, self._wait)
        with self._lock:
            self._before = self._steps = self._stored(listed)

    def _locked_list(self) -> list[int]:
        with self._lock:
            return self._list()

    def reload(self) -> None:
        """Collective: lists the steps of both tiers again, once the saves have ended."""
        self._list_durable()
        with self._lock:
            self._note_local(max(self._writer.local_steps(), default=None))

    def due(self, step: int, *, force: bool = False) -> Due:
        """Asks the policies of both tiers."""
        if self._only_local is not None and step <= self._only_local:
            if step < self._only_local and not force:
                self._warn_of_later(step, self._only_local)
            return Due(durable=force)
        durable = force or self.is_due(step)
        # A preemption saves durably, and has no time to wait for the local tier as well.
        if self._tier.schedule is None or (durable and step == self._preempted_at):
            return Due(durable)
        if step < 0 or (self._steps and step <= self._steps[-1].step):
            return Due(durable)
        local = force or self._is_due_locally(step)
        if local and not durable and self._tier.backups is not None:
            durable, _ = self._ask(self._tier.backups, step, self.steps, None)
        return Due(durable, local)

    def _is_due_locally(self, step: int) -> bool:
        if self._local_rules is not None:
            preempted = step == self._preempted_at
            return any(rule(step, self._local, preempted) for rule in self._local_rules)
        saving = self._local[-1].step if self._local and self._is_saving_locally() else None
        due, cancel = self._ask(self._tier.schedule, step, self._local, saving)
        if cancel:
            self.once.warn("a local save is not cancelled, though its policy has asked for that")
        return due

    def save_to(self, due: Due, step: int, request: Request) -> bool:
        """Captures the step once, whichever tiers want it. False if it is left out."""
        has_started = True
        if due.durable:
            self.save(step, request, None, also_local=due.local)
        elif has_started := self._save_locally(step, request):
            self._only_local = step
        if due.local:
            self._local = [NewStep(step)]  # Even if it is left out, or every step would try again.
            if not request.background:
                self._wait_for_local()
        return has_started

    def _save_locally(self, step: int, request: Request) -> bool:
        """It goes on beside a durable save. The core warns if it fails."""
        with self.events.saving(step, background=request.background, preempted=False) as timer:

            def start(save: Save) -> None:
                timer.is_skipped = not self._writer.start_local(step, save)

            request.events, request.once = timer.events, self.once
            timer.begin("checkpointer_blocking")
            try:
                with self._lock:
                    request.start_with(start, self._job, "", step)
            except Error:
                self.check()  # If a durable save has failed, that error is raised as usual.
                raise
        return not timer.is_skipped

    def read(self, step: int | None, read: Callable[[Location], _T]) -> tuple[int, _T]:
        """Collective: has `read` read a step, and returns its number too.

        None means the newest intact step. One that is named is never replaced by another, since
        the program will count its steps from that number.
        """
        self._list_durable()
        listed = self.numbers()
        if not listed or (step is not None and step not in listed):
            what = "no step yet" if step is None else f"no step {step}, only {listed}"
            raise StepNotFoundError(f"{printable(self.url)} and its local folders have {what}")
        is_on_hosts = step == self._only_local or any(step == each.step for each in self._local)
        with reading_together():
            if step is None or (is_on_hosts and step == listed[-1]):
                return self._resume(step, read)
            return step, self.read_step(step, read)

    def _resume(
        self, step: int | None, read: Callable[[Location], _T], *, is_retry: bool = False
    ) -> tuple[int, _T]:
        results: list[_T] = []

        def read_anew(location: Location) -> None:
            results.clear()  # The devices may not have room for two.
            results.append(read(location))

        try:
            with self._lock:
                resumed = self._writer.resume(read_anew, step)
        except (CorruptError, NotFoundError) as error:
            results.clear()
            if step is None or not self.is_only_local(step):
                raise
            self.reload()  # Its save may have failed, which has left the step before it.
            if self.is_only_local(step):
                if not is_retry:  # A host may only have been silent for a moment.
                    return self._resume(step, read, is_retry=True)
                self.forget_local()  # Or every restart would ask for the same step, and fail.
            instead = "".join(f", or restore step {each}" for each in self.numbers()[-1:])
            raise type(error)(
                f"local step {step} cannot be restored, and is no longer listed. Restart the job"
                f"{instead}. {error}"
            ) from None
        if resumed is None:
            self.forget_local()
            raise StepNotFoundError(f"{printable(self.url)} and its local folders have no step")
        if step is None:  # Damaged steps may have been set aside.
            self._list_durable()
            if resumed not in self._durable() or any(x.step > resumed for x in self._local):
                self._note_local(resumed)
        return resumed, results.pop()

    def forget_local(self) -> None:
        """Collective: no later restore finds the local steps that there are now."""
        self._list_durable()
        with self._lock:
            self._writer.delete_local_steps()
        self._note_local(None)

    def delete(self, step: int) -> None:
        """Collective. The local step goes with the newest durable one, which it follows from."""
        if self.is_only_local(step):
            self.forget_local()
        else:
            super().delete(step)
            self.reload()

    def _is_saving_locally(self) -> bool:
        with self._lock:
            work = self._writer.local_work()
        return work is not None and not work.done()

    def is_busy(self) -> bool:
        """Whether `wait` would wait."""
        return self.is_saving() or self._is_saving_locally()

    def _wait_for_local(self) -> None:
        with self._lock:
            work = self._writer.local_work()
        if work is not None:
            work.wait_until_done()

    def wait(self) -> None:
        """Also waits until the last local step has been copied to other hosts."""
        with self.events.waiting():
            self._wait()
            self._wait_for_local()

    def close(self) -> None:
        """Waits for the copies first, since the other hosts fetch them from this process."""
        self._wait_for_local()
        super().close()
