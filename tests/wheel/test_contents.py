"""What an installed wheel consists of. scripts/test_wheel.sh runs this folder."""

import importlib.metadata
import re
import sys
from pathlib import Path

import pytest
from elftools.elf.elffile import ELFFile

import shardkeep as sk
from shardkeep import _core

PACKAGE = Path(sk.__file__).parent
BUNDLED = sorted((PACKAGE.parent / "shardkeep.libs").iterdir())
EXTENSION = Path(_core.__file__)


def test_it_has_the_types_and_the_right_extension():
    assert (PACKAGE / "py.typed").exists()
    assert (PACKAGE / "_core.pyi").exists()
    assert list(PACKAGE.glob("*.so")) == [EXTENSION]
    assert (".abi3" in EXTENSION.name) == (sys.version_info >= (3, 12))


def test_it_uses_its_own_copies_of_the_libraries():
    mapped = Path("/proc/self/maps").read_text()
    assert {"libblosc", "libzstd"} <= {path.name.partition("-")[0] for path in BUNDLED}
    assert [path.name for path in BUNDLED if path.name not in mapped] == []


def test_each_bundled_library_has_its_notice():
    files = importlib.metadata.files("shardkeep")
    notices = {file.stem.replace("-", "") for file in files if file.parent.name == "licenses"}
    libraries = {re.match(r"lib(\w+)-", path.name)[1] for path in BUNDLED}
    assert libraries | {"libstdc++"} <= notices


def test_the_extension_needs_no_cpp_library_and_shows_only_its_entry():
    with EXTENSION.open("rb") as file:
        elf = ELFFile(file)
        needed = [tag.needed for tag in elf.get_section_by_name(".dynamic").iter_tags("DT_NEEDED")]
        shown = [
            symbol.name
            for symbol in elf.get_section_by_name(".dynsym").iter_symbols()
            if symbol["st_shndx"] != "SHN_UNDEF" and symbol["st_info"]["bind"] != "STB_LOCAL"
        ]
    assert "libstdc++.so.6" not in needed
    assert shown == ["PyInit__core"]


@pytest.mark.parametrize("path", [EXTENSION, *BUNDLED], ids=lambda path: path.name)
def test_a_library_loads_on_any_machine_of_its_kind(path):
    with path.open("rb") as file:
        elf = ELFFile(file)
        largest_page = 2**16 if elf.get_machine_arch() == "AArch64" else 2**12
        for segment in elf.iter_segments("PT_LOAD"):
            assert (segment["p_vaddr"] - segment["p_offset"]) % largest_page == 0
            assert segment["p_align"] >= largest_page
        for tag in elf.get_section_by_name(".dynamic").iter_tags():
            for folder in (getattr(tag, "rpath", "") or getattr(tag, "runpath", "")).split(":"):
                assert folder == "" or folder.startswith("$ORIGIN")
