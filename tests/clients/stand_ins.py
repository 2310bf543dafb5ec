"""Stands in for what the clients import and their checkpointing code never uses."""

import importlib.machinery
import importlib.util
import sys
import types

# Packages for models, data and logging, which would take gigabytes.
ABSENT = (
    "PIL",
    "aqt",
    "clu",
    "drjax",
    "huggingface_hub",
    "jinja2",
    "librosa",
    "mediapy",
    "ml_goodput_measurement",
    "omegaconf",
    "pandas",
    "pathwaysutils",
    "qwix",
    "sentencepiece",
    "tensorboardX",
    "tensorflow",
    "tensorflow_datasets",
    "tiktoken",
    "transformers",
)
_CLIENTS = ("maxtext", "tunix", "kauldron", "gemma")


class _Anything(type):
    def __getattr__(cls, name):
        return _made_up(name)


class _Base(metaclass=_Anything):
    def __init__(self, *args, **kwargs):
        pass


def _made_up(name):
    if name.startswith("__"):
        raise AttributeError(name)
    return _Anything(name, (_Base,), {})


class _Finder:
    """Answers only the clients, so that other packages still find those absent."""

    def find_spec(self, name, path=None, target=None):
        frame = sys._getframe(1)
        while "importlib" in frame.f_code.co_filename:
            frame = frame.f_back
        importer = frame.f_globals.get("__name__", "").partition(".")[0]
        is_absent = any(f"{name}.".startswith(f"{each}.") for each in ABSENT)
        if is_absent and importer in _CLIENTS:
            return importlib.machinery.ModuleSpec(name, self, is_package=True)
        return None

    def create_module(self, spec):
        module = types.ModuleType(spec.name)
        vars(module).update(__getattr__=_made_up, __version__="0")
        return module

    def exec_module(self, module):
        pass


def install():
    sys.meta_path.append(_Finder())


def skip_init(package):
    """Makes a package's modules importable without its `__init__`, which imports all of it."""
    sys.modules[package] = importlib.util.module_from_spec(importlib.util.find_spec(package))
