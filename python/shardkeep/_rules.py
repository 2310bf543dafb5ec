"""`Rule`, and the argument `rules` as the core takes it. The core checks and applies them."""

import dataclasses
import numbers
import operator
import os
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np

from shardkeep import _core
from shardkeep._errors import ArgumentError
from shardkeep._storage.locations import StorageOptions, locate_source


@dataclasses.dataclass(frozen=True, repr=False)
class Rule:
    """Says which stored tensors make a leaf. `load` and `convert` go that way, and `export` back.

    A placeholder in a name, such as `{i}`, stands for a number and is a leading axis of its side.
    So one notation stacks, unstacks and renames. A leaf that no rule names matches by name.

    Attributes:
        target: The dotted name of the leaf. With `join`, a list takes the source apart.
        source: The name of the stored tensor, or with `join` a list of them.
        axes: As for einops' `rearrange`, from the source to the target. With none, a placeholder
            that both names have passes through, and all other axes stay in order.
        join: The axis on which parts meet, among a source's own axes.
        sizes: Of names in `axes`. The others follow from the source, and then from the target.
        pad: Fill with zeros up to the target's shape. An export cuts back to the template's.
        parts: The proportions of joined parts, where no target or template shows them.
        scale: The leaf is `tensor * scale + offset`, rounded once. An export undoes that, but may
            not get the same bits back.
        offset: See `scale`.
        dtype: The leaf's type, where there is no target to give it.

    Raises:
        ValueError: The rule could fit no checkpoint.

    >>> import numpy as np, shardkeep as sk, tempfile
    >>> path = tempfile.mkdtemp()
    >>> sk.save(path, {f"layers.{i}.weight": np.ones((3, 2)) for i in range(4)})
    >>> rule = sk.Rule("kernel", "layers.{i}.weight", "layer out in -> layer in out")
    >>> sk.load(path, rules=[rule])["kernel"].shape
    (4, 2, 3)
    """

    target: str | Sequence[str]
    source: str | Sequence[str]
    axes: str | None = None
    _: dataclasses.KW_ONLY
    join: int | None = None
    sizes: Mapping[str, int] | None = dataclasses.field(default=None, hash=False)
    pad: bool = False
    parts: Sequence[int] | None = None
    scale: float = 1.0
    offset: float = 0.0
    dtype: Any = None

    def __post_init__(self) -> None:
        # Copies, so that the rule stays as it was checked.
        for name in ("target", "source", "parts"):
            value = getattr(self, name)
            if isinstance(value, Iterable) and not isinstance(value, str | bytes | Mapping | set):
                object.__setattr__(self, name, tuple(value))
        if isinstance(self.sizes, Mapping):
            object.__setattr__(self, "sizes", dict(self.sizes))
        self._for_core()

    def __repr__(self) -> str:
        fields = ((field, getattr(self, field.name)) for field in dataclasses.fields(self))
        given = (
            f"{field.name}={value!r}" if field.kw_only else repr(value)
            for field, value in fields
            if value is not None and (field.default is None or value != field.default)
        )
        return f"Rule({', '.join(given)})"

    def _for_core(self) -> _core.Rule:
        sizes = {} if self.sizes is None else self.sizes
        for name, is_right, kind in (
            ("axes", isinstance(self.axes, str | None), 'a text such as "out in -> in out"'),
            ("sizes", isinstance(sizes, dict) and _are_texts(sizes), "a dict from names to sizes"),
            ("pad", isinstance(self.pad, bool | np.bool_), "True or False"),
            ("parts", isinstance(self.parts, tuple | None), "a list of whole numbers"),
            ("scale", isinstance(self.scale, numbers.Real), "a number"),
            ("offset", isinstance(self.offset, numbers.Real), "a number"),
        ):
            if not is_right:
                raise ArgumentError(f"a rule's {name} must be {kind}, not {getattr(self, name)!r}")
        return _core.Rule(
            _names("target", self.target),
            _names("source", self.source),
            self.axes,
            None if self.join is None else _whole("join", self.join),
            [_whole("parts", part) for part in self.parts or ()],
            [(name, _whole("sizes", size)) for name, size in sizes.items()],
            bool(self.pad),
            float(self.scale),
            float(self.offset),
            _dtype_name(self.dtype),
        )


Rules: TypeAlias = Iterable[Rule] | Rule | str | os.PathLike[str] | None


def rules_for_core(
    rules: "Rules | list[_core.Rule]", storage_options: StorageOptions = None
) -> list[_core.Rule]:
    """Takes rules, the path of a TOML file of them, or its own result."""
    if rules is None:
        return []
    if isinstance(rules, str | os.PathLike):
        in_bucket = _core.parse_bucket_url(os.fsencode(rules)) is not None
        return _core.read_rules(locate_source(rules, storage_options if in_bucket else None))
    each: list[Any] = list(rules) if isinstance(rules, Iterable) else [rules]
    if not all(isinstance(rule, Rule | _core.Rule) for rule in each):
        raise ArgumentError(
            f"rules must be a list of sk.Rule, or the path of a TOML file, not {rules!r}"
        )
    return [rule._for_core() if isinstance(rule, Rule) else rule for rule in each]


def _are_texts(values: Iterable[Any]) -> bool:
    return all(isinstance(value, str) for value in values)


def _names(side: str, names: Any) -> list[str]:
    listed = list(names) if isinstance(names, tuple) else [names]
    if not _are_texts(listed):
        raise ArgumentError(f"a rule's {side} must be a name or a list of names, not {names!r}")
    return listed


def _whole(name: str, value: Any) -> int:
    if isinstance(value, bool) or not isinstance(value, numbers.Integral) or abs(int(value)) >> 62:
        raise ArgumentError(f"a rule's {name} takes whole numbers, not {value!r}")
    return operator.index(value)


def _dtype_name(dtype: Any) -> str | None:
    if dtype is None or isinstance(dtype, str):
        return dtype
    try:
        return str(np.dtype(dtype).name)
    except (TypeError, ValueError):
        return str(dtype)
