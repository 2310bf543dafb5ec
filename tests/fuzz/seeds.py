"""Makes the first inputs of each fuzz target from the corpus: python seeds.py FOLDER."""

import hashlib
import json
import math
import re
import shutil
import sys
import tarfile
import tempfile
from pathlib import Path

import numpy as np
import tensorstore as ts

import shardkeep as sk

CORPUS = Path(__file__).parents[1] / "data" / "corpus"
MAX_BYTES = 32 * 1024
# Inputs grow to the size of the largest seed, and each byte of msgpack can be a leaf with a path.
MAX_MSGPACK_BYTES = 4096
JSON_FILES = r"_METADATA|_sharding|_strings\.json|_CHECKPOINT_METADATA|process_0"


def add(target, data):
    if len(data) <= MAX_BYTES:
        folder = Path(sys.argv[1], target)
        folder.mkdir(parents=True, exist_ok=True)
        (folder / hashlib.sha1(data).hexdigest()).write_bytes(data)


def files_of(folder):
    return {str(p.relative_to(folder)): p.read_bytes() for p in folder.rglob("*") if p.is_file()}


def archive(files):
    return b"".join(b"\n@@@%s\n%s" % (name.encode(), data) for name, data in sorted(files.items()))


def add_arrays(values):
    for key, metadata in values.items():
        prefix, _, name = key.rpartition("/")
        if name in (".zarray", "zarr.json"):
            chunks = [v for k, v in values.items() if k.startswith(f"{prefix}/") and k != key]
            add("zarr", metadata + b"\0" + b"".join(chunks[:1]))


def add_store(tree, scratch):
    """Copies the store with small, uncompressed nodes, in which a mutation changes one field."""
    source = ts.KvStore.open({"driver": "ocdbt", "base": f"file://{tree}/"}).result()
    keys = sorted(source.list().result())[:60]
    values = {key.decode(): source.read(key).result().value for key in keys}
    add_arrays(values)
    config = {"compression": None, "max_decoded_node_bytes": 600, "max_inline_value_bytes": 200}
    spec = {"driver": "ocdbt", "base": f"file://{scratch}/", "config": config}
    with ts.Transaction(atomic=True) as transaction:
        copy = ts.KvStore.open(spec).result().with_transaction(transaction)
        for key, value in values.items():
            copy[key] = value
    store = files_of(scratch)
    shutil.rmtree(scratch)
    add("ocdbt_store", archive(store))
    for target in ("checkpoint", "tools"):
        add(target, archive(store | {p.name: p.read_bytes() for p in tree.glob("_[A-Z]*DATA")}))
    for data in store.values():
        for start in [m.start() for m in re.finditer(b"\x0c\xdb(\x3a\x2a|\x20\xde)", data)][-3:]:
            size = int.from_bytes(data[start + 4 : start + 12], "little")
            add("ocdbt_object", data[start + 14 : start + size - 4])


def add_case(case, scratch):
    files = files_of(case)
    add("checkpoint", archive(files))
    add("tools", archive(files))
    add_arrays(files)
    for path, data in files.items():
        name = Path(path).name
        if re.fullmatch(JSON_FILES, name):
            add("orbax_json", data)
        elif re.fullmatch(r"checkpoint(_\d+)?", name):
            add("msgpack", data[:MAX_MSGPACK_BYTES])
        elif name == "_SHARDKEEP":
            add("record", data)
        elif name.endswith("-hashes"):
            add("hash_file", data)
    if "manifest.ocdbt" in files and not case.name.startswith("broken"):
        add("ocdbt_object", files["manifest.ocdbt"])
        add_store(case, scratch)


def add_models(tree, scratch):
    sk.convert(tree, scratch / "m.safetensors", dtype="float8_e5m2", max_shard_size=200)
    files = files_of(scratch)
    for data in (archive(files), *files.values()):
        add("safetensors", data)


def main():
    with tempfile.TemporaryDirectory() as folder:
        cases = Path(folder, "cases")
        for path in CORPUS.glob("*.tar.gz"):
            with tarfile.open(path) as tar:
                tar.extractall(cases, filter="data")
        tree = {"w": np.arange(600.0).reshape(20, 30), "more": (1, "text", None, [], {2: 2**80})}
        for compression in (None, "fast", "small", "zstd"):
            sk.save(cases / f"ours_{compression}", tree, compression=compression)
        with sk.Manager(cases / "run", incremental=True) as run:
            run.save(0, tree, metrics={"loss": 0.5})
        shutil.move(cases / "run" / "0", cases / "step")
        for value in ({"loss": -1.5e-7, "a": [math.nan, -math.inf, None, {}, True]}, "é\n😀\ud800"):
            add("json", json.dumps(value).encode())
        add_models(cases / "ours_None", Path(folder, "models"))
        for case in cases.iterdir():
            add_case(case, Path(folder, "scratch"))


if __name__ == "__main__":
    main()
