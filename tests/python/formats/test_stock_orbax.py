"""Stock Orbax restores what we write, and we load what it writes."""

import os
import sys
from pathlib import Path

import pytest

from support import orbax_peer
from support.helpers import needs_new_orbax, run_script

pytestmark = needs_new_orbax  # Where JAX is too old for that, it is for the other release too.


@pytest.mark.filterwarnings("ignore:Sharding info not provided", "ignore::DeprecationWarning")
@pytest.mark.parametrize("check", orbax_peer.CHECKS)
def test_the_newest_release(tmp_path, check):
    check(tmp_path)


def test_release_0_11(tmp_path):
    old = Path(sys.prefix, "orbax-0.11")
    assert old.is_dir(), "run `make setup`"
    env = {"PYTHONPATH": f"{old}{os.pathsep}{os.environ['PYTHONPATH']}"}
    result = run_script(
        "import sys; from support import orbax_peer; orbax_peer.run_all(sys.argv[1])",
        tmp_path,
        env=env,
    )
    assert result.stdout.startswith("0.11.")
