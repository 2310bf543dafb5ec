"""Incremental steps in a bucket, where the server copies what has not changed."""

import jax
import numpy as np
import pytest

import shardkeep as sk
from support.helpers import assert_same, random_array

from .proxy import lost_reply, passed_on, refusal

FROZEN = {f"kernel{i}": random_array(i, (2**17,)) for i in range(3)}
DATA = r"-0-\d+$"


def state(step):
    return FROZEN | {"kernel1_adapter": random_array([1, step], (256,))}


def watch(bucket, on_copy=passed_on):
    """Lets `on_copy` answer the copies of data files, and returns the sizes of the uploads."""
    sizes = []

    def answer(proxy, request):
        sizes.append(len(request.body))
        is_copy = any(name.lower().endswith("-copy-source") for name in request.headers)
        (on_copy if is_copy else passed_on)(proxy, request)

    bucket.proxy.heal()
    bucket.proxy.inject(f"^PUT .*{DATA}", answer, times=np.inf)
    return sizes


def assert_holds(bucket, step):
    assert_same(sk.load(bucket / f"run/{step}"), state(step))
    assert sk.verify(bucket / f"run/{step}").state == "healthy"


def test_unchanged_data_is_neither_sent_nor_fetched(bucket, logged):
    with sk.Manager(bucket / "run", keep=1, incremental=True) as run:
        run.save(0, state(0))
        run.wait()
        sent = watch(bucket)
        run.save(1, state(1))
    assert not bucket.proxy.lines(f"^GET .*{DATA}")
    with sk.Manager(bucket / "run", keep=1, incremental=True) as run:
        assert run.resume(state(0))[1] == 1
        bucket.proxy.log.clear()
        run.save(2, state(2))
    assert not bucket.proxy.lines(f"^GET .*{DATA}")
    assert 2048 < sum(sent) < 4096
    assert bucket.names() == bucket.names("run/2/")
    assert_holds(bucket, 2)
    assert not logged()


def test_a_replaced_object_is_not_copied(bucket, logged):
    with sk.Manager(bucket / "run", incremental=True) as run:
        run.save(0, state(0))
        run.wait()
        key = next(name for name in bucket.names() if name.endswith("-0-0"))
        bucket.put(key, bucket.get(key)[::-1])
        run.save(1, state(1))
    assert "is damaged" in logged()[0]
    assert_holds(bucket, 1)


def test_a_server_that_makes_no_copies(gcs, logged):
    gcs.proxy.inject("^PUT .*-link$", refusal(501, "NotImplemented"))
    with sk.Manager(gcs / "run", incremental=True) as run:
        for step in range(3):
            run.save(step, state(step))
    assert ["no copies on the server" in line for line in logged()] == [True]
    assert run.stats[2].bytes == run.stats[0].bytes
    assert_holds(gcs, 2)


@pytest.mark.parametrize(
    "fault", [refusal(403, "AccessDenied"), refusal(503, "SlowDown"), lost_reply]
)
def test_a_copy_that_fails(gcs, fault):
    faults = [fault]

    def fail_once(proxy, request):
        answer = faults.pop() if faults else passed_on
        answer(proxy, request)

    watch(gcs, fail_once)
    with sk.Manager(gcs / "run", keep=1, incremental=True) as run:
        run.save(0, state(0))
        run.save(1, state(1))
    assert not faults
    assert_holds(gcs, 1)


def test_a_step_that_is_removed_while_it_is_being_copied(gcs):
    watch(gcs, refusal(404, "NoSuchKey"))
    with sk.Manager(gcs / "run", incremental=True) as run:
        run.save(0, state(0))
        run.save(1, state(1))
        with pytest.raises(sk.StorageError, match="was removed during the save"):
            run.wait()
        assert not gcs.names("run/1/")
        for key in gcs.names():
            gcs.delete(key)
        run.save(2, state(2))
    assert_holds(gcs, 2)


@pytest.mark.parametrize("memory_limit", [2**23, None])
def test_files_of_several_parts_that_are_captured_window_by_window(gcs, monkeypatch, memory_limit):
    monkeypatch.setenv("SHARDKEEP_TRANSFER", "jax")
    frozen = jax.device_put(random_array(0, (2**22 + 2**19,), "int32"))
    trees = [{"a": frozen[:1000] + step, "frozen": frozen, "step": step} for step in range(2)]
    with sk.Manager(gcs / "run", keep=1, incremental=True, memory_limit=memory_limit) as run:
        for step, tree in enumerate(trees):
            run.save(step, tree)
    assert run.stats[1].bytes < 2**13
    assert_same(sk.load(gcs / "run", trees[1]), trees[1])
