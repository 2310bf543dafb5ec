"""The libraries that are compared.

Each `save` is durable when it returns. Each `start_save` returns the function that waits for it.
"""

import shutil
from contextlib import contextmanager
from functools import cached_property

import jax
import numpy as np
import safetensors.numpy

import shardkeep as sk
from bench import disk, workloads
from shardkeep._jax import bare_transfers


class Shardkeep:
    def save(self, path, tree):
        sk.save(path, tree)

    def start_save(self, path, tree):
        return sk.save_async(path, tree).wait

    def load(self, path, target):
        return sk.load(path, target)

    @contextmanager
    def manager(self, path, every):
        with sk.Manager(path, every=every) as run:
            yield run.save, run.wait


class Orbax:
    """Orbax does not sync all that it writes, so that is done here, and is timed with the save."""

    def __init__(self, zstd, **options):
        self._options = {"use_compression": zstd, **options}

    @cached_property
    def _ocp(self):
        # The import takes seconds, which a process that measures another library is spared.
        import orbax.checkpoint

        return orbax.checkpoint

    @cached_property
    def _checkpointer(self):
        handler = self._ocp.PyTreeCheckpointHandler(**self._options)
        return self._ocp.AsyncCheckpointer(handler)

    def prepare(self):
        return self._checkpointer

    def save(self, path, tree):
        self.start_save(path, tree)()

    def start_save(self, path, tree):
        def wait():
            self._checkpointer.wait_until_finished()
            disk.make_durable(path)

        self._checkpointer.save(path, tree)
        return wait

    def load(self, path, target):
        restore_args = self._ocp.checkpoint_utils.construct_restore_args(target)
        return self._checkpointer.restore(path, item=target, restore_args=restore_args)

    @contextmanager
    def manager(self, path, every):
        options = self._ocp.CheckpointManagerOptions(save_interval_steps=every)
        with self._ocp.CheckpointManager(path, options=options) as manager:
            yield (
                lambda step, tree: manager.save(step, args=self._ocp.args.StandardSave(tree)),
                manager.wait_until_finished,
            )

    def metadata(self, path):
        return self._checkpointer.metadata(path).item_metadata.tree


class Facade(Orbax):
    """The program for Orbax, with its import changed. Its saves are durable by themselves."""

    def __init__(self):
        super().__init__(zstd=None)

    @cached_property
    def _ocp(self):
        import shardkeep.orbax

        return shardkeep.orbax

    def save(self, path, tree):
        self._ocp.PyTreeCheckpointer().save(path, tree)

    def start_save(self, path, tree):
        self._checkpointer.save(path, tree)
        return self._checkpointer.wait_until_finished


class Safetensors:
    """One file of whole arrays, with no checksums, synced here."""

    def save(self, path, tree):
        path.mkdir()
        # Shard by shard, since JAX would cache a whole array and make later repeats free.
        arrays = {str(i): self._gather(leaf) for i, leaf in enumerate(jax.tree.leaves(tree))}
        safetensors.numpy.save_file(arrays, path / "tree.safetensors")
        disk.make_durable(path)

    def load(self, path, target):
        leaves, structure = jax.tree.flatten(target)
        arrays = safetensors.numpy.load_file(path / "tree.safetensors")
        ordered = [arrays[str(i)] for i in range(len(leaves))]
        return structure.unflatten(jax.device_put(ordered, [leaf.sharding for leaf in leaves]))

    @staticmethod
    def _gather(leaf):
        return np.concatenate([np.asarray(shard.data) for shard in leaf.addressable_shards])


class RawDisk:
    """Moves as many bytes as the tree has, between the disk and a few reused buffers."""

    def save(self, path, tree):
        path.mkdir()
        disk.raw_write(path / "bytes", workloads.size_in_bytes(tree))

    def load(self, path, target):
        disk.raw_read(path / "bytes")


class JaxFloor:
    """What JAX itself takes to show every shard, and to place host arrays at once. No I/O."""

    def __init__(self):
        self._arrays = []

    def save(self, path, tree):
        path.mkdir()
        shards = range(jax.device_count())
        return len(
            [np.asarray(x.addressable_data(i)) for x in jax.tree.leaves(tree) for i in shards]
        )

    def load(self, path, target):
        leaves, structure = jax.tree.flatten(target)
        if len(self._arrays) != len(leaves):
            self._arrays = [np.ones(x.shape, x.dtype) for x in leaves]
        return structure.unflatten(jax.device_put(self._arrays, [x.sharding for x in leaves]))


class BareTransfers:
    """Copies every shard to the host through JAX, and stores nothing."""

    def save(self, path, tree):
        self.start_save(path, tree)()

    def start_save(self, path, tree):
        path.mkdir()
        # As a save would, it holds the copies for a while.
        return bare_transfers.to_host(jax.tree.leaves(tree)).clear

    def load(self, path, target):
        pass


CONTENDERS = {
    "shardkeep": Shardkeep(),
    "facade": Facade(),
    "orbax": Orbax(zstd=True),
    "orbax-no-zstd": Orbax(zstd=False),
    # As it saves from a GPU. On the CPU it would otherwise transfer nothing.
    "orbax-pinned": Orbax(zstd=True, enable_pinned_host_transfer=True),
    "safetensors": Safetensors(),
    "raw-disk": RawDisk(),
    "jax-floor": JaxFloor(),
    "bare-transfers": BareTransfers(),
}


def warmed_up(name, scratch_path):
    """The contender, with its imports, threads and other first-use costs behind it."""
    contender, tiny = CONTENDERS[name], workloads.many(0)
    contender.save(scratch_path, tiny)
    contender.load(scratch_path, workloads.target_for(tiny, "x"))
    shutil.rmtree(scratch_path)
    return contender
