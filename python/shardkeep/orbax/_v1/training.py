"""`training.Checkpointer` of Orbax's v1 API."""

import dataclasses
import datetime as dt
from collections.abc import Callable
from typing import Any, NoReturn, Self, TypeVar

from shardkeep._backend import Location, step_number, to_json
from shardkeep.orbax._errors import StepAlreadyExistsError, StepNotFoundError, unsupported
from shardkeep.orbax._job import as_path, below
from shardkeep.orbax._options import CheckpointManagerOptions
from shardkeep.orbax._preservation import AnyPreservationPolicy, EveryNSteps, LatestN, PreserveAll
from shardkeep.orbax._run import Run
from shardkeep.orbax._saving import StartedSave
from shardkeep.orbax._schedule import ContinuousCheckpointingPolicy
from shardkeep.orbax._steps import StoredStep, step_from_checkpoint_name
from shardkeep.orbax._v1 import loading, results, saving
from shardkeep.orbax._v1.context import Context, checked, get_context, job_in, waits_in
from shardkeep.orbax._v1.handlers import STATE
from shardkeep.orbax._v1.results import AsyncResponse, also_spelt

_T = TypeVar("_T")


@dataclasses.dataclass(init=False)
class CheckpointMetadata(results.CheckpointMetadata[_T]):
    """A step."""

    step: int = 0
    metrics: Any = None

    def __init__(self, step: int, path: Any, *, metrics: Any = None, **described: Any) -> None:
        super().__init__(path, **described)
        self.step, self.metrics = step, metrics

    @property
    def time(self) -> dt.datetime | None:
        """When it was committed."""
        return self.commit_timestamp


@dataclasses.dataclass(kw_only=True)
class RootMetadata:
    """A run as a whole."""

    directory: Any
    custom_metadata: Any = None


class Checkpointer:
    """The steps of a run. By default it saves whenever no save is running, and keeps them all.

    Each call goes by the active `Context`, or else by the one that this was made with. Only the
    latter says which processes take part, and where deleted steps go.

    >>> import numpy as np, tempfile
    >>> from shardkeep.orbax import v1 as ocp
    >>> with ocp.training.Checkpointer(tempfile.mkdtemp()) as run:
    ...     run.save(0, {"w": np.ones(2)}), run.latest.step, run.load()
    (True, 0, {'w': array([1., 1.])})
    """

    def __init__(
        self,
        directory: Any,
        *,
        context: Any = None,
        save_decision_policy: Any = None,
        preservation_policy: Any = None,
        step_name_format: Any = None,
        custom_metadata: Any = None,
        cleanup_tmp_directories: bool = False,
        lightweight_initialize: bool = False,
        logger: Any = None,
    ) -> None:
        self._context = context = checked(Context(context or get_context()))
        schedule = save_decision_policy or ContinuousCheckpointingPolicy()
        options = CheckpointManagerOptions(
            save_decision_policy=schedule,
            preservation_policy=preservation_policy or _usual_preservation(schedule),
            step_name_format=step_name_format,
            cleanup_tmp_directories=cleanup_tmp_directories,
            todelete_full_path=context.deletion.gcs_deletion_options.todelete_full_path,
            async_options=waits_in(context),
            multiprocessing_options=context.multiprocessing,
            file_options=context.file,
            atomicity_options=context.atomicity,
        )
        self._run = Run(directory, options, custom_metadata, logger)

    @property
    def directory(self) -> Any:
        """The run's folder."""
        return as_path(self._run.url)

    @property
    def checkpoints(self) -> list[CheckpointMetadata[None]]:
        """The steps by ascending number, with the one that is being saved."""
        return [self._summary(each) for each in sorted(self._run.steps, key=lambda x: x.step)]

    @property
    def latest(self) -> CheckpointMetadata[None] | None:
        """The last of `checkpoints`, if there is any."""
        return self._summary(self._find(None)) if self._run.steps else None

    def should_save(self, step: Any) -> bool:
        """Whether a save of this step is due."""
        return self._run.is_due(_number(step))

    def save(
        self,
        step: int,
        state: Any,
        *,
        checkpointable_name: str = STATE,
        force: bool = False,
        overwrite: bool = False,
        metrics: Any = None,
        custom_metadata: Any = None,
    ) -> bool:
        """Saves one tree if that is due, waits, and returns whether it was."""
        options = force, overwrite, metrics, custom_metadata
        return self._start(step, {checkpointable_name: state}, False, *options) is not None

    def save_async(
        self,
        step: int,
        state: Any,
        *,
        checkpointable_name: str = STATE,
        force: bool = False,
        overwrite: bool = False,
        metrics: Any = None,
        custom_metadata: Any = None,
    ) -> AsyncResponse[bool] | None:
        """Like `save`, but returns once the tree is captured; None if no save is due."""
        options = force, overwrite, metrics, custom_metadata
        return _response(self._start(step, {checkpointable_name: state}, True, *options))

    def save_checkpointables(
        self,
        step: int,
        checkpointables: Any,
        *,
        force: bool = False,
        overwrite: bool = False,
        metrics: Any = None,
        custom_metadata: Any = None,
    ) -> bool:
        """Like `save`, for several items."""
        options = force, overwrite, metrics, custom_metadata
        return self._start(step, checkpointables, False, *options) is not None

    def save_checkpointables_async(
        self,
        step: int,
        checkpointables: Any,
        *,
        force: bool = False,
        overwrite: bool = False,
        metrics: Any = None,
        custom_metadata: Any = None,
    ) -> AsyncResponse[bool] | None:
        """Like `save_async`, for several items."""
        options = force, overwrite, metrics, custom_metadata
        return _response(self._start(step, checkpointables, True, *options))

    def load(
        self,
        step: Any = None,
        abstract_state: Any = None,
        *,
        checkpointable_name: str = loading.AUTO,
    ) -> Any:
        """Loads the tree of a step, by default the latest."""
        once = self._run.once
        return self._load(
            step, lambda x: loading.load_tree(x, abstract_state, checkpointable_name, once)
        )

    def load_checkpointables(
        self, step: Any = None, abstract_checkpointables: Any = None
    ) -> dict[str, Any]:
        """Loads the items of a step, by default the latest."""
        once = self._run.once
        return self._load(step, lambda x: loading.load_items(x, abstract_checkpointables, once))

    def load_async(self, step: Any = None, abstract_state: Any = None) -> NoReturn:
        """Not implemented, as in Orbax."""
        unsupported("`load_async` of a Checkpointer", "Use `load`.")

    def load_checkpointables_async(
        self, step: Any = None, abstract_checkpointables: Any = None
    ) -> NoReturn:
        """Not implemented, as in Orbax."""
        unsupported("`load_checkpointables_async` of a Checkpointer", "Use `load_checkpointables`.")

    def metadata(self, step: Any = None) -> CheckpointMetadata[Any]:
        """Describes the tree of a step."""
        return self._read(step, lambda folder: self._with_step(folder, loading.metadata(folder)))

    def checkpointables_metadata(self, step: Any = None) -> CheckpointMetadata[Any]:
        """Describes every item of a step."""
        return self._read(
            step, lambda folder: self._with_step(folder, loading.checkpointables_metadata(folder))
        )

    def root_metadata(self) -> RootMetadata:
        """Describes the run."""
        return RootMetadata(directory=self.directory, custom_metadata=self._run.metadata())

    def delete(
        self, step: Any, *, checkpointable_name: str | None = None, missing_ok: bool = False
    ) -> bool:
        """Deletes a step, and returns whether it was there."""
        saving.refuse_one_item(checkpointable_name)
        if missing_ok and all(each.step != _number(step) for each in self._run.steps):
            return False
        self._run.delete(self._find(step).step)
        return True

    def delete_async(
        self, step: Any, *, checkpointable_name: str | None = None, missing_ok: bool = False
    ) -> AsyncResponse[bool]:
        """`delete`, which has ended on return."""
        deleted = self.delete(step, checkpointable_name=checkpointable_name, missing_ok=missing_ok)
        return AsyncResponse(lambda: deleted)

    def cancel(self, step: Any = None) -> None:
        """Gives up the save that is under way, unless it commits first, and deletes `step`."""
        self._run.cancel()
        if step is not None:
            self.delete(step, missing_ok=True)

    def reload(self) -> None:
        """Lists the folder again, to see what others have saved or deleted."""
        self._run.reload()

    def is_saving_in_progress(self) -> bool:
        """Whether `wait` would wait."""
        return self._run.is_saving()

    def wait(self) -> None:
        """Returns once the last save is durable and old steps are gone, or raises its error."""
        self._run.wait()

    def close(self) -> None:
        """Waits for the last save."""
        self._run.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    save_pytree = also_spelt(save, pytree="state")
    save_pytree_async = also_spelt(save_async, pytree="state")
    load_pytree = also_spelt(load, abstract_pytree="abstract_state")
    pytree_metadata = also_spelt(metadata)
    load_pytree_async = also_spelt(load_async, abstract_pytree="abstract_state")

    def _start(
        self,
        step: int,
        checkpointables: Any,
        background: bool,
        force: bool,
        overwrite: bool,
        metrics: Any,
        custom_metadata: Any,
    ) -> StartedSave | None:
        number = step_number(step)
        if not overwrite and any(each.step == number for each in self._run.steps):
            raise StepAlreadyExistsError(f"the run already has step {number}. Pass overwrite=True.")
        if not force and not self._run.is_due(number, replacing=overwrite):
            return None
        with get_context(self._context) as context, saving.unhandled_leaves():
            ours, active = job_in(self._context), job_in(context)
            if (active.alone, active.private) not in ((False, False), (ours.alone, ours.private)):
                unsupported(
                    "other `multiprocessing` options for one save than for its Checkpointer",
                    "Give them to the Checkpointer's `context`.",
                )
            request = saving.request_for(
                checkpointables,
                background=background,
                overwrite=overwrite,
                custom_metadata=custom_metadata,
            )
            request.metrics = "" if metrics is None else to_json(metrics, "the metrics")
            return self._run.save(number, request, metrics)

    def _find(self, step: Any) -> Any:
        found = [each for each in self._run.steps if step is None or each.step == _number(step)]
        if not found:
            raise StepNotFoundError(
                f"{self.directory} has no step {'yet' if step is None else step}"
            )
        return max(found, key=lambda each: each.step)

    def _read(self, step: Any, read: Callable[[Location], _T]) -> _T:
        number = self._find(step).step
        with get_context(self._context):
            if step is None:
                return self._run.read_latest(number, read)
            return self._run.read_step(number, read)

    def _load(self, step: Any, load: Callable[[Location], _T]) -> _T:
        events = self._run.events.restoring()
        number, loaded = self._read(step, lambda folder: (_step_at(folder), load(folder)))
        self._run.events.restored(events, number, loaded)
        return loaded

    def _summary(self, info: Any) -> CheckpointMetadata[None]:
        return CheckpointMetadata(
            info.step,
            as_path(below(self._run.url, self._run.names.build_name(info.step))),
            commit_timestamp_nsecs=int(info.time.timestamp() * 1e9),
            metrics=info.metrics,
        )

    def _with_step(self, folder: Location, described: Any) -> CheckpointMetadata[Any]:
        number = _step_at(folder)
        known = (each for each in self._run.steps if each.step == number)
        info = next(known, None) or StoredStep(number, folder)
        return CheckpointMetadata(info.step, metrics=info.metrics, **vars(described))


def _response(running: StartedSave | None) -> AsyncResponse[bool] | None:
    """Its result is False if the save is cancelled."""
    if running is None:
        return None

    def finish() -> bool:
        running.wait()
        return not running.is_cancelled()

    return AsyncResponse(finish)


def _step_at(folder: Location) -> int:
    return step_from_checkpoint_name(folder.url.rpartition("/")[2])


def _number(step: Any) -> int:
    return step_number(step.step if isinstance(step, CheckpointMetadata) else step)


def _usual_preservation(schedule: Any) -> Any:
    """A schedule with target steps keeps those, and two others to recover from."""
    parts = getattr(schedule, "policies", [schedule])
    targets = [getattr(each, "target_interval_steps", None) for each in parts]
    kept: list[Any] = [EveryNSteps(interval) for interval in targets if interval]
    return AnyPreservationPolicy([LatestN(2), *kept]) if kept else PreserveAll()
