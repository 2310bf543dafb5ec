"""The local tier of a job of one process: its schedule, its history, its space and its failures."""

import os
import shutil
import subprocess
import time

import jax
import numpy as np
import pytest

import shardkeep as sk


def state(step):
    return {"w": np.arange(300_000, dtype=np.float32) + step, "step": step}


class Job:
    """A run with its local folder. Each `train` is a job that ends without `finish`."""

    def __init__(self, folder):
        self.path, self.local = folder / "run", folder / "local"

    def open(self, every=100, local_every=10, **options):
        local = sk.Local(self.local, every=local_every)
        return sk.Manager(self.path, every=every, local=local, **options)

    def train(self, last, **options):
        with self.open(**options) as run:
            _, resumed = run.resume()
            return [s for s in range((resumed or 0) + 1, last + 1) if run.save(s, state(s))]

    def resume(self, **options):
        with self.open() as run:
            tree, step = run.resume(**options)
            if step is not None:
                np.testing.assert_array_equal(tree["w"], state(step)["w"])
                assert run.resumed.step == tree["step"] == step
            self.resumed = run.resumed
        return step

    def local_steps(self):
        return sorted(int(step.name) for step in self.local.glob("*/[0-9]*"))

    def damage(self, folder):
        (data,) = (f for f in folder.rglob("d/*") if f.stat().st_size > 1_000_000)
        with data.open("r+b") as file:
            file.seek(500_000)
            file.write(b"damage")


@pytest.fixture
def job(tmp_path):
    return Job(tmp_path)


def test_resumes_from_the_newest_step_of_either_tier(job, logged):
    assert job.train(130) == list(range(10, 131, 10))
    assert job.local_steps() == [130]
    assert sk.Manager(job.path, read_only=True).steps() == [100]
    assert job.resume() == 130
    assert (job.resumed.local_bytes, job.resumed.peer_bytes) == (1_200_008, 0)
    assert job.resumed.storage_bytes == 0 < job.resumed.seconds
    assert all("was closed at step" in message for message in logged())


def test_resumed_is_there_without_a_local_tier(tmp_path):
    with sk.Manager(tmp_path) as run:
        assert run.resume(state(0))[1] is run.resumed is None
        run.save(3, state(3))
        run.resume()
        assert run.resumed == sk.Resumed(3, run.resumed.seconds, 0, 0, 1_200_008)


def test_a_step_of_both_tiers_is_one_save(job):
    calls = []
    with job.open() as run:
        for step in (90, 100):
            run.save(step, state(step), metrics=lambda step=step: calls.append(step))
    assert calls == [100]
    (local,) = job.local.glob("*/100")
    for file in (job.path / "100").rglob("*"):
        if file.is_file():
            assert (local / file.relative_to(job.path / "100")).read_bytes() == file.read_bytes()


def test_a_bad_chunk_comes_from_the_durable_storage(job, logged):
    job.train(100)
    job.damage(job.local)
    assert job.resume() == 100
    assert job.resumed.storage_bytes == 1_200_000
    assert job.resumed.local_bytes == 8
    assert "from another copy" in logged()[-1]


def test_a_damaged_local_step_falls_back_and_is_saved_again(job, logged):
    job.train(120)
    job.damage(job.local)
    assert job.train(120) == [110, 120]
    assert any("local step 120 cannot be read, so falling back to step 100" in m for m in logged())
    assert job.resume() == 120


@pytest.mark.parametrize("donate", [False, True])
def test_a_run_whose_only_step_is_local_and_damaged_starts_again(job, logged, donate):
    job.train(20)
    like = {"w": jax.numpy.ones(300_000), "step": 0}
    with job.open() as run:
        assert run.resume(like | {"w": like["w"].copy()}, donate=donate)[1] == 20
        assert run.resumed.local_bytes == 1_200_008
    job.damage(job.local)
    with job.open() as run:
        tree, step = run.resume(like, donate=donate)
        assert (step, run.resumed, tree["w"].sum()) == (None, None, 300_000)
    assert "local step 20 cannot be read, so falling back to the start" in logged()[-1]
    with pytest.raises(sk.CorruptError):
        job.resume(step=20)


@pytest.mark.parametrize("last", [200, 210])
def test_a_step_that_is_deleted_by_hand_stays_away(job, last):
    job.train(last)
    shutil.rmtree(job.path / "200")
    assert job.resume() == 100


def test_short_jobs_do_not_put_off_a_durable_save_by_the_clock(job):
    job.train(10, every="1h")
    assert job.train(11, every="1h") == []
    time.sleep(0.3)
    assert job.train(11, every="0.3s") == [11]


def test_a_run_that_is_removed_under_its_manager_starts_again(job):
    with job.open() as run:
        for step in (100, 110):
            run.save(step, state(step))
        run.wait()
        shutil.rmtree(job.path)
        assert [step for step in range(1, 21) if run.save(step, state(step))] == [10, 20]
    assert job.resume() == 20


@pytest.mark.parametrize("options", [{"incremental": True}, {"compression": "fast"}])
def test_works_with_the_options_of_durable_steps(job, options):
    frozen = np.arange(2_000_000)
    with job.open(every=20, **options) as run:
        for step in range(10, 61, 10):
            run.save(step, state(step) | {"frozen": frozen})
    with job.open() as run:
        tree, step = run.resume()
        assert (step, run.resumed.storage_bytes) == (60, 0)
    np.testing.assert_array_equal(tree["frozen"], frozen)


def test_a_lost_durable_save_is_made_up_for(job):
    job.train(130, every=1000)
    assert job.train(132) == [131]
    assert sk.Manager(job.path, read_only=True).steps() == [131]


def test_json_items_come_along(job):
    with job.open() as run:
        run.save(10, items={"state": state(10), "data": sk.Json({"epoch": 2})})
    with job.open() as run:
        assert run.resume()[0]["data"] == {"epoch": 2}


def test_finish_saves_durably_and_frees_the_folder(job, logged):
    with job.open() as run:
        run.save(10, state(10))
        run.finish(10, state(10))
        assert run.steps() == [10]
    assert list(job.local.iterdir()) == []
    assert job.resume() == 10
    assert logged() == []


def test_a_step_at_or_below_the_local_one_is_refused(job):
    with job.open() as run:
        run.save(10, state(10))
        with pytest.raises(sk.ExistsError, match="already has the local step 10"):
            run.save(10, state(10))


@pytest.mark.parametrize("has_tier", [True, False])
def test_rewind_forgets_even_a_folder_that_comes_back(job, tmp_path, has_tier):
    job.train(130)
    shutil.copytree(job.local, tmp_path / "away")
    with job.open() if has_tier else sk.Manager(job.path) as run:
        run.rewind(100)
    shutil.copytree(tmp_path / "away", job.local, dirs_exist_ok=True)
    assert job.resume() == 100


def test_going_back_forgets_the_later_local_step(job):
    job.train(130)
    assert job.resume(step=130) == 130
    assert job.resume(step=100) == 100
    assert job.resume() == 100


def test_finite_passes_over_a_local_step(job):
    job.train(100)
    with job.open() as run:
        run.resume()
        run.save(110, {"w": np.full(3, np.nan), "step": 110})
    assert job.resume(finite=True) == 100
    assert job.resume() == 100


def test_a_step_of_an_abandoned_history_is_never_used(job, tmp_path):
    job.train(150)
    job.local.rename(tmp_path / "away")
    assert job.train(110) == [110]
    shutil.copytree(tmp_path / "away", job.local, dirs_exist_ok=True)
    assert job.resume() == 110


@pytest.mark.parametrize("removes", ["the run", "its steps"])
def test_a_run_that_is_started_afresh_ignores_the_old_files(job, logged, removes):
    job.train(130)
    shutil.rmtree(job.path if removes == "the run" else job.path / "100")
    assert job.resume() is None
    assert "local step 130 cannot be used, so falling back to the start" in logged()[-1]
    job.train(10)
    assert job.local_steps() == [10]


def test_a_job_without_the_tier_outdates_it(job):
    job.train(150)
    with sk.Manager(job.path) as run:
        run.save(120, state(120))
        run.save(200, state(200))
    job.damage(job.path / "200")
    assert job.resume() == 120


def test_a_local_step_outlives_a_later_durable_one_that_is_set_aside(job):
    job.train(120)
    with job.open() as run:
        run.resume()
        run.save(125, state(125), force=True)
    job.damage(job.path / "125")
    assert [job.resume(), job.resume()] == [120, 120]


def test_a_copy_of_the_run_is_another_run(job, tmp_path, logged):
    job.train(130)
    original = job.path
    job.path = shutil.copytree(original, tmp_path / "copy")
    assert job.train(110) == [110]
    assert any(f"of the run {original})" in message for message in logged())
    job.path = original
    assert job.resume() == 130


def test_a_job_that_does_not_resume_says_what_it_removes(job, logged):
    job.train(30)
    with job.open() as run:
        run.save(10, state(10))
    assert any("removed local step 30" in message for message in logged())
    assert job.resume() == 10


def test_rules_are_only_for_the_starting_point(job, tmp_path):
    sk.save(tmp_path / "old", {"old": np.ones(3)})
    like, rules = {"new": np.zeros(3)}, [sk.Rule("new", "old")]
    for expected in (1, 2):
        with job.open(start_from=tmp_path / "old") as run:
            tree, _ = run.resume(like, rules=rules)
            assert tree["new"][0] == expected
            run.save(10 * expected, {"new": tree["new"] + 1})


def test_a_folder_that_cannot_be_made_costs_a_warning(job, logged):
    job.local.write_text("a file")
    assert job.train(100) == [100]
    assert "the local folder cannot be used" in logged()[0]
    assert job.resume() == 100


def test_a_folder_that_is_removed_meanwhile_is_made_again(job):
    with job.open() as run:
        run.save(10, state(10))
        run.wait()
        shutil.rmtree(job.local)
        run.save(20, state(20))
    assert job.resume() == 20


def test_a_full_folder_keeps_its_last_step(job, logged):
    job.local.mkdir()
    mount = ["mount", "-t", "tmpfs", "-o", "size=2m", "tmpfs", job.local]
    if subprocess.run(mount, capture_output=True, check=False).returncode:
        pytest.skip("a RAM disk cannot be mounted here")
    try:
        job.train(30)
        assert "local step 20 is not saved" in logged()[0]
        assert "No space left" in logged()[0]
        assert job.resume() == 10
        # Once a durable step has overtaken it, it makes room.
        with job.open() as run:
            run.resume()
            for step in (100, 110):
                run.save(step, state(step))
                run.wait()
        assert job.resume() == 110
    finally:
        subprocess.run(["umount", job.local], check=True)


def test_the_folder_is_private(job):
    job.train(10)
    (folder,) = job.local.iterdir()
    assert folder.stat().st_mode & 0o077 == 0


def test_a_forked_child_leaves_the_tier_alone(job):
    with job.open() as run:
        run.save(10, state(10))
        if (child := os.fork()) == 0:
            run.close()
            os._exit(0)
        assert os.waitpid(child, 0)[1] == 0
        run.save(20, state(20))
    assert job.resume() == 20


def test_local_steps_by_the_clock(job):
    with job.open(every=None, local_every="50ms") as run:
        assert not run.save(1, state(1))
        time.sleep(0.06)
        assert run.save(2, state(2))
    assert job.resume() == 2


def test_more_copies_than_hosts_is_warned_of(job, logged):
    sk.Manager(job.path, local=sk.Local(job.local, copies=2)).close()
    assert "copies=2, but the job has only 1 host" in logged()[0]


@pytest.mark.parametrize(
    ("local", "options", "message"),
    [
        ({"every": 0}, {}, "at least one step"),
        ({"every": None}, {}, "cannot be None"),
        ({"every": "0s"}, {}, "positive"),
        ({"copies": 0}, {}, "at least 1"),
        ({"copies": 1.5}, {}, "whole number"),
        ({"rate": 0}, {}, "must be positive"),
        ({"rate": "fast"}, {}, "rate"),
        ({}, {"read_only": True}, "read-only"),
        ({}, {"shared": False}, "shared=False"),
    ],
)
def test_bad_settings_are_refused(job, local, options, message):
    with pytest.raises(ValueError, match=message):
        sk.Manager(job.path, local=sk.Local(job.local, **local), **options)
    assert not job.local.exists()


def test_a_bare_path_is_refused(job):
    with pytest.raises(ValueError, match=r"sk\.Local"):
        sk.Manager(job.path, local=job.local)


@pytest.mark.parametrize("share", [0, 1, -0.1, float("nan"), "1%"])
def test_an_overhead_is_a_share(share):
    with pytest.raises(ValueError, match="between 0 and 1"):
        sk.Overhead(share)


@pytest.mark.parametrize("tier", ["every", "local_every"])
def test_an_overhead_waits_until_a_pause_is_paid_for(job, tier):
    with job.open(**{"every": None, "local_every": 10**9, tier: sk.Overhead(1e-9)}) as run:
        assert [step for step in range(1, 200) if run.save(step, state(0))] == [1]
    with job.open(**{"every": None, "local_every": 10**9, tier: sk.Overhead(0.999)}) as run:
        run.resume()
        for step in range(2, 5):
            assert run.save(step, state(step))
            run.wait()
            time.sleep(0.01)
