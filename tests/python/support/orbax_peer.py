"""Checks against whichever release of Orbax is first on the path. Each takes an empty folder."""

import collections
import sys
import traceback
from pathlib import Path

import jax
import numpy as np
import optax
import orbax.checkpoint as ocp
import pytest
from flax import nnx
from orbax.checkpoint.experimental import v1

import shardkeep as sk
from support.helpers import (
    COMMON_DTYPES,
    COMPRESSIONS,
    abstract,
    assert_same,
    flip_bit,
    make_mesh,
    on_host,
    random_array,
    random_sharding,
    random_tree,
    shard,
)

ODD_KEYS = ["a.b", "a/b", "..", "with space", "é", "it's", '"', "\\", "0"]


def with_standard(path, like=None):
    with ocp.StandardCheckpointer() as checkpointer:
        return checkpointer.restore(path, like)


def with_pytree(path, like=None):
    arguments = like and ocp.checkpoint_utils.construct_restore_args(like)
    return ocp.PyTreeCheckpointer().restore(path, item=like, restore_args=arguments)


def with_v1(path, like=None):
    return v1.load_pytree(path, like)


def save_standard(path, tree):
    with ocp.StandardCheckpointer() as checkpointer:
        checkpointer.save(path, tree)


def save_zarr3(path, tree):
    ocp.Checkpointer(ocp.PyTreeCheckpointHandler(use_zarr3=True)).save(path, tree)


def save_plain(path, tree):
    ocp.Checkpointer(ocp.PyTreeCheckpointHandler(use_ocdbt=False)).save(path, tree)


def seeded_tree(seed):
    return random_tree(seed, leaves=8, dtypes=[*COMMON_DTYPES, "int4"])


def tree_for_orbax_to_save(seed):
    """Orbax slices replicated arrays, and a slice in JAX 0.12 rewrites the NaNs of float8_e5m2."""

    def without_nans(x):
        if not isinstance(x, jax.Array) or x.dtype.name != "float8_e5m2":
            return x
        values = np.array(x)
        values[np.isnan(values)] = 0
        return jax.device_put(values, x.sharding)

    return jax.tree.map(without_nans, seeded_tree(seed))


def resharded(tree, seed):
    rng = np.random.default_rng(seed)

    def move(x):
        if not isinstance(x, jax.Array):
            return x
        return jax.device_put(np.array(x), random_sharding(rng, x.shape))

    return jax.tree.map(move, tree)


def it_restores_our_random_trees(folder):
    for seed in range(12):
        restore, compression = (
            [with_standard, with_pytree, with_v1][seed % 3],
            COMPRESSIONS[seed % 4],
        )
        tree, path = seeded_tree(seed), folder / f"seed{seed}"
        sk.save(path, tree, compression=compression)
        assert_same(restore(path), tree)
        wanted = resharded(tree, seed)
        assert_same(restore(path, abstract(wanted)), wanted)


def we_load_its_random_trees(folder):
    for seed in range(8):
        tree, path = tree_for_orbax_to_save(100 + seed), folder / f"seed{seed}"
        [save_standard, save_zarr3, save_plain, v1.save_pytree][seed % 4](path, tree)
        assert_same(sk.load(path), on_host(tree))
        wanted = resharded(tree, seed)
        assert_same(sk.load(path, abstract(wanted)), wanted)


def it_restores_arrays_with_edge_chunks(folder):
    tree = {"w": shard(random_array(0, (8 * 251, 127)), make_mesh(x=8), "x")}
    tree["prime"] = random_array(1, (100_003,))
    for compression in COMPRESSIONS:
        sk.save(folder, tree, overwrite=True, compression=compression, memory_limit=2**20)
        assert_same(with_standard(folder), tree)


def both_restore_odd_keys_and_leaves_alike(folder):
    tree = {
        "keys": {key: np.full(2, i) for i, key in enumerate(ODD_KEYS)},
        "numbered": {1: 1.5, 20: True},
        "text": {"plain": "é\n", "empty": ""},
        "nothing": [None, {}, [], ()],
        "tuples": (1, collections.namedtuple("Pair", "a b")(2.0, np.array(3))),
        "key": shard(jax.random.split(jax.random.key(0), 4), make_mesh(x=4), "x"),
        "one device": jax.numpy.ones(3),
    }
    sk.save(folder / "ours", tree)
    ocp.PyTreeCheckpointer().save(folder / "theirs", tree)
    assert_same(with_pytree(folder / "ours"), with_pytree(folder / "theirs"))
    assert_same(with_pytree(folder / "ours", tree), with_pytree(folder / "theirs", tree))
    assert_same(sk.load(folder / "theirs", tree), tree)


def training_states_go_both_ways(folder):
    params = nnx.state(nnx.Linear(4, 2, rngs=nnx.Rngs(0)))
    tree = {"params": params, "optimizer": optax.adamw(0.1).init(params), "step": 5}
    sk.save(folder / "ours", tree, metadata={"epoch": 2})
    assert_same(with_standard(folder / "ours", abstract(tree)), tree)
    assert ocp.StandardCheckpointer().metadata(folder / "ours").custom_metadata == {"epoch": 2}
    save_standard(folder / "theirs", tree)
    assert_same(sk.load(folder / "theirs", abstract(tree)), tree)


def it_never_gets_another_leafs_value(folder):
    sk.save(folder, {"a.b": np.zeros(2), "a": {"b": np.ones(2)}, "large": 2**80})
    assert_same(with_pytree(folder), {"a.b": np.zeros(2), "a": {"b": None}, "large": None})


def it_notices_a_flipped_bit_in_our_data(folder):
    for compression in COMPRESSIONS:
        sk.save(folder, {"w": random_array(0, (1000,))}, overwrite=True, compression=compression)
        (file,) = folder.glob("d/*-0-0")
        flip_bit(file, 2000)
        with pytest.raises(Exception, match=r"(?i)checksum|digest"):
            with_standard(folder)


def each_overwrites_the_others_checkpoint(folder):
    old, new = tree_for_orbax_to_save(0), seeded_tree(1)
    for number, save in enumerate([save_standard, save_plain, v1.save_pytree]):
        path = folder / f"c{number}"
        save(path, old)
        (path / "config.json").write_text("{}")
        sk.save(path, new, overwrite=True)
        assert (path / "config.json").exists()
        assert_same(with_standard(path), new)
    ocp.PyTreeCheckpointer().save(path, old, force=True)
    assert_same(sk.load(path, old), old)


CHECKS = [
    it_restores_our_random_trees,
    we_load_its_random_trees,
    it_restores_arrays_with_edge_chunks,
    both_restore_odd_keys_and_leaves_alike,
    training_states_go_both_ways,
    it_never_gets_another_leafs_value,
    it_notices_a_flipped_bit_in_our_data,
    each_overwrites_the_others_checkpoint,
]


def run_all(root):
    """Prints the release, and exits with the failures if there are any."""
    print(ocp.__version__)
    failures = []
    for check in CHECKS:
        folder = Path(root, check.__name__)
        folder.mkdir()
        try:
            check(folder)
        except Exception:
            failures.append(traceback.format_exc())
    sys.exit("\n".join(failures) or None)
