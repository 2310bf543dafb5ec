"""Whatever takes a run's newest step, or starts afresh, says what it has passed over."""

import shutil

import pytest

import shardkeep as sk
from support.command_line import run as command
from support.runs import fill, state

SPELLINGS = [
    "step-300",
    "ckpt300",
    "300.0",
    "checkpoint_2.5",
    "epoch=1-step=300",
    "300 (1)",
    "3k",
    "final",
]


@pytest.mark.parametrize("name", SPELLINGS)
def test_a_later_checkpoint_that_is_not_named_as_a_step(tmp_path, logged, name):
    sk.save(tmp_path / name, state(300))
    for i in range(40 if name == "step-300" else 0):
        (tmp_path / f"samples_{1000 + i}").mkdir()
    with sk.Manager(tmp_path) as run:
        assert run.resume(state(0))[1] is None
        assert f"has no step, passing over {name} (a checkpoint" in logged()[0]
        run.save(2, state(2))
    assert sk.Manager(tmp_path, read_only=True).resume(state(0))[1] == 2
    assert sk.load(tmp_path)["step"] == sk.load(tmp_path, step="latest")["step"] == 2
    assert len(logged()) == 4
    assert all(f"has 2 as its newest step, passing over {name}" in each for each in logged()[1:])


def test_the_commands_say_so_too(tmp_path):
    fill(tmp_path, [1])
    sk.save(tmp_path / "step-2", state(2))
    for name in ("ls", "verify"):
        assert "step-2 (a checkpoint" in command(name, tmp_path).stdout
    assert "step-2 (a checkpoint" in command("show", tmp_path, "w").stderr


def test_other_things_in_a_run_are_not_mentioned(tmp_path, logged):
    fill(tmp_path, [100], metadata={"name": "a"})
    sk.save(tmp_path / "export-50", state(50))
    (tmp_path / "logs_2026").mkdir()
    (tmp_path / "logs_2026" / "out.txt").touch()
    (tmp_path / "events.out.tfevents.1700000000").write_bytes(b"\x81\xa1a\x01")
    assert sk.Manager(tmp_path, read_only=True).resume(state(0))[1] == sk.load(tmp_path)["step"]
    assert logged() == []


def test_a_link_that_leads_nowhere_is_named_and_blocks_no_save(tmp_path, logged):
    (tmp_path / "2").symlink_to("/unmounted/2")
    with pytest.raises(sk.NotFoundError, match="a link to /unmounted/2"):
        sk.load(tmp_path)
    fill(tmp_path, [1])
    with sk.Manager(tmp_path) as run:
        assert run.resume(state(0))[1] == 1
        run.save(2, state(2))
        assert run.steps() == [1, 2]
    assert ["/unmounted/2" in message for message in logged()] == [True, True]


@pytest.mark.parametrize("prefix", [None, "ckpt"])
@pytest.mark.parametrize("stray", ["best_2", "backup_9", "ckpt_old_3"])
def test_a_copy_beside_the_steps_stops_nothing(tmp_path, logged, prefix, stray):
    fill(tmp_path, [1, 2, 3], prefix=prefix)
    shutil.copytree(sk.inspect(tmp_path, step=2).path, tmp_path / stray)
    with sk.Manager(tmp_path, keep=1) as run:
        assert run.resume(state(0))[1] == 3
        assert stray in logged()[0]
        run.save(4, state(4))
    assert sk.load(tmp_path)["step"] == 4
    assert sk.load(tmp_path / stray)["step"] == 2
    assert sk.verify(tmp_path).path == sk.inspect(tmp_path).path


def test_a_manager_goes_on_after_its_folder_was_removed(tmp_path, logged):
    with sk.Manager(tmp_path / "run", metadata={"a": 1}) as run:
        run.save(5, state(5))
        run.wait()
        shutil.rmtree(tmp_path / "run")
        assert run.save(0, state(0))
        assert (run.steps(), run.metadata) == ([0], {"a": 1})
    assert "removed by somebody else" in logged()[0]
