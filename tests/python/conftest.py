import logging
import os
import pathlib
import signal

import pytest

# Before JAX is imported, here and in every process that a test starts.
os.environ.setdefault("JAX_PLATFORMS", "cpu")
os.environ["XLA_FLAGS"] = "--xla_force_host_platform_device_count=8"
_HERE = pathlib.Path(__file__).parent
os.environ["PYTHONPATH"] = os.pathsep.join([str(_HERE.parents[1] / "python"), str(_HERE)])
# A shell starts its background jobs with Ctrl-C ignored, which our children would inherit.
signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.fixture
def logged(caplog):
    """Returns the warnings and errors so far. shardkeep reports through its logger alone."""
    caplog.set_level(logging.WARNING, logger="shardkeep")

    def messages():
        ours = (record.getMessage() for record in caplog.records if record.name == "shardkeep")
        # Whether a loop stalls depends on the machine.
        return [message for message in ours if "slower than the schedule" not in message]

    return messages
