"""Readers of a bucket, while a real process overwrites a checkpoint in it or trains on."""

import pytest

import shardkeep as sk
from support.beside_a_writer import WRITERS, number_of, tree, until_several_saves_are_seen, writing


@pytest.mark.parametrize("writer", ["swapped", "run"])
def test_readers_get_one_healthy_version(gcs, writer, logged):
    path = gcs / "c"

    def read():
        assert sk.verify(path).state == "healthy"
        if writer == "run":
            state, step = sk.Manager(path, read_only=True).resume()
            assert number_of(state) == step
        return number_of(sk.load(path))

    with writing(WRITERS[writer], path):
        until_several_saves_are_seen(read, rounds=4)
    assert logged() == []


def test_a_model_whose_index_keeps_its_bytes_is_not_mixed(s3, tmp_path):
    def export(number):
        sk.save(tmp_path, tree(number), overwrite=True)
        sk.convert(tmp_path, s3 / "m.safetensors", max_shard_size=1, overwrite=True)

    opened = []

    def after_opening(name):
        opened.append(name)
        if len(opened) == 1:
            export(2)
            export(3)
        return name

    export(1)
    assert number_of(sk.load(s3 / "m.safetensors", rename=after_opening)) == 3
    assert len(opened) == 6
