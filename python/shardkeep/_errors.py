"""The exceptions.

The bindings turn each error of the core into the class here for its code, which they look up by
name: see python/bindings/runtime.cc.
"""

from typing import Any

# By the name of one of our classes: what to do with it, for an error that found it out of place.
_USES = {
    "Json": "sk.Json marks a whole item of a step, as in run.save(step, items={'state': state, "
    "'config': sk.Json(config)}). Anywhere else, give the plain value.",
    "PerProcess": "sk.PerProcess marks a leaf or a subtree of the tree that is saved.",
    "Manager": "A manager has its own `save`, `load` and `resume`. Other calls take its "
    "`directory`.",
    "PendingSave": "Call its `wait`, and then use the path that was saved to.",
    "CheckpointInfo": "It only describes a checkpoint. sk.load(info.path) gives the values.",
    "LeafInfo": "It only describes a leaf. jax.ShapeDtypeStruct(leaf.shape, leaf.dtype) is a "
    "target for it, and sk.load(path, select=leaf.name) gives its value.",
    "SaveStats": "dataclasses.asdict gives its numbers.",
    "Cost": "dataclasses.asdict gives its numbers.",
    **dict.fromkeys(
        ("ConvertReport", "CopyReport", "RepairReport", "VerifyReport"),
        "It is a report, whose `path` names the checkpoint.",
    ),
}


def how_to_use(value: object) -> str:
    """A sentence with a space before it if `value` is one of our objects, and otherwise nothing."""
    kind = type(value)
    use = _USES.get(kind.__name__) if kind.__module__.startswith("shardkeep") else None
    return f" {use}" if use else ""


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


class PathTypeError(Error, TypeError):
    """What was given for a path is none."""


class MissingExtraError(Error, ImportError):
    """An optional package is needed and is not installed."""


class OutOfMemoryError(Error, MemoryError):
    """The process could not get the memory that a call needs."""


class InternalError(Error, RuntimeError):
    """shardkeep has met a bug of its own."""
