"""Checks of what Python's types leave open in an argument. The core checks the values."""

import datetime as dt
import operator
from typing import Any, SupportsIndex

import numpy as np

from shardkeep import _core
from shardkeep._errors import ArgumentError
from shardkeep._trees import leaf_values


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


def seconds(name: str, value: dt.timedelta | None) -> float | None:
    """A length of time in seconds, or None."""
    if value is not None and not isinstance(value, dt.timedelta):
        raise ArgumentError(f"{name} must be a datetime.timedelta, not {value!r}")
    return None if value is None else value.total_seconds()


def save_options(
    *,
    overwrite: bool,
    compression: str | None,
    memory_limit: int | None,
    background: bool,
    shared: bool,
) -> _core.SaveOptions:
    """The options of a save, as the core takes them."""
    compression = compression_name(compression)
    if memory_limit is not None:
        if not isinstance(memory_limit, int | float | np.number) or not 0 <= memory_limit < 2**63:
            raise ArgumentError(f"memory_limit must be a number of bytes, not {memory_limit!r}")
        memory_limit = int(memory_limit)
    return _core.SaveOptions(
        operator.truth(overwrite), compression, memory_limit, background, operator.truth(shared)
    )


def json_object(value: Any, what: str) -> str:
    """The JSON text of a dict, or no text for None."""
    if value is None:
        return ""
    if not isinstance(value, dict):
        raise ArgumentError(f"{what} must be a dict, not {type(value).__name__}")
    return leaf_values.to_json(value, what)
