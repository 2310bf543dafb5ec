"""The page cache, and the fastest that the disk can be written and read."""

import mmap
import os
import shutil
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import cache

import numpy as np

BLOCK_BYTES = 8 << 20
IN_FLIGHT = 8


@contextmanager
def opened(path, flags=os.O_RDONLY):
    descriptor = os.open(path, flags, 0o666)
    try:
        yield descriptor
    finally:
        os.close(descriptor)


def files(folder):
    return [path for path in folder.rglob("*") if path.is_file()]


def sync(path):
    with opened(path) as descriptor:
        os.fsync(descriptor)


def make_durable(folder):
    with ThreadPoolExecutor(IN_FLIGHT) as pool:
        list(pool.map(sync, [*folder.rglob("*"), folder, folder.parent]))


def size_in_mib(folder):
    return sum(path.stat().st_size for path in files(folder)) / 2**20


def discard(folder):
    """Removes a checkpoint now, so that the next measurement does not pay for that."""
    shutil.rmtree(folder)
    sync(folder.parent)


def evict(folder):
    """Drops files that have been synced from the page cache."""
    for path in files(folder):
        with opened(path) as descriptor:
            os.posix_fadvise(descriptor, 0, 0, os.POSIX_FADV_DONTNEED)


def warm(folder):
    block = bytearray(BLOCK_BYTES)
    for path in files(folder):
        with path.open("rb", buffering=0) as file:
            while file.readinto(block):
                pass


@cache
def _lanes():
    """A resident, page-aligned block of random bytes for each transfer in flight."""
    memory = mmap.mmap(-1, IN_FLIGHT * BLOCK_BYTES, flags=mmap.MAP_PRIVATE)
    memory.madvise(mmap.MADV_HUGEPAGE)
    memory.write(np.random.default_rng(0).bytes(len(memory)))
    return [memoryview(memory)[at : at + BLOCK_BYTES] for at in range(0, len(memory), BLOCK_BYTES)]


def _transfer(call, descriptor, size):
    def run(lane, block):
        for offset in range(lane * BLOCK_BYTES, size, IN_FLIGHT * BLOCK_BYTES):
            part = block[: size - offset]
            if call(descriptor, [part], offset) != len(part):
                raise OSError("a direct transfer was cut short")

    with ThreadPoolExecutor(IN_FLIGHT) as pool:
        list(pool.map(run, range(IN_FLIGHT), _lanes()))


def raw_write(path, size):
    size += -size % mmap.PAGESIZE
    with opened(path, os.O_WRONLY | os.O_CREAT | os.O_DIRECT) as descriptor:
        os.posix_fallocate(descriptor, 0, size)
        _transfer(os.pwritev, descriptor, size)
        os.fsync(descriptor)


def raw_read(path):
    with opened(path, os.O_RDONLY | os.O_DIRECT) as descriptor:
        _transfer(os.preadv, descriptor, os.fstat(descriptor).st_size)
