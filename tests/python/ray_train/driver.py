"""The driver of the tests' Ray cluster, in a process of its own.

It reads lines with a check's name and a folder, and answers each with a line of JSON: what went
wrong, or null. With `isolated` it is in namespaces of its own, where there is only loopback.
"""

import fcntl
import json
import os
import socket
import struct
import sys
import traceback
from pathlib import Path

import local_ray

from cloud import servers

SIOCSIFFLAGS, IFF_UP = 0x8914, 1


def set_up_namespaces():
    with socket.socket() as any_socket:
        fcntl.ioctl(any_socket, SIOCSIFFLAGS, struct.pack("16sH22x", b"lo", IFF_UP))
    socket.sethostname("localhost")  # Gloo listens on the address of this name.


def serve(cluster, answers):
    from ray_train import checks

    for line in sys.stdin:
        name, folder = json.loads(line)
        try:
            getattr(checks, name)(Path(folder), cluster)
            failure = None
        except BaseException:
            failure = traceback.format_exc()
        print(json.dumps(failure), file=answers, flush=True)


def main(answers, isolated):
    if isolated:
        set_up_namespaces()
    with servers.Documents() as metadata_service:
        environment = servers.isolated_environment(metadata_service.address)
        os.environ.clear()
        os.environ.update(
            environment,
            AWS_ACCESS_KEY_ID=servers.ACCESS_KEY,
            AWS_SECRET_ACCESS_KEY=servers.SECRET_KEY,
            MLFLOW_ALLOW_FILE_STORE="true",
            MLFLOW_DISABLE_TELEMETRY="true",
            NO_PROXY="127.0.0.1,localhost",
            no_proxy="127.0.0.1,localhost",
            RAY_worker_niceness="0",  # Or they would starve on a busy machine.
            RAY_TRAIN_METRICS_ENABLED="0",
            RAY_TRAIN_PREEMPTION_POLL_INTERVAL_S="0.1",
            # An elastic run waits this long for a node that has just gone, and then tries again.
            RAY_TRAIN_WORKER_GROUP_START_TIMEOUT_S="2",
        )
        with local_ray.settings():
            import ray
            from ray.cluster_utils import Cluster

            cluster = Cluster()
            try:
                node = {"node_ip_address": "127.0.0.1", **local_ray.NODE}
                cluster.add_node(num_cpus=3, resources={"slot": 1}, **node)
                hook = {
                    "worker_process_setup_hook": "support.cluster._keep_collectives_on_loopback"
                }
                ray.init(cluster.address, runtime_env=None if isolated else hook)
                serve(cluster, answers)
            finally:
                ray.shutdown()
                cluster.shutdown()
        assert not metadata_service.asked, metadata_service.asked


if __name__ == "__main__":
    main(os.fdopen(int(sys.argv[1]), "w"), isolated=sys.argv[2] == "isolated")
