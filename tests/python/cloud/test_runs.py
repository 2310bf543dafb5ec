"""The manager, and several processes, on a bucket."""

import contextlib
import errno
import json
import re

import jax
import numpy as np
import pytest

import shardkeep as sk
from cloud import proxy
from cloud.trees import fill, manager, small
from support import cluster, corpus
from support.helpers import assert_same


def folders(bucket):
    return sorted({name.split("/")[1] for name in bucket.names("run/")})


def test_a_run_keeps_its_newest_steps_and_resumes(bucket, logged):
    fill(bucket, range(4), keep=2, metadata={"name": "größe"})
    assert folders(bucket) == ["2", "3", "metadata"]
    with manager(bucket) as run:
        assert_same(run.resume(small()), (small(3), 3))
        assert_same(run.load(2), small(2))
    assert_same(sk.load(bucket / "run"), small(3))
    assert logged() == []


def test_each_marker_follows_what_it_stands_for(gcs):
    fill(gcs, [1])
    last = [line.partition("/run/1/")[2] for line in gcs.proxy.lines("^PUT")[-2:]]
    assert last == ["default/commit_success.txt", "commit_success.txt"]


def test_listing_a_run_takes_a_request_or_two_for_each_step(s3):
    fill(s3, range(6))
    s3.proxy.log.clear()
    with manager(s3, read_only=True) as run:
        assert run.steps() == list(range(6))
    assert all("delimiter=/&" in line for line in s3.proxy.lines("list-type"))
    assert len(s3.proxy.log) <= 2 * 6 + 10, s3.proxy.lines()
    s3.proxy.log.clear()
    sk.load(s3 / "run")
    assert not s3.proxy.lines("run/[1-4]")


def test_a_deletion_cut_off_at_any_request_leaves_the_step_whole_or_unlisted(gcs):
    fill(gcs, [1, 2])
    objects = {name: gcs.get(name) for name in gcs.names()}
    for cut in range(100):
        gcs.put_all(objects)
        gcs.proxy.log.clear()
        with manager(gcs, storage_options={"retries": 0}) as run:
            outage = gcs.proxy.inject("^(PUT|DELETE)", proxy.reset, times=1000, skip=cut)
            try:
                run.delete(1)
            except sk.StorageError:
                assert outage.hits
        gcs.proxy.heal()
        with contextlib.suppress(sk.NotFoundError):
            assert_same(sk.load(gcs / "run/1"), small(1))
            assert gcs.names("run/1/_SHARDKEEP")[0] != "run/1/_SHARDKEEP.deleted"
        with manager(gcs) as run:
            if 1 in run.steps():
                assert_same(run.load(1), small(1))
            else:
                assert folders(gcs) == ["2"]
        if not outage.hits:
            break
    assert gcs.proxy.lines("^DELETE")[0].endswith("/run/1/commit_success.txt")
    assert folders(gcs) == ["2"]


def test_deletion_takes_the_objects_that_stand_for_folders(gcs):
    fill(gcs, [1])
    gcs.put_all(dict.fromkeys(["run/", "run/1/", "run/1/default/", "run/1/default/d/"], b""))
    fill(gcs, [2], keep=1)
    assert folders(gcs) == ["", "2"]


def test_a_step_that_orbax_only_began_makes_way(gcs):
    gcs.put_all(dict.fromkeys(["run/", "run/1/", "run/1/default/", "run/1/empty"], b""))
    gcs.put("run/1/_CHECKPOINT_METADATA", b'{"commit_timestamp_nsecs": null}')
    fill(gcs, [1])
    assert_same(sk.load(gcs / "run"), small(1))
    aside = [name.rpartition("/")[2] for name in gcs.names("run/unfinished.1.")]
    assert aside == ["_CHECKPOINT_METADATA", "empty"]


def test_names_that_obstore_refuses_do_not_block_a_run(gcs):
    odd = ["run/./notes", "run//logs/events", "run/1/a//b", "run/a\tb"]
    fill(gcs, [1])
    gcs.put_all(dict.fromkeys(odd, b"mine"))
    fill(gcs, [2], keep=1)
    with manager(gcs) as run:
        assert run.steps() == [2]
        assert_same(run.resume(small()), (small(2), 2))
    assert [name for name in gcs.names() if not name.startswith("run/2/")] == odd


def test_a_name_that_starts_with_another_is_left_alone(bucket):
    fill(bucket, [1, 10, 11], keep=2)
    assert folders(bucket) == ["10", "11"]
    sk.save(bucket / "ru/", small(1))
    sk.save(bucket / "ru/", small(2), overwrite=True)
    assert_same(sk.load(bucket / "run/10/"), small(10))


def test_a_run_can_be_the_whole_bucket(gcs):
    with sk.Manager(gcs.url, keep=1, on_preemption="off") as run:
        for step in (1, 2):
            run.save(step, small(step))
    assert gcs.names() == gcs.names("2/")
    assert_same(sk.load(gcs / ""), small(2))


def test_a_step_that_was_never_committed_is_skipped_and_its_upload_aborted(gcs):
    fill(gcs, [1])
    # Written long ago, on another host.
    name = f"run/2/default/d/{'0' * 32}-0-0"
    gcs.put(f"{name}.shardkeep-upload", b"")
    gcs.server.uploads["old"] = (gcs.name, name, {1: b"part"})
    with pytest.raises(sk.NotFoundError, match="stopped before its commit"):
        sk.load(gcs / "run/2")
    for age, left in ((0, ["1", "2"]), (86400, ["1"])):
        gcs.server.buckets[gcs.name][f"{name}.shardkeep-upload"].time -= age
        with manager(gcs) as run:
            assert run.resume(small())[1] == 1
        assert folders(gcs) == left
    assert gcs.uploads() == []


def test_a_damaged_step_is_set_aside(gcs):
    fill(gcs, [1, 2])
    gcs.put(next(name for name in gcs.names("run/2/") if name.endswith("-0-0")), b"cut")
    with manager(gcs) as run:
        assert_same(run.resume(small()), (small(1), 1))
    assert re.fullmatch(r"1 damaged\.2\.\w+", " ".join(folders(gcs)))


@pytest.mark.parametrize("request_line", ["list-type", "_SHARDKEEP", "-0-0$"])
@pytest.mark.parametrize("status", [403, 503])
def test_a_run_that_cannot_be_read_is_neither_empty_nor_damaged(gcs, request_line, status):
    fill(gcs, [1, 2])
    before = gcs.names()
    gcs.proxy.inject(request_line, proxy.refusal(status, "No"), times=1000)
    with pytest.raises(sk.StorageError), manager(gcs) as run:
        run.resume(small())
    assert gcs.names() == before


def test_a_missing_bucket_is_not_an_empty_run(bucket):
    with pytest.raises(sk.StorageError) as caught, sk.Manager(f"{bucket.url}-not/run") as run:
        run.resume(small())
    assert caught.value.errno == errno.ENXIO


def test_orbax_steps_without_a_marker_are_checked_and_never_deleted_on_a_guess(gcs, tmp_path):
    import orbax.checkpoint as ocp

    with ocp.CheckpointManager(tmp_path) as orbax:
        for step in (1, 2, 3):
            orbax.save(step, args=ocp.args.StandardSave({"w": np.full(999, step)}))
    for marker in list(tmp_path.rglob("commit_success.txt")):
        marker.unlink()
    corpus.edit_json(tmp_path / "3/_CHECKPOINT_METADATA", commit_timestamp_nsecs=None)
    (tmp_path / "2/default/manifest.ocdbt").write_bytes(b"")
    for data in list(tmp_path.glob("2/default/**/d/*")):
        data.unlink()
    gcs.upload(tmp_path, "run")
    contents = sorted(map(gcs.get, gcs.names()))
    with manager(gcs) as run:
        state, step = run.resume({"w": np.zeros(999, int)})
    assert (step, state["w"][0]) == (1, 1)
    assert sorted(map(gcs.get, gcs.names())) == contents
    assert [problem.kind for problem in sk.verify(gcs / "run/3").problems] == ["unfinished_save"]
    assert "never committed" in sk.repair(gcs / "run/3", in_place=True).obstacle


def save_from_two(rank, url):
    sharding = jax.NamedSharding(jax.make_mesh((2,), ("x",)), jax.sharding.PartitionSpec("x"))
    whole = np.arange(6 << 20, dtype=np.int32)
    array = jax.make_array_from_callback(whole.shape, sharding, whole.__getitem__)
    sk.save(f"{url}/a", {"w": array, "position": sk.PerProcess(rank)})
    with sk.Manager(f"{url}/run", keep=1) as run:
        for step in (1, 2):
            run.save(step, {"w": array})
        run.wait()
        state, step = run.resume({"w": array})
    (part,) = state["w"].addressable_shards
    return [step, np.array_equal(part.data, whole[part.index])]


def test_two_processes_write_their_own_shares(s3):
    assert cluster.run(save_from_two, 2, s3.url) == [[2, True]] * 2
    loaded = sk.load(s3 / "a", {"w": np.zeros(6 << 20, np.int32)}, extra="ignore")
    assert np.array_equal(loaded["w"], np.arange(6 << 20))
    assert {name[-4:] for name in s3.names("a/d/")} == {"-0-0", "-1-0", "ndex"}
    assert folders(s3) == ["2"]
    assert json.loads(s3.get("run/2/_CHECKPOINT_METADATA"))["commit_timestamp_nsecs"]
