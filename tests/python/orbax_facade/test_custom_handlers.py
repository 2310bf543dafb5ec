"""What a handler writes itself is part of the step's one commit."""

import asyncio
import threading

import jax
import numpy as np
import pytest

import shardkeep as sk
import shardkeep.orbax as ocp
from orbax_facade.both import plain, stock
from orbax_facade.handlers import Annotated, Note, Notes, SlowNote
from support.helpers import assert_same, file_size_limit, flip_bit, needs_new_orbax, snapshot

TREE = {"w": np.arange(3.0)}


def items(note):
    return ocp.args.Composite(state=ocp.args.StandardSave(TREE), note=note)


def test_the_commit_waits_for_a_handler_in_the_background(tmp_path):
    gate = threading.Event()
    with ocp.CheckpointManager(tmp_path) as manager:
        assert manager.save(0, args=items(SlowNote("hello", gate)))
        assert (manager.is_saving_in_progress(), manager.latest_step()) == (True, 0)
        assert ocp.utils.checkpoint_steps(tmp_path) == []
        gate.set()
    fresh = ocp.CheckpointManager(tmp_path)
    assert_same(plain(fresh.restore(0)), {"state": TREE, "note": "hello"})
    assert fresh.item_metadata(0).note == "note-0"
    wanted = stock.args.Composite(state=stock.args.StandardRestore())
    assert_same(stock.CheckpointManager(tmp_path).restore(0, args=wanted).state, TREE)


@pytest.mark.parametrize("kind", [Note, SlowNote])
def test_a_handler_that_fails_leaves_no_step(tmp_path, kind):
    with ocp.CheckpointManager(tmp_path, options=ocp.CheckpointManagerOptions(1, 1)) as manager:
        manager.save(0, args=items(kind("fine")))
        with pytest.raises(ZeroDivisionError):  # noqa: PT012
            manager.save(1, args=items(kind("fail")))
            manager.wait_until_finished()
        assert manager.all_steps() == [0]
    assert [path.name for path in tmp_path.iterdir()] == ["0"]


@pytest.mark.parametrize("beside", [True, False])
def test_a_handler_with_a_checkpoint_to_itself(tmp_path, beside):
    checkpointer, path = ocp.Checkpointer(Notes()), tmp_path / "a"
    checkpointer.save(path, Note("old"))
    if beside:
        (path / "mine").write_text("")
    before = snapshot(tmp_path)
    with pytest.raises(ZeroDivisionError):
        checkpointer.save(path, Note("fail"), force=True)
    assert snapshot(tmp_path) == before
    checkpointer.save(path, args=Note("new"), force=True)
    assert (checkpointer.restore(path), (path / "mine").exists()) == ("new", beside)
    assert list(tmp_path.iterdir()) == [path]


def test_its_files_are_checked_and_a_native_load_names_them(tmp_path, logged):
    with ocp.CheckpointManager(tmp_path) as manager:
        manager.save(0, args=items(Note("hello")))
    assert_same(sk.load(tmp_path, TREE, extra="ignore"), TREE)
    assert (sk.verify(tmp_path).state, logged()) == ("healthy", [])
    assert_same(sk.load(tmp_path), TREE)
    (message,) = logged()
    assert "0/note" in message

    (tmp_path / "0/_CHECKPOINT_METADATA").unlink()
    flip_bit(tmp_path / "0/note/note-0", 1)
    report = sk.verify(tmp_path / "0")
    assert report.state == "damaged"
    assert "only its handler can write" in str(report)
    assert "custom handler" in str(sk.repair(tmp_path / "0", in_place=True))
    with pytest.raises(sk.CorruptError, match="note/note-0"):
        manager.restore(0)


def test_a_handler_that_wraps_the_one_for_trees(tmp_path, logged):
    ocp.Checkpointer(Annotated()).save(tmp_path / "a", TREE)
    assert_same(ocp.Checkpointer(Annotated()).restore(tmp_path / "a"), (2, TREE))
    with ocp.CheckpointManager(tmp_path / "run", item_handlers=Annotated()) as manager:
        manager.save(0, args=ocp.args.PyTreeSave(TREE))
    assert_same(manager.restore(0), (2, TREE))
    for path in (tmp_path / "a", tmp_path / "run/0/default"):
        assert_same(sk.load(path), TREE)
        assert_same(stock.PyTreeCheckpointer().restore(path), TREE)
    assert logged() == []


@pytest.mark.parametrize("in_place", [False, True])
@pytest.mark.parametrize("kind", ["wrapped", "wrapped item", "replaced item"])
def test_data_of_other_saves_lasts_until_its_checkpoint_is_replaced(tmp_path, kind, in_place):
    path = item = tmp_path / "0"
    if kind == "wrapped":
        ocp.Checkpointer(Annotated()).save(path, TREE)
    else:
        item = path / "default"
        with ocp.CheckpointManager(tmp_path, item_handlers=Annotated()) as manager:
            manager.save(0, args=ocp.args.PyTreeSave(TREE))
    if kind == "replaced item":
        sk.save(item, TREE, overwrite=True)
    if in_place:
        (path / "notes").touch()
    with file_size_limit(2**16), pytest.raises(sk.StorageError):
        sk.save(path, np.ones(2**16), overwrite=True)
    assert_same(sk.load(item), TREE)

    sk.save(path, np.ones(3), overwrite=True)
    assert len(list(path.rglob("*-0-0"))) == 1


def test_a_handler_with_no_class_of_arguments(tmp_path):
    class Text:
        def save(self, directory, item, *, end=""):
            (directory / "text").write_text(item + end)

        def restore(self, directory, item=None):
            return (directory / "text").read_text()

    with ocp.CheckpointManager(tmp_path, {"text": ocp.Checkpointer(Text())}) as manager:
        manager.save(0, {"text": "a"}, save_kwargs={"text": {"end": "!"}})
        assert manager.restore(0).text == "a!"


def test_inside_an_event_loop(tmp_path):
    async def notebook_cell():
        with ocp.CheckpointManager(tmp_path) as manager:
            manager.save(0, args=SlowNote("hello"))
        return manager.restore(0)

    assert asyncio.run(notebook_cell()) == "hello"


@needs_new_orbax
def test_objects_of_the_real_orbax(tmp_path):
    from flax.training import orbax_utils

    options = stock.CheckpointManagerOptions(
        preservation_policy=stock.checkpoint_managers.LatestN(1),
        save_decision_policy=stock.checkpoint_managers.FixedIntervalPolicy(1),
    )
    with ocp.CheckpointManager(tmp_path, stock.PyTreeCheckpointer(), options) as manager:
        manager.save(0, TREE, save_kwargs={"save_args": orbax_utils.save_args_from_target(TREE)})
        manager.save(1, args=stock.args.PyTreeSave(TREE))
    args = stock.args.PyTreeRestore(TREE, orbax_utils.restore_args_from_target(TREE))
    assert_same(manager.restore(1, args=args), TREE)
    assert manager.all_steps() == [1]
    assert sk.inspect(tmp_path).format == "shardkeep 1"


@needs_new_orbax
def test_the_settings_of_a_real_handler_are_followed(tmp_path):
    handlers = {
        "standard": stock.StandardCheckpointHandler(use_ocdbt=False),
        "tree": stock.PyTreeCheckpointHandler(use_ocdbt=False, use_zarr3=True),
        "key": stock.JaxRandomKeyCheckpointHandler("seed"),
    }
    tree, key = {"w": np.ones(2**18)}, jax.random.key(1)
    items = ocp.args.Composite(
        standard=ocp.args.StandardSave(tree),
        tree=ocp.args.PyTreeSave(tree),
        key=ocp.args.JaxRandomKeySave(key),
    )
    with ocp.CheckpointManager(tmp_path, item_handlers=handlers) as manager:
        manager.save(0, args=items)
    for name in ("standard/w/.zarray", "tree/w/zarr.json", "key/seed"):
        assert (tmp_path / "0" / name).exists()
    assert manager.restore(0).key == key
    limited = stock.PyTreeCheckpointHandler(save_concurrent_gb=1e-6)
    with pytest.raises(ValueError, match="memory_limit"):
        ocp.Checkpointer(limited).save(tmp_path / "limited", tree)
