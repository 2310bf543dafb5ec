"""Stand-ins for Slurm and Kubernetes, which run the job files of the manual on loopback.

Each command runs its job to the end before it returns. It preempts the first attempt, and starts a
second only if the job file has asked for that. `python -m project.schedulers COMMAND ARGUMENTS...`
"""

import os
import re
import runpy
import signal
import socket
import subprocess
import sys
import time
from pathlib import Path

COMMANDS = ("sbatch", "srun", "scontrol", "kubectl")
PREEMPTED_AT, PREEMPTED = 300, 143
REQUEUED = Path(".requeued")


def _run_processes(command, environments, first_host):
    """Returns their exit statuses. The `python` on the PATH sends each through `worker`."""
    with socket.create_server(("127.0.0.1", 0)) as probe:
        address = f"127.0.0.1:{probe.getsockname()[1]}"
    ours = {"STAND_IN_ADDRESS": address, "STAND_IN_FIRST_HOST": first_host}
    children = [subprocess.Popen(command, env=os.environ | ours | each) for each in environments]
    try:
        return [child.wait(240) for child in children]
    finally:
        for child in children:
            child.kill()


def worker(program, *arguments):
    """Keeps the program on loopback. In the first attempt, the last process gets a SIGTERM."""
    import shardkeep as sk
    from support import cluster

    assert os.environ["COORDINATOR"].partition(":")[0] == os.environ["STAND_IN_FIRST_HOST"]
    for name in ("COORDINATOR", "JAX_COORDINATOR_BIND_ADDRESS"):
        os.environ[name] = os.environ["STAND_IN_ADDRESS"]
    cluster._keep_collectives_on_loopback()

    is_first_attempt = os.environ["STAND_IN_ATTEMPT"] == "0"
    is_last = int(os.environ["PROCESS_ID"]) == int(os.environ["NUM_PROCESSES"]) - 1
    real_save = sk.Manager.save

    def save(run, step, *trees, **options):
        assert is_first_attempt or step > PREEMPTED_AT, "the second attempt has lost steps"
        if is_first_attempt and step >= PREEMPTED_AT:
            if is_last and step == PREEMPTED_AT:
                os.kill(os.getpid(), signal.SIGTERM)
            time.sleep(0.05)  # Or this tiny job could end before the processes have agreed.
        return real_save(run, step, *trees, **options)

    sk.Manager.save = save
    sys.argv = [program, *arguments]
    runpy.run_path(program, run_name="__main__")


def sbatch(script):
    """The second attempt gets one node more."""
    options = dict(re.findall(r"^#SBATCH --([\w-]+)=?(.*)", Path(script).read_text(), re.MULTILINE))
    assert options["signal"].startswith("TERM@")
    assert "requeue" in options
    for attempt, status in enumerate((PREEMPTED, 0)):
        nodes = int(options["nodes"]) + attempt
        job = {
            "SLURM_JOB_ID": "7",
            "SLURM_JOB_NODELIST": f"node[1-{nodes}]",
            "SLURM_NTASKS": str(nodes * int(options["ntasks-per-node"])),
            "STAND_IN_ATTEMPT": str(attempt),
        }
        assert subprocess.call(["bash", script], env=os.environ | job) == status
        assert REQUEUED.exists() == (status == PREEMPTED)
        REQUEUED.unlink(missing_ok=True)


def srun(*command):
    tasks = [{"SLURM_PROCID": str(rank)} for rank in range(int(os.environ["SLURM_NTASKS"]))]
    statuses = set(_run_processes(command, tasks, first_host="node1"))
    assert len(statuses) == 1, statuses
    sys.exit(statuses.pop())


def scontrol(*words):
    if words == ("requeue", os.environ["SLURM_JOB_ID"]):
        REQUEUED.touch()
    else:
        assert words == ("show", "hostnames", os.environ["SLURM_JOB_NODELIST"])
        print("node1\nnode2")


def kubectl(*words):
    import yaml

    assert words[:2] == ("apply", "-f")
    service, job = yaml.safe_load_all(Path(words[2]).read_text())
    name, spec = job["metadata"]["name"], job["spec"]
    pod = spec["template"]["spec"]
    (container,) = pod["containers"]
    (rule,) = spec["podFailurePolicy"]["rules"]
    assert (spec["completionMode"], spec["parallelism"]) == ("Indexed", spec["completions"])
    assert (service["metadata"]["name"], service["spec"]["selector"]) == (
        pod["subdomain"],
        {"job-name": name},
    )
    assert (rule["action"], rule["onExitCodes"]["values"]) == ("Ignore", [PREEMPTED])

    def value(variable, index):
        if "value" in variable:
            return variable["value"]
        assert "job-completion-index" in variable["valueFrom"]["fieldRef"]["fieldPath"]
        return str(index)

    for attempt, status in enumerate((PREEMPTED, 0)):
        pods = [
            {each["name"]: value(each, index) for each in container["env"]}
            | {"STAND_IN_ATTEMPT": str(attempt)}
            for index in range(spec["completions"])
        ]
        statuses = _run_processes(container["command"], pods, f"{name}-0.{pod['subdomain']}")
        assert statuses == [status] * len(pods)


if __name__ == "__main__":
    globals()[sys.argv[1]](*sys.argv[2:])
