"""The names of steps, and looking at a run without a manager."""

import contextlib
import copy
import dataclasses
import datetime as dt
import os
import re
import shutil
import time
from collections.abc import Callable, Iterator
from typing import Any

import jax

from shardkeep._backend import (
    ArgumentError,
    Location,
    NotFoundError,
    cached_property,
    from_json,
    on_host,
    read_items,
    read_only_run,
    step_urls,
    url_of,
)
from shardkeep.orbax._errors import Lacking, refuse_given, unsupported
from shardkeep.orbax._job import Job, as_path, below

TMP_DIR_SUFFIX = ".orbax-checkpoint-tmp"


@dataclasses.dataclass(frozen=True)
class NameFormat:
    """Steps are called `<step_prefix>_<step>`, padded with zeros to a fixed length."""

    step_prefix: str | None = None
    step_format_fixed_length: int | None = None
    single_host_load_and_broadcast: bool = False

    def build_name(self, step: int) -> str:
        """The name of a step's folder."""
        number = f"{step:0{self.step_format_fixed_length or 1}d}"
        return f"{self.step_prefix}_{number}" if self.step_prefix else number

    find_step, find_all = Lacking(), Lacking()


def standard_name_format(
    *,
    step_prefix: str | None = None,
    step_format_fixed_length: int | None = None,
    single_host_load_and_broadcast: bool = False,
) -> NameFormat:
    """The only kind of names that there is."""
    return NameFormat(step_prefix, step_format_fixed_length, single_host_load_and_broadcast)


def names_of(given: Any, prefix: str | None, length: int | None) -> NameFormat:
    """The format that a `step_name_format`, or else the two older options, come to."""
    if given is None:
        return NameFormat(prefix, length)
    if type(given).__name__ not in ("NameFormat", "_StandardNameFormat"):
        unsupported("a `step_name_format` of its own kind", "Use step.standard_name_format.")
    return NameFormat(given.step_prefix, given.step_format_fixed_length)


class StoredStep:
    """A committed step, whose time and metrics are read when a policy first asks for them."""

    def __init__(self, step: int, location: Location) -> None:
        self.step = step
        self._location = location

    @cached_property
    def _facts(self) -> tuple[int, str]:
        try:
            return read_items(self._location, lambda items: (items.committed_ns, items.metrics))
        except NotFoundError:  # Somebody has deleted it.
            return 0, ""

    @cached_property
    def time(self) -> dt.datetime:
        """When it was committed."""
        seconds, location = self._facts[0] / 1e9, self._location
        if not seconds:
            with contextlib.suppress(OSError):
                seconds = os.path.getmtime(location.url)  # noqa: PTH204
        return dt.datetime.fromtimestamp(seconds, dt.UTC)

    @cached_property
    def metrics(self) -> Any:
        """None if it has none."""
        return from_json(self._facts[1], f"the metrics of step {self.step}")


@dataclasses.dataclass
class NewStep:
    """A step that this process has saved, or may be about to."""

    step: int
    metrics: Any = None
    time: dt.datetime = dataclasses.field(default_factory=lambda: dt.datetime.now(dt.UTC))


def captured(metrics: Any) -> Any:
    """The metrics as they are now: the program may change them, or donate their arrays."""
    if isinstance(metrics, jax.Array):
        return on_host(metrics).copy() if metrics.is_fully_replicated else metrics
    copied = copy.copy(metrics)
    if isinstance(copied, dict):
        for key in copied:
            copied[key] = captured(copied[key])
    elif isinstance(copied, list):
        copied[:] = map(captured, copied)
    return copied


def checkpoint_steps(
    checkpoint_dir: Any, single_host_load_and_broadcast: bool = False
) -> list[int]:
    """The committed steps of a run."""
    with read_only_run(checkpoint_dir) as run:
        return run.steps()


def checkpoint_steps_paths(checkpoint_dir: Any) -> list[Any]:
    """The folders of the committed steps of a run."""
    return [as_path(url) for url in step_urls(checkpoint_dir)]


def any_checkpoint_step(checkpoint_dir: Any) -> int | None:
    """One of the committed steps of a run."""
    return next(iter(checkpoint_steps(checkpoint_dir)), None)


def step_from_checkpoint_name(name: str) -> int:
    """The number in the name of a step's folder."""
    found = re.fullmatch(r"(?:.*_)?(\d+)", name.partition(TMP_DIR_SUFFIX)[0])
    if found is None:
        raise ArgumentError(f"{name!r} is not the name of a step")
    return int(found[1])


def get_save_directory(
    step: int,
    directory: Any,
    name: str | None = None,
    step_prefix: str | None = None,
    override_directory: Any = None,
    step_format_fixed_length: int | None = None,
    step_name_format: Any = None,
) -> Any:
    """The folder of a step, or of its item `name`."""
    names = names_of(step_name_format, step_prefix, step_format_fixed_length)
    folder = override_directory or below(os.fspath(directory), names.build_name(step))
    return as_path(below(os.fspath(folder), name or ""))


def is_checkpoint_finalized(path: Any) -> bool:
    """Whether the save of the checkpoint at `path`, which must exist, has committed."""
    url, committed_ns = read_items(path, lambda items: (items.url, items.committed_ns))
    if TMP_DIR_SUFFIX in url.rpartition("/")[2]:
        return False
    return "://" not in url or committed_ns != 0


def checkpoints_iterator(
    checkpoint_dir: Any,
    *,
    min_interval_secs: float = 0,
    seconds_to_sleep: float = 1,
    timeout: float | None = None,
    timeout_fn: Callable[[], bool] | None = None,
    step_prefix: str | None = None,
    step_format_fixed_length: int | None = None,
    step_name_format: Any = None,
    snapshot_dir: Any = None,
    set_immutable: bool | None = None,
    ignore_snapshot_errors: bool = True,
) -> Iterator[int]:
    """Yields the newest step each time that there is a new one, the same on all processes.

    It ends once none has come for `timeout` seconds, unless `timeout_fn` then returns False.
    """
    refuse_given(
        "checkpoints_iterator",
        "It copies no step: let the trainer keep enough of them.",
        snapshot_dir=snapshot_dir,
        set_immutable=set_immutable or None,
    )
    names = names_of(step_name_format, step_prefix, step_format_fixed_length)
    job, last, waiting_since = Job(), -1, time.monotonic()
    prefix = (names.step_prefix or "") if step_prefix or step_name_format else None
    with read_only_run(checkpoint_dir, prefix) as run:

        def look() -> tuple[list[int], bool]:
            left = float("inf") if timeout is None else waiting_since + timeout - time.monotonic()
            # In short rounds, so that the other processes do not give up on this one.
            patience = min(max(seconds_to_sleep, 1), job.timeout / 2)
            return run.wait_for_steps(last, min(left, patience)), left <= patience

        while True:
            steps, is_over = job.decide("waiting for a step", look)
            if steps:
                last, found_at = steps[-1], time.monotonic()
                yield last
                time.sleep(max(found_at + min_interval_secs - time.monotonic(), 0))
            elif is_over and (timeout_fn is None or timeout_fn()):
                return
            if steps or is_over:
                waiting_since = time.monotonic()


def erase_and_create_empty(directory: Any) -> Any:
    """Removes a local folder with all that it holds, and makes it again."""
    url = url_of(directory)
    if "://" in url:
        unsupported("erasing a folder in a bucket", "Use the bucket's own tools.")
    if os.path.exists(url):  # noqa: PTH110
        shutil.rmtree(url)
    path = as_path(url)
    path.mkdir(parents=True, exist_ok=True)
    return path
