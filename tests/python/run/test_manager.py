"""sk.Manager in one process: when it saves, what it keeps, and where it resumes."""

import datetime as dt
import errno
import math
import os
import resource
import shutil
import signal
import threading
import time

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import shardkeep as sk
from support.helpers import file_size_limit
from support.runs import damage, fill, names, state


def test_a_new_run_resumes_with_what_it_was_given(tmp_path):
    fresh = state(0)
    with sk.Manager(tmp_path / "a" / "b") as run:
        resumed, last = run.resume(fresh)
        assert resumed is fresh
        assert (last, run.steps(), run.latest_step(), run.metadata) == (None, [], None, None)
        with pytest.raises(sk.NotFoundError, match="no step yet"):
            run.load()


@pytest.mark.parametrize(
    ("every", "steps", "saved"),
    [
        (3, range(10), [0, 3, 6, 9]),
        (3, range(1, 8), [3, 6]),
        (100, range(1, 320, 70), [141, 211]),
        (None, range(5), []),
    ],
)
def test_saves_on_reaching_or_passing_a_multiple(tmp_path, every, steps, saved):
    with sk.Manager(tmp_path, every=every) as run:
        assert [step for step in steps if run.save(step, state(step))] == saved
        assert run.steps() == saved
        assert run.save(1001, state(0), force=True)


def test_saves_by_time(tmp_path):
    with sk.Manager(tmp_path / "slow", every=dt.timedelta(hours=1)) as run:
        assert not any(run.save(step, state(step)) for step in range(5))
    with sk.Manager(tmp_path / "fast", every=dt.timedelta(milliseconds=20)) as run:
        for step in range(3):
            time.sleep(0.03)
            assert run.save(step, state(step))


def test_a_step_that_is_not_due_reads_nothing(tmp_path):
    with sk.Manager(tmp_path / "run", every=10) as run:
        (tmp_path / "run").rmdir()
        assert not run.save(1, object(), metrics={"unread": object()})
    assert names(tmp_path) == []


@pytest.mark.parametrize(
    ("rules", "kept"),
    [
        ({}, list(range(8))),
        ({"keep": 2}, [6, 7]),
        ({"keep_every": 3}, [0, 3, 6, 7]),
        ({"keep_best": 2}, [2, 4, 7]),
        ({"keep_best": 1}, [4, 7]),
        ({"keep_best": 1, "best_mode": "max"}, [0, 7]),
        ({"keep": 2, "keep_every": 5, "keep_best": 1}, [0, 4, 5, 6, 7]),
        ({"keep_interval": dt.timedelta(days=1)}, [0, 7]),
        ({"keep_interval": dt.timedelta(microseconds=1)}, list(range(8))),
    ],
)
def test_retention_is_the_union_of_its_rules_across_restarts(tmp_path, rules, kept):
    losses = [9, math.nan, 1, 5, 1, None, 3, math.nan]
    for steps in (range(5), range(5, 8)):
        with sk.Manager(tmp_path, best_metric="loss", **rules) as run:
            for step in steps:
                metrics = None if losses[step] is None else {"loss": jnp.float32(losses[step])}
                run.save(step, state(step), metrics=metrics)
    assert run.steps() == kept
    assert names(tmp_path) == [str(step) for step in kept]
    assert math.isnan(run.metrics(7)["loss"])
    assert run.best_step() not in (1, 5, 7) or kept == [6, 7]


def test_a_step_removed_by_hand_does_not_count_as_kept(tmp_path):
    with sk.Manager(tmp_path, keep=2) as run:
        run.save(0, state(0))
        run.save(1, state(1))
        run.wait()
        shutil.rmtree(tmp_path / "1")
        run.save(2, state(2))
    assert names(tmp_path) == ["0", "2"]


def test_items_metrics_metadata_and_stats(tmp_path):
    with sk.Manager(tmp_path, metadata={"name": "demo"}) as run:
        items = {"state": state(1), "config": sk.Json({"lr": 0.1, "sizes": [1, 2]})}
        run.save(
            jnp.int32(1), items=items, metrics={"loss": jnp.bfloat16(2)}, metadata={"epoch": 3}
        )
        run.wait()
        assert run.stats[1].bytes >= 4000
        assert 0 < run.stats[1].pause <= run.stats[1].duration

    with sk.Manager(tmp_path) as run:
        assert (run.metadata, run.metrics(1)) == ({"name": "demo"}, {"loss": 2.0})
        loaded, _ = run.resume({"state": state(0), "config": {"other": "shape"}})
        assert loaded["config"] == {"lr": 0.1, "sizes": [1, 2]}
        assert loaded["state"]["step"] == 1
    assert sk.inspect(tmp_path).metadata == {"epoch": 3}
    shutil.copytree(tmp_path / "1" / "state", tmp_path / "alone")
    assert sk.load(tmp_path / "alone")["step"] == 1


@pytest.mark.parametrize("name", ["metrics", "../up", "a/b", "", "_METADATA", 3])
def test_refuses_an_item_name_that_is_no_folder_of_its_own(tmp_path, name):
    with sk.Manager(tmp_path) as run, pytest.raises(ValueError, match="name"):
        run.save(0, items={name: state(0)})
    assert names(tmp_path) == []


def test_the_tree_is_captured_before_it_is_donated(tmp_path):
    train = jax.jit(lambda w: w + 1, donate_argnums=0)
    w = jnp.zeros(1 << 20)
    with sk.Manager(tmp_path) as run:
        for step in range(4):
            run.save(step, {"w": w})
            w = train(w)
        assert [np.unique(run.load(step)["w"]).tolist() for step in range(4)] == [
            [0],
            [1],
            [2],
            [3],
        ]


def test_saving_at_or_below_the_latest_step_needs_a_rewind(tmp_path):
    fill(tmp_path, [0, 10, 20], every=10)
    with sk.Manager(tmp_path, every=10) as run:
        for step in (20, 10, 7):
            with pytest.raises(sk.ExistsError, match=r"already has step 20.*rewind"):
                run.save(step, state(99))
        with pytest.raises(sk.NotFoundError, match=r"no step 5\. It has 0, 10, 20"):
            run.rewind(5)
        run.rewind(0)
        assert run.save(10, state(99))
        assert run.load(10)["step"] == 99
        run.delete(0)
    assert names(tmp_path) == ["10"]


def test_resume_falls_back_and_sets_damage_aside(tmp_path, logged):
    fill(tmp_path, range(4))
    damage(tmp_path / "3")
    shutil.rmtree(tmp_path / "2" / "default")
    with sk.Manager(tmp_path, keep=1) as run:
        resumed, last = run.resume(state(0))
        assert (last, resumed["step"], run.steps()) == (1, 1, [0, 1])
        assert "step 3 is damaged" in logged()[0]
        assert "step 2 is damaged" in logged()[1]
        assert run.save(2, state(2))
        assert run.save(3, state(3))
    assert [name[:10] for name in names(tmp_path)] == ["3", "damaged.2.", "damaged.3."]


def test_resume_never_starts_from_scratch_or_moves_anything_on_failure(tmp_path):
    fill(tmp_path, range(2))
    damage(tmp_path / "1")
    with sk.Manager(tmp_path) as run:
        with pytest.raises(sk.MismatchError):
            run.resume({"other": 1})
        damage(tmp_path / "0")
        with pytest.raises(sk.CorruptError, match="every step"):
            run.resume(state(0))
    assert names(tmp_path) == ["0", "1"]


def test_a_storage_error_is_not_taken_for_damage(tmp_path, monkeypatch):
    load_from = sk._load.load_from
    limits = resource.getrlimit(resource.RLIMIT_NOFILE)

    def out_of_descriptors(*args, **options):
        monkeypatch.undo()
        resource.setrlimit(resource.RLIMIT_NOFILE, (0, limits[1]))
        try:
            return load_from(*args, **options)
        finally:
            resource.setrlimit(resource.RLIMIT_NOFILE, limits)

    fill(tmp_path, range(2))
    monkeypatch.setattr(sk._load, "load_from", out_of_descriptors)
    with sk.Manager(tmp_path) as run, pytest.raises(sk.StorageError):
        run.resume(state(0))
    assert names(tmp_path) == ["0", "1"]


def test_a_step_that_the_trainer_deletes_under_a_reader_is_not_damaged(
    tmp_path, monkeypatch, logged
):
    load_from = sk._load.load_from

    def overtaken(*args, **options):
        monkeypatch.undo()
        fill(tmp_path, [1], keep=1)
        return load_from(*args, **options)

    fill(tmp_path, [0], keep=1)
    monkeypatch.setattr(sk._load, "load_from", overtaken)
    assert sk.Manager(tmp_path, read_only=True).resume(state(9))[1] == 1
    assert logged() == []


def test_a_misspelt_option_or_metric_is_noticed_in_a_new_run(tmp_path, logged):
    with sk.Manager(tmp_path, keep_best=1, best_metric="los") as run:
        with pytest.raises(TypeError, match="mising"):
            run.resume(state(0), mising="keep")
        for step in range(2):
            run.save(step, state(step), metrics={"loss": 1})
    (warning,) = logged()
    assert "best_metric is 'los'" in warning


def test_plain_and_linked_checkpoints_are_steps_and_a_link_is_not_followed_to_delete(tmp_path):
    path = tmp_path / "run"
    sk.save(path / "1", state(1))
    fill(tmp_path / "other", [2])
    (path / "2").symlink_to(tmp_path / "other" / "2")
    with sk.Manager(path, keep=1) as run:
        assert [run.load(step, state(0))["step"] for step in run.steps()] == [1, 2]
        run.save(3, state(3))
    assert names(path) == ["3"]
    assert sk.load(tmp_path / "other")["step"] == 2


def test_a_per_process_value_goes_through_jax(tmp_path):
    tree = jax.jit(lambda tree: jax.tree.map(lambda x: x + 1, tree))({"at": sk.PerProcess(1)})
    with sk.Manager(tmp_path) as run:
        run.save(0, tree)
        assert run.resume(jax.eval_shape(lambda: tree))[0] == {"at": sk.PerProcess(2)}


def test_a_manager_opened_before_the_job_started_does_not_save_alone(tmp_path, monkeypatch):
    with sk.Manager(tmp_path) as run:
        monkeypatch.setattr(sk._jax.distributed, "rank_and_size", lambda: (1, 2))
        with pytest.raises(ValueError, match="after this manager was opened"):
            run.save(0, state(0))


def test_empty_and_unfinished_folders_are_not_steps_and_block_no_save(tmp_path):
    fill(tmp_path, [0])
    (tmp_path / "1").mkdir()
    (tmp_path / "2" / "default" / "d").mkdir(parents=True)
    (tmp_path / "3.orbax-checkpoint-tmp" / "default").mkdir(parents=True)
    (tmp_path / "4").mkdir()
    (tmp_path / "4" / "_CHECKPOINT_METADATA").write_text('{"commit_timestamp_nsecs": null}')
    with sk.Manager(tmp_path) as run:
        assert run.resume(state(9))[1] == 0
        assert all(run.save(step, state(step)) for step in (1, 2, 3, 4))
        assert [run.load(step)["step"] for step in run.steps()] == [0, 1, 2, 3, 4]
    assert len(list(tmp_path.glob("unfinished.4.*/_CHECKPOINT_METADATA"))) == 1


def test_another_writers_folder_is_removed_only_after_long_silence(tmp_path):
    fresh, stale = (tmp_path / f"{step}.orbax-checkpoint-tmp-{'0' * 32}" for step in (1, 2))
    for folder in (fresh, stale):
        folder.mkdir()
        (folder / "data").write_text("x")
    for path in (fresh, stale, stale / "data"):
        os.utime(path, (0, time.time() - 2 * 3600))
    sk.Manager(tmp_path).close()
    assert names(tmp_path) == [fresh.name]


def test_a_background_failure_surfaces_once_and_the_last_good_step_stays(tmp_path):
    with sk.Manager(tmp_path, every=2, keep=1) as run:
        run.save(0, state(0))
        run.wait()
        # The data file is small enough, and the index files that follow it are not.
        with file_size_limit(1 << 20):
            assert run.save(2, {"text": os.urandom(1 << 20).hex()})
            with pytest.raises(sk.StorageError) as failure:  # noqa: PT012
                for step in range(3, 20_000, 2):
                    time.sleep(0.01)
                    run.save(step, state(step))
        assert failure.value.errno == errno.EFBIG
        assert names(tmp_path) == ["0"]
        assert list(run.stats) == [0]
        assert run.save(2, state(2))
        assert run.steps() == [2]


def test_an_evaluator_changes_nothing_and_waits_for_steps(tmp_path):
    path = tmp_path / "run"
    with sk.Manager(path, read_only=True) as evaluator:
        assert evaluator.wait_for_steps(timeout=0.05) == []
        assert not path.exists()
        trainer = threading.Timer(0.1, fill, (path, [0, 1]))
        trainer.start()
        assert evaluator.wait_for_steps(after=0, timeout=60) == [1]
        trainer.join()

        damage(path / "1")
        assert evaluator.resume(state(9))[1] == 0
        for change in (lambda: evaluator.save(2, state(2)), lambda: evaluator.delete(0)):
            with pytest.raises(ValueError, match="read-only"):
                change()
    assert names(path) == ["0", "1"]


def test_names_follow_the_steps_that_are_there(tmp_path):
    fill(tmp_path, [1], prefix="my_model", digits=4)
    assert fill(tmp_path, [20]) == [1, 20]
    assert fill(tmp_path, [3], prefix="", keep=1) == [3]
    assert names(tmp_path) == ["3", "my_model_0001", "my_model_0020"]
    with pytest.raises(ValueError, match="prefixes"):
        sk.Manager(tmp_path)


@pytest.mark.parametrize(
    "options",
    [
        {"every": 0},
        {"every": 1.5},
        {"every": dt.timedelta(0)},
        {"every": "100"},
        {"every": "10 parsecs"},
        {"notice": 0},
        {"notice": 30, "on_preemption": "off"},
        {"keep": 0},
        {"keep_best": 1},
        {"keep_interval": 60},
        {"best_mode": "low"},
        {"on_preemption": "stop"},
        {"signals": [signal.SIGKILL]},
        {"prefix": "a/b"},
        {"compression": "lz4"},
        {"memory_limit": 10},
        {"timeout": 0},
    ],
    ids=str,
)
def test_refuses_options_that_make_no_sense(tmp_path, options):
    with pytest.raises(sk.Error) as failure:
        sk.Manager(tmp_path, **options)
    assert isinstance(failure.value, ValueError)


def test_refuses_a_checkpoint_for_a_run_and_a_save_after_closing(tmp_path):
    sk.save(tmp_path / "checkpoint", state(0))
    with pytest.raises(ValueError, match="not a run"):
        sk.Manager(tmp_path / "checkpoint")
    run = sk.Manager(tmp_path / "run")
    run.close()
    with pytest.raises(ValueError, match="closed"):
        run.save(0, state(0))
