"""`shardkeep run`: starts a program in which `orbax.checkpoint` is `shardkeep.orbax`.

The process becomes the program, so its signals, streams and exit status are the program's own. The
alias comes from `startup/sitecustomize.py`, which every Python that inherits PYTHONPATH imports.
"""

import os
import pathlib
import shutil
import sys

_STARTUP = str(pathlib.Path(__file__).resolve().parent / "startup")
_USAGE = """\
Start a Python program with Orbax's name bound to shardkeep.

Usage: shardkeep run SCRIPT [ARGUMENTS...]
       shardkeep run -m MODULE [ARGUMENTS...]

The program, and every Python process that it starts, gets `shardkeep.orbax` where it
imports `orbax.checkpoint`. SCRIPT may also be a command on PATH. Options before it
go to Python.
"""


def run(arguments: list[str]) -> int:
    """Returns only if no program is started, with the exit status."""
    if arguments[:1] == ["--"]:
        arguments = arguments[1:]
    if not arguments or arguments[0] in ("-h", "--help"):
        print(_USAGE, end="", file=sys.stdout if arguments else sys.stderr)
        return 0 if arguments else 2
    first, command = arguments[0], [sys.executable, *arguments]
    if not first.startswith("-") and not pathlib.Path(first).exists():
        if (found := shutil.which(first)) is None:
            return _refuse(f"there is no script or command {first!r}. For a module, use -m.")
        command = [found, *arguments[1:]]
    elif option := _isolating_option(arguments):
        return _refuse(f"with {option}, Python would not install the alias. Leave it out.")
    paths = [path for path in os.environ.get("PYTHONPATH", "").split(os.pathsep) if path]
    if _STARTUP not in paths:  # Otherwise an outer `shardkeep run` has said so.
        print("shardkeep: `orbax.checkpoint` is `shardkeep.orbax` in this program", file=sys.stderr)
    sys.stderr.flush()
    search = os.pathsep.join(dict.fromkeys([_STARTUP, *paths]))
    try:
        os.execve(command[0], command, {**os.environ, "PYTHONPATH": search})
    except OSError as error:
        return _refuse(f"cannot start {first!r}: {error.strerror}")


def _isolating_option(arguments: list[str]) -> str | None:
    """One of Python's own options that turns off PYTHONPATH or `sitecustomize`."""
    words = iter(arguments)
    for word in words:
        if not word.startswith("-") or word[1:2] in ("m", "c"):
            break
        if word in ("-W", "-X"):
            next(words, None)  # Its value.
        elif word[1:2] not in ("-", "W", "X") and set(word) & set("EIS"):
            return word
    return None


def _refuse(why: str) -> int:
    print(f"shardkeep run: {why}", file=sys.stderr)
    return 2
