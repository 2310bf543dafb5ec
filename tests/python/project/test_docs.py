"""The Python examples of a page run, in order, in an empty folder."""

import pathlib
import re

import pytest

from support.helpers import is_older

ROOT = pathlib.Path(__file__).parents[3]


@pytest.mark.parametrize(
    "page",
    [
        "README.md",
        "docs/guide.md",
        "docs/recipes.md",
        "docs/weights.md",
        "docs/runs.md",
        "docs/clusters.md",
        "docs/migration.md",
        pytest.param(
            "docs/accelerators.md",
            marks=pytest.mark.skipif(is_older("jax", 0, 7), reason="it uses jax.P"),
        ),
    ],
)
def test_examples_run(page, tmp_path, monkeypatch):
    examples = re.findall(r"```python\n(.*?)```", (ROOT / page).read_text(), re.DOTALL)
    assert examples
    monkeypatch.chdir(tmp_path)
    exec(compile("\n".join(examples), page, "exec"), {})


def test_links_lead_to_files():
    for page in [*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")]:
        for target in re.findall(r"\]\((?!https?:)([^)#]+)", page.read_text()):
            assert (page.parent / target).exists(), f"{page.name} links to {target}"
