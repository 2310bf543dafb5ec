"""How much a real training loop slows down when it saves often."""

import functools
import itertools
import tempfile
import time

import jax
import jax.numpy as jnp
import optax

import shardkeep as sk
from bench import hosts
from bench.contenders import CONTENDERS
from bench.session import in_new_process, timed

LAYERS = 8
BATCH = 256
STEPS = 30
EVERY = 3
OVERHEAD = 0.01
# Long enough for a dozen saves at that overhead.
OVERHEAD_SECONDS = 30

_optimizer = optax.adam(1e-4)


def _loss(weights, batch):
    hidden = functools.reduce(lambda x, w: jnp.tanh(x @ w), weights, batch)
    return jnp.mean((hidden - batch) ** 2)


@functools.partial(jax.jit, donate_argnums=0)
def _train(state, batch):
    updates, moments = _optimizer.update(jax.grad(_loss)(state["weights"], batch), state["moments"])
    return {"weights": optax.apply_updates(state["weights"], updates), "moments": moments}


def _start(scale):
    """A state of 96 MiB that has had one step, and the batch."""
    width = max(8, round(1024 * scale**0.5))
    batch, *weights = (
        jax.random.normal(jax.random.key(i), (width if i else BATCH, width)) / width**0.5
        for i in range(LAYERS + 1)
    )
    return _train({"weights": weights, "moments": _optimizer.init(weights)}, batch), batch


def slowdown(session, names):
    """Percent over the same loop with no saves."""
    state, batch = _start(session.scale)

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


def _share_in_saves(path, local, scale):
    state, batch = _start(scale)
    schedule = {"every": sk.Overhead(OVERHEAD)}
    if local:
        schedule = {"every": None, "local": sk.Local(local, copies=1, **schedule)}
    paused, steps = 0, itertools.count()
    with sk.Manager(path, keep=1, **schedule) as run:
        run.resume(state)
        start = time.perf_counter()
        while (elapsed := time.perf_counter() - start) < OVERHEAD_SECONDS * min(scale**0.5, 1):
            state = jax.block_until_ready(_train(state, batch))
            before = time.perf_counter()
            run.save(next(steps), state)
            paused += time.perf_counter() - before
        run.finish(next(steps), state)
    return 100 * paused / elapsed


def overhead(session, names, *, local):
    """Percent of a new process's loop that is spent in `save`, by the loop's own clock."""
    with tempfile.TemporaryDirectory(dir=hosts.RAM_DISK) as folder:
        path = session.new_path()
        share = in_new_process(_share_in_saves, path, folder if local else None, session.scale)
    session.discard(path)
    return {name: [share] for name in names}
