"""What asynchronous handlers return."""

from shardkeep.orbax import _errors
from shardkeep.orbax._futures import (
    ChainedFuture,
    CommitFutureAwaitingContractedSignals,
    Future,
    NoopFuture,
)

__all__ = ["ChainedFuture", "CommitFutureAwaitingContractedSignals", "Future", "NoopFuture"]
__getattr__ = _errors.other_names(__name__)
