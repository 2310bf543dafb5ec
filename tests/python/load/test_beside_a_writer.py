"""Every reader, while a real process overwrites its checkpoint or trains on in its run."""

import os
import shutil

import pytest

import shardkeep as sk
import shardkeep.orbax as ocp
from orbax_facade.handlers import Note, Notes
from shardkeep.orbax import v1
from support import command_line
from support.beside_a_writer import WRITERS, number_of, tree, until_several_saves_are_seen, writing
from support.helpers import files_in

COMPOSITE = """
    import shardkeep.orbax as ocp
    from orbax_facade.handlers import Note
    checkpointer = ocp.Checkpointer(ocp.CompositeCheckpointHandler())
    def save(number):
        first = second = ocp.args.PyTreeSave(tree(number))
        json, note = ocp.args.JsonSave(number), Note(str(number))
        args = ocp.args.Composite(first=first, json=json, note=note, second=second)
        checkpointer.save(path, args=args, force=True, custom_metadata={"number": number})
        if sys.argv[2] == "in place":
            open(path + "/notes.txt", "w").close()
    forever(save)
"""


@pytest.mark.parametrize("writer", WRITERS)
def test_the_readers_and_the_tools_get_one_healthy_version(tmp_path, writer, logged):
    path, copy = tmp_path / writer, tmp_path / "copy"

    def read():
        assert sk.verify(path).state == "healthy"
        assert [leaf.lost for leaf in sk.inspect(path).leaves] == [None] * 3
        sk.convert(path, copy, overwrite=True)
        return max(number_of(sk.load(copy)), number_of(sk.load(path)))

    with writing(WRITERS[writer], path):
        until_several_saves_are_seen(read)
        for _ in range(3):
            assert command_line.run_json("ls", path, "--depth", 1)["problems"] == []
            assert len(set(command_line.run_json("show", path, "c[:8]")["values"])) == 1
            found = command_line.run_json("diff", copy, path, status=None)["differences"]
            assert len(found) in (0, 3)
            assert len({each["largest"] for each in found}) <= 1
    assert logged() == []


def test_the_managers_always_find_a_step_of_a_run_that_keeps_one(tmp_path, logged):
    path = tmp_path / "run"
    with writing(WRITERS["run"], path):
        evaluator = sk.Manager(path, best_metric="loss", read_only=True)
        facade = ocp.CheckpointManager(path, options=ocp.CheckpointManagerOptions(read_only=True))
        newer = v1.training.Checkpointer(path)

        def read():
            with sk.Manager(path, on_preemption="off") as requeued:
                state, step = requeued.resume(tree(0))
            assert number_of(state) == step
            assert step <= evaluator.latest_step() <= evaluator.best_step()
            assert step <= number_of(evaluator.load())
            # As in Orbax, these read the latest step that they know of, for as long as it is there.
            assert step - 1 <= number_of(facade.restore(None))
            assert step - 1 <= newer.metadata().step <= number_of(newer.load())
            sk.average(path, tmp_path / "mean", last=1, overwrite=True)
            assert step <= number_of(sk.load(tmp_path / "mean"))
            return step

        until_several_saves_are_seen(read)
        for _ in range(3):
            steps = command_line.run_json("ls", path)["steps"]
            assert steps
            assert not any(step["has_faults"] for step in steps)
    assert not list(path.glob("damaged*"))
    assert logged() == []


@pytest.mark.parametrize("protocol", ["swapped", "in place"])
def test_the_items_of_a_composite_are_from_one_save(tmp_path, protocol, logged):
    path = tmp_path / "c"
    checkpointer = ocp.Checkpointer(ocp.CompositeCheckpointHandler())

    def read():
        got = checkpointer.restore(path)
        assert number_of(got.first) == got.json == int(got.note) == number_of(got.second)
        trees = v1.load_checkpointables(path, dict.fromkeys(["first", "json", "second"]))
        assert number_of(trees["first"]) == trees["json"] == number_of(trees["second"])
        described = checkpointer.metadata(path)
        assert described.item_metadata["second"].custom_metadata == described.custom_metadata
        assert described.item_metadata["note"] == "note-0"
        return got.json

    with writing(COMPOSITE, path, protocol):
        until_several_saves_are_seen(read)
    assert logged() == []


@pytest.mark.parametrize("fails", [False, True])
def test_a_handler_that_read_another_save_is_called_again(tmp_path, fails):
    path = tmp_path / "c"

    def save(number):
        args = ocp.args.Composite(json=ocp.args.JsonSave(number), note=Note(str(number)))
        ocp.Checkpointer(ocp.CompositeCheckpointHandler()).save(path, args=args, force=True)

    class Overtaken(Notes):
        def restore(self, directory, args=None):
            if super().restore(directory) == "1":
                save(2)
                if fails:
                    raise OSError("a file of the old save is gone")
            return super().restore(directory)

    save(1)
    checkpointer = ocp.Checkpointer(ocp.CompositeCheckpointHandler(note=Overtaken()))
    assert dict(checkpointer.restore(path)) == {"json": 2, "note": "2"}


def test_another_writers_checkpoint_is_read_again_if_replaced_but_not_if_added_to(tmp_path):
    def save_without_records(number):
        sk.save(tmp_path / "new", tree(number))
        for record in (tmp_path / "new").glob("_SHARDKEEP*"):
            record.unlink()
        for file in files_in(tmp_path / "new"):
            os.utime(file, (number, number))
        shutil.rmtree(tmp_path / "c", ignore_errors=True)
        (tmp_path / "new").rename(tmp_path / "c")

    opened = []

    def after_opening(name):
        if name == "a":
            opened.append(name)
            if len(opened) == 1:
                save_without_records(2)
            (tmp_path / f"c/log{len(opened)}.txt").write_text("more")
        return name

    save_without_records(1)
    assert number_of(sk.load(tmp_path / "c", rename=after_opening)) == 2
    assert len(opened) == 2


def test_an_evaluator_moves_on_only_if_it_asked_for_the_newest_step(tmp_path):
    with sk.Manager(tmp_path, keep=1) as trainer:
        trainer.save(0, tree(0))
        trainer.wait()
        due = [1]

        def after_opening(name):
            if due:
                trainer.save(due[0], tree(due.pop()))
                trainer.wait()
            return name

        evaluator = sk.Manager(tmp_path, read_only=True)
        assert number_of(evaluator.load(rename=after_opening)) == 1
        due.append(2)
        with pytest.raises(sk.NotFoundError, match="no checkpoint at"):
            evaluator.load(1, rename=after_opening)
