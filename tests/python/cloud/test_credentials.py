"""Where credentials come from, and that they go nowhere else."""

import errno
import json
import logging
import os
import re
import traceback

import pytest
from botocore.auth import S3SigV4Auth
from botocore.awsrequest import AWSRequest
from botocore.credentials import Credentials

import shardkeep as sk
from support.helpers import assert_same, run_script

from . import proxy
from .servers import ACCESS_KEY, GCS_TOKEN, SECRET_KEY
from .trees import QUICK, large, small

KEYS = f"aws_access_key_id = {ACCESS_KEY}\naws_secret_access_key = {SECRET_KEY}\n"
# google-auth reads the address of the metadata service when it is imported.
SAVE = "import sys, shardkeep as sk; sk.save(sys.argv[1], {'step': 1})"


def forget(bucket, keep=()):
    for name in bucket.environment.keys() - set(keep):
        del os.environ[name]


def authorizations(bucket):
    seen = []

    def note(server, request):
        seen.append(request.headers["Authorization"])
        proxy.passed_on(server, request)

    bucket.proxy.inject("", note, times=1000)
    return seen


@pytest.mark.parametrize("by_option", [False, True])
def test_aws_profile_gives_keys_region_and_endpoint(s3, tmp_path, by_option):
    forget(s3)
    config = tmp_path / "config"
    config.write_text(f"[profile lab]\n{KEYS}region = eu-west-3\nendpoint_url = {s3.proxy.url}\n")
    os.environ["AWS_CONFIG_FILE"] = str(config)
    options = {}
    (options if by_option else os.environ)["profile" if by_option else "AWS_PROFILE"] = "lab"
    seen = authorizations(s3)
    sk.save(s3 / "a", small(), storage_options=options)
    assert all(f"{ACCESS_KEY}/" in line and "/eu-west-3/" in line for line in seen)
    assert s3.names()


def test_aws_instance_identity(s3, metadata_service):
    forget(s3, keep=["AWS_ENDPOINT_URL"])
    os.environ["AWS_EC2_METADATA_DISABLED"] = "false"
    role = {"AccessKeyId": ACCESS_KEY, "SecretAccessKey": SECRET_KEY, "Token": ""}
    metadata_service.pages = {
        "/latest/api/token": "token",
        "/latest/meta-data/iam/security-credentials/": "role",
        "/latest/meta-data/iam/security-credentials/role": json.dumps(
            role | {"Expiration": "2100-01-01T00:00:00Z"}
        ),
    }
    sk.save(s3 / "a", small())
    assert metadata_service.asked == list(metadata_service.pages)


@pytest.mark.parametrize(
    "names",
    [("endpoint", "access_key_id", "secret_access_key"), ("endpoint_url", "key", "secret")],
)
def test_options_override_the_environment(s3, metadata_service, names):
    os.environ["AWS_ENDPOINT_URL"] = os.environ["AWS_ENDPOINT_URL_S3"] = metadata_service.url
    os.environ["AWS_SECRET_ACCESS_KEY"] = os.environ["AWS_SESSION_TOKEN"] = "wrong"
    options = dict(zip(names, (s3.proxy.url, ACCESS_KEY, SECRET_KEY), strict=True))
    sk.save_async(s3 / "a", small(), storage_options=options).wait()
    assert_same(sk.load(s3 / "a", storage_options=options), small())
    assert sk.inspect(s3 / "a", storage_options=options)["w"].shape == (64, 32)


def test_a_bucket_in_another_region_is_followed(s3):
    seen, region = [], {"X-Amz-Bucket-Region": "eu-north-1"}

    def redirect(server, request):
        seen.append(request.headers["Authorization"])
        if "/eu-north-1/" in seen[-1]:
            status, body, headers = server.forward(request)
            request.reply(status, body, headers | region)
        else:
            request.refuse(301, "PermanentRedirect", headers=region)

    s3.proxy.inject("", redirect, times=1000)
    sk.save(s3 / "a", small())
    assert "/eu-north-1/" in seen[-1]


def test_anonymous_access_sends_no_credentials(bucket):
    seen = authorizations(bucket)
    with pytest.raises(sk.Error):
        sk.load(bucket / "a", storage_options={"skip_signature": True})
    assert set(seen) == {None}


def test_google_default_credentials_from_a_federation_file(gcs, metadata_service, tmp_path):
    forget(gcs, keep=["STORAGE_EMULATOR_HOST"])
    (tmp_path / "subject").write_text("subject")
    account = {
        "type": "external_account",
        "audience": "test",
        "subject_token_type": "urn:ietf:params:oauth:token-type:jwt",
        "token_url": f"{metadata_service.url}/token",
        "credential_source": {"file": str(tmp_path / "subject")},
    }
    (tmp_path / "account.json").write_text(json.dumps(account))
    metadata_service.pages = {"/token": json.dumps({"access_token": GCS_TOKEN, "expires_in": 3600})}
    run_script(SAVE, gcs / "a", env={"GOOGLE_APPLICATION_CREDENTIALS": tmp_path / "account.json"})
    assert metadata_service.asked == ["/token"]


def test_google_instance_identity(gcs, metadata_service):
    forget(gcs, keep=["STORAGE_EMULATOR_HOST"])
    accounts = "/computeMetadata/v1/instance/service-accounts"
    token = json.dumps({"access_token": GCS_TOKEN, "expires_in": 3600})
    metadata_service.pages = {
        "/": "",
        "/computeMetadata/v1/project/project-id": "project",
        f"{accounts}/default/": json.dumps({"email": "lab", "scopes": []}),
        f"{accounts}/default/token": token,
        f"{accounts}/lab/token": token,
    }
    run_script(SAVE, gcs / "a", env={"NO_GCE_CHECK": "false"})
    assert "a/commit_success.txt" in gcs.names()


@pytest.mark.parametrize(
    "moment", ["partNumber=2", "^POST.*uploadId", "^HEAD", "^PUT.*_SHARDKEEP$"]
)
def test_aws_keys_that_expire_in_flight_are_looked_up_again(s3, tmp_path, moment):
    def write_keys(token):
        (tmp_path / "new").write_text(f"[default]\n{KEYS}aws_session_token = {token}\n")
        (tmp_path / "new").replace(tmp_path / "keys")

    def check(server, request):
        token = request.headers["x-amz-security-token"]
        if not expired and re.search(moment, request.exchange.line):
            write_keys("")
            expired.append(token)
        if token in expired:
            return request.refuse(400, "ExpiredToken")
        # The server knows no tokens, so the request is signed again without one.
        signed = AWSRequest(request.command, server.url + request.path, data=request.body)
        S3SigV4Auth(Credentials(ACCESS_KEY, SECRET_KEY), "s3", "us-east-1").add_auth(signed)
        request.headers = dict(signed.headers, Host=server.address)
        return proxy.passed_on(server, request)

    expired = []
    forget(s3, keep=["AWS_ENDPOINT_URL"])
    write_keys("first-token")
    os.environ["AWS_SHARED_CREDENTIALS_FILE"] = str(tmp_path / "keys")
    s3.proxy.inject("", check, times=1000)
    sk.save(s3 / "a", large(), storage_options={"retries": 0})
    assert expired == ["first-token"]
    s3.proxy.heal()
    assert_same(sk.load(s3 / "a"), large())


class RenewedToken:
    """As google-auth's credentials, which count as valid until a time that the service ignores."""

    valid = True

    def __init__(self, server, failures=0):
        self.server, self.token, self.failures, self.renewals = server, server.token, failures, 0

    def refresh(self, _):
        self.renewals += 1
        if self.renewals <= self.failures:
            raise ConnectionError("the token service is busy")
        self.token = self.server.token


def expire_token(gcs, moment):
    def expire(server, request):
        gcs.server.token += "-next"
        proxy.passed_on(server, request)

    gcs.proxy.inject(moment, expire)


@pytest.mark.parametrize("failures", [0, 2])
def test_a_google_token_that_expires_in_flight_is_renewed_once_for_all_requests(gcs, failures):
    credentials = RenewedToken(gcs.server, failures)
    options = QUICK | {"credentials": credentials}
    expire_token(gcs, "partNumber=2")
    expire_token(gcs, r"^GET.*-0-0$")
    sk.save(gcs / "a", large(mib=36), storage_options=options)
    assert_same(sk.load(gcs / "a", storage_options=options), large(mib=36))
    assert credentials.renewals == failures + 2


def test_a_wrong_token_that_cannot_be_renewed_is_denied_at_once(gcs):
    credentials = RenewedToken(gcs.server, failures=1000)
    credentials.token = "wrong"
    with pytest.raises(sk.StorageError, match=r"access is denied \(HTTP 401"):
        sk.load(gcs / "a", storage_options={"credentials": credentials})
    assert len(gcs.proxy.log) == 2


def test_credentials_that_nobody_renews_are_said_to_have_expired(gcs):
    expire_token(gcs, "partNumber=1")
    with pytest.raises(sk.StorageError, match=r"credentials have expired.*Renew them") as caught:
        sk.save(gcs / "a", large(mib=12), storage_options={"retry_pause": 0.001})
    assert caught.value.errno == errno.EACCES
    assert len(gcs.proxy.lines("partNumber=1")) == 6


def test_no_credentials_say_what_to_set(bucket):
    forget(bucket, keep=["AWS_ENDPOINT_URL", "STORAGE_EMULATOR_HOST"])
    stderr = run_script(SAVE, bucket / "a", status=1).stderr
    assert "StorageError" in stderr
    assert "AWS_PROFILE" in stderr or "gcloud auth" in stderr
    assert bucket.proxy.log == []


def test_no_secret_is_shown_or_stored(bucket, caplog):
    def echo(status):
        leak = f"{ACCESS_KEY} {SECRET_KEY}" if bucket.url.startswith("s3") else GCS_TOKEN
        return proxy.refusal(status, "Echo", f"you sent {leak}")

    caplog.set_level(logging.DEBUG, logger="shardkeep")
    bucket.proxy.inject("^PUT", echo(500), times=2)
    sk.save(bucket / "a", small(), storage_options=QUICK)
    bucket.proxy.inject("", echo(403), times=1000)
    with pytest.raises(sk.StorageError, match=r"you sent \*\*\*") as caught:
        sk.load(bucket / "a")
    assert "you sent ***" in caplog.text
    texts = [caplog.text, *traceback.format_exception(caught.value)]
    texts += [bucket.get(key).decode("latin-1") for key in bucket.names()]
    for secret in (ACCESS_KEY, SECRET_KEY, GCS_TOKEN):
        assert not any(secret in text for text in texts)


@pytest.mark.parametrize(
    ("options", "says"),
    [
        ({"secret_acess_key": SECRET_KEY}, "'secret_acess_key' is not one of"),
        ({"secret_access_key": SECRET_KEY}, "needs both"),
        ({"key": "a", "aws_access_key_id": SECRET_KEY}, "access_key_id twice"),
        ({"checksum_algorithm": SECRET_KEY}, "checksum_algorithm"),
        ({"endpoint": SECRET_KEY}, "must start with https://"),
        ({"profile": "absent"}, "absent"),
        ({"retries": -1}, "retries must be"),
        ({"timeout": "5s"}, "timeout must be"),
        ([SECRET_KEY], "must be a dict"),
    ],
)
def test_bad_options_are_refused_without_their_values(s3, options, says):
    with pytest.raises(ValueError, match=says) as caught:
        sk.load(s3 / "a", storage_options=options)
    assert SECRET_KEY not in "".join(traceback.format_exception(caught.value))
    assert s3.proxy.log == []


def test_bad_paths_are_refused(s3):
    for path in ("s3://", f"s3://key:{SECRET_KEY}@{s3.name}/a", s3 / "a/../b", s3 / "a\n"):
        with pytest.raises(ValueError, match="bucket") as caught:
            sk.load(path)
        assert SECRET_KEY not in str(caught.value)


def test_options_for_a_local_path_are_an_error(tmp_path):
    options = {"region": "eu-west-3"}
    for action in (sk.load, sk.inspect, lambda *a, **k: sk.save(*a, small(), **k)):
        with pytest.raises(ValueError, match="is local"):
            action(tmp_path, storage_options=options)


def test_a_missing_extra_says_what_to_install(s3):
    script = f"import sys; sys.modules['obstore'] = None; {SAVE}"
    assert "pip install 'shardkeep[cloud]'" in run_script(script, s3 / "a", status=1).stderr
