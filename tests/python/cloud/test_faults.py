"""Failures that pass are retried. The others are never taken for something else."""

import errno
import os
import socket

import pytest

import shardkeep as sk
from support.helpers import assert_same

from . import proxy, servers
from .trees import QUICK, large, small

FAULTS = {
    "throttled": proxy.refusal(503, "SlowDown"),
    "too many": proxy.refusal(429, "TooManyRequests"),
    "internal": proxy.refusal(500, "InternalError"),
    "reset": proxy.reset,
    "lost reply": proxy.lost_reply,
    "short body": proxy.short_body,
}
DENIED = proxy.refusal(403, "AccessDenied", "Access Denied")


def once_each(fault):
    """Strikes every request, and lets it through when it comes again."""
    struck = set()

    def strike(server, request):
        name = (request.exchange.line, request.headers["Range"])
        struck.symmetric_difference_update({name})
        (fault if name in struck else proxy.passed_on)(server, request)

    return strike


@pytest.mark.parametrize("fault", FAULTS)
def test_every_request_may_fail_once(bucket, fault, logged):
    bucket.proxy.inject("", once_each(FAULTS[fault]), times=1000)
    for seed in range(2):
        sk.save(bucket / "a", large(seed, mib=12), overwrite=seed > 0, storage_options=QUICK)
    assert_same(sk.load(bucket / "a", storage_options=QUICK), large(1, mib=12))
    assert logged() == []


def test_stalls_are_retried(gcs):
    rules = [
        gcs.proxy.inject("partNumber=2", proxy.stall),
        gcs.proxy.inject(r"^GET.*-0-0$", proxy.stalled_body),
        gcs.proxy.inject(r"^GET.*-0-0$", proxy.stall),
    ]
    options = {"retry_pause": 0.002, "timeout": 1}
    sk.save(gcs / "a", large(mib=12), storage_options=options)
    assert_same(sk.load(gcs / "a", storage_options=options), large(mib=12))
    assert [rule.hits for rule in rules] == [1, 1, 1]


@pytest.mark.parametrize("request_line", ["^HEAD", "list-type", "_SHARDKEEP", r"-0-0$"])
@pytest.mark.parametrize("fault", ["throttled", "reset"])
def test_retries_are_bounded_and_an_outage_is_not_damage(gcs, request_line, fault):
    sk.save(gcs / "a", small())
    rule = gcs.proxy.inject(request_line, FAULTS[fault], times=1000)
    with pytest.raises(sk.StorageError, match="Gave up after 4 attempts") as caught:
        sk.load(gcs / "a", storage_options=QUICK)
    assert gcs.url in str(caught.value)
    assert rule.hits == 4


def test_a_request_that_keeps_failing_is_logged(gcs, logged):
    gcs.proxy.inject("^HEAD", FAULTS["throttled"], times=6)
    sk.save(gcs / "a", small(), storage_options={"retry_pause": 0.001})
    assert ["HTTP 503; trying again" in line for line in logged()] == [True]


def test_a_missing_checkpoint_and_a_missing_bucket_differ(bucket):
    with pytest.raises(sk.NotFoundError, match="no checkpoint at"):
        sk.load(bucket / "a")
    for path in (f"{bucket.url}-not/a", f"{bucket.url}-not"):
        for action in (sk.load, sk.inspect, lambda path: sk.save(path, small())):
            with pytest.raises(sk.StorageError, match=r"bucket \S+-not does not exist") as caught:
                action(path)
            assert caught.value.errno == errno.ENXIO


@pytest.mark.parametrize(
    ("kind", "options"),
    [
        ("minio", {"access_key_id": servers.ACCESS_KEY, "secret_access_key": "wrong"}),
        ("gcs", {"bearer_token": "wrong"}),
    ],
)
def test_wrong_credentials_are_denied_access(request, kind, options):
    bucket = request.getfixturevalue(kind)
    with pytest.raises(sk.StorageError, match=r"access is denied \(HTTP 40.: \w+") as caught:
        sk.load(bucket / "a", storage_options=options)
    assert caught.value.errno == errno.EACCES
    assert len(bucket.proxy.log) == 2


@pytest.mark.parametrize("request_line", ["list-type", "_SHARDKEEP", r"-0-0$"])
def test_denial_of_one_kind_of_request_is_neither_absence_nor_damage(s3, request_line):
    sk.save(s3 / "run/1", small())
    s3.proxy.inject(request_line, DENIED, times=1000)
    with pytest.raises(sk.StorageError, match="access is denied"):
        sk.load(s3 / "run")


def test_credentials_for_one_prefix_are_enough(s3):
    s3.proxy.inject(r"^(?!.*(/team/mine/|prefix=team/mine/))", DENIED, times=1000)
    sk.save(s3 / "team/mine", small())
    assert_same(sk.load(s3 / "team/mine"), small())
    # As early releases of Orbax wrote it, with nothing to show that it is not an item of "team".
    for name in ("_SHARDKEEP", "_SHARDKEEP.copy", "_CHECKPOINT_METADATA"):
        s3.delete(f"team/mine/{name}")
    assert_same(sk.load(s3 / "team/mine")["w"], small()["w"])


def test_credentials_that_cannot_delete_are_enough_for_a_new_save(gcs, logged):
    gcs.proxy.inject("^DELETE", DENIED, times=1000)
    sk.save(gcs / "a", large(mib=12))
    assert_same(sk.load(gcs / "a"), large(mib=12))
    # The note of its upload, and its claim.
    assert ["cannot remove" in line for line in logged()] == [True, True]


def test_real_damage_is_damage(bucket):
    sk.save(bucket / "a", small())
    (key,) = (key for key in bucket.names() if key.endswith("-0-0"))
    data = bucket.get(key)
    for damaged in (data[:-9], data[:99] + bytes([data[99] ^ 1]) + data[100:]):
        bucket.put(key, damaged)
        with pytest.raises(sk.CorruptError, match="cannot load w"):
            sk.load(bucket / "a")


def test_a_wrong_endpoint_is_given_up_sooner_than_one_that_has_worked(gcs):
    def attempts(**options):
        with pytest.raises(sk.StorageError, match=r"refused.*check the endpoint") as caught:
            sk.load(gcs / "a", storage_options={"retry_pause": 1e-4} | options)
        return int(str(caught.value).partition("Gave up after ")[2].split()[0])

    with proxy.Proxy(gcs.server.address) as other:
        os.environ["STORAGE_EMULATOR_HOST"] = other.address
        sk.save(gcs / "a", small())
    assert attempts() == 11
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        os.environ["STORAGE_EMULATOR_HOST"] = f"127.0.0.1:{deaf.getsockname()[1]}"
        assert (attempts(), attempts(retries=8)) == (6, 9)


def test_the_clean_up_does_not_wait_out_an_outage_again(gcs):
    def outage(server, request):
        server.inject("", FAULTS["internal"], times=1000)
        FAULTS["internal"](server, request)

    gcs.proxy.inject("^PUT", outage)
    with pytest.raises(sk.StorageError, match="Gave up after 4 attempts"):
        sk.save(gcs / "a", small(), storage_options=QUICK)
    assert [line[:3] for line in gcs.proxy.lines()[-6:]] == ["PUT"] * 4 + ["GET"] * 2


@pytest.mark.parametrize("fault", ["internal", "too many", "reset"])
def test_retries_of_the_start_of_an_upload_do_not_multiply(gcs, fault):
    rule = gcs.proxy.inject("^POST.*uploads", FAULTS[fault], times=1000)
    with pytest.raises(sk.StorageError):
        sk.save(gcs / "a", large(mib=12), storage_options=QUICK)
    assert rule.hits == 4
