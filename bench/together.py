"""Loads in which the processes share out the reads, beside loads in which each reads alone.

Four processes save a state by rows. New ones, each on a host of its own, load it in another layout,
and compare the result bit for bit with what was saved.
"""

import functools

import shardkeep as sk
from bench import disk, hosts, memory
from bench.hosts import HOSTS, TIMEOUT_SECONDS
from tests.python.support import jobs

STATE_MIB = 512
STEP = 1


def _save(rank, path, state):
    with sk.Manager(path) as run:
        run.save(STEP, state.at(STEP))


def _load(rank, path, state, together):
    """The seconds, and the MiB that this process took beyond its result."""
    like, outcome = state.like(), []
    load = functools.partial(sk.load, path, like, together=together)
    peak = memory.peak_bytes(lambda: outcome.extend(hosts.timed_together(load)))
    seconds, tree = outcome
    hosts.check(state, tree, STEP)
    held = sum(shard.data.nbytes for leaf in tree.values() for shard in leaf.addressable_shards)
    return seconds, (peak - held) / memory.MIB


def _resume(rank, path, state, together):
    like, run = state.like(), sk.Manager(path)
    choice = {} if together else {"together": False}
    seconds, (tree, _) = hosts.timed_together(lambda: run.resume(like, **choice))
    hosts.check(state, tree, STEP)
    return (seconds,)


def _job(function, members, *arguments, **options):
    """The greatest of each figure that the processes return."""
    results = jobs.run(function, members, *arguments, timeout=TIMEOUT_SECONDS, **options)
    return list(map(max, zip(*results, strict=True)))


def _fill(session, network, path, **options):
    state = hosts.state_of(session, STATE_MIB)
    jobs.run(_save, network.hosts[:HOSTS], path, state, timeout=TIMEOUT_SECONDS, **options)


def bucket_bytes(session, names, **layout):
    """All that the bucket's host sends, with every header, over the bytes of the arrays."""
    state = hosts.state_of(session, STATE_MIB, **layout)
    with hosts.network_and_bucket(session, max(HOSTS, state.replicas)) as (network, bucket):
        url = f"{bucket.url}/run"
        _fill(session, network, url, env=bucket.environment)

        def measure(together):
            before = bucket.host.sent_bytes()
            _job(_load, network.hosts, url, state, together, env=bucket.environment)
            return (bucket.host.sent_bytes() - before) / state.nbytes

        samples = {}
        if "shardkeep" in names:
            with bucket.capped(hosts.BUCKET_BYTES_PER_S):
                samples["shardkeep"] = [measure(True)]
        # What each reads alone does not depend on the cap, which would only make it take longer.
        if "each-alone" in names:
            samples["each-alone"] = [measure(False)]
        return samples


_REPLICATED_LOADS = {}


def _replicated_loads(session, names):
    """By contender, the seconds and the extra memory of each load. Two rows share them."""
    key = (session.folder, *names)
    if key not in _REPLICATED_LOADS:
        state = hosts.state_of(session, STATE_MIB, replicas=HOSTS)
        with hosts.network_and_bucket(session) as (network, bucket):
            url = f"{bucket.url}/run"
            _fill(session, network, url, env=bucket.environment)

            def measure(name, _):
                together = name == "shardkeep"
                return _job(_load, network.hosts, url, state, together, env=bucket.environment)

            with bucket.capped(hosts.BUCKET_BYTES_PER_S):
                _REPLICATED_LOADS[key] = session.repeat(names, measure)
    return _REPLICATED_LOADS[key]


def from_the_bucket(session, names):
    loads = _replicated_loads(session, names)
    return {name: [seconds for seconds, _ in loads[name]] for name in names}


def extra_memory(session, names):
    loads = _replicated_loads(session, names)
    return {name: [mib for _, mib in loads[name]] for name in names}


def from_the_disk(session, names, *, resume):
    state, path = hosts.state_of(session, STATE_MIB, replicas=HOSTS), session.new_path()
    with hosts.network(HOSTS) as network:
        _fill(session, network, path)

        def measure(name, _):
            disk.warm(path)
            function = _resume if resume else _load
            return _job(function, network.hosts, path, state, name == "shardkeep")[0]

        # These loads are short and their target is narrow, so each contender gets to go first.
        rounds = [session.repeat(order, measure) for order in 2 * (names, names[::-1])]
    session.discard(path)
    return {name: [sample for each in rounds for sample in each[name]] for name in names}
