"""What test_ray_train.py runs in the driver. Each check gets an empty folder and the cluster.

Starting workers takes most of the time, so each run of a trainer is checked in several ways.
"""

import contextlib
import functools
import json
import os
import time
from concurrent.futures import ThreadPoolExecutor

import jax
import local_ray
import numpy as np
import pyarrow.fs
import pytest
import ray
import ray_gpt2
from ray.core.generated.autoscaler_pb2 import DrainNodeReason
from ray.train import CheckpointConfig, FailureConfig, RunConfig, ScalingConfig, ValidationConfig
from ray.train.v2.jax import JaxTrainer

import shardkeep as sk
from bench import ray_train as benchmark
from cloud import servers
from cloud.fake_gcs_json import BUCKET, FakeGcsJson
from project import examples
from ray_train import loops
from ray_train.file_systems import Counting


class Run:
    """A run that can be started again and again, and the notes of its latest start."""

    def __init__(self, folder, style, storage=None, **run_config):
        self.config = {"style": style, "notes": folder / "notes", "folder": folder}
        self.run_config = RunConfig("run", storage or str(folder), **run_config)

    def fit(self, workers, function=loops.train, resources=None, validation=None, **config):
        self.config["notes"].write_text("")
        return JaxTrainer(
            function,
            train_loop_config=self.config | config,
            scaling_config=ScalingConfig(num_workers=workers, resources_per_worker=resources),
            run_config=self.run_config,
            validation_config=validation and ValidationConfig(validation),
        ).fit()

    def notes(self, kind, *fields):
        """In the order of the processes."""
        notes = map(json.loads, self.config["notes"].read_text().split("\n")[:-1])
        chosen = sorted((n for n in notes if n["kind"] == kind), key=lambda n: n["process"])
        return [tuple(each[field] for field in fields) for each in chosen]

    def assert_trained(self, steps, result):
        losses, weights = uninterrupted()
        noted = self.notes("loss", "step", "loss")
        assert {step for step, _ in noted} == set(steps)
        for step, loss in noted:
            assert loss == pytest.approx(losses[step], rel=1e-5)
        assert result.metrics["loss"] == pytest.approx(losses[steps[-1]], rel=1e-5)
        np.testing.assert_allclose(sk.load(result.checkpoint)["w"], weights[steps[-1]], atol=1e-5)
        assert sk.verify(result.checkpoint).state == "healthy"


@functools.cache
def uninterrupted():
    """The losses and the weights, by step."""
    mesh = jax.sharding.Mesh(np.array(jax.devices()), ("x",))
    state, losses, weights = loops.first_state(mesh), {}, {}
    with jax.set_mesh(mesh):
        for step in range(1, 10):
            state, loss = loops.advance(state)
            losses[step], weights[step] = float(loss), np.array(state["w"])
    return losses, weights


def assert_orbax_restores(path, step):
    import orbax.checkpoint as ocp

    like = {"w": np.zeros(loops.SHAPE, np.float32)}
    arguments = {"w": ocp.RestoreArgs(restore_type=np.ndarray)}
    restore = ocp.args.PyTreeRestore(like, restore_args=arguments, partial_restore=True)
    restored = ocp.PyTreeCheckpointer().restore(path, args=restore)
    np.testing.assert_allclose(restored["w"], uninterrupted()[1][step], atol=1e-5)


def survive_a_kill_mid_save(folder, style):
    retention = CheckpointConfig(num_to_keep=1)
    run = Run(folder, style, failure_config=FailureConfig(1), checkpoint_config=retention)
    result = run.fit(2, steps=7, die_at=3)
    assert run.notes("resumed", "step", "position", "saved") == [(2, 200, None), (2, 201, None)]
    assert run.notes("warning") == []
    run.assert_trained(range(1, 8), result)
    assert_orbax_restores(result.checkpoint.path, 7)
    assert [str(p) for p in (folder / "run").iterdir() if p.is_dir()] == [result.checkpoint.path]
    return run


def check_a_preemption_saves_and_an_elastic_run_goes_on_without_the_node(folder, cluster):
    """It comes first: after any other run, Ray would take up to 20 s to notice the new node."""

    def wait_for_both(kind):
        while len(run.notes(kind)) < 2:
            assert not fitting.done(), fitting.result()
            time.sleep(0.05)

    spot = cluster.add_node(
        num_cpus=0, resources={"slot": 1}, node_ip_address="127.0.0.1", **local_ray.NODE
    )
    # The node goes long before the deadline of its notice, which Ray counts as a failure.
    run = Run(folder, "fast", failure_config=FailureConfig(1))
    run.config["notes"].touch()
    pool = ThreadPoolExecutor()
    try:
        arguments = (1, 2), loops.train_until_preempted, {"slot": 1}
        fitting = pool.submit(run.fit, *arguments, steps=5, preempted_at=3)
        wait_for_both("ready")
        reason = DrainNodeReason.DRAIN_NODE_REASON_PREEMPTION
        control = ray._raylet.GcsClient(address=cluster.address)
        assert control.drain_node(spot.node_id, reason, "", int(1000 * (time.time() + 600)))[0]
        wait_for_both("saved")
    finally:
        cluster.remove_node(spot, allow_graceful=True)
    result = fitting.result()
    assert run.notes("resumed", "step", "position", "saved") == [(3, 300, [300, 301])]
    run.assert_trained(range(1, 6), result)


def check_the_usual_way_survives_a_kill_and_a_third_worker(folder, _):
    run = survive_a_kill_mid_save(folder, "usual")
    result = run.fit(3, steps=9)
    assert run.notes("resumed", "position", "saved") == [(p, [700, 701]) for p in (700, 701, -1)]
    run.assert_trained(range(8, 10), result)


def check_the_fast_way_survives_a_kill_and_leaves_nothing_behind(folder, _):
    survive_a_kill_mid_save(folder, "fast")


def check_a_local_tier_survives_a_lost_worker_and_its_folder(folder, _):
    run = Run(folder, "local", failure_config=FailureConfig(1))
    run.fit(2, loops.train_with_a_local_tier, steps=9, die_at=6)
    resumed = run.notes("resumed", "step", "position", "storage_bytes")
    assert resumed == [(6, 600, 0), (6, 601, 0)]
    assert [size > 0 for (size,) in run.notes("resumed", "peer_bytes")] == [False, True]

    losses, weights = uninterrupted()
    expected = [(step, pytest.approx(losses[step], rel=1e-5)) for step in range(1, 10)]
    assert run.notes("loss", "step", "loss") == 2 * expected  # No step was made twice.
    np.testing.assert_allclose(sk.load(folder / "steps", step=9)["w"], weights[9], atol=1e-5)
    assert list(folder.glob("host*/*")) == []


def check_restore_takes_each_byte_from_remote_storage_once(folder, _):
    files = pyarrow.fs.PyFileSystem(pyarrow.fs.FSSpecHandler(Counting()))
    run = Run(folder, "fast", storage_filesystem=files)
    run.fit(2, loops.restore_replicas)
    for how, times in [("by default", 1), ("apart", 2)]:
        assert times <= sum(share for (share,) in run.notes(how, "share")) < times * 1.05


def check_the_page_of_the_manual(folder, _):
    with contextlib.chdir(folder):
        examples.run(examples.blocks_of("docs/ray.md"))


def check_a_program_for_orbax_with_private_folders(folder, _):
    run = Run(folder, "usual")
    result = run.fit(2, loops.train_as_with_orbax)
    losses, weights = uninterrupted()
    assert run.notes("loss", "step", "loss") == [(3, pytest.approx(losses[3], rel=1e-5))] * 2
    np.testing.assert_allclose(sk.load(result.checkpoint)["state"]["w"], weights[2], atol=1e-5)
    assert sk.verify(result.checkpoint).state == "healthy"


def check_two_workers_then_three_then_one_on_s3(folder, _):
    with servers.s3_server(folder, servers.find_minio(), dict(os.environ)) as address:
        query = f"endpoint_override={address}&scheme=http&region=us-east-1"
        files, _ = pyarrow.fs.FileSystem.from_uri(f"s3://runs?{query}&allow_bucket_creation=true")
        files.create_dir("runs")
        run = Run(folder, "fast", f"s3://runs/all?{query}")
        result = run.fit(2, steps=3)
        run.assert_trained(range(1, 4), result)

        # Only one of the next workers reads the damaged bytes, and all must fall back.
        listed = files.get_file_info(pyarrow.fs.FileSelector(f"{result.checkpoint.path}/d"))
        files.delete_file(next(each.path for each in listed if "-1-0" in each.base_name))
        result = run.fit(3, steps=5, options={"storage_options": {"endpoint": f"http://{address}"}})
        resumed = run.notes("resumed", "step", "position", "saved")
        assert resumed == [(2, position, [200, 201]) for position in (200, 201, -1)]
        assert sum("falling back" in text for (text,) in run.notes("warning", "text")) == 3
        run.assert_trained(range(3, 6), result)

        result = run.fit(1, steps=6, style="usual")
        assert run.notes("resumed", "step", "position", "saved") == [(5, 500, [500, 501, 502])]
        run.assert_trained(range(6, 7), result)


def check_both_ways_with_retention_on_gcs(folder, _):
    with FakeGcsJson() as server:
        url = f"gs://anonymous@{BUCKET}/all?endpoint_override={server.address}&scheme=http"
        run = Run(folder, "fast", url, checkpoint_config=CheckpointConfig(num_to_keep=2))
        result = run.fit(2, steps=3)
        assert result.checkpoint.filesystem.type_name == "gcs"
        run.assert_trained(range(1, 4), result)

        # Ray downloads what the fast way wrote, and the fast way reads what Ray uploaded.
        for step, style in [(4, "usual"), (5, "fast")]:
            result = run.fit(1, steps=step, style=style)
            assert run.notes("resumed", "step") == [(step - 1,)]
            assert not any("falling back" in text for (text,) in run.notes("warning", "text"))
            run.assert_trained(range(step, step + 1), result)
        assert len({name.split("/")[2] for name in server.blobs if name.count("/") > 2}) == 2


def check_options_mistakes_mlflow_and_workers_that_are_not_joined(folder, _):
    files = pyarrow.fs.PyFileSystem(pyarrow.fs.FSSpecHandler(Counting()))
    by_score = CheckpointConfig(checkpoint_score_attribute="score")
    run = Run(folder, "fast", storage_filesystem=files, checkpoint_config=by_score)
    address = servers.free_address()
    result = run.fit(2, loops.try_everything_else, validation=loops.validate, address=address)
    checkpoint, metrics = result.best_checkpoints[-2]
    assert metrics == {"score": 1.0, "more": {"rank": [0, 0]}, "last element": 6 * 2**20 - 1}
    assert sk.inspect(checkpoint).metadata == {"epoch": 3}
    assert sk.load(checkpoint)["position"].saved == ("of worker 1", "of worker 0")


def check_the_example(*_):
    ray_gpt2.demonstrate(ray_gpt2.parse_arguments(["--workers", "2", "1"]))


def check_the_benchmark(folder, _):
    rows = benchmark.measure(str(folder), "disk", scale=0.01, repeats=1)
    assert [row["style"] for row in rows] == ["usual", "fast"]
    assert all(row["pause"] > 0 and 0.45 < row["read"] / row["size"] < 1 for row in rows)
