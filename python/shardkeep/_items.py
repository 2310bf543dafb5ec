"""The named items of a step."""

import dataclasses
import json
from collections.abc import Mapping
from typing import Any

from shardkeep import _core
from shardkeep._errors import ArgumentError
from shardkeep._saving import capturing
from shardkeep._trees import leaf_values
from shardkeep._trees.flatten import FlatTree

DEFAULT_ITEM = "default"


@dataclasses.dataclass(frozen=True)
class Json:
    """Marks an item of a step to be stored as one JSON file, as Orbax's `JsonSave` does."""

    value: Any


def capture_items(items: Mapping[str, Any], group: _core.Group) -> capturing.Capture:
    """The leaves of all items, in an order that is the same on every process."""
    for name in items:
        if not isinstance(name, str):
            raise ArgumentError(f"an item's name must be a string, not {name!r}")
    capture = capturing.Capture(group)
    many = group.size > 1
    for name in sorted(items) if many else items:
        item = items[name]
        if isinstance(item, Json):
            text = leaf_values.to_json(item.value, f"the item {name!r}")
            if many:
                text = json.dumps(json.loads(text), sort_keys=True)
            (entry,) = FlatTree({name: None}, group.rank).entries
            capture.add_leaf(_core.Leaf.of_text(entry.path, _core.LeafKind.JSON, text))
        else:
            capture.add_tree({name: item})
    return capture
