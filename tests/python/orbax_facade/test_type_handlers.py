"""Leaves of a program's own classes."""

import dataclasses
import json

import numpy as np
import pytest

import shardkeep as sk
import shardkeep.orbax as ocp
from orbax_facade.both import LIBRARIES
from support import cluster
from support.helpers import needs_new_orbax


@dataclasses.dataclass
class Point:
    x: int


@dataclasses.dataclass
class Lazy:
    size: int

    def __array__(self, dtype=None, copy=None):
        return np.arange(self.size)


def tree_handler(library):
    handlers = library.type_handlers

    class InFiles(handlers.TypeHandler):
        def typestr(self):
            return "Point"

        async def serialize(self, values, infos, args=None):
            async def write():
                for value, info in zip(values, infos, strict=True):
                    await info.await_path_creation()
                    info.path.mkdir()
                    (info.path / "x").write_text(json.dumps(value.x))

            return [library.future.CommitFutureAwaitingContractedSignals(write())]

        async def deserialize(self, infos, args=None):
            return [Point(json.loads((info.path / "x").read_text())) for info in infos]

        async def metadata(self, infos):
            return [library.metadata.Metadata(info.name, info.parent_dir) for info in infos]

    class AsArray(handlers.NumpyHandler):
        def typestr(self):
            return "Lazy"

        async def serialize(self, values, infos, args=None):
            return await super().serialize([np.asarray(each) for each in values], infos, args)

        async def deserialize(self, infos, args=None):
            return [Lazy(len(each)) for each in await super().deserialize(infos, args)]

    standard = [(kind, handlers.get_type_handler(kind)) for kind in handlers.supported_types()]
    own = [(Point, InFiles()), (Lazy, AsArray())]
    registry = handlers.create_type_handler_registry(*standard, *own)
    return library.PyTreeCheckpointHandler(type_handler_registry=registry)


TREE = {"points": [Point(1), Point(2)], "lazy": Lazy(3), "step": 4}


@pytest.mark.parametrize("writer", LIBRARIES)
@needs_new_orbax
def test_each_library_restores_the_leaves_of_the_other(tmp_path, writer, logged):
    library = LIBRARIES[writer]
    library.Checkpointer(tree_handler(library)).save(tmp_path / "a", TREE)
    with library.CheckpointManager(tmp_path / "run", item_handlers=tree_handler(library)) as run:
        run.save(0, args=library.args.PyTreeSave(TREE))
    for reader in LIBRARIES.values():
        checkpointer = reader.Checkpointer(tree_handler(reader))
        assert checkpointer.restore(tmp_path / "a") == TREE
        assert checkpointer.metadata(tmp_path / "a").item_metadata["points"][1].name == "points.1"
        run = reader.CheckpointManager(tmp_path / "run", item_handlers=tree_handler(reader))
        assert run.restore(0, args=reader.args.PyTreeRestore(TREE)) == TREE
    assert logged() == []
    with pytest.raises(ValueError, match="type handler Point"):
        ocp.PyTreeCheckpointer().restore(tmp_path / "a")


def test_the_files_of_a_type_handler_have_checksums(tmp_path):
    with ocp.CheckpointManager(tmp_path, item_handlers=tree_handler(ocp)) as run:
        run.save(0, args=ocp.args.PyTreeSave(TREE))
    assert sk.verify(tmp_path).state == "healthy"
    (tmp_path / "0/default/points.0/x").write_text("7")
    with pytest.raises(sk.CorruptError, match="checksum"):
        run.restore(0)


def test_one_that_only_converts_gives_an_ordinary_checkpoint(tmp_path):
    """As MaxText's converter has it."""

    class Converting(ocp.type_handlers.NumpyHandler):
        async def serialize(self, value, *args, **kwargs):
            return await super().serialize(value, *args, **kwargs)

    registry = ocp.type_handlers.create_type_handler_registry((Lazy, Converting()))
    with pytest.raises(ValueError, match="override"):
        registry.add(Lazy, Converting())
    checkpointer = ocp.Checkpointer(ocp.PyTreeCheckpointHandler(type_handler_registry=registry))
    checkpointer.save(tmp_path, {"w": Lazy(3)})
    assert (
        sk.load(tmp_path)["w"].tolist() == checkpointer.restore(tmp_path)["w"].tolist() == [0, 1, 2]
    )


def with_files_at_the_top(rank, folder):
    class ByRank(ocp.CheckpointHandler):
        def save(self, directory, item):
            (directory / str(rank)).write_text(item)

        def restore(self, directory):
            return (directory / str(rank)).read_text()

    class InFile(ocp.type_handlers.TypeHandler):
        metadata = None

        def typestr(self):
            return "Point"

        async def serialize(self, values, infos, args=None):
            if rank == 0:
                infos[0].path.write_text(str(values[0].x))
            return []

        async def deserialize(self, infos, args=None):
            return [Point(int(infos[0].path.read_text()))]

    registry = ocp.type_handlers.create_type_handler_registry((Point, InFile()))
    typed = ocp.PyTreeCheckpointHandler(type_handler_registry=registry)
    for name, handler, item in (("a", ByRank(), str(rank)), ("b", typed, {"p": Point(1), "n": 2})):
        checkpointer = ocp.Checkpointer(handler)
        checkpointer.save(f"{folder}/{name}", item)
        assert checkpointer.restore(f"{folder}/{name}") == item


def test_several_processes_save_a_lone_custom_item(tmp_path):
    cluster.run(with_files_at_the_top, 2, tmp_path)
    assert sk.verify(tmp_path / "a").state == "healthy"
