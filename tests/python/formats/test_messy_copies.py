"""Checkpoints as they are after being downloaded, archived, copied and pointed at."""

import json
import os
import shutil

import pytest

import shardkeep as sk
from support import corpus

CASES = [
    "v0_12_4_ocdbt_zarr2",
    "v0_11_39_odd_keys_plain",
    "v0_11_39_zarr3",
    "v0_4_1_ocdbt",
    "v0_3_5_zarr2_slash_keys",
    "flax_legacy_msgpack",
]
JSON_FILES = {"_METADATA", "_CHECKPOINT_METADATA", "_sharding", "_strings.json", ".zarray"}
LFS_POINTER = f"version https://git-lfs.github.com/spec/v1\noid sha256:{'a' * 64}\nsize 12345\n"


@pytest.fixture(params=CASES)
def case(request, tmp_path):
    return corpus.unpack(request.param, tmp_path / "downloads")


def files_of(case):
    return [path for path in case.root.rglob("*") if path.is_file()]


def test_every_folder_above_the_tree(case):
    for folder in case.tree.parents:
        if folder.is_relative_to(case.root.parent):
            case.assert_healthy(folder)


def test_paths_inside_the_tree(tmp_path):
    case = corpus.unpack("v0_12_4_ocdbt_zarr2", tmp_path)
    parts = ["_METADATA", "manifest.ocdbt", "d", "ocdbt.process_0", "ocdbt.process_0/d"]
    for part in [*parts, "array_metadatas", "../_CHECKPOINT_METADATA", "../commit_success.txt"]:
        case.assert_healthy(case.tree / part)
    case = corpus.unpack("v0_3_5_zarr2_slash_keys", tmp_path)
    for part in ["checkpoint", "step", "note", "mlp/~/linear_0.w"]:
        case.assert_healthy(case.tree / part)


def test_a_nested_store_means_its_whole_checkpoint(tmp_path):
    case = corpus.unpack("v0_4_1_mixed_nested_stores", tmp_path)
    assert corpus.described(corpus.load(case.tree / "enc/attn")[0]) == case.leaves


def test_several_checkpoints_are_listed(tmp_path):
    for name in CASES[:2]:
        corpus.unpack(name, tmp_path)
    with pytest.raises(sk.NotFoundError, match=f"(?s){CASES[1]}.*{CASES[0]}"):
        sk.load(tmp_path)


def test_spellings_of_a_path(case, tmp_path):
    folder = case.root.rename(tmp_path / "my 模型 100%")
    for path in (f"{folder}/", folder.as_uri(), os.path.relpath(folder)):
        case.assert_healthy(path)


def test_litter(case):
    for path in files_of(case):
        path.with_name(f"._{path.name}").write_bytes(b"\x00\x05\x16\x07")
        path.with_name(".DS_Store").write_bytes(b"\x00\x00\x00\x01Bud1")
        path.with_name("README.md").write_text("# My model")
    (case.root / "__MACOSX").mkdir()
    case.assert_healthy(case.root)


def test_read_only_links_into_a_download_cache(case, tmp_path):
    (tmp_path / "blobs").mkdir()
    for number, path in enumerate(files_of(case)):
        blob = path.rename(tmp_path / "blobs" / str(number))
        blob.chmod(0o444)
        path.symlink_to(os.path.relpath(blob, path.parent))
    case.assert_healthy(case.root)


def test_loops_of_links(case):
    for folder in {path.parent for path in files_of(case)}:
        (folder / "here").symlink_to(".")
        (folder / "up").symlink_to("..")
        (folder / "itself").symlink_to("itself")
        (folder / "nowhere").symlink_to("gone")
    case.assert_healthy()


def test_json_saved_again_by_an_editor(case):
    for path in files_of(case):
        if path.name in JSON_FILES | {"zarr.json", "process_0"}:
            text = json.dumps(json.loads(path.read_text()), indent=2, ensure_ascii=False) + "\n"
            path.write_text(text, encoding="utf-8-sig", newline="\r\n")
    case.assert_healthy()


def test_empty_folders_dropped(tmp_path):
    case = corpus.unpack("v0_4_4_unmerged_by_global_state", tmp_path)
    for path in case.tree.iterdir():
        if path.is_dir() and not any(path.iterdir()):
            path.rmdir()
    case.assert_recoverable(says="never merged")


def test_other_checkpoints_inside_are_ignored(tmp_path):
    case = corpus.unpack("v0_11_39_ocdbt_zarr2", tmp_path)
    other = corpus.unpack("v0_11_39_zeros", tmp_path)
    shutil.copytree(other.tree, case.tree / "backup")
    shutil.copytree(other.tree, case.tree / ".shardkeep-originals/1")
    case.assert_healthy()


@pytest.mark.parametrize(
    ("name", "pattern"),
    [
        ("v0_11_39_two_process", "ocdbt.process_1/d/*"),
        ("v0_11_39_zarr2", "embed/0.0"),
        ("v0_11_39_zarr2", "embed/.zarray"),
        ("v0_11_39_zarr2", "**/*"),
        ("v0_11_39_ocdbt_zarr2", "**/*"),
        ("v0_2_7_all_aggregated", "checkpoint"),
        ("flax_legacy_msgpack", "*"),
    ],
)
def test_git_lfs_pointers_are_named(name, pattern, tmp_path):
    case = corpus.unpack(name, tmp_path)
    for path in case.root.glob(pattern):
        if path.is_file():
            path.write_text(LFS_POINTER)
    with pytest.raises(sk.CorruptError, match="Git LFS pointer"):
        corpus.load(case.root)


@pytest.mark.parametrize("suffix", [".part", "_.gstmp", ".1a2B3c4D"])
@pytest.mark.parametrize(
    ("name", "pattern"),
    [("v0_11_39_two_process", "ocdbt.process_1/d/*"), ("v0_11_39_zarr2", "embed/0.0")],
)
def test_half_finished_downloads_are_named(name, pattern, suffix, tmp_path):
    case = corpus.unpack(name, tmp_path)
    file = corpus.largest(case.tree, pattern)
    corpus.cut(file.rename(f"{file}{suffix}"), 0.5)
    case.assert_damaged(says="half-finished")


def test_other_things_are_no_checkpoints(tmp_path):
    for path, data in {
        "photos/1/a.png": b"\x89PNG\r\n",
        "photos/img_2": b"\x89PNG\r\n",
        "tensorflow/checkpoint": b'model_checkpoint_path: "model"',
        "model.pkl": b"\x80\x04\x95",
        "array.npy": b"\x93NUMPY",
    }.items():
        (tmp_path / path).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / path).write_bytes(data)
    for path in [tmp_path, tmp_path / "absent", *tmp_path.rglob("*")]:
        with pytest.raises(sk.NotFoundError):
            sk.load(path)
