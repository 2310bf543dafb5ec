"""Makes sure that what a save leaves to the target is no data; see `_trees.statics`."""

import functools
import logging
from typing import Any

from shardkeep import _core
from shardkeep._errors import LeafTypeError
from shardkeep._trees import leaf_values, statics
from shardkeep._trees.flatten import Entry, Path

_log = logging.getLogger("shardkeep")


class LeftOut:
    """Sees the static parts of one save's trees. `check` then refuses those that hide an array."""

    def __init__(self) -> None:
        self._finder = statics.ArrayFinder()
        self._hidden: list[str] = []
        self._settings: list[Entry] = []

    def add_leaf(self, entry: Entry) -> None:
        """For a leaf that is not stored."""
        if statics.is_setting(entry.value):
            self._settings.append(entry)
        elif found := self._finder.find(entry.value):
            kind = _core.printable(type(entry.value).__qualname__)
            self._hidden.append(
                f"{_core.shown(entry.path)} is a {kind} that holds an array, {found.description}, "
                "which would not be saved. Make the array a field of the module, or its holder a "
                "JAX pytree."
            )

    def add_node(self, path: Path, node: Any, keys: list[_core.Key], static: Any) -> None:
        """For the static fields of a registered node."""
        found = self._finder.find(static)
        if found is None:
            return
        children = {key.text for key in keys}
        fields = (
            name
            for name, value in getattr(node, "__dict__", {}).items()
            if name not in children and statics.ArrayFinder().find(value) == found
        )
        field = next(fields, None)
        container = _core.Container(_core.ContainerKind.OBJECT)
        name = _core.shown(
            [*path, _core.Key(field, _core.KeyType.STRING, container)] if field else path
        )
        if found.in_function:
            # An optimizer's schedule or a model's `apply` may well refer to constants.
            _warn_once(
                f"{name} is code that refers to an array, {found.description}, which is not "
                "saved. A load takes it from the target."
            )
        else:
            self._hidden.append(
                f"{name} holds an array, {found.description}, in a static field of "
                f"{_core.printable(type(node).__qualname__)}, so it would not be saved. Make that "
                "a field of the pytree, or hold a constant as a tuple."
            )

    def check(self, *, has_arrays: bool, follows_orbax: bool) -> None:
        """Raises for a hidden array. Where Orbax would drop it without a word, it only warns."""
        for entry in self._settings:
            if follows_orbax and not entry.may_be_static:
                raise leaf_values.cannot_hold(entry)
            if not has_arrays and statics.is_layout(entry.value):
                raise LeafTypeError(
                    f"the tree has no array, but {_core.shown(entry.path)} is a "
                    f"{type(entry.value).__name__}. Save the state, and not its tree of shardings."
                )
        for message in self._hidden:
            if not follows_orbax:
                raise LeafTypeError(message)
            _warn_once(message)


@functools.lru_cache(maxsize=1024)
def _warn_once(message: str) -> None:
    _log.warning("%s", message)
