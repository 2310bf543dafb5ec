"""A background save has its own copy, always ends, and never fails quietly."""

import concurrent.futures
import errno
import gc
import weakref

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import shardkeep as sk
from support.helpers import assert_same, on_host, random_array, random_tree, run_script, shard

donating_step = jax.jit(lambda tree: jax.tree.map(lambda x: x + 1, tree), donate_argnums=0)


def device_state():
    mesh = jax.sharding.Mesh(jax.devices(), "x")
    w = jnp.arange(jax.device_count() * 2**17, dtype=jnp.float32).reshape(-1, 512)
    # Only the results of a computation surely own their memory.
    return donating_step([w + 1, shard(w, mesh, "x"), shard(w[:8], mesh), jnp.int32(3)])


def addresses(tree):
    return [part.data.unsafe_buffer_pointer() for x in tree for part in x.addressable_shards]


@pytest.mark.parametrize("memory_limit", [None, 2**20])
def test_the_tree_may_change_as_soon_as_the_call_returns(tmp_path, memory_limit):
    def make():
        return {"w": random_array(0, (2**21,)), "log": [1], "raw": bytearray(b"abc")}

    tree, metadata = make(), {"epoch": 1}
    pending = sk.save_async(tmp_path, tree, metadata=metadata, memory_limit=memory_limit)
    tree["w"][:] = 0
    tree["log"].append(2)
    tree["raw"].clear()
    metadata["epoch"] = 2
    stats = pending.wait()
    assert pending.done()
    assert pending.wait() == stats
    assert stats.bytes >= 2**23
    assert 0 < stats.pause <= stats.duration
    assert_same(sk.load(tmp_path, tree | {"log": [0]}), make())
    assert sk.inspect(tmp_path).metadata == {"epoch": 1}


@pytest.mark.parametrize("memory_limit", [None, 2**20])
@pytest.mark.parametrize("save", [sk.save, sk.save_async])
def test_the_next_step_really_gets_the_donated_buffers(tmp_path, save, memory_limit):
    state = device_state()
    before = addresses(state)
    save(tmp_path, state, memory_limit=memory_limit)
    following = donating_step(state)
    assert addresses(following) == before
    assert_same(sk.load(tmp_path, following), device_state())


def test_a_failed_save_does_not_stop_donation(tmp_path):
    state = device_state()
    before = addresses(state)
    (tmp_path / "other").touch()
    with pytest.raises(sk.ExistsError) as kept_traceback:
        sk.save_async(tmp_path, state)
    assert addresses(donating_step(state)) == before
    del kept_traceback


def test_a_loaded_state_can_be_donated(tmp_path):
    sk.save(tmp_path, device_state())
    loaded = sk.load(tmp_path, device_state())
    assert_same(donating_step(loaded), donating_step(device_state()))


def test_a_donated_array_is_named(tmp_path):
    state = device_state()
    donating_step(state)
    with pytest.raises(ValueError, match=r"params\.0 has been deleted or donated"):
        sk.save_async(tmp_path, {"params": state})


@pytest.mark.parametrize("make", [np.ones, jnp.ones])
def test_neither_a_save_nor_a_load_keeps_arrays_alive(tmp_path, make):
    gc.disable()
    try:
        tree = {"w": make(5)}
        pending = sk.save_async(tmp_path, tree)
        loaded = sk.load(tmp_path, tree)
        references = [weakref.ref(tree["w"]), weakref.ref(loaded["w"])]
        del tree, loaded
        assert [reference() is None for reference in references] == [True, True]
        assert pending.done()
        assert not gc.isenabled()
    finally:
        gc.enable()


def test_several_in_flight(tmp_path):
    trees = [random_tree(seed, leaves=4) for seed in range(7)]
    saves = [sk.save_async(tmp_path / f"c{i}", tree) for i, tree in enumerate(trees)]
    for i, pending in reversed(list(enumerate(saves))):
        pending.wait()
        assert_same(sk.load(tmp_path / f"c{i}"), on_host(trees[i]))


def test_from_several_threads(tmp_path):
    def round_trip(seed):
        tree = random_array(seed, (2**19,))
        sk.save_async(tmp_path / f"c{seed}", tree)
        assert_same(sk.load(tmp_path / f"c{seed}"), tree)

    with concurrent.futures.ThreadPoolExecutor(4) as pool:
        list(pool.map(round_trip, range(8)))
    assert gc.isenabled()


def test_saves_and_loads_of_one_path_keep_their_order(tmp_path):
    sk.save_async(tmp_path / "c", np.ones(2**21))
    with pytest.raises(sk.ExistsError):
        sk.save_async(tmp_path / "c", 0)
    for size in (2**21, 2**10, 1):
        sk.save_async(tmp_path / "c", np.ones(size), overwrite=True)
    assert_same(sk.load(tmp_path / "c"), np.ones(1))


PRELUDE = """
        import atexit, multiprocessing, os, resource, sys, threading
        import numpy as np, shardkeep as sk
        def begin(name="c"):
            tree = np.random.default_rng(0).normal(size=2**20)
            return sk.save_async(f"{sys.argv[1]}/{name}", tree, compression="small")
"""


@pytest.mark.parametrize(
    ("ending", "status"),
    [
        ("begin()", 0),
        ("begin(); sys.exit(3)", 3),
        ("begin(); 1 / 0", 1),
        ("atexit.register(begin)", 0),
        ("t = threading.Thread(target=begin, daemon=True); t.start(); t.join()", 0),
        ("multiprocessing.get_context('fork').Process(target=begin).start()", 0),
        ("begin('parent'); multiprocessing.get_context('fork').Process(target=begin).start()", 0),
    ],
)
def test_a_pending_save_finishes_at_exit(tmp_path, ending, status):
    run_script(f"{PRELUDE}        {ending}", tmp_path, status=status)
    assert_same(sk.load(tmp_path / "c"), np.random.default_rng(0).normal(size=2**20))
    assert {path.name for path in tmp_path.iterdir()} <= {"c", "parent"}


def test_a_forked_child_neither_waits_for_nor_disturbs_its_parents_save(tmp_path):
    script = """
        pending = begin()
        if os.fork() == 0:
            try:
                pending.wait()  # It returns only if the save had ended before the fork.
            except sk.Error as error:
                assert "forked" in str(error)
            sys.exit()
        assert os.wait()[1] == 0
        pending.wait()
    """
    run_script(PRELUDE + script, tmp_path)
    assert sk.load(tmp_path / "c").shape == (2**20,)


# The data file fits, so the failure comes after the capture.
FAILING = """
        resource.setrlimit(resource.RLIMIT_FSIZE, (2**16, 2**16))
        pending = sk.save_async(sys.argv[1] + "/c", [1, os.urandom(2**17).hex()])
"""


def test_a_failure_that_nobody_waits_for_is_reported(tmp_path):
    stderr = run_script(PRELUDE + FAILING, tmp_path).stderr
    assert "NOT saved" in stderr
    assert f"{tmp_path}/c" in stderr
    assert "File too large" in stderr
    assert list(tmp_path.iterdir()) == []


def test_wait_raises_the_failure_each_time(tmp_path):
    script = """
        for _ in range(2):
            try:
                pending.wait()
            except sk.StorageError as error:
                print(error.errno, pending.done())
    """
    result = run_script(PRELUDE + FAILING + script, tmp_path)
    assert result.stdout == f"{errno.EFBIG} True\n" * 2
    assert "NOT saved" not in result.stderr
