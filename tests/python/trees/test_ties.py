"""One array, or one NNX variable, under several names."""

import jax
import jax.numpy as jnp
import numpy as np
import orbax.checkpoint as ocp
import pytest
from flax import nnx

import shardkeep as sk
from support.helpers import needs_new_flax


class Tied(nnx.Module):
    def __init__(self, seed, tie=True):
        rngs = nnx.Rngs(seed)
        self.embed = nnx.Linear(64, 64, use_bias=False, rngs=rngs)
        self.head = nnx.Linear(64, 64, use_bias=False, rngs=rngs)
        if tie:
            self.head.kernel = self.embed.kernel
            self.again = self.embed


def data_bytes(path):
    return sum(file.stat().st_size for file in path.glob("**/d/*-0-*"))


@pytest.mark.parametrize("make", [np.arange, jnp.arange])
@pytest.mark.parametrize("compression", [None, "fast"])
def test_an_array_is_stored_once_and_every_reader_gets_each_name(tmp_path, make, compression):
    w = make(100_000, dtype="float32")
    sk.save(tmp_path / "one", {"a": w}, compression=compression)
    sk.save(tmp_path / "c", {"a": w, "b": [w]}, compression=compression)
    sk.convert(tmp_path / "c", tmp_path / "again", compression=compression)
    for path in (tmp_path / "c", tmp_path / "again"):
        assert data_bytes(path) == data_bytes(tmp_path / "one")
        assert (sk.verify(path).state, sk.inspect(path).format) == ("healthy", "shardkeep 1")
        loaded = sk.load(path)
        assert np.array_equal(loaded["a"], loaded["b"][0])
        assert (loaded["a"] is loaded["b"][0]) == (make is np.arange)
    assert np.array_equal(ocp.StandardCheckpointer().restore(tmp_path / "c")["b"][0], w)
    assert np.array_equal(sk.load(tmp_path / "c", select="b")["b"][0], w)


def test_arrays_come_back_tied_only_if_they_are_so_on_both_sides(tmp_path):
    w, zeros = jnp.ones(4), jnp.zeros(4)
    sk.save(tmp_path / "tied", {"params": w, "ema": w})
    sk.save(tmp_path / "apart", {"params": w, "ema": 2 * w})
    both = sk.load(tmp_path / "tied", {"params": zeros, "ema": zeros})
    assert both["params"] is both["ema"]
    for like in ({"params": zeros, "ema": jnp.zeros(4)}, dict.fromkeys(both, zeros.sharding)):
        apart = sk.load(tmp_path / "tied", like)
        assert apart["params"].unsafe_buffer_pointer() != apart["ema"].unsafe_buffer_pointer()
    assert sk.load(tmp_path / "apart", {"params": zeros, "ema": zeros}, donate=True)["ema"][0] == 2
    mean = sk.load(sk.average([tmp_path / "apart", tmp_path / "tied"], tmp_path / "mean").path)
    assert (mean["params"][0], mean["ema"][0]) == (1, 1.5)


def test_each_item_is_whole_and_very_many_names_are_stored_again(tmp_path):
    w = np.arange(1000.0)
    with sk.Manager(tmp_path, incremental=True) as run:
        for step in range(2):
            run.save(step, items={"a": [w] * 100, "b": w})
    assert 3 * w.nbytes < data_bytes(tmp_path / "0") < 4 * w.nbytes
    assert all(np.array_equal(each, w) for each in sk.load(tmp_path / "1" / "a"))
    assert np.array_equal(sk.load(tmp_path / "1" / "b"), w)


@pytest.mark.parametrize("saved", [lambda model: model, nnx.state], ids=["module", "state"])
@pytest.mark.parametrize("abstract", [False, True])
@needs_new_flax
def test_nnx_variables_and_modules_stay_shared(tmp_path, saved, abstract):
    sk.save(tmp_path, saved(Tied(0)))
    assert data_bytes(tmp_path) < 1.5 * 64 * 64 * 4
    model = sk.load(tmp_path, nnx.eval_shape(lambda: Tied(1)) if abstract else Tied(1))
    assert (model.head.kernel is model.embed.kernel, model.again is model.embed) == (True, True)
    assert np.array_equal(model.head.kernel[...], Tied(0).embed.kernel[...])
    (kernel,) = jax.tree.leaves(sk.load(tmp_path, nnx.state(Tied(1))))
    assert np.array_equal(kernel, model.head.kernel[...])


@needs_new_flax
def test_a_tied_target_takes_leaves_that_are_stored_apart_only_if_they_are_equal(tmp_path):
    untied, target = Tied(0, tie=False), Tied(1)
    sk.save(tmp_path / "differ", untied)
    with pytest.raises(sk.MismatchError, match=r"head\.kernel\.value are one object"):
        sk.load(tmp_path / "differ", target, donate=True)
    untied.head.kernel[...] = untied.embed.kernel[...] + 0
    sk.save(tmp_path / "equal", untied)
    assert not target.head.kernel[...].is_deleted()
    model = sk.load(tmp_path / "equal", target)
    assert model.head.kernel is model.embed.kernel
