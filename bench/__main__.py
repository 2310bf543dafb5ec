"""Measures shardkeep beside its peers, prints a Markdown table and writes the samples as JSON."""

import argparse
import json
import sys
import tempfile
from fnmatch import fnmatch
from pathlib import Path

from bench import chart, report
from bench.rows import ROWS
from bench.session import Session, UnavailableError


def parse_arguments():
    parser = argparse.ArgumentParser(prog="python -m bench", description=__doc__)
    add = parser.add_argument
    add("--rows", nargs="+", default=["*"], help=f"names or globs, of: {', '.join(ROWS)}")
    everyone = sorted({name for row in ROWS.values() for name in row.contenders})
    add("--contenders", nargs="+", choices=everyone, default=everyone)
    add("--repeats", type=int, default=3)
    add("--scale", type=float, default=1.0, help="multiplies the size of each workload")
    add("--folder", type=Path, default=Path("build"), help="a folder on the disk to measure")
    add("--json", type=Path, default=Path("build/bench.json"))
    add("--chart", type=Path, help="an SVG file to draw the headline rows in")
    arguments = parser.parse_args()
    if arguments.repeats < 1 or arguments.scale <= 0:
        parser.error("--repeats and --scale must be positive")
    for pattern in arguments.rows:
        if not any(fnmatch(name, pattern) for name in ROWS):
            parser.error(f"no row matches {pattern!r}; the rows are {', '.join(ROWS)}")
    return arguments


def measure(session, row, contenders):
    names = [name for name in row.contenders if name in contenders]
    try:
        return report.record(row, row.measure(session, names) if names else {})
    except UnavailableError as error:
        return report.record(row, {}, unavailable=f"skipped: {error}")


def main():
    arguments = parse_arguments()
    for folder in (arguments.folder, arguments.json.parent):
        folder.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix="bench-", dir=arguments.folder) as folder:
        session = Session(Path(folder).resolve(), arguments.scale, arguments.repeats)
        results = {"setting": report.setting(session), "rows": {}}
        for name, row in ROWS.items():
            if any(fnmatch(name, pattern) for pattern in arguments.rows):
                results["rows"][name] = measure(session, row, arguments.contenders)
                print(name, results["rows"][name]["medians"], file=sys.stderr)
                arguments.json.write_text(json.dumps(results, indent=2) + "\n")
    print(report.markdown(results))
    if arguments.chart:
        chart.draw(results, arguments.chart)


if __name__ == "__main__":
    main()
