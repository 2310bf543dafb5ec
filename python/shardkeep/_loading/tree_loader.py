"""Turns an opened checkpoint into a tree, with or without a target.

With a target, which the public calls name `like`:

1. The target is flattened, and the core applies any rules, and pairs each of its leaves with a
   stored one, or raises.
2. Each pair becomes a `Read`, with the target's dtype and sharding.
3. With `donate=True`, the target's arrays are freed.
4. The reads run, and their values go into the target's containers.

Without one, every stored leaf is read as it was saved, into the containers that were saved.
"""

import collections
import logging
import sys
from collections.abc import Container, Iterable, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from shardkeep import _core
from shardkeep._core import ArrayForm, LeafKind
from shardkeep._errors import MismatchError
from shardkeep._forks import cached_property
from shardkeep._jax import distributed, private_api
from shardkeep._loading import reading
from shardkeep._loading.donation import Donation
from shardkeep._loading.resizing import KeptRest
from shardkeep._trees import containers, leaf_values, statics
from shardkeep._trees.flatten import Entry, FlatTree, Path, is_ref

if TYPE_CHECKING:
    from shardkeep._loading.placing import Placer

_log = logging.getLogger("shardkeep")

_MOST_LISTED = 6  # In a warning, as in the core's.


class TreeLoader:
    """Plans and runs the reads of one load."""

    def __init__(
        self,
        checkpoint: _core.Checkpoint,
        mesh: Any,
        floating: str | None,
        donation: Donation | None,
        rules: Sequence[_core.Rule] = (),
        *,
        dry_run: bool = False,
        together: _core.Invitation | None = None,
    ) -> None:
        """`floating` is the dtype that floating arrays get, in place of any other."""
        self._floating = floating
        self._donation = donation
        self._rules = rules
        self._dry_run = dry_run
        self._together = together
        self._checkpoint = checkpoint
        self._leaves = checkpoint.leaves
        self._mesh = mesh
        self._others: dict[tuple[str, ...], tuple[Any, ...]] = {}  # For `PerProcess.saved`.
        self._rank, self._processes = distributed.rank_and_size()

    @cached_property
    def _placer(self) -> "Placer":
        from shardkeep._loading.placing import Placer

        return Placer(self._mesh, self._donation.layouts if self._donation else None)

    def as_saved(self) -> Any:
        """The tree in the containers that were saved."""
        if self._mesh is not None:
            _ = self._placer  # Checks the mesh, even if no leaf needs it.
        if self._rules:
            self._checkpoint.apply_rules(self._rules)
            self._leaves = self._checkpoint.leaves
        if self._dry_run:
            self._print_plan(self._leaves, range(len(self._leaves)))
            return None
        self._warn_of_other_counts()
        return self._subtree(list(range(len(self._leaves))), depth=0, together=self._together)

    def like(
        self, like: Any, *, keep_missing: bool, ignore_extra: bool, resizes: bool = False
    ) -> Any:
        """The tree with the containers, dtypes and shardings of `like`."""
        flat = FlatTree(like, self._rank, self._json_items(), self._saved_by_others)
        entries = flat.entries
        targets, any_arrays = _describe_targets(entries)
        sources = self._checkpoint.match(
            targets, any_arrays, keep_missing, ignore_extra, resizes, self._rules
        )
        if self._rules:
            self._leaves = self._checkpoint.leaves
        self._checkpoint.check_not_lost([index for index in sources if index is not None])
        rests = self._resize(entries, targets, sources, any_arrays) if resizes else {}
        plan = self._plan_targets(entries, targets, sources)
        for position, rest in rests.items():
            if isinstance(plan[position], reading.Read):
                plan[position].complete = rest.fill
        if self._dry_run:
            self._print_plan(targets, sources, set(any_arrays))
            return like
        self._warn_of_other_counts()
        if (donation := self._donation) is None:
            return self._fill(flat, plan, self._together)

        kept: list[Entry] = []
        replaced: list[Entry] = []
        for i, (entry, target, index) in enumerate(zip(entries, targets, sources, strict=True)):
            depth = target.per_process_depth
            if depth is not None:
                self._saved_by_others(entry.path[:depth])  # Damage there must show now.
            # An older step may have been saved by fewer processes, and lack this one's value.
            (kept if index is None or depth is not None or i in rests else replaced).append(entry)
        donation.check_can_keep(kept, self._checkpoint.url)

        def finish(together: _core.Invitation | None) -> Any:
            # Whether integers fit another type shows only when they are read, so they come first.
            rest = reading.read_all(self._checkpoint, plan, only=self._may_not_fit)
            donation.free(replaced, kept)
            return self._fill(flat, rest, together)

        if not donation.checks_first:
            return finish(self._together)
        reading.check_all(self._checkpoint, plan, self._together)
        donation.finish = lambda together: self._checkpoint.read_later(lambda: finish(together))
        return None

    def _resize(
        self,
        entries: list[Entry],
        targets: list[_core.Leaf],
        sources: list[int | None],
        any_arrays: list[int],
    ) -> dict[int, KeptRest]:
        """Gives stored arrays their targets' shapes, and returns what completes those that grow."""
        rests, changes, shapeless = {}, {}, set(any_arrays)
        for i, (entry, target, index) in enumerate(zip(entries, targets, sources, strict=True)):
            if index is None or i in shapeless or target.form is ArrayForm.BYTES:
                continue
            old, new = tuple(self._leaves[index].shape), tuple(target.shape)
            if old != new:
                changes[index] = new, f"{_core.shown(entry.path)} from {old} to {new}"
            if any(a < b for a, b in zip(old, new, strict=True)):
                rests[i] = KeptRest(entry.path, _array_or_itself(entry.value), old, new)
        for index, (shape, _) in changes.items():
            self._checkpoint.resize(index, shape)
        if changes:
            self._leaves = self._checkpoint.leaves
            lines = [line for _, line in changes.values()]
            more = f" and {len(lines) - _MOST_LISTED} more" if lines[_MOST_LISTED:] else ""
            _log.warning("resized %s%s", ", ".join(lines[:_MOST_LISTED]), more)
        return rests

    def _print_plan(
        self,
        results: list[_core.Leaf],
        sources: Iterable[int | None],
        shapeless: Container[int] = (),
    ) -> None:
        for i, (result, index) in enumerate(zip(results, sources, strict=True)):
            shown = self._leaves[index] if i in shapeless and index is not None else result
            if cast := self._cast(shown):
                shown = _core.Leaf.of_array(result.path, cast, shown.shape, shown.form)
            print(self._checkpoint.plan_entry(shown, index), end="")

    def _plan_targets(
        self, entries: list[Entry], targets: list[_core.Leaf], sources: list[int | None]
    ) -> list[Any]:
        plan: list[Any] = []
        # Arrays cannot change, so one that the target has twice may only be a first value of two
        # leaves. It stays one array if the checkpoint has them tied too.
        tied: dict[tuple[int, int], int] = {}
        for entry, target, index in zip(entries, targets, sources, strict=True):
            position = entry.same_as
            if position is not None:
                self._check_can_tie(sources[position], index, entries[position], entry)
            elif index is not None and (tie := self._leaves[index].tie) and _is_array(entry.value):
                position = tied.setdefault((id(entry.value), tie), len(plan))
            if position is not None and position < len(plan):
                plan.append(reading.SameAs(position))
            elif index is not None:
                plan.append(self._plan_like(index, target, _array_or_itself(entry.value)))
            else:
                plan.append(entry.value)
                if target.kind is LeafKind.STATIC:
                    _warn_if_it_hides_an_array(entry)
        return plan

    def _check_can_tie(self, a: int | None, b: int | None, first: Entry, second: Entry) -> None:
        if a is not None and b is not None and not self._checkpoint.have_same_values(a, b):
            raise MismatchError(
                f"{_core.shown(first.path)} and {_core.shown(second.path)} are one object in the "
                f"target, but differ in {_core.printable(self._checkpoint.url)}. Untie them in the "
                "target, or leave one of them out with `select`."
            )

    def _fill(self, flat: FlatTree, plan: list[Any], together: _core.Invitation | None) -> Any:
        read = reading.read_all(self._checkpoint, plan, together=together)
        values = zip(flat.entries, read, strict=True)
        typed = (
            value if type(value) is reading.SameAs else leaf_values.in_type_of(entry.value, value)
            for entry, value in values
        )
        return flat.rebuild(reading.with_ties(typed))

    def _may_not_fit(self, read: reading.Read) -> bool:
        return "int" in read.dtype and read.dtype != self._leaves[read.leaf].dtype

    def _json_items(self) -> set[tuple[str, ...]]:
        """They are loaded whole, whatever the target has in their place."""
        items = (leaf.path for leaf in self._leaves if leaf.kind is LeafKind.JSON)
        return {tuple(key.text for key in path) for path in items}

    def _subtree(
        self, indices: list[int], depth: int, together: _core.Invitation | None = None
    ) -> Any:
        self._checkpoint.check_not_lost(indices)
        plan: list[Any] = []
        tied: dict[int, int] = {}
        for index in indices:
            # JAX's arrays may have been one by chance, and must stay fit to change or to donate.
            leaf = self._leaves[index]
            tie = leaf.tie if leaf.form is ArrayForm.NUMPY else 0
            first = tied.setdefault(tie, len(plan)) if tie else len(plan)
            plan.append(reading.SameAs(first) if first < len(plan) else self._plan_as_saved(index))
        values = reading.with_ties(reading.read_all(self._checkpoint, plan, together=together))
        paths = (self._leaves[index].path[depth:] for index in indices)
        return containers.assemble(zip(paths, values, strict=True), self._rank, self._processes)

    def _plan_as_saved(self, index: int) -> Any:
        leaf = self._leaves[index]
        if leaf.kind is not LeafKind.ARRAY:
            return leaf_values.from_text(leaf)
        # On a mesh that spans processes, a value of this one's would pass for a replica.
        is_own = self._processes > 1 and leaf.per_process_depth is not None
        if self._mesh is not None and leaf.form is ArrayForm.JAX and not is_own:
            return self._placer.as_saved(index, leaf, self._cast(leaf))
        return reading.host_read(index, leaf, self._cast(leaf) or leaf.dtype, leaf.form)

    def _plan_like(self, index: int, target: _core.Leaf, like: Any) -> Any:
        leaf = self._leaves[index]
        if leaf.kind is not LeafKind.ARRAY:
            return leaf_values.from_text(leaf)
        if target.form is ArrayForm.JAX:
            # A bare layout takes the stored dtype, and `target` only has a stand-in for it.
            cast = self._cast(leaf) or (self._cast(target) if hasattr(like, "dtype") else None)
            return self._placer.like(index, leaf, like, cast)
        # A Python number holds any value of its class, so nothing needs casting.
        if target.kind is LeafKind.INTEGER or target.form is ArrayForm.PYTHON_SCALAR:
            return reading.host_read(index, leaf, leaf.dtype, ArrayForm.PYTHON_SCALAR)
        return reading.host_read(index, leaf, self._cast(target) or target.dtype, target.form)

    def _cast(self, leaf: _core.Leaf) -> str | None:
        return self._floating if self._floating and _core.takes_floating_cast(leaf) else None

    @cached_property
    def _unevenly_saved(self) -> dict[tuple[str, ...], list[int]]:
        """The leaves of each per-process value that another number of processes saved."""
        indices = collections.defaultdict(list)
        ranks = collections.defaultdict(set)
        for index, leaf in enumerate(self._leaves):
            if (depth := leaf.per_process_depth) is not None:
                *place, rank = (key.text for key in leaf.path[: depth + 1])
                indices[tuple(place)].append(index)
                ranks[tuple(place)].add(rank)
        return {place: indices[place] for place in indices if len(ranks[place]) != self._processes}

    def _saved_by_others(self, path: Path) -> tuple[Any, ...] | None:
        place = tuple(key.text for key in path)
        if place[:1] == (self._checkpoint.sole_item,) and place not in self._unevenly_saved:
            place = place[1:]
        if place in self._unevenly_saved and place not in self._others:
            self._others[place] = self._subtree(self._unevenly_saved[place], len(place)).saved
        return self._others.get(place)

    def _warn_of_other_counts(self) -> None:
        if self._unevenly_saved:
            _log.warning(
                "%s was saved per process by another number of processes than the %d here. Each "
                "gets the value of the process with its index, and `.saved` has them all.",
                _core.printable(", ".join(".".join(place) for place in self._unevenly_saved)),
                self._processes,
            )


def _describe_targets(entries: list[Entry]) -> tuple[list[_core.Leaf], list[int]]:
    """The leaves that the entries ask for, and the positions of those that take any array."""
    targets: list[_core.Leaf] = []
    any_arrays: list[int] = []
    if has_jax := sys.modules.get("jax") is not None:
        from shardkeep._loading import placing
    for entry in entries:
        value = _array_or_itself(entry.value)
        if has_jax and isinstance(value, placing.TARGET_TYPES):
            if isinstance(value, placing.ONLY_A_LAYOUT):
                any_arrays.append(len(targets))
            targets.append(placing.describe(entry.path, value))
        elif entry.is_opaque:
            targets.append(_core.Leaf.of_text(entry.path, LeafKind.JSON, ""))
        else:
            targets.append(leaf_values.describe(entry)[0])
        if entry.same_as is not None:
            targets[-1].tie = targets[entry.same_as].tie = entry.same_as + 1
    return targets, any_arrays


def _is_array(value: Any) -> bool:
    return isinstance(value, np.ndarray) or leaf_values.is_jax_array(value)


def _array_or_itself(value: Any) -> Any:
    return private_api.array_in(value) if is_ref(value) else value


def _warn_if_it_hides_an_array(entry: Entry) -> None:
    """No save takes such a leaf, but the checkpoint may be of another tree, or an old one."""
    if found := statics.ArrayFinder().find(entry.value):
        _log.warning(
            "%s holds an array, %s, that is not a leaf. It keeps the value that the target has.",
            _core.shown(entry.path),
            found.description,
        )
