"""Runs a function as a JAX job on the hosts of a `Network`, with the coordinator on the first.

The processes are forked from one that has imported JAX but not started it, so a job starts in a
fraction of a second. They never exit by themselves: a job always ends as a crash does.
"""

import contextlib
import itertools
import multiprocessing
import multiprocessing.connection
import os
import pathlib
import tempfile
import threading
import time
import traceback

from . import cluster

_CONTEXT = multiprocessing.get_context("forkserver")
_CONTEXT.set_forkserver_preload(
    [
        "jax",
        "shardkeep",
        # The first call would import these, in every process of every job.
        "shardkeep._jax.fetching",
        "shardkeep._loading.placing",
        "shardkeep._storage.cloud",
        "botocore.session",
    ]
)
# Below the ports that the kernel hands out. Each job has its own, since the last one's may linger.
_PORTS = itertools.cycle(range(10_000, 30_000))

_parent = None


class JobError(AssertionError):
    """A process raised, died or was late. The message has all that the processes printed."""


class Job(contextlib.ExitStack):
    """Calls `function(rank, *args)` on each of `hosts`, which may name a host several times.

    What a process passes to `report` or `pause`, and then what it returns, are its reports. Leaving
    the context kills every process.
    """

    def __init__(self, function, hosts, *args, devices=1, config=None, env=None):
        super().__init__()
        address = f"{hosts[0].address}:{next(_PORTS)}"
        config = {"jax_platforms": "cpu", "jax_num_cpu_devices": devices} | (config or {})
        env = {k: v for k, v in (env or os.environ).items() if "proxy" not in k.lower()}
        folder = self.enter_context(tempfile.TemporaryDirectory())
        self._logs = [pathlib.Path(folder, str(rank)) for rank in range(len(hosts))]
        self._pipes, self._processes = [], []
        self.callback(self.kill)
        try:
            for rank, (host, log) in enumerate(zip(hosts, self._logs, strict=True)):
                log.touch()
                ours, theirs = _CONTEXT.Pipe()
                self._pipes.append(self.enter_context(ours))
                joining = (address, len(hosts), rank, config, host.address)
                work = (host, log, theirs, env, joining, function, (rank, *args))
                process = _CONTEXT.Process(target=_work, args=work, daemon=True)
                with theirs:
                    process.start()
                self._processes.append(process)
        except BaseException:
            self.close()
            raise

    def reports(self, timeout=120):
        """Waits for the next report of every process, and gives them in order of rank."""
        deadline, values = time.monotonic() + timeout, {}
        while late := [pipe for pipe in self._pipes if pipe not in values]:
            ready = multiprocessing.connection.wait(late, max(deadline - time.monotonic(), 0))
            if not ready:
                ranks = [self._pipes.index(pipe) for pipe in late]
                raise self._error(f"processes {ranks} said nothing for {timeout} s")
            values |= {pipe: self._receive(pipe) for pipe in ready}
        return [values[pipe] for pipe in self._pipes]

    def proceed(self):
        """Ends the `pause` of every process."""
        for pipe in self._pipes:
            pipe.send(None)

    def kill(self, ranks=None):
        """With SIGKILL, all of them by default."""
        doomed = self._processes if ranks is None else [self._processes[rank] for rank in ranks]
        for process in doomed:
            process.kill()
        for process in doomed:
            process.join()

    def reports_so_far(self, *, after_a_kill=False):
        """Those that have not been taken, of all processes. After a kill, failures are expected."""
        values = []
        for pipe in self._pipes:
            with contextlib.suppress(JobError) if after_a_kill else contextlib.nullcontext():
                while pipe.poll():
                    values.append(self._receive(pipe))
        return values

    def logs(self):
        """What each process has printed, its warnings among it."""
        return [log.read_text() for log in self._logs]

    def _receive(self, pipe):
        try:
            value, failure = pipe.recv()
        except (EOFError, ConnectionError):
            raise self._error(f"process {self._pipes.index(pipe)} died") from None
        if failure:
            raise self._error(f"process {self._pipes.index(pipe)} raised:\n{failure}")
        return value

    def _error(self, problem):
        logs = (f"---- process {rank}\n{log}" for rank, log in enumerate(self.logs()))
        return JobError("\n".join([problem, *logs]))


def run(function, hosts, *args, timeout=120, **options):
    """The first report of each process, after which the job is killed."""
    with Job(function, hosts, *args, **options) as job:
        return job.reports(timeout)


def report(value=None):
    """In a worker: sends a value to whoever started the job."""
    _parent.send((value, None))


def pause(value=None):
    """In a worker: reports, and waits to be told to proceed, or to be killed."""
    report(value)
    _parent.recv()


def _die_with_parent():
    multiprocessing.parent_process().join()
    os._exit(1)


def _work(host, log, pipe, environment, joining, function, arguments):
    global _parent  # noqa: PLW0603
    _parent = pipe
    with log.open("a") as output:
        for descriptor in (1, 2):
            os.dup2(output.fileno(), descriptor)
    os.environ.clear()
    os.environ.update(environment)
    try:
        host.move_in()
        threading.Thread(target=_die_with_parent, daemon=True).start()
        cluster.join(*joining)
        report(function(*arguments))
    except BaseException:
        pipe.send((None, traceback.format_exc()))
    # The others may still need this one's coordinator, or its files.
    _die_with_parent()
