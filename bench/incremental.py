"""The time and the space that incremental steps take, with 1% of the state changing."""

import jax

import shardkeep as sk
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


def time_ratio(session, names):
    """The time until a later step is durable, over that of the same step saved in full."""
    paths, ratios = [session.new_path(), session.new_path()], []
    with sk.Manager(paths[0]) as full, sk.Manager(paths[1], incremental=True) as incremental:
        for step, state in zip(range(session.repeats + 1), _states(session), strict=False):
            full_seconds = _save(full, step, state)
            session.discard(paths[0] / str(step))
            ratios.append(_save(incremental, step, state) / full_seconds)
        check_equal(incremental.load(like=target_for(state, "x")), state)
    session.discard(paths[1])
    return dict.fromkeys(names, ratios[1:])


def space_ratio(session, names):
    """The space of four steps, over that of the first."""
    path = session.new_path()
    with sk.Manager(path, incremental=True) as run:
        for step, state in zip(range(4), _states(session), strict=False):
            run.save(step, state)
    ratio = _bytes_on_disk(path) / _bytes_on_disk(path / "0")
    session.discard(path)
    return {name: [ratio] for name in names}
