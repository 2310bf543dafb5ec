"""Writers that go on in a process of their own, and the checks of what readers get beside them."""

import contextlib
import time

import numpy as np

from support.helpers import start_script

ROUNDS = 12

# Each pauses for a few times as long as it writes, as any trainer does, so that readers can finish.
LOOP = """
    import itertools, sys, time
    import numpy as np, shardkeep as sk
    path = sys.argv[1]
    def tree(number):
        return {name: np.full(2000, float(number)) for name in "abc"}
    def forever(save):
        for number in itertools.count(1):
            started = time.monotonic()
            save(number)
            if number == 2:
                print(flush=True)
            time.sleep(3 * (time.monotonic() - started))
"""
WRITERS = {
    "swapped": """
    forever(lambda number: sk.save(path, tree(number), overwrite=True))
    """,
    "in place": """
    sk.save(path, tree(0))
    open(path + "/notes.txt", "w").close()
    forever(lambda number: sk.save(path, tree(number), overwrite=True))
    """,
    "model.safetensors": """
    def export(number):
        sk.save(path + ".source", tree(number), overwrite=True)
        sk.convert(path + ".source", path, max_shard_size=1 if number % 4 else None, overwrite=True)
    forever(export)
    """,
    "run": """
    run = sk.Manager(path, keep=1)
    forever(lambda number: (run.save(number, tree(number), metrics={"loss": -number}), run.wait()))
    """,
}


@contextlib.contextmanager
def writing(source, *arguments):
    writer = start_script(LOOP + source, *arguments)
    try:
        assert writer.stdout.readline(), writer.stderr.read()
        yield
        assert writer.poll() is None, writer.stderr.read()
    finally:
        writer.kill()
        writer.communicate()


def tree(number):
    return {name: np.full(2000, float(number)) for name in "abc"}


def number_of(loaded):
    """Of the one save that all of it is from."""
    (number,) = {value for array in loaded.values() for value in np.unique(array)}
    assert sorted(loaded) == ["a", "b", "c"]
    return int(number)


def until_several_saves_are_seen(read, rounds=ROUNDS):
    seen, deadline = [], time.monotonic() + 60
    while len(seen) < rounds or len(set(seen)) < 3:
        seen.append(read())
        assert time.monotonic() < deadline
    assert seen == sorted(seen)
