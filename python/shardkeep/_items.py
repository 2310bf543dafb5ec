"""The named items of a step, which `Manager.save` stores in a folder each.

The core sees one tree, whose top keys are the names of the items.
"""

import dataclasses
import json
from collections.abc import Mapping
from typing import Any

from shardkeep._errors import ArgumentError
from shardkeep._saving.capturing import Capture
from shardkeep._trees import leaf_values

DEFAULT_ITEM = "default"


@dataclasses.dataclass(frozen=True)
class Json:
    """Marks an item of a step to be stored as one JSON file, as Orbax's `JsonSave` does.

    Attributes:
        value: Anything that JSON can hold.

    >>> import shardkeep as sk, tempfile
    >>> with sk.Manager(tempfile.mkdtemp()) as run:
    ...     run.finish(0, items={"state": {"w": 1.5}, "config": sk.Json({"layers": 2})})
    ...     run.load()["config"]
    {'layers': 2}
    """

    value: Any


def add_items(capture: Capture, items: Mapping[str, Any]) -> None:
    """Adds the leaves of all items, in an order that is the same on every process."""
    for name in items:
        if not isinstance(name, str):
            raise ArgumentError(f"an item's name must be a string, not {name!r}")
    many = capture.processes > 1
    for name in sorted(items) if many else items:
        item = items[name]
        if isinstance(item, Json):
            text = leaf_values.to_json(item.value, f"the item {name!r}")
            if many:
                text = json.dumps(json.loads(text), sort_keys=True)
            capture.add_json(name, text)
        else:
            capture.add_tree({name: item})
