"""The pause of a save, and what each worker reads to restore, under Ray Train in both styles.

Run `python -m bench.ray_train`. It is apart from the rows because it needs a cluster.
"""

import argparse
import os
import statistics
import tempfile
import time
from pathlib import Path

import jax
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec

import shardkeep as sk
import shardkeep.ray
from examples import local_ray
from tests.python.cloud import servers

WORKERS = 2
LEAVES = 32
MIB = 2**20


def _state(scale):
    """256 MiB of float32, sharded by rows."""
    rows = WORKERS * max(1, round(1024 * scale / WORKERS))
    sharding = NamedSharding(Mesh(np.array(jax.devices()), ("x",)), PartitionSpec("x"))
    shard = np.random.default_rng(0).standard_normal((rows // WORKERS, 2048), np.float32)
    return [
        jax.make_array_from_process_local_data(sharding, shard + leaf) for leaf in range(LEAVES)
    ]


def _save_usual(train, state):
    with tempfile.TemporaryDirectory() as folder:
        sk.save(folder, state)
        train.report({}, checkpoint=train.Checkpoint.from_directory(folder))


def _load_usual(train, like):
    with train.get_checkpoint().as_directory() as folder:
        return sk.load(folder, like)


STYLES = {
    "usual": (_save_usual, _load_usual),
    "fast": (
        lambda _, state: shardkeep.ray.report({}, state),
        lambda _, like: shardkeep.ray.restore(like, alone=True),
    ),
}


def _bytes_so_far(storage):
    """What this process has read from files; for a bucket, all that has crossed loopback."""
    file, label = ("/proc/self/io", "rchar:") if storage == "disk" else ("/proc/net/dev", "lo:")
    return int(Path(file).read_text().partition(label)[2].split()[0])


def _work(config):
    from ray import train
    from ray.train.collective import barrier

    shardkeep.ray.initialize()
    state, rows = _state(config["scale"]), []
    for style, (save, load) in STYLES.items():
        pauses = []
        for _ in range(1 + config["repeats"]):
            barrier()
            started = time.perf_counter()
            save(train, state)
            pauses.append(time.perf_counter() - started)
            train.get_all_reported_checkpoints()
        load(train, state)  # Imports are reads too.
        # In turns, as if each had a node: Ray downloads once for the workers that share one.
        for turn in range(WORKERS):
            barrier()
            if turn == jax.process_index():
                before = _bytes_so_far(config["storage"])
                loaded = load(train, state)
                read = _bytes_so_far(config["storage"]) - before
        for found, saved in zip(loaded, state, strict=True):
            assert np.array_equal(found.addressable_data(0), saved.addressable_data(0))
        pause, size = statistics.median(pauses[1:]), sum(leaf.nbytes for leaf in state)
        rows.append({"style": style, "pause": pause, "read": read, "size": size})
    return rows


def measure(storage_path, storage, scale, repeats):
    """Worker 0's figures for each style."""
    from ray.train import CheckpointConfig, RunConfig, ScalingConfig
    from ray.train.v2.jax import JaxTrainer

    trainer = JaxTrainer(
        _work,
        train_loop_config={"storage": storage, "scale": scale, "repeats": repeats},
        scaling_config=ScalingConfig(num_workers=WORKERS),
        run_config=RunConfig("run", storage_path, checkpoint_config=CheckpointConfig(1)),
    )
    return trainer.fit().return_value


def _measure_everywhere(folder, scale, repeats):
    with local_ray.cluster(WORKERS):
        yield "disk", measure(str(folder), "disk", scale, repeats)
        if minio := servers.find_minio():
            (folder / "data" / "bench").mkdir(parents=True)
            with servers.s3_server(folder, minio, dict(os.environ)) as address:
                url = f"s3://bench/runs?endpoint_override={address}&scheme=http&region=us-east-1"
                yield "MinIO", measure(url, "MinIO", scale, repeats)


def main():
    parser = argparse.ArgumentParser(prog="python -m bench.ray_train", description=__doc__)
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--scale", type=float, default=1.0, help="multiplies the state's 256 MiB")
    parser.add_argument("--folder", type=Path, default=Path("build"), help="on the disk to measure")
    arguments = parser.parse_args()
    if arguments.repeats < 1 or arguments.scale <= 0:
        parser.error("--repeats and --scale must be positive")
    arguments.folder.mkdir(parents=True, exist_ok=True)
    with (
        tempfile.TemporaryDirectory(prefix="bench-", dir=arguments.folder.resolve()) as folder,
        servers.Documents() as metadata_service,
    ):
        environment = servers.isolated_environment(metadata_service.address)
        os.environ.clear()
        keys = {
            "AWS_ACCESS_KEY_ID": servers.ACCESS_KEY,
            "AWS_SECRET_ACCESS_KEY": servers.SECRET_KEY,
        }
        os.environ.update(environment | keys, no_proxy="127.0.0.1")
        results = dict(_measure_everywhere(Path(folder), arguments.scale, arguments.repeats))
    print("| Storage | Style | Pause (s) | Read by each worker (MiB) | Of (MiB) |")
    print("|---|---|---|---|---|")
    for storage, rows in results.items():
        for row in rows:
            sizes = f"{row['read'] / MIB:.1f} | {row['size'] / MIB:.0f}"
            print(f"| {storage} | {row['style']} | {row['pause']:.3f} | {sizes} |")


if __name__ == "__main__":
    main()
