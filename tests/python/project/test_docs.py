"""The manual hangs together: its links, its generated pages, its figures and its site."""

import json
import re
import runpy
import subprocess
import sys

import pytest

from project.examples import PAGES, ROOT, blocks_of, prose_of
from support.programs import run_python

# Of the text that a cell shows. Anything longer is a paragraph, and reads badly on a phone.
LONGEST_CELL = 160


def tool(name):
    return runpy.run_path(str(ROOT / "docs/tools" / name))


def anchors(page):
    headings = re.findall(r"^#+ (.*)", prose_of(page), re.MULTILINE)
    return {re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", [*PAGES, "CONTRIBUTING.md"])
def test_links_lead_to_files_and_headings(page):
    for link in re.findall(r"\]\((?!https?:)([^)]+)", prose_of(page)):
        path, _, anchor = link.partition("#")
        target = (ROOT / page).parent / path if path else ROOT / page
        assert target.exists(), link
        assert not anchor or anchor in anchors(target), link


def test_the_pages_that_the_code_names_exist():
    for folder in ("bench", "examples", "include", "python", "src"):
        for source in (ROOT / folder).rglob("*"):
            if source.suffix in (".py", ".cc", ".h", ".txt"):
                named = set(re.findall(r"docs/[\w/-]+\.md", source.read_text()))
                assert named <= set(PAGES), source


@pytest.mark.parametrize("page", PAGES)
def test_no_table_cell_is_a_paragraph(page):
    for row in re.findall(r"^\|.*", prose_of(page), re.MULTILINE):
        for cell in re.sub(r"\]\([^)]*\)|[`\[]", "", row).split("|"):
            assert len(cell.strip()) <= LONGEST_CELL, cell


@pytest.mark.parametrize("page", PAGES)
def test_the_make_targets_exist(page):
    targets = re.findall(r"^([\w%-]+):", (ROOT / "Makefile").read_text(), re.MULTILINE)
    commands = "\n".join(block.text for block in blocks_of(page) if block.language == "sh")
    named = re.findall(r"^make ([\w.-]+)", commands, re.MULTILINE)
    for name in named + re.findall(r"`make ([\w.-]+)", prose_of(page)):
        assert any(re.fullmatch(each.replace("%", ".+"), name) for each in targets), name


def test_the_readme_names_the_tests_that_ci_runs():
    assert re.search(r"make .*\btest\b", (ROOT / ".ci/run").read_text())
    assert "\nmake test " in (ROOT / "README.md").read_text()


def test_the_reference_is_fresh():
    for path, text in tool("reference.py")["pages"]().items():
        assert path.read_text() == text, "run `PYTHONPATH=python python docs/tools/reference.py`"


def test_the_figures_and_the_chart_follow_the_benchmark(tmp_path):
    """Every row and contender that they name is one of the benchmark's, and stands once."""
    pytest.importorskip("matplotlib")
    listing = (
        "import json; from bench.rows import ROWS;"
        "print(json.dumps({name: row.contenders for name, row in ROWS.items()}))"
    )
    rows = {
        name: {"medians": dict.fromkeys(contenders, 7.5)}
        for name, contenders in json.loads(run_python("-c", listing)).items()
    }
    figures = tool("figures.py")
    text, stale = figures["refill"](figures["PAGE"].read_text(), rows)
    assert stale == []
    lines = figures["lines_of"](text)
    assert {line["shardkeep"] for line in lines} == {"7.5"}
    assert len({line["Row"] for line in lines}) == len(lines) > 30

    from bench import chart

    (tmp_path / "results.json").write_text(json.dumps({"rows": rows}))
    run_python("-m", "bench.chart", tmp_path / "results.json", tmp_path / "chart.svg")
    drawn = (tmp_path / "chart.svg").read_text()
    assert drawn.count(": 7.5 s</text>") == 2 * sum(map(len, chart.PANELS.values()))


def test_no_figure_is_still_to_be_measured():
    figures = tool("figures.py")
    lines = figures["lines_of"](figures["PAGE"].read_text())
    waiting = [line["Row"] for line in lines if "?" in "".join(line.values())]
    assert not waiting, "run `make bench`, and then docs/tools/figures.py on its results"


def test_the_site_builds_strictly_and_loads_nothing_from_the_internet(tmp_path):
    pytest.importorskip("mkdocs")
    command = [sys.executable, "-m", "mkdocs", "build", "--strict", "--site-dir", tmp_path]
    subprocess.run(command, cwd=ROOT, check=True)
    remote = r"""["']?(?:https?:)?//"""
    loads = rf"(?:<(?:script|link|img|iframe|image)\b[^>]*(?:src|href)=|url\(|@import ){remote}"
    for file in tmp_path.rglob("*"):
        if file.suffix in (".html", ".css", ".svg"):
            assert not re.findall(loads, file.read_text()), file
            # The theme would fetch the script that draws it.
            assert 'class="mermaid"' not in file.read_text(), file
