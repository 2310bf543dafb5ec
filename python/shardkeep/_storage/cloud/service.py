"""What differs between S3 and GCS: where a bucket is, and how to be let in."""

import abc
import dataclasses
import math
import threading
import time
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any
from urllib.parse import quote, unquote, urlencode, urlsplit

from obstore.store import GCSStore, S3Store

from shardkeep._errors import ArgumentError
from shardkeep._storage.cloud.connections import Connections
from shardkeep._storage.cloud.options import Options

if TYPE_CHECKING:
    from typing_extensions import Buffer

# The vendors' libraries renew credentials a minute or more before they expire, but only when they
# are asked for them. In their last minutes every such question may cost a request.
_ASK_EVERY_S = 10


class CredentialsError(Exception):
    """There are no credentials, or they cannot be used."""


class RenewalError(Exception):
    """Credentials that worked before could not be renewed, which may pass."""


@dataclasses.dataclass(frozen=True)
class Access:
    """All that a request is sent with and that may change. It is equal as long as nothing has."""

    region: str
    credential: Any = dataclasses.field(repr=False)  # None for a public bucket.


class Service(abc.ABC):
    def __init__(self, bucket: str, options: Options, endpoint: str | None) -> None:
        self.bucket = bucket
        self.options = options
        self.endpoint = endpoint and endpoint.rstrip("/")
        self.region = ""
        self.secrets: set[str] = set()
        self.anonymous = False
        self.connections = Connections(options)
        self._credential: Any = None
        self._asked_at = -math.inf
        self._lock = threading.Lock()
        if endpoint and not endpoint.startswith(("http://", "https://")):
            raise ArgumentError("the endpoint of a bucket must start with https:// or http://")
        if endpoint and endpoint.startswith("http://"):
            options.http.setdefault("allow_http", True)
        for url in (endpoint, options.http.get("proxy_url")):
            if password := urlsplit(str(url)).password:
                self.hide(password, unquote(password))

    def hide(self, *secrets: str | None) -> None:
        self.secrets.update(filter(None, secrets))

    def access(self, refused: Access | None = None) -> Access:
        """The current one. If that is `refused`, credentials are looked for anew, expired or not.

        It fails for good if there have never been credentials.
        """
        with self._lock:
            renew = refused is not None and refused.credential == self._credential
            if not self.anonymous and (renew or time.monotonic() - self._asked_at > _ASK_EVERY_S):
                try:
                    self._credential = self._find_credential(renew)
                except Exception as error:
                    if self._credential is None:
                        raise CredentialsError(error) from None
                    raise RenewalError(f"cannot renew the credentials: {error}") from None
                self._asked_at = time.monotonic()
            return Access(self.region, self._credential)

    def send(
        self,
        access: Access,
        method: str,
        key: str = "",
        query: Mapping[str, Any] | None = None,
        headers: Mapping[str, str] | None = None,
        body: "Buffer | None" = None,
    ) -> Any:
        """One request of the XML API, which GCS takes as S3 does."""
        url = f"{self.bucket_url(access)}/{quote(key)}"
        if query:
            url += f"?{urlencode(query, quote_via=quote)}"
        headers = self._authorized(access, method, url, dict(headers or {}), body)
        return self.connections.send(method, url, headers, body)

    def upload_headers(self, *, beginning: bool) -> dict[str, str]:
        """What the options add to the requests of a multipart upload."""
        return {}

    def checksums_parts(self) -> bool:
        return False

    def uploads_prefix(self, key: str) -> str:
        """What to ask for in a listing of the uploads of `key`."""
        return key

    @abc.abstractmethod
    def keeps_empty_folders(self, access: Access, folder: str) -> bool | None:
        """None if the service will not say."""

    @abc.abstractmethod
    def remove_empty_folders(self, access: Access, folder: str) -> None: ...

    @abc.abstractmethod
    def diagnose(self, access: Access, status: int, text: str) -> None:
        """Looks into a refusal by a bucket that may not be where, or what, it was taken for.

        It may change `region`, or raise a clearer error.
        """

    @abc.abstractmethod
    def bucket_url(self, access: Access) -> str:
        """What comes before the key in an object's URL."""

    @abc.abstractmethod
    def new_store(self, access: Access, **settings: Any) -> S3Store | GCSStore:
        """obstore's client, which sends every request with `access`."""

    @abc.abstractmethod
    def _find_credential(self, renew: bool) -> Any: ...

    @abc.abstractmethod
    def _authorized(
        self, access: Access, method: str, url: str, headers: dict[str, str], body: "Buffer | None"
    ) -> dict[str, str]: ...
