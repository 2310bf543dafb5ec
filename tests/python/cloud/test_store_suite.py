"""The suite that every store must pass, from tests/cpp/store, on the real back ends."""

from support.helpers import run_script


def test_store_suite(bucket):
    script = """
        import sys
        from shardkeep._storage.locations import locate
        from cloud import _store_suite
        status, passed = _store_suite.run(locate(sys.argv[1]))
        assert status == 0 and passed > 0
    """
    run_script(script, bucket.url)
