"""The paper's claims, as `conf/claim/` states them."""

import math
from collections.abc import Sequence
from dataclasses import field
from typing import Annotated, Literal

import yaml
from pydantic import Field

from alexnet.reports.claims.image_sets import IMAGE_SETS
from alexnet.reports.claims.rules import (
    TOO_SHORT,
    Agreement,
    Average,
    Error,
    Finding,
    Gain,
    Run,
    Specialisation,
    SpeedUp,
)
from alexnet.reports.plots import Results, steps_per_epoch
from alexnet.settings.fields import CONF, PositiveInt, parse, settings

AnyRule = Error | Gain | Average | SpeedUp | Agreement | Specialisation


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
    data: Literal["cifar10", "imagenette", "mini_imagenet", "imagenet"]
    runs: dict[str, ClaimedRun]  # claims share the runs that have the same name
    rule: Annotated[AnyRule, Field(discriminator="kind")]
    keys: str | None = None  # for `train`, in all of its runs
    stand_in: bool = False  # the net is not the one that the authors had for this claim
    images: tuple[PositiveInt, PositiveInt] | None = None  # to train and validate, if not all
    seeds: PositiveInt = 3
    averages: bool = False  # also score the average of the first run's nets
    smoke: str | None = None  # further keys at that budget, which cuts every run
    hour: str | None = None  # keys that cut the runs at that budget; without any, they run whole
    # The paper's figures that the first run's net may draw. Figure 4 shows the data's images, so
    # only CIFAR-10's claims offer it: a report must hold no ImageNet photograph.
    figures: list[Literal[3, 4]] = field(default_factory=list)

    def judge(self, runs: Sequence[Run], average: Results | None, cut: str | None) -> Finding:
        """`cut` has the keys by which a budget has shortened the runs."""
        found = self.rule.judge(runs, average)
        if cut:
            return Finding(found.ours, TOO_SHORT, f"The budget has cut the runs to {cut}.")
        train, val = self.images or IMAGE_SETS[self.data].counts
        for run in (seed for each in runs for seed in each["seeds"]):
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
