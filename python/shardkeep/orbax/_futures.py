"""What asynchronous handlers return, and how their coroutines are run."""

import asyncio
import concurrent.futures
import threading
from collections.abc import Awaitable, Callable, Sequence
from typing import Any, Protocol, TypeVar

_T = TypeVar("_T")


class Future(Protocol):
    """Work that a save waits for before it commits."""

    def result(self, timeout: float | None = None) -> Any:
        """Waits for it, or raises its error."""


class NoopFuture:
    """Work that is already done."""

    def result(self, timeout: float | None = None) -> None:
        """Returns at once."""


class ChainedFuture:
    """Waits for several futures, and then calls `cb`."""

    def __init__(self, futures: Sequence[Future], cb: Callable[[], None]) -> None:
        def finish() -> None:
            for each in futures:
                each.result()
            cb()

        self._future = in_background(finish)

    def result(self, timeout: float | None = None) -> None:
        """Waits for them and for the call."""
        self._future.result(timeout)


class CommitFutureAwaitingContractedSignals:
    """Runs a coroutine in the background. Its folder is there already, so it awaits no signal."""

    def __init__(self, coro: Awaitable[Any], *, name: str | None = None) -> None:
        self._future = in_background(lambda: run(coro), name)

    def result(self, timeout: float | None = None) -> Any:
        """Waits for the coroutine."""
        return self._future.result(timeout)


def in_background(work: Callable[[], _T], name: str | None = None) -> concurrent.futures.Future[_T]:
    """Runs `work` on a thread that the program's exit waits for."""
    future: concurrent.futures.Future[_T] = concurrent.futures.Future()

    def settle() -> None:
        try:
            future.set_result(work())
        except BaseException as error:
            future.set_exception(error)

    threading.Thread(target=settle, name=name or "shardkeep", daemon=False).start()
    return future


def run(awaitable: Awaitable[_T]) -> _T:
    """Awaits it, even where an event loop is running, as in a notebook."""

    async def wait() -> _T:
        return await awaitable

    try:
        asyncio.get_running_loop()
    except RuntimeError:
        pass
    else:
        return in_background(lambda: asyncio.run(wait())).result()
    return asyncio.run(wait())
