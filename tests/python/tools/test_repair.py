import collections
import json
import shutil
import sys
from pathlib import Path

import jax
import numpy as np
import pytest

import shardkeep as sk
from support import corpus
from support.command_line import run, run_json
from support.helpers import (
    abstract,
    assert_same,
    files_in,
    finish_script,
    flip_bit,
    needs_new_orbax,
    random_tree,
    snapshot,
    start_script,
)

ORIGINALS = ".shardkeep-originals"
Point = collections.namedtuple("Point", "x y")


def named(state):
    facts = {name: (corpus.CORPUS / f"{name}.json").read_text() for name in corpus.NAMES}
    return [name for name, text in facts.items() if json.loads(text)["state"] == state]


def remove(*names):
    return lambda tree: [(tree / name).unlink() for name in names]


def spoil(*names):
    return lambda tree: [(tree / name).write_bytes(b"\xc1 spoilt") for name in names]


# Further recoverable checkpoints: a healthy case, and what is done to its tree's folder.
FAULTS = {
    "msgpack_values": ("v0_4_4_ocdbt_merged", remove("manifest.ocdbt")),
    "msgpack_and_plain": ("v0_2_7_zarr2_aggregate", spoil("_METADATA")),
    "spoilt_msgpack": ("v0_4_4_zarr2", spoil("checkpoint")),
    "keys_without_shardings": ("v0_11_39_prng_keys", remove("_sharding")),
    "spoilt_side_files": (
        "v0_11_39_ocdbt_zarr3",
        spoil("_sharding", "array_metadatas/process_0", "_CHECKPOINT_METADATA"),
    ),
    "absent_zero_chunks": ("v0_6_4_zarr3_zeros", remove("_METADATA")),
    "absent_chunks_and_step_file": ("v0_9_0_ocdbt_zarr3_zeros", spoil("_CHECKPOINT_METADATA")),
    "spoilt_manifest": ("v0_11_39_scalars_strings_empties", spoil("manifest.ocdbt")),
}
RECOVERABLE = named("recoverable") + list(FAULTS)


def recoverable(name, folder):
    base, damage = FAULTS.get(name, (name, lambda tree: None))
    case = corpus.unpack(base, folder)
    damage(case.tree)
    return case


def kept_originals(folder):
    return {path.read_bytes() for path in files_in(folder) if ORIGINALS in path.parts}


@pytest.mark.parametrize("name", RECOVERABLE)
def test_in_place_keeps_the_originals_and_touches_no_data(name, tmp_path):
    case = recoverable(name, tmp_path)
    before = snapshot(case.root)
    plan = run_json("repair", case.root, status=1)
    assert plan["actions"]
    assert not run_json("repair", case.root, "--in-place", "--dry-run")["changed"]
    assert snapshot(case.root) == before

    report = sk.repair(case.root, in_place=True)
    assert (report.state, report.changed, report.obstacle) == ("recoverable", True, None)
    assert sk.verify(case.root).state == "healthy"
    case.assert_healthy()
    after = snapshot(case.root)
    changed = {path: old for path, old in before.items() if after.get(path) != old}
    assert set(changed.values()) == kept_originals(case.root)
    assert not [path for path in changed if Path(path).parent.name == "d"]
    assert not sk.repair(case.root, in_place=True).changed


@pytest.mark.parametrize("name", corpus.NAMES)
def test_out_has_every_whole_leaf_with_checksums(name, tmp_path):
    case = corpus.unpack(name, tmp_path)
    before = snapshot(case.root)
    out = tmp_path / "out"
    printed = run_json("repair", case.tree, "--out", out, status=1 if case.lost else 0)
    assert set(map(tuple, printed["lost"])) == case.lost
    assert snapshot(case.root) == before
    report = sk.verify(out)
    assert (report.state, report.checksums) == ("healthy", "all")
    whole = {path: leaf for path, leaf in case.leaves.items() if path not in case.lost}
    assert corpus.described(sk.load(out)) == whole
    shardings = {leaf.path: leaf.sharding for leaf in sk.inspect(case.tree).leaves}
    assert all(leaf.sharding == shardings[leaf.path] for leaf in sk.inspect(out).leaves)


RESTORE_ALL = """
import json, sys
import jax, numpy as np, orbax.checkpoint as ocp
from support import corpus

def as_numpy(leaf):
    is_array = getattr(leaf, "dtype", None) is not None
    return ocp.RestoreArgs(restore_type=np.ndarray if is_array else None)

# Their shardings name the devices of two processes, or Orbax would make Python numbers of their
# NumPy scalars.
NEED_NUMPY = ("merge_never_ran/", "spoilt_manifest/", "msgpack_and_plain/out")

found = {}
for path in sys.argv[1:]:
    checkpointer = ocp.PyTreeCheckpointer()
    arguments = None
    if any(name in path for name in NEED_NUMPY):
        arguments = jax.tree.map(as_numpy, checkpointer.metadata(path).item_metadata.tree)
    print("restoring", path, file=sys.stderr)
    found[path] = list(corpus.described(checkpointer.restore(path, restore_args=arguments)).items())
print(json.dumps(found))
"""


@needs_new_orbax
def test_stock_orbax_restores_what_was_repaired_either_way(tmp_path):
    expected = {}
    for name in RECOVERABLE:
        case = recoverable(name, tmp_path / name)
        sk.repair(case.tree, tmp_path / name / "out")
        sk.repair(case.tree, in_place=True)
        expected |= {str(path): case.leaves for path in (case.tree, tmp_path / name / "out")}
    here = str(Path(__file__).parents[1])
    package = str(Path(sk.__file__).parents[1])
    releases = [f"{here}:{package}", f"{Path(sys.prefix) / 'orbax-0.11'}:{here}:{package}"]
    started = [start_script(RESTORE_ALL, *expected, env={"PYTHONPATH": path}) for path in releases]
    for process in started:
        found = json.loads(finish_script(process).stdout.splitlines()[-1])
        restored = {path: {tuple(k): leaf for k, leaf in pairs} for path, pairs in found.items()}
        for path, leaves in expected.items():
            assert restored[path] == leaves, path


@pytest.fixture(params=["tree", "step"])
def ours(request, tmp_path):
    """A checkpoint of ours: a tree on its own, or a step with two items and metrics."""
    if request.param == "tree":
        tree = {**random_tree(1, leaves=5), "text": "a", "key": jax.random.key(0), 7: (1, None)}
        sk.save(tmp_path / "ours", tree, metadata={"epoch": 3})
    else:
        sk.repair(corpus.unpack("v0_11_39_manager_run", tmp_path).root, tmp_path / "ours")
    return tmp_path / "ours"


@pytest.mark.parametrize("harm", [Path.unlink, lambda path: flip_bit(path, 1)])
def test_ours_recovers_from_harm_to_any_one_index_file(ours, harm):
    whole = snapshot(ours)
    index_files = [name for name in whole if "-0-" not in name]
    assert len(index_files) >= 8
    for name in index_files:
        harm(ours / name)
        assert sk.verify(ours).state == "recoverable", name
        # Given an item, a repair goes by the record of its step.
        assert sk.repair(
            ours / ("state" if name.startswith("state/") else ""), in_place=True
        ).changed
        assert {k: v for k, v in snapshot(ours).items() if ORIGINALS not in k} == whole, name
    assert {entry.name for entry in ours.iterdir()} <= {name.split("/")[0] for name in whole} | (
        set() if (ours / "state").exists() else {ORIGINALS}
    )


@pytest.mark.parametrize("harm", [remove, spoil])
def test_ours_recovers_from_the_loss_of_both_records(ours, harm):
    before = sk.inspect(ours)
    values = corpus.described(sk.load(ours))
    harm("_SHARDKEEP", "_SHARDKEEP.copy")(ours)
    assert sk.repair(ours, in_place=True).obstacle is None
    assert sk.verify(ours).state == "healthy"
    assert corpus.described(sk.load(ours)) == values
    after = sk.inspect(ours)
    assert (after.metadata, after.metrics) == (before.metadata, before.metrics)


def test_an_item_of_ours_that_was_copied_out_of_its_step(tmp_path):
    sk.repair(corpus.unpack("v0_11_39_manager_run", tmp_path).root, tmp_path / "step")
    item = (tmp_path / "step" / "state").rename(tmp_path / "item")
    whole = snapshot(item)
    assert sk.verify(item).state == "healthy"
    (item / "manifest.ocdbt").unlink()
    run("repair", item, "--in-place")
    assert snapshot(item) == whole


def test_out_keeps_items_metrics_and_metadata(tmp_path):
    step = corpus.unpack("v0_11_39_manager_run", tmp_path).tree.parent
    sk.repair(step, tmp_path / "out")
    old, new = sk.inspect(step), sk.inspect(tmp_path / "out")
    assert (new.leaves, new.metrics, new.metadata) == (old.leaves, {"loss": 1.5}, {"epoch": 3})
    assert sk.load(tmp_path / "out" / "config") == {"lr": 0.01, "step": 300}
    sole = corpus.unpack("v0_4_1_mixed_weightnorm", tmp_path)
    sk.repair(sole.root, tmp_path / "sole")
    sole.assert_healthy(tmp_path / "sole" / "default")


def test_out_keeps_containers_keys_and_typed_keys(tmp_path):
    tree = {"tree": random_tree(2), "ints": {1: Point(b"x", 2**80)}, "key": jax.random.key(1)}
    sk.save(tmp_path / "a", {**tree, "own": sk.PerProcess(np.arange(3))}, compression="small")
    sk.repair(tmp_path / "a", tmp_path / "b")
    assert sk.inspect(tmp_path / "b").leaves == sk.inspect(tmp_path / "a").leaves
    assert_same(sk.load(tmp_path / "b", abstract(tree), extra="ignore"), tree)
    run("diff", tmp_path / "a", tmp_path / "b")


def test_the_damaged_files_of_a_step_are_rewritten(tmp_path):
    case = corpus.unpack("v0_11_39_manager_run", tmp_path)
    step = case.tree.parent
    spoil("_CHECKPOINT_METADATA", "metrics/metrics")(step)
    tree = snapshot(case.tree)
    run("repair", step, "--in-place")
    assert sk.verify(step).state == "healthy"
    handlers = json.loads((step / "_CHECKPOINT_METADATA").read_text())["item_handlers"]
    assert set(handlers) == {"config", "state"}
    assert snapshot(case.tree) == tree


@pytest.mark.parametrize("sole", [False, True])
def test_an_item_of_a_custom_handler_is_never_dropped_silently(tmp_path, sole):
    step = corpus.unpack("v0_11_39_manager_run", tmp_path).tree.parent
    handlers = json.loads((step / "_CHECKPOINT_METADATA").read_text())["item_handlers"]
    if sole:
        shutil.rmtree(step / "config")
        del handlers["config"]
    assert sk.verify(step).other_items == []
    corpus.edit_json(step / "_CHECKPOINT_METADATA", item_handlers=handlers | {"data": "a.Handler"})
    (step / "data").mkdir()
    (step / "data" / "process_0-of-1.json").write_text("{}")
    for command in ("ls", "verify"):
        assert "another format: data/" in run(command, step).stdout
        assert run_json(command, step)["other_items"] == ["data"]
    out = tmp_path / "out"
    assert "leave out data/" in run("repair", step, "--out", out, "--dry-run", status=1).stdout
    assert "Copy data/ into it" in run("repair", step, "--out", out, status=1).stdout
    assert sk.repair(step, tmp_path / "again").other_items == ["data"]
    shutil.copytree(step / "data", out / "data")
    copy = sk.verify(out)
    assert (copy.state, copy.other_items) == ("healthy", ["data"])


def test_a_new_step_file_does_not_turn_the_zeros_of_an_item_into_damage(tmp_path):
    case = corpus.unpack("v0_6_4_zarr3_zeros", tmp_path)
    step = tmp_path / "run" / "7"
    shutil.copytree(case.tree, step / "state", ignore=shutil.ignore_patterns("_CHECKPOINT*"))
    spoil("_CHECKPOINT_METADATA")(step)
    run("repair", step, "--in-place")
    case.assert_healthy(step)


def save_and_harm(path, seed, *lose):
    rng = np.random.default_rng(seed)
    arrays = {name: rng.normal(size=50) for name in "abcde"}
    a, b, c, d, e = arrays.values()
    sk.save(path, {"list": [a, b, c], "point": Point(d, e)})
    data = corpus.largest(path / "d", "*-0-*")
    for name in lose:
        flip_bit(data, data.read_bytes().index(arrays[name].tobytes()))
    return arrays


def test_the_neighbours_of_a_lost_leaf_keep_their_keys(tmp_path):
    arrays = save_and_harm(tmp_path / "2", 2, "b", "d")
    report = sk.repair(tmp_path / "2", tmp_path / "out")
    assert report.lost == [("list", "1"), ("point", "x")]
    expected = {"list": {"0": arrays["a"], "2": arrays["c"]}, "point": {"y": arrays["e"]}}
    assert_same(sk.load(tmp_path / "out"), expected)


def test_fill_from_takes_only_leaves_that_are_lost_here_and_whole_there(tmp_path):
    old = save_and_harm(tmp_path / "1", 1, "d")
    new = save_and_harm(tmp_path / "2", 2, "b", "d")
    report = sk.repair(tmp_path / "2", tmp_path / "out", fill_from=tmp_path / "1")
    assert (report.filled, report.lost) == ([("list", "1")], [("point", "x")])
    assert_same(sk.load(tmp_path / "out")["list"], [new["a"], old["b"], new["c"]])

    save_and_harm(tmp_path / "0", 0)
    text = run("repair", tmp_path / "2", "--out", tmp_path / "all", "--fill-from", tmp_path / "0")
    assert f"Filled from {tmp_path / '0'} (2 leaves):\n  list.1\n  point.x\n" in text.stdout

    sk.save(tmp_path / "other", {"list": [0, np.zeros(51), 0]})
    assert sk.repair(tmp_path / "2", fill_from=tmp_path / "other").filled == []


def test_fill_from_replaces_an_item_that_is_gone(tmp_path):
    case = corpus.unpack("v0_11_39_manager_run", tmp_path)
    shutil.rmtree(case.tree)
    report = sk.repair(case.tree.parent, tmp_path / "out", fill_from=case.root / "ckpt_200")
    assert (report.filled, report.lost) == ([("state", "step"), ("state", "w")], [])
    run("diff", tmp_path / "out" / "state", case.root / "ckpt_200" / "state")
    assert sk.load(tmp_path / "out" / "config")["step"] == 300


@pytest.mark.parametrize("name", named("damaged"))
def test_in_place_does_not_hide_a_loss(name, tmp_path):
    case = corpus.unpack(name, tmp_path)
    before = snapshot(case.root)
    assert "--out NEW_FOLDER" in run("repair", case.tree, "--in-place", status=1).stdout
    assert set(sk.repair(case.tree).lost) == case.lost
    assert snapshot(case.root) == before


def test_a_save_that_may_be_running_is_left_alone(tmp_path):
    sk.save(tmp_path / "1", {"w": np.ones(3)})
    unfinished = (tmp_path / "1").rename(tmp_path / "1.orbax-checkpoint-tmp")
    report = sk.repair(unfinished, in_place=True)
    assert not report.changed
    assert "never committed" in report.obstacle


def test_wrong_calls_change_nothing(tmp_path):
    source = corpus.unpack("broken_sharding_missing", tmp_path).tree
    sk.save(tmp_path / "taken", {"w": 1})
    (tmp_path / "link").symlink_to(source)
    before = snapshot(tmp_path)
    for dry_run in (False, True):
        with pytest.raises(sk.ExistsError):
            sk.repair(source, tmp_path / "taken", dry_run=dry_run)
    for out in (source, source / "inner", tmp_path / "link" / "inner", tmp_path):
        with pytest.raises(ValueError, match="overlaps"):
            sk.repair(source, out)
    run("repair", source, "--in-place", "--out", tmp_path / "out", status=2)
    run("repair", source, "--in-place", "--fill-from", tmp_path / "taken", status=2)
    run("repair", source, "--out", tmp_path / "out", "--fill-from", source, status=2)
    run("repair", source, "--out", tmp_path / "out", "--dry-run")
    assert "--in-place" in run("repair", source, status=1).stdout
    assert snapshot(tmp_path) == before
    assert not (tmp_path / "out").exists()
