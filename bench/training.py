"""How much a real training loop slows down when it saves often."""

import functools

import jax
import jax.numpy as jnp
import optax

from bench.contenders import CONTENDERS
from bench.session import timed

LAYERS = 8
BATCH = 256
STEPS = 30
EVERY = 3

_optimizer = optax.adam(1e-4)


def _loss(weights, batch):
    hidden = functools.reduce(lambda x, w: jnp.tanh(x @ w), weights, batch)
    return jnp.mean((hidden - batch) ** 2)


@functools.partial(jax.jit, donate_argnums=0)
def _train(state, batch):
    updates, moments = _optimizer.update(jax.grad(_loss)(state["weights"], batch), state["moments"])
    return {"weights": optax.apply_updates(state["weights"], updates), "moments": moments}


def slowdown(session, names):
    """Percent over the same loop with no saves. The state has 96 MiB."""
    width = max(8, round(1024 * session.scale**0.5))
    batch, *weights = (
        jax.random.normal(jax.random.key(i), (width if i else BATCH, width)) / width**0.5
        for i in range(LAYERS + 1)
    )
    state = _train({"weights": weights, "moments": _optimizer.init(weights)}, batch)

    def loop(save, wait):
        nonlocal state
        for step in range(STEPS):
            state = jax.block_until_ready(_train(state, batch))
            save(step, state)
        wait()

    def measure(name, _):
        plain_seconds = timed(lambda: loop(lambda *_: None, lambda: None))[0]
        path = session.new_path()
        with CONTENDERS[name].manager(path, every=EVERY) as (save, wait):
            seconds = timed(lambda: loop(save, wait))[0]
        session.discard(path)
        return 100 * (seconds / plain_seconds - 1)

    return session.interleave(names, measure)
