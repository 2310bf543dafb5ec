import json

import pytest

from support.programs import run_python


@pytest.mark.usefixtures("minio")
def test_the_benchmark_measures_the_bucket_rows(tmp_path):
    results = tmp_path / "bench.json"
    run_python(
        *("-m", "bench", "--scale=0.002", "--repeats=1", f"--folder={tmp_path}"),
        *(f"--json={results}", "--rows", "bucket-*-load"),
    )
    rows = json.loads(results.read_text())["rows"]
    assert list(rows["bucket-large-load"]["medians"]) == ["shardkeep", "obstore"]
    assert rows["bucket-many-load"]["result"] == "met"
