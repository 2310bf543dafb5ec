"""Every example of the manual runs. examples.py says how, and how to mark one that cannot.

The buckets, the Hugging Face hub and the schedulers that the examples name are all on loopback.
"""

import contextlib
import http.server
import os
import shutil
import sys
import tempfile
import threading
from importlib.util import find_spec
from pathlib import Path
from unittest import mock

import botocore.session
import numpy as np
import pytest
from safetensors.numpy import save

import shardkeep as sk
from cloud import servers
from cloud.fake_gcs import FakeGcs
from project import examples, schedulers
from rules.test_published_models import REPOSITORIES, StandInHub
from support.command_line import NATIVE
from support.helpers import is_older
from support.weights import numbered

BUCKETS = ("my-bucket", "bucket", "archive")
# It shares the cluster of ray_train/test_ray_train.py, whose checks.py runs it.
ON_A_RAY_CLUSTER = "docs/ray.md"
# Its device checks take seconds, so the other pages' `doctor` is the native one, which has none.
WITH_A_WHOLE_DOCTOR = "docs/command-line.md"
# In the examples of --help: what is not the tests' to write to, or would take minutes.
SCALED_DOWN = {
    "/mnt/checkpoints --size 4GiB": "checkpoints --size 4MiB",
    "s3://bucket/runs": "s3://bucket/runs --size 1MiB",
}


def tiny_llama():
    """The tensors that examples/rules/llama.toml names."""
    shapes = {f"self_attn.{each}_proj": (4, 4) for each in "qkvo"}
    shapes |= {"mlp.gate_proj": (8, 4), "mlp.up_proj": (8, 4), "mlp.down_proj": (4, 8)}
    shapes |= {"input_layernorm": (4,), "post_attention_layernorm": (4,)}
    shapes = {f"layers.{i}.{name}": shape for i in range(2) for name, shape in shapes.items()}
    shapes |= {"embed_tokens": (10, 4), "norm": (4,)}
    return {f"model.{name}.weight": numbered(*shape) for name, shape in shapes.items()}


@contextlib.contextmanager
def hub(cache):
    model = {"config.json": b"{}", "model.safetensors": save(tiny_llama())}
    models = dict.fromkeys(("org/model", "HuggingFaceTB/SmolLM2-135M"), model)
    with (
        mock.patch.dict(REPOSITORIES, models),
        http.server.ThreadingHTTPServer(("127.0.0.1", 0), StandInHub) as server,
    ):
        server.sent = set()
        threading.Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()
        yield {
            "HF_ENDPOINT": f"http://127.0.0.1:{server.server_port}",
            "HF_HOME": str(cache),
            "HF_TOKEN": "secret",
            "HF_HUB_DISABLE_TELEMETRY": "1",
            "HF_HUB_DISABLE_XET": "1",
        }
        server.shutdown()


def write_commands(folder):
    """The programs that the examples find on their PATH."""
    python = f'exec "{sys.executable}"'
    stand_in = f"{python} -m project.schedulers"
    scripts = {
        "shardkeep": 'case "$WHOLE_DOCTOR $*" in *://*) ;; " doctor"*) '
        f'exec "{NATIVE[0]}" "$@";; esac\n{python} -m shardkeep "$@"',
        "python": f'[ -z "$STAND_IN_ADDRESS" ] || {stand_in} worker "$@"\n{python} "$@"',
        **{name: f'{stand_in} {name} "$@"' for name in schedulers.COMMANDS},
    }
    for name, script in scripts.items():
        (folder / name).write_text(f"#!/bin/sh\n{script}\n")
        (folder / name).chmod(0o755)


@pytest.fixture(scope="module")
def services(tmp_path_factory):
    """The environment in which the examples reach them and nothing else, and a client of S3."""
    folder = tmp_path_factory.mktemp("services")
    write_commands(folder)
    with contextlib.ExitStack() as stack:
        metadata_service = stack.enter_context(servers.Documents())
        environment = servers.isolated_environment(metadata_service.address)
        environment = {name: text for name, text in environment.items() if name[:3] != "HF_"}
        s3 = stack.enter_context(servers.s3_server(folder, servers.find_minio(), environment))
        environment |= stack.enter_context(hub(folder / "hub")) | {
            "AWS_ENDPOINT_URL": f"http://{s3}",
            "AWS_ACCESS_KEY_ID": servers.ACCESS_KEY,
            "AWS_SECRET_ACCESS_KEY": servers.SECRET_KEY,
            "GOOGLE_BEARER_TOKEN": servers.GCS_TOKEN,
            "PATH": f"{folder}{os.pathsep}{environment['PATH']}",
            "no_proxy": "127.0.0.1",
        }
        with mock.patch.dict(os.environ, environment, clear=True):
            client = botocore.session.Session().create_client("s3")
        for name in BUCKETS:
            client.create_bucket(Bucket=name)
        yield environment, client
        assert not metadata_service.asked


@pytest.fixture
def reader(services, tmp_path, monkeypatch):
    """An empty folder and empty buckets. The programs that an example starts have one device."""
    import jax

    jax.devices()  # This process keeps the eight of conftest.py.
    environment, client = services
    for name in BUCKETS:
        for each in client.list_objects_v2(Bucket=name).get("Contents", ()):
            client.delete_object(Bucket=name, Key=each["Key"])
    (tmp_path / "reader").mkdir()
    monkeypatch.chdir(tmp_path / "reader")
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    with FakeGcs() as gcs:
        gcs.buckets |= {name: {} for name in BUCKETS}
        ours = {"STORAGE_EMULATOR_HOST": gcs.address, "XLA_FLAGS": ""}
        with mock.patch.dict(os.environ, environment | ours, clear=True):
            yield


def write_what_the_help_names(folder):
    params = {"embed": numbered(32, 16)}
    with sk.Manager(folder / "runs/a", best_metric="accuracy", best_mode="max") as run:
        for step in range(3800, 4300, 100):
            run.save(step, {"params": params}, metrics={"accuracy": step / 5000})
    for name in ("a", "b", "download", "original"):
        sk.save(folder / name, {"params": params, "step": np.int32(1)})
    sk.copy(folder / "runs/a", folder / "archive/a")
    sk.export(params, folder / "model.safetensors")
    shutil.copy(examples.ROOT / "examples/rules/llama.toml", folder)
    (folder / "package").mkdir()
    for program in ("train.py", "package/train.py"):
        (folder / program).touch()


def run_an_example_of_the_help(command):
    """Each has a new copy of the files that it names."""
    for large, small in SCALED_DOWN.items():
        command = command.replace(large, small)
    original = Path("original-files").absolute()
    if not original.exists():
        write_what_the_help_names(original)
    with contextlib.chdir(shutil.copytree(original, tempfile.mkdtemp(dir="."), dirs_exist_ok=True)):
        if command.startswith("shardkeep diff original mended"):
            sk.repair("original", "mended")
        elif command.startswith("shardkeep convert runs/a model.safetensors"):
            Path("model.safetensors").unlink()
        elif "export runs/a out --rules" in command:
            shutil.rmtree("runs/a")
            sk.export(tiny_llama(), "llama")
            sk.convert("llama", "runs/a", rules="llama.toml")
        elif shell := next((name for name in ("fish", "zsh") if name in command), None):
            if not shutil.which(shell):
                return
            start = "autoload -U compinit && compinit -uD; " if shell == "zsh" else ""
            command = f"HOME=$PWD {shell} -c '{start}{command}'"
        # That of grep: only Zarr v2 has such keys.
        examples.shell(command, status=1 if "grep zarray" in command else 0)


@pytest.mark.parametrize("page", examples.PAGES)
def test_each_block_runs_or_says_why_not(page):
    assert examples.objections(examples.blocks_of(page)) == []
    assert "```" not in examples.prose_of(page), "a block has no end, or a mark is out of place"


def _runs_here(page):
    return page != ON_A_RAY_CLUSTER and any(block.runs for block in examples.blocks_of(page))


@pytest.mark.parametrize("page", list(filter(_runs_here, examples.PAGES)))
def test_examples_run(page, reader):
    if page == "docs/accelerators.md" and is_older("jax", 0, 7):
        pytest.skip("it needs the kinds of memory of a newer JAX")
    blocks = examples.blocks_of(page)
    # Importing it here would fix this page's settings for the rest of the process.
    if not find_spec("huggingface_hub") and any("hf://" in block.text for block in blocks):
        pytest.skip("it needs huggingface_hub")
    os.environ["WHOLE_DOCTOR"] = "yes" if page == WITH_A_WHOLE_DOCTOR else ""
    examples.run(blocks, run_an_example_of_the_help)


@pytest.mark.parametrize(
    ("text", "complaint"),
    [
        ("```toml\na = 1\n```", "does not run"),
        ("```\nplain\n```", "does not run"),
        ("1. A step:\n\n   ```yaml\n   a: 1\n   ```", "does not run"),
        ("<!-- not run -->\n```python\n1\n```", "does not say why"),
        ("<!-- skip -->\n```python\n1\n```", "is none of"),
        ("<!-- file: a.py -->\n```python\n1\n```", "no later block uses"),
        ("<!-- excerpt of: LICENSE -->\n```text\nno such line\n```", "lacks"),
        ("```sh\ncd x && .venv/bin/pip install y\n```", "may not call pip"),
        ("```sh\nfalse\ntrue\n```", "exited with 1"),
        ("```console\n$ echo step 7\nstep 8\n```", "but the output is"),
        ("```python\nprint('a')\n```\n<!-- output -->\n```text\nb\n```", "but the output is"),
        ("```pycon\n>>> 1 + 1\n3\n```", "Expected"),
        ("<!-- test\nassert False, 'hidden'\n-->", "hidden"),
    ],
)
def test_a_wrong_example_fails(text, complaint, tmp_path):
    (tmp_path / "page.md").write_text(f"{text}\n")
    with pytest.raises(AssertionError, match=complaint):
        examples.run(examples.blocks_of(tmp_path / "page.md"))
