"""The folder of a Ray Train run, as one attempt of one worker sees it.

Ray, and not shardkeep, keeps the list of a run's checkpoints and deletes the old ones. So `report`
and `restore` ask `current_run` for a new name, and for the names that Ray has registered.
"""

import collections
import inspect
import json
import logging
import re
import threading
from typing import Any

from shardkeep import _core
from shardkeep._errors import ArgumentError, MissingExtraError
from shardkeep._storage import arrow_client
from shardkeep._storage.locations import StorageOptions, locate_on

_log = logging.getLogger("shardkeep")

_SUFFIX = "_shardkeep"
# Ray's default name for a checkpoint, which sorts by time.
_DATED = re.compile(r"checkpoint_\d{4}-\d\d-\d\d_\d\d-\d\d-\d\d\.\d+")
# What `report` makes. While it is written it may have a longer name.
_OURS = re.compile(rf"{_DATED.pattern}{_SUFFIX}(?=$|\.orbax-checkpoint-tmp-)")
# The file that commits a checkpoint.
_RECORD = "_SHARDKEEP"
# Ray takes reports at its own pace and queues them without limit, and a failure loses the queue.
# So this bounds how many committed checkpoints a failure can cost.
_MOST_QUEUED_REPORTS = 4


class RunFolder:
    """Ray's list of checkpoints, and the folders that go with it."""

    def __init__(self, train: Any, storage: Any) -> None:
        self._train = train
        self.storage = storage
        self._queued: collections.deque[threading.Event] = collections.deque()
        self.has_reported = False
        self.own_names: set[str] = set()  # Each is added before its folder is made.

    def new_name(self) -> str:
        """Never one that has been used: Ray would delete the new checkpoint for the old."""
        return f"{self.storage.make_default_checkpoint_dir_name()}{_SUFFIX}"

    def checkpoint(self, name: str) -> Any:
        return self._train.Checkpoint(self._path(name), self.storage.storage_filesystem)

    def locate(self, name: str, options: StorageOptions, *, writable: bool) -> _core.Location:
        filesystem = self.storage.storage_filesystem
        return locate_on(filesystem, self._path(name), options, writable=writable)

    def registered(self, timeout: float) -> list[str]:
        """The names, once Ray has taken this worker's reports or the time is up."""
        committed = self._train.CheckpointConsistencyMode.COMMITTED
        reported = self._train.get_all_reported_checkpoints(committed, timeout_s=timeout)
        return [self._name_of(each.checkpoint) for each in reported]

    def oldest_first(self, names: list[str]) -> list[str]:
        """Ray lists by score if there is one, and keeps the order of the reports in a file.

        Nothing else is sure: users choose names, clocks are set back, and `get_checkpoint` misses
        those that only other workers reported.
        """
        if len(names) < 2:
            return names
        try:
            path = self.storage.checkpoint_manager_snapshot_path
            with self.storage.storage_filesystem.open_input_stream(path) as file:
                snapshot = json.loads(file.read())
            listed = (each["checkpoint_dir_name"] for each in snapshot["checkpoint_results"])
            places = dict(zip(listed, snapshot["checkpoint_report_indices"], strict=True))
            return sorted(names, key=places.__getitem__)
        except (AttributeError, LookupError, OSError, TypeError, ValueError):
            # The file is being rewritten, or this release of Ray has another.
            if all(map(_DATED.match, names)):
                names = sorted(names)
            latest = self._train.get_checkpoint()
            return sorted(names, key=lambda name: bool(latest) and name == self._name_of(latest))

    def wait_for_room(self, timeout: float) -> None:
        while len(self._queued) >= _MOST_QUEUED_REPORTS:
            self._queued.popleft().wait(min(timeout, threading.TIMEOUT_MAX))

    def enqueue(self) -> threading.Event:
        """Counts a report until the event is set."""
        self._queued.append(threading.Event())
        return self._queued[-1]

    def remove_leftovers(self, registered: list[str]) -> None:
        """Removes what earlier attempts saved and Ray never heard of, which nobody else would.

        A whole checkpoint goes only if it is newer than all that Ray knew, and Ray knew some: the
        others may be those of a run whose list has been lost.
        """
        filesystem = self.storage.storage_filesystem
        newest = max(filter(_DATED.match, registered), default=None)
        try:
            for name in arrow_client.names_in(filesystem, self._path("")):
                ours = _OURS.match(name)
                if not ours or ours[0] in registered or ours[0] in self.own_names:
                    continue
                record = filesystem.get_file_info(self._path(f"{name}/{_RECORD}"))
                if (newest and name > newest) or not record.is_file:
                    _core.delete_abandoned_step(self.locate(name, None, writable=True))
                    arrow_client.remove_if_empty(filesystem, self._path(name))
                    _log.info("removed %s, which an earlier attempt left", self._path(name))
        except Exception as error:
            _log.warning("could not remove what an earlier attempt left: %s", error)

    def _path(self, name: str) -> str:
        return str(self.storage.build_checkpoint_path_from_name(name))

    def _name_of(self, checkpoint: Any) -> str:
        return str(self.storage.extract_checkpoint_dir_name_from_path(checkpoint.path))


_current: RunFolder | None = None


def current_run(train: Any, worker: Any) -> RunFolder:
    """The run of the worker whose context this is."""
    global _current  # noqa: PLW0603
    listing = getattr(train, "get_all_reported_checkpoints", None)
    if listing is None or "timeout_s" not in inspect.signature(listing).parameters:
        raise MissingExtraError(
            "shardkeep.ray.report and restore need Ray 2.56 or later. Upgrade Ray, or use sk.save "
            "and sk.load with a folder."
        )
    try:
        storage = worker.get_storage()
    except NotImplementedError:
        raise ArgumentError(
            "with num_workers=0 a Ray Train run has no storage. Start at least one worker, or use "
            "sk.save and sk.load with a folder."
        ) from None
    if _current is None or _current.storage is not storage:
        _current = RunFolder(train, storage)
    return _current
