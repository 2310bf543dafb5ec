"""How many requests are in flight, how large they are, and what becomes of a part that is lost."""

import os

import numpy as np
import pytest

import shardkeep as sk
from support.helpers import assert_same, run_script

from . import proxy
from .trees import MIB, QUICK, large

PARTS = "^PUT.*partNumber"
RANGES = r"^GET.*/d/\w+-0-0$"


def test_as_many_requests_as_asked_for_are_in_flight(gcs):
    options = {"concurrency": 24, "part_size": 5 * MIB, "retries": 0}
    tree = {"w": np.ones(200 * MIB, np.uint8)}
    rules = [gcs.proxy.inject(each, proxy.together(24), times=24) for each in (PARTS, RANGES)]
    sk.save(gcs / "a", tree, storage_options=options)
    assert_same(sk.load(gcs / "a", storage_options=options), tree)
    assert [rule.hits for rule in rules] == [24, 24]
    assert len(gcs.proxy.lines(PARTS)) == 41


def test_the_environment_gives_what_the_options_do_not(gcs):
    def overlapping(server, request):
        at_once.append(request)
        most.append(len(at_once))
        answer = server.forward(request)
        at_once.remove(request)
        request.reply(*answer)

    at_once, most = [], []
    os.environ.update(SHARDKEEP_BUCKET_CONCURRENCY="1", SHARDKEEP_BUCKET_PART_SIZE=str(5 * MIB))
    gcs.proxy.inject(PARTS, overlapping, times=1000)
    sk.save(gcs / "a", large(mib=36), storage_options={"part_size": 16 * MIB})
    assert most == [1, 1, 1]
    assert_same(sk.load(gcs / "a"), large(mib=36))


@pytest.mark.parametrize(
    "options",
    [{"concurrency": 0}, {"concurrency": True}, {"concurrency": 2.5}, {"part_size": 5 * MIB - 1}],
)
def test_bad_numbers_are_refused(gcs, options):
    ((name, value),) = options.items()
    with pytest.raises(ValueError, match=f"storage_options: {name} must be a whole number"):
        sk.load(gcs / "a", storage_options=options)
    os.environ[variable := f"SHARDKEEP_BUCKET_{name.upper()}"] = str(value)
    with pytest.raises(ValueError, match=f"{variable} must be a whole number"):
        sk.load(gcs / "a")


def without_receipt(server, request):
    server.forward(request)
    request.reply(200)


@pytest.mark.parametrize(
    "loss",
    [
        proxy.refusal(400, "RequestTimeout"),
        proxy.refusal(400, "IncompleteBody"),
        proxy.refusal(400, "XAmzContentSHA256Mismatch"),
        without_receipt,
    ],
    ids=["stalled", "cut", "changed", "no receipt"],
)
def test_a_lost_part_is_sent_again_and_no_other(s3, loss):
    s3.proxy.inject("partNumber=2", loss, times=2)
    sk.save(s3 / "a", large(), storage_options=QUICK)
    assert [len(s3.proxy.lines(f"partNumber={number}")) for number in (1, 2, 3)] == [1, 3, 1]
    assert_same(sk.load(s3 / "a"), large())
    assert s3.uploads() == []


def test_a_completion_that_fails_after_its_status_is_no_success(s3):
    s3.proxy.inject("^POST.*uploadId", proxy.refusal(200, "InternalError"))
    sk.save(s3 / "a", large(mib=12), storage_options=QUICK)
    assert_same(sk.load(s3 / "a"), large(mib=12))


def test_an_upload_has_the_options_that_a_put_has(s3):
    headers = {}

    def note(server, request):
        headers[request.exchange.line] = request.headers
        # The server has no keys to encrypt with, and this is only about what it is asked for.
        request.reply(200, b"<UploadId>1</UploadId>", {"ETag": "1"})

    os.environ["AWS_SERVER_SIDE_ENCRYPTION"] = "aws:kms"
    options = {"sse_kms_key_id": "lab", "sse_bucket_key_enabled": True, "request_payer": True}
    s3.proxy.inject("^POST.*uploadId", proxy.refusal(403, "AccessDenied"))
    s3.proxy.inject("^(PUT|POST)", note, times=1000)
    with pytest.raises(sk.StorageError, match="access is denied"):
        sk.save(s3 / "a", large(mib=12), storage_options=options)
    put, begin = (headers[s3.proxy.lines(each)[0]] for each in ("^PUT", "^POST.*uploads"))
    names = [name for name in put if name.startswith("x-amz-server-side")]
    assert len(names) == 3
    assert [begin[name] for name in names] == [put[name] for name in names]
    assert {each["x-amz-request-payer"] for each in headers.values()} == {"requester"}


def test_memory_limit_holds_through_pyarrow_which_copies_what_it_sends(minio):
    script = """
        import re, sys, numpy as np, pyarrow.fs, shardkeep as sk
        from shardkeep._storage.locations import locate_on
        def mib(name):
            return int(re.search(name + r":\\s+(\\d+)", open("/proc/self/status").read())[1]) / 1024
        files = pyarrow.fs.S3FileSystem(endpoint_override=sys.argv[1], region="us-east-1")
        def folder(name):
            return locate_on(files, f"{sys.argv[2]}/{name}", None, writable=True)
        tree = {"w": np.ones(160 << 20, np.uint8)}
        sk.save(folder("warm"), 1)
        before = mib("VmRSS")
        sk.save_async(folder("c"), tree, memory_limit=96 << 20).wait()
        assert mib("VmHWM") - before <= 96, mib("VmHWM") - before
    """
    run_script(script, f"http://{minio.proxy.upstream}", minio.name)
