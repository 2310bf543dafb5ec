"""Routes the calls of a handler: to the core if it is one of ours, and else to its methods."""

import abc
import dataclasses
import logging
from typing import Any, ClassVar

from shardkeep._backend import (
    ArgumentError,
    Files,
    Items,
    ItemStyle,
    cached_property,
    printable,
    read_items,
)
from shardkeep.orbax import _futures, _registry
from shardkeep.orbax._errors import InvalidLayoutError
from shardkeep.orbax._job import Job, below, handler_path
from shardkeep.orbax._registry import AsyncCheckpointHandler, CheckpointArgs
from shardkeep.orbax._saving import Item, Request
from shardkeep.orbax._warnings import Once, listed

_log = logging.getLogger("shardkeep")
_ORBAX_HANDLERS = "orbax.checkpoint._src.handlers"


@dataclasses.dataclass
class _Loose(CheckpointArgs):
    """What goes to a handler that has no class of arguments, as it was given."""

    args: tuple[Any, ...]
    kwargs: dict[str, Any]


class BuiltInHandler(AsyncCheckpointHandler):
    """A handler whose items the core stores itself.

    A checkpointer asks it for items, and makes one save of them all. Its public methods are for
    handlers that wrap it: each of those saves is a checkpoint of its own.
    """

    _orbax_name: ClassVar[str]
    _job = Job()
    _files = Files()

    @cached_property
    def _once(self) -> Once:
        return Once()

    @classmethod
    def typestr(cls) -> str:
        """The name that stock Orbax knows it by."""
        own = vars(cls).get("_orbax_name")
        return f"{_ORBAX_HANDLERS}.{own}" if own else super().typestr()

    @abc.abstractmethod
    def _items(self, args: Any) -> dict[str, Item]: ...

    @abc.abstractmethod
    def _restore(self, items: Items, name: str, args: Any) -> Any: ...

    def _metadata(self, items: Items, name: str) -> Any:
        return None

    @classmethod
    def _like(cls, real: Any) -> "BuiltInHandler":
        """Ours, with the settings of this handler of the real Orbax."""
        return cls()

    @classmethod
    def _own_class(cls) -> type["BuiltInHandler"]:
        return next(each for each in cls.__mro__ if "_orbax_name" in vars(each))

    def _request(self, args: Any, kwargs: Any, *, background: bool) -> Request:
        given = as_args(self._own_class(), args, kwargs, for_save=True)
        files = dataclasses.replace(self._files, among_others=True)
        return Request(lambda: self._items(given), background, files=files, once=self._once)

    def save(self, directory: Any, *args: Any, **kwargs: Any) -> None:
        """Saves into `directory`, which may hold other files."""
        self._request(args, kwargs, background=False).start(directory, self._job)

    async def async_save(self, directory: Any, *args: Any, **kwargs: Any) -> list[_futures.Future]:
        """Captures the item, and returns a future of its commit."""
        running = self._request(args, kwargs, background=True).start(directory, self._job)
        return [_futures.in_background(running.wait)]

    def restore(self, directory: Any, *args: Any, **kwargs: Any) -> Any:
        """Reads the item in `directory`."""
        given = as_args(self._own_class(), args, kwargs, for_save=False)
        return read_items(directory, lambda items: self._restore(items, "", given))

    def metadata(self, directory: Any) -> Any:
        """Describes the item in `directory`."""
        return read_items(directory, lambda items: self._metadata(items, ""))


def _inherits(handler: Any, *methods: str) -> bool:
    """Whether it is built in, or a subclass that leaves these methods as they are."""
    if not isinstance(handler, BuiltInHandler):
        return False
    kind, own = type(handler), handler._own_class()
    return all(getattr(kind, m) is getattr(own, m) and m not in vars(handler) for m in methods)


def adopted(handler: Any) -> Any:
    """The handler, or ours in place of one of the real Orbax's own."""
    if not all(callable(getattr(handler, name, None)) for name in ("save", "restore")):
        raise ArgumentError(f"a handler has `save` and `restore`, and {handler!r} does not")
    if isinstance(handler, type):
        raise ArgumentError(f"give an instance of {handler.__qualname__}, and not the class")
    if _registry.is_real(type(handler)):
        ours: Any = _registry.handler_named(_registry.typestr_of(handler))
        if hasattr(ours, "_like"):
            return ours._like(handler)
    return handler


def as_args(handler: Any, args: tuple[Any, ...], kwargs: dict[str, Any], *, for_save: bool) -> Any:
    """The `CheckpointArgs` among a call's arguments, or those that its older spelling means."""
    given = kwargs.get("args")
    if given is not None and not _registry.is_args(given):
        raise ArgumentError(f"`args` must be a class of ocp.args, not {type(given).__qualname__}")
    given = given if given is not None else next(filter(_registry.is_args, args), None)
    kwargs = {name: value for name, value in kwargs.items() if name != "args"}
    if given is not None:
        warn_of_unused(kwargs)
        return given
    kind = _registry.args_class(handler, for_save=for_save)
    if kind is None and _inherits(handler, *(("save", "async_save") if for_save else ("restore",))):
        kind = _registry.args_class(handler._own_class(), for_save=for_save)
    return _Loose(args, kwargs) if kind is None else kind(*args, **kwargs)


def warn_of_unused(beside: dict[str, Any]) -> None:
    """Orbax ignores what a call has beside its `CheckpointArgs`, so that cannot be an error."""
    if names := [f"`{name}`" for name, value in beside.items() if value is not None]:
        _log.warning("%s: ignored beside `args`, which alone says what to do", ", ".join(names))


def is_loose(args: Any) -> bool:
    """Whether `as_args` found no class for them."""
    return isinstance(args, _Loose)


def _call(method: Any, folder: Any, args: Any) -> Any:
    if isinstance(args, _Loose):
        return method(folder, *args.args, **args.kwargs)
    return method(folder, args=args)


def items_of(handler: Any, args: Any, *, asynchronous: bool) -> dict[str, Item]:
    """What `handler` wants saved. Only a composite one gives names other than ""."""
    if _inherits(handler, "save", "async_save", "finalize"):
        if isinstance(args, _Loose):
            args = as_args(handler._own_class(), args.args, args.kwargs, for_save=True)
        items: dict[str, Item] = handler._items(args)
        return items

    def write(folder: Any) -> Any:
        if asynchronous and hasattr(handler, "async_save"):
            return _futures.run(_call(handler.async_save, folder, args))
        _call(handler.save, folder, args)
        return None

    style = ItemStyle(_registry.typestr_of(handler), custom=True)
    return {"": Item(style, write=write, finalize=getattr(handler, "finalize", None))}


def folder_to_read(items: Items, name: str) -> Any:
    """The folder of an item, for code of the program's own that is about to read it."""
    items.expect_direct_read(name)
    return handler_path(below(items.url, name))


def restore_with(handler: Any, items: Items, name: str, args: Any) -> Any:
    """Reads one item. Files that a custom handler wrote are checked before it sees them."""
    items.check_files(name)
    if _inherits(handler, "restore"):
        return handler._restore(items, name, args)
    return _call(handler.restore, folder_to_read(items, name), args)


def metadata_with(handler: Any, items: Items, name: str) -> Any:
    """Describes one item, if its handler can."""
    if _inherits(handler, "metadata"):
        return handler._metadata(items, name)
    describe = getattr(handler, "metadata", None)
    return describe(folder_to_read(items, name)) if describe else None


def present(items: Items) -> list[str]:
    """The names of the items, for a caller that wants whichever there are."""
    if not any(items.handlers.values()) and "" not in items.handlers:
        holds = f"holds only {listed(list(items.handlers))}" if items.handlers else "is empty"
        raise InvalidLayoutError(f"there is no checkpoint at {printable(items.url)}: it {holds}")
    # Some releases of Orbax list a descriptor that they never wrote.
    if gone := [printable(name) for name in sorted(items.absent - {"descriptor"})]:
        _log.warning("%s lists items that have no folder: %s", printable(items.url), listed(gone))
    return [name for name in items.handlers if name and name not in items.absent]


def close(handler: Any) -> None:
    """Closes a handler, which need not derive from ours."""
    getattr(handler, "close", lambda: None)()
