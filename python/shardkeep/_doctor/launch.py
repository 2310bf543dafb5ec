"""Runs the device checks in a child process, and passes on their results. It imports no JAX.

With a child, a signal stops the checks even inside XLA, nothing writes to the scratch folder once
they are stopped, a crash in a driver is a failed check, and what JAX prints goes to stderr.
"""

import importlib.util
import json
import os
import select
import signal
import subprocess
import sys
from collections.abc import Generator, Iterator
from typing import Any

from shardkeep import _core
from shardkeep._core import CheckState, DoctorCheck

# As often as the core's own waits look for an interrupt.
_POLL_S = 0.05

# The child finds the packages that this process finds, and no others.
_WORKER = """
import json, sys
search_path, *arguments = json.loads(sys.argv[1])
sys.path[:] = search_path
from shardkeep._doctor.worker import main
main(*arguments)
"""

NO_JAX = "JAX is not installed. Run `pip install 'shardkeep[jax]'`, and then this command again."


def check_devices(scratch: _core.Location, size_bytes: int) -> Iterator[DoctorCheck | None]:
    """Yields each check as it ends, and None while it waits. Closing it ends the child."""
    if importlib.util.find_spec("jax") is None:
        yield DoctorCheck("devices", CheckState.SKIPPED, NO_JAX, [])
        return
    reading, writing = os.pipe()
    with os.fdopen(reading, "rb", buffering=0) as pipe:
        try:
            child = _start([list(map(str, sys.path)), scratch.url, size_bytes, writing], writing)
        finally:
            os.close(writing)
        try:
            running = yield from _results(pipe)
            while child.poll() is None:
                select.select([], [], [], _POLL_S)
                yield None
        finally:
            child.kill()
            child.wait()
    if running or child.returncode != 0:
        detail = f"The process of the device checks {_ending(child.returncode)}. No later one ran."
        yield DoctorCheck(running or "exit", CheckState.FAILED, detail, [])


def _start(arguments: list[Any], pipe: int) -> subprocess.Popen[bytes]:
    # By default JAX takes most of a GPU's memory at once, which a job that is running there needs.
    environment = {"XLA_PYTHON_CLIENT_PREALLOCATE": "false", **os.environ}
    return subprocess.Popen(
        [sys.executable, "-P", "-c", _WORKER, json.dumps(arguments)],
        stdin=subprocess.DEVNULL,
        stdout=sys.__stderr__ or subprocess.DEVNULL,
        pass_fds=[pipe],
        env=environment,
        start_new_session=True,  # Ctrl-C is for this process, which then ends the child.
    )


def _results(pipe: Any) -> Generator[DoctorCheck | None, None, str | None]:
    """Returns the name of the check that was running when the pipe closed, if one was."""
    running: str | None = "devices"
    unread = b""
    while True:
        yield None
        if not select.select([pipe], [], [], _POLL_S)[0]:
            continue
        if not (more := pipe.read(select.PIPE_BUF)):
            return running
        *lines, unread = (unread + more).split(b"\n")
        for message in map(json.loads, lines):
            running = None if "state" in message else message["name"]
            if running is None:
                state, figures = CheckState[message["state"]], list(message["figures"].items())
                yield DoctorCheck(message["name"], state, message["detail"], figures)


def _ending(status: int) -> str:
    if status >= 0:
        return f"exited with status {status}"
    return f"was ended by signal {-status} ({signal.strsignal(-status)})"
