"""Arrays that must be transferred, not viewed. SHARDKEEP_TRANSFER has the CPU take that path."""

import collections
import contextlib
import gc
import weakref

import jax
import numpy as np
import orbax.checkpoint as ocp
import pytest
from jax.sharding import NamedSharding, PartitionSpec

import shardkeep as sk
import shardkeep.orbax
from shardkeep._jax import distributed, fetching, shard_pieces
from shardkeep._loading import reading
from support import cluster
from support.helpers import (
    COMMON_DTYPES,
    COMPRESSIONS,
    abstract,
    assert_same,
    bytes_read_by,
    column_major,
    enable_x64,
    format_of,
    is_older,
    make_mesh,
    need_memory,
    on_host,
    random_array,
    random_sharding,
    random_tree,
    run_script,
    set_mesh,
    shard,
)

MIB = 2**20


@pytest.fixture(autouse=True)
def _as_accelerators(monkeypatch):
    monkeypatch.setenv("SHARDKEEP_TRANSFER", "jax")


@pytest.fixture(params=["gpu", "tpu"])
def _either_way(request, monkeypatch):
    """A GPU's transfers go through pinned memory. A TPU's do not."""
    if request.param == "gpu":
        need_memory("pinned_host")
    monkeypatch.setattr(fetching, "uses_pinned_memory", lambda _: request.param == "gpu")


@pytest.fixture
def _small_batches(monkeypatch):
    monkeypatch.setattr(reading, "BATCH_BYTES", MIB // 4)


def watch_transfers(patch):
    """The list gets the device and the bytes of each transfer to the host."""
    moved, to_host = [], fetching.to_host

    def watched(pieces, *others):
        moved.extend((next(iter(piece.devices())).id, piece.nbytes) for piece in pieces)
        return to_host(pieces, *others)

    patch.setattr(fetching, "to_host", watched)
    return moved


@contextlib.contextmanager
def compilations():
    """The list gets an element for each compilation, of a program that was compiled before too."""
    events = []

    def listen(event, *_, **__):
        if event.endswith("backend_compile_duration"):
            events.append(event)

    jax.clear_caches()
    jax.monitoring.register_event_duration_secs_listener(listen)
    try:
        yield events
    finally:
        jax.monitoring.clear_event_listeners()


def large_arrays(seed):
    rng = np.random.default_rng(seed)
    arrays = [random_array(rng, shape, "int32") for shape in [(24 * 31, 24 * 17), (24 * 9973,)]]
    return [jax.device_put(array, random_sharding(rng, array.shape)) for array in arrays]


def offloaded(array):
    need_memory("pinned_host")
    return jax.device_put(array, array.sharding.with_memory_kind("pinned_host"))


@pytest.mark.usefixtures("_either_way")
@pytest.mark.parametrize("seed", range(4))
def test_random_trees(tmp_path, monkeypatch, seed):
    monkeypatch.setattr(reading, "BATCH_BYTES", 2**12)
    tree = random_tree(seed, dtypes=[*COMMON_DTYPES, "int4"])
    tree["other"] = [jax.random.split(jax.random.key(0)), jax.numpy.zeros((0, 2)), "text"]
    sk.save(tmp_path, tree, compression=COMPRESSIONS[seed])
    assert_same(sk.load(tmp_path), on_host(tree))
    assert_same(sk.load(tmp_path, abstract(tree)), tree)


@pytest.mark.usefixtures("_small_batches")
@pytest.mark.parametrize("seed", range(6))
def test_shards_that_are_cut_both_ways_onto_another_mesh(tmp_path, seed):
    rng = np.random.default_rng(seed)
    shape = [(24 * 31, 24 * 37), (24 * 40009,), (3, 24, 10007)][seed % 3]
    array = random_array(rng, shape, ["float32", "bfloat16"][seed % 2])
    sk.save(tmp_path, jax.device_put(array, random_sharding(rng, shape)), memory_limit=MIB)
    like = jax.device_put(array, random_sharding(rng, shape))
    assert_same(sk.load(tmp_path, abstract(like)), like)


def test_a_tree_with_no_elements(tmp_path):
    tree = jax.numpy.zeros(0)
    sk.save(tmp_path, tree)
    assert_same(sk.load(tmp_path, tree), tree)


def test_a_wrong_setting_is_refused(tmp_path, monkeypatch):
    monkeypatch.setenv("SHARDKEEP_TRANSFER", "dma")
    with pytest.raises(ValueError, match='SHARDKEEP_TRANSFER is "dma"'):
        sk.save(tmp_path, jax.numpy.zeros(3))


def test_shards_move_whole_with_no_compilation(tmp_path, monkeypatch):
    mesh = make_mesh(x=8)
    tree = [shard(random_array(i, (2048, 1024)), mesh, *spec) for i, spec in enumerate(["x", ""])]
    tree += [shard(random_array(i, (32, 64)), mesh, "x") for i in range(300)]
    moved = watch_transfers(monkeypatch)
    with compilations() as compiled:
        sk.save(tmp_path, tree)
        loaded = sk.load(tmp_path, tree)
    assert compiled == []
    assert [size for _, size in moved] == [MIB] * 8 + [8 * MIB] + [1024] * 2400
    assert_same(loaded, tree)


@pytest.mark.usefixtures("_small_batches")
@pytest.mark.parametrize("spec", [(), ("x",), (None, "y"), ("x", "y")])
def test_an_array_that_is_cut_compiles_once_to_save_and_twice_to_load(tmp_path, spec):
    array = shard(random_array(0, (2 * 1009, 4 * 1031), "bfloat16"), make_mesh(x=2, y=4), *spec)
    with compilations() as compiled:
        sk.save(tmp_path, array, memory_limit=4 * MIB)
        # So small a limit has room for the pieces of only two devices at a time, and of only
        # one where chunks straddle shards.
        assert 1 <= len(compiled) <= (8 if len(spec) == 2 and all(spec) else 4)
        compiled.clear()
        loaded = sk.load(tmp_path, array)
        assert len(compiled) == 2
    assert_same(loaded, array)


def test_replicas_take_turns_at_whole_shards_and_at_pieces(tmp_path, monkeypatch):
    mesh, moved = make_mesh(x=8), watch_transfers(monkeypatch)
    sk.save(tmp_path / "whole", [shard(random_array(i, (256, 256)), mesh) for i in range(16)])
    assert collections.Counter(device for device, _ in moved) == dict.fromkeys(range(8), 2)

    moved.clear()
    array = shard(random_array(0, (32 * MIB,), "uint8"), mesh)
    with compilations() as compiled:
        sk.save(tmp_path / "cut", array, memory_limit=96 * MIB)
    assert len(compiled) == 1
    assert sorted(moved) == sorted([(device, 2 * MIB) for device in range(8)] * 2)
    assert_same(sk.load(tmp_path / "cut"), on_host(array))


@pytest.mark.parametrize("seed", range(3))
def test_a_memory_limit_bounds_each_transfer_and_replicas_move_once(tmp_path, monkeypatch, seed):
    moved, tree = watch_transfers(monkeypatch), large_arrays(seed)
    sk.save(tmp_path, [tree, random_array(0, (10**5,))], memory_limit=MIB)
    sizes = [size for _, size in moved]
    assert max(sizes) <= MIB / 6
    # The last piece of a shard overlaps the one before.
    assert 1 <= sum(sizes) / sum(array.nbytes for array in tree) < 1.25
    assert_same(sk.load(tmp_path), [on_host(tree), random_array(0, (10**5,))])


def test_a_larger_memory_limit_gives_larger_transfers(tmp_path, monkeypatch):
    moved, array = watch_transfers(monkeypatch), jax.device_put(np.ones(48 * MIB, np.uint8))
    for limit_mib, piece_mib in ((48, 2), (192, 8), (288, 48)):
        moved.clear()
        sk.save(tmp_path, array, overwrite=True, memory_limit=limit_mib * MIB)
        assert moved == [(0, piece_mib * MIB)] * (48 // piece_mib)


@pytest.mark.usefixtures("_either_way")
@pytest.mark.parametrize("memory_limit", [None, MIB])
def test_donation_right_after_the_call(tmp_path, memory_limit):
    step = jax.jit(lambda x: x + 1, donate_argnums=0)

    def addresses(tree):
        return [part.data.unsafe_buffer_pointer() for x in tree for part in x.addressable_shards]

    tree = [step(array) for array in large_arrays(1)]
    before = addresses(tree)
    pending = sk.save_async(tmp_path, tree, memory_limit=memory_limit)
    assert addresses([step(array) for array in tree]) == before
    pending.wait()
    assert_same(sk.load(tmp_path), [np.array(array) + 1 for array in large_arrays(1)])


@pytest.mark.usefixtures("_small_batches")
@pytest.mark.parametrize("in_place", [False, True])
@pytest.mark.parametrize(
    "dtype", ["float8_e5m2", "float8_e4m3fn", "bfloat16", "float16", "float32", "int4", "bool"]
)
def test_a_shard_that_is_cut_keeps_its_bits(tmp_path, monkeypatch, dtype, in_place):
    """The program's own settings, which would refuse the NaNs, do not apply."""
    monkeypatch.setattr(shard_pieces, "bitcasts_in_place", lambda _: in_place)
    array = jax.device_put(random_array(0, (MIB + 1,), dtype))
    with jax.debug_nans(True), set_mesh(make_mesh(x=2)):
        sk.save(tmp_path, array, memory_limit=MIB)
    with jax.debug_nans(True):
        loaded = sk.load(tmp_path, array)
    assert_same(loaded, array)
    # On the CPU, JAX 0.5 gives int4 another layout in a program than in a transfer.
    assert not loaded.committed or (dtype == "int4" and is_older("jax", 0, 6))


@pytest.mark.usefixtures("_small_batches")
def test_keys_wide_types_and_layouts_that_are_cut(tmp_path):
    mesh = make_mesh(x=2)
    with enable_x64():
        columns = column_major(NamedSharding(mesh, PartitionSpec("x")))
        tree = {
            "keys": shard(jax.random.split(jax.random.key(0), 2**17), mesh, "x"),
            "wide": shard(random_array(0, (2**17,), "float64"), mesh, "x"),
            "small": jax.device_put(random_array(0, (5,), "int64")),
            "columns": jax.device_put(random_array(0, (512, 512), "int32"), columns),
        }
    sk.save(tmp_path, tree, memory_limit=MIB)
    with enable_x64():
        loaded = sk.load(tmp_path, tree)
        assert_same(loaded, tree)
    assert format_of(loaded["columns"]) == format_of(tree["columns"])


@pytest.mark.usefixtures("_small_batches")
def test_the_facade_pads_and_casts_an_array_that_is_cut(tmp_path):
    array = random_array(0, (700, 500), "int16")
    sk.save(tmp_path, {"w": array})
    sharding = NamedSharding(make_mesh(x=2), PartitionSpec("x"))
    args = shardkeep.orbax.ArrayRestoreArgs(
        dtype=np.float32, sharding=sharding, global_shape=(1000, 600), strict=False
    )
    loaded = shardkeep.orbax.PyTreeCheckpointer().restore(tmp_path, restore_args={"w": args})
    padded = np.pad(array, [(0, 300), (0, 100)]).astype(np.float32)
    assert_same(loaded["w"], jax.device_put(padded, sharding))


@pytest.mark.parametrize(
    ("spec", "batch_mib", "passes"),
    [((), 3, 1), (("x",), 3, 1), ((None, "x"), 3, 1), (("x",), 7, 1), ((None, "x"), 7, 4)],
)
def test_one_long_chunk_of_orbax_is_not_decoded_anew_for_each_piece(
    tmp_path, monkeypatch, spec, batch_mib, passes
):
    monkeypatch.setattr(reading, "BATCH_BYTES", batch_mib * MIB)
    array = random_array(0, (4 * 751, 2048), "int32")
    ocp.PyTreeCheckpointer().save(tmp_path / "orbax", {"w": array})
    like = {"w": shard(array, make_mesh(x=4), *spec)}
    assert bytes_read_by(lambda: sk.load(tmp_path / "orbax", like)) < (passes + 0.1) * array.nbytes
    assert_same(sk.load(tmp_path / "orbax", like), like)


@pytest.mark.usefixtures("_small_batches")
def test_offloaded_state_is_never_cut_and_gets_its_memory_back(tmp_path):
    mesh = make_mesh(x=2, y=4)
    array = random_array(0, (1024, 1024), "bfloat16")
    tree = {
        "on_device": shard(array[:8], mesh, "x"),
        "offloaded": offloaded(shard(array, mesh, "x")),
        "single": offloaded(jax.device_put(array)),
    }
    with compilations() as compiled:
        sk.save(tmp_path, tree, memory_limit=MIB)
        results = [sk.load(tmp_path, tree), sk.load(tmp_path, mesh=make_mesh(x=4, y=1))]
    assert compiled == []
    for loaded in results:
        assert_same(loaded, tree, shardings=False)
        kinds = [loaded[name].sharding.memory_kind for name in tree]
        assert kinds == ["device", "pinned_host", "pinned_host"]


def test_a_kind_of_memory_that_the_devices_lack(tmp_path, monkeypatch, logged):
    tree = [offloaded(jax.numpy.arange(4)) for _ in range(2)]
    sk.save(tmp_path, tree)
    monkeypatch.setattr(sk._jax.device_info, "memory_kinds", lambda _: {"device"})
    loaded = sk.load(tmp_path, mesh=make_mesh(x=2))
    assert [array.sharding.memory_kind for array in loaded] == ["device"] * 2
    (warning,) = logged()
    assert "0 was saved from pinned_host memory, which these devices lack" in warning


@pytest.mark.usefixtures("_small_batches")
@pytest.mark.parametrize("setting", ["", "jax"])
def test_under_a_transfer_guard(tmp_path, monkeypatch, setting):
    monkeypatch.setenv("SHARDKEEP_TRANSFER", setting)
    tree = {"cut": large_arrays(0), "key": jax.random.key(1), "weak": jax.numpy.asarray(2.0)}
    with jax.transfer_guard("disallow_explicit"):
        with sk.Manager(tmp_path / "run", memory_limit=MIB) as run:
            run.save(0, tree, metrics={"loss": tree["weak"]})
            resumed, _ = run.resume(tree)
        checkpointer = shardkeep.orbax.StandardCheckpointer()
        checkpointer.save(tmp_path / "facade", tree)
        restored = checkpointer.restore(tmp_path / "facade", tree)
    assert_same(resumed, tree)
    assert_same(restored, tree)


def test_nothing_that_was_fetched_outlives_the_capture(tmp_path, monkeypatch):
    """Types below a byte are copied on the CPU too, and JAX caches the copy on what was read."""
    fetched, take = [], fetching.Fetcher.take

    def watched(self, count):
        pieces = take(self, count)
        fetched.extend(map(weakref.ref, pieces))
        return pieces

    monkeypatch.setattr(fetching.Fetcher, "take", watched)
    array = random_array(0, (64, 64), "int4")
    tree = [jax.device_put(array), shard(array, make_mesh(x=4), "x"), shard(array, make_mesh(x=4))]
    sk.save(tmp_path, tree)
    gc.collect()
    assert [piece() for piece in fetched] == [None] * 6


@pytest.mark.heavy
def test_an_axis_beyond_32_bits_moves_through_bounded_memory(tmp_path):
    script = """
        import re, sys, jax, numpy as np, shardkeep as sk
        def status(field):
            return int(re.search(field + r":\\s*(\\d+)", open("/proc/self/status").read())[1]) << 10
        def peak_of(action):
            open("/proc/self/clear_refs", "w").write("5")
            before = status("VmRSS")
            return jax.block_until_ready(action()), status("VmHWM") - before
        size = 2**31 + 2**27 + 5
        marks = [0, 2**31 - 1, 2**31, size - 2**26, size - 1]
        host = np.zeros(size + 64, np.uint8)
        host = host[-host.ctypes.data % 64 :][:size]  # JAX adopts it, and it stays untouched.
        host[marks] = [1, 2, 3, 4, 5]
        array = jax.block_until_ready(jax.device_put(host))
        _, peak = peak_of(lambda: sk.save(sys.argv[1], array, compression="fast"))
        assert peak < 512 * 2**20, peak
        loaded, peak = peak_of(lambda: sk.load(sys.argv[1], array, donate=True))
        assert peak < size + 512 * 2**20, peak
        loaded = np.asarray(loaded)
        assert loaded[marks].tolist() == [1, 2, 3, 4, 5] and np.count_nonzero(loaded) == 5
    """
    run_script(script, tmp_path)


def replicated_state():
    mesh = jax.sharding.Mesh(np.array(jax.devices()), ("x",))
    sizes = [MIB] * 16 + [16 * MIB]
    hosts = [random_array(i, (size,), "uint8") for i, size in enumerate(sizes)]
    everywhere = NamedSharding(mesh, PartitionSpec())
    return hosts, [jax.make_array_from_callback(x.shape, everywhere, x.__getitem__) for x in hosts]


def save_on_many(rank, folder):
    hosts, state = replicated_state()
    with pytest.MonkeyPatch.context() as patch, compilations() as compiled:
        moved = watch_transfers(patch)
        written = sk.save_async(f"{folder}/whole", state).wait().bytes
        assert compiled == []
    sk.save(f"{folder}/cut", state, memory_limit=4 * MIB)

    # Each process's own arrays are compared, and leave no copy behind.
    local = jax.sharding.Mesh(np.array(jax.local_devices()), ("x",))
    own = [shard(hosts[0], local, "x"), jax.device_put(hosts[1], jax.local_devices()[1])]
    sk.save(f"{folder}/own", own)
    assert [array._npy_value for array in own] == [None, None]
    with pytest.raises(sk.MismatchError, match="the values differ"):
        sk.save(f"{folder}/unequal", shard(hosts[rank], local, "x"))

    # In a TPU job the CPU's backend numbers the processes in another order than the job does.
    sharding = NamedSharding(state[0].sharding.mesh, PartitionSpec("x"))
    split = jax.make_array_from_callback(hosts[0].shape, sharding, hosts[0].__getitem__)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(distributed, "rank_and_size", lambda: ((rank + 1) % 4, 4))
        sk.save(f"{folder}/renumbered", [split, state[1], hosts[2]])

    reading.BATCH_BYTES = MIB
    loaded = sk.load(f"{folder}/cut", state, donate=True)
    for array, host in zip(loaded, hosts, strict=True):
        assert all(np.array_equal(part.data, host) for part in array.addressable_shards)
    return written, moved


def test_on_four_processes(tmp_path):
    results = cluster.run(save_on_many, 4, tmp_path, devices=2)
    assert [written // MIB for written, _ in results] == [8] * 4
    sizes = [[size // MIB for _, size in moved] for _, moved in results]
    assert sizes == [[1] * 8, [1] * 8, [16], [16]]
    assert len({device for device, _ in results[0][1]}) == 2
    hosts, _ = replicated_state()
    for name, count in (("whole", 17), ("cut", 17), ("own", 2), ("renumbered", 3)):
        assert_same(sk.load(tmp_path / name), hosts[:count])
