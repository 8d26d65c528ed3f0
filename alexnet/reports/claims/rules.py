"""The rules that judge a claim's runs. They read only what `report.json` holds."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean, variance
from typing import Literal, TypedDict

from alexnet.reports.plots import Results
from alexnet.reports.tables import describe_views, mean_and_spread, plus_minus
from alexnet.settings.fields import settings

REPRODUCED, NOT_REPRODUCED, INCONCLUSIVE = "reproduced", "not reproduced", "inconclusive"
TOO_SHORT, NOT_RUN = "too short to tell", "not run"


class Run(TypedDict):
    """One of a claim's settings, with a result for each seed."""

    name: str
    title: str
    seeds: list[Results]


@dataclass(frozen=True)
class Finding:
    ours: str
    verdict: str
    reason: str


def verdict_for(holds: bool) -> str:
    return REPRODUCED if holds else NOT_REPRODUCED


def errors_of(run: Run, key: str = "top1_error") -> list[float]:
    """Always the last epoch's, so that nothing is chosen on the images that score a run."""
    return [each[key] for each in run["seeds"]]


def describe_mean(values: Sequence[float], style: str = ".1f") -> str:
    return plus_minus(*mean_and_spread(values), style)


def gain_interval(first: Sequence[float], second: Sequence[float]) -> tuple[float, float]:
    """Welch's 95% confidence interval for the difference of the means, from as many seeds each."""
    from scipy.special import stdtrit  # slow to import

    gain, seeds, a, b = fmean(second) - fmean(first), len(first), variance(first), variance(second)
    freedom = (seeds - 1) * (a + b) ** 2 / (a**2 + b**2) if a + b else 1
    margin = float(stdtrit(freedom, 0.975)) * math.sqrt((a + b) / seeds)
    return gain - margin, gain + margin


def _views(run: Run) -> str:
    return describe_views(run["seeds"][0])


class Rule:
    def cells(self, run: Run) -> dict[str, str]:
        """The run's figures in the claim's table, by their headings."""
        return {
            f"Top-{n} error on {_views(run)}, %": describe_mean(errors_of(run, f"top{n}_error"))
            for n in (1, 5)
        }


@settings
class Error(Rule):
    """The run's mean error is at most a limit, which lies a point above the published one."""

    kind: Literal["error"]
    at_most: float
    top5_at_most: float | None = None

    def judge(self, runs: Sequence[Run], average: Results | None) -> Finding:
        (run,) = runs
        top1, top5 = errors_of(run), errors_of(run, "top5_error")
        ours, limit, holds = f"{describe_mean(top1)}%", f"{self.at_most:g}%", True
        if self.top5_at_most:
            ours = f"{ours} top-1 and {describe_mean(top5)}% top-5"
            limit = f"{limit} top-1 and {self.top5_at_most:g}% top-5"
            holds = fmean(top5) <= self.top5_at_most
        ours = f"{ours} error on {_views(run)}"
        if run["seeds"][0]["views"] > 1:
            central = [each["history"][-1]["top1_error"] for each in run["seeds"]]
            ours += f", and {describe_mean(central)}% top-1 error on 1 view"
        reason = f"The mean error on {_views(run)} must be at most {limit}."
        return Finding(ours, verdict_for(holds and fmean(top1) <= self.at_most), reason)


@settings
class Gain(Rule):
    """The first run's error is lower than the second's, by more than the seeds can explain."""

    kind: Literal["gain"]
    above: float = 0.0  # in points; a negative one allows so much of a loss
    published: float | None = None  # the paper's gain, in points

    def judge(self, runs: Sequence[Run], average: Results | None) -> Finding:
        first, second = map(errors_of, runs[:2])
        ours = (
            f"{runs[0]['title']}: {describe_mean(first)}% error on {_views(runs[0])}. "
            f"{runs[1]['title']}: {describe_mean(second)}%"
        )
        if len(first) < 2:
            return Finding(ours, INCONCLUSIVE, "One seed cannot tell a difference from luck.")
        low, high = gain_interval(first, second)
        reason = (
            f"The gain lies between {low:.1f} and {high:.1f} points, by Welch's 95% confidence "
            f"interval. All of that must lie above {self.above:g}."
        )
        if low > self.above:
            return Finding(ours, REPRODUCED, reason)
        if self.published and high < self.published:
            return Finding(ours, NOT_REPRODUCED, f"{reason} It is less than the published gain.")
        if high <= self.above:
            return Finding(ours, NOT_REPRODUCED, reason)
        return Finding(ours, INCONCLUSIVE, f"{reason} More seeds would narrow it.")


@settings
class Average(Rule):
    """The average of the seeds' nets beats each of them."""

    kind: Literal["average"]

    def judge(self, runs: Sequence[Run], average: Results | None) -> Finding:
        (errors,) = map(errors_of, runs)
        ours = f"One net: {describe_mean(errors)}% error on {_views(runs[0])}"
        if not average:
            return Finding(ours, INCONCLUSIVE, "An average needs two seeds.")
        return Finding(
            f"{ours}. {len(errors)} nets averaged: {average['top1_error']:.1f}%",
            verdict_for(average["top1_error"] < min(errors)),
            f"The average must beat the best of its nets, which has {min(errors):.1f}%.",
        )


@settings
class SpeedUp(Rule):
    """`fast` reaches a training error so many times sooner than `slow`.

    Each of the two stands for the quickest of the runs whose names start with it.
    """

    kind: Literal["speed_up"]
    fast: str
    slow: str
    training_error: float
    at_least: float

    def quickest(self, runs: Sequence[Run], prefix: str) -> Run:
        """If none reaches the error, this is the one that comes nearest."""
        return min(
            (run for run in runs if run["name"].startswith(prefix)),
            key=lambda run: (self.epochs(run), run["seeds"][0]["history"][-1]["train_top1_error"]),
        )

    def epochs(self, run: Run) -> float:
        return fmean(map(self._crossing, run["seeds"]))

    def _crossing(self, seed: Results) -> float:
        """Where the line between two epochs' training errors crosses the target."""
        before = 100.0
        for entry in seed["history"]:
            if (error := entry["train_top1_error"]) <= self.training_error:
                return float(entry["epoch"] - (self.training_error - error) / (before - error))
            before = error
        return math.inf

    def cells(self, run: Run) -> dict[str, str]:
        epochs = f"{self.epochs(run):.1f}" if self.epochs(run) < math.inf else "not reached"
        return {f"Epochs to {self.training_error:g}% training error": epochs}

    def judge(self, runs: Sequence[Run], average: Results | None) -> Finding:
        fast, slow = self.quickest(runs, self.fast), self.quickest(runs, self.slow)
        reason = f"It must be at least {self.at_least:g} times as fast."
        if self.epochs(fast) == math.inf:
            return Finding(f"{self.training_error:g}% was not reached", TOO_SHORT, reason)
        if self.epochs(slow) == math.inf:
            ratio = slow["seeds"][0]["history"][-1]["epoch"] / self.epochs(fast)
            verdict = REPRODUCED if ratio >= self.at_least else TOO_SHORT
            return Finding(f"Over {ratio:.1f} times as fast", verdict, reason)
        ratio = self.epochs(slow) / self.epochs(fast)
        each = ". ".join(f"{run['title']}: {self.epochs(run):.1f} epochs" for run in (fast, slow))
        ours = f"{ratio:.1f} times as fast. {each}"
        return Finding(ours, verdict_for(ratio >= self.at_least), reason)


@settings
class Agreement(Rule):
    """All runs have the first one's losses, to rounding."""

    kind: Literal["agreement"]
    at_most: float

    def cells(self, run: Run) -> dict[str, str]:
        sent = run["seeds"][0]["bytes_sent_per_step"]
        return Rule.cells(self, run) | {"MB sent per rank and step": f"{sent / 1e6:.2f}"}

    def judge(self, runs: Sequence[Run], average: Results | None) -> Finding:
        first, *others = ([each["first_losses"] for each in run["seeds"]] for run in runs)
        largest = max(
            abs(ours - theirs)
            for seeds in others
            for losses, control in zip(seeds, first, strict=True)
            for ours, theirs in zip(losses, control, strict=True)
        )
        return Finding(
            f"The losses of {len(first[0])} steps differ by at most {largest:.0e}",
            verdict_for(largest <= self.at_most),
            f"They must agree to {self.at_most:g}.",
        )


@settings
class Specialisation(Rule):
    """From every seed, the columns' colour shares lie further apart than the second run's do.

    Some gap arises by luck, since a column has few kernels. The second run measures that.
    """

    kind: Literal["specialisation"]

    @staticmethod
    def gaps(run: Run) -> list[float]:
        return [max(each["colour_shares"]) - min(each["colour_shares"]) for each in run["seeds"]]

    def cells(self, run: Run) -> dict[str, str]:
        gaps = ", ".join(f"{each:.2f}" for each in self.gaps(run))
        return {"Gap in colour share, by seed": gaps} | Rule.cells(self, run)

    def judge(self, runs: Sequence[Run], average: Results | None) -> Finding:
        gaps, control = map(self.gaps, runs)
        ours = (
            f"{runs[0]['title']}: a gap of {describe_mean(gaps, '.2f')} in colour share. "
            f"{runs[1]['title']}: {describe_mean(control, '.2f')}"
        )
        if len(gaps) < 2:
            return Finding(ours, INCONCLUSIVE, "One seed cannot tell a difference from luck.")
        wider, (low, high) = sum(gap > fmean(control) for gap in gaps), gain_interval(control, gaps)
        reason = (
            f"Every seed's gap must be wider than the control's mean, and {wider} of {len(gaps)} "
            f"are. The mean gap is wider by {low:.2f} to {high:.2f}, by Welch's 95% confidence "
            "interval. All of that must lie above 0."
        )
        if wider < len(gaps):
            return Finding(ours, NOT_REPRODUCED, reason)
        return Finding(ours, REPRODUCED if low > 0 else INCONCLUSIVE, reason)
