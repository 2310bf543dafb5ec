"""The base classes of handlers and their arguments, and which belong together.

Flax and Grain hand over objects of the real Orbax, if that is installed, so each look-up falls back
on it. It is never imported here.
"""

import abc
import dataclasses
import sys
from collections.abc import Callable
from typing import Any, TypeAlias, TypeVar

from shardkeep._backend import ArgumentError
from shardkeep.orbax._errors import MissingItemError
from shardkeep.orbax._futures import Future

_Args = TypeVar("_Args")

_SAVERS: dict[type, type] = {}
_RESTORERS: dict[type, type] = {}
_BY_TYPESTR: dict[str, type] = {}


@dataclasses.dataclass
class CheckpointArgs:
    """The arguments of a save or a restore. Their class tells which handler is to do it."""


class CheckpointHandler(abc.ABC):
    """Writes and reads one item, in a folder that the checkpoint's commit covers."""

    @abc.abstractmethod
    def save(self, directory: Any, *args: Any, **kwargs: Any) -> Any:
        """Writes the item into `directory`, which exists. It is called on every process."""

    @abc.abstractmethod
    def restore(self, directory: Any, *args: Any, **kwargs: Any) -> Any:
        """Reads the item."""

    def metadata(self, directory: Any) -> Any:  # noqa: B027
        """Describes the item, if it can."""

    def finalize(self, directory: Any) -> None:  # noqa: B027
        """Called on process 0, once every process has written and before the commit."""

    def close(self) -> None:  # noqa: B027
        """Gives back what the handler holds."""

    @classmethod
    def typestr(cls) -> str:
        """The name under which a checkpoint remembers this handler."""
        return f"{cls.__module__}.{cls.__qualname__}"


class AsyncCheckpointHandler(CheckpointHandler):
    """A handler that captures its item, and goes on writing in the background."""

    @abc.abstractmethod
    async def async_save(self, directory: Any, *args: Any, **kwargs: Any) -> list[Future] | None:
        """Returns what the commit has to wait for."""


def _real(module: str) -> Any:
    found = sys.modules.get(f"orbax.checkpoint.{module}")
    return found if getattr(found, "__name__", "").startswith("orbax.") else None


def is_real(kind: type) -> bool:
    """Whether the real Orbax defines this class."""
    return kind.__module__.startswith("orbax.")


def is_args(value: Any) -> bool:
    """Whether `value` is a `CheckpointArgs`, of ours or of Orbax's."""
    real = getattr(_real("checkpoint_args"), "CheckpointArgs", CheckpointArgs)
    return isinstance(value, (CheckpointArgs, real))


def typestr_of(handler: Any) -> str:
    """Of a handler or its class, which need not derive from ours."""
    kind = handler if isinstance(handler, type) else type(handler)
    named = getattr(kind, "typestr", None)
    return str(named()) if named else f"{kind.__module__}.{kind.__qualname__}"


def register_with_handler(
    handler_cls: type, for_save: bool = False, for_restore: bool = False
) -> Callable[[type[_Args]], type[_Args]]:
    """Decorates a class of `CheckpointArgs`, to say which handler takes it."""
    if not for_save and not for_restore:
        raise ArgumentError("register_with_handler needs `for_save`, `for_restore` or both")

    def register(args_cls: type[_Args]) -> type[_Args]:
        if not issubclass(args_cls, CheckpointArgs):
            raise TypeError(f"{args_cls.__qualname__} must derive from CheckpointArgs")
        if for_save:
            _SAVERS[args_cls] = handler_cls
        if for_restore:
            _RESTORERS[args_cls] = handler_cls
        _BY_TYPESTR[typestr_of(handler_cls)] = handler_cls
        return args_cls

    return register


def get_registered_handler_cls(arg: Any) -> type:
    """The class of handler that takes these arguments, or this class of them."""
    kind = arg if isinstance(arg, type) else type(arg)
    if found := _SAVERS.get(kind) or _RESTORERS.get(kind):
        return found
    if (real := _real("checkpoint_args")) and issubclass(kind, real.CheckpointArgs):
        theirs: type = real.get_registered_handler_cls(kind)
        return _BY_TYPESTR.get(typestr_of(theirs), theirs) if is_real(theirs) else theirs
    raise ArgumentError(
        f"no handler takes {kind.__qualname__}. Use a class of ocp.args, or decorate your own with "
        "ocp.args.register_with_handler."
    )


def args_class(handler: Any, *, for_save: bool) -> type | None:
    """The class of arguments that is registered for a handler's very class, if there is one."""
    kind = handler if isinstance(handler, type) else type(handler)
    table = _SAVERS if for_save else _RESTORERS
    if found := next((args for args, owner in table.items() if owner is kind), None):
        return found
    if (real := _real("checkpoint_args")) and real.has_registered_args(kind):
        theirs: type = real.get_registered_args_cls(kind)[0 if for_save else 1]
        return theirs
    return None


def get_registered_args_cls(handler: Any) -> tuple[type, type]:
    """The classes of arguments for a handler's saves and for its restores."""
    save, restore = args_class(handler, for_save=True), args_class(handler, for_save=False)
    if save is None or restore is None:
        raise ArgumentError(
            f"{typestr_of(handler)} lacks a class of arguments for saving or for restoring. "
            "Decorate them with ocp.args.register_with_handler."
        )
    return save, restore


def has_registered_args(handler: Any) -> bool:
    """Whether `get_registered_args_cls` has an answer."""
    return all(args_class(handler, for_save=each) for each in (True, False))


def handler_named(typestr: str) -> type | None:
    """The registered class with this `typestr`. Nothing is imported to find it."""
    if found := _BY_TYPESTR.get(typestr):
        return found
    if real := _real("_src.handlers.handler_type_registry"):
        try:
            return real.get_handler_type(typestr)  # type: ignore[no-any-return]
        except KeyError:
            return None
    return None


_Entries: TypeAlias = dict[tuple[str | None, type], Any]


class DefaultCheckpointHandlerRegistry:
    """Handlers by the name of an item, or None for any item, and by a class of arguments."""

    def __init__(self, other_registry: Any = None) -> None:
        self._entries: _Entries = dict(other_registry.get_all_entries()) if other_registry else {}

    def add(self, item: str | None, args: Any, handler: Any = None) -> None:
        """Adds a handler or a class of them; by default, the one that takes `args`."""
        if self.has(item, args):
            raise ArgumentError(f"the registry already has a handler for {item!r} and {args}")
        handler = get_registered_handler_cls(args) if handler is None else handler
        self._entries[_key(item, args)] = handler() if isinstance(handler, type) else handler

    def get(self, item: str | None, args: Any) -> Any:
        """Raises a KeyError if there is no such entry."""
        if not self.has(item, args):
            raise MissingItemError(f"the registry has no handler for {item!r} and {args}")
        return self._entries[_key(item, args)]

    def has(self, item: str | None, args: Any) -> bool:
        """Whether `get` has an answer."""
        return _key(item, args) in self._entries

    def get_all_entries(self) -> _Entries:
        """The handlers by item and class of arguments."""
        return self._entries


def _key(item: str | None, args: Any) -> tuple[str | None, type]:
    return item, args if isinstance(args, type) else type(args)


def create_default_handler_registry(**items_to_handlers: Any) -> DefaultCheckpointHandlerRegistry:
    """A registry with a handler for each of these items."""
    registry = DefaultCheckpointHandlerRegistry()
    for item, handler in items_to_handlers.items():
        for args in dict.fromkeys(get_registered_args_cls(handler)):
            registry.add(item, args, handler)
    return registry
