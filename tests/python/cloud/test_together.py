"""Real processes that load from a bucket together, counted at the bucket."""

import os
import signal
import time

import jax
import numpy as np
import orbax.checkpoint as ocp
import pytest
from jax.sharding import NamedSharding, PartitionSpec

import shardkeep as sk
from shardkeep._loading import reading
from support import cluster

SHAPE = (2048, 3072)  # 24 MiB.
BYTES = 4 * SHAPE[0] * SHAPE[1]
PROCESSES = 3


def values():
    """Every kind of float, -0.0 and NaNs with payloads included."""
    bits = np.random.default_rng(0).integers(0, 2**32, SHAPE, np.uint32)
    bits[0, 0] = 1 << 31
    return bits.view(np.float32)


def like(*spec):
    sharding = NamedSharding(jax.sharding.Mesh(jax.devices(), ("x",)), PartitionSpec(*spec))
    return {"w": jax.ShapeDtypeStruct(SHAPE, np.float32, sharding=sharding)}


def check(tree):
    for shard in jax.numpy.asarray(tree["w"]).addressable_shards:
        assert np.asarray(shard.data).tobytes() == values()[shard.index].tobytes()


def received(bucket, prefix):
    lines = (each for each in bucket.proxy.log if each.line.startswith("GET"))
    return sum(each.received for each in lines if f"/{prefix}" in each.line)


def load_in_every_way(rank, url):
    check(sk.load(f"{url}/replicas", like(), together=True))
    check(sk.load(f"{url}/columns", like(None, "x"), together=True))
    check(sk.load(f"{url}/numpy", together=True))
    check(sk.load(f"{url}/orbax", like(), together=True))
    check(sk.load(f"{url}/model.safetensors", like(), together=True))
    check(sk.load(f"{url}/alone", like()))
    turned = sk.load(f"{url}/rules", rules=[sk.Rule("t", "w", "a b -> b a")], together=True)
    check({"w": turned["t"].T})

    # A process may want something else, or fail, and the others are none the worse for it.
    if rank == 0:
        with pytest.raises(sk.MismatchError):
            sk.load(f"{url}/other", {"v": np.zeros(1)}, together=True)
    else:
        check(sk.load(f"{url}/other", like(), together=True))
    check(sk.load(f"{url}/{'another' if rank == 1 else 'other'}", like(), together=True))

    with sk.Manager(f"{url}/run") as run:
        check(run.resume(like())[0])
        resumed = run.resumed
    with sk.Manager(f"{url}/unshared", read_only=True) as run:
        check(run.resume(like(), together=False)[0])

    # As for an accelerator, a batch at a time.
    os.environ["SHARDKEEP_TRANSFER"] = "jax"
    reading.BATCH_BYTES = 8 << 20
    check(sk.load(f"{url}/batches", like(), together=True))
    return [resumed.local_bytes, resumed.peer_bytes, resumed.storage_bytes]


def test_each_byte_leaves_the_bucket_once(s3, tmp_path):
    tree = {"w": values()}
    sk.save(tmp_path / "ours", tree)
    with ocp.StandardCheckpointer() as checkpointer:
        checkpointer.save(tmp_path / "orbax", tree)
    with sk.Manager(tmp_path / "run") as run:
        run.save(1, tree)
    once = ["replicas", "columns", "numpy", "rules", "batches"]
    for name in [*once, "alone", "other"]:
        s3.upload(tmp_path / "ours", name)
    s3.upload(tmp_path / "orbax", "orbax")
    for name in ("run", "unshared"):
        s3.upload(tmp_path / "run", name)
    sk.save(s3 / "another", tree)
    sk.export(tree, s3 / "model.safetensors")

    # Nobody may be waited for in vain, or this takes longer than the test is given.
    env = {"SHARDKEEP_PEER_TIMEOUT": "300"}
    counts = np.array(cluster.run(load_in_every_way, PROCESSES, s3.url, env=env))
    for name in [*once, "orbax", "model", "run"]:
        assert 0.99 * BYTES < received(s3, name) < 1.05 * BYTES, name
    for name in ("alone", "unshared"):
        assert received(s3, name) >= PROCESSES * BYTES
    assert list(counts.sum(axis=1)) == [BYTES] * PROCESSES
    assert 0.9 * BYTES < counts[:, 2].sum() < 1.1 * BYTES


def load_beside_a_stopped_process(rank, url):
    if rank == 1:
        # It has met the others and owns a third of the pieces, and then says nothing for a while.
        wait_for = reading._wait_for

        def stop_once(in_transfer):
            reading._wait_for = wait_for
            if os.fork() == 0:
                time.sleep(3)
                os.kill(os.getppid(), signal.SIGCONT)
                os._exit(0)
            os.kill(os.getpid(), signal.SIGSTOP)

        reading.release_dropped_memory = lambda: None
        reading._wait_for = stop_once
    os.environ["SHARDKEEP_TRANSFER"] = "jax"
    reading.BATCH_BYTES = 8 << 20
    cluster.barrier("start")
    check(sk.load(url, like(), together=True))

    # One that comes too late is not waited for, whichever it is.
    for late in (0, 2):
        cluster.barrier(f"before {late}")
        if rank == late:
            cluster.barrier(f"after {late}")
        check(sk.load(url, like(), together=True))
        if rank != late:
            cluster.barrier(f"after {late}")


def test_a_silent_process_means_reading_the_storage(s3):
    sk.save(s3 / "a", {"w": values()})
    env = {"SHARDKEEP_PEER_TIMEOUT": "1"}
    outcomes = cluster.launch(load_beside_a_stopped_process, PROCESSES, s3 / "a", env=env)
    assert [each.returncode for each in outcomes] == [0] * PROCESSES, outcomes
    assert "loading together without process 2" in outcomes[0].log
    assert "process 0 had not come" in outcomes[1].log
