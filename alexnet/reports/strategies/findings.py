"""What a comparison of strategies found, in sentences that follow from its figures."""

import math
from collections.abc import Callable, Sequence
from itertools import product

import torch

from alexnet.model.precision import DTYPES
from alexnet.reports.plots import Results
from alexnet.reports.strategies import costs
from alexnet.reports.tables import doubts_about_timing

UNAMPLIFIED_STEPS = 3  # so early, the losses show rounding that training has not yet amplified
TIMING_NOISE = 0.05  # of a speed
ACTIVITIES = {  # with their phases of a step
    "computing": ("forward", "backward", "update"),
    "waiting for other ranks": ("communication",),
    "loading images": ("data",),
}


def describe_findings(runs: Sequence[Results], means: Sequence[Results]) -> list[str]:
    """`means` has one entry for the runs of each strategy, number of ranks and link."""
    # Each strategy is described on the most ranks that it had.
    widest = {run["parallel"]: run for run in sorted(means, key=lambda run: run["world_size"])}
    shown = list(widest.values())
    sentences = []
    if len(means) > 1:
        sentences.append(_agreement(runs))
        if not any(run.get("is_warm_up") for run in runs):
            sentences += costs.describe_fastest(means) or [_fastest(means)]
    sentences += doubts_about_timing(runs)
    if all("weight_bytes" in run for run in shown):
        sentences.append(_memory(shown))
    if senders := [run for run in shown if run["world_size"] > 1]:
        sent = _listed(senders, lambda run: f"{megabytes(run['bytes_sent_per_step'])} MB")
        sentences.append(f"In each step, a rank sends {sent}.")
    if sharers := [run for run in shown if run.get("pixel_bytes_per_step")]:
        sent = _listed(sharers, lambda run: f"{megabytes(run['pixel_bytes_per_step'])} MB")
        sentences.append(f"Apart from that, it sends the images that it has decoded: {sent}.")
    return sentences


def megabytes(size: float) -> str:
    return f"{size / 1e6:,.{0 if size >= 1e8 or not size else 1 if size >= 1e6 else 2}f}"


def _agreement(runs: Sequence[Results]) -> str:
    pairs = [
        pair
        for run, other in product(runs, runs)
        if run["seed"] == other["seed"]
        for pair in zip(run["losses"][:UNAMPLIFIED_STEPS], other["losses"], strict=False)
    ]
    difference, precision = max(abs(a - b) for a, b in pairs), runs[0]["precision"]
    # Rounding leaves at least half of a number's digits alone.
    limit = math.sqrt(torch.finfo(DTYPES[precision]).eps) * max(map(max, pairs))
    measured = f"their first losses differ by at most {difference:.1e}"
    if difference > limit:
        return f"The strategies do not agree: {measured}, which is too much for {precision}."
    low, high = (f"{pick(run['top1_error'] for run in runs):.1f}%" for pick in (min, max))
    end = f"all end at {low}" if low == high else f"training amplifies that to {low} to {high}"
    return f"The strategies agree: {measured}, which is rounding, and {end} top-1 error."


def _fastest(runs: Sequence[Results]) -> str:
    best, second, *_ = ranked = sorted(runs, key=lambda run: -run["images_per_second"])
    other = next((run for run in ranked[1:] if run["parallel"] == "single"), second)

    def speed_up(over: Results) -> float:
        return float(best["images_per_second"] / over["images_per_second"])

    def milliseconds(run: Results, activity: str) -> float:
        return float(sum(run["step_ms"][phase] for phase in ACTIVITIES[activity]))

    name, other_name = _name(best, runs), _name(other, runs)
    if speed_up(other) < 1 + TIMING_NOISE:
        return f"No strategy is clearly the fastest: {name} is within 5% of {other_name}."
    rival = f" (with {_name(second, runs)} within 5%)"
    why = max(ACTIVITIES, key=lambda each: milliseconds(other, each) - milliseconds(best, each))
    return (
        f"The fastest is {name}{rival if speed_up(second) < 1 + TIMING_NOISE else ''}, at "
        f"{speed_up(other):.2f} times the speed of {other_name}, mainly because a rank spends "
        f"{milliseconds(best, why):,.1f} ms of a step {why} instead of "
        f"{milliseconds(other, why):,.1f} ms."
    )


def _memory(runs: Sequence[Results]) -> str:
    def held(run: Results) -> str:
        weights, activations = megabytes(run["weight_bytes"]), megabytes(run["activation_bytes"])
        if run is runs[0]:
            return f"{weights} MB of weights and {activations} MB of activations"
        return f"{weights} and {activations} MB"

    return f"A rank holds {_listed(runs, held)}."


def _listed(runs: Sequence[Results], describe: Callable[[Results], str]) -> str:
    *others, last = (f"{describe(run)} under {_name(run, runs)}" for run in runs)
    return f"{', '.join(others)}, and {last}" if others else last


def _name(run: Results, runs: Sequence[Results]) -> str:
    """Two ranks go without saying, unless some run had more."""
    is_plain = max(each["world_size"] for each in runs) <= 2
    return str(run["parallel"]) if is_plain else costs.name_of(run, with_link=False)
