"""Times each client's save and resume of a real model, on stock Orbax and on the facade.

Usage: timing.py MODEL.safetensors FOLDER [REPEATS]

The two libraries take turns, each in a process that stays, so neither pays for imports. A save is
timed until the client has closed its manager, and a resume until the weights are ready, after their
files were dropped from the page cache. It prints the medians, after a first round that is left out.
"""

import importlib.metadata
import os
import pathlib
import shutil
import statistics
import subprocess
import sys
import time

CLIENTS = ["MaxText", "Tunix", "Keras", "Kauldron", "Gemma"]


def drop_from_cache(folder):
    os.sync()
    for path in filter(pathlib.Path.is_file, folder.rglob("*")):
        with path.open("rb") as file:
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def plain_write(model, folder):
    """How long the disk takes for the same bytes, past the page cache."""
    began = time.perf_counter()
    command = ["dd", f"if={model}", f"of={folder}/plain", "bs=8M", "oflag=direct", "conv=fsync"]
    subprocess.run(command, capture_output=True, check=True)
    seconds = time.perf_counter() - began
    pathlib.Path(folder, "plain").unlink()
    return [seconds]


def serve(client, model, folder):
    """Answers each line with the times of one save and one resume."""
    import adapters
    import jax
    import job
    import optax

    import shardkeep as sk

    answers, sys.stdout = sys.stdout, sys.stderr
    weights = job.sharded({name.replace(".", "_"): x for name, x in sk.load(model).items()})
    folder, chosen = pathlib.Path(folder), adapters.CLIENTS[client]
    adapter = chosen.adapter(folder, weights, optax.sgd(0.1))
    print(importlib.metadata.version(chosen.distribution), file=answers, flush=True)
    for _ in sys.stdin:
        began = time.perf_counter()
        adapter.save(1, weights)
        saved = time.perf_counter() - began
        drop_from_cache(folder)
        began = time.perf_counter()
        jax.block_until_ready(adapter.resume())
        resumed = time.perf_counter() - began
        shutil.rmtree(folder)
        os.sync()
        print(saved, resumed, file=answers, flush=True)


def start(launcher, *arguments):
    command = [sys.executable, *launcher, __file__, "--serve", *map(str, arguments)]
    return subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)


def ask(server):
    print(file=server.stdin, flush=True)
    return [float(word) for word in server.stdout.readline().split()]


def main(model, folder, repeats=3):
    print("| Client | Save: Orbax | shardkeep | Resume: Orbax | shardkeep | `dd` |")
    print("|---" * 6 + "|")
    for client in CLIENTS:
        with (
            start([], client, model, f"{folder}/stock") as stock,
            start(["-m", "shardkeep", "run"], client, model, f"{folder}/facade") as facade,
        ):
            (version,) = {server.stdout.readline().strip() for server in (stock, facade)}
            rounds = [
                ask(stock) + ask(facade) + plain_write(model, folder)
                for _ in range(int(repeats) + 1)
            ][1:]
        medians = [statistics.median(column) for column in zip(*rounds, strict=True)]
        cells = [
            f"{theirs:.2f} s | {ours:.2f} s ({theirs / ours:.1f}x)"
            for theirs, ours in zip(medians[:2], medians[2:4], strict=True)
        ]
        print(f"| {client} {version} | {' | '.join(cells)} | {medians[4]:.2f} s |", flush=True)


if __name__ == "__main__":
    serve(*sys.argv[2:]) if sys.argv[1] == "--serve" else main(*sys.argv[1:])
