"""Runs clang-tidy on the C++ sources, or on the files and folders that are named.

Nearly all of clang-tidy's time goes into library headers, so the files of a folder are analysed
as one unit. Those whose private names clash with another's move to a further unit.
"""

import argparse
import json
import os
import re
import shlex
import subprocess
import sys
import tempfile
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
LEFT_OUT = ("-DNDEBUG", "-DNB_BUILD")  # The second is for nanobind's own sources.


def preprocessor_flags() -> list[str]:
    """The include paths and definitions of all targets of the builds that `make lint` sets up."""
    flags: dict[str, None] = {}
    for build in ("release", "sanitize"):
        database = ROOT / "build" / build / "compile_commands.json"
        for entry in json.loads(database.read_text()):
            command = entry["command"].replace("-isystem ", "-isystem")
            for flag in shlex.split(command):
                if flag.startswith(("-I", "-isystem", "-D")) and flag not in LEFT_OUT:
                    flags[flag] = None
    return ["-std=c++20", "-ferror-limit=0", f"-I{ROOT}/tests/cpp", *flags]


def run_on_unit(files: list[Path], flags: list[str], *options: str) -> str:
    """The findings in `files` taken together, or an empty string."""
    with tempfile.NamedTemporaryFile("w", suffix=".cc") as unit:
        unit.writelines(f'#include "{file}"  // NOLINT\n' for file in files)
        unit.flush()
        command = ["clang-tidy", "--quiet", f"--config-file={ROOT / '.clang-tidy'}", *options]
        result = subprocess.run(
            [*command, unit.name, "--", *flags], capture_output=True, text=True, check=False
        )
    return "" if result.returncode == 0 else result.stdout or result.stderr


def tidy(files: list[Path], flags: list[str]) -> str:
    # One trivial check is the cheapest way to learn whether the files compile together.
    errors = len(files) > 1 and run_on_unit(files, flags, "--checks=-*,misc-unused-alias-decls")
    if not errors:
        return run_on_unit(files, flags)
    blamed = re.findall(r"^(.+?):\d+:\d+: error: ", errors, re.MULTILINE)
    apart = [file for file in files[1:] if str(file) in blamed] or files[len(files) // 2 :]
    return tidy([file for file in files if file not in apart], flags) + tidy(apart, flags)


def units_of(paths: list[Path]) -> list[list[Path]]:
    folders = defaultdict(list)
    for path in paths:
        for file in sorted(path.rglob("*.cc")) if path.is_dir() else [path]:
            folders[file.resolve().parent].append(file.resolve())
    return sorted(folders.values(), key=len, reverse=True)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    everything = [ROOT / "src", ROOT / "python", ROOT / "tests"]
    parser.add_argument("paths", nargs="*", type=Path, default=everything)
    parser.add_argument("--jobs", type=int, default=os.cpu_count())
    arguments = parser.parse_args()
    flags = preprocessor_flags()
    with ThreadPoolExecutor(arguments.jobs) as pool:
        findings = "".join(pool.map(lambda files: tidy(files, flags), units_of(arguments.paths)))
    print(findings, end="")
    return 1 if findings else 0


if __name__ == "__main__":
    sys.exit(main())
