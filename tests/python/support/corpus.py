"""The checkpoints in tests/data/corpus, and checks of a loaded tree against what they held."""

import hashlib
import json
import logging.handlers
import tarfile
import warnings
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pytest

import shardkeep as sk

CORPUS = Path(__file__).parents[2] / "data" / "corpus"
NAMES = sorted(path.stem for path in CORPUS.glob("*.json"))


def flatten(tree, path=()):
    if isinstance(tree, dict | list | tuple) and len(tree) > 0:
        for key, child in tree.items() if isinstance(tree, dict) else enumerate(tree):
            yield from flatten(child, (*path, str(key)))
    else:
        yield path, tree


def describe(value):
    """A leaf in the corpus's own terms."""
    if value is None:
        return {"kind": "none"}
    if isinstance(value, dict | list | tuple):
        return {"kind": "empty"}
    if isinstance(value, str):
        return {"kind": "string", "value": value}
    if str(getattr(value, "dtype", "")).startswith("key<"):
        import jax

        value = jax.random.key_data(value)
    array = np.asarray(value)
    return {
        "kind": "array",
        "dtype": array.dtype.name,
        "shape": list(array.shape),
        "sha256": hashlib.sha256(array.tobytes()).hexdigest(),
    }


def described(tree):
    return {path: describe(value) for path, value in flatten(tree)}


def load(path, **options):
    """The tree, and the text of each warning that loading it gave."""
    logger = logging.getLogger("shardkeep")
    handler = logging.handlers.BufferingHandler(capacity=100)
    handler.setLevel(logging.WARNING)
    logger.addHandler(handler)
    try:
        with warnings.catch_warnings(action="ignore"):
            tree = sk.load(path, **options)
    finally:
        logger.removeHandler(handler)
    return tree, [record.getMessage() for record in handler.buffer]


def target_for(leaves):
    target = {}
    for leaf in leaves:
        parent = target
        for key in leaf.path[:-1]:
            parent = parent.setdefault(str(key), {})
        parent[str(leaf.path[-1])] = (
            np.empty(leaf.shape, leaf.dtype) if leaf.kind == "array" else ""
        )
    return target


@dataclass
class Case:
    root: Path
    tree: Path
    state: str
    leaves: dict
    lost: set

    def assert_healthy(self, path=None):
        tree, messages = load(path or self.tree)
        assert described(tree) == self.leaves
        assert messages == []

    def assert_recoverable(self, says=""):
        tree, messages = load(self.tree)
        assert described(tree) == self.leaves
        assert len(messages) == 1
        assert says in messages[0]

    def assert_damaged(self, lost=None, says=""):
        """A load fails, and every leaf that is not reported as lost is exact."""
        with pytest.raises(sk.CorruptError) as caught:
            load(self.tree)
        assert says in str(caught.value)
        leaves = sk.inspect(self.tree).leaves
        reported = {tuple(map(str, leaf.path)) for leaf in leaves if leaf.lost}
        assert reported
        assert lost is None or reported == set(lost)
        whole = [leaf for leaf in leaves if not leaf.lost and leaf.kind in ("array", "string")]
        if whole:
            tree = described(load(self.tree, like=target_for(whole), extra="ignore")[0])
            assert len(tree) == len(whole)
            assert tree.items() <= self.leaves.items()


def unpack(name, folder):
    facts = json.loads((CORPUS / f"{name}.json").read_text())
    with tarfile.open(CORPUS / f"{name}.tar.gz") as tar:
        tar.extractall(folder, filter="data")
    root = folder / name
    leaves = {tuple(leaf.pop("path")): leaf for leaf in facts["leaves"]}
    lost = {tuple(path) for path in facts.get("lost", [])}
    return Case(root, root / facts["tree_dir"], facts["state"], leaves, lost)


def largest(folder, pattern="*"):
    return max(folder.glob(pattern), key=lambda path: path.stat().st_size)


def cut(path, fraction):
    data = path.read_bytes()
    path.write_bytes(data[: int(len(data) * fraction)])


def flip(path, position):
    data = bytearray(path.read_bytes())
    data[position] ^= 0x04
    path.write_bytes(data)


def edit_json(path, **fields):
    path.write_text(json.dumps(json.loads(path.read_text()) | fields))
