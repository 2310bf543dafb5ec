"""The least that the processor and the memory must do for a load, a pause or an incremental save.

Each function prepares its input and returns the action to time, which uses every core.
"""

import ctypes
import ctypes.util
import mmap
import os
from concurrent.futures import ThreadPoolExecutor

import jax
import numpy as np

from bench import disk

PAGES = {"huge": mmap.MADV_HUGEPAGE, "small": mmap.MADV_NOHUGEPAGE}
CORES = len(os.sched_getaffinity(0))


def _fresh(size, pages):
    memory = mmap.mmap(-1, size, flags=mmap.MAP_PRIVATE)
    memory.madvise(PAGES[pages])
    return np.frombuffer(memory, np.uint8)


def _in_parallel(work, items, threads=CORES):
    """Each thread takes one stretch of the items, so that no two meet at a page."""
    share = -(-len(items) // threads)

    def run(thread):
        for item in items[thread * share : (thread + 1) * share]:
            work(*item)

    with ThreadPoolExecutor(threads) as pool:
        list(pool.map(run, range(threads)))


def _end_to_end(parts, sizes):
    """Each part with its offset and size, and the size of all."""
    ends = np.cumsum(sizes).tolist()
    return [(x, end - n, n) for x, end, n in zip(parts, ends, sizes, strict=True)], ends[-1]


def _shard_bytes(tree):
    shards = (shard for leaf in jax.tree.leaves(tree) for shard in leaf.addressable_shards)
    return [np.asarray(shard.data).reshape(-1).view(np.uint8) for shard in shards]


def reads(folder, pages, *, cold=False):
    """Reads a checkpoint's largest file, which has its arrays, into fresh memory."""
    path = max(disk.files(folder), key=lambda file: file.stat().st_size)
    size = path.stat().st_size

    def action():
        memory = _fresh(size, pages)
        with disk.opened(path, os.O_RDONLY | (os.O_DIRECT if cold else 0)) as file:
            blocks = [
                (memory[at:][: disk.BLOCK_BYTES], at) for at in range(0, size, disk.BLOCK_BYTES)
            ]
            threads = disk.IN_FLIGHT if cold else CORES
            _in_parallel(lambda block, at: os.preadv(file, [block], at), blocks, threads)
        return memory

    return action


def copies(tree, pages):
    """Copies every shard into fresh memory."""
    shards = _shard_bytes(tree)
    parts, size = _end_to_end(shards, [len(shard) for shard in shards])

    def action():
        memory = _fresh(size, pages)
        _in_parallel(lambda shard, at, n: np.copyto(memory[at : at + n], shard), parts)
        return memory

    return action


def zstd_decoding(folder, pages):
    """Decodes the chunks of a checkpoint of Orbax's, already in memory, into fresh memory."""
    import tensorstore

    store = tensorstore.KvStore.open({"driver": "ocdbt", "base": f"file://{folder}/"}).result()
    keys = [key for key in store.list().result() if not key.endswith(b".zarray")]
    frames = [store[key] for key in keys]
    zstd = ctypes.CDLL(ctypes.util.find_library("zstd"))
    pointer, number = ctypes.c_void_p, ctypes.c_size_t
    zstd.ZSTD_decompress.argtypes = [pointer, number, ctypes.c_char_p, number]
    zstd.ZSTD_decompress.restype = zstd.ZSTD_decompressBound.restype = number
    zstd.ZSTD_decompressBound.argtypes = [ctypes.c_char_p, number]
    # Orbax's frames leave out their size, so one decoding beforehand finds it.
    space = np.empty(max(zstd.ZSTD_decompressBound(x, len(x)) for x in frames), np.uint8)
    sizes = [zstd.ZSTD_decompress(space.ctypes.data, len(space), x, len(x)) for x in frames]
    parts, size = _end_to_end(frames, sizes)

    def action():
        memory = _fresh(size, pages)
        start = memory.ctypes.data
        _in_parallel(lambda x, at, n: zstd.ZSTD_decompress(start + at, n, x, len(x)), parts)
        return memory

    return action


def hashing(tree):
    """Takes the XXH3-128 of every shard, with the widest vectors that the library can use."""
    library = ctypes.CDLL(ctypes.util.find_library("xxhash"))
    hash_of = getattr(library, "XXH3_128bits_dispatch", library.XXH3_128bits)
    hash_of.argtypes = [ctypes.c_void_p, ctypes.c_size_t]
    shards = _shard_bytes(tree)
    parts = [(shard.ctypes.data, len(shard), shard) for shard in shards]
    return lambda: _in_parallel(lambda start, size, _: hash_of(start, size), parts)
