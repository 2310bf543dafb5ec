"""Refills the tables of docs/benchmarks.md from the results of `make bench`.

It rewrites each table whose last column is "Row", the benchmark's name for that line. The columns
"shardkeep" and "Orbax" have one figure, and "Others" has "name: figure" for some other contenders.
An empty cell stays empty, so write "?" where a new line should get a figure.
"""

import argparse
import json
import re
import sys
from pathlib import Path

PAGE = Path(__file__).parents[1] / "benchmarks.md"
TABLE = re.compile(r"^(\|.*\| Row \|\n)(\|.*\n)((?:\|.*\n)+)", re.MULTILINE)
CONTENDERS = {"shardkeep": "shardkeep", "Orbax": "orbax"}


def _cells(line):
    return [cell.strip() for cell in line.strip()[1:-1].split("|")]


def _lines(table):
    return [
        dict(zip(_cells(table[1]), _cells(line), strict=True)) for line in table[3].splitlines()
    ]


def lines_of(page):
    """The cells of each line that has a row's name, by their headings."""
    return [line for table in TABLE.finditer(page) for line in _lines(table)]


def refill(page, rows):
    """Returns the new text of the page, and which of its figures were not measured."""
    stale = []

    def figure(row, contender, old):
        value = rows.get(row, {}).get("medians", {}).get(contender)
        if value is None:
            stale.append(f"{row}: {contender}")
            return old
        return f"{value:.3g}" if value < 999.5 else f"{value:,.0f}"

    def cell(row, heading, old):
        if old and heading in CONTENDERS:
            return figure(row, CONTENDERS[heading], old)
        if old and heading == "Others":
            named = (each.split(": ") for each in old.split("<br>"))
            return "<br>".join(f"{name}: {figure(row, name, value)}" for name, value in named)
        return old

    def refilled(table):
        text = table[1] + table[2]
        for line in _lines(table):
            cells = (cell(line["Row"].strip("`"), heading, old) for heading, old in line.items())
            text += "".join(f"| {each} " if each else "| " for each in cells) + "|\n"
        return text

    return TABLE.sub(refilled, page), stale


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("results", type=Path, nargs="+", help="a later file's rows win")
    arguments = parser.parse_args()
    rows = {}
    for path in arguments.results:
        rows |= json.loads(path.read_text())["rows"]
    text, stale = refill(PAGE.read_text(), rows)
    PAGE.write_text(text)
    if stale:
        print("Not measured, and so left as they were:", *stale, sep="\n  ", file=sys.stderr)


if __name__ == "__main__":
    main()
