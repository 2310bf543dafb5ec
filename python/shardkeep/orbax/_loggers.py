"""The loggers that take a manager's record of each save and restore."""

import abc
import dataclasses
import importlib
import logging
from typing import Any

from shardkeep._backend import MissingExtraError, monitoring

_log = logging.getLogger("shardkeep")

SaveStepStatistics = monitoring.SaveStepStatistics
RestoreStepStatistics = monitoring.RestoreStepStatistics


def record_saved_duration(checkpoint_start_time: float) -> None:
    """Reports a save that the program has made by itself. Flax calls it."""
    monitoring.note_save_began(checkpoint_start_time)


class AbstractLogger(abc.ABC):
    """Takes a manager's records."""

    @abc.abstractmethod
    def log_entry(self, msg: Any, *args: Any, **kwargs: Any) -> None:
        """Is given a dict with the fields of a class in `step_statistics`."""


class StandardLogger(AbstractLogger):
    """Writes to Python's logger `shardkeep`, at the level INFO."""

    def log_entry(self, msg: Any, *args: Any, **kwargs: Any) -> None:
        """Logs one record."""
        _log.info(msg, *args, **kwargs)


class CompositeLogger(AbstractLogger):
    """Passes each record on to several loggers."""

    def __init__(self, *loggers: AbstractLogger) -> None:
        self._loggers = loggers

    def log_entry(self, entry: Any) -> None:
        """Logs one record."""
        for logger in self._loggers:
            logger.log_entry(entry)


@dataclasses.dataclass
class CloudLoggerOptions:
    """Where a `CloudLogger` writes. `client` is one of `google.cloud.logging`."""

    job_name: str = "checkpoint_job"
    logger_name: str = "checkpoint_logger"
    client: Any = None
    checkpoint_metadata: Any = None


class CloudLogger(AbstractLogger):
    """Writes to Google Cloud Logging, from where MaxText computes its goodput."""

    def __init__(self, options: CloudLoggerOptions | None = None) -> None:
        self.options = options = options or CloudLoggerOptions()
        self.job_name, self.log_name = options.job_name, options.logger_name
        try:
            client = options.client or importlib.import_module("google.cloud.logging").Client()
        except ImportError:
            raise MissingExtraError(
                "CloudLogger needs `pip install google-cloud-logging`"
            ) from None
        self._logger = client.logger(self.log_name)

    def log_entry(self, entry: dict[str, Any], severity: str | None = "INFO") -> None:
        """Logs one record, with the job's name."""
        self._logger.log_struct({**entry, "job_name": self.job_name}, severity=severity or "INFO")
