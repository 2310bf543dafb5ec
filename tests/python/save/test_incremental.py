"""Steps that share what has not changed. tests/python/cloud has those in a bucket."""

import os
import shutil
import subprocess

import jax
import numpy as np
import pytest

import shardkeep as sk
from support import cluster, orbax_peer
from support.helpers import (
    COMPRESSIONS,
    assert_same,
    files_in,
    flip_bit,
    make_mesh,
    on_host,
    pick,
    random_array,
    remove_records,
    run_script,
    shard,
    snapshot,
)


def lora(step, layers=12, rows=256):
    """An adapter of a hundredth of its size beside each frozen kernel."""
    return {
        f"layer{i:02}": {
            "adapter": random_array([step, i], (rows, 4)),
            "kernel": random_array(i, (rows, 400)),
        }
        for i in range(layers)
    } | {"step": step}


def size_of(tree):
    return sum(np.asarray(leaf).nbytes for leaf in jax.tree.leaves(tree))


def space(folder):
    return sum({info.st_ino: info.st_size for info in map(os.stat, files_in(folder))}.values())


def data_files(step):
    return [path for path in files_in(step) if path.name.split("-")[-1].isdigit()]


def largest_file(step):
    return max(data_files(step), key=lambda path: path.stat().st_size)


def save_steps(folder, trees, first=0, **options):
    """Returns the bytes that each step wrote."""
    with sk.Manager(folder, incremental=True, **options) as run:
        for step, tree in enumerate(trees, first):
            run.save(step, tree)
        run.wait()
        return [stats.bytes for stats in run.stats.values()]


def assert_holds(step, tree):
    assert_same(sk.load(step), on_host(tree))
    assert sk.verify(step).state == "healthy"


@pytest.mark.parametrize("compression", COMPRESSIONS)
@pytest.mark.parametrize(("layers", "rows"), [(12, 256), (600, 8)])
def test_adapters_beside_frozen_kernels(tmp_path, compression, layers, rows, logged):
    trees = [lora(step, layers, rows) for step in range(3)]
    first, *later = save_steps(tmp_path, trees, compression=compression)
    assert all(written < 0.02 * first for written in later)
    for step, tree in enumerate(trees):
        assert_holds(tmp_path / str(step), tree)
    assert not logged()


def test_four_steps_take_little_more_space_than_one(tmp_path):
    with sk.Manager(tmp_path / "run", incremental=True) as run:
        for step in range(4):
            run.save(step, lora(step))
    sk.save(tmp_path / "one", lora(0))
    assert space(tmp_path / "run") < 1.06 * space(tmp_path / "one")
    assert run.stats[0].reused_bytes == 0
    assert run.stats[3].reused_bytes > 0.98 * size_of(lora(0))


def test_steps_share_nothing_unless_asked(tmp_path):
    with sk.Manager(tmp_path) as run:
        run.save(0, lora(0))
        run.save(1, lora(0))
    assert {path.stat().st_nlink for path in files_in(tmp_path)} == {1}


def test_a_frozen_table_in_a_state_that_mostly_changes(tmp_path):
    def state(step):
        moving = {f"w{i}": random_array([step, i], (2**17,)) for i in range(6)}
        return moving | {"w2_table": random_array(0, (2**18,))}

    written = save_steps(tmp_path, map(state, range(2)))
    assert written[1] == pytest.approx(6 * 2**19, rel=0.02)
    assert space(tmp_path / "1") < 1.02 * size_of(state(1))


def test_small_frozen_leaves_among_many_that_change_are_set_apart(tmp_path):
    def state(step):
        return [random_array([step if i % 4 else 0, i], (2048,)) for i in range(400)]

    written = save_steps(tmp_path, map(state, range(3)))
    assert written[2] == pytest.approx(0.75 * written[0], rel=0.05)
    assert_holds(tmp_path / "2", state(2))


def test_one_bit_of_a_large_array_rewrites_its_chunk(tmp_path):
    table = random_array(0, (2048, 2048), "uint32").copy()
    with sk.Manager(tmp_path, incremental=True) as run:
        run.save(0, table)
        table[1000, 7] ^= 1
        run.save(1, table)
    assert run.stats[1].bytes == pytest.approx(2**21, rel=0.01)
    assert_holds(tmp_path / "1", table)


def test_a_change_that_keeps_the_crc_is_noticed(tmp_path):
    before = random_array(0, (2**16,), "uint8")
    after = before.copy()
    after[100:105] ^= np.array([0xF1, 0x76, 0xEC, 0x05, 0x01], np.uint8)  # CRC-32C's polynomial.
    save_steps(tmp_path, [before, after])
    crcs = {largest_file(tmp_path / step).read_bytes()[2**16 : 2**16 + 4] for step in "01"}
    assert len(crcs) == 1
    assert_holds(tmp_path / "1", after)


def test_a_long_run_keeps_few_files_and_little_unused_space(tmp_path):
    state = [random_array(i, (1024,)) for i in range(150)]
    with sk.Manager(tmp_path, keep=1, incremental=True) as run:
        for step in range(len(state) - 40):
            state[step] = random_array([1, step], (1024,))
            run.save(step, state)
    assert len(data_files(tmp_path)) < 80
    assert_holds(tmp_path / str(step), state)
    assert sum(stats.bytes for stats in run.stats.values()) < 5 * size_of(state)


@pytest.mark.parametrize("seed", range(6))
def test_random_changes_to_values_and_to_the_tree(tmp_path, monkeypatch, seed):
    rng, mesh = np.random.default_rng(seed), make_mesh(x=2)
    if seed % 2:
        monkeypatch.setenv("SHARDKEEP_TRANSFER", "jax")

    def place(array):
        forms = [np.array, np.asfortranarray, lambda x: shard(x, mesh, None, "x")]
        return pick(rng, forms)(array)

    def new_leaf():
        return place(random_array(rng, pick(rng, [(2, 2), (96, 96), (701, 250)]), "int32"))

    def edited(leaf):
        array = np.array(leaf)
        array[rng.integers(len(array)), 0] += 1
        return shard(array, mesh, None, "x") if isinstance(leaf, jax.Array) else array

    changes = [edited, edited, lambda _: new_leaf(), lambda x: place(np.array(x).view("uint32"))]
    items = {item: {f"w{i}": new_leaf() for i in range(8)} for item in "ab"}
    limit = 2**20 if seed % 3 else None
    options = {"compression": COMPRESSIONS[seed % 4], "memory_limit": limit, "keep": 1}
    with sk.Manager(tmp_path, incremental=True, **options) as run:
        for step in range(6):
            run.save(step, items=items)
            run.wait()
            assert_holds(tmp_path / str(step), items)
            for tree in items.values():
                for name in rng.choice(list(tree), 2, replace=False):
                    tree[name] = pick(rng, changes)(tree[name])
                del tree[pick(rng, list(tree))]
                tree[f"x{step}"] = new_leaf()
    assert all(run.stats[step].reused_bytes > 0 for step in range(1, 6))


@pytest.mark.parametrize(
    "tree", [{"name": "text"}, np.zeros(0), {"a": np.zeros(9), "b": np.zeros(9)}]
)
def test_trees_with_nothing_to_write(tmp_path, tree):
    assert save_steps(tmp_path, [tree] * 3, keep=1)[1:] == [0, 0]
    assert_holds(tmp_path / "2", tree)


def test_each_step_stands_alone(tmp_path):
    save_steps(tmp_path / "run", map(lora, range(3)), keep=1)
    assert list((tmp_path / "run").iterdir()) == [tmp_path / "run/2"]
    shutil.copytree(tmp_path / "run/2/default", tmp_path / "copy")
    shutil.rmtree(tmp_path / "run")
    assert_holds(tmp_path / "copy", lora(2))
    assert_same(orbax_peer.with_pytree(tmp_path / "copy"), lora(2))


@pytest.mark.parametrize("resumes", [True, False])
@pytest.mark.parametrize("copied", [True, False])
def test_a_restart_shares_with_the_newest_step(tmp_path, resumes, copied, logged):
    folder = tmp_path / "run"
    (full, _) = save_steps(folder, map(lora, range(2)))
    if copied:
        folder = shutil.copytree(folder, tmp_path / "copy", copy_function=shutil.copyfile)
    with sk.Manager(folder, incremental=True) as run:
        state = run.resume(lora(0))[0] if resumes else lora(1)
        run.save(2, state | {"step": 2})
    assert run.stats[2].bytes < 0.01 * full
    assert_holds(folder / "2", lora(1) | {"step": 2})
    assert not logged()


def test_going_back_shares_with_the_step_that_is_left(tmp_path):
    with sk.Manager(tmp_path, incremental=True) as run:
        run.save(0, lora(0))
        run.save(1, lora(1, rows=128))
        run.rewind(0)
        run.save(1, lora(1))
        run.delete(1)
        run.save(2, lora(2))
    assert max(run.stats[1].bytes, run.stats[2].bytes) < 0.02 * run.stats[0].bytes
    assert_holds(tmp_path / "2", lora(2))


def test_another_compression_shares_nothing(tmp_path):
    save_steps(tmp_path, [lora(0)])
    assert save_steps(tmp_path, [lora(0)], 1, compression="fast")[0] > 0.9 * size_of(lora(0))
    assert_holds(tmp_path / "1", lora(0))


def rot(path):
    """Damage that leaves the file's times as they were."""
    before = path.stat()
    flip_bit(path, before.st_size // 2)
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))


def edit(path):
    rot(path)
    os.utime(path, (0, 0))


HARM = {
    "edited": lambda step: edit(largest_file(step)),
    "truncated": lambda step: os.truncate(largest_file(step), 1000),
    "a file gone": lambda step: largest_file(step).unlink(),
    "hashes damaged": lambda step: rot(*step.rglob("*-hashes")),
    "hashes gone": lambda step: next(step.rglob("*-hashes")).unlink(),
    "all gone": shutil.rmtree,
}


@pytest.mark.parametrize("harm", HARM)
def test_harm_to_the_step_before_is_not_passed_on(tmp_path, harm, logged):
    with sk.Manager(tmp_path, incremental=True) as run:
        run.save(0, lora(0))
        run.wait()
        HARM[harm](tmp_path / "0")
        run.save(1, lora(1))
        run.save(2, lora(2))
    assert len(logged()) == (harm not in ("hashes gone", "all gone"))
    assert_holds(tmp_path / "1", lora(1))
    assert run.stats[2].bytes < 0.02 * run.stats[0].bytes


def test_a_step_that_was_neither_written_nor_loaded_is_read_first(tmp_path, logged):
    (full,) = save_steps(tmp_path, [lora(0)])
    rot(largest_file(tmp_path / "0"))
    assert save_steps(tmp_path, [lora(1)], 1)[0] < 0.2 * full
    assert "is damaged" in logged()[0]
    assert_holds(tmp_path / "1", lora(1))


def test_resuming_past_a_damaged_step_shares_with_the_one_before(tmp_path):
    (full, _) = save_steps(tmp_path, map(lora, range(2)))
    (own,) = (path for path in data_files(tmp_path / "1") if path.stat().st_nlink == 1)
    rot(own)
    with sk.Manager(tmp_path, incremental=True) as run:
        assert run.resume(lora(0))[1] == 0
        run.save(1, lora(1))
    assert run.stats[1].bytes < 0.02 * full
    assert_holds(tmp_path / "1", lora(1))


@pytest.mark.parametrize("writer", ["orbax", "plain", "unreadable"])
def test_after_a_step_that_has_no_hashes(tmp_path, writer):
    if writer == "orbax":
        with orbax_peer.ocp.CheckpointManager(tmp_path) as manager:
            manager.save(0, args=orbax_peer.ocp.args.StandardSave(lora(0, layers=2)))
    else:
        with sk.Manager(tmp_path) as run:
            run.save(0, lora(0, layers=2))
    if writer == "unreadable":
        for record in (tmp_path / "0").glob("_SHARDKEEP*"):
            rot(record)
    full, second = save_steps(tmp_path, [lora(1, layers=2), lora(2, layers=2)], 1)
    assert second < 0.02 * full
    assert_holds(tmp_path / "2", lora(2, layers=2))


def test_nothing_that_writes_changes_a_linked_file(tmp_path):
    save_steps(tmp_path, map(lora, range(4)))
    before = snapshot(tmp_path / "0")
    remove_records(tmp_path / "1")
    (tmp_path / "1/default/_SHARDKEEP").unlink()
    sk.repair(tmp_path / "1", in_place=True)
    assert_holds(tmp_path / "1", lora(1))
    sk.save(tmp_path / "2", lora(7), overwrite=True)
    (tmp_path / "3/notes.txt").write_text("so that it is replaced in place")
    sk.save(tmp_path / "3", lora(8), overwrite=True)
    assert snapshot(tmp_path / "0") == before
    assert not list((tmp_path / "3").rglob("*-hashes"))


WITHOUT_LINKS = """
    import logging, sys, numpy as np, shardkeep as sk
    logging.basicConfig()
    with sk.Manager(sys.argv[1], incremental=True) as run:
        for step in range(3):
            run.save(step, {"frozen": np.arange(2**17), "step": step})
"""


@pytest.mark.parametrize(("fault", "warnings"), [("EPERM", 1), ("EMLINK:when=2+", 0)])
def test_where_hard_links_are_refused(tmp_path, fault, warnings):
    if not shutil.which("strace") or subprocess.call(["strace", "-o", "/dev/null", "true"]) != 0:
        pytest.skip("needs strace")
    strace = ["strace", "-f", "--seccomp-bpf", "-o", tmp_path / "log", "-e", "trace=linkat"]
    strace += ["-e", f"inject=linkat:error={fault}"]
    ended = run_script(WITHOUT_LINKS, tmp_path / "run", prefix=strace)
    assert ended.stderr.count("allows no hard links") == warnings
    assert {path.stat().st_nlink for path in files_in(tmp_path / "run")} == {1}
    assert_holds(tmp_path / "run/2", {"frozen": np.arange(2**17), "step": 2})


def spread_lora(step):
    """Sharded, replicated and host leaves, and one that each process has of its own."""
    mesh = jax.sharding.Mesh(np.array(jax.devices()), ("x",))

    def spread(array, *spec):
        sharding = jax.NamedSharding(mesh, jax.sharding.PartitionSpec(*spec))
        return jax.make_array_from_callback(array.shape, sharding, array.__getitem__)

    tree = lora(step)
    for i in range(8):
        layer = tree[f"layer{i:02}"]
        tree[f"layer{i:02}"] = {k: spread(v, "x" if i % 2 else None) for k, v in layer.items()}
    return tree


def train_on_two_processes(rank, folder):
    written = []
    for first, shared in [(0, True), (2, True), (0, False)]:
        path = f"{folder}/shared" if shared else f"{folder}/private{rank}"
        with sk.Manager(path, keep=1, incremental=True, shared=shared) as run:
            if first:
                assert run.resume(spread_lora(0), extra="ignore")[1] == first - 1
            for step in (first, first + 1):
                position = sk.PerProcess(np.arange(10 + 5000 * step * rank, dtype=np.uint8))
                varying = {"data": position, "history": bytes(15_000 * step)}
                run.save(step, spread_lora(step) | varying)
        written += [stats.bytes for stats in run.stats.values()]
    return written


def test_many_processes(tmp_path):
    for full, *later, private_full, private_later in cluster.run(
        train_on_two_processes, 2, tmp_path
    ):
        assert full == private_full == pytest.approx(size_of(lora(0)) / 2, rel=0.1)
        assert max(*later, private_later) < 0.05 * full
    shutil.copytree(tmp_path / "private1", tmp_path / "private0", dirs_exist_ok=True)
    for step, folder in [(3, "shared"), (1, "private0")]:
        assert sk.verify(tmp_path / folder).state == "healthy"
        assert_same(sk.load(tmp_path / folder, lora(0), extra="ignore"), lora(step))
