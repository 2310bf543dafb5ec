"""A pickle names the module that defines each class, so those modules can never move.

The frozen pickle was written by commit ac4e13c. Never write it again. It has every public name of
`shardkeep`, and a value of each class that programs keep or send between processes.
"""

import pickle
from pathlib import Path

import pytest

import shardkeep as sk
import shardkeep.orbax as ocp

FROZEN = Path(__file__).parents[2] / "data" / "pickles" / "0.1.0.pickle"


@pytest.fixture(scope="module")
def frozen():
    return pickle.loads(FROZEN.read_bytes())


def test_old_names_lead_to_the_public_objects(frozen):
    assert len(frozen["names"]) == 28
    assert frozen["names"] == {name: getattr(sk, name) for name in frozen["names"]}


def test_old_values_load(frozen):
    values = frozen["values"]
    assert values["SaveStats"] == sk.SaveStats(1, 2.0, 3.0, 4)
    assert (values["PerProcess"], values["PerProcess"].saved) == (sk.PerProcess(1), (1, 2))
    assert values["Json"] == sk.Json({"a": 1})
    assert values["CheckpointInfo"]["w"].sharding == sk.ShardingInfo({"x": 2}, ("x",))
    problems = [sk.Problem("missing_file", "d/1 is missing", loses_data=True)]
    assert values["VerifyReport"].problems == values["RepairReport"].problems == problems
    assert values["ConvertReport"].sources == ["a"]
    assert (values["Preempted"].step, values["StorageError"].errno) == (7, 28)
    for name in ("ArgumentError", "LeafTypeError", "MissingExtraError"):
        assert isinstance(values[name], sk.Error)
    assert values["CheckpointManagerOptions"].max_to_keep == 3
    assert values["SaveArgs"] == ocp.SaveArgs(dtype="float16")
    assert values["JsonSave"] == ocp.args.JsonSave({"a": 1})
