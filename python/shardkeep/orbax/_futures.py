"""What asynchronous handlers return, and how their coroutines are run."""

import asyncio
import concurrent.futures
import contextlib
import contextvars
import os
import threading
from collections.abc import Awaitable, Callable, Generator, Sequence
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
    """Runs a coroutine in the background. Its folder is there already, so there are no signals."""

    def __init__(
        self,
        coro: Awaitable[Any],
        *,
        name: str | None = None,
        send_signals: Any = None,
        timeout_secs: float | None = None,
        operation_id: str | None = None,
    ) -> None:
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

    in_context = contextvars.copy_context().run  # So that it sees the v1 Context of its caller.
    _unsettled[future] = threading.Thread(
        target=in_context, args=(settle,), name=name or "shardkeep", daemon=False
    )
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


class Done:
    """Work that has ended, for a caller that awaits it."""

    def __init__(self, result: Any = None) -> None:
        self._result = result

    def __await__(self) -> Generator[Any, None, Any]:
        yield from ()
        return self._result


def run_in_two(start: Awaitable[Awaitable[Any]]) -> Future:
    """Awaits `start` here, and then in the background what it has returned.

    Both run in one event loop, since the first may return a task.
    """
    loop = asyncio.new_event_loop()

    def complete(awaitable: Awaitable[_T]) -> _T:
        return loop.run_until_complete(_as_coroutine(awaitable))

    def finish() -> None:
        with contextlib.closing(loop):
            complete(rest)

    try:
        rest = _outside_a_loop(lambda: complete(start))
    except BaseException:
        loop.close()
        raise
    return in_background(finish)


def run(awaitable: Awaitable[_T]) -> _T:
    """Awaits it, even where an event loop is running, as in a notebook."""
    return _outside_a_loop(lambda: asyncio.run(_as_coroutine(awaitable)))


async def _as_coroutine(awaitable: Awaitable[_T]) -> _T:
    return await awaitable


def _outside_a_loop(work: Callable[[], _T]) -> _T:
    try:
        asyncio.get_running_loop()
    except RuntimeError:
        pass
    else:
        return in_background(work).result()
    return work()


def run_sync(coro: Awaitable[_T], enable_nest_asyncio: bool = True) -> _T:
    """`run`, as Orbax offers it."""
    return run(coro)
