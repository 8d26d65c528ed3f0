"""The report's pictures that need the runs' own folders: figures 3 and 4, and the timeline."""

from collections.abc import Sequence
from pathlib import Path

from alexnet.data.dataset import open_dataset
from alexnet.inference import figures
from alexnet.inference.classifier import Classifier
from alexnet.reports.claims.record import Trial
from alexnet.reports.claims.rules import Agreement
from alexnet.reports.strategies.timeline import plot_timelines
from alexnet.reports.tables import doubts_about_timing
from alexnet.runs.checkpoint import Checkpoint
from alexnet.seeds import generator
from alexnet.system.machine import describe_cores, summarise_machine


def draw_from_runs(trials: Sequence[Trial], folder: Path, ending: str) -> None:
    """Each figure is from the last claim that offers it. Uncut runs go before cut ones."""
    finished = sorted((each for each in trials if each.runs), key=lambda each: not each.cut)
    for number, trial in {n: each for each in finished for n in each.claim.figures}.items():
        run = trial.first_run
        caption = f"{trial.setting}. This is the net of seed {run.config.seed}."
        if number == 3:
            conv1 = Checkpoint.load(run.folder.last).model["conv1.weight"]
            columns = run.config.model.columns
            figures.draw_filters(conv1, columns, folder / f"figure3.{ending}", caption)
            continue
        net = Classifier(run.folder.last)
        dataset = open_dataset(run.config.data, run.config.model.image_size)
        chosen = list(generator(0, "figures").permutation(len(dataset.val))[:8])
        figures.draw_top5(net, dataset, chosen, folder / f"figure4-left.{ending}", caption)
        figures.draw_neighbours(
            net, dataset, chosen[:5], folder / f"figure4-right.{ending}", caption
        )
    for trial in (each for each in finished if isinstance(each.claim.rule, Agreement)):
        runs = [seeds[0].folder.results() for seeds in trial.planned.values()]
        hardware = summarise_machine(runs[0]["machine"]) + describe_cores("cpu", None)
        setting = f"{trial.setting}, in {runs[0]['precision']} on {hardware}."
        caption = " ".join([setting, *doubts_about_timing(runs)])
        plot_timelines(runs, folder / f"timeline.{ending}", caption)
