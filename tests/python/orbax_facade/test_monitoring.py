"""The records and the events that dashboards read, against those of stock Orbax."""

import jax
import numpy as np
import pytest
from jax import monitoring

import shardkeep as sk
import shardkeep.orbax as ocp
from orbax_facade.both import LIBRARIES
from support.helpers import file_size_limit, needs_new_orbax

TREE = {"w": np.ones(2**17)}
MAIN_EVENTS = {
    "/jax/checkpoint/read/gbytes",
    "/jax/checkpoint/write/async/blocking_duration_secs",
    "/jax/checkpoint/write/async/total_duration_secs",
    "/jax/checkpoint/write/duration_since_last_checkpoint_secs",
    "/jax/checkpoint/write/wait_for_prev_duration_secs",
    "/jax/orbax/checkpoint_manager/time_between_consecutive_saves_secs",
    "/jax/orbax/read/total_duration_secs",
    "/jax/orbax/write/async/start",
    "/jax/orbax/write/gbytes",
    "/jax/orbax/write/success",
}


class Records(list):
    def log_entry(self, entry):
        self.append(entry)

    def __bool__(self):
        return True  # Or else Orbax takes it for no logger.


@pytest.fixture
def events(monkeypatch):
    heard = []

    def listen(name, *value, **labels):
        if name.startswith(("/jax/orbax", "/jax/checkpoint")):
            heard.append((name, tuple(labels.keys() - {"value"}), *value))

    for function in ("record_event", "record_event_duration_secs", "record_scalar"):
        monkeypatch.setattr(monitoring, function, listen, raising=False)
    assert jax.monitoring is monitoring
    return heard


def older(library, folder, logger):
    with library.CheckpointManager(folder, logger=logger) as run:
        for step in range(2):
            run.save(step, args=library.args.StandardSave(TREE))
            run.wait_until_finished()
        run.restore(None)


def newer(folder, logger):
    with ocp.v1.training.Checkpointer(folder, logger=logger) as run:
        for step in range(2):
            run.save_async(step, TREE)
            run.wait()
        run.load()


def native(folder, logger):
    with sk.Manager(folder, logger=logger) as run:
        for step in range(2):
            run.save(step, TREE)
            run.wait()
        run.resume(TREE)


def shape_of(records):
    return [{name: type(value) for name, value in each.items()} for each in records]


@needs_new_orbax
def test_every_manager_reports_as_orbax_does(tmp_path, events):
    older(LIBRARIES["stock"], tmp_path / "stock", their_records := Records())
    their_events = {event[:2] for event in events}
    for number, train in enumerate([lambda *args: older(ocp, *args), newer, native]):
        events.clear()
        train(tmp_path / str(number), records := Records())
        assert shape_of(records) == shape_of(their_records)
        assert [(x["event_type"], x["step"], x["directory"]) for x in records] == [
            (kind, step, str(tmp_path / str(number)))
            for kind, step in [("save", 0), ("save", 1), ("restore", 1)]
        ]
        assert {event[:2] for event in events} <= their_events
        names = [event[0] for event in events]
        assert set(names) >= MAIN_EVENTS
        assert names.count("/jax/orbax/write/success") == 2
        assert {event[2] for event in events if event[0].endswith("/gbytes")} == {2**-10}


def test_a_blocking_save_and_a_failed_one(tmp_path, events):
    with file_size_limit(2**16), ocp.StandardCheckpointer() as checkpointer:
        checkpointer.save(tmp_path / "a", TREE)
        with pytest.raises(OSError, match="cannot save"):
            checkpointer.wait_until_finished()
    ocp.PyTreeCheckpointer().save(tmp_path / "a", TREE)
    names = [event[0].removeprefix("/jax/orbax/write/") for event in events]
    assert [names.count(x) for x in ("async/start", "start", "total_duration_secs", "success")] == [
        1
    ] * 4


def test_the_loggers(tmp_path):
    class Client(Records):
        def logger(self, name):
            return self

        def log_struct(self, entry, severity):
            self.append((entry["job_name"], entry["step"]))

    client, plain = Client([None]), Records()
    cloud = ocp.logging.CloudLogger(ocp.logging.CloudLoggerOptions("job", client=client))
    native(tmp_path, ocp.logging.CompositeLogger(cloud, ocp.logging.StandardLogger(), plain))
    assert (client[1:], len(plain)) == ([("job", 0), ("job", 1), ("job", 1)], 3)
    with pytest.raises(ValueError, match="log_entry"):
        sk.Manager(tmp_path, logger=print)
