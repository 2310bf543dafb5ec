"""Models as the hub has them: sharded in every spelling, behind links, and through `hf://`."""

import hashlib
import http.server
import json
import os
import threading
import urllib.parse

import numpy as np
import pytest
from flax.serialization import msgpack_serialize
from safetensors.numpy import save

import shardkeep as sk
from support import command_line
from support.helpers import assert_same
from support.programs import run_python
from support.weights import layers, numbered, write_model

PARTS = [{"a/kernel": numbered(2)}, {"b/kernel": numbered(3)}]
SPELLINGS = [
    ("flax_model-0000{}-of-00002.msgpack", "flax_model.msgpack.index.json"),
    ("model-0000{}-of-00002.fp16.safetensors", "model.safetensors.index.fp16.json"),
    ("model.fp16-0000{}-of-00002.safetensors", "model.fp16.safetensors.index.json"),
    ("unet-0000{}-of-00002.fp16.safetensors", "unet.safetensors.fp16.index.json"),
    ("model_{}-of-2.safetensors", "model.safetensors.index.json"),
]


def sharded_files(shard, index):
    encode = msgpack_serialize if "msgpack" in shard else save
    files = {shard.format(n): encode(part) for n, part in enumerate(PARTS, 1)}
    names = {name: shard.format(n) for n, part in enumerate(PARTS, 1) for name in part}
    return files | {index: json.dumps({"weight_map": names}).encode()}


@pytest.mark.parametrize(("shard", "index"), SPELLINGS)
def test_shards_follow_their_index_and_a_part_is_not_the_whole(shard, index, tmp_path):
    for name, contents in sharded_files(shard, index).items():
        (tmp_path / name).write_bytes(contents)
    nested = {"a": {"kernel": numbered(2)}, "b": {"kernel": numbered(3)}}
    for path in (tmp_path, tmp_path / index):
        assert_same(sk.load(path), nested if "flax" in shard else PARTS[0] | PARTS[1])

    (tmp_path / shard.format(2)).unlink()
    with pytest.raises(sk.CorruptError, match=f"{shard.format(2)} is missing"):
        sk.load(tmp_path)
    (tmp_path / shard.format(2)).symlink_to("../blobs/gone")
    with pytest.raises(sk.CorruptError, match=r"link.*blobs/gone"):
        sk.load(tmp_path)

    (tmp_path / shard.format(2)).unlink()
    (tmp_path / index).unlink()
    (tmp_path / "adapter.safetensors").write_bytes(save(PARTS[0]))
    with pytest.raises(sk.NotFoundError, match="but no index"):
        sk.load(tmp_path)


@pytest.mark.parametrize("has_config", [False, True])
@pytest.mark.parametrize("files", [["model"], ["layers-0", "outside"], ["model", "extra"]])
def test_a_file_that_an_index_lists_is_no_model_of_its_own(files, has_config, tmp_path):
    tensors = {name: numbered(2) for name in files}
    for name in files:
        (tmp_path / f"{name}.safetensors").write_bytes(save({name: tensors[name]}))
    index = {"weight_map": {name: f"{name}.safetensors" for name in files}}
    (tmp_path / "model.safetensors.index.json").write_text(json.dumps(index))
    if has_config:
        (tmp_path / "config.json").write_text("{}")
    assert_same(sk.load(tmp_path), tensors)


def test_a_model_that_is_a_broken_link_is_called_one(tmp_path):
    (tmp_path / "config.json").write_text("{}")
    (tmp_path / "model.safetensors").symlink_to("../../blobs/gone")
    for path in (tmp_path, tmp_path / "model.safetensors"):
        with pytest.raises(sk.NotFoundError, match=r"link.*blobs/gone"):
            sk.load(path)


def test_ls_folds_dotted_names(tmp_path):
    write_model(tmp_path, {**layers(12, 2), "l.3": numbered(1), "norm.w": numbered(2)})
    rows = command_line.run_json("ls", tmp_path, "--depth", "1")["leaves"]
    assert [(row["name"], row["leaves"]) for row in rows] == [("l", 13), ("norm", 1)]
    assert len(command_line.run_json("ls", tmp_path, "--depth", "9")["leaves"]) == 14


COMMIT = "c" * 40
REPOSITORIES = {
    "org/single": {
        "config.json": b"{}",
        "model.safetensors": save({"w": numbered(2)}),
        "model.fp16.safetensors": save({"w": numbered(2, dtype=np.float16)}),
        "pytorch_model.bin": b"unwanted",
        "onnx/config.json": b"unwanted",
    },
    "org/rules": {"rules.toml": b"[[rule]]\ntarget = 'kernel'\nsource = 'w'"},
    "org/flax": sharded_files(*SPELLINGS[0]),
    "org/pickles": {"config.json": b"{}", "pytorch_model.bin": b"unwanted"},
}


class StandInHub(http.server.BaseHTTPRequestHandler):
    """The three kinds of request that a download makes. It takes the token "secret" only."""

    def do_GET(self):
        parts = urllib.parse.urlparse(self.path).path.removeprefix("/api/models")[1:].split("/")
        files = REPOSITORIES.get("/".join(parts[:2]))
        kind, revision = [*parts[2:], "revision", "main"][:2]
        if files is None or self.headers["Authorization"] != "Bearer secret":
            self.answer(b"", 404, {"X-Error-Code": "RepoNotFound"})
        elif revision not in ("main", "v1", COMMIT):
            self.answer(b"", 404, {"X-Error-Code": "RevisionNotFound"})
        elif kind == "resolve":
            contents = files["/".join(parts[4:])]
            self.server.sent.add(contents)
            self.answer(contents, 200, {"X-Repo-Commit": COMMIT, "ETag": _digest(contents)})
        else:
            tree = [
                {"type": "file", "path": name, "size": len(contents), "oid": _digest(contents)}
                for name, contents in files.items()
            ]
            info = {"id": "/".join(parts[:2]), "sha": COMMIT}
            self.answer(json.dumps(tree if kind == "tree" else info).encode(), 200, {})

    do_HEAD = do_GET  # noqa: N815

    def answer(self, body, status, headers):
        self.send_response(status)
        for name, value in {**headers, "Content-Length": len(body)}.items():
            self.send_header(name, str(value))
        self.end_headers()
        self.wfile.write(b"" if self.command == "HEAD" else body)

    def log_message(self, *_):
        pass


def _digest(contents):
    return hashlib.sha1(contents).hexdigest()


@pytest.fixture
def hub(tmp_path):
    """The server, with the `environment` in which a new process uses it and nothing else."""
    pytest.importorskip("huggingface_hub")
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), StandInHub) as server:
        server.sent = set()
        server.environment = {
            **{k: v for k, v in os.environ.items() if "proxy" not in k.lower() and k[:3] != "HF_"},
            "HF_ENDPOINT": f"http://127.0.0.1:{server.server_port}",
            "HF_HOME": str(tmp_path / "cache"),
            "HF_TOKEN": "secret",
            "HF_HUB_DISABLE_TELEMETRY": "1",
            "HF_HUB_DISABLE_XET": "1",
        }
        threading.Thread(target=server.serve_forever, args=(0.05,)).start()
        yield server
        server.shutdown()


USES_THE_HUB = """
import pathlib, sys, pytest, shardkeep as sk
out = pathlib.Path(sys.argv[1])
assert sk.load("hf://org/single")["w"].tolist() == [0, 1]
assert sk.load("hf://org/single@v1/model.fp16.safetensors")["w"].dtype == "float16"
assert list(sk.load("hf://org/single", rules="hf://org/rules/rules.toml")) == ["kernel"]
with pytest.raises(sk.NotFoundError, match="no such file"):
    sk.load("hf://org/single/modle.safetensors")
assert len(sk.inspect(pathlib.Path("hf://org/flax")).leaves) == 2
assert sk.verify("hf://org/flax").state == "healthy"
files = sk.export("hf://org/single", out / "x", template="hf://org/single").files
assert files == ["config.json", "model.safetensors"], files
with sk.Manager(out / "run", start_from="hf://org/single") as run:
    assert run.resume()[0]["w"].tolist() == [0, 1]
for url, said in [("org/no", "private"), ("org/flax@v9", "revision"), ("org/pickles", "pickles")]:
    with pytest.raises(sk.NotFoundError, match=said):
        sk.load(f"hf://{url}")
for write in (lambda to: sk.save(to, {}), lambda to: sk.convert(out / "x", to), sk.Manager):
    with pytest.raises(ValueError, match="only be read"):
        write("hf://org/single")
"""


def test_hf_paths_download_one_format_into_the_cache(hub, tmp_path):
    run_python("-c", USES_THE_HUB, tmp_path, environment=hub.environment)
    assert b"unwanted" not in hub.sent

    offline = {"program": command_line.MODULE, "env": hub.environment | {"HF_HUB_OFFLINE": "1"}}
    command_line.run("convert", "hf://org/flax", tmp_path / "ckpt", **offline)
    assert set(sk.load(tmp_path / "ckpt")) == {"a", "b"}
    refusal = command_line.run("repair", "hf://org/flax", "--in-place", status=2, **offline)
    assert "only be read" in refusal.stderr
    assert "shardkeep[hf]" in command_line.run("ls", "hf://org/flax", status=2).stderr


@pytest.mark.heavy
def test_smollm2_speaks_and_comes_back_bit_for_bit():
    said = run_python(
        "examples/smollm2.py", environment={"HF_HUB_DISABLE_TELEMETRY": "1", **os.environ}
    )
    assert "Paris" in said
    assert "All 272 tensors equal the hub's" in said
