"""The processes that save together, and the paths that they are given."""

import dataclasses
import importlib.util
import pathlib
from typing import Any

from shardkeep._backend import MissingExtraError, Processes, printable, rank_and_size
from shardkeep.orbax._errors import refuse_given, unsupported
from shardkeep.orbax._options import AsyncOptions, MultiprocessingOptions


@dataclasses.dataclass(frozen=True)
class Job(Processes):
    """What Orbax's options say of the processes."""

    timeout: float = AsyncOptions.timeout_secs

    @classmethod
    def of(cls, options: MultiprocessingOptions | None, waits: AsyncOptions | None = None) -> "Job":
        """Refuses a choice of processes other than all, or this one alone."""
        options, waits = options or MultiprocessingOptions(), waits or AsyncOptions()
        refuse_given(
            "AsyncOptions",
            "Leave it out: the processes meet through jax.distributed.",
            barrier_sync_fn=waits.barrier_sync_fn,
        )
        active, primary = options.active_processes, options.primary_host
        alone = False
        if active is not None:
            rank, size = rank_and_size()
            alone = set(active) == {rank}
            if not alone and set(active) != set(range(size)):
                unsupported(
                    f"active_processes={active}", "Name all the processes, or this one alone."
                )
        if not alone and primary not in (0, None):
            unsupported(f"primary_host={primary}", "Process 0 commits; pass 0, or None.")
        return cls(alone, primary is None, waits.timeout_secs)


def as_path(url: str) -> Any:
    """The kind of path that Orbax hands out: that of etils, if it is installed."""
    if importlib.util.find_spec("etils") and importlib.util.find_spec("fsspec"):
        return importlib.import_module("etils.epath").Path(url)
    return url if "://" in url else pathlib.Path(url)


def handler_path(url: str) -> Any:
    """The folder that a custom handler is to use."""
    path = as_path(url)
    if isinstance(path, str):
        raise MissingExtraError(
            f"a custom handler needs etils to reach {printable(url)}: run "
            "`pip install 'etils[epath]'`, and install gcsfs or s3fs"
        )
    return path


def below(url: str, name: str) -> str:
    """The folder of an item, which is `url` itself if the item has no name."""
    return f"{url.rstrip('/')}/{name}" if name else url
