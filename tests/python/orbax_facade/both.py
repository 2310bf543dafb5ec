"""Runs one program under stock Orbax and under the facade."""

import jax
import orbax.checkpoint as stock

import shardkeep.orbax as facade
from support.helpers import assert_same

LIBRARIES = {"stock": stock, "facade": facade}
_CAUGHT = (FileExistsError, FileNotFoundError, KeyError, ValueError, TypeError)


def outcome(call):
    """What it returned, or the built-in errors that a program could catch its failure as."""
    try:
        return call()
    except _CAUGHT as error:
        kinds = {kind.__name__ for kind in _CAUGHT if isinstance(error, kind)}
        return Raised(kinds | {type(error).__name__} & {"StepAlreadyExistsError"})


class Raised(frozenset):
    pass


def plain(result):
    return dict(result.items()) if type(result).__name__.startswith("Composite") else result


def assert_agree(ours, theirs):
    __tracebackhide__ = True
    if isinstance(theirs, Raised) or isinstance(ours, Raised):
        assert type(ours) is type(theirs), f"{ours} and not {theirs}"
        assert ours >= theirs
        return
    ours, theirs = plain(ours), plain(theirs)
    assert_same(ours, theirs)
    for found, wanted in zip(jax.tree.leaves(ours), jax.tree.leaves(theirs), strict=True):
        assert getattr(found, "sharding", None) == getattr(wanted, "sharding", None)
