"""Which folders of a Ray run count as a failed attempt's. The cluster's checks kill real ones."""

import types

import pytest
from pyarrow import fs

import shardkeep as sk
from shardkeep._ray.run_folder import RunFolder

from .file_systems import Counting


def named(minute, ending="_shardkeep"):
    return f"checkpoint_2026-01-02_03-{minute:02}-00.000000{ending}"


@pytest.mark.parametrize(
    "filesystem",
    [fs.LocalFileSystem(), fs.PyFileSystem(fs.FSSpecHandler(Counting()))],
    ids=["local", "fsspec"],
)
@pytest.mark.parametrize("ray_knows_one", [True, False])
def test_only_what_a_failed_attempt_left_is_removed(ray_knows_one, filesystem, tmp_path):
    earlier_run, known, unheard_of, own = named(1), named(2), named(3), named(4)
    users = [named(5, ""), named(6, "_shardkeep.best"), "notes"]
    staging = ".orbax-checkpoint-tmp-1f"
    unfinished = [named(7), named(8) + staging]
    for name in (earlier_run, known, unheard_of, *users):
        sk.save(tmp_path / name, 1)
    for name in (*unfinished, own + staging):
        (tmp_path / name / "d").mkdir(parents=True)
    # The failed attempt ran on another node, and only just now.
    for file in (f".shardkeep-probe-{'1' * 32}", f"d/{'1' * 32}-0-0"):
        (tmp_path / named(7) / file).write_text("new\n")

    storage = types.SimpleNamespace(
        storage_filesystem=filesystem, build_checkpoint_path_from_name=tmp_path.joinpath
    )
    run = RunFolder(None, storage)
    run.own_names.add(own)
    run.remove_leftovers([known] if ray_knows_one else [])
    kept = {earlier_run, known, own + staging, *users, *([] if ray_knows_one else [unheard_of])}
    assert {path.name for path in tmp_path.iterdir()} == kept
