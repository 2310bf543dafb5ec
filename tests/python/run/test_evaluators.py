"""`follow` and `add_metrics`, beside a trainer that deletes steps."""

import concurrent.futures
import os
import time

import pytest

import shardkeep as sk
from support.command_line import run_json
from support.helpers import start_script
from support.runs import NOTES, fill, state


def files(path):
    return {str(file.relative_to(path)) for file in path.rglob("*") if file.is_file()}


def test_a_step_is_held_while_in_use_and_its_score_keeps_it(tmp_path, logged):
    with (
        sk.Manager(tmp_path, keep=1, keep_best=1, best_metric="val") as trainer,
        sk.Manager(tmp_path, read_only=True) as evaluator,
    ):

        def train(*steps):
            for step in steps:
                trainer.save(step, state(step))
            return trainer.steps()

        train(0)
        steps = evaluator.follow()
        assert next(steps) == 0
        assert train(1, 2, 3) == [0, 3]
        assert run_json("gc", tmp_path, "--keep", 1)["held"] == [0]
        evaluator.add_metrics(0, {"val": 2})
        assert next(steps) == 3
        assert train(4) == [0, 3, 4]
        evaluator.add_metrics(3, {"val": 1})
        assert next(steps) == 4
        trainer.finish(5, state(5))
        assert trainer.steps() == [3, 4, 5]
        assert list(steps) == [5]
    assert sk.load(tmp_path, step="best")["step"] == 3
    assert sk.verify(tmp_path / "3").state == "healthy"
    assert sorted(name[:10] for name in files(tmp_path / NOTES)) == ["metrics.3.", "run.json"]
    (warning,) = logged()
    assert "deleting step 1 of" in warning
    assert 'has no "val"' in warning


def test_an_evaluator_beside_a_fast_trainer_never_loses_its_step(tmp_path):
    def train():
        with sk.Manager(tmp_path, keep=2) as run:
            for step in range(60):
                run.save(step, state(step))
            run.finish(59, state(59))

    with (
        concurrent.futures.ThreadPoolExecutor() as pool,
        sk.Manager(tmp_path, read_only=True) as run,
    ):
        trainer = pool.submit(train)
        seen = [(step, run.load(step)["step"]) for step in run.follow(timeout=60)]
        trainer.result()
    assert all(step == value for step, value in seen)
    assert seen[-1] == (59, 59)


def test_the_hold_of_a_dead_evaluator_expires(tmp_path):
    source = """
        import sys, time, shardkeep as sk
        for step in sk.Manager(sys.argv[1], read_only=True).follow():
            print(step, flush=True)
            time.sleep(1000)
    """
    fill(tmp_path, [0, 1, 2], keep=3)
    # These two are of another host, where only silence tells.
    (tmp_path / NOTES).mkdir()
    for step, silence_s in ((1, 60), (2, 3600)):
        hold = tmp_path / NOTES / f"hold.{step}.{'0' * 32}"
        hold.touch()
        os.utime(hold, (0, time.time() - silence_s))
    with start_script(source, tmp_path) as evaluator:
        try:
            assert evaluator.stdout.readline() == "0\n"
            assert fill(tmp_path, [3], keep=1) == [0, 1, 3]
        finally:
            evaluator.kill()
    assert fill(tmp_path, [4], keep=1) == [1, 4]


def test_a_hold_ends_with_the_loop_or_the_manager_and_nothing_else_is_written(tmp_path, logged):
    fill(tmp_path, {1: 1, 2: 2}, best_metric="val")
    before = files(tmp_path)
    with sk.Manager(tmp_path, read_only=True) as run:
        for _ in run.follow():
            assert len(files(tmp_path) - before) == 1
            break
        assert (run.load("best")["step"], run.resume()[1], run.finished) == (1, 2, False)
        assert list(run.follow(after=1, timeout="10ms")) == [2]
        assert "has not called `finish`" in logged()[0]
        assert files(tmp_path) == before
        unfinished = run.follow()
        next(unfinished)
    assert files(tmp_path) == before
    assert list(unfinished) == []


def test_added_metrics_merge_and_belong_to_one_save(tmp_path):
    fill(tmp_path, {0: 0, 1: 5})
    with sk.Manager(tmp_path) as run:
        run.add_metrics(1, {"a": 1, "b": float("inf")})
        sk.Manager(tmp_path, read_only=True).add_metrics("latest", {"val": 4, "a": [2]})
        merged = {"val": 4, "a": [2], "b": float("inf")}
        assert run.metrics(1) == sk.inspect(tmp_path).metrics == merged
        assert run_json("ls", tmp_path)["steps"][1]["metrics"]["val"] == 4
        with pytest.raises(sk.NotFoundError):
            run.add_metrics(7, {"a": 1})
        run.rewind(0)
        run.save(1, state(1))
        assert run.metrics(1) is None


def test_a_step_that_is_saved_again_comes_again(tmp_path):
    fill(tmp_path, [1, 2])
    steps = sk.Manager(tmp_path, read_only=True).follow()
    assert (next(steps), next(steps)) == (1, 2)
    with sk.Manager(tmp_path) as run:
        run.resume(step=1)
        run.finish(2, state(9))
    assert list(steps) == [2]
