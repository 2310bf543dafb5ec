"""The core's requests, made with obstore."""

import contextlib
import functools
import json
import os
import re
import threading
from collections.abc import Callable, Iterator
from datetime import datetime, timedelta
from typing import TYPE_CHECKING, Any, TypeVar

from obstore.exceptions import BaseError, UnknownConfigurationKeyError
from obstore.store import GCSStore, S3Store

from shardkeep._errors import ArgumentError
from shardkeep._storage.cloud import failures
from shardkeep._storage.cloud.service import Service
from shardkeep._storage.object_client import NO_ANSWER, UNREACHED, ObjectInfo

if TYPE_CHECKING:
    from obstore import ObjectMeta
    from typing_extensions import Buffer

_T = TypeVar("_T")

# The core bounds the parts in flight, so this only needs to be no lower.
_MOST_PARTS_AT_ONCE = 16
# An answer that trickles in may take this many times `timeout` in all.
_SLOWEST_ANSWER = 10
# What `IsObjectKey` in the core refuses.
_UNUSABLE_KEY = re.compile(r"(^|/)\.{0,2}(/|$)|[\x00-\x1f\x7f]")

# The buckets that have answered this process, each with its endpoint.
_reached: set[tuple[str | None, str]] = set()


def _nanoseconds(time: datetime) -> int:
    return int(time.timestamp() * 1e9)


def _info(meta: "ObjectMeta", version: str = "") -> ObjectInfo:
    return meta["path"], meta["size"], _nanoseconds(meta["last_modified"]), version


@functools.cache
def _first_process() -> int:
    return os.getpid()


class ObstoreClient:
    """An `ObjectClient`."""

    def __init__(self, service: Service) -> None:
        self._service = service
        self._address = (service.endpoint, service.bucket)
        self._lock = threading.Lock()
        self._botocore_client: Any = None
        self._uploads: S3Store | GCSStore | None = None
        try:
            self._store = self._new_store(retries=0)
        except UnknownConfigurationKeyError as error:
            name = re.findall("'(.*?)'", str(error))[0]
            raise ArgumentError(f"{name!r} is not one of this bucket's storage_options") from None
        except (BaseError, TypeError, ValueError):
            names = ", ".join([*service.options.rest, *service.options.http, "endpoint"])
            raise ArgumentError(
                f"a value cannot be used, in storage_options ({names}) or in the environment"
            ) from None

    def _new_store(self, retries: int) -> S3Store | GCSStore:
        options = self._service.options
        policy, timeout = options.policy, timedelta(seconds=options.timeout)
        return self._service.new_store(
            client_options={"read_timeout": timeout, "timeout": _SLOWEST_ANSWER * timeout}
            | options.http,
            retry_config={
                "max_retries": retries,
                "retry_timeout": timedelta(seconds=policy.patience_s),
                "backoff": {
                    "init_backoff": timedelta(seconds=policy.first_pause_s),
                    "max_backoff": timedelta(seconds=policy.longest_pause_s),
                    # obstore draws each pause from up to this many times the last.
                    "base": 4,
                },
            },
        )

    def _prepare(self) -> None:
        # obstore's threads start with the first request, and a child would wait for them for ever.
        if _first_process() != os.getpid():
            raise RuntimeError(
                "this process was forked from one that had used a bucket, and so cannot. Start it "
                'with the "spawn" or "forkserver" method of multiprocessing'
            )
        self._service.sign_in()

    def _send(self, request: Callable[[S3Store | GCSStore], _T]) -> _T:
        self._prepare()
        try:
            answer = request(self._store)
        except BaseError as error:
            if not failures.is_redirect(error) or not self._service.follow_redirect():
                raise
            self._store = self._new_store(retries=0)
            self._uploads = self._botocore_client = None
            answer = request(self._store)
        _reached.add(self._address)
        return answer

    def _botocore(self) -> Any:
        self._prepare()
        with self._lock:
            self._botocore_client = self._botocore_client or self._service.new_botocore_client()
            return self._botocore_client

    def head(self, key: str) -> ObjectInfo:
        meta = self._send(lambda store: store.head(key))
        names = {"e_tag": meta["e_tag"], "version": meta["version"]}
        return _info(meta, json.dumps({name: value for name, value in names.items() if value}))

    def listing(self, folder: str, recursive: bool) -> tuple[list[ObjectInfo], list[str]]:
        try:
            if recursive:
                return list(map(_info, self._send(lambda store: store.list(folder).collect()))), []
            found = self._send(lambda store: store.list_with_delimiter(folder))
            return list(map(_info, found["objects"])), list(found["common_prefixes"])
        except (BaseError, ValueError) as error:
            if not failures.is_bad_name(error):
                raise
        return self._usable_listing(folder, recursive)

    def _usable_listing(self, folder: str, recursive: bool) -> tuple[list[ObjectInfo], list[str]]:
        """Leaves out keys such as "run//log", for which obstore refuses a whole listing."""
        query = {"Bucket": self._service.bucket, "Prefix": folder and f"{folder}/"}
        if not recursive:
            query["Delimiter"] = "/"
        pages = self._botocore().get_paginator("list_objects_v2").paginate(**query)
        found = pages.build_full_result()
        objects = [
            (each["Key"].removesuffix("/"), each["Size"], _nanoseconds(each["LastModified"]), "")
            for each in found.get("Contents", [])
        ]
        folders = [each["Prefix"].removesuffix("/") for each in found.get("CommonPrefixes", [])]
        return (
            [each for each in objects if not _UNUSABLE_KEY.search(each[0])],
            [each for each in folders if not _UNUSABLE_KEY.search(each)],
        )

    def get(self, key: str, max_bytes: int) -> "Buffer | None":
        answer = self._send(lambda store: store.get(key))
        return answer.bytes() if answer.meta["size"] <= max_bytes else None

    def get_range(self, key: str, offset: int, size: int) -> "Buffer":
        return self._send(lambda store: store.get_range(key, start=offset, length=size))

    def put(self, key: str, body: "Buffer", if_version: str | None) -> None:
        mode: Any = "overwrite"
        if if_version is not None:
            mode = json.loads(if_version) if if_version else "create"
        self._send(lambda store: store.put(key, body, mode=mode, use_multipart=False))

    def upload(self, key: str, part_bytes: int, next_part: "Callable[[], Buffer | None]") -> None:
        # Not a generator, whose frame would hold each part until it had the next.
        parts: Iterator[Any] = iter(next_part, None)
        self._prepare()
        # obstore has no call for one part, so here it does the retrying.
        store = self._uploads = self._uploads or self._new_store(
            self._service.options.policy.retries
        )
        store.put(key, parts, chunk_size=part_bytes, max_concurrency=_MOST_PARTS_AT_ONCE)

    def abort_uploads(self, key: str) -> None:
        client, bucket = self._botocore(), self._service.bucket
        for upload in client.list_multipart_uploads(Bucket=bucket, Prefix=key).get("Uploads", []):
            if upload["Key"] == key:
                with contextlib.suppress(client.exceptions.NoSuchUpload):
                    client.abort_multipart_upload(
                        Bucket=bucket, Key=key, UploadId=upload["UploadId"]
                    )

    def copy(self, source: str, key: str) -> None:
        self._send(lambda store: store.copy(source, key, overwrite=True))

    def delete(self, key: str) -> None:
        if key.endswith("/"):  # obstore would drop the slash.
            self._botocore().delete_object(Bucket=self._service.bucket, Key=key)
        else:
            self._send(lambda store: store.delete(key))

    def secrets(self) -> list[str]:
        return sorted(self._service.secrets.copy(), key=len, reverse=True)

    def explain(self, error: BaseException) -> tuple[int, str, str]:
        status, code, text = failures.explain(error)
        # Whoever has set `retries` gets them all.
        trusted = self._address in _reached or self._service.options.has_retries
        if status == NO_ANSWER and not trusted and failures.is_unreachable(error):
            code = UNREACHED
        return status, code, text
