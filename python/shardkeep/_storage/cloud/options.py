"""`storage_options`, checked and sorted by what uses them."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from shardkeep import _core
from shardkeep._errors import ArgumentError
from shardkeep._storage.transfers import transfer_settings

# For one request. docs/buckets.md says which links are too slow for it.
_DEFAULT_TIMEOUT_S = 60
_PEM = "-----BEGIN CERTIFICATE-----"

# The spellings of fsspec and boto3.
_ALIASES = {
    "anon": "skip_signature",
    "base_url": "endpoint",
    "endpoint_url": "endpoint",
    "key": "access_key_id",
    "region_name": "region",
    "secret": "secret_access_key",
}
_HTTP_NAMES = (
    "allow_http",
    "allow_invalid_certificates",
    "connect_timeout",
    "proxy_ca_certificate",
    "proxy_excludes",
    "proxy_url",
    "root_certificate",
    "user_agent",
)


def is_true(value: Any) -> bool:
    """As obstore reads a flag."""
    return str(value).lower() in ("true", "1", "yes", "y", "on")


class Options:
    """No message shows the value of an option, since any of them may be a secret."""

    def __init__(self, given: Mapping[str, Any]) -> None:
        if not isinstance(given, Mapping) or not all(isinstance(name, str) for name in given):
            raise ArgumentError("storage_options must be a dict whose keys are strings")
        # What nobody has taken goes to obstore, which refuses names that it does not know.
        self.rest: dict[str, Any] = {}
        for spelling, value in given.items():
            name = spelling.lower().removeprefix("aws_").removeprefix("google_")
            name = _ALIASES.get(name, name)
            if name in self.rest:
                raise ArgumentError(f"storage_options gives {name} twice")
            if value is not None:
                self.rest[name] = value

        self.http = {name: self.rest.pop(name) for name in _HTTP_NAMES if name in self.rest}
        self.timeout = self._seconds("timeout", _DEFAULT_TIMEOUT_S)
        self.policy = _core.RetryPolicy()
        self.policy.first_pause_s = self._seconds("retry_pause", self.policy.first_pause_s)
        self.has_retries = "retries" in self.rest
        retries = self.rest.pop("retries", self.policy.retries)
        if type(retries) is not int or not 0 <= retries <= 1000:
            raise ArgumentError("storage_options: retries must be a whole number from 0 to 1000")
        self.policy.retries = retries
        self.transfers = transfer_settings(
            self.rest.pop("concurrency", None), self.rest.pop("part_size", None)
        )

    def complete_http(self, prefix: str) -> None:
        """Adds the variables that obstore would read, so that every connection is made alike."""
        for name in _HTTP_NAMES:
            if value := os.environ.get(f"{prefix}{name.upper()}"):
                self.http.setdefault(name, value)
        for name in ("root_certificate", "proxy_ca_certificate"):
            if name in self.http:
                self.http[name] = _certificates(name, self.http[name])

    def take(self, name: str) -> str | None:
        value = self.rest.pop(name, None)
        if hasattr(value, "__fspath__"):
            return str(value)
        if value is not None and not isinstance(value, str):
            raise ArgumentError(f"storage_options: {name} must be a string")
        return value

    def take_flag(self, name: str, default: str | None) -> bool:
        """`default` is the value of an environment variable."""
        value = str(self.rest.pop(name, default or False)).lower()
        if value not in ("true", "1", "yes", "on", "false", "0", "no", "off"):
            raise ArgumentError(f"storage_options: {name} must be True or False")
        return is_true(value)

    def _seconds(self, name: str, default: float) -> float:
        value = self.rest.pop(name, default)
        if isinstance(value, bool) or not isinstance(value, int | float) or not 0 < value < 1e6:
            raise ArgumentError(f"storage_options: {name} must be a positive number of seconds")
        return float(value)


def _certificates(name: str, value: Any) -> str:
    """The text, given that or its file. `ssl` takes only ASCII, unlike the comments of a bundle."""
    if isinstance(value, os.PathLike) or (isinstance(value, str) and _PEM not in value):
        try:
            value = Path(value).read_bytes()
        except (OSError, ValueError) as error:
            reason = getattr(error, "strerror", "it is not a path")
            raise ArgumentError(f"cannot read the file for {name}: {reason}") from None
    text = value.decode("latin-1") if isinstance(value, bytes) else str(value)
    if _PEM not in text:
        raise ArgumentError(f"{name} must be certificates in the PEM format, or a file of them")
    return text.encode("ascii", "ignore").decode()
