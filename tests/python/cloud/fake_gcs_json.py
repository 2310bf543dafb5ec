"""As much of the JSON API of Google Cloud Storage as pyarrow uses, from its documentation.

As in the real service, a listing gives folders apart from objects, where pyarrow does not look.
"""

import datetime as dt
import itertools
import json
import re
import threading
from urllib.parse import parse_qsl, unquote, urlsplit

from pyarrow import fs

from .fake_gcs import Blob, RefusedError
from .servers import Server

BUCKET = "runs"
# Far below the real 1,000, so that every checkpoint takes several.
PAGE = 5


def file_system(address):
    return fs.GcsFileSystem(anonymous=True, scheme="http", endpoint_override=address)


class FakeGcsJson(Server):
    """Has one bucket."""

    def __init__(self):
        super().__init__()
        self.blobs = {}
        self._metadata = {}
        self._uploads = {}  # The name and the bytes so far of each, by id.
        self._numbers = itertools.count(1)
        self._lock = threading.Lock()

    def answer(self, request):
        url = urlsplit(request.path)
        query = dict(parse_qsl(url.query, keep_blank_values=True))
        bucket, _, resource = url.path.partition("/b/")[2].partition("/")
        try:
            if bucket != BUCKET:
                raise RefusedError(404, "The specified bucket does not exist.")
            with self._lock:
                status, body, headers = self._route(request, resource, query)
        except RefusedError as error:
            status, message = error.args
            body, headers = {"error": {"code": status, "message": message}}, {}
        request.reply(status, json.dumps(body).encode() if type(body) is dict else body, headers)

    def _route(self, request, resource, query):
        if not resource:
            return 200, {"kind": "storage#bucket", "name": BUCKET}, {}
        if "upload_id" in query:
            return self._continue_upload(request, query["upload_id"])
        if request.command == "POST":
            return self._insert(request, query)
        if resource == "o":
            return 200, self._list(query), {}
        name = unquote(resource.removeprefix("o/"))
        blob = self.blobs.get(name)
        if blob is None or int(query.get("generation", blob.generation)) != blob.generation:
            raise RefusedError(404, f"No such object: {BUCKET}/{name}")
        if request.command == "DELETE":
            del self.blobs[name]
            return 204, b"", {}
        if query.get("alt") != "media":
            return 200, self._describe(name), {}
        headers = {"x-goog-generation": blob.generation}
        if not (wanted := re.fullmatch(r"bytes=(\d+)-(\d*)", request.headers["Range"] or "")):
            return 200, blob.data, headers
        first = int(wanted[1])
        data = memoryview(blob.data)[first : int(wanted[2] or len(blob.data)) + 1]
        if not data:
            raise RefusedError(416, "Request range not satisfiable")
        given = f"bytes {first}-{first + len(data) - 1}/{len(blob.data)}"
        return 206, data, headers | {"Content-Range": given}

    def _describe(self, name):
        blob = self.blobs[name]
        time = dt.datetime.fromtimestamp(blob.time, dt.UTC).strftime("%Y-%m-%dT%H:%M:%S.%fZ")
        return {
            "kind": "storage#object",
            "bucket": BUCKET,
            "name": name,
            "size": str(len(blob.data)),
            "generation": str(blob.generation),
            "timeCreated": time,
            "metadata": self._metadata.get(name, {}),
        }

    def _insert(self, request, query):
        if query["uploadType"] == "resumable":
            upload = str(next(self._numbers))
            name = query.get("name") or json.loads(request.body)["name"]
            self._uploads[upload] = (name, bytearray())
            where = f"http://{request.headers['Host']}/upload/storage/v1/b/{BUCKET}/o"
            return 200, b"", {"Location": f"{where}?upload_id={upload}"}
        boundary = request.headers["Content-Type"].partition("boundary=")[2].encode()
        sections = request.body.split(b"\r\n--" + boundary)[:2]
        fields, data = (section.partition(b"\r\n\r\n")[2] for section in sections)
        name = query["name"]
        if query.get("ifGenerationMatch") == "0" and name in self.blobs:
            raise RefusedError(412, "Precondition Failed")
        self.blobs[name], self._metadata[name] = Blob(data), json.loads(fields).get("metadata", {})
        return 200, self._describe(name), {}

    def _continue_upload(self, request, upload):
        name, data = self._uploads[upload]
        if data is None:
            return 200, self._describe(name), {}
        first, total = re.fullmatch(
            r"bytes (\d*).*/(.+)", request.headers["Content-Range"]
        ).groups()
        if first:
            data[int(first) :] = request.body
        if total != str(len(data)):
            return 308, b"", {"Range": f"bytes=0-{len(data) - 1}"} if data else {}
        self.blobs[name], self._uploads[upload] = Blob(bytes(data)), (name, None)
        return 200, self._describe(name), {}

    def _list(self, query):
        prefix, entries = query.get("prefix", ""), {}
        for name in filter(lambda name: name.startswith(prefix), self.blobs):
            end = name.find("/", len(prefix)) + 1 if query.get("delimiter") else 0
            if end:
                entries.setdefault(name[:end], set()).add("prefixes")
            if not end or (end == len(name) and query.get("includeTrailingDelimiter") == "true"):
                entries.setdefault(name, set()).add("items")
        names = sorted(name for name in entries if name > query.get("pageToken", ""))
        page = {"nextPageToken": names[PAGE - 1]} if len(names) > PAGE else {}
        return page | {
            "items": [self._describe(name) for name in names[:PAGE] if "items" in entries[name]],
            "prefixes": [name for name in names[:PAGE] if "prefixes" in entries[name]],
        }
