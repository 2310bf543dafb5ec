"""What Orbax's three managers with local steps have in common: calls, items and targets."""

import dataclasses
import logging
import os
from collections.abc import Mapping
from typing import Any, SupportsIndex

import jax
from jax.sharding import NamedSharding, PartitionSpec

from shardkeep._backend import DEFAULT_ITEM, ArgumentError, Items, read_items, step_number
from shardkeep.orbax._composite import Composite, is_composite
from shardkeep.orbax._handlers import PyTreeCheckpointHandler, PyTreeRestore
from shardkeep.orbax._leaf_args import ArrayRestoreArgs, RestoreArgs, construct_restore_args
from shardkeep.orbax._manager import CheckpointManager
from shardkeep.orbax._metadata import NamedShardingMetadata, RootMetadata, StepMetadata
from shardkeep.orbax._options import CheckpointManagerOptions
from shardkeep.orbax._saving import Item, Request
from shardkeep.orbax._tiered_run import LocalTier, TieredRun

_log = logging.getLogger("shardkeep")

STATE_ITEM = "state"
_DIRECTORY_VARIABLE = "SHARDKEEP_PERSISTENT_DIRECTORY"


class TieredManager(CheckpointManager):
    """Every process makes the same calls, though listing the known steps needs no other.

    A step is a `Composite` with a "state". Its other items go with it into both tiers.
    """

    _run: TieredRun
    _state_folder = STATE_ITEM  # What the state is called in a step that is saved.
    _memory_limit: int | None = None

    def __init__(
        self,
        directory: Any,
        tier: LocalTier,
        options: CheckpointManagerOptions,
        global_mesh: Any,
        abstract_state: Any,
        **others: Any,
    ) -> None:
        """`options` are for the durable steps, and `others` are as for `CheckpointManager`."""
        self._tier, self._mesh, self._abstract_state = tier, global_mesh, abstract_state
        super().__init__(directory, options=options, **others)
        self._lone = False

    def _open(
        self, directory: Any, options: CheckpointManagerOptions, metadata: Any, logger: Any
    ) -> TieredRun:
        return TieredRun(directory, options, metadata, logger, self._tier)

    @property
    def global_mesh(self) -> Any:
        """As it was given."""
        return self._mesh

    def all_steps(self, read: bool | None = None) -> list[int]:
        """The durable steps, and the local one if it is newer. `read` is collective."""
        if read:
            self.reload()
        return self._run.numbers()

    def latest_step(self) -> int | None:
        """The last of `all_steps`, if there is any."""
        return max(self._run.numbers(), default=None)

    def should_save(self, step: SupportsIndex) -> bool:
        """Whether either tier wants this step."""
        return any(self._run.due(step_number(step)))

    def is_saving_in_progress(self) -> bool:
        """Whether `wait_until_finished` would wait."""
        return self._run.is_busy()

    def save(  # type: ignore[override]
        self,
        step: SupportsIndex,
        args: Any,
        *,
        force: bool = False,
        custom_metadata: dict[str, Any] | None = None,
    ) -> bool:
        """Starts a save to each tier that is due, or to both with `force`, and says if it did."""
        given = _items_in(args)
        if STATE_ITEM not in given or DEFAULT_ITEM in given:
            raise ArgumentError(
                f"a step needs an item {STATE_ITEM!r}, and none called {DEFAULT_ITEM!r}, but the "
                f"items are {list(given)}"
            )
        number = step_number(step)
        due = self._run.due(number, force=bool(force))
        if not any(due):
            return False
        request = Request(lambda: self._to_save(given), self._background, metadata=custom_metadata)
        if due.durable:
            request.files, request.then = self._run.files, self._waits.post_finalization_callback
            request.timeout = self._waits.timeout_secs if self._background else None
        return self._run.save_to(due, number, request)

    def _to_save(self, given: dict[str, Any]) -> dict[str, Item]:
        items = self._handler._items(Composite(**given))
        state = items[self._state_folder] = items.pop(STATE_ITEM)
        state.memory_limit = self._memory_limit or state.memory_limit
        return items

    def restore(self, step: SupportsIndex | None, args: Any = None) -> Composite:  # type: ignore[override]
        """Restores the state, and the other items that `args` names, from the nearest tier.

        With None it takes the newest intact step, which `latest_step` then gives. A step that is
        named is restored or raises, and a local one that has raised is no longer listed.
        """
        return self._restore(step, _items_in(args))[1]

    def _restore(self, step: SupportsIndex | None, wanted: dict[str, Any]) -> tuple[int, Composite]:
        events = self._run.events.restoring()
        number, restored = self._run.read(
            None if step is None else step_number(step),
            lambda place: read_items(place, lambda stored: self._restore_items(stored, wanted)),
        )
        self._run.events.restored(events, number, restored)
        return number, restored

    def _restore_items(self, stored: Items, wanted: dict[str, Any]) -> Composite:
        others = {name: args for name, args in wanted.items() if name != STATE_ITEM}
        folder = DEFAULT_ITEM if DEFAULT_ITEM in stored.handlers else STATE_ITEM
        args = self._state_args(wanted.get(STATE_ITEM) or PyTreeRestore(), stored, folder)
        # The state comes first, since a handler may change what it is given, such as an iterator.
        state = self._handler._restore_item(stored, folder, args, known_as=STATE_ITEM)
        rest = self._handler._restore(stored, "", Composite(**others)) if others else {}
        return Composite(state=state, **rest)

    def _state_args(self, args: Any, stored: Items, folder: str) -> Any:
        """Completes arguments that leave the target or the shardings open."""
        like = self._abstract_state
        if like is not None and getattr(args, "item", ...) is None:
            args = dataclasses.replace(args, item=like)
        if getattr(args, "restore_args", ...) is not None or folder not in stored.handlers:
            return args
        if like is not None:
            return dataclasses.replace(args, restore_args=construct_restore_args(like))
        saved = PyTreeCheckpointHandler()._metadata(stored, folder).tree
        return dataclasses.replace(args, restore_args=jax.tree.map(self._on_mesh, saved))

    def _on_mesh(self, leaf: Any) -> Any:
        sharding = getattr(leaf, "sharding", None)
        if not isinstance(sharding, NamedShardingMetadata):
            return RestoreArgs()
        spec = PartitionSpec(*sharding.partition_spec)  # type: ignore[no-untyped-call]
        return ArrayRestoreArgs(sharding=NamedSharding(self._mesh, spec))

    def metadata(self, step: SupportsIndex | None = None) -> RootMetadata | StepMetadata:
        """Of a step, or else of the run. For a step that is only local, it is collective."""
        if step is None or not self._run.is_only_local(step_number(step)):
            return super().metadata(step)
        return self._run.read(step_number(step), lambda x: read_items(x, self._describe))[1]


def _items_in(args: Any) -> dict[str, Any]:
    if args is not None and not is_composite(args):
        raise ArgumentError(
            f"this manager takes ocp.args.Composite(state=...), not {type(args).__qualname__}"
        )
    given: Mapping[str, Any] = args or {}
    return {name: each for name, each in given.items() if each is not None}


def persistent_or_default(given: Any) -> Any:
    """For the managers to which a program need not give a persistent directory."""
    if directory := given or os.environ.get(_DIRECTORY_VARIABLE):
        return directory
    raise ArgumentError(
        "local steps need a folder or a bucket that all hosts share. It takes the backups, which "
        "no service uploads here, and records which local steps are this run's. Pass "
        f"`persistent_directory`, or set {_DIRECTORY_VARIABLE}, to such as gs://bucket/my-run."
    )


def warn_of_local_retention(max_to_keep: int | None, policy: Any = None) -> None:
    """The local tier has one rule of its own."""
    if policy is not None or max_to_keep not in (None, 1):
        _log.warning(
            "the local `%s` has no effect: the hosts keep their newest step, until the next is "
            "whole and copied. Older steps are kept only in the persistent directory.",
            "max_to_keep" if policy is None else "preservation_policy",
        )
