"""Imports SmolLM2-135M from the Hugging Face hub into a scanned model, runs it, and exports it.

    pip install 'shardkeep[jax,hf]' safetensors 'tokenizers>=1'
    python examples/smollm2.py

The model has a layout of its own: layers are stacked, heads have an axis, the queries and keys
are one array, rotary pairs are neighbours, and the vocabulary is padded. One list of rules
says so, for both directions. A sensible sentence shows that they are right, which a round trip
alone cannot: a square matrix that is transposed wrongly both ways comes back unchanged.
"""

import argparse
import json
import tempfile
from pathlib import Path

import jax
import jax.numpy as jnp
import safetensors
from huggingface_hub import hf_hub_download
from tokenizers import Tokenizer

import shardkeep as sk

L = "model.layers.{i}."
RULES = [
    sk.Rule("embed", "model.embed_tokens.weight", pad=True),
    sk.Rule("unembed", "model.embed_tokens.weight", "vocab embed -> embed vocab"),  # It is tied.
    sk.Rule("final_norm", "model.norm.weight"),
    sk.Rule("layers.attention_norm", L + "input_layernorm.weight"),
    # Transformers rotates element i of a head with i + 32, and this model 2i with 2i + 1.
    sk.Rule(
        "layers.qk",
        [L + "self_attn.q_proj.weight", L + "self_attn.k_proj.weight"],
        "layer (heads two half) embed -> layer embed heads (half two)",
        join=0,
        sizes={"two": 2},
    ),
    sk.Rule(
        "layers.v",
        L + "self_attn.v_proj.weight",
        "layer (heads dim) embed -> layer embed heads dim",
    ),
    sk.Rule(
        "layers.out",
        L + "self_attn.o_proj.weight",
        "layer embed (heads dim) -> layer heads dim embed",
    ),
    sk.Rule("layers.mlp_norm", L + "post_attention_layernorm.weight"),
    sk.Rule("layers.gate", L + "mlp.gate_proj.weight", "layer mlp embed -> layer embed mlp"),
    sk.Rule("layers.up", L + "mlp.up_proj.weight", "layer mlp embed -> layer embed mlp"),
    sk.Rule("layers.down", L + "mlp.down_proj.weight", "layer embed mlp -> layer mlp embed"),
]


def abstract_params(config):
    layers, embed, mlp = (
        config[key] for key in ("num_hidden_layers", "hidden_size", "intermediate_size")
    )
    heads, kv_heads = config["num_attention_heads"], config["num_key_value_heads"]
    dim, vocab = embed // heads, config["vocab_size"]

    def array(*shape):
        return jax.ShapeDtypeStruct(shape, jnp.float32)

    return {
        "embed": array(vocab + 128, embed),  # Room for new tokens.
        "unembed": array(embed, vocab),
        "final_norm": array(embed),
        "layers": {
            "attention_norm": array(layers, embed),
            "qk": array(layers, embed, heads + kv_heads, dim),
            "v": array(layers, embed, kv_heads, dim),
            "out": array(layers, heads, dim, embed),
            "mlp_norm": array(layers, embed),
            "gate": array(layers, embed, mlp),
            "up": array(layers, embed, mlp),
            "down": array(layers, mlp, embed),
        },
    }


def next_token(params, tokens, position, config):
    def norm(x, scale):
        return x * jax.lax.rsqrt((x * x).mean(-1, keepdims=True) + config["rms_norm_eps"]) * scale

    def rotate(x):
        speeds = config["rope_theta"] ** -(jnp.arange(0, x.shape[-1], 2) / x.shape[-1])
        angles = jnp.arange(len(x))[:, None, None] * speeds
        pairs = jax.lax.complex(x[..., 0::2], x[..., 1::2]) * jnp.exp(1j * angles)
        return jnp.stack([pairs.real, pairs.imag], -1).reshape(x.shape)

    def layer(x, p):
        h = norm(x, p["attention_norm"])
        qk = rotate(jnp.einsum("te,ehd->thd", h, p["qk"]))
        q, k = jnp.split(qk, [config["num_attention_heads"]], axis=1)
        v = jnp.einsum("te,ehd->thd", h, p["v"])
        x += jnp.einsum(
            "thd,hde->te", jax.nn.dot_product_attention(q, k, v, is_causal=True), p["out"]
        )
        h = norm(x, p["mlp_norm"])
        return x + (jax.nn.silu(h @ p["gate"]) * (h @ p["up"])) @ p["down"], None

    x, _ = jax.lax.scan(layer, params["embed"][tokens], params["layers"])
    return (norm(x[position], params["final_norm"]) @ params["unembed"]).argmax()


def continued(params, config, tokenizer, prompt, count):
    ids = tokenizer.encode(prompt).ids
    length = len(ids) + count
    step = jax.jit(lambda params, tokens, position: next_token(params, tokens, position, config))
    while len(ids) < length:
        ids.append(int(step(params, jnp.array(ids + [0] * (length - len(ids))), len(ids) - 1)))
    return tokenizer.decode(ids)


def tensors_in(file):
    return dict(safetensors.deserialize(Path(file).read_bytes()))


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M")
    parser.add_argument("--prompt", default="The Eiffel Tower stands in the city of")
    parser.add_argument("--tokens", type=int, default=12)
    arguments = parser.parse_args()
    model, url = arguments.model, f"hf://{arguments.model}"

    config = json.loads(Path(hf_hub_download(model, "config.json")).read_text())
    params = sk.load(url, abstract_params(config), rules=RULES)
    tokenizer = Tokenizer.from_file(hf_hub_download(model, "tokenizer.json")).compile()
    print(continued(params, config, tokenizer, arguments.prompt, arguments.tokens))

    with tempfile.TemporaryDirectory() as out:
        report = sk.export(params, out, rules=RULES, template=url)
        if tensors_in(report.path) != tensors_in(hf_hub_download(model, "model.safetensors")):
            raise SystemExit("The exported tensors differ from the hub's.")
        print(f"All {report.leaves} tensors equal the hub's, bit for bit. Files:", *report.files)


if __name__ == "__main__":
    main()
