"""shardkeep.orbax on a bucket."""

import numpy as np
import pytest

import shardkeep as sk
import shardkeep.orbax as ocp
from support.helpers import assert_same

TREE = {"w": np.arange(6.0), "step": 3}


@pytest.mark.parametrize("ocdbt", [True, False])
def test_a_run_with_and_without_ocdbt(s3, ocdbt, logged):
    options = ocp.CheckpointManagerOptions(max_to_keep=1, best_fn=lambda metrics: metrics["a"])
    handler = ocp.PyTreeCheckpointHandler(use_ocdbt=ocdbt)
    with ocp.CheckpointManager(s3 / "run", options=options, item_handlers=handler) as manager:
        for step in range(2):
            manager.save(step, args=ocp.args.PyTreeSave(TREE), metrics={"a": step})
    assert {name.split("/")[1] for name in s3.names("run/")} == {"1"}
    assert ("run/1/default/w/0" in s3.names("run/")) != ocdbt
    reopened = ocp.CheckpointManager(manager.directory, options=options)
    assert_same(reopened.restore(reopened.best_step()), TREE)
    assert (sk.verify(s3 / "run").state, logged()) == ("healthy", [])
