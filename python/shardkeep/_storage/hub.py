"""`hf://org/name[@revision][/path]`: a model of the Hugging Face hub, as a local folder.

`huggingface_hub` does the downloading, with its cache, token, endpoint and offline mode. A
repository often has its weights in several formats, so this asks for one after another, and stops
at the first that is there. The small files beside them come too, since an export copies those.
"""

import glob
import http
import importlib.util
import json
import re
import urllib.parse
from pathlib import Path

from shardkeep import _core
from shardkeep._errors import (
    ArgumentError,
    Error,
    MissingExtraError,
    NotFoundError,
    StorageError,
)

# `pathlib` turns the two slashes into one. A revision has no slash, unless it is a pull request.
_URL = re.compile(
    r"hf://?(?P<repository>[^/@]+(/[^/@]+)?)(@(?P<revision>refs/pr/\d+|[^/]+))?(/(?P<path>.*))?",
    re.DOTALL,
)
_SIDE_FILES = (
    *("*.json", "*.txt", "*.md", "*.py", "*.yaml", "*.jinja", "LICENSE*", "NOTICE*"),
    *("*.model", "*.model.v*", "*.spm", "*.tiktoken", "*.vocab", "*.codes"),
)
# For each kind of model, in order of preference: its single files, and its indexes.
_MODELS = (
    ("model.safetensors", "model.safetensors.index.json"),
    ("*.safetensors", "*.safetensors*.index*.json"),
    ("*.msgpack", "*.msgpack*.index*.json"),
)
# A path with one of these names a file, of weights or of rules, and not a folder.
_FILE_SUFFIXES = (".safetensors", ".msgpack", ".json", ".toml")
_UNREADABLE = ("*.bin", "*.pt", "*.pth", "*.h5", "*.ot", "*.onnx*", "*.gguf", "*.tflite", "*.keras")


def is_hub_url(path: str) -> bool:
    """Whether `path` is meant for the hub, well formed or not."""
    return path.startswith("hf:/")


def download(url: str) -> Path:
    """The place in the cache that has what `url` names, once that is there."""
    shown = _core.printable(url)
    parts = _URL.fullmatch(url)
    path = (parts["path"] or "").strip("/") if parts else ""
    if parts is None or ".." in path.split("/"):
        raise ArgumentError(f"{shown} is not of the form hf://org/name[@revision][/path]")
    if importlib.util.find_spec("huggingface_hub") is None:
        raise MissingExtraError(
            "hf:// paths need huggingface_hub: run `pip install 'shardkeep[hf]'`"
        )
    from huggingface_hub import errors

    revision = parts["revision"] and urllib.parse.unquote(parts["revision"])
    try:
        place = _Snapshot(parts["repository"], revision).fetch_model(path)
    except Error:
        raise
    except errors.HFValidationError as error:
        raise ArgumentError(f"{shown} cannot name a model: {_reason(error)}") from None
    except errors.GatedRepoError as error:
        raise StorageError(
            f"{shown} is gated. Accept its terms on the hub, and log in with `hf auth login` or "
            "set HF_TOKEN."
        ) from error
    except errors.RevisionNotFoundError as error:
        raise NotFoundError(f"there is no {shown}: the model has no such revision") from error
    except errors.RepositoryNotFoundError as error:
        raise NotFoundError(
            f"there is no {shown}, or it is private. Check the name, or log in with "
            "`hf auth login` or set HF_TOKEN."
        ) from error
    except Exception as error:  # Its releases use different HTTP libraries, with no common base.
        answer = getattr(error.__cause__ or error, "response", None)
        if (
            getattr(answer, "status_code", None) == http.HTTPStatus.NOT_FOUND
        ):  # As a mirror says it.
            raise NotFoundError(f"there is no {shown}. Check the name and revision.") from error
        raise StorageError(f"cannot download {shown}: {_reason(error)}") from error
    if place is None and path.endswith(_FILE_SUFFIXES):
        raise NotFoundError(
            f"there is no {shown}: the model has no such file. If it is in shards, name its index."
        )
    if place is None:
        raise NotFoundError(
            f"{shown} has no weights in safetensors or Flax's msgpack, and no checkpoint. Those in "
            "PyTorch's pickles and other formats cannot be read."
        )
    return place


def _reason(error: Exception) -> str:
    return _core.printable(" ".join(str(error).split()))


class _Snapshot:
    """One commit of a repository, of which the cache has what has been asked for."""

    def __init__(self, repository: str, revision: str | None) -> None:
        self._repository = repository
        self._revision = revision

    def fetch_model(self, path: str) -> Path | None:
        """`path` is a file or a folder of the repository, or empty."""
        if path.endswith(_FILE_SUFFIXES):
            names = [path, f"{path}.index.json"]
            root = self._fetch(list(map(glob.escape, names)))
            there = [root / name for name in names if (root / name).exists()]
            self._fetch_shards(root, [file for file in there if file.suffix == ".json"])
            return there[0] if there else None

        prefix = glob.escape(f"{path}/") if path else ""
        below = [f"{prefix}*/*"]
        root = self._fetch([prefix + name for name in (*_SIDE_FILES, _MODELS[0][0])], below)
        folder = root / path
        for files, index in _MODELS:
            if indexes := sorted(folder.glob(index)):
                # Several are variants, of which the user must name one.
                self._fetch_shards(root, indexes if len(indexes) == 1 else [])
                return folder
            if "*" in files:
                self._fetch([prefix + files, *(prefix + name for name in _SIDE_FILES)], below)
            if any(folder.glob(files)):
                return folder
        self._fetch([f"{prefix}*"], list(_UNREADABLE))  # A checkpoint is a tree of folders.
        return folder if any(folder.glob("*/*")) else None

    def _fetch_shards(self, root: Path, indexes: list[Path]) -> None:
        for index in indexes:
            try:
                shards = set(json.loads(index.read_bytes())["weight_map"].values())
            except (ValueError, LookupError, TypeError, AttributeError):
                continue  # The core says what is wrong with it.
            folder = index.parent.relative_to(root)
            self._fetch([glob.escape(str(folder / str(shard))) for shard in shards])

    def _fetch(self, wanted: list[str], unwanted: list[str] | None = None) -> Path:
        from huggingface_hub import snapshot_download

        root = Path(
            snapshot_download(
                self._repository,
                revision=self._revision,
                allow_patterns=wanted,
                ignore_patterns=unwanted,
            )
        )
        if re.fullmatch("[0-9a-f]{40}", root.name):
            self._revision = root.name  # The branch may move before the next request.
        return root
