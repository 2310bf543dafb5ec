"""The rules of docs/architecture.md about which C++ source may use which."""

import re
from pathlib import Path

ROOT = Path(__file__).parents[3]
PAGE = (ROOT / "docs/architecture.md").read_text()
# The table in that page, from the top. Each subfolder is a room of its own.
ROOMS = re.findall(r"^\| `([a-z_/]+)/` \|", PAGE, re.MULTILINE)


def includes(folder, pattern="*.[ch]*"):
    """Each source in `folder`, with each header of this project that it includes."""
    for source in sorted((ROOT / folder).glob(pattern)):
        for header in re.findall(r'^\s*#\s*include "(.+)"', source.read_text(), re.MULTILINE):
            yield str(source.relative_to(ROOT)), header


def room_of(header):
    if header.startswith("shardkeep/"):
        return "base" if header == "shardkeep/error.h" else "api"
    return header.rpartition("/")[0]


def rooms_used_by(top):
    return {room_of(header) for _, header in includes(f"src/{top}", "**/*.[ch]*")}


def test_every_folder_with_sources_is_a_room():
    folders = {str(file.parent.relative_to(ROOT / "src")) for file in ROOT.glob("src/**/*.[ch]*")}
    assert sorted(ROOMS) == sorted(folders)


def test_includes_point_downward():
    upward = [
        (source, header)
        for place, room in enumerate(ROOMS)
        for source, header in includes(f"src/{room}")
        if room_of(header) not in ROOMS[place:]
    ]
    assert upward == []


def test_neighbours_that_must_stay_apart():
    for one, other in (("save", "load"), ("formats/orbax", "formats/safetensors")):
        assert [room for room in rooms_used_by(one) if room.startswith(other)] == []
        assert [room for room in rooms_used_by(other) if room.startswith(one)] == []


def test_only_the_bindings_use_the_extras_for_orbax():
    assert [room for room in ROOMS if "orbax_extras" in rooms_used_by(room)] == ["orbax_extras"]


def test_every_header_opens_with_what_it_is_for():
    headers = [*ROOT.glob("src/**/*.h"), *ROOT.glob("include/**/*.h")]
    assert [str(each) for each in headers if not each.read_text().startswith("// ")] == []


def test_public_headers_include_no_others():
    used = includes("include", "**/*.h")
    assert [pair for pair in used if not pair[1].startswith("shardkeep/")] == []
