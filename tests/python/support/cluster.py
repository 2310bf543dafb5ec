"""Runs a test's function in several real processes, joined by jax.distributed on loopback."""

import dataclasses
import inspect
import json
import os
import pathlib
import socket
import subprocess
import sys
import tempfile
import time


@dataclasses.dataclass
class Outcome:
    returncode: int
    value: object  # What the function returned, through JSON.
    log: str


def no_preemption_service():
    """The `config` for a job without it. Skips the test on a JAX that always starts one."""
    import jax
    import pytest

    if not hasattr(jax.config, "jax_enable_preemption_service"):
        pytest.skip("this JAX cannot turn its preemption service off")
    return {"jax_enable_preemption_service": False}


def launch(function, processes, *args, devices=1, config=None, env=None, timeout=240):
    """Calls `function(rank, *args)` in each process, and returns the outcomes in order of rank.

    `function` is at the top level of its module, which must not use a JAX device on import.
    """
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{probe.getsockname()[1]}"
    job = {
        "file": inspect.getfile(function),
        "function": function.__name__,
        "args": [os.fspath(arg) if isinstance(arg, os.PathLike) else arg for arg in args],
        "address": address,
        "processes": processes,
        "config": config or {},
    }
    environment = {
        **{name: value for name, value in os.environ.items() if "proxy" not in name.lower()},
        "JAX_PLATFORMS": "cpu",
        "XLA_FLAGS": f"--xla_force_host_platform_device_count={devices}",
        **(env or {}),
    }
    with tempfile.TemporaryDirectory() as folder:
        logs = [pathlib.Path(folder, str(rank)) for rank in range(processes)]
        children = []
        try:
            for rank, log in enumerate(logs):
                with log.open("w") as output:
                    command = [sys.executable, __file__, json.dumps(job), str(rank), f"{log}.json"]
                    children.append(
                        subprocess.Popen(command, env=environment, stdout=output, stderr=output)
                    )
            deadline = time.monotonic() + timeout
            for child in children:
                child.wait(max(deadline - time.monotonic(), 0))
        except subprocess.TimeoutExpired:
            raise AssertionError("\n----\n".join(log.read_text() for log in logs)) from None
        finally:
            for child in children:
                child.kill()
                child.wait()
        return [_outcome(child, log) for child, log in zip(children, logs, strict=True)]


def run(function, processes, *args, **options):
    """Like `launch`, for a function that must succeed everywhere. Returns its values."""
    outcomes = launch(function, processes, *args, **options)
    assert all(each.returncode == 0 for each in outcomes), "\n----\n".join(
        f"exit status {each.returncode}\n{each.log}" for each in outcomes
    )
    return [each.value for each in outcomes]


def client():
    """In a worker: the coordination service."""
    from shardkeep._jax import private_api

    return private_api.coordination_client()


def barrier(name="barrier"):
    client().wait_at_barrier(name, 120_000)


def _outcome(child, log):
    result = log.with_suffix(".json")
    value = json.loads(result.read_text()) if result.exists() else None
    return Outcome(child.returncode, value, log.read_text())


def join(address, processes, rank, config, own_address="127.0.0.1"):
    """In a worker: starts `jax.distributed`, which then listens on the given addresses alone."""
    import jax

    config = dict(config)
    heartbeat = {key: config.pop(key) for key in {"heartbeat_timeout_seconds"} & config.keys()}
    for name, value in config.items():
        jax.config.update(name, value)
    _keep_collectives_on(own_address)
    jax.distributed.initialize(
        address,
        processes,
        rank,
        coordinator_bind_address=address,
        cluster_detection_method="deactivate",
        **heartbeat,
    )


def _work(job, rank, result):
    import importlib.util

    join(job["address"], job["processes"], rank, job["config"])
    spec = importlib.util.spec_from_file_location("worker", job["file"])
    module = sys.modules["worker"] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    value = getattr(module, job["function"])(rank, *job["args"])
    pathlib.Path(result).write_text(json.dumps(value))


def _keep_collectives_on_loopback():
    _keep_collectives_on("127.0.0.1")


def _keep_collectives_on(address):
    """Gloo otherwise listens on whatever address the host's name has."""
    import functools

    from jax._src import lib

    _jax = getattr(lib, "_jax", None) or lib.xla_extension  # Its name in JAX 0.5.

    _jax.make_gloo_tcp_collectives = functools.partial(
        _jax.make_gloo_tcp_collectives, hostname=address
    )


if __name__ == "__main__":
    _work(json.loads(sys.argv[1]), int(sys.argv[2]), sys.argv[3])
