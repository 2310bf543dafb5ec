"""A trial on published weights: python -m bench.published_model MODEL.safetensors

It loads the model onto 8 devices, saves it, exports it again, and compares every tensor through the
safetensors library. Then it prints the size of each compression beside that of Orbax's default.
For GPT-2, `hf download openai-community/gpt2 model.safetensors` fetches the file and names it.
"""

import argparse
import functools
import tempfile
from pathlib import Path

import jax
import safetensors
from jax.sharding import PartitionSpec

import shardkeep as sk
from bench import disk, workloads
from bench.contenders import CONTENDERS, warmed_up
from bench.session import timed

SHARD_SIZE = "200MB"


def load_sharded(model, dtype=None):
    """Each tensor is split along its first axis that the devices divide."""

    def spec(shape):
        axis = next((i for i, n in enumerate(shape) if n % jax.device_count() == 0), None)
        return PartitionSpec() if axis is None else PartitionSpec(*[None] * axis, "x")

    like = {leaf.name: spec(leaf.shape) for leaf in sk.inspect(model).leaves}
    return sk.load(model, like, mesh=workloads.sharding().mesh, dtype=dtype)


def tensors_of(files):
    return {name: t for file in files for name, t in safetensors.deserialize(file.read_bytes())}


def round_trip(model, folder):
    tree = load_sharded(model)
    split = sum(not array.sharding.is_fully_replicated for array in tree.values())
    sk.save(folder / "ckpt", tree)
    sk.convert(folder / "ckpt", folder / "out/model.safetensors", max_shard_size=SHARD_SIZE)
    shards = list(folder.glob("out/*.safetensors"))
    if tensors_of(shards) != tensors_of([model]):
        raise AssertionError("the exported tensors differ from the published ones")
    print(
        f"All {len(tree)} tensors are identical, after {split} were split over "
        f"{jax.device_count()} devices, saved, and exported as {len(shards)} shards.\n"
    )


def sizes(model, folder):
    print("| dtype | Writer | MiB | Of Orbax's default | Seconds |\n|---|---|---|---|---|")
    for dtype in ("float32", "bfloat16"):
        tree, path, default = load_sharded(model, dtype), folder / "sized", None
        for writer in ("orbax", None, "fast", "small", "zstd"):
            if writer == "orbax":
                seconds, _ = timed(functools.partial(CONTENDERS[writer].save, path, tree))
            else:
                seconds, _ = timed(functools.partial(sk.save, path, tree, compression=writer))
            mib = disk.size_in_mib(path)
            default = default or mib
            print(f"| {dtype} | {writer} | {mib:.1f} | {mib / default:.3f} | {seconds:.2f} |")
            disk.discard(path)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", type=Path, help="one safetensors file")
    parser.add_argument("--folder", type=Path, help="where to write; by default a temporary one")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory(dir=arguments.folder) as folder:
        round_trip(arguments.model, Path(folder))
        warmed_up("orbax", Path(folder, "scratch"))
        sizes(arguments.model, Path(folder))


if __name__ == "__main__":
    main()
