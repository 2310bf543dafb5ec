"""Sizes past 4 GiB, and more files than a process may open."""

import numpy as np

import shardkeep as sk
from support import command_line
from support.helpers import assert_same, run_script


def test_an_array_past_4_gib(tmp_path):
    # Each row is one number, so the array takes no memory and compresses to almost nothing.
    rows = np.arange(4200, dtype=np.uint32)
    sk.save(tmp_path, {"w": np.broadcast_to(rows[:, None], (4200, 2**18))}, compression="fast")
    assert command_line.run_json("show", tmp_path, "w[4197:, -1]")["values"] == [4197, 4198, 4199]


def test_open_files_stay_bounded(tmp_path):
    script = """
        import resource, sys, numpy as np, shardkeep as sk
        resource.setrlimit(resource.RLIMIT_NOFILE, (64, 64))
        with sk.Manager(sys.argv[1]) as run:
            run.save(0, items={f"item{i}": np.full(3, i) for i in range(100)})
        assert len(sk.load(sys.argv[1])) == 100 and sk.verify(sys.argv[1]).state == "healthy"
    """
    run_script(script, tmp_path)
    assert_same(sk.load(tmp_path)["item99"], np.full(3, 99))
