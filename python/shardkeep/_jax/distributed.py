"""The processes of `jax.distributed`, as the core needs them.

A collective call takes a `new_group`, whose messages go through the key-value store of JAX's
coordination service. Whatever may raise before the core has that group runs inside `aborting`.
"""

import contextlib
import functools
import ipaddress
import os
import pathlib
import re
import struct
import sys
from collections.abc import Iterator
from typing import Any

from shardkeep import _core, _forks
from shardkeep._arguments.checks import Duration, seconds
from shardkeep._errors import ArgumentError
from shardkeep._jax import private_api

# The states of a socket in /proc/net/tcp.
_ESTABLISHED, _LISTENING = "01", "0A"


class _Coordinator:
    """The Python side of src/group/coordinator.h, which has the contract of each method."""

    def __init__(self, client: Any) -> None:
        self._client = client

    def put(self, key: str, value: bytes) -> None:
        self._client.key_value_set_bytes(key, value, allow_overwrite=True)

    def get(self, key: str, timeout_ms: int) -> bytes | None:
        try:
            # The service remembers each wait until its key is set, so polling must not be one.
            if timeout_ms == 0:
                return bytes(self._client.key_value_try_get_bytes(key))
            return bytes(self._client.blocking_key_value_get_bytes(key, timeout_ms))
        except RuntimeError as error:
            if str(error).startswith(("DEADLINE_EXCEEDED", "NOT_FOUND")):
                return None
            raise

    def get_all(self, directory: str) -> dict[str, bytes]:
        pairs = self._client.key_value_dir_get_bytes(directory)
        return {key.rpartition("/")[2]: bytes(value) for key, value in pairs}

    def remove(self, key: str) -> None:
        self._client.key_value_delete(key)


def rank_and_size() -> tuple[int, int]:
    """This process's index and the number of processes: (0, 1) outside `jax.distributed`."""
    if private_api.coordination_client() is None:
        return 0, 1
    if _forks.has_parents_client() and not private_api.has_backends():
        # Starting them would take the other processes, which a forked child cannot reach.
        return private_api.given_rank_and_size()
    jax = sys.modules["jax"]
    return jax.process_index(), jax.process_count()


def new_group(timeout: Duration, *, alone: bool = False) -> _core.Group:
    """The processes of the next collective operation."""
    timeout = seconds("timeout", timeout)
    if not timeout > 0:
        raise ArgumentError(f"timeout must be a positive number of seconds, not {timeout!r}")
    rank, size = (0, 1) if alone else rank_and_size()
    if size == 1:
        return _core.Group()
    if _forks.has_parents_client():
        raise ArgumentError(
            f"this process was forked from process {rank} of a job, and cannot take its place "
            "among the others. Make this call there, or use alone=True."
        )
    client = private_api.coordination_client()
    return _core.Group(_Coordinator(client), rank, size, _membership(client), timeout)


def network() -> _core.Network:
    """How the processes pass each other bytes. Nothing listens until the core has a use for it."""
    patience = os.environ.get("SHARDKEEP_PEER_TIMEOUT") or _core.DEFAULT_PEER_TIMEOUT_S
    # gRPC also takes "dns:///host:port".
    coordinator = private_api.coordinator_address().rpartition("/")[2]
    own = os.environ.get("SHARDKEEP_PEER_ADDRESS") or _address_of_coordinator_here(coordinator)
    return _core.http_network(coordinator, own, seconds("SHARDKEEP_PEER_TIMEOUT", patience))


@functools.lru_cache(maxsize=1)
def _address_of_coordinator_here(coordinator: str) -> str:
    """On the coordinator's machine, the address at which other machines have connected to it.

    There its name often leads to the loopback interface, which those cannot reach.
    """
    port = coordinator.rpartition(":")[2]
    if not port.isdecimal():
        return ""
    tables = "".join(table.read_text() for table in pathlib.Path("/proc/net").glob("tcp*"))
    sockets = re.findall(rf": (\w+):{int(port):04X} \S+ (\w\w) ", tables)
    # Elsewhere, an outgoing connection may have the same port by chance.
    if all(state != _LISTENING for _, state in sockets):
        return ""
    for host in (host for host, state in sockets if state == _ESTABLISHED):
        words = struct.unpack(f">{len(host) // 8}I", bytes.fromhex(host))
        address = ipaddress.ip_address(struct.pack(f"={len(words)}I", *words))
        address = getattr(address, "ipv4_mapped", None) or address
        if not address.is_loopback:
            return str(address)
    return ""


@functools.lru_cache(maxsize=1)
def _membership(client: Any) -> _core.Membership:
    """It counts the collective calls, anew each time that `jax.distributed` is started."""
    return _core.Membership()


@contextlib.contextmanager
def aborting(party: _core.Group | _core.Save) -> Iterator[None]:
    """Tells the other processes of a failure here, so that they do not wait for this one."""
    try:
        yield
    except BaseException as error:
        party.abort(f"{type(error).__name__}: {error}")
        raise
