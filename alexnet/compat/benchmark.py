"""The benchmark's functions whose arguments have other names now."""

from typing import Any

from alexnet.distributed.environment import RankInfo
from alexnet.reports.benchmark import table, trial


def describe_contest(contest: dict[str, Any]) -> str:
    return table.describe_benchmark(contest)


def run_trial(contender: trial.Case, warmup: int, steps: int, seat: RankInfo) -> dict[str, Any]:
    return trial.run_trial(contender, warmup, steps, seat)
