"""Bad input, the error classes, logging and the examples in the docstrings."""

import doctest
import errno
import importlib
import logging
import pickle
import pkgutil
import tempfile

import jax
import numpy as np
import pytest

import shardkeep as sk
from support.helpers import run_script

CYCLE = []
CYCLE.append(CYCLE)


@pytest.mark.parametrize(
    "leaf",
    [
        object(),
        print,
        {1, 2},
        np.array(["text"]),
        np.array([None]),
        np.zeros(2, "i4,f4"),
        np.datetime64("2020"),
        np.ma.masked_array([1], [True]),
        jax.ShapeDtypeStruct((2,), "float32"),
        {object(): 1},
        CYCLE,
    ],
    ids=range(11),
)
def test_a_leaf_that_cannot_be_saved_is_named_before_anything_is_written(tmp_path, leaf):
    with pytest.raises(TypeError, match=r"outer\.1\.bad") as caught:
        sk.save(tmp_path / "new" / "c", {"fine": np.ones(3), "outer": [0, {"bad": leaf}]})
    assert isinstance(caught.value, sk.Error)
    assert list(tmp_path.iterdir()) == []


def test_saving_inside_jit(tmp_path):
    with pytest.raises(TypeError, match="w is being traced"):
        jax.jit(lambda w: sk.save(tmp_path, {"w": w}))(1.0)


@pytest.mark.parametrize(
    "options",
    [
        {"compression": "gzip"},
        {"compression": True},
        {"memory_limit": 1000},
        {"memory_limit": -1},
        {"memory_limit": "1 gig"},
        {"metadata": "text"},
        {"metadata": {"a": object}},
        {"timeout": 0},
    ],
    ids=str,
)
def test_a_bad_option_of_save_is_named(tmp_path, options):
    with pytest.raises(ValueError, match=next(iter(options))):
        sk.save(tmp_path / "c", 1, **options)
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize(
    "options",
    [
        {"like": 0, "missing": "ignore"},
        {"like": 0, "extra": "keep"},
        {"extra": "ignore"},
        {"mesh": "x"},
    ],
    ids=str,
)
def test_a_bad_option_of_load_is_named(tmp_path, options):
    sk.save(tmp_path, 1)
    with pytest.raises(ValueError, match=list(options)[-1]):
        sk.load(tmp_path, **options)


@pytest.mark.parametrize("path", ["", "a\0b"])
def test_what_is_no_path(path):
    with pytest.raises(ValueError, match="not a path"):
        sk.save(path, 1)


@pytest.mark.parametrize(
    ("kind", "built_in"),
    [
        (sk.NotFoundError, FileNotFoundError),
        (sk.ExistsError, FileExistsError),
        (sk.MismatchError, ValueError),
        (sk.CorruptError, ValueError),
        (sk.PeerError, RuntimeError),
        (sk.PeerError, TimeoutError),
        (sk.StorageError, OSError),
    ],
)
def test_an_error_is_also_the_built_in_and_crosses_processes(kind, built_in):
    error = pickle.loads(pickle.dumps(kind("what happened")))
    assert (type(error), str(error)) == (kind, "what happened")
    assert isinstance(error, sk.Error)
    assert isinstance(error, built_in)


def test_a_storage_error_keeps_its_number_when_pickled(tmp_path):
    (tmp_path / "file").touch()
    with pytest.raises(sk.StorageError) as caught:
        sk.save(tmp_path / "file" / "c", 1)
    copy = pickle.loads(pickle.dumps(caught.value))
    assert (copy.errno, str(copy)) == (errno.ENOTDIR, str(caught.value))


def test_by_default_nothing_is_printed_configured_or_imported(tmp_path):
    script = """
        import logging, sys, shardkeep as sk
        sk.save(sys.argv[1], {"a": 1})
        sk.save_async(sys.argv[1], {"a": 2}, overwrite=True)
        assert sk.load(sys.argv[1]) == {"a": 2}
        assert not logging.root.handlers
        assert not {"jax", "orbax", "tensorstore", "absl"} & set(sys.modules)
    """
    result = run_script(script, tmp_path)
    assert (result.stdout, result.stderr) == ("", "")


def test_the_logger_tells_of_each_save_and_load_on_request(tmp_path, caplog):
    caplog.set_level(logging.INFO, logger="shardkeep")
    sk.save(tmp_path / "100%s", np.ones(3))
    sk.load(tmp_path / "100%s")
    assert [record.name for record in caplog.records] == ["shardkeep"] * 2
    assert all(f"{tmp_path}/100%s" in message for message in caplog.messages)


def test_the_examples_in_the_docstrings(tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    private = [found.name for found in pkgutil.iter_modules(sk.__path__, "shardkeep.")]
    names = ["shardkeep", *(name for name in private if "._" in name and "__" not in name)]
    results = [doctest.testmod(importlib.import_module(name)) for name in names]
    assert sum(result.failed for result in results) == 0
    assert sum(result.attempted for result in results) > 20
