"""Kills a job that saves to `sk.Local` again and again, takes hosts away, and checks each resume.

The hosts are network namespaces, so it takes root. One round is:

1. Start a job on two to four hosts, in a random order, and at times with two processes on one.
2. It resumes, and each process compares what it got with what was saved, bit for bit. It then saves
   step after step, some of them durably too, and acknowledges each that `run.wait()` returned for.
3. Kill it at a random moment, during the resume or after it: all at once, or one process first.
4. If it acknowledged a step, which therefore has two copies, lose one of its hosts. That host's
   folder is wiped, or else the host stays away and returns later with what it had.

The values depend on the job as well as on the step, so that a step which two jobs saved cannot be
mixed unnoticed. The seed fixes every choice, though not where in its work a kill finds the job.
"""

import argparse
import collections
import itertools
import pathlib
import random
import sys
import tempfile
import time

import shardkeep as sk

sys.path.insert(0, str(pathlib.Path(__file__).resolve().parents[2]))

from tests.python.support import jobs
from tests.python.support.network import Network, NoNetworkError
from tests.python.support.states import State

STATE = State(mib=8)
HOSTS, MOST_PROCESSES = 5, 4
DURABLE_EVERY = 5
# A version is a job's number times this, plus a step. So later jobs have greater versions.
STEPS = 10**6

FAULTS = MIXED, LOST, OVER, LEFT = (
    "resumes that were not one whole step",
    "resumes older than an acknowledged step",
    "folders over their bound",
    "bytes left after `finish`",
)


def tree_at(version, rank):
    return {"arrays": STATE.at(version), "version": version, "own": sk.PerProcess([version, rank])}


def is_whole(tree, step, rank):
    version, own = tree["version"], tree["own"]
    values = own.saved or {rank: own.value}
    pairs = values.items() if isinstance(values, dict) else enumerate(values)
    return (
        version % STEPS == step
        and STATE.is_at(tree["arrays"], version)
        and all(list(value) == [version, saver] for saver, value in pairs)
    )


def train(rank, path, local, number, finish):
    like = {"arrays": STATE.like(), "version": 0, "own": sk.PerProcess([0, 0])}
    jobs.pause()
    with sk.Manager(path, DURABLE_EVERY, keep=2, local=sk.Local(local, every=1, copies=2)) as run:
        tree, last = run.resume(like)
        if last is None:
            jobs.report({"version": -1, "whole": True})
        else:
            sources = ("local_bytes", "peer_bytes", "storage_bytes")
            found = {"version": tree["version"], "whole": is_whole(tree, last, rank)}
            jobs.report(found | {name: getattr(run.resumed, name) for name in sources})
        waits = random.Random(number)
        for step in itertools.count(0 if last is None else last + 1):
            version = number * STEPS + step
            if finish:
                run.finish(step, tree_at(version, rank))
                break
            if run.save(step, tree_at(version, rank)) and waits.random() < 0.5:
                run.wait()
                jobs.report(version)


class Soak:
    def __init__(self, network, path, seed):
        self.network, self.path, self.seed = network, path, seed
        self.hosts = network.hosts[:MOST_PROCESSES]
        self.acknowledged = -1
        self.counts = collections.Counter(dict.fromkeys(FAULTS, 0))

    def start(self, members, number, *, finish=False):
        return jobs.Job(train, members, self.path, self.network.local, number, finish)

    def fault(self, name, count, job, details):
        if count:
            self.counts[name] += count
            print(f"{name}: {details}", *job.logs(), sep="\n----\n", file=sys.stderr)

    def check_resumes(self, resumes, job):
        """`resumes` has the report of each process that got so far."""
        if not resumes:
            return
        versions = {each["version"] for each in resumes}
        mixed = len(versions) > 1 or not all(each["whole"] for each in resumes)
        self.fault(MIXED, mixed, job, resumes)
        self.fault(LOST, min(versions) < self.acknowledged, job, (resumes, self.acknowledged))
        self.counts["resumes checked"] += 1
        for source in ("peer", "storage"):
            used = any(each.get(f"{source}_bytes") for each in resumes)
            self.counts[f"resumes with {source} bytes"] += used

    def check_space(self, members, is_settled, job):
        """A folder holds two steps. Once both are this job's, that is four shares of its own."""
        share = max(collections.Counter(members).values()) / len(members)
        bound = STATE.nbytes * (min(4.2 * share, 2.1) if is_settled else 2.1)
        used = {host.address: host.used_bytes() for host in members}
        self.fault(OVER, sum(size > bound for size in used.values()), job, (used, bound))

    def kill_once(self, number):
        choices = random.Random(self.seed * STEPS + number)
        members = list(self.hosts)
        if len(members) < MOST_PROCESSES and choices.random() < 0.3:
            members.append(choices.choice(members))
        choices.shuffle(members)
        with self.start(members, number) as job:
            job.reports()
            job.proceed()
            # The first report is of the resume, and the others acknowledge steps. Were the kill
            # timed from the start, on a slow machine it would always come before any save.
            awaited = choices.choice([0, 1, 2, 2, 2, 3, 3])
            reports = [each for _ in range(awaited) for each in job.reports()]
            time.sleep(choices.uniform(0, 0.3))
            reports += job.reports_so_far()
            if choices.random() < 0.5:
                job.kill([choices.randrange(len(members))])
                time.sleep(choices.uniform(0, 0.1))
            job.kill()
            reports += job.reports_so_far(after_a_kill=True)
            resumes = [each for each in reports if isinstance(each, dict)]
            versions = {each for each in reports if isinstance(each, int)}
            self.check_resumes(resumes, job)
            self.check_space(members, len(versions) >= 2, job)
        self.acknowledged = max([self.acknowledged, *versions])
        self.counts.update({"kills": 1, "steps acknowledged": len(versions)})
        self.counts["kills before the resume ended"] += len(resumes) < len(members)
        self.counts[f"jobs of {len(members)} processes"] += 1
        self.change_hosts(choices, may_lose=bool(versions))

    def change_hosts(self, choices, *, may_lose):
        if may_lose:
            lost = self.hosts.pop(choices.randrange(len(self.hosts)))
            is_wiped = choices.random() < 0.75
            if is_wiped:
                lost.wipe()
            self.counts["folders wiped" if is_wiped else "hosts that stayed away"] += 1
        spare = [host for host in self.network.hosts if host not in self.hosts]
        if may_lose and not is_wiped:
            spare.remove(lost)
        wanted = choices.randint(2, MOST_PROCESSES)
        self.hosts += choices.sample(spare, max(wanted - len(self.hosts), 0))

    def finish(self, number):
        with self.start(self.hosts, number, finish=True) as job:
            job.reports()
            job.proceed()
            self.check_resumes(job.reports(), job)
            job.reports()
            used = [host.used_bytes() for host in self.hosts]
            self.fault(LEFT, sum(used), job, used)


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--kills", type=int, default=200)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--folder", help="where the run and the hosts' folders go")
    arguments = parser.parse_args()
    try:
        network = Network(arguments.folder, HOSTS)
    except NoNetworkError as error:
        sys.exit(f"cannot make the hosts: {error}")
    with network, tempfile.TemporaryDirectory(dir=arguments.folder) as folder:
        soak = Soak(network, pathlib.Path(folder).resolve(), arguments.seed)
        for number in range(arguments.kills):
            soak.kill_once(number)
        soak.finish(arguments.kills)
    for name in [*sorted(soak.counts.keys() - set(FAULTS)), *FAULTS]:
        print(f"{name}: {soak.counts[name]}")
    sys.exit(any(soak.counts[name] for name in FAULTS))


if __name__ == "__main__":
    main()
