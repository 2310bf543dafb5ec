"""The time and the space that incremental steps take, with 1% of the state changing."""

import jax

import shardkeep as sk
from bench import floors
from bench.session import timed
from bench.workloads import check_equal, target_for, with_adapters


def _states(session):
    """Each has other adapters, beside the same frozen leaves."""
    state = with_adapters(session.tree("large"))
    while True:
        yield state
        state = jax.tree.map_with_path(
            lambda path, x: x + 1 if path[-1].key == "adapter" else x, state
        )
        jax.block_until_ready(state)


def _save(run, step, state):
    return timed(lambda: (run.save(step, state), run.wait()))[0]


def _bytes_on_disk(folder):
    files = (path.stat() for path in folder.rglob("*") if path.is_file())
    return sum({info.st_ino: info.st_size for info in files}.values())


def seconds(session, names):
    """Until a later step is durable, beside a bare hash of it and the same step saved in full."""
    paths, samples = [session.new_path(), session.new_path()], []
    with sk.Manager(paths[0]) as full, sk.Manager(paths[1], incremental=True) as incremental:
        for step, state in zip(range(session.repeats + 1), _states(session), strict=False):
            sample = {"full-save": _save(full, step, state)}
            session.discard(paths[0] / str(step))
            sample["shardkeep"] = _save(incremental, step, state)
            sample["bare-hash"] = timed(floors.hashing(state))[0]
            samples.append(sample)
        check_equal(incremental.load(like=target_for(state, "x")), state)
    session.discard(paths[1])
    return {name: [sample[name] for sample in samples[1:]] for name in names}


def space_ratio(session, names):
    """The space of four steps, over that of the first."""
    path = session.new_path()
    with sk.Manager(path, incremental=True) as run:
        for step, state in zip(range(4), _states(session), strict=False):
            run.save(step, state)
    ratio = _bytes_on_disk(path) / _bytes_on_disk(path / "0")
    session.discard(path)
    return {name: [ratio] for name in names}
