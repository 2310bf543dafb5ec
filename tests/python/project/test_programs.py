"""The demo and the benchmark run, each in a process of its own."""

import json

from support.helpers import needs_new_flax, needs_new_orbax
from support.programs import run_python


@needs_new_flax
def test_the_demo_resumes_with_the_same_losses():
    assert "The losses match." in run_python("examples/resume.py")


@needs_new_orbax
def test_the_benchmark_measures_and_judges_the_chosen_rows(tmp_path):
    results = tmp_path / "bench.json"
    table = run_python(
        *("-m", "bench", "--scale=0.002", "--repeats=1", f"--folder={tmp_path}"),
        *(f"--json={results}", "--rows", "many-*", "memory-limit"),
    )
    rows = json.loads(results.read_text())["rows"]
    assert list(rows) == ["many-save", "many-load", "memory-limit"]
    assert all(row["result"] in ("met", "**missed**") for row in rows.values())
    assert "| Many: load (s) |" in table
