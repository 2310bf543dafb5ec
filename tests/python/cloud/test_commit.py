"""Whatever happens to a save, a reader finds the old checkpoint or the new one."""

import signal
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

import shardkeep as sk
from support.helpers import assert_same, finish_script, start_script

from . import proxy
from .trees import QUICK, large, small

RECORD = r"^PUT \S+/_SHARDKEEP$"


def writers_in(bucket):
    return {key.rpartition("/")[2][:32] for key in bucket.names() if "/d/" in key}


def test_marker_is_written_last_and_removed_first(bucket):
    sk.save(bucket / "a", small(1))
    assert bucket.proxy.lines("^PUT")[-1].endswith("/a/commit_success.txt")
    with pytest.raises(sk.ExistsError, match="overwrite=True"):
        sk.save(bucket / "a", small(2))
    sk.save(bucket / "a", small(2), overwrite=True)
    assert bucket.proxy.lines("^DELETE(?!.*probe)")[0].endswith("/a/commit_success.txt")
    assert bucket.proxy.lines("^PUT")[-1].endswith("/a/commit_success.txt")
    assert_same(sk.load(bucket / "a"), small(2))
    assert len(writers_in(bucket)) == 1


@pytest.mark.parametrize("overwrite", [False, True])
@pytest.mark.parametrize("kind", ["minio", "gcs"])
def test_one_of_racing_writers_wins_whole(request, kind, overwrite, logged):
    bucket = request.getfixturevalue(kind)
    bucket.proxy.inject(RECORD, proxy.together(3), times=3)
    with ThreadPoolExecutor(3) as pool:
        saves = [pool.submit(sk.save, bucket / "a", small(i), overwrite) for i in range(3)]
    winners = [
        i for i, save in enumerate(saves) if not isinstance(save.exception(), sk.ExistsError)
    ]
    assert [saves[i].result() for i in winners] == [None] * (3 if overwrite else 1)
    tree = sk.load(bucket / "a")
    assert tree["seed"] in winners
    assert_same(tree, small(tree["seed"]))
    assert bucket.get("a/_SHARDKEEP") == bucket.get("a/_SHARDKEEP.copy")
    assert overwrite or len(writers_in(bucket)) == 1
    assert logged() == []


@pytest.mark.parametrize("overwrite", [False, True])
def test_a_commit_that_is_sent_again_is_no_conflict(bucket, overwrite):
    if overwrite:
        sk.save(bucket / "a", small(1))
    rule = bucket.proxy.inject(RECORD, proxy.lost_reply)
    sk.save(bucket / "a", small(2), overwrite, storage_options=QUICK)
    assert rule.hits == 1
    assert_same(sk.load(bucket / "a"), small(2))


def test_a_commit_that_is_sent_again_does_not_undo_a_later_one(bucket):
    def overtaken(server, request):
        server.forward(request)
        sk.save(bucket / "a", small(3), overwrite=True)
        proxy.reset(server, request)

    sk.save(bucket / "a", small(1))
    bucket.proxy.inject(RECORD, overtaken)
    sk.save(bucket / "a", small(2), overwrite=True, storage_options=QUICK)
    assert_same(sk.load(bucket / "a"), small(3))


@pytest.mark.parametrize("then", [proxy.reset, proxy.refusal(403, "AccessDenied")])
def test_a_commit_that_arrives_after_the_save_gave_up_finds_its_data(gcs, then):
    late = []

    def delayed(server, request):
        late.append(request)
        proxy.reset(server, request)

    sk.save(gcs / "a", small(1))
    gcs.proxy.inject(RECORD, delayed)
    gcs.proxy.inject(RECORD, then, times=3)
    with pytest.raises(sk.StorageError):
        sk.save(gcs / "a", small(2), overwrite=True, storage_options=QUICK)
    assert_same(sk.load(gcs / "a"), small(1))
    gcs.proxy.heal()
    gcs.proxy.forward(late[0])
    assert_same(sk.load(gcs / "a"), small(2))


@pytest.mark.parametrize("overwrite", [False, True])
def test_a_save_cut_off_at_any_request_leaves_old_or_new(gcs, overwrite):
    for cut in range(100):
        path = gcs / str(cut)
        if overwrite:
            sk.save(path, small(1))
        outage = gcs.proxy.inject("", proxy.reset, times=1000, skip=cut)
        try:
            sk.save(path, small(2), overwrite, storage_options={"retries": 0})
            allowed = {2}
        except sk.StorageError:
            allowed = {1, 2} if overwrite else {None, 2}
        gcs.proxy.heal()
        try:
            tree = sk.load(path)
            assert_same(tree, small(tree["seed"]))
        except sk.NotFoundError:
            tree = {"seed": None}
        assert tree["seed"] in allowed
        sk.save(path, small(3), overwrite=tree["seed"] is not None)
        assert_same(sk.load(path), small(3))
        if not outage.hits:
            return
    pytest.fail("the save never got through")


def test_overwriting_keeps_to_one_write_a_second_for_each_name(gcs):
    gcs.server.write_interval = 1
    sk.save(gcs / "a", small(1))
    sk.save(gcs / "a", small(2), overwrite=True)
    assert_same(sk.load(gcs / "a"), small(2))


def test_other_objects_are_never_replaced(bucket):
    bucket.put_all({"a/notes.txt": b"mine", "b": b"mine"})
    for path in "ab":
        with pytest.raises(sk.ExistsError):
            sk.save(bucket / path, small(), overwrite=True)
    assert bucket.names() == ["a/notes.txt", "b"]


@pytest.mark.parametrize("ending", [signal.SIGKILL, signal.SIGINT], ids=["killed", "interrupted"])
def test_an_upload_that_is_stopped_halfway_leaves_no_parts(bucket, ending):
    script = """
        import signal, sys, numpy as np, shardkeep as sk
        signal.signal(signal.SIGINT, signal.default_int_handler)
        sk.save(sys.argv[1], {"w": np.ones(40 << 20, np.uint8)}, overwrite=True)
    """

    def stop(server, request):
        writer.send_signal(ending)
        if ending == signal.SIGINT:
            time.sleep(0.2)
            proxy.passed_on(server, request)

    sk.save(bucket / "a", small(1))
    bucket.proxy.inject("partNumber=2", stop)
    writer = start_script(script, bucket / "a")
    finish_script(writer, status=-ending)
    assert_same(sk.load(bucket / "a"), small(1))
    if ending == signal.SIGKILL:
        bucket.proxy.wait_until_idle()
        assert len(bucket.uploads()) == 1
        sk.save(bucket / "a", small(2), overwrite=True)
    assert bucket.uploads() == []
    assert len(writers_in(bucket)) == 1


def test_a_save_that_is_dropped_during_its_upload_cleans_up(bucket):
    """As when Ctrl-C arrives between the call that begins a save and the one that finishes it."""
    script = """
        import sys, numpy as np, shardkeep as sk
        from shardkeep import _core
        _core.Save.finish = lambda save: None
        sk.save(sys.argv[1], {"w": np.ones(40 << 20, np.uint8)})
    """

    def delay(server, request):
        time.sleep(0.5)
        proxy.passed_on(server, request)

    bucket.proxy.inject("partNumber=2", delay)
    finish_script(start_script(script, bucket / "a"), timeout=60)
    assert bucket.uploads() == []
    assert bucket.names() == []


@pytest.mark.parametrize("refused", ["partNumber=1", "partNumber=3", "^POST.*uploadId"])
def test_a_failed_upload_is_aborted(bucket, refused):
    bucket.proxy.inject(refused, proxy.refusal(500, "InternalError"), times=1000)
    with pytest.raises(sk.StorageError, match="InternalError"):
        sk.save(bucket / "a", large(), storage_options=QUICK)
    assert bucket.uploads() == []
    assert bucket.names() == []
