"""What the core needs of a library to keep checkpoints in a bucket."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Protocol, TypeAlias

if TYPE_CHECKING:
    from typing_extensions import Buffer

# The key, the size, the time of the last change in nanoseconds, and an opaque version.
ObjectInfo: TypeAlias = tuple[str, int, int, str]

# The status of a request that got no complete answer.
NO_ANSWER = 0
# The code for no connection to an endpoint that has never answered.
UNREACHED = "Unreached"


class ObjectClient(Protocol):
    """The Python side of src/store/bucket/object_client.h, which has each method's contract.

    The core calls it from many threads at once, and owns retries, error classes and redaction.
    """

    def head(self, key: str) -> ObjectInfo: ...

    def listing(self, folder: str, recursive: bool) -> tuple[list[ObjectInfo], list[str]]: ...

    def get(self, key: str, max_bytes: int) -> "Buffer | None": ...

    def get_range(self, key: str, offset: int, size: int) -> "Buffer": ...

    def put(self, key: str, body: "Buffer", if_version: str | None) -> None: ...

    def upload(
        self, key: str, part_bytes: int, next_part: "Callable[[], Buffer | None]"
    ) -> None: ...

    def abort_uploads(self, key: str) -> None: ...

    def copy(self, source: str, key: str) -> None: ...

    def delete(self, key: str) -> None: ...

    def secrets(self) -> list[str]: ...

    def explain(self, error: BaseException) -> tuple[int, str, str]:
        """The HTTP status, the service's code and a text for whatever another method raised."""
