import pathlib
import re

import jax
import numpy as np
import pytest

import shardkeep as sk
from support.helpers import (
    abstract,
    assert_same,
    make_mesh,
    random_array,
    random_tree,
    run_script,
    shard,
)

from .trees import MIB, large, small


def test_sharded_tree_round_trips(bucket):
    tree = random_tree(seed=1)
    sk.save_async(bucket / "a/b", tree, metadata={"epoch": 2}).wait()
    assert_same(sk.load(bucket / "a/b/", abstract(tree)), tree)
    assert sk.inspect(bucket / "a/b").metadata == {"epoch": 2}


@pytest.mark.parametrize("path", ["a b/größe 模型", "50%25 +#?&=*[x]~", ""])
def test_keys_are_taken_literally(bucket, path):
    sk.save(bucket / path, small())
    assert f"{path}/_SHARDKEEP".lstrip("/") in bucket.names()
    assert_same(sk.load(bucket / path), small())


def test_pathlib_does_not_turn_a_bucket_into_a_folder(gcs):
    sk.save(pathlib.Path(gcs.url) / "a", small())
    assert "a/_SHARDKEEP" in gcs.names()


@pytest.mark.parametrize("compression", [None, "fast"])
def test_large_files_go_in_parallel_parts_and_come_in_ranges(bucket, compression):
    # Compressed blocks are far below the smallest part.
    tree = {name: array & 0xFFF for name, array in large(mib=48).items()}
    bucket.proxy.latency = 0.02
    sk.save(bucket / "a", tree, compression=compression)
    assert len(bucket.proxy.lines("^PUT.*partNumber")) >= 3
    assert bucket.uploads() == []
    assert not [key for key in bucket.names() if key.endswith("upload")]
    bucket.proxy.most_at_once = 0
    assert_same(sk.load(bucket / "a"), tree)
    assert bucket.proxy.most_at_once > 1
    assert 3 <= len(bucket.proxy.lines(r"^GET.*/d/\w+-0-0$")) <= 7


def test_a_limit_below_the_smallest_part_gives_small_files(bucket):
    sk.save(bucket / "a", large(mib=8), memory_limit=8 * MIB)
    assert bucket.proxy.lines("partNumber") == []
    assert_same(sk.load(bucket / "a"), large(mib=8))


def test_memory_limit_holds(gcs):
    script = """
        import re, sys, numpy as np, shardkeep as sk
        def mib(name):
            return int(re.search(name + r":\\s+(\\d+)", open("/proc/self/status").read())[1]) / 1024
        tree = {"w": np.ones(200 << 20, np.uint8)}
        sk.save(sys.argv[1] + "/warm", {"w": tree["w"][:100]})
        before = mib("VmRSS")
        for limit in (32, 128):
            options = {"memory_limit": limit << 20, "storage_options": {"concurrency": 64}}
            sk.save_async(f"{sys.argv[1]}/{limit}", tree, **options).wait()
            assert mib("VmHWM") - before <= limit, (limit, mib("VmHWM") - before)
    """
    run_script(script, gcs.url)
    assert gcs.proxy.lines("/128/.*partNumber")


def test_many_leaves_take_few_requests(bucket):
    tree = {f"leaf{i}": random_array(i, (32, 64)) for i in range(2000)}
    sk.save(bucket / "a", tree)
    assert len(bucket.proxy.log) <= 25
    bucket.proxy.log.clear()
    assert_same(sk.load(bucket / "a"), tree)
    assert len(bucket.proxy.log) <= 10


def test_partial_and_resharded_loads_fetch_what_they_need(s3):
    mesh = make_mesh(x=4)
    tree = {name: shard(random_array(i, (1024, 1024)), mesh, "x") for i, name in enumerate("abcd")}
    sk.save(s3 / "a", tree)
    by_columns = jax.NamedSharding(mesh, jax.sharding.PartitionSpec(None, "x"))
    for names in ("b", "ac", "abcd"):
        s3.proxy.log.clear()
        wanted = {name: jax.device_put(tree[name], by_columns) for name in names}
        assert_same(sk.load(s3 / "a", abstract(wanted), extra="ignore"), wanted)
        assert sum(each.received for each in s3.proxy.log) < 1.01 * len(names) * 4 * MIB


def test_copies_open_on_either_side(bucket, tmp_path):
    sk.save(tmp_path / "up", small(1))
    bucket.upload(tmp_path / "up", "up")
    assert_same(sk.load(bucket / "up"), small(1))
    sk.save(bucket / "down", small(2))
    bucket.download("down", tmp_path / "down")
    assert_same(sk.load(tmp_path / "down"), small(2))


def test_orbax_reads_what_was_written_to_a_bucket(s3, tmp_path):
    import orbax.checkpoint as ocp

    sk.save(s3 / "a", large(mib=12))
    s3.download("a", tmp_path)
    assert (tmp_path / "commit_success.txt").exists()
    assert_same(jax.tree.map(np.asarray, ocp.PyTreeCheckpointer().restore(tmp_path)), large(mib=12))


def test_objects_that_stand_for_folders_are_not_files(gcs, logged):
    gcs.put("a/", b"")
    sk.save(gcs / "a", small(1))
    gcs.put_all({"a": b"", "a/d/": b""})
    sk.save(gcs / "a", small(2), overwrite=True)
    assert_same(sk.load(gcs / "a"), small(2))
    assert logged() == []


def test_listings_go_past_their_first_page(bucket):
    sk.save(bucket / "run/z_7", small())
    bucket.put_all({f"run/z_7/A{i:04}": b"" for i in range(1005)})
    assert_same(sk.load(bucket / "run"), small())
    assert any(re.search("continuation-token", line) for line in bucket.proxy.lines())


def test_a_pending_save_finishes_before_the_program_exits(gcs):
    gcs.proxy.latency = 0.02
    script = (
        "import sys, numpy, shardkeep; shardkeep.save_async(sys.argv[1], [numpy.ones(2 << 20)])"
    )
    assert run_script(script, gcs / "a").stderr == ""
    assert sk.load(gcs / "a")[0].sum() == 2 << 20


def test_a_forked_child_gets_an_error_and_does_not_hang(gcs):
    script = """
        import os, signal, sys, shardkeep as sk
        sk.save(sys.argv[1] + "/parent", [1])
        if os.fork() == 0:
            signal.alarm(20)
            sk.load(sys.argv[1] + "/parent")
        os.wait()
    """
    assert re.search("StorageError: .* was forked .*spawn", run_script(script, gcs.url).stderr)
