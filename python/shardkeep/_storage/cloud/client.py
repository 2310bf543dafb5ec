"""The core's requests to S3 or GCS, each sent to the right region with current credentials."""

import functools
import json
import os
import re
import threading
from collections.abc import Callable
from datetime import datetime, timedelta
from typing import TYPE_CHECKING, Any, TypeVar

from obstore.exceptions import BaseError, UnknownConfigurationKeyError
from obstore.store import GCSStore, S3Store

from shardkeep._errors import ArgumentError
from shardkeep._storage.cloud import failures, xml_api
from shardkeep._storage.cloud.connections import StatusError
from shardkeep._storage.cloud.service import Access, RenewalError, Service
from shardkeep._storage.object_client import EXPIRED, NO_ANSWER, UNREACHED, ObjectInfo

if TYPE_CHECKING:
    from obstore import ObjectMeta
    from typing_extensions import Buffer

_T = TypeVar("_T")

# An answer that trickles in may take this many times `timeout` in all.
_SLOWEST_ANSWER = 10
# For one request: of the region, and of the credentials.
_MOST_CHANGES = 2
# The codes with which the services turn away credentials that were good once.
_EXPIRED_CODES = (EXPIRED, "TokenRefreshRequired")
_STALE_CODES = (*_EXPIRED_CODES, "InvalidToken", "InvalidTokenId", "InvalidAccessKeyId")

# The buckets that have answered this process, each with its endpoint.
_reached: set[tuple[str | None, str]] = set()


def _nanoseconds(time: datetime) -> int:
    return int(time.timestamp() * 1e9)


def _info(meta: "ObjectMeta", version: str = "") -> ObjectInfo:
    return meta["path"], meta["size"], _nanoseconds(meta["last_modified"]), version


@functools.cache
def _first_process() -> int:
    return os.getpid()


class BucketClient:
    """A `MultipartClient`."""

    def __init__(self, service: Service) -> None:
        self._service = service
        self._address = (service.endpoint, service.bucket)
        self._lock = threading.Lock()
        self._store: tuple[Access, S3Store | GCSStore] | None = None
        self._was_let_in = False
        self._has_narrow_rights = False
        try:
            self._store_for(Access(service.region, None))
        except UnknownConfigurationKeyError as error:
            name = re.findall("'(.*?)'", str(error))[0]
            raise ArgumentError(f"{name!r} is not one of this bucket's storage_options") from None
        except (BaseError, TypeError, ValueError):
            names = ", ".join([*service.options.rest, *service.options.http, "endpoint"])
            raise ArgumentError(
                f"a value cannot be used, in storage_options ({names}) or in the environment"
            ) from None

    def _store_for(self, access: Access) -> S3Store | GCSStore:
        """obstore would go on using credentials for minutes, so each set has its own client."""
        with self._lock:
            if self._store is None or self._store[0] != access:
                options = self._service.options
                timeout = timedelta(seconds=options.timeout)
                http = {"read_timeout": timeout, "timeout": _SLOWEST_ANSWER * timeout}
                store = self._service.new_store(
                    access, client_options=http | options.http, retry_config={"max_retries": 0}
                )
                self._store = access, store
            return self._store[1]

    def _send(self, request: Callable[[Access], _T]) -> _T:
        """Sends a request again if it was refused, and the region or the credentials then change.

        A refused request has had no effect.
        """
        # obstore's threads start with the first request, and a child would wait for them for ever.
        if _first_process() != os.getpid():
            raise RuntimeError(
                "this process was forked from one that had used a bucket, and so cannot. Start it "
                'with the "spawn" or "forkserver" method of multiprocessing'
            )
        access, changes = self._service.access(), 0
        while True:
            try:
                return request(access)
            except (BaseError, StatusError) as error:
                better = self._after_refusal(access, error, changes)
                if better == access:
                    raise
                access, changes = better, changes + 1

    def _after_refusal(self, access: Access, error: Exception, changes: int) -> Access:
        text = failures.answer_text(error)
        if text is None or changes == _MOST_CHANGES:
            return access
        status, code, _ = failures.explain(error)
        if status in (301, 307, 400) and code not in (*_STALE_CODES, "RequestTimeout"):
            self._service.diagnose(access, status, text)
            if self._service.region != access.region:
                return self._service.access()
        if status == 401 or code in _STALE_CODES:
            return self._renewed(access, must=self._was_let_in)
        if code or status not in (400, 403):
            return access
        # The answer to HEAD has no code. Rights for one prefix often get 403 for it, so that is
        # taken for an expiry only until new credentials have once been of no help.
        if status == 400:
            return self._renewed(access, must=False)
        in_vain = self._has_narrow_rights or changes > 0
        better = access if in_vain else self._renewed(access, must=False)
        self._has_narrow_rights = better == access
        return better

    def _renewed(self, refused: Access, *, must: bool) -> Access:
        """Unless they `must` be renewed, the refusal says more than a failure to renew them."""
        try:
            return self._service.access(refused)
        except RenewalError:
            if must:
                raise
            return refused

    def _by_obstore(self, request: Callable[[S3Store | GCSStore], _T]) -> _T:
        answer = self._send(lambda access: request(self._store_for(access)))
        self._was_let_in = True
        _reached.add(self._address)
        return answer

    def _by_xml_api(self, request: Callable[..., _T], *arguments: Any) -> _T:
        return self._send(lambda access: request(self._service, access, *arguments))

    def head(self, key: str) -> ObjectInfo:
        meta = self._by_obstore(lambda store: store.head(key))
        names = {"e_tag": meta["e_tag"], "version": meta["version"]}
        return _info(meta, json.dumps({name: value for name, value in names.items() if value}))

    def listing(self, folder: str, recursive: bool) -> tuple[list[ObjectInfo], list[str]]:
        try:
            if recursive:
                return list(
                    map(_info, self._by_obstore(lambda store: store.list(folder).collect()))
                ), []
            found = self._by_obstore(lambda store: store.list_with_delimiter(folder))
            return list(map(_info, found["objects"])), list(found["common_prefixes"])
        except (BaseError, ValueError) as error:
            if not failures.is_bad_name(error):
                raise
        return self._by_xml_api(xml_api.usable_listing, folder, recursive)

    def has_objects(self, folder: str) -> bool:
        objects, folders = self.listing(folder, recursive=False)
        if any(key != folder for key, *_ in objects):
            return True
        if not folders or self._ask_about_empty_folders(folder) is False:
            return bool(folders)
        try:
            # One of the two may stand for the folder.
            first = self._by_obstore(lambda store: next(iter(store.list(folder, chunk_size=2)), []))
        except (BaseError, ValueError) as error:
            if not failures.is_bad_name(error):
                raise
            return True
        return any(each["path"] != folder for each in first)

    def keeps_empty_folders(self, folder: str) -> bool:
        return bool(self._ask_about_empty_folders(folder))

    def _ask_about_empty_folders(self, folder: str) -> bool | None:
        return self._send(lambda access: self._service.keeps_empty_folders(access, folder))

    def remove_empty_folders(self, folder: str) -> None:
        self._send(lambda access: self._service.remove_empty_folders(access, folder))

    def get(self, key: str, max_bytes: int) -> "Buffer | None":
        answer = self._by_obstore(lambda store: store.get(key))
        return answer.bytes() if answer.meta["size"] <= max_bytes else None

    def get_range(self, key: str, offset: int, size: int) -> "Buffer":
        return self._by_obstore(lambda store: store.get_range(key, start=offset, length=size))

    def put(self, key: str, body: "Buffer", if_version: str | None) -> None:
        mode: Any = "overwrite"
        if if_version is not None:
            mode = json.loads(if_version) if if_version else "create"
        self._by_obstore(lambda store: store.put(key, body, mode=mode, use_multipart=False))

    def begin_upload(self, key: str) -> str:
        return self._by_xml_api(xml_api.begin_upload, key)

    def put_part(self, key: str, upload: str, number: int, body: "Buffer") -> str:
        return self._by_xml_api(xml_api.put_part, key, upload, number, body)

    def complete_upload(self, key: str, upload: str, receipts: list[str]) -> None:
        self._by_xml_api(xml_api.complete_upload, key, upload, receipts)

    def abort_upload(self, key: str, upload: str) -> None:
        self._by_xml_api(xml_api.abort_upload, key, upload)

    def list_uploads(self, key: str) -> list[str]:
        return self._by_xml_api(xml_api.list_uploads, key)

    def copy(self, source: str, key: str) -> None:
        self._by_obstore(lambda store: store.copy(source, key, overwrite=True))

    def delete(self, key: str) -> None:
        if key.endswith("/"):  # obstore would drop the slash.
            self._send(lambda access: self._service.send(access, "DELETE", key))
        else:
            self._by_obstore(lambda store: store.delete(key))

    def secrets(self) -> list[str]:
        return sorted(self._service.secrets.copy(), key=len, reverse=True)

    def explain(self, error: BaseException) -> tuple[int, str, str]:
        status, code, text = failures.explain(error)
        # Whoever has set `retries` gets them all.
        trusted = self._address in _reached or self._service.options.has_retries
        if status == NO_ANSWER and not trusted and failures.is_unreachable(error):
            code = UNREACHED
        # GCS answers alike to a token that has expired and to one that was never good.
        if code in _EXPIRED_CODES or (status == 401 and self._was_let_in):
            code = EXPIRED
        return status, code, text
