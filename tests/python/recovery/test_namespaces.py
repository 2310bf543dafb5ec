"""The local tier and loading together, between hosts whose links are cut or slow.

Host 0 has the coordinator, and stays in reach of all: without it there would be no job.
"""

import contextlib
import os
import socket

import pytest

import shardkeep as sk
from shardkeep._jax import distributed, private_api
from support import jobs
from support.network import Network, NoNetworkError
from support.states import State

SHARDED = State(mib=16)
REPLICATED = State(mib=32, replicas=4)
SOURCES = ("local_bytes", "peer_bytes", "storage_bytes")
# Under the first a share takes half a second to cross, and under the second several minutes.
SLOW, CRAWLING = 8e6, 20e3


@contextlib.contextmanager
def required():
    try:
        yield
    except NoNetworkError as error:
        if os.environ.get("CI"):
            pytest.fail(f"CI needs hosts in network namespaces: {error}")
        pytest.skip(str(error))


@pytest.fixture
def network(tmp_path):
    with required():
        made = Network(tmp_path, hosts=4)
    with made:
        yield made


@pytest.fixture
def bucket(network, tmp_path):
    with required():
        return network.enter_context(network.bucket(tmp_path))


def impatient(environment=os.environ):
    return {**environment, "SHARDKEEP_PEER_TIMEOUT": "1"}


@contextlib.contextmanager
def cut_off(network, host):
    """From every other host but the coordinator's."""
    with contextlib.ExitStack() as stack:
        for other in network.hosts[1:]:
            if other is not host:
                stack.enter_context(network.partition(host, other))
        yield


def manager(path, local):
    return sk.Manager(path, every=None, local=sk.Local(local, every=1, copies=2))


def save_when_told(rank, path, local, durable=()):
    """Saves one more step each time that it is told to proceed."""
    with manager(path, local) as run:
        run.resume(SHARDED.like())
        for step in range(1, 100):
            jobs.pause()
            run.save(step, SHARDED.at(step), force=step in durable)
            run.wait()


def save_one(job):
    job.proceed()
    job.reports(timeout=60)


def save_and_die(network, path, steps, durable=()):
    with jobs.Job(save_when_told, network.hosts, path, network.local, durable) as job:
        job.reports()
        for _ in range(steps):
            save_one(job)


def resume(rank, path, local):
    with manager(path, local) as run:
        tree, step = run.resume(SHARDED.like())
        assert SHARDED.is_at(tree, step)
        jobs.pause({"step": step} | {name: getattr(run.resumed, name) for name in SOURCES})


def resumed(network, path, order, env=None):
    """The step that all took, their bytes in all by source, and what they printed."""
    members = [network.hosts[number] for number in order]
    with jobs.Job(resume, members, path, network.local, env=env) as job:
        reports = job.reports(timeout=60)
        (step,) = {each["step"] for each in reports}
        totals = {name: sum(each[name] for each in reports) for name in SOURCES}
        return step, totals, "".join(job.logs())


def save_plainly(rank, path):
    sk.save(path, State(REPLICATED.mib).at(1))


def load_together(rank, path):
    return REPLICATED.is_at(sk.load(path, REPLICATED.like(), together=True), 1)


def times_read(network, bucket, environment):
    """Saves a state and loads it together. Gives how many times over the bucket sent it."""
    url = f"{bucket.url}/tree"
    jobs.run(save_plainly, network.hosts, url, env=bucket.environment)
    before = bucket.host.sent_bytes()
    assert jobs.run(load_together, network.hosts, url, env=environment, timeout=60) == [True] * 4
    return (bucket.host.sent_bytes() - before) / REPLICATED.nbytes


def test_a_partition_drops_packets_between_two_hosts_only_and_heals(network):
    first, second, third, _ = network.hosts
    with first.entered():
        listener = socket.create_server((first.address, 0))

    def connect(host, timeout):
        with host.entered():
            socket.create_connection(listener.getsockname(), timeout).close()

    with listener:
        assert first.listening() == {listener.getsockname()}
        with network.partition(first, second):
            connect(third, 30)
            with pytest.raises(TimeoutError):
                connect(second, 0.2)
        connect(second, 30)


def test_a_lost_host_is_made_up_for_by_the_others_over_the_network(network, tmp_path):
    save_and_die(network, tmp_path / "run", steps=2, durable=[2])
    network.hosts[0].wipe()
    before = sum(host.sent_bytes() for host in network.hosts)
    step, totals, _ = resumed(network, tmp_path / "run", (3, 1, 2))
    assert (step, totals["storage_bytes"]) == (2, 0)
    assert totals["local_bytes"] + totals["peer_bytes"] >= SHARDED.nbytes
    assert 0 < totals["peer_bytes"] <= sum(host.sent_bytes() for host in network.hosts) - before


def open_when_told(rank, path, local):
    SHARDED.like()  # JAX opens its own ports.
    jobs.pause()
    with manager(path, local) as run:
        run.save(1, SHARDED.at(1))
        run.wait()
        jobs.pause()


def test_peers_are_served_only_on_the_address_that_the_job_uses(network, tmp_path):
    members = network.hosts[:2]
    for host in members:
        host.configure("ip", f"address add 198.51.100.{host.number}/24 dev eth0")
    with jobs.Job(open_when_told, members, tmp_path / "run", network.local) as job:
        job.reports()
        before = [host.listening() for host in members]
        save_one(job)
        for host, of_jax in zip(members, before, strict=True):
            assert [address for address, _ in host.listening() - of_jax] == [host.address]


def address_if_the_name_led_to_loopback(rank):
    port = private_api.coordinator_address().rpartition(":")[2]
    return distributed._address_of_coordinator_here(f"localhost:{port}")


def test_the_coordinators_host_listens_where_the_others_have_reached_it(network):
    addresses = jobs.run(address_if_the_name_led_to_loopback, network.hosts[:2])
    assert addresses == [network.hosts[0].address, ""]


def test_a_partition_during_saves_costs_a_warning_and_keeps_the_last_copied_step(network, tmp_path):
    path = tmp_path / "run"
    with jobs.Job(save_when_told, network.hosts, path, network.local, env=impatient()) as job:
        job.reports()
        save_one(job)
        with cut_off(network, network.hosts[2]):
            save_one(job)
            save_one(job)
        assert "local step 2 is not copied" in "".join(job.logs())
    network.hosts[2].wipe()
    step, totals, _ = resumed(network, path, (0, 1, 3))
    assert step in (1, 2, 3)
    assert totals["storage_bytes"] == 0


def test_copies_go_on_after_a_partition_has_healed(network, tmp_path):
    path = tmp_path / "run"
    with jobs.Job(save_when_told, network.hosts, path, network.local, env=impatient()) as job:
        job.reports()
        with cut_off(network, network.hosts[2]):
            save_one(job)
        save_one(job)
    network.hosts[2].wipe()
    assert resumed(network, path, (3, 0, 1))[0] == 2


def test_wait_returns_only_once_the_copies_have_crossed_slow_links(network, tmp_path):
    first, second, third, fourth = network.hosts
    with network.slow_link(first, second, SLOW), network.slow_link(third, fourth, SLOW):
        save_and_die(network, tmp_path / "run", steps=1)
        third.wipe()
        step, totals, _ = resumed(network, tmp_path / "run", (3, 1, 0))
    assert (step, totals["storage_bytes"]) == (1, 0)


def test_a_resume_takes_from_the_storage_what_a_silent_peer_has(network, tmp_path):
    save_and_die(network, tmp_path / "run", steps=1, durable=[1])
    network.hosts[2].wipe()
    with cut_off(network, network.hosts[2]):
        step, totals, _ = resumed(network, tmp_path / "run", (0, 1, 2, 3), impatient())
    assert step == 1
    assert 0 < totals["storage_bytes"] < SHARDED.nbytes


def test_all_fall_back_to_an_older_step_if_one_cannot_reach_the_newest(network, tmp_path):
    save_and_die(network, tmp_path / "run", steps=2, durable=[1])
    network.hosts[2].wipe()
    with cut_off(network, network.hosts[2]):
        step, _, printed = resumed(network, tmp_path / "run", (0, 1, 2, 3), impatient())
    assert step == 1
    assert "step 2" in printed


def test_a_load_together_reads_each_byte_once_over_a_slow_link(network, bucket):
    with network.slow_link(*network.hosts[1:3], SLOW):
        assert 1 <= times_read(network, bucket, bucket.environment) <= 1.05


def test_a_load_together_reads_the_storage_in_place_of_a_silent_peer(network, bucket):
    with network.partition(*network.hosts[1:3]):
        assert 1.05 < times_read(network, bucket, impatient(bucket.environment)) < 4


@pytest.mark.heavy
def test_a_load_together_does_not_wait_for_a_peer_that_barely_moves(network, bucket):
    with network.slow_link(*network.hosts[1:3], CRAWLING):
        assert 1.05 < times_read(network, bucket, impatient(bucket.environment)) < 4


@pytest.mark.heavy
def test_a_resume_does_not_wait_for_a_peer_that_barely_moves(network, tmp_path):
    save_and_die(network, tmp_path / "run", steps=1, durable=[1])
    network.hosts[2].wipe()
    with network.slow_link(*network.hosts[2:], CRAWLING):
        assert resumed(network, tmp_path / "run", (0, 1, 2, 3), impatient())[0] == 1


@pytest.mark.heavy
def test_saves_do_not_wait_for_a_copy_that_barely_moves(network, tmp_path):
    path = tmp_path / "run"
    with jobs.Job(save_when_told, network.hosts, path, network.local, env=impatient()) as job:
        job.reports()
        with network.slow_link(*network.hosts[2:], CRAWLING):
            save_one(job)
    assert resumed(network, path, (1, 0, 3, 2))[0] == 1
