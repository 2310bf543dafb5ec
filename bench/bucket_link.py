"""Measures how a bucket's throughput grows with `concurrency`, over a link like a real one's.

Every request waits for the latency, and every connection carries only so many bytes a second. The
server is the tests' fake of GCS, in another process. It drops the parts of a timed save unread, so
that the cores are left for shardkeep. Each request in flight gets as many parts to move.
"""

import argparse
import multiprocessing
import os
import socket
import statistics
import time
from unittest import mock

import numpy as np

import shardkeep as sk
from tests.python.cloud import servers
from tests.python.cloud.fake_gcs import FakeGcs

PART_BYTES = 8 << 20
# A connection is held back after this many bytes.
PACE_BYTES = 2 << 20


class PacedHandler(servers.Handler):
    def pace(self, size):
        """Gives the stretches of a body, each no sooner than the connection could carry it."""
        start = time.monotonic()
        for offset in range(0, size, PACE_BYTES):
            end = min(offset + PACE_BYTES, size)
            time.sleep(max(0, start + end / self.server.bytes_per_s - time.monotonic()))
            yield offset, end

    def do_PUT(self):  # noqa: N802
        if "/dropped" not in self.path or "partNumber" not in self.path:
            return self.serve()
        size = int(self.headers["Content-Length"])
        done = len(self.rfile.read1())
        for _, end in self.pace(size):
            while done < end:
                # With this flag the kernel counts the bytes and does not copy them.
                count = self.connection.recv_into(self.server.sink, end - done, socket.MSG_TRUNC)
                if not count:
                    raise ConnectionResetError
                done += count
        self.body = b""
        return self.server.answer(self)

    def reply(self, status, body=b"", headers=None):
        time.sleep(self.server.latency_s)
        super().reply(status, b"", {"Content-Length": len(body)} | (headers or {}))
        if self.command != "HEAD":
            for offset, end in self.pace(len(body)):
                self.wfile.write(body[offset:end])


def serve(latency_s, bytes_per_s, pipe):
    with FakeGcs() as server:
        server.RequestHandlerClass, server.min_part_bytes = PacedHandler, 0
        server.latency_s, server.bytes_per_s = latency_s, bytes_per_s
        server.sink = bytearray(PACE_BYTES)
        server.buckets["bench"] = {}
        pipe.send(server.url)
        pipe.recv()


def measure(endpoint, arguments):
    """Gives each concurrency with the bytes moved, and the MB/s of a save and of a load."""
    leaf = np.random.default_rng(0).integers(256, size=PART_BYTES, dtype=np.uint8)

    def tree(concurrency):
        # Views, since one array under many names would be stored once.
        return {f"w{i:05}": leaf.view() for i in range(concurrency * arguments.parts)}

    def options(concurrency):
        settings = {"endpoint": endpoint, "bearer_token": servers.GCS_TOKEN}
        return {"storage_options": settings | {"concurrency": concurrency}}

    def seconds(action, *given, **named):
        start = time.perf_counter()
        action(*given, **named)
        return time.perf_counter() - start

    sk.save("gs://bench/kept", tree(max(arguments.concurrency)), **options(16))
    for concurrency in arguments.concurrency:
        part, named = tree(concurrency), options(concurrency)
        paths = [f"gs://bench/dropped-{concurrency}-{i}" for i in range(arguments.repeats)]
        saves = [seconds(sk.save, path, part, **named) for path in paths]
        loads = [seconds(sk.load, "gs://bench/kept", part, extra="ignore", **named) for _ in paths]
        size = len(part) * PART_BYTES
        yield concurrency, size, *(size / 1e6 / statistics.median(each) for each in (saves, loads))


def main():
    parser = argparse.ArgumentParser(prog="python -m bench.bucket_link", description=__doc__)
    add = parser.add_argument
    add("--concurrency", type=int, nargs="+", default=[4, 8, 16, 32, 64])
    add("--latency-ms", type=float, default=30)
    add("--connection-mb-s", type=float, default=50)
    add("--parts", type=int, default=6, help="of 8 MiB, for each request in flight")
    add("--repeats", type=int, default=3)
    arguments = parser.parse_args()
    latency_s, bytes_per_s = arguments.latency_ms / 1000, arguments.connection_mb_s * 1e6
    link = PART_BYTES / 1e6 / (latency_s + PART_BYTES / bytes_per_s)

    context = multiprocessing.get_context("spawn")
    pipe, other_end = context.Pipe()
    server = context.Process(target=serve, args=(latency_s, bytes_per_s, other_end), daemon=True)
    server.start()
    other_end.close()
    with servers.Documents() as metadata_service:
        environment = servers.isolated_environment(metadata_service.address)
        with mock.patch.dict(os.environ, environment, clear=True):
            print("| Requests | Tree (MiB) | Save (MB/s) | Load (MB/s) | The link's limit (MB/s) |")
            print("|---" * 5 + "|")
            for concurrency, size, save, load in measure(pipe.recv(), arguments):
                figures = (concurrency, size >> 20, save, load, concurrency * link)
                print("|", " | ".join(f"{figure:.0f}" for figure in figures), "|", flush=True)
    pipe.send(None)
    server.join()


if __name__ == "__main__":
    main()
