"""Writes the reference pages from the docstrings and from each command's --help.

The pages are committed, so that they can be read on a code host, and a test keeps them fresh.
After a change to a public docstring or to a command, run

    make build && PYTHONPATH=python .venv/bin/python docs/tools/reference.py
"""

import ast
import inspect
import re
import subprocess
import sys
import textwrap
from pathlib import Path

import shardkeep as sk
import shardkeep.ray

FOLDER = Path(__file__).parents[1] / "reference"
NOTICE = "<!-- Do not edit: docs/tools/reference.py writes this page from {}. -->"
# The rest of `sk.__all__` goes under "Results" or "Errors", so no public name can be forgotten.
GROUPS = {
    "Saving and loading": ("save", "save_async", "load", "inspect", "PerProcess"),
    "Training runs": ("Manager", "Json", "Local", "Overhead"),
    "Weights": ("Rule", "convert", "export", "average"),
    "Checking and copying": ("verify", "repair", "diff", "copy"),
}
SECTION = re.compile(r"^(Args|Attributes|Raises|Returns):\n((?:(?: +.*)?\n)+)", re.MULTILINE)
SIGNATURE_WIDTH = 80


def _join(*parts):
    return "\n\n".join(part for part in parts if part)


def _prose(text):
    """Markdown would take `<prefix>` outside backticks for HTML, and `*` for emphasis."""
    pieces = re.split(r"(`[^`]*`)", text)
    pieces[::2] = (re.sub(r"([*_])", r"\\\1", piece).replace("<", "&lt;") for piece in pieces[::2])
    text = "".join(pieces)

    def link(match):
        before, name = match[1] or "", match[2]
        # Elsewhere `save` and `load` may mean the manager's methods.
        is_public = name in sk.__all__ and (before or name[0].isupper())
        return f"{before}[`{name}`](#{name.lower()})" if is_public else match[0]

    return re.sub(r"(As\s+for\s+)?`(\w+)`", link, text)


def _definition(thing):
    return ast.parse(textwrap.dedent(inspect.getsource(thing))).body[0]


def _class_definition(kind):
    """Several classes give `shardkeep` as their module, where `inspect` cannot find them."""
    for path in Path(sk.__file__).parent.glob("*.py"):
        for node in ast.parse(path.read_text()).body:
            if isinstance(node, ast.ClassDef) and node.name == kind.__name__:
                return node
    raise LookupError(f"no module at the top of the package defines {kind.__name__}")


def _source_of(annotation):
    is_quoted = isinstance(annotation, ast.Constant) and isinstance(annotation.value, str)
    return (annotation.value if is_quoted else ast.unparse(annotation)).replace("'", '"')


def _types(thing):
    """The annotations as they are written, since an alias says more than its value."""
    if inspect.isclass(thing):
        body = _class_definition(thing).body
        fields = [
            (node.target.id, node.annotation) for node in body if isinstance(node, ast.AnnAssign)
        ]
        nodes = [node for node in body if getattr(node, "name", "") == "__init__"]
    else:
        fields, nodes = [], [_definition(thing)]
    for node in nodes:
        arguments = (*node.args.args, *node.args.kwonlyargs)
        fields += [(each.arg, each.annotation) for each in arguments]
        fields.append(("return", None if inspect.isclass(thing) else node.returns))
    return {name: _source_of(annotation) for name, annotation in fields if annotation}


def _signature(name, thing, returns):
    words = []
    for parameter in inspect.signature(thing).parameters.values():
        if parameter.kind is parameter.KEYWORD_ONLY and "*" not in words:
            words.append("*")
        word = str(parameter.replace(annotation=parameter.empty)).replace("'", '"')
        words.append(re.sub(r"<Signals\.(\w+): \d+>", r"signal.\1", word))
    words = [word for word in words if word != "self"]
    end = f") -> {returns}" if returns and returns != "None" else ")"
    text = f"{name}({', '.join(words)}{end}"
    if len(text) > SIGNATURE_WIDTH:
        lines = textwrap.wrap(" ".join(f"{word}," for word in words), SIGNATURE_WIDTH - 4)
        text = "\n".join([f"{name}(", *(f"    {line}" for line in lines), end])
    return f"<!-- not run: it is a signature -->\n```py\n{text}\n```"


def _section(title, body, types):
    body = textwrap.dedent(body).strip()
    if title == "Returns":
        return f"**Returns.** {_prose(body)}"
    entries = []
    for entry in re.split(r"\n(?=\S)", body):
        name, text = entry.split(": ", 1)
        kind = types.get(name, "Any")
        label = _prose(f"`{name}`") + ("" if kind == "Any" else f" (`{kind}`)")
        entries.append(f"- {label}: {_prose(' '.join(text.split()))}")
    return f"**{'Arguments' if title == 'Args' else title}**\n\n" + "\n".join(entries)


def _docstring(thing, types):
    """Our docstrings have paragraphs, then sections in Google's style, and then an example."""
    text, prompt, example = (inspect.getdoc(thing) + "\n").partition(">>> ")
    parts = [_prose(SECTION.sub("", text).strip())]
    parts += [_section(title, body, types) for title, body in SECTION.findall(text)]
    if example:
        parts.append(f"```pycon\n{prompt}{example}```")
    return _join(*parts)


def _function(heading, called, function):
    types = _types(function)
    signature = _signature(called, function, types.get("return"))
    return _join(heading, signature, _docstring(function, types))


def _class(name, kind, *, is_made_by_users):
    types = _types(kind)
    parts = [f"### {name}"]
    if is_made_by_users:
        parts.append(_signature(f"sk.{name}", kind, None))
    parts.append(_docstring(kind, types))
    if issubclass(kind, BaseException):
        bases = " and ".join(f"`{base.__name__}`" for base in kind.__bases__)
        parts.append(_prose(f"It derives from {bases}."))
    for member, value in vars(kind).items():
        heading = f"#### {name}.{member}"
        if member.startswith("_"):
            continue
        if isinstance(value, property):
            returns = _types(value.fget)["return"]
            parts += [heading, f"A property of the type `{returns}`. {_docstring(value, {})}"]
        elif inspect.isfunction(value):
            parts.append(_function(heading, member, value))
    return _join(*parts)


def _entry(name, *, is_made_by_users=True):
    thing = getattr(sk, name)
    if inspect.isclass(thing):
        return _class(name, thing, is_made_by_users=is_made_by_users)
    return _function(f"### {name}", f"sk.{name}", thing)


def _aliases(page):
    """The definitions of the aliases that `page` uses, and of those that these use."""
    defined = {
        node.target.id: _source_of(node.value)
        for path in sorted(Path(sk.__file__).parent.rglob("*.py"))
        for node in ast.parse(path.read_text()).body
        if isinstance(node, ast.AnnAssign) and ast.unparse(node.annotation) == "TypeAlias"
    }
    used = set(re.findall(r"\w+", " ".join(re.findall(r"\(`([^`]+)`\)", page)))) & set(defined)
    used |= {word for name in used for word in re.findall(r"[\w.]+", defined[name])} & set(defined)
    return "\n".join(f"- `{name}` is `{defined[name]}`." for name in sorted(used))


def python_page():
    grouped = {name for names in GROUPS.values() for name in names}
    rest = sorted(set(sk.__all__) - grouped)
    errors = [name for name in rest if name.endswith("Error") or name == "Preempted"]
    errors.sort(key=lambda name: name != "Error")
    returned = {"Results": [name for name in rest if name not in errors], "Errors": errors}

    sections = {title: {name: _entry(name) for name in names} for title, names in GROUPS.items()}
    sections["Ray Train"] = {
        f"ray.{name}": _function(
            f"### ray.{name}", f"shardkeep.ray.{name}", getattr(shardkeep.ray, name)
        )
        for name in shardkeep.ray.__all__
    }
    for title, names in returned.items():
        sections[title] = {name: _entry(name, is_made_by_users=False) for name in names}

    contents = "\n".join(
        f"- **{title}:** "
        + ", ".join(f"[`{name}`](#{name.lower().replace('.', '')})" for name in entries)
        for title, entries in sections.items()
    )
    body = _join(*(_join(f"## {title}", *entries.values()) for title, entries in sections.items()))
    return _join(
        NOTICE.format("the docstrings"),
        "# Python reference",
        "This page has every public name, after `import shardkeep as sk`. The module\n"
        "`shardkeep.orbax` follows Orbax's own reference, and\n"
        "[Switching from Orbax](../migration.md) says what it supports.\n"
        "The [glossary](../glossary.md) defines the words.",
        contents,
        body,
        "## Types",
        "The types above use these abbreviations.",
        _aliases(body),
    )


def _help(*command):
    arguments = [sys.executable, "-m", "shardkeep", *command, "--help"]
    return subprocess.check_output(arguments, text=True).strip()


def _help_paragraph(paragraph):
    title, _, body = paragraph.partition("\n")
    if title.startswith("Usage: "):
        return (
            f"<!-- not run: it is a synopsis -->\n```text\n{paragraph.removeprefix('Usage: ')}\n```"
        )
    if title == "Examples:":
        return f"<!-- each line alone -->\n```sh\n{textwrap.dedent(body)}\n```"
    if title not in ("Commands:", "Arguments:", "Options:"):
        return _help_prose(paragraph)
    rows = [f"| {title.removesuffix('s:')} | Meaning |", "|---|---|"]
    # An entry starts two spaces in, and at least two more part its name from its meaning.
    for entry in re.split(r"\n(?=  \S)", body):
        name, meaning = re.split(r"\s{2,}", entry.strip(), maxsplit=1)
        name = f"[`{name}`](#{name})" if title == "Commands:" else f"`{name}`"
        rows.append(f"| {name} | {_help_prose(' '.join(meaning.split()))} |")
    return "\n".join(rows)


def _help_prose(text):
    return re.sub(r"(?<![\w`-])(--[a-z][a-z-]*)", r"`\1`", text).replace("|", "&#124;")


def _command(text):
    summary, *paragraphs = text.split("\n\n")
    return _join(summary.removesuffix(".") + ".", *map(_help_paragraph, paragraphs))


def commands_page():
    overview = _help()
    listing = overview.partition("Commands:\n")[2].partition("\n\n")[0]
    names = re.findall(r"^  (\w+)", listing, re.MULTILINE)
    return _join(
        NOTICE.format("each command's help"),
        "# Command reference",
        "This page has what each command prints with `--help`.\n"
        "[The command line](../command-line.md) explains the commands in more depth.",
        _command(overview),
        *(_join(f"## {name}", _command(_help(name))) for name in names),
    )


def pages():
    """The text that each file should have."""
    return {
        FOLDER / "python.md": python_page() + "\n",
        FOLDER / "commands.md": commands_page() + "\n",
    }


if __name__ == "__main__":
    for path, text in pages().items():
        path.write_text(text)
