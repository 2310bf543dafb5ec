"""Real mounts that lack something that a local disk has. Mounted buckets are in cloud/."""

import contextlib
import os
import stat
import struct
import subprocess
import time

import numpy as np
import pytest

import shardkeep as sk
import shardkeep.orbax as ocp
from support import cluster, mounts
from support.helpers import assert_same, files_in, finish_script, names_in, run_script, start_script


@contextlib.contextmanager
def bindfs(tmp_path, name, *options):
    (tmp_path / "server").mkdir(exist_ok=True)
    command = ["bindfs", "-f", *options, tmp_path / "server", tmp_path / name]
    with mounts.mounted(tmp_path / name, *command) as folder:
        yield folder


@contextlib.contextmanager
def overlay(tmp_path):
    """Over the folder `image`, as a container's root is."""
    for name in ("upper", "work"):
        (tmp_path / name).mkdir()
    layers = f"lowerdir={tmp_path}/image,upperdir={tmp_path}/upper,workdir={tmp_path}/work"
    command = ["mount", "-t", "overlay", "none", "-o", f"{layers},redirect_dir=off"]
    with mounts.mounted(tmp_path / "root", *command, tmp_path / "root") as folder:
        yield folder


@pytest.mark.parametrize("work", mounts.WORK)
@pytest.mark.parametrize("options", [[], ["--rename-deny"]], ids=["renames", "no renames"])
def test_fuse(tmp_path, options, work):
    with bindfs(tmp_path, "mount", *options) as folder:
        work(folder)


def test_neither_renames_nor_links(tmp_path):
    """As on Mountpoint. bindfs cannot deny links, so strace does."""
    source = """
        import pathlib, sys
        from support import mounts
        for work in (mounts.check_saves, mounts.check_a_run, mounts.check_exports):
            work(pathlib.Path(sys.argv[1]))
    """
    strace = ["strace", "-f", "--seccomp-bpf", "-o", tmp_path / "log", "-etrace=/^link"]
    with bindfs(tmp_path, "mount", "--rename-deny") as folder:
        run_script(source, folder, prefix=[*strace, "-einject=/^link:error=EPERM"])
    assert "INJECTED" in (tmp_path / "log").read_text()


# Saves step 5 with a file for each chunk, when it is told to.
WITH_FIXED_NAMES = """
    import sys, numpy as np, shardkeep.orbax as ocp
    handler = ocp.PyTreeCheckpointHandler(use_ocdbt=False)
    with ocp.CheckpointManager(sys.argv[1], item_handlers=handler) as manager:
        print(flush=True), input()
        manager.save(5, args=ocp.args.PyTreeSave({"w": np.full(3, int(sys.argv[2]))}))
"""


def test_of_saves_in_place_with_fixed_names_one_wins_whole(tmp_path):
    with bindfs(tmp_path, "mount", "--rename-deny") as folder:
        # The first writer dawdles between its look for a record and its first copy.
        delay = ["strace", "-f", "-o", os.devnull, "-P", folder / "run/5/default/w/0"]
        delay += ["-einject=/^unlink:delay_enter=2s:when=1"]
        slow = start_script(WITH_FIXED_NAMES, folder / "run", 1, prefix=delay)
        fast = start_script(WITH_FIXED_NAMES, folder / "run", 2)
        slow.stdout.readline(), fast.stdout.readline()
        print(file=slow.stdin, flush=True)
        while not (folder / "run/5/default/w").exists():
            assert slow.poll() is None
            time.sleep(0.01)
        print(file=fast.stdin, flush=True)
        finish_script(slow)
        assert "Exists" in finish_script(fast, status=1).stderr
        assert sk.load(folder / "run")["w"][0] == 1
        assert names_in(folder / "run") == ["5"]


@pytest.mark.parametrize("left", ["default/w/0", "_SHARDKEEP"])
def test_a_save_that_died_on_another_host_minutes_ago_is_not_in_the_way(tmp_path, left):
    """It was copying files with fixed names, or making its record."""
    writer = "1" * 32
    files = {f"5/.shardkeep-probe-{writer}": "new\n", f"5/{left}": "\n"}
    if left != "_SHARDKEEP":
        files[f"5.orbax-checkpoint-tmp-turn/{writer}"] = "\n"
    for name, text in files.items():
        file = tmp_path / "server/run" / name
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text(text)
        os.utime(file, (time.time() - 200,) * 2)
    with bindfs(tmp_path, "mount", "--rename-deny") as folder:
        with sk.Manager(folder / "run") as run:
            run.save(5, {"w": np.ones(3)})
        assert sk.verify(folder / "run/5").state == "healthy"


def test_a_step_that_is_a_link_goes_without_its_target_where_nothing_renames(tmp_path):
    with bindfs(tmp_path, "mount", "--rename-deny") as folder:
        with sk.Manager(folder / "other") as other:
            other.save(0, {"w": np.ones(3)})
        with sk.Manager(folder / "run") as run:
            run.save(1, {"w": np.ones(3)})
        (folder / "run/0").symlink_to("../other/0")
        (folder / "run/1/best").symlink_to("../../other/0")
        with sk.Manager(folder / "run", keep=1) as run:
            run.save(2, {"w": np.ones(3)})
        assert names_in(folder / "run") == ["2"]
        assert sk.verify(folder / "other").state == "healthy"


def test_the_lower_layer_of_an_overlay(tmp_path, logged):
    sk.save(tmp_path / "image/c", mounts.tree(0))
    with sk.Manager(tmp_path / "image/run", keep=1) as run:
        run.save(0, {"w": np.ones(3)})
    with overlay(tmp_path) as root:
        sk.save(root / "c", mounts.tree(1), overwrite=True)
        assert_same(sk.load(root / "c"), mounts.tree(1))
        with sk.Manager(root / "run", keep=1) as run:
            run.save(1, {"w": np.ones(3)})
        assert (names_in(root), names_in(root / "run")) == (["c", "run"], ["1"])
    assert logged() == []


def _save_and_resume_after_looking(rank, root):
    run_folder, path = f"{root}/host{rank}/runs/a", f"{root}/host{rank}/new/c"
    assert not any(map(os.path.exists, [path, run_folder]))
    cluster.barrier("looked")
    sk.save(path, {"w": np.ones(4)}, timeout=20)
    with sk.Manager(run_folder, timeout=20) as run:
        assert run.resume()[1] is None
        assert not os.path.exists(f"{run_folder}/5")  # noqa: PTH110
        run.save(5, {"w": np.ones(4)})
        return run.resume()[1], sk.load(path)["w"].tolist()


def test_hosts_that_remember_a_missing_name_for_minutes(tmp_path):
    options = ("-o", "negative_timeout=300")
    with bindfs(tmp_path, "host0", *options), bindfs(tmp_path, "host1", *options):
        assert cluster.run(_save_and_resume_after_looking, 2, tmp_path) == [[5, [1] * 4]] * 2


def access_list(*entries):
    """A POSIX ACL as Linux stores it, from (tag, permissions, id)."""
    return struct.pack("<I", 2) + b"".join(struct.pack("<HHi", *entry) for entry in entries)


@pytest.mark.parametrize("kind", ["checkpoint", "empty step"])
def test_a_folder_that_is_replaced_keeps_its_mode_group_and_access_lists(tmp_path, kind):
    path = tmp_path / "7"
    sk.save(path, 0) if kind == "checkpoint" else path.mkdir()
    group = 4321 if os.geteuid() == 0 else os.getegid()
    os.chown(path, -1, group)
    path.chmod(0o2750)
    owner, user, owning_group, mask, others = 1, 2, 4, 16, 32
    allowed = access_list(
        (owner, 7, -1), (user, 5, 1234), (owning_group, 5, -1), (mask, 5, -1), (others, 0, -1)
    )
    names = ["system.posix_acl_access", "system.posix_acl_default"]
    try:
        for name in names:
            os.setxattr(path, name, allowed)
    except OSError:
        names = []  # This file system has none.
    before = path.stat()
    if kind == "checkpoint":
        sk.save(path, {"w": np.ones(3)}, overwrite=True)
    else:
        items = ocp.args.Composite(state=ocp.args.PyTreeSave({"w": np.ones(3)}))
        ocp.Checkpointer(ocp.CompositeCheckpointHandler()).save(path, items)
    after = path.stat()
    assert after.st_ino != before.st_ino
    assert (stat.S_IMODE(after.st_mode), after.st_gid) == (0o2750, group)
    assert [os.getxattr(path, name) for name in names] == [allowed] * len(names)
    assert {file.stat().st_gid for file in files_in(path)} == {group}


def killed_at(call, source, *arguments):
    if subprocess.call("strace -o /dev/null true", shell=True) != 0:
        pytest.skip("needs strace")
    strace = ["strace", "-f", "-o", os.devnull, f"-etrace={call}", f"-einject={call}:signal=KILL"]
    source = f"import sys, numpy as np, shardkeep as sk; {source}"
    run_script(source, *arguments, prefix=strace, status=-9)


@pytest.mark.parametrize("start", ["absent", "empty", "another name", "another host"])
def test_leftovers_that_fill_the_disk_go_before_the_next_save_writes(tmp_path, start):
    command = ["mount", "-t", "tmpfs", "-o", "size=6m", "none", tmp_path / "disk"]
    with mounts.mounted(tmp_path / "disk", *command) as disk:
        if start == "empty":
            (disk / "c").mkdir()
        name = "b" if start == "another name" else "c"
        killed_at("fsync", "sk.save(sys.argv[1], np.ones(2**19))", disk / name)
        if start == "another host":
            (staging,) = disk.iterdir()
            staging = staging.rename(disk / f"c.orbax-checkpoint-tmp-{'0' * 32}")
            for part in [staging, *staging.rglob("*")]:
                os.utime(part, (part.stat().st_mtime - 100,) * 2)
        sk.save(disk / "c", np.ones(2**19))
        assert names_in(disk) == ["c"]


def test_the_drafts_of_killed_writers_go(tmp_path):
    def drafts():
        return list(tmp_path.rglob("*.draft-*"))

    (tmp_path / "c").mkdir()
    for call in ("renameat", "renameat2", "rename"):
        killed_at(call, "sk.save(sys.argv[1], np.ones(3))", tmp_path / "c")
        assert drafts()
    killed_at("rename", "sk.Manager(sys.argv[1], metadata={'a': 1})", tmp_path / "run")
    (tmp_path / "c/notes.txt").touch()
    sk.save(tmp_path / "c", 1, overwrite=True)
    sk.Manager(tmp_path / "run").close()
    assert drafts() == []


def test_a_clone_of_this_machine_is_another_host(tmp_path):
    """It has the same boot and pid namespace, so only its name says that its pids are not ours."""
    if subprocess.call("unshare --uts true", shell=True) != 0:
        pytest.skip("may not make a namespace")
    script = """
        import os, socket, sys, numpy as np, shardkeep as sk
        socket.sethostname("clone")
        sk.save_async(sys.argv[1], np.broadcast_to(np.arange(2**10), (2**16, 2**10)))
        os._exit(0)
    """
    writer = start_script(script, tmp_path / "c", prefix=["unshare", "--uts"])
    writer.communicate()
    (staging,) = names_in(tmp_path)
    sk.save(tmp_path / "c", 1)
    assert names_in(tmp_path) == ["c", staging]
