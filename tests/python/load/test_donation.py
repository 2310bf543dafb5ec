"""`donate=True`: a load frees its target, but only once nothing more can be needed of it."""

import jax
import numpy as np
import pytest

import shardkeep as sk
from shardkeep._jax import distributed
from shardkeep._loading import reading
from support.helpers import (
    abstract,
    assert_same,
    column_major,
    flip_bit,
    format_of,
    make_mesh,
    random_array,
    run_script,
    shard,
)


@pytest.fixture(autouse=True, params=["", "jax"])
def _either_path(request, monkeypatch):
    monkeypatch.setenv("SHARDKEEP_TRANSFER", request.param)


def state_of(seed):
    w = shard(random_array(seed, (64, 64), "int32"), make_mesh(x=4), "x")
    return {
        "w": w,
        "columns": jax.device_put(w, column_major(w.sharding)),
        "key": jax.random.key(seed),
        "weak": jax.numpy.asarray(float(seed)),
        "host": np.full(3, seed),
        "step": seed,
    }


def freed(tree):
    return {name for name, x in tree.items() if isinstance(x, jax.Array) and x.is_deleted()}


def damage(step):
    flip_bit(next(step.glob("default/d/*-0-0")), 100)


def test_the_target_is_freed_before_anything_is_placed(tmp_path, monkeypatch):
    sk.save(tmp_path, state_of(1))
    like, arrays_in = state_of(0), reading._arrays_in

    def watched(*arguments):
        assert freed(like) == {"w", "columns", "key", "weak"}
        return arrays_in(*arguments)

    monkeypatch.setattr(reading, "_arrays_in", watched)
    assert_same(sk.load(tmp_path, like, donate=True), state_of(1))
    assert like["host"].tolist() == [0, 0, 0]


def test_a_target_that_does_not_fit_stays(tmp_path):
    sk.save(tmp_path, {"w": np.ones(6, np.float32), "n": np.array([2**40]), "x": np.ones(2)})
    w, n = jax.numpy.zeros(6), jax.numpy.zeros(1, np.int32)
    by_four = jax.sharding.NamedSharding(make_mesh(x=4), jax.sharding.PartitionSpec("x"))
    for others in ({"x": np.ones(3)}, {"absent": 1}, {"n": by_four}, {"n": n}):
        with pytest.raises(sk.MismatchError):
            sk.load(tmp_path, {"w": w, **others}, extra="ignore", donate=True)
        assert freed({"w": w, "n": n}) == set()


def test_what_is_kept_is_not_freed_under_any_name(tmp_path):
    sk.save(tmp_path, dict.fromkeys("abcd", np.ones(4, np.float32)))
    tied, aliased, twice = (jax.numpy.zeros(4) for _ in range(3))
    alias = jax.make_array_from_single_device_arrays((4,), aliased.sharding, [aliased])
    like = {"a": tied, "b": aliased, "c": twice, "d": twice, "new": tied, "alias": alias}
    like["key"] = jax.random.key(0)
    loaded = sk.load(tmp_path, like, missing="keep", donate=True)
    assert freed(like) == {"c", "d"}
    assert [float(loaded[name].sum()) for name in list(like)[:-1]] == [4, 4, 4, 4, 0, 0]


def test_it_needs_a_target_and_takes_an_abstract_one(tmp_path):
    sk.save(tmp_path / "ckpt", state_of(1))
    assert_same(
        sk.load(tmp_path / "ckpt", abstract(state_of(0)), donate=True)["w"], state_of(1)["w"]
    )
    with pytest.raises(ValueError, match="donate=True frees the arrays of `like`, but none"):
        sk.load(tmp_path / "ckpt", donate=True)
    with sk.Manager(tmp_path / "run") as run, pytest.raises(ValueError, match="donate=True"):
        run.resume(donate=True)


def test_a_resume_keeps_the_target_of_a_new_run_and_falls_back_past_damage(tmp_path):
    with sk.Manager(tmp_path) as run:
        like = state_of(0)
        assert run.resume(like, donate=True) == (like, None)
        assert freed(like) == set()
        for step in (1, 2, 3):
            run.save(step, state_of(step))
    damage(tmp_path / "2")
    damage(tmp_path / "3")
    with sk.Manager(tmp_path) as run:
        state, step = run.resume(like, donate=True)
    assert (step, freed(like)) == (1, {"w", "columns", "key", "weak"})
    assert_same(state, state_of(1))
    assert format_of(state["columns"]) == format_of(state_of(1)["columns"])
    assert state["weak"].weak_type
    assert not state["weak"].committed


def test_a_leaf_that_only_the_damaged_step_has_is_still_there_to_keep(tmp_path, logged):
    with sk.Manager(tmp_path) as run:
        run.save(1, state_of(1))
        run.save(2, {**state_of(2), "added": jax.numpy.ones(3)})
    damage(tmp_path / "2")
    like = {**state_of(0), "added": jax.numpy.zeros(3)}
    with sk.Manager(tmp_path) as run:
        state, step = run.resume(like, donate=True, missing="keep")
    assert (step, freed(like)) == (1, {"w", "columns", "key", "weak"})
    assert_same(state, {**state_of(1), "added": jax.numpy.zeros(3)})
    assert sum("kept from the target" in line for line in logged()) == 1


def test_the_state_is_never_held_twice(tmp_path):
    script = """
        import re, sys, jax, shardkeep as sk
        def peak():
            return int(re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1]) >> 10
        sk._loading.reading.BATCH_BYTES = 2**24
        state = jax.block_until_ready([jax.numpy.full(2**21, i, "f4") for i in range(32)])
        sk.save(sys.argv[1], state, memory_limit=2**24)
        before = peak()
        for _ in range(3):
            state = jax.block_until_ready(sk.load(sys.argv[1], state, donate=True))
        print(peak() - before)
    """
    # Or the allocator keeps the memory of the first state, where our mappings cannot use it.
    assert int(run_script(script, tmp_path, env={"MALLOC_MMAP_THRESHOLD_": "65536"}).stdout) < 128


def test_values_of_one_process_stay_for_a_step_that_lacks_them(tmp_path, monkeypatch):
    with sk.Manager(tmp_path) as run:
        run.save(1, {"w": jax.numpy.ones(64), "own": sk.PerProcess(jax.numpy.ones(2))})
    like = {"w": jax.numpy.zeros(64), "own": sk.PerProcess(jax.numpy.zeros(2))}
    for rank, value in ((0, 1), (1, 0)):
        monkeypatch.setattr(distributed, "rank_and_size", lambda rank=rank: (rank, 2))
        own = sk.load(tmp_path, like, donate=True)["own"]
        assert (own.value.tolist(), len(own.saved)) == ([value] * 2, 1)
    assert freed(like) == {"w"}
