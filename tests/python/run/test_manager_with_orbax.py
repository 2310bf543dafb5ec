"""Either tool continues the other's run."""

import pathlib
import sys

import pytest

from support.helpers import needs_new_orbax, run_script

BOTH_WAYS = """
    import pathlib, sys
    import numpy as np, orbax.checkpoint as ocp, shardkeep as sk

    def state(step):
        return {"w": np.full(4, step, np.float32)}

    def with_items(path):
        options = ocp.CheckpointManagerOptions(
            step_prefix="ckpt", step_format_fixed_length=5, max_to_keep=2,
            best_fn=lambda metrics: metrics["loss"], best_mode="min")
        def orbax_saves(manager, step, loss):
            items = ocp.args.Composite(
                state=ocp.args.StandardSave(state(step)), config=ocp.args.JsonSave({"at": step}))
            assert manager.save(step, args=items, metrics={"loss": loss})

        with ocp.CheckpointManager(path, options=options, metadata={"by": "orbax"}) as manager:
            orbax_saves(manager, 1, 0.5)
            orbax_saves(manager, 2, 3.0)
        with sk.Manager(path, keep_best=1, best_metric="loss") as run:
            items, last = run.resume({"state": state(0), "config": None})
            assert (last, items["config"], items["state"]["w"][0]) == (2, {"at": 2}, 2)
            assert (run.metadata, run.best_step()) == ({"by": "orbax"}, 1)
            items = {"state": state(3), "config": sk.Json({"at": 3})}
            run.save(3, items=items, metrics={"loss": 1})
        (path / "damaged.ckpt_00009.0a1b2c3d").mkdir()
        with ocp.CheckpointManager(path, options=options) as manager:
            assert (sorted(manager.all_steps()), manager.metrics(3)) == ([1, 3], {"loss": 1})
            items = manager.restore(3)
            assert (items["config"], items["state"]["w"][0]) == ({"at": 3}, 3)
            orbax_saves(manager, 4, 0.1)
        assert sorted(p.name for p in path.glob("ckpt*")) == ["ckpt_00001", "ckpt_00004"]

    def with_one_tree(path):
        with sk.Manager(path, metadata={"by": "shardkeep"}) as run:
            run.save(10, state(10), metadata={"epoch": 1})
        with ocp.CheckpointManager(path) as manager:
            assert manager.metadata().custom_metadata == {"by": "shardkeep"}
            assert manager.metadata(10).custom_metadata == {"epoch": 1}
            assert manager.restore(manager.latest_step())["w"][0] == 10
            assert manager.restore(10, args=ocp.args.StandardRestore(state(0)))["w"][0] == 10
            assert manager.save(20, args=ocp.args.StandardSave(state(20)))
        with sk.Manager(path, keep=1) as run:
            assert run.resume(state(0))[0]["w"][0] == 20
            run.save(30, state(30))
            assert run.steps() == [30]

    with_items(pathlib.Path(sys.argv[1], "items"))
    with_one_tree(pathlib.Path(sys.argv[1], "tree"))
    print(ocp.__version__)
"""


@pytest.mark.parametrize("release", ["0.11", "0.12"])
@needs_new_orbax
def test_runs_pass_between_the_two_managers(tmp_path, release):
    folder = pathlib.Path(sys.prefix, f"orbax-{release}")
    source = f"\n    import sys; sys.path.insert(0, {str(folder)!r})" + BOTH_WAYS
    assert run_script(source, tmp_path).stdout.startswith(release)
