"""Rules for weights, on a Llama-shaped model in safetensors whose every matrix is transposed."""

import functools
import re
from pathlib import Path

import jax
import ml_dtypes
import numpy as np
from safetensors.numpy import load_file

import shardkeep as sk
from bench import command_line, disk, memory, processes, workloads
from bench.session import in_new_process, timed

RULES = Path(__file__).resolve().parent.parent / "examples/rules/llama.toml"
GIB_LAYERS = 8  # With the embedding, 1.03 GiB.
FOUR_GIB_LAYERS = 35
# For each leaf, the axis that comes from its tensors' rows.
ROWS_AXIS = {"query": 2, "key": 2, "value": 2, "out": 2, "gate_and_up": 3, "down": 2}


def _shapes(scale, layers):
    embed = max(1, round(32 * scale**0.5)) * 64
    shapes = {
        "input_layernorm": (embed,),
        "post_attention_layernorm": (embed,),
        **{f"self_attn.{x}_proj": (embed // 4 if x in "kv" else embed, embed) for x in "qkvo"},
        **{f"mlp.{x}_proj": (4 * embed, embed) for x in ("gate", "up")},
        "mlp.down_proj": (embed, 4 * embed),
    }
    return {
        "model.embed_tokens.weight": (16 * embed, embed),
        "model.norm.weight": (embed,),
        **{f"model.layers.{i}.{k}.weight": s for i in range(layers) for k, s in shapes.items()},
    }


@functools.cache
def _model(folder, scale, layers=GIB_LAYERS):
    """Each tensor is another stretch of one random array."""
    shapes = _shapes(scale, layers)
    count = max(map(np.prod, shapes.values())) + len(shapes)
    values = np.random.default_rng(0).standard_normal(count, np.float32).astype(ml_dtypes.bfloat16)
    tensors = {
        name: values[i : i + np.prod(shape)].reshape(shape)
        for i, (name, shape) in enumerate(shapes.items())
    }
    return Path(sk.export(tensors, folder / f"llama{layers}", alone=True).path)


def _by_hand(model):
    """What the rules say, in safetensors and NumPy. Each matrix is copied once, into its stack."""
    tensors = load_file(model)
    count = sum(name.endswith("down_proj.weight") for name in tensors)

    def stack(*names):
        each = [tensors[f"model.layers.{i}.{n}.weight"].T for i in range(count) for n in names]
        shape = (count, *([len(names)] if names[1:] else []), *each[0].shape)
        result = np.empty(shape, each[0].dtype)
        np.stack(each, out=result.reshape(-1, *each[0].shape))
        return result

    attention = {"query": "q", "key": "k", "value": "v", "out": "o"}
    return {
        "embed": tensors["model.embed_tokens.weight"],
        "final_norm": tensors["model.norm.weight"],
        "layers": {
            "attention_norm": stack("input_layernorm"),
            "mlp_norm": stack("post_attention_layernorm"),
            **{leaf: stack(f"self_attn.{x}_proj") for leaf, x in attention.items()},
            "gate_and_up": stack("mlp.gate_proj", "mlp.up_proj"),
            "down": stack("mlp.down_proj"),
        },
    }


IMPORTS = {
    "shardkeep": functools.partial(sk.load, rules=RULES),
    "plain-load": sk.load,
    "safetensors-numpy": _by_hand,
}


def _check_same_bits(a, b):
    if not np.array_equal(a.view(np.uint16), b.view(np.uint16)):
        raise AssertionError("the rules and NumPy disagree")


def importing(session, names):
    model = _model(session.folder, session.scale)
    jax.tree.map(_check_same_bits, IMPORTS["shardkeep"](model), _by_hand(model))

    def measure(name, _):
        disk.warm(model.parent)
        return timed(lambda: IMPORTS[name](model))[0]

    return session.repeat(names, measure)


def _peak(name, model):
    return memory.peak_bytes(lambda: IMPORTS[name](model)) / model.stat().st_size


def import_memory(session, names):
    model = _model(session.folder, session.scale)
    return {name: [in_new_process(_peak, name, model)] for name in names}


def convert_memory(session, names):
    """The larger of the peaks in importing to a checkpoint and in exporting that again."""
    folder = session.new_path()
    model, rules = _model(folder, session.scale, FOUR_GIB_LAYERS), ("--rules", RULES)
    peak = max(
        command_line.peak_mib("convert", model, folder / "ckpt", *rules),
        command_line.peak_mib("export", folder / "ckpt", folder / "out", *rules),
    )
    session.discard(folder)
    return {name: [peak] for name in names}


def _bytes_read():
    return int(re.search(r"rchar: (\d+)", Path("/proc/self/io").read_text())[1])


def _share_read(rank, model):
    jax.config.update("jax_num_cpu_devices", workloads.CPU_DEVICES // processes.PROCESSES)
    layers = {leaf: workloads.sharding(*[None] * axis, "x") for leaf, axis in ROWS_AXIS.items()}
    whole = workloads.sharding()
    like = {
        "embed": workloads.sharding("x"),
        "final_norm": whole,
        "layers": {**layers, "attention_norm": whole, "mlp_norm": whole},
    }
    sk.load(model, like, rules=RULES)  # This also reads the modules that it imports.
    before = _bytes_read()
    tree = sk.load(model, like, rules=RULES)
    share = sum(array.nbytes for array in jax.tree.leaves(tree)) / processes.PROCESSES
    return (_bytes_read() - before) / share


def shares_read(session, names):
    """The most that any process reads."""
    model = _model(session.folder, session.scale)
    return {name: [max(processes.run_on_each(_share_read, model))] for name in names}
