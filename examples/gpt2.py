"""GPT-2 in Flax NNX, trained on the bytes of a text, with all of its state sharded."""

import dataclasses
from pathlib import Path

import jax
import numpy as np
import optax
from flax import nnx
from jax.sharding import Mesh, NamedSharding, PartitionSpec

BATCH = 12  # Over all workers.


@dataclasses.dataclass(frozen=True)
class Size:
    layers: int
    heads: int
    width: int
    context: int
    vocabulary: int


SIZES = {"tiny": Size(2, 2, 48, 32, 256), "124M": Size(12, 12, 768, 1024, 50257)}
INIT = nnx.initializers.normal(0.02)


class Block(nnx.Module):
    def __init__(self, size, rngs):
        self.heads = size.heads
        self.ln_1 = nnx.LayerNorm(size.width, epsilon=1e-5, rngs=rngs)
        self.attention_in = nnx.Linear(size.width, 3 * size.width, kernel_init=INIT, rngs=rngs)
        self.attention_out = nnx.Linear(size.width, size.width, kernel_init=INIT, rngs=rngs)
        self.ln_2 = nnx.LayerNorm(size.width, epsilon=1e-5, rngs=rngs)
        self.mlp_in = nnx.Linear(size.width, 4 * size.width, kernel_init=INIT, rngs=rngs)
        self.mlp_out = nnx.Linear(4 * size.width, size.width, kernel_init=INIT, rngs=rngs)

    def __call__(self, x):
        by_head = self.attention_in(self.ln_1(x)).reshape(*x.shape[:2], 3 * self.heads, -1)
        mixed = jax.nn.dot_product_attention(*jax.numpy.split(by_head, 3, axis=2), is_causal=True)
        x += self.attention_out(mixed.reshape(x.shape))
        return x + self.mlp_out(nnx.gelu(self.mlp_in(self.ln_2(x))))


class GPT2(nnx.Module):
    def __init__(self, size, rngs):
        self.tokens = nnx.Embed(size.vocabulary, size.width, embedding_init=INIT, rngs=rngs)
        self.positions = nnx.Embed(size.context, size.width, embedding_init=INIT, rngs=rngs)
        self.dropout = nnx.Dropout(0.1, rngs=rngs)
        self.blocks = nnx.List([Block(size, rngs) for _ in range(size.layers)])
        self.ln_f = nnx.LayerNorm(size.width, epsilon=1e-5, rngs=rngs)

    def __call__(self, tokens):
        x = self.dropout(self.tokens(tokens) + self.positions.embedding[...])
        for block in self.blocks:
            x = block(x)
        return self.tokens.attend(self.ln_f(x))


class Training:
    """The model and its optimizer, on a mesh of the devices of all processes."""

    def __init__(self, size, text):
        self.size = SIZES[size]
        self.text = np.frombuffer(Path(text).read_bytes(), np.uint8).astype(np.int32)
        if len(self.text) <= self.size.context:
            raise ValueError(f"{text} must have more than {self.size.context} bytes")
        self.mesh = Mesh(np.array(jax.devices()), ("data",))
        self.graph, shapes = nnx.split(nnx.eval_shape(self._build))
        shardings = jax.tree.map(self._sharding, shapes)
        # What a checkpoint is loaded into. It takes no memory.
        self.like = jax.tree.map(lambda x, s: x.update(sharding=s), shapes, shardings)
        self.new_state = jax.jit(lambda: nnx.state(self._build()), out_shardings=shardings)
        self.step = jax.jit(self._step, out_shardings=(shardings, None), donate_argnums=0)

    def batch(self, position):
        """Each process reads every nth example from its `position`. Also returns the next one."""
        numbers = position + np.arange(0, BATCH, jax.process_count())
        starts = numbers * 7919 % (len(self.text) - self.size.context)
        rows = self.text[starts[:, None] + np.arange(self.size.context + 1)]
        by_rows = NamedSharding(self.mesh, PartitionSpec("data"))
        return jax.make_array_from_process_local_data(by_rows, rows), position + BATCH

    def _build(self):
        model = GPT2(self.size, nnx.Rngs(0))
        optimizer = nnx.Optimizer(model, optax.adamw(1e-3), wrt=nnx.Param)
        return nnx.Dict(model=model, optimizer=optimizer)

    def _sharding(self, array):
        divides = array.ndim > 0 and array.shape[-1] % self.mesh.size == 0
        spec = [*[None] * (array.ndim - 1), "data"] if divides else []
        return NamedSharding(self.mesh, PartitionSpec(*spec))

    def _step(self, state, rows):
        def loss_of(model):
            logits = model(rows[:, :-1])
            return optax.softmax_cross_entropy_with_integer_labels(logits, rows[:, 1:]).mean()

        # Into the examples' own order, so that dropout does not depend on the process count.
        rows = (
            rows.reshape(jax.process_count(), -1, rows.shape[1]).swapaxes(0, 1).reshape(rows.shape)
        )
        both = nnx.merge(self.graph, state)
        loss, gradients = nnx.value_and_grad(loss_of)(both.model)
        both.optimizer.update(both.model, gradients)
        return nnx.state(both), loss
