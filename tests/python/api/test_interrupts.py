"""Ctrl-C ends a long call, and leaves the disk and the program fit to go on."""

import signal
import time
from pathlib import Path

import numpy as np
import pytest

import shardkeep as sk
from support.helpers import finish_script, snapshot, start_script

SCRIPT = """
    import signal, sys, numpy as np, shardkeep as sk
    signal.signal(signal.SIGINT, signal.default_int_handler)
    path = sys.argv[1]
    endless = np.broadcast_to(np.arange(2**20), (2**14, 2**20))
    try:
        {call}
    except KeyboardInterrupt:
        print("interrupted", sk.load(path, {{"small": 0}}, extra="ignore"))
"""


def interrupt_once_it_opens_data(process):
    def has_data_open():
        links = Path(f"/proc/{process.pid}/fd").iterdir()
        try:
            return any(link.readlink().parent.name == "d" for link in links)
        except FileNotFoundError:
            return False

    while process.poll() is None and not has_data_open():
        time.sleep(0.002)
    process.send_signal(signal.SIGINT)
    assert finish_script(process).stdout == "interrupted {'small': 1}\n"


@pytest.mark.parametrize("function", ["save", "save_async"])
def test_during_a_save(tmp_path, function):
    sk.save(tmp_path / "c", {"small": 1})
    before = snapshot(tmp_path)
    call = f"sk.{function}(path, endless, overwrite=True, compression='zstd', memory_limit=2**24)"
    interrupt_once_it_opens_data(start_script(SCRIPT.format(call=call), tmp_path / "c"))
    assert snapshot(tmp_path) == before
    assert list(tmp_path.iterdir()) == [tmp_path / "c"]


def test_during_a_load(tmp_path):
    tree = {"small": 1, "large": np.broadcast_to(np.uint8(1), (2**28,))}
    sk.save(tmp_path, tree, compression="zstd")
    script = SCRIPT.format(call="while True: sk.load(path)")
    interrupt_once_it_opens_data(start_script(script, tmp_path))


def test_during_a_wait_which_leaves_the_save_running(tmp_path):
    call = (
        "tree = {'small': 1, 'large': np.random.default_rng(0).normal(size=2**23)}; "
        "pending = sk.save_async(path, tree, compression='small'); "
        "signal.signal(signal.SIGALRM, signal.default_int_handler); "
        "signal.setitimer(signal.ITIMER_REAL, 0.01); pending.wait(); signal.pause()"
    )
    result = finish_script(start_script(SCRIPT.format(call=call), tmp_path))
    assert (result.stdout, result.stderr) == ("interrupted {'small': 1}\n", "")
