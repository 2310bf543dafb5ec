"""`rules=` and `resize=` in a load, and what a load says when they are needed or wrong."""

import pickle
import re

import jax
import jax.numpy as jnp
import ml_dtypes
import numpy as np
import pytest
from flax import nnx

import shardkeep as sk
from shardkeep._loading import reading
from support import command_line
from support.helpers import (
    assert_same,
    bytes_read_by,
    make_mesh,
    needs_new_flax,
    random_array,
    shard,
)
from support.programs import ROOT
from support.weights import layers, numbered, read_model, write_model

STACK = sk.Rule("w", "l.{i}.w", "l out in -> l in out")


def zeros(*shape, dtype=np.float32):
    return np.zeros(shape, dtype)


def test_sizes_come_from_the_target_and_other_leaves_match_by_name(tmp_path):
    tensors = {**layers(3, 8, 5, name="l.{}.q"), **layers(3, 4, 5, name="l.{}.k"), "b": numbered(2)}
    rule = sk.Rule("qk", ["l.{i}.q", "l.{i}.k"], "l (heads dim) e -> l e heads dim", join=0)
    like = {"qk": zeros(3, 5, 6, 2, dtype=np.float64), "b": zeros(2)}
    joined = np.stack([np.vstack([tensors[f"l.{i}.q"], tensors[f"l.{i}.k"]]) for i in range(3)])
    expected = joined.reshape(3, 6, 2, 5).transpose(0, 3, 1, 2).astype(np.float64)
    loaded = sk.load(write_model(tmp_path, tensors), like, rules=[rule])
    assert_same(loaded, {"qk": expected, "b": tensors["b"]})


def test_without_a_target_the_names_nest(tmp_path):
    model = write_model(tmp_path, layers(2, 3))
    loaded = sk.load(model, rules=sk.Rule("a.b", "l.{i}.w", dtype=jnp.bfloat16))
    assert_same(loaded, {"a": {"b": np.stack([*layers(2, 3).values()]).astype(jnp.bfloat16)}})


def test_f16_means_the_same_to_a_rule_and_to_a_load(tmp_path):
    model = write_model(tmp_path, {"w": numbered(2)})
    for options in ({"rules": sk.Rule("w", "w", dtype="f16")}, {"dtype": "f16"}):
        assert sk.load(model, **options)["w"].dtype == np.float16


def test_a_placeholder_that_only_renames_allows_gaps_and_other_shapes(tmp_path):
    tensors = {"l.1.e.0": numbered(2), "l.1.e.1": numbered(2), "l.4.e.0": numbered(3)}
    loaded = sk.load(write_model(tmp_path, tensors), rules=[sk.Rule("m{i}", "l.{i}.e.{e}")])
    assert {name: array.shape for name, array in loaded.items()} == {"m1": (2, 2), "m4": (1, 3)}


@pytest.mark.parametrize(
    "rest",
    [
        [sk.Rule("rest.l{j}", "l.{i}.w")],
        [sk.Rule("rest.l{j}", "l.{i=6:}.w")],
        [sk.Rule("rest.l0", "l.6.w"), sk.Rule("rest.l1", "l.7.w")],
    ],
)
def test_blocks_with_a_remainder(rest, tmp_path):
    tensors = layers(8, 2, 4)
    model = write_model(tmp_path / "model", tensors)
    blocks = sk.Rule("blocks.l{j}", "l.{i}.w", "(block j) o i -> j block i o", sizes={"j": 3})
    stack = np.stack([*tensors.values()])
    expected = {
        "blocks": {f"l{j}": stack[j:6:3].transpose(0, 2, 1) for j in range(3)},
        "rest": {"l0": stack[6], "l1": stack[7]},
    }
    for number, (like, template) in enumerate([(expected, model), (None, None)]):
        assert_same(sk.load(model, like, rules=[blocks, *rest]), expected)
        sk.export(expected, tmp_path / str(number), rules=[blocks, *rest], template=template)
        assert_same(read_model(tmp_path / str(number)), tensors)


def test_a_fused_tensor_is_taken_apart(tmp_path):
    fused = numbered(12, 5)
    model = write_model(tmp_path / "model", {"qkv": fused})
    rule = sk.Rule(list("qkv"), "qkv", "(heads dim) e -> e heads dim", join=0, sizes={"dim": 2})
    expected = dict(zip("qkv", np.split(fused.T.reshape(5, 6, 2), [4, 5], 1), strict=True))
    assert_same(sk.load(model, expected, rules=[rule]), expected)
    sk.export(expected, tmp_path / "out", rules=[rule])
    assert_same(read_model(tmp_path / "out"), {"qkv": fused})
    with pytest.raises(sk.MismatchError, match="how large each part is"):
        sk.load(model, rules=[rule])


def test_scale_and_offset_are_rounded_once(tmp_path):
    weight = np.random.default_rng(0).standard_normal((300, 200)).astype(ml_dtypes.bfloat16)
    model = write_model(tmp_path / "model", {"w": weight})
    rule = sk.Rule("w", "w", "a b -> b a", scale=3, offset=1)
    expected = {"w": (weight.T.astype(np.float64) * 3 + 1).astype(np.float32)}
    assert_same(sk.load(model, expected, rules=[rule]), expected)
    sk.export(expected, tmp_path / "out", rules=[rule], template=model)
    back = read_model(tmp_path / "out")["w"]
    np.testing.assert_allclose(back.astype("f4"), weight.astype("f4"), rtol=0.01, atol=1e-6)


@needs_new_flax
def test_plain_names_fill_an_nnx_state_and_an_export_leaves_value_out(tmp_path):
    state = nnx.state(nnx.Linear(2, 3, rngs=nnx.Rngs(0)))
    tensors = {"weight": numbered(3, 2), "bias": numbered(3)}
    rules = [sk.Rule("kernel", "weight", "o i -> i o")]
    loaded = sk.load(write_model(tmp_path / "model", tensors), state, rules=rules)
    assert_same(np.array(loaded["kernel"][...]), tensors["weight"].T)
    sk.save(tmp_path / "ckpt", loaded)
    for name, source in (("a", loaded), ("b", tmp_path / "ckpt")):
        sk.export(source, tmp_path / name, rules=rules)
        assert_same(read_model(tmp_path / name), tensors)


@needs_new_flax
def test_a_shared_variable_takes_two_rules_only_if_they_agree(tmp_path):
    shared = nnx.Param(jnp.zeros((2, 2)))
    model, like = write_model(tmp_path, {"e": numbered(2, 2)}), {"a": shared, "b": shared}
    loaded = sk.load(model, like, rules=[sk.Rule(["a", "b"], "e")])
    assert_same(np.array(loaded["b"][...]), numbered(2, 2))
    with pytest.raises(sk.MismatchError, match="one object"):
        sk.load(model, like, rules=[sk.Rule("a", "e"), sk.Rule("b", "e", "x y -> y x")])


def test_a_long_chunk_is_decoded_through_a_rule(tmp_path):
    ocp = pytest.importorskip("orbax.checkpoint")
    stored = numbered(2, 1200, 1000)
    with ocp.StandardCheckpointer() as checkpointer:
        checkpointer.save(tmp_path / "orbax", {"w": stored})
    rules = [sk.Rule("l{i}", "w", "i a b -> i b a")]
    assert_same(sk.load(tmp_path / "orbax", rules=rules), {"l0": stored[0].T, "l1": stored[1].T})


def test_resume_takes_rules_after_select_and_rename(tmp_path):
    with sk.Manager(tmp_path) as run:
        run.save(1, {"params": {"l": [{"w": numbered(2, 3)}]}, "step": 1})
        options = {"select": "params", "rename": {"params": ""}, "rules": iter([STACK])}
        state, step = run.resume({"w": zeros(1, 3, 2)}, **options)
    assert_same((state, step), ({"w": numbered(2, 3).T[None]}, 1))


@pytest.mark.parametrize("folder", ["model", "run/model"])
def test_a_run_that_starts_from_a_model_resumes_from_its_own_steps(folder, tmp_path):
    model = write_model(tmp_path / folder, {"text.w": numbered(2, 2), "vision.w": numbered(1)})
    options = {"select": "text", "rename": {"text": ""}, "rules": [sk.Rule("w", "w", "a b -> b a")]}
    for _ in range(2):
        with sk.Manager(tmp_path / "run", start_from=model) as run:
            state, step = run.resume({"w": zeros(2, 2)}, **options)
            assert_same(state, {"w": numbered(2, 2).T})
            run.save((step or 0) + 1, state)


def test_a_shard_reads_only_its_rows(tmp_path):
    model = write_model(tmp_path, {f"l.{i}.w": random_array(i, (512, 256)) for i in range(8)})
    like = {"w": zeros(8, 256, 128)}
    read = bytes_read_by(lambda: sk.load(model, like, rules=[STACK], resize="keep"))
    assert like["w"].nbytes <= read < 1.2 * like["w"].nbytes


def test_damage_under_a_rule_names_the_tensor(tmp_path):
    file = write_model(tmp_path, layers(3, 40, 50)) / "model.safetensors"
    file.write_bytes(file.read_bytes()[:-8])
    with pytest.raises(sk.CorruptError, match="cut short"):
        sk.load(tmp_path, rules=[STACK])


@pytest.mark.parametrize(
    ("tensors", "like", "rules", "said"),
    [
        (layers(2, 2, 3), None, [sk.Rule("w", "l.{i}.v")], r"matches nothing.*l\.0\.v.*l\.0\.w"),
        (layers(2, 2, 3), {"v": zeros(2, 3, 2)}, [STACK], "matches nothing: the target has no w"),
        ({"w": zeros(2, 3, 2)}, None, [STACK], "run rules backward"),
        ({"l.0.w": zeros(2, 3), "l.2.w": zeros(2, 3)}, None, [STACK], r"gap.* lacks l\.1\.w"),
        ({"l.999999999.w": zeros(2, 3)}, None, [STACK], r"gap.* lacks l\.0\.w"),
        ({"l.0.w": zeros(2, 3), "l.1.w": zeros(3, 3)}, None, [STACK], r"\(2, 3\).*\(3, 3\)"),
        (layers(2, 2, 3), {"w": zeros(2, 2, 3)}, [STACK], r"2 of \(2, 3\).*\(2, 2, 3\)"),
        (layers(2, 2, 3), {"w": zeros(3, 3, 2)}, [STACK], r"2 of \(2, 3\).*\(3, 3, 2\)"),
        (layers(3, 2, 3), {"w": zeros(2, 3, 2)}, [STACK], r"\(2, 3, 2\).*No rule uses l\.2\.w"),
        (layers(2, 6), None, [STACK], "3 axes, and that has 2"),
        (layers(2, 2, 3), None, [STACK, sk.Rule("x", "l.0.w")], "used twice"),
        ({"a": zeros(2), "b": zeros(2)}, None, [sk.Rule("x", n) for n in "ab"], "made twice"),
        ({"a": zeros(2), "b": zeros(2)}, None, [sk.Rule("b", "a")], "has already"),
        ({"a": zeros(6)}, None, [sk.Rule("x", "a", "(h d) -> h d")], "size of h or d"),
        ({"a": zeros(6)}, None, [sk.Rule("x", "a", "(h d) -> h d", sizes={"d": 4})], "divide"),
        ({"a": zeros(6)}, {"x": zeros(4)}, [sk.Rule("x", "a", pad=True)], r"\(6,\).*\(4,\)"),
        (
            {"a": zeros(8)},
            {"x": zeros(4, 4)},
            [sk.Rule("x", "a", "(h d) -> h d", pad=True)],
            "whether h or",
        ),
        ({"a": zeros(2)}, {"x": zeros(2, dtype="i4")}, [sk.Rule("x", "a")], "cannot be cast"),
        ({"a": zeros(2, dtype="i1")}, None, [sk.Rule("x", "a", scale=2)], "floating"),
        ({"a": zeros(2, 3), "b": zeros(2, 4)}, None, [sk.Rule("x", ["a", "b"], join=0)], "differ"),
        ({"a": zeros(2), "b": zeros(2)}, None, [sk.Rule("x", ["a", "b"], join=1)], "not an axis"),
        (layers(1, 2), {"m0": zeros(2), "m1": zeros(2)}, [sk.Rule("m{i}", "l.{i}.w")], "gap"),
    ],
)
def test_a_mistake_names_the_rule(tensors, like, rules, said, tmp_path):
    with pytest.raises(sk.MismatchError, match=said) as caught:
        sk.load(write_model(tmp_path, tensors), like, rules=rules)
    assert f'Rule("{rules[-1].target}"' in str(caught.value)


def test_a_mistake_comes_before_the_target_is_donated(tmp_path):
    like = {"w": jnp.zeros((2, 3, 2))}
    model = write_model(tmp_path, {**layers(2, 2, 3), "lora": zeros(1)})
    with pytest.raises(sk.MismatchError, match="lora"):
        sk.load(model, like, rules=[STACK], donate=True)
    assert not like["w"].is_deleted()


@pytest.mark.parametrize(
    ("arguments", "options", "said"),
    [
        (("w", "a{"), {}, "brace"),
        (("w", "a{0}"), {}, "not a placeholder"),
        (("w", "a{i}{j}"), {}, "hides its end"),
        (("w", "a{i=3:2}"), {}, "not a placeholder"),
        (("w", ""), {}, "empty"),
        (("w", 3), {}, "must be a name"),
        (("w", ["a", "b"]), {}, "need `join`"),
        (("w", ["a", "a"]), {"join": 0}, "used twice"),
        (("w", ["a{i}", "b"]), {"join": 0}, "same placeholders"),
        (("w", "a", "a b"), {}, "arrow"),
        (("w", "a", "a b -> a c"), {}, "once on each side"),
        (("w", "a", "(a (b)) -> a b"), {}, "nested"),
        (("w", "a", "(a 2) -> a 2"), {}, "not a name"),
        (("w", "a.{i}.{j}", "a -> a"), {}, "leading axis"),
        (("w", "a", "a -> a"), {"sizes": {"b": 1}}, "lacks"),
        (("w", "a", "a -> a"), {"sizes": {"a": 1.5}}, "whole numbers"),
        (("w", "a"), {"scale": 0}, "not 0"),
        (("w", "a"), {"dtype": "real"}, "not a dtype"),
    ],
)
def test_a_rule_that_could_fit_nothing_is_refused_at_once(arguments, options, said):
    with pytest.raises(ValueError, match=said):
        sk.Rule(*arguments, **options)


def test_rules_are_plain_data():
    rule = sk.Rule("w", ["a", "b"], "(x y) ... -> x y ...", join=0, sizes={"y": 2})
    assert pickle.loads(pickle.dumps(rule)) == eval(repr(rule), {"Rule": sk.Rule}) == rule
    assert len({rule, STACK}) == 2


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ("[[rule]\n", "line 1 .* not TOML"),
        ("", "no rule"),
        ("[rule]\ntarget = 'a'", r"\[\[rule\]\]"),
        ("[[rule]]\ntarget = 'a'\nsorce = 'b'", "line 3 .* no `sorce`"),
        ("[[rule]]\ntarget = 'a'\nsource = 'b'\njoin = 'x'", "line 4 .* `join` must be"),
        ("\n[[rule]]\ntarget = 'a'", "line 2 .* no source"),
        ("a." * 100_000 + "a = 1", "too long"),
    ],
    ids=range(7),
)
def test_a_bad_file_of_rules_gives_the_line(text, said, tmp_path):
    (tmp_path / "rules.toml").write_text(text)
    with pytest.raises(ValueError, match=said):
        sk.load(write_model(tmp_path, layers(1, 1)), rules=tmp_path / "rules.toml")


def _llama():
    shapes = {"input_layernorm": (6,), "post_attention_layernorm": (6,), "mlp.down_proj": (6, 9)}
    shapes |= {f"self_attn.{x}_proj": (2 if x in "kv" else 6, 6) for x in "qkvo"}
    shapes |= {"mlp.gate_proj": (9, 6), "mlp.up_proj": (9, 6)}
    each = {f"model.layers.{i}.{name}.weight": s for name, s in shapes.items() for i in range(2)}
    return each | {"model.embed_tokens.weight": (7, 6), "model.norm.weight": (6,)}


def _gpt2():
    shapes = {"attn.c_attn": (64, 192), "attn.c_proj": (64, 64), "ln_1": (64,), "ln_2": (64,)}
    shapes |= {"mlp.c_fc": (64, 9), "mlp.c_proj": (9, 64)}
    layer = {f"h.{i}.{name}": shape for name, shape in shapes.items() for i in range(2)}
    layer["ln_f"] = (64,)
    each = {f"{name}.weight": shape for name, shape in layer.items()}
    each |= {f"{name}.bias": shape[-1:] for name, shape in layer.items()}
    return each | {"wte.weight": (7, 64), "wpe.weight": (3, 64)}


@pytest.mark.parametrize(("name", "shapes"), [("llama", _llama()), ("gpt2", _gpt2())])
def test_the_command_line_goes_both_ways_by_the_example_rules(name, shapes, tmp_path):
    tensors = {key: random_array(i, shape) for i, (key, shape) in enumerate(shapes.items())}
    model = write_model(tmp_path / "model", tensors)
    rules, ckpt = ("--rules", ROOT / f"examples/rules/{name}.toml"), tmp_path / "ckpt"
    plan = command_line.run("convert", model, ckpt, *rules, "--dry-run").stdout
    assert all(key in plan for key in tensors)
    assert not ckpt.exists()
    command_line.run("convert", model, ckpt, *rules)
    assert set(sk.load(ckpt)) - {"positions"} == {"embed", "final_norm", "layers"}
    command_line.run("export", ckpt, tmp_path / "out", *rules)
    assert_same(read_model(tmp_path / "out"), tensors)


def test_a_dry_run_prints_the_plan_and_reads_nothing(tmp_path, capsys):
    model = write_model(tmp_path, {**layers(3, 200, 300), "b": zeros(2)})
    like = {"w": zeros(3, 300, 200), "b": zeros(2), "new": zeros(1)}
    options = {"rules": [STACK], "missing": "keep", "dry_run": True}
    assert sk.load(model, like, **options) is like
    assert capsys.readouterr().out.splitlines() == [
        "w: float32 (3, 300, 200)",
        "  from l.0.w ... l.2.w: 3 of float32 (200, 300)",
        '  by Rule("w", "l.{i}.w", "l out in -> l in out")',
        "b: float32 (2,)",
        "  from b: float32 (2,)",
        "new: float32 (1,)",
        "  keeps its value",
    ]
    assert bytes_read_by(lambda: sk.load(model, like, **options)) < 20_000


@pytest.mark.parametrize("shape", [(4, 6), (6, 2, 2), (4, 2, 3), (24,), (1, 6, 4), (8, 4), (5, 5)])
def test_the_advice_for_another_shape_mends_it(shape, tmp_path):
    sk.save(tmp_path, {"a": {"w": numbered(6, 4)}})
    like = {"a": {"w": zeros(*shape)}}
    with pytest.raises(sk.MismatchError) as caught:
        sk.load(tmp_path, like)
    advice = re.search(r'rules=\[.*\]|resize="keep"', str(caught.value))[0]
    assert ("resize" in advice) == (like["a"]["w"].size != 24)
    assert eval(f"sk.load(tmp_path, like, {advice})")["a"]["w"].shape == shape


def test_padding_up_to_a_bare_sharding_says_that_it_does_nothing(tmp_path, logged):
    like = {"w": jax.sharding.SingleDeviceSharding(jax.devices()[0])}
    sk.load(write_model(tmp_path, {"w": numbered(3)}), like, rules=sk.Rule("w", "w", pad=True))
    (warning,) = logged()
    assert "pads nothing" in warning


def test_a_warm_start_that_loads_nothing_says_so(tmp_path, logged):
    sk.save(tmp_path, {"kernel": zeros(2)})
    sk.load(tmp_path, {"params": {"kernel": zeros(2)}}, missing="keep", extra="ignore")
    (warning,) = logged()
    assert re.search("nothing was loaded.*the checkpoint has kernel", warning)


@pytest.mark.parametrize("place", ["host", "device", "sharded", "pieces"])
def test_resize_keeps_the_rest_of_the_target(place, tmp_path, monkeypatch, logged):
    stored = {"grows": numbered(50, 30), "shrinks": numbered(90, 8), "same": numbered(8, 8)}
    sk.save(tmp_path, stored)
    fresh = {"grows": -numbered(64, 40), "shrinks": -numbered(16, 9), "same": -numbered(8, 8)}
    expected = {name: array.copy() for name, array in fresh.items()}
    for name, array in expected.items():
        overlap = tuple(map(slice, np.minimum(array.shape, stored[name].shape)))
        array[overlap] = stored[name][overlap]
    if place == "pieces":
        monkeypatch.setenv("SHARDKEEP_TRANSFER", "jax")
        monkeypatch.setattr(reading, "BATCH_BYTES", 1024)
    put = {"host": np.array, "device": jnp.array}.get(place) or (
        lambda array: shard(array, make_mesh(x=4, y=2), "x")
    )
    loaded = sk.load(tmp_path, jax.tree.map(put, fresh), resize="keep", donate=True)
    assert_same(loaded, jax.tree.map(put, expected))
    (warning,) = logged()
    assert "grows" in warning
    assert "same" not in warning


def test_resize_follows_rules_and_needs_values_to_keep(tmp_path):
    model = write_model(tmp_path, layers(2, 2, 3))
    loaded = sk.load(model, {"w": np.ones((3, 3, 2), "f4")}, rules=[STACK], resize="keep")
    assert_same(
        loaded["w"], np.stack([*layers(2, 2, 3).values(), np.ones((2, 3), "f4")]).swapaxes(1, 2)
    )
    abstract = {"w": jax.ShapeDtypeStruct((3, 3, 2), "f4")}
    with pytest.raises(sk.MismatchError, match="no values"):
        sk.load(model, abstract, rules=[STACK], resize="keep")
    with pytest.raises(ValueError, match="none was given"):
        sk.load(model, resize="keep")
