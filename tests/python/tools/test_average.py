"""`average`, against NumPy."""

import types

import jax
import ml_dtypes
import numpy as np
import pytest
from safetensors.numpy import load_file, save_file

import shardkeep as sk
from support.command_line import run, run_json
from support.helpers import assert_same, names_in

FLOATS = ["float32", "bfloat16", "float16", "float8_e4m3fn", "complex64"]


def state(step):
    rng = np.random.default_rng(step)
    values = rng.normal(size=(37, 113))
    params = {name: values.astype(getattr(ml_dtypes, name, name)) for name in FLOATS}
    params["complex64"] *= np.complex64(1 + 2j)
    frozen = {"wide": np.array([0.1, -0.0, np.inf, 1.7e308]), "rate": 0.1, "none": np.ones((0, 2))}
    others = {
        "step": step,
        "seen": rng.integers(99, size=3),
        "name": f"s{step}",
        "raw": b"x" * step,
    }
    return {"params": params, "frozen": frozen, **others}


def mean_of(steps, weights=None, newest=None):
    def mean(*arrays):
        wide = [array.astype(complex if array.dtype.kind == "c" else float) for array in arrays]
        return np.average(wide, axis=0, weights=weights).astype(arrays[0].dtype)

    params = jax.tree.map(mean, *(state(step)["params"] for step in steps))
    return state(newest or max(steps)) | {"params": params}


@pytest.fixture(scope="module")
def steps(tmp_path_factory):
    folder = tmp_path_factory.mktemp("run")
    with sk.Manager(folder) as manager:
        for step in (1, 2, 3, 10):
            manager.save(step, state(step), metrics={"loss": 1.0})
    (folder / "11.orbax-checkpoint-tmp").mkdir()
    return folder


def test_the_last_steps_of_a_run(steps, tmp_path):
    report = run_json("average", steps, "--last", 3, "--out", tmp_path / "10")
    assert report["sources"] == [str(steps / name) for name in ("2", "3", "10")]
    assert_same(sk.load(tmp_path / "10"), mean_of([2, 3, 10]))
    assert sk.inspect(tmp_path / "10").metrics is None
    sk.average(steps, tmp_path / "weighted", last=4, weights=np.array([1, 2, 4, 8]) * 1e300)
    assert_same(sk.load(tmp_path / "weighted")["frozen"], state(1)["frozen"])
    sk.average(steps, tmp_path / "weighted", last=4, weights=[1, 2, 4, 8], overwrite=True)
    assert_same(sk.load(tmp_path / "weighted"), mean_of([1, 2, 3, 10], [1, 2, 4, 8]))


def test_the_newest_is_not_the_last_to_be_named(steps, tmp_path):
    run("average", steps / "10", steps / "2", "--weights", "0.25, 0.75", "--out", tmp_path / "mean")
    assert_same(sk.load(tmp_path / "mean"), mean_of([10, 2], [1, 3]))
    for folder in (tmp_path / "trial", tmp_path / "trial_1"):  # The second is named like a step.
        for name, step in (("b", 5), ("a", 4)):
            sk.save(folder / name, state(step))
        sk.average([folder / "a", folder / "b"], folder / "other")
        assert_same(sk.load(folder / "other"), mean_of([4, 5], newest=4))


def test_sources_may_be_checkpoints_of_ray(steps, tmp_path):
    local = pytest.importorskip("pyarrow.fs").LocalFileSystem()
    sources = [types.SimpleNamespace(path=str(steps / name), filesystem=local) for name in "12"]
    assert_same(sk.load(sk.average(sources, tmp_path).path), mean_of([1, 2]))


def test_many_narrow_values_lose_nothing_to_the_sum(tmp_path):
    values = [256, *[1] * 39]
    for i, value in enumerate(values):
        save_file({"w": np.full(3, value, ml_dtypes.bfloat16)}, tmp_path / f"{i}.safetensors")
    sk.average(sorted(tmp_path.iterdir()), tmp_path / "mean", dtype="float32")
    assert_same(sk.load(tmp_path / "mean"), {"w": np.full(3, 295 / 40, np.float32)})


def test_sources_of_every_kind_and_several_windows(tmp_path):
    import orbax.checkpoint as ocp

    w = np.arange(5_000_000, dtype=np.float32).reshape(-1, 1000) % 1021
    with ocp.StandardCheckpointer() as checkpointer:
        checkpointer.save(tmp_path / "orbax", {"params": {"w": w}, "extra": 1})
    sk.save(tmp_path / "ours", {"params": {"w": 2 * w}}, compression="fast")
    save_file({"params.w": np.zeros_like(w, np.float16)}, tmp_path / "model.safetensors")
    save_file({"params.w": np.full_like(w, np.nan)}, tmp_path / "unread.safetensors")
    sources, out = sorted(tmp_path.iterdir()), tmp_path / "mean.safetensors"
    options = {"select": "params", "rename": {"params": ""}, "weights": [1, 1, 1, 0]}
    with pytest.raises(sk.MismatchError, match="w: float16"):
        sk.average(sources, out, **options)
    sk.average(sources, out, dtype="float32", **options)
    assert_same(load_file(out), {"w": w})


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"params": {}}, "params.float32: only in the first"),
        ({"more": np.ones(2)}, "more: only in the second"),
        ({"seen": np.arange(4)}, r"seen: int64 \(3,\) in the first, int64 \(4,\) in the second"),
        ({"seen": np.ones(3)}, "seen: int64 .* float64"),
        ({"frozen": state(1)["frozen"] | {"wide": np.ones((2, 2))}}, r"frozen\.wide: "),
    ],
)
def test_a_mismatch_names_the_leaf(steps, tmp_path, change, message):
    sk.save(tmp_path / "other", state(1) | change)
    with pytest.raises(sk.MismatchError, match=message):
        sk.average([steps / "1", tmp_path / "other"], tmp_path / "mean")
    assert names_in(tmp_path) == ["other"]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("", "SRC is required"),
        (".", "two or more"),
        (". --last 5", "only 4 committed steps"),
        (". --last 0", "at least 1"),
        ("1 --last 1", "is one checkpoint"),
        ("1 2 --last 2", "one run"),
        ("1 2 --weights 1", "1 weight for 2"),
        ("1 2 --weights 1,", "between commas"),
        *((f"1 2 --weights {bad}", "weights must be") for bad in ("0,0", "2,-1", "1,nan")),
    ],
)
def test_wrong_calls(steps, tmp_path, arguments, message):
    report = run_json("average", "--out", tmp_path / "out", *arguments.split(), status=2, cwd=steps)
    assert message in report["error"]
    assert not names_in(tmp_path)


@pytest.mark.parametrize(
    "options",
    [{"weights": []}, {"weights": "12"}, {"weights": {1: 5, 2: 5}}, {"last": -1}, {"last": 1.5}],
)
def test_bad_arguments_in_python(steps, tmp_path, options):
    with pytest.raises(ValueError, match=next(iter(options))):
        sk.average([steps / "1", steps / "2"], tmp_path, **options)


def test_weights_are_never_lost_or_shuffled_by_the_container_of_the_sources(steps, tmp_path):
    weighted = {steps / "1": 1, steps / "2": 3}
    for sources, weights in ((weighted, None), (set(weighted), [1, 3])):
        with pytest.raises(ValueError, match="must be a list"):
            sk.average(sources, tmp_path, weights=weights)
    sk.average(weighted.keys(), tmp_path, weights=weighted.values())
    assert_same(sk.load(tmp_path), mean_of([1, 2], [1, 3]))
