"""Handlers as programs write them."""

import dataclasses

import jax

import shardkeep.orbax as ocp


class Notes(ocp.CheckpointHandler):
    """A file for each process, and an index of them all."""

    def save(self, directory, args):
        (directory / f"note-{jax.process_index()}").write_text(args.text)
        if args.text == "fail":
            raise ZeroDivisionError("in the foreground")

    def finalize(self, directory):
        (directory / "index").write_text(" ".join(sorted(p.name for p in directory.iterdir())))

    def restore(self, directory, args=None):
        return (directory / f"note-{jax.process_index()}").read_text()

    def metadata(self, directory):
        return (directory / "index").read_text()


class SlowNotes(Notes, ocp.AsyncCheckpointHandler):
    async def async_save(self, directory, args):
        async def write():
            assert args.gate is None or args.gate.wait(60)
            self.save(directory, args)

        return [ocp.future.CommitFutureAwaitingContractedSignals(write())]


@ocp.args.register_with_handler(Notes, for_save=True, for_restore=True)
@dataclasses.dataclass
class Note(ocp.args.CheckpointArgs):
    text: str = ""


@ocp.args.register_with_handler(SlowNotes, for_save=True, for_restore=True)
@dataclasses.dataclass
class SlowNote(ocp.args.CheckpointArgs):
    text: str = ""
    gate: object = None


class Annotated(ocp.PyTreeCheckpointHandler):
    """Wraps the handler of trees, with a file of its own beside the tree."""

    def save(self, directory, *args, **kwargs):
        ocp.JsonCheckpointHandler("about.json").save(directory, {"version": 2})
        super().save(directory, *args, **kwargs)

    async def async_save(self, directory, *args, **kwargs):
        ocp.JsonCheckpointHandler("about.json").save(directory, {"version": 2})
        return await super().async_save(directory, *args, **kwargs)

    def restore(self, directory, *args, **kwargs):
        about = ocp.JsonCheckpointHandler("about.json").restore(directory)
        return about["version"], super().restore(directory, *args, **kwargs)
