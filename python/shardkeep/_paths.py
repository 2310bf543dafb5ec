"""From what a user calls a path to a location in a store."""

import os
from typing import TypeAlias

from shardkeep import _core

PathArg: TypeAlias = str | bytes | os.PathLike[str] | os.PathLike[bytes]


def locate(path: PathArg) -> _core.Location:
    """Resolves `path` now, so that a later change of directory does not move it."""
    return _core.open_local(os.fsencode(path))
