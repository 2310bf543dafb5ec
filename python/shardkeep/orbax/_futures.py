"""What asynchronous handlers return, and how their coroutines are run."""

import asyncio
import concurrent.futures
import os
import threading
from collections.abc import Awaitable, Callable, Sequence
from typing import Any, Protocol, TypeVar

from shardkeep._backend import ArgumentError

_T = TypeVar("_T")

# The futures of `in_background` whose work goes on, and the threads that do it.
_unsettled: dict[concurrent.futures.Future[Any], threading.Thread] = {}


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
        finally:
            del _unsettled[future]

    _unsettled[future] = threading.Thread(target=settle, name=name or "shardkeep", daemon=False)
    _unsettled[future].start()
    return future


def _fail_inherited() -> None:
    """In a forked child, where no thread would settle them."""
    for future, thread in list(_unsettled.items()):
        if thread is not threading.current_thread():
            del _unsettled[future]
            # Made anew, without the parent's callbacks, and without a lock that may be held.
            concurrent.futures.Future.__init__(future)
            future.set_exception(
                ArgumentError("this process was forked from the one that is saving. Wait there.")
            )


os.register_at_fork(after_in_child=_fail_inherited)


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
