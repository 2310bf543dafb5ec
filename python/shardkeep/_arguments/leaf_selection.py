"""The arguments `select`, `rename` and `dtype`, as the core takes them."""

from collections.abc import Callable, Iterable, Mapping
from typing import Any, TypeAlias

import numpy as np

from shardkeep import _core
from shardkeep._errors import ArgumentError
from shardkeep._trees import leaf_values

Select: TypeAlias = str | Iterable[str] | None
Rename: TypeAlias = Mapping[str, str] | Callable[[str], str] | None


def selection(select: Select, rename: Rename) -> _core.Selection:
    """Checks what Python's types leave open; the core checks the rest."""
    if isinstance(rename, Mapping) and all(isinstance(x, str) for r in rename.items() for x in r):
        return _core.Selection(_rules(select), list(rename.items()), None)
    if rename is not None and not callable(rename):
        raise ArgumentError(
            f"rename must be a dict from old prefixes to new ones, or a function, not {rename!r}"
        )
    return _core.Selection(_rules(select), [], None if rename is None else _checked(rename))


def floating_dtype(dtype: Any) -> str | None:
    """The core's name for a floating dtype that is given in any way that NumPy takes."""
    if dtype is None:
        return None
    if isinstance(dtype, str) and dtype == "f16":  # NumPy counts bytes, and would say float128.
        dtype = "float16"
    try:
        name = (leaf_values.dtype_named(dtype) if isinstance(dtype, str) else np.dtype(dtype)).name
    except (TypeError, ValueError, SyntaxError):
        name = str(dtype)
    return _core.floating_dtype(name)


def _rules(select: Select) -> list[str]:
    if select is None:
        return []
    is_many = isinstance(select, Iterable) and not isinstance(select, str | Mapping)
    rules: list[Any] = list(select) if is_many else [select]
    if not rules or not all(isinstance(rule, str) for rule in rules):
        raise ArgumentError(
            f"select must be a dotted prefix or a glob, or a list of one or more, not {select!r}"
        )
    return rules


def _checked(rename: Callable[[str], str]) -> Callable[[str], str]:
    def new_name(name: str) -> str:
        result: Any = rename(name)
        if not isinstance(result, str):
            raise ArgumentError(
                f"rename gave {result!r} for {name!r}. It must return a name for every leaf; "
                "use select to leave some out."
            )
        return result

    return new_name
