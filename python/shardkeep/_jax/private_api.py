"""Every use of a private name of JAX, and every difference between its versions from 0.5.3 on, so
that there is one place to mend when a name moves."""

import contextlib
import functools
import importlib
import operator
import sys
from collections.abc import Callable
from typing import Any

from shardkeep._errors import Error


def _look_up(module: str, attributes: str) -> Any:
    try:
        return operator.attrgetter(attributes)(importlib.import_module(module))
    except (ImportError, AttributeError) as error:
        raise Error(
            f"JAX {sys.modules['jax'].__version__} no longer has {module}.{attributes}, which "
            "shardkeep needs. Upgrade shardkeep, or install an older JAX."
        ) from error


def coordination_client() -> Any:
    """The client of `jax.distributed`'s key-value service, or None if that is not running."""
    if sys.modules.get("jax") is None:
        return None
    return _look_up("jax._src.distributed", "global_state.client")


def coordinator_address() -> str:
    """The "host:port" of that service, or "" if it is not running."""
    if coordination_client() is None:
        return ""
    return str(_look_up("jax._src.distributed", "global_state.coordinator_address"))


def given_rank_and_size() -> tuple[int, int]:
    """What `jax.distributed.initialize` was told, which takes no backend to know."""
    state = _look_up("jax._src.distributed", "global_state")
    return state.process_id, state.num_processes


def has_backends() -> bool:
    """Whether JAX has found its devices. It imports nothing, and so may run just after a fork."""
    return bool(getattr(sys.modules.get("jax._src.xla_bridge"), "_backends", None))


def catches_preemption() -> bool:
    """Whether JAX's preemption service is running, so that SIGTERM does not end the process."""
    return _look_up("jax._src.distributed", "global_state.preemption_sync_manager") is not None


def weakly_typed(array: Any) -> Any:
    """The same elements, promoted as those of a Python number are."""
    return _look_up("jax._src.lax.lax", "_convert_element_type")(array, weak_type=True)


def stand_in(array: Any) -> Any:
    """Another array on the same buffers, for JAX to cache things on in place of the user's."""
    if rewrap := getattr(array, "_rewrap_with_aval_and_sharding", None):  # Not in JAX 0.5.
        return rewrap(array.aval, array.sharding)
    # Without either a save takes more memory, which is no reason to refuse one.
    with contextlib.suppress(AttributeError, TypeError):
        return type(array)(array.aval, array.sharding, array._arrays, array._committed, True)
    return array


def array_in(ref: Any) -> Any:
    """The array that a `Ref` holds now. `ref[...]` would make a copy of it on its devices."""
    array = getattr(getattr(ref, "_refs", ref), "_buf", None)
    return ref[...] if array is None else array


def x64_enabled() -> Any:
    """A context in which JAX keeps 64-bit types."""
    is_new = hasattr(sys.modules["jax"], "enable_x64")  # Not in JAX 0.7.
    return _look_up("jax" if is_new else "jax.experimental", "enable_x64")(True)


def set_mesh(mesh: Any) -> Any:
    """A context in which `mesh` is the current one."""
    jax = sys.modules["jax"]
    return (jax.set_mesh if hasattr(jax, "set_mesh") else jax.sharding.use_mesh)(mesh)


def map_shards(function: Callable[..., Any], mesh: Any, spec: Any) -> Any:
    """`jax.shard_map` with one spec for all, and with no check of what is replicated."""
    options = {"mesh": mesh, "in_specs": spec, "out_specs": spec}
    if hasattr(sys.modules["jax"], "shard_map"):
        return sys.modules["jax"].shard_map(function, check_vma=False, **options)
    return _look_up("jax.experimental.shard_map", "shard_map")(function, check_rep=False, **options)


@functools.cache
def _format_names() -> tuple[Any, str, str]:
    """The class that pairs a layout with a sharding, an array's attribute for that pair, and the
    pair's for its layout. JAX 0.6 renamed all three."""
    module = importlib.import_module("jax.experimental.layout")
    if hasattr(module, "Format"):
        return module.Format, "format", "layout"
    return module.Layout, "layout", "device_local_layout"


def layout_of(array: Any) -> Any:
    """How an array's or a `ShapeDtypeStruct`'s elements lie in a device's memory, or None."""
    _, attribute, layout = _format_names()
    return getattr(getattr(array, attribute, None), layout, None)


def make_format(layout: Any, sharding: Any) -> Any:
    """What `jax.device_put` takes for both."""
    return _format_names()[0](layout, sharding)


def format_of(value: Any) -> Any:
    """The layout and the sharding of `value` as one object, or None if it has no layout."""
    return None if layout_of(value) is None else getattr(value, _format_names()[1])


def split_format(given: Any) -> tuple[Any, Any]:
    """The layout and the sharding of such an object. Anything else is taken for the sharding."""
    kind, _, layout = _format_names()
    return (getattr(given, layout), given.sharding) if isinstance(given, kind) else (None, given)


@functools.cache
def default_memory_kind(platform: str) -> str:
    """It is "device", but for a CPU in JAX 0.5, which calls its memory "unpinned_host"."""
    return str(sys.modules["jax"].local_devices(backend=platform)[0].default_memory().kind)


def current_mesh() -> Any:
    """The mesh of an enclosing `jax.set_mesh` or `with mesh:`, or None."""
    public = getattr(sys.modules["jax"].sharding, "get_mesh", None)  # Not in JAX 0.7.
    mesh = (public or _look_up("jax._src.mesh", "get_concrete_mesh"))()
    if not mesh or mesh.empty:  # JAX 0.5 has None, or (), for no mesh.
        mesh = _look_up("jax._src.mesh", "thread_resources.env.physical_mesh")
    return None if mesh.empty else mesh
