"""The time to save, to pause for a save, and to load."""

import jax

from bench import disk
from bench.contenders import CONTENDERS
from bench.session import timed
from bench.workloads import check_equal, target_for


def save(session, names, workload):
    """The rows that load check what this wrote."""
    return session.interleave(names, lambda name, _: session.save(workload, name))


def load(session, names, workload, cache=disk.warm, spec=("x",), writer=None):
    tree = session.tree(workload)
    target = target_for(tree, *spec)

    def measure(name, first):
        path = session.checkpoint(workload, writer or name)
        cache(path)
        seconds, loaded = timed(lambda: CONTENDERS[name].load(path, target))
        if first and name != "raw-disk":
            check_equal(loaded, tree)
        return seconds

    return session.interleave(names, measure)


def pause(session, names):
    """The call that starts a save plus the next step, which donates the state, less a step."""
    tree = session.tree("large")
    # Two of these steps restore the state, so each save must hold the original.
    step = jax.jit(lambda state: jax.tree.map(lambda x: -x, state), donate_argnums=0)

    def measure(name, first):
        contender, path = CONTENDERS[name], session.new_path()
        stepped = jax.block_until_ready(step(jax.tree.map(lambda x: x.copy(), tree)))
        plain_seconds, state = timed(lambda: step(stepped))
        seconds, (wait, _) = timed(lambda: (contender.start_save(path, state), step(state)))
        wait()
        if first:
            check_equal(contender.load(path, target_for(tree, "x")), tree)
        session.discard(path)
        return seconds - plain_seconds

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
