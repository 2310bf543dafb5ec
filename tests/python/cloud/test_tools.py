"""The tools and the command line give the same answers in a bucket as on a disk."""

import json
import os
import sys

import pytest

import shardkeep as sk
from shardkeep.__main__ import main
from support import corpus
from support.command_line import MODULE, run, run_json
from support.helpers import assert_same

from .trees import fill, small


@pytest.fixture
def script(monkeypatch, capfd):
    """Runs the console script's entry point in this process. Gives its status and its JSON."""

    def call(*arguments):
        monkeypatch.setattr(sys, "argv", ["shardkeep", *map(str, arguments), "--json"])
        return main(), json.loads(capfd.readouterr().out)

    return call


def uploaded(bucket, name, folder):
    case = corpus.unpack(name, folder)
    bucket.upload(folder, "corpus")
    return case, bucket / f"corpus/{case.tree.relative_to(folder)}"


# Each takes seconds in a bucket, so `make test-heavy` has the rest of the corpus.
USUAL = (
    "broken_data_file_truncated",
    "broken_merge_never_ran",
    "flax_legacy_msgpack",
    "v0_11_39_manager_run",
    "v0_11_39_odd_keys_plain",
    "v0_12_4_commit_file_mode",
    "v0_2_7_zarr2_aggregate",
    "v0_4_1_nested_stores_only",
)


@pytest.mark.parametrize(
    "name",
    [pytest.param(name, marks=() if name in USUAL else pytest.mark.heavy) for name in corpus.NAMES],
)
def test_corpus_is_verified_and_repaired(gcs, script, name, tmp_path):
    case, path = uploaded(gcs, name, tmp_path)
    status, report = script("verify", path)
    assert (status, report["state"]) == (int(case.state != "healthy"), case.state)
    assert set(map(tuple, report["lost"])) == case.lost
    if case.state == "healthy":
        case.assert_healthy(path)
        return
    script("repair", path, "--out", gcs / "out")
    assert script("verify", gcs / "out")[0] == 0
    assert {keys: leaf for keys, leaf in case.leaves.items() if keys not in case.lost}.items() <= (
        corpus.described(sk.load(gcs / "out")).items()
    )
    if case.state == "recoverable":
        assert script("repair", path, "--in-place")[0] == 0
        case.assert_healthy(path)


def test_every_command_takes_a_bucket(s3, script, tmp_path):
    fill(s3, [1, 2, 3])
    s3.delete("run/3/default/manifest.ocdbt")
    assert run_json("verify", s3 / "run/3", program=MODULE, status=1)["state"] == "recoverable"
    run("repair", s3 / "run", "--in-place", program=MODULE)
    for arguments, status in [
        (("verify", s3 / "run"), 0),
        (("ls", s3 / "run"), 0),
        (("show", s3 / "run", "w"), 0),
        (("diff", s3 / "run/1", s3 / "run/2"), 1),
        (("repair", s3 / "run/1", "--out", tmp_path / "copy"), 0),
        (("diff", s3 / "run/1", tmp_path / "copy"), 0),
        (("gc", s3 / "run", "--keep", 1), 0),
    ]:
        assert script(*arguments)[0] == status, arguments
    assert s3.names() == s3.names("run/3/")


def test_the_command_line_tells_failures_apart(s3, script):
    for path, kind in ((s3 / "a", "not_found"), (f"{s3.url}-not/a", "storage")):
        for command in ("verify", "ls", "gc"):
            status, report = script(command, path)
            assert (status, report["kind"]) == (2, kind)


def test_the_native_binary_says_what_to_run(s3):
    assert "pip install 'shardkeep[cloud]'" in run("ls", s3 / "a", status=2).stderr


def test_repair_gives_its_options_to_the_paths_in_buckets(gcs, tmp_path):
    options = {"bearer_token": os.environ.pop("GOOGLE_BEARER_TOKEN")}
    sk.save(tmp_path / "a", small())
    sk.repair(tmp_path / "a", gcs / "a", storage_options=options)
    assert sk.verify(gcs / "a", storage_options=options).state == "healthy"
    sk.repair(gcs / "a", tmp_path / "b", storage_options=options)
    assert_same(sk.load(tmp_path / "b"), small())
    with pytest.raises(ValueError, match="is local"):
        sk.repair(tmp_path / "a", tmp_path / "c", storage_options=options)
