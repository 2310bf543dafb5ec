"""Where Orbax keeps its v1 API."""

import sys

from shardkeep.orbax import _errors, v1

for _name in ("v1", "v1.errors", "v1.training"):
    sys.modules[f"{__name__}.{_name}"] = sys.modules[f"shardkeep.orbax.{_name}"]

__all__ = ["v1"]
__getattr__ = _errors.other_names(__name__)
