"""The native `shardkeep` program, on checkpoints that Orbax wrote."""

import subprocess
import sys
from pathlib import Path

from bench import disk
from bench.contenders import CONTENDERS
from bench.session import UnavailableError, timed

PROGRAM = Path(__file__).resolve().parent.parent / "build/release/shardkeep"

# A child's peak counts from its parent's, so a bare interpreter stands between us and it.
_PRINT_PEAK_KIB = """
import resource, subprocess, sys
subprocess.run(sys.argv[1:], check=True, stdout=subprocess.DEVNULL)
print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)
"""


def _program():
    if not PROGRAM.is_file():
        raise UnavailableError(f"{PROGRAM} is not built")
    return PROGRAM


def listing(session, names):
    """Our time includes starting the process; Orbax's leaves out its start and its imports."""
    program = _program()
    path = session.checkpoint("wide", "orbax")

    def leaves_listed_by(name):
        if name == "shardkeep":
            return subprocess.check_output([program, "ls", path], text=True).split()
        return list(CONTENDERS[name].metadata(path))

    def measure(name, first):
        disk.warm(path)
        seconds, listed = timed(lambda: " ".join(leaves_listed_by(name)))
        if first and not session.tree("wide").keys() <= set(listed.split()):
            raise AssertionError(f"{name} did not list every leaf")
        return seconds

    return session.interleave(names, measure)


def peak_mib(*arguments):
    command = [sys.executable, "-S", "-c", _PRINT_PEAK_KIB, _program(), *arguments]
    return int(subprocess.check_output(command)) / 1024


def verify_memory(session, names):
    return {name: [peak_mib("verify", session.checkpoint("large", "orbax"))] for name in names}


def writing_memory(session, names, command):
    """The larger of the peaks in writing a compressed checkpoint and in writing safetensors."""
    source, folder = session.checkpoint("large", "orbax"), session.new_path()
    inputs = [source] if command == "convert" else [source] * 4 + ["--out"]
    outputs = ([folder / "ckpt", "--compression=fast"], [folder / "model.safetensors"])
    peak = max(peak_mib(command, *inputs, *output) for output in outputs)
    session.discard(folder)
    return {name: [peak] for name in names}
