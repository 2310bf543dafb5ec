"""Arrays that must be transferred, not viewed. CPU devices are made to take that path here."""

import jax
import numpy as np
import pytest

import shardkeep as sk
from helpers import (
    COMMON_DTYPES,
    COMPRESSIONS,
    abstract,
    assert_same,
    on_host,
    random_array,
    random_sharding,
    random_tree,
)
from shardkeep import _placing, _reading, _transfer


@pytest.fixture(autouse=True, params=["pinned", "pageable"])
def as_accelerators(request, monkeypatch):
    monkeypatch.setattr(_transfer, "in_host_memory", lambda *_: False)
    monkeypatch.setattr(_transfer, "uses_pinned_memory", lambda _: request.param == "pinned")
    monkeypatch.setattr(_placing, "is_accelerator", lambda _: True)
    monkeypatch.setattr(_reading, "TRANSFER_GROUP_BYTES", 2**12)


def large_arrays(seed):
    rng = np.random.default_rng(seed)
    arrays = [random_array(rng, shape, "int32") for shape in [(24 * 31, 24 * 17), (24 * 9973,)]]
    return [jax.device_put(array, random_sharding(rng, array.shape)) for array in arrays]


@pytest.mark.parametrize("seed", range(4))
def test_random_trees(tmp_path, seed):
    tree = random_tree(seed, dtypes=[*COMMON_DTYPES, "int4"])
    tree["other"] = [jax.random.split(jax.random.key(0)), jax.numpy.zeros((0, 2)), "text"]
    sk.save(tmp_path, tree, compression=COMPRESSIONS[seed])
    assert_same(sk.load(tmp_path), on_host(tree))
    assert_same(sk.load(tmp_path, abstract(tree)), tree)


def test_a_tree_with_no_elements(tmp_path):
    tree = jax.numpy.zeros(0)
    sk.save(tmp_path, tree)
    assert_same(sk.load(tmp_path, tree), tree)


@pytest.mark.parametrize("seed", range(3))
def test_a_memory_limit_bounds_each_transfer_and_replicas_move_once(tmp_path, monkeypatch, seed):
    moved, to_host = [], _transfer._to_host
    monkeypatch.setattr(_transfer, "_to_host", lambda x: moved.append(x.nbytes) or to_host(x))
    tree = large_arrays(seed)
    sk.save(tmp_path, [tree, random_array(0, (10**5,))], memory_limit=2**20)
    assert max(moved) <= 2**20 / 8
    assert sum(moved) == sum(array.nbytes for array in tree)
    assert_same(sk.load(tmp_path), [on_host(tree), random_array(0, (10**5,))])


@pytest.mark.parametrize("memory_limit", [None, 2**20])
def test_donation_right_after_the_call(tmp_path, memory_limit):
    step = jax.jit(lambda x: x + 1, donate_argnums=0)

    def addresses(tree):
        return [part.data.unsafe_buffer_pointer() for x in tree for part in x.addressable_shards]

    tree = [step(array) for array in large_arrays(1)]
    before = addresses(tree)
    pending = sk.save_async(tmp_path, tree, memory_limit=memory_limit)
    assert addresses([step(array) for array in tree]) == before
    pending.wait()
    assert_same(sk.load(tmp_path), [np.array(array) + 1 for array in large_arrays(1)])


@pytest.mark.parametrize(
    "dtype", ["float8_e5m2", "float8_e4m3fn", "bfloat16", "float16", "float32"]
)
def test_a_shard_that_is_cut_keeps_the_bits_of_its_nans(tmp_path, dtype):
    array = random_array(0, (2**20,), dtype)
    sk.save(tmp_path, jax.device_put(array), memory_limit=2**20)
    assert sk.load(tmp_path).tobytes() == array.tobytes()
