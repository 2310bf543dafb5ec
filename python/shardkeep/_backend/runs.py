"""A folder of steps, for a caller that has policies of its own on what to save and to keep."""

import atexit
import math
import os
import signal
import weakref
from collections.abc import Callable
from typing import Any

from shardkeep import _core
from shardkeep._arguments.checks import count
from shardkeep._backend.processes import Processes
from shardkeep._backend.saves import Save
from shardkeep._errors import CorruptError, NotFoundError
from shardkeep._jax import distributed, private_api
from shardkeep._manager import Manager
from shardkeep._saving.exiting import delay_exit_for_local_work
from shardkeep._storage.locations import PathArg, locate
from shardkeep._trees import leaf_values


def read_only_run(directory: PathArg, prefix: str | None = None) -> Manager:
    """A look at a run that changes nothing. Without `prefix`, it is as the run's steps have it."""
    return Manager(directory, prefix=prefix, read_only=True)


def newest_step(directory: PathArg, prefix: str | None) -> _core.Location:
    """The folder of a run's newest step, as it is now. Raises NotFoundError if there is none."""
    with read_only_run(directory, prefix or "") as run:
        return run._find(None)


def step_urls(directory: PathArg) -> list[str]:
    """The folders of the committed steps of a run."""
    with read_only_run(directory) as run:
        return [step_url(run, step) for step in run.steps()]


def step_url(run: Manager, step: int) -> str:
    """The folder of a step of a `read_only_run`."""
    return run._core.where(step).url


class RunWriter:
    """The core's manager with no schedule and no retention. Use it from one thread at a time.

    Attributes:
        url: The run's folder.
        hears_preemption: Whether `take_notice` can ever be true.
    """

    def __init__(
        self,
        directory: PathArg,
        processes: Processes,
        *,
        prefix: str | None,
        digits: int | None,
        metadata: Any,
        read_only: bool,
        create: bool,
        remove_temporaries: bool,
        trash: str | None,
        trash_elsewhere: _core.Location | None,
        mode: int | None,
        local: PathArg | None = None,
    ) -> None:
        """Collective. src/orbax_extras/extensions.h describes the options from `create` to `mode`.

        `local` is this host's folder, for a run with a local tier.
        """
        self._has_tier = local is not None
        self._processes = processes
        self._location = locate(directory)
        self.url = self._location.url
        self._shared = shared = processes.shares(self._location)
        # Where JAX does not catch SIGTERM, the program expects it to keep its meaning.
        self.hears_preemption = not read_only and private_api.catches_preemption()
        signals: list[int] = [signal.SIGTERM] if self.hears_preemption else []

        def options(metadata: Any) -> _core.ManagerOptions:
            made = _core.ManagerOptions(
                every_steps=None,
                trigger=_core.TriggerOptions(None, signals, math.inf),
                retention=_core.Retention(None, None, None, None, "", False),
                naming=_core.StepNaming(
                    prefix or "", count("step_format_fixed_length", digits or 1)
                ),
                metadata=""
                if metadata is None
                else leaf_values.to_json(dict(metadata), "metadata"),
                read_only=bool(read_only),
                shared=shared,
            )
            made.follow_orbax(
                bool(create), bool(remove_temporaries), trash or "", trash_elsewhere, mode
            )
            if local is not None:
                rate = int(_core.DEFAULT_COPY_RATE)
                made.local = _core.LocalOptions(
                    locate(local), None, None, rate, distributed.network()
                )
            return made

        self._options = options
        self._open(metadata)

    def steps(self) -> list[int]:
        """Lists the committed steps."""
        return self._core.steps()

    def where(self, step: int) -> _core.Location:
        """The folder of a step, whether or not it is there."""
        return self._core.where(step)

    def metadata(self) -> dict[str, Any]:
        """The run's own."""
        stored = leaf_values.from_json(self._core.metadata(), "the run's metadata")
        return (stored.get("custom_metadata") if isinstance(stored, dict) else None) or {}

    def take_notice(self) -> bool:
        """Whether a SIGTERM has come. It is true once, at the same call on every process."""
        return self._reopened().take_notice()

    def start(self, step: int, save: Save, unwanted: list[int], *, also_local: bool) -> None:
        """Collective: captures `save`. The steps `unwanted` are deleted once it has committed."""
        has_started = self._start(
            step, save, _core.Due.BOTH if also_local else _core.Due.YES, unwanted
        )
        assert has_started  # Only a local save, or a preemption's, can be left out.

    def start_local(self, step: int, save: Save) -> bool:
        """Collective: captures `save` for the local tier alone. False if the tier leaves it out."""
        self._reopened()
        # The tier stays with the process that opened it, and a forked child has none.
        return os.getpid() == self._opener and self._start(step, save, _core.Due.LOCAL, [])

    def local_steps(self) -> list[int]:
        """Collective: the steps that the hosts hold between them, once the saves have ended."""
        return self._reopened().local_steps()

    def local_work(self) -> _core.PendingSave | None:
        """The writing and copying of the last local step. Any thread may wait for it."""
        work = self._core.local_work()
        return None if work is None or work.inherited() else work

    def resume(self, read: Callable[[_core.Location], object], step: int | None) -> int | None:
        """Collective: has `read` read `step`, or else the newest intact one, from either tier.

        Returns the number of the one that it read last. Later steps are set aside or forgotten.
        """

        def try_load(location: _core.Location) -> str | None:
            try:
                read(location)
            except (CorruptError, NotFoundError) as error:
                return _core.printable(str(error).partition("\n")[0])
            return None

        core = self._reopened()
        resumed = core.resume(try_load, None, None if step is None else str(step), None)
        delay_exit_for_local_work(core)
        return resumed

    def delete_local_steps(self) -> None:
        """Collective: no later resume finds the local steps that there are now."""
        self._reopened().delete_local_steps()

    def still_unwanted(self) -> list[int]:
        """On process 0: those of the last `start`'s `unwanted` that could not be deleted."""
        return self._core.still_unwanted()

    def delete(self, step: int) -> None:
        """Collective."""
        self._reopened().delete(step)

    def wait(self) -> None:
        """Returns once the last save is durable and old steps are gone, or raises its error."""
        self._core.wait_for_durable()

    def close(self) -> None:
        """Gives SIGTERM back, and stops serving local steps. It needs no other process."""
        if self.hears_preemption or self._has_tier:
            atexit.unregister(self._release)
            self._release()

    def _start(self, step: int, save: Save, due: _core.Due, unwanted: list[int]) -> bool:
        core = self._reopened()

        def capture(destination: _core.Location, group: _core.Group) -> _core.Save:
            return save._capture(
                destination,
                group,
                shared=self._shared,
                mirror=core.mirror(),
                is_only_local=due is _core.Due.LOCAL,
            )

        pending = core.start_save(step, due, capture, unwanted)
        if pending is not None:
            save._follow(pending)
        delay_exit_for_local_work(core)
        return pending is not None

    def _open(self, metadata: Any) -> None:
        self._opener = os.getpid()
        group = self._processes.new_group()
        with distributed.aborting(group):
            self._core = _core.Manager.open(self._location, self._options(metadata), group)
        self._release = weakref.finalize(self, self._core.release)
        atexit.register(self._release)

    def _reopened(self) -> _core.Manager:
        """Orbax's managers go on working after `close`."""
        if not self._release.alive:
            self._open(None)
        return self._core
