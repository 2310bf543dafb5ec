"""An evaluator's side of a run: waiting for new steps, and holding snapshots of them."""

import contextlib
import logging
import re
import time
from collections.abc import Callable, Iterator
from typing import Any

from shardkeep._backend import (
    ArgumentError,
    NotFoundError,
    folders,
    printable,
    read_only_run,
    step_url,
    url_of,
)
from shardkeep.orbax._errors import refuse_given
from shardkeep.orbax._job import Job, below
from shardkeep.orbax._multihost import process_index
from shardkeep.orbax._steps import names_of

_log = logging.getLogger("shardkeep")

# The snapshots that this process is using, by the folders of their steps.
_held: dict[str, str] = {}


def held_snapshot(step: str) -> str | None:
    """Where this process has a snapshot of the step at that URL, if it has one."""
    return _held.get(step)


@contextlib.contextmanager
def wait_for_new_checkpoint(
    checkpoint_dir: Any,
    *,
    until_step: int | None = None,
    seconds_to_sleep: float = 1,
    timeout: float | None = None,
    timeout_fn: Callable[[], bool] | None = None,
    step_prefix: str | None = None,
    step_format_fixed_length: int | None = None,
    step_name_format: Any = None,
    snapshot_dir: Any = None,
    set_immutable: bool | None = None,
    ignore_snapshot_errors: bool | None = True,
) -> Iterator[int]:
    """Gives the newest step once that is at least `until_step`, the same on all processes.

    It gives -1 after `timeout` seconds, or with `timeout_fn` once that then returns True. Process 0
    asks it every `seconds_to_sleep`. Inside the block, `snapshot_dir` has a copy of the step, which
    a manager of this process restores if the trainer deletes the step itself.
    """
    refuse_given("a snapshot", "Leave it out.", set_immutable=set_immutable or None)
    names = names_of(step_name_format, step_prefix, step_format_fixed_length)
    prefix = (names.step_prefix or "") if step_prefix or step_name_format else None
    snapshots = None if snapshot_dir is None else _checked(snapshot_dir, checkpoint_dir)
    job, after = Job(), -1 if until_step is None else until_step - 1
    end = time.monotonic() + (float("inf") if timeout is None else timeout)
    was_asked = False

    def look() -> list[Any] | None:
        """The step, its folder and its snapshot, or None to go on."""
        nonlocal was_asked
        left = seconds_to_sleep if was_asked else max(end - time.monotonic(), 0)
        # In short rounds, so that the other processes do not give up on this one.
        patience = min(left, max(seconds_to_sleep, 1), job.timeout / 2)
        if steps := run.wait_for_steps(after, patience):
            folder = step_url(run, steps[-1])
            copy = snapshots and _snapshot(folder, snapshots, bool(ignore_snapshot_errors))
            return [steps[-1], folder, copy] if copy or not snapshots else None
        was_asked = time.monotonic() >= end
        return [-1, "", None] if was_asked and (timeout_fn is None or timeout_fn()) else None

    with read_only_run(checkpoint_dir, prefix) as run:
        while (found := job.decide("waiting for a step", look)) is None:
            pass
    step, folder, copy = found
    if not copy:
        yield step
        return
    _held[folder] = copy
    try:
        yield step
        job.meet("releasing a snapshot")
    finally:
        _held.pop(folder, None)
        if snapshots and process_index() == 0:
            folders.delete(copy)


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
    ignore_snapshot_errors: bool | None = True,
) -> Iterator[int]:
    """Yields the newest step each time that there is a new one. See `wait_for_new_checkpoint`."""
    if snapshot_dir is not None and process_index() == 0:
        names = names_of(step_name_format, step_prefix, step_format_fixed_length)
        _remove_leftovers(_checked(snapshot_dir, checkpoint_dir), names.step_prefix)
    last = -1
    while True:
        with wait_for_new_checkpoint(
            checkpoint_dir,
            until_step=last + 1,
            seconds_to_sleep=seconds_to_sleep,
            timeout=timeout,
            timeout_fn=timeout_fn,
            step_prefix=step_prefix,
            step_format_fixed_length=step_format_fixed_length,
            step_name_format=step_name_format,
            snapshot_dir=snapshot_dir,
            set_immutable=set_immutable,
            ignore_snapshot_errors=ignore_snapshot_errors,
        ) as last:
            if last == -1:
                return
            found_at = time.monotonic()
            yield last
        time.sleep(max(found_at + min_interval_secs - time.monotonic(), 0))


def _checked(snapshot_dir: Any, checkpoint_dir: Any) -> str:
    url = url_of(snapshot_dir)
    if f"{url_of(checkpoint_dir)}/".startswith(f"{url}/"):
        raise ArgumentError(
            f"snapshot_dir is {printable(url)}, which holds the run itself. Snapshots are deleted "
            "after use, so give them a folder of their own."
        )
    return url


def _remove_leftovers(snapshots: str, prefix: str | None) -> None:
    """Those of an earlier evaluator. A folder of the user's may end in a number too."""
    for name, is_folder in (folders.names_in(snapshots) or {}).items():
        if is_folder and (found := re.fullmatch(r"(?:(.*)_)?\d+", name)):
            url = below(snapshots, name)
            inside = folders.names_in(url) or ()
            if found[1] == (prefix or None) or not folders.CHECKPOINT_MARKS.isdisjoint(inside):
                folders.delete(url)


def _snapshot(step: str, snapshots: str, ignore_errors: bool) -> str | None:
    """None if the step has been deleted meanwhile."""
    copy = below(snapshots, step.rpartition("/")[2])
    try:
        folders.snapshot(step, copy)
    except NotFoundError as error:
        if not ignore_errors:
            raise
        _log.warning("%s is passed over, as it has been deleted: %s", printable(step), error)
        return None
    return copy
