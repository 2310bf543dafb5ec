"""As much of the XML API of Google Cloud Storage as shardkeep uses, from its documentation.

The emulators that exist lack XML multipart uploads or preconditions. Of the JSON API, this has
the requests for a bucket's layout and folders; fake_gcs_json.py has those for objects.
"""

import dataclasses
import datetime as dt
import email.utils
import itertools
import json
import re
import threading
import time
from urllib.parse import parse_qsl, unquote, urlsplit
from xml.sax.saxutils import escape

from .servers import GCS_TOKEN, Server

PAGE = 1000
MIN_PART_BYTES = 5 << 20


@dataclasses.dataclass
class Blob:
    data: bytes
    generation: int = dataclasses.field(default_factory=itertools.count(1).__next__)
    time: float = dataclasses.field(default_factory=time.time)

    def headers(self):
        return {
            "ETag": f'"{self.generation}"',
            "x-goog-generation": self.generation,
            "Last-Modified": email.utils.formatdate(self.time, usegmt=True),
        }


class RefusedError(Exception):
    """Holds a status and an error code."""


def _xml(tag, *children, **fields):
    inside = "".join(f"<{name}>{escape(str(value))}</{name}>" for name, value in fields.items())
    return f"<{tag}>{inside}{''.join(children)}</{tag}>"


def _iso(seconds):
    return dt.datetime.fromtimestamp(seconds, dt.UTC).isoformat()


class FakeGcs(Server):
    min_part_bytes = MIN_PART_BYTES

    def __init__(self):
        super().__init__()
        self.token = GCS_TOKEN
        self.location_type = "region"
        self.folders = None  # A set makes the buckets hierarchical. Each name ends in a slash.
        self.buckets = {}
        self.uploads = {}  # The bucket, key and parts of each, by id.
        self.write_interval = 0  # The real service allows one write a second to each name.
        self._written = {}
        self._numbers = itertools.count(1)
        self._lock = threading.Lock()

    def answer(self, request):
        url = urlsplit(request.path)
        bucket, _, key = unquote(url.path[1:]).partition("/")
        query = dict(parse_qsl(url.query, keep_blank_values=True))
        try:
            if request.headers["Authorization"] != f"Bearer {self.token}":
                raise RefusedError(401, "AuthenticationRequired")
            route = self._route
            if bucket == "storage":
                route, (bucket, _, key) = self._route_json, key.removeprefix("v1/b/").partition("/")
            if bucket not in self.buckets:
                raise RefusedError(404, "NoSuchBucket")
            with self._lock:
                status, body, headers = route(request, bucket, key, query)
        except RefusedError as error:
            request.refuse(*error.args)
        else:
            request.reply(status, body.encode() if isinstance(body, str) else body, headers)

    def _route_json(self, request, bucket, resource, query):
        if resource == "storageLayout":
            layout = {"bucket": bucket, "locationType": self.location_type}
            if self.folders is not None:
                layout["hierarchicalNamespace"] = {"enabled": True}
            return 200, json.dumps(layout), {}
        if request.command == "GET":
            start = query.get("pageToken", "")
            names = sorted(n for n in self.folders if n.startswith(query["prefix"]) and n > start)
            more = {"nextPageToken": names[1]} if len(names) > 2 else {}
            return 200, json.dumps({"items": [{"name": name} for name in names[:2]]} | more), {}
        folder = resource.removeprefix("folders/")
        if folder not in self.folders:
            raise RefusedError(404, "notFound")
        if any(n.startswith(folder) for n in {*self.buckets[bucket], *self.folders} - {folder}):
            raise RefusedError(409, "conflict")
        self.folders.remove(folder)
        return 204, b"", {}

    def _route(self, request, bucket, key, query):
        if not key:
            lister = self._list_uploads if "uploads" in query else self._list
            return 200, lister(bucket, query), {}
        if "uploads" in query:
            upload = f"upload-{next(self._numbers)}"
            self.uploads[upload] = (bucket, key, {})
            return 200, _xml("InitiateMultipartUploadResult", UploadId=upload), {}
        if "uploadId" in query:
            return self._continue_upload(request, query)
        blob = self.buckets[bucket].get(key)
        if request.command == "PUT":
            expected = request.headers["x-goog-if-generation-match"]
            if expected is not None and int(expected) != (blob.generation if blob else 0):
                raise RefusedError(412, "PreconditionFailed")
            if source := request.headers["x-goog-copy-source"]:
                return self._copy(source, bucket, key)
            return 200, b"", self._store(bucket, key, request.body).headers()
        if blob is None:
            raise RefusedError(404, "NoSuchKey")
        if request.command == "DELETE":
            self._count_write(bucket, key)
            del self.buckets[bucket][key]
            return 204, b"", {}
        return self._read(blob, request.headers["Range"])

    def _copy(self, source, bucket, key):
        source_bucket, _, source_key = unquote(source).lstrip("/").partition("/")
        original = self.buckets.get(source_bucket, {}).get(source_key)
        if original is None:
            raise RefusedError(404, "NoSuchKey")
        headers = self._store(bucket, key, original.data).headers()
        return 200, _xml("CopyObjectResult", ETag=headers["ETag"]), headers

    def _count_write(self, bucket, key):
        if time.time() - self._written.get((bucket, key), 0) < self.write_interval:
            raise RefusedError(429, "SlowDown")
        self._written[bucket, key] = time.time()

    def _store(self, bucket, key, data):
        self._count_write(bucket, key)
        blob = self.buckets[bucket][key] = Blob(data)
        if self.folders is not None:
            self.folders.update(key[: slash.end()] for slash in re.finditer("/", key))
        return blob

    @staticmethod
    def _read(blob, wanted):
        if wanted is None:
            return 200, blob.data, blob.headers()
        first, last = map(int, wanted.removeprefix("bytes=").split("-"))
        data = memoryview(blob.data)[first : last + 1]
        if not data:
            raise RefusedError(416, "InvalidRange")
        given = f"bytes {first}-{first + len(data) - 1}/{len(blob.data)}"
        return 206, data, blob.headers() | {"Content-Range": given}

    def _continue_upload(self, request, query):
        if query["uploadId"] not in self.uploads:
            raise RefusedError(404, "NoSuchUpload")
        bucket, key, parts = self.uploads[query["uploadId"]]
        if request.command == "PUT":
            parts[int(query["partNumber"])] = request.body
            return 200, b"", {"ETag": f'"{query["partNumber"]}"'}
        if request.command == "DELETE":
            del self.uploads[query["uploadId"]]
            return 204, b"", {}
        chosen = [parts[int(number)] for number in re.findall(rb"<PartNumber>(\d+)", request.body)]
        if any(len(part) < self.min_part_bytes for part in chosen[:-1]):
            raise RefusedError(400, "EntityTooSmall")
        headers = self._store(bucket, key, b"".join(chosen)).headers()
        del self.uploads[query["uploadId"]]
        return 200, _xml("CompleteMultipartUploadResult", ETag=headers["ETag"]), headers

    def _list_uploads(self, bucket, query):
        uploads = [
            _xml("Upload", Key=key, UploadId=upload)
            for upload, (where, key, _) in self.uploads.items()
            if where == bucket and key.startswith(query.get("prefix", ""))
        ]
        return _xml("ListMultipartUploadsResult", *uploads, IsTruncated="false")

    def _list(self, bucket, query):
        prefix, delimiter = query.get("prefix", ""), query.get("delimiter")
        entries = {}
        for key, blob in self.buckets[bucket].copy().items():
            if not key.startswith(prefix):
                continue
            if delimiter and (end := key.find(delimiter, len(prefix))) >= 0:
                entries[key[: end + 1]] = _xml("CommonPrefixes", Prefix=key[: end + 1])
            else:
                modified = _iso(blob.time)
                entries[key] = _xml("Contents", Key=key, Size=len(blob.data), LastModified=modified)
        # The worse of the two things that a hierarchical bucket may do with its empty folders.
        for folder in self.folders if delimiter and self.folders else ():
            if re.fullmatch(f"{re.escape(prefix)}[^/]+/", folder):
                entries[folder] = _xml("CommonPrefixes", Prefix=folder)
        names = sorted(name for name in entries if name > query.get("continuation-token", ""))
        more = {"NextContinuationToken": names[PAGE - 1]} if len(names) > PAGE else {}
        page = (entries[name] for name in names[:PAGE])
        return _xml("ListBucketResult", *page, IsTruncated=str(bool(more)).lower(), **more)
