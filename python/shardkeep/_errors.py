"""The exceptions.

The bindings turn each error of the core into the class here for its code, which they look up by
name: see python/bindings/runtime.cc.
"""

from typing import Any


class Error(Exception):
    """The base of every error that shardkeep raises."""

    __module__ = "shardkeep"


class NotFoundError(Error, FileNotFoundError):
    """There is no checkpoint, or no such step, at that path."""

    __module__ = "shardkeep"


class ExistsError(Error, FileExistsError):
    """The destination holds a checkpoint, or other files."""

    __module__ = "shardkeep"


class MismatchError(Error, ValueError):
    """The checkpoint does not fit the target, or the processes' trees differ."""

    __module__ = "shardkeep"


class CorruptError(Error, ValueError):
    """Stored bytes are missing or wrong. Trying again will not help."""

    __module__ = "shardkeep"


class PeerError(Error, RuntimeError, TimeoutError):
    """Another process failed, or did not arrive in time."""

    __module__ = "shardkeep"


class StorageError(Error, OSError):
    """The disk or the network failed. This says nothing about what is stored."""

    __module__ = "shardkeep"

    def __reduce__(self) -> tuple[Any, ...]:
        """`OSError` pickles `errno` only if it is among the arguments, where it spoils the text."""
        return type(self), self.args, {**self.__dict__, "errno": self.errno}


class ArgumentError(Error, ValueError):
    """An argument has a value that cannot be used."""


class LeafTypeError(Error, TypeError):
    """A leaf or a key is of a type that cannot be saved or restored."""


class MissingExtraError(Error, ImportError):
    """An optional package is needed and is not installed."""


class OutOfMemoryError(Error, MemoryError):
    """The process could not get the memory that a call needs."""


class InternalError(Error, RuntimeError):
    """shardkeep has met a bug of its own."""
