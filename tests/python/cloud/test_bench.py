import json

import pytest

from support.programs import run_python


@pytest.mark.usefixtures("minio")
@pytest.mark.heavy
def test_the_benchmark_measures_the_bucket_rows(tmp_path):
    results = tmp_path / "bench.json"
    run_python(
        *("-m", "bench", "--scale=0.002", "--repeats=1", f"--folder={tmp_path}"),
        *(f"--json={results}", "--rows", "bucket-*-load"),
    )
    rows = json.loads(results.read_text())["rows"]
    assert list(rows["bucket-large-load"]["medians"]) == ["shardkeep", "obstore"]
    assert rows["bucket-many-load"]["result"] == "met"


def test_the_benchmark_of_a_slow_link_has_a_row_for_each_concurrency():
    arguments = ("--concurrency", "1", "2", "--parts=2", "--repeats=1", "--latency-ms=1")
    table = run_python("-m", "bench.bucket_link", *arguments)
    rows = [line.split("|")[1:-1] for line in table.splitlines()[2:]]
    assert [(int(row[0]), int(row[1])) for row in rows] == [(1, 16), (2, 32)]
    # No machine is faster than the link, unless more requests are in flight than were asked for.
    assert all(0 < int(speed) <= int(row[4]) for row in rows for speed in row[2:4])
