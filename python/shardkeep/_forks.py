"""Keeps a forked child from waiting for a thread that stayed in its parent.

Importing it installs the hooks that run around a fork, so the package imports it at once.
"""

import contextlib
import functools
import importlib
import logging  # noqa: F401 (its hook takes a lock that imports need, and so must run after ours)
import os
import sys
import threading
import time
from collections.abc import Callable
from typing import Any, Generic, TypeVar

_T = TypeVar("_T")

# The work that a fork waits for takes far less, unless it needs a lock of the forking thread.
_PATIENCE_S = 5

_postponing = threading.RLock()
_has_parents_client = False


def has_parents_client() -> bool:
    """Whether `jax.distributed` was started in a parent, whose threads would have to serve it."""
    return _has_parents_client


def forks_postponed() -> contextlib.AbstractContextManager[bool]:
    """For short work that a child must not inherit half done. One thread has it at a time."""
    return _postponing


class cached_property(Generic[_T]):  # noqa: N801 (it stands in for that of functools)
    """As that of `functools`, which before Python 3.12 holds one lock for all instances."""

    def __init__(self, compute: Callable[[Any], _T]) -> None:
        self._compute = compute
        self.__doc__ = compute.__doc__

    def __get__(self, instance: Any, owner: type | None = None) -> _T:
        if instance is None:
            return self  # type: ignore[return-value]
        value = vars(instance)[self._compute.__name__] = self._compute(instance)
        return value


def _module_locks() -> dict[str, Any]:
    """Python has no public way to see an import that is under way."""
    return getattr(getattr(importlib, "_bootstrap", None), "_module_locks", {})


def _imports_elsewhere() -> list[str]:
    """Much of this package and of JAX is imported on first use, under a lock for each module."""
    return [
        name
        for name, lock in _module_locks().copy().items()
        if name.startswith(("shardkeep.", "jax"))
        and getattr(lock(), "owner", None) not in (None, threading.get_ident())
    ]


def _forget_imports_elsewhere() -> None:
    """One may have begun after the wait for them. The child has to start it over."""
    for name in _imports_elsewhere():
        _module_locks().pop(name, None)
        if getattr(getattr(sys.modules.get(name), "__spec__", None), "_initializing", False):
            del sys.modules[name]


def _before_fork() -> None:
    deadline = time.monotonic() + _PATIENCE_S
    while _imports_elsewhere() and time.monotonic() < deadline:
        time.sleep(0.001)
    _postponing.acquire(timeout=_PATIENCE_S)


def _in_parent() -> None:
    with contextlib.suppress(RuntimeError):  # It ran out of patience.
        _postponing.release()


def _renew_property_locks(classes: list[type]) -> None:
    """Of these classes and all below them. See `cached_property`."""
    for each in classes:
        for member in vars(each).values():
            if isinstance(member, functools.cached_property) and "lock" in vars(member):
                vars(member)["lock"] = threading.RLock()
        _renew_property_locks(type.__subclasses__(each))


def _in_child() -> None:
    global _postponing, _has_parents_client  # noqa: PLW0603
    _postponing = threading.RLock()
    _forget_imports_elsewhere()
    is_initialized = getattr(sys.modules.get("jax.distributed"), "is_initialized", None)
    _has_parents_client = bool(is_initialized and is_initialized())
    # Every load makes shardings, so a thread of the parent is often inside one of their properties.
    of_jax = [getattr(sys.modules.get("jax.sharding"), name, None) for name in ("Sharding", "Mesh")]
    _renew_property_locks([each for each in of_jax if each])


os.register_at_fork(before=_before_fork, after_in_parent=_in_parent, after_in_child=_in_child)
