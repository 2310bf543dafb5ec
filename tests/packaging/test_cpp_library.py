"""An outside C++ program, built against what `cmake --install` makes of the existing build."""

import re
import sys

import pytest
from test_install import ROOT, run

LOAD_WITH_JAX = f"""
import os, sys
os.environ["JAX_PLATFORMS"] = "cpu"
sys.path.insert(0, {str(ROOT / "python")!r})
import jax, jax.numpy as jnp, orbax.checkpoint as ocp, shardkeep as sk

jax.config.update("jax_num_cpu_devices", 4)
path = os.path.abspath("saved")
by_rows = jax.NamedSharding(jax.make_mesh((4,), ("x",)), jax.P("x"))
params = dict(kernel=jnp.zeros((8, 16), device=by_rows), bias=jnp.zeros(16, jnp.bfloat16))
scalars = dict(step=1200, learning_rate=3e-4, warmed_up=True, model="tiny")
like = dict(params=params, step=0, learning_rate=0.0, warmed_up=False, model="")

assert sk.load(path, like)["params"]["kernel"].sharding == by_rows
for tree in (sk.load(path), sk.load(path, like), ocp.PyTreeCheckpointer().restore(path)):
    params = tree.pop("params")
    assert tree == scalars and type(tree["step"]) is int, tree
    assert params["kernel"].tolist() == jnp.arange(128.0).reshape(8, 16).tolist()
    assert params["bias"].dtype == jnp.bfloat16 and params["bias"].tolist() == [1] * 16
assert sk.inspect(path).metadata == dict(written_by="C++")
"""


@pytest.fixture(scope="module")
def prefix(tmp_path_factory):
    """Moved after the installation, which must not depend on where it was made."""
    folder = tmp_path_factory.mktemp("cpp")
    run("cmake", "--install", ROOT / "build/release", "--prefix", folder / "first", cwd=folder)
    return (folder / "first").rename(folder / "prefix")


def test_the_example_writes_a_checkpoint_that_jax_loads(prefix, tmp_path):
    configure = ["-S", ROOT / "examples/cpp", "-B", "build", f"-DCMAKE_PREFIX_PATH={prefix}"]
    run("cmake", *configure, "-G", "Ninja", cwd=tmp_path)
    run("cmake", "--build", "build", cwd=tmp_path)
    output = run("build/write_checkpoint", "saved", cwd=tmp_path)
    assert "/params/bias: bfloat16\n" in output
    assert "the bias of tiny sums to 16\n" in output
    again = run("build/write_checkpoint", "saved", cwd=tmp_path, succeeds=False)
    assert "already holds a checkpoint" in again
    assert "healthy" in run(prefix / "bin/shardkeep", "verify", "saved", cwd=tmp_path)
    run(sys.executable, "-c", LOAD_WITH_JAX, cwd=tmp_path)


def test_nothing_internal_is_installed(prefix):
    headers = {str(path.relative_to(prefix / "include")) for path in prefix.rglob("*.h")}
    assert headers == {"shardkeep/checkpoint.h", "shardkeep/error.h"}
    for header in headers:
        for name in re.findall(r'#include [<"](.*)[>"]', (prefix / "include" / header).read_text()):
            assert name in headers or re.fullmatch("[a-z_]+", name), f"{header} includes {name}"
    for config in prefix.rglob("*.cmake"):
        assert str(ROOT) not in config.read_text()
