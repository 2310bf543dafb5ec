"""Hooks for MkDocs, by which pages that are written for a code host also work as a site.

A page may link to a file of the repository outside docs/, such as an example. The site has no
repository to point to, so each such file becomes a page of its own under `source/`.
"""

import os
import re
from pathlib import Path

from mkdocs.structure.files import File, InclusionLevel

DOCS = Path(__file__).resolve().parents[1]
ROOT = DOCS.parent
LINK = re.compile(r"(?<=\]\()(?!\w+:)[^)#\s]+")
# What the tests need to know of an example: see tests/python/project/examples.py.
COMMENT = re.compile(r"^<!--.*?-->\n", re.MULTILINE | re.DOTALL)
LANGUAGES = {
    ".cc": "cpp",
    ".h": "cpp",
    ".py": "python",
    ".toml": "toml",
    ".yml": "yaml",
    ".sh": "sh",
}


def _place(path):
    """Where the site has a file of the repository, relative to the site's top."""
    if path.is_relative_to(DOCS) and not path.is_relative_to(DOCS / "tools"):
        return path.relative_to(DOCS)
    # MkDocs leaves out what starts with a dot.
    name = str(path.relative_to(ROOT)).removesuffix(".md").lstrip(".")
    return Path("source", f"{name}.md")


def _targets(path, text):
    return [(path.parent / link).resolve() for link in LINK.findall(text)]


def _relinked(path, text):
    def relink(match):
        target = (path.parent / match[0]).resolve()
        return os.path.relpath(_place(target), _place(path).parent) if target.exists() else match[0]

    return LINK.sub(relink, COMMENT.sub("", text))


def _as_page(path):
    if path.suffix == ".md":
        text = _relinked(path, path.read_text())
    elif path.is_dir():
        names = sorted(each.name for each in path.iterdir())
        text = f"# `{path.relative_to(ROOT)}/`\n\n" + "\n".join(f"- `{name}`" for name in names)
    else:
        fence = "`" * 8
        code = f"{fence}{LANGUAGES.get(path.suffix, 'text')}\n{path.read_text()}{fence}"
        text = f"# `{path.relative_to(ROOT)}`\n\n{code}"
    return f"---\nsearch:\n  exclude: true\n---\n\n{text}\n"


def on_files(files, config):
    waiting, seen = list(DOCS.rglob("*.md")), set()
    while waiting:
        page = waiting.pop()
        for target in _targets(page, page.read_text()):
            if target in seen or not target.exists() or _place(target).parts[0] != "source":
                continue
            seen.add(target)
            page_of_it = {"content": _as_page(target), "inclusion": InclusionLevel.NOT_IN_NAV}
            files.append(File.generated(config, str(_place(target)), **page_of_it))
            if target.suffix == ".md":
                waiting.append(target)
    return files


def on_page_markdown(markdown, page, **_):
    is_written_above = page.file.src_uri.startswith("source/")
    return markdown if is_written_above else _relinked(DOCS / page.file.src_uri, markdown)
