"""The errors that programs written for Orbax catch, and those for what is not supported."""

from collections.abc import Callable
from typing import Any, NoReturn

from shardkeep._errors import Error, ExistsError, NotFoundError

_TYPES = "Convert such leaves to arrays, or save them as an item with a CheckpointHandler."
_PROTO = "Save the message's bytes as a leaf, or write a CheckpointHandler."
_ONE_READ = "Use ArrayRestoreArgs: each process reads only what its devices need."
_BY_ITSELF = "Leave it out: shardkeep chooses how to transfer and write arrays."
_ADVICE = {
    "ProtoCheckpointHandler": _PROTO,
    "ProtoSave": _PROTO,
    "ProtoRestore": _PROTO,
    "TypeHandler": _TYPES,
    "register_type_handler": _TYPES,
    "create_type_handler_registry": _TYPES,
    "register_standard_handlers_with_options": _BY_ITSELF,
    "ArrayHandler": _BY_ITSELF,
    "NumpyHandler": _BY_ITSELF,
    "SingleReplicaArrayHandler": _ONE_READ,
    "SingleReplicaArrayRestoreArgs": _ONE_READ,
    "BasePyTreeCheckpointHandler": "Use PyTreeCheckpointHandler.",
    "Context": "Use shardkeep.save and shardkeep.load, which take their options as arguments.",
    "partial": "Save the whole tree; shardkeep.load(select=...) reads a part of it.",
    "emergency": "Use shardkeep.Manager, which saves on preemption.",
    "logging": "Set the level of the logger `shardkeep` to INFO.",
    "serialization": "Use shardkeep.save and shardkeep.load.",
    "msgpack_utils": "shardkeep.load reads msgpack files.",
}
_USUAL_ADVICE = "Use shardkeep's own API, or see docs/migration.md for what is."


class UnsupportedError(Error, NotImplementedError, ValueError):
    """Orbax has this option, and shardkeep.orbax does not."""


class UnsupportedNameError(Error, AttributeError, NotImplementedError):
    """shardkeep.orbax does not have this name."""


class DestinationExistsError(ExistsError, ValueError):
    """The destination is taken. Orbax raises a ValueError for that."""


class StepAlreadyExistsError(DestinationExistsError):
    """The run already has this step."""


class StepNotFoundError(NotFoundError):
    """The run has no such step."""


class InvalidLayoutError(NotFoundError, ValueError):
    """There is no checkpoint at that path."""


class MissingItemError(Error, KeyError, ValueError):
    """The checkpoint, or the registry, has no such item."""

    __str__ = Exception.__str__


def unsupported(what: str, advice: str) -> NoReturn:
    """Refuses an option."""
    raise UnsupportedError(f"shardkeep.orbax does not support {what}. {advice}")


def refuse_given(owner: str, advice: str, **options: Any) -> None:
    """Refuses those of `options` that are not None."""
    for name, value in options.items():
        if value is not None:
            unsupported(f"`{name}` of {owner}", advice)


def other_names(module: str) -> Callable[[str], NoReturn]:
    """The `__getattr__` of a public module."""

    def refuse(name: str) -> NoReturn:
        advice = _ADVICE.get(name, _USUAL_ADVICE)
        raise UnsupportedNameError(f"{module}.{name} is not supported. {advice}")

    return refuse
