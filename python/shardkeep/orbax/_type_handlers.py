"""Type handlers, by which a program saves leaves of its own classes, and their registry.

The four standard handlers write nothing themselves: they hand their values to the save of the tree
through each leaf's `ParamInfo`. `_typed_leaves` makes those, and calls the handlers.
"""

import abc
import dataclasses
import enum
from collections.abc import Callable, Sequence
from typing import Any, ClassVar, Self

import jax
import numpy as np

from shardkeep._backend import ArgumentError
from shardkeep.orbax._errors import refuse_given, unsupported
from shardkeep.orbax._futures import Future
from shardkeep.orbax._leaf_args import RestoreArgs


@dataclasses.dataclass(kw_only=True)
class ParamInfo:
    """One leaf, for its handler. `path` is a free name for its files, in the tree's folder."""

    name: str
    parent_dir: Any
    path: Any = None
    keypath: Any = None
    skip_deserialize: bool | None = None
    byte_limiter: Any = None
    device_host_byte_limiter: Any = None
    is_ocdbt_checkpoint: bool | None = None
    use_compression: bool | None = None
    compression_spec: Any = None
    use_zarr3: bool | None = False
    ocdbt_target_data_file_size: int | None = None
    ts_context: Any = None
    value_typestr: str | None = None
    enable_pinned_host_transfer: bool = False
    raise_array_data_missing_error: bool = True
    write_shape: tuple[int, ...] | None = None
    is_prioritized_key_fn: Any = None
    copy_device_arrays_for_async_transfer: bool = False
    # The save or the restore that the leaf belongs to.
    _tree: Any = dataclasses.field(default=None, repr=False, compare=False)

    def __post_init__(self) -> None:
        if self.path is None:
            self.path = self.parent_dir / self.name

    def replace(self, **kwargs: Any) -> Self:
        """A copy with other values for some fields."""
        return dataclasses.replace(self, **kwargs)

    async def await_path_creation(self) -> None:
        """Returns at once, since the tree's folder is there already."""


class TypeHandler(abc.ABC):
    """Saves and restores the leaves of one class, all of a tree's at once."""

    @abc.abstractmethod
    def typestr(self) -> str:
        """The name under which a checkpoint remembers this handler."""

    @abc.abstractmethod
    async def metadata(self, infos: Sequence[ParamInfo]) -> Sequence[Any]:
        """Describes each leaf."""

    @abc.abstractmethod
    async def serialize(
        self, values: Sequence[Any], infos: Sequence[ParamInfo], args: Any = None
    ) -> Sequence[Future]:
        """Captures the values, and returns what the commit has to wait for."""

    @abc.abstractmethod
    async def deserialize(self, infos: Sequence[ParamInfo], args: Any = None) -> Sequence[Any]:
        """Reads each leaf."""

    def finalize(self, directory: Any) -> None:  # noqa: B027
        """Called on process 0, once every process has written and before the commit."""


class StandardTypeHandler(TypeHandler):
    """Has the core store its values, with the rest of the tree."""

    _typestr: ClassVar[str]
    _kind: ClassVar[Any]
    callback: Any = None

    def typestr(self) -> str:
        """The name that stock Orbax knows it by."""
        return self._typestr

    async def metadata(self, infos: Sequence[ParamInfo]) -> Sequence[Any]:
        """Describes each leaf."""
        return [_tree_of(info).describe_stored(info) for info in infos]

    async def serialize(
        self, values: Sequence[Any], infos: Sequence[ParamInfo], args: Any = None
    ) -> Sequence[Future]:
        """Adds the values to the save."""
        for value, info in zip(values, infos, strict=True):
            _tree_of(info).store(info, self._stored(value))
        return []

    async def deserialize(self, infos: Sequence[ParamInfo], args: Any = None) -> Sequence[Any]:
        """Reads each leaf as this handler's class."""
        if not infos:
            return []
        wanted = [self._args(each or RestoreArgs()) for each in args or [None] * len(infos)]
        return list(_tree_of(infos[0]).read_stored(infos, wanted))

    def _stored(self, value: Any) -> Any:
        return value

    def _args(self, args: Any) -> Any:
        return dataclasses.replace(args, restore_type=self._kind)


def _tree_of(info: ParamInfo) -> Any:
    if info._tree is None:
        unsupported("a standard type handler outside a tree", "Save the value with a checkpointer.")
    return info._tree


def _check_key(handler: TypeHandler, metadata_key: str | None) -> None:
    refuse_given(type(handler).__name__, "Leave it out.", metadata_key=metadata_key)


class NumpyHandler(StandardTypeHandler):
    """NumPy's arrays, and whatever converts to one."""

    _typestr = "np.ndarray"
    _kind: ClassVar[Any] = np.ndarray

    def __init__(
        self,
        metadata_key: str | None = None,
        ocdbt_process_id: str | None = None,
        deepcopy_host_arrays: bool = True,
    ) -> None:
        _check_key(self, metadata_key)

    def _stored(self, value: Any) -> Any:
        return np.asarray(value)


class ScalarHandler(NumpyHandler):
    """Numbers."""

    _typestr, _kind = "scalar", None

    def _stored(self, value: Any) -> Any:
        return value if isinstance(value, _SCALARS) else np.asarray(value)[()]

    def _args(self, args: Any) -> Any:
        is_number = isinstance(args.restore_type, type) and issubclass(args.restore_type, _SCALARS)
        return args if is_number else super()._args(args)


class StringHandler(StandardTypeHandler):
    """Strings."""

    _typestr, _kind = "string", str

    def __init__(self, filename: str | None = None) -> None:
        refuse_given("StringHandler", "Leave it out.", filename=filename)


class ArrayHandler(StandardTypeHandler):
    """JAX's arrays. `callback` hears of their progress; the other options have no effect."""

    _typestr, _kind = "jax.Array", jax.Array

    def __init__(
        self,
        metadata_key: str | None = None,
        primary_host: int | None = 0,
        replica_id: int | None = 0,
        use_replica_parallel: bool | None = None,
        min_slice_bytes_for_replica_parallel: int | None = None,
        max_replicas_for_replica_parallel: int | None = None,
        enable_write_sharding_file: bool = True,
        array_metadata_store: Any = None,
        enable_replica_parallel_separate_folder: bool = False,
        dispatcher: Any = None,
        callback: Any = None,
        balance_arrays_across_replicas: bool = False,
        *,
        dispatcher_restore_concurrent_bytes: int | None = None,
    ) -> None:
        _check_key(self, metadata_key)
        refuse_given(type(self).__name__, "It needs Pathways.", dispatcher=dispatcher)
        self.callback = callback

    def has_dispatcher(self) -> bool:
        """False, since that takes Pathways."""
        return False


class SingleReplicaArrayHandler(ArrayHandler):
    """The same as `ArrayHandler`: each process reads what its devices need."""

    def __init__(
        self,
        replica_axis_index: int | None = 0,
        primary_replica_id: int | None = 0,
        broadcast_memory_limit_bytes: int | None = None,
        broadcast_memory_scaling_factor: float | None = 0.75,
        broadcast_dcn_arena_bytes_per_host: int | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)


class TransferPriority(enum.Enum):
    """A hint with no effect: every array is captured before `save` returns."""

    SYNCHRONOUS = 0
    ASYNCHRONOUS_PRIORITIZED = 1
    ASYNCHRONOUS_DEPRIORITIZED = 2
    UNKNOWN = 3


class SerializationStatusCallback:
    """Hears of each of JAX's arrays in a save. They all pass each stage together."""

    def key_priority(self, keypath: Any, /) -> TransferPriority:
        """Never asked."""
        return TransferPriority.SYNCHRONOUS

    def on_transfer_start(self, keypath: Any, /) -> None:
        """Before the capture."""

    def on_transfer_end(self, keypath: Any, /) -> None:
        """After the capture."""

    def on_write_start(self, keypath: Any, /) -> None:
        """Likewise."""

    def on_write_end(self, keypath: Any, /) -> None:
        """After the commit."""


_SCALARS = (int, float, bytes, np.number)
_STANDARD: dict[type, type[StandardTypeHandler]] = {
    **dict.fromkeys(_SCALARS, ScalarHandler),
    np.ndarray: NumpyHandler,
    jax.Array: ArrayHandler,
    str: StringHandler,
}


def is_standard(kind: Any, handler: Any) -> bool:
    """Whether the core does with such leaves just what this handler would."""
    usual = next((each for base, each in _STANDARD.items() if issubclass(kind, base)), None)
    return type(handler) is usual or (usual, type(handler)) == (
        ArrayHandler,
        SingleReplicaArrayHandler,
    )


class TypeHandlerRegistry:
    """Handlers by the class of a leaf, and by their `typestr`.

    Attributes:
        is_standard: Whether the core handles all its types, so that no leaf need be looked up.
    """

    def __init__(self, *handlers: tuple[Any, TypeHandler]) -> None:
        self._by_type: list[tuple[Callable[[Any], bool], TypeHandler]] = []
        self._by_typestr: dict[str, TypeHandler] = {}
        self.is_standard = True
        for kind, handler in handlers:
            self.add(kind, handler, override=True)

    def add(
        self,
        ty: Any,
        handler: TypeHandler,
        func: Callable[[Any], bool] | None = None,
        override: bool = False,
        ignore_warnings: bool = False,
    ) -> None:
        """Adds a handler for the subclasses of `ty`, or for the classes that `func` accepts."""
        taken = next((i for i, (takes, _) in enumerate(self._by_type) if takes(ty)), None)
        if not override and (taken is not None or handler.typestr() in self._by_typestr):
            raise ArgumentError(
                f"there is a type handler for {ty} or for the typestr {handler.typestr()!r} "
                "already. Pass override=True to replace it."
            )
        entry = (func or (lambda kind: issubclass(kind, ty)), handler)
        # One for a subclass goes before the one that has it now, which keeps the other classes.
        self._by_type.insert(len(self._by_type) if taken is None else taken, entry)
        self._by_typestr[handler.typestr()] = handler
        self.is_standard &= func is None and is_standard(ty, handler)

    def get(self, ty: Any) -> TypeHandler:
        """The handler for a class or a `typestr`. Raises a ValueError if there is none."""
        if (found := self.find(ty)) is None:
            raise ArgumentError(f"there is no type handler for {ty!r}. Register one.")
        return found

    def has(self, ty: Any) -> bool:
        """Whether `get` has an answer."""
        return self.find(ty) is not None

    def find(self, ty: Any) -> TypeHandler | None:
        """Like `get`, but None if there is none."""
        if isinstance(ty, str):
            return self._by_typestr.get(ty)
        return next((handler for takes, handler in self._by_type if takes(ty)), None)


GLOBAL_REGISTRY = TypeHandlerRegistry(*((kind, make()) for kind, make in _STANDARD.items()))


def checked_registry(registry: Any) -> TypeHandlerRegistry:
    """Refuses one that is not ours."""
    if not isinstance(registry, TypeHandlerRegistry):
        unsupported(
            f"a `type_handler_registry` of the class {type(registry).__name__}",
            "Leave it out, or make it with ocp.type_handlers.create_type_handler_registry.",
        )
    return registry


def create_type_handler_registry(*handlers: tuple[Any, TypeHandler]) -> TypeHandlerRegistry:
    """A registry for one `PyTreeCheckpointHandler`, from pairs of a class and its handler."""
    return TypeHandlerRegistry(*handlers)


def register_type_handler(
    ty: Any, handler: TypeHandler, func: Callable[[Any], bool] | None = None, override: bool = False
) -> None:
    """Has every handler of trees give the leaves of class `ty` to `handler`."""
    GLOBAL_REGISTRY.add(ty, handler, func, override)


def register_standard_handlers_with_options(**kwargs: Any) -> None:
    """Registers an `ArrayHandler` with these options."""
    options = {k: v for k, v in kwargs.items() if k not in ("use_ocdbt", "ts_context")}
    register_type_handler(jax.Array, ArrayHandler(**options), override=True)


def get_type_handler(ty: Any) -> TypeHandler:
    """The registered handler for a class or a `typestr`."""
    return GLOBAL_REGISTRY.get(ty)


def has_type_handler(ty: Any) -> bool:
    """Whether `get_type_handler` has an answer."""
    return GLOBAL_REGISTRY.has(ty)


def supported_types() -> list[Any]:
    """The classes that have standard handlers."""
    return list(_STANDARD)


def check_input_arguments(*args: Sequence[Any]) -> None:
    """Refuses lists of different lengths, for a handler's methods."""
    if len({len(each) for each in args}) > 1:
        raise ArgumentError(f"a type handler got lists of the lengths {[len(x) for x in args]}")
