"""An installed wheel at work, with NumPy alone. Nothing here starts a process: QEMU could not."""

import hashlib
import importlib.metadata
import importlib.util
import logging
import os
import platform
import shutil
import sys
import threading
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest

import shardkeep as sk
from support import corpus

FROZEN = Path(__file__).parents[1] / "data" / "formats"
COMPRESSIONS = [None, "fast", "small", "zstd"]


def sample(rows):
    """No size is a multiple of a page."""
    counting = np.arange(rows * 1031, dtype=np.uint32).reshape(rows, 1031) * np.uint32(2654435761)
    return {"w": counting, "half": (counting[:, :99] % 251).astype(ml_dtypes.bfloat16), "step": 7}


def assert_loads_as(path, tree):
    assert corpus.described(sk.load(path)) == corpus.described(tree)


def test_this_is_the_machine_that_was_asked_for():
    assert importlib.util.find_spec("jax") is None
    page_bytes = os.sysconf("SC_PAGESIZE")
    assert page_bytes == int(os.environ.get("EXPECTED_PAGE_BYTES", page_bytes))
    assert os.confstr("CS_GNU_LIBC_VERSION").endswith(os.environ.get("EXPECTED_GLIBC", ""))


@pytest.mark.parametrize("compression", COMPRESSIONS)
def test_a_round_trip(tmp_path, compression):
    tree = sample(5000)
    sk.save(tmp_path / "c", "old")
    sk.save(tmp_path / "c", tree, compression=compression, overwrite=True)
    assert_loads_as(tmp_path / "c", tree)


def test_every_machine_writes_the_same_bytes(tmp_path):
    """The tree fits one block, since several would land in any order."""
    sk.save(tmp_path / "c", sample(1500))
    (data,) = tmp_path.glob("c/d/*-0-0")
    assert hashlib.sha256(data.read_bytes()).hexdigest()[:32] == "b6e6025d7d04f20b9f54ccc0c06dca79"


@pytest.mark.skipif("EXCHANGE" not in os.environ, reason="needs a folder that other runs share")
def test_it_loads_what_the_runs_before_it_wrote():
    folder, tree = Path(os.environ["EXCHANGE"]), sample(3000)
    name = f"{platform.machine()}-{os.sysconf('SC_PAGESIZE')}"
    sk.save(folder / name, tree, overwrite=True)
    for path in folder.iterdir():
        assert_loads_as(path, tree)


@pytest.mark.parametrize("compression", COMPRESSIONS)
def test_the_frozen_checkpoints_of_version_1(compression):
    path = FROZEN / "v1" / str(compression).lower()
    assert sk.verify(path).state == "healthy"
    like = {"sharded": np.empty((8, 24), np.float32), "texts": ["", b""]}
    loaded = sk.load(path, like, extra="ignore")
    assert loaded["sharded"].tolist() == np.arange(8 * 24).reshape(8, 24).tolist()
    assert loaded["texts"] == ["é", b"\0\xff"]


def test_the_frozen_checkpoint_of_version_2():
    w = np.arange(8 * 24, dtype=np.float32).reshape(8, 24)
    assert_loads_as(FROZEN / "v2" / "7", {"w": w, "mu": w})


@pytest.mark.parametrize("name", ["v1/none", "v2/7"])
def test_a_repair_makes_the_frozen_index_again(tmp_path, name):
    path = shutil.copytree(FROZEN / name, tmp_path / "copy")
    (manifest,) = path.rglob("manifest.ocdbt")
    frozen = manifest.read_bytes()
    manifest.unlink()
    sk.repair(path, in_place=True)
    assert manifest.read_bytes() == frozen


@pytest.mark.parametrize("name", corpus.NAMES)
def test_the_checkpoints_of_orbax(tmp_path, name):
    case = corpus.unpack(name, tmp_path)
    getattr(case, f"assert_{case.state}")()


def test_an_error_of_the_core_reaches_python(tmp_path):
    sk.save(tmp_path / "c", sample(100))
    corpus.flip(corpus.largest(tmp_path / "c/d"), 5000)
    with pytest.raises(sk.CorruptError, match="checksum"):
        sk.load(tmp_path / "c")


def test_a_manager_saves_in_the_background_and_resumes(tmp_path, caplog):
    caplog.set_level(logging.INFO, logger="shardkeep")  # The core's threads then need the GIL.
    tree = sample(100)

    def train():
        with sk.Manager(tmp_path, every=1, keep=2) as run:
            for step in range(4):
                run.save(step, {**tree, "step": step})

    thread = threading.Thread(target=train)
    thread.start()
    thread.join()
    with sk.Manager(tmp_path) as run:
        state, last = run.resume(tree)
    assert (last, state["step"]) == (3, 3)


def test_the_command(monkeypatch, capfd):
    (command,) = importlib.metadata.entry_points(group="console_scripts", name="shardkeep")
    monkeypatch.setattr(sys, "argv", ["shardkeep", "verify", str(FROZEN / "v1" / "zstd")])
    assert command.load()() == 0
    assert "healthy" in capfd.readouterr().out
