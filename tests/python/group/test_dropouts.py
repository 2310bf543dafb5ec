"""Real processes that are interrupted, paused, forked or restarted, and go on saving."""

import datetime as dt
import os
import pathlib
import re
import signal
import subprocess
import sys
import threading
import time

import jax
import numpy as np
import pytest

import shardkeep as sk
from support import cluster
from support.helpers import needs_new_jax

TREE = {"w": np.ones(4)}


def outcome_of(action):
    try:
        action()
    except (sk.Error, KeyboardInterrupt) as error:
        return f"{type(error).__name__}: {error}"
    return "ok"


def interrupted(rank, name, action):
    """Process 1 gets Ctrl-C while it waits, and only then does process 0 make the call."""
    if rank == 1:
        signal.signal(signal.SIGINT, signal.default_int_handler)
        threading.Timer(0.3, os.kill, (os.getpid(), signal.SIGINT)).start()
        outcome = outcome_of(action)
    cluster.barrier(name)
    return outcome if rank == 1 else outcome_of(action)


def timed_steps_after_a_pause(rank, path):
    errors = []
    with sk.Manager(path, every=dt.timedelta(seconds=0.2), timeout=1.5) as run:
        if rank == 1:
            pause = f"kill -STOP {os.getpid()}; sleep 3; kill -CONT {os.getpid()}"
            subprocess.run(["sh", "-c", pause], check=True)
        cluster.barrier("awake")
        saved = []
        for step in range(10_000):
            cluster.barrier(f"step {step}")
            try:
                saved += [step] * run.save(step, TREE)
            except sk.PeerError as error:
                errors.append(str(error))
            if len(saved) == 2:
                break
        return {"saved": saved, "steps": run.steps(), "errors": errors}


def in_child(action):
    reading, writing = os.pipe()
    if (pid := os.fork()) == 0:
        signal.alarm(20)
        os.write(writing, outcome_of(action).encode())
        os._exit(0)
    os.close(writing)
    os.waitpid(pid, 0)
    with os.fdopen(reading) as pipe:
        return pipe.read()


def troubled(rank, root):
    import shardkeep.orbax as ocp

    root, report = pathlib.Path(root), {}
    if rank == 0:
        early = root / "early"
        report["child before any call"] = in_child(
            lambda: (sk.save(early, TREE, alone=True), sk.load(early))
        )
    sk.save(root / "first", TREE)
    run = sk.Manager(root / "run", timeout=60)
    facade, args = ocp.CheckpointManager(root / "facade"), ocp.args.StandardSave(TREE)
    calls = {
        "save": lambda: sk.save(root / "x", TREE, timeout=60),
        "open": lambda: sk.Manager(root / "x", timeout=60),
        "step": lambda: run.save(0, TREE),
        "resume": lambda: run.resume(TREE),
        "facade": lambda: facade.save(0, args=args),
    }
    report["interrupted"] = {name: interrupted(rank, name, call) for name, call in calls.items()}
    report["children"] = [in_child(call) for call in calls.values()]
    run.save(1, TREE), facade.save(1, args=args), facade.close()
    report["going on"] = [run.steps(), facade.all_steps(), in_child(run.load), in_child(run.close)]
    report["interrupted"]["close"] = interrupted(rank, "close", run.close)
    report["paused"] = timed_steps_after_a_pause(rank, root / "timed")
    return report


@pytest.fixture(scope="module")
def reports(tmp_path_factory):
    return cluster.run(troubled, 2, tmp_path_factory.mktemp("job"))


@pytest.mark.parametrize("call", ["save", "open", "step", "resume", "facade", "close"])
def test_an_interrupted_follower_tells_process_0(reports, call):
    leader, follower = (report["interrupted"][call] for report in reports)
    assert follower.startswith("KeyboardInterrupt")
    assert re.match(r"PeerError: .*process 1 failed.*KeyboardInterrupt", leader, re.DOTALL)


def test_a_forked_child_never_takes_its_parents_place(reports):
    assert reports[0]["child before any call"] == "ok"
    for report in reports:
        assert all("was forked from process" in each for each in report["children"])
        assert report["going on"] == [[1], [1], "ok", "ok"]


def test_saving_by_the_clock_goes_on_after_a_pause(reports):
    leader, follower = (report["paused"] for report in reports)
    assert leader["saved"] == follower["saved"] == leader["steps"]
    assert all("will be tried again" in each for each in leader["errors"] + follower["errors"])


def restarting(rank, root):
    """Process 1 starts again after step 2, and all follow the loop of docs/clusters.md."""
    root, errors = pathlib.Path(root), []
    for _ in range(5):
        try:
            with sk.Manager(root / "run", timeout=60) as run:
                last = run.resume(TREE)[1]
                for step in range(0 if last is None else last + 1, 5):
                    run.save(step, TREE), run.wait()
                    if rank == 1 and step == 2:
                        os.execv(sys.executable, [sys.executable, *sys.argv])
            break
        except sk.PeerError as error:
            errors.append(str(error))
    sk.save(root / "last", TREE)
    # JAX's shutdown does not wait for a recoverable process, which aborts if the service has gone.
    if rank == 1:
        jax.distributed.shutdown()
        (root / "has left").touch()
    while not (root / "has left").exists():
        time.sleep(0.05)
    return {"errors": errors, "steps": run.steps()}


@needs_new_jax
def test_a_restarted_process_joins_a_new_manager(tmp_path):
    config = {"jax_enable_recoverability": True}
    for report in cluster.run(restarting, 2, tmp_path, config=config):
        assert report["steps"] == [0, 1, 2, 3, 4]
        (error,) = report["errors"]
        assert "process 1 has restarted" in error
