"""The processes that save together, and how they come to the same decisions."""

import contextlib
import contextvars
import dataclasses
import json
import logging
from collections.abc import Callable, Collection, Iterator
from typing import TypeVar

from shardkeep import _core
from shardkeep._errors import PeerError
from shardkeep._jax import distributed, private_api
from shardkeep._ray import worker_context

_log = logging.getLogger("shardkeep")
_T = TypeVar("_T")
_in_local_step = contextvars.ContextVar("in_local_step", default=False)


@contextlib.contextmanager
def in_local_step() -> Iterator[None]:
    """Around a handler that writes a local step. A checkpoint that it saves there is in private
    folders, although every host may know its own by the same path."""
    token = _in_local_step.set(True)
    try:
        yield
    finally:
        _in_local_step.reset(token)


@dataclasses.dataclass(frozen=True)
class Processes:
    """All the processes of the job, or this one by itself.

    Attributes:
        alone: It is this one by itself.
        private: Each has a folder of its own, and a checkpoint is the union of those.
        timeout: Seconds to wait for another process at any one point.
    """

    alone: bool = False
    private: bool = False
    timeout: float = _core.DEFAULT_TIMEOUT_S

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

    def meet(self, phase: str, first: Callable[[], object] = lambda: None) -> None:
        """Collective: every process runs `first`. If that raises on one, the call does on all."""
        self.decide(phase, lambda: None, first)

    def check_may_save(self) -> None:
        """Refuses a worker of Ray Train whose save would overwrite another's."""
        if not self.alone:
            worker_context.check_joined()

    def shares(self, location: _core.Location) -> bool:
        """Collective: whether the processes write into one folder, and not each into its own."""
        if self.private or _in_local_step.get() or not worker_context.is_shared(None, location):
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


def is_distributed() -> bool:
    """Whether `jax.distributed` has been started."""
    return private_api.coordination_client() is not None


def wait_at_barrier(key: str, timeout: float, processes: Collection[int] | None) -> None:
    """A barrier that goes by its name, and so suits any thread and any subset of the processes."""
    rank, size = distributed.rank_and_size()
    if size == 1 or (processes is not None and set(processes) == {rank}):
        return
    among = None if processes is None else sorted(processes)
    try:
        private_api.coordination_client().wait_at_barrier(key, int(timeout * 1000), among)
    except RuntimeError as error:
        raise PeerError(f"the processes did not meet at {_core.printable(key)}: {error}") from None
