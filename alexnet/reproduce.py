"""`python -m alexnet.reproduce`: run the paper's claims, judge them, and write one report."""

import functools
import logging
import shlex
from collections.abc import Sequence
from dataclasses import replace
from datetime import timedelta
from pathlib import Path
from typing import Annotated, Literal

from omegaconf import DictConfig
from pydantic import Field

from alexnet.config import cli
from alexnet.config.runs import RunHooks, compose_run
from alexnet.data.dataset import open_dataset
from alexnet.data.published import published_set
from alexnet.errors import Diverged, require, require_choice
from alexnet.inference import figures
from alexnet.inference.classifier import Classifier
from alexnet.inference.evaluation import EvaluationConfig, evaluate
from alexnet.jobs.run import train
from alexnet.launch.environment import RankInfo, rank_from_environment
from alexnet.reports.benchmark.trial import Case, run_trial
from alexnet.reports.claims import report
from alexnet.reports.claims.claim import Claim, load_claims
from alexnet.reports.claims.image_sets import IMAGE_SETS
from alexnet.reports.claims.record import ClaimRun, Trial
from alexnet.reports.claims.rules import NOT_REPRODUCED, NOT_RUN, TOO_SHORT, Finding
from alexnet.reports.record import require_no_other_run
from alexnet.reports.tables import describe_hours, table
from alexnet.runs.run_dirs import default_run_dir
from alexnet.seeds import generator
from alexnet.settings.fields import FigureFormat, PathText, Seed, settings
from alexnet.system.files import IS_POSIX, outputs, require_own_files
from alexnet.training.config import INCIDENTAL_KEYS, RunConfig

logger = logging.getLogger("alexnet.reproduce")

SMOKE = (
    "train.epochs=2 data.train_per_class=8 data.val_per_class=4 "
    "train.batch_size=16 recipe.scale_lr=true"
)
# A run may have had other values of these. Its images are known by their content.
FREE_KEYS = INCIDENTAL_KEYS | {f"data.{key}" for key in ("name", "root", "val", "url", "md5")}
SECONDS_TO_START = 2  # of a run, roughly


@settings
class Roots:
    cifar10: PathText | None
    imagenette: PathText | None
    mini_imagenet: PathText | None
    imagenet: PathText | None


@settings
class ReproduceConfig:
    budget: Literal["smoke", "hour", "full"]
    run_dir: PathText
    claims: Annotated[list[str], Field(min_length=1)] | None
    seeds: Annotated[list[Seed], Field(min_length=1, max_length=100)] | None
    roots: Roots
    device: Literal["auto", "cpu", "cuda"]
    precision: Literal["auto", "fp32", "bf16", "fp16", "fp64"]
    figure_format: FigureFormat

    @property
    def hardware_keys(self) -> list[str]:
        chosen = {"device": self.device, "precision": self.precision}
        return [f"{key}={value}" for key, value in chosen.items() if value != "auto"]

    @property
    def folder(self) -> Path:
        return Path(self.run_dir).expanduser().absolute()


def main(raw: DictConfig) -> None:
    require(not rank_from_environment(), "reproduce starts its own ranks. Use no launcher.")
    raw.run_dir = raw.run_dir or str(default_run_dir())  # a stop names it, for resuming
    config = cli.structured(ReproduceConfig, raw)
    trials, folder = plan(config), cli.output_folder(config.folder)
    require_own_files(folder, report.files(config.figure_format))
    for run in (run for each in trials for seeds in each.planned.values() for run in seeds):
        require_no_other_run(run.config, FREE_KEYS)
    announce(trials, folder)
    for trial in trials:  # so that a fault in the images shows now, and not in hours
        check_data(trial, config)

    for trial in trials:
        trial.finding = trial.finding or run_and_judge(trial)

    entries = [each.entry() for each in trials]
    with outputs(folder, report.files(config.figure_format)) as drafts:
        draw_nets(trials, drafts / report.FIGURES, config.figure_format)
        report.draw_timeline(trials, drafts / report.FIGURES, config.figure_format)
        report.write_report(entries, drafts, config.figure_format)
    columns = "name", "published", "verdict", "ours"
    print(table([{key.title(): each[key] for key in columns} for each in entries]))
    print(f"\nThe report is {folder / 'report.html'}")


# Planning


def plan(config: ReproduceConfig) -> list[Trial]:
    known = load_claims()
    for name in config.claims or ():
        require_choice("claims", name, known)
    seeds = config.seeds or []
    require(len(set(seeds)) == len(seeds), f"seeds={seeds} repeats a seed. Give each once.")
    for name, root in vars(config.roots).items():
        require(not root or Path(root).expanduser().exists(), f"There is no roots.{name}={root}.")
    chosen = [name for name in known if name in (config.claims or known)]
    return [_plan_trial(name, known[name], config) for name in chosen]


def _plan_trial(name: str, claim: Claim, config: ReproduceConfig) -> Trial:
    images, root = IMAGE_SETS[claim.data], getattr(config.roots, claim.data)
    if not (root or images.is_downloaded):
        reason = f"It needs a copy of {images.title}: roots.{claim.data}=FOLDER."
        return Trial(name, claim, finding=Finding("", NOT_RUN, reason))
    cuts = {"smoke": f"{claim.smoke or ''} {SMOKE}".strip(), "hour": claim.hour, "full": None}
    cut = cuts[config.budget]
    seeds = config.seeds or range(min(claim.seeds, 1 + claim.averages) if cut else claim.seeds)
    # The report's commands must run elsewhere too, so they download what they can. Only `smoke`
    # takes other images than the set's own.
    listed_root = None if images.is_downloaded and config.budget != "smoke" else root
    trial = Trial(name, claim, _command_for(name, claim, listed_root, config), cut)

    def words_of(keys: str | None, root: str | None) -> list[str]:
        own = [*f"{claim.keys or ''} {keys or ''}".split(), *_data_keys(claim.data, root, config)]
        # The later value of a key counts, so a claim that needs fp64 or the CPU keeps it.
        words = [*config.hardware_keys, *own, *(cut or "").split()]
        return list({each.split("=")[0]: each for each in words}.values())

    # Claims share a run by its name, and a run that a budget leaves whole serves `full` too.
    parent = config.folder / (config.budget if cut else "full")
    cache = cli.override("data.cache_dir", config.folder / "cache")
    for run_name, run in claim.runs.items():
        first = _configure(*words_of(run.keys, root), cache)
        if not IS_POSIX and first.parallel.name != "single":
            reason = "It starts several ranks, which needs Linux or macOS."
            return Trial(name, claim, finding=Finding("", NOT_RUN, reason))
        trial.planned[run_name] = [
            ClaimRun(
                replace(first, seed=seed, run_dir=str(parent / run_name / f"seed-{seed}")),
                shlex.join(["alexnet", "train", *words_of(run.keys, listed_root), f"seed={seed}"]),
            )
            for seed in seeds
        ]
    return trial


def _command_for(name: str, claim: Claim, root: str | None, config: ReproduceConfig) -> str:
    words = [f"budget={config.budget}", f"claims=[{name}]", *config.hardware_keys]
    words += [cli.override(f"roots.{claim.data}", root)] if root else []
    words += [f"seeds=[{','.join(map(str, config.seeds))}]"] if config.seeds else []
    return shlex.join(["alexnet", "reproduce", *words])


def _data_keys(name: str, root: str | None, config: ReproduceConfig) -> list[str]:
    keys = [f"data={IMAGE_SETS[name].preset}"]
    if not root:
        return ["data=blended"] if config.budget == "smoke" else keys
    path, published = Path(root).expanduser(), published_set(name)
    if published and not published.find(path):  # a copy of CIFAR-10 in another form
        keys = ["data=folder", *["data.val=test"] * (path / "test").is_dir()]
    return [*keys, cli.override("data.root", root)]


@functools.cache
def _configure(*words: str) -> RunConfig:
    return cli.structured(RunConfig, compose_run(words))


def check_data(trial: Trial, config: ReproduceConfig) -> None:
    """Other images than the claim's own may serve only to test the command."""
    name, runs = trial.claim.data, (seeds[0].config for seeds in trial.planned.values())
    own = IMAGE_SETS[name]
    for data, size in {repr(e): e for e in ((r.data, r.model.image_size) for r in runs)}.values():
        if not own.matches(open_dataset(data, size)):
            other = f"other images than {own.title}'s"
            trial.other_images = "synthetic images" if data.name == "synthetic" else other
    require(
        not trial.other_images or config.budget == "smoke",
        f"roots.{name} is not {own.title}, which {trial.name} needs: its classes, file names or "
        "pixels are others.\nName a copy with the original images and splits, or leave the key "
        "out.",
    )


def announce(trials: Sequence[Trial], folder: Path) -> None:
    """Say how long the steps that are left will take, by timing a few steps of each net."""
    synthetic = _configure("data=synthetic", "data.train_per_class=13", "data.val_per_class=1").data
    synthetic = replace(synthetic, cache_dir=str(folder / "cache"))
    speeds, counted, rows, total = {}, set(), [], 0.0
    for trial in trials:
        seconds = 0.0
        for run in (run for seeds in trial.planned.values() for run in seeds):
            config = run.config
            if config.run_dir in counted or run.folder.metrics.exists():
                continue
            counted.add(config.run_dir)
            if (net := repr((config.model, config.precision))) not in speeds:
                alone = replace(config, data=synthetic, parallel=config.parallel.under("single"))
                speeds[net] = run_trial(Case(trial.name, alone, 10), 2, 2, RankInfo())
            seconds += _seconds_left(run, trial.claim, speeds[net])
        rows.append({"Claim": trial.name, "Time": timedelta(seconds=round(seconds))})
        total += seconds
    logger.info(
        f"{table(rows)}\n\nExpected time: {describe_hours(total)}, "
        "without downloading and preparing the images.\n"
        "You can stop it at any time. The same command resumes.\n"
    )


def _seconds_left(run: ClaimRun, claim: Claim, speed: dict[str, float]) -> float:
    config, steps, whole = run.config, run.folder.steps, IMAGE_SETS[claim.data]
    data, epochs, classes = config.data, config.train.epochs, whole.classes
    train_images, val_images = (
        (data.classes or classes) * (per_class or count / classes)
        for per_class, count in zip(
            (data.train_per_class, data.val_per_class), whole.counts, strict=True
        )
    )
    done = steps.read_bytes().count(b"\n") * config.train.batch_size if steps.exists() else 0
    epochs_left = max(0, epochs - done / train_images)
    validating = (epochs_left + config.eval.views - 1) * val_images / speed["inference"]
    return float(SECONDS_TO_START + epochs_left * train_images / speed["training"] + validating)


# Running


def run_and_judge(trial: Trial) -> Finding:
    for name, seeds in trial.planned.items():
        for run in seeds:
            logger.info(f"\n=== {trial.name}: {name}, seed {run.config.seed} ===")
            try:
                train(run.config)
            except Diverged as error:  # that is a result, and the other claims go on
                reason = f"{name}, seed {run.config.seed}: {str(error).splitlines()[0]}"
                verdict = TOO_SHORT if trial.cut else NOT_REPRODUCED
                return Finding("A run diverged", verdict, reason)
    trial.read_runs()
    nets = [str(each.folder.last) for each in trial.seeds_of_first_run]
    if trial.claim.averages and len(nets) > 1:
        first = trial.seeds_of_first_run[0].config
        metrics, _ = evaluate(
            EvaluationConfig(
                nets, first.data, first.parallel, first.eval, first.device, first.precision, None
            )
        )
        trial.average = {key: metrics[key] for key in ("nets", "top1_error", "top5_error")}
    found = trial.claim.judge(trial.runs, trial.average, trial.cut)
    if trial.other_images:
        return replace(found, reason=f"The runs had {trial.other_images}. {found.reason}")
    return found


def draw_nets(trials: Sequence[Trial], folder: Path, ending: str) -> None:
    """Figures 3 and 4, each from the last claim that offers it. Uncut runs go before cut ones."""
    finished = sorted((each for each in trials if each.runs), key=lambda each: not each.cut)
    for number, trial in {n: each for each in finished for n in each.claim.figures}.items():
        run = trial.seeds_of_first_run[0]
        if number == 3:
            conv1s = {f"Seed {each.config.seed}": each.conv1() for each in trial.seeds_of_first_run}
            columns = run.config.model.columns
            figures.draw_filters(conv1s, columns, folder / f"figure3.{ending}", f"{trial.setting}.")
            continue
        caption = f"{trial.setting}. This is the net of seed {run.config.seed}."
        net = Classifier(run.folder.last)
        dataset = open_dataset(run.config.data, run.config.model.image_size)
        chosen = list(generator(0, "figures").permutation(len(dataset.val))[:8])
        figures.draw_top5(net, dataset, chosen, folder / f"figure4-left.{ending}", caption)
        figures.draw_neighbours(
            net, dataset, chosen[:5], folder / f"figure4-right.{ending}", caption
        )


HOOKS = RunHooks()

if __name__ == "__main__":
    cli.run(main, "reproduce", HOOKS)
