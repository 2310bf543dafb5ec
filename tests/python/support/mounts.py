"""Real mounts, and the work that must succeed on each of them."""

import contextlib
import shutil
import subprocess
import time

import numpy as np
import pytest

import shardkeep as sk
import shardkeep.orbax as ocp
from support.helpers import assert_same, files_in, flip_bit, names_in, random_array


@contextlib.contextmanager
def mounted(folder, *command):
    """Runs `command`, which mounts on `folder` and may keep running. Skips if it cannot mount."""
    if not shutil.which(command[0]):
        pytest.skip(f"needs {command[0]}")
    folder.mkdir(exist_ok=True)
    log = folder.with_suffix(".log")
    with log.open("w") as output:
        server = subprocess.Popen(command, stdout=output, stderr=output)
    try:
        deadline = time.monotonic() + 30
        while not folder.is_mount():
            if server.poll() or time.monotonic() > deadline:
                pytest.skip(f"{command[0]} may not mount here: {log.read_text()}")
            time.sleep(0.02)
        yield folder
    finally:
        subprocess.call(["umount", "--lazy", folder], stderr=subprocess.DEVNULL)
        server.kill()
        server.wait()


def tree(number):
    """Several blocks, so that several threads write to one file."""
    return {"w": random_array(number, (5, 2**20)), "number": number}


def check_saves(folder):
    path = folder / "new" / "c"
    sk.save(path, tree(0))
    with pytest.raises(sk.ExistsError):
        sk.save(path, tree(1))
    first_files = len(files_in(path))
    sk.save(path, tree(1), overwrite=True)
    assert_same(sk.load(path), tree(1))
    assert sk.verify(path).state == "healthy"
    assert (names_in(path.parent), len(files_in(path))) == (["c"], first_files)


def check_a_run(folder):
    small = {"w": np.zeros(1000)}
    with sk.Manager(folder / "run", keep=2, metadata={"lr": 1}, incremental=True) as run:
        for step in range(4):
            run.save(step, {"w": small["w"] + step})
        assert run.steps() == [2, 3]
    assert names_in(folder / "run") == ["2", "3", "metadata"]
    (data,) = (folder / "run/3").glob("*/d/*-0-0")
    damaged = folder.with_name("damaged")
    shutil.copyfile(data, damaged)
    flip_bit(damaged, 100)
    data.unlink()
    data.write_bytes(damaged.read_bytes())
    with sk.Manager(folder / "run", keep=2, metadata={"lr": 2}) as run:
        state, step = run.resume(small)
        assert (step, state["w"][0]) == (2, 2)
        run.save(3, small)
    assert [name.partition(".")[0] for name in names_in(folder / "run")] == [
        "2",
        "3",
        "damaged",
        "metadata",
    ]


def check_exports(folder):
    model = folder / "hub/m.safetensors"
    for number, shard_size in enumerate([1, 1, None, 1]):
        weights = {"a": np.full(9, number), "b": np.full(9, number)}
        sk.save(folder / f"source{number}", weights)
        report = sk.convert(
            folder / f"source{number}", model, max_shard_size=shard_size, overwrite=True
        )
        assert_same(sk.load(model), weights)
        assert set(names_in(model.parent)) == set(report.files)


def check_the_facade(folder):
    options = ocp.CheckpointManagerOptions(max_to_keep=1, todelete_subdir="trash")
    with ocp.CheckpointManager(folder / "facade", options=options) as manager:
        for step in range(2):
            items = {"state": ocp.args.PyTreeSave({"w": np.full(3, step)})}
            manager.save(step, args=ocp.args.Composite(**items, n=ocp.args.JsonSave(step)))
        manager.wait_until_finished()
        assert (list(manager.all_steps()), manager.restore(1).n) == ([1], 1)
    assert sk.load(folder / "facade/trash/0/state")["w"][0] == 0


WORK = [check_saves, check_a_run, check_exports, check_the_facade]
