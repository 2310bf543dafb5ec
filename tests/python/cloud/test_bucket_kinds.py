"""Buckets that are somewhere else, or behave otherwise, than the usual kind."""

import errno
import os
import re
from urllib.parse import parse_qs, urlsplit

import pytest

import shardkeep as sk
from shardkeep._storage.cloud import xml_api
from shardkeep._storage.cloud.options import Options
from shardkeep._storage.cloud.s3 import S3
from support.helpers import assert_same

from . import proxy, servers
from .trees import QUICK, fill, large, manager, small

DIRECTORY_BUCKET = "runs--usw2-az1--x-s3"
KEYS = {"key": servers.ACCESS_KEY, "secret": servers.SECRET_KEY}
WRONG_ENDPOINT = (
    "The ap-east-1 location constraint is incompatible for the region specific endpoint"
)


@pytest.mark.parametrize(
    "elsewhere",
    [
        proxy.refusal(400, "IllegalLocationConstraintException", WRONG_ENDPOINT),
        proxy.refusal(400, "AuthorizationHeaderMalformed", "</Message><Region>ap-east-1</Region>"),
        proxy.refusal(400, "BadRequest", headers={"x-amz-bucket-region": "ap-east-1"}),
    ],
    ids=["message", "element", "header"],
)
def test_a_bucket_in_an_opt_in_region_is_found(s3, elsewhere):
    def by_region(server, request):
        is_there = "/ap-east-1/" in request.headers["Authorization"]
        (proxy.passed_on if is_there else elsewhere)(server, request)

    s3.proxy.inject("", by_region, times=1000)
    sk.save(s3 / "a", large(mib=12), storage_options={"retries": 0})
    assert_same(sk.load(s3 / "a", storage_options={"retries": 0}), large(mib=12))


def test_any_other_bad_request_is_an_error(s3):
    s3.proxy.inject("", proxy.refusal(400, "InvalidArgument", "not like that"), times=1000)
    with pytest.raises(sk.StorageError, match="InvalidArgument: not like that"):
        sk.load(s3 / "a")


@pytest.mark.parametrize("how", ["the service's", "the bucket's", "profile"])
def test_a_virtual_hosted_endpoint(minio, how, tmp_path):
    host = f"{minio.name}.{servers.VIRTUAL_HOST}"
    endpoint = host if how == "the bucket's" else servers.VIRTUAL_HOST
    options = {"endpoint": f"http://{endpoint}", "proxy_url": minio.proxy.url}
    if how == "profile":
        (tmp_path / "config").write_text("[default]\ns3 =\n  addressing_style = virtual\n")
        os.environ["AWS_CONFIG_FILE"] = str(tmp_path / "config")
    else:
        options["virtual_hosted_style_request"] = True
    sk.save(minio / "a", large(mib=12), storage_options=options)
    assert_same(sk.load(minio / "a", storage_options=options), large(mib=12))
    assert minio.proxy.lines(rf"^\w+ http://{host}/?(a\b|\?)") == minio.proxy.lines()
    assert "a/_SHARDKEEP" in minio.names()


@pytest.mark.parametrize(
    ("bucket", "options", "url"),
    [
        (DIRECTORY_BUCKET, {}, f"{DIRECTORY_BUCKET}.s3express-usw2-az1.us-west-2.amazonaws.com"),
        (
            "b--apne1-az4--x-s3",
            {},
            "b--apne1-az4--x-s3.s3express-apne1-az4.ap-northeast-1.amazonaws.com",
        ),
        ("b", {}, "s3.eu-west-3.amazonaws.com/b"),
        ("b", {"virtual_hosted_style_request": True}, "b.s3.eu-west-3.amazonaws.com"),
    ],
)
def test_the_address_of_a_bucket_follows_from_its_name(bucket, options, url):
    """Nothing is sent."""
    os.environ["AWS_REGION"] = "eu-west-3"
    service = S3(bucket, Options(KEYS | options))
    config = service.new_store(service.access()).config
    assert config["endpoint"] == service.bucket_url(service.access()) == f"https://{url}"
    assert config["region"] in url
    assert config["s3_express"] == str("s3express" in url).lower()


@pytest.mark.parametrize(
    ("bucket", "endpoint"),
    [
        ("b", "http://127.0.0.1:9"),
        ("b", "http://store.invalid/path"),
        ("store", "http://store.invalid"),
        ("a.b", None),
    ],
)
def test_a_profile_that_asks_for_virtual_hosts_never_loses_the_bucket(bucket, endpoint, tmp_path):
    """Nothing is sent."""
    (tmp_path / "config").write_text("[default]\ns3 =\n  addressing_style = virtual\n")
    os.environ["AWS_CONFIG_FILE"] = str(tmp_path / "config")
    service = S3(bucket, Options(KEYS | ({"endpoint": endpoint} if endpoint else {})))
    assert service.bucket_url(service.access()).endswith(f"/{bucket}")


def test_uploads_to_s3_express_have_a_session_and_are_listed_by_folder():
    """obstore would ask Amazon for its own session, so its requests are not among these."""
    seen = []

    class Zone(servers.Server):
        def answer(self, request):
            query = parse_qs(urlsplit(request.path).query, keep_blank_values=True)
            signer = re.search(
                r"Credential=([^/]+)/.*/s3express/", request.headers["Authorization"]
            )
            seen.append((signer[1], request.headers["x-amz-s3session-token"]))
            if "session" in query:
                names = ("AccessKeyId", "SecretAccessKey", "SessionToken")
                text = "".join(f"<{name}>{name} 1</{name}>" for name in names)
            elif query["prefix"] != ["a/d/"]:
                return request.refuse(400, "InvalidRequest")
            elif "key-marker" in query:
                text = "<Upload><Key>a/d/mine</Key><UploadId>2</UploadId></Upload>"
            else:
                text = "<Upload><Key>a/d/other</Key><UploadId>1</UploadId></Upload>"
                text += "<IsTruncated>true</IsTruncated><NextKeyMarker>m</NextKeyMarker>"
            return request.reply(200, text.encode())

    with Zone() as zone:
        service = S3(DIRECTORY_BUCKET, Options(KEYS | {"endpoint": zone.url, "s3_express": True}))
        assert xml_api.list_uploads(service, service.access(), "a/d/mine") == ["2"]
    assert seen == [(servers.ACCESS_KEY, None), *[("AccessKeyId 1", "SessionToken 1")] * 2]


def test_a_run_in_a_directory_bucket_lists_only_folders(s3):
    # botocore would take this server for Amazon's, and ask it for a session.
    s3.url = f"s3://{DIRECTORY_BUCKET}"
    service = S3(DIRECTORY_BUCKET, Options({}))
    for key in ("", f"run/1/d/{'0' * 32}-0-0.shardkeep-upload"):
        service.send(service.access(), "PUT", key, body=b"")
    with manager(s3) as run:
        run.save(1, large(mib=12))
        run.save(2, small())
        run.delete(1)
        assert run.steps() == [2]
    assert s3.proxy.lines("^GET.*uploads")
    assert not s3.proxy.lines(r"prefix=[^&]*[^/&](&|$)")


def test_a_hierarchical_bucket_keeps_no_folder_of_a_deleted_step(gcs, logged):
    gcs.server.folders = set()
    fill(gcs, range(3), keep=1)
    assert {name.split("/")[1] for name in gcs.server.folders} == {"", "2"}
    assert logged() == []


@pytest.mark.parametrize("tells_layout", [True, False])
def test_the_empty_folders_of_a_hierarchical_bucket_are_nothing(gcs, tells_layout):
    gcs.server.folders = set()
    if not tells_layout:
        gcs.proxy.inject("storageLayout", proxy.refusal(403, "forbidden"), times=1000)
    sk.save(gcs / "a", small(1))
    fill(gcs, [1, 2])
    # As a lifecycle rule does.
    for key in gcs.names("a/") + gcs.names("run/2/"):
        gcs.delete(key)
    with pytest.raises(sk.NotFoundError):
        sk.load(gcs / "a")
    sk.save(gcs / "a", small(2))
    assert_same(sk.load(gcs / "a"), small(2))
    with manager(gcs) as run:
        assert run.steps() == [1]
        run.save(2, small(3))
    assert_same(sk.load(gcs / "run"), small(3))
    assert sk.verify(gcs / "run").state == "healthy"


def test_folders_that_may_not_be_removed_are_only_a_warning(gcs, logged):
    gcs.server.folders = set()
    gcs.proxy.inject("^DELETE.*/folders/", proxy.refusal(403, "forbidden"), times=1000)
    fill(gcs, [1, 2], keep=1)
    with manager(gcs) as run:
        assert run.steps() == [2]
    assert {"empty folders" in line for line in logged()} == {True}


@pytest.mark.parametrize(
    ("refused", "message", "location_type"),
    [
        ("^PUT", "This bucket requires appendable objects.", "not told"),
        ("^(?!.*storageLayout)", "", "zone"),
    ],
)
def test_a_zonal_bucket_is_named_as_the_reason(gcs, refused, message, location_type):
    gcs.server.location_type = location_type
    gcs.proxy.inject(refused, proxy.refusal(400, "InvalidArgument", message), times=1000)
    with pytest.raises(sk.StorageError, match=r"is a zonal bucket.*regional bucket") as caught:
        sk.save(gcs / "a", small(), storage_options=QUICK)
    assert caught.value.errno == errno.ENOTSUP
    assert gcs.names() == []
