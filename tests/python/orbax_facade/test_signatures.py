"""Every module, name and signature that the facade offers, against those of the installed Orbax."""

import enum
import importlib
import inspect
import pickle
import re
import sys
import types

import orbax.checkpoint as stock
import pytest

import shardkeep.orbax as ocp

Parameter = inspect.Parameter
OPEN = (Parameter.VAR_POSITIONAL, Parameter.VAR_KEYWORD)
MODULES = sorted(
    name.removeprefix("shardkeep.orbax")
    for name, module in sys.modules.items()
    if module is ocp or (name.startswith("shardkeep.orbax.") and module.__file__ is None)
)
# Ours choose the item by themselves, which finds "state" first.
OTHER_DEFAULTS = {"checkpointable_name"}
# Orbax's are protocols, abstract classes or aliases of types, which no program calls.
NOT_CALLED = {
    "AbstractCheckpointManager",
    "AbstractCheckpointer",
    "BarrierSyncFn",
    "NameFormat",
    "Path",
    "TemporaryPath",
    "TreeMetadata",
}
# These raise, whatever they are given.
REFUSING = {"ArrayWriteSpec", "get_ts_context", "merge_ocdbt_per_process_files"}


def in_stock(name):
    """Orbax has some modules only as attributes of others, and the facade has a few more."""
    try:
        return importlib.import_module(
            "orbax.checkpoint" + re.sub(r"^\.v1", ".experimental.v1", name)
        )
    except ImportError:
        above, _, last = name.rpartition(".")
        return getattr(in_stock(above), last, None) if name else stock


def callables():
    """The name, ours and theirs, for each function, class and method that both have."""
    seen = set()
    for module in MODULES:
        ours, theirs = sys.modules[f"shardkeep.orbax{module}"], in_stock(module)
        for name in set(ours.__all__) - NOT_CALLED - REFUSING:
            pair = getattr(ours, name), getattr(theirs, name, None)
            if not all(isinstance(x, type | types.FunctionType) for x in pair) or pair in seen:
                continue
            seen.add(pair)
            if not isinstance(pair[1], enum.EnumType):
                yield f"{module}.{name}", *pair
            for method, function in inspect.getmembers(pair[1], inspect.isroutine):
                own = getattr(pair[0], method, None)
                if isinstance(pair[1], type) and method[0] != "_" and callable(own):
                    yield f"{module}.{name}.{method}", own, function


def differences(ours, theirs):
    """The ways in which a call that suits `theirs` would fail, or mean something else."""
    try:
        wanted, given = inspect.signature(theirs).parameters, inspect.signature(ours).parameters
    except ValueError:  # An exception, which takes anything.
        return
    kinds = {each.kind for each in given.values()}
    given = {name: x for name, x in given.items() if x.kind not in OPEN}
    positional = [x.name for x in given.values() if x.kind <= Parameter.POSITIONAL_OR_KEYWORD]
    is_open = any(x.kind is Parameter.VAR_KEYWORD for x in wanted.values())
    for position, (name, their) in enumerate(wanted.items()):
        if name.startswith("_") or their.kind in OPEN:
            continue
        if name not in given:
            needs = {Parameter.VAR_KEYWORD}
            if their.kind is Parameter.POSITIONAL_OR_KEYWORD:
                needs.add(Parameter.VAR_POSITIONAL)
            is_renamed = position < len(positional) and (
                given[positional[position]].kind is Parameter.POSITIONAL_ONLY
            )
            if not needs <= kinds and not is_renamed:
                yield f"lacks {name}"
            continue
        if their.kind is Parameter.POSITIONAL_OR_KEYWORD and positional[position:][:1] != [name]:
            yield f"has {name} in another place"
        default = given[name].default
        is_plain = isinstance(their.default, bool | int | float | str | None)
        if their.default is not Parameter.empty and default is Parameter.empty:
            yield f"requires {name}"
        # None stands for "not given", where shardkeep makes a choice of its own.
        elif is_plain and default not in (their.default, None) and name not in OTHER_DEFAULTS:
            yield f"has {name}={default!r} and not {their.default!r}"
    for name, our in given.items():
        is_required = our.default is Parameter.empty and our.kind is not Parameter.POSITIONAL_ONLY
        if is_required and name not in wanted and not is_open:
            yield f"requires {name}, which Orbax lacks"


@pytest.mark.skipif(stock.__version__ != ocp.__version__, reason="another release of Orbax")
def test_every_call_that_suits_orbax_suits_the_facade():
    found = list(callables())
    assert len(found) > 400
    assert not "\n".join(f"{name} {each}" for name, *pair in found for each in differences(*pair))


def test_the_comparison_sees_differences():
    def theirs(a, b=1, *, c=2, d=3): ...
    def ours(b, a, *, c=5, e): ...

    assert len(list(differences(ours, theirs))) == 6


@pytest.mark.parametrize(
    "name",
    [
        "_src.arrays.sharding.construct_maximal_shardings",
        "_src.checkpoint_managers.preservation_policy.LatestN",
        "_src.path.step.is_path_finalized",
        "_src.serialization.types.DefaultSerializationStatusCallback",
        "experimental.emergency.multi_tier_checkpointing.initialization",
        "experimental.v1._src.serialization.registration.get_array_handler",
        "experimental.v1.training.pathways.Snapshotter",
        "metadata.value.ArrayMetadata",
        "path.step.standard_name_format",
        "v1.training.errors.StepNotFoundError",
    ],
)
def test_modules_can_be_imported_at_any_depth(name):
    module, _, last = name.rpartition(".")
    found = getattr(importlib.import_module(f"shardkeep.orbax.{module}"), last)
    assert found is eval(f"ocp.{name}")


@pytest.mark.parametrize(
    ("old", "now"),
    [
        ("_v1\nCheckpointMetadata", ocp.v1.CheckpointMetadata),
        ("_v1_training\nCheckpointMetadata", ocp.v1.training.CheckpointMetadata),
        ("_v1_training\nRootMetadata", ocp.v1.training.RootMetadata),
        ("_steps\nNameFormat", ocp.step.NameFormat),
    ],
)
def test_old_pickles_find_their_classes(old, now):
    assert pickle.loads(f"cshardkeep.orbax.{old}\n.".encode()) is now
