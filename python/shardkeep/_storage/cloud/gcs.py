"""Google Cloud Storage, through its XML API."""

import json
import os
from datetime import UTC
from typing import Any

from obstore.store import GCSStore

from shardkeep._errors import ArgumentError
from shardkeep._storage.cloud.options import Options
from shardkeep._storage.cloud.service import CredentialsError, Service

_ENDPOINT = "https://storage.googleapis.com"
_SCOPES = ["https://www.googleapis.com/auth/cloud-platform"]


class Gcs(Service):
    def __init__(self, bucket: str, options: Options) -> None:
        emulator = os.environ.get("STORAGE_EMULATOR_HOST")
        if emulator and "://" not in emulator:
            emulator = f"http://{emulator}"
        endpoint = options.take("endpoint") or os.environ.get("GOOGLE_BASE_URL") or emulator
        super().__init__(bucket, options, endpoint)

        self._credentials: Any = options.rest.pop("credentials", None)
        self._token = options.take("bearer_token")
        self._key = options.take("service_account_key")
        self._file = options.take("service_account") or options.take("application_credentials")
        given = sum(map(bool, (self._credentials, self._token, self._key, self._file)))
        if given > 1:
            raise ArgumentError("storage_options gives more than one kind of Google credentials")
        if not given:
            self._token = os.environ.get("GOOGLE_BEARER_TOKEN")
            self._key = os.environ.get("GOOGLE_SERVICE_ACCOUNT_KEY")
            self._file = os.environ.get("GOOGLE_SERVICE_ACCOUNT")
        default = None if given else os.environ.get("GOOGLE_SKIP_SIGNATURE")
        self.anonymous = options.take_flag("skip_signature", default)
        # A key is easily given where the name of its file belongs.
        self.hide(self._token, self._key, self._file if "{" in (self._file or "") else None)

    def _find_credentials(self) -> Any:
        import google.auth

        auth: Any = google.auth
        if self._key:
            return auth.load_credentials_from_dict(json.loads(self._key), _SCOPES)[0]
        if self._file:
            return auth.load_credentials_from_file(self._file, _SCOPES)[0]
        try:
            return auth.default(_SCOPES)[0]
        except auth.exceptions.DefaultCredentialsError as error:
            raise CredentialsError(
                "no Google credentials were found. Run `gcloud auth application-default login`, or "
                "set GOOGLE_APPLICATION_CREDENTIALS; for a public bucket set "
                f"GOOGLE_SKIP_SIGNATURE=true. {error}"
            ) from None

    def credential(self) -> Any:
        if self._token:
            return {"token": self._token, "expires_at": None}
        from google.auth.transport.requests import Request

        found = self._credentials = self._credentials or self._find_credentials()
        self.hide(getattr(found, "refresh_token", None), getattr(found, "client_secret", None))
        if not found.valid:
            found.refresh(Request())
        self.hide(found.token)
        return {
            "token": found.token,
            "expires_at": found.expiry and found.expiry.replace(tzinfo=UTC),
        }

    def new_store(self, **settings: Any) -> GCSStore:
        config: Any = {"base_url": self.endpoint or _ENDPOINT, "skip_signature": self.anonymous}
        config |= self.options.rest
        return GCSStore(self.bucket, config=config, credential_provider=self.credential, **settings)

    def new_botocore_client(self) -> Any:
        from botocore.session import Session

        def authorize(request: Any, **_: Any) -> None:
            request.headers["Authorization"] = f"Bearer {self.credential()['token']}"

        # Unsigned, so that botocore looks for no AWS credentials.
        client = self._botocore_client(
            Session(), signed=False, region_name="auto", endpoint_url=self.endpoint or _ENDPOINT
        )
        if not self.anonymous:
            client.meta.events.register("before-send", authorize)
        return client
