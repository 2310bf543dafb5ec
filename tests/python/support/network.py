"""Several hosts on one machine, for the tests, the soak and the benchmark of fast recovery.

Each host is a network namespace, joined by a veth pair to a bridge in one more namespace. None has
a route out, so a program that listens on every interface is safe there. The namespaces have no
names: only open files and processes keep them alive, so that a crash leaves none behind.

    with Network(folder, hosts=4) as network, network.bucket(folder) as bucket:
        network.partition(network.hosts[1], network.hosts[2])
        jobs.run(function, network.hosts, env=bucket.environment)

It takes root and iproute2.
"""

import contextlib
import ctypes
import dataclasses
import os
import pathlib
import shutil
import socket
import subprocess
import tempfile

from tests.python.cloud import servers

# Reserved for documentation, so that it is no real machine's.
_SUBNET = "192.0.2"
_BUCKET_NUMBER = 200
# With frames this large, headers take under 1% of a capped link.
_MTU = 9000
_NOBODYS_HARDWARE_ADDRESS = "02:00:00:00:00:00"

# From <sched.h> and <sys/mount.h>. Python has these calls only from 3.12.
_CLONE_NEWNS, _CLONE_NEWUTS, _CLONE_NEWNET = 0x20000, 0x4000000, 0x40000000
_MS_BIND, _MS_REC, _MS_PRIVATE = 0x1000, 0x4000, 0x40000
_THREADS_NAMESPACE = "/proc/thread-self/ns/net"


class NoNetworkError(Exception):
    """This machine cannot make such hosts, for the reason given."""


def _libc(name, *arguments):
    if getattr(ctypes.CDLL(None, use_errno=True), name)(*arguments):
        raise OSError(ctypes.get_errno(), f"{name}: {os.strerror(ctypes.get_errno())}")


@contextlib.contextmanager
def _returning():
    """Takes this thread back to its own namespace at the end."""
    with pathlib.Path(_THREADS_NAMESPACE).open("rb") as home:
        try:
            yield
        finally:
            if not os.path.samestat(os.fstat(home.fileno()), os.stat(_THREADS_NAMESPACE)):  # noqa: PTH116
                _libc("setns", home.fileno(), _CLONE_NEWNET)


@dataclasses.dataclass(frozen=True)
class Namespace:
    path: str  # Valid in every process, while the network is open.

    def _enter(self):
        with pathlib.Path(self.path).open("rb") as file:
            _libc("setns", file.fileno(), _CLONE_NEWNET)

    @contextlib.contextmanager
    def entered(self):
        """The sockets, threads and processes that this thread makes meanwhile stay in it."""
        with _returning():
            self._enter()
            yield

    def configure(self, program, *commands):
        """Gives the commands to `ip` or to `tc`."""
        with self.entered():
            done = subprocess.run(
                [program, "-batch", "-"],
                input="\n".join(commands),
                capture_output=True,
                text=True,
                check=False,
            )
        if done.returncode:
            raise NoNetworkError(f"`{program}` refused {commands}: {done.stderr.strip()}")


@dataclasses.dataclass(frozen=True)
class Host(Namespace):
    """A machine with one address and a disk of its own.

    Attributes:
        folder: Its disk, as seen from outside.
        mount_point: Where its processes find that disk. It is the same path on every host.
    """

    number: int
    folder: pathlib.Path
    mount_point: pathlib.Path

    @property
    def address(self):
        return f"{_SUBNET}.{self.number}"

    def move_in(self):
        """Puts this process on the host for good. It must have no other thread yet."""
        self._enter()
        _libc("unshare", _CLONE_NEWNS | _CLONE_NEWUTS)
        # A name that resolves without a name server, for libraries that look their own up.
        socket.sethostname(self.address)
        _libc("mount", None, b"/", None, ctypes.c_ulong(_MS_REC | _MS_PRIVATE), None)
        paths = bytes(self.folder), bytes(self.mount_point)
        _libc("mount", *paths, None, ctypes.c_ulong(_MS_BIND), None)

    def wipe(self):
        """Gives it an empty disk. No process may be running on it."""
        shutil.rmtree(self.folder)
        self.folder.mkdir()

    def used_bytes(self):
        """The space that the files on its disk take, which may be changing meanwhile."""
        blocks = {}
        for parent, _, names in os.walk(self.folder):
            for name in names:
                with contextlib.suppress(FileNotFoundError):
                    status = pathlib.Path(parent, name).stat()
                    blocks[status.st_ino] = status.st_blocks
        return 512 * sum(blocks.values())

    def sent_bytes(self):
        """All that has left it so far, as the kernel counts it: with every header."""
        rows = self._table("dev")
        return next(int(row[9]) for row in rows if row[0] == "eth0:")

    def listening(self):
        """The address and the port of each TCP socket that is listening on it."""
        found = set()
        for table, family in (("tcp", socket.AF_INET), ("tcp6", socket.AF_INET6)):
            for _, local, _, state, *_ in self._table(table):
                if state == "0A":
                    digits, port = local.split(":")
                    words = (
                        ctypes.c_uint32(int(digits[at : at + 8], 16))
                        for at in range(0, len(digits), 8)
                    )
                    address = socket.inet_ntop(family, b"".join(map(bytes, words)))
                    found.add((address.removeprefix("::ffff:"), int(port, 16)))
        return found

    def _table(self, name):
        path = pathlib.Path("/proc/thread-self/net", name)
        with self.entered():
            return [line.split() for line in path.read_text().splitlines()] if path.exists() else []


@dataclasses.dataclass(frozen=True)
class Bucket:
    """An S3 bucket on a host of its own.

    Attributes:
        environment: What a process needs to reach it.
    """

    url: str
    environment: dict
    host: Host

    @contextlib.contextmanager
    def capped(self, bytes_per_s):
        """Meanwhile it sends no more than this, to all its clients together."""
        # The queue is long enough to drop nothing, and the burst makes up for a late timer.
        shape = f"tbf rate {bytes_per_s:.0f}bps burst 512kb limit 64mb"
        self.host.configure("tc", f"qdisc add dev eth0 root {shape}")
        try:
            yield
        finally:
            self.host.configure("tc", "qdisc del dev eth0 root")


class Network(contextlib.ExitStack):
    """The hosts and the links between them. Their disks are made in `folder`, and removed.

    Attributes:
        local: The path at which each host's processes find that host's disk.

    Raises:
        NoNetworkError: This machine does not allow it.
    """

    def __init__(self, folder, hosts):
        super().__init__()
        try:
            if not (shutil.which("ip") and shutil.which("tc")):
                raise NoNetworkError("needs `ip` and `tc`, of iproute2")
            disks = self.enter_context(tempfile.TemporaryDirectory(prefix="hosts-", dir=folder))
            self.local = pathlib.Path(disks).resolve() / "local"
            self.local.mkdir()
            self._switch = Namespace(self._new_namespace())
            self._switch.configure("ip", "link add name br0 type bridge", "link set br0 up")
            self.hosts = [self._new_host(number + 1) for number in range(hosts)]
        except BaseException:
            self.close()
            raise

    def _new_namespace(self):
        with _returning():
            try:
                _libc("unshare", _CLONE_NEWNET)
            except OSError as error:
                raise NoNetworkError(f"may not make a network namespace: {error}") from None
            descriptor = os.open(_THREADS_NAMESPACE, os.O_RDONLY)
        self.callback(os.close, descriptor)
        return f"/proc/{os.getpid()}/fd/{descriptor}"

    def _new_host(self, number):
        host = Host(self._new_namespace(), number, self.local.with_name(str(number)), self.local)
        host.folder.mkdir()
        port, other_end = f"port{number}", f"name eth0 mtu {_MTU} netns {host.path}"
        self._switch.configure(
            "ip",
            f"link add name {port} mtu {_MTU} type veth peer {other_end}",
            f"link set {port} master br0 up",
        )
        host.configure(
            "ip", f"address add {host.address}/24 dev eth0", "link set eth0 up", "link set lo up"
        )
        return host

    @contextlib.contextmanager
    def bucket(self, folder):
        """Runs MinIO on one more host, with its objects in `folder`. A network has room for one."""
        minio = servers.find_minio()
        if not minio:
            raise NoNetworkError("needs MinIO")
        host = self._new_host(_BUCKET_NUMBER)
        address = f"{host.address}:9000"
        # Nothing listens on that port of a host's own loopback.
        isolated = servers.isolated_environment("127.0.0.1:9")
        del isolated["HTTPS_PROXY"]  # JAX warns of it, and there is no way out to guard.
        with contextlib.ExitStack() as stack:
            data = pathlib.Path(stack.enter_context(tempfile.TemporaryDirectory(dir=folder)))
            (data / "data" / "bucket").mkdir(parents=True)
            with host.entered():
                stack.enter_context(servers.s3_server(data, minio, isolated, address=address))
            keys = {
                "AWS_ENDPOINT_URL": f"http://{address}",
                "AWS_ACCESS_KEY_ID": servers.ACCESS_KEY,
                "AWS_SECRET_ACCESS_KEY": servers.SECRET_KEY,
            }
            yield Bucket("s3://bucket", isolated | keys, host)

    @contextlib.contextmanager
    def partition(self, one, other):
        """Meanwhile all that the two send each other is lost, and neither is told so."""
        ends = ((one, other), (other, one))
        for host, peer in ends:
            nowhere = f"lladdr {_NOBODYS_HARDWARE_ADDRESS} nud permanent"
            host.configure("ip", f"neighbour replace {peer.address} dev eth0 {nowhere}")
        try:
            yield
        finally:
            for host, peer in ends:
                host.configure("ip", f"neighbour del {peer.address} dev eth0")

    @contextlib.contextmanager
    def slow_link(self, one, other, bytes_per_s):
        """Meanwhile the two send each other no more than this. A host can have one such link."""
        ends = ((one, other), (other, one))
        for host, peer in ends:
            to_peer = f"protocol ip u32 match ip dst {peer.address}"
            host.configure(
                "tc",
                "qdisc add dev eth0 root handle 1: htb",
                f"class add dev eth0 parent 1: classid 1:1 htb rate {bytes_per_s:.0f}bps",
                f"filter add dev eth0 parent 1: {to_peer} flowid 1:1",
            )
        try:
            yield
        finally:
            for host, _ in ends:
                host.configure("tc", "qdisc del dev eth0 root")
