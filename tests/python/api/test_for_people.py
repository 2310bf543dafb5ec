"""What people type and see in Python: units, reprs, errors about our classes, and progress."""

import io
import os
import pty
import sys
import time

import numpy as np
import pytest

import shardkeep as sk
from shardkeep import _core, _progress


@pytest.mark.parametrize(
    ("text", "seconds"),
    [
        ("90", 90),
        ("250ms", 0.25),
        ("10m", 600),
        ("1.5 h", 5400),
        ("1h30m", 5400),
        ("2 Days", 172800),
    ],
)
def test_lengths_of_time(text, seconds):
    assert _core.parse_duration(text) == seconds


@pytest.mark.parametrize(
    "text", ["", "m", "-1s", "1h30", "10 mx", "nan", "inf s", "1e3s", "1.2.3s"]
)
def test_what_is_no_length_of_time(text):
    with pytest.raises(ValueError, match="not a length of time"):
        _core.parse_duration(text)


def test_units_wherever_a_size_a_time_or_a_dtype_is_taken(tmp_path):
    times = {"keep_interval": "6h", "grace": "2m", "notice": "30s", "timeout": "5 min"}
    with sk.Manager(tmp_path / "run", every="1ms", memory_limit="2GB", **times) as run:
        time.sleep(0.01)
        assert run.save(1, {"w": np.ones(2)})
        assert run.wait_for_steps(1, timeout="1ms") == []
    sk.save(tmp_path / "c", np.ones(2), memory_limit="1MiB", timeout="1m")
    names = [sk.load(tmp_path / "c", dtype=name).dtype.name for name in ("bf16", "FP16", "f32")]
    assert names == ["bfloat16", "float16", "float32"]


def test_reprs_name_the_path(tmp_path):
    pending = sk.save_async(tmp_path / "c", 1)
    pending.wait()
    assert repr(pending) == f"<PendingSave '{tmp_path}/c': saved>"
    with sk.Manager(tmp_path / "run", every="10m", keep=3) as run:
        run.save(7, 1, force=True)
        assert repr(run) == f"<Manager '{tmp_path}/run', every='10m', keep=3, latest step 7>"


def test_a_tree_folds_in_a_notebook(tmp_path):
    sk.save(tmp_path, {"a": {"b": {"c": 1}, "d": 2}, "e": [3]})
    html = sk.inspect(tmp_path)._repr_html_()
    assert html.count("<details open>") == html.count("</details>") == 3
    assert html.count("<div") == html.count("</div>")


def test_an_error_about_one_of_our_classes_says_how_to_use_it(tmp_path):
    with sk.Manager(tmp_path / "run") as run:
        with pytest.raises(TypeError, match=r"data is of type Json.*items="):
            run.save(0, {"data": sk.Json({})})
        with pytest.raises(ValueError, match="give the plain value"):
            run.save(0, 1, metadata=sk.Json({}))
        run.save(0, 1)
        with pytest.raises(TypeError, match="its `directory`"):
            sk.load(run)
        with pytest.raises(TypeError, match=r"sk\.load\(info\.path\)"):
            sk.load(run.directory, sk.inspect(run.directory))


class Notebook(io.StringIO):
    __module__ = "ipykernel.iostream"


@pytest.fixture
def slow_to_end(monkeypatch):
    """Makes every bar be drawn once, as its work ends."""
    draw = _progress._draw

    class Once:
        def __init__(self, ended):
            self.answers = iter([lambda: not ended.wait(), lambda: True])

        def wait(self, _):
            return next(self.answers)()

    monkeypatch.setattr(_progress, "_draw", lambda *given: draw(*given[:-1], Once(given[-1])))


@pytest.mark.usefixtures("slow_to_end")
@pytest.mark.parametrize(("kind", "shown"), [(Notebook, True), (io.StringIO, False)])
def test_a_bar_in_a_notebook_and_never_in_a_log(tmp_path, monkeypatch, kind, shown):
    monkeypatch.setattr(sys, "stderr", kind())
    sk.save(tmp_path / "c", np.ones(1 << 17))
    sk.load(tmp_path / "c")
    sk.copy(tmp_path / "c", tmp_path / "d")
    sk.convert(tmp_path / "c", tmp_path / "e")
    lines = [line.split() for line in sys.stderr.getvalue().split("\r") if line.strip()]
    expected = [[work, "100%"] for work in ("saving", "loading", "copying", "converting")]
    assert [[line[0], line[2]] for line in lines] == (expected if shown else [])


@pytest.mark.usefixtures("slow_to_end")
def test_a_bar_on_a_terminal_is_erased(tmp_path, monkeypatch):
    ours, theirs = pty.openpty()
    monkeypatch.setenv("TERM", "xterm")
    with os.fdopen(theirs, "w", encoding="utf-8") as terminal:
        monkeypatch.setattr(sys, "stderr", terminal)
        sk.save(tmp_path, np.ones(1 << 17))
        print("end", file=terminal, flush=True)
        written = b""
        while not written.endswith(b"end\r\n"):
            written += os.read(ours, 4096)
    os.close(ours)
    _, bar, blank, *_ = written.decode().split("\r")
    assert (bar[:8], blank) == ("saving █", " " * len(bar))
