"""A process that has imported Ray Train is not thereby one of its workers. No cluster runs."""

import os
import subprocess
import sys
from pathlib import Path

EXAMPLES = Path(__file__).parents[3] / "examples"
SCRIPT = """
import sys, warnings
import local_ray, pytest
import shardkeep as sk, shardkeep.ray

with local_ray.settings():
    import ray.train

    warnings.simplefilter("error")
    sk.save(sys.argv[1], {"step": 1})
    with pytest.raises(ValueError, match="is for a training function"):
        shardkeep.ray.restore()
"""


def test_with_train_v1_which_gives_every_process_a_context(tmp_path):
    path = os.pathsep.join([os.environ["PYTHONPATH"], str(EXAMPLES)])
    environment = os.environ | {"PYTHONPATH": path, "RAY_TRAIN_V2_ENABLED": "0"}
    subprocess.run([sys.executable, "-c", SCRIPT, tmp_path], env=environment, check=True)
