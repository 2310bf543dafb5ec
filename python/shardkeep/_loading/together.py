"""Invites the reads of one collective call to be made together with the other processes."""

import collections
import contextlib
from collections.abc import Iterator

from shardkeep import _core
from shardkeep._errors import ArgumentError, Error
from shardkeep._jax import distributed


class Together:
    """Every process makes one, and asks it for invitations with the same names."""

    def __init__(self, wish: bool | None, *, alone: bool = False) -> None:
        """None reads together only where that spares the storage enough."""
        if wish not in (True, False, None):
            raise ArgumentError(f"together must be True, False or None, not {wish!r}")
        self._insists = bool(wish)
        self._group = distributed.new_group(
            _core.DEFAULT_TIMEOUT_S, alone=alone or not (wish or wish is None)
        )
        self._counts: collections.Counter[str] = collections.Counter()

    @contextlib.contextmanager
    def invitation(self, name: str = "") -> Iterator[_core.Invitation | None]:
        """For one pass over a checkpoint. Unless a read takes it up, the others are told so."""
        if self._group.size == 1:
            yield None
            return
        self._counts[name] += 1
        key = f"read-{name}-{self._counts[name]}"
        invitation = _core.Invitation(self._group, key, distributed.network(), self._insists)
        try:
            yield invitation
        finally:
            invitation.decline()

    @contextlib.contextmanager
    def failing_cleanly(self) -> Iterator[None]:
        """For a call that fails on all processes if on one. The last to fail leaves no keys."""
        try:
            yield
        except Error:
            with contextlib.suppress(Error):
                self._group.remove_keys()
            raise

    def remove_keys(self) -> None:
        """For a caller that knows that the other processes have answered their invitations."""
        if self._counts and self._group.rank == 0:
            self._group.remove_keys()
