"""Finds the code blocks of a page of the manual, and runs them in order in the current folder.

A `python` block is executed, in one namespace for the whole page, and a `pycon` block is a doctest.
An `sh` block goes to bash. So does each "$ " line of a `console` block, whose output must be the
lines below it, whatever the numbers and the spacing; "..." stands for any text, and /data for the
current folder. A comment on the line above a block, which readers do not see, changes that:

    <!-- not run: REASON -->       It cannot run. Every other block must.
    <!-- file: NAME -->            It is written to that file, which a later block must use.
    <!-- excerpt of: PATH -->      Its lines are in that file of the project, which a test runs.
    <!-- output -->                It is what the block before has printed.
    <!-- exits: STATUS -->         Its commands end with that status.
    <!-- run in a new process -->  For Python that would change this process for good.
    <!-- each line alone -->       Its commands do not build on each other.

A comment that has "test" on its first line is a block of Python that readers do not see. It can
call `copy_from_the_project(path)`.
"""

import contextlib
import dataclasses
import doctest
import io
import re
import shutil
import subprocess
import sys
import textwrap
from pathlib import Path

ROOT = Path(__file__).resolve().parents[3]
PAGES = ["README.md", *sorted(str(page.relative_to(ROOT)) for page in ROOT.glob("docs/**/*.md"))]
BLOCK = re.compile(
    r"^<!-- test\n(?P<hidden>.*?)^-->$"
    r"|^(?: *<!-- (?P<mark>[^\n]*) -->\n)?"
    r"(?P<fence> *(?:```+|~~~+))(?P<language>[^\n]*)\n(?P<text>.*?)^(?P=fence)$",
    re.MULTILINE | re.DOTALL,
)
# The languages that can have each mark. None is for any.
MARKS = {
    "": ("python", "pycon", "sh", "console"),
    "not run": None,
    "file": None,
    "excerpt of": None,
    "output": ("text",),
    "exits": ("sh", "console"),
    "run in a new process": ("python",),
    "each line alone": ("sh",),
}
# These would build, install or download, which a test must not do behind anybody's back.
INSTALLERS = re.compile(
    r"(?:^|[;&|(]|\$ |-m )\s*(?:\S*/)?"
    r"(make|cmake|pip3?|uv|conda|micromamba|apt|apt-get|dnf|sudo|git|curl|wget|docker)\s",
    re.MULTILINE,
)


@dataclasses.dataclass
class Block:
    page: str
    line: int  # That of its first line of code.
    language: str
    text: str
    mark: str = ""
    argument: str = ""

    def __str__(self):
        return f"{self.page}:{self.line}"

    @property
    def runs(self):
        return self.mark not in ("not run", "excerpt of")


def blocks_of(page):
    text = (ROOT / page).read_text()
    blocks = []
    for match in BLOCK.finditer(text):
        group = "text" if match["hidden"] is None else "hidden"
        line = text.count("\n", 0, match.start(group)) + 1
        language = "python" if group == "hidden" else match["language"]
        mark, _, argument = (match["mark"] or "").partition(": ")
        blocks.append(Block(page, line, language, textwrap.dedent(match[group]), mark, argument))
    return blocks


def prose_of(page):
    """The page without its blocks."""
    return BLOCK.sub("", (ROOT / page).read_text())


def objection(block, later):
    """Why the block is neither run nor rightly marked, or None. `later` has the blocks after it."""
    if block.mark not in MARKS:
        return f"its mark {block.mark!r} is none of {list(filter(None, MARKS))}"
    if MARKS[block.mark] and block.language not in MARKS[block.mark]:
        return f"a {block.language!r} block does not run. Put `<!-- not run: REASON -->` above it"
    if block.mark == "not run":
        return None if len(block.argument.split()) > 1 else "its mark does not say why"
    if block.mark == "excerpt of":
        lines = (line.strip() for line in (ROOT / block.argument).read_text().splitlines())
        absent = [line for line in block.text.splitlines() if line and line.strip() not in lines]
        return f"{block.argument} lacks {absent[0]!r}, or has it earlier" if absent else None
    if block.mark == "file" and not any(
        each.runs and block.argument in each.text for each in later
    ):
        return f"no later block uses {block.argument}"
    if block.language in ("sh", "console") and (found := INSTALLERS.search(block.text)):
        return f"a test may not call {found[1]}. Put `<!-- not run: REASON -->` above it"
    return None


def objections(blocks):
    found = ((block, objection(block, blocks[i + 1 :])) for i, block in enumerate(blocks))
    return [f"{block}: {reason}" for block, reason in found if reason]


def shell(command, status=0):
    """Returns what it has printed, to either stream. `status` may be a tuple of those allowed."""
    done = subprocess.run(
        ["bash", "-e", "-c", command],
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        timeout=600,
        check=False,
    )
    allowed = status if isinstance(status, tuple) else (status,)
    assert done.returncode in allowed, f"{command}\nexited with {done.returncode}:\n{done.stdout}"
    return done.stdout


def is_shown_by(shown, printed):
    def plain(text):
        text = re.sub(r"(/[a-z-]+\.\d+)\.[0-9a-f]{8}\b", r"\1", text)  # A step that is set aside.
        # Sizes and times vary. A whole number by itself, such as a step, does not.
        text = re.sub(r"[\d.]+ (?:[KMG]iB|B|ms|s)\b|\d+\.\d+|\d+-\d+-\d+ [\d:]+", "0", text)
        return " ".join(text.replace("TFRT_CPU_", "cpu:").split())  # Its name in an older JAX.

    pattern = ".*".join(re.escape(plain(part)) for part in shown.split("..."))
    return re.fullmatch(pattern, plain(printed.replace(str(Path.cwd()), "/data"))) is not None


def _check_output(block, shown, printed):
    assert is_shown_by(shown, printed), f"{block} shows\n{shown}\nbut the output is\n{printed}"


def _execute(block, namespace):
    # The empty lines make a traceback point into the page.
    code = compile("\n" * (block.line - 1) + block.text, str(ROOT / block.page), "exec")
    with contextlib.redirect_stdout(io.StringIO()) as printed:
        exec(code, namespace)
    return printed.getvalue()


def _run_doctest(block):
    test = doctest.DocTestParser().get_doctest(block.text, {}, str(block), block.page, block.line)
    report = []
    assert not doctest.DocTestRunner().run(test, out=report.append).failed, "".join(report)


def run(blocks, run_alone=shell):
    """`run_alone` gets each command of a block that is marked "each line alone"."""
    assert not objections(blocks), "\n".join(objections(blocks))
    namespace = {
        "__name__": "__main__",
        "copy_from_the_project": lambda path: shutil.copy(ROOT / path, "."),
    }
    printed = ""
    for block in (block for block in blocks if block.runs):
        status = int(block.argument) if block.mark == "exits" else 0
        if block.mark == "file":
            Path(block.argument).write_text(block.text)
        elif block.mark == "output":
            _check_output(block, block.text, printed)
        elif block.mark == "run in a new process":
            printed = subprocess.check_output([sys.executable, "-c", block.text], text=True)
        elif block.mark == "each line alone":
            for command in block.text.splitlines():
                run_alone(command)
        elif block.language == "python":
            printed = _execute(block, namespace)
        elif block.language == "pycon":
            _run_doctest(block)
        elif block.language == "sh":
            printed = shell(block.text, status)
        else:
            for part in re.split(r"^\$ ", block.text, flags=re.MULTILINE)[1:]:
                command, _, shown = part.partition("\n")
                _check_output(block, shown, shell(command, status))
