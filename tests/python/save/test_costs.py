"""How many bytes are written and read, and how much memory a save takes."""

import numpy as np
import pytest

import shardkeep as sk
from support.helpers import (
    abstract,
    assert_same,
    bytes_read_by,
    files_in,
    make_mesh,
    needs_new_jax,
    random_array,
    run_script,
    shard,
)

W = random_array(0, (2048, 1024))


@pytest.mark.parametrize("spec", [(), ("x",), (None, "y")])
def test_replicas_are_written_once_and_read_once(tmp_path, spec):
    w = shard(W, make_mesh(x=2, y=4), *spec)
    sk.save(tmp_path, w)
    assert W.nbytes < sum(file.stat().st_size for file in files_in(tmp_path)) < 1.02 * W.nbytes
    for like in (w, shard(W, make_mesh(z=8), None, "z"), shard(W, make_mesh(z=8))):
        read = bytes_read_by(lambda like=like: sk.load(tmp_path, abstract(like)))
        assert W.nbytes < read < 1.02 * W.nbytes


def test_only_the_leaves_that_are_asked_for_are_read(tmp_path):
    sk.save(tmp_path, {"before": W, "wanted": W[:256], "after": W})
    like = {"wanted": W[:256]}
    assert bytes_read_by(lambda: sk.load(tmp_path, like, extra="ignore")) < 1.05 * W[:256].nbytes
    assert bytes_read_by(lambda: sk.inspect(tmp_path)) < 4096


def test_many_leaves_make_few_files(tmp_path):
    tree = list(shard([np.full((8, 4), i, np.int32) for i in range(300)], make_mesh(x=8), "x"))
    sk.save(tmp_path, tree)
    assert len(files_in(tmp_path)) <= 10
    assert_same(sk.load(tmp_path), [np.full((8, 4), i, np.int32) for i in range(300)])


@pytest.mark.parametrize(
    ("function", "compression"), [("save", None), ("save", "small"), ("save_async", "fast")]
)
@pytest.mark.parametrize("limit", [2**24, 2**25])
def test_a_memory_limit_holds_within_one_array(tmp_path, function, compression, limit):
    script = f"""
        import re, sys, numpy as np, shardkeep as sk
        def peak():
            return 1024 * int(re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1])
        sk.save(sys.argv[1], 0, compression={compression!r})
        w = np.arange(2**23).reshape(2**11, 2**12).T
        before = peak()
        sk.{function}(sys.argv[1], w, True, {compression!r}, memory_limit={limit})
        sk.inspect(sys.argv[1])
        print(peak() - before)
    """
    assert int(run_script(script, tmp_path).stdout) <= limit


def test_a_memory_limit_holds_in_incremental_steps(tmp_path):
    """The second manager has not resumed, so it also reads what it shares."""
    script = """
        import re, sys, numpy as np, shardkeep as sk
        def peak():
            return 1024 * int(re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1])
        options = dict(incremental=True, memory_limit=2**24)
        with sk.Manager(sys.argv[1] + "/warm", **options) as run:
            run.save(0, [0])
        w = np.arange(2**23).reshape(2**11, 2**12).T
        before = peak()
        for steps in ((0, 1), (2,)):
            with sk.Manager(sys.argv[1] + "/run", **options) as run:
                for step in steps:
                    w[step * 1000] += 1
                    run.save(step, [w])
        assert run.stats[2].reused_bytes > run.stats[2].bytes
        print(peak() - before)
    """
    assert int(run_script(script, tmp_path).stdout) <= 2**24


def test_arrays_in_reused_memory_are_whole_in_a_forked_child_and_beside_later_work(tmp_path):
    script = """
        import os, sys, numpy as np, shardkeep as sk
        trees = [[np.full(300_000 + i, 8 * k + i) for i in range(8)] for k in range(2)]
        def same(a, b):
            return all(np.array_equal(x, y) for x, y in zip(a, b))
        sk.save_async(sys.argv[1] + "/0", trees[0]).wait()
        kept = sk.load(sys.argv[1] + "/0")[::3]  # In the memory that the save has just used.
        if os.fork() == 0:
            os._exit(not same(kept, trees[0][::3]))
        assert os.wait()[1] == 0
        sk.save_async(sys.argv[1] + "/1", trees[1]).wait()
        assert same(sk.load(sys.argv[1] + "/1"), trees[1]) and same(kept, trees[0][::3])
    """
    run_script(script, tmp_path)


def test_a_load_reuses_the_memory_of_dropped_arrays_with_no_collection(tmp_path):
    script = """
        import gc, resource, sys, jax, numpy as np, shardkeep as sk
        gc.disable()
        sk.save(sys.argv[1], [np.ones(2**21, "f4")] * 16)
        like, peaks = [jax.ShapeDtypeStruct((2**21,), "f4")] * 16, []
        for _ in range(3):
            jax.block_until_ready(sk.load(sys.argv[1], like))
            peaks.append(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss >> 10)
        print(peaks[-1] - peaks[0])
    """
    assert int(run_script(script, tmp_path).stdout) < 32


@pytest.mark.parametrize(
    ("leaf", "leaves", "allowed_kib"),
    [
        ("np.ones(8, 'f4')", 20_000, 4 * 20_000),
        # On JAX 0.5 it takes about twice as much.
        pytest.param(
            "jax.device_put(np.ones(8, 'f4'), by_eight)", 5_000, 8 * 5_000, marks=needs_new_jax
        ),
        ("'é' + 'ab' * 10**7", 1, 3 * 20_000),
    ],
    ids=["leaves", "shards", "string"],
)
def test_the_bookkeeping_of_a_save(tmp_path, leaf, leaves, allowed_kib):
    script = f"""
        import re, sys, jax, numpy as np, shardkeep as sk
        def kib(field):
            return int(re.search(field + r":\\s*(\\d+)", open("/proc/self/status").read())[1])
        by_eight = jax.NamedSharding(jax.make_mesh((8,), ("x",)), jax.sharding.PartitionSpec("x"))
        tree = {{f"expert_{{i}}": {{"kernel": {leaf}}} for i in range({leaves})}}
        for name in ("self_attention", "layers", "decoder", "params", "mu", "opt_state"):
            tree = {{name: tree}}
        open("/proc/self/clear_refs", "w").write("5")
        before = kib("VmRSS")
        sk.save(sys.argv[1], tree, memory_limit=2**20)
        print(kib("VmHWM") - before)
    """
    of_any_first_save = 8192  # Code that is imported or paged in, and threads.
    assert int(run_script(script, tmp_path).stdout) <= allowed_kib + of_any_first_save


@pytest.mark.parametrize(
    ("options", "ready_mib"), [("", 64), ("memory_limit=2**25", 25), ("read_only=True", 0)]
)
def test_a_resume_makes_the_memory_of_the_first_save_ready(tmp_path, options, ready_mib):
    script = f"""
        import os, re, sys, time, numpy as np, shardkeep as sk
        def resident():
            return int(re.search(r"VmRSS:\\s*(\\d+)", open("/proc/self/status").read())[1]) >> 10
        state = np.ones(2**23)
        before, deadline = resident(), time.monotonic() + 60
        with sk.Manager(sys.argv[1], {options}) as run:
            run.resume(state)
            if os.fork() == 0:
                run.close()  # It must not wait for a thread of its parent's.
                os._exit(0)
            assert os.wait()[1] == 0
            while resident() - before < {ready_mib} - 2 and time.monotonic() < deadline:
                time.sleep(0.01)
            ready = resident() - before
            if {ready_mib}:
                run.save(0, state)
        print(ready, resident() - before)
    """
    ready, after = map(int, run_script(script, tmp_path).stdout.split())
    assert ready_mib - 2 <= ready <= after <= ready_mib + 12
