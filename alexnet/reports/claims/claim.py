"""The paper's claims as `conf/claim/` states them, and the rules that judge their runs."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from statistics import fmean, variance
from typing import Annotated, Literal

import yaml
from pydantic import Field

from alexnet.data.classes import imagenet_classes
from alexnet.data.dataset import Dataset
from alexnet.data.seen import official_set
from alexnet.data.sources.imagenet import IMAGENET_COUNTS, class_in_name
from alexnet.reports.plots import Results, steps_per_epoch
from alexnet.reports.strategies.comparison import COMPARED_STEPS
from alexnet.reports.tables import mean_and_spread, plus_minus
from alexnet.settings.fields import CONF, PositiveInt, parse, settings

REPRODUCED, NOT_REPRODUCED = "reproduced", "not reproduced"
TOO_SHORT, NOT_RUN = "too short to tell", "not run"

IMAGES = {  # for training and for validation
    "cifar10": (50_000, 10_000),
    "imagenette": (9_469, 3_925),
    "imagenet": (IMAGENET_COUNTS["train"], IMAGENET_COUNTS["val"]),
}

DATA_TITLES = {"cifar10": "CIFAR-10", "imagenette": "Imagenette", "imagenet": "ImageNet"}
IMAGENETTE_CLASSES = [
    *("n01440764", "n02102040", "n02979186", "n03000684", "n03028079"),
    *("n03394916", "n03417042", "n03425413", "n03445777", "n03888257"),
]

Runs = Mapping[str, Sequence[Results]]  # by name, with a result for each seed


@dataclass(frozen=True)
class Finding:
    ours: str
    verdict: str
    reason: str


def is_its_data(name: str, dataset: Dataset) -> bool:
    """CIFAR-10 is known by its pixels. Copies of ImageNet differ in size, but keep its names."""
    if name == "cifar10":
        return all(official_set(dataset.pack, each) == "CIFAR10" for each in ("train", "val"))
    classes = IMAGENETTE_CLASSES if name == "imagenette" else list(imagenet_classes())
    ids = [dataset.aliases.get(each, each) for each in dataset.classes]
    return sorted(ids) == classes and all(
        class_in_name(images.name(n)) == ids[images.labels[n]]
        for images in (dataset.train, dataset.val)
        for n in range(0, len(images), len(images) // 1000 + 1)
    )


def verdict_for(holds: bool) -> str:
    return REPRODUCED if holds else NOT_REPRODUCED


def errors_of(seeds: Sequence[Results], key: str = "top1_error") -> list[float]:
    """Always the last epoch's, so that nothing is chosen on the images that score a run."""
    return [each[key] for each in seeds]


def describe_mean(values: Sequence[float]) -> str:
    return plus_minus(*mean_and_spread(values), ".1f")


@settings
class Error:
    """The run's mean error is at most a limit, which lies a point above the published one."""

    kind: Literal["error"]
    at_most: float
    top5_at_most: float | None = None

    def judge(self, runs: Runs, average: Results | None) -> Finding:
        (seeds,) = runs.values()
        top1, top5 = errors_of(seeds), errors_of(seeds, "top5_error")
        ours, limit, holds = f"{describe_mean(top1)}%", f"{self.at_most:g}%", True
        if self.top5_at_most:
            ours = f"{ours} top-1 and {describe_mean(top5)}% top-5"
            limit = f"{limit} top-1 and {self.top5_at_most:g}% top-5"
            holds = fmean(top5) <= self.top5_at_most
        verdict = verdict_for(holds and fmean(top1) <= self.at_most)
        return Finding(f"{ours} error", verdict, f"The mean error must be at most {limit}.")


@settings
class Gain:
    """The first run's error is lower than the second's, by more than the seeds can explain."""

    kind: Literal["gain"]
    above: float = 0.0  # in points; a negative one allows so much of a loss
    published: float | None = None  # the paper's gain, in points

    def judge(self, runs: Runs, average: Results | None) -> Finding:
        first, second, *_ = map(errors_of, runs.values())
        ours = f"{describe_mean(first)}% error against {describe_mean(second)}%"
        if len(first) < 2:
            return Finding(ours, TOO_SHORT, "One seed cannot tell a difference from luck.")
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
        return Finding(ours, TOO_SHORT, f"{reason} More seeds would narrow it.")


def gain_interval(first: Sequence[float], second: Sequence[float]) -> tuple[float, float]:
    """Welch's 95% confidence interval for the difference of the means, from as many seeds each."""
    from scipy.special import stdtrit  # slow to import

    gain, seeds, a, b = fmean(second) - fmean(first), len(first), variance(first), variance(second)
    freedom = (seeds - 1) * (a + b) ** 2 / (a**2 + b**2) if a + b else 1
    margin = float(stdtrit(freedom, 0.975)) * math.sqrt((a + b) / seeds)
    return gain - margin, gain + margin


@settings
class Average:
    """The average of the seeds' nets beats each of them."""

    kind: Literal["average"]

    def judge(self, runs: Runs, average: Results | None) -> Finding:
        (errors,) = map(errors_of, runs.values())
        if not average:
            return Finding(f"{errors[0]:.1f}% error", TOO_SHORT, "An average needs two seeds.")
        error = average["top1_error"]
        return Finding(
            f"{error:.1f}% error for {len(errors)} nets, against {describe_mean(errors)}% for one",
            verdict_for(error < min(errors)),
            f"The average must beat the best of its nets, which has {min(errors):.1f}%.",
        )


@settings
class SpeedUp:
    """`fast` reaches a training error so many times sooner than `slow`.

    Each of the two stands for the quickest of the runs whose names start with it.
    """

    kind: Literal["speed_up"]
    fast: str
    slow: str
    training_error: float
    at_least: float

    def quickest(self, runs: Runs, prefix: str) -> tuple[float, str]:
        """Its mean epochs and its name. If none gets there, the one that comes nearest."""
        epochs, _, name = min(
            (fmean(map(self._epochs, seeds)), seeds[0]["history"][-1]["train_top1_error"], name)
            for name, seeds in runs.items()
            if name.startswith(prefix)
        )
        return epochs, name

    def _epochs(self, run: Results) -> float:
        """Where the line between two epochs' training errors crosses the target."""
        before = 100.0
        for entry in run["history"]:
            if (error := entry["train_top1_error"]) <= self.training_error:
                return float(entry["epoch"] - (self.training_error - error) / (before - error))
            before = error
        return math.inf

    def judge(self, runs: Runs, average: Results | None) -> Finding:
        (fast, _), (slow, name) = self.quickest(runs, self.fast), self.quickest(runs, self.slow)
        reason = f"It must be at least {self.at_least:g} times as fast."
        if fast == math.inf:
            return Finding(f"{self.training_error:g}% was not reached", TOO_SHORT, reason)
        if slow == math.inf:
            ratio = runs[name][0]["history"][-1]["epoch"] / fast
            verdict = REPRODUCED if ratio >= self.at_least else TOO_SHORT
            return Finding(f"Over {ratio:.1f} times as fast", verdict, reason)
        ours = f"{slow / fast:.1f} times as fast: {fast:.1f} epochs against {slow:.1f}"
        return Finding(ours, verdict_for(slow / fast >= self.at_least), reason)


@settings
class Agreement:
    """All runs have the first one's losses, to rounding."""

    kind: Literal["agreement"]
    at_most: float

    def judge(self, runs: Runs, average: Results | None) -> Finding:
        first, *others = runs.values()
        largest = max(
            abs(ours - theirs)
            for seeds in others
            for run, control in zip(seeds, first, strict=True)
            for ours, theirs in zip(run["losses"][:COMPARED_STEPS], control["losses"], strict=False)
        )
        steps = min(COMPARED_STEPS, first[0]["steps"])
        return Finding(
            f"The losses of {steps} steps differ by at most {largest:.0e}",
            verdict_for(largest <= self.at_most),
            f"They must agree to {self.at_most:g}.",
        )


@settings
class ClaimedRun:
    title: str
    keys: str | None = None


@settings
class Claim:
    """A file of `conf/claim/`."""

    order: int  # its place in the report
    says: str  # the paper's words, in brief
    source: str  # where they stand
    published: str  # the paper's figure
    note: str  # what our runs can show
    data: Literal["cifar10", "imagenette", "imagenet"]
    runs: dict[str, ClaimedRun]  # claims share the runs that have the same name
    rule: Annotated[Error | Gain | Average | SpeedUp | Agreement, Field(discriminator="kind")]
    keys: str | None = None  # for `train`, in all of its runs
    images: tuple[PositiveInt, PositiveInt] | None = None  # to train and validate, if not all
    seeds: PositiveInt = 3
    averages: bool = False  # also score the average of the first run's nets
    smoke: str | None = None  # further keys at that budget, which cuts every run
    hour: str | None = None  # keys that cut the runs at that budget; without any, they run whole
    # The paper's figures that the first run's net may draw. Figure 4 shows the data's images, so
    # only CIFAR-10's claims offer it: a report must hold no ImageNet photograph.
    figures: list[Literal[3, 4]] = field(default_factory=list)

    def judge(self, runs: Runs, average: Results | None, cut: str | None) -> Finding:
        """`cut` has the keys by which a budget has shortened the runs."""
        found, (train, val) = self.rule.judge(runs, average), self.images or IMAGES[self.data]
        if cut:
            return Finding(found.ours, TOO_SHORT, f"The budget has cut the runs to {cut}.")
        for run in (run for seeds in runs.values() for run in seeds):
            # A copy may lack a few unreadable or repeated images.
            counts = (steps_per_epoch(run), train // run["batch_size"]), (run["val_images"], val)
            if not all(math.isclose(ours or 0, whole, rel_tol=0.01) for ours, whole in counts):
                reason = (
                    f"The claim needs {train:,} training and {val:,} validation images. "
                    f"The runs had {run['data']}."
                )
                return Finding(found.ours, TOO_SHORT, reason)
        return found


def load_claims() -> dict[str, Claim]:
    claims = {
        path.stem: parse(Claim, yaml.safe_load(path.read_text("utf-8")), f"{path.name}: ")
        for path in CONF.glob("claim/*.yaml")
    }
    return dict(sorted(claims.items(), key=lambda each: each[1].order))
