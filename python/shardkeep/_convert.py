"""`convert` and `average`, and what they return. The core does the work, as for the commands."""

import dataclasses
import logging
import operator
import os
from collections.abc import Iterable, Mapping
from typing import Any, SupportsFloat

from shardkeep import _core
from shardkeep._arguments import leaf_selection
from shardkeep._arguments.checks import (
    Step,
    Steps,
    at_step,
    compression_name,
    count,
    json_object,
    step_choices,
)
from shardkeep._arguments.leaf_selection import Rename, Select
from shardkeep._errors import ArgumentError
from shardkeep._progress import progress_bar
from shardkeep._rules import Rules, rules_for_core
from shardkeep._save import Compression
from shardkeep._storage.locations import PathArg, RayCheckpoint, StorageOptions, locate_each

_log = logging.getLogger("shardkeep")


@dataclasses.dataclass(frozen=True)
class ConvertReport:
    """What `convert`, `export` or `average` wrote. It prints as the command does.

    Attributes:
        sources: The checkpoints that were read; for a run, its steps.
        path: What to load: the new folder, the safetensors file, or the index of its shards.
        files: The names of the files of a safetensors model, with any index last.
        leaves: How many were written.
        bytes: The size of their arrays in memory.
        left_out: The keys of each leaf that is not in the model, such as a string.
        other_items: The folders of a step that are in another format, and were not read.
    """

    sources: list[str]
    path: str
    files: list[str]
    leaves: int
    bytes: int
    left_out: list[tuple[str, ...]]
    other_items: list[str]
    _text: str = dataclasses.field(compare=False)

    def __repr__(self) -> str:
        return self._text


def convert(
    source: PathArg,
    out: PathArg,
    *,
    step: Step | None = None,
    select: Select = None,
    rename: Rename = None,
    rules: Rules = None,
    dtype: Any = None,
    compression: Compression = None,
    metadata: dict[str, Any] | None = None,
    max_shard_size: int | str | None = None,
    overwrite: bool = False,
    dry_run: bool = False,
    storage_options: StorageOptions = None,
) -> ConvertReport:
    """Writes a checkpoint, or a part of it, as a new checkpoint or as safetensors.

    It streams in bounded memory, needs no JAX, and runs in this process alone. `out` appears whole
    or not at all.

    Args:
        source: Anything that `load` opens.
        out: A new folder, or a name that ends in ".safetensors".
        step: As for `load`.
        select: As for `load`.
        rename: As for `load`.
        rules: As for `load`. To run them backward, use `export`.
        dtype: As for `load`.
        compression: As for `save`. Not for safetensors.
        metadata: Entries to add to the source's. A safetensors file always gets a "format".
        max_shard_size: Bytes, or a text such as "5GB" or "500MiB". Writes safetensors as shards and
            an index, with no file larger unless one tensor is.
        overwrite: Replace the checkpoint or model at `out`.
        dry_run: Make the checks and print the plan, but read no array and write nothing.
        storage_options: As for `save`, for those of the paths that are in a bucket.

    Raises:
        ExistsError: `out` is in use.
        MismatchError: A rule matches nothing, or two leaves would get one name.
        CorruptError: A selected value is damaged or gone.

    >>> import numpy as np, shardkeep as sk, tempfile
    >>> folder = tempfile.mkdtemp()
    >>> sk.save(f"{folder}/ckpt", {"params": {"w": np.ones(2)}, "step": 3})
    >>> report = sk.convert(f"{folder}/ckpt", f"{folder}/w.safetensors", select="params")
    >>> sk.load(report.path)
    {'params.w': array([1., 1.])}
    """
    options = output_options(select, rename, dtype, compression, max_shard_size, overwrite)
    add_rules(options, rules, metadata, dry_run, storage_options)
    destination, (origin,) = _locate(out, [source], storage_options)
    with progress_bar("converting") as meter:
        return report_of(_core.convert(at_step(origin, step), destination, options, meter))


def average(
    sources: PathArg | Iterable[PathArg],
    out: PathArg,
    *,
    last: int | None = None,
    steps: Steps | None = None,
    weights: Iterable[SupportsFloat] | None = None,
    select: Select = None,
    rename: Rename = None,
    dtype: Any = None,
    compression: Compression = None,
    max_shard_size: int | str | None = None,
    overwrite: bool = False,
    storage_options: StorageOptions = None,
) -> ConvertReport:
    """Writes the mean of several checkpoints, as `convert` writes one.

    Floating and complex leaves are summed in float64 or wider. All others come from the newest: the
    highest step if they are steps of one run, and otherwise the last to be saved.

    Args:
        sources: Two or more checkpoints or safetensors models; with `last` or `steps`, one run.
        out: As for `convert`.
        last: How many of the run's newest steps to take.
        steps: In place of `last`, which of its steps to take, as for `copy`.
        weights: One for each source, or oldest step first. They are divided by their sum.
        select: As for `load`.
        rename: As for `load`.
        dtype: As for `load`.
        compression: As for `convert`.
        max_shard_size: As for `convert`.
        overwrite: As for `convert`.
        storage_options: As for `convert`.

    Raises:
        MismatchError: One source lacks a leaf, or has it in another shape or type.

    >>> import numpy as np, shardkeep as sk, tempfile
    >>> a, b, mean = (tempfile.mkdtemp() for _ in range(3))
    >>> sk.save(a, {"w": np.zeros(2), "step": 1})
    >>> sk.save(b, {"w": np.ones(2), "step": 2})
    >>> sk.load(sk.average([a, b], mean, weights=[1, 3]).path)
    {'w': array([0.75, 0.75]), 'step': 2}
    """
    options = output_options(select, rename, dtype, compression, max_shard_size, overwrite)
    if isinstance(sources, str | bytes | os.PathLike | RayCheckpoint):
        sources = [sources]
    if isinstance(sources, Mapping) or (
        isinstance(sources, set | frozenset) and weights is not None
    ):
        raise ArgumentError(
            f"sources must be a list, not a {type(sources).__name__}. Any weights go in `weights`, "
            "in the same order."
        )
    last = count("last", last)
    if last is not None and last < 1:
        raise ArgumentError(f"last must be at least 1, not {last}")
    destination, origins = _locate(out, list(sources), storage_options)
    chosen = (last, _weights(weights), step_choices(steps))
    with progress_bar("averaging") as meter:
        return report_of(_core.average(origins, destination, options, *chosen, meter))


def _locate(
    out: PathArg, sources: list[PathArg], storage_options: StorageOptions
) -> tuple[_core.Location, list[_core.Location]]:
    if any(source is None for source in sources):
        raise ArgumentError("a source must be a path, not None")
    destination, origins = locate_each(out, sources, storage_options)
    return destination, [origin for origin in origins if origin is not None]


def _weights(weights: Iterable[SupportsFloat] | None) -> list[float]:
    if weights is None:
        return []
    try:
        is_list = not isinstance(weights, str | bytes | Mapping | set | frozenset)
        numbers = list(map(float, weights)) if is_list else []
    except (TypeError, ValueError):
        numbers = []
    if not numbers:
        raise ArgumentError(f"weights must list a number for each checkpoint, not {weights!r}")
    return numbers


def output_options(
    select: Select,
    rename: Rename,
    dtype: Any,
    compression: Compression,
    max_shard_size: int | str | None,
    overwrite: bool,
) -> _core.ConvertOptions:
    """Those that `convert`, `average` and `export` share."""
    return _core.ConvertOptions(
        leaf_selection.selection(select, rename),
        leaf_selection.floating_dtype(dtype),
        compression_name(compression),
        None if max_shard_size is None else str(max_shard_size),
        operator.truth(overwrite),
    )


def add_rules(
    options: _core.ConvertOptions,
    rules: Rules,
    metadata: dict[str, Any] | None,
    dry_run: bool,
    storage_options: StorageOptions,
) -> None:
    """Adds those that an average does not have."""
    options.rules = rules_for_core(rules, storage_options)
    options.metadata = json_object(metadata, "metadata")
    options.dry_run = operator.truth(dry_run)


def report_of(written: _core.ConvertReport) -> ConvertReport:
    """It also logs what was left out, and prints the plan of a dry run."""
    if written.plan:
        print(written.plan, end="")
    for omission in written.omissions:
        _log.warning("%s: %s", _core.printable(written.url), omission)
    return ConvertReport(
        sources=written.sources,
        path=written.url,
        files=written.files,
        leaves=written.leaves,
        bytes=written.bytes,
        left_out=[tuple(key.text for key in path) for path in written.left_out],
        other_items=written.other_items,
        _text=written.text.rstrip(),
    )
