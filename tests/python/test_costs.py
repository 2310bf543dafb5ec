"""How many bytes are written and read, and how much memory a save takes."""

import numpy as np
import pytest

import shardkeep as sk
from helpers import (
    abstract,
    assert_same,
    bytes_read_by,
    files_in,
    make_mesh,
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
