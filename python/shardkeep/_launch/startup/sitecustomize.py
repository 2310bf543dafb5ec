"""Python imports this at its start, since `shardkeep run` has put its folder on PYTHONPATH.

It imports nothing of ours until the program imports Orbax: JAX reads its settings when it is first
imported, and most of the processes that a program starts never need it.
"""

import importlib
import importlib.machinery
import importlib.util
import os
import sys
from collections.abc import Sequence
from types import ModuleType


class _OrbaxFinder:
    def find_spec(
        self, name: str, path: Sequence[str] | None = None, target: ModuleType | None = None
    ) -> importlib.machinery.ModuleSpec | None:
        if name not in ("orbax", "orbax.checkpoint"):
            return None
        if importlib.util.find_spec("shardkeep") is None:
            if name != "orbax":
                sys.stderr.write(f"shardkeep: {sys.executable} lacks it, and so uses Orbax\n")
            return None
        if name == "orbax":  # Other packages, such as orbax.export, may share the name.
            found = importlib.machinery.PathFinder.find_spec(name)
            return found or importlib.machinery.ModuleSpec(name, None, is_package=True)
        return importlib.machinery.ModuleSpec(name, self, is_package=True)  # type: ignore[arg-type]

    def create_module(self, spec: importlib.machinery.ModuleSpec) -> None:
        return None

    def exec_module(self, module: ModuleType) -> None:
        """The import gives whatever has the module's name afterwards."""
        facade = importlib.import_module("shardkeep.orbax")
        del sys.modules[module.__name__]
        facade.install_alias()


def _run_the_next() -> None:
    """The `sitecustomize` that this one hides, if there is any."""
    here = os.path.dirname(__file__)  # noqa: PTH120 (pathlib would slow every start)
    spec = importlib.machinery.PathFinder.find_spec(__name__, [x for x in sys.path if x != here])
    if spec is not None and spec.loader is not None:
        sys.modules[__name__] = hidden = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(hidden)


if __name__ == "sitecustomize":
    sys.meta_path.insert(0, _OrbaxFinder())
    _run_the_next()
