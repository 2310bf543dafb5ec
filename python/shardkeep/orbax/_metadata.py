"""What Orbax's `metadata` calls return, for a leaf, a tree, a step and a run."""

import dataclasses
import math
from collections.abc import Iterator
from typing import Any, Self

import jax
import numpy as np
from jax.sharding import AxisType, Mesh, NamedSharding, PartitionSpec

from shardkeep._backend import (
    ArrayForm,
    Items,
    Leaf,
    LeafKind,
    MismatchError,
    dtype_named,
    from_json,
    single_device_sharding,
    to_json,
)


class ShardingMetadata:
    """How an array was laid out when it was saved."""

    def to_jax_sharding(self) -> jax.sharding.Sharding:
        """The same layout on this machine. Raises a ValueError if it lacks the devices."""
        raise NotImplementedError

    def _here(self) -> jax.sharding.Sharding | None:
        """The same, but None if this machine lacks the devices."""
        try:
            return self.to_jax_sharding()
        except MismatchError:
            return None


@dataclasses.dataclass(frozen=True)
class SingleDeviceShardingMetadata(ShardingMetadata):
    """An array on one device."""

    device_str: str

    @classmethod
    def from_jax_sharding(cls, jax_sharding: Any) -> Self:
        """Describes a `SingleDeviceSharding`."""
        return cls(str(next(iter(jax_sharding.device_set))))

    def to_jax_sharding(self) -> jax.sharding.Sharding:
        """On the device of that name, or else on the first one here."""
        devices = jax.local_devices()
        return single_device_sharding(
            next((each for each in devices if str(each) == self.device_str), devices[0])
        )


@dataclasses.dataclass(frozen=True)
class NamedShardingMetadata(ShardingMetadata):
    """An array on a mesh."""

    shape: tuple[int, ...]
    axis_names: tuple[str, ...]
    partition_spec: tuple[Any, ...]
    axis_types: tuple[AxisType, ...] | None = None
    device_mesh: dataclasses.InitVar[Any] = None
    device_ids: tuple[int, ...] = ()

    def __post_init__(self, device_mesh: Any) -> None:
        """`device_mesh` is Orbax's form of `device_ids`."""
        for name in ("shape", "axis_names", "partition_spec"):
            object.__setattr__(self, name, tuple(getattr(self, name)))
        if device_mesh is not None:
            devices = jax.tree.leaves(getattr(device_mesh, "mesh", device_mesh))
            object.__setattr__(self, "device_ids", tuple(getattr(x, "id", x) for x in devices))

    @classmethod
    def from_jax_sharding(cls, jax_sharding: Any) -> Self:
        """Describes a `NamedSharding`."""
        mesh = jax_sharding.mesh
        return cls(
            mesh.devices.shape,
            mesh.axis_names,
            jax_sharding.spec,
            tuple(mesh.axis_types),
            device_ids=tuple(device.id for device in mesh.devices.flat),
        )

    def to_jax_sharding(self) -> jax.sharding.Sharding:
        """On the devices that it had, or else on as many others."""
        here = {device.id: device for device in jax.devices()}
        if self.device_ids and all(each in here for each in self.device_ids):
            devices = [here[each] for each in self.device_ids]
        else:
            devices = jax.devices()[: math.prod(self.shape)]
        if len(devices) != math.prod(self.shape):
            raise MismatchError(
                f"it was saved from a mesh of {self.shape}, and there are {len(here)} devices here"
            )
        try:
            grid = np.reshape(devices, self.shape)
            mesh = Mesh(grid, self.axis_names, axis_types=self.axis_types)
            return NamedSharding(mesh, PartitionSpec(*self.partition_spec))  # type: ignore[no-untyped-call]
        except Exception as error:  # JAX's error for a repeated axis has no narrower base.
            raise MismatchError(f"JAX refuses the sharding that was saved: {error}") from None


def sharding_of(leaf: Leaf) -> ShardingMetadata | None:
    """None for what was not a `jax.Array`, or had a sharding with no lasting form."""
    saved = leaf.sharding
    if saved is None:
        return None
    if saved.device:
        return SingleDeviceShardingMetadata(saved.device)
    return NamedShardingMetadata(
        tuple(saved.mesh_shape),
        tuple(saved.axis_names),
        tuple(axes[0] if len(axes) == 1 else tuple(axes) or None for axes in saved.spec),
        tuple(getattr(AxisType, name, AxisType.Auto) for name in saved.axis_types) or None,
        device_ids=tuple(saved.device_ids),
    )


@dataclasses.dataclass
class StorageMetadata:
    """How an array is cut into chunks."""

    chunk_shape: tuple[int, ...] | None
    write_shape: tuple[int, ...] | None = None
    zarr_metadata: Any = dataclasses.field(default=None, compare=False, repr=False)


@dataclasses.dataclass
class Metadata:
    """One stored leaf. Where it lies does not count in a comparison."""

    name: str = dataclasses.field(compare=False)
    directory: Any = dataclasses.field(compare=False)


@dataclasses.dataclass
class StringMetadata(Metadata):
    """A stored string."""


@dataclasses.dataclass
class ArrayMetadata(Metadata):
    """A stored array."""

    shape: tuple[int, ...]
    sharding: ShardingMetadata | None
    dtype: Any
    storage: StorageMetadata | None = None

    @classmethod
    def from_shape_dtype_struct(cls, s: Any, name: Any = None, directory: Any = None) -> Self:
        """Describes an array that is like `s`."""
        return cls(name, directory, s.shape, s.sharding, s.dtype)


@dataclasses.dataclass
class ScalarMetadata(ArrayMetadata):
    """A stored number."""

    shape: tuple[int, ...] = ()
    sharding: ShardingMetadata | None = None
    dtype: Any = None


def describe(leaf: Leaf, directory: Any) -> Metadata:
    """The metadata of a leaf that holds data."""
    if leaf.kind is LeafKind.STRING:
        return StringMetadata(leaf.name, directory)
    if leaf.kind is not LeafKind.ARRAY:
        return Metadata(leaf.name, directory)
    dtype = dtype_named(leaf.dtype)
    if leaf.form in (ArrayForm.NUMPY_SCALAR, ArrayForm.PYTHON_SCALAR):
        return ScalarMetadata(leaf.name, directory, (), None, dtype)
    chunk = tuple(leaf.chunk_shape)
    storage = StorageMetadata(chunk, chunk if leaf.form is ArrayForm.JAX else None)
    return ArrayMetadata(leaf.name, directory, tuple(leaf.shape), sharding_of(leaf), dtype, storage)


class _LikeItsTree:
    """Reads like the dict or list that it holds. Programs use both, as Orbax has returned both."""

    tree: Any

    def __getitem__(self, key: Any) -> Any:
        return self.tree[key]

    def __contains__(self, key: Any) -> bool:
        return key in self.tree

    def __iter__(self) -> Iterator[Any]:
        yield from self.tree

    def __len__(self) -> int:
        return len(self.tree)

    def __bool__(self) -> bool:
        return True

    def keys(self) -> Any:
        return self.tree.keys()

    def values(self) -> Any:
        return self.tree.values()

    def items(self) -> Any:
        return self.tree.items()

    def get(self, key: Any, default: Any = None) -> Any:
        return self.tree.get(key, default)


@dataclasses.dataclass
class TreeMetadata(_LikeItsTree):
    """A stored tree, with `Metadata` for leaves. It is a pytree of the same keys."""

    tree: Any
    custom_metadata: Any = None
    use_zarr3: bool | None = dataclasses.field(default=None, compare=False)


@dataclasses.dataclass
class StepMetadata(_LikeItsTree):
    """A checkpoint as a whole. It also reads like its `item_metadata`."""

    item_handlers: dict[str, str] | str | None = None
    item_metadata: Any = None
    metrics: Any = dataclasses.field(default_factory=dict)
    performance_metrics: dict[str, Any] = dataclasses.field(default_factory=dict)
    init_timestamp_nsecs: int | None = None
    commit_timestamp_nsecs: int | None = None
    custom_metadata: dict[str, Any] = dataclasses.field(default_factory=dict)

    @property
    def tree(self) -> Any:
        """The plain tree, or the items, of `item_metadata`."""
        return unwrapped(self.item_metadata)


@dataclasses.dataclass
class RootMetadata:
    """A run as a whole."""

    internal_metadata: dict[str, Any] = dataclasses.field(default_factory=dict)
    custom_metadata: dict[str, Any] = dataclasses.field(default_factory=dict)


def step_metadata(items: Items, item_metadata: Any = None) -> StepMetadata:
    """What the top of a checkpoint says."""
    handlers = items.handlers
    return StepMetadata(
        item_handlers=handlers.get("", handlers),
        item_metadata=item_metadata,
        metrics=from_json(items.metrics or "{}", "the metrics"),
        init_timestamp_nsecs=items.started_ns or None,
        commit_timestamp_nsecs=items.committed_ns or None,
        custom_metadata=from_json(items.metadata or "{}", "the metadata"),
    )


def unwrapped(tree: Any) -> Any:
    """The plain tree inside metadata, be that ours or Orbax's."""
    is_wrapper = isinstance(tree, _LikeItsTree) or type(tree).__name__ == "_TreeMetadataImpl"
    return tree.tree if is_wrapper else tree


def _open(wrapper: TreeMetadata | StepMetadata) -> tuple[list[tuple[Any, Any]], Any]:
    tree = wrapper.tree
    pairs, shape = jax.tree.flatten_with_path(tree, is_leaf=lambda x: x is not tree)
    whole = jax.tree_util.GetAttrKey("tree")
    children = [(path[0] if path else whole, child) for path, child in pairs]
    return children, (shape, to_json(wrapper.custom_metadata, "the metadata"))


def _close(fixed: Any, children: Any) -> TreeMetadata:
    shape, custom = fixed
    return TreeMetadata(shape.unflatten(children), from_json(custom, "the metadata"))


jax.tree_util.register_pytree_with_keys(TreeMetadata, _open, _close)
jax.tree_util.register_pytree_with_keys(StepMetadata, _open, _close)  # type: ignore[arg-type]
