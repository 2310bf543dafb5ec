"""Makes the public modules from the table in `_names`, and offers them under Orbax's name too."""

import importlib
import importlib.machinery
import importlib.util
import sys
from types import ModuleType

from shardkeep._backend import Error
from shardkeep.orbax import _errors
from shardkeep.orbax._names import MODULES, SAME

_OURS, _THEIRS = "shardkeep.orbax", "orbax.checkpoint"
_RANKS_FLAG = "experimental_orbax_use_distributed_process_id"

# Every module that has been made, by each name that it has below the package.
_made: dict[str, ModuleType] = {}


def make_modules() -> list[str]:
    """Returns the names of the public ones that are directly in the package."""
    for name, row in MODULES.items():
        module = _module(name)
        for home, names in row.items():
            source = importlib.import_module(f"{_OURS}.{home}")
            for theirs, _, ours in (each.partition("=") for each in names.split()):
                _offer(module, theirs, getattr(source, ours or theirs))
    for name, original in SAME.items():
        for below, module in list(_made.items()):
            if f"{below}.".startswith(f"{original}."):
                _place(name + below.removeprefix(original), module)
    return [name for name in _made if "." not in name and not name.startswith("_")]


def _module(name: str) -> ModuleType:
    if name and name not in _made:
        spec = importlib.machinery.ModuleSpec(f"{_OURS}.{name}", None, is_package=True)
        module = importlib.util.module_from_spec(spec)
        module.__doc__ = f"Stands in for `{_THEIRS}.{name}`."
        vars(module).update(__all__=[], __getattr__=_errors.other_names(spec.name))
        _place(name, module)
    return _made[name] if name else sys.modules[_OURS]


def _place(name: str, module: ModuleType) -> None:
    above, _, last = name.rpartition(".")
    _made[name] = sys.modules[f"{_OURS}.{name}"] = module
    if above:
        _offer(_module(above), last, module)
    else:
        setattr(_module(above), last, module)


def _offer(module: ModuleType, name: str, value: object) -> None:
    setattr(module, name, value)
    if not name.startswith("_") and name not in module.__all__:
        module.__all__.append(name)


def install_alias() -> None:
    """Makes `import orbax.checkpoint`, here and in every library, give `shardkeep.orbax`.

    Call it before anything imports Orbax, which need not be installed.
    """
    package = sys.modules[_OURS]
    if sys.modules.get(_THEIRS) not in (None, package):
        raise Error(
            "Orbax has been imported already, and those who did keep using it. Call "
            "install_alias() first, before importing libraries such as Flax."
        )
    sys.modules[_THEIRS] = package
    sys.modules.update({f"{_THEIRS}.{name}": module for name, module in _made.items()})
    if sys.modules.get("orbax") is None:
        sys.modules.pop("orbax", None)
        # Other packages, such as orbax.export, may share the name.
        spec = importlib.machinery.PathFinder.find_spec("orbax")
        spec = spec or importlib.machinery.ModuleSpec("orbax", None, is_package=True)
        sys.modules["orbax"] = importlib.util.module_from_spec(spec)
    sys.modules["orbax"].checkpoint = package  # type: ignore[attr-defined]
    _define_flag()


def _define_flag() -> None:
    """Importing Orbax defines it, and programs with a local tier, such as MaxText, then set it."""
    try:
        flags = importlib.import_module("absl.flags")
    except ImportError:
        return
    if _RANKS_FLAG not in flags.FLAGS:
        flags.DEFINE_bool(_RANKS_FLAG, False, "Not needed: local steps are found under any ranks.")
