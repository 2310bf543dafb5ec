"""The accelerators' path, which SHARDKEEP_TRANSFER forces on the CPU."""

import jax

import shardkeep as sk
from bench import speed, workloads
from bench.memory import MIB, peak_bytes
from bench.session import in_new_process, transfers_forced


def pause(session, names):
    with transfers_forced():
        return speed.pause(session, names)


def _compilations(path, scale):
    trees, events = [workloads.large(scale), workloads.many(scale)], []
    jax.monitoring.register_event_duration_secs_listener(lambda name, *_, **__: events.append(name))
    sk.save_async(path, trees).wait()
    jax.block_until_ready(sk.load(path, trees))
    return sum(name.endswith("backend_compile_duration") for name in events)


def compilations(session, names):
    """In a new process's save and load of Large and Many."""
    path = session.new_path()
    with transfers_forced():
        count = in_new_process(_compilations, path, session.scale)
    session.discard(path)
    return {name: [count] for name in names}


def _extra_to_load(path, shapes):
    target = workloads.target_for(shapes, "x")
    size = sum(leaf.size * leaf.dtype.itemsize for leaf in jax.tree.leaves(shapes))
    return (peak_bytes(lambda: sk.load(path, target)) - size) / MIB


def giant_load_memory(session, names):
    """The peak beyond the result. On the CPU that includes the pieces that are on a device."""
    path, shapes = (
        session.checkpoint("giant", "shardkeep"),
        workloads.shapes_of(session.tree("giant")),
    )
    with transfers_forced():
        extra = in_new_process(_extra_to_load, path, shapes)
    session.forget("giant")
    return {name: [extra] for name in names}
