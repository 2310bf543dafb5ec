"""The rules of docs/architecture.md about which source may use which."""

import re
from pathlib import Path

ROOT = Path(__file__).parents[3]
# The table in that page, from the top.
LAYERS = re.findall(r"^\| `(\w+)/` \|", (ROOT / "docs/architecture.md").read_text(), re.MULTILINE)


def includes(folder):
    """Each source below `folder`, with each header of this project that it includes."""
    for source in sorted((ROOT / folder).rglob("*.[ch]*")):
        for header in re.findall(r'^\s*#\s*include "(.+)"', source.read_text(), re.MULTILINE):
            yield str(source.relative_to(ROOT)), header


def layer_of(header):
    if header.startswith("shardkeep/"):
        return "base" if header == "shardkeep/error.h" else "api"
    return header.partition("/")[0]


def test_every_folder_is_a_layer():
    assert sorted(LAYERS) == sorted(path.name for path in (ROOT / "src").iterdir())


def test_includes_point_downward():
    upward = [
        (source, header)
        for place, layer in enumerate(LAYERS)
        for source, header in includes(f"src/{layer}")
        if layer_of(header) not in LAYERS[place:] or ".." in header
    ]
    assert upward == []


def test_public_headers_include_no_others():
    assert [pair for pair in includes("include") if not pair[1].startswith("shardkeep/")] == []
