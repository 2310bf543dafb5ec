"""What the rows of fast recovery share: hosts in network namespaces, and a capped bucket."""

import time
from contextlib import contextmanager

import jax

from bench.session import UnavailableError
from tests.python.support import cluster
from tests.python.support.network import Network, NoNetworkError
from tests.python.support.states import State

HOSTS = 4
BUCKET_BYTES_PER_S = 100e6
# Where the hosts' local folders are.
RAM_DISK = "/dev/shm"
TIMEOUT_SECONDS = 600


def state_of(session, mib, **layout):
    return State(mib * session.scale, leaves=64, **layout)


@contextmanager
def network(hosts):
    try:
        with Network(RAM_DISK, hosts) as made:
            yield made
    except NoNetworkError as error:
        raise UnavailableError(error) from None


@contextmanager
def network_and_bucket(session, hosts=HOSTS):
    """The bucket is not capped yet, so that filling it takes little time."""
    with network(hosts) as made, made.bucket(session.folder) as bucket:
        yield made, bucket


def timed_together(action):
    """In a worker: the seconds from a common start until all have finished, and the result."""
    cluster.barrier()
    start = time.perf_counter()
    result = jax.block_until_ready(action())
    cluster.barrier()
    return time.perf_counter() - start, result


def check(state, tree, step):
    if not state.is_at(tree, step):
        raise AssertionError(f"what was loaded is not step {step}")
