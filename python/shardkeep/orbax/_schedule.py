"""The policies that say when to save."""

import dataclasses
import datetime as dt
from collections.abc import Callable, Container, Sequence
from typing import Any, Protocol, runtime_checkable

from shardkeep._backend import ArgumentError, Error, is_interval_over
from shardkeep.orbax._options import CheckpointManagerOptions, MultiprocessingOptions


@runtime_checkable
class PolicyCheckpointInfo(Protocol):
    """What a policy knows of a step."""

    step: int
    time: dt.datetime
    metrics: Any


Steps = Sequence[PolicyCheckpointInfo]


@dataclasses.dataclass(kw_only=True)
class DecisionContext:
    """What is going on. A policy may have the running save cancelled, if its own is to follow."""

    is_saving_in_progress: bool
    reached_preemption: bool
    in_progress_step: int | None = None
    multiprocessing_options: MultiprocessingOptions | None = None
    cancel_in_progress_save: Callable[[], None] = lambda: None


@runtime_checkable
class SaveDecisionPolicy(Protocol):
    """Says whether a step is to be saved. Every process follows the answer of process 0."""

    def should_save(
        self, step: PolicyCheckpointInfo, previous_steps: Steps, *, context: DecisionContext
    ) -> bool:
        """`previous_steps` are those that the run has."""


class _Steady(SaveDecisionPolicy):
    """A policy whose answer is the same on every process, so that none need ask another."""

    def _holds(self, step: int, previous: Steps, preempted: bool) -> bool:
        raise NotImplementedError

    def should_save(
        self, step: PolicyCheckpointInfo, previous_steps: Steps, *, context: DecisionContext
    ) -> bool:
        """Whether the step is due."""
        return self._holds(step.step, previous_steps, context.reached_preemption)


@dataclasses.dataclass
class FixedIntervalPolicy(_Steady):
    """The multiples of `interval`."""

    interval: int

    def _holds(self, step: int, previous: Steps, preempted: bool) -> bool:
        return self.interval != 0 and step % self.interval == 0


@dataclasses.dataclass
class SpecificStepsPolicy(_Steady):
    """These steps."""

    steps: Container[int]

    def _holds(self, step: int, previous: Steps, preempted: bool) -> bool:
        return step in self.steps


class InitialSavePolicy(_Steady):
    """Any step, while the run has none."""

    def _holds(self, step: int, previous: Steps, preempted: bool) -> bool:
        return not previous


class PreemptionCheckpointingPolicy(_Steady):
    """The step at which the processes learn that they are to be stopped."""

    def _holds(self, step: int, previous: Steps, preempted: bool) -> bool:
        return preempted


@dataclasses.dataclass
class _ByFunction(_Steady):
    function: Callable[[int, int | None], bool]

    def _holds(self, step: int, previous: Steps, preempted: bool) -> bool:
        return bool(self.function(step, previous[-1].step if previous else None))


@dataclasses.dataclass
class AnySavePolicy(SaveDecisionPolicy):
    """What any of `policies` wants."""

    policies: Sequence[SaveDecisionPolicy]

    def should_save(
        self, step: PolicyCheckpointInfo, previous_steps: Steps, *, context: DecisionContext
    ) -> bool:
        """Whether the step is due."""
        return any(
            each.should_save(step, previous_steps=previous_steps, context=context)
            for each in self.policies
        )


@dataclasses.dataclass(kw_only=True)
class ContinuousCheckpointingPolicy(SaveDecisionPolicy):
    """Whenever no save is running.

    Attributes:
        minimum_interval_secs: But no sooner than this after the last.
        target_interval_steps: And always at the multiples of this.
        deferral_window_steps: But not within this many steps before such a multiple.
    """

    minimum_interval_secs: float | None = None
    target_interval_steps: int | None = None
    deferral_window_steps: int | None = None

    def __post_init__(self) -> None:
        if any((value or 0) < 0 for value in dataclasses.astuple(self)):
            raise ArgumentError(f"{self} has a negative value")
        if self.target_interval_steps == 0:
            raise ArgumentError("target_interval_steps must be at least 1")

    def should_save(
        self, step: PolicyCheckpointInfo, previous_steps: Steps, *, context: DecisionContext
    ) -> bool:
        """Whether the step is due."""
        to_go = -step.step % self.target_interval_steps if self.target_interval_steps else None
        if to_go == 0 or context.is_saving_in_progress or not previous_steps:
            return to_go == 0 or not context.is_saving_in_progress
        if to_go is not None and to_go <= (self.deferral_window_steps or 0):
            return False
        if not self.minimum_interval_secs:
            return True
        try:
            elapsed = step.time - previous_steps[-1].time
        except Error:  # The latest step cannot be read, which is all the more reason to save.
            return True
        return is_interval_over(elapsed.total_seconds(), self.minimum_interval_secs)


def schedule_of(options: CheckpointManagerOptions) -> SaveDecisionPolicy:
    """The policy that a manager's options come to."""
    if options.save_decision_policy is not None:
        return options.save_decision_policy  # type: ignore[no-any-return]
    policies: list[SaveDecisionPolicy] = [PreemptionCheckpointingPolicy()]
    if options.should_save_fn is not None:
        return AnySavePolicy([_ByFunction(options.should_save_fn), *policies])
    if options.save_interval_steps:
        policies.append(FixedIntervalPolicy(options.save_interval_steps))
    if options.save_on_steps is not None:
        steps: Any = options.save_on_steps
        policies.append(SpecificStepsPolicy(set(steps) if hasattr(steps, "__iter__") else steps))
    return AnySavePolicy([*policies, InitialSavePolicy()])


def steady_rules(policy: Any) -> list[Callable[[int, Steps, bool], bool]] | None:
    """Functions of which any makes a step due, or None if the processes could disagree."""
    if type(policy) is AnySavePolicy:
        parts = [steady_rules(each) for each in policy.policies]
        return None if None in parts else [rule for part in parts for rule in part or ()]
    is_steady = isinstance(policy, _Steady) and type(policy).should_save is _Steady.should_save
    return [policy._holds] if is_steady else None


def is_continuous(policy: Any) -> bool:
    """Whether it is, or has among its own, a `ContinuousCheckpointingPolicy` of either library."""
    name, others = type(policy).__name__, getattr(policy, "policies", ())
    return name == "ContinuousCheckpointingPolicy" or any(map(is_continuous, others))
