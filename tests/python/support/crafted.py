"""Writes files by hand that have valid checksums and that no save would make."""

import struct

import google_crc32c
import pyarrow as pa

RECORD_HEAD = b"SHARDKEEP\n\x01"
# The id, and then no times, metadata, metrics or items.
RECORD_START = b"\x01a" + bytes(5)
NONE = b"\x02\x00"


def varint(number):
    return bytes([number]) if number < 128 else bytes([number & 127 | 128]) + varint(number >> 7)


def text(data):
    return varint(len(data)) + data


def path(*keys):
    """Of string keys in dicts."""
    return varint(len(keys)) + b"".join(text(key) + bytes(3) for key in keys)


def zstd(*parts):
    """A part is bytes, or bytes and how often they come. The whole is never in memory."""
    out = pa.BufferOutputStream()
    with pa.CompressedOutputStream(out, "zstd") as stream:
        for part in parts:
            data, count = part if isinstance(part, tuple) else (part, 1)
            at_once = max(1, 2**20 // max(len(data), 1))
            block = data * at_once
            for _ in range(count // at_once):
                stream.write(block)
            stream.write(data * (count % at_once))
    return out.getvalue().to_pybytes()


def with_checksum(data):
    return data + struct.pack("<I", google_crc32c.value(data))


def record(*parts):
    return with_checksum(RECORD_HEAD + zstd(*parts))


def body_of(folder):
    stored = (folder / "_SHARDKEEP").read_bytes()[len(RECORD_HEAD) : -4]
    return pa.CompressedInputStream(pa.BufferReader(stored), "zstd").read()


def set_body(folder, body):
    for name in ("_SHARDKEEP", "_SHARDKEEP.copy"):
        (folder / name).write_bytes(record(body))


def _ocdbt_object(magic, *parts):
    body = zstd(*parts)
    return with_checksum(magic + struct.pack("<Q", 18 + len(body)) + b"\x00\x01" + body)


def ocdbt_store(*node_parts):
    """The files of a store whose root is a leaf node with this body."""
    node = _ocdbt_object(b"\x0c\xdb\x20\xde", *node_parts)
    settings = bytes(16) + b"\x00\x00\x00\x04\x00"
    files = b"\x01\x03\x00d/n"
    root = b"\x01\x01\x00\x00\x00" + varint(len(node)) + bytes(3 + 8 + 1)
    return {
        "manifest.ocdbt": _ocdbt_object(b"\x0c\xdb\x3a\x2a", settings, files, root),
        "d/n": node,
    }
