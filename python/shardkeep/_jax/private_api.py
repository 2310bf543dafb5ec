"""Every use of a private name of JAX, so that there is one place to mend when one moves."""

import importlib
import operator
import sys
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
    rewrap = getattr(array, "_rewrap_with_aval_and_sharding", None)
    # Without it a save takes more memory, which is no reason to refuse one.
    return array if rewrap is None else rewrap(array.aval, array.sharding)


def array_in(ref: Any) -> Any:
    """The array that a `Ref` holds now. `ref[...]` would make a copy of it on its devices."""
    array = getattr(getattr(ref, "_refs", ref), "_buf", None)
    return ref[...] if array is None else array


def x64_enabled() -> Any:
    """A context in which JAX keeps 64-bit types."""
    is_new = hasattr(sys.modules["jax"], "enable_x64")  # Not in JAX 0.7.
    return _look_up("jax" if is_new else "jax.experimental", "enable_x64")(True)


def current_mesh() -> Any:
    """The mesh of an enclosing `jax.set_mesh` or `with mesh:`, or None."""
    public = getattr(sys.modules["jax"].sharding, "get_mesh", None)  # Not in JAX 0.7.
    mesh = (public or _look_up("jax._src.mesh", "get_concrete_mesh"))()
    if mesh.empty:
        mesh = _look_up("jax._src.mesh", "thread_resources.env.physical_mesh")
    return None if mesh.empty else mesh
