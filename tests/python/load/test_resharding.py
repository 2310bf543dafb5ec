"""Loaded arrays go where the target says, however they were laid out when they were saved."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.sharding import AxisType, NamedSharding, SingleDeviceSharding
from jax.sharding import PartitionSpec as P

import shardkeep as sk
from support.helpers import (
    COMMON_DTYPES,
    COMPRESSIONS,
    abstract,
    assert_same,
    column_major,
    devices,
    format_of,
    is_older,
    make_mesh,
    need_memory,
    on_host,
    pick,
    random_array,
    random_sharding,
    run_script,
    set_mesh,
    shard,
)

W = random_array(0, (16, 24))
KINDS = [AxisType.Auto, AxisType.Explicit]


def struct(array, sharding=None):
    return jax.ShapeDtypeStruct(array.shape, array.dtype, sharding=sharding)


@pytest.mark.parametrize("seed", range(12))
def test_any_sharding_to_any_other(tmp_path, seed):
    rng = np.random.default_rng(seed)
    # The smallest limit makes chunks small, so that these arrays have many, and edge chunks.
    shapes = [(24, 48), (8, 7, 24), (), (24 * 4099,), (8 * 61, 3 * 127), (211, 8, 6 * 13), (1, 24)]
    arrays = [random_array(rng, shape, pick(rng, [*COMMON_DTYPES, "int4"])) for shape in shapes]
    saved, wanted = (
        [jax.device_put(array, random_sharding(rng, array.shape)) for array in arrays]
        for _ in range(2)
    )
    limit = pick(rng, [None, 2**20])
    sk.save(tmp_path, saved, compression=COMPRESSIONS[seed % 4], memory_limit=limit)
    assert_same(sk.load(tmp_path, abstract(wanted)), wanted)


def test_rows_to_columns_of_an_array_of_many_blocks(tmp_path):
    mesh, w = make_mesh(x=8), random_array(1, (8 * 257, 8 * 331))
    sk.save(tmp_path, shard(w, mesh, "x"))
    columns = shard(w, mesh, None, "x")
    assert_same(sk.load(tmp_path, abstract(columns)), columns)


@pytest.mark.parametrize("seed", range(4))
def test_an_array_assembled_from_shards_in_any_order(tmp_path, seed):
    rng = np.random.default_rng(seed)
    grid = rng.permutation(devices(8)).reshape(4, 2)
    sharding = NamedSharding(jax.sharding.Mesh(grid, ("x", "y")), [P("x"), P("y", "x")][seed % 2])
    places = list(sharding.devices_indices_map(W.shape).items())
    rng.shuffle(places)
    shards = [jax.device_put(W[index], device) for device, index in places]
    array = jax.make_array_from_single_device_arrays(W.shape, sharding, shards)
    sk.save(tmp_path, array)
    assert_same(sk.load(tmp_path), W)


@pytest.mark.parametrize("kind", KINDS)
def test_the_saved_specs_on_another_mesh(tmp_path, kind):
    def tree(mesh):
        return {"a": shard(W, mesh, "x", "y"), "b": shard(W, mesh, None, ("y", "x")), "host": W}

    sk.save(tmp_path, {**tree(make_mesh(x=4, y=2)), "one": jnp.asarray(W)})
    mesh = make_mesh(kind, y=3, x=2)
    loaded = sk.load(tmp_path, mesh=mesh)
    assert_same(loaded, {**tree(mesh), "one": shard(W, mesh)})
    assert loaded["a"].sharding.mesh == mesh


@pytest.mark.parametrize(
    ("sizes", "text"), [({"data": 2}, r"(?s)w is sharded as .*'data'"), ({"x": 3}, r"w has shape")]
)
def test_a_mesh_that_does_not_suit_the_saved_specs(tmp_path, sizes, text):
    sk.save(tmp_path, {"w": shard(W, make_mesh(x=2), "x")})
    with pytest.raises(sk.MismatchError, match=text):
        sk.load(tmp_path, mesh=make_mesh(**sizes))


@pytest.mark.filterwarnings("ignore:`with mesh")
@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("way", ["argument", "set_mesh", "with mesh"])
def test_targets_without_devices_use_the_mesh(tmp_path, kind, way):
    sk.save(tmp_path, [W, W])
    mesh = make_mesh(kind, x=2, y=4)
    like = [struct(W, NamedSharding(mesh.abstract_mesh, P("y"))), P(None, "x")]
    if way == "argument":
        loaded = sk.load(tmp_path, like, mesh=mesh)
    else:
        with set_mesh(mesh) if way == "set_mesh" else mesh:
            loaded = sk.load(tmp_path, like)
    assert_same(loaded, [shard(W, mesh, "y"), shard(W, mesh, None, "x")])
    assert all(array.sharding.mesh == mesh for array in loaded)


def test_a_spec_without_any_mesh_says_what_to_pass(tmp_path):
    sk.save(tmp_path, {"w": W})
    with pytest.raises(ValueError, match=r"w is to be sharded .* Pass mesh="):
        sk.load(tmp_path, {"w": P("x")})


@pytest.mark.parametrize("kind", KINDS)
def test_saving_and_loading_under_a_current_mesh(tmp_path, kind):
    mesh, other = make_mesh(kind, x=4, y=2), make_mesh(z=2)
    keys = jax.random.split(jax.random.key(0), 8)
    packed = random_array(0, (8 * 521, 64), "int4")
    tree = {
        "here": [shard(array, mesh, "x") for array in (W, keys, packed)],
        "elsewhere": [shard(array, other, "z") for array in (W, keys, packed)],
        "one device": [jax.device_put(array, devices(8)[7]) for array in (W, keys, packed)],
        "weak": jax.device_put(jnp.full(3, 2.0), devices(8)[7]),
    }
    with set_mesh(mesh):
        sk.save(tmp_path, tree, memory_limit=2**20)
        loaded = sk.load(tmp_path, tree)
    assert_same(loaded, tree)


@pytest.mark.parametrize("kind", KINDS)
def test_the_result_of_eval_shape_as_a_target(tmp_path, kind):
    mesh = make_mesh(kind, x=4, y=2)

    def init(w):
        return {"w": w, "moment": jnp.zeros_like(w), "key": jax.random.key(1), "step": jnp.int32(3)}

    with set_mesh(mesh):
        w = shard(W, mesh, "x")
        state = jax.jit(init)(w)
        sk.save(tmp_path, state)
        loaded = sk.load(tmp_path, jax.eval_shape(init, w))
        assert_same(loaded, state, shardings=False)
        assert_same(jax.jit(lambda state: state)(loaded), state, shardings=False)
    if kind is AxisType.Explicit and not is_older("jax", 0, 6):  # Its targets have no shardings.
        assert_same(loaded["w"], w)


def test_no_sharding_means_the_default_device(tmp_path):
    sk.save(tmp_path, shard(W, make_mesh(x=8), "x"))
    assert_same(sk.load(tmp_path, struct(W)), jnp.asarray(W))
    with jax.default_device(devices(8)[3]):
        assert sk.load(tmp_path, struct(W)).devices() == {devices(8)[3]}


def test_an_array_is_committed_only_if_its_target_is(tmp_path):
    tree = [jnp.ones(24), jax.device_put(W, devices(2)[1])]
    sk.save(tmp_path, tree)
    free, committed = loaded = sk.load(tmp_path, tree)
    assert_same(loaded, tree)
    assert (free.committed, committed.committed) == (False, True)


def test_a_jitted_step_is_not_traced_again_for_a_loaded_state(tmp_path):
    traces = []
    step = jax.jit(lambda state: traces.append(None) or state)
    mesh = make_mesh(x=2)
    state = [jnp.asarray(1), jnp.asarray(0.1), jnp.full((2, 3), 0.5), jnp.float32(1)]
    state += [shard(array, mesh) for array in state]
    step(state)
    sk.save(tmp_path, state)
    loaded = sk.load(tmp_path, state)
    assert_same(loaded, state)
    assert [array.weak_type for array in loaded] == [True, True, True, False] * 2
    step(loaded)
    assert len(traces) == 1


def test_a_layout_that_is_not_the_default(tmp_path):
    plain = shard(W, make_mesh(x=4), "x")
    turned = jax.device_put(plain, column_major(plain.sharding))
    sk.save(tmp_path, turned)
    for like, expected in [
        (plain, plain),
        (turned, turned),
        (struct(W, format_of(turned)), turned),
    ]:
        loaded = sk.load(tmp_path, like)
        assert_same(loaded, plain)
        assert format_of(loaded) == format_of(expected)


@pytest.mark.parametrize("memory", ["pinned_host", "unpinned_host"])
def test_memory_kinds(tmp_path, memory):
    need_memory(memory)
    mesh = make_mesh(x=4)
    shardings = [
        NamedSharding(mesh, P("x"), memory_kind=memory),
        SingleDeviceSharding(devices(1)[0], memory_kind=memory),
    ]
    tree = [jax.device_put(W, sharding) for sharding in shardings]
    sk.save(tmp_path, tree)
    assert_same(sk.load(tmp_path, tree), tree)
    like = struct(W, NamedSharding(mesh.abstract_mesh, P("x"), memory_kind=memory))
    assert_same(sk.load(tmp_path, [like, like], mesh=mesh), [tree[0], tree[0]])


def test_the_result_of_pmap(tmp_path):
    doubled = jax.pmap(lambda x: 2 * x, devices=devices(4))(np.arange(12).reshape(4, 3))
    sk.save(tmp_path, doubled)
    assert_same(sk.load(tmp_path, doubled), doubled)


def test_a_donated_array_still_serves_as_a_target(tmp_path):
    like = shard(W, make_mesh(x=4), "x")
    sk.save(tmp_path, W)
    like.delete()
    assert_same(sk.load(tmp_path, like), shard(W, make_mesh(x=4), "x"))


@pytest.fixture
def saved_on_eight(tmp_path):
    keys = jax.random.split(jax.random.key(0), 8)
    tree = {"w": jnp.arange(64, dtype=jnp.bfloat16).reshape(8, 8), "keys": keys}
    sk.save(tmp_path, shard(tree, make_mesh(x=4, y=2), "x"))
    return tmp_path, f"{on_host(tree)['w'].tolist()} {on_host(keys).tolist()}\n"


def test_saved_on_eight_devices_and_loaded_on_one(saved_on_eight):
    path, expected = saved_on_eight
    script = """
        import sys, jax, shardkeep as sk
        assert jax.device_count() == 1
        tree = sk.load(sys.argv[1], mesh=jax.make_mesh((1, 1), ("x", "y")))
        print(tree["w"].tolist(), jax.random.key_data(tree["keys"]).tolist())
    """
    assert run_script(script, path, env={"XLA_FLAGS": ""}).stdout == expected


def test_loaded_and_saved_again_without_jax(saved_on_eight):
    path, expected = saved_on_eight
    script = """
        import sys
        sys.modules.update(dict.fromkeys(["jax", "jaxlib", "orbax", "tensorstore"]))
        import shardkeep as sk
        assert sk.inspect(sys.argv[1])["w"].sharding.mesh == {"x": 4, "y": 2}
        tree = sk.load(sys.argv[1])
        sk.save_async(sys.argv[1], tree, overwrite=True)
        tree = sk.load(sys.argv[1], tree)
        print(tree["w"].tolist(), tree["keys"].tolist())
    """
    assert run_script(script, path).stdout == expected
