"""What differs between S3 and GCS: where a bucket is, and how to be let in."""

import abc
import threading
from typing import Any
from urllib.parse import unquote, urlsplit

from obstore.store import GCSStore, S3Store

from shardkeep._errors import ArgumentError
from shardkeep._storage.cloud.options import Options


class CredentialsError(Exception):
    """There are no credentials, or they cannot be used."""


class Service(abc.ABC):
    def __init__(self, bucket: str, options: Options, endpoint: str | None) -> None:
        self.bucket = bucket
        self.options = options
        self.endpoint = endpoint and endpoint.rstrip("/")
        self.secrets: set[str] = set()
        self.anonymous = False
        self._signed_in = False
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

    def sign_in(self) -> None:
        """Fails at once if there have never been credentials. A failed renewal is retried."""
        with self._lock:
            if self._signed_in or self.anonymous:
                return
            try:
                self.credential()
            except Exception as error:
                raise CredentialsError(error) from None
            self._signed_in = True

    def follow_redirect(self) -> bool:
        """Looks for the bucket elsewhere. True if new stores will go there."""
        return False

    @abc.abstractmethod
    def credential(self) -> Any:
        """A current credential, in obstore's form."""

    @abc.abstractmethod
    def new_store(self, **settings: Any) -> S3Store | GCSStore: ...

    @abc.abstractmethod
    def new_botocore_client(self) -> Any:
        """For the few requests that obstore lacks. GCS's XML API takes them as S3 does."""

    def _botocore_client(self, session: Any, signed: bool, **settings: Any) -> Any:
        from botocore import UNSIGNED
        from botocore.config import Config

        http, timeout = self.options.http, self.options.timeout
        proxy = http.get("proxy_url")
        config = Config(
            signature_version="s3v4" if signed else UNSIGNED,
            connect_timeout=timeout,
            read_timeout=timeout,
            retries={"total_max_attempts": 1},
            proxies=proxy and {"http": proxy, "https": proxy},
            s3={"addressing_style": "path"},
        )
        verify = False if http.get("allow_invalid_certificates") is True else None
        return session.create_client("s3", config=config, verify=verify, **settings)
