"""`export`. The core plans and writes the model, and asks here for parts of a tree's arrays."""

import os
from collections.abc import Iterable
from typing import Any, Literal

from shardkeep import _convert, _core
from shardkeep._arguments.checks import Step, at_step, check_choice
from shardkeep._arguments.leaf_selection import Rename, Select
from shardkeep._convert import ConvertReport
from shardkeep._errors import ArgumentError
from shardkeep._jax import distributed, private_api
from shardkeep._progress import progress_bar
from shardkeep._rules import Rules
from shardkeep._save import save
from shardkeep._storage.locations import PathArg, RayCheckpoint, StorageOptions, locate_each
from shardkeep._trees import leaf_values
from shardkeep._trees.flatten import FlatTree, is_ref
from shardkeep._trees.leaf_values import HostArray

# For saving the arrays that are spread over processes: as much as the two windows of an export.
_STAGING_BYTES = 64 << 20


def export(
    source: Any,
    out: PathArg,
    *,
    rules: Rules = None,
    template: PathArg | None = None,
    step: Step | None = None,
    select: Select = None,
    rename: Rename = None,
    dtype: Any = None,
    metadata: dict[str, Any] | None = None,
    max_shard_size: int | str | None = None,
    missing: Literal["error", "keep"] = "error",
    extra: Literal["error", "ignore"] = "error",
    overwrite: bool = False,
    dry_run: bool = False,
    alone: bool = False,
    timeout: float = _core.DEFAULT_TIMEOUT_S,
    storage_options: StorageOptions = None,
) -> ConvertReport:
    """Writes weights as a safetensors model, by running the rules that would import it backward.

    It streams in bounded memory, and the model appears whole or not at all. Under `jax.distributed`
    every process makes the same call, and no array is gathered.

    Args:
        source: A tree of arrays, or anything that `load` opens.
        out: A folder, which gets model.safetensors, or a name that ends in ".safetensors".
        rules: As for `load`. A leaf that no rule names keeps its dotted name, less NNX's `.value`.
        template: A model that gives the names, shapes and dtypes. If it and `out` are folders, its
            other files, such as the config and the tokenizer, are copied.
        step: As for `load`.
        select: As for `load`.
        rename: As for `load`.
        dtype: As for `load`.
        metadata: Entries for the header, beside its "format".
        max_shard_size: A larger model gets shards and an index. By default it is "5GB".
        missing: "keep" takes the tensors that `source` has nothing for from the template.
        extra: "ignore" leaves out the leaves that have no place in the model, with a warning.
        overwrite: Replace the model at `out`, and the files that are copied.
        dry_run: Make the checks and print the plan, but read no array and write nothing.
        alone: As for `save`.
        timeout: As for `save`.
        storage_options: As for `save`, for those of the paths that are in a bucket.

    Raises:
        MismatchError: A rule does not fit, or a leaf would be left out. Nothing has been written.
        ExistsError: `out` has a model, without `overwrite`.
        PeerError: Another process failed or is late.

    >>> import numpy as np, shardkeep as sk, tempfile
    >>> rules = [sk.Rule("kernel", "layers.{i}.weight", "layer out in -> layer in out")]
    >>> report = sk.export({"kernel": np.ones((2, 5, 3))}, tempfile.mkdtemp(), rules=rules)
    >>> {name: tensor.shape for name, tensor in sk.load(report.path).items()}
    {'layers.0.weight': (3, 5), 'layers.1.weight': (3, 5)}
    """
    group = distributed.new_group(timeout, alone=alone)
    with distributed.aborting(group):
        check_choice("missing", missing, ("error", "keep"))
        check_choice("extra", extra, ("error", "ignore"))
        options = _convert.output_options(select, rename, dtype, None, max_shard_size, overwrite)
        _convert.add_rules(options, rules, metadata, dry_run, storage_options)
        is_path = isinstance(source, str | bytes | os.PathLike | RayCheckpoint)
        if step is not None and not is_path:
            raise ArgumentError("step= chooses a step of a run, but the source is a tree")
        # Only process 0 reads these, so only its host downloads them.
        read = [source if is_path else None, template] if group.rank == 0 else [None, None]
        destination, (origin, like) = locate_each(out, read, storage_options)
        weights = (
            at_step(origin, step)
            if origin is not None
            else _Arrays(None if is_path else source, group, timeout).for_core()
        )
        choices = (missing == "keep", extra == "ignore")
        with leaf_values.transfers_allowed(), progress_bar("exporting") as meter:
            written = _core.export_model(
                weights, destination, options, like, *choices, group, meter
            )
    return _convert.report_of(written)


class _Arrays:
    """The leaves of a tree, as src/tools/convert/export_model.h wants them."""

    def __init__(self, tree: Any, group: _core.Group, timeout: float) -> None:
        self._timeout = timeout
        self._leaves: list[_core.Leaf] = []
        self._values: list[Any] = []
        self._spread: list[int] = []
        for entry in FlatTree(tree, group.rank, sort_keys=group.size > 1).entries:
            value = private_api.array_in(entry.value) if is_ref(entry.value) else entry.value
            if leaf_values.is_jax_array(value):
                from shardkeep._jax import boxes, fetching

                leaf, value, _ = fetching.Fetcher.describe(entry.path, value, group.size)
                if not boxes.has_every_shard(value):
                    self._spread.append(len(self._leaves))
            else:
                leaf, value = leaf_values.describe(entry)
            if leaf.per_process_depth is not None and group.size > 1:
                raise ArgumentError(
                    f"{_core.shown(entry.path)} differs from process to process, so it has no "
                    "place in a model. Export the tree without it."
                )
            self._leaves.append(leaf)
            self._values.append(value)

    def for_core(self) -> _core.TreeToExport:
        return _core.TreeToExport(self._leaves, self._spread, self._fetch, self._stage)

    def _fetch(
        self, array: int, origin: list[int], shape: list[int]
    ) -> Iterable[tuple[list[int], HostArray]]:
        value = self._values[array]
        if not leaf_values.is_jax_array(value):
            return [([0] * value.ndim, value)]
        from shardkeep._jax import boxes

        return boxes.pieces_of(value, origin, shape)

    def _stage(self, folder: Any, arrays: list[int]) -> None:
        tree = [self._values[i] for i in arrays]
        save(folder, tree, memory_limit=_STAGING_BYTES, shared=True, timeout=self._timeout)
