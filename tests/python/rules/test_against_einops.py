"""Random rules, in both directions, against einops on whole arrays. The seed is the test's id."""

import dataclasses
import math

import einops
import jax
import numpy as np
import pytest

import shardkeep as sk
from shardkeep._loading import reading
from support.helpers import assert_same, bytes_read_by, on_host, pick, random_array, random_sharding
from support.weights import read_model, write_model


@dataclasses.dataclass
class Case:
    rule: sk.Rule
    tensors: dict
    leaves: dict


def _grouped(rng, names):
    groups = [[]]
    for name in names:
        if groups[-1] and rng.random() < 0.65:
            groups.append([])
        groups[-1].append(name)
    if rng.random() < 0.15:
        groups.insert(rng.integers(len(groups) + 1), [])
    return groups


def _text(groups):
    return " ".join(group[0] if len(group) == 1 else f"({' '.join(group)})" for group in groups)


def _named(stem, stack, leading):
    """The arrays along the leading axes by their names, and the pattern of those."""
    positions = np.ndindex(stack.shape[:leading])
    arrays = {stem + "".join(f".{i}" for i in at) + ".w": stack[(*at, ...)] for at in positions}
    return arrays, stem + "".join(f".{{{stem}{i}}}" for i in range(leading)) + ".w"


def _leading(rng, stack):
    count = rng.integers(min(stack.ndim, 2) + 1)
    return count if math.prod(stack.shape[:count]) <= 40 else 0


def random_case(seed, large):
    rng = np.random.default_rng(seed)
    sizes = {name: int(pick(rng, (1, 2, 3, 4, 8))) for name in "abcde"[: rng.integers(1, 6)]}
    for name in rng.permutation(list(sizes))[:2]:  # Long enough for vectors, or for many chunks.
        sizes[name] *= int(pick(rng, (1, 5, 16)))
    while large and math.prod(sizes.values()) < 3e6:
        sizes[pick(rng, list(sizes))] *= int(pick(rng, (2, 3)))
    source, target = _grouped(rng, list(sizes)), _grouped(rng, rng.permutation(list(sizes)))
    axes = f"{_text(source)} -> {_text(target)}"
    shape = [math.prod(sizes[name] for name in group) for group in source]
    stack = random_array(rng, shape, pick(rng, ("int8", "bfloat16", "float32")))
    result = einops.rearrange(stack, axes, **sizes)
    options = {"sizes": {name: size for name, size in sizes.items() if [name] not in source}}

    leading, parts = _leading(rng, stack), [stack]
    if leading < stack.ndim and shape[-1] > 2 and rng.random() < 0.5:
        axis = pick(rng, [a for a in range(leading, stack.ndim) if shape[a] > 2])
        cuts = sorted(rng.choice(np.arange(1, shape[axis]), rng.integers(1, 3), replace=False))
        parts, options["join"] = np.split(stack, cuts, axis), axis - leading
    named = [_named(f"p{number}", part, leading) for number, part in enumerate(parts)]
    tensors = {name: tensor for arrays, _ in named for name, tensor in arrays.items()}
    sources = [pattern.replace(f"{{p{n}", "{s") for n, (_, pattern) in enumerate(named)]

    leading = _leading(rng, result)
    if rng.random() < 0.3:
        options["pad"] = True
        widths = [(0, 0 if a < leading else rng.integers(4)) for a in range(result.ndim)]
        result = np.pad(result, widths)
    leaves, pattern = _named("t", result, leading)
    return Case(sk.Rule(pattern, sources, axes, **options), tensors, leaves)


def _sharded(rng, arrays):
    shardings = {}
    for array in arrays.values():
        shardings.setdefault(array.shape, random_sharding(rng, array.shape))
    return {name: jax.device_put(array, shardings[array.shape]) for name, array in arrays.items()}


def check_both_directions(seed, tmp_path, large=False):
    case, rng = random_case(seed, large), np.random.default_rng(seed)
    source = template = write_model(tmp_path / "model", case.tensors)
    if seed % 2:  # Chunks with checksums, cut as some sharding had them.
        source = tmp_path / "ckpt"
        sk.save(source, _sharded(rng, case.tensors), compression=pick(rng, (None, "fast")))
    expected = _sharded(rng, case.leaves)

    loaded = sk.load(source, expected, rules=[case.rule])
    assert_same(loaded, expected)

    if seed % 3 == 0:
        sk.save(tmp_path / "saved", loaded)
        loaded = tmp_path / "saved"
    sk.export(loaded, tmp_path / "out", rules=[case.rule], template=template)
    assert_same(read_model(tmp_path / "out"), case.tensors)

    if not case.rule.pad and seed % 4 < 2:
        out = tmp_path / pick(rng, ("converted", "converted.safetensors"))
        sk.convert(source, out, rules=[case.rule])
        assert_same(sk.load(out, case.leaves), on_host(case.leaves))


@pytest.mark.parametrize("seed", range(40))
def test_small_arrays(seed, tmp_path):
    check_both_directions(seed, tmp_path)


@pytest.mark.parametrize("seed", range(100, 104))
def test_arrays_of_many_chunks(seed, tmp_path):
    check_both_directions(seed, tmp_path, large=True)


@pytest.mark.parametrize("seed", range(200, 206))
def test_in_pieces_as_for_an_accelerator(seed, tmp_path, monkeypatch):
    monkeypatch.setenv("SHARDKEEP_TRANSFER", "jax")
    monkeypatch.setattr(reading, "BATCH_BYTES", 4096)
    check_both_directions(seed, tmp_path)


@pytest.mark.heavy
def test_a_leaf_larger_than_a_window_is_read_about_once(tmp_path):
    tensors = {f"l.{i}.w": random_array(i, (5000, 1500), "bfloat16") for i in range(20)}
    model, ckpt = write_model(tmp_path / "model", tensors), tmp_path / "ckpt"
    axes = "layer mlp embed -> embed layer mlp"
    expected = {"w": einops.rearrange(list(tensors.values()), axes)}
    options = {"rules": [sk.Rule("w", "l.{i}.w", axes)], "overwrite": True}
    assert bytes_read_by(lambda: sk.convert(model, ckpt, **options)) < 1.2 * expected["w"].nbytes
    assert_same(sk.load(ckpt), expected)
    read = bytes_read_by(lambda: sk.export(ckpt, tmp_path / "out", **options))
    assert read < 1.2 * expected["w"].nbytes
    assert_same(read_model(tmp_path / "out"), tensors)


@pytest.mark.heavy
@pytest.mark.parametrize("seed", range(1000, 1400))
def test_many_more(seed, tmp_path):
    check_both_directions(seed, tmp_path, large=seed % 10 == 0)
