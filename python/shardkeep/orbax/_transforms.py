"""Orbax's `transforms`, which fill a target from a tree of another shape."""

import dataclasses
import re
import types
from collections.abc import Callable, Container, Mapping
from typing import Any

from shardkeep._backend import ArgumentError, MismatchError
from shardkeep.orbax._flat import flatten, holds_nothing, texts_of, to_flat_dict
from shardkeep.orbax._metadata import Metadata
from shardkeep.orbax._stored_tree import StoredTree, has_data


@dataclasses.dataclass
class Transform:
    """Where the leaves whose names match a pattern come from. Names are keys joined by `/`.

    Attributes:
        original_key: The stored leaf's name, which may refer to the pattern's groups.
        use_fallback: Do the opposite of `default_to_original` for these leaves.
        value_fn: Applied to the stored leaf.
        multi_value_fn: Makes the leaf from its name and the whole stored tree.
    """

    original_key: str | None = None
    use_fallback: bool = False
    value_fn: Callable[..., Any] | None = None
    multi_value_fn: Callable[..., Any] | None = None

    def __post_init__(self) -> None:
        from_one = self.original_key is not None or self.value_fn is not None
        if from_one + self.use_fallback + (self.multi_value_fn is not None) > 1:
            raise ArgumentError(
                "a Transform has `use_fallback`, or `multi_value_fn`, or `original_key` and "
                "`value_fn`, but not a mixture of those"
            )


@dataclasses.dataclass
class RestoreTransform(Transform):
    """During a restore, `multi_value_fn` also gets the leaf's `RestoreArgs`, and its tree holds
    the leaves that match the patterns of `multi_value_fn_input_args`."""

    multi_value_fn_input_args: Mapping[str, Any] | None = None


@dataclasses.dataclass
class _Source:
    """Where one leaf of the target comes from. With neither a name nor `combine`, it stays."""

    name: str | None = None
    convert: Callable[[Any], Any] = lambda value: value
    combine: Any = None  # A transform with a `multi_value_fn`.
    is_missing: bool = False


def _source_of(name: str, rules: dict[str, Any], stored: Container[str], default: bool) -> _Source:
    matches = ((re.fullmatch(pattern, name), rule) for pattern, rule in reversed(rules.items()))
    match, rule = next((pair for pair in matches if pair[0]), (None, None))
    if match is None or rule is None:
        return _Source(name if default and name in stored else None, is_missing=name not in stored)
    if rule.multi_value_fn is not None:
        return _Source(combine=rule)
    if rule.use_fallback and default:
        return _Source()
    original = name if rule.original_key is None else match.expand(rule.original_key)
    if original not in stored:
        raise MismatchError(f"a transform fills {name!r} from {original!r}, which is not stored")
    return _Source(original, rule.value_fn) if rule.value_fn else _Source(original)


def apply_transformations(
    original_tree: Any, transformations: Any, new_tree: Any, default_to_original: bool = True
) -> Any:
    """`new_tree`, with values from `original_tree` as `transformations` say."""
    stored, rules = to_flat_dict(original_tree, "/"), to_flat_dict(transformations, "/")
    flat = flatten(new_tree)
    values = []
    for entry in flat.entries:
        name, value = "/".join(texts_of(entry.path)), entry.value
        if not holds_nothing(entry):
            source = _source_of(name, rules, stored, default_to_original)
            if source.combine:
                value = source.combine.multi_value_fn(name, original_tree)
            elif source.name is not None:
                value = source.convert(stored[source.name])
        values.append(value)
    return flat.rebuild(values)


def restore_transformed(tree: StoredTree, item: Any, args: Any) -> Any:
    """Reads only the leaves that the transforms of a `PyTreeRestore` need."""
    if item is None:
        raise ArgumentError("`transforms` need an `item`, which gives the shape of the result")
    stored = {"/".join(k): i for k, i in tree.index.items() if has_data(tree.leaves[i])}
    rules, leaf_args = to_flat_dict(args.transforms, "/"), to_flat_dict(args.restore_args, "/")
    flat, default = flatten(item), args.transforms_default_to_original
    names = ["/".join(texts_of(entry.path)) for entry in flat.entries]
    sources = [
        _Source() if holds_nothing(entry) else _source_of(name, rules, stored, default)
        for entry, name in zip(flat.entries, names, strict=True)
    ]
    plan = [
        entry.value
        if source.name is None
        else tree.plan(stored[source.name], leaf_args.get(name), _like(entry.value, source))
        for entry, name, source in zip(flat.entries, names, sources, strict=True)
    ]
    inputs = _plan_inputs(tree, stored, [each.combine for each in sources if each.combine])
    values = tree.read(plan + inputs)
    whole = tree.plain(values[len(plan) :]) if inputs else None
    tree.warn_of_kept([(name,) for name, s in zip(names, sources, strict=True) if s.is_missing])
    return flat.rebuild(
        source.combine.multi_value_fn(name, whole, leaf_args.get(name))
        if source.combine
        else source.convert(value)
        for name, source, value in zip(names, sources, values, strict=False)
    )


def _like(value: Any, source: _Source) -> Any:
    """A `value_fn` may change the shape, so the target then gives only its sharding."""
    if source.convert is _Source.convert:
        return value
    sharding = None if isinstance(value, Metadata) else getattr(value, "sharding", None)
    return types.SimpleNamespace(sharding=sharding)


def _plan_inputs(tree: StoredTree, stored: dict[str, int], rules: list[Any]) -> list[Any]:
    """For each stored leaf, its read if some `multi_value_fn` wants it, and otherwise None."""
    wanted: dict[str, Any] = {}
    for rule in rules:
        if getattr(rule, "multi_value_fn_input_args", None) is None:
            raise ArgumentError(
                "during a restore, `multi_value_fn` needs a RestoreTransform whose "
                "`multi_value_fn_input_args` name the leaves that it reads"
            )
        wanted = {**rule.multi_value_fn_input_args, **wanted}
    plan: list[Any] = [None] * len(tree.leaves) if rules else []
    for name, index in stored.items():
        if pattern := next((each for each in wanted if re.fullmatch(each, name)), None):
            plan[index] = tree.plan(index, wanted[pattern])
    return plan
