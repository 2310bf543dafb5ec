"""The requests of the XML API that obstore has no call for. Each function tries once."""

import base64
import hashlib
from collections.abc import Iterator
from datetime import datetime
from typing import TYPE_CHECKING, Any
from urllib.parse import unquote_plus
from xml.sax.saxutils import escape

from shardkeep._storage.cloud.connections import StatusError
from shardkeep._storage.cloud.service import Access, Service
from shardkeep._storage.cloud.xml_text import element, elements
from shardkeep._storage.object_client import NO_ANSWER, ObjectInfo, is_usable_key

if TYPE_CHECKING:
    from typing_extensions import Buffer


def begin_upload(service: Service, access: Access, key: str) -> str:
    headers = service.upload_headers(beginning=True)
    if service.checksums_parts():
        headers["x-amz-checksum-algorithm"] = "SHA256"
    answer = service.send(access, "POST", key, {"uploads": ""}, headers, b"")
    return _required(element(answer.data.decode(), "UploadId"), "the id of the upload")


def put_part(
    service: Service, access: Access, key: str, upload: str, number: int, body: "Buffer"
) -> str:
    """The receipt is the part's entry in the request that completes the upload."""
    headers, checksum = service.upload_headers(beginning=False), ""
    if service.checksums_parts():
        digest = base64.b64encode(hashlib.sha256(body).digest()).decode()
        headers["x-amz-checksum-sha256"] = digest
        checksum = f"<ChecksumSHA256>{digest}</ChecksumSHA256>"
    query = {"partNumber": number, "uploadId": upload}
    answer = service.send(access, "PUT", key, query, headers, body)
    tag = escape(_required(answer.headers.get("ETag"), "the ETag of the part"))
    return f"<Part><PartNumber>{number}</PartNumber><ETag>{tag}</ETag>{checksum}</Part>"


def complete_upload(
    service: Service, access: Access, key: str, upload: str, receipts: list[str]
) -> None:
    body = f"<CompleteMultipartUpload>{''.join(receipts)}</CompleteMultipartUpload>".encode()
    headers = service.upload_headers(beginning=False) | {"Content-Type": "application/xml"}
    answer = service.send(access, "POST", key, {"uploadId": upload}, headers, body)
    # S3 sends the status before it starts on the work, and a later failure as the text.
    text = answer.data.decode(errors="replace")
    if "<CompleteMultipartUploadResult" not in text:
        raise StatusError(500, text, answer.headers)


def abort_upload(service: Service, access: Access, key: str, upload: str) -> None:
    service.send(access, "DELETE", key, {"uploadId": upload})


def list_uploads(service: Service, access: Access, key: str) -> list[str]:
    query = {"uploads": "", "prefix": service.uploads_prefix(key)}
    markers = {"key-marker": "NextKeyMarker", "upload-id-marker": "NextUploadIdMarker"}
    return [
        element(upload, "UploadId")
        for page in _pages(service, access, query, markers)
        for upload in elements(page, "Upload")
        if element(upload, "Key") == key
    ]


def usable_listing(
    service: Service, access: Access, folder: str, recursive: bool
) -> tuple[list[ObjectInfo], list[str]]:
    """Leaves out keys such as "run//log", for which obstore refuses a whole listing."""
    query = {"list-type": "2", "prefix": folder and f"{folder}/", "encoding-type": "url"}
    if not recursive:
        query["delimiter"] = "/"
    objects: list[ObjectInfo] = []
    folders: list[str] = []
    for page in _pages(service, access, query, {"continuation-token": "NextContinuationToken"}):
        decode = unquote_plus if element(page, "EncodingType") == "url" else str
        for each in elements(page, "Contents"):
            time = datetime.fromisoformat(element(each, "LastModified"))
            key = decode(element(each, "Key")).removesuffix("/")
            objects.append((key, int(element(each, "Size")), int(time.timestamp() * 1e9), ""))
        for each in elements(page, "CommonPrefixes"):
            folders.append(decode(element(each, "Prefix")).removesuffix("/"))  # noqa: PERF401
    return [each for each in objects if is_usable_key(each[0])], [*filter(is_usable_key, folders)]


def _pages(
    service: Service, access: Access, query: dict[str, str], markers: dict[str, str]
) -> Iterator[str]:
    """`markers` has each parameter that asks for the next page, and the element that gives it."""
    position: dict[str, str] = {}
    while True:
        page = service.send(access, "GET", query=query | position).data.decode()
        yield page
        if element(page, "IsTruncated") != "true":
            return
        position = {name: value for name, tag in markers.items() if (value := element(page, tag))}
        _required(position, "the start of the next page")


def _required(value: Any, what: str) -> str:
    if not value:
        raise StatusError(NO_ANSWER, f"<Message>the answer lacks {what}</Message>", {})
    return str(value)
