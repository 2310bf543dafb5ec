"""Runs the command line, as the native binary or through Python."""

import json
import subprocess
import sys
from pathlib import Path

NATIVE = [str(Path(__file__).parents[3] / "build/release/shardkeep")]
MODULE = [sys.executable, "-m", "shardkeep"]


def run(*arguments, status=0, program=NATIVE, **options):
    """Checks the exit status unless it is None. The result has `stdout` and `stderr`."""
    __tracebackhide__ = True
    result = subprocess.run(
        [*program, *map(str, arguments)],
        capture_output=True,
        text=True,
        timeout=120,
        check=False,
        **options,
    )
    assert status in (None, result.returncode), result.stdout + result.stderr
    return result


def _refuse(constant):
    raise ValueError(f"{constant} is not JSON")


def run_json(*arguments, **options):
    __tracebackhide__ = True
    return json.loads(run(*arguments, "--json", **options).stdout, parse_constant=_refuse)
