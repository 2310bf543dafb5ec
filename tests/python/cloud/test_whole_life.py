"""Copies, evaluators and preemption, with a bucket. Its proxy makes the storage slow or fail."""

import signal
import time

import numpy as np
import pytest

import shardkeep as sk
from cloud import proxy
from support import cluster, corpus
from support.runs import state

FROZEN = np.arange(1 << 18, dtype=np.float64)


def test_an_incremental_run_goes_to_a_bucket_and_back_and_still_shares(bucket, tmp_path):
    with sk.Manager(tmp_path / "run", incremental=True, best_metric="val") as run:
        for step in range(3):
            run.save(step, {"frozen": FROZEN, "step": step}, metrics={"val": step})
    there = sk.copy(tmp_path / "run", bucket / "run")
    back = sk.copy(bucket / "run", tmp_path / "back")
    for report in (there, back):
        assert report.copied == [0, 1, 2]
        assert report.bytes < 1.2 * FROZEN.nbytes < 2 * FROZEN.nbytes <= report.shared_bytes
    assert sk.diff(tmp_path / "run", tmp_path / "back", step="all").equal
    assert sk.load(bucket / "run", step="best")["step"] == 0


def test_a_copy_that_is_cut_off_shows_no_step_and_goes_on(gcs, tmp_path):
    source = corpus.unpack("v0_11_39_manager_run", tmp_path).root
    gcs.proxy.inject(
        "^PUT.*/ckpt_100/state/_METADATA", proxy.refusal(403, "AccessDenied"), times=99
    )
    with pytest.raises(sk.StorageError):
        sk.copy(source, gcs / "run", steps=100)
    gcs.proxy.heal()
    with pytest.raises(sk.NotFoundError):
        sk.load(gcs / "run")
    assert sk.copy(source, gcs / "run", steps=100).copied == [100]
    assert sk.verify(gcs / "run").state == "healthy"


def test_an_evaluator_holds_and_scores_a_step(bucket):
    with (
        sk.Manager(bucket / "run", keep=1, keep_best=1, best_metric="val") as trainer,
        sk.Manager(bucket / "run", read_only=True) as evaluator,
    ):
        trainer.save(0, state(0))
        for step in evaluator.follow():
            if step == 0:
                trainer.save(1, state(1))
                trainer.finish(2, state(2))
            evaluator.add_metrics(step, {"val": evaluator.load(step)["step"]})
        assert (evaluator.steps(), evaluator.best_step(), step) == ([0, 2], 0, 2)


def slowed(seconds):
    def fault(server, request):
        time.sleep(seconds)
        return proxy.passed_on(server, request)

    return fault


def test_a_loop_that_waits_for_the_storage_is_told(gcs, caplog):
    gcs.proxy.inject("^PUT.*/run/0/default/d/.*-0-0", slowed(1.5))
    with sk.Manager(gcs / "run") as run:
        for step in range(2):
            run.save(step, state(step))
    assert "slower than the schedule" in caplog.text


@pytest.mark.parametrize(("notice", "kept"), [("1s", [1]), ("1h", [1, 2]), (None, [1, 2])])
def test_a_notice_in_the_middle_of_a_slow_save(gcs, logged, notice, kept):
    gcs.proxy.inject("^PUT.*/run/1/default/d/.*-0-0", slowed(1.2))
    with sk.Manager(gcs / "run", every=None, notice=notice) as run:
        run.save(1, state(1), force=True)
        signal.raise_signal(signal.SIGTERM)
        with pytest.raises(sk.Preempted) as stop:
            run.save(2, state(2))
        assert (run.steps(), stop.value.step) == (kept, kept[-1])
    (message,) = logged()
    assert f"preempted by SIGTERM: saved step {kept[-1]}" in message
    assert ("Step 2 was not sure to fit" in message) == (kept == [1])


def preempted_while_saving(rank, path):
    with sk.Manager(path, every=None, notice="8s") as run:
        run.save(1, state(1), force=True)
        run.wait()
        run.save(2, state(2), force=True)
        if rank == 1:
            signal.raise_signal(signal.SIGTERM)
        try:
            for step in range(3, 10_000):
                time.sleep(0.01)
                run.save(step, state(step))
        except sk.Preempted as stop:
            return stop.step, run.steps()
    return None


@pytest.mark.heavy
def test_the_older_save_is_given_up_if_only_the_newer_is_sure_to_fit(gcs):
    gcs.proxy.inject("^PUT.*/run/.*/default/d/.*-0-0", slowed(3), times=3)
    first, second = cluster.run(preempted_while_saving, 2, gcs / "run")
    assert first == second == [first[0], [1, first[0]]]
    assert first[0] > 2
