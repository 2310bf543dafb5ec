"""The kinds of goal that a row can have.

`judge` takes each contender's median. It returns the ratio as text and whether the goal is met,
or None if a figure that it needs was not measured.
"""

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
    other: str
    times: float

    def __str__(self):
        return f"at most {self.times:g}x {self.other}"

    def judge(self, medians):
        if not {"shardkeep", self.other} <= medians.keys():
            return None
        ratio = medians["shardkeep"] / medians[self.other]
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


@dataclass(frozen=True)
class Both:
    first: FasterThan | Within
    second: FasterThan | Within

    def __str__(self):
        return f"{self.first}; {self.second}"

    def judge(self, medians):
        verdicts = [target.judge(medians) for target in (self.first, self.second)]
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
