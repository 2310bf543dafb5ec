"""What a `Manager` raises and returns."""

import dataclasses
import signal
import weakref
from collections.abc import Iterator
from typing import Any

from shardkeep import _core

_TERMINATED = 128 + signal.SIGTERM


class Preempted(SystemExit):
    """The job was told to stop, and has saved. Uncaught, it exits with status 143, as SIGTERM does.

    Attributes:
        step: The step that every process has just saved. None if the notice came after the last
            call of `save`, and so is raised on closing the manager.
        signal: The number of the signal that came, to this process or another.
    """

    __module__ = "shardkeep"

    def __init__(self, step: int | None = None, signal: int = signal.SIGTERM) -> None:
        super().__init__(_TERMINATED)
        self.step = step
        self.signal = signal

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.step, int(self.signal))

    def __str__(self) -> str:
        saved = "after the last save" if self.step is None else f"and step {self.step} is saved"
        return f"{_core.signal_name(self.signal)} came {saved}"


@dataclasses.dataclass(frozen=True)
class Cost:
    """What checkpoints have cost a run, over all its jobs. It prints as a sentence.

    Attributes:
        saves: How many were started.
        pause: Seconds for which the loop was resuming, capturing, or waiting for a save.
        elapsed: Seconds for which a manager that saved was open.
        share: `pause` over `elapsed`.
    """

    __module__ = "shardkeep"

    saves: int
    pause: float
    elapsed: float
    share: float

    def __str__(self) -> str:
        return _core.RunCost(self.saves, self.pause, self.elapsed).text


@dataclasses.dataclass(frozen=True)
class Resumed:
    """What a resume loaded, and where this process's arrays came from.

    The bytes are as stored, without checksums.

    Attributes:
        step: Its number. None for a `start_from` that has none.
        seconds: How long `resume` took.
        local_bytes: From this host's local folder.
        peer_bytes: From other processes: from their local folders, or read together with them.
        storage_bytes: From the run's durable storage.
    """

    __module__ = "shardkeep"

    step: int | None
    seconds: float
    local_bytes: int
    peer_bytes: int
    storage_bytes: int


class Following:
    """One call of `Manager.follow`. Its hold ends with the loop, the manager or the program."""

    def __init__(self, follower: _core.RunFollower) -> None:
        self._follower = follower
        self.release = weakref.finalize(self, follower.release)

    def steps(self, timeout_s: float) -> Iterator[int]:
        try:
            while self.release.alive and (step := self._follower.next(timeout_s)) is not None:
                yield step
        finally:
            self.release()
