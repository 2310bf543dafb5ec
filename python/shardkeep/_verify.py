"""`verify` and `repair`, and what they return. The core does the work, as for the commands."""

import dataclasses
from collections.abc import Sequence

from shardkeep import _core
from shardkeep._arguments.checks import Step, at_step
from shardkeep._progress import progress_bar
from shardkeep._storage.locations import PathArg, StorageOptions, locate_each, locate_source


@dataclasses.dataclass(frozen=True)
class Problem:
    """One fault of a checkpoint. It prints as its message.

    Attributes:
        kind: A stable name for programs, such as "missing_file".
        message: What is wrong and its likely cause, in plain words.
        loses_data: False if every value survives it.
    """

    kind: str
    message: str
    loses_data: bool

    def __str__(self) -> str:
        return self.message

    def __repr__(self) -> str:
        return f"<Problem: {self.message}>"


@dataclasses.dataclass(frozen=True)
class VerifyReport:
    """What `verify` found. It prints as `shardkeep verify` does, with the next step.

    For a run, the attributes before `steps` describe its newest committed step.

    Attributes:
        path: The checkpoint itself.
        state: "healthy", "recoverable" (it has faults, but every value survives) or "damaged".
        problems: Its faults.
        lost: The keys of each leaf that cannot be read, as strings.
        non_finite: With `nan=True`, how many values are NaN or infinite, by the keys of each leaf
            that has any.
        other_items: The folders of a step that are in another format, and were not read.
        checksums: Whether "all", "some" or "none" of the arrays have them. Without them, a value
            that changed on disk can go unnoticed.
        steps: For a run, the report of each committed step by its number.
        newest_intact: For a run, the newest step that is not damaged and has no `non_finite`.
    """

    path: str
    state: str
    problems: list[Problem]
    lost: list[tuple[str, ...]]
    non_finite: dict[tuple[str, ...], int]
    other_items: list[str]
    checksums: str
    steps: "dict[int, VerifyReport]"
    newest_intact: int | None
    _text: str = dataclasses.field(compare=False)

    def __repr__(self) -> str:
        return self._text


@dataclasses.dataclass(frozen=True)
class RepairReport:
    """What `repair` did, or would do. It prints as `shardkeep repair` does.

    Attributes:
        path: The checkpoint that was to be repaired.
        state: What `verify` said of it beforehand.
        problems: The faults that it had.
        actions: What was or would be written, in plain words.
        changed: Whether anything was written.
        filled: The keys of each leaf that was taken from `fill_from`.
        lost: The keys of each leaf that is still lost.
        other_items: The folders of a step that are in another format, which `out` does not get.
        obstacle: Why it cannot be mended in place, if that is so.
    """

    path: str
    state: str
    problems: list[Problem]
    actions: list[str]
    changed: bool
    filled: list[tuple[str, ...]]
    lost: list[tuple[str, ...]]
    other_items: list[str]
    obstacle: str | None
    _text: str = dataclasses.field(compare=False)

    def __repr__(self) -> str:
        return self._text


def verify(
    path: PathArg,
    *,
    step: Step | None = None,
    quick: bool = False,
    nan: bool = False,
    storage_options: StorageOptions = None,
) -> VerifyReport:
    """Reads every chunk of a checkpoint, or of each step of a run, and says what is wrong.

    Args:
        path: A run, a step, an item or a single file.
        step: As for `load`: only that step of a run.
        quick: Check only the structure and the sizes of files.
        nan: Also count the values that are not finite.
        storage_options: As for `save`.

    Raises:
        NotFoundError: There is no checkpoint at `path`. Damage is reported, and never raised.

    >>> import numpy as np, shardkeep as sk, tempfile
    >>> path = tempfile.mkdtemp()
    >>> sk.save(path, {"w": np.array([1.0, np.nan])})
    >>> report = sk.verify(path, nan=True)
    >>> report.state, report.lost, report.non_finite
    ('healthy', [], {('w',): 1})
    """
    location = at_step(locate_source(path, storage_options), step)
    with progress_bar("verifying") as meter:
        return _verify_report(_core.verify(location, quick, nan, meter))


def repair(
    path: PathArg,
    out: PathArg | None = None,
    *,
    step: Step | None = None,
    in_place: bool = False,
    dry_run: bool = False,
    fill_from: PathArg | None = None,
    storage_options: StorageOptions = None,
) -> RepairReport:
    """Mends a checkpoint, or saves what is left. See `lost` and `other_items` in the result.

    With neither `out` nor `in_place`, it changes nothing and returns the plan.

    Args:
        path: A step, an item or a single file. A run means its newest step.
        out: A new folder for a copy of every whole leaf, with checksums.
        step: As for `load`.
        in_place: Add or replace only index and metadata files, and keep the originals. It copies no
            array data, and is safe to interrupt.
        dry_run: Only return the plan.
        fill_from: With `out`, another checkpoint from which to take the lost leaves.
        storage_options: As for `save`, for those of the paths that are in a bucket.

    Raises:
        CorruptError: Not even the tree can be worked out.
        ExistsError: `out` is in use.

    >>> import os, numpy as np, shardkeep as sk, tempfile
    >>> path = tempfile.mkdtemp()
    >>> sk.save(path, {"w": np.ones(3)})
    >>> os.remove(f"{path}/manifest.ocdbt")
    >>> sk.repair(path, in_place=True).state, sk.verify(path).state
    ('recoverable', 'healthy')
    """
    written = (0, 1) if in_place else (1,)
    source, (copy, donor) = locate_each(path, [out, fill_from], storage_options, written=written)
    with progress_bar("repairing") as meter:
        report = _core.repair(at_step(source, step), copy, in_place, dry_run, donor, meter)
    return RepairReport(
        path=report.found.url,
        state=report.found.state,
        problems=_problems(report.found),
        actions=report.actions,
        changed=report.changed,
        filled=list(map(_keys, report.filled)),
        lost=list(map(_keys, report.lost)),
        other_items=report.found.other_items,
        obstacle=report.obstacle or None,
        _text=report.text.rstrip(),
    )


def _keys(path: Sequence[_core.Key]) -> tuple[str, ...]:
    return tuple(key.text for key in path)


def _problems(verdict: _core.Verdict) -> list[Problem]:
    return [Problem(each.kind, each.message, each.loses_data) for each in verdict.problems]


def _verify_report(found: _core.Verification) -> VerifyReport:
    return VerifyReport(
        path=found.url,
        state=found.state,
        problems=_problems(found),
        lost=list(map(_keys, found.lost)),
        non_finite={_keys(path): nan + infinite for path, nan, infinite in found.non_finite},
        other_items=found.other_items,
        checksums=found.checksums,
        steps={number: _verify_report(step) for number, step in found.steps},
        newest_intact=found.newest_intact,
        _text=found.text.rstrip(),
    )
