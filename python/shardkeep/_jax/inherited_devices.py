"""Refuses, in a forked child, the work for which JAX would wait for a thread of the parent.

Arrays on the CPU that JAX shares with NumPy need no thread, and so are saved and loaded there too.
"""

import os

from shardkeep._errors import ArgumentError
from shardkeep._jax import private_api

_inherited = False


def are_inherited() -> bool:
    """Whether JAX found its devices in a parent of this process."""
    return _inherited


def refuse(work: str) -> None:
    """Raises if they are inherited. `work` completes "it cannot"."""
    if _inherited:
        raise ArgumentError(
            f"this process was forked from one that had used JAX, so it cannot {work}. Use NumPy "
            'arrays here, or start it with the "spawn" method of multiprocessing.'
        )


def _note_fork() -> None:
    global _inherited  # noqa: PLW0603
    _inherited = private_api.has_backends()


os.register_at_fork(after_in_child=_note_fork)
