"""Retention beside a step that cannot be removed or read, or that has a wrong date."""

import contextlib
import datetime as dt
import json
import os
import shutil
import subprocess
import types

import numpy as np
import pytest

import shardkeep as sk
import shardkeep.orbax as ocp
from support.helpers import names_in, run_script
from tools.test_gc import gc

TREE = {"w": np.ones(4)}
policies = ocp.checkpoint_managers


@contextlib.contextmanager
def immutable(folder):
    command = ["chattr", "+i", folder]
    if not shutil.which("chattr") or subprocess.run(command, check=False).returncode:
        pytest.skip("this user cannot make a folder immutable here")
    try:
        yield
    finally:
        subprocess.run(["chattr", "-i", folder], check=True)


@contextlib.contextmanager
def native_saver(path):
    with sk.Manager(path, keep=2) as run:
        yield lambda step: (run.save(step, TREE), run.wait())


@contextlib.contextmanager
def facade_saver(path, **options):
    with ocp.CheckpointManager(
        path, options=ocp.CheckpointManagerOptions(max_to_keep=2, **options)
    ) as run:
        args = ocp.args.StandardSave(TREE)
        yield lambda step: (run.save(step, args=args, metrics=[step]), run.wait_until_finished())


@pytest.mark.parametrize("saver", [native_saver, facade_saver])
def test_a_stuck_step_keeps_no_other_and_goes_once_it_can(tmp_path, logged, saver):
    with saver(tmp_path) as save:
        save(0)
        with immutable(tmp_path / "0"):
            for step in range(1, 7):
                save(step)
            assert names_in(tmp_path) == ["0", "5", "6"]
        save(7)
    assert names_in(tmp_path) == ["6", "7"]
    (warning,) = logged()
    assert "could not remove the old step 0" in warning


def test_gc_goes_on_past_a_stuck_step_and_says_so(tmp_path):
    with sk.Manager(tmp_path) as run:
        for step in range(4):
            run.save(step, TREE)
    with immutable(tmp_path / "1"):
        report, message = gc(tmp_path, "--keep", "1", "--json", status=2).splitlines()
    assert [json.loads(report)[key] for key in ("deleted", "stuck", "kept")] == [[0, 2], [1], [3]]
    assert "could not remove step 1" in message
    assert names_in(tmp_path) == ["1", "3"]


# Root is bound by permissions like any other owner once it has lost these capabilities.
UNPRIVILEGED = ["setpriv", "--bounding-set=-dac_override,-dac_read_search"] * (os.geteuid() == 0)


def test_folders_that_cannot_be_read_stop_no_run_and_keep_no_step(tmp_path):
    with sk.Manager(tmp_path) as run:
        for step in range(2):
            run.save(step, TREE, metrics={"loss": step})
    closed = [tmp_path / "0", tmp_path / "2.orbax-checkpoint-tmp-1"]
    closed[1].mkdir()
    for folder in closed:
        folder.chmod(0)
    source = """
        import sys, shardkeep as sk
        with sk.Manager(sys.argv[1], keep_best=1, best_metric="loss") as run:
            state, last = run.resume()
            for step in range(last + 1, 5):
                run.save(step, state, metrics={"loss": step})
    """
    warnings = run_script(source, tmp_path, prefix=UNPRIVILEGED).stderr
    assert names_in(tmp_path) == ["0", "1", closed[1].name, "4"]
    assert warnings.count("step 0 is kept") == 1

    # The newest step is never passed over.
    (tmp_path / "4").chmod(0)
    assert "Permission denied" in run_script(source, tmp_path, prefix=UNPRIVILEGED, status=1).stderr


def test_a_step_that_a_policy_cannot_read_fails_no_save(tmp_path, logged):
    options = {"best_fn": max, "keep_time_interval": dt.timedelta(days=1)}
    with facade_saver(tmp_path, **options) as save:
        save(0)
    for name in ("_SHARDKEEP", "_SHARDKEEP.copy", "default/_METADATA", "metrics/metrics"):
        (tmp_path / "0" / name).write_text("{")
    with facade_saver(tmp_path, **options) as save:
        for step in range(1, 6):
            save(step)
    assert names_in(tmp_path) == ["0", "1", "4", "5"]
    assert sum("step 0 is kept" in line for line in logged()) == 1


def dated(*hours_from_now):
    now = dt.datetime.now(dt.UTC)
    return [
        types.SimpleNamespace(step=step, time=now + dt.timedelta(hours=hours), metrics=None)
        for step, hours in enumerate(hours_from_now)
    ]


@pytest.mark.parametrize(
    ("policy", "hours", "kept"),
    [
        (policies.EveryNSeconds(6 * 3600), [-21, 9000, -14, -13, -7], [0, 1, 2, 4]),
        (policies.EveryNSeconds(6 * 3600), [-21, -9000, -14, -13, -7], [0, 1, 2, 4]),
        (policies.LatestDuration(dt.timedelta(hours=6)), [-21, 9000, -14, -3, -9000], [1, 3, 4]),
    ],
)
def test_a_wrong_date_stalls_no_preservation_policy(policy, hours, kept):
    answers = policy.should_preserve(dated(*hours), context=None)
    assert [step for step, stays in enumerate(answers) if stays] == kept


@pytest.mark.parametrize(("hours", "due"), [(9000, True), (-2, True), (-0.5, False), (0.01, False)])
def test_a_step_in_the_future_does_not_end_continuous_saving(hours, due):
    last, new = dated(hours, 0)
    context = types.SimpleNamespace(is_saving_in_progress=False)
    policy = policies.ContinuousCheckpointingPolicy(minimum_interval_secs=3600)
    assert policy.should_save(new, [last], context=context) == due
