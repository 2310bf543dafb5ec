"""Between Python's values and the core's leaves, for everything that needs no JAX.

`describe` makes a leaf of a value, and `from_array` and `from_text` make the value again. The names
of dtypes are here too, and the JSON of metadata and metrics.
"""

import contextlib
import enum
import functools
import json
import sys
from typing import Any, TypeAlias

import ml_dtypes
import numpy as np
import numpy.typing as npt

from shardkeep import _core
from shardkeep._core import ArrayForm, Leaf, LeafKind
from shardkeep._errors import ArgumentError, CorruptError, LeafTypeError, how_to_use
from shardkeep._trees import containers, statics
from shardkeep._trees.flatten import Entry, Path, is_ref

HostArray: TypeAlias = npt.NDArray[Any]

# Python 3.11 reads JSON within its limit of 1,000 nested calls. This leaves 200 to the reader.
_MAX_JSON_DEPTH = 800

_SCALAR_DTYPES = ((bool, np.bool_), (int, np.int64), (float, np.float64), (complex, np.complex128))


@functools.cache
def dtype_named(name: str) -> np.dtype[Any]:
    """The NumPy dtype that the core calls `name`."""
    return np.dtype(getattr(ml_dtypes, name, name))


def bits_in(dtype: np.dtype[Any]) -> int:
    """How many bits of each number count, which for the narrowest types is less than a byte."""
    return int((ml_dtypes.iinfo if "int" in dtype.name else ml_dtypes.finfo)(dtype).bits)


@functools.cache
def _known_name(dtype: np.dtype[Any]) -> str | None:
    return dtype.name if _core.is_dtype(dtype.name) else None


def dtype_name(dtype: np.dtype[Any], path: Path) -> str:
    """What the core calls `dtype`, which the leaf at `path` has."""
    name = _known_name(dtype)
    if name is None:
        raise LeafTypeError(
            f"{_core.shown(path)} has dtype {_core.printable(str(dtype))}, which a checkpoint "
            "cannot hold. Convert it to numbers, strings or bytes."
        )
    return name


def is_jax_array(value: Any) -> bool:
    """Whether `value` is a `jax.Array`, without importing JAX."""
    jax = sys.modules.get("jax")
    return jax is not None and isinstance(value, jax.Array)


def transfers_allowed() -> contextlib.AbstractContextManager[Any]:
    """Lifts `jax.transfer_guard`: the program has asked for the transfers of a save or a load."""
    jax = sys.modules.get("jax")
    return contextlib.nullcontext() if jax is None else jax.transfer_guard("allow")


def on_host(value: Any) -> HostArray:
    """A small value, such as a metric, as a NumPy array."""
    with transfers_allowed():
        return np.asarray(value)


def describe(entry: Entry) -> tuple[Leaf, HostArray | None]:
    """The leaf for an entry that is not JAX's, and its elements if it is stored as an array."""
    path, value = entry.path, entry.value
    if entry.empty is not None:
        return Leaf.of_empty(path, entry.empty), None
    if value is None:
        return Leaf.of_text(path, LeafKind.NONE, ""), None
    if isinstance(value, str):
        return Leaf.of_text(path, LeafKind.STRING, value), None
    if isinstance(value, int) and not -(2**63) <= value < 2**63:
        return Leaf.of_text(path, LeafKind.INTEGER, hex(value)), None
    if found := _as_array(value):
        array, form = found
        return Leaf.of_array(path, dtype_name(array.dtype, path), array.shape, form), array
    if is_static(entry):
        return Leaf.of_text(path, LeafKind.STATIC, type(value).__name__), None
    raise cannot_hold(entry)


def is_static(entry: Entry) -> bool:
    """Whether a value that is no data is one that the target supplies."""
    value = entry.value
    # What looks like an array is a weight, which must not be dropped without a word.
    is_code = entry.may_be_static and (isinstance(value, type) or not hasattr(value, "shape"))
    return (is_code and not how_to_use(value)) or statics.is_setting(value)


def cannot_hold(entry: Entry) -> LeafTypeError:
    """The error for a leaf of a type that cannot be stored."""
    advice = how_to_use(entry.value) or (
        " Leaves are arrays, numbers, strings, bytes or None; register a container of your own as "
        "a JAX pytree."
    )
    return LeafTypeError(
        f"{_core.shown(entry.path)} is of type {_core.printable(type(entry.value).__qualname__)}, "
        f"which a checkpoint cannot hold.{advice}"
    )


def _as_array(value: Any) -> tuple[HostArray, ArrayForm] | None:
    if isinstance(value, bytes | bytearray):
        return np.frombuffer(value, np.uint8), ArrayForm.BYTES
    if isinstance(value, np.generic):
        return np.asarray(value), ArrayForm.NUMPY_SCALAR
    if isinstance(value, np.ndarray):
        if type(value) is not np.ndarray and hasattr(value, "mask"):
            return None  # Saving only its data would lose the mask without a word.
        array = np.asarray(value)
        native = array if array.dtype.isnative else array.astype(array.dtype.newbyteorder("="))
        return native, ArrayForm.NUMPY
    for kind, dtype in _SCALAR_DTYPES:
        if isinstance(value, kind):
            return np.asarray(value, dtype), ArrayForm.PYTHON_SCALAR
    return None


def from_array(array: HostArray, form: ArrayForm) -> Any:
    """The value that has these elements in this form. JAX's form gives the array itself."""
    if form is ArrayForm.BYTES:
        return array.tobytes()
    if form is ArrayForm.NUMPY_SCALAR:
        return array[()]
    return array.item() if form is ArrayForm.PYTHON_SCALAR else array


def from_text(leaf: Leaf) -> Any:
    """The value of a stored leaf that is not an array."""
    match leaf.kind:
        case LeafKind.STRING:
            return leaf.text
        case LeafKind.INTEGER:
            return int(leaf.text, 16)
        case LeafKind.EMPTY:
            return containers.empty(leaf.empty)
        case LeafKind.JSON:
            return from_json(leaf.text, _core.shown(leaf.path))
        case _:
            return None


def in_type_of(like: Any, value: Any) -> Any:
    """Gives `value` the class of `like`, where only that class was left out of the checkpoint."""
    if is_ref(like) and not is_ref(value):
        return sys.modules["jax"].new_ref(value)
    return type(like)(value) if isinstance(like, enum.Enum | bytearray) else value


def to_json(value: Any, what: str) -> str:
    """JSON text, in which NumPy and JAX values are plain numbers and lists."""

    def plain(other: Any) -> Any:
        if isinstance(other, np.ndarray | np.generic) or is_jax_array(other):
            return on_host(other).tolist()
        raise TypeError(f"JSON has no {type(other).__name__}.{how_to_use(other)}")

    try:
        text = json.dumps(value, default=plain)
    except (TypeError, ValueError, RecursionError) as error:
        raise ArgumentError(f"cannot store {what} as JSON: {error}") from None
    with contextlib.suppress(CorruptError):  # It is deeper still than any reader takes.
        if _core.json_depth(text) <= _MAX_JSON_DEPTH:
            return text
    raise ArgumentError(f"cannot store {what} as JSON: it is nested over {_MAX_JSON_DEPTH} deep")


def from_json(text: str, what: str) -> Any:
    """The inverse of `to_json`; None for no text."""
    try:
        return json.loads(text.removeprefix("\ufeff")) if text else None
    except json.JSONDecodeError as error:
        raise CorruptError(f"{what} is not valid JSON: {error}") from None
    except (ValueError, RecursionError) as error:
        raise ArgumentError(
            f"{what} is JSON beyond this interpreter's limits: {error}. Raise them with "
            "sys.setrecursionlimit or sys.set_int_max_str_digits."
        ) from None
