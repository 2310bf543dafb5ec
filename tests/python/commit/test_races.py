"""Readers and writers in other processes, and writers that are killed."""

import time

import numpy as np
import pytest

import shardkeep as sk
from support.helpers import assert_same, files_in, finish_script, start_script

# A folder that holds anything but the checkpoint cannot be swapped, and is changed in place.
PROTOCOLS = ["swapped", "in place"]


def tree(number):
    return {"number": number, "arrays": [np.full(3000, number) for _ in range(4)]}


def save_first(path, protocol):
    sk.save(path, tree(0), metadata={"number": 0})
    if protocol == "in place":
        (path / "notes.txt").touch()


PRELUDE = """
        import sys, numpy as np, shardkeep as sk
        def tree(number):
            return {"number": number, "arrays": [np.full(3000, number) for _ in range(4)]}
"""


@pytest.mark.parametrize("protocol", PROTOCOLS)
def test_a_reader_always_finds_one_whole_checkpoint(tmp_path, protocol, logged):
    path = tmp_path / "c"
    save_first(path, protocol)
    script = """
        for number in range(1, 40):
            sk.save(sys.argv[1], tree(number), overwrite=True, metadata={"number": number})
    """
    writer = start_script(PRELUDE + script, path)
    seen = [0]
    while writer.poll() is None:
        loaded = sk.load(path)
        assert_same(loaded, tree(loaded["number"]))
        info = sk.inspect(path)
        assert len(info.leaves) == 5
        seen += [loaded["number"], info.metadata["number"]]
    finish_script(writer)
    assert seen == sorted(seen)
    assert len(set(seen)) > 2
    assert logged() == []


@pytest.mark.parametrize("protocol", PROTOCOLS)
def test_a_load_starts_again_if_its_checkpoint_is_replaced_once_open(tmp_path, protocol):
    save_first(tmp_path, protocol)

    class Overwriting(dict):
        """A target is taken apart after the checkpoint is opened, and before it is read."""

        def __getitem__(self, key):
            if sk.inspect(tmp_path).metadata:
                sk.save(tmp_path, tree(1), overwrite=True)
            return super().__getitem__(key)

    assert_same(dict(sk.load(tmp_path, Overwriting(tree(-1)))), tree(1))


@pytest.mark.parametrize("start", ["absent", "empty", *PROTOCOLS])
def test_of_racing_writers_one_wins_whole(tmp_path, start, logged):
    overwrite = start in PROTOCOLS
    script = f"""
        for line in sys.stdin:
            try:
                sk.save(line.strip(), tree(int(sys.argv[1])), overwrite={overwrite})
                print("won", flush=True)
            except sk.ExistsError:
                print("lost", flush=True)
    """
    writers = {number: start_script(PRELUDE + script, number) for number in (1, 2, 3)}
    paths = [tmp_path / f"round{number}" for number in range(5)]
    for path in paths:
        if overwrite:
            save_first(path, start)
        elif start == "empty":
            path.mkdir()
        for writer in writers.values():
            print(path, file=writer.stdin, flush=True)
        said = {number: writer.stdout.readline() for number, writer in writers.items()}
        winners = [number for number in said if said[number] == "won\n"]
        assert len(winners) == (3 if overwrite else 1), said
        loaded = sk.load(path)
        assert loaded["number"] in winners
        assert_same(loaded, tree(loaded["number"]))
    assert [finish_script(writer).stderr for writer in writers.values()] == [""] * 3
    assert sorted(tmp_path.iterdir()) == paths
    assert logged() == []


@pytest.mark.parametrize("start", ["absent", "empty", *PROTOCOLS])
def test_a_killed_save_harms_nothing_and_the_next_one_clears_up(tmp_path, start):
    path = tmp_path / "c"
    if start in PROTOCOLS:
        save_first(path, start)
    elif start == "empty":
        path.mkdir()
    before = files_in(tmp_path)
    script = """
        endless = np.broadcast_to(np.arange(2**20), (2**12, 2**20))
        sk.save(sys.argv[1], endless, overwrite=True, compression="zstd")
    """
    writer = start_script(PRELUDE + script, path)
    while files_in(tmp_path) == before and writer.poll() is None:
        time.sleep(0.01)
    writer.kill()
    finish_script(writer, status=-9)
    leftovers = set(files_in(tmp_path)) - set(before)
    assert leftovers

    if start in PROTOCOLS:
        assert_same(sk.load(path), tree(0))
    else:
        with pytest.raises(sk.NotFoundError if start == "absent" else sk.Error):
            sk.load(path)
    sk.save(path, tree(1), overwrite=start in PROTOCOLS)
    assert_same(sk.load(path), tree(1))
    assert list(tmp_path.iterdir()) == [path]
    assert not leftovers & set(files_in(tmp_path))


@pytest.mark.parametrize("overwrites", [3, 100])
def test_a_load_starts_again_when_overwritten_but_not_for_ever(tmp_path, overwrites):
    numbers = iter(range(1, overwrites + 1))

    def overwrite_after_opening(name):
        if name == "number" and (number := next(numbers, None)):
            sk.save(tmp_path, tree(number), overwrite=True)
        return name

    sk.save(tmp_path, tree(0))
    if overwrites == 3:
        assert_same(sk.load(tmp_path, rename=overwrite_after_opening), tree(3))
    else:
        with pytest.raises((sk.CorruptError, sk.NotFoundError), match=str(tmp_path)):
            sk.load(tmp_path, rename=overwrite_after_opening)
        assert next(numbers) == 22  # One attempt, and 20 more.
