"""The local tier: how fast a job recovers from the loss of a host, and what the tier costs.

In a recovery four processes, one on each host, save a step and are killed. One host's folder is
wiped, and new processes resume with other ranks. The clock runs from before they open the manager
until the last has its arrays, and every result is then compared bit for bit with what was saved.
Only importing a library and starting JAX come before the clock.
"""

import functools
import itertools
import statistics
import time
from concurrent.futures import ThreadPoolExecutor

import shardkeep as sk
from bench import hosts
from bench.hosts import HOSTS, TIMEOUT_SECONDS
from tests.python.support import cluster, jobs

SHARDED_MIB = 1024
# Every process holds all of it, so that the job takes as much memory.
REPLICATED_MIB = SHARDED_MIB // HOSTS
SAVES = 5


def _manager(url, local, every=None):
    """With no `every`, a step reaches `url` only when it is forced."""
    tier = {"local": sk.Local(local, every=1, copies=2)} if local else {}
    return sk.Manager(url, every=every, keep=1, **tier)


def _save_and_die(rank, url, local, state, step, every):
    with _manager(url, local, every) as run:
        run.resume(state.like())
        run.save(step, state.at(step))
        run.wait()
        jobs.pause()


def _resume(rank, url, local, state, step):
    like = state.like()

    def resume():
        run = _manager(url, local)
        return run, *run.resume(like)

    seconds, (run, tree, _) = hosts.timed_together(resume)
    hosts.check(state, tree, step)
    return seconds, run.resumed.storage_bytes if local else 0


def _orbax(local, state):
    """The library, and the function that opens its manager. It listens on every interface."""
    import orbax.checkpoint as ocp
    from orbax.checkpoint.experimental.emergency.p2p import args, checkpoint_manager, options

    every_step = options.LocalCheckpointOptions(save_interval_steps=1)
    manager = functools.partial(
        checkpoint_manager.CheckpointManager,
        state.mesh(),
        state.like(),
        local,
        options=options.CheckpointManagerOptions(local=every_step),
    )
    return ocp, args.Composite, manager


def _orbax_save_and_die(rank, local, state, step):
    ocp, composite, open_manager = _orbax(local, state)
    manager = open_manager()
    manager.save(step, composite(state=ocp.args.PyTreeSave(state.at(step))))
    manager.wait_until_finished()


def _orbax_resume(rank, local, state, step):
    ocp, composite, open_manager = _orbax(local, state)
    wanted = composite(state=ocp.args.PyTreeRestore(state.like()))
    seconds, tree = hosts.timed_together(lambda: open_manager().restore(None, wanted)["state"])
    hosts.check(state, tree, step)
    return seconds


def _lose_a_host(network, step, processes=HOSTS, *, shuffle=True):
    """Wipes another host at each step, and gives the hosts of the next job in order of rank.

    On as many processes as before, the wiped host stands for a new one.
    """
    lost = network.hosts[step % HOSTS]
    lost.wipe()
    members = [network.hosts[rank] for rank in ((2, 0, 3, 1) if shuffle else range(HOSTS))]
    return [host for host in members if processes == HOSTS or host is not lost]


class _Run:
    """A run in the bucket, with the local tier or without it."""

    def __init__(self, network, bucket, state, *, local):
        self._network, self._bucket, self._state = network, bucket, state
        self._local = network.local if local else None
        self._url = f"{bucket.url}/{'tiered' if local else 'plain'}"
        self._step = 0

    def _job(self, function, members, *arguments):
        arguments = (self._url, self._local, self._state, self._step, *arguments)
        environment = self._bucket.environment
        return jobs.run(function, members, *arguments, env=environment, timeout=TIMEOUT_SECONDS)

    def save_and_die(self, *, durable):
        self._step += 1
        self._job(_save_and_die, self._network.hosts, 1 if durable else None)

    def recover(self, processes):
        """The seconds, and the bytes of arrays that came from the bucket to a run with the tier."""
        members = self._network.hosts[:processes]
        if self._local:
            members = _lose_a_host(self._network, self._step, processes)
        with self._bucket.capped(hosts.BUCKET_BYTES_PER_S):
            seconds, storage_bytes = zip(*self._job(_resume, members), strict=True)
        return max(seconds), sum(storage_bytes)


def bucket_bytes(session, names):
    """Over the loss of each host, on 4 processes and on 3. The bucket has every step as well."""
    with hosts.network_and_bucket(session) as (network, bucket):
        run = _Run(network, bucket, hosts.state_of(session, SHARDED_MIB / 32), local=True)
        total = 0
        for processes in [HOSTS] * HOSTS + [HOSTS - 1] * HOSTS:
            run.save_and_die(durable=True)
            total += run.recover(processes)[1]
        return {name: [total] for name in names}


def sharded(session, names, processes):
    """Beside a resume of the same state by a run that has only the bucket."""
    state = hosts.state_of(session, SHARDED_MIB)
    with hosts.network_and_bucket(session) as (network, bucket):
        runs = {name: _Run(network, bucket, state, local=name == "shardkeep") for name in names}

        def measure(name, first):
            if first or name == "shardkeep":
                runs[name].save_and_die(durable=first)
            return runs[name].recover(processes)[0]

        return session.repeat(names, measure)


def replicated(session, names):
    """Orbax's `p2p` is fastest if the survivors keep their ranks, so that is measured too."""
    state, steps = hosts.state_of(session, REPLICATED_MIB, replicas=HOSTS), itertools.count(1)
    with hosts.network_and_bucket(session) as (network, bucket):
        run = _Run(network, bucket, state, local=True)
        job = functools.partial(jobs.run, env=bucket.environment, timeout=TIMEOUT_SECONDS)

        def measure(name, _):
            for host in network.hosts:
                host.wipe()
            if name == "shardkeep":
                run.save_and_die(durable=False)
                return run.recover(HOSTS)[0]
            step = next(steps)
            job(_orbax_save_and_die, network.hosts, network.local, state, step)
            members = _lose_a_host(network, step, shuffle=name == "orbax-p2p")
            return max(job(_orbax_resume, members, network.local, state, step))

        return session.repeat(names, measure)


def _pauses(rank, path, local, state):
    tree, pauses = state.at(0), []
    with _manager(path, local, None if local else 1) as run:
        run.resume(tree)
        for step in range(1, SAVES + 1):
            cluster.barrier()
            start = time.perf_counter()
            run.save(step, tree)
            pauses.append(time.perf_counter() - start)
            run.wait()
    return pauses


def pause(session, names):
    """The call of `save` on the slowest process, beside that of a save to the session's disk."""
    state = hosts.state_of(session, SHARDED_MIB / 2)
    with hosts.network(HOSTS) as network:

        def measure(name, _):
            path, local = session.new_path(), network.local if name == "shardkeep" else None
            pauses = jobs.run(_pauses, network.hosts, path, local, state, timeout=TIMEOUT_SECONDS)
            session.discard(path)
            for host in network.hosts:
                host.wipe()
            # The first save of a process pays for its memory.
            return statistics.median(list(map(max, zip(*pauses, strict=True)))[1:])

        return session.repeat(names, measure)


def _save_without_rest(rank, path, local, state):
    with _manager(path, local) as run:
        run.resume(state.like())
        for step in range(1, SAVES + 1):
            run.save(step, state.at(step))
        run.wait()
        jobs.pause()


def space(session, names):
    """The most that any host's folder holds at any time, while one save follows another."""
    state, peak = hosts.state_of(session, SHARDED_MIB / 2), 0
    with hosts.network(HOSTS) as network, ThreadPoolExecutor(1) as pool:
        arguments = (network.hosts, session.new_path(), network.local, state)
        job = pool.submit(jobs.run, _save_without_rest, *arguments, timeout=TIMEOUT_SECONDS)
        while not job.done():
            time.sleep(0.005)
            peak = max(peak, *(host.used_bytes() for host in network.hosts))
        job.result()
    shares = peak / (state.nbytes / HOSTS)
    if shares < 2:
        raise AssertionError(f"no host held two shares, but {shares:.2f} at most")
    return {name: [shares] for name in names}
