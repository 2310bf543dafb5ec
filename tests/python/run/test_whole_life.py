"""A run from start to finish: branching, going back, its ranking, its rules and its cost."""

import logging
import pickle
import re

import numpy as np
import pytest

import shardkeep as sk
from support import cluster
from support.command_line import run as command
from support.command_line import run_json
from support.runs import NOTES, damage, fill, names, state


@pytest.mark.parametrize(("steps", "kept"), [(250, [0, 100, 200, 249]), (201, [0, 100, 200])])
def test_finish_saves_the_last_step_unless_it_was_just_saved(tmp_path, logged, steps, kept):
    for _ in range(2):  # The second job finds the run finished.
        with sk.Manager(tmp_path, every=100) as run:
            _, last = run.resume(state(0))
            for step in range(0 if last is None else last + 1, steps):
                run.save(step, state(step), metrics={"loss": 1})
            run.finish(steps - 1, state(steps - 1), metrics={"final": 2})
            assert (run.steps(), run.finished, run.metrics("latest")["final"]) == (kept, True, 2)
    assert logged() == []
    assert run_json("ls", tmp_path)["finished"]
    with sk.Manager(tmp_path) as run:
        with pytest.raises(sk.ExistsError, match="`finish`"):
            run.save(steps - 1, state(0), force=True)
        with pytest.raises(sk.ExistsError):
            run.finish(7, state(7))
        run.rewind(100)
        assert not run.finished


def test_closing_with_later_steps_unsaved_names_finish(tmp_path, logged):
    fill(tmp_path, range(25), every=10)
    (warning,) = logged()
    assert "closed at step 24, but its latest saved step is 20" in warning
    assert "finish" in warning


def test_a_function_for_the_metrics_is_called_only_to_save(tmp_path):
    calls = []

    def evaluate():
        calls.append(step)
        return {"val": 1 / (step - 6)}

    with sk.Manager(tmp_path, every=3) as run:
        for step in range(6):
            run.save(step, state(step), metrics=evaluate)
        step = 6
        with pytest.raises(ZeroDivisionError):
            run.save(step, state(step), metrics=evaluate)
        assert (calls, run.steps(), run.metrics(3)) == ([0, 3, 6], [0, 3], {"val": -1 / 3})
        step = 9
        run.save(step, state(step))
        run.finish(step, state(step), metrics=evaluate)
        assert run.metrics(step) == {"val": 1 / 3}


def test_another_ranking_is_warned_of_and_a_copy_does_not_impose_its_own(tmp_path, logged):
    fill(tmp_path / "a", {1: 1, 2: 2}, best_metric="val", keep=5)
    fill(tmp_path / "b", {3: 3}, best_metric="val", prefix="ckpt")
    sk.Manager(tmp_path / "a", best_mode="max").close()
    assert "by the highest val, and no longer by the lowest val" in logged()[0]
    assert "keep=5" in command("ls", tmp_path / "a").stdout
    sk.copy(tmp_path / "b", tmp_path / "a")
    assert "keeps its own rules" in logged()[1]
    assert sk.inspect(tmp_path / "a", step="best").path == str(tmp_path / "a" / "3")


def test_the_run_remembers_what_it_ranks_by(tmp_path):
    path = tmp_path / "run"
    fill(path, {1: 0.5, 2: 0.9, 3: 0.7}, best_metric="val", best_mode="max")
    fill(path, {4: 0.8}, best_metric="val")
    assert sk.Manager(path, read_only=True, best_mode="min").best_step() == 1
    reader = sk.Manager(path, read_only=True)
    assert reader.best_step() == reader.load("best")["step"] == 2
    assert sk.load(path, step="best")["step"] == sk.load(path, step=np.int32(2))["step"] == 2
    best = str(path / "2")
    assert sk.inspect(path, step="best").path == sk.verify(path, step="best").path == best
    assert sk.repair(path, step="best").path == best
    assert sk.convert(path, tmp_path / "out", step="best").sources == [best]
    assert sk.load(sk.average(path, tmp_path / "mean", steps=["best", 4]).path)["w"][0] == 3
    for name in ("ls", "verify", "repair"):
        assert run_json(name, path, "--step", "best")["path"] == best
    assert run_json("show", path, "step", "--step", 3)["values"] == 3
    assert run_json("convert", path, tmp_path / "c", "--step=best")["sources"] == [best]
    assert len(run_json("average", path, "--out", tmp_path / "m", "--step=1,2,3")["sources"]) == 3
    listed = run_json("ls", path)
    assert (listed["best"], listed["latest"], listed["best_mode"]) == (2, 4, "max")
    rows = command("ls", path).stdout.splitlines()[3:7]
    assert [("best" in row, "latest" in row) for row in rows] == [(0, 0), (1, 0), (0, 0), (0, 1)]
    assert run_json("gc", path, "--step", 1, "--step", "latest")["deleted"] == [1]
    assert run_json("gc", path, "--keep-best", 1, "--keep-interval", "6h")["kept"] == [2, 4]


def test_a_step_that_cannot_be_chosen_is_explained(tmp_path):
    fill(tmp_path, [1, 2])
    with pytest.raises(ValueError, match="best_metric"):
        sk.load(tmp_path, step="best")
    with pytest.raises(ValueError, match='"best" or "latest", not "bets"'):
        sk.load(tmp_path, step="bets")
    with pytest.raises(ValueError, match="is one checkpoint"):
        sk.load(tmp_path / "1", step=2)
    with pytest.raises(sk.NotFoundError, match=r"no step 7\. It has 1, 2"):
        sk.load(tmp_path, step=7)
    sk.Manager(tmp_path, best_metric="val").close()
    with pytest.raises(sk.NotFoundError, match='a number for "val"'):
        sk.load(tmp_path, step="best")


@pytest.mark.parametrize(
    "earlier", [{}, {"keep": 1, "keep_best": 1, "best_metric": "val"}, {"keep_every": 1}], ids=str
)
def test_a_warning_comes_before_new_rules_delete_what_the_old_ones_kept(tmp_path, caplog, earlier):
    fill(tmp_path, {1: 3, 2: 1}, **earlier)
    fill(tmp_path, [], keep=5)
    fill(tmp_path, {3: 2}, keep=5)
    caplog.set_level(logging.INFO, logger="shardkeep")
    assert fill(tmp_path, {4: 9}, keep=1) == [4]
    deleted = next(i for i, text in enumerate(caplog.messages) if "deleted step 2" in text)
    warnings = [each for each in caplog.records[:deleted] if each.levelno == logging.WARNING]
    assert any(re.search(r" 2\b.* of .* would have kept", each.message) for each in warnings)


def test_the_same_rules_delete_with_no_warning(tmp_path, logged):
    for steps in ({1: 3, 2: 1, 3: 2}, {4: 4, 5: 0}):
        fill(tmp_path, steps, keep=1, keep_best=1, best_metric="val")
    assert fill(tmp_path, {6: 5, 7: 5}, keep=1, keep_best=1) == [5, 7]
    assert logged() == []
    assert "would have kept" in command("gc", tmp_path, "--keep", 1, "--dry-run").stderr


def test_the_steps_alone_remember_and_damaged_notes_cost_no_step(tmp_path, logged):
    fill(tmp_path, {1: 1, 2: 2}, best_metric="val")
    assert sorted(entry.name for entry in tmp_path.iterdir()) == ["1", "2"]
    (tmp_path / NOTES).mkdir()
    (tmp_path / NOTES / "run.json").write_text('{"rules": {"keep": -1')
    assert fill(tmp_path, [3]) == [1, 2, 3]
    assert "without the notes in" in logged()[0]
    assert sk.load(tmp_path, step="best")["step"] == 1


@pytest.mark.parametrize(
    ("source", "first"), [("old", 30), ("old/20", 20), ("old/20/default", None)]
)
def test_start_from_counts_only_while_the_run_has_no_step(tmp_path, source, first):
    fill(tmp_path / "old", [10, 20, 30])
    options = {"every": 10, "start_from": tmp_path / source}
    with sk.Manager(tmp_path / "new", **options) as run:
        resumed, last = run.resume(state(0))
        assert (last, resumed["step"], run.steps()) == (first, first or 20, [])
        run.finish(45, state(45))
    with sk.Manager(tmp_path / "new", **options) as run:
        assert run.resume(state(0))[1] == 45
    assert names(tmp_path / "old") == ["10", "20", "30"]


def test_a_start_that_is_missing_or_unused_is_not_silent(tmp_path, logged):
    run = sk.Manager(tmp_path / "a", start_from=tmp_path / "typo")
    with run, pytest.raises(sk.NotFoundError, match=r"start_from.*typo"):
        run.resume(state(0))
    fill(tmp_path / "b", [0], start_from=tmp_path / "typo")
    assert "only `resume` uses `start_from`" in logged()[0]


def test_resume_goes_back_to_a_step_and_deletes_nothing(tmp_path, logged):
    fill(tmp_path, {1: 1, 2: 0, 3: 2, 4: 3}, best_metric="val")
    assert sk.Manager(tmp_path, read_only=True).resume(state(0), step=1)[1] == 1
    damage(tmp_path / "3")
    with sk.Manager(tmp_path) as run:
        with pytest.raises(sk.CorruptError):
            run.resume(state(0), step=3)
        with pytest.raises(sk.NotFoundError):
            run.resume(state(0), step=7)
        assert names(tmp_path) == ["1", "2", "3", "4"]
        assert run.resume(state(0), step="best")[1] == 2
        assert "going back to step 2" in logged()[-1]
        assert run.save(3, state(3))
    assert [name[:11] for name in names(tmp_path)[2:]] == ["3", "abandoned.3", "abandoned.4"]


def test_resume_goes_back_to_the_newest_finite_step(tmp_path, logged):
    with sk.Manager(tmp_path) as run:
        for step, value in enumerate([1, 2, np.inf, np.nan]):
            run.save(step, {"w": np.full(2, value, np.float32)})
        assert str(sk.verify(tmp_path / "3", nan=True)).splitlines()[0].endswith(": not finite")
        resumed, last = run.resume({"w": np.zeros(2)}, finite=True)
        assert (last, resumed["w"][0], run.steps()) == (1, 2, [0, 1])
    assert "step 3 is not finite, so falling back to step 2: w has 2 NaN" in logged()[0]
    assert names(tmp_path)[2].startswith("not-finite.2.")


def test_the_cost_adds_up_over_the_jobs_of_a_run(tmp_path):
    fill(tmp_path, range(2))
    with sk.Manager(tmp_path) as run:
        before = run.cost
        run.save(2, state(2))
    cost = sk.Manager(tmp_path, read_only=True).cost
    assert (before.saves, cost.saves, run.cost.saves) == (2, 3, 3)
    assert 0 < before.pause < cost.pause < cost.elapsed
    assert run_json("ls", tmp_path)["cost"]["share"] == cost.share == cost.pause / cost.elapsed
    assert f"cost: {pickle.loads(pickle.dumps(cost))}" in command("ls", tmp_path).stdout


def a_whole_life(rank, root):
    import jax
    from jax.sharding import NamedSharding, PartitionSpec

    sharding = NamedSharding(jax.make_mesh((jax.device_count(),), ("x",)), PartitionSpec("x"))

    def tied(value):
        whole = np.array([0, value], np.float32)
        w = jax.make_array_from_callback((2,), sharding, lambda index: whole[index])
        return {"embed": w, "head": w, "other": np.float32(1)}

    with sk.Manager(f"{root}/old", best_metric="val") as run:
        for step, value in enumerate([5, 6, np.nan]):
            run.save(step, tied(value), metrics=lambda step=step: {"val": step})
        finite = run.resume(tied(0), finite=True)[1]
        best = run.resume(tied(0), step="best")[1]
    with sk.Manager(f"{root}/new", every=2, start_from=f"{root}/old", notice="1h") as run:
        resumed, first = run.resume(tied(0))
        for step in range(1, 4):
            run.save(step, resumed)
        run.finish(3, resumed)
        run.finish(3, resumed, metrics={"val": 1})
    with sk.Manager(f"{root}/new", read_only=True) as reader:
        followed = list(reader.follow())
    return finite, best, first, resumed["embed"] is resumed["head"], followed, run.cost.saves


def test_on_several_processes(tmp_path):
    assert cluster.run(a_whole_life, 2, tmp_path) == [[1, 0, 0, True, [2, 3], 2]] * 2
    assert sk.load(tmp_path / "new")["head"].tolist() == [0, 5]
    assert sk.inspect(tmp_path / "new").metrics == {"val": 1}
