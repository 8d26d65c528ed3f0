"""What `reproduce` has found, as `report.json` holds it."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass, field
from itertools import pairwise
from statistics import fmean
from typing import Any

from torch import Tensor

from alexnet.model.filters import colourfulness
from alexnet.reports.claims.claim import Claim, load_claims
from alexnet.reports.claims.image_sets import IMAGE_SETS
from alexnet.reports.claims.rules import NOT_RUN, Finding, Run, Specialisation
from alexnet.reports.plots import Results
from alexnet.reports.strategies.comparison import COMPARED_STEPS
from alexnet.runs.checkpoint import Checkpoint
from alexnet.runs.folder import RunFolder
from alexnet.system.machine import describe_code, summarise_machine
from alexnet.training.config import RunConfig

Entry = dict[str, Any]  # a claim in the record

# These repeat exactly, unlike the timings, so a resumed command writes the same record.
RECORDED = (
    *("model", "data", "val_images", "views", "batch_size", "steps"),
    *("top1_error", "top5_error", "bytes_sent_per_step"),
)


@dataclass(frozen=True)
class ClaimRun:
    config: RunConfig
    command: str  # the `alexnet train` that gives the same run

    @property
    def folder(self) -> RunFolder:
        return RunFolder(str(self.config.run_dir))

    def conv1(self) -> Tensor:
        return Checkpoint.load(self.folder.last).model["conv1.weight"]


@dataclass
class Trial:
    """A claim with its runs at one budget, and what came of them."""

    name: str
    claim: Claim
    command: str = ""  # the `alexnet reproduce` that tests this claim alone
    cut: str | None = None  # the keys by which the budget shortens the runs
    planned: dict[str, list[ClaimRun]] = field(default_factory=dict)  # one for each seed
    other_images: str = ""  # what the runs have, if that is not the claim's own set
    runs: list[Run] = field(default_factory=list)  # once all have finished
    average: Results | None = None  # the errors of the first run's nets, averaged
    finding: Finding | None = None

    @property
    def seeds_of_first_run(self) -> list[ClaimRun]:
        return next(iter(self.planned.values()))

    @property
    def setting(self) -> str:
        """What was run, in words. It names each way in which that falls short of the paper."""
        claim, seeds = self.claim, self.runs[0]["seeds"]
        is_stand_in = claim.stand_in or "model=" in (self.cut or "")
        net = "A stand-in net" if is_stand_in else "The authors' net"
        own = IMAGE_SETS[claim.data]
        is_a_part = claim.images and claim.images[0] < own.counts[0]
        images = self.other_images or f"{'a part of ' * bool(is_a_part)}{own.title}"
        epochs = sorted({round(run["seeds"][0]["history"][-1]["epoch"]) for run in self.runs})
        length = "a single epoch" if epochs == [1] else f"{' or '.join(map(str, epochs))} epochs"
        count = f"{len(seeds)} seed{'s' * (len(seeds) > 1)}"
        return f"{net} ({seeds[0]['model']}) on {images}, for {length}, from {count}"

    def read_runs(self) -> None:
        self.runs = [
            Run(name=name, title=self.claim.runs[name].title, seeds=list(map(self._read, seeds)))
            for name, seeds in self.planned.items()
        ]

    def _read(self, run: ClaimRun) -> Results:
        found: Results = run.folder.results()
        steps = pairwise([0, *(each["step"] for each in found["history"])])
        seed = {
            "seed": run.config.seed,
            "command": run.command,
            "hardware": summarise_machine(found["machine"], found["device"]),
            "version": describe_code(found["machine"]),
            **{key: found.get(key) for key in RECORDED},
            "first_losses": found["losses"][:COMPARED_STEPS],
            "history": [
                each | {"train_loss": fmean(found["losses"][start:end])}
                for each, (start, end) in zip(found["history"], steps, strict=True)
                if end > start
            ],
        }
        if isinstance(self.claim.rule, Specialisation):
            seed["colour_shares"] = colourfulness(run.conv1(), run.config.model.columns)
        return seed

    def entry(self) -> Entry:
        assert self.finding
        return {
            "name": self.name,
            **{key: getattr(self.claim, key) for key in ("says", "source", "published", "note")},
            **asdict(self.finding),
            "setting": self.setting if self.runs else "",
            "command": self.command,
            "cut": self.cut,
            "average": self.average,
            "runs": self.runs,
        }


def with_every_claim(entries: Sequence[Entry]) -> list[Entry]:
    """In the claims' order. Those that the entries lack have not run."""
    given = {each["name"]: each for each in entries}
    left_out = Finding("", NOT_RUN, "No command has asked for it.")
    return [
        given.get(name) or Trial(name, claim, finding=left_out).entry()
        for name, claim in load_claims().items()
    ]
