"""The progress bar of a long call, on a terminal or in a notebook, and never in a log.

The core only counts bytes in a meter. If somebody is watching, a thread reads that and draws it.
"""

import contextlib
import os
import sys
import threading
from collections.abc import Iterator
from typing import TextIO

from shardkeep import _core

# A call that ends sooner shows nothing, so the saves of a training loop leave its output alone.
_FIRST_DRAW_S = 1.0
_REDRAW_S = 0.1


@contextlib.contextmanager
def progress_bar(
    work: str, meter: _core.ProgressMeter | None = None
) -> Iterator[_core.ProgressMeter]:
    """Draws `meter`, or a new one, on standard error while the block runs, and then erases it."""
    meter = meter or _core.ProgressMeter()
    width = _width_if_watched(sys.stderr)
    ended = threading.Event()
    drawer = None
    if width is not None:
        # Python starts no thread once it is shutting down, and a save may come even then.
        with contextlib.suppress(RuntimeError):
            thread = threading.Thread(
                target=_draw, args=(sys.stderr, meter, work, width, ended), daemon=True
            )
            thread.start()
            drawer = thread
    try:
        yield meter
    finally:
        if drawer is not None:
            ended.set()
            drawer.join()


def _width_if_watched(stream: TextIO | None) -> int | None:
    """The width of a terminal, 0 for a notebook, and None for anything else."""
    if stream is None or os.environ.get("SHARDKEEP_PROGRESS") == "0":
        return None
    if type(stream).__module__.startswith("ipykernel."):
        return 0
    with contextlib.suppress(AttributeError, OSError, ValueError):
        if stream.isatty() and os.environ.get("TERM") != "dumb":
            return os.get_terminal_size(stream.fileno()).columns
    return None


def _draw(
    stream: TextIO, meter: _core.ProgressMeter, work: str, width: int, ended: threading.Event
) -> None:
    drawn = 0  # Notebooks take a carriage return, but no escape that clears the line.
    with contextlib.suppress(OSError, ValueError):  # The terminal has gone.
        while not ended.wait(_REDRAW_S if drawn else _FIRST_DRAW_S):
            if line := meter.line(work, width):
                print(f"\r{line:{drawn}}", end="", file=stream, flush=True)
                drawn = max(drawn, len(line))
        if drawn:
            print(f"\r{'':{drawn}}\r", end="", file=stream, flush=True)
