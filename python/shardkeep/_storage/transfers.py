"""How many requests are in flight, and how large each is, whichever client sends them."""

import contextlib
import numbers
import os
from typing import Any

from shardkeep import _core
from shardkeep._errors import ArgumentError


def transfer_settings(concurrency: Any = None, part_size: Any = None) -> _core.TransferSettings:
    """From these two `storage_options`, or else the environment, or else the size of the host."""
    settings = _core.TransferSettings.for_this_host()
    requests = _setting("concurrency", concurrency, "requests", 1, _core.MAX_CONCURRENCY)
    size = _setting("part_size", part_size, "bytes", _core.MIN_PART_BYTES, _core.MAX_PART_BYTES)
    settings.concurrency = requests or settings.concurrency
    settings.part_bytes = size or settings.part_bytes
    return settings


def _setting(name: str, value: Any, unit: str, least: int, most: int) -> int | None:
    source = f"storage_options: {name}"
    if value is None:
        source = f"SHARDKEEP_BUCKET_{name.upper()}"
        if not (text := os.environ.get(source)):
            return None
        value = int(text) if text.isdecimal() else text
    if unit == "bytes" and isinstance(value, str):
        with contextlib.suppress(ArgumentError):
            value = _core.parse_size(value)
    is_whole = isinstance(value, numbers.Integral) and not isinstance(value, bool)
    if not is_whole or not least <= value <= most:
        raise ArgumentError(f"{source} must be a whole number of {unit} from {least} to {most}")
    return int(value)
