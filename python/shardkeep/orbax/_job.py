"""The processes that save together, and the paths that they are given."""

import dataclasses
import importlib.util
import json
import logging
import pathlib
import time
from collections.abc import Callable, Collection
from typing import Any, TypeVar

from shardkeep import _core
from shardkeep._errors import MissingExtraError
from shardkeep._jax import distributed
from shardkeep._ray import worker_context
from shardkeep.orbax._errors import refuse_given, unsupported
from shardkeep.orbax._options import AsyncOptions, MultiprocessingOptions

_log = logging.getLogger("shardkeep")
_T = TypeVar("_T")


@dataclasses.dataclass(frozen=True)
class Job:
    """What Orbax's options say of the processes."""

    alone: bool = False
    private: bool = False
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
            rank, size = distributed.rank_and_size()
            alone = set(active) == {rank}
            if not alone and set(active) != set(range(size)):
                unsupported(
                    f"active_processes={active}", "Name all the processes, or this one alone."
                )
        if not alone and primary not in (0, None):
            unsupported(f"primary_host={primary}", "Process 0 commits; pass 0, or None.")
        return cls(alone, primary is None, waits.timeout_secs)

    def new_group(self) -> _core.Group:
        """The processes of the next collective operation."""
        return distributed.new_group(self.timeout, alone=self.alone)

    def decide(
        self, phase: str, decision: Callable[[], _T], first: Callable[[], object] = lambda: None
    ) -> _T:
        """Collective: every process runs `first`, and gets process 0's `decision` through JSON."""
        group = self.new_group()
        with distributed.aborting(group):
            first()
            if group.size == 1:
                return decision()
            text = json.dumps(decision()) if group.rank == 0 else ""
        decided: _T = json.loads(group.broadcast(phase, text))
        return decided

    def check_may_save(self) -> None:
        """Refuses a worker of Ray Train whose save would overwrite another's."""
        if not self.alone:
            worker_context.check_joined()

    def shares(self, location: _core.Location) -> bool:
        """Collective: whether the processes write into one folder, and not each into its own."""
        if self.private or not worker_context.is_shared(None, location):
            return False
        group = self.new_group()
        same = group.all_have("comparing the paths", ascii(location.url))
        if not same and group.rank == 0:
            _log.warning(
                "the processes were given different paths, so each saves its part into its own. "
                "The checkpoint is the union of those folders; process 0 has %s.",
                _core.printable(location.url),
            )
        return same


def process_index() -> int:
    """This process's index."""
    return distributed.rank_and_size()[0]


def process_count() -> int:
    """The number of processes."""
    return distributed.rank_and_size()[1]


def is_primary_host(primary_host: int | None) -> bool:
    """Whether this process has that index; None stands for every process."""
    return primary_host in (None, process_index())


def sync_global_processes(
    name: str, *, timeout: float | None = None, processes: Collection[int] | None = None
) -> None:
    """Returns once every process has called it. Call it from the thread that saves."""
    waits = AsyncOptions(timeout) if timeout else None
    job = Job.of(MultiprocessingOptions(None, processes), waits)
    job.decide(f"meeting at {_core.printable(name)}", lambda: None)


def record_saved_duration(checkpoint_start_time: float) -> None:
    """Logs how long a save took. Flax calls it."""
    _log.info("the checkpoint took %.2f s", time.time() - checkpoint_start_time)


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
            f"a custom handler needs etils to reach {_core.printable(url)}: run "
            "`pip install 'etils[epath]'`, and install gcsfs or s3fs"
        )
    return path


def below(url: str, name: str) -> str:
    """The folder of an item, which is `url` itself if the item has no name."""
    return f"{url.rstrip('/')}/{name}" if name else url
