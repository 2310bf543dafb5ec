"""Small runs for the tests of the manager and of the tools."""

import numpy as np

import shardkeep as sk

NOTES = ".shardkeep-run"


def state(step):
    return {"w": np.full(1000, step, np.float32), "step": step}


def fill(path, steps, **options):
    """`steps` may be a dict from each to its value of the metric "val"."""
    with sk.Manager(path, **options) as run:
        for step in steps:
            metrics = {"val": steps[step]} if isinstance(steps, dict) else None
            run.save(step, state(step), metrics=metrics)
        return run.steps()


def damage(step_folder):
    data = max((step_folder / "default" / "d").iterdir(), key=lambda file: file.name.endswith("-0"))
    with data.open("r+b") as file:
        file.write(b"\xff\xff\xff\xff")


def names(path):
    """What a run's folder holds besides its notes."""
    return sorted(entry.name for entry in path.iterdir() if not entry.name.startswith(NOTES))
