"""Cuts the power of a saving loop again and again, on real file systems, and checks what is left.

The file system under test is on a loop device, whose image is a file. One cut is:

1. Mount the image, and start the loop. It saves a step of a run that keeps two, overwrites one
   checkpoint by staging and another in place, and acknowledges each save on a pipe.
2. At a random moment, or just after an acknowledgement, note what has been acknowledged, and clone
   the image with FICLONE. The images lie on an XFS of their own, which keeps writers out of a file
   while it clones it. So the clone is the device at one instant, between two of its writes, and
   nothing has made the file system under test flush its cache.
3. Kill the loop and drop its image. Mount the clone, which replays the journal, and check it.
4. The next loop goes on with the clone, leftovers included.

A loop device keeps every write that it has completed, so this does not model a disk that loses its
own cache. The simulation in tests/cpp does.
"""

import argparse
import collections
import contextlib
import fcntl
import logging
import os
import pathlib
import random
import shutil
import signal
import subprocess
import sys
import tempfile
import time

import numpy as np

import shardkeep as sk

FICLONE = 0x40049409  # From linux/fs.h.
IMAGE_BYTES = 512 * 2**20  # mkfs.xfs wants 300 MB or more.
HOLDER_BYTES = 4 * IMAGE_BYTES
FILE_SYSTEMS = ("ext4", "xfs", "btrfs")
KEEP = 2
OVERWRITTEN = ("staged", "in_place")
BASE = np.arange(64 * 1024, dtype=np.int64)
FAULTS = ("acknowledged saves lost", "checkpoints not whole", "loops that could not go on")
# Makes every sync return at once, with success. With -D the loop stays our own child.
WITHOUT_SYNC = [
    *("strace", "-D", "-f", "-o", os.devnull, "-e", "trace=fsync,fdatasync,syncfs"),
    *("-e", "inject=fsync,fdatasync,syncfs:retval=0"),
]


def state(version):
    return {"version": version, "layers": [BASE + version + layer for layer in range(4)]}


def save_for_ever(top, first):
    with sk.Manager(top / "run", keep=KEEP) as run:
        for version in range(first, sys.maxsize):
            run.save(version, state(version))
            run.wait()
            print("run", version, flush=True)
            for name in OVERWRITTEN:
                sk.save(top / name, state(version), overwrite=True)
                print(name, version, flush=True)
            # A file of the user's own, which an overwrite must spare, and so commits in place.
            (top / "in_place" / "notes.txt").touch()


def command(*words):
    subprocess.run(list(map(str, words)), check=True, stdout=subprocess.DEVNULL)


def make_image(image, size, *mkfs):
    with image.open("wb") as file:
        file.truncate(size)
    command(*mkfs, "-q", image)


@contextlib.contextmanager
def mounted(image, place):
    """`mount` takes a free loop device, which the kernel detaches when it is unmounted."""
    place.mkdir(exist_ok=True)
    command("mount", "-o", "loop", image, place)
    try:
        yield place
    finally:
        command("umount", place)


def cut_power(image, top, first, rng, prefix):
    """Steps 1 and 2. Returns the acknowledgements, or None if the loop ended by itself."""
    clone = image.with_suffix(".clone")
    with mounted(image, top), image.open("rb") as live, clone.open("wb") as copy:
        loop = subprocess.Popen(
            [*prefix, sys.executable, __file__, "--save-in", top, "--first", str(first)],
            stdout=subprocess.PIPE,
            bufsize=0,
            start_new_session=True,
        )
        try:
            said = b"".join(loop.stdout.readline() for _ in range(rng.randint(1, 9)))
            if rng.random() < 0.7:
                time.sleep(rng.uniform(0, 0.1))
            os.set_blocking(loop.stdout.fileno(), False)
            said += loop.stdout.read(2**16) or b""
            fcntl.ioctl(copy, FICLONE, live.fileno())
            is_running = said and loop.poll() is None
        finally:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(loop.pid, signal.SIGKILL)
            os.set_blocking(loop.stdout.fileno(), True)
            loop.communicate()
    clone.replace(image)
    lines = (line.split() for line in said.decode().split("\n")[:-1])
    return [(name, int(version)) for name, version in lines] if is_running else None


def whole_version(path, states):
    """The version at `path`, or None if it is not whole or `verify` gives none of `states`."""
    try:
        tree = sk.load(path)
        same = np.array_equal(tree["layers"], state(tree["version"])["layers"])
        return tree["version"] if same and sk.verify(path).state in states else None
    except sk.Error as error:
        print(f"  {error}".splitlines()[0])
        return None


def check(top, acknowledged, counts):
    """Step 3. Returns the newest version that it found anywhere."""
    steps = []
    if (top / "run").exists():
        with sk.Manager(top / "run", read_only=True) as run:
            steps = run.steps()
        counts["cuts that left a step half made or half removed"] += any(
            not path.name.isdigit() for path in (top / "run").iterdir()
        )
    for step in steps:
        counts["checkpoints not whole"] += (
            whole_version(top / "run" / str(step), ["healthy"]) != step
        )
    # Retention may have taken an acknowledged step only for as many newer ones as it keeps.
    for step in sorted(acknowledged["run"])[-KEEP:]:
        is_due = sum(other > step for other in steps) < KEEP
        counts["acknowledged saves lost"] += is_due and step not in steps

    versions = [*steps]
    for name in OVERWRITTEN:
        if not acknowledged[name]:
            continue
        # After the commit of an in-place save, the files for Orbax may still be to come.
        states = ["healthy", "recoverable"] if name == "in_place" else ["healthy"]
        version = whole_version(top / name, states)
        if version is None:
            counts["checkpoints not whole"] += 1
            continue
        counts["acknowledged saves lost"] += version < max(acknowledged[name])
        counts["cuts inside an in-place commit"] += sk.verify(top / name).state != "healthy"
        versions.append(version)
    return max(versions, default=-1)


def soak(file_system, holder, arguments):
    image, top = holder / f"{file_system}.image", holder.with_name("tested")
    rng = random.Random(arguments.seed)
    counts = collections.Counter(dict.fromkeys(("cuts", "saves acknowledged", *FAULTS), 0))
    is_sound = False
    for _ in range(arguments.cuts):
        # After a fault it starts afresh, so that each is counted once.
        if not is_sound:
            make_image(image, IMAGE_BYTES, f"mkfs.{file_system}")
            acknowledged, newest = collections.defaultdict(list), -1
        faults = [counts[name] for name in FAULTS]
        said = cut_power(image, top, newest + 1, rng, WITHOUT_SYNC if arguments.no_sync else [])
        if said is None:
            counts["loops that could not go on"] += 1
        else:
            counts.update({"cuts": 1, "saves acknowledged": len(said)})
            for name, version in said:
                acknowledged[name].append(version)
            with mounted(image, top):
                newest = check(top, acknowledged, counts)
        is_sound = faults == [counts[name] for name in FAULTS]
    image.unlink()
    return counts


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--cuts", type=int, default=100, help="on each file system")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--file-systems", nargs="+", choices=FILE_SYSTEMS, default=FILE_SYSTEMS)
    parser.add_argument("--folder", help="where the images go; they take up to 2 GiB")
    parser.add_argument(
        "--no-sync", action="store_true", help="turn the loop's syncs off, to see the soak fail"
    )
    parser.add_argument("--in-namespace", action="store_true", help=argparse.SUPPRESS)
    parser.add_argument("--save-in", type=pathlib.Path, help=argparse.SUPPRESS)
    parser.add_argument("--first", type=int, help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    logging.getLogger("shardkeep").setLevel(logging.ERROR)
    if arguments.save_in:
        save_for_ever(arguments.save_in, arguments.first)
    if os.geteuid() != 0:
        sys.exit("Power cuts need root, to mount loop devices. Run this with sudo.")
    if not shutil.which("mkfs.xfs"):
        sys.exit("Power cuts need mkfs.xfs, for the disk that clones the images. Install xfsprogs.")
    if not arguments.in_namespace:
        os.execvp("unshare", ["unshare", "--mount", sys.executable, *sys.argv, "--in-namespace"])

    failed = False
    with tempfile.TemporaryDirectory(dir=arguments.folder) as name:
        folder = pathlib.Path(name).resolve()
        make_image(folder / "holder.image", HOLDER_BYTES, "mkfs.xfs", "-m", "reflink=1")
        with mounted(folder / "holder.image", folder / "holder") as holder:
            for file_system in arguments.file_systems:
                if not shutil.which(f"mkfs.{file_system}"):
                    print(f"{file_system}: not tried, since there is no mkfs.{file_system}")
                    continue
                counts = soak(file_system, holder, arguments)
                for what, count in counts.items():
                    print(f"{file_system}: {what}: {count}", flush=True)
                failed |= any(counts[what] for what in FAULTS)
    sys.exit(failed)


if __name__ == "__main__":
    main()
