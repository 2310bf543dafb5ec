"""What `like` may change, and what a load says when it does not fit."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import shardkeep as sk
from support.helpers import assert_same, enable_x64, make_mesh, shard

W = np.linspace(-3, 3, 24, dtype=np.float32).reshape(4, 6)


def reloaded(path, saved, like, **options):
    sk.save(path, saved, overwrite=True)
    return sk.load(path, like, **options)


@pytest.mark.parametrize("dtype", [jnp.bfloat16, np.float16, jnp.float8_e4m3fn, np.float64])
def test_floating_types_round_as_numpy_does(tmp_path, dtype):
    assert_same(reloaded(tmp_path, W, np.zeros_like(W, dtype)), W.astype(dtype))


def test_a_cast_while_resharding(tmp_path):
    expected = shard(W.astype(jnp.bfloat16), make_mesh(x=3), None, "x")
    assert_same(reloaded(tmp_path, shard(W, make_mesh(x=4), "x"), expected), expected)


@pytest.mark.parametrize(
    ("saved", "like", "expected"),
    [
        (np.array(7, np.int32), 0, 7),
        (7, np.uint8(0), np.uint8(7)),
        (2**100, 0, 2**100),
        (5, 2**100, 5),
        (np.uint64(2**64 - 1), 0, 2**64 - 1),
        (np.float16(0.5), 0.0, 0.5),
        (np.array([-8, 7]), np.zeros(2, jnp.int4), np.array([-8, 7], jnp.int4)),
        (b"longer", b"", b"longer"),
        ([1, 2], (0, 0), (1, 2)),
        ({"0": 1}, [0], [1]),
        ({"a": 1, "b": None}, {"a": 0, "c": {}}, {"a": 1, "c": {}}),
    ],
)
def test_changes_that_lose_nothing(tmp_path, saved, like, expected):
    assert_same(reloaded(tmp_path, saved, like), expected)


@pytest.mark.parametrize(
    ("saved", "like", "text"),
    [
        (W, W.T, r"float32 \(4, 6\) in the checkpoint, float32 \(6, 4\) in the target"),
        (W, W.astype(np.int32), "float32 .* int32"),
        (1, 0.0, "int64 .* float64"),
        (True, 0, "bool .* int64"),
        (1j, 0.0, "complex128 .* float64"),
        (np.ones(1, int), 0, r"\(1,\) .* \(\)"),
        ("1", 0, "a string"),
        (1, "", "a string"),
        (np.array([1, 300]), np.zeros(2, np.int8), "300"),
        (-1, np.uint32(0), "-1"),
        (2**100, np.int64(0), "a large integer"),
        (None, W, "only in the target"),
        (W, None, "only in the checkpoint"),
    ],
)
def test_any_other_change_is_refused(tmp_path, saved, like, text):
    with pytest.raises(sk.MismatchError, match=text) as caught:
        reloaded(tmp_path, {"leaf": saved}, {"leaf": like})
    assert "leaf" in str(caught.value)


def test_keys_of_another_generator_are_refused_but_plain_key_data_is_taken(tmp_path):
    key = jax.random.key(1, impl="rbg")
    with pytest.raises(sk.MismatchError, match=r"key<rbg> .* key<unsafe_rbg>"):
        reloaded(tmp_path, key, jax.random.key(0, impl="unsafe_rbg"))
    assert_same(reloaded(tmp_path, jax.random.key_data(key), key), key)


def test_without_x64_nothing_is_narrowed_silently(tmp_path):
    mesh = make_mesh(x=1)
    with enable_x64():
        tree = {"small": jnp.array([5]), "large": jnp.array([2**40]), "real": jnp.array([0.1])}
        sk.save(tmp_path, tree)

    def load(name):
        like = {name: jax.sharding.PartitionSpec()}
        return sk.load(tmp_path, like, mesh=mesh, extra="ignore")[name]

    assert_same(load("small"), shard(np.array([5], np.int32), mesh))
    with pytest.raises(sk.MismatchError, match=str(2**40)):
        load("large")
    with pytest.raises(sk.MismatchError, match="jax_enable_x64"):
        load("real")
    assert_same(sk.load(tmp_path)["real"], np.array([0.1]))


def test_a_mismatch_lists_every_kind_of_difference_and_near_misses(tmp_path):
    saved = {"encoder": {"kernel": W, "bias": W[0]}, "head": W}
    like = {"encodr": {"kernel": W}, "encoder": {"bias": W[1:]}, "params": {"head": W}}
    with pytest.raises(sk.MismatchError) as caught:
        reloaded(tmp_path, saved, like)
    for part in [
        str(tmp_path),
        "encoder.bias: float32 (6,) in the checkpoint, float32 (3, 6) in the target",
        "encodr.kernel (the checkpoint has encoder.kernel)",
        "params.head (the checkpoint has head)",
        'missing="keep"',
        'extra="ignore"',
    ]:
        assert part in str(caught.value)


def test_a_mismatch_of_large_trees_is_brief(tmp_path):
    with pytest.raises(sk.MismatchError, match=r"1,?000 leaves only in the target") as caught:
        reloaded(tmp_path, *({f"{prefix}{i}": i for i in range(1000)} for prefix in "ab"))
    assert len(str(caught.value)) < 1000


def test_missing_and_extra_each_allow_one_thing(tmp_path, logged):
    saved, like = {"both": 1, "old": 2}, {"both": 0, "new": jnp.ones(2)}
    with pytest.raises(sk.MismatchError, match="only in the checkpoint"):
        reloaded(tmp_path, saved, like, missing="keep")
    with pytest.raises(sk.MismatchError, match="only in the target"):
        sk.load(tmp_path, like, extra="ignore")
    assert logged() == []
    assert_same(sk.load(tmp_path, like, missing="keep", extra="ignore"), {**like, "both": 1})
    (message,) = logged()
    assert "kept from the target: new" in message
    assert like["both"] == 0


def test_neither_option_excuses_another_shape(tmp_path):
    with pytest.raises(sk.MismatchError, match="another shape"):
        reloaded(tmp_path, {"w": W}, {"w": W[0]}, missing="keep", extra="ignore")
