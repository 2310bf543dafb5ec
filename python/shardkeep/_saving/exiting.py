"""Keeps the interpreter from exiting while a save is still being written in the background."""

import atexit
import contextlib
import threading
from collections.abc import Callable

from shardkeep import _core

atexit.register(_core.finish_pending_saves)


def delay_exit_for_local_work(manager: _core.Manager) -> None:
    """The other hosts need this process until they have their copies of its local step."""
    if (work := manager.local_work()) is not None and not work.done():
        delay_exit_for(work.wait_until_done)


def delay_exit_for(wait: Callable[[], object]) -> None:
    """Starts a thread that does nothing but call `wait`, which returns once a save has ended.

    An exit handler alone is not enough: JAX's may run first and stop the coordination service, and
    the children of `multiprocessing` run none. But Python waits for threads before any handler, and
    in those children too. Once it is exiting it is too late for a thread, so this call then waits.
    """
    main = threading.main_thread()
    if main.is_alive() or threading.get_ident() != main.ident:
        with contextlib.suppress(RuntimeError):  # The interpreter is shutting down.
            threading.Thread(target=wait, name="shardkeep", daemon=False).start()
            return
    wait()
