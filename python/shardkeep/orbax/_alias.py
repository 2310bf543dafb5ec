"""Lets code that imports Orbax by its own name run on shardkeep."""

import importlib
import importlib.machinery
import importlib.util
import pkgutil
import sys

from shardkeep._backend import Error

_OURS, _THEIRS = "shardkeep.orbax", "orbax.checkpoint"


def install_alias() -> None:
    """Makes `import orbax.checkpoint`, here and in every library, give `shardkeep.orbax`.

    Call it before anything imports Orbax, which need not be installed.
    """
    package = importlib.import_module(_OURS)
    if sys.modules.get(_THEIRS) not in (None, package):
        raise Error(
            "Orbax has been imported already, and those who did keep using it. Call "
            "install_alias() first, before importing libraries such as Flax."
        )
    for found in pkgutil.walk_packages(package.__path__, f"{_OURS}."):
        if "._" not in found.name:
            importlib.import_module(found.name)
    for name, module in list(sys.modules.items()):
        if name == _OURS or (name.startswith(f"{_OURS}.") and "._" not in name):
            sys.modules[_THEIRS + name.removeprefix(_OURS)] = module
    if sys.modules.get("orbax") is None:
        sys.modules.pop("orbax", None)
        # Other packages, such as orbax.export, may share the name.
        spec = importlib.machinery.PathFinder.find_spec("orbax")
        spec = spec or importlib.machinery.ModuleSpec("orbax", None, is_package=True)
        sys.modules["orbax"] = importlib.util.module_from_spec(spec)
    sys.modules["orbax"].checkpoint = package  # type: ignore[attr-defined]
