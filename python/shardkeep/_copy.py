"""`copy` and `diff`, and what they return. The core does the work, as for the commands."""

import dataclasses
import json
from typing import Any

from shardkeep import _core
from shardkeep._arguments import leaf_selection
from shardkeep._arguments.checks import Steps, step_choices
from shardkeep._arguments.leaf_selection import Select
from shardkeep._errors import ArgumentError
from shardkeep._progress import progress_bar
from shardkeep._storage.locations import PathArg, StorageOptions, locate_each


@dataclasses.dataclass(frozen=True)
class CopyReport:
    """What `copy` did. It prints as the command does. For one checkpoint, the lists are empty.

    Attributes:
        source: What was copied.
        path: The copy.
        copied: The steps that were copied and checked.
        present: Those that the copy had already.
        deleted: Those that the source deleted before their turn.
        bytes: How many were sent.
        shared_bytes: How many an incremental step shares with the step before it instead.
    """

    source: str
    path: str
    copied: list[int]
    present: list[int]
    deleted: list[int]
    bytes: int
    shared_bytes: int
    _text: str = dataclasses.field(compare=False)

    def __repr__(self) -> str:
        return self._text


@dataclasses.dataclass(frozen=True)
class Difference:
    """One leaf that differs.

    Attributes:
        name: Its keys joined by dots.
        path: Its keys, as strings.
        change: "value", "type" (its kind, dtype or shape), "only_in_a", "only_in_b" or "lost".
        differing: For arrays of one shape, how many elements differ.
        largest: For those, max |a - b|.
        relative: For those, ||a - b|| / ||a||.
    """

    name: str
    path: tuple[str, ...]
    change: str
    differing: int | None = None
    largest: float | None = None
    relative: float | None = None


@dataclasses.dataclass(frozen=True)
class DiffReport:
    """What `diff` found. It prints as the command does, and is true if anything differs.

    Attributes:
        a: The checkpoint that was compared; with `step="all"`, the run.
        b: The other.
        equal: Whether nothing differs.
        equal_leaves: How many leaves are equal.
        differences: The others.
        steps: With `step="all"`, the report of each step that both runs have.
        steps_only_in_a: Of two runs. They count as a difference only with `step="all"`.
        steps_only_in_b: Likewise.
    """

    a: str
    b: str
    equal: bool
    equal_leaves: int
    differences: list[Difference]
    steps: "dict[int, DiffReport]"
    steps_only_in_a: list[int]
    steps_only_in_b: list[int]
    _text: str = dataclasses.field(compare=False)

    def __bool__(self) -> bool:
        return not self.equal

    def __repr__(self) -> str:
        return self._text


def copy(
    source: PathArg,
    destination: PathArg,
    steps: Steps = "all",
    *,
    storage_options: StorageOptions = None,
) -> CopyReport:
    """Copies steps of a run, or one checkpoint, file by file between disks and buckets.

    Each step is read back and checked, and appears whole or not at all. The run's metadata, ranking
    and added metrics come along, and incremental steps go on sharing their files. Calling it again
    goes on where it stopped. It needs no JAX, and runs in this process alone.

    Args:
        source: A run, a step or another checkpoint, of any writer.
        destination: The folder of the copy. A run may have other steps there.
        steps: "all", or a number, "best" or "latest", or a list of those.
        storage_options: As for `save`, for those of the paths that are in a bucket.

    Raises:
        ExistsError: The destination has another checkpoint under a step's name.
        CorruptError: A step of the source is damaged. Either way, the others have been copied.

    >>> import numpy as np, shardkeep as sk, tempfile
    >>> folder = tempfile.mkdtemp()
    >>> with sk.Manager(f"{folder}/run") as run:
    ...     saved = [run.save(step, {"w": np.full(2, step)}) for step in (1, 2, 3)]
    >>> sk.copy(f"{folder}/run", f"{folder}/archive", steps=[1, "latest"]).copied
    [1, 3]
    """
    locations = _locate_both(source, destination, storage_options, written=(1,))
    with progress_bar("copying") as meter:
        fields, text = _core.copy(*locations, step_choices(steps), meter)
    return CopyReport(**json.loads(fields), _text=text.rstrip())


def diff(
    a: PathArg,
    b: PathArg,
    *,
    step: Steps | None = None,
    select: Select = None,
    storage_options: StorageOptions = None,
) -> DiffReport:
    """Compares the structure and the values of two checkpoints, or of two runs, in bounded memory.

    NaN equals NaN. Kinds of container, shardings and metadata are not compared.

    Args:
        a: Anything that `load` opens. A run means its newest step.
        b: Likewise.
        step: As for `load`, for whichever is a run; or one for each of two runs. "all" compares
            each step of two runs with the one of the same number.
        select: As for `load`. A rule must match on one side at least.
        storage_options: As for `save`, for those of the paths that are in a bucket.

    >>> import numpy as np, shardkeep as sk, tempfile
    >>> a, b = tempfile.mkdtemp(), tempfile.mkdtemp()
    >>> sk.save(a, {"w": np.zeros(2), "step": 1})
    >>> sk.save(b, {"w": np.ones(2), "step": 1})
    >>> [(each.name, each.largest) for each in sk.diff(a, b).differences]
    [('w', 1.0)]
    """
    locations = _locate_both(a, b, storage_options, written=())
    selection = leaf_selection.selection(select, None)
    with progress_bar("comparing") as meter:
        fields, text = _core.diff(*locations, selection, step_choices(step), meter)
    return _diff_report(json.loads(fields), text.rstrip())


def _locate_both(
    a: PathArg, b: PathArg, storage_options: StorageOptions, written: tuple[int, ...]
) -> tuple[_core.Location, _core.Location]:
    first, (second,) = locate_each(a, [b], storage_options, written=written)
    if second is None:
        raise ArgumentError("the second path must not be None")
    return first, second


def _diff_report(fields: dict[str, Any], text: str) -> DiffReport:
    def of_step(step: dict[str, Any]) -> DiffReport:
        return _diff_report(step, f"<step {step['step']}: {len(step['differences'])} differ>")

    def difference(leaf: dict[str, Any]) -> Difference:
        sizes = (float(leaf[name]) for name in ("largest", "relative") if name in leaf)
        named = (leaf["name"], tuple(leaf["path"]), leaf["change"])
        return Difference(*named, leaf.get("differing"), *sizes)

    return DiffReport(
        a=fields["a"],
        b=fields["b"],
        equal=fields["equal"],
        equal_leaves=fields["equal_leaves"],
        differences=[difference(leaf) for leaf in fields["differences"]],
        steps={step["step"]: of_step(step) for step in fields.get("steps", ())},
        steps_only_in_a=fields.get("steps_only_in_a", []),
        steps_only_in_b=fields.get("steps_only_in_b", []),
        _text=text,
    )
