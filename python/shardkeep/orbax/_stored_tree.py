"""Restores a tree by Orbax's rules.

A target gives only the containers. The class, dtype and sharding of each leaf come from its
`RestoreArgs`, or else are as they were saved. The backend does the reading.
"""

import logging
import re
from collections.abc import Callable, Iterable
from typing import Any, TypeAlias

import jax
import numpy as np
from jax.sharding import NamedSharding, PartitionSpec

from shardkeep._backend import (
    ArrayForm,
    ContainerKind,
    FlatTree,
    Items,
    Leaf,
    LeafKind,
    MismatchError,
    NotFoundError,
    TreeReader,
    cached_property,
    dtype_named,
    from_json,
    key_type,
    printable,
    shown,
    split_format,
)
from shardkeep.orbax import _metadata
from shardkeep.orbax._errors import unsupported
from shardkeep.orbax._flat import Texts, holds_nothing, plain_tree, texts_of
from shardkeep.orbax._job import as_path
from shardkeep.orbax._leaf_args import PLACEHOLDER, RestoreArgs
from shardkeep.orbax._multihost import everywhere, process_index
from shardkeep.orbax._warnings import Once, listed

_log = logging.getLogger("shardkeep")

TREE_INDEX = "_METADATA"
STANDARD_TYPESTRS = ("jax.Array", "np.ndarray", "scalar", "string")
_WITHOUT_DATA = (LeafKind.NONE, LeafKind.EMPTY, LeafKind.STATIC)
_EMPTY: dict[ContainerKind, Callable[[], Any]] = {
    ContainerKind.DICT: dict,
    ContainerKind.ORDERED_DICT: dict,
    ContainerKind.LIST: list,
    ContainerKind.TUPLE: tuple,
}
_AS_SAVED = RestoreArgs()

ArgsFor: TypeAlias = Callable[[Texts, Any, Leaf], Any]
"""Gives the `RestoreArgs`, or None, from a leaf's keys, its value in the target, and the leaf."""


class StoredTree:
    """One opened tree.

    Attributes:
        partial_option: How the caller's API allows a part of the tree, for an error's advice.
        padding_option: How it allows another shape, or "" if it cannot.
    """

    partial_option = "PyTreeRestore(..., partial_restore=True)"
    padding_option = "strict=False"

    def __init__(
        self, items: Items, name: str, once: Once | None = None, fallback_sharding: Any = None
    ) -> None:
        self._items, self._name, self._once = items, name, once or Once()
        self._reader = TreeReader(items, name)
        self.leaves = self._reader.leaves
        self._fallback_sharding = fallback_sharding
        self._shardings: dict[_metadata.ShardingMetadata, Any] = {}
        self._planned: list[int] = []
        self._moved = False
        self._misshapen: list[str] = []
        self._mistyped: list[str] = []

    @cached_property
    def index(self) -> dict[Texts, int]:
        """The stored leaves by the texts of their keys."""
        return {texts_of(leaf.path): i for i, leaf in enumerate(self.leaves)}

    @cached_property
    def _orbax_index(self) -> str:
        """The file in which Orbax lists the leaves; old checkpoints and models have none."""
        try:
            return self._items.read_json(self._name, TREE_INDEX)
        except NotFoundError:
            return ""

    @cached_property
    def typestrs(self) -> dict[Texts, str]:
        """For each leaf that a program's own type handler saved, the name of that handler."""
        entries = from_json(self._orbax_index or "{}", TREE_INDEX).get("tree_metadata", {})
        return {
            keys_of_entry(entry): value["value_type"]
            for entry in entries.values()
            if not (value := entry["value_metadata"]).get("skip_deserialize")
            and value["value_type"] not in STANDARD_TYPESTRS
        }

    def metadata(self, url: str) -> _metadata.TreeMetadata:
        """Describes each leaf, reading none."""
        custom = from_json(self._reader.metadata, "the metadata")
        zarr3 = re.search(r'"use_zarr3":\s*true', self._orbax_index) is not None
        return _metadata.TreeMetadata(self.plain(self.describe(as_path(url))), custom, zarr3)

    def describe(self, directory: Any) -> list[Any]:
        """The metadata of each leaf."""
        return [
            _metadata.describe(leaf, directory) if has_data(leaf) else _nothing(leaf)
            for leaf in self.leaves
        ]

    def plain(self, values: Iterable[Any]) -> Any:
        """Lists and dicts around a value for each stored leaf."""
        return plain_tree(zip((leaf.path for leaf in self.leaves), values, strict=True))

    def restore(self, item: Any, args_for: ArgsFor, *, partial: bool = False) -> Any:
        """The tree in the containers of `item`, or with no item in lists and dicts."""
        if item is None:
            names = (texts_of(leaf.path) for leaf in self.leaves)
            return self.plain(
                self.read(
                    self.plan(index, args_for(name, None, self.leaves[index]))
                    for index, name in enumerate(names)
                )
            )
        flat = FlatTree(item, process_index(), sort_keys=True)
        plan = []
        for entry, (name, index) in zip(flat.entries, self._match(flat, partial), strict=True):
            if index is None:
                plan.append(entry.value)
            else:
                args = args_for(name, entry.value, self.leaves[index])
                plan.append(self.plan(index, args, entry.value))
        return flat.rebuild(self.read(plan))

    def read(self, plan: Iterable[Any]) -> list[Any]:
        """Replaces the results of `plan` by their values."""
        values = self._reader.read(list(plan), self._planned)
        self.warn_of_faults()
        where, leaves = printable(self._reader.url), self.leaves
        self._once.warn_of(
            "%s has other shapes than the target for these, which keep the stored ones: %s",
            self._misshapen,
            where,
        )
        self._once.warn_of(
            "%s has other dtypes than the target for these, which keep the stored ones: %s. Give "
            "a `dtype` in their `restore_args` to cast them.",
            self._mistyped,
            where,
        )
        self._once.warn_of(
            "%s has values that the types asked for may not hold, and they are cast: %s",
            [
                f"{shown(leaves[index].path)} ({leaves[index].dtype} to {dtype})"
                for index, dtype in sorted(self._reader.lossy.items())
            ],
            where,
        )
        if self._moved:
            _log.warning(
                "%s was saved from other devices than are here, so arrays that were given no "
                "sharding are whole on %s. Give shardings to lay them out.",
                where,
                "the default device" if jax.process_count() == 1 else "every device",
            )
        return values

    def warn_of_faults(self) -> None:
        """Of damage that cost none of the values that were asked for."""
        lost = (leaf for leaf in self.leaves if leaf.lost)
        first = next(lost, None)
        # The core takes a leaf for lost if a type handler has stored it in files of its own.
        if first is None or any(texts_of(x.path) not in self.typestrs for x in (first, *lost)):
            self._reader.warn_of_faults()

    def plan(self, index: int, args: Any, like: Any = None) -> Any:
        """The value of a stored leaf, or the read that makes it."""
        leaf, args = self.leaves[index], args or _AS_SAVED
        kind = args.restore_type
        if kind is type(PLACEHOLDER):
            return PLACEHOLDER
        self._planned.append(index)
        if leaf.kind is LeafKind.STRING and not issubclass(kind or str, str):
            raise MismatchError(
                f"{shown(leaf.path)} is a string in {printable(self._reader.url)}, "
                "and cannot be restored as anything else"
            )
        if leaf.kind is not LeafKind.ARRAY:
            return self._reader.plan_text(index) if has_data(leaf) else _nothing(leaf)
        if leaf.lost:
            if typestr := self.typestrs.get(texts_of(leaf.path)):
                raise MismatchError(
                    f"{shown(leaf.path)} of {printable(self._reader.url)} was saved by the type "
                    f"handler {printable(typestr)}. Register it with register_type_handler."
                )
            return None
        if args.dtype is None:
            self._note_dtype(leaf, like)
        if kind is None:
            kind = {ArrayForm.JAX: jax.Array, ArrayForm.NUMPY: np.ndarray}.get(leaf.form)
        if kind is jax.Array or (isinstance(kind, type) and issubclass(kind, jax.Array)):
            return self._plan_jax(index, leaf, args, like)
        self._note_shape(leaf, like)
        return self._plan_host(index, leaf, kind, args.dtype)

    def warn_of_kept(self, names: list[Texts]) -> None:
        """Names the leaves of the target that the checkpoint did not fill."""
        if names:
            where = printable(self._reader.url)
            _log.warning("%s did not fill these, kept from the target: %s", where, _listed(names))

    def _note_shape(self, leaf: Leaf, like: Any) -> None:
        """For a leaf that keeps its stored shape, whatever its target has."""
        shape, stored = getattr(like, "shape", None), tuple(leaf.shape)
        if not isinstance(shape, tuple | list) or tuple(shape) == stored:
            return
        is_key = leaf.key_impl or key_type(getattr(like, "dtype", np.dtype(int)))
        if not (is_key and tuple(shape) == stored[:-1]):
            self._misshapen.append(f"{shown(leaf.path)} {stored} and not {tuple(shape)}")

    def _note_dtype(self, leaf: Leaf, like: Any) -> None:
        """Likewise. A counter is often a number in one tree and an array in the other."""
        dtype = getattr(like, "dtype", None)
        is_plain = isinstance(dtype, np.dtype) and leaf.shape and not leaf.key_impl
        if is_plain and dtype != dtype_named(leaf.dtype):
            self._mistyped.append(f"{shown(leaf.path)} {leaf.dtype} and not {dtype}")

    def _match(self, flat: FlatTree, partial: bool) -> list[tuple[Texts, int | None]]:
        matches: list[tuple[Texts, int | None]] = []
        sources = self._reader.pair(flat.entries)
        missing, skipped, placeholders = [], [], set()
        for entry, source in zip(flat.entries, sources, strict=True):
            name, index = texts_of(entry.path), source
            if entry.value is PLACEHOLDER:
                placeholders.add(name)  # It may stand for a whole subtree.
                index = None
            elif holds_nothing(entry):
                if index is not None and has_data(self.leaves[index]):
                    skipped.append(name)
                index = None
            elif index is None:
                missing.append(name)
            elif self.leaves[index].kind is LeafKind.STATIC:
                index = None
            matches.append((name, index))
        unpaired = (self.leaves[i] for i in sorted({*range(len(self.leaves))}.difference(sources)))
        names = (texts_of(x.path) for x in unpaired if has_data(x) and x.per_process_depth is None)
        extra = [x for x in names if placeholders.isdisjoint(x[:n] for n in range(len(x)))]
        if not partial and (missing or extra):
            sides = {"target": missing, "checkpoint": extra}
            raise MismatchError(
                f"the trees of {printable(self._reader.url)} and the target do not match."
                + "".join(f"\nOnly in the {k}: {_listed(v)}" for k, v in sides.items() if v)
                + f"\n{self.partial_option} restores what they have in common."
            )
        self.warn_of_kept(missing + skipped)
        return matches

    def _plan_host(self, index: int, leaf: Leaf, kind: Any, dtype: Any) -> Any:
        if kind is bytes or (kind is None and leaf.form is ArrayForm.BYTES):
            return self._reader.plan_bytes(index)
        if dtype is None or key_type(_as_dtype(dtype)):
            dtype = dtype_named(leaf.dtype)
        if kind is np.ndarray:
            return self._reader.plan_numpy(index, dtype)
        if kind is not None and not issubclass(kind, int | float | complex | np.generic | str):
            unsupported(f"restore_type={kind}", "Restore the leaf as an array, and convert it.")
        if leaf.shape or kind is str:
            raise MismatchError(
                f"{shown(leaf.path)} is an array of shape {tuple(leaf.shape)} in "
                f"{printable(self._reader.url)}, and not a scalar or a string"
            )

        def convert(array: Any) -> Any:
            number = array.item()
            result = kind(number) if kind else number
            plain = result.item() if isinstance(result, np.generic) else result
            if plain != number and (plain == plain or number == number):
                self._reader.lossy[index] = kind.__name__
            return result

        return self._reader.plan_numpy(index, dtype, convert)

    def _plan_jax(self, index: int, leaf: Leaf, args: Any, like: Any) -> Any:
        dtype = dtype_named(leaf.dtype) if args.dtype is None else _as_dtype(args.dtype)
        key_impl = leaf.key_impl or None
        shape = stored = tuple(leaf.shape)
        if (wanted := getattr(args, "global_shape", None)) is not None:
            shape = tuple(wanted)
        else:
            self._note_shape(leaf, like)
        if key := key_type(dtype):
            dtype, key_impl = np.dtype("uint32"), key.impl
        if key_impl and shape == stored[:-1]:
            shape = stored
        if shape != stored and (args.strict or len(shape) != len(stored)):
            option = self.padding_option
            advice = f" With {option}, an array of the same rank is padded with zeros or cut."
            raise MismatchError(
                f"{shown(leaf.path)} has shape {stored} in {printable(self._reader.url)}, and "
                f"{shape} was asked for.{advice if option else ''}"
            )
        layout, sharding = split_format(self._sharding(leaf, args, like))
        return self._reader.plan_jax(index, shape, dtype, sharding, key_impl, layout)

    def _sharding(self, leaf: Leaf, args: Any, like: Any) -> Any:
        sharding = getattr(args, "sharding", None)
        if sharding is None and getattr(args, "mesh", None) is not None:
            spec = args.mesh_axes or ()
            spec = spec if isinstance(spec, PartitionSpec) else PartitionSpec(*spec)  # type: ignore[no-untyped-call]
            return NamedSharding(args.mesh, spec)
        if sharding is not None and not hasattr(sharding, "to_jax_sharding"):
            return sharding
        if sharding is not None and not isinstance(sharding, _metadata.ShardingMetadata):
            return sharding.to_jax_sharding()
        saved = sharding or _metadata.sharding_of(leaf)
        if saved is not None and saved not in self._shardings:
            self._shardings[saved] = _here(saved)
        has_own = not isinstance(like, (_metadata.Metadata, type))
        given = getattr(like, "sharding", None) if has_own else None
        found = self._shardings.get(saved) if saved else None
        if (chosen := found or given or self._fallback_sharding) is not None:
            return chosen
        self._moved |= saved is not None
        return everywhere() if jax.process_count() > 1 else None


def keys_of_entry(entry: Any) -> Texts:
    """Of a leaf in Orbax's index of a tree."""
    return tuple(str(key["key"]) for key in entry["key_metadata"])


def has_data(leaf: Leaf) -> bool:
    """False for None, an empty container or a static leaf."""
    return leaf.kind not in _WITHOUT_DATA or bool(leaf.lost)


def _nothing(leaf: Leaf) -> Any:
    make = _EMPTY.get(leaf.empty.kind) if leaf.kind is LeafKind.EMPTY else None
    return make() if make else None


def _here(saved: _metadata.ShardingMetadata) -> Any:
    """None if there are too few devices, or if it would leave some process without a part."""
    sharding = saved._here()
    if isinstance(sharding, NamedSharding):
        processes = {device.process_index for device in sharding.mesh.devices.flat}
        return sharding if len(processes) == jax.process_count() else None
    return sharding


def _as_dtype(dtype: Any) -> Any:
    is_dtype = isinstance(dtype, np.dtype) or jax.numpy.issubdtype(dtype, jax.dtypes.extended)
    return dtype if is_dtype else np.dtype(dtype)


def _listed(names: list[Texts]) -> str:
    return listed([printable(".".join(name)) for name in names])
