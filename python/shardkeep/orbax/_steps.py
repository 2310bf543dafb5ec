"""The names of steps, and looking at a run without a manager."""

import contextlib
import copy
import dataclasses
import datetime as dt
import os
import re
import shutil
from collections.abc import Iterator, Sequence
from typing import Any, Generic, TypeVar

import jax

from shardkeep._backend import (
    ArgumentError,
    Location,
    NotFoundError,
    cached_property,
    from_json,
    locate,
    on_host,
    printable,
    read_items,
    read_only_run,
    step_urls,
    url_of,
)
from shardkeep.orbax._errors import InvalidLayoutError, unsupported
from shardkeep.orbax._job import as_path, below
from shardkeep.orbax._paths import TMP_DIR_SUFFIX, is_path_finalized

_M = TypeVar("_M")


@dataclasses.dataclass(frozen=True)
class Metadata:
    """A step's folder. Its times are read when they are asked for."""

    step: int
    path: Any

    @property
    def init_timestamp_nsecs(self) -> int | None:
        """When its save began."""
        return read_items(self.path, lambda items: items.started_ns) or None

    @property
    def commit_timestamp_nsecs(self) -> int | None:
        """When it was committed."""
        return read_items(self.path, lambda items: items.committed_ns) or None

    @property
    def commit_timestamp(self) -> dt.datetime:
        """The same, or else the time of its folder."""
        return StoredStep(self.step, locate(self.path)).time


@dataclasses.dataclass(frozen=True)
class NameFormat(Generic[_M]):
    """Steps are called `<step_prefix>_<step>`, padded with zeros to a fixed length."""

    step_prefix: str | None = None
    step_format_fixed_length: int | None = None
    single_host_load_and_broadcast: bool = False
    temporary_path_cls: Any = None
    atomicity_options: Any = None

    def build_name(self, step: int) -> str:
        """The name of a step's folder."""
        number = f"{step:0{self.step_format_fixed_length or 1}d}"
        return f"{self.step_prefix}_{number}" if self.step_prefix else number

    def find_all(self, base_path: Any) -> Iterator[Metadata]:
        """The committed steps of a run that have such names."""
        with read_only_run(base_path, self.step_prefix or "") as run:
            steps = run.steps()
        return filter(None, (self._found(base_path, step) for step in steps))

    def find_step(self, base_path: Any, step: int) -> Metadata:
        """Raises a ValueError if the run has no such step."""
        if found := self._found(base_path, step):
            return found
        raise InvalidLayoutError(f"{printable(url_of(base_path))} has no step {step}")

    def _found(self, base_path: Any, step: int) -> Metadata | None:
        path = build_step_path(base_path, self, step)
        is_there = is_path_finalized(
            path,
            temporary_path_cls=self.temporary_path_cls,
            atomicity_options=self.atomicity_options,
        )
        return Metadata(step, path) if is_there else None


@dataclasses.dataclass(frozen=True)
class _CompositeNameFormat(NameFormat[Metadata]):
    """Its own fields are those of the format that it writes."""

    read_name_formats: tuple[NameFormat[Any], ...] = ()

    def find_all(self, base_path: Any) -> Iterator[Metadata]:
        found = (step for each in self.read_name_formats for step in each.find_all(base_path))
        return iter(dict.fromkeys(found))

    def _found(self, base_path: Any, step: int) -> Metadata | None:
        found = (each._found(base_path, step) for each in self.read_name_formats)
        return next(filter(None, found), None)


def standard_name_format(
    *,
    step_prefix: str | None = None,
    step_format_fixed_length: int | None = None,
    single_host_load_and_broadcast: bool = False,
    temporary_path_cls: Any = None,
    atomicity_options: Any = None,
) -> NameFormat[Metadata]:
    """The usual kind of names."""
    return NameFormat(
        step_prefix,
        step_format_fixed_length,
        single_host_load_and_broadcast,
        temporary_path_cls,
        atomicity_options,
    )


def composite_name_format(
    write_name_format: Any, read_name_formats: Sequence[Any]
) -> NameFormat[Metadata]:
    """Finds steps of several standard formats. For a manager, all must have the same prefix."""
    if write_name_format not in read_name_formats:
        raise ArgumentError("`write_name_format` must be one of `read_name_formats`")
    formats = tuple(names_of(each, None, None) for each in read_name_formats)
    return _CompositeNameFormat(
        **vars(names_of(write_name_format, None, None)), read_name_formats=formats
    )


def names_of(given: Any, prefix: str | None, length: int | None) -> NameFormat[Metadata]:
    """The format that a `step_name_format`, or else the two older options, come to."""
    if given is None:
        return NameFormat(prefix, length)
    if isinstance(given, _CompositeNameFormat):
        if any(each.step_prefix != given.step_prefix for each in given.read_name_formats):
            unsupported("steps with several prefixes in one run", "Rename their folders.")
    elif type(given).__name__ not in ("NameFormat", "_StandardNameFormat"):
        unsupported("a `step_name_format` of its own kind", "Use step.standard_name_format.")
    given = getattr(given, "_delegate", given)  # That of the real Orbax's v1 API wraps another.
    fields = (field.name for field in dataclasses.fields(NameFormat))
    return NameFormat(**{name: getattr(given, name) for name in fields if hasattr(given, name)})


def build_step_path(base_path: Any, name_format: Any, step: int) -> Any:
    """The folder of a step, whether or not it is there."""
    return as_path(below(os.fspath(base_path), name_format.build_name(step)))


def latest_step_metadata(root_path: Any, name_format: Any) -> Any:
    """The run's newest step, or None."""
    return max(name_format.find_all(root_path), key=lambda each: each.step, default=None)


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
