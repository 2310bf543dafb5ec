"""The handler of protocol buffers, which it stores as text. Only its use imports protobuf."""

import dataclasses
import importlib
import sys
from typing import Any

from shardkeep._backend import ArgumentError
from shardkeep.orbax._built_in import as_args
from shardkeep.orbax._job import Job, handler_path
from shardkeep.orbax._multihost import writes_shared_files
from shardkeep.orbax._registry import CheckpointArgs, CheckpointHandler, register_with_handler

PROTO_FILE = "proto.pbtxt"


def is_message_class(kind: Any) -> bool:
    """Whether it is the class of a protocol buffer."""
    base = getattr(sys.modules.get("google.protobuf.message"), "Message", ())
    return isinstance(kind, type) and issubclass(kind, base)


def write_message(file: Any, message: Any, job: Job) -> None:
    """On the one process that is to write it."""
    text = importlib.import_module("google.protobuf.text_format").MessageToString(message)
    if writes_shared_files(job):
        file.write_text(text)


def read_message(file: Any, kind: Any) -> Any:
    """The message of that class."""
    if not is_message_class(kind):
        raise ArgumentError(f"restoring a protocol buffer takes its class, and not {kind!r}")
    return importlib.import_module("google.protobuf.text_format").Parse(file.read_text(), kind())


class ProtoCheckpointHandler(CheckpointHandler):
    """One protocol buffer. Process 0's is the one that is saved."""

    def __init__(self, filename: str = PROTO_FILE, *, multiprocessing_options: Any = None) -> None:
        self._filename, self._job = filename, Job.of(multiprocessing_options)

    @classmethod
    def _like(cls, real: Any) -> "ProtoCheckpointHandler":
        return cls(real._filename)

    @classmethod
    def typestr(cls) -> str:
        """The name that stock Orbax knows it by."""
        if cls is not ProtoCheckpointHandler:
            return super().typestr()
        return f"orbax.checkpoint._src.handlers.proto_checkpoint_handler.{cls.__name__}"

    def save(self, directory: Any, *args: Any, **kwargs: Any) -> None:
        """Writes the message."""
        message = as_args(ProtoCheckpointHandler, args, kwargs, for_save=True).item
        write_message(handler_path(str(directory)) / self._filename, message, self._job)

    def restore(self, directory: Any, *args: Any, **kwargs: Any) -> Any:
        """Reads the message."""
        kind = as_args(ProtoCheckpointHandler, args, kwargs, for_save=False).item
        return read_message(handler_path(str(directory)) / self._filename, kind)


@register_with_handler(ProtoCheckpointHandler, for_save=True)
@dataclasses.dataclass
class ProtoSave(CheckpointArgs):
    """Saves a protocol buffer."""

    item: Any


@register_with_handler(ProtoCheckpointHandler, for_restore=True)
@dataclasses.dataclass
class ProtoRestore(CheckpointArgs):
    """Restores a protocol buffer of the class `item`."""

    item: Any
