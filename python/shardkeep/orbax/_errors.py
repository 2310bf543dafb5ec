"""The errors that programs written for Orbax catch, and those for what is not supported."""

import dis
import sys
from collections.abc import Callable
from typing import Any, NoReturn, Self

from shardkeep._backend import Error, ExistsError, LeafTypeError, MismatchError, NotFoundError

_NO_STORES = "shardkeep does not use TensorStore. Build the tree, and save it with a checkpointer."
_ADVICE = {
    "BasePyTreeCheckpointHandler": "Use PyTreeCheckpointHandler.",
    "structure": "Use `metadata`.",
    "msgpack_utils": "shardkeep.load reads msgpack files.",
    "async_serialize": _NO_STORES,
    "async_deserialize": "Use shardkeep.load(select=...).",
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


class NoSuchItemError(MissingItemError, InvalidLayoutError):
    """In the v1 API, where some calls raise the one and some the other."""


class MismatchedItemError(MissingItemError, MismatchError):
    """An item does not fit its target. Orbax's v1 API raises a KeyError for that."""


class UnhandledItemError(MissingItemError, LeafTypeError):
    """No handler can save an item. Orbax's v1 API raises a KeyError or a ValueError for that."""


class SaveTimeoutError(Error, TimeoutError):
    """A save has taken longer than `timeout_secs`."""


class PartialSaveError(Error):
    """The parts of a checkpoint do not go together."""


class PartialSaveReplacementError(PartialSaveError, ValueError):
    """A part has a leaf that an earlier part has too."""


class DeletionInProgressError(Error, RuntimeError):
    """Never raised, since a checkpoint is deleted at once. Programs may name it."""


class DeletionRecoveryError(Error, RuntimeError):
    """Never raised, for the same reason."""


def unsupported(what: str, advice: str) -> NoReturn:
    """Refuses an option."""
    raise UnsupportedError(f"shardkeep.orbax does not support {what}. {advice}")


def refuse_given(owner: str, advice: str, **options: Any) -> None:
    """Refuses those of `options` that are not None."""
    for name, value in options.items():
        if value is not None:
            unsupported(f"`{name}` of {owner}", advice)


def other_names(module: str) -> Callable[[str], Any]:
    """The `__getattr__` of a public module."""

    def refuse(name: str) -> NoReturn:
        # `from module import name` would replace an AttributeError by a message of its own.
        caller = sys._getframe(1)
        if caller.f_code.co_code[caller.f_lasti] == dis.opmap["IMPORT_FROM"]:
            raise UnsupportedImportError(_refusal(module, name))
        raise UnsupportedNameError(_refusal(module, name))

    return refuse


def _refusing(name: str) -> Callable[..., NoReturn]:
    """One of Orbax's functions for TensorStore, which programs may import but not call."""

    def refuse(*args: Any, **kwargs: Any) -> NoReturn:
        unsupported(f"`{name}`", _NO_STORES)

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


ArrayWriteSpec = _refusing("ArrayWriteSpec")
get_ts_context = _refusing("get_ts_context")
merge_ocdbt_per_process_files = _refusing("merge_ocdbt_per_process_files")
