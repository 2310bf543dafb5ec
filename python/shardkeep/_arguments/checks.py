"""Checks of what Python's types leave open in an argument. The core checks the values."""

import datetime as dt
import numbers
import operator
from collections.abc import Callable, Iterable
from typing import Any, Literal, SupportsIndex, TypeAlias, TypeVar

import numpy as np

from shardkeep import _core
from shardkeep._errors import ArgumentError, how_to_use
from shardkeep._trees import leaf_values

Duration: TypeAlias = float | str | dt.timedelta
Size: TypeAlias = int | str
Step: TypeAlias = SupportsIndex | Literal["best", "latest"]
Steps: TypeAlias = Step | Literal["all"] | Iterable[Step]

_T = TypeVar("_T")


def check_choice(name: str, value: Any, choices: tuple[str, ...]) -> None:
    """Refuses a value that is not one of `choices`."""
    if value not in choices:
        raise ArgumentError(f"{name} must be one of {choices}, not {value!r}")


def compression_name(value: Any) -> str | None:
    """A name for the core to look up, or None."""
    if not isinstance(value, str | None):
        raise ArgumentError(f'compression must be None, "fast", "small" or "zstd", not {value!r}')
    return value


def count(name: str, value: Any) -> int | None:
    """A whole number that the core can hold, or None."""
    try:
        number = None if value is None else operator.index(value)
    except TypeError:
        raise ArgumentError(f"{name} must be a whole number, not {value!r}") from None
    if number is not None and not -(2**63) <= number < 2**63:
        raise ArgumentError(f"{name} must fit in 64 bits, which {number} does not")
    return number


def step_number(step: SupportsIndex) -> int:
    """A step, which may be given as a NumPy or JAX scalar."""
    number = count("the step", step)
    if number is None:
        raise ArgumentError("the step must be a whole number, not None")
    return number


def step_choice(step: Step) -> str:
    """A number, "best" or "latest", as text for the core to read."""
    return _core.printable(step) if isinstance(step, str) else str(step_number(step))


def at_step(location: _core.Location, step: Step | None) -> _core.Location:
    """That step of the run at `location`, or `location` itself for None."""
    return location if step is None else _core.step_at(location, step_choice(step))


def step_choices(steps: Steps | None) -> list[str]:
    """The same for one or several, or "all". None gives none."""
    if steps is None:
        return []
    given: Any = steps
    is_many = isinstance(steps, Iterable) and not isinstance(steps, str | bytes)
    is_scalar_array = getattr(steps, "ndim", None) == 0
    choices = [
        step_choice(each) for each in (given if is_many and not is_scalar_array else [given])
    ]
    if not choices:
        raise ArgumentError('no step is chosen. Give numbers, "best", "latest" or "all".')
    return choices


def seconds(name: str, value: Duration, *, takes_numbers: bool = True) -> float:
    """A length of time. Not `takes_numbers` where a bare number could be taken for steps."""
    if isinstance(value, dt.timedelta):
        return value.total_seconds()
    if isinstance(value, str) and (takes_numbers or any(map(str.isalpha, value))):
        return _parsed(name, _core.parse_duration, value)
    if takes_numbers and isinstance(value, numbers.Real):
        return float(value)
    raise ArgumentError(
        f'{name} must be a datetime.timedelta, or a time with its unit such as "10m" or "6h", '
        f"not {value!r}"
    )


def size(name: str, value: Size) -> int:
    """A number of bytes."""
    if isinstance(value, str):
        return _parsed(name, _core.parse_size, value)
    if not isinstance(value, int | float | np.number) or not 0 <= value < 2**63:
        raise ArgumentError(f'{name} must be bytes, or a size such as "2GB", not {value!r}')
    return int(value)


def _parsed(name: str, parse: Callable[[str], _T], text: str) -> _T:
    try:
        return parse(text)
    except ArgumentError as error:
        raise ArgumentError(f"{name}: {error}") from None


def save_options(
    *,
    overwrite: bool,
    compression: str | None,
    memory_limit: Size | None,
    background: bool,
    shared: bool,
) -> _core.SaveOptions:
    """The options of a save, as the core takes them."""
    compression = compression_name(compression)
    limit = None if memory_limit is None else size("memory_limit", memory_limit)
    return _core.SaveOptions(
        operator.truth(overwrite), compression, limit, background, operator.truth(shared)
    )


def json_object(value: Any, what: str) -> str:
    """The JSON text of a dict, or no text for None."""
    if value is None:
        return ""
    if not isinstance(value, dict):
        raise ArgumentError(
            f"{what} must be a dict, not {type(value).__name__}.{how_to_use(value)}"
        )
    return leaf_values.to_json(value, what)
