"""A child that is forked while other threads are at work hangs in no call, and spoils nothing."""

import json

import pytest

from support.helpers import run_script

PRELUDE = """
    import gc, json, os, signal, sys, threading, time, warnings
    import numpy as np, shardkeep as sk
    warnings.simplefilter("ignore")
    os.chdir(sys.argv[1])
    tree = {"w": np.ones(4)}

    def in_child(call):
        reading, writing = os.pipe()
        if (pid := os.fork()) == 0:
            signal.alarm(20)
            try:
                outcome = repr(call())
            except Exception as error:
                outcome = f"{type(error).__name__}: {error}"
            os.write(writing, outcome.encode())
            os._exit(0)
        os.close(writing)
        os.waitpid(pid, 0)
        with open(reading) as pipe:
            return pipe.read() or "hung"
"""

# A handler's future keeps each save pending, and one more thread is inside the manager's lock.
PENDING = """
    import shardkeep.orbax as ocp
    from shardkeep.orbax import _futures, v1

    release = threading.Event()

    class Slow(ocp.AsyncCheckpointHandler):
        async def async_save(self, directory, args):
            (directory / "file").write_text("text")
            return [_futures.in_background(release.wait)]
        def save(self, directory, args):
            raise NotImplementedError
        def restore(self, directory, args=None):
            raise NotImplementedError

    @ocp.args.register_with_handler(Slow, for_save=True, for_restore=True)
    class SlowArgs(ocp.args.CheckpointArgs):
        pass

    waits = ocp.AsyncOptions(post_finalization_callback=lambda: None)
    options = ocp.CheckpointManagerOptions(async_options=waits)
    manager = ocp.CheckpointManager("run", options=options)
    fast = ocp.args.Composite(state=ocp.args.StandardSave(tree))
    manager.save(0, args=fast)
    manager.save(1, args=ocp.args.Composite(slow=SlowArgs()))
    checkpointer = ocp.AsyncCheckpointer(Slow(), async_options=waits)
    checkpointer.save(os.path.abspath("single"), args=SlowArgs())
    response = v1.AsyncResponse(release.wait)
    threading.Thread(target=manager.metrics, args=(0,)).start()
    time.sleep(0.2)

    def save_twice():
        try:
            manager.save(5, args=fast)
        except sk.Error:
            return manager.save(5, args=fast), manager.close()

    calls = {
        "restore": lambda: manager.restore(0)["state"]["w"].sum().item(),
        "steps": lambda: manager.all_steps(read=True),
        "saving": manager.is_saving_in_progress,
        "close": lambda: (manager.check_for_errors(), manager.close(), checkpointer.close()),
        "wait": manager.wait_until_finished,
        "checkpointer": checkpointer.wait_until_finished,
        "response": response.result,
        "load": lambda: list(sk.load("run")),
        "save": save_twice,
    }
    outcomes = {name: in_child(call) for name, call in calls.items()}
    release.set()
    manager.close(), checkpointer.close()
    print(json.dumps(outcomes | {"parent": repr(manager.all_steps(read=True))}))
"""


def test_the_facade_in_a_child_of_a_process_that_is_saving(tmp_path):
    outcomes = json.loads(run_script(PRELUDE + PENDING, tmp_path).stdout)
    refusal = "ArgumentError: this process was forked from the one that is saving. Wait there."
    assert outcomes == {
        "restore": "4.0",
        "steps": "[0]",
        "saving": "False",
        "close": "(None, None, None)",
        "wait": refusal,
        "checkpointer": refusal,
        "response": refusal,
        "load": "['w']",
        "save": "(True, None)",
        "parent": "[0, 1, 5]",
    }


BUSY = """
    import jax
    run, stop = sk.Manager("run", keep=2, best_metric="loss"), threading.Event()
    sk.save("ckpt", tree)
    on_device = {"w": jax.numpy.ones(4)}
    run.save(0, tree), run.wait()

    def train():
        step = 0
        while not stop.is_set():
            run.save(step := step + 1, on_device)

    def evaluate():
        while not stop.is_set():
            sk.load("ckpt", on_device), sk.Manager("other").close()

    def work():
        own = f"child{os.getpid()}"
        with sk.Manager(own) as manager:
            manager.save(0, sk.load("ckpt", on_device))
        sk.save_async(f"{own}/single", tree).wait()
        run.steps(), run.best_step(), run.stats, run.close()
        before = gc.get_stats()[0]["collections"]
        gc.collect(0)
        return gc.isenabled() and gc.get_stats()[0]["collections"] > before

    threads = [threading.Thread(target=each) for each in (train, evaluate)]
    sys.setswitchinterval(1e-4)
    gc.set_threshold(0)  # A fork amid one of Python's own collections spoils any program's child.
    for thread in threads:
        thread.start()
    outcomes = {in_child(work) for _ in range(int(sys.argv[2]))}
    stop.set()
    for thread in threads:
        thread.join()
    run.close()
    print(outcomes, gc.isenabled())
"""


def test_children_that_are_forked_amid_saves_and_loads_work_and_collect(tmp_path):
    assert run_script(PRELUDE + BUSY, tmp_path, 30).stdout == "{'True'} True\n"


def test_a_child_loads_although_a_thread_was_inside_a_property_of_a_sharding(tmp_path):
    source = """
    import jax
    like = {"w": jax.numpy.ones(4)}
    sk.save("ckpt", tree), sk.load("ckpt", like)
    # From Python 3.12 there is no such lock.
    found = vars(jax.sharding.Sharding)["_addressable_device_assignment"]
    holder = threading.Thread(target=getattr(found, "lock", threading.RLock()).acquire)
    holder.start(), holder.join()
    print(in_child(lambda: list(sk.load("ckpt", like))))
    """
    assert run_script(PRELUDE + source, tmp_path).stdout == "['w']\n"


def test_a_fork_waits_for_a_first_use_that_is_still_importing(tmp_path):
    source = """
    import jax
    importing = threading.Event()

    def slowly(event, arguments):
        if event == "import" and arguments[0] == "shardkeep._jax.shard_pieces":
            importing.set(), time.sleep(0.5)

    on_device = {"w": jax.numpy.ones(4)}
    sys.addaudithook(slowly)
    threading.Thread(target=sk.save, args=("first", on_device)).start()
    importing.wait()
    print(in_child(lambda: sk.save("second", on_device)))
    """
    assert run_script(PRELUDE + source, tmp_path).stdout == "None\n"


def test_a_child_is_refused_a_copy_that_a_thread_of_jax_would_make(tmp_path):
    source = """
    import jax
    packed = {"w": jax.block_until_ready(jax.numpy.ones(2**20, "int4"))}
    print(in_child(lambda: sk.save("ckpt", packed)), os.listdir())
    """
    printed = run_script(PRELUDE + source, tmp_path).stdout
    assert "forked from one that had used JAX" in printed
    assert printed.endswith(" []\n")


@pytest.mark.parametrize("is_on", [True, False])
def test_a_child_has_the_collector_as_the_program_set_it(tmp_path, is_on):
    source = f"""
    from shardkeep._trees.collector import collector_paused
    gc.enable() if {is_on} else gc.disable()
    with collector_paused(), collector_paused():
        print(in_child(gc.isenabled))
    """
    assert run_script(PRELUDE + source, tmp_path).stdout == f"{is_on}\n"


@pytest.mark.parametrize("patience_s", [5, 0])
def test_a_child_can_import_what_another_thread_was_importing_of_jax(tmp_path, patience_s):
    (tmp_path / "jax_slow.py").write_text("import time; time.sleep(0.5); DONE = True")
    source = """
    sys.path.insert(0, ".")
    sk._forks._PATIENCE_S = int(sys.argv[2])
    threading.Thread(target=__import__, args=("jax_slow",)).start()
    while "jax_slow" not in sys.modules:
        time.sleep(0.001)
    print(in_child(lambda: __import__("jax_slow").DONE))
    """
    assert run_script(PRELUDE + source, tmp_path, patience_s).stdout == "True\n"
