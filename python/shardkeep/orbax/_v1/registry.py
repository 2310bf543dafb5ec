"""The handlers of the v1 API by the items that they take, and the choice of one for an item."""

from collections.abc import Awaitable, Callable, Sequence
from typing import Any, Protocol, Self, TypeVar, runtime_checkable

from shardkeep._backend import ArgumentError
from shardkeep.orbax._errors import MissingItemError, unsupported

_Item = TypeVar("_Item")
_Target = TypeVar("_Target")
_Class = TypeVar("_Class", bound=type)


@runtime_checkable
class StatefulCheckpointable(Protocol):
    """An object that saves itself and loads in place, as Grain's iterators do."""

    async def save(self, directory: Any) -> Awaitable[None]:
        """Captures the state, and returns the work of writing it."""

    async def load(self, directory: Any) -> Awaitable[None]:
        """Returns the work of reading the state."""


class CheckpointableHandler(Protocol[_Item, _Target]):
    """Writes and reads one kind of item. It is made with no arguments, anew for each call."""

    async def save(self, directory: Any, checkpointable: _Item) -> Awaitable[None]:
        """Captures the item, and returns the work of writing it."""

    async def load(
        self, directory: Any, abstract_checkpointable: _Target | None = None
    ) -> Awaitable[_Item]:
        """Returns the work of reading the item."""

    async def metadata(self, directory: Any) -> _Target:
        """Describes the item, in a form that can be the target of `load`."""

    def is_handleable(self, checkpointable: Any) -> bool:
        """Whether it can save this."""

    def is_abstract_handleable(self, abstract_checkpointable: Any) -> bool | None:
        """Whether it can load like this."""


def is_stateful(value: Any) -> bool:
    """Whether it is an object that saves itself."""
    return isinstance(value, StatefulCheckpointable) and not isinstance(value, type)


def typestr(handler_cls: type) -> str:
    """The name under which a checkpoint remembers a handler."""
    own: str | None = vars(handler_cls).get("_typestr")
    return own or f"{handler_cls.__module__}.{handler_cls.__qualname__}"


class CheckpointableHandlerRegistry:
    """Classes of handlers, each for one name or for any item that it takes. Later ones go first."""

    def __init__(self) -> None:
        self._entries: list[tuple[type, str | None]] = []
        self._other_typestrs: dict[type, Sequence[str]] = {}

    def add(
        self,
        handler_type: type,
        *,
        checkpointable_name: str | None = None,
        secondary_typestrs: Sequence[str] | None = None,
    ) -> Self:
        """`secondary_typestrs` name other handlers whose items this one can load."""
        if not isinstance(handler_type, type):
            raise ArgumentError(f"a registry takes the class of a handler, not {handler_type!r}")
        if checkpointable_name and self.has(checkpointable_name):
            raise ArgumentError(f"the registry already has a handler for {checkpointable_name!r}")
        if not checkpointable_name and any(kind is handler_type for kind, _ in self._entries):
            raise ArgumentError(f"the registry already has {handler_type.__qualname__}")
        self._entries.append((handler_type, checkpointable_name))
        if secondary_typestrs:
            self._other_typestrs[handler_type] = secondary_typestrs
        return self

    def get(self, checkpointable_name: str) -> type:
        """Raises a KeyError if no handler is registered for that name."""
        for kind, name in self._entries:
            if name == checkpointable_name:
                return kind
        raise MissingItemError(f"the registry has no handler for {checkpointable_name!r}")

    def has(self, checkpointable_name: str) -> bool:
        """Whether `get` has an answer."""
        return any(name == checkpointable_name for _, name in self._entries)

    def get_all_entries(self) -> Sequence[tuple[type, str | None]]:
        """Each class, with its name or None."""
        return self._entries

    def get_secondary_typestrs(self, handler_type: type) -> Sequence[str]:
        """As they were given to `add`."""
        return self._other_typestrs.get(handler_type, [])


class ReadOnlyCheckpointableHandlerRegistry(CheckpointableHandlerRegistry):
    """A view of another."""

    def __init__(self, registry: CheckpointableHandlerRegistry) -> None:
        vars(self).update(vars(registry))

    def add(self, handler_type: type, **options: Any) -> Self:
        """Raises."""
        unsupported("adding to this registry", "Assign a handlers.local_registry() in its place.")


_GLOBAL = CheckpointableHandlerRegistry()


def global_registry() -> CheckpointableHandlerRegistry:
    """The one that a `Context` has by default."""
    return _GLOBAL


def local_registry(
    other_registry: Any = None, *, include_global_registry: bool = True
) -> CheckpointableHandlerRegistry:
    """A new registry, with the handlers of the global one and then those of `other_registry`."""
    made = CheckpointableHandlerRegistry()
    for source in filter(None, (_GLOBAL if include_global_registry else None, other_registry)):
        for kind, name in source.get_all_entries():
            others = source.get_secondary_typestrs(kind)
            made.add(kind, checkpointable_name=name, secondary_typestrs=others)
    return made


def register_handler(
    cls: _Class,
    *,
    checkpointable_name: str | None = None,
    secondary_typestrs: Sequence[str] | None = None,
) -> _Class:
    """Adds a handler to the global registry. It can decorate the class."""
    _GLOBAL.add(cls, checkpointable_name=checkpointable_name, secondary_typestrs=secondary_typestrs)
    return cls


def _instance(kind: type) -> Any:
    try:
        return kind()
    except TypeError as error:
        raise ArgumentError(
            f"the handler {kind.__qualname__} must be possible to make with no arguments: {error}"
        ) from error


def _named(registry: Any, name: str) -> Any:
    return _instance(registry.get(name)) if registry.has(name) else None


def _last_that(registry: Any, takes: Callable[[Any], Any]) -> Any:
    kinds = (kind for kind, name in reversed(registry.get_all_entries()) if name is None)
    return next(filter(takes, map(_instance, kinds)), None)


def handler_to_save(registry: Any, name: str, value: Any) -> Any:
    """The one for this name, unless the value saves itself; else the last that takes it."""
    named = _named(registry, name)
    if named is not None and not is_stateful(value):
        return named
    return _last_that(registry, lambda each: each.is_handleable(value)) or named


def handler_to_load(registry: Any, name: str, target: Any, saved_by: str) -> Any:
    """The first that suits `target` of: the one for this name, the one that saved the item, and the
    others from the last on. It may be None."""
    savers = (
        kind
        for kind, _ in reversed(registry.get_all_entries())
        if saved_by == typestr(kind) or saved_by in registry.get_secondary_typestrs(kind)
    )
    named, saver = _named(registry, name), next(map(_instance, savers), None)
    # A name that is only bound by default must not hide what the item is.
    saver_first = is_stateful(target) or "_typestr" in vars(type(named))
    for each in filter(None, (saver, named) if saver_first else (named, saver)):
        if target is None or each.is_abstract_handleable(target):
            return each
    if target is None:
        return None
    return _last_that(registry, lambda each: each.is_abstract_handleable(target)) or saver or named
