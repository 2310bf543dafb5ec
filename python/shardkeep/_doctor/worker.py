"""The child process of `launch`: runs each device check in turn, and reports it on a pipe."""

import functools
import json
import os
from collections.abc import Callable
from typing import TextIO

from shardkeep._doctor.launch import NO_JAX
from shardkeep._doctor.outcome import Passed, UnavailableError, WrongResultError


def main(scratch_url: str, size_bytes: int, pipe_fd: int) -> None:
    """Stops after the first check if that shows that JAX cannot be used at all."""
    os.set_inheritable(pipe_fd, False)
    checks: dict[str, Callable[[], Passed]] = {}

    def start_jax() -> Passed:
        try:
            import jax  # noqa: F401
        except ImportError as error:
            raise UnavailableError(f"{NO_JAX} ({error})") from None
        from shardkeep._doctor import costs, round_trips
        from shardkeep._doctor.context import Context

        context = Context(scratch_url, size_bytes)
        found = context.describe()
        # The order of the first two matters: JAX keeps what it compiles, and never lowers a peak.
        for check in (
            costs.compilations,
            costs.device_memory,
            round_trips.dtypes,
            round_trips.donation,
            round_trips.load_donation,
            round_trips.offloaded,
            round_trips.memory_limit,
            costs.pause,
            costs.load,
            costs.orbax,
        ):
            checks[check.__name__] = functools.partial(context.run, check)
        return found

    with os.fdopen(pipe_fd, "w", buffering=1) as pipe:
        _run("devices", start_jax, pipe)
        for name, body in checks.items():
            _run(name, body, pipe)


def _run(name: str, body: Callable[[], Passed], pipe: TextIO) -> None:
    print(json.dumps({"name": name}), file=pipe)
    try:
        passed = body()
        state, detail, figures = "OK", passed.detail, passed.figures
    except UnavailableError as reason:
        state, detail, figures = "SKIPPED", str(reason), {}
    except WrongResultError as error:
        state, detail, figures = "FAILED", str(error), {}
    except Exception as error:
        state, detail, figures = "FAILED", f"{type(error).__name__}: {error}", {}
    result = {"name": name, "state": state, "detail": detail, "figures": figures}
    print(json.dumps(result), file=pipe)
