"""Trains a small model, saves it halfway, and resumes on another mesh with the same losses."""

import tempfile
from pathlib import Path

import jax
import numpy as np
import optax
from flax import nnx
from jax.sharding import Mesh, NamedSharding, PartitionSpec

import shardkeep as sk

jax.config.update("jax_platforms", "cpu")
jax.config.update("jax_num_cpu_devices", 8)

SAVE_AT, STEPS = 5, 10


class Trainer(nnx.Module):
    def __init__(self):
        rngs = nnx.Rngs(0)
        self.model = nnx.Sequential(
            nnx.Linear(16, 64, rngs=rngs),
            nnx.relu,
            nnx.Dropout(0.1, rngs=rngs),
            nnx.Linear(64, 8, rngs=rngs),
        )
        self.optimizer = nnx.Optimizer(self.model, optax.adam(1e-2), wrt=nnx.Param)


# The structure of the trainer, and the shapes of its weights, moments and random keys.
GRAPH, SHAPES = nnx.split(nnx.eval_shape(Trainer))


@jax.jit
def train_step(state, step):
    trainer = nnx.merge(GRAPH, state)
    inputs = jax.random.normal(jax.random.key(step), (32, 16))

    def loss_of(model):
        return ((model(inputs) - jax.numpy.sin(inputs[:, :8])) ** 2).mean()

    loss, gradients = nnx.value_and_grad(loss_of)(trainer.model)
    trainer.optimizer.update(trainer.model, gradients)
    return nnx.state(trainer), loss


def train(state, steps):
    losses = []
    for step in steps:
        state, loss = train_step(state, step)
        losses.append(float(loss))
    return state, losses


def shardings(rows, columns):
    """Spreads each matrix over a mesh of this shape, and replicates the rest."""
    mesh = Mesh(np.reshape(jax.devices()[: rows * columns], (rows, columns)), ("x", "y"))
    matrix, other = PartitionSpec("x", "y"), PartitionSpec()
    return jax.tree.map(lambda x: NamedSharding(mesh, matrix if x.ndim == 2 else other), SHAPES)


def main(path):
    state = jax.device_put(nnx.state(Trainer()), shardings(8, 1))
    state, _ = train(state, range(SAVE_AT))

    # Training goes on while the checkpoint is written.
    pending = sk.save_async(path, {"state": state, "step": SAVE_AT})
    _, uninterrupted = train(state, range(SAVE_AT, STEPS))
    pending.wait()

    like = jax.tree.map(
        lambda x, sharding: jax.ShapeDtypeStruct(x.shape, x.dtype, sharding=sharding),
        SHAPES,
        shardings(2, 2),
    )
    loaded = sk.load(path, {"state": like, "step": 0})
    _, resumed = train(loaded["state"], range(loaded["step"], STEPS))

    print("step   8x1 mesh   resumed on 2x2")
    for step, (before, after) in enumerate(zip(uninterrupted, resumed, strict=True), SAVE_AT):
        print(f"{step:4}   {before:.6f}   {after:.6f}")
    # The state is the same bit for bit, but another mesh adds up its sums in another order.
    np.testing.assert_allclose(resumed, uninterrupted, rtol=1e-5)
    print("The losses match.")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        main(Path(folder) / "checkpoint")
