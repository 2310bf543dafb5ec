"""`Local` and `Overhead`, which say when and where a `Manager` saves, and `every` for the core."""

import dataclasses
import datetime as dt
import numbers
from typing import NamedTuple, TypeAlias

from shardkeep import _core
from shardkeep._arguments.checks import Size, count, seconds, size
from shardkeep._errors import ArgumentError
from shardkeep._jax import distributed
from shardkeep._storage.locations import PathArg, locate


@dataclasses.dataclass(frozen=True)
class Overhead:
    """For `every`: save as often as keeps the loop's pauses at this share of the time.

    The first step is saved, to measure a pause. After each save the next is due once that pause has
    been paid for, so `Overhead(0.01)` waits 99 times as long as the pause took. All processes save
    the same steps.

    Attributes:
        share: Between 0 and 1.

    >>> import shardkeep as sk, tempfile
    >>> with sk.Manager(tempfile.mkdtemp(), every=sk.Overhead(0.01)) as run:
    ...     run.save(0, {"step": 0})
    True
    """

    __module__ = "shardkeep"

    share: float

    def __post_init__(self) -> None:
        share: object = self.share
        if not isinstance(share, numbers.Real) or not 0 < float(share) < 1:
            raise ArgumentError(
                f"an overhead is a share between 0 and 1, such as 0.01 for 1%, not {share!r}"
            )


Every: TypeAlias = int | dt.timedelta | str | Overhead | None


@dataclasses.dataclass(frozen=True)
class Local:
    """For `Manager(local=...)`: frequent steps in a folder on each host, with copies on others.

    `resume` then takes the newest step that the surviving hosts hold between them, on any mesh and
    any number of processes. A folder holds at most two steps, each `copies` times the host's share.

    Attributes:
        directory: A folder on a RAM disk or an SSD. Processes that see the same one are one host.
        every: As for `Manager`.
        copies: How many hosts hold each file, this one included. By default two, where the job has
            two hosts.
        rate: The most that a host fetches of its copies each second, in bytes or as "200MB".

    >>> import numpy as np, shardkeep as sk, tempfile
    >>> path, local = tempfile.mkdtemp(), sk.Local(tempfile.mkdtemp(), every=10)
    >>> with sk.Manager(path, every=1000, local=local) as run:
    ...     for step in range(1, 31):
    ...         saving = run.save(step, {"w": np.full(2, step)})
    >>> with sk.Manager(path, every=1000, local=local) as run:
    ...     run.resume()
    ({'w': array([30, 30])}, 30)
    """

    __module__ = "shardkeep"

    directory: PathArg
    every: int | dt.timedelta | str | Overhead = 1
    copies: int | None = None
    rate: Size = dataclasses.field(default=int(_core.DEFAULT_COPY_RATE), kw_only=True)


class Schedule(NamedTuple):
    """The forms that `every` can take, of which at most one is set."""

    steps: int | None = None
    period_s: float | None = None
    overhead: float | None = None


def schedule_of(every: Every) -> Schedule:
    """The core checks the values."""
    if isinstance(every, Overhead):
        return Schedule(overhead=float(every.share))
    if isinstance(every, dt.timedelta | str):
        return Schedule(period_s=seconds("every", every, takes_numbers=False))
    return Schedule(steps=count("every", every))


def add_local_tier(options: _core.ManagerOptions, local: Local) -> None:
    """Gives a manager's options the tier that `local` describes."""
    if not isinstance(local, Local):
        raise ArgumentError(f'local must be such as sk.Local("/dev/shm/run"), not {local!r}')
    schedule = schedule_of(local.every)
    if schedule == Schedule():
        raise ArgumentError("the local `every` cannot be None. Leave out `local` instead.")
    options.trigger.local_period_s = schedule.period_s
    options.trigger.local_overhead = schedule.overhead
    copies = count("copies", local.copies)
    options.local = _core.LocalOptions(
        locate(local.directory),
        schedule.steps,
        None if copies is None else max(min(copies, 2**31 - 1), 0),
        size("rate", local.rate),
        distributed.network(),
    )
