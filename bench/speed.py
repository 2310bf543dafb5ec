"""The time to save, to pause for a save, and to load."""

import time

import jax

from bench import disk
from bench.contenders import CONTENDERS
from bench.session import timed
from bench.workloads import check_equal, target_for


def save(session, names, workload):
    """The rows that load check what this wrote."""

    def measure(name, _):
        # JAX caches an object for each shard, which the result of a training step does not have.
        if workload == "many":
            session.renew(workload)
        return session.save(workload, name)

    return session.interleave(names, measure)


def save_cpu(session, names):
    """The processor time of all threads during a save that is not the first."""
    tree = session.tree("large")

    def measure(name, first):
        if first:
            session.save("large", name)
        path, start = session.new_path(), time.process_time()
        CONTENDERS[name].start_save(path, tree)()
        seconds = time.process_time() - start
        session.discard(path)
        return seconds

    return session.interleave(names, measure)


def load(session, names, workload, cache=disk.warm, spec=("x",), writer=None, then_forget=False):
    tree = session.tree(workload)
    target = target_for(tree, *spec)

    def measure(name, first):
        path = session.checkpoint(workload, writer or name)
        cache(path)
        seconds, loaded = timed(lambda: CONTENDERS[name].load(path, target))
        if first and name not in ("raw-disk", "jax-floor"):
            check_equal(loaded, tree)
        return seconds

    samples = session.interleave(names, measure)
    if then_forget:
        session.forget(workload)
    return samples


# Two of these steps restore the state, so each save must hold the original.
_step = jax.jit(lambda state: jax.tree.map(lambda x: -x, state), donate_argnums=0)


def pause_of(contender, path, stepped, clock=timed):
    """The call that starts a save plus the next step, which donates the state, less a plain step.

    `stepped` has had one step, and is donated. The save has ended on return.
    """
    plain_seconds, state = clock(lambda: _step(stepped))
    seconds, (wait, _) = clock(lambda: (contender.start_save(path, state), _step(state)))
    wait()
    return seconds - plain_seconds


def after_a_step(tree):
    return jax.block_until_ready(_step(jax.tree.map(lambda x: x.copy(), tree)))


def pause(session, names):
    tree = session.tree("large")

    def measure(name, first):
        contender, path = CONTENDERS[name], session.new_path()
        seconds = pause_of(contender, path, after_a_step(tree))
        if first and name != "bare-transfers":
            check_equal(contender.load(path, target_for(tree, "x")), tree)
        session.discard(path)
        return seconds

    return session.interleave(names, measure)


def idle_step(session, names):
    """Microseconds for a manager's `save` to find that nothing is due."""
    calls, tree = 20_000, {"w": jax.numpy.zeros(8)}

    def measure(name, _):
        with CONTENDERS[name].manager(session.new_path(), every=10**9) as (save_step, wait):
            save_step(0, tree)
            wait()
            seconds, saved = timed(lambda: any(save_step(i + 1, tree) for i in range(calls)))
        assert not saved
        return seconds / calls * 1e6

    return session.interleave(names, measure)
