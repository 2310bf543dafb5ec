"""Settings come from the target, and no array passes for one. Also Refs, boxes and tagged specs."""

import dataclasses
import functools
import types

import equinox as eqx
import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from flax import nnx, struct
from flax.training.train_state import TrainState
from jax.sharding import AxisType, NamedSharding
from jax.sharding import PartitionSpec as P

import shardkeep as sk
from support.helpers import make_mesh, needs_new_flax, set_mesh

W = np.ones(2, np.float32)


class Holder(eqx.Module):
    weight: jax.Array
    thing: object


@dataclasses.dataclass(slots=True)
class Slots:
    mean: object


@struct.dataclass
class Struct:
    weight: jax.Array
    table: object = struct.field(pytree_node=False)


def closing_over(array):
    return lambda x: x * array


HIDING = {
    "slots": Slots(W),
    "deep": types.SimpleNamespace(a={"b": [Slots(jnp.ones(2))]}),
    "partial": functools.partial(jnp.add, W),
    "closure": closing_over(W),
    "jitted": jax.jit(closing_over(W)),
}


@pytest.mark.parametrize("thing", HIDING.values(), ids=HIDING)
def test_an_array_inside_a_static_leaf_is_refused_by_name(tmp_path, thing):
    with pytest.raises(TypeError, match=r"model\.thing is a .* float32 \(2,\)"):
        sk.save(tmp_path / "c", {"model": Holder(W, thing)})
    assert list(tmp_path.iterdir()) == []


def test_an_array_in_a_static_field_is_refused_and_one_in_code_is_warned_of(tmp_path, logged):
    with pytest.raises(TypeError, match=r"0\.table holds an array.* static field of Struct"):
        sk.save(tmp_path / "c", [Struct(W, Slots(W))])
    with pytest.raises(TypeError, match="table holds an array"):
        sk.save(tmp_path / "c", Struct(W, nnx.Linear(2, 2, rngs=nnx.Rngs(0))))
    subclass = type("Tagged", (dict,), {})(a=1)
    subclass.tag = W
    with pytest.raises(TypeError, match="tag holds an array"):
        sk.save(tmp_path / "c", subclass)
    state = TrainState.create(apply_fn=None, params={"w": W}, tx=optax.sgd(jnp.full(3, 0.1)))
    for name in "ab":
        sk.save(tmp_path / name, {"state": state})
    (warning,) = logged()
    assert "state.tx is code that refers to an array, float32 (3,)" in warning


def test_a_load_says_if_the_target_hides_an_array(tmp_path, logged):
    sk.save(tmp_path, Holder(W, Slots(1)))
    assert sk.load(tmp_path, Holder(W, Slots(W))).thing.mean is W
    assert "thing holds an array" in logged()[0]


def test_settings_come_from_the_target(tmp_path, logged):
    mesh = make_mesh(x=2)
    dtypes = [jnp.bfloat16, np.float32, np.dtype("int8")]
    settings = [*dtypes, mesh, mesh.abstract_mesh, P("x"), NamedSharding(mesh, P()), P()]
    tree = {"module": Holder(W, [*settings, jax.nn.relu, jax.nn.gelu]), "plain": settings}
    sk.save(tmp_path / "c", tree | {"struct": Struct(W, mesh)})
    loaded = sk.load(tmp_path / "c", tree | {"struct": Struct(W, mesh)})
    assert all(a is b for a, b in zip(loaded["plain"], settings, strict=True))
    assert loaded["module"].thing[:-2] == settings
    assert logged() == []
    with pytest.raises(TypeError, match="not its tree of shardings"):
        sk.save(tmp_path / "mistake", {"w": P("x"), "step": 3})


@pytest.mark.skipif(not hasattr(jax, "new_ref"), reason="this JAX has no Refs")
def test_refs(tmp_path):
    sharding = NamedSharding(make_mesh(x=2), P("x"))
    ref = jax.new_ref(jax.device_put(W, sharding))
    pending = sk.save_async(tmp_path, {"a": ref, "b": ref})
    ref[...] += 1
    pending.wait()
    loaded = sk.load(tmp_path, {"a": ref, "b": ref}, donate=True)
    assert loaded["a"] is loaded["b"]
    assert (type(loaded["a"]), loaded["a"].sharding) == (type(ref), sharding)
    assert loaded["a"][...].tolist() == sk.load(tmp_path)["b"].tolist() == [1, 1]


@pytest.mark.skipif(not hasattr(jax, "reshard"), reason="this JAX has no such specs")
def test_reduced_and_unreduced_specs(tmp_path):
    with set_mesh(make_mesh(AxisType.Explicit, x=2, y=2)):
        tagged = jax.jit(lambda x: jax.reshard(x, P("y", reduced={"x"})))(jnp.arange(4.0))
        sk.save(tmp_path / "c", {"w": tagged})
        loaded = sk.load(tmp_path / "c", {"w": tagged})["w"]
        assert (loaded.sharding, np.asarray(loaded).tolist()) == (tagged.sharding, [0, 1, 2, 3])
        with pytest.raises(sk.MismatchError, match="w is to be unreduced"):
            sk.load(tmp_path / "c", {"w": P(unreduced={"x"})})

        product = functools.partial(jnp.einsum, "ik,kj->ij", out_sharding=P(unreduced={"x"}))
        rows, columns = jax.device_put(np.ones((1, 4)), P(None, "x")), np.ones((4, 1))
        partial = jax.jit(product)(rows, jax.device_put(columns, P("x")))
        with pytest.raises(TypeError, match="gradient is unreduced"):
            sk.save(tmp_path / "d", {"gradient": partial})


@needs_new_flax
def test_boxed_parameters_and_the_trees_of_shardings_that_flax_makes_of_them(tmp_path):
    mesh = make_mesh(x=2)
    layer = nn.Dense(2, kernel_init=nn.with_partitioning(nn.initializers.ones, ("x", None)))
    variables = layer.init(jax.random.key(0), W)
    sk.save(tmp_path / "boxed", variables)
    for like in (nn.get_sharding(variables, mesh), nn.get_partition_spec(variables)):
        kernel = sk.load(tmp_path / "boxed", like, mesh=mesh)["params"]["kernel"]
        assert (kernel.sharding.spec, kernel.sum()) == (P("x", None), 4)
    sk.save(tmp_path / "bare", nn.unbox(variables)["params"])
    assert sk.load(tmp_path / "bare", variables["params"])["kernel"].names == ("x", None)

    state = nnx.state(nnx.Linear(2, 2, rngs=nnx.Rngs(0)))
    assert sk.load(tmp_path / "bare", state)["kernel"][...].sum() == 4
    sk.save(tmp_path / "nnx", state)
    loaded = sk.load(tmp_path / "nnx", nnx.get_named_sharding(state, mesh))
    assert all(leaf.sharding.mesh == mesh for leaf in jax.tree.leaves(loaded))
