"""Runs clang-tidy on the C++ sources, or on the files and folders that are named.

Nearly all of clang-tidy's time goes into library headers, so the files of the core, of its tests
and of each other folder are analysed as one unit. Those whose private names clash with another's
move to a further unit.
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
JOINED = (ROOT / "src", ROOT / "tests/cpp")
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


def run_on_unit(files: list[Path], flags: list[str]) -> str:
    """The findings in `files` taken together, or an empty string."""
    with tempfile.NamedTemporaryFile("w", suffix=".cc") as unit:
        for number, file in enumerate(files):
            unit.write(f"#define LLVMFuzzerTestOneInput Fuzz{number}\n")  # Each fuzzer has one.
            unit.write(f'#include "{file}"  // NOLINT\n#undef LLVMFuzzerTestOneInput\n')
        unit.flush()
        command = ["clang-tidy", "--quiet", f"--config-file={ROOT / '.clang-tidy'}"]
        result = subprocess.run(
            [*command, unit.name, "--", *flags], capture_output=True, text=True, check=False
        )
    return "" if result.returncode == 0 else result.stdout or result.stderr


def tidy(files: list[Path], flags: list[str]) -> str:
    findings = run_on_unit(files, flags)
    blamed = re.findall(
        r"^(.+?):\d+:\d+: error: .*\[clang-diagnostic-error", findings, re.MULTILINE
    )
    if not blamed or len(files) == 1:
        return findings
    apart = [file for file in files[1:] if str(file) in blamed] or files[len(files) // 2 :]
    return tidy([file for file in files if file not in apart], flags) + tidy(apart, flags)


def units_of(paths: list[Path]) -> list[list[Path]]:
    folders = defaultdict(list)
    for path in paths:
        for file in sorted(path.rglob("*.cc")) if path.is_dir() else [path]:
            found = file.resolve()
            folders[next(filter(found.is_relative_to, JOINED), found.parent)].append(found)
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
