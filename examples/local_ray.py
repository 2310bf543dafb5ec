"""A Ray cluster that stays on this machine, for the example, the benchmark and the tests."""

import contextlib
import os
import sys
import tempfile
from pathlib import Path
from unittest import mock

NODE = {"include_dashboard": False, "object_store_memory": 100 * 2**20}


@contextlib.contextmanager
def settings():
    """Keeps Ray from asking the network where it is. Enter it before Ray is imported."""
    if "ray" in sys.modules:
        raise RuntimeError("Ray reads these settings when it is imported, which it has been")
    with tempfile.TemporaryDirectory(prefix="ray", ignore_cleanup_errors=True) as home:
        # Without this file Ray asks three clouds' metadata services, even with usage stats off.
        Path(home, "ray_bootstrap_config.yaml").write_text("provider: {type: local}\n")
        variables = {
            "HOME": home,
            "RAY_TMPDIR": home,
            "RAY_USAGE_STATS_ENABLED": "0",
            # A cluster that `ray.init` has not started would still report that they are off.
            "RAY_USAGE_STATS_REPORT_URL": "",
            # On Linux too: otherwise it finds its address by aiming a socket at public DNS.
            "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
            # Ray Train takes one report in each such interval, which is 2 s by default.
            "RAY_TRAIN_HEALTH_CHECK_INTERVAL_S": "0.1",
            "JAX_PLATFORMS": "cpu",
        }
        with mock.patch.dict(os.environ, variables):
            yield


@contextlib.contextmanager
def cluster(workers, verbose=False):
    """Has room for that many workers, however few cores there are."""
    with settings():
        import ray

        node = {"_node_ip_address": "127.0.0.1", "num_cpus": workers, **NODE}
        ray.init(address="local", log_to_driver=verbose, **node)
        try:
            yield
        finally:
            ray.shutdown()
