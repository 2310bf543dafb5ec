"""The example, the soak and the benchmark of fast recovery run, each in a process of its own."""

import json
import re

import pytest

from support.helpers import needs_new_orbax
from support.network import Network
from support.programs import run_python

from .test_namespaces import required


@pytest.fixture
def _namespaces(tmp_path):
    with required(), Network(tmp_path, hosts=1) as network, network.bucket(tmp_path):
        pass


def test_the_example_resumes_on_three_hosts_from_a_step_that_the_bucket_lacks():
    printed = run_python("examples/lost_host.py")
    assert "The newest step in the bucket is 100." in printed
    assert len(re.findall(r"now process \d: .*\b150\b", printed)) == 3
    assert "the weights are right." in printed


@pytest.mark.usefixtures("_namespaces")
@pytest.mark.heavy
def test_a_short_soak_finds_no_fault(tmp_path):
    printed = run_python("tests/soak/lost_hosts.py", "--kills=15", f"--folder={tmp_path}")
    counts = {name: int(count) for name, count in re.findall(r"(.*): (\d+)", printed)}
    assert counts["kills"] == 15
    assert counts["resumes with peer bytes"] > 0


@pytest.mark.usefixtures("_namespaces")
@pytest.mark.heavy
@needs_new_orbax
def test_the_benchmark_judges_every_row_of_fast_recovery(tmp_path):
    results = tmp_path / "bench.json"
    run_python(
        *("-m", "bench", "--scale=0.03", "--repeats=1", f"--folder={tmp_path}"),
        *(f"--json={results}", "--rows", "recovery-*", "local-*", "together-*", "overhead*"),
    )
    rows = json.loads(results.read_text())["rows"]
    assert {row["result"] for row in rows.values()} <= {"met", "**missed**"}
    # These count bytes, which no machine's speed changes.
    for name in ("recovery-bucket-bytes", "local-space", "together-bytes-4"):
        assert rows[name]["result"] == "met"
