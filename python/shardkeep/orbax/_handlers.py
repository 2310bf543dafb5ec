"""The handlers of trees, arrays and JSON, and their arguments."""

import dataclasses
import numbers
from typing import Any

import jax
import numpy as np

from shardkeep._backend import (
    ArgumentError,
    ArrayForm,
    Entry,
    Items,
    ItemStyle,
    Leaf,
    LeafTypeError,
    MismatchError,
    collector_paused,
    from_json,
    printable,
    shown,
    to_json,
)
from shardkeep.orbax import _futures
from shardkeep.orbax._built_in import BuiltInHandler, as_args
from shardkeep.orbax._errors import refuse_given
from shardkeep.orbax._flat import args_by_keys, holds_nothing, to_flat_dict
from shardkeep.orbax._job import Job, below, handler_path
from shardkeep.orbax._leaf_args import ArrayRestoreArgs, args_like, completed, layout_of
from shardkeep.orbax._metadata import TreeMetadata, unwrapped
from shardkeep.orbax._multihost import writes_shared_files
from shardkeep.orbax._options import MultiprocessingOptions, check_tree_metadata_options
from shardkeep.orbax._registry import CheckpointArgs, register_with_handler
from shardkeep.orbax._saving import Item
from shardkeep.orbax._stored_tree import StoredTree
from shardkeep.orbax._transforms import restore_transformed
from shardkeep.orbax._type_handlers import GLOBAL_REGISTRY, checked_registry
from shardkeep.orbax._typed_leaves import open_tree, with_type_handlers

# Orbax's limits are in decimal gigabytes.
_GB = 10**9


class _TreeHandler(BuiltInHandler):
    """What the handlers of trees share. Each takes the other's arguments too."""

    _types: Any = GLOBAL_REGISTRY
    _check_leaf: Any = None

    def _configure(
        self,
        limits_gb: tuple[Any, ...],
        processes: MultiprocessingOptions | None,
        *,
        ocdbt: bool | None,
        zarr3: bool | None,
        compression: bool | None,
    ) -> None:
        self._memory_limit = memory_limit(limits_gb, unit=_GB)
        self._job = Job.of(processes)
        self._style = tree_style(self._own_class().typestr(), ocdbt, zarr3, compression)

    def _items(self, args: Any) -> dict[str, Item]:
        _check_args(self, args, "save", "save_args")
        if unwrapped(args.item) is not args.item:
            raise ArgumentError("this is the metadata of a tree. Save the tree itself.")
        item = Item(
            self._style,
            args.item,
            args.save_args,
            self._check_leaf,
            memory_limit=self._memory_limit,
            metadata=getattr(args, "custom_metadata", None),
        )
        return {"": with_type_handlers(item, self._own_class().typestr(), self._types, self._job)}

    def _restore(self, items: Items, name: str, args: Any) -> Any:
        _check_args(self, args, "restore", "strict", "transforms")
        with collector_paused():
            fallback = getattr(args, "fallback_sharding", None)
            tree = open_tree(items, name, self._types, self._once, fallback)
            item = unwrapped(args.item)
            if hasattr(args, "strict"):
                how = {"strict": args.strict, "layouts": args.support_layout}
                return tree.restore(item, lambda _, like, leaf: args_for_target(like, leaf, **how))
            refuse_given(
                "PyTreeRestore",
                "Use `transforms`, or shardkeep.load(rename=...).",
                legacy_transform_fn=args.legacy_transform_fn,
            )
            if args.transforms is not None:
                return restore_transformed(tree, item, args)
            return restore_by_args(tree, item, args.restore_args, partial=args.partial_restore)

    def _metadata(self, items: Items, name: str) -> TreeMetadata:
        return open_tree(items, name, self._types, self._once).metadata(below(items.url, name))


def memory_limit(given: tuple[Any, ...], unit: int = 1) -> int | None:
    """The least of the limits that are given, in bytes."""
    limits = [limit for limit in given if limit not in (None, "auto")]
    if any(not isinstance(limit, int | float | np.number) or not limit > 0 for limit in limits):
        raise ArgumentError(f"a limit on memory must be a positive number, but they are {limits}")
    return int(min(limits) * unit) if limits else None


def tree_style(
    typestr: str, ocdbt: bool | None, zarr3: bool | None, compression: bool | None, v1: bool = False
) -> ItemStyle:
    """An option that is None leaves shardkeep's own choice."""
    chunk_files = ocdbt is not None and not ocdbt
    return ItemStyle(
        typestr,
        # Whoever asks Orbax for plain folders gets Zarr v2, unless they say otherwise.
        zarr2=chunk_files if zarr3 is None else not zarr3,
        chunk_files=chunk_files,
        v1=v1,
        compressed=bool(compression),
    )


def _check_args(handler: _TreeHandler, args: Any, verb: str, *any_of: str) -> None:
    """Goes by their fields, since they may be the real Orbax's."""
    if not any(hasattr(args, name) for name in any_of):
        kind = handler._own_class().__name__.removesuffix("CheckpointHandler")
        raise ArgumentError(
            f"{type(handler).__qualname__} cannot {verb} with {type(args).__qualname__}. "
            f"Use ocp.args.{kind}{verb.title()}."
        )


def restore_by_args(tree: StoredTree, item: Any, restore_args: Any, *, partial: bool) -> Any:
    """Each leaf is as `restore_args` has it, or as saved. `item` only completes those."""
    given = args_by_keys(restore_args)
    if strays := given.keys() - tree.index.keys():
        strays -= to_flat_dict(item, keep_empty_nodes=True).keys()
    if strays and not partial:
        raise MismatchError(
            f"`restore_args` has {printable('.'.join(min(strays))) or 'one value'}, where "
            "the tree has no leaf. Give it the same structure as the tree."
        )
    return tree.restore(
        item, lambda name, value, _leaf: completed(given.get(name), value), partial=partial
    )


def args_for_target(value: Any, leaf: Leaf, *, strict: bool = True, layouts: bool = False) -> Any:
    """Gives a stored leaf the class, dtype and sharding of its value in a target, if it has one."""
    if value is None:
        return None
    sharding = layout_of(value, with_format=layouts)
    is_open = sharding is None and isinstance(value, jax.ShapeDtypeStruct)
    if is_open and leaf.form is ArrayForm.JAX:
        return ArrayRestoreArgs(dtype=value.dtype, global_shape=value.shape, strict=strict)
    return args_like(value, sharding, strict=strict)


class PyTreeCheckpointHandler(_TreeHandler):
    """Any pytree. A layout option that is not given leaves shardkeep's own choice."""

    _orbax_name = "pytree_checkpoint_handler.PyTreeCheckpointHandler"

    def __init__(
        self,
        aggregate_filename: str | None = None,
        *,
        save_concurrent_gb: float | None = None,
        restore_concurrent_gb: float | None = None,
        save_device_host_concurrent_gb: float | str | None = None,
        memory_limit_options: Any = None,
        use_ocdbt: bool | None = None,
        use_zarr3: bool | None = None,
        use_compression: bool | None = None,
        multiprocessing_options: MultiprocessingOptions | None = None,
        type_handler_registry: Any = None,
        handler_impl: Any = None,
        pytree_metadata_options: Any = None,
        array_metadata_validator: Any = None,
        enable_pinned_host_transfer: bool | None = None,
        is_prioritized_key_fn: Any = None,
        copy_device_arrays_for_async_transfer: bool = False,
        **others: Any,
    ) -> None:
        if aggregate_filename != "checkpoint":
            others["aggregate_filename"] = aggregate_filename
        _refuse_others(self, {**others, "handler_impl": handler_impl})
        check_tree_metadata_options(pytree_metadata_options)
        if type_handler_registry is not None:
            self._types = checked_registry(type_handler_registry)
        if save_device_host_concurrent_gb == "auto" and memory_limit_options is not None:
            save_device_host_concurrent_gb = memory_limit_options.max_transfer_concurrent_gb
        self._configure(
            (save_concurrent_gb, save_device_host_concurrent_gb),
            multiprocessing_options,
            ocdbt=use_ocdbt,
            zarr3=use_zarr3,
            compression=use_compression,
        )

    @classmethod
    def _like(cls, real: Any) -> BuiltInHandler:
        return cls(**_settings_of(real))


class StandardCheckpointHandler(_TreeHandler):
    """A tree of arrays and numbers, which a restore makes like its target."""

    _orbax_name = "standard_checkpoint_handler.StandardCheckpointHandler"

    def __init__(
        self,
        *,
        save_concurrent_gb: float | None = None,
        restore_concurrent_gb: float | None = None,
        multiprocessing_options: MultiprocessingOptions | None = None,
        pytree_metadata_options: Any = None,
        use_ocdbt: bool | None = None,
        use_zarr3: bool | None = None,
        use_compression: bool | None = None,
        **others: Any,
    ) -> None:
        _refuse_others(self, others)
        check_tree_metadata_options(pytree_metadata_options)
        self._configure(
            (save_concurrent_gb,),
            multiprocessing_options,
            ocdbt=use_ocdbt,
            zarr3=use_zarr3,
            compression=use_compression,
        )

    @classmethod
    def _like(cls, real: Any) -> BuiltInHandler:
        return cls(**_settings_of(getattr(real, "_impl", None)))

    def _items(self, args: Any) -> dict[str, Item]:
        items = super()._items(args)
        if args.item is None or isinstance(args.item, jax.Array | numbers.Number):
            raise ArgumentError(
                "StandardSave takes a tree. For one array or number, use ArraySave."
            )
        return items

    @staticmethod
    def _check_leaf(entry: Entry) -> Any:
        value = entry.value
        if isinstance(value, (jax.Array, np.ndarray, int, float)) or holds_nothing(entry):
            return value
        if hasattr(value, "__array__"):
            return np.asarray(value)
        raise ArgumentError(
            f"{shown(entry.path)} is of type {printable(type(value).__qualname__)}, and "
            "StandardSave takes only arrays and numbers. Use PyTreeSave."
        )


def _settings_of(real: Any) -> dict[str, Any]:
    """Of a real PyTree handler. One that is Orbax's default counts as not given."""
    limits: Any = (
        getattr(real, f"_save_{kind}concurrent_bytes", None) for kind in ("", "device_host_")
    )
    given = [each / _GB for each in limits if each not in (None, "auto", 96 * _GB)]
    return {
        "use_ocdbt": getattr(real, "_use_ocdbt", None),
        "use_zarr3": getattr(real, "_use_zarr3", None) or None,
        "save_concurrent_gb": min(given, default=None),
    }


def _refuse_others(handler: Any, others: dict[str, Any]) -> None:
    advice = "Leave it out: shardkeep has one way to store leaves and their metadata."
    refuse_given(type(handler).__name__, advice, **others)


class ArrayCheckpointHandler(_TreeHandler):
    """One array or number."""

    _orbax_name = "array_checkpoint_handler.ArrayCheckpointHandler"

    def __init__(self, checkpoint_name: str | None = None) -> None:
        self._key = checkpoint_name or "checkpoint"
        self._configure((), None, ocdbt=None, zarr3=None, compression=None)

    @classmethod
    def _like(cls, real: Any) -> BuiltInHandler:
        return cls(getattr(real, "_checkpoint_name", None))

    def _items(self, args: Any) -> dict[str, Item]:
        if not isinstance(args.item, jax.Array | np.ndarray | np.number | int | float):
            raise LeafTypeError(f"ArraySave takes an array or a number, not {type(args.item)}")
        return {"": Item(self._style, {self._key: args.item}, {self._key: args.save_args})}

    def _restore(self, items: Items, name: str, args: Any) -> Any:
        tree = StoredTree(items, name, self._once)
        if len(tree.leaves) != 1:
            where = printable(below(items.url, name))
            raise MismatchError(f"{where} holds a tree, and not one array. Use PyTreeRestore.")
        return tree.read([tree.plan(0, args.restore_args, args.item)])[0]

    def _metadata(self, items: Items, name: str) -> Any:
        return None


class JsonCheckpointHandler(BuiltInHandler):
    """Whatever JSON can hold. Process 0's value is the one that is saved."""

    _orbax_name = "json_checkpoint_handler.JsonCheckpointHandler"

    def __init__(
        self,
        filename: str | None = None,
        *,
        multiprocessing_options: MultiprocessingOptions | None = None,
    ) -> None:
        self._filename = filename or "metadata"
        self._job = Job.of(multiprocessing_options)

    @classmethod
    def _like(cls, real: Any) -> BuiltInHandler:
        return cls(getattr(real, "_filename", None))

    def _items(self, args: Any) -> dict[str, Item]:
        style = ItemStyle(JsonCheckpointHandler.typestr(), self._filename)
        return {"": Item(style, json=to_json(args.item, "this item"))}

    def _restore(self, items: Items, name: str, args: Any) -> Any:
        text = items.metrics if name == "metrics" else ""
        where = printable(below(items.url, name))
        # An empty file is damage, and must not pass for null.
        return from_json(text or items.read_json(name, self._filename) or " ", where)

    def save(self, directory: Any, *args: Any, **kwargs: Any) -> None:
        """Writes just the file, so that several can share a folder."""
        text = self._items(as_args(JsonCheckpointHandler, args, kwargs, for_save=True))[""].json
        if writes_shared_files(self._job):
            (handler_path(str(directory)) / self._filename).write_text(text)

    async def async_save(self, directory: Any, *args: Any, **kwargs: Any) -> list[_futures.Future]:
        """The same as `save`."""
        JsonCheckpointHandler.save(self, directory, *args, **kwargs)
        return []


@register_with_handler(PyTreeCheckpointHandler, for_save=True)
@dataclasses.dataclass
class PyTreeSave(CheckpointArgs):
    """Saves any pytree."""

    item: Any
    save_args: Any = None
    ocdbt_target_data_file_size: int | None = None
    custom_metadata: Any = None


@register_with_handler(PyTreeCheckpointHandler, for_restore=True)
@dataclasses.dataclass
class PyTreeRestore(CheckpointArgs):
    """`item` gives the containers, and `restore_args` the class, dtype and sharding of leaves."""

    item: Any = None
    restore_args: Any = None
    transforms: Any = None
    transforms_default_to_original: bool = True
    legacy_transform_fn: Any = None
    partial_restore: bool = False


@register_with_handler(StandardCheckpointHandler, for_save=True)
@dataclasses.dataclass
class StandardSave(CheckpointArgs):
    """Saves a tree of arrays and numbers."""

    item: Any
    save_args: Any = None
    custom_metadata: Any = None


@register_with_handler(StandardCheckpointHandler, for_restore=True)
@dataclasses.dataclass
class StandardRestore(CheckpointArgs):
    """Restores a tree like `item`. With `strict=False`, arrays are padded with zeros or cut."""

    item: Any = None
    strict: bool = True
    support_layout: bool = False
    fallback_sharding: Any = None


@register_with_handler(ArrayCheckpointHandler, for_save=True)
@dataclasses.dataclass
class ArraySave(CheckpointArgs):
    """Saves one array or number."""

    item: Any
    save_args: Any = None


@register_with_handler(ArrayCheckpointHandler, for_restore=True)
@dataclasses.dataclass
class ArrayRestore(CheckpointArgs):
    """Restores one array or number."""

    item: Any = None
    restore_args: Any = None


@register_with_handler(JsonCheckpointHandler, for_save=True)
@dataclasses.dataclass
class JsonSave(CheckpointArgs):
    """Saves a value as JSON, as it is when `save` is called."""

    item: Any


@register_with_handler(JsonCheckpointHandler, for_restore=True)
@dataclasses.dataclass
class JsonRestore(CheckpointArgs):
    """Restores a JSON item, whatever `item` is."""

    item: Any = None
