"""The errors of the v1 API."""

from shardkeep.orbax import _errors
from shardkeep.orbax._errors import InvalidLayoutError, StepAlreadyExistsError, StepNotFoundError

__all__ = ["InvalidLayoutError", "StepAlreadyExistsError", "StepNotFoundError"]
__getattr__ = _errors.other_names(__name__)
