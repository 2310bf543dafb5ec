"""Loses one of four hosts in the middle of a run, and resumes from the folders of the other three.

Everything is on this machine: a host is a process with a local folder of its own, and one more
folder stands for the bucket. The job saves to the bucket every 100 steps, and locally every 10.
"""

import functools
import multiprocessing
import shutil
import signal
import socket
import tempfile
from pathlib import Path

import jax
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec

import shardkeep as sk

CRASH_AT, LAST = 157, 200
START = np.arange(1200 * 1000, dtype=np.float32).reshape(1200, 1000)
SPAWN = multiprocessing.get_context("spawn")


@jax.jit
def train_step(state):
    return {"weights": state["weights"] + 1}


def train(bucket, local_folder, ready_to_crash):
    """What every process of the job runs. It is the same at the first start and after a crash."""
    rows = NamedSharding(Mesh(jax.devices(), ("x",)), PartitionSpec("x"))
    state = {"weights": jax.make_array_from_callback(START.shape, rows, lambda part: START[part])}

    local = sk.Local(local_folder, every=10, copies=2)
    with sk.Manager(bucket, every=100, keep=2, local=local) as run:
        state, last = run.resume(state)
        if run.resumed:
            line = f"{local_folder.name}, now process {jax.process_index()}: {run.resumed}\n"
            print(line, end="", flush=True)  # In one write, since the processes share the terminal.
        for step in range((last or 0) + 1, LAST + 1):
            state = jax.block_until_ready(train_step(state))
            run.save(step, state)
            if ready_to_crash and step == CRASH_AT:
                run.wait()  # So that the outcome is always the same.
                ready_to_crash.wait()
                signal.pause()
        run.finish(LAST, state)


def process(address, processes, rank, *arguments):
    # On the CPU, JAX's collectives would listen on whatever address this machine's name has.
    bindings = getattr(jax._src.lib, "_jax", None) or jax._src.lib.xla_extension
    collectives = bindings.make_gloo_tcp_collectives
    bindings.make_gloo_tcp_collectives = functools.partial(collectives, hostname="127.0.0.1")
    jax.config.update("jax_platforms", "cpu")
    jax.distributed.initialize(
        address,
        processes,
        rank,
        coordinator_bind_address=address,
        cluster_detection_method="deactivate",
    )
    train(*arguments)


def start_job(bucket, hosts, ready_to_crash=None):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        address = f"127.0.0.1:{listener.getsockname()[1]}"
    job = []
    for rank, host in enumerate(hosts):
        arguments = (address, len(hosts), rank, bucket, host, ready_to_crash)
        job.append(SPAWN.Process(target=process, args=arguments, daemon=True))
        job[-1].start()
    return job


def main(folder):
    bucket, hosts = folder / "bucket", [folder / f"host-{name}" for name in "abcd"]
    for host in hosts:
        host.mkdir()

    ready_to_crash = SPAWN.Barrier(len(hosts) + 1)
    job = start_job(bucket, hosts, ready_to_crash)
    try:
        ready_to_crash.wait(timeout=120)
    finally:
        for each in reversed(job):
            each.kill()
            each.join()
    lost = hosts.pop(1)
    shutil.rmtree(lost)
    with sk.Manager(bucket, read_only=True) as run:
        print(f"The job was killed at step {CRASH_AT}, and {lost.name} is gone with its folder.")
        print(f"The newest step in the bucket is {run.latest_step()}.", flush=True)

    for each in start_job(bucket, hosts[::-1]):
        each.join()
    np.testing.assert_array_equal(sk.load(bucket)["weights"], START + LAST)
    print(f"Three hosts went on to step {LAST}, and the weights are right.")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        main(Path(folder))
