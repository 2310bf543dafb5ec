"""`shardkeep doctor` in a bucket. The fixtures fail a test that asks a metadata service."""

from support.command_line import MODULE, run_json
from support.helpers import NO_PINNED_MEMORY

from .proxy import passed_on
from .trees import fill


def test_it_checks_a_bucket_and_leaves_it_as_it_was(bucket):
    fill(bucket, [1])
    before = bucket.names()
    report = run_json("doctor", bucket / "run", "--size", "1MiB", program=MODULE)
    checks = {check["name"]: check for check in report["checks"]}
    skipped = [name for name, check in checks.items() if check["state"] == "skipped"]
    assert skipped == ["direct_io", "device_memory", *NO_PINNED_MEMORY, "orbax"]
    commit = {"new": "in_place", "overwrite": "in_place", "exclusive_create": True}
    assert checks["commit"]["figures"] == commit
    assert checks["links"]["figures"] == {"supported": True}
    assert (bucket.names(), bucket.uploads()) == (before, [])


def test_a_missing_bucket_is_unusable(s3):
    report = run_json("doctor", f"{s3.url}-not/a", program=MODULE, status=2)
    assert (report["kind"], "cannot run checks in" in report["error"]) == ("storage", True)


def test_a_server_that_ignores_conditions_is_a_finding(gcs, tmp_path, monkeypatch):
    def without_condition(proxy, request):
        del request.headers["x-goog-if-generation-match"]
        passed_on(proxy, request)

    gcs.proxy.inject(r"^PUT .*/exclusive$", without_condition, times=2)
    (tmp_path / "jax.py").write_text("raise ImportError")  # The storage checks are enough.
    monkeypatch.chdir(tmp_path)
    report = run_json("doctor", gcs.url, "--size", "1MiB", program=MODULE, status=1)
    (failed,) = (check for check in report["checks"] if check["state"] == "failed")
    assert (failed["name"], failed["figures"]["exclusive_create"]) == ("commit", False)
    assert gcs.names() == []
