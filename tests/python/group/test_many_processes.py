"""Saves and loads under jax.distributed, with real processes on loopback.

Starting a job takes seconds, so each runs several checks and the tests look at its report.
"""

import functools
import itertools
import logging
import os
import pathlib
import re
import shutil
import signal
import time

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.sharding import Mesh, NamedSharding
from jax.sharding import PartitionSpec as P

import shardkeep as sk
from support import cluster
from support.helpers import file_size_limit, files_in, needs_new_jax

WEIGHTS = np.random.default_rng(0).standard_normal((1536, 1024), np.float32)
UNCLOSED = []


def sharded(array, *spec):
    mesh = Mesh(np.array(jax.devices()).reshape(jax.process_count(), -1), ("host", "local"))
    return jax.make_array_from_callback(
        array.shape, NamedSharding(mesh, P(*spec)), array.__getitem__
    )


def holds(array, expected):
    return all(np.array_equal(s.data, expected[s.index]) for s in array.addressable_shards)


def attempt(action):
    try:
        action()
    except Exception as error:
        return f"{type(error).__name__}: {error}"
    return None


class Messages(logging.Handler):
    def __init__(self):
        super().__init__()
        self.lines = []
        logging.getLogger("shardkeep").addHandler(self)
        logging.getLogger("shardkeep").setLevel(logging.INFO)

    def emit(self, record):
        self.lines.append(record.getMessage())


def train(steps, path, stop_after=None):
    """Least squares, with the weights and the batch split over all devices."""
    random = np.random.default_rng(1)
    x = sharded(random.standard_normal((48, 24), np.float32), ("host", "local"))
    state = {"w": sharded(np.ones((24, 24), np.float32), "host"), "key": jax.random.key(0)}
    step_function = jax.jit(jax.value_and_grad(lambda w, x: jnp.mean((x @ w - x) ** 2)))
    losses = []
    with sk.Manager(path, every=2, keep=2) as run:
        state, last = run.resume(state)
        for step in range(0 if last is None else last + 1, steps):
            loss, gradient = step_function(state["w"], x)
            state = {
                "w": state["w"] - 0.1 * gradient,
                "key": jax.random.fold_in(state["key"], step),
            }
            losses.append(float(loss))
            if stop_after is None or step <= stop_after:
                run.save(step, state, metrics={"loss": loss})
        return {"losses": losses, "last": last, "steps": run.steps()}


def fail_in_the_background(rank, path):
    """Each process hears of the failure at another call, catches it, and goes on."""
    outcomes = []
    with sk.Manager(path, timeout=30) as run:
        for failing, retry in ((0, 1), (2, 2)):
            # The data files fit, and the record that process 0 writes does not.
            with file_size_limit(1 << 16):
                run.save(failing, {"text": np.random.default_rng(0).bytes(1 << 17).hex()})
                while not run._saves[-1][1].done():
                    time.sleep(0.01)
            if rank % 2 == 0:
                attempt(run.wait)
            outcomes.append(attempt(functools.partial(run.save, retry, {"a": 1})) is not None)
            outcomes.append(run.save(retry, {"a": 1}))
        return [outcomes, run.steps()]


def four_processes(rank, root):
    root, report = pathlib.Path(root), {}
    report["training"] = train(8, root / "run", stop_after=4)

    turn = -1 if rank % 2 else 1
    tree = {
        "rows": sharded(WEIGHTS, ("host", "local")),
        "columns": sharded(WEIGHTS, "local", "host"),
        "small": sharded(WEIGHTS[:16, :4], ("host", "local")),
        "step": 7,
        "any order": dict(sorted({"a": 1, "b": WEIGHTS[0], 10: 3, 9: 4}.items(), key=str)[::turn]),
        "position": sk.PerProcess({"offset": 100 * rank, "seen": np.arange(rank + 1)}),
    }
    sk.save_async(root / "mixed", tree, compression="fast").wait()
    loaded = sk.load(root / "mixed", tree)
    report["mixed"] = holds(loaded["rows"], WEIGHTS) and holds(loaded["columns"], WEIGHTS)
    report["position"] = [loaded["position"].value["offset"], loaded["position"].saved]
    with sk.Manager(root / "items") as run:
        config = sk.Json(dict([(1, 2), ("c", 3)][::turn]))
        run.save(0, items=dict([("b", tree["any order"]), ("a", config)][::turn]))
    sk.save(root / "own", {"w": tree["small"], "own": sk.PerProcess(jnp.arange(2) + rank)})
    own_array = sk.load(root / "own", mesh=tree["small"].sharding.mesh)["own"].value
    report["own array"] = [type(own_array).__name__, own_array.tolist()]
    sk.save(root / "replicated", {"jax": sharded(WEIGHTS), "numpy": WEIGHTS})
    sk.save(root / "rows", {"w": tree["rows"]})
    sk.save(root / "rows", {"w": tree["rows"]}, overwrite=True)

    own = root / f"host{rank}"
    report["unshared"] = attempt(lambda: sk.save(own / "not_shared", tree))
    for _ in range(2):
        sk.save(own / "private", tree, shared=False, overwrite=True)
    report["private again"] = attempt(lambda: sk.save(own / "private", tree, shared=False))
    with sk.Manager(own / "private_run", keep=1, shared=False) as run:
        for step in range(3):
            run.save(step, tree)
        report["private resume"] = attempt(lambda: run.resume(tree))
    if rank == 2:
        sk.save(root / "alone", {"rank": rank}, alone=True)
        report["not alone"] = attempt(lambda: sk.save(root / "x", tree, alone=True))

    failures = {
        "exists": lambda: sk.save(root / "rows", tree),
        "keys": lambda: sk.save(root / "x", {"a": 1, **({"b": 2} if rank == 3 else {})}),
        "shapes": lambda: sk.save(root / "x", {"a": np.zeros(2 if rank == 1 else 3)}),
        "values": lambda: sk.save(root / "x", {"a": {"seed": rank // 2}, "b": 1}),
        "bad option": lambda: sk.Manager(root / "x", keep=0.5 if rank == 1 else 1, timeout=30),
        "bad leaf": lambda: sk.save(root / "x", {"a": object() if rank == 1 else 1}),
    }
    report |= {name: attempt(action) for name, action in failures.items()}
    cluster.barrier()
    report["keys left"] = [key for key, _ in cluster.client().key_value_dir_get_bytes("shardkeep")]
    cluster.barrier()

    report["going on"] = fail_in_the_background(rank, root / "going on")

    messages = Messages()
    if rank != 2:
        report["late"] = attempt(lambda: sk.save(root / "x", {"a": 1}, timeout=4))
    report["warnings"] = messages.lines
    return report


def three_processes(rank, root):
    root = pathlib.Path(root)
    report = {"training": train(8, root / "run")}
    messages = Messages()
    rows = sk.load(root / "rows", {"w": sharded(np.zeros_like(WEIGHTS), "host")})["w"]
    report["rows"] = holds(rows, WEIGHTS)
    report["read MiB"] = float(re.search(r"read ([\d.]+) MiB", messages.lines[0])[1])

    like = {"position": sk.PerProcess({"offset": 0, "seen": np.arange(rank + 1)})}
    position = sk.load(root / "mixed", like, extra="ignore")["position"]
    report["position"] = [position.value["offset"], [each["offset"] for each in position.saved]]

    # Only process 2 needs the chunk that is damaged.
    like = {"w": rows}
    with sk.Manager(root / "damaged") as run:
        run.save(0, like)
        run.save(1, like)
        run.wait()
        if rank == 0:
            with next((root / "damaged/1/default/d").glob("*-2-0")).open("r+b") as file:
                file.write(b"\xff\xff\xff\xff")
        cluster.barrier()
        report["fallback"] = [run.resume(like)[1], run.save(1, like), run.steps()]

    # Two at once, neither of them closed, and with saves under way when the program ends.
    UNCLOSED.extend(sk.Manager(root / f"unclosed{i}", keep=1) for i in range(2))
    for step, run in itertools.product(range(2), UNCLOSED):
        run.save(step, like)
    return report


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    return tmp_path_factory.mktemp("job")


@pytest.fixture(scope="module")
def four(root):
    return cluster.run(four_processes, 4, root, devices=2)


@pytest.fixture(scope="module")
def three(root, four):
    return cluster.run(three_processes, 3, root, devices=2)


def test_saved_by_four_and_resumed_by_three_gives_the_same_losses(four, three):
    for report in three:
        assert report["training"]["last"] == 4
        assert report["training"]["steps"] == [4, 6]
        np.testing.assert_allclose(
            report["training"]["losses"], four[0]["training"]["losses"][5:], rtol=1e-5
        )


def test_one_process_loads_what_four_saved(root, four):
    assert all(report["mixed"] for report in four)
    loaded = sk.load(root / "mixed")
    np.testing.assert_array_equal(loaded["columns"], WEIGHTS)
    np.testing.assert_array_equal(loaded["small"], WEIGHTS[:16, :4])
    assert [len(each["seen"]) for each in loaded["position"].saved] == [1, 2, 3, 4]


def test_each_process_reads_little_more_than_its_share(three):
    assert all(report["rows"] for report in three)
    assert max(report["read MiB"] for report in three) <= 3.1  # Its share is 2 of 6.


def test_replicated_data_is_written_once_and_split_evenly(root, four):
    sizes = [next((root / "replicated/d").glob(f"*-{rank}-0")).stat().st_size for rank in range(4)]
    assert sizes == pytest.approx([2 * WEIGHTS.nbytes / 4] * 4, rel=0.01)


def test_per_process_values(four, three):
    assert [report["position"] for report in four] == [[100 * rank, None] for rank in range(4)]
    assert [report["position"] for report in three] == [
        [100 * rank, [0, 100, 200, 300]] for rank in range(3)
    ]


def test_a_mesh_leaves_per_process_arrays_on_their_host(four):
    assert [each["own array"] for each in four] == [["ndarray", [i, i + 1]] for i in range(4)]


def test_dicts_may_be_filled_in_any_order(root, four):
    assert list(sk.load(root / "mixed")["any order"]) == [9, 10, "a", "b"]
    assert sk.load(root / "items")["b"][10] == 3


def test_processes_that_hear_of_a_failure_at_different_calls_stay_in_step(four):
    assert [report["going on"] for report in four] == [[[True] * 4, [1, 2]]] * 4


def test_damage_that_one_process_sees_makes_all_fall_back(three):
    assert [report["fallback"] for report in three] == [[0, True, [0, 1]]] * 3


def test_unclosed_managers_finish_their_saves_at_exit(root, three):
    assert [path.name for path in root.glob("unclosed*/*")] == ["1", "1"]


def union(root, name, ranks, destination):
    for rank in ranks:
        shutil.copytree(root / f"host{rank}" / name, destination, dirs_exist_ok=True)
    return destination


def test_the_union_of_private_folders_is_a_checkpoint_for_orbax_too(root, four, tmp_path):
    import orbax.checkpoint as ocp

    assert all(report["private again"].startswith("ExistsError") for report in four)
    assert len(files_in(root / "host1" / "private")) == 2  # Its data, and the mark that it is done.
    whole = union(root, "private", range(4), tmp_path / "whole")
    np.testing.assert_array_equal(sk.load(whole)["rows"], WEIGHTS)
    orbax = ocp.PyTreeCheckpointer()
    leaves = orbax.metadata(whole).item_metadata.tree
    as_numpy = jax.tree.map(lambda _: ocp.RestoreArgs(restore_type=np.ndarray), leaves)
    np.testing.assert_array_equal(orbax.restore(whole, restore_args=as_numpy)["columns"], WEIGHTS)

    run = union(root, "private_run", range(4), tmp_path / "run")
    assert [entry.name for entry in run.iterdir()] == ["2"]
    np.testing.assert_array_equal(sk.load(run)["rows"], WEIGHTS)


@pytest.mark.parametrize("absent", [0, 2])
def test_an_incomplete_union_is_noticed(root, four, tmp_path, absent):
    with pytest.raises(sk.CorruptError):
        sk.load(union(root, "private", set(range(4)) - {absent}, tmp_path))


def test_one_process_can_save_host_data_alone(root, four):
    assert sk.load(root / "alone") == {"rank": 2}
    assert "rows has shards on other processes" in four[2]["not alone"]


@pytest.mark.parametrize(
    ("case", "pattern"),
    [
        ("unshared", r"(Peer|Storage)Error: .*not the folder that process 0.*shared=False"),
        ("exists", r"ExistsError: .*already holds a checkpoint"),
        ("keys", r"MismatchError: .*\n  b: only on process 3"),
        ("shapes", r"MismatchError: .*\n  a: float64 \(3,\) on process 0, .*\(2,\) on process 1"),
        ("values", r"MismatchError: .*\n  a.seed: the values differ\n.*sk.PerProcess"),
        ("bad option", r"(ArgumentError: |PeerError: .*process 1 failed.*)keep must be"),
        ("private resume", r"(Corrupt|Peer)Error: .*shared=False.*copy the union"),
        ("bad leaf", r"(LeafTypeError: |PeerError: .*process 1 failed.*)a is of type object"),
    ],
)
def test_a_failure_reaches_every_process_with_its_reason(four, case, pattern):
    for report in four:
        assert re.match(pattern, report[case]), report[case]


def test_a_process_that_never_arrives_is_named(four):
    for report in four[:2] + four[3:]:
        assert re.match(r"PeerError: .*process 2 did not arrive.*starting the save", report["late"])
        assert any("still waiting for process 2" in line for line in report["warnings"])


def test_no_keys_or_files_are_left_behind(root, four):
    assert four[0]["keys left"] == []
    assert not (root / "x").exists()
    assert list(root.rglob("*tmp*")) == []


def die_after_writing():
    """In the next save: with its data written, as it is about to say so in the third round."""
    put = sk._jax.distributed._Coordinator.put

    def put_or_die(exchange, key, value):
        if "/2/here/" in key:
            os.kill(os.getpid(), signal.SIGKILL)
        put(exchange, key, value)

    sk._jax.distributed._Coordinator.put = put_or_die


def killed_mid_save(rank, path, victim):
    tree = {"w": sharded(WEIGHTS, "host")}
    with sk.Manager(path, keep=1, timeout=8) as run:
        last = run.resume(tree)[1]
        step = 0 if last is None else last + 1
        run.save(step, tree)
        run.wait()
        cluster.barrier()
        if rank == victim:
            die_after_writing()
        run.save(step + 1, tree)


@needs_new_jax
def test_killing_any_process_mid_save_loses_nothing_and_hangs_nobody(tmp_path):
    config = {"heartbeat_timeout_seconds": 10}
    for victim in range(3):
        outcomes = cluster.launch(killed_mid_save, 3, tmp_path, victim, config=config)
        assert outcomes[victim].returncode == -signal.SIGKILL, outcomes[victim].log
        assert all(outcome.returncode != 0 for outcome in outcomes)
        assert sk.Manager(tmp_path, read_only=True).steps() == [victim]
        np.testing.assert_array_equal(sk.load(tmp_path)["w"], WEIGHTS)
    sk.Manager(tmp_path).close()
    assert [entry.name for entry in tmp_path.iterdir()] == ["2"]
