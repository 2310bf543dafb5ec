"""The marker for values that differ between processes."""

import dataclasses
from typing import Generic, TypeVar

T = TypeVar("T")


@dataclasses.dataclass(frozen=True)
class PerProcess(Generic[T]):
    """A value, or a tree of them, that each process saves and gets back for itself.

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
