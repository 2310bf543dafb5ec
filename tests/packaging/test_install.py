"""Each way to install shardkeep from source, into a clean environment. tests/wheel has the rest."""

import os
import re
import shutil
import subprocess
import sys
import sysconfig
import tarfile
import venv
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]

ROUND_TRIP = """
import importlib.util, pathlib, sys
import ml_dtypes, numpy as np, shardkeep as sk

assert importlib.util.find_spec("jax") is None
package = pathlib.Path(sk.__file__).parent
assert package.is_relative_to(sys.prefix), package
assert (package / "py.typed").exists() and (package / "_core.pyi").exists()
weights = np.arange(4096).astype(ml_dtypes.bfloat16)
for compression in (None, "fast", "small", "zstd"):
    sk.save(f"saved-{compression}", {"w": weights, "step": 7}, compression=compression)
    tree = sk.load(f"saved-{compression}")
    assert tree["step"] == 7 and tree["w"].tobytes() == weights.tobytes()
"""

# Ray exports its native symbols to all, and TensorStore has a Blosc and a zstd of its own.
BESIDE_OTHERS = """
import os, sys
os.environ["JAX_PLATFORMS"] = "cpu"
sys.path.append(sys.argv[1])
import jax, ray, tensorstore, orbax.checkpoint as ocp, numpy as np, shardkeep as sk

assert sk.__file__.startswith(sys.prefix)
path, w = os.path.abspath("beside"), np.arange(4096.0)
sk.save(path, {"w": w}, compression="small")
ocp.PyTreeCheckpointer().save(path + "-orbax", ocp.PyTreeCheckpointer().restore(path))
assert np.array_equal(sk.load(path + "-orbax")["w"], w)
"""


def run(*command, cwd, succeeds=True):
    environment = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    environment["PATH"] = f"{Path(sys.executable).parent}{os.pathsep}{environment['PATH']}"
    # The name that CMake picks by itself, so that ccache has these objects from `make build`.
    environment.setdefault("CXX", "c++")
    result = subprocess.run(
        command, cwd=cwd, env=environment, capture_output=True, text=True, check=False
    )
    output = result.stdout + result.stderr
    assert (result.returncode == 0) == succeeds, output
    return output


@pytest.fixture
def source(tmp_path):
    """The checkout as it stands, without what git ignores."""
    copy = tmp_path / "source"
    listing = run("git", "ls-files", "-z", "--cached", "--others", "--exclude-standard", cwd=ROOT)
    for name in listing.split("\0"):
        if (ROOT / name).is_file():
            (copy / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(ROOT / name, copy / name)
    return copy


@pytest.fixture
def python(tmp_path):
    venv.create(tmp_path / "venv", symlinks=True)
    return tmp_path / "venv/bin/python"


def pip_install(python, *arguments, **options):
    return run(sys.executable, "-m", "pip", "--python", python, "install", *arguments, **options)


def round_trip_without(source, python):
    shutil.rmtree(source)
    run(python, "-c", ROUND_TRIP, cwd=source.parent)
    script = python.with_name("shardkeep")
    assert "healthy" in run(script, "verify", "saved-zstd", cwd=source.parent)


def test_pip_installs_the_folder(source, python):
    pip_install(python, ".", cwd=source)
    round_trip_without(source, python)


@pytest.mark.heavy
def test_pip_installs_from_git(source, python):
    run("git", "init", cwd=source)
    run("git", "add", ".", cwd=source)
    identity = ["-c", "user.name=Test", "-c", "user.email=test@example.invalid"]
    run("git", *identity, "commit", "--no-gpg-sign", "--message=Copy", cwd=source)
    pip_install(python, f"git+{source.as_uri()}", cwd=source.parent)
    round_trip_without(source, python)


def test_pip_installs_the_sdist(source, python, tmp_path):
    run(sys.executable, "-m", "build", "--sdist", "--no-isolation", "-o", tmp_path, cwd=source)
    (sdist,) = tmp_path.glob("shardkeep-*.tar.gz")
    with tarfile.open(sdist) as archive:
        assert [name for name in archive.getnames() if re.search(r"\.so$|/build/", name)] == []
    pip_install(python, sdist, cwd=tmp_path)
    round_trip_without(source, python)
    run(python, "-c", BESIDE_OTHERS, sysconfig.get_path("purelib"), cwd=tmp_path)
    notices = tmp_path.glob("venv/lib/*/site-packages/shardkeep-*/licenses/licenses/*")
    assert {path.name for path in notices} == {path.name for path in ROOT.glob("licenses/*")}


def test_each_library_that_the_core_needs_has_its_notice():
    required = re.findall(
        r"shardkeep_require\((?:lib)?([a-z]+)", (ROOT / "cmake/Dependencies.cmake").read_text()
    )
    notices = [path.stem.replace("-", "") for path in ROOT.glob("licenses/*")]
    # A wheel uses the system's zlib.
    assert {name for name in required if not any(name in each for each in notices)} == {"zlib"}


def test_a_missing_library_is_reported_with_the_command_that_installs_it(source, python):
    hide_libraries = [
        f"-Ccmake.define.CMAKE_FIND_ROOT_PATH={source}",
        "-Ccmake.define.CMAKE_FIND_ROOT_PATH_MODE_LIBRARY=ONLY",
    ]
    output = pip_install(python, ".", *hide_libraries, cwd=source, succeeds=False)
    assert "sudo apt-get install libzstd-dev zlib1g-dev libblosc-dev" in output
