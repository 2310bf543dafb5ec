"""What the v1 functions return."""

import dataclasses
import datetime as dt
from collections.abc import Callable
from concurrent.futures import Future
from typing import Any, Generic, TypeVar

from shardkeep.orbax import _futures
from shardkeep.orbax._metadata import ShardingMetadata, StorageMetadata

_T = TypeVar("_T")


class AsyncResponse(Generic[_T]):
    """Work that goes on in the background."""

    def __init__(self, work: Callable[[], _T]) -> None:
        self._future: Future[_T] = _futures.in_background(work)

    def result(self, timeout: float | None = None) -> _T:
        """Waits for it, or raises its error."""
        return self._future.result(timeout)

    def on_complete(self, callback: Callable[[_T], object]) -> None:
        """Has `callback` called with the result, if the work succeeds."""
        self._future.add_done_callback(lambda done: done.exception() or callback(done.result()))


@dataclasses.dataclass
class CheckpointMetadata(Generic[_T]):
    """A checkpoint. `metadata` describes its tree, or each of its items."""

    path: Any
    metadata: Any = None
    init_timestamp_nsecs: int | None = None
    commit_timestamp_nsecs: int | None = None
    custom_metadata: Any = None

    @property
    def commit_timestamp(self) -> dt.datetime | None:
        """When it was committed."""
        return _time(self.commit_timestamp_nsecs)

    @property
    def init_timestamp(self) -> dt.datetime | None:
        """When its save began."""
        return _time(self.init_timestamp_nsecs)


def _time(nanoseconds: int | None) -> dt.datetime | None:
    return dt.datetime.fromtimestamp(nanoseconds / 1e9, dt.UTC) if nanoseconds else None


@dataclasses.dataclass
class _StoredArray:
    shape: tuple[int, ...] | None
    dtype: Any
    name: str = dataclasses.field(default="", compare=False, repr=False, kw_only=True)
    directory: Any = dataclasses.field(default=None, compare=False, repr=False, kw_only=True)

    @property
    def storage(self) -> Any:
        """As the older API calls `storage_metadata`."""
        return vars(self)["storage_metadata"]


@dataclasses.dataclass
class NumpyMetadata(_StoredArray):
    """A stored array that was NumPy's."""

    storage_metadata: StorageMetadata | None


@dataclasses.dataclass
class ArrayMetadata(_StoredArray):
    """A stored array that was JAX's."""

    sharding_metadata: ShardingMetadata | None
    storage_metadata: StorageMetadata | None

    @property
    def sharding(self) -> Any:
        """The one that it was saved with; None if this machine has too few devices for that."""
        return self.sharding_metadata._here() if self.sharding_metadata else None


def also_spelt(function: Callable[..., _T], **older: str) -> Callable[..., _T]:
    """The function under its older name, which has older names for its arguments too."""

    def call(*args: Any, **kwargs: Any) -> _T:
        return function(*args, **{older.get(name, name): value for name, value in kwargs.items()})

    call.__doc__ = f"The older name of `{function.__name__}`."
    return call
