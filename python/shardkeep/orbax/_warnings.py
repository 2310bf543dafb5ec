"""Warnings of what Orbax does silently and may be harmful. Each is given once."""

import functools
import logging
from collections.abc import Sequence

_log = logging.getLogger("shardkeep")

# As many names as the core's own message about a mismatch lists.
_MOST_LISTED = 6


class Once:
    """What one manager, checkpointer or handler has warned of, so that a loop fills no log."""

    def __init__(self) -> None:
        self._given: set[tuple[str, object]] = set()

    def warn(self, message: str, *details: object, about: object = None) -> None:
        """Logs `message`, unless it has been logged `about` the same thing."""
        if (message, about) not in self._given:
            self._given.add((message, about))
            _log.warning(message, *details)

    def warn_of(self, message: str, names: Sequence[str], *before: object) -> None:
        """If there are any `names`. Their list is the last of the message's details."""
        if names:
            self.warn(message, *before, listed(names), about=hash(tuple(names)))


@functools.lru_cache(maxsize=64)
def once_at(path: str) -> Once:
    """For the functions that have no object to remember by: what has been said of a checkpoint."""
    return Once()


def listed(names: Sequence[str]) -> str:
    """The first few."""
    shown, more = ", ".join(names[:_MOST_LISTED]), len(names) - _MOST_LISTED
    return f"{shown} and {more} more" if more > 0 else shown
