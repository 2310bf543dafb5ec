"""`Manager`: the steps of a training run.

When to save, what to keep and where to resume are decided by the core's manager, in src/run. It
calls back into Python to capture a tree, and to load each step that a resume tries.
"""

import atexit
import collections
import datetime as dt
import logging
import operator
import re
import signal
import time
import weakref
from collections.abc import Callable, Iterable, Iterator, Mapping
from types import TracebackType
from typing import Any, Literal, Self, SupportsIndex, TypeAlias

from shardkeep import _core
from shardkeep._arguments.checks import (
    Duration,
    Size,
    Step,
    check_choice,
    count,
    json_object,
    save_options,
    seconds,
    step_choice,
    step_number,
)
from shardkeep._errors import ArgumentError
from shardkeep._items import DEFAULT_ITEM, add_items
from shardkeep._jax import distributed
from shardkeep._jax.monitoring import RunEvents, StepLogger
from shardkeep._load import ResumeLoader, load_from, load_newest
from shardkeep._loading.together import Together
from shardkeep._progress import progress_bar
from shardkeep._ray import worker_context
from shardkeep._rules import rules_for_core
from shardkeep._run_results import Cost, Following, Preempted, Resumed
from shardkeep._save import Compression, PendingSave, SaveStats
from shardkeep._saving.capturing import (
    Capture,
    SaveRequest,
    estimate_save,
    start_save,
    wait_for_devices,
)
from shardkeep._saving.exiting import delay_exit_for_local_work
from shardkeep._schedules import Every, Local, Overhead, add_local_tier, schedule_of
from shardkeep._storage.locations import PathArg, StorageOptions, locate_each
from shardkeep._trees import leaf_values

_log = logging.getLogger("shardkeep")

# Only a bound on the memory of a long run. The docstring of `Manager.stats` states it.
_REMEMBERED_STATS = 1000

Metrics: TypeAlias = dict[str, Any] | Callable[[], dict[str, Any] | None] | None


class Manager:
    """Saves a run's steps in the background, keeps those that matter, and resumes from them.

    The layout is that of Orbax's `CheckpointManager`, so either can continue the other's run. Under
    `jax.distributed` every process makes the same calls in the same order, unless it is read-only.
    Use it from one thread at a time, which need not be the main one.

    A step stays if it is the newest or if any `keep` rule holds for it. With no rule, all stay.
    A length of time is a `timedelta`, or a text such as "90s", "10m" or "6h".

    Args:
        directory: The run's folder.
        every: Save when the step reaches or passes a multiple of this, or when this much time has
            gone by since the last save, or as often as an `Overhead` allows. None saves only when
            forced or preempted.
        keep: Keep this many of the newest steps.
        keep_every: Keep the steps that are multiples of this.
        keep_best: Keep this many of the best steps by `best_metric`. NaN ranks worst.
        keep_interval: Keep one step for each such length of time.
        best_metric: The key in `metrics` to rank by. The run remembers it, with `best_mode`.
        best_mode: Whether its least or its greatest value is the best. By default as the run has
            it for this metric, or else "min".
        prefix: Steps are called `<prefix>_<step>`. By default, as those already there are.
        digits: Steps are padded with zeros to this width. By default, as those already there are.
        metadata: A dict that JSON can hold, for the run as a whole.
        start_from: A checkpoint, a step or a run, which `resume` loads while this run has no step.
        local: A faster tier on the hosts themselves, which saves between the durable steps and
            which `resume` looks at too. The other methods concern only the durable steps.
        read_only: Change no step, catch no signal, and need no other process except to `resume`
            and to `follow`.
        on_preemption: Once one of `signals` has made every process save, "raise" raises
            `Preempted` and "flag" sets `preempted` and goes on. "off" leaves signals alone.
        signals: The signals that announce a preemption.
        notice: How long the job lives on after such a signal. If a save is then still being written
            and there is no time for two, only one is finished: the newer, if that is sure to fit.
        grace: The time after which SIGTERM ends a process that has not called `save` since. By
            default three times its longest gap between two calls, and at least 20 s.
        incremental: Do not write again what is unchanged since the step before, such as frozen
            weights. Each step is still whole by itself, but on a disk they share any damage.
        compression: As for `save`.
        memory_limit: As for `save`.
        shared: False if each process has a private folder, and the run is their union.
        alone: As for `save`.
        timeout: As for `save`.
        storage_options: As for `save`.
        logger: Its `log_entry` is given a dict of times for each save and each load, as by Orbax.

    >>> import numpy as np, shardkeep as sk, tempfile
    >>> with sk.Manager(tempfile.mkdtemp(), every=10, keep=2) as run:
    ...     state, last = run.resume({"w": np.zeros(3)}, donate=True)
    ...     for step in range(0 if last is None else last + 1, 35):
    ...         state = {"w": state["w"] + 1}
    ...         saving = run.save(step, state, metrics={"loss": 1 / (step + 1)})
    ...     run.finish(34, state)
    ...     run.steps()
    [30, 34]
    """

    def __init__(
        self,
        directory: PathArg,
        every: Every = 1,
        keep: int | None = None,
        *,
        keep_every: int | None = None,
        keep_best: int | None = None,
        keep_interval: dt.timedelta | str | None = None,
        best_metric: str | None = None,
        best_mode: Literal["min", "max"] | None = None,
        prefix: str | None = None,
        digits: int | None = None,
        metadata: dict[str, Any] | None = None,
        start_from: PathArg | None = None,
        local: Local | None = None,
        read_only: bool = False,
        on_preemption: Literal["raise", "flag", "off"] = "raise",
        signals: Iterable[int] = (signal.SIGTERM,),
        notice: Duration | None = None,
        grace: Duration | None = None,
        incremental: bool = False,
        compression: Compression = None,
        memory_limit: Size | None = None,
        shared: bool = True,
        alone: bool = False,
        timeout: Duration = _core.DEFAULT_TIMEOUT_S,
        storage_options: StorageOptions = None,
        logger: StepLogger | None = None,
    ) -> None:
        group = distributed.new_group(timeout, alone=alone or read_only)
        with distributed.aborting(group):
            check_choice("best_mode", "min" if best_mode is None else best_mode, ("min", "max"))
            check_choice("on_preemption", on_preemption, ("raise", "flag", "off"))
            if read_only and metadata is not None:
                raise ArgumentError("a read-only manager cannot write `metadata`")
            if not (alone or read_only):
                worker_context.check_joined()
            schedule = schedule_of(every)
            options = _core.ManagerOptions(
                every_steps=schedule.steps,
                trigger=_core.TriggerOptions(
                    schedule.period_s,
                    [] if on_preemption == "off" else [int(number) for number in signals],
                    _time("grace", grace),
                ),
                retention=_core.Retention(
                    count("keep", keep),
                    count("keep_every", keep_every),
                    count("keep_best", keep_best),
                    _time("keep_interval", keep_interval, takes_numbers=False),
                    best_metric or "",
                    best_mode == "max",
                    has_mode=best_mode is not None,
                ),
                naming=_core.StepNaming(prefix, count("digits", digits)),
                metadata=json_object(metadata, "metadata"),
                read_only=bool(read_only),
                shared=bool(shared),
                incremental=bool(incremental),
            )
            options.trigger.overhead = schedule.overhead
            if local is not None:
                add_local_tier(options, local)
            location, (start,) = locate_each(directory, [start_from], storage_options)
            options.start_from = start
            self._storage_options = storage_options
            self._start_from = None if start is None else start.url
            options.notice_s = _time("notice", notice)
            self._save_options = save_options(
                overwrite=False,
                compression=compression,
                memory_limit=memory_limit,
                background=True,
                shared=shared,
            )
            self._meter = self._save_options.meter = _core.ProgressMeter()
            self._events = RunEvents(location.url, logger, alone=alone or read_only)
            self._core = _core.Manager.open(location, options, group)
        self._location = location
        rules: dict[str, Any] = {"every": every, "keep": keep, "keep_every": keep_every}
        rules |= {"keep_best": keep_best, "keep_interval": keep_interval}
        rules |= {"best_metric": best_metric, "local": local}
        self._settings = {"read_only": True} if read_only else rules
        self._step_without_metrics: int | None = None
        self._has_notice = notice is not None
        self._followers: weakref.WeakSet[Following] = weakref.WeakSet()
        self._timeout = timeout
        self._alone = alone
        self._ranked_by = best_metric  # Until its absence has been warned of.
        self._read_only = read_only
        self._raises = on_preemption == "raise"
        self._preempted = False
        self._resumed: Resumed | None = None
        self._measures_pauses = any(
            isinstance(each, Overhead) for each in (every, local and local.every)
        )
        self._saves: collections.deque[tuple[int, PendingSave]] = collections.deque(
            maxlen=_REMEMBERED_STATS
        )
        # The core's manager has a thread that polls JAX's coordination service, which an exit
        # handler of JAX stops. Handlers run in reverse order, so this one ends the thread first.
        self._release = weakref.finalize(self, self._core.release)
        atexit.register(self._release)

    def save(
        self,
        step: SupportsIndex,
        tree: Any = None,
        *,
        items: Mapping[str, Any] | None = None,
        metrics: Metrics = None,
        metadata: dict[str, Any] | None = None,
        force: bool = False,
    ) -> bool:
        """Call it after every step: it starts a save if one is due, and returns whether it did.

        The tree is captured on return, and may then be changed or donated. A call that saves
        nothing reads none of its arguments but `step`, touches no storage and waits for nobody.

        Args:
            step: Greater than the latest in the run. Numbers may skip.
            tree: The state.
            items: In place of `tree`, several trees or `Json` values, each in a folder of its own.
            metrics: Numbers, JAX scalars included, or anything else that JSON can hold. Or a
                function that gives them, which is called only if this call saves durably.
            metadata: A dict that JSON can hold, for this step.
            force: Save durably although none is due.

        Raises:
            Preempted: A signal came, and this step is now durable.
            ExistsError: The run already has this step or a later one. See `rewind`.
            Error: The save before this one failed in the background. If it is the save for a
                preemption that failed, the next call tries again.
        """
        number = step_number(step)
        if (tree is None) == (not items):
            raise ArgumentError("save takes either a tree or at least one of `items`")
        due = self._core.check(number, bool(force))
        if due is _core.Due.NO:
            return False
        has_started = self._save(number, due, items or {DEFAULT_ITEM: tree}, metrics, metadata)
        if due is _core.Due.PREEMPTED:
            self.wait()
            self._on_preemption(self._core.latest)
        return has_started

    def finish(
        self,
        step: SupportsIndex,
        tree: Any = None,
        *,
        items: Mapping[str, Any] | None = None,
        metrics: Metrics = None,
        metadata: dict[str, Any] | None = None,
    ) -> None:
        """Ends the loop: saves its last step, waits for it, and marks the run as finished.

        It also frees the local folders, if the run has a local tier.

        A step that is the run's latest already is not saved again, so this works whether or not
        `save` has just saved it, and in a job that has resumed a finished run. `metrics` are then
        added to the step's own, though a function is called only if it has none. The arguments are
        as for `save`.
        """
        number = step_number(step)
        if (tree is None) == (not items):
            raise ArgumentError("finish takes either a tree or at least one of `items`")
        due = _core.Due.NO
        with progress_bar("saving", self._meter):
            if not self._core.has_just_saved(number):
                due = self._core.check(number, True)
                if due is _core.Due.BOTH:
                    due = _core.Due.YES
                self._save(number, due, items or {DEFAULT_ITEM: tree}, metrics, metadata)
            else:
                self._amend(number, metrics, metadata)
            with self._events.waiting():
                self._core.wait_for_durable()
            # The notice of a preemption may have left no time for this step.
            if self._core.latest == number:
                self._core.finish()
        if due is _core.Due.PREEMPTED:
            self._on_preemption(self._core.latest)

    def resume(
        self,
        like: Any = None,
        *,
        step: Step | None = None,
        finite: bool = False,
        together: bool | None = None,
        **options: Any,
    ) -> tuple[Any, int | None]:
        """Loads the newest intact step, the same on every process, and returns it with its number.

        A run with no step gives `start_from` and its number, or else `(like, None)`. Whatever is
        passed over is warned of. A later step, such as a damaged one, is renamed so that it can be
        saved again, and is never deleted. The memory that saving such a tree takes is then made
        ready in the background, which shortens the first pause.

        Args:
            like: As for `load`. For a step of several items, a dict of them.
            step: Go back to this step: a number, or "best".
            finite: Go back past the steps that hold a NaN or an infinity. It reads them twice.
            together: As for `load`. By default, wherever that spares the storage some reads.
            **options: As for `load`. With `donate=True`, the arrays of `like` are freed once a step
                is known to fit them, and stay if the run has no step. If there is a `start_from`,
                `rules` and `resize` apply only to that, as do `select` and `rename` beside `rules`.

        Raises:
            CorruptError: Every step is damaged. Nothing has been moved.
            MismatchError: The newest intact step does not fit `like`.
            StorageError: The storage failed, which is never taken for damage.
        """
        started = time.monotonic()
        options["rules"] = rules_for_core(options.get("rules"), self._storage_options)
        own = [each.url for each in (self._location, self._core.local_folder) if each is not None]
        sharing = Together(together, alone=self._alone)
        is_only_local = len(own) > 1 and self._core.latest is None and self._start_from is None
        loader = ResumeLoader(
            like, options, sharing, self._start_from, own, may_need_like=is_only_local
        )
        events = self._events.restoring()
        readers = (
            distributed.new_group(self._timeout, alone=self._alone) if self._read_only else None
        )
        rank, processes = (0, 1) if self._alone else distributed.rank_and_size()
        choice = None if step is None else step_choice(step)
        with sharing.failing_cleanly():
            last = self._core.resume(
                loader.load, readers, choice, (rank, processes) if finite else None
            )
        delay_exit_for_local_work(self._core)
        has_loaded = last is not None or self._start_from is not None
        tree = loader.result(has_loaded=has_loaded)
        if has_loaded:
            tally, took = loader.tally, time.monotonic() - started
            self._resumed = Resumed(last, took, tally.local, tally.peer, tally.storage)
        if last is not None:
            self._events.restored(events, last, tree)
        if not self._read_only:
            self._core.prepare_to_save(self._save_options, *estimate_save(tree, processes))
        return tree, last

    def load(
        self, step: Step | None = None, like: Any = None, *, together: bool = False, **options: Any
    ) -> Any:
        """Loads one step, by default the newest. The arguments are as for `load`."""
        options["rules"] = rules_for_core(options.get("rules"), self._storage_options)
        events, found = self._events.restoring(), []

        def find() -> _core.Location:
            found.append(self._find(step))
            return found[-1]

        with Together(together, alone=self._alone).invitation() as invitation:
            if step is None or isinstance(step, str):
                tree = load_newest(find, like, invitation, **options)
            else:
                tree = load_from(find(), like, invitation, **options)
        self._events.restored(events, int(re.split(r"\D", found[-1].url)[-1]), tree)
        return tree

    def steps(self) -> list[int]:
        """The committed steps in ascending order, once this manager's own save has finished."""
        return self._core.steps()

    def latest_step(self) -> int | None:
        """The last of `steps`, if there is any."""
        return next(reversed(self.steps()), None)

    def best_step(self) -> int | None:
        """The step with the best `best_metric`; the newer of equals, and never one with NaN."""
        return self._core.best()

    def metrics(self, step: Step) -> dict[str, Any] | None:
        """What `save` was given as `metrics` for this step, and what `add_metrics` was."""
        checkpoint = _core.Checkpoint.open(self._find(step))
        checkpoint.include_added_metrics()
        metrics: dict[str, Any] | None = leaf_values.from_json(checkpoint.metrics, "the metrics")
        return metrics

    def add_metrics(self, step: Step, metrics: dict[str, Any]) -> None:
        """Attaches metrics to a committed step, in place of any with the same keys.

        `keep_best` and "best" honour them. They go into a small file of their own, so the step
        stays as it was. A read-only manager may call it, and it needs no other process.
        """
        if metrics is None:
            raise ArgumentError("metrics must be a dict, not None")
        self._core.add_metrics(step_choice(step), json_object(metrics, "metrics"))

    def follow(
        self, after: SupportsIndex | None = None, timeout: Duration = "24h"
    ) -> Iterator[int]:
        """For an evaluator: gives each step in turn, waiting for it, until the run has finished.

        A step is held against retention until the loop asks for the next. The hold of an evaluator
        that dies expires. Under `jax.distributed` every process calls it and gets the same steps,
        unless the manager is `alone`.

        Args:
            after: Pass over the steps up to this one.
            timeout: End, with a warning, once no step has come for this long.
        """
        first = -1 if after is None else step_number(after)
        timeout_s = seconds("timeout", timeout)
        group = distributed.new_group(self._timeout, alone=self._alone)
        following = Following(self._core.follow(first, group))
        self._followers.add(following)
        return following.steps(timeout_s)

    def wait_for_steps(
        self, after: SupportsIndex | None = None, timeout: Duration = 600
    ) -> list[int]:
        """The steps after `after`, once there is one; [] after `timeout`. It holds none of them."""
        first = -1 if after is None else operator.index(after)
        return self._core.wait_for_steps(first, seconds("timeout", timeout))

    def delete(self, step: SupportsIndex) -> None:
        """Deletes one step. With the latest, the local steps go too."""
        self._core.delete(step_number(step))

    def rewind(self, step: SupportsIndex) -> None:
        """Deletes every step after `step`, which must be committed, and all local steps."""
        self._core.rewind(step_number(step))

    def wait(self) -> None:
        """Returns once the last save is durable and old steps are removed, or raises its error.

        It also waits until the last local step has been copied to other hosts.
        """
        with progress_bar("saving", self._meter), self._events.waiting():
            self._core.wait()

    def close(self) -> None:
        """Waits as `wait` does, and gives the signals back to their earlier handlers."""
        if self._close():
            self._on_preemption(None)

    @property
    def directory(self) -> str:
        """The run's folder."""
        return self._location.url

    @property
    def finished(self) -> bool:
        """Whether `finish` was called, and no step has been saved since."""
        return self._core.has_finished()

    @property
    def cost(self) -> Cost:
        """What checkpoints have cost the run so far, with their share of its time."""
        cost = self._core.cost()
        return Cost(cost.saves, cost.paused_s, cost.elapsed_s, cost.share)

    @property
    def metadata(self) -> dict[str, Any] | None:
        """The run's own metadata."""
        stored = leaf_values.from_json(self._core.metadata(), "the run's metadata")
        return stored.get("custom_metadata") if isinstance(stored, dict) else None

    @property
    def resumed(self) -> Resumed | None:
        """What the last `resume` loaded, and from where. None until one has loaded a step."""
        return self._resumed

    @property
    def preempted(self) -> bool:
        """Whether a signal has made the processes save. It turns true on all at the same step."""
        return self._preempted

    @property
    def stats(self) -> dict[int, SaveStats]:
        """By step, what each of this manager's last 1,000 committed saves cost this process."""
        return {step: save.wait() for step, save in self._saves if save._succeeded()}

    def __repr__(self) -> str:
        given = (f"{name}={value!r}" for name, value in self._settings.items() if value is not None)
        facts = [repr(self.directory), *given]
        if not self._read_only:
            latest = self._core.latest
            facts.append("no step yet" if latest is None else f"latest step {latest}")
        return f"<Manager {', '.join(facts)}>"

    def __enter__(self) -> Self:
        return self

    def __exit__(
        self,
        kind: type[BaseException] | None,
        error: BaseException | None,
        traceback: TracebackType | None,
    ) -> None:
        if error is None:
            self.close()
        elif isinstance(error, Preempted):
            self._close()
        else:
            self._let_go()
            self._core.abandon(_core.printable(f"it raised {type(error).__name__}: {error}"))

    def _let_go(self) -> None:
        atexit.unregister(self._release)
        for following in list(self._followers):
            following.release()

    def _close(self) -> bool:
        self._let_go()
        with progress_bar("saving", self._meter), self._events.waiting():
            return self._core.close()

    def _on_preemption(self, step: int | None) -> None:
        self._preempted = True
        if self._raises:
            raise Preempted(step, self._core.preemption_signal)

    def _find(self, step: Step | None) -> _core.Location:
        return self._core.find("latest" if step is None else step_choice(step))

    def _save(
        self, step: int, due: _core.Due, items: Mapping[str, Any], metrics: Metrics, metadata: Any
    ) -> bool:
        """False if the notice of a preemption leaves no time for this step, or the tier is busy."""
        failure = None
        if callable(metrics) and due is _core.Due.LOCAL:
            metrics = None  # Local steps are not ranked, and an evaluation may take long.
        if callable(metrics) and due is _core.Due.PREEMPTED and self._has_notice:
            _log.warning("step %d gets no metrics, since they might not fit into the notice", step)
            metrics = None
        try:
            values = self._core.while_saving(metrics) if callable(metrics) else metrics
            if self._measures_pauses:
                self._core.while_saving(lambda: wait_for_devices(items))
        except BaseException as error:  # The save raises it, and so tells the other processes.
            values, failure = None, error
        started = time.monotonic()
        preempted = due is _core.Due.PREEMPTED
        with self._events.saving(step, background=True, preempted=preempted) as timer:

            def start(destination: _core.Location, group: _core.Group) -> _core.Save:
                timer.begin("checkpointer_blocking")
                return self._start(items, values, metadata, failure, destination, group)

            pending = self._core.start_save(step, due, start)
            delay_exit_for_local_work(self._core)
            if pending is None:
                timer.is_skipped = True
                return False
            timer.events.captured(pending)
            save = PendingSave(pending, started, self.directory, self._meter, timer.events)
            self._saves.append((step, save))
        if due is not _core.Due.LOCAL:
            self._step_without_metrics = None if values else step
            self._warn_if_unranked(values)
        return True

    def _amend(self, step: int, metrics: Metrics, metadata: Any) -> None:
        """For a step that `finish` finds saved already."""
        if callable(metrics):
            metrics = (
                self._core.while_saving(metrics) if step == self._step_without_metrics else None
            )
        if not self._alone and distributed.rank_and_size()[0] != 0:
            return
        if metrics:
            stored = self.metrics(step) or {}
            given = leaf_values.from_json(json_object(metrics, "metrics"), "the metrics")
            if stored | given != stored:
                self.add_metrics(step, given)
        if metadata is not None:
            saved = _core.Checkpoint.open(self._find(step)).metadata
            if saved != json_object(metadata, "metadata"):
                _log.warning("step %d was saved already, and keeps the metadata that it had", step)

    def _check_has_same_processes(self, group: _core.Group) -> None:
        if not self._alone and group.size != distributed.rank_and_size()[1]:
            raise ArgumentError(
                "jax.distributed was started or stopped after this manager was opened. Open it "
                "after jax.distributed.initialize, and close it before the shutdown."
            )

    def _warn_if_unranked(self, metrics: dict[str, Any] | None) -> None:
        if self._ranked_by and metrics and self._ranked_by not in metrics:
            _log.warning(
                "best_metric is %r, but the metrics are %s. A step ranks worst until `add_metrics` "
                "gives it that.",
                self._ranked_by,
                list(metrics),
            )
            self._ranked_by = None

    def _start(
        self,
        items: Mapping[str, Any],
        metrics: Any,
        metadata: Any,
        failure: BaseException | None,
        destination: _core.Location,
        group: _core.Group,
    ) -> _core.Save:
        def describe(capture: Capture) -> SaveRequest:
            if failure is not None:
                raise failure
            self._check_has_same_processes(group)
            add_items(capture, items)
            return SaveRequest(
                destination,
                self._save_options,
                json_object(metadata, "metadata"),
                json_object(metrics, "metrics"),
                has_items=True,
                base=self._core.base(),
                mirror=self._core.mirror(),
            )

        return start_save(group, describe)


def _time(name: str, value: Duration | None, *, takes_numbers: bool = True) -> float | None:
    return None if value is None else seconds(name, value, takes_numbers=takes_numbers)
