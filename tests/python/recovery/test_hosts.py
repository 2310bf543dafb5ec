"""Real processes with a local folder each, which lose hosts and come back in another order."""

import logging
import os
import pathlib
import shutil
import signal
import time

import jax
import numpy as np
import pytest
from jax.sharding import NamedSharding, PartitionSpec

import shardkeep as sk
from support import cluster, command_line

SHAPE = (12, 1 << 17)  # 6 MiB.
BYTES = 4 * SHAPE[0] * SHAPE[1]


def values(step):
    return np.arange(np.prod(SHAPE), dtype=np.uint32).reshape(SHAPE) + np.uint32(step)


def items_at(step, rank):
    rows = NamedSharding(jax.sharding.Mesh(jax.devices(), ("x",)), PartitionSpec("x"))
    w = jax.make_array_from_callback(SHAPE, rows, lambda index: values(step)[index])
    return {"state": {"w": w, "own": sk.PerProcess(step + rank)}, "data": sk.Json({"at": step})}


class Warnings(logging.Handler):
    def __init__(self):
        super().__init__(logging.WARNING)
        self.messages = []
        logging.getLogger("shardkeep").addHandler(self)

    def emit(self, record):
        self.messages.append(record.getMessage())


def job(rank, top, hosts, steps, ending="close"):
    """Resumes, checks what it has got, and saves `steps`."""
    warnings, top = Warnings(), pathlib.Path(top)
    local = sk.Local(top / hosts[rank], every=10, copies=2)
    with sk.Manager(top / "run", every=100, local=local) as run:
        items, last = run.resume(items_at(0, rank))
        result = {"step": last}
        if last is not None:
            for shard in items["state"]["w"].addressable_shards:
                np.testing.assert_array_equal(shard.data, values(last)[shard.index])
            assert items["data"] == {"at": last}
            assert items["state"]["own"].value == last + rank
            result |= vars(run.resumed)
        for step in steps:
            assert run.save(step, items=items_at(step, rank))
        if ending == "finish":
            run.finish(steps[-1], items=items_at(steps[-1], rank))
    return result | {"warnings": [m for m in warnings.messages if "was closed at" not in m]}


def run_job(top, hosts, steps=(), ending="close"):
    results = cluster.run(job, len(hosts), top, list(hosts), list(steps), ending)
    assert len({each["step"] for each in results}) == 1
    return results


def total(results, key):
    return sum(each[key] for each in results)


def data_files(folder, rank):
    return [file for file in folder.rglob(f"d/*-{rank}-*") if file.stat().st_size > BYTES / 8]


def damage(file):
    with file.open("r+b") as opened:
        opened.seek(100_000)
        opened.write(b"damage")


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    """Four hosts have saved the durable step 100, and then the local steps 110 and 120."""
    top = tmp_path_factory.mktemp("hosts") / "top"
    results = run_job(top, "abcd", [100, 110, 120])
    assert not any(each["warnings"] for each in results)
    return top, shutil.copytree(top, top.with_name("kept"))


@pytest.fixture
def top(saved):
    top, kept = saved
    shutil.rmtree(top)
    return shutil.copytree(kept, top)


def test_each_host_holds_two_shares_of_one_step(top):
    for host in "abcd":
        assert [step.name for step in (top / host).glob("*/[0-9]*")] == ["120"]
        held = sum(file.stat().st_size for file in (top / host).rglob("*") if file.is_file())
        assert 2 * BYTES / 4 < held < 2.1 * BYTES / 4


def test_survives_one_lost_host_after_another(top):
    shutil.rmtree(top / "a")
    results = run_job(top, "dacb")
    assert results[0]["step"] == 120
    assert total(results, "storage_bytes") == 0 < total(results, "peer_bytes")
    assert not any(each["warnings"] for each in results)

    # That job saved nothing, but has made the lost copies again.
    shutil.rmtree(top / "b")
    results = run_job(top, "cad", [130], "finish")
    assert (results[0]["step"], total(results, "storage_bytes")) == (120, 0)
    assert [list((top / host).iterdir()) for host in "cad"] == [[], [], []]
    np.testing.assert_array_equal(sk.load(top / "run")["state"]["w"], values(130))


def test_a_bad_copy_is_passed_over(top):
    damage(*data_files(top / "a", rank=0))
    data_files(top / "b", rank=1)[0].unlink()
    for record in (top / "a").rglob("_SHARDKEEP"):
        record.write_bytes(b"x" * record.stat().st_size)
    results = run_job(top, "abcd")
    assert (results[0]["step"], total(results, "storage_bytes")) == (120, 0)
    assert results[0]["peer_bytes"] >= BYTES / 4
    assert "from another copy" in results[0]["warnings"][0]


@pytest.mark.parametrize("loss", ["wiped", "damaged"])
def test_all_fall_back_together_if_every_copy_is_lost(top, loss):
    for file in data_files(top, rank=1):
        if file.parts[len(top.parts)] != "run":
            shutil.rmtree(file.parents[3]) if loss == "wiped" else damage(file)
    results = run_job(top, "ab" if loss == "wiped" else "abd", [110])
    assert results[0]["step"] == 100
    for each in results:
        assert any("local step 120" in m and "back to step 100" in m for m in each["warnings"])


def test_the_union_of_the_folders_is_an_ordinary_run(top):
    for host in "bcd":
        shutil.copytree(top / host, top / "union", dirs_exist_ok=True)
    assert sk.verify(top / "union").problems == []
    command_line.run("copy", top / "union", top / "rescued")
    np.testing.assert_array_equal(sk.load(top / "rescued", step=120)["state"]["w"], values(120))


def test_processes_with_one_folder_are_one_host(tmp_path):
    (tmp_path / "a").mkdir()
    (tmp_path / "link").symlink_to(tmp_path / "a")
    run_job(tmp_path, ["a", "link", "b", "b"], [100])
    assert all(data_files(tmp_path / host, rank) for host in "ab" for rank in range(4))

    # What the hosts lack of a step that is durable too comes from there, and nothing else does.
    shutil.rmtree(tmp_path / "a")
    damage(*data_files(tmp_path / "b", rank=2))
    results = run_job(tmp_path, "cb")
    assert total(results, "storage_bytes") == BYTES / 4


def preempted(rank, top):
    top = pathlib.Path(top)
    local = sk.Local(top / str(rank), every=sk.Overhead(0.5))
    saved = []
    with sk.Manager(top / "run", every=None, local=local, on_preemption="flag") as run:
        for step in range(100_000):
            cluster.barrier(f"step {step}")
            if run.save(step, {"step": step}):
                saved.append(step)
                if len(saved) == 3 and rank == 1:
                    os.kill(os.getpid(), signal.SIGTERM)
            if run.preempted:
                return saved, run.steps()
            time.sleep(0.002)
    return None


def test_all_pick_the_same_steps_and_a_preemption_saves_durably(tmp_path):
    first, second = cluster.run(preempted, 2, tmp_path)
    assert first == second
    assert first[1] == first[0][-1:]
