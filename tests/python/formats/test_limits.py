"""Small files that stand for gigabytes are refused within bounds, and large honest trees open."""

import base64
import json
import struct

import pytest

import shardkeep as sk
from support import crafted
from support.crafted import NONE, RECORD_START, path, record, text, varint
from support.helpers import run_script

MANY = 4_000_000
NO_FILES = RECORD_START + bytes(2)
ZARRAY = {
    "zarr_format": 2,
    "shape": [1],
    "chunks": [1],
    "dtype": "|u1",
    "order": "C",
    "compressor": None,
    "fill_value": 0,
}

# The cap is on addresses and on processor time, so a busy machine cannot fail it.
OPEN_UNDER_A_CAP = """
    import os, resource, sys
    import shardkeep as sk

    used = int(open("/proc/self/statm").read().split()[0]) * os.sysconf("SC_PAGESIZE")
    resource.setrlimit(resource.RLIMIT_AS, (used + 2**30, -1))
    resource.setrlimit(resource.RLIMIT_CPU, (100, -1))
    try:
        sk.inspect(sys.argv[1])
    except sk.CorruptError as error:
        print(error)
"""


def leaves(count, leaf):
    return record(NO_FILES, b"\x00", varint(count), (leaf, count))


def array(length, sharding=0):
    """All but the chunks of a leaf that has one byte in each."""
    return (
        b"\x00"
        + text(b"uint8")
        + b"\x01"
        + varint(length)
        + b"\x01\x01"
        + bytes([0, 0, 0, sharding])
    )


def entry(*keys, kind="np.ndarray"):
    return {"key_metadata": [{"key": key} for key in keys], "value_metadata": {"value_type": kind}}


def tree_metadata(entries):
    return json.dumps({"tree_metadata": dict(enumerate(entries))}).encode()


def step_of_many_items():
    item = leaves(3000, path(b"k" * 20_000) + NONE)
    return {"_CHECKPOINT_METADATA": b"{}"} | {f"item{i}/_SHARDKEEP": item for i in range(20)}


def keys_with_a_long_prefix(count=200_000, size=60_000):
    sizes = (varint(size), count - 1), varint(size), (b"\x01", count - 1)
    return crafted.ocdbt_store(b"\x00\x00", varint(count), *sizes)


def stores_with_a_large_value(size=200 * 2**20):
    store = crafted.ocdbt_store(b"\x00\x00\x01\x01k", varint(size), b"\x00", (b"\x00", size))
    return {f"ocdbt.process_{i}/{name}": data for i in range(20) for name, data in store.items()}


def zarr_metadata_of_empty_lists(count=5_000_000):
    head = b"\x00\x00\x01" + text(b"w/.zarray") + varint(3 * count + 3) + b"\x00["
    return crafted.ocdbt_store(head, (b"[],", count), b"0]")


def leaves_with_one_sharding():
    sharding = json.dumps({"shape": [1], "axis_names": ["x" * 500_000]})
    return {
        "_METADATA": tree_metadata([entry("w", kind="jax.Array")] * 5000),
        "_sharding": json.dumps({base64.b64encode(b"w").decode(): sharding}).encode(),
        "w/.zarray": json.dumps(ZARRAY).encode(),
    }


def tensors_lost_to_a_long_name():
    header = json.dumps({"n" * 500_000: 0}).encode()
    index = {"weight_map": dict.fromkeys(range(10_000), "shard")}
    return {
        "model.safetensors.index.json": json.dumps(index).encode(),
        "shard": struct.pack("<Q", len(header)) + header,
    }


RECORDS = {
    "zeros": lambda: record((b"\x00", 2**30)),
    "leaves": lambda: leaves(MANY, path(b"") + NONE),
    "deep paths": lambda: leaves(30_000, path(*[b""] * 256) + NONE),
    "a string": lambda: record(NO_FILES, b"\x00\x01\x00\x01", varint(2**28), (b"s", 2**28)),
    "shardings": lambda: record(NO_FILES, varint(MANY), (bytes(6), MANY)),
    "uses of a sharding": lambda: record(
        *(NO_FILES, b"\x01", bytes(5), text(b"d" * 2**20), varint(5000)),
        (path(b"w") + array(0, sharding=1) + b"\x00", 5000),
    ),
    "chunks": lambda: record(
        *(NO_FILES, b"\x00\x01\x00", array(10 * MANY), varint(10 * MANY)), (bytes(5), 10 * MANY)
    ),
    "data files": lambda: record(RECORD_START, varint(10 * MANY), (b"\x01f\x00", 10 * MANY)),
    "metadata": lambda: record(
        *(b"\x01a\x00\x00", varint(9 * MANY + 3), b"["), (b"[],", 3 * MANY), b"0]", bytes(6)
    ),
}
FOLDERS = {
    **{
        f"record: {name}": lambda make=make: {"_SHARDKEEP": make()}
        for name, make in RECORDS.items()
    },
    "step: items": step_of_many_items,
    "ocdbt: keys": keys_with_a_long_prefix,
    "ocdbt: stores": stores_with_a_large_value,
    "zarr: values": zarr_metadata_of_empty_lists,
    "zarr: absent chunks": lambda: {
        f"w{i}/.zarray": json.dumps(ZARRAY | {"shape": [2**20]}).encode() for i in range(100)
    },
    "orbax: uses of a string": lambda: {
        "_METADATA": tree_metadata([entry("s", kind="string")] * 5000),
        "_strings.json": json.dumps({"s": "x" * 500_000}).encode(),
    },
    "orbax: names of strings": lambda: {
        "_strings.json": json.dumps({"x" * 500_000: dict.fromkeys(range(10_000), "")}).encode()
    },
    "orbax: uses of a sharding": leaves_with_one_sharding,
    "msgpack: leaves": lambda: {"checkpoint": b"\x91" * 250 + b"\xdc\xff\xff" + b"\xc0" * 0xFFFF},
    "safetensors: messages": tensors_lost_to_a_long_name,
    "safetensors: shards": lambda: {
        "model.safetensors.index.json": json.dumps(
            {"weight_map": {i: str(i) for i in range(60_000)}}
        ).encode()
    },
}


@pytest.mark.parametrize("name", FOLDERS)
def test_small_files_that_stand_for_gigabytes_are_refused(name, tmp_path):
    files = FOLDERS[name]()
    assert sum(map(len, files.values())) < 2 * 2**20
    for file, data in files.items():
        (tmp_path / file).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / file).write_bytes(data)
    assert "expand to more than the limit" in run_script(OPEN_UNDER_A_CAP, tmp_path).stdout


@pytest.mark.heavy
def test_the_steps_of_a_run_do_not_each_take_a_budget_at_once(tmp_path):
    costly = RECORDS["metadata"]()
    for step in range(4):
        (tmp_path / str(step)).mkdir()
        (tmp_path / str(step) / "_SHARDKEEP").write_bytes(costly)
    source = """
        import resource, sys, shardkeep as sk
        def peak_after(action):
            try:
                action()
            except sk.CorruptError:
                pass
            return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
        one = peak_after(lambda: sk.inspect(sys.argv[1] + "/0"))
        print(peak_after(sk.Manager(sys.argv[1], best_metric="loss").best_step) / one)
    """
    assert float(run_script(source, tmp_path).stdout) < 2


def test_the_record_of_thousands_of_processes_needs_nothing_else(tmp_path):
    """It has the counts of tests/scale: each process has a file, and a chunk of every array."""
    processes, arrays, size = 4096, 2652, 2**18
    files = (text(b"d/%d" % rank) + varint(arrays * size) for rank in range(processes))
    parts = [RECORD_START, varint(processes), *files, bytes(2), varint(arrays)]
    for number in range(arrays):
        first = b"\x00\x00" + varint(2 * number * size) + varint(size) + b"\x00"
        in_the_next_file = b"\x00\x02" + varint(2 * size - 1) + varint(size) + b"\x00"
        head = path(b"%d" % number) + array(processes) + varint(processes)
        parts.append(head + first + in_the_next_file * (processes - 1))
    assert (tmp_path / "_SHARDKEEP").write_bytes(record(*parts)) < 2**17
    assert len(sk.inspect(tmp_path).leaves) == arrays


# It compresses to a few kilobytes, and costs more than any file is given for nothing.
REPETITIVE = "s" * 140 * 2**20


def test_a_record_that_compresses_too_well_pays_for_itself(tmp_path):
    sk.save(tmp_path / "a", {"text": REPETITIVE})
    for file in ("_SHARDKEEP.copy", "_strings.json", "_METADATA"):
        (tmp_path / "a" / file).unlink()
    assert sk.load(tmp_path / "a")["text"] == REPETITIVE


def test_the_other_files_pay_for_a_record_that_was_not_padded(tmp_path):
    sk.save(tmp_path / "a", {"text": REPETITIVE})
    crafted.set_body(tmp_path / "a", crafted.body_of(tmp_path / "a"))
    assert (tmp_path / "a" / "_SHARDKEEP").stat().st_size < 2**16
    assert sk.inspect(tmp_path / "a").format == "shardkeep 1"


def test_a_lack_of_memory_is_an_error_of_both_kinds(tmp_path):
    (tmp_path / "w").mkdir()
    zeros = ZARRAY | {"shape": [2**34], "chunks": [2**20]}
    (tmp_path / "w" / ".zarray").write_text(json.dumps(zeros))
    (tmp_path / "_METADATA").write_bytes(tree_metadata([entry("w")]))
    script = OPEN_UNDER_A_CAP.replace("sk.inspect", "sk.load").replace("CorruptError", "Error")
    script += "        assert isinstance(error, MemoryError)"
    assert "out of memory" in run_script(script, tmp_path).stdout
