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
from alexnet.model.presets import configure_model
from alexnet.reports.benchmark.trial import Case, run_trial
from alexnet.reports.claims import report
from alexnet.reports.claims.claim import (
    DATA_TITLES,
    IMAGES,
    NOT_REPRODUCED,
    NOT_RUN,
    TOO_SHORT,
    Claim,
    Finding,
    is_its_data,
    load_claims,
)
from alexnet.reports.claims.report import ClaimRun, Trial
from alexnet.reports.record import require_no_other_run
from alexnet.reports.tables import describe_hours, table
from alexnet.runs.checkpoint import Checkpoint
from alexnet.runs.folder import RunFolder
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
    for run in (run for each in trials for seeds in each.runs.values() for run in seeds):
        require_no_other_run(run.config, FREE_KEYS)
    announce(trials, folder)
    for trial in trials:  # so that a fault in the images shows now, and not in hours
        check_data(trial, config)

    for trial in trials:
        trial.finding = trial.finding or run_and_judge(trial)

    words = [cli.override(f"roots.{key}", root) for key, root in vars(config.roots).items() if root]
    for key, values in (("claims", config.claims), ("seeds", config.seeds)):
        words += [f"{key}=[{','.join(map(str, values))}]"] if values else []
    setting = {
        "budget": config.budget,
        "command": shlex.join(
            ["alexnet", "reproduce", f"budget={config.budget}", *words, *config.hardware_keys]
        ),
        "left_out": sorted(load_claims().keys() - {each.name for each in trials}),
    }
    finished = [each for each in trials if each.results]
    nets = [configure_model("original"), *(_first_run(each).model for each in finished)]
    alexnet = [each for each in nets if not each.layers][-1]
    with outputs(folder, report.files(config.figure_format)) as drafts:
        draw_nets(finished, drafts / report.FIGURES, config.figure_format)
        record = report.write_report(trials, setting, alexnet, drafts, config.figure_format)
    columns = "name", "published", "ours", "verdict"
    print(table([{key.title(): each[key] for key in columns} for each in record["claims"]]))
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
    if claim.data == "imagenet" and not config.roots.imagenet:
        finding = Finding("", NOT_RUN, "It needs a copy of ImageNet: roots.imagenet=FOLDER.")
        return Trial(name, claim, None, {}, finding=finding)
    cuts = {"smoke": f"{claim.smoke or ''} {SMOKE}".strip(), "hour": claim.hour, "full": None}
    cut = cuts[config.budget]
    seeds = config.seeds or range(min(claim.seeds, 1 + claim.averages) if cut else claim.seeds)
    # Claims share a run by its name, and a run that a budget leaves whole serves `full` too.
    parent, runs = config.folder / (config.budget if cut else "full"), {}
    for run_name, run in claim.runs.items():
        words = [*f"{claim.keys or ''} {run.keys or ''}".split(), *_data_keys(claim.data, config)]
        # The later value of a key counts, so a claim that needs fp64 or the CPU keeps it.
        words = [*config.hardware_keys, *words, *(cut or "").split()]
        words = list({each.split("=")[0]: each for each in words}.values())
        first = _configure(*words, cli.override("data.cache_dir", config.folder / "cache"))
        runs[run_name] = [
            ClaimRun(
                replace(first, seed=seed, run_dir=str(parent / run_name / f"seed-{seed}")),
                shlex.join(["alexnet", "train", *words, f"seed={seed}"]),
            )
            for seed in seeds
        ]
    if not IS_POSIX and any(each[0].config.parallel.name != "single" for each in runs.values()):
        finding = Finding("", NOT_RUN, "It starts several ranks, which needs Linux or macOS.")
        return Trial(name, claim, None, {}, finding=finding)
    return Trial(name, claim, cut, runs)


def _data_keys(name: str, config: ReproduceConfig) -> list[str]:
    if not (root := getattr(config.roots, name)):
        return ["data=blended" if config.budget == "smoke" else f"data={name}"]
    path, published, keys = Path(root).expanduser(), published_set(name), [f"data={name}"]
    if published and not published.find(path):  # a copy of CIFAR-10 in another form
        keys = ["data=folder", *["data.val=test"] * (path / "test").is_dir()]
    return [*keys, cli.override("data.root", root)]


@functools.cache
def _configure(*words: str) -> RunConfig:
    return cli.structured(RunConfig, compose_run(words))


def check_data(trial: Trial, config: ReproduceConfig) -> None:
    """Other images than the claim's own may serve only to test the command."""
    name, runs = trial.claim.data, (seeds[0].config for seeds in trial.runs.values())
    for data, size in {repr(e): e for e in ((r.data, r.model.image_size) for r in runs)}.values():
        if not is_its_data(name, open_dataset(data, size)):
            trial.other_data = f"The runs had other images than {DATA_TITLES[name]}'s."
    require(
        not trial.other_data or config.budget == "smoke",
        f"roots.{name} is not {DATA_TITLES[name]}, which {trial.name} needs: its classes, "
        "file names or pixels are others.\nName a copy with the original images and splits, or "
        "leave the key out.",
    )


def announce(trials: Sequence[Trial], folder: Path) -> None:
    """Say how long the steps that are left will take, by timing a few steps of each net."""
    synthetic = _configure("data=synthetic", "data.train_per_class=13", "data.val_per_class=1").data
    synthetic = replace(synthetic, cache_dir=str(folder / "cache"))
    speeds, counted, rows, total = {}, set(), [], 0.0
    for trial in trials:
        seconds = 0.0
        for config in (run.config for seeds in trial.runs.values() for run in seeds):
            run = RunFolder(str(config.run_dir))
            if run.path in counted or run.metrics.exists():
                continue
            counted.add(run.path)
            if (net := repr((config.model, config.precision))) not in speeds:
                alone = replace(config, data=synthetic, parallel=config.parallel.under("single"))
                speeds[net] = run_trial(Case(trial.name, alone, 10), 2, 2, RankInfo())
            seconds += _seconds_left(config, trial.claim, speeds[net])
        rows.append({"Claim": trial.name, "Time": timedelta(seconds=round(seconds))})
        total += seconds
    logger.info(
        f"{table(rows)}\n\nExpected time: {describe_hours(total)}, "
        "without downloading and preparing the images.\n"
        "You can stop it at any time. The same command resumes.\n"
    )


def _seconds_left(config: RunConfig, claim: Claim, speed: dict[str, float]) -> float:
    data, epochs, steps = config.data, config.train.epochs, RunFolder(str(config.run_dir)).steps
    classes = 1000 if claim.data == "imagenet" else 10
    train_images, val_images = (
        (data.classes or classes) * (per_class or count / classes)
        for per_class, count in zip(
            (data.train_per_class, data.val_per_class), IMAGES[claim.data], strict=True
        )
    )
    done = steps.read_bytes().count(b"\n") * config.train.batch_size if steps.exists() else 0
    epochs_left = max(0, epochs - done / train_images)
    validating = (epochs_left + config.eval.views - 1) * val_images / speed["inference"]
    return float(SECONDS_TO_START + epochs_left * train_images / speed["training"] + validating)


# Running


def run_and_judge(trial: Trial) -> Finding:
    for name, seeds in trial.runs.items():
        for run in seeds:
            logger.info(f"\n=== {trial.name}: {name}, seed {run.config.seed} ===")
            try:
                train(run.config)
            except Diverged as error:  # that is a result, and the other claims go on
                reason = f"{name}, seed {run.config.seed}: {str(error).splitlines()[0]}"
                verdict = TOO_SHORT if trial.cut else NOT_REPRODUCED
                return Finding("A run diverged", verdict, reason)
    folders = {
        name: [RunFolder(str(run.config.run_dir)) for run in seeds]
        for name, seeds in trial.runs.items()
    }
    trial.results = {name: [each.results() for each in folders[name]] for name in folders}
    nets, first = [str(each.last) for each in next(iter(folders.values()))], _first_run(trial)
    if trial.claim.averages and len(nets) > 1:
        metrics, _ = evaluate(
            EvaluationConfig(
                nets, first.data, first.parallel, first.eval, first.device, first.precision, None
            )
        )
        trial.average = {key: metrics[key] for key in ("nets", "top1_error", "top5_error")}
    found = trial.claim.judge(trial.results, trial.average, trial.cut)
    return replace(found, reason=f"{trial.other_data} {found.reason}".strip())


def draw_nets(trials: Sequence[Trial], folder: Path, ending: str) -> None:
    """Figures 3 and 4, each from the last claim that offers it. Uncut runs go before cut ones."""
    folder.mkdir()
    ranked = sorted(trials, key=lambda each: not each.cut)
    offers = {number: _first_run(each) for each in ranked for number in each.claim.figures}
    for number, config in offers.items():
        path = RunFolder(str(config.run_dir)).last
        saved = Checkpoint.load(path)
        caption = f"{saved.describe()}."
        if number == 3:
            conv1 = saved.model["conv1.weight"]
            figures.draw_filters(conv1, config.model.columns, folder / f"figure3.{ending}", caption)
            continue
        net, dataset = Classifier(path), open_dataset(config.data, config.model.image_size)
        chosen = list(generator(0, "figures").permutation(len(dataset.val))[:8])
        figures.draw_top5(net, dataset, chosen, folder / f"figure4-left.{ending}", caption)
        figures.draw_neighbours(
            net, dataset, chosen[:5], folder / f"figure4-right.{ending}", caption
        )


def _first_run(trial: Trial) -> RunConfig:
    return next(iter(trial.runs.values()))[0].config


HOOKS = RunHooks()

if __name__ == "__main__":
    cli.run(main, "reproduce", HOOKS)
