"""pyarrow's own client for GCS, which a Ray run on gs:// has. tests/python/ray_train runs Ray."""

import re
import types

import numpy as np
import pytest
from pyarrow import fs

import shardkeep as sk
from shardkeep._ray.run_folder import RunFolder
from shardkeep._storage.locations import locate_on
from support.helpers import assert_same, run_script

from . import proxy
from .fake_gcs import Blob
from .fake_gcs_json import BUCKET, FakeGcsJson, file_system
from .trees import MIB, large, small

DATA_FILES = r"^POST.*name=\S+/d/\w+-0-\d+"


class Run:
    def __init__(self, server, front):
        self.blobs, self.proxy, self.files = server.blobs, front, file_system(front.address)

    def checkpoint(self, name):
        """Has the fields of Ray's."""
        return types.SimpleNamespace(filesystem=self.files, path=f"{BUCKET}/{name}")

    def save(self, name, tree, **options):
        sk.save(locate_on(self.files, f"{BUCKET}/{name}", None, writable=True), tree, **options)

    def copy_in(self, folder):
        """As `gcloud storage cp` does, with no objects that stand for folders."""
        for path in filter(lambda path: path.is_file(), folder.rglob("*")):
            self.blobs[str(path.relative_to(folder))] = Blob(path.read_bytes())


@pytest.fixture
def run():
    with FakeGcsJson() as server, proxy.Proxy(server.address) as front:
        yield Run(server, front)


def test_folders_that_no_object_stands_for_are_found(run, tmp_path):
    sk.save(tmp_path / "alone", small(1))
    with sk.Manager(tmp_path / "steps", on_preemption="off") as steps:
        steps.save(2, small(2))
    run.copy_in(tmp_path)
    run.blobs["steps//log"] = Blob(b"another tool's")
    listed = run.files.get_file_info(fs.FileSelector(f"{BUCKET}/alone"))
    assert all(each.is_file for each in listed), "pyarrow no longer hides them"

    below = types.SimpleNamespace(filesystem=fs.SubTreeFileSystem(BUCKET, run.files), path="alone/")
    for checkpoint, seed in [
        (run.checkpoint("alone"), 1),
        (below, 1),
        (run.checkpoint("steps"), 2),
    ]:
        assert_same(sk.load(checkpoint), small(seed))
        assert sk.verify(checkpoint).state == "healthy"
    with pytest.raises(sk.NotFoundError):
        sk.load(run.checkpoint("alon"))
    del run.blobs[next(name for name in run.blobs if name.endswith("-0-0") and "alone" in name)]
    with pytest.raises(sk.CorruptError):
        sk.load(run.checkpoint("alone"))


def test_a_large_file_is_read_in_ranges(run, tmp_path):
    """In another process, since pyarrow then waits for this server with the GIL held."""
    sk.save(tmp_path / "c", {"w": np.arange(14 * MIB, dtype=np.int32)})
    run.copy_in(tmp_path)
    script = """
        import sys, types, numpy as np, shardkeep as sk
        from cloud.fake_gcs_json import BUCKET, file_system
        checkpoint = types.SimpleNamespace(filesystem=file_system(sys.argv[1]), path=f"{BUCKET}/c")
        assert (sk.load(checkpoint)["w"] == np.arange(14 << 20, dtype=np.int32)).all()
    """
    run_script(script, run.proxy.address)
    assert (
        min(each.received for each in run.proxy.log if re.search("-0-0.*media", each.line))
        < 24 * MIB
    )


def test_pyarrow_downloads_and_deletes_a_checkpoint_as_ray_has_it_do(run, tmp_path):
    run.save("run/c", small())
    assert not run.proxy.lines(r"prefix=(run/)?(&|$)"), "more than the checkpoint was listed"
    fs.copy_files(f"{BUCKET}/run/c", str(tmp_path), source_filesystem=run.files)
    assert_same(sk.load(tmp_path), small())
    run.files.delete_dir(f"{BUCKET}/run/c")
    assert list(run.blobs) == ["run/"]


def test_many_files_are_in_flight_and_a_lost_one_is_sent_again(run):
    tree = {"w": np.ones(140 * MIB, np.uint8)}
    wide = run.proxy.inject(DATA_FILES, proxy.together(16), times=16)
    lost = run.proxy.inject("^PUT.*upload_id", proxy.reset, times=3)
    run.save("c", tree)
    assert (wide.hits, lost.hits) == (16, 3)
    assert_same(sk.load(run.checkpoint("c")), tree)


def test_the_upload_is_wide_within_memory_limit(run):
    script = """
        import re, sys, numpy as np, shardkeep as sk
        from cloud.fake_gcs_json import BUCKET, file_system
        from shardkeep._storage.locations import locate_on
        def mib(name):
            return int(re.search(name + r":\\s+(\\d+)", open("/proc/self/status").read())[1]) / 1024
        def folder(name):
            return locate_on(file_system(sys.argv[1]), f"{BUCKET}/{name}", None, writable=True)
        tree = {"w": np.ones(160 << 20, np.uint8)}
        sk.save(folder("warm"), 1)
        before = mib("VmRSS")
        sk.save_async(folder("c"), tree, memory_limit=64 << 20).wait()
        assert mib("VmHWM") - before <= 64, mib("VmHWM") - before
    """
    wide = run.proxy.inject(r"^POST.*name=c/d/\w+-0-\d+", proxy.together(7), times=7)
    run_script(script, run.proxy.address)
    assert wide.hits == 7


def test_what_a_failed_attempt_left_is_found_and_removed(run, tmp_path):
    known, copied, saved = (f"checkpoint_2026-01-02_03-0{i}-00.000000_shardkeep" for i in range(3))
    sk.save(tmp_path / "run" / known, small())
    sk.save(tmp_path / "run" / copied, small())
    run.copy_in(tmp_path)
    run.save(f"run/{saved}", small())
    storage = types.SimpleNamespace(
        storage_filesystem=run.files, build_checkpoint_path_from_name=f"{BUCKET}/run/".__add__
    )
    RunFolder(None, storage).remove_leftovers([known])
    assert {name.split("/")[1] for name in run.blobs} == {"", known}


def test_a_zonal_bucket_is_named_as_the_reason(run):
    def refuse(_, request):
        text = b'{"error": {"code": 400, "message": "This bucket requires appendable objects."}}'
        request.reply(400, text)

    run.proxy.inject("^POST", refuse, times=1000)
    with pytest.raises(sk.StorageError, match="is a zonal bucket"):
        run.save("c", large(mib=4))
