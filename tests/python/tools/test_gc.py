"""`shardkeep gc`."""

import json
import os
import pathlib
import subprocess

import numpy as np
import pytest

import shardkeep as sk
from support.helpers import finish_script, flip_bit, snapshot, start_script

BINARY = pathlib.Path(__file__).parents[3] / "build" / "release" / "shardkeep"


def gc(*arguments, status=0):
    result = subprocess.run([BINARY, "gc", *arguments], capture_output=True, text=True, check=False)
    assert result.returncode == status, result.stderr
    return result.stdout + result.stderr


@pytest.fixture
def run(tmp_path):
    with sk.Manager(tmp_path) as manager:
        for step, accuracy in enumerate([0.1, 0.9, 0.5, 0.2, 0.3, 0.4]):
            manager.save(step, {"w": np.full(9, step)}, metrics={"accuracy": accuracy})
    return tmp_path


def test_a_dry_run_says_what_the_real_one_does(run):
    rules = "--keep 1 --keep-every 4 --keep-best 1 --best-metric accuracy --best-mode max".split()  # noqa: SIM905
    before = snapshot(run)
    assert (
        gc(run, *rules, "--dry-run")
        == "would delete 2 steps: 2, 3\nwould keep 4 steps: 0, 1, 4, 5\n"
    )
    assert snapshot(run) == before
    assert json.loads(gc(run, *rules, "--json"))["deleted"] == [2, 3]
    assert sorted(entry.name for entry in run.iterdir()) == ["0", "1", "4", "5"]


def test_removes_a_dead_writers_files_and_not_a_live_ones(run):
    source = """
        import sys, numpy as np, shardkeep as sk
        sk._core.Save.finish = lambda _: (print(flush=True), input())
        sk.save(sys.argv[1], {"w": np.ones(9)})
    """
    writer = start_script(source, run / "6")
    writer.stdout.readline()
    (staging,) = run.glob("6.*")
    assert json.loads(gc(run, "--json"))["leftovers"] == []
    writer.kill()
    finish_script(writer, status=None)
    assert f"would remove the leftover {staging.name}" in gc(run, "--dry-run")
    assert staging.exists()
    report = json.loads(gc(run, "--json"))
    assert (report["leftovers"], report["deleted"]) == ([staging.name], [])
    assert not staging.exists()


def test_removes_what_a_dead_save_left_in_a_step_that_another_committed(run):
    before, writer = snapshot(run), "1" * 32
    claim = f".shardkeep-probe-{writer}"
    (run / "6").mkdir()
    files = [run / "2" / claim, run / f"2/default/d/{writer}-0-0", run / "6" / claim]
    for file in files:
        file.write_text("new\n")
    assert json.loads(gc(run, "--json"))["leftovers"] == []
    for file in files:
        os.utime(file, (0, 0))
    assert json.loads(gc(run, "--json"))["leftovers"] == [f"2/{claim}", "6"]
    assert snapshot(run) == before


def test_deletes_nothing_on_doubt(run):
    assert "no step" in gc(run, "--keep-best", "1", "--best-metric", "acuracy", status=2)
    assert "not a run" in gc(run / "5", "--keep", "1", status=2)
    assert "at least 1" in gc(run, "--keep", "0", status=2)
    assert "no folder" in gc(run / "absent", status=2)
    flip_bit(next((run / "5/default/d").glob("*-0-0")), 0)
    assert "nothing has been deleted" in gc(run, "--keep", "1", status=1)
    assert len(list(run.iterdir())) == 6
