"""What a save asks of the operating system, and file systems that are full or lack a feature."""

import errno
import re
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest

import shardkeep as sk
from support.helpers import assert_same, files_in, random_array, run_script, snapshot

SAVE = """
    import sys, numpy as np, shardkeep as sk
    sk.save(sys.argv[1], {"w": np.arange(2**21), "s": "text"}, overwrite=True)
    print("saved", flush=True)
    assert (sk.load(sys.argv[1])["w"] == np.arange(2**21)).all()
"""


@pytest.fixture
def mount(tmp_path):
    """Mounts a file system in memory on a new folder, or skips where that is not allowed."""
    folder = tmp_path / "mounted"

    def mounted(kind, *options):
        folder.mkdir()
        command = ["mount", "-t", kind, *options, kind, folder]
        if not shutil.which("mount") or subprocess.call(command, stderr=subprocess.DEVNULL) != 0:
            pytest.skip(f"may not mount a {kind}")
        return folder

    yield mounted
    if folder.is_mount():
        subprocess.check_call(["umount", folder])


@pytest.fixture
def traced(tmp_path):
    """Runs SAVE under strace, and returns its calls in the order in which they ended."""
    if not shutil.which("strace") or subprocess.call(["strace", "-o", "/dev/null", "true"]) != 0:
        pytest.skip("needs strace")

    def calls(path, *options):
        log = tmp_path / "strace.log"
        run_script(SAVE, path, prefix=["strace", "-fy", "--seccomp-bpf", "-o", log, *options])
        ended, begun = [], {}
        for line in log.read_text().splitlines():
            thread, call = line.split(maxsplit=1)
            if call.endswith("<unfinished ...>"):
                begun[thread] = call.removesuffix(" <unfinished ...>")
            else:
                ended.append(begun.pop(thread, "") + re.sub(r"^<\.\.\. \w+ resumed>", "", call))
        return ended

    return calls


def synced(calls):
    return {
        Path(found[1]) for call in calls if (found := re.match(r"fsync\(\d+<(.*)>\) += 0", call))
    }


def position(calls, pattern):
    return next(i for i, call in enumerate(calls) if re.search(pattern, call))


ORDER = "-etrace=/sync$|^rename|^link|^unlink|^rmdir|^flock|^fcntl|^write$"


@pytest.mark.parametrize("replacing", [False, True])
def test_all_is_synced_before_the_rename_and_the_parents_after_it(tmp_path, traced, replacing):
    path = tmp_path / "new" / "c"
    if replacing:
        sk.save(path, 0)
    calls = traced(path, ORDER)
    commit = position(calls, rf'^rename.*"{path}".* = 0')
    staging = Path(re.search(r'"(.*?)"', calls[commit])[1])
    written = {staging, *(staging / part.relative_to(path) for part in path.rglob("*"))}
    assert written <= synced(calls[:commit])
    # Neither may the old checkpoint be removed, nor the call return, before the new one is durable.
    after = calls[commit:]
    assert {path.parent, tmp_path} <= synced(after[: position(after, r'^unlink|^rmdir|"saved')])
    assert not [call for call in calls if re.search(r"^flock|F_(OFD_)?SETLK", call)]


def test_in_place_the_data_is_synced_before_the_record_appears(tmp_path, traced):
    path = tmp_path / "c"
    path.mkdir()
    calls = traced(path, ORDER)
    commit = position(calls, rf'^(rename|link).*"{path}/_SHARDKEEP".* = 0')
    draft = Path(re.search(r'"(.*?)"', calls[commit])[1])
    assert {draft, path, path / "d", *path.glob("d/*-0-0")} <= synced(calls[:commit])
    assert path in synced(calls[commit : position(calls, '"saved')])


@pytest.mark.parametrize("start", ["absent", "empty", "checkpoint"])
def test_the_portable_fallbacks_sync_all_and_use_no_call_of_linux(
    tmp_path, traced, monkeypatch, start
):
    path = tmp_path / "c"
    if start == "checkpoint":
        sk.save(path, 0)
    elif start == "empty":
        path.mkdir()
    monkeypatch.setenv("SHARDKEEP_PORTABLE", "1")
    calls = traced(path, f"{ORDER}|^fallocate|^sync_file|^mincore|^statx|statfs|xattr|^openat")
    # POSIX's statvfs shows as statfs.
    linux_only = r"^(fallocate|sync_file|statx|fstatfs|\w+xattr)|O_DIRECT\b|RENAME_[A-Z]"
    assert [call for call in calls if str(tmp_path) in call and re.search(linux_only, call)] == []

    # Follows each synced file through its renames, up to the moment when the save returns.
    durable, unsynced_folders = set(), set()
    for call in calls[: position(calls, '"saved')]:
        durable |= synced([call])
        unsynced_folders -= synced([call])
        if re.match(r"(rename|link).* = 0", call):
            old, new = map(Path, re.findall(r'"(.*?)"', call))
            is_final = new.is_relative_to(path) and ".shardkeep.draft-" not in str(new)
            assert old in durable or not is_final, call
            durable |= {new / each.relative_to(old) for each in durable if each.is_relative_to(old)}
            unsynced_folders.add(new.parent)
    assert {path, *path.rglob("*")} <= durable
    assert [folder for folder in unsynced_folders if folder.exists()] == []


@pytest.mark.parametrize("refusal", ["fallocate:error=EOPNOTSUPP", "renameat2:error=EINVAL"])
def test_a_file_system_that_refuses_a_call(tmp_path, traced, refusal):
    path = tmp_path / "c"
    sk.save(path, 0)
    name = refusal.partition(":")[0]
    calls = traced(path, f"-etrace={name}", f"-einject={refusal}")
    assert any("INJECTED" in call for call in calls)
    assert_same(sk.load(path), {"w": np.arange(2**21), "s": "text"})


def test_a_file_system_without_direct_io(mount):
    path, tree = mount("ramfs") / "c", random_array(0, (3, 2**20))
    sk.save(path, tree)
    assert_same(sk.load(path), tree)


def test_a_mount_point_as_the_destination(mount):
    path = mount("tmpfs", "-o", "size=1m")
    sk.save(path, 1)
    sk.save(path, 2, overwrite=True)
    assert sk.load(path) == 2


def test_a_read_only_file_system(mount):
    folder = mount("tmpfs", "-o", "size=1m")
    sk.save(folder / "c", 1)
    subprocess.check_call(["mount", "-o", "remount,ro", folder])
    with pytest.raises(sk.StorageError, match="Read-only"):
        sk.save(folder / "c", 2, overwrite=True)
    assert sk.load(folder / "c") == 1


@pytest.mark.parametrize("compression", [None, "fast"])
@pytest.mark.parametrize("start", ["absent", "empty", "checkpoint"])
def test_a_full_disk_is_left_as_it_was(mount, start, compression):
    """Ever smaller trees move the failure from the data to each of the later files."""
    folder = mount("tmpfs", "-o", "size=512k")
    path = folder / "c"
    if start == "checkpoint":
        sk.save(path, "old")
    elif start == "empty":
        path.mkdir()
    before = snapshot(folder), sorted(folder.rglob("*"))
    for size in range(520 * 1024, 0, -4096):
        tree = random_array(0, (size,), "uint8")
        try:
            sk.save(path, tree, overwrite=True, compression=compression)
            break
        except sk.StorageError as error:
            assert (error.errno, "Free some space" in str(error)) == (errno.ENOSPC, True)  # noqa: PT017
        assert (snapshot(folder), sorted(folder.rglob("*"))) == before
    assert size < 512 * 1024
    assert_same(sk.load(path), tree)


@pytest.mark.parametrize("compression", [None, "zstd"])
def test_a_limit_on_the_size_of_files(tmp_path, compression):
    sk.save(tmp_path / "c", "old")
    before = files_in(tmp_path)
    script = f"""
        import resource, sys, numpy as np, shardkeep as sk
        resource.setrlimit(resource.RLIMIT_FSIZE, (2**20, 2**20))
        tree = np.random.default_rng(0).bytes(2**22)
        try:
            sk.save(sys.argv[1], tree, overwrite=True, compression={compression!r})
        except sk.StorageError as error:
            print(error)
    """
    assert "File too large" in run_script(script, tmp_path / "c").stdout
    assert files_in(tmp_path) == before
    assert sk.load(tmp_path / "c") == "old"
