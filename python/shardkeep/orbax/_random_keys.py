"""The handlers of random keys. In Orbax's layout each is a tree and a JSON note, side by side."""

import dataclasses
from typing import Any, ClassVar

import jax

from shardkeep._backend import LeafTypeError, key_type
from shardkeep.orbax._built_in import as_args
from shardkeep.orbax._handlers import (
    ArrayCheckpointHandler,
    JsonCheckpointHandler,
    PyTreeCheckpointHandler,
)
from shardkeep.orbax._job import handler_path
from shardkeep.orbax._registry import CheckpointArgs, CheckpointHandler, register_with_handler


class _KeyHandler(CheckpointHandler):
    _usual_name: ClassVar[str]

    def __init__(self, key_name: str | None = None) -> None:
        self._name = key_name or self._usual_name

    @classmethod
    def _like(cls, real: Any) -> "_KeyHandler":
        return cls(getattr(real, "_key_name", None))

    @classmethod
    def typestr(cls) -> str:
        """The name that stock Orbax knows it by."""
        if cls.__module__ != __name__:
            return super().typestr()
        return f"orbax.checkpoint._src.handlers.random_key_checkpoint_handler.{cls.__name__}"

    def _folders(self, directory: Any) -> tuple[Any, Any]:
        top = handler_path(str(directory))
        return top / self._name, top / f"{self._name}_metadata"

    def _save_note(self, directory: Any, note: dict[str, Any]) -> None:
        folder = self._folders(directory)[1]
        folder.mkdir(parents=True, exist_ok=True)
        JsonCheckpointHandler().save(folder, note)

    def _note(self, directory: Any) -> Any:
        return JsonCheckpointHandler().restore(self._folders(directory)[1])


class JaxRandomKeyCheckpointHandler(_KeyHandler):
    """One of JAX's keys, typed or not."""

    _usual_name = "jax_random_key"

    def save(self, directory: Any, *args: Any, **kwargs: Any) -> None:
        """Saves the key's data, and its kind."""
        given = as_args(JaxRandomKeyCheckpointHandler, args, kwargs, for_save=True)
        if not isinstance(given.item, jax.Array):
            raise LeafTypeError(f"JaxRandomKeySave takes a key, not {type(given.item)}")
        kind = key_type(given.item.dtype)
        data = jax.random.key_data(given.item) if kind else given.item
        ArrayCheckpointHandler().save(self._folders(directory)[0], data, given.save_args)
        self._save_note(directory, {"typed": bool(kind), "impl": kind and kind.name})

    def restore(self, directory: Any, *args: Any, **kwargs: Any) -> Any:
        """Restores the key, of the kind that it was."""
        given = as_args(JaxRandomKeyCheckpointHandler, args, kwargs, for_save=False)
        folder, note = self._folders(directory)[0], self._note(directory)
        data = ArrayCheckpointHandler().restore(folder, restore_args=given.restore_args)
        return jax.random.wrap_key_data(data, impl=note.get("impl")) if note["typed"] else data


class NumpyRandomKeyCheckpointHandler(_KeyHandler):
    """What `np.random.get_state` returns."""

    _usual_name = "np_random_key"

    def save(self, directory: Any, *args: Any, **kwargs: Any) -> None:
        """Saves the state, in either of its forms."""
        state = as_args(NumpyRandomKeyCheckpointHandler, args, kwargs, for_save=True).item
        if not isinstance(state, tuple | dict):
            raise LeafTypeError(f"NumpyRandomKeySave takes a tuple or a dict, not {type(state)}")
        PyTreeCheckpointHandler().save(self._folders(directory)[0], state)
        self._save_note(directory, {"legacy": isinstance(state, tuple)})

    def restore(self, directory: Any, *args: Any, **kwargs: Any) -> Any:
        """Restores the state, in the form that it had."""
        state = PyTreeCheckpointHandler().restore(self._folders(directory)[0])
        return tuple(state) if self._note(directory)["legacy"] else state


@register_with_handler(JaxRandomKeyCheckpointHandler, for_save=True)
@dataclasses.dataclass
class JaxRandomKeySave(CheckpointArgs):
    """Saves one of JAX's keys."""

    item: Any
    save_args: Any = None


@register_with_handler(JaxRandomKeyCheckpointHandler, for_restore=True)
@dataclasses.dataclass
class JaxRandomKeyRestore(CheckpointArgs):
    """Restores one of JAX's keys."""

    restore_args: Any = None


@register_with_handler(NumpyRandomKeyCheckpointHandler, for_save=True)
@dataclasses.dataclass
class NumpyRandomKeySave(CheckpointArgs):
    """Saves the state of NumPy's generator."""

    item: Any


@register_with_handler(NumpyRandomKeyCheckpointHandler, for_restore=True)
@dataclasses.dataclass
class NumpyRandomKeyRestore(CheckpointArgs):
    """Restores the state of NumPy's generator."""
