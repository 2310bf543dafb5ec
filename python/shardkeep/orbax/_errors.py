"""The errors that programs written for Orbax catch, and those for what is not supported."""

import dis
import sys
from collections.abc import Callable
from typing import Any, NoReturn, Self

from shardkeep._backend import Error, ExistsError, NotFoundError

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
    "cancel": "Let the save finish, and then delete it.",
    "delete_async": "Use `delete`.",
    "load_async": "Use `load`.",
    "load_pytree_async": "Use `load`.",
    "load_checkpointables_async": "Use `load_checkpointables`.",
    "structure": "Use `metadata`.",
    "find_step": "Use `build_name`, or utils.checkpoint_steps_paths.",
    "find_all": "Use utils.checkpoint_steps_paths.",
    "is_tmp_checkpoint": "Use utils.is_checkpoint_finalized.",
    "wait_for_new_checkpoint": "Use checkpoint_utils.checkpoints_iterator.",
    "logging": "Set the level of the logger `shardkeep` to INFO.",
    "serialization": "Use shardkeep.save and shardkeep.load.",
    "msgpack_utils": "shardkeep.load reads msgpack files.",
}
_USUAL_ADVICE = "Use shardkeep's own API, or see docs/migration.md for what is."


class UnsupportedError(Error, NotImplementedError, ValueError):
    """Orbax has this option, and shardkeep.orbax does not."""


class UnsupportedNameError(Error, AttributeError, NotImplementedError):
    """shardkeep.orbax does not have this name."""


class UnsupportedImportError(Error, ImportError, NotImplementedError):
    """The same, for a name in an import statement."""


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
        # `from module import name` would replace an AttributeError by a message of its own.
        caller = sys._getframe(1)
        if caller.f_code.co_code[caller.f_lasti] == dis.opmap["IMPORT_FROM"]:
            raise UnsupportedImportError(_refusal(module, name))
        raise UnsupportedNameError(_refusal(module, name))

    return refuse


class Lacking:
    """Stands in a class for a method that only Orbax has."""

    def __set_name__(self, owner: type, name: str) -> None:
        self._message = _refusal(owner.__name__, name)

    def __get__(self, instance: object, owner: type) -> Self:
        if instance is None:
            return self
        raise UnsupportedNameError(self._message)


def _refusal(owner: str, name: str) -> str:
    return f"{owner}.{name} is not supported. {_ADVICE.get(name, _USUAL_ADVICE)}"
