"""The size and the speed of compressed saves, beside Orbax's default of zstd."""

import shardkeep as sk
from bench import disk
from bench.contenders import CONTENDERS
from bench.session import timed


def _saving(session, compression, figure):
    """Gives `figure(seconds, path)` for a save of the bfloat16 parameters of Large."""
    weights = session.tree("large")["params"]

    def measure(name, _=None):
        path = session.new_path()
        if name == "shardkeep":
            seconds, _ = timed(lambda: sk.save(path, weights, compression=compression))
        else:
            seconds, _ = timed(lambda: CONTENDERS[name].save(path, weights))
        result = figure(seconds, path)
        session.discard(path)
        return result

    return measure


def size(session, names, compression):
    measure = _saving(session, compression, lambda _, path: disk.size_in_mib(path))
    return {name: [measure(name)] for name in names}


def speed(session, names, compression):
    return session.interleave(names, _saving(session, compression, lambda seconds, _: seconds))
