"""The training states of Flax, optax and Equinox."""

import equinox as eqx
import flax
import flax.linen as nn
import jax
import jax.numpy as jnp
import optax
import pytest
from flax import nnx
from flax.core import freeze
from flax.training.train_state import TrainState
from jax.sharding import AxisType, PartitionSpec

import shardkeep as sk
from support.helpers import assert_same, make_mesh, needs_new_flax, on_host, set_mesh

BATCH = jnp.ones((2, 4))


class Net(nnx.Module):
    def __init__(self, seed, **linear_options):
        rngs = nnx.Rngs(seed)
        self.layers = nnx.List([nnx.Linear(4, 4, rngs=rngs, **linear_options) for _ in range(2)])
        self.norm = nnx.BatchNorm(4, rngs=rngs)
        self.dropout = nnx.Dropout(0.5, rngs=rngs)

    def __call__(self, x):
        return self.dropout(self.norm(self.layers[1](self.layers[0](x))))


@needs_new_flax
def test_an_nnx_state_with_its_optimizer_and_random_streams(tmp_path):
    def make(seed):
        model = Net(seed)
        return model, nnx.Optimizer(model, optax.adam(0.1), wrt=nnx.Param)

    model, optimizer = make(0)
    model(BATCH)
    state = nnx.state((model, optimizer))
    sk.save(tmp_path, state)
    graph, like = nnx.split(nnx.eval_shape(lambda: make(1)))
    loaded = sk.load(tmp_path, like)
    assert_same(loaded, state)
    assert_same(nnx.merge(graph, loaded)[0](BATCH), model(BATCH))
    kernel = sk.load(tmp_path)[0]["layers"][1]["kernel"]["value"]
    assert_same(kernel, on_host(model.layers[1].kernel[...]))


@needs_new_flax
def test_an_nnx_module_itself(tmp_path):
    model = Net(0)
    sk.save(tmp_path, model)
    assert_same(nnx.state(sk.load(tmp_path, Net(1))), nnx.state(model))


@pytest.mark.skipif(flax.__version__ == "0.12.0", reason="its eval_shape gives no shardings")
@pytest.mark.parametrize("kind", [AxisType.Auto, AxisType.Explicit])
@needs_new_flax
def test_the_abstract_mesh_of_nnx_eval_shape(tmp_path, kind):
    state = nnx.state(Net(0))
    sk.save(tmp_path, state)
    mesh = make_mesh(kind, x=2, y=4)
    with set_mesh(mesh):
        init = nnx.with_partitioning(nnx.initializers.normal(), ("x", "y"))
        like = nnx.state(nnx.eval_shape(lambda: Net(1, kernel_init=init)))
        loaded = sk.load(tmp_path, like)
    assert_same(jax.tree.leaves(loaded), jax.tree.leaves(state), shardings=False)
    sharding = jax.tree.leaves(loaded["layers"][0]["kernel"])[0].sharding
    assert (sharding.mesh, sharding.spec) == (mesh, PartitionSpec("x", "y"))


def test_a_linen_train_state(tmp_path):
    model = nn.Dense(3, kernel_init=nn.with_partitioning(nn.initializers.normal(), (None, None)))
    optimizer = optax.adamw(0.1)

    def make(seed):
        params = freeze(model.init(jax.random.key(seed), BATCH))
        return TrainState.create(apply_fn=model.apply, params=params, tx=optimizer)

    state = jax.jit(lambda state: state.apply_gradients(grads=state.params))(make(0))
    sk.save(tmp_path, state)
    assert_same(sk.load(tmp_path, jax.eval_shape(make, 1)), state)
    assert_same(sk.load(tmp_path, make(1)), state.replace(step=1))


OPTIMIZERS = {
    "chain": optax.chain(optax.clip(1.0), optax.adamw(optax.linear_schedule(0.1, 0.0, 9))),
    "injected": optax.inject_hyperparams(optax.sgd)(learning_rate=0.1, momentum=0.9),
    "accumulating": optax.MultiSteps(optax.adafactor(0.1), 2),
    "masked": optax.partition(
        {"a": optax.adam(0.1), "b": optax.set_to_zero()}, {"w": "a", "b": "b"}
    ),
    "noisy": optax.noisy_sgd(0.1, key=0),
}


@pytest.mark.parametrize("optimizer", OPTIMIZERS.values(), ids=OPTIMIZERS)
def test_an_optax_state_keeps_its_classes_even_without_a_target(tmp_path, optimizer):
    params = {"w": BATCH, "b": BATCH[0]}
    _, state = jax.jit(optimizer.update)(params, optimizer.init(params), params)
    sk.save(tmp_path, state)
    assert_same(sk.load(tmp_path, jax.eval_shape(optimizer.init, params)), state)
    assert_same(sk.load(tmp_path), on_host(state))


def equinox_model(seed, activation=jax.nn.relu):
    mlp = eqx.nn.MLP(4, 2, 8, 1, activation, key=jax.random.key(seed))
    return eqx.nn.Sequential([mlp, eqx.nn.Dropout(0.1 * seed), eqx.nn.Lambda(jnp.tanh)])


def test_an_equinox_module_takes_its_static_leaves_from_the_target(tmp_path):
    sk.save(tmp_path, equinox_model(1))
    like = eqx.filter_eval_shape(equinox_model, 2, jax.nn.gelu)
    assert_same(sk.load(tmp_path, like), equinox_model(1, jax.nn.gelu))
    assert sk.inspect(tmp_path)["layers.0.activation"].kind == "static"


def test_the_abstract_weights_of_an_equinox_module_are_not_taken_for_static(tmp_path):
    with pytest.raises(TypeError, match=r"layers\.0\.layers\.0\.weight .*ShapeDtypeStruct"):
        sk.save(tmp_path, eqx.filter_eval_shape(equinox_model, 0))
