"""The policies that say which steps stay. Process 0 applies them at each save."""

import dataclasses
import datetime as dt
import math
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from typing import Any, Protocol, runtime_checkable

from shardkeep._backend import ArgumentError, is_interval_over
from shardkeep.orbax._options import CheckpointManagerOptions
from shardkeep.orbax._schedule import PolicyCheckpointInfo, Steps


@dataclasses.dataclass(kw_only=True)
class PreservationContext:
    """It has no fields."""


@runtime_checkable
class PreservationPolicy(Protocol):
    """Says which steps stay."""

    def should_preserve(
        self, checkpoints: Steps, *, context: PreservationContext
    ) -> Sequence[bool]:
        """An answer for each step, the one being saved included."""


class _Choosing(PreservationPolicy):
    def _chosen(self, steps: Steps) -> Iterable[PolicyCheckpointInfo]:
        raise NotImplementedError

    def should_preserve(
        self, checkpoints: Steps, *, context: PreservationContext
    ) -> Sequence[bool]:
        """An answer for each step."""
        chosen = {each.step for each in self._chosen(checkpoints)}
        return [each.step in chosen for each in checkpoints]


def _last(steps: Steps, count: int | None) -> Steps:
    return steps if count is None else steps[max(len(steps) - count, 0) :]


def _spaced(steps: Steps, is_apart: Callable[[Any, Any], bool]) -> Steps:
    """The first step, and then each that is apart from the last one taken."""
    taken: list[PolicyCheckpointInfo] = []
    for each in steps:
        if not taken or is_apart(taken[-1], each):
            taken.append(each)
    return taken


def _check_interval(policy: "EveryNSteps | EveryNStepsClosest") -> None:
    if policy.interval_steps < 1 or (policy.max_to_keep is not None and policy.max_to_keep < 1):
        raise ArgumentError(f"the numbers of {policy} must be at least 1")


@dataclasses.dataclass
class PreserveAll(_Choosing):
    """Every step."""

    def _chosen(self, steps: Steps) -> Steps:
        return steps


@dataclasses.dataclass
class LatestN(_Choosing):
    """The `n` that were saved last; None means all."""

    n: int | None = None

    def _chosen(self, steps: Steps) -> Steps:
        return _last(steps, self.n)


@dataclasses.dataclass
class LatestDuration(_Choosing):
    """Those from the first that is no older than `duration`.

    A step that is dated in the future stays, but keeps none of those after it.
    """

    duration: dt.timedelta

    def _chosen(self, steps: Steps) -> Iterator[PolicyCheckpointInfo]:
        now, has_begun = dt.datetime.now(dt.UTC), False
        for each in steps:
            has_begun = has_begun or dt.timedelta() <= now - each.time <= self.duration
            if has_begun or each.time > now:
                yield each


@dataclasses.dataclass
class EveryNSeconds(_Choosing):
    """The oldest, and then the first after each such length of time."""

    interval_secs: float

    def _chosen(self, steps: Steps) -> Steps:
        def is_apart(earlier: Any, later: Any) -> bool:
            return is_interval_over((later.time - earlier.time).total_seconds(), self.interval_secs)

        return _spaced(steps, is_apart)


@dataclasses.dataclass
class EveryNSteps(_Choosing):
    """The multiples of `interval_steps`, or without `exact_interval`, steps that far apart."""

    interval_steps: int
    exact_interval: bool = True
    max_to_keep: int | None = None

    def __post_init__(self) -> None:
        _check_interval(self)

    def _chosen(self, steps: Steps) -> Steps:
        if self.exact_interval:
            steps = [each for each in steps if each.step % self.interval_steps == 0]
        else:
            steps = _spaced(steps, lambda a, b: b.step - a.step >= self.interval_steps)
        return _last(steps, self.max_to_keep)


@dataclasses.dataclass
class EveryNStepsClosest(_Choosing):
    """The step nearest to each multiple of `interval_steps`, and the last one."""

    interval_steps: int
    max_to_keep: int | None = None

    def __post_init__(self) -> None:
        _check_interval(self)

    def _chosen(self, steps: Steps) -> Steps:
        def multiple(step: int) -> int:
            return round(step / self.interval_steps) * self.interval_steps

        nearest_last = sorted((x.step for x in steps), key=lambda s: -abs(s - multiple(s)))
        wanted = set({multiple(step): step for step in nearest_last}.values())
        return _last([x for x in steps if x.step in wanted or x is steps[-1]], self.max_to_keep)


@dataclasses.dataclass
class CustomSteps(_Choosing):
    """These steps."""

    steps: Collection[int]

    def _chosen(self, steps: Steps) -> Steps:
        return [each for each in steps if each.step in self.steps]


@dataclasses.dataclass
class _ByFunction(_Choosing):
    function: Callable[[int], bool]

    def _chosen(self, steps: Steps) -> Steps:
        return [each for each in steps if self.function(each.step)]


@dataclasses.dataclass(kw_only=True)
class BestN(_Choosing):
    """The `n` with the greatest metric, or with `reverse` the least. NaN ranks worst."""

    get_metric_fn: Callable[[Any], float]
    reverse: bool = False
    n: int | None = None
    keep_checkpoints_without_metrics: bool = True

    def _chosen(self, steps: Steps) -> Steps:
        if self.n is None or len(steps) <= self.n:
            return steps
        unranked = [each for each in steps if each.metrics is None]
        spared = unranked if self.keep_checkpoints_without_metrics and self.n > 0 else []
        invalid, valid = ranked(steps, self.get_metric_fn, reverse=self.reverse)
        return [*spared, *_last([*invalid, *valid], self.n)]


@dataclasses.dataclass
class AnyPreservationPolicy(PreservationPolicy):
    """What any of `policies` keeps."""

    policies: Sequence[PreservationPolicy]

    def should_preserve(
        self, checkpoints: Steps, *, context: PreservationContext
    ) -> Sequence[bool]:
        """An answer for each step."""
        answers = [each.should_preserve(checkpoints, context=context) for each in self.policies]
        return [any(votes) for votes in zip(*answers, strict=True)] or [True] * len(checkpoints)


def ranked(steps: Steps, score: Callable[[Any], Any], *, reverse: bool) -> tuple[Steps, Steps]:
    """The steps whose score is NaN, and the others with the best last; of equals, the newer."""
    invalid, valid = [], []
    for each in steps:
        if each.metrics is not None:
            value = score(each.metrics)
            is_nan = hasattr(value, "__float__") and math.isnan(value)
            invalid.append(each) if is_nan else valid.append((value, each))
    valid.sort(key=lambda pair: pair[0], reverse=reverse)
    return invalid, [each for _, each in valid]


def preservation_of(options: CheckpointManagerOptions) -> PreservationPolicy:
    """The policy that a manager's options come to."""
    keep_fn = getattr(options, "should_keep_fn", None)
    if options.preservation_policy is not None:
        if options.max_to_keep or options.keep_period or options.keep_time_interval or keep_fn:
            raise ArgumentError(
                "`preservation_policy` takes the place of max_to_keep, keep_period, "
                "keep_time_interval and should_keep_fn. Add those to an AnyPreservationPolicy."
            )
        return options.preservation_policy  # type: ignore[no-any-return]
    policies: list[PreservationPolicy] = [LatestN(options.max_to_keep)]
    if options.best_fn is not None:
        policies[0] = BestN(
            get_metric_fn=options.best_fn,
            reverse=options.best_mode == "min",
            n=options.max_to_keep,
            keep_checkpoints_without_metrics=options.keep_checkpoints_without_metrics,
        )
    if keep_fn is not None:
        policies.append(_ByFunction(keep_fn))
    elif options.keep_period is not None:
        policies.append(EveryNSteps(options.keep_period))
    if options.keep_time_interval is not None:
        policies.append(EveryNSeconds(options.keep_time_interval.total_seconds()))
    return AnyPreservationPolicy(policies)
