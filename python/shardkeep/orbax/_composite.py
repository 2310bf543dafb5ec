"""Several named items in one checkpoint."""

from collections.abc import Iterator, Mapping
from typing import Any

from shardkeep._backend import ArgumentError, Items, NotFoundError, printable
from shardkeep.orbax import _built_in, _registry
from shardkeep.orbax._built_in import BuiltInHandler
from shardkeep.orbax._errors import MissingItemError, unsupported
from shardkeep.orbax._handlers import JsonCheckpointHandler, PyTreeCheckpointHandler
from shardkeep.orbax._job import Job
from shardkeep.orbax._metadata import StepMetadata, step_metadata
from shardkeep.orbax._options import CompositeOptions, files_of
from shardkeep.orbax._registry import CheckpointArgs, register_with_handler
from shardkeep.orbax._saving import Item


class CompositeCheckpointHandler(BuiltInHandler):
    """Items, each in a folder of its own.

    An item's handler is the one given for it here, or else the one that takes its arguments, or
    else the one that saved it.
    """

    _orbax_name = "composite_checkpoint_handler.CompositeCheckpointHandler"

    def __init__(
        self,
        *item_names: str,
        composite_options: CompositeOptions | None = None,
        handler_registry: Any = None,
        **items_and_handlers: Any,
    ) -> None:
        if handler_registry is not None and (item_names or items_and_handlers):
            raise ArgumentError("give either `handler_registry`, or items and their handlers")
        options = composite_options or CompositeOptions()
        self._files = files_of(
            options.file_options, options.atomicity_options, options.temporary_path_class
        )
        self._job = Job.of(options.multiprocessing_options, options.async_options)
        self._names = {*item_names, *items_and_handlers}
        self._bind(items_and_handlers)
        entries = handler_registry.get_all_entries() if handler_registry is not None else {}
        self._registered = {key: _built_in.adopted(each) for key, each in entries.items()}
        self._made: dict[tuple[str, type], Any] = {}

    @classmethod
    def _like(cls, real: Any) -> BuiltInHandler:
        return cls(handler_registry=real._handler_registry)

    def _bind(self, handlers: Mapping[str, Any]) -> None:
        self._given = {name: _built_in.adopted(each) for name, each in handlers.items() if each}

    def _bound(self, name: str) -> Any:
        """The handler that was given for this item, or that it was last used with."""
        known = (*self._made.items(), *self._registered.items())
        found = (handler for (item, _), handler in reversed(known) if item == name)
        return self._given.get(name) or next(found, None)

    def _handler_for(self, name: str, args: Any) -> Any:
        if self._names and name not in self._names and name != "metrics":
            raise ArgumentError(f"the item {name!r} is not one of {sorted(self._names)}")
        for key in ((name, type(args)), (None, type(args))):
            if key in self._registered:
                return self._registered[key]
        if _built_in.is_loose(args):
            return self._bound(name)
        kind, bound = _registry.get_registered_handler_cls(args), self._bound(name)
        return bound if isinstance(bound, kind) else self._instance(name, kind)

    def _instance(self, name: str, kind: type) -> Any:
        if (name, kind) not in self._made:
            self._made[name, kind] = kind()
        return self._made[name, kind]

    def _handler_of_stored(self, items: Items, name: str) -> Any:
        """None if there is no telling."""
        if bound := self._bound(name):
            return bound
        typestr = items.handlers.get(name, "")
        if typestr.endswith(".JsonHandler"):
            return JsonCheckpointHandler("data.json")
        is_tree = typestr.endswith((".PyTreeHandler", ".BasePyTreeCheckpointHandler"))
        kind = PyTreeCheckpointHandler if is_tree else _registry.handler_named(typestr)
        if kind is None:
            return None
        general = (each for (item, _), each in self._registered.items() if item is None)
        return next((each for each in general if type(each) is kind), None) or kind()

    def _older_args(self, name: str, value: Any, kwargs: Any, stored: Items | None) -> Any:
        """The `CheckpointArgs` that a manager's `items` and `save_kwargs` mean."""
        handler = self._bound(name) or (stored and self._handler_of_stored(stored, name))
        if handler is None:
            raise ArgumentError(
                f"no handler is known for the item {name!r}. Pass `args=`, such as "
                "ocp.args.StandardSave(tree), in place of `items`."
            )
        given = () if value is None and stored is not None and not kwargs else (value,)
        return _built_in.as_args(handler, given, dict(kwargs or {}), for_save=stored is None)

    def _items(self, args: Any) -> dict[str, Item]:
        items = {}
        for name, each in _checked(args).items():
            if each is None:
                continue
            if not name or not _registry.is_args(each):
                raise ArgumentError(f"the item {name!r} needs a name, and a class of ocp.args")
            handler = self._handler_for(name, each)
            if (given := self._given.get(name, handler)) is not handler:
                raise ArgumentError(
                    f"the item {name!r} was given a {type(given).__qualname__}, which does not "
                    f"take {type(each).__qualname__}. Use that handler's class of arguments."
                )
            own = _built_in.items_of(handler, each, asynchronous=True)
            if "" not in own:
                unsupported("a Composite inside another", "Give each item a name in the outer one.")
            items[name] = own[""]
        return items

    def _restore(self, items: Items, name: str, args: Any) -> "Composite":
        if name:
            items = items.below(name)
        wanted = dict(_checked(args).items()) or dict.fromkeys(_built_in.present(items))
        return Composite(**{k: self._restore_item(items, k, v) for k, v in sorted(wanted.items())})

    def _restore_item(self, items: Items, name: str, args: Any, known_as: str = "") -> Any:
        """`known_as` is the program's name for the item, if its folder has another."""
        if name not in items.handlers and args is not None and (added := _added(items, name)):
            return _built_in.restore_with(self._handler_for(name, args), added, "", args)
        if name not in items.handlers:
            raise MissingItemError(
                f"{printable(items.url)} has no item {name!r}. It has "
                f"{[each for each in items.handlers if each] or 'a single tree'}."
            )
        if args is not None:
            handler = self._handler_for(known_as or name, args)
        elif handler := self._handler_of_stored(items, name):
            args = _default_args(handler, name)
        else:
            raise ArgumentError(
                f"the item {name!r} was saved by {printable(items.handlers[name]) or '?'}, "
                "which is not registered here. Import it, or name the items to restore in `args`."
            )
        return _built_in.restore_with(handler, items, name, args)

    def _metadata(self, items: Items, name: str) -> StepMetadata:
        if name:
            items = items.below(name)
        described = {}
        for item in (each for each in items.handlers if each and each not in items.absent):
            handler = self._handler_of_stored(items, item)
            described[item] = handler and _built_in.metadata_with(handler, items, item)
        return step_metadata(items, Composite(**described))

    def close(self) -> None:
        """Closes the handlers of the items."""
        handlers = (*self._given.values(), *self._registered.values(), *self._made.values())
        for handler in {id(each): each for each in handlers}.values():
            _built_in.close(handler)


@register_with_handler(CompositeCheckpointHandler, for_save=True, for_restore=True)
class Composite(CheckpointArgs, Mapping[str, Any]):
    """Arguments, or results, by the names of items. Each is an attribute too."""

    def __init__(self, /, **items: Any) -> None:
        self._items = items

    def __getitem__(self, name: str) -> Any:
        if name not in self._items:
            raise MissingItemError(f"there is no item {name!r}, only {list(self._items)}")
        return self._items[name]

    def __getattr__(self, name: str) -> Any:
        if name not in vars(self).get("_items", ()):
            raise AttributeError(f"there is no item {name!r}")
        return self._items[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._items)

    def __len__(self) -> int:
        return len(self._items)

    def __eq__(self, other: object) -> bool:
        return Mapping.__eq__(self, other)

    __hash__ = None  # type: ignore[assignment]

    def __and__(self, other: Mapping[str, Any]) -> "Composite":
        return Composite(**{name: value for name, value in self._items.items() if name in other})

    def __or__(self, other: Mapping[str, Any]) -> "Composite":
        return Composite(**{**self, **other})

    def __repr__(self) -> str:
        return f"Composite({self._items!r})"


def is_composite(args: Any) -> bool:
    """Whether these are the arguments of several items, ours or Orbax's."""
    return isinstance(args, Mapping) and _registry.is_args(args)


def _checked(args: Any) -> Any:
    if not is_composite(args):
        raise ArgumentError(f"this takes ocp.args.Composite, not {type(args).__qualname__}")
    return args


def _added(items: Items, name: str) -> Items | None:
    """What a checkpointer has saved into a step's folder, after the step."""
    try:
        added = items.below(name)
    except NotFoundError:
        return None
    return added if "" in added.handlers else None


def _default_args(handler: Any, name: str) -> Any:
    try:
        return _built_in.as_args(handler, (), {}, for_save=False)
    except TypeError as error:
        raise ArgumentError(
            f"the item {name!r} cannot be restored without arguments ({error}). Name the items to "
            "restore, with their arguments, in `args`."
        ) from None
