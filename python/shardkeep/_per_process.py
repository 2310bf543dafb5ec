"""`PerProcess`, the marker for values that differ between processes.

It is public, but `_trees` must know it, so it is in the lowest room.
"""

import dataclasses
import sys
import threading
from typing import Any, Generic, TypeVar

from shardkeep._forks import forks_postponed

T = TypeVar("T")

_registered = threading.Event()


@dataclasses.dataclass(frozen=True)
class PerProcess(Generic[T]):
    """A value, or a tree of them, that each process saves and gets back for itself.

    To JAX it is a pytree node around `value`. JAX's transformations drop `saved`.

    Attributes:
        value: This process's own. After a load by more processes than saved it, the added ones
            keep the value in `like`, or get None.
        saved: None, except after a load by another number of processes than saved it. Then it has
            the value of each of those, so that the program can share their work out anew.

    >>> import shardkeep as sk, tempfile
    >>> path = tempfile.mkdtemp()
    >>> sk.save(path, {"position": sk.PerProcess(1200)})
    >>> sk.load(path)["position"].value
    1200
    """

    value: T
    saved: tuple[T, ...] | None = dataclasses.field(default=None, compare=False, kw_only=True)

    def __post_init__(self) -> None:
        _register_with_jax()


def _register_with_jax() -> None:
    """Does so once the program has imported JAX, which this package must not do for it."""
    tree_util = getattr(sys.modules.get("jax"), "tree_util", None)
    if tree_util is None or _registered.is_set():
        return

    def flatten(marker: PerProcess[Any]) -> tuple[list[tuple[Any, Any]], None]:
        return [(tree_util.GetAttrKey("value"), marker.value)], None

    with forks_postponed():
        if not _registered.is_set():
            tree_util.register_pytree_with_keys(
                PerProcess, flatten, lambda _, children: PerProcess(*children)
            )
            _registered.set()


_register_with_jax()
