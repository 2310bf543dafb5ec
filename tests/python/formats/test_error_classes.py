"""Whatever is stored, a call gives a result or an error of shardkeep's that blames the data."""

import collections
import json
import re

import jax
import numpy as np
import pytest

import shardkeep as sk
import shardkeep.orbax as ocp
from support import command_line, crafted
from support.helpers import make_mesh, pick, remove_records, shard

Pair = collections.namedtuple("Pair", ["left", "right"])


def tree_of_every_kind():
    return {
        "big": 2**80,
        "bytes": b"xy",
        "key": jax.random.key(0),
        "keys": {(1, 2.5): None, 7: ()},
        "pair": Pair(1.5, np.int8(3)),
        "own": sk.PerProcess([4]),
        "text": "abc",
        "w": shard(np.ones((2, 2), np.float32), make_mesh(x=1, y=1), "x", "y"),
    }


def bare_errors(path, like):
    """Of every way to read `path`. ArgumentError is right for a mesh that is missing, say."""
    calls = {
        "inspect": lambda: sk.inspect(path),
        "load": lambda: sk.load(path),
        "load onto a mesh": lambda: sk.load(path, mesh=like["w"].sharding.mesh),
        "load into a target": lambda: sk.load(path, like),
        "verify": lambda: str(sk.verify(path)),
        "repair": lambda: sk.repair(path).actions,
        "facade": lambda: ocp.PyTreeCheckpointer().restore(path),
        "facade's metadata": lambda: ocp.PyTreeCheckpointer().metadata(path),
    }
    found = []
    for name, call in calls.items():
        try:
            call()
        except Exception as error:
            is_bug = isinstance(error, sk.StorageError | MemoryError) or "bug in" in str(error)
            if is_bug or not isinstance(error, sk.Error):
                found.append(f"{name}: {error!r}"[:200])
    return found


def test_a_record_with_a_byte_changed_and_a_right_checksum(tmp_path):
    tree, path = tree_of_every_kind(), tmp_path / "a"
    sk.save(path, tree, metadata={"epoch": [1]})
    body, found = crafted.body_of(path), {}
    rng = np.random.default_rng(0)
    for at in rng.permutation(len(body))[:250]:
        mask = pick(rng, [0x01, 0x80] if body[at] > 6 else [0x01, 0x02, 0x04])
        crafted.set_body(path, body[:at] + bytes([body[at] ^ mask]) + body[at + 1 :])
        found |= dict.fromkeys(bare_errors(path, tree), (at, mask))
    assert not found, "\n".join(found)


@pytest.mark.parametrize("name", ["_METADATA", "_sharding", "array_metadatas/process_0"])
def test_a_file_of_orbax_with_any_word_replaced(name, tmp_path):
    tree, path = tree_of_every_kind(), tmp_path / "a"
    tree = {key: tree[key] for key in ("key", "w")}
    sk.save(path, tree)
    remove_records(path)
    whole, found = (path / name).read_text(), {}
    for word in re.finditer(r"\w+", whole):
        for other in ("0", "-1", "x", "\\ud800"):
            (path / name).write_text(whole[: word.start()] + other + whole[word.end() :])
            found |= dict.fromkeys(bare_errors(path, tree), word)
    assert not found, "\n".join(found)


@pytest.mark.parametrize(
    ("before", "after", "message"),
    [
        (b"0x1000", b"0x10g0", "big is not a hexadecimal integer"),
        (b'{"epoch"', b'["epoch"', "in its metadata"),
        (b"Auto", b"Aut\xff", "not UTF-8"),
    ],
)
def test_a_value_that_no_save_makes_is_damage(before, after, message, tmp_path):
    path = tmp_path / "a"
    sk.save(path, tree_of_every_kind(), metadata={"epoch": 1})
    crafted.set_body(path, crafted.body_of(path).replace(before, after))
    assert message in str(sk.verify(path))
    assert command_line.run_json("verify", path, status=1)["state"] == "damaged"
    with pytest.raises(sk.CorruptError):
        sk.load(path)


@pytest.mark.parametrize(
    ("before", "after"),
    [(b"threefry", b"fourfry_"), (b"\x01\x01x\x01\x01y", b"\x01\x01x\x01\x01x")],
)
def test_what_jax_refuses_is_a_mismatch(before, after, tmp_path):
    tree, path = tree_of_every_kind(), tmp_path / "a"
    sk.save(path, tree)
    crafted.set_body(path, crafted.body_of(path).replace(before, after))
    with pytest.raises(sk.MismatchError):
        sk.load(path, mesh=tree["w"].sharding.mesh)
    assert not bare_errors(path, tree)


def test_json_that_only_this_interpreter_cannot_read_is_not_damage(tmp_path):
    sk.save(tmp_path / "a", {"w": 1}, metadata={"n": 1})
    old, new = json.dumps({"n": 1}).encode(), b'{"n": ' + b"9" * 5000 + b"}"
    body = crafted.body_of(tmp_path / "a").replace(crafted.text(old), crafted.text(new))
    crafted.set_body(tmp_path / "a", body)
    assert sk.load(tmp_path / "a") == {"w": 1}
    with pytest.raises(sk.Error, match="set_int_max_str_digits") as caught:
        sk.inspect(tmp_path / "a")
    assert not isinstance(caught.value, sk.CorruptError)
