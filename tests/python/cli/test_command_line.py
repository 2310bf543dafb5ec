import contextlib
import html.parser
import os
import pickle
import pty
import signal
import subprocess
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest

import shardkeep as sk
from support import corpus
from support.command_line import MODULE, NATIVE, run, run_json
from support.helpers import make_mesh, run_script, shard

either_program = pytest.mark.parametrize("program", [NATIVE, MODULE], ids=["native", "module"])
ODD_KEY = '<b>"\x1b[31m\n模型'


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    path = tmp_path_factory.mktemp("a näme with spaces")
    kernel = np.arange(64 * 16, dtype=np.float32).reshape(64, 16)
    tree = {
        "params": {"kernel": shard(kernel, make_mesh(x=2, y=2), "x", None), "bias": np.ones(4)},
        "odd": {ODD_KEY: "a\x1bb", "x[0]": 5},
        "special": np.array([np.nan, -np.inf, 0, 2], ml_dtypes.bfloat16),
        "wide": np.array([2**64 - 1, 2**64 - 2], np.uint64),
    }
    sk.save(path, tree, metadata={"loss": float("nan")})
    return path


@pytest.fixture(scope="module")
def wide(tmp_path_factory):
    """Its listing is larger than a pipe."""
    path = tmp_path_factory.mktemp("wide")
    sk.save(path, {f"leaf{i}": i for i in range(10_000)})
    return path


@either_program
def test_help_version_and_wrong_calls(program, tmp_path):
    assert run("--version", program=program).stdout == f"shardkeep {sk.__version__}\n"
    for command in ("ls", "show", "verify", "repair", "diff"):
        assert f"Examples:\n  shardkeep {command} " in run(command, "-h", program=program).stdout
    assert "Commands:" in run(program=program, status=2).stderr
    assert "Did you mean verify?" in run("verfy", program=program, status=2).stderr
    assert run_json("ls", program=program, status=2)["kind"] == "invalid"
    assert run_json("ls", "ftp://host/x", program=program, status=2)["kind"] == "invalid"
    assert run_json("verify", tmp_path, program=program, status=2)["kind"] == "not_found"


@pytest.mark.parametrize("depth", ["0", "-1", "x", "1.5"])
def test_a_bad_depth_is_refused(saved, depth):
    assert "--depth" in run("ls", saved, f"--depth={depth}", status=2).stderr


def test_both_programs_and_inspect_print_the_same(saved):
    text = run("ls", saved).stdout
    assert text == run("ls", f"{saved.as_uri()}/", program=MODULE).stdout
    assert text == f"{sk.inspect(saved)}\n" == f"{sk.inspect(saved)!r}\n"
    (row,) = (line.split() for line in text.splitlines() if "kernel" in line)
    assert " ".join(row).endswith("kernel float32 (64, 16) P('x', None) 4.0 KiB")
    assert "mesh: x=2, y=2" in text
    assert "\x1b" not in text


def test_the_script_imports_no_numpy_and_the_package_still_has_every_name(saved):
    source = """
        import sys
        import shardkeep.__main__ as script, shardkeep as sk

        assert script.main() == 0
        assert not {"numpy", "jax"} & sys.modules.keys()
        assert set(sk.__all__) <= set(dir(sk)) and not hasattr(sk, "nothing")
        assert all(hasattr(sk, name) for name in sk.__all__)
    """
    assert "healthy" in run_script(source, "verify", saved).stdout


def test_ls_as_json(saved):
    printed = run_json("ls", saved)
    assert printed["metadata"] == {"loss": "NaN"}
    leaves = {tuple(leaf["path"]): leaf for leaf in printed["leaves"]}
    assert leaves["odd", ODD_KEY]["kind"] == "string"
    kernel = leaves["params", "kernel"]
    assert (kernel["dtype"], kernel["shape"], kernel["bytes"]) == ("float32", [64, 16], 4096)
    assert kernel["sharding"] == {"mesh": {"x": 2, "y": 2}, "spec": [["x"], []]}
    folded = {leaf["name"]: leaf for leaf in run_json("ls", saved, "--depth", 1)["leaves"]}
    assert (folded["params"]["leaves"], folded["params"]["bytes"]) == (2, 4096 + 32)
    assert "kernel" not in run("ls", saved, "--depth", 1).stdout


def test_a_path_that_is_not_utf8(tmp_path):
    path = os.fsdecode(os.fsencode(tmp_path) + b"/\xff")
    sk.save(path, {"\udc80": 1})
    for program in (NATIVE, MODULE):
        assert run_json("verify", path, program=program)["state"] == "healthy"
    assert "\\xff" in run("ls", path).stdout
    assert len(run_json("ls", path)["leaves"]) == 1


def test_ls_of_a_run(tmp_path):
    root = corpus.unpack("v0_11_39_manager_run", tmp_path).root
    printed = run_json("ls", root)
    losses = {step["step"]: step["metrics"]["loss"] for step in printed["steps"]}
    assert losses == {100: 1.5, 200: 0.5, 300: 1.5}
    stored = sum(path.stat().st_size for path in (root / "ckpt_100").rglob("*") if path.is_file())
    assert printed["steps"][0]["stored_bytes"] == stored
    assert [step["state"] for step in printed["skipped"]] == ["unfinished"]
    assert '{"loss":0.5}' in run("ls", root).stdout
    assert run_json("ls", root, "--depth", 1)["path"] == str(root / "ckpt_300")


def test_ls_keys_shows_those_of_nested_stores(tmp_path):
    case = corpus.unpack("v0_4_1_mixed_weightnorm", tmp_path)
    key = "params.WeightNorm_0.Dense_1/kernel/scale/.zarray"
    assert key in run("ls", case.tree, "--keys").stdout.split()
    keys = {each["key"]: each for each in run_json("ls", case.root, "--keys")["keys"]}
    assert f"default/{key}" in keys
    for each in keys.values():
        if each["file"]:
            assert each["offset"] + each["bytes"] <= (case.root / "0" / each["file"]).stat().st_size


def test_ls_marks_lost_leaves(tmp_path):
    text = run("ls", corpus.unpack("broken_data_file_truncated", tmp_path).tree).stdout
    assert [line.split()[1] for line in text.splitlines() if line.endswith(" lost")] == ["w1", "w2"]
    assert "shardkeep verify" in text


def test_inspect_in_a_notebook_escapes_names(saved):
    tags, words = [], []
    parser = html.parser.HTMLParser()
    parser.handle_starttag = lambda tag, attributes: tags.append(tag)
    parser.handle_data = words.append
    parser.feed(sk.inspect(saved)._repr_html_())
    assert tags.count("b") == 1
    assert any(word.endswith('<b>"\\x1b[31m\\x0a模型') for word in words)


def test_inspect_abridges_a_large_tree_unless_it_is_printed(wide):
    info = pickle.loads(pickle.dumps(sk.inspect(wide)))
    assert len(str(info).splitlines()) > 10_000
    assert len(repr(info).splitlines()) < 210
    assert "9800 more rows" in repr(info)


@pytest.mark.parametrize(
    ("text", "index"),
    [
        ("", np.s_[:]),
        ("[3]", np.s_[3]),
        ("[-1, 2]", np.s_[-1, 2]),
        ("[10:-50, :3]", np.s_[10:-50, :3]),
        ("[..., 5]", np.s_[..., 5]),
        ("[60:99]", np.s_[60:99]),
    ],
)
def test_show_agrees_with_numpy(saved, text, index):
    expected = sk.load(saved)["params"]["kernel"][index].astype(np.float64)
    printed = run_json("show", saved, f"params.kernel{text}")
    assert printed["values"] == expected.tolist()
    statistics = printed["statistics"]
    for name in ("min", "max", "mean", "std"):
        assert statistics[name] == pytest.approx(getattr(expected, name)())
    counts, _ = np.histogram(expected, statistics["histogram"]["edges"])
    assert statistics["histogram"]["counts"] == counts.tolist()


def test_show_of_unusual_leaves(saved):
    special = run_json("show", saved, "special")
    assert special["values"] == ["NaN", "-Infinity", 0, 2]
    counted = [special["statistics"][name] for name in ("nan", "infinite", "zeros", "mean")]
    assert counted == [1, 1, 1, 1]
    assert run_json("show", saved, "special[:2]")["statistics"]["mean"] is None
    assert run_json("show", saved, "special[3:1]")["values"] == []
    assert run_json("show", saved, "wide")["values"] == [2**64 - 1, 2**64 - 2]
    assert run_json("show", saved, "odd.x[0]")["values"] == 5
    assert run("show", saved, f"odd.{ODD_KEY}").stdout.endswith("\na\\x1bb\n")
    assert "█" in run("show", saved, "params.kernel").stdout


def test_show_explains_a_wrong_call(saved, tmp_path):
    assert "Did you mean params.kernel?" in run("show", saved, "params.kernal", status=2).stderr
    for text in ("[64]", "[0,0,0]", "[::2]", "[x]", "[,]"):
        run("show", saved, f"params.kernel{text}", status=2)
    damaged = corpus.unpack("broken_data_file_truncated", tmp_path).tree
    assert run_json("show", damaged, "w1", status=1)["kind"] == "corrupt"


def test_diff(tmp_path):
    rng = np.random.default_rng(0)
    old = rng.normal(size=(3000, 3001)).astype(np.float32)
    new = old.copy()
    new[[0, 1500, -1], [0, 4, -1]] += np.float32([1, -3, 2])
    same = {"nan": np.array([np.nan, 1]), "none": None, "empty": np.zeros((0, 2))}
    a = {"w": old, "gone": 1, "shape": np.ones(2), "cast": np.float32([1.001]), "big": 2**62}
    b = {"w": new, "new": 1, "shape": np.ones(3), "cast": np.float16([1]), "big": 2**62 + 1}
    sk.save(tmp_path / "a", a | same | {"text": "x", "z": np.array([3j]), "list": [1], "f": 1.0})
    sk.save(
        tmp_path / "b", b | same | {"text": "y", "z": np.array([4 + 0j]), "list": (1,), "f": np.nan}
    )

    printed = run_json("diff", tmp_path / "a", tmp_path / "b", status=1)
    found = {each["name"]: each for each in printed["differences"]}
    assert {name: each["change"] for name, each in found.items()} == {
        **dict.fromkeys(["w", "big", "text", "z", "f"], "value"),
        **dict.fromkeys(["shape", "cast"], "type"),
        "gone": "only_in_a",
        "new": "only_in_b",
    }
    assert printed["equal_leaves"] == 4
    distance = np.abs(old.astype(np.float64) - new)
    assert (found["w"]["differing"], found["w"]["largest"]) == (3, distance.max())
    norms = np.linalg.norm(distance) / np.linalg.norm(old.astype(np.float64))
    assert found["w"]["relative"] == pytest.approx(norms)
    assert [found[name]["largest"] for name in ("big", "z", "f")] == [1, 5, "NaN"]
    assert found["cast"]["largest"] == pytest.approx(0.001, rel=1e-3)
    assert "only in b" in run("diff", tmp_path / "a", tmp_path / "b", status=1).stdout
    assert "No difference" in run("diff", tmp_path / "a", tmp_path / "a").stdout


def test_diff_does_not_call_lost_leaves_equal(tmp_path):
    damaged = corpus.unpack("broken_data_file_truncated", tmp_path).tree
    differences = run_json("diff", damaged, damaged, status=1)["differences"]
    assert [(each["name"], each["change"]) for each in differences] == [
        ("w1", "lost"),
        ("w2", "lost"),
    ]


def on_a_terminal(*arguments, **variables):
    environment = {name: value for name, value in os.environ.items() if name != "NO_COLOR"}
    ours, theirs = pty.openpty()
    subprocess.run(
        [*NATIVE, *arguments],
        stdout=theirs,
        env=environment | {"TERM": "xterm"} | variables,
        check=True,
    )
    os.close(theirs)
    output = b""
    with contextlib.suppress(OSError):
        while more := os.read(ours, 4096):
            output += more
    os.close(ours)
    return output


def test_colour_only_on_a_terminal_that_wants_it(saved):
    assert b"\x1b[32mhealthy" in on_a_terminal("verify", saved)
    assert b"\x1b" not in on_a_terminal("verify", saved, NO_COLOR="1")
    assert b"\x1b" not in on_a_terminal("verify", saved, TERM="dumb")
    assert b"\x1b" not in on_a_terminal("verify", saved, "--json")


def blocked_on_a_pipe(program, wide):
    process = subprocess.Popen(
        # A test run in the background would pass on that SIGINT is to be ignored.
        ["env", "--default-signal=INT", *program, "ls", wide],
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
    )
    process.stdout.readline()
    return process


@either_program
def test_a_closed_pipe_is_quiet(program, wide):
    with blocked_on_a_pipe(program, wide) as process:
        process.stdout.close()
        assert (process.stderr.read(), process.wait(60)) == (b"", 0)


@either_program
@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_stops_it_cleanly(program, wide, number):
    with blocked_on_a_pipe(program, wide) as process:
        process.send_signal(number)
        _, stderr = process.communicate(timeout=60)
        assert (stderr, process.returncode) == (b"shardkeep: interrupted\n", 128 + number)


def test_a_full_disk_is_an_error(saved):
    full = ["sh", "-c", '"$@" > /dev/full', "sh", *NATIVE]
    assert "cannot write" in run("ls", saved, program=full, status=2).stderr


def test_help_fits_80_columns():
    environment = os.environ | {"COLUMNS": ""}
    commands = run("__complete", "").stdout.split()
    assert {"copy", "completion"} <= set(commands)
    for arguments in [[], *([command] for command in commands)]:
        text = run(*arguments, "--help", env=environment).stdout
        assert max(map(len, text.splitlines())) <= 80, text


def test_tables_fit_the_terminal_and_lose_nothing(tmp_path):
    name, metrics = "k" * 150, {f"metric_{i}": i for i in range(10)}
    with sk.Manager(tmp_path / "run", best_metric="metric_1") as manager:
        manager.save(100, {"layer": {name: np.ones(2)}}, metrics=metrics)
    for arguments in (["ls"], ["ls", "--step=100"], ["verify"]):
        plain = run(*arguments, tmp_path / "run").stdout
        narrow = on_a_terminal(*arguments, tmp_path / "run", COLUMNS="72", NO_COLOR="1").decode()
        assert all(len(line) <= 72 or " " not in line.strip() for line in narrow.splitlines())
        assert sorted("".join(narrow.split())) == sorted("".join(plain.split()))


def test_completion_in_bash_keeps_names_as_text(tmp_path):
    hostile = "$(touch pwned); `id` *"
    with sk.Manager(tmp_path / "run") as manager:
        manager.save(120, {"params": {"a": 1, "b": 2, hostile: 3, "x\ny": 4}, "step": 1})

    def complete(*words):
        script = """
            eval "$(shardkeep completion bash)"
            COMP_WORDS=(shardkeep "$@") COMP_CWORD=$#
            _shardkeep
            eval "printf '%s\\n' ${COMPREPLY[*]}"
        """
        environment = os.environ | {"PATH": f"{Path(NATIVE[0]).parent}:{os.environ['PATH']}"}
        done = run(*words, program=["bash", "-c", script, "-"], cwd=tmp_path, env=environment)
        return done.stdout.splitlines()

    assert complete("co") == ["convert", "copy", "completion"]
    assert complete("verify", "--q") == ["--quick"]
    assert complete("ls", "run", "--step", "") == ["best", "latest", "120"]
    assert complete("show", "run", "") == ["params", "step"]
    assert complete("show", "run", "p") == [f"params.{hostile}", "params.a", "params.b"]
    assert complete("ls", "r") == [""]
    assert not (tmp_path / "pwned").exists()
