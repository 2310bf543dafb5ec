"""Amazon S3 and the services that imitate it."""

import math
import os
import time
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import Any

from obstore.store import S3Store

from shardkeep._errors import ArgumentError
from shardkeep._storage.cloud.options import Options
from shardkeep._storage.cloud.service import CredentialsError, Service

# botocore renews credentials at least this long before they expire.
_CREDENTIAL_LIFE = timedelta(minutes=10)


def _first_variable(*names: str) -> str | None:
    return next(filter(None, map(os.environ.get, names)), None)


def _endpoint_of_profile(session: Any) -> str | None:
    profile = session.get_scoped_config()
    services = session.full_config.get("services", {}).get(profile.get("services"), {})
    endpoint: str | None = services.get("s3", {}).get("endpoint_url") or profile.get("endpoint_url")
    return endpoint


class S3(Service):
    def __init__(self, bucket: str, options: Options) -> None:
        from botocore.exceptions import BotoCoreError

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
        try:
            session = self._new_session()
            endpoint = (
                options.take("endpoint")
                or _first_variable("AWS_ENDPOINT_URL_S3", "AWS_ENDPOINT_URL", "AWS_ENDPOINT")
                or _endpoint_of_profile(session)
            )
            self._region = (
                options.take("region")
                or _first_variable("AWS_REGION")
                or session.get_config_variable("region")
                or "us-east-1"
            )
            if bundle := session.get_config_variable("ca_bundle"):
                options.http.setdefault("root_certificate", Path(bundle).read_bytes())
        except (BotoCoreError, OSError) as error:
            raise ArgumentError(f"cannot use the AWS configuration: {error}") from None
        super().__init__(bucket, options, endpoint)
        default = None if any(self._keys) else os.environ.get("AWS_SKIP_SIGNATURE")
        self.anonymous = options.take_flag("skip_signature", default)
        self.hide(*self._keys, options.rest.get("sse_customer_key_base64"))
        self.hide(os.environ.get("AWS_SSE_CUSTOMER_KEY_BASE64"))

    def _new_session(self) -> Any:
        from botocore.session import Session

        session = Session(profile=self._profile)
        if any(self._keys):
            session.set_credentials(*self._keys)
        return session

    def credential(self) -> Any:
        # Fixed keys are looked up again now and then, since a long run may outlive those in a file.
        found = self._found
        if not hasattr(found, "refresh_needed") and time.monotonic() - self._found_at > 60:
            found = self._new_session().get_credentials()
        if found is None:
            raise CredentialsError(
                "no AWS credentials were found. Set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, "
                "or AWS_PROFILE; for a public bucket set AWS_SKIP_SIGNATURE=true"
            )
        if found is not self._found:
            self._found, self._found_at = found, time.monotonic()
        keys = found.get_frozen_credentials()
        self.hide(keys.access_key, keys.secret_key, keys.token)
        return {
            "access_key_id": keys.access_key,
            "secret_access_key": keys.secret_key,
            "token": keys.token,
            "expires_at": datetime.now(UTC) + _CREDENTIAL_LIFE,
        }

    def new_store(self, **settings: Any) -> S3Store:
        config: Any = {
            "region": self._region,
            "skip_signature": self.anonymous,
            # Objects are removed one at a time, which every service can do.
            "disable_bulk_delete": True,
        }
        if self.endpoint:
            # obstore reads the environment too, where the second would win.
            config |= {"endpoint": self.endpoint, "aws_endpoint_url_s3": self.endpoint}
        config |= self.options.rest
        return S3Store(self.bucket, config=config, credential_provider=self.credential, **settings)

    def new_botocore_client(self) -> Any:
        return self._botocore_client(
            self._new_session(),
            signed=not self.anonymous,
            region_name=self._region,
            endpoint_url=self.endpoint,
        )

    def follow_redirect(self) -> bool:
        from botocore.exceptions import ClientError

        try:
            answer = self.new_botocore_client().head_bucket(Bucket=self.bucket)
        except ClientError as error:
            answer = error.response
        region = answer["ResponseMetadata"]["HTTPHeaders"].get("x-amz-bucket-region")
        self._region = region or self._region
        return region is not None
