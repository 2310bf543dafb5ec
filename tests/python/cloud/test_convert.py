"""Converting and averaging between disks and buckets."""

import numpy as np
import pytest
from safetensors.numpy import load

import shardkeep as sk
from support.helpers import assert_same
from support.racing_exports import RACING_SHARD_SIZES, race_exports
from support.weights import layers, write_model

from . import proxy
from .trees import QUICK, large, manager


def test_there_and_back(bucket, tmp_path):
    sk.save(tmp_path / "a", large(mib=12))
    sk.convert(tmp_path / "a", bucket / "m.safetensors", storage_options=QUICK)
    assert bucket.names() == ["m.safetensors"]
    assert_same(load(bucket.get("m.safetensors")), large(mib=12))
    with pytest.raises(sk.ExistsError):
        sk.convert(tmp_path / "a", bucket / "m.safetensors")
    sk.convert(bucket / "m.safetensors", bucket / "ckpt", compression="fast")
    sk.convert(bucket / "ckpt", tmp_path / "b", storage_options=QUICK)
    assert_same(sk.load(tmp_path / "b"), large(mib=12))


def test_rules_to_a_bucket_and_back(gcs, tmp_path):
    tensors, rules = layers(2, 300, 40), [sk.Rule("w", "l.{i}.w", "l a b -> b l a")]
    model = write_model(tmp_path, tensors, config={})
    sk.convert(model, gcs / "ckpt", rules=rules)
    sk.export(gcs / "ckpt", gcs / "out", rules=rules, template=model)
    assert sorted(gcs.names("out")) == ["out/config.json", "out/model.safetensors"]
    assert_same(load(gcs.get("out/model.safetensors")), tensors)
    assert_same(sk.load(gcs / "out", rules=rules), sk.load(gcs / "ckpt"))


def test_a_file_of_rules_in_a_bucket_gets_the_storage_options(gcs, tmp_path):
    model = write_model(tmp_path, layers(1, 1))
    with pytest.raises(ValueError, match="no_such_option"):
        sk.convert(
            model, tmp_path / "ckpt", rules=gcs / "r.toml", storage_options={"no_such_option": 1}
        )


def test_a_sharded_model_stays_whole_until_it_is_replaced(gcs):
    def tree(value):
        return {name: np.full(9, float(value)) for name in "abc"}

    def export(last):
        out, options = gcs / "out/m.safetensors", {"max_shard_size": 1, "overwrite": True}
        return sk.average(gcs / "run", out, last=last, storage_options=QUICK, **options)

    with manager(gcs) as run:
        for step in (2, 4):
            run.save(step, tree(step))
    export(last=1)
    before = gcs.names("out")
    gcs.proxy.inject(r"^PUT.*00003-of", proxy.refusal(403, "AccessDenied"))
    with pytest.raises(sk.StorageError):
        export(last=2)
    assert gcs.names("out") == before
    assert_same(sk.load(gcs / "out"), tree(4))

    files = export(last=2).files
    assert sorted(gcs.names("out")) == sorted(f"out/{name}" for name in files)
    assert_same(sk.load(gcs / "out/m.safetensors"), tree(3))


@pytest.mark.parametrize("overwrite", [False, True])
def test_exports_that_race(gcs, tmp_path, overwrite):
    for number, sizes in enumerate(RACING_SHARD_SIZES):
        folder = f"out{number}"
        files = race_exports(tmp_path / folder, gcs / f"{folder}/m.safetensors", sizes, overwrite)
        assert sorted(gcs.names(folder)) == sorted(f"{folder}/{name}" for name in files)
