"""Google Cloud Storage, through its XML API, and its JSON API for what concerns folders."""

import json
import os
from typing import Any
from urllib.parse import quote, urlencode

from obstore.store import GCSStore

from shardkeep._errors import ArgumentError
from shardkeep._storage.cloud.connections import StatusError
from shardkeep._storage.cloud.options import Options
from shardkeep._storage.cloud.service import Access, CredentialsError, Service

_ENDPOINT = "https://storage.googleapis.com"
_SCOPES = ["https://www.googleapis.com/auth/cloud-platform"]
# The answers that say nothing about a bucket: an emulator's, or one for rights that are too narrow.
_UNTOLD = (400, 403, 404, 405, 501)

# What this process has learnt of each bucket, by its URL. It cannot change after a bucket is made.
_layouts: dict[str, dict[str, Any]] = {}


class Gcs(Service):
    def __init__(self, bucket: str, options: Options) -> None:
        emulator = os.environ.get("STORAGE_EMULATOR_HOST")
        if emulator and "://" not in emulator:
            emulator = f"http://{emulator}"
        endpoint = options.take("endpoint") or os.environ.get("GOOGLE_BASE_URL") or emulator
        options.complete_http("GOOGLE_")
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

    def _load_credentials(self) -> Any:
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

    def _find_credential(self, renew: bool) -> Any:
        if self._token:
            return self._token
        from google.auth.transport.requests import Request

        found = self._credentials = self._credentials or self._load_credentials()
        self.hide(getattr(found, "refresh_token", None), getattr(found, "client_secret", None))
        if renew or not found.valid:
            found.refresh(Request())
        self.hide(found.token)
        return found.token

    def _authorized(
        self, access: Access, method: str, url: str, headers: dict[str, str], body: Any
    ) -> dict[str, str]:
        return headers | (
            {} if self.anonymous else {"Authorization": f"Bearer {access.credential}"}
        )

    def bucket_url(self, access: Access) -> str:
        return f"{self.endpoint or _ENDPOINT}/{self.bucket}"

    def new_store(self, access: Access, **settings: Any) -> GCSStore:
        def credential() -> Any:
            return {"token": access.credential, "expires_at": None}

        config: Any = {"base_url": self.endpoint or _ENDPOINT, "skip_signature": self.anonymous}
        config |= self.options.rest
        return GCSStore(self.bucket, config=config, credential_provider=credential, **settings)

    def diagnose(self, access: Access, status: int, text: str) -> None:
        # Not every refusal by a zonal bucket gives the reason. The core knows these words.
        if status == 400 and self._layout(access, "").get("locationType") == "zone":
            raise StatusError(400, "<Message>refused by a zonal bucket</Message>", {})

    def keeps_empty_folders(self, access: Access, folder: str) -> bool | None:
        layout = self._layout(access, folder)
        return bool(layout.get("hierarchicalNamespace", {}).get("enabled")) if layout else None

    def remove_empty_folders(self, access: Access, folder: str) -> None:
        if not self.keeps_empty_folders(access, folder):
            return
        query, names = {"prefix": f"{folder}/"}, {f"{folder}/"}
        while True:
            page = self._json(access, "GET", "folders", query)
            names.update(each["name"] for each in page.get("items", []))
            if not page.get("nextPageToken"):
                break
            query["pageToken"] = page["nextPageToken"]
        # The deepest first. The service refuses one that is not empty, so a writer loses nothing.
        for name in sorted(names, reverse=True):
            try:
                self._json(access, "DELETE", f"folders/{quote(name, safe='')}", {})
            except StatusError as error:
                if error.status not in (404, 409, 412):
                    raise

    def _layout(self, access: Access, folder: str) -> dict[str, Any]:
        url = self.bucket_url(access)
        if url not in _layouts:
            # With the prefix, the right to list that is enough.
            query = {"prefix": f"{folder}/"} if folder else {}
            try:
                _layouts[url] = self._json(access, "GET", "storageLayout", query)
            except (StatusError, ValueError) as error:
                status = getattr(error, "status", _UNTOLD[0])
                if status not in _UNTOLD and not (status == 401 and self.anonymous):
                    raise
                if not folder:  # A question about a folder may fare better.
                    return {}
                _layouts[url] = {}
        return _layouts[url]

    def _json(self, access: Access, method: str, path: str, query: dict[str, str]) -> Any:
        url = f"{self.endpoint or _ENDPOINT}/storage/v1/b/{self.bucket}/{path}"
        if query:
            url += f"?{urlencode(query, quote_via=quote)}"
        headers = self._authorized(access, method, url, {}, None)
        return json.loads(self.connections.send(method, url, headers, None).data or "{}")
