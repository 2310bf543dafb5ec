"""`shardkeep doctor`, in real processes."""

import os
import shutil
import signal
import subprocess
import sys
import textwrap
import time
from pathlib import Path

import numpy as np
import pytest

import shardkeep as sk
from support.command_line import MODULE, NATIVE, run, run_json
from support.helpers import NO_PINNED_MEMORY

SMALL = ("--size", "1MiB")
STORAGE = ["commit", "direct_io", "links", "throughput"]


def doctor(*arguments, **options):
    """The checks by name."""
    __tracebackhide__ = True
    report = run_json("doctor", *arguments, *SMALL, **options)
    checks = {check["name"]: check for check in report["checks"]}
    assert report["ok"] == (options.get("status", 0) == 0) == (not named(checks, "failed"))
    return checks


def named(checks, state):
    return [name for name, check in checks.items() if check["state"] == state]


def everything_in(folder):
    return {path: path.is_file() and path.read_bytes() for path in folder.rglob("*")}


@pytest.fixture
def environment(tmp_path_factory):
    """One in which each Python process first runs `source`. Orbax, being slow, seems absent."""

    def make(source="", **variables):
        folder = tmp_path_factory.mktemp("site")
        header = "import os, sys\nsys.modules['orbax'] = None\n"
        (folder / "sitecustomize.py").write_text(header + textwrap.dedent(source))
        search_path = f"{folder}{os.pathsep}{os.environ['PYTHONPATH']}"
        return {**os.environ, "PYTHONPATH": search_path, **variables}

    return make


@pytest.fixture
def refusing(tmp_path_factory):
    """The native binary, under strace with these options."""
    if not shutil.which("strace") or subprocess.call(["strace", "-o", "/dev/null", "true"]) != 0:
        pytest.skip("needs strace")
    return lambda *options: ["strace", "-f", "-o", "/dev/null", *options, *NATIVE]


def test_every_check_passes_on_the_cpu(tmp_path):
    checks = doctor(tmp_path / "new" / "folder", program=MODULE)
    assert named(checks, "skipped") == ["device_memory", *NO_PINNED_MEMORY]
    assert named(checks, "ok") == [
        *STORAGE,
        *("devices", "compilations", "dtypes", "donation", "load_donation"),
        *([] if NO_PINNED_MEMORY else ["offloaded"]),
        *("memory_limit", "pause", "load", "orbax", "clean_up"),
    ]
    assert checks["devices"]["figures"].items() >= {"count": 8, "transfer": "views"}.items()
    assert checks["compilations"]["figures"] == {"save": 0, "load": 0, "cut_save": 0}
    tried = set(checks["dtypes"]["figures"]["tried"])
    assert tried >= {"bool", "int4", "float8_e4m3fn", "bfloat16", "complex128", "key<rbg>"}
    assert "float6_e2m3fn" in tried.union(checks["dtypes"]["figures"]["skipped"])
    for name in ("throughput", "pause", "load"):
        assert min(checks[name]["figures"].values()) > 0
    assert checks["orbax"]["figures"]["our_pause_ratio"] > 0
    assert everything_in(tmp_path) == {}


def test_the_path_of_accelerators_with_memory_statistics(tmp_path, environment):
    statistics = """
        if "-c" in sys.orig_argv:
            import jax
            jax.Device.memory_stats = lambda _: {"bytes_in_use": 1000, "peak_bytes_in_use": 1500}
    """
    env = environment(statistics, SHARDKEEP_TRANSFER="jax")
    checks = doctor(tmp_path, program=MODULE, env=env)
    assert named(checks, "skipped") == [*NO_PINNED_MEMORY, "orbax"]
    assert checks["devices"]["figures"]["transfer"] == "jax"
    compiled = checks["compilations"]["figures"]
    assert compiled["save"] == compiled["load"] == 0 < compiled["cut_save"]
    memory = checks["device_memory"]["figures"]
    assert (memory["state_bytes"], memory["peak_after_save_bytes"]) == (1000, 500)


def test_one_wrong_bit_is_a_finding_and_noise_stays_out_of_the_json(tmp_path, environment):
    quieting_nans = """
        if "-c" in sys.orig_argv:
            import jax, numpy as np, shardkeep as sk
            right = sk.load
            def load(*arguments, **options):
                print("noise"), os.write(1, b"more noise")
                tree = right(*arguments, **options)
                if (leaf := tree.get("float32_replicated")) is not None:
                    wrong = np.array(leaf)
                    wrong.view(np.uint32)[0, 0] |= 1 << 22
                    tree["float32_replicated"] = jax.device_put(wrong, leaf.sharding)
                return tree
            sk.load = load
    """
    checks = doctor(tmp_path, program=MODULE, env=environment(quieting_nans), status=1)
    assert named(checks, "failed") == ["dtypes"]
    assert "float32_replicated has other bits" in checks["dtypes"]["detail"]
    assert everything_in(tmp_path) == {}


def test_a_crash_fails_the_check_that_was_running(tmp_path, environment):
    crash = "import shardkeep as sk; sk.save_async = lambda *_: os.kill(os.getpid(), 9)"
    checks = doctor(tmp_path, program=MODULE, env=environment(crash), status=1)
    assert named(checks, "failed") == ["compilations"]
    assert "signal 9" in checks["compilations"]["detail"]
    assert everything_in(tmp_path) == {}


@pytest.mark.parametrize("how", ["native", "no JAX", "no jaxlib"])
def test_without_jax_the_storage_is_still_checked(tmp_path, environment, how):
    env = environment(f"sys.modules[{how.removeprefix('no ').lower()!r}] = None")
    checks = doctor(tmp_path, program=NATIVE if how == "native" else MODULE, env=env)
    assert (named(checks, "ok"), named(checks, "skipped")) == ([*STORAGE, "clean_up"], ["devices"])
    assert "pip install 'shardkeep[jax]'" in checks["devices"]["detail"]


def test_other_commands_do_not_import_it():
    imports = run("--version", program=[sys.executable, "-X", "importtime", *MODULE[1:]]).stderr
    assert "shardkeep._storage.locations" in imports
    assert "_doctor" not in imports


@pytest.mark.parametrize("inside", ["", "1", "1/default"])
def test_a_run_is_left_as_it_was(tmp_path, inside):
    with sk.Manager(tmp_path) as manager:
        manager.save(1, {"w": np.ones(3)})
    (tmp_path / "notes.txt").write_text("mine")
    before = everything_in(tmp_path)
    assert (tmp_path / inside).is_dir()
    assert named(doctor(tmp_path / inside), "ok") == [*STORAGE, "clean_up"]
    assert everything_in(tmp_path) == before


def test_the_text_names_the_default_path_and_what_was_skipped(tmp_path):
    folder = tmp_path / "red\x1b[31m"
    folder.mkdir()
    lines = run("doctor", "--size", "3000", cwd=folder).stdout.splitlines()
    assert lines[0].endswith(r"red\x1b[31m (the current folder), with 2.9 KiB of arrays")
    assert lines[1].split()[:2] == ["ok", "commit"]
    assert lines[-1] == "5 ok, 0 failed, 1 skipped (devices)"
    assert everything_in(folder) == {}


def test_the_help_fits_a_terminal():
    assert "  doctor " in run("--help").stdout
    assert max(map(len, run("doctor", "--help").stdout.splitlines())) <= 80


@pytest.mark.parametrize("size", ["", "0", "-1", "lots", "1e9", "2TiB", "9" * 30])
def test_a_bad_size_is_refused(tmp_path, size):
    report = run_json("doctor", tmp_path / "new", "--size", size, status=2)
    assert (report["kind"], "--size" in report["error"]) == ("invalid", True)
    assert everything_in(tmp_path) == {}


def test_a_size_that_the_disk_has_no_room_for(tmp_path):
    free = shutil.disk_usage(tmp_path).free
    if free > 2**39:
        pytest.skip("the disk has room for nearly any size")
    assert "of room" in run("doctor", tmp_path / "a" / "b", "--size", 2 * free, status=2).stderr
    assert everything_in(tmp_path) == {}


@pytest.mark.parametrize("path", ["file", "file/below", "/proc/none", "new/" + "x" * 300])
def test_an_unusable_path(tmp_path, path):
    (tmp_path / "file").write_text("mine")
    assert "cannot " in run_json("doctor", path, cwd=tmp_path, status=2)["error"]
    assert everything_in(tmp_path) == {tmp_path / "file": b"mine"}


def test_it_reports_what_the_file_system_refuses(tmp_path, refusing):
    usual = doctor(tmp_path)
    assert usual["commit"]["figures"]["new"] == "rename"
    assert usual["links"]["figures"] == {"supported": True}
    checks = doctor(tmp_path, program=refusing("-einject=renameat2,linkat:error=EINVAL"))
    assert checks["commit"]["figures"]["overwrite"] == "in_place"
    assert checks["links"]["figures"] == {"supported": False}


def test_direct_io_is_what_the_file_system_allows(tmp_path):
    writes = doctor(tmp_path)["direct_io"]["figures"]["writes"]
    command = ["dd", "if=/dev/zero", f"of={tmp_path / 'block'}", "bs=1M", "count=1", "oflag=direct"]
    assert writes == (subprocess.call(command, stderr=subprocess.DEVNULL) == 0)


def test_an_error_of_the_storage_fails_its_check_only(tmp_path, refusing):
    checks = doctor(tmp_path, program=refusing("-einject=linkat:error=EROFS"), status=1)
    assert named(checks, "failed") == ["links"]
    assert everything_in(tmp_path) == {}


@pytest.fixture
def stuck(environment, tmp_path_factory):
    """Starts a doctor, and gives it and the id of its child once that hangs after a real save."""
    marker = tmp_path_factory.mktemp("stuck") / "pid"
    hang = f"""
        import time, shardkeep as sk
        def save(path, tree):
            sk.save_async(path, tree).wait()
            os.symlink(str(os.getpid()), {str(marker)!r})
            time.sleep(60)
        sk.save = save
    """

    def start(path):
        command = [*MODULE, "doctor", path, *SMALL, "--json"]
        process = subprocess.Popen(command, env=environment(hang), stdout=subprocess.PIPE)
        while not marker.is_symlink():
            assert process.poll() is None
            time.sleep(0.02)
        return process, int(marker.readlink().name)

    return start


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_leaves_nothing(tmp_path, stuck, stop):
    process, child = stuck(tmp_path / "a" / "b")
    process.send_signal(stop)
    assert b'"cancelled"' in process.communicate(timeout=20)[0]
    assert process.returncode == 128 + stop
    assert not Path(f"/proc/{child}").exists()
    assert everything_in(tmp_path) == {}


def test_readers_ignore_its_folder_and_the_next_doctor_clears_that_of_a_killed_one(tmp_path, stuck):
    sk.save(tmp_path, {"step": 1})
    before = everything_in(tmp_path)
    process, child = stuck(tmp_path)
    doctor(tmp_path)
    assert len(list(tmp_path.glob(".shardkeep-doctor*"))) == 1
    assert (sk.load(tmp_path), sk.verify(tmp_path).state) == ({"step": 1}, "healthy")
    process.kill()
    os.kill(child, signal.SIGKILL)
    process.communicate()
    doctor(tmp_path)
    assert everything_in(tmp_path) == before
