"""Trains GPT-2 under Ray Train, kills a worker, and resumes on another number of workers."""

import argparse
import os
import signal
import tempfile
from pathlib import Path

import jax
import local_ray
import numpy as np
from gpt2 import BATCH, SIZES, Training

import shardkeep as sk
import shardkeep.ray


def train_func(config):
    import ray.train

    shardkeep.ray.initialize()
    training = Training(config["size"], config["text"])
    index = jax.process_index()

    like = {"train": training.like, "step": 0, "position": sk.PerProcess(index)}
    if saved := shardkeep.ray.restore(like):
        state, start, position = saved["train"], saved["step"], saved["position"]
        # With another number of workers, all go on from the first example that none has read.
        position = min(position.saved) + index if position.saved else position.value
    else:
        state, start, position = training.new_state(), 0, index

    losses = []
    for step in range(start + 1, config["steps"] + 1):
        rows, position = training.batch(position)
        state, loss = training.step(state, rows)
        losses.append(float(loss))
        if index == 0:
            print(f"step {step} on {jax.process_count()} workers: loss {losses[-1]:.4f}")
        if step % config["every"] == 0 or step == config["steps"]:
            tree = {"train": state, "step": step, "position": sk.PerProcess(position)}
            shardkeep.ray.report({"loss": loss, "losses": losses}, tree)
        if step == config["kill_at"] and index == 0:
            ray.train.get_all_reported_checkpoints()  # So that every run resumes at the same step.
            os.kill(os.getpid(), signal.SIGKILL)


def fit(config, workers, storage):
    """A run that has the name of an earlier one resumes it."""
    from ray.train import CheckpointConfig, RunConfig, ScalingConfig
    from ray.train.v2.jax import JaxTrainer

    return JaxTrainer(
        train_func,
        train_loop_config=config,
        scaling_config=ScalingConfig(num_workers=workers),
        run_config=RunConfig("gpt2", storage, checkpoint_config=CheckpointConfig(num_to_keep=2)),
    ).fit()


def uninterrupted_losses(config):
    """In this process, without Ray."""
    training = Training(config["size"], config["text"])
    state, position = training.new_state(), 0
    for _ in range(config["steps"]):
        rows, position = training.batch(position)
        state, loss = training.step(state, rows)
        yield float(loss)


def parse_arguments(argv):
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    counts = [count for count in range(1, BATCH + 1) if BATCH % count == 0]
    add("--size", choices=SIZES, default="tiny")
    add("--text", type=os.path.abspath, default=str(Path(__file__).parents[1] / "LICENSE"))
    add("--steps", type=int, default=12)
    add("--every", type=int, default=3, help="steps between checkpoints")
    add("--kill-at", type=int, default=7)
    add("--workers", type=int, nargs=2, choices=counts, default=[2, 3], help="before and after")
    add("--verbose", action="store_true", help="show the output of Ray and of the workers")
    arguments = parser.parse_args(argv)
    if not 0 < arguments.every <= arguments.kill_at < arguments.steps:
        parser.error("the numbers must be such that 0 < every <= kill-at < steps")
    return vars(arguments)


def demonstrate(config):
    from ray.train import TrainingFailedError

    before, after = config["workers"]
    with tempfile.TemporaryDirectory() as storage:
        print(f"Training on {before} workers, one of which is killed at step {config['kill_at']}.")
        try:
            fit(config, before, storage)
        except TrainingFailedError:
            print(f"The run has died. Resuming on {after}.")
        result = fit(config | {"kill_at": None}, after, storage)
        info = sk.inspect(result.checkpoint)
        print(f"The last checkpoint has {len(info.leaves)} leaves.")

    resumed_at = config["kill_at"] - config["kill_at"] % config["every"]
    expected = list(uninterrupted_losses(config))[resumed_at:]
    for step, pair in enumerate(zip(result.metrics["losses"], expected, strict=True)):
        print(f"step {resumed_at + 1 + step}: loss {pair[0]:.5f}, uninterrupted {pair[1]:.5f}")
    np.testing.assert_allclose(result.metrics["losses"], expected, rtol=1e-4)
    print(f"The losses after step {resumed_at} match those of an uninterrupted run.")


if __name__ == "__main__":
    config = parse_arguments(None)
    jax.config.update("jax_platforms", "cpu")
    with local_ray.cluster(max(config["workers"]), config["verbose"]):
        demonstrate(config)
