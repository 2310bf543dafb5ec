"""`shardkeep run`."""

import os
import subprocess
import sys

import pytest

PROGRAM = """
import multiprocessing, sys

def report():
    from orbax.checkpoint._src.path import step
    import orbax.checkpoint as ocp
    print(ocp.__name__, step is ocp.step, flush=True)

if __name__ == "__main__":
    print(sys.argv[1:], "jax" in sys.modules, sys.modules["sitecustomize"].MINE, flush=True)
    child = multiprocessing.get_context("spawn").Process(target=report)
    child.start()
    child.join()
    sys.exit(7)
"""


def run(folder, *arguments):
    paths = os.pathsep.join([os.environ["PYTHONPATH"], str(folder / "site")])
    return subprocess.run(
        [sys.executable, "-m", "shardkeep", "run", *arguments],
        cwd=folder,
        env={**os.environ, "PYTHONPATH": paths},
        capture_output=True,
        text=True,
        check=False,
    )


@pytest.mark.parametrize("how", [["train.py"], ["-m", "shardkeep", "run", "-m", "train"]])
def test_a_program_and_its_children_get_the_facade(tmp_path, how):
    (tmp_path / "train.py").write_text(PROGRAM)
    (tmp_path / "site").mkdir()
    (tmp_path / "site/sitecustomize.py").write_text("MINE = 'kept'")
    done = run(tmp_path, *how, "--help", "-I")
    assert done.stdout.splitlines() == ["['--help', '-I'] False kept", "shardkeep.orbax True"]
    assert (done.returncode, done.stderr.count("shardkeep.orbax")) == (7, 1)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ([], "Usage"),
        (["absent.py"], "no script or command"),
        (["-uI", "x.py"], "with -uI"),
        (["-X", "dev", "-I", "x.py"], "with -I"),
    ],
)
def test_a_wrong_call_starts_nothing(tmp_path, arguments, message):
    done = run(tmp_path, *arguments)
    assert (done.returncode, message in done.stderr) == (2, True)
