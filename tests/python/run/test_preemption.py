"""Signals: every process saves the same step, and the job can still be ended."""

import os
import signal
import sys
import threading
import time

import numpy as np
import pytest

import shardkeep as sk
from support import cluster
from support.helpers import finish_script, run_script, start_script


@pytest.fixture
def earlier_handler():
    calls = []
    original = signal.signal(signal.SIGTERM, lambda *_: calls.append(1))
    yield calls
    signal.signal(signal.SIGTERM, original)


def test_sigterm_saves_the_next_step_and_exits_with_143(tmp_path):
    source = """
        import os, signal, sys, shardkeep as sk
        with sk.Manager(sys.argv[1], every=1000) as run:
            for step in range(1, 100, 7):
                if step == 22:
                    os.kill(os.getpid(), signal.SIGTERM)
                run.save(step, {"step": step})
        assert "jax" not in sys.modules
    """
    said = run_script(source, tmp_path, status=143).stderr
    assert said == f"preempted by SIGTERM: saved step 22 to {tmp_path}\n"
    assert sk.load(tmp_path) == {"step": 22}


def test_off_the_main_thread_and_the_handler_comes_back(tmp_path, earlier_handler):
    caught = []

    def loop():
        try:
            with sk.Manager(tmp_path, every=None) as run:
                signal.raise_signal(signal.SIGTERM)
                run.save(5, {"step": 5})
        except SystemExit as stop:
            caught.append(stop)

    thread = threading.Thread(target=loop)
    thread.start()
    thread.join()
    assert [(type(stop), stop.code, stop.step) for stop in caught] == [(sk.Preempted, 143, 5)]
    assert earlier_handler == []
    signal.raise_signal(signal.SIGTERM)
    assert earlier_handler == [1]


def test_a_flag_lets_the_loop_go_on_with_another_signal(tmp_path, earlier_handler):
    with sk.Manager(tmp_path, every=None, on_preemption="flag", signals=[signal.SIGUSR1]) as run:
        signal.raise_signal(signal.SIGTERM)
        assert (run.save(0, {"a": 0}), run.preempted, earlier_handler) == (False, False, [1])
        signal.raise_signal(signal.SIGUSR1)
        assert (run.save(1, {"a": 1}), run.preempted) == (True, True)
        assert (tmp_path / "1").is_dir()
        assert not run.save(2, {"a": 2})


def test_a_notice_outlasts_a_refused_step_and_a_failed_save(tmp_path):
    with sk.Manager(tmp_path, every=None) as run:
        run.save(0, {"a": 0}, force=True)
        signal.raise_signal(signal.SIGTERM)
        with pytest.raises(sk.ExistsError):
            run.save(0, {"a": 0})
        with pytest.raises(TypeError):
            run.save(1, {"a": object()})
        with pytest.raises(sk.Preempted):
            run.save(2, {"a": 2})
        assert (run.save(3, {"a": 3}), run.steps()) == (False, [0, 2])


def test_handling_can_be_turned_off(tmp_path, earlier_handler):
    with sk.Manager(tmp_path, every=None, on_preemption="off") as run:
        signal.raise_signal(signal.SIGTERM)
        assert (run.save(0, {"a": 0}), earlier_handler) == (False, [1])


def test_a_signal_after_the_last_save_is_not_swallowed(tmp_path):
    with pytest.raises(sk.Preempted) as stop, sk.Manager(tmp_path):
        signal.raise_signal(signal.SIGTERM)
    assert stop.value.step is None


@pytest.mark.parametrize(("grace", "signals"), [(0.3, 1), (1000, 2)])
def test_a_job_that_stops_saving_can_be_terminated(tmp_path, grace, signals):
    source = """
        import sys, time, shardkeep as sk
        with sk.Manager(sys.argv[1], grace=float(sys.argv[2])) as run:
            run.save(0, {"step": 0})
            print(flush=True)
            time.sleep(1000)
    """
    job = start_script(source, tmp_path, grace)
    job.stdout.readline()
    for _ in range(signals):
        job.terminate()
        time.sleep(1)
    assert "has not called `save`" in finish_script(job, -signal.SIGTERM, timeout=60).stderr
    assert sk.load(tmp_path) == {"step": 0}


def test_the_grace_waits_for_the_metrics_of_a_save(tmp_path):
    source = """
        import signal, sys, time, shardkeep as sk

        def evaluate():
            signal.raise_signal(signal.SIGTERM)
            time.sleep(1.5)
            return {"val": 1}

        with sk.Manager(sys.argv[1], grace=1) as run:
            run.save(5, {"step": 5}, metrics=evaluate)
    """
    run_script(source, tmp_path, status=143)
    assert sk.inspect(tmp_path).metrics == {"val": 1}


def test_a_forked_worker_can_be_terminated_and_an_unclosed_manager_lets_go(tmp_path):
    source = """
        import multiprocessing, sys, time, shardkeep as sk
        run = sk.Manager(sys.argv[1])
        worker = multiprocessing.get_context("fork").Process(target=time.sleep, args=(1000,))
        worker.start()
        worker.terminate()
        worker.join()
        run.save(0, {"status": worker.exitcode})
    """
    run_script(source, tmp_path)
    assert sk.load(tmp_path) == {"status": -signal.SIGTERM}


@pytest.mark.parametrize("name", ["SIGTERM", "SIGUSR1"])
def test_a_signal_to_the_whole_group_spares_the_workers_until_the_step_is_saved(tmp_path, name):
    source = """
        import multiprocessing, os, signal, subprocess, sys, shardkeep as sk
        os.setsid()
        context, number = multiprocessing.get_context("fork"), getattr(signal, sys.argv[2])

        def serve(pipe):
            while True:
                pipe.send(pipe.recv())

        def start_worker():
            ours, theirs = context.Pipe()
            worker = context.Process(target=serve, args=(theirs,))
            worker.start()
            theirs.close()
            ours.send(0), ours.recv()
            return worker, ours

        workers = [start_worker()]
        try:
            with sk.Manager(sys.argv[1], every=None, signals=[number]) as run:
                workers.append(start_worker())
                scheduler = f"import os; os.killpg({os.getpid()}, {number:d})"
                subprocess.run([sys.executable, "-Sc", scheduler], start_new_session=True)
                batches = [(pipe.send(7), pipe.recv())[1] for _, pipe in workers]
                run.save(1, {"batches": batches})
        except sk.Preempted as stop:
            assert (stop.signal, str(stop)) == (number, f"{number.name} came and step 1 is saved")
        for worker, _ in workers:
            # A SIGTERM has only been put off.
            worker.join() if number == signal.SIGTERM else (worker.terminate(), worker.join())
            assert worker.exitcode == -signal.SIGTERM
    """
    run_script(source, tmp_path, name)
    assert sk.load(tmp_path) == {"batches": [7, 7]}


def test_a_forked_worker_keeps_the_programs_own_handler(tmp_path):
    source = """
        import os, signal, sys, time, shardkeep as sk
        signal.signal(signal.SIGTERM, lambda *_: os._exit(7))
        with sk.Manager(sys.argv[1]):
            if os.fork() == 0:
                signal.raise_signal(signal.SIGTERM)
                time.sleep(60)
            assert os.waitstatus_to_exitcode(os.wait()[1]) == 7
    """
    run_script(source, tmp_path)


def test_a_forked_child_can_exit_through_an_open_manager(tmp_path):
    source = """
        import os, signal, sys, time, shardkeep as sk
        with sk.Manager(sys.argv[1]) as run:
            time.sleep(0.1)
            if os.fork() == 0:
                signal.alarm(60)
                sys.exit(0)
            run.save(0, {"status": os.wait()[1]})
    """
    run_script(source, tmp_path)
    assert sk.load(tmp_path) == {"status": 0}


def preempted_loop(rank, root, victim):
    import datetime as dt

    import jax
    from jax.sharding import NamedSharding, PartitionSpec

    sharding = NamedSharding(jax.make_mesh((jax.device_count(),), ("x",)), PartitionSpec("x"))
    w = jax.make_array_from_callback((6,), sharding, lambda index: np.zeros(6, np.float32)[index])
    train = jax.jit(lambda w: w + 1 + 0 * w.sum())  # The sum is a collective.

    def loop(name, done, send=None, **options):
        with sk.Manager(os.path.join(root, name), **options) as run:  # noqa: PTH118
            state = w
            for count in range(1, 100_000):
                state = jax.block_until_ready(train(state))
                time.sleep(0.002 * rank)
                if count == 5 and rank == victim and send:
                    os.kill(os.getpid(), send)
                if run.save(10 * count + 3, {"w": state}) and done(run):
                    return run.steps()
        return None

    timed = loop("timed", lambda run: len(run.steps()) == 2, every=dt.timedelta(seconds=0.1))
    flagged = loop(
        "flag",
        lambda run: run.preempted,
        signal.SIGUSR1,
        every=None,
        on_preemption="flag",
        signals=[signal.SIGUSR1],
    )
    cluster.barrier()
    left = cluster.client().key_value_dir_get_bytes("shardkeep")
    cluster.barrier()
    try:
        loop("raise", lambda run: False, signal.SIGTERM, every=10**9)
    except sk.Preempted as stop:
        print("REPORT", timed, flagged, stop.step, left, file=sys.stderr)
        raise


@pytest.mark.parametrize(("service", "processes", "victim"), [(True, 3, 2), (False, 2, 0)])
def test_a_signal_to_one_process_makes_all_save_one_step(tmp_path, service, processes, victim):
    config = {} if service else cluster.no_preemption_service()
    outcomes = cluster.launch(preempted_loop, processes, tmp_path, victim, config=config)
    assert [each.returncode for each in outcomes] == [143] * processes, outcomes[0].log

    timed, flagged, (last,) = (
        sk.Manager(tmp_path / name, read_only=True).steps() for name in ("timed", "flag", "raise")
    )
    assert (len(timed), len(flagged)) == (2, 1)
    for outcome in outcomes:
        assert f"preempted by SIGUSR1: saved step {flagged[0]}" in outcome.log
        assert f"REPORT {timed} {flagged} {last} []" in outcome.log
    assert sk.load(tmp_path / "raise")["w"].tolist() == [last // 10] * 6
