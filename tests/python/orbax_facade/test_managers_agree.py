"""Both managers, through the same random options and operations."""

import datetime as dt

import numpy as np
import pytest

from orbax_facade.both import LIBRARIES, assert_agree, facade, outcome, plain, stock
from support.helpers import assert_same, make_mesh, needs_new_orbax, pick, shard


def score(metrics):
    return metrics["loss"]


def draw_options(rng):
    """A function from a library to its options."""
    choices = {
        "save_interval_steps": [2, 3, 5],
        "max_to_keep": [1, 2, 3],
        "keep_period": [2, 4],
        "keep_time_interval": [dt.timedelta(days=1)],
        "best_fn": [score],
        "best_mode": ["min"],
        "keep_checkpoints_without_metrics": [False],
        "step_prefix": ["ckpt"],
        "step_format_fixed_length": [4],
        "save_on_steps": [[1, 7]],
        "enable_async_checkpointing": [False],
    }
    given = {name: pick(rng, values) for name, values in choices.items() if rng.random() < 0.45}
    rare = pick(rng, ["", "", "", "function", "trash", "policies"])
    if rare == "function":
        given["should_save_fn"] = lambda step, latest: latest is None or step >= latest + 2
    if rare == "trash":
        given["todelete_subdir"] = "trash"

    def options(ocp):
        if rare != "policies":
            return ocp.CheckpointManagerOptions(**given)
        policies = ocp.checkpoint_managers
        keeps = [policies.LatestN(1), policies.EveryNSteps(3, exact_interval=False)]
        saves = [policies.FixedIntervalPolicy(2), policies.SpecificStepsPolicy({3})]
        return ocp.CheckpointManagerOptions(
            save_decision_policy=policies.AnySavePolicy(saves),
            preservation_policy=policies.AnyPreservationPolicy(keeps),
        )

    return options


def draw_operations(rng):
    step = int(rng.integers(3))
    for _ in range(24):
        kind = pick(rng, ["save"] * 7 + ["force", "delete", "restore", "metrics", "reload", "open"])
        step += int(pick(rng, [0, 1, 1, 1, 2])) * (kind == "save")
        near = max(step - int(rng.integers(3)) + 1, 0)
        metrics = {"loss": float(rng.integers(3))} if rng.random() < 0.8 else None
        yield kind, step if kind == "save" else near, metrics


class Driver:
    def __init__(self, ocp, folder, options):
        self.ocp, self.folder, self.options = ocp, folder, options
        self.manager = ocp.CheckpointManager(folder, options=options(ocp))

    def do(self, kind, step, metrics):
        manager, args = self.manager, self.ocp.args
        if kind in ("save", "force"):
            # JSON, which stock Orbax saves ten times as fast as a tree.
            item = args.Composite(data=args.JsonSave({"step": step}))
            due = manager.should_save(step)
            return due, manager.save(step, args=item, metrics=metrics, force=kind == "force")
        manager.wait_until_finished()
        if kind == "restore":
            return plain(manager.restore(step))
        if kind == "open":
            manager.close()
            self.manager = self.ocp.CheckpointManager(self.folder, options=self.options(self.ocp))
            return None
        return manager.reload() if kind == "reload" else getattr(manager, kind)(step)

    def state(self):
        manager = self.manager
        listed = [list(manager.all_steps()), manager.latest_step(), manager.best_step()]
        manager.wait_until_finished()
        found = [*self.folder.glob("*"), *self.folder.glob("trash/*")]
        names = {str(path.relative_to(self.folder)) for path in found} - {"trash"}
        return listed, sorted(names)


@pytest.mark.parametrize("seed", range(16))
@needs_new_orbax
def test_random_options_and_operations(tmp_path, seed):
    rng = np.random.default_rng(seed)
    options = draw_options(rng)
    theirs, ours = (Driver(ocp, tmp_path / name, options) for name, ocp in LIBRARIES.items())
    retired = set()
    for operation in draw_operations(rng):
        # Stock Orbax cannot move a step into the trash over an earlier one of its name.
        if options(stock).todelete_subdir and operation[1] in retired:
            continue
        assert_agree(*(outcome(lambda: each.do(*operation)) for each in (ours, theirs)))  # noqa: B023
        assert ours.state() == theirs.state(), operation
        retired |= {int(path.name.split("_")[-1]) for path in ours.folder.glob("trash/*")}
    theirs.manager.close()


@pytest.mark.parametrize("seed", range(20))
@needs_new_orbax
def test_preservation_policies(seed):
    rng = np.random.default_rng(seed)
    steps = np.cumsum(rng.integers(1, 6, 12)).tolist()
    ages = np.cumsum(rng.integers(1, 9, 12))[::-1] * 100
    infos = [
        stock.checkpoint_manager.CheckpointInfo(
            step,
            dt.datetime.now(dt.UTC) - dt.timedelta(seconds=int(age)),
            {"loss": int(rng.integers(4))} if rng.random() < 0.7 else None,
        )
        for step, age in zip(steps, ages, strict=True)
    ]
    n, flag, most = int(rng.integers(5)), bool(rng.integers(2)), pick(rng, [None, 2])

    def answers(ocp):
        policies = ocp.checkpoint_managers.preservation_policy
        each = [
            policies.LatestN(n),
            policies.EveryNSeconds(450 * n + 50),
            policies.EveryNSteps(n + 2, flag, most),
            policies.EveryNStepsClosest(2 * n + 2, most),
            policies.CustomSteps([3, 4, 9]),
            policies.LatestDuration(dt.timedelta(seconds=900 * n + 50)),
            policies.BestN(get_metric_fn=score, n=n, reverse=flag),
            policies.BestN(get_metric_fn=score, n=n, keep_checkpoints_without_metrics=False),
        ]
        context = policies.PreservationContext()
        return [list(policy.should_preserve(infos, context=context)) for policy in each]

    assert answers(facade) == answers(stock)


@pytest.mark.parametrize("order", [("stock", "facade", "stock"), ("facade", "stock", "facade")])
@needs_new_orbax
def test_a_run_goes_on_under_the_other(tmp_path, order):
    def state(step):
        return {"w": shard(np.full((8, 2), step, "float32"), make_mesh(x=4), "x"), "step": step}

    for step, name in enumerate(order):
        ocp = LIBRARIES[name]
        options = ocp.CheckpointManagerOptions(
            max_to_keep=2, best_fn=score, best_mode="min", step_prefix="run"
        )
        with ocp.CheckpointManager(tmp_path, options=options, metadata={"by": name}) as manager:
            assert manager.metadata().custom_metadata == {"by": order[0]}
            if step > 0:
                last = manager.latest_step()
                metrics = {"loss": [1, 2, 0][last]}
                expected = {"state": state(last), "config": {"a": last}, "metrics": metrics}
                assert_same(plain(manager.restore(last)), expected)
                assert manager.metadata(last).custom_metadata == {"n": last}
                assert manager.item_metadata(last).state["w"].shape == (8, 2)
            items = {"state": ocp.args.StandardSave(state(step))}
            items["config"] = ocp.args.JsonSave({"a": step})
            assert manager.save(
                step,
                args=ocp.args.Composite(**items),
                metrics={"loss": [1, 2, 0][step]},
                custom_metadata={"n": step},
            )
    assert sorted(path.name for path in tmp_path.iterdir()) == ["metadata", "run_0", "run_2"]
    assert manager.best_step() == 2


def older_form(ocp, folder):
    tree = {"w": np.arange(4.0), "pair": (1, 2)}
    lone = ocp.CheckpointManager(folder / "a", ocp.PyTreeCheckpointer())
    cast = {"w": ocp.SaveArgs(dtype=np.dtype("float16")), "pair": (ocp.SaveArgs(), ocp.SaveArgs())}
    lone.save(3, tree, save_kwargs={"save_args": cast})
    checkpointers = {
        "state": ocp.AsyncCheckpointer(ocp.PyTreeCheckpointHandler()),
        "notes": ocp.Checkpointer(ocp.JsonCheckpointHandler()),
    }
    options = ocp.CheckpointManagerOptions(create=True)
    with ocp.CheckpointManager(folder / "b", checkpointers, options) as several:
        several.save(1, {"state": tree, "notes": {"a": [1]}})
    args = {"restore_args": ocp.checkpoint_utils.construct_restore_args(tree)}
    return [
        (folder / "a/3/default").is_dir(),
        lone.restore(3),
        lone.restore(None, items=tree, restore_kwargs=args),
        plain(several.restore(1)),
        plain(several.restore(1, items={"state": tree}, restore_kwargs={"state": args})),
        plain(several.restore(1, items={"notes": None})),
    ]


def named_items(ocp, folder):
    args, tree = ocp.args, {"w": np.ones(2)}
    registry = ocp.handlers.DefaultCheckpointHandlerRegistry()
    for kind in (args.JsonSave, args.JsonRestore):
        registry.add("notes", kind, ocp.JsonCheckpointHandler("notes.json"))
    ways = [
        {"item_names": ("state", "notes")},
        {"item_handlers": {"state": ocp.StandardCheckpointHandler(), "notes": None}},
        {"handler_registry": registry},
    ]
    found = []
    for number, way in enumerate(ways):
        with ocp.CheckpointManager(folder / str(number), **way) as manager:
            items = args.Composite(state=args.StandardSave(tree), notes=args.JsonSave([1]))
            manager.save(0, args=items)
        restored = manager.restore(0, args=args.Composite(state=args.StandardRestore(tree)))
        found += [restored.state, list(restored.keys()), plain(manager.restore(0))]
        found.append((folder / f"{number}/0/notes/notes.json").exists())
    return found


def metrics_as_an_item(ocp, folder):
    with ocp.CheckpointManager(folder) as manager:
        json = ocp.args.JsonSave
        manager.save(0, args=ocp.args.Composite(a=json(1), metrics=json({"loss": 2})))
    return manager.metrics(0), plain(manager.restore(0))


def a_callback_follows_each_commit(ocp, folder):
    seen = []
    waits = ocp.AsyncOptions(post_finalization_callback=lambda: seen.append(len(seen)))
    options = ocp.CheckpointManagerOptions(async_options=waits)
    with ocp.CheckpointManager(folder, options=options) as manager:
        for step in range(2):
            manager.save(step, args=ocp.args.JsonSave(step))
    return seen, manager.restore(1), manager.reached_preemption(2)


def temporaries_and_create(ocp, folder):
    (folder / "5.orbax-checkpoint-tmp/default").mkdir(parents=True)
    options = ocp.CheckpointManagerOptions(cleanup_tmp_directories=True)
    with ocp.CheckpointManager(folder, options=options) as manager:
        manager.save(0, args=ocp.args.JsonSave(0))
    options = ocp.CheckpointManagerOptions(create=False)
    with ocp.CheckpointManager(folder / "absent", options=options) as manager:
        return sorted(path.name for path in folder.iterdir()), manager.latest_step()


def waiting_for_steps(ocp, folder):
    manager = ocp.CheckpointManager(folder)
    for step in (1, 2):
        manager.save(step, args=ocp.args.JsonSave(0))
    manager.wait_until_finished()
    seen = []
    for step in ocp.checkpoint_utils.checkpoints_iterator(folder, timeout=0):
        seen.append(step)
        manager.save(7, args=ocp.args.JsonSave(0))
        manager.wait_until_finished()
    return seen, sorted(ocp.utils.checkpoint_steps(folder))


@pytest.mark.parametrize(
    "program",
    [
        older_form,
        named_items,
        metrics_as_an_item,
        a_callback_follows_each_commit,
        temporaries_and_create,
        waiting_for_steps,
    ],
)
@needs_new_orbax
def test_a_program_gives_the_same(tmp_path, program):
    assert_agree(program(facade, tmp_path / "ours"), program(stock, tmp_path / "theirs"))
