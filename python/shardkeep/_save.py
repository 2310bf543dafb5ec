"""`save` and `save_async`, which write one checkpoint, and what the latter returns.

Both capture the tree through `_saving`. `save` then finishes the save on the caller's thread, and
`save_async` leaves that to a thread of the core.
"""

import dataclasses
import time
from typing import Any, Literal, TypeAlias

from shardkeep import _core
from shardkeep._arguments.checks import Duration, Size, json_object, save_options
from shardkeep._jax import distributed
from shardkeep._jax.monitoring import SaveEvents
from shardkeep._progress import progress_bar
from shardkeep._ray import worker_context
from shardkeep._saving.capturing import Capture, SaveRequest, start_save
from shardkeep._saving.exiting import delay_exit_for
from shardkeep._storage.locations import PathArg, StorageOptions, locate

Compression: TypeAlias = Literal["fast", "small", "zstd"] | None


@dataclasses.dataclass(frozen=True)
class SaveStats:
    """What one save cost this process.

    Attributes:
        bytes: The size of the data files that it wrote.
        pause: Seconds from the call until the tree was captured.
        duration: Seconds from the call until the commit.
        reused_bytes: The size of the data that an incremental step shares instead of writing it.
    """

    bytes: int
    pause: float
    duration: float
    reused_bytes: int = 0


class PendingSave:
    """A save that has captured its tree and is being written. `save_async` returns one."""

    def __init__(
        self,
        pending: _core.PendingSave,
        started: float,
        url: str,
        meter: _core.ProgressMeter,
        events: SaveEvents | None = None,
    ) -> None:
        self._pending = pending
        self._url = url
        self._meter = meter
        self._pause = time.monotonic() - started
        delay_exit_for(events.settle_when_done if events else pending.wait_until_done)

    def wait(self) -> SaveStats:
        """Returns once the checkpoint is durable, or raises the error that stopped it."""
        if not self._pending.done():
            with progress_bar("saving", self._meter):
                self._pending.wait()
        stats = self._pending.wait()
        duration = self._pause + stats.duration_s - stats.pause_s
        return SaveStats(stats.bytes, self._pause, duration, stats.reused_bytes)

    def done(self) -> bool:
        """Whether the save has ended, well or badly, so that `wait` returns at once."""
        return self._pending.done()

    def __repr__(self) -> str:
        state = "saved" if self._succeeded() else "failed" if self.done() else "being written"
        return f"<PendingSave {self._url!r}: {state}>"

    def _succeeded(self) -> bool:
        return self._pending.done() and not self._pending.failed()


def save(
    path: PathArg,
    tree: Any,
    overwrite: bool = False,
    compression: Compression = None,
    metadata: dict[str, Any] | None = None,
    memory_limit: Size | None = None,
    shared: bool | None = None,
    *,
    alone: bool = False,
    timeout: Duration = _core.DEFAULT_TIMEOUT_S,
    storage_options: StorageOptions = None,
) -> None:
    """Saves a pytree. On return the checkpoint is complete, and survives a power cut.

    Under `jax.distributed` every process makes the same call, and writes its own share.

    Args:
        path: A folder that does not exist yet, or is empty: local, `s3://` or `gs://`.
        tree: Any pytree of JAX or NumPy arrays, numbers, strings, bytes and None.
        overwrite: Replace a checkpoint at `path`. At every instant the old or the new one is there.
        compression: "fast", "small" or "zstd". Weights shrink by a tenth to a third.
        metadata: A dict that JSON can hold, for `inspect` to give back.
        memory_limit: The most extra memory to use, in bytes or as "2GB"; at least 1 MiB.
        shared: False if each process has a private folder, and the checkpoint is their union.
            By default that is so in a worker of Ray Train, and nowhere else.
        alone: Save from this process only, although it is one of many.
        timeout: How long to wait for another process at any one point: seconds, or as "10m".
        storage_options: For a bucket: credentials and settings that override the environment.

    Raises:
        ExistsError: `path` holds a checkpoint, without `overwrite`, or holds other files.
        StorageError: The disk failed or is full. The save has removed its files.
        TypeError: A leaf cannot be saved. Nothing has been written.
        MismatchError: The processes' trees differ.
        PeerError: Another process failed or is late.

    >>> import numpy as np, shardkeep as sk, tempfile
    >>> path = tempfile.mkdtemp()
    >>> sk.save(path, {"w": np.zeros(3)})
    >>> sk.save(path, {"w": np.ones(3)}, overwrite=True, metadata={"epoch": 2})
    """
    arguments = (path, tree, overwrite, compression, metadata, memory_limit, shared)
    with progress_bar("saving") as meter:
        _start(*arguments, alone, timeout, storage_options, meter, background=False).finish()


def save_async(
    path: PathArg,
    tree: Any,
    overwrite: bool = False,
    compression: Compression = None,
    metadata: dict[str, Any] | None = None,
    memory_limit: Size | None = None,
    shared: bool | None = None,
    *,
    alone: bool = False,
    timeout: Duration = _core.DEFAULT_TIMEOUT_S,
    storage_options: StorageOptions = None,
) -> PendingSave:
    """Like `save`, but returns once the tree is captured: it may then be changed or donated.

    Capturing copies this process's share of the tree. If `memory_limit` is smaller than that, or an
    earlier large save is still being written, the call waits for room. Pending saves finish before
    the program exits, and a failure that nobody waits for is logged as an error. The arguments are
    those of `save`.

    >>> import numpy as np, shardkeep as sk, tempfile
    >>> path, w = tempfile.mkdtemp(), np.ones(3)
    >>> pending = sk.save_async(path, {"w": w})
    >>> w += 1
    >>> stats = pending.wait()
    >>> sk.load(path)
    {'w': array([1., 1., 1.])}
    """
    started = time.monotonic()
    arguments = (path, tree, overwrite, compression, metadata, memory_limit, shared)
    meter = _core.ProgressMeter()
    captured = _start(*arguments, alone, timeout, storage_options, meter, background=True)
    url = captured.url
    return PendingSave(captured.detach(), started, url, meter)


def _start(
    path: PathArg,
    tree: Any,
    overwrite: bool,
    compression: Compression,
    metadata: dict[str, Any] | None,
    memory_limit: Size | None,
    shared: bool | None,
    alone: bool,
    timeout: Duration,
    storage_options: StorageOptions,
    meter: _core.ProgressMeter,
    *,
    background: bool,
) -> _core.Save:
    def describe(capture: Capture) -> SaveRequest:
        if not alone:
            worker_context.check_joined()
        capture.add_tree(tree)
        destination = locate(path, storage_options)
        options = save_options(
            overwrite=overwrite,
            compression=compression,
            memory_limit=memory_limit,
            background=background,
            shared=worker_context.is_shared(shared, destination),
        )
        options.meter = meter
        return SaveRequest(destination, options, json_object(metadata, "metadata"))

    return start_save(distributed.new_group(timeout, alone=alone), describe)
