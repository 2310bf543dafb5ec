"""Runs each function of checks.py on one real Ray cluster, which this process never imports."""

import json
import os
import re
import select
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

HERE = Path(__file__).parent
ROOT = HERE.parents[2]
CHECKS = re.findall(r"^def check_(\w+)", (HERE / "checks.py").read_text(), re.MULTILINE)
# Each check takes about a minute on two cores, so `make test-heavy` has the others.
USUAL = ("both_ways_with_retention_on_gcs", "the_page_of_the_manual")
# Nothing can leave this machine from there, and every process ends when the driver does.
UNSHARE = ["unshare", "--map-root-user", "--net", "--uts", "--pid", "--mount-proc", "--kill-child"]
TIMEOUT_S = 900


def can_isolate():
    if not shutil.which("unshare"):
        return False
    return subprocess.run([*UNSHARE, "true"], capture_output=True, check=False).returncode == 0


@pytest.fixture(scope="module")
def run_check(tmp_path_factory):
    log = tmp_path_factory.mktemp("ray") / "driver.log"
    reading, writing = os.pipe()
    command = [sys.executable, "-m", "ray_train.driver", str(writing)]
    command = [*UNSHARE, *command, "isolated"] if can_isolate() else [*command, "plain"]
    path = os.pathsep.join([os.environ["PYTHONPATH"], str(ROOT), str(ROOT / "examples")])
    environment = os.environ | {"PYTHONPATH": path, "PYTHONUNBUFFERED": "1", "XLA_FLAGS": ""}
    with log.open("w") as output:
        options = {"stdin": subprocess.PIPE, "stdout": output, "stderr": output, "text": True}
        driver = subprocess.Popen(command, env=environment, pass_fds=[writing], **options)
    os.close(writing)

    def run(name, folder):
        start = log.stat().st_size
        print(json.dumps([name, str(folder)]), file=driver.stdin, flush=True)
        answer = select.select([answers], [], [], TIMEOUT_S)[0] and answers.readline()
        print(log.read_bytes()[start if answer else 0 :].decode(errors="replace"))
        if not answer:
            driver.kill()
        return json.loads(answer) if answer else "the driver has died or hangs"

    with os.fdopen(reading) as answers:
        try:
            yield run
            driver.communicate(timeout=120)
            assert driver.returncode == 0, log.read_text()[-5000:]
        finally:
            driver.kill()
            driver.wait()


@pytest.mark.parametrize(
    "name",
    [pytest.param(name, marks=() if name in USUAL else pytest.mark.heavy) for name in CHECKS],
)
def test_on_a_cluster(run_check, name, tmp_path):
    if failure := run_check(f"check_{name}", tmp_path):
        pytest.fail(failure, pytrace=False)
