"""The checkpointing code of Flax, Brax and Grain, as it is published."""

import os
import pathlib
import sys

import pytest

import shardkeep as sk
from support.helpers import run_script

PACKAGES = pathlib.Path(sys.prefix, "orbax-users")

GRAIN = """
    import grain

    def numbers():
        return iter(grain.MapDataset.range(100).to_iter_dataset(grain.ReadOptions(0, 0)))

    seen = numbers()
    assert [next(seen) for _ in range(3)] == [0, 1, 2]
    with ocp.CheckpointManager(folder / "grain") as manager:
        state = ocp.args.StandardSave({"step": 3})
        items = ocp.args.Composite(state=state, data=grain.checkpoint.CheckpointSave(seen))
        manager.save(3, args=items)
    wanted = ocp.args.Composite(data=grain.checkpoint.CheckpointRestore(numbers()))
    assert next(ocp.CheckpointManager(folder / "grain").restore(3, args=wanted).data) == 3

    ocp.v1.save_checkpointables(folder / "v1", {"state": {"step": 3}, "data": seen})
    assert next(ocp.v1.load_checkpointables(folder / "v1", {"data": numbers()})["data"]) == 3
"""

UNDER_THE_ALIAS = """
    import importlib.util, pathlib, sys
    sys.modules["orbax"] = None  # As if it were not installed.
    import shardkeep.orbax
    shardkeep.orbax.install_alias()

    import orbax.checkpoint as ocp
    import orbax.checkpoint.experimental.v1.training
    from orbax.checkpoint import args, checkpoint_utils, type_handlers
    from orbax.checkpoint.checkpoint_managers import preservation_policy
    from orbax.checkpoint.experimental import v1
    assert ocp is shardkeep.orbax and v1 is ocp.v1 and args is ocp.args
    folder = pathlib.Path(sys.argv[1])

    import jax, jax.numpy as jnp, numpy as np, optax
    from flax.training import checkpoints, train_state

    def new_state(value):
        params = {"dense": {"kernel": jnp.full((2, 3), value)}}
        return train_state.TrainState.create(apply_fn=None, params=params, tx=optax.adam(0.1))

    for step in range(3):
        checkpoints.save_checkpoint(folder / "flax", new_state(float(step)), step, keep=2)
    assert checkpoints.available_steps(folder / "flax") == [1, 2]
    restored = checkpoints.restore_checkpoint(folder / "flax", new_state(0.0))
    assert isinstance(restored, train_state.TrainState)
    assert restored.params["dense"]["kernel"].tolist() == [[2, 2, 2]] * 2
    assert checkpoints.restore_checkpoint(folder / "flax", None, step=1)["step"] == 0

    # Brax's own __init__ imports its physics engine, which its checkpoints do not need.
    sys.modules["brax"] = importlib.util.module_from_spec(importlib.util.find_spec("brax"))
    from brax.training import checkpoint
    from brax.training.acme import running_statistics
    from brax.training.agents.ppo import networks

    params = (running_statistics.init_state(jnp.zeros(4)), {"params": {"w": jnp.arange(3.0)}})
    config = checkpoint.network_config(4, 2, True, networks.make_ppo_networks)
    for _ in range(2):
        checkpoint.save(folder / "brax", 7, params, config)
    statistics, policy = checkpoint.load(folder / "brax/000000000007")
    assert isinstance(statistics, running_statistics.RunningStatisticsState)
    assert type(policy["params"]["w"]) is np.ndarray and policy["params"]["w"].sum() == 3
"""

BESIDE_THE_REAL_ORBAX = """
    import pathlib, sys
    import orbax.checkpoint as stock, shardkeep.orbax as ocp
    folder = pathlib.Path(sys.argv[1])
"""

STOCK_READS_IT = """
    wanted = stock.args.Composite(data=grain.checkpoint.CheckpointRestore(numbers()))
    assert next(stock.CheckpointManager(folder / "grain").restore(3, args=wanted).data) == 3
    assert next(stock.v1.load_checkpointables(folder / "v1", {"data": numbers()})["data"]) == 3
    try:
        ocp.install_alias()
    except Exception as error:
        print(error)
"""


@pytest.fixture
def run(tmp_path):
    assert PACKAGES.is_dir(), "run `make setup`"
    path = os.pathsep.join([os.environ["PYTHONPATH"], str(PACKAGES)])
    return lambda source: run_script(source, tmp_path, env={"PYTHONPATH": path})


def test_flax_brax_and_grain_run_under_the_alias(tmp_path, run):
    run(UNDER_THE_ALIAS + GRAIN)
    for name in ("flax", "brax/000000000007", "grain", "v1"):
        assert sk.inspect(tmp_path / name).format == "shardkeep 1"


def test_grain_registered_with_the_real_orbax(run):
    assert "imported already" in run(BESIDE_THE_REAL_ORBAX + GRAIN + STOCK_READS_IT).stdout
