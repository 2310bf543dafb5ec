"""How a device check ends: it returns `Passed`, or raises. Any other exception fails it too."""

import dataclasses
from typing import TypeAlias

# The name of a number ends with its unit: `_bytes`, `_seconds`, `_bytes_per_second` or `_ratio`.
Figures: TypeAlias = dict[str, bool | int | float | str | list[str]]


@dataclasses.dataclass(frozen=True)
class Passed:
    """What a check found, as a sentence and as figures."""

    detail: str
    figures: Figures = dataclasses.field(default_factory=dict)


class WrongResultError(Exception):
    """A save or a load did not do what it promises."""


class UnavailableError(Exception):
    """The check cannot be tried here, for the reason given, and so is skipped."""
