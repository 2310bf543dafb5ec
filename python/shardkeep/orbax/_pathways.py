"""What frameworks import whatever their settings, and use only on Pathways. Using it raises."""

import enum
from typing import Any, Self

from shardkeep.orbax._errors import unsupported


def refuse_pathways(what: str) -> None:
    """Raises."""
    unsupported(f"{what}, which needs Pathways", "Turn that setting off, or use Orbax there.")


class CheckpointingImpl(enum.Enum):
    """Who moves the arrays of a Pathways job. Only NO_DISPATCHER is supported."""

    COLOCATED_PYTHON = enum.auto()
    PERSISTENCE = enum.auto()
    NO_DISPATCHER = enum.auto()

    @classmethod
    def from_options(
        cls, *, use_colocated_python: bool = False, use_persistence_array_handler: bool = False
    ) -> Self:
        """The first of these that is asked for."""
        if use_colocated_python:
            return cls["COLOCATED_PYTHON"]
        return cls["PERSISTENCE" if use_persistence_array_handler else "NO_DISPATCHER"]


def check_no_dispatcher(impl: Any) -> None:
    """Refuses a `CheckpointingImpl` that needs Pathways."""
    if impl is not None and impl.name != "NO_DISPATCHER":
        refuse_pathways(f"CheckpointingImpl.{impl.name}")


def register_type_handlers(
    use_single_replica_array_handler: bool = False, checkpointing_impl: Any = None, **kwargs: Any
) -> None:
    """Raises, unless it is asked for NO_DISPATCHER, which is how shardkeep works already."""
    check_no_dispatcher(checkpointing_impl or CheckpointingImpl.COLOCATED_PYTHON)


class Snapshotter:
    """Not supported."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        refuse_pathways("Snapshotter")
