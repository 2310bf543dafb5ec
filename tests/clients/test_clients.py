"""The published checkpointing code of each client, on stock Orbax and on the facade, in turns.

`make test-clients` installs the clients and runs this. Each job is a process of its own.
"""

import os
import pathlib
import shutil
import subprocess
import sys

import job
import maxtext_job
import pytest

import shardkeep as sk
from support import cluster

STOCK, FACADE = "orbax.checkpoint", "shardkeep.orbax"
CLIENTS = ["MaxText", "Tunix", "Keras", "Kauldron", "Gemma"]


def run_job(client, library, devices, *runs):
    launcher = ["-m", "shardkeep", "run"] if library == FACADE else []
    done = subprocess.run(
        [sys.executable, *launcher, job.__file__, client, library, *runs],
        env={**os.environ, "XLA_FLAGS": f"--xla_force_host_platform_device_count={devices}"},
        capture_output=True,
        text=True,
        timeout=600,
        check=False,
    )
    assert done.returncode == 0, done.stdout + done.stderr


def writers(folder):
    """Who wrote each step, from the oldest that is kept."""
    steps = sorted(
        path.parent for path in pathlib.Path(folder).rglob("*[0-9]/_CHECKPOINT_METADATA")
    )
    assert all(sk.verify(step).state == "healthy" for step in steps)
    return [FACADE if (step / "_SHARDKEEP").exists() else STOCK for step in steps]


@pytest.mark.parametrize("client", CLIENTS)
def test_each_continues_the_run_of_the_other_on_another_mesh(tmp_path, client):
    a, b = tmp_path / "a", tmp_path / "b"
    run_job(client, STOCK, 4, f"{a}=0")
    run_job(client, FACADE, 2, f"{a}=1", f"{b}=0")
    run_job(client, STOCK, 4, f"{a}=2", f"{b}=1")
    assert writers(a)[-2:] == writers(b) == [FACADE, STOCK]


@pytest.mark.parametrize("client", CLIENTS)
def test_two_processes(tmp_path, client):
    run = tmp_path / "run"
    for step, library in enumerate([STOCK, FACADE, STOCK]):
        cluster.run(job.advance_in_cluster, 2, client, library, f"{run}={step}", devices=2)
    assert writers(run)[-2:] == [FACADE, STOCK]


@pytest.mark.parametrize("kind", ["emergency", "multi-tier"])
def test_maxtext_resumes_from_its_local_steps(tmp_path, kind):
    def train(hosts, until, devices):
        arguments = kind, tmp_path, list(hosts), until
        return set(cluster.run(maxtext_job.train, len(hosts), *arguments, devices=devices))

    assert train("ab", 15, devices=2) == {None}
    shutil.rmtree(tmp_path / "a")
    assert train("ba", 23, devices=1) == {14}
    assert [step.name for step in tmp_path.glob("[ab]/*/[0-9]*")] == ["22", "22"]
    assert sorted(step.name for step in tmp_path.glob("run/[0-9]*")) == ["0", "10", "20"]
    assert writers(tmp_path / "run") == 3 * [FACADE]
