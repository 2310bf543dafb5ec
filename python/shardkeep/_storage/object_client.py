"""What the core needs of a library to keep checkpoints in a bucket."""

import re
from typing import TYPE_CHECKING, Protocol, TypeAlias

if TYPE_CHECKING:
    from typing_extensions import Buffer

# The key, the size, the time of the last change in nanoseconds, and an opaque version.
ObjectInfo: TypeAlias = tuple[str, int, int, str]

# The status of a request that got no complete answer.
NO_ANSWER = 0
# The code for no connection to an endpoint that has never answered.
UNREACHED = "Unreached"
# The code for credentials that have expired, with no newer ones to be had yet.
EXPIRED = "ExpiredToken"

_UNUSABLE_KEY = re.compile(r"(^|/)\.{0,2}(/|$)|[\x00-\x1f\x7f]")


def is_usable_key(key: str) -> bool:
    """False for what `IsObjectKey` in the core refuses, which a listing must leave out."""
    return not _UNUSABLE_KEY.search(key)


class ObjectClient(Protocol):
    """The Python side of src/store/bucket/object_client.h, which has each method's contract.

    The core calls it from many threads at once, and owns retries, error classes and redaction.
    """

    def head(self, key: str) -> ObjectInfo: ...

    def listing(self, folder: str, recursive: bool) -> tuple[list[ObjectInfo], list[str]]: ...

    def has_objects(self, folder: str) -> bool: ...

    def keeps_empty_folders(self, folder: str) -> bool: ...

    def remove_empty_folders(self, folder: str) -> None: ...

    def get(self, key: str, max_bytes: int) -> "Buffer | None": ...

    def get_range(self, key: str, offset: int, size: int) -> "Buffer": ...

    def put(self, key: str, body: "Buffer", if_version: str | None) -> None: ...

    def list_uploads(self, key: str) -> list[str]: ...

    def copy(self, source: str, key: str) -> None: ...

    def delete(self, key: str) -> None: ...

    def secrets(self) -> list[str]: ...

    def explain(self, error: BaseException) -> tuple[int, str, str]:
        """The HTTP status, the service's code and a text for whatever another method raised."""


class MultipartClient(ObjectClient, Protocol):
    """The core asks for parts only if its `TransferSettings` have `multipart`."""

    def begin_upload(self, key: str) -> str: ...

    def put_part(self, key: str, upload: str, number: int, body: "Buffer") -> str: ...

    def complete_upload(self, key: str, upload: str, receipts: list[str]) -> None: ...

    def abort_upload(self, key: str, upload: str) -> None: ...
