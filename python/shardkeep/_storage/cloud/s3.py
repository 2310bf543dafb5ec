"""Amazon S3 and the services that imitate it."""

import base64
import hashlib
import math
import os
import posixpath
import threading
import time
from pathlib import Path
from typing import Any, NamedTuple

from botocore.auth import S3SigV4Auth
from botocore.awsrequest import AWSRequest
from botocore.exceptions import BotoCoreError
from botocore.session import Session
from obstore.store import S3Store

from shardkeep._errors import ArgumentError
from shardkeep._storage.cloud import s3_address
from shardkeep._storage.cloud.connections import StatusError
from shardkeep._storage.cloud.options import Options, is_true
from shardkeep._storage.cloud.service import Access, CredentialsError, Service
from shardkeep._storage.cloud.xml_text import element

# Fixed keys are looked up again this often, since a long run may outlive those in a file.
_FIXED_KEYS_LIFE_S = 60
# A session of S3 Express lasts five minutes.
_SESSION_LIFE_S = 240
_ENCRYPTION = "x-amz-server-side-encryption"


class _Keys(NamedTuple):
    """As botocore's signer takes them."""

    access_key: str
    secret_key: str
    token: str | None


class _Signer(S3SigV4Auth):  # type: ignore[misc]
    """Is given the hash of the body, since botocore cannot hash a memoryview."""

    def payload(self, request: Any) -> str:
        return str(request.context["digest"])


def _first_variable(*names: str) -> str | None:
    return next(filter(None, map(os.environ.get, names)), None)


def _endpoint_of_profile(session: Any) -> str | None:
    profile = session.get_scoped_config()
    services = session.full_config.get("services", {}).get(profile.get("services"), {})
    endpoint: str | None = services.get("s3", {}).get("endpoint_url") or profile.get("endpoint_url")
    return endpoint


class S3(Service):
    def __init__(self, bucket: str, options: Options) -> None:
        self._profile = options.take("profile")
        self._keys = [
            options.take("access_key_id"),
            options.take("secret_access_key"),
            options.take("session_token") or options.take("token"),
        ]
        if any(self._keys) and not all(self._keys[:2]):
            raise ArgumentError("storage_options needs both access_key_id and secret_access_key")
        self._found: Any = None
        self._found_at = -math.inf
        self._session: tuple[Access, _Keys, float] | None = None
        self._session_lock = threading.Lock()
        try:
            session = self._new_session()
            endpoint = (
                options.take("endpoint")
                or _first_variable("AWS_ENDPOINT_URL_S3", "AWS_ENDPOINT_URL", "AWS_ENDPOINT")
                or _endpoint_of_profile(session)
            )
            region = options.take("region")
            usual_region = _first_variable("AWS_REGION") or session.get_config_variable("region")
            style = (session.get_config_variable("s3") or {}).get("addressing_style")
            if bundle := session.get_config_variable("ca_bundle"):
                options.http.setdefault("root_certificate", Path(bundle).read_bytes())
        except (BotoCoreError, OSError) as error:
            raise ArgumentError(f"cannot use the AWS configuration: {error}") from None
        options.complete_http("AWS_")
        super().__init__(bucket, options, endpoint)
        self._zone = s3_address.zone_of(bucket)
        # Sessions are Amazon's own, so another service's bucket of such a name has none.
        self._express = self._flag("s3_express", bool(self._zone) and not endpoint)
        if self._express and not self._zone:
            raise ArgumentError("s3_express is for directory buckets, whose names end in --x-s3")
        hosted = style == "virtual" and s3_address.can_prefix_host(bucket, self.endpoint)
        self._virtual_hosted = self._flag("virtual_hosted_style_request", hosted)
        region_of_zone = self._express and s3_address.region_of_zone(self._zone or "")
        self.region = region or region_of_zone or usual_region or "us-east-1"
        default = None if any(self._keys) else os.environ.get("AWS_SKIP_SIGNATURE")
        self.anonymous = options.take_flag("skip_signature", default)
        self.hide(*self._keys, options.rest.get("sse_customer_key_base64"))
        self.hide(os.environ.get("AWS_SSE_CUSTOMER_KEY_BASE64"))

    def _flag(self, name: str, default: bool) -> bool:
        return self.options.take_flag(name, os.environ.get(f"AWS_{name.upper()}") or str(default))

    def _setting(self, name: str) -> Any:
        """An option that obstore gets too, or else reads from the environment."""
        return self.options.rest.get(name, os.environ.get(f"AWS_{name.upper()}"))

    def _new_session(self) -> Any:
        session = Session(profile=self._profile)
        if any(self._keys):
            session.set_credentials(*self._keys)
        return session

    def _find_credential(self, renew: bool) -> _Keys:
        found = self._found
        is_fixed = not hasattr(found, "refresh_needed")
        if renew or (is_fixed and time.monotonic() - self._found_at > _FIXED_KEYS_LIFE_S):
            found = self._new_session().get_credentials()
        if found is None:
            raise CredentialsError(
                "no AWS credentials were found. Set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, "
                "or AWS_PROFILE; for a public bucket set AWS_SKIP_SIGNATURE=true"
            )
        if found is not self._found:
            self._found, self._found_at = found, time.monotonic()
        frozen = found.get_frozen_credentials()
        keys = _Keys(frozen.access_key, frozen.secret_key, frozen.token or None)
        self.hide(*keys)
        return keys

    def bucket_url(self, access: Access) -> str:
        hosted = self._virtual_hosted
        if self.endpoint:
            return s3_address.custom_url(self.bucket, self.endpoint, virtual_hosted=hosted)
        return s3_address.amazon_url(
            self.bucket, access.region, virtual_hosted=hosted, express=self._express
        )

    def new_store(self, access: Access, **settings: Any) -> S3Store:
        def credential() -> Any:
            names = ("access_key_id", "secret_access_key", "token")
            return dict(zip(names, access.credential, strict=True), expires_at=None)

        url = self.bucket_url(access)
        config: Any = {
            "region": access.region,
            "skip_signature": self.anonymous,
            "s3_express": self._express,
            # Objects are removed one at a time, which every service can do.
            "disable_bulk_delete": True,
            # With this, obstore takes the endpoint for the URL of the bucket, in either style.
            "virtual_hosted_style_request": True,
            "endpoint": url,
            # obstore reads the environment too, where this one would win.
            "aws_endpoint_url_s3": url,
        }
        config |= self.options.rest
        return S3Store(self.bucket, config=config, credential_provider=credential, **settings)

    def diagnose(self, access: Access, status: int, text: str) -> None:
        """Finds the bucket's region. S3 redirects to most, but answers 400 for an opt-in one."""
        if self._express or self.region != access.region:
            return
        region = s3_address.region_in_text(text)
        if not region:
            # obstore shows no headers, and the answer to HEAD has no text.
            try:
                self.send(access, "GET", query={"list-type": 2, "max-keys": 0})
            except StatusError as refusal:
                if refusal.status == 429 or refusal.status >= 500:
                    raise
                region = s3_address.region_in_refusal(refusal)
        self.region = region or self.region

    def upload_headers(self, *, beginning: bool) -> dict[str, str]:
        kind = self._setting("server_side_encryption")
        if kind == "sse-c":
            key = self._setting("sse_customer_key_base64")
            digest = hashlib.md5(base64.b64decode(key), usedforsecurity=False).digest()
            return {
                f"{_ENCRYPTION}-customer-algorithm": "AES256",
                f"{_ENCRYPTION}-customer-key": key,
                f"{_ENCRYPTION}-customer-key-MD5": base64.b64encode(digest).decode(),
            }
        if not kind or not beginning:
            return {}
        headers = {_ENCRYPTION: kind}
        if key_id := self._setting("sse_kms_key_id"):
            headers[f"{_ENCRYPTION}-aws-kms-key-id"] = key_id
        if (enabled := self._setting("sse_bucket_key_enabled")) is not None:
            headers[f"{_ENCRYPTION}-bucket-key-enabled"] = str(is_true(enabled)).lower()
        return headers

    def checksums_parts(self) -> bool:
        return bool(self._setting("checksum_algorithm"))

    def uploads_prefix(self, key: str) -> str:
        # A directory bucket lists only by folder, and MinIO only by the whole key.
        return posixpath.join(posixpath.dirname(key), "") if self._zone else key

    def keeps_empty_folders(self, access: Access, folder: str) -> bool:
        """A directory bucket lists the folders of unfinished uploads."""
        return self._zone is not None

    def remove_empty_folders(self, access: Access, folder: str) -> None:
        """A directory bucket removes them itself, once their uploads have ended."""

    def _authorized(
        self, access: Access, method: str, url: str, headers: dict[str, str], body: Any
    ) -> dict[str, str]:
        payer = self._setting("request_payer")
        if is_true(payer) or str(payer).lower() == "requester":
            headers["x-amz-request-payer"] = "requester"
        if self.anonymous:
            return headers
        keys = access.credential
        if self._express:
            keys = self._session_keys(access)
            headers["x-amz-s3session-token"] = keys.token or ""
            keys = keys._replace(token=None)
        return self._signed(access.region, keys, method, url, headers, body)

    def _signed(
        self, region: str, keys: _Keys, method: str, url: str, headers: dict[str, str], body: Any
    ) -> dict[str, str]:
        digest = "UNSIGNED-PAYLOAD"
        if not is_true(self._setting("unsigned_payload")):
            digest = hashlib.sha256(body or b"").hexdigest()
        request = AWSRequest(method, url, headers)
        request.context["digest"] = digest
        _Signer(keys, "s3express" if self._express else "s3", region).add_auth(request)
        return dict(request.headers)

    def _session_keys(self, access: Access) -> _Keys:
        """S3 Express takes the keys of a session in place of the user's. obstore has its own."""
        with self._session_lock:
            session = self._session
            if not session or session[0] != access or time.monotonic() > session[2]:
                url = f"{self.bucket_url(access)}/?session="
                ends = time.monotonic() + _SESSION_LIFE_S
                headers = self._signed(access.region, access.credential, "GET", url, {}, None)
                text = self.connections.send("GET", url, headers, None).data.decode()
                names = ("AccessKeyId", "SecretAccessKey", "SessionToken")
                session = self._session = access, _Keys(*(element(text, n) for n in names)), ends
                self.hide(*session[1])
            return session[1]
