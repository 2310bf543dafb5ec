"""The kinds of goal that a row can have.

`judge` takes each contender's median. It returns the ratio as text and whether the goal is met,
or None if a figure that it needs was not measured.
"""

import fnmatch
from dataclasses import dataclass


@dataclass(frozen=True)
class FasterThan:
    other: str
    times: float

    def __str__(self):
        return f"{'' if self.times == 1 else f'{self.times:g}x '}faster than {self.other}"

    def judge(self, medians):
        if not {"shardkeep", self.other} <= medians.keys() or medians["shardkeep"] <= 0:
            return None
        ratio = medians[self.other] / medians["shardkeep"]
        return f"{ratio:.1f}x", ratio >= self.times


@dataclass(frozen=True)
class Within:
    other: str  # With a `*`, the fastest of those that it matches.
    times: float

    def __str__(self):
        return f"at most {self.times:g}x {'the faster ' if '*' in self.other else ''}{self.other}"

    def judge(self, medians):
        others = [medians[name] for name in fnmatch.filter(medians, self.other)]
        if "shardkeep" not in medians or not others:
            return None
        ratio = medians["shardkeep"] / min(others)
        return f"{ratio:.2f}x", ratio <= self.times


@dataclass(frozen=True)
class FacadeWithin:
    times: float

    def __str__(self):
        return f"facade at most {self.times:g}x shardkeep"

    def judge(self, medians):
        swapped = {"shardkeep": medians.get("facade"), "native": medians.get("shardkeep")}
        known = {name: median for name, median in swapped.items() if median is not None}
        return Within("native", self.times).judge(known)


class All:
    def __init__(self, *targets):
        self._targets = targets

    def __str__(self):
        return "; ".join(map(str, self._targets))

    def judge(self, medians):
        verdicts = [target.judge(medians) for target in self._targets]
        if None in verdicts:
            return None
        return "; ".join(ratio for ratio, _ in verdicts), all(met for _, met in verdicts)


@dataclass(frozen=True)
class AtMost:
    limit: float

    def __str__(self):
        return f"at most {self.limit:g}"

    def judge(self, medians):
        return ("", medians["shardkeep"] <= self.limit) if "shardkeep" in medians else None


@dataclass(frozen=True)
class Between:
    low: float
    high: float

    def __str__(self):
        return f"between {self.low:g} and {self.high:g}"

    def judge(self, medians):
        if "shardkeep" not in medians:
            return None
        return "", self.low <= medians["shardkeep"] <= self.high
