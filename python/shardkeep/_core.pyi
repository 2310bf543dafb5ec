"""The C++ core of shardkeep. Private: use the package instead."""

from collections.abc import Callable, Sequence
import enum
from typing import Annotated, Any, overload

import numpy
from numpy.typing import NDArray


VERSION: str = '0.1.0'

def printable(arg: str, /) -> str: ...

class ContainerKind(enum.Enum):
    DICT = 0

    LIST = 1

    TUPLE = 2

    NAMED_TUPLE = 3

    ORDERED_DICT = 4

    OBJECT = 5

    PER_PROCESS = 6

class KeyType(enum.Enum):
    STRING = 0

    INDEX = 1

    INTEGER = 2

    LITERAL = 3

class ArrayForm(enum.Enum):
    NUMPY = 0

    JAX = 1

    NUMPY_SCALAR = 2

    PYTHON_SCALAR = 3

    BYTES = 4

class LeafKind(enum.Enum):
    ARRAY = 0

    STRING = 1

    NONE = 2

    EMPTY = 3

    INTEGER = 4

    STATIC = 5

    JSON = 6

class Container:
    def __init__(self, kind: ContainerKind, type_name: str = '') -> None: ...

    @property
    def kind(self) -> ContainerKind: ...

    @property
    def type_name(self) -> str: ...

class Key:
    def __init__(self, arg0: str, arg1: KeyType, arg2: Container, /) -> None: ...

    @property
    def text(self) -> str: ...

    @property
    def type(self) -> KeyType: ...

    @property
    def parent(self) -> Container: ...

def shown(arg: Sequence[Key], /) -> str: ...

MAX_TREE_DEPTH: int = 256

class Sharding:
    def __init__(self, mesh_shape: Sequence[int], axis_names: Sequence[str], axis_types: Sequence[str], device_ids: Sequence[int], spec: Sequence[Sequence[str]], device: str) -> None: ...

    @property
    def mesh_shape(self) -> list[int]: ...

    @property
    def axis_names(self) -> list[str]: ...

    @property
    def spec(self) -> list[list[str]]: ...

    @property
    def device(self) -> str: ...

def is_dtype(arg: str, /) -> bool: ...

class Leaf:
    @staticmethod
    def of_array(path: Sequence[Key], dtype: str, shape: Sequence[int], form: ArrayForm, key_impl: str = '', sharding: Sharding | None = None) -> Leaf: ...

    @staticmethod
    def of_text(arg0: Sequence[Key], arg1: LeafKind, arg2: str, /) -> Leaf: ...

    @staticmethod
    def of_empty(arg0: Sequence[Key], arg1: Container, /) -> Leaf: ...

    @property
    def path(self) -> list[Key]: ...

    @property
    def kind(self) -> LeafKind: ...

    @property
    def empty(self) -> Container: ...

    @property
    def name(self) -> str: ...

    @property
    def text(self) -> str: ...

    @property
    def lost(self) -> str: ...

    @property
    def dtype(self) -> str: ...

    @property
    def shape(self) -> list[int]: ...

    @property
    def form(self) -> ArrayForm: ...

    @property
    def key_impl(self) -> str: ...

    @property
    def sharding(self) -> Sharding | None: ...

    @property
    def per_process_depth(self) -> int | None: ...

class Location:
    @property
    def url(self) -> str: ...

def open_local(arg: bytes, /) -> Location: ...

class BucketUrl:
    @property
    def scheme(self) -> str: ...

    @property
    def bucket(self) -> str: ...

def parse_bucket_url(arg: bytes, /) -> BucketUrl | None: ...

class RetryPolicy:
    def __init__(self) -> None: ...

    @property
    def retries(self) -> int: ...

    @retries.setter
    def retries(self, arg: int, /) -> None: ...

    @property
    def first_pause_s(self) -> float: ...

    @first_pause_s.setter
    def first_pause_s(self, arg: float, /) -> None: ...

    @property
    def longest_pause_s(self) -> float: ...

    @property
    def patience_s(self) -> float: ...

def open_bucket(url: BucketUrl, client: object, policy: RetryPolicy) -> Location: ...

DEFAULT_TIMEOUT_S: float = 600.0

class Group:
    @overload
    def __init__(self) -> None: ...

    @overload
    def __init__(self, exchange: object, rank: int, size: int, operation: str, timeout_s: float) -> None: ...

    @property
    def rank(self) -> int: ...

    @property
    def size(self) -> int: ...

    def abort(self, arg: str, /) -> None: ...

class Sources:
    def __init__(self) -> None: ...

    def add(self, leaf: int, origins: Sequence[Sequence[int]], arrays: list[Any]) -> None: ...

    def remove(self, leaves: Sequence[int]) -> None: ...

    def clear(self) -> None: ...

class Placement:
    def __init__(self, shard_shape: Sequence[int], holders: Sequence[Sequence[int]]) -> None: ...

class SaveOptions:
    def __init__(self, overwrite: bool, compression: str | None, memory_limit: int | None, background: bool, shared: bool) -> None: ...

class SaveInput:
    def __init__(self, leaves: Sequence[Leaf], placements: Sequence[Placement | None], metadata: str, metrics: str, has_items: bool) -> None: ...

class SaveStats:
    @property
    def bytes(self) -> int: ...

    @property
    def pause_s(self) -> float: ...

    @property
    def duration_s(self) -> float: ...

class PendingSave:
    def wait_until_done(self) -> None: ...

    def wait(self) -> SaveStats: ...

    def failed(self) -> bool: ...

    def done(self) -> bool: ...

def finish_pending_saves() -> None: ...

class Window:
    @property
    def regions(self) -> list[tuple[int, list[int], list[int]]]: ...

class Save:
    @staticmethod
    def begin(arg0: Location, arg1: SaveInput, arg2: Sources, arg3: SaveOptions, arg4: Group, /) -> Save:
        """Uses up the input and the group."""

    def windows(self) -> list[Window]: ...

    def capture(self, sources: Sources, window: Window | None = None) -> None: ...

    def finish(self) -> SaveStats: ...

    def detach(self) -> PendingSave: ...

    def abort(self, arg: str, /) -> None: ...

class Shards:
    def __init__(self, shape: Sequence[int], origins: Sequence[Sequence[int]]) -> None: ...

class Checkpoint:
    @staticmethod
    def open(arg: Location, /) -> Checkpoint: ...

    @property
    def url(self) -> str: ...

    @property
    def sole_item(self) -> str: ...

    @property
    def format(self) -> str: ...

    @property
    def metadata(self) -> str: ...

    @property
    def metrics(self) -> str: ...

    @property
    def committed_ns(self) -> int: ...

    @property
    def leaves(self) -> list[Leaf]: ...

    def match(self, targets: Sequence[Leaf], any_arrays: Sequence[int], keep_missing: bool, ignore_extra: bool) -> list[int | None]: ...

    def check_not_lost(self, arg: Sequence[int], /) -> None: ...

    def read(self, arg: Sequence[tuple[int, str, Shards | None]], /) -> list[tuple[Annotated[NDArray[numpy.uint8], dict(shape=(None,))], int]]: ...

    def warn_of_faults(self) -> None: ...

    def was_replaced(self, arg: Location, /) -> bool: ...

class Retention:
    def __init__(self, newest: int | None, multiple: int | None, best: int | None, interval_s: float | None, metric: str, higher_is_better: bool) -> None: ...

class TriggerOptions:
    def __init__(self, period_s: float | None, signals: Sequence[int], grace_s: float | None) -> None: ...

class StepNaming:
    def __init__(self, prefix: str | None, digits: int | None) -> None: ...

class ManagerOptions:
    def __init__(self, every_steps: int | None, trigger: TriggerOptions, retention: Retention, naming: StepNaming, metadata: str, read_only: bool, shared: bool) -> None: ...

class Due(enum.Enum):
    NO = 0

    YES = 1

    PREEMPTED = 2

class Manager:
    @staticmethod
    def open(arg0: Location, arg1: ManagerOptions, arg2: Group, /) -> Manager: ...

    def check(self, arg0: int, arg1: bool, /) -> Due: ...

    def start_save(self, arg0: int, arg1: Due, arg2: Callable[[Location, Group], Save], /) -> PendingSave: ...

    def wait(self) -> None: ...

    def resume(self, try_load: Callable[[Location], str | None], readers: Group | None) -> int | None: ...

    def steps(self) -> list[int]: ...

    def find(self, step: int | None) -> Location: ...

    def best(self) -> int | None: ...

    def metadata(self) -> str: ...

    def wait_for_steps(self, arg0: int, arg1: float, /) -> list[int]: ...

    def delete(self, arg: int, /) -> None: ...

    def rewind(self, arg: int, /) -> None: ...

    def close(self) -> bool: ...

    def release(self) -> None: ...

    def abandon(self, arg: str, /) -> None: ...

class Problem:
    @property
    def kind(self) -> str: ...

    @property
    def loses_data(self) -> bool: ...

    @property
    def message(self) -> str: ...

class Verdict:
    @property
    def url(self) -> str: ...

    @property
    def state(self) -> str: ...

    @property
    def problems(self) -> list[Problem]: ...

    @property
    def lost(self) -> list[list[Key]]: ...

    @property
    def non_finite(self) -> list[tuple[list[Key], int, int]]: ...

    @property
    def other_items(self) -> list[str]: ...

    @property
    def checksums(self) -> str: ...

class Verification(Verdict):
    @property
    def steps(self) -> list[tuple[int, Verification]]: ...

    @property
    def newest_intact(self) -> int | None: ...

    @property
    def text(self) -> str: ...

def verify(location: Location, quick: bool, nan: bool) -> Verification: ...

class RepairReport:
    @property
    def found(self) -> Verdict: ...

    @property
    def actions(self) -> list[str]: ...

    @property
    def changed(self) -> bool: ...

    @property
    def filled(self) -> list[list[Key]]: ...

    @property
    def lost(self) -> list[list[Key]]: ...

    @property
    def obstacle(self) -> str: ...

    @property
    def text(self) -> str: ...

def repair(location: Location, out: Location | None, in_place: bool, dry_run: bool, fill_from: Location | None) -> RepairReport: ...

def tree_text(checkpoint: Checkpoint, rows: int | None = None) -> str: ...

def tree_html(checkpoint: Checkpoint, rows: int) -> str: ...

def run_command_line(arguments: Sequence[bytes], locate: Callable[[bytes], Location]) -> int: ...
